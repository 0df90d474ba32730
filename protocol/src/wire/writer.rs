//! The writing half of a connection. Sending never waits: frames gather in a buffer, and a task
//! writes all that has gathered in one system call.

use super::{HEADER, Message, SMALL, WireError, frame};
use crate::{MIB, lock};
use bytes::{Buf, Bytes};
use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};
use std::marker::PhantomData;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use tokio::sync::Notify;
use zeroize::Zeroize;

/// When the last clone is dropped, what was sent is written and then the connection is shut down.
pub struct Writer<Out> {
    handle: Arc<Handle>,
    message: PhantomData<fn(Out)>,
}

struct Handle(Arc<Outbox>);

pub(super) struct Outbox {
    socket: Arc<UnixStream>,
    queue: Mutex<Queue>,
    filled: Notify,
    emptied: Notify,
}

#[derive(Default)]
struct Queue {
    /// Large payloads and what came before them, and their length in all. They go first.
    pieces: VecDeque<Bytes>,
    in_pieces: usize,
    bytes: Vec<u8>,
    written: usize,
    secret: bool,
    unsent: VecDeque<OwnedFd>,
    unacknowledged: VecDeque<OwnedFd>,
    closing: bool,
}

impl<Out: Message> Writer<Out> {
    pub(super) fn start(socket: Arc<UnixStream>) -> Self {
        let (queue, filled, emptied) = Default::default();
        let outbox = Arc::new(Outbox { socket, queue, filled, emptied });
        tokio::spawn(outbox.clone().run());
        Self { handle: Arc::new(Handle(outbox)), message: PhantomData }
    }

    pub(super) fn outbox(&self) -> Arc<Outbox> {
        self.handle.0.clone()
    }

    /// For the next phase of a connection.
    pub fn retype<Next>(self) -> Writer<Next> {
        Writer { handle: self.handle, message: PhantomData }
    }

    /// A failure shows as [`WireError::Closed`] on the reading half.
    pub fn send(&self, message: &Out) {
        self.handle.0.push(|queue| {
            queue.secret |= Out::SECRET;
            frame(message, 0, &mut queue.bytes);
        });
    }

    /// As [`Self::send`], but a large payload is not copied.
    pub fn pass(&self, mut message: Out) {
        let large = message.payload().filter(|payload| payload.len() > SMALL);
        let Some(payload) = large.map(std::mem::take) else { return self.send(&message) };
        self.handle.0.push(|queue| {
            frame(&message, payload.len(), &mut queue.bytes);
            let before = Bytes::copy_from_slice(&queue.bytes[queue.written..]);
            queue.in_pieces += before.len() + payload.len();
            queue.pieces.extend([before, payload]);
            queue.bytes.clear();
            queue.written = 0;
        });
    }

    pub fn send_with(&self, message: &Out, descriptor: impl Into<OwnedFd>) {
        self.handle.0.push(|queue| {
            queue.unsent.push_back(descriptor.into());
            frame(message, 0, &mut queue.bytes);
        });
    }

    /// Bytes that the peer has not taken yet.
    pub fn backlog(&self) -> usize {
        let queue = lock(&self.handle.0.queue);
        queue.in_pieces + queue.bytes.len() - queue.written
    }

    /// Waits until at most `bytes` are left to write, or the connection has failed.
    pub async fn drained_to(&self, bytes: usize) {
        while self.backlog() > bytes {
            let emptied = self.handle.0.emptied.notified();
            if self.backlog() > bytes {
                emptied.await;
            }
        }
    }

    /// Ends the connection now, in both directions, and drops what was not yet written.
    pub fn abort(&self) {
        self.handle.0.shut_down();
    }
}

impl<Out> Clone for Writer<Out> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), message: PhantomData }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.push(|queue| queue.closing = true);
    }
}

impl Outbox {
    pub(super) fn acknowledge_descriptor(&self) {
        self.push(|queue| queue.bytes.extend([0; HEADER]));
    }

    pub(super) fn descriptor_arrived(&self) -> Result<(), WireError> {
        lock(&self.queue).unacknowledged.pop_front().map(drop).ok_or(WireError::Malformed)
    }

    fn push(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = lock(&self.queue);
        if !queue.closing {
            change(&mut queue);
            self.filled.notify_one();
        }
    }

    async fn run(self: Arc<Self>) {
        loop {
            self.filled.notified().await;
            let closing = os::descriptors::when_writable(self.socket.as_fd(), || self.write_all());
            if !matches!(closing.await, Ok(false)) {
                return self.shut_down();
            }
        }
    }

    /// Says whether the connection is closing.
    fn write_all(&self) -> io::Result<bool> {
        let mut queue = lock(&self.queue);
        let outcome = queue.write_to(&self.socket);
        queue.discard_written();
        self.emptied.notify_waiters();
        outcome.map(|()| queue.closing)
    }

    fn shut_down(&self) {
        *lock(&self.queue) = Queue { closing: true, ..Queue::default() };
        // It fails only if the peer has gone already.
        self.socket.shutdown(Shutdown::Both).ok();
        self.filled.notify_one();
        self.emptied.notify_waiters();
    }
}

impl Queue {
    fn write_to(&mut self, mut socket: &UnixStream) -> io::Result<()> {
        loop {
            let rest = &self.bytes[self.written..];
            let Some(first) = self.pieces.front().map_or(rest, |piece| piece).first() else {
                return Ok(());
            };
            let count = match self.unsent.front() {
                None if self.pieces.is_empty() => socket.write(rest)?,
                None => {
                    let all = self.pieces.iter().map(|piece| &**piece).chain([rest]);
                    socket.write_vectored(&Vec::from_iter(all.take(64).map(IoSlice::new)))?
                }
                // With one byte each, descriptors arrive in order, and none after its frame.
                Some(descriptor) => {
                    let count =
                        os::descriptors::send(socket.as_fd(), &[*first], descriptor.as_fd())?;
                    self.unacknowledged.extend(self.unsent.pop_front());
                    count
                }
            };
            self.advance(count);
        }
    }

    fn advance(&mut self, mut count: usize) {
        while let (1.., Some(piece)) = (count, self.pieces.front_mut()) {
            let taken = count.min(piece.len());
            piece.advance(taken);
            (count, self.in_pieces) = (count - taken, self.in_pieces - taken);
            self.pieces.pop_front_if(|piece| piece.is_empty());
        }
        self.written += count;
    }

    fn discard_written(&mut self) {
        if self.written < self.bytes.len() / 2 {
            return;
        }
        self.bytes.drain(..self.written);
        self.written = 0;
        if self.bytes.is_empty() && self.secret {
            self.bytes.zeroize();
        }
        if self.bytes.is_empty() && self.bytes.capacity() > 4 * MIB {
            self.bytes = Vec::new();
        }
    }
}
