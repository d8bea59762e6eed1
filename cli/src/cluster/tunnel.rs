//! One connection to a port of a pod, through the API server.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use k8s_openapi::api::core::v1;
use kube::Api;
use podspy_api::Problem;
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};

use super::connection::REQUEST_TIMEOUT;
use super::{Cluster, Pod};

/// A tunnel cannot be half closed: closing it for writing ends it.
pub struct Tunnel {
    stream: DuplexStream,
    /// The kubelet's error, if there is one, comes on a channel of its own just before the stream ends.
    error: Option<BoxFuture<'static, Option<String>>>,
}

impl Cluster {
    pub async fn tunnel(&self, pod: &Pod, port: u16) -> Result<Tunnel, Problem> {
        let forward = |client| async move {
            Api::<v1::Pod>::namespaced(client, &pod.namespace).portforward(&pod.name, &[port]).await
        };
        let mut forwarder = self.call(REQUEST_TIMEOUT, forward).await?;
        let stream =
            forwarder.take_stream(port).ok_or_else(|| Problem::internal("forward a port", "it has no stream"))?;
        Ok(Tunnel { stream, error: forwarder.take_error(port).map(FutureExt::boxed) })
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buffer.remaining();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        let has_ended = room > 0 && buffer.remaining() == room;
        // The protocol gives the error only as text. It becomes a kind here, so that no caller has to read it.
        if has_ended
            && let Some(error) = self.error.take().and_then(FutureExt::now_or_never).flatten()
            && error.contains("refused")
        {
            return Poll::Ready(Err(io::ErrorKind::ConnectionRefused.into()));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
