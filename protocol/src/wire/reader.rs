//! The reading half of a connection.

use super::{HEADER, Message, SMALL, WireError, decode, frame_length, unframe, writer::Outbox};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use tokio::io::{Interest, unix::AsyncFd};
use zeroize::Zeroize;

pub struct Reader<In> {
    inbox: Inbox,
    message: PhantomData<fn() -> In>,
}

struct Inbox {
    socket: AsyncFd<Arc<UnixStream>>,
    outbox: Arc<Outbox>,
    /// When it is past [`SMALL`], it holds one frame alone.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    descriptors: VecDeque<Option<OwnedFd>>,
}

impl<In: Message> Reader<In> {
    pub(super) fn new(socket: Arc<UnixStream>, outbox: Arc<Outbox>) -> io::Result<Self> {
        // With an interest in writing too, we would wake each time that the peer reads.
        let socket = os::descriptors::watch(socket, Interest::READABLE)?;
        let (buffer, descriptors) = (vec![0; SMALL], VecDeque::new());
        let inbox = Inbox { socket, outbox, buffer, start: 0, end: 0, descriptors };
        Ok(Self { inbox, message: PhantomData })
    }

    /// For the next phase of a connection.
    pub fn retype<Next>(self) -> Reader<Next> {
        Reader { inbox: self.inbox, message: PhantomData }
    }

    /// Safe to cancel. After an error the connection is of no more use.
    pub async fn next(&mut self) -> Result<In, WireError> {
        let inbox = &mut self.inbox;
        loop {
            let held = &mut inbox.buffer[inbox.start..inbox.end];
            let length = held.first_chunk().map_or(Ok(0), |header| frame_length::<In>(*header))?;
            let Some(frame) = held.get_mut(HEADER..HEADER + length) else {
                inbox.make_room(HEADER + length);
                inbox.fill(In::DESCRIPTORS).await?;
                continue;
            };
            if HEADER + length > SMALL {
                inbox.end = 0;
                return unframe(std::mem::replace(&mut inbox.buffer, vec![0; SMALL]), HEADER);
            }
            inbox.start += HEADER + length;
            if frame.is_empty() {
                inbox.outbox.descriptor_arrived()?;
                continue;
            }
            let message = decode(frame);
            if In::SECRET {
                frame.zeroize();
            }
            return message;
        }
    }

    /// The socket that came with the message just read. After `NoDescriptors` the connection lives on.
    pub fn socket<S: From<OwnedFd>>(&mut self) -> Result<S, WireError> {
        let descriptor = self.inbox.descriptors.pop_front().ok_or(WireError::Malformed)?;
        self.inbox.outbox.acknowledge_descriptor();
        descriptor.map(S::from).ok_or(WireError::NoDescriptors)
    }
}

impl Inbox {
    /// Grows only as bytes come, so that a header alone reserves nothing.
    fn make_room(&mut self, frame: usize) {
        let was_full = self.end == self.buffer.len();
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if was_full && frame > self.buffer.len() {
            self.buffer.resize(frame.min(32 * self.buffer.len()), 0);
        }
    }

    async fn fill(&mut self, descriptors: bool) -> Result<(), WireError> {
        let room = &mut self.buffer[self.end..];
        let read = |socket: &Arc<UnixStream>| {
            if !descriptors {
                return (&**socket).read(room).map(|count| (count, count < room.len()));
            }
            let (count, received) = os::descriptors::receive(socket.as_fd(), room)?;
            self.descriptors.extend(received);
            // A descriptor cuts a read short.
            Ok((count, false))
        };
        self.end += match os::descriptors::when_readable(&self.socket, read).await {
            Ok(0) => return Err(WireError::Closed),
            Err(error) if error.kind() == ErrorKind::ConnectionReset => {
                return Err(WireError::Closed);
            }
            count => count?,
        };
        Ok(())
    }
}
