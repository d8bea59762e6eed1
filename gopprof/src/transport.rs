//! How requests reach a Go process.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::header::{HOST, USER_AGENT};
use http::{Request, Response};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::exchange::{Body, send_over};

/// Sends GET requests to one server, which its `Display` names. It follows no redirect.
pub trait Transport: fmt::Display + Sync {
    /// When `stop` fires, the transport asks Go to finish at once and send what it has, if it is able to.
    fn get(&self, path: &str, stop: CancellationToken) -> impl Future<Output = io::Result<Response<Body>>> + Send;

    /// Whether its requests carry a password or a token, which an answer might repeat.
    fn has_credentials(&self) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Tcp(pub SocketAddr);

impl fmt::Display for Tcp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Transport for Tcp {
    async fn get(&self, path: &str, stop: CancellationToken) -> io::Result<Response<Body>> {
        let request = Request::get(path).header(HOST, self.0.to_string());
        get_over(TcpStream::connect(self.0).await?, request, stop).await
    }
}

/// Sends one request to Go over a stream of its own. When `stop` fires, Go is asked to finish at once.
pub async fn get_over(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: http::request::Builder,
    stop: CancellationToken,
) -> io::Result<Response<Body>> {
    let stream = HalfClosing { stream, stop: Some(Box::pin(stop.cancelled_owned())), has_written: false };
    send_over(stream, request.header(USER_AGENT, "podspy")).await
}

/// Closes its sending half on `stop`. Go takes that for a client that left, so it ends a CPU profile or a
/// trace, and it still writes the result to the half that is open.
struct HalfClosing<S> {
    stream: S,
    stop: Option<Pin<Box<WaitForCancellationFutureOwned>>>,
    has_written: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for HalfClosing<S> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let is_stopped = this.stop.as_mut().is_some_and(|stop| stop.as_mut().poll(cx).is_ready());
        if is_stopped && this.has_written && Pin::new(&mut this.stream).poll_shutdown(cx).is_ready() {
            this.stop = None;
        }
        Pin::new(&mut this.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for HalfClosing<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        if written.is_ready() && !std::mem::replace(&mut self.has_written, true) {
            // A stop that came before the request must be looked at again.
            cx.waker().wake_by_ref();
        }
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
