//! A download's body, of which the server holds only one chunk at a time.
//!
//! Left to itself, hyper would fill a buffer for each slow client, and wait for ever on one that has stopped reading.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::base::config;

/// A client with large buffers, such as a port-forward, reads in bursts, so this is generous.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// hyper drops a chunk once it has written it, and that frees the permit.
struct InFlight {
    chunk: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for InFlight {
    fn as_ref(&self) -> &[u8] {
        &self.chunk
    }
}

pub fn body(chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Body {
    let state = (Box::pin(chunks), Arc::new(Semaphore::new(1)));
    Body::from_stream(stream::try_unfold(state, async |(mut chunks, permits)| {
        let permit = timeout(config::shortened(STALL_TIMEOUT), permits.clone().acquire_owned()).await?;
        let permit = permit.map_err(io::Error::other)?;
        let chunk = chunks.next().await.transpose()?;
        io::Result::Ok(chunk.map(|chunk| (Bytes::from_owner(InFlight { chunk, _permit: permit }), (chunks, permits))))
    }))
}
