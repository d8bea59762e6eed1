//! One HTTP/1.1 request over a stream of its own.

use std::error::Error;
use std::io;

use bytes::Bytes;
use http::Response;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// Sends the request with no body, and adds no header to it.
pub async fn send_over(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: http::request::Builder,
) -> io::Result<Response<Body>> {
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    // The connection ends when the response is dropped, and its errors reach us through the response.
    tokio::spawn(connection);
    let response = sender.send_request(request).await.map_err(io::Error::other)?;
    Ok(response.map(|body| body.map_err(io::Error::other).boxed_unsync()))
}

/// Returns the kind of the innermost I/O error. hyper wraps the stream's own error, which says what really happened.
pub fn root_error_kind(error: &io::Error) -> io::ErrorKind {
    let mut kind = error.kind();
    let mut cause = error.get_ref().map(|inner| inner as &(dyn Error + 'static));
    while let Some(error) = cause {
        if let Some(inner) = error.downcast_ref::<io::Error>() {
            kind = inner.kind();
        }
        cause = error.source();
    }
    kind
}
