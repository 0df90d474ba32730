//! Where an answer goes: to the front, or onto a card.

use crate::{headers::Headers, revision};
use bytes::Bytes;
use protocol::executor::{Full, Sink};
use protocol::messages::job::Snapshot;
use protocol::outcome::{Head, KEPT_LIMIT, Stream};

/// Takes scrubbed bytes only.
pub trait Out: Send {
    fn head(&mut self, status: u16, headers: Headers);
    fn chunk(&mut self, bytes: Bytes) -> impl Future<Output = Result<(), Full>> + Send;
}

impl Out for Sink {
    fn head(&mut self, status: u16, headers: Headers) {
        Sink::head(self, Head::Http { status, headers });
    }

    fn chunk(&mut self, bytes: Bytes) -> impl Future<Output = Result<(), Full>> + Send {
        Sink::chunk(self, Stream::Stdout, bytes)
    }
}

/// The start of a write's object, for its card.
#[derive(Default)]
pub struct Preview {
    pub status: u16,
    /// At most one chunk past [`Snapshot::LIMIT`].
    pub start: Vec<u8>,
    room: usize,
}

impl Out for Preview {
    fn head(&mut self, status: u16, headers: Headers) {
        // Without an ETag the rest is read too, for its hash.
        let room = if revision::etag(&headers).is_some() { Snapshot::LIMIT } else { KEPT_LIMIT };
        (self.status, self.room) = (status, room);
    }

    async fn chunk(&mut self, bytes: Bytes) -> Result<(), Full> {
        self.room = self.room.checked_sub(bytes.len()).ok_or(Full)?;
        if self.start.len() <= Snapshot::LIMIT {
            self.start.extend_from_slice(&bytes);
        }
        Ok(())
    }
}
