//! Lines in and bytes out on stdio, with no thread and no wake-up but for real work.

use crate::json::Place;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use os::descriptors::{watch, when_readable, when_writable, widen};
use protocol::{KIB, MIB, lock};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::{Arc, Mutex};
use tokio::io::{Interest, unix::AsyncFd};
use tokio::sync::Notify;

pub const LINE_LIMIT: usize = 16 * MIB;
const READ_SIZE: usize = 64 * KIB;
/// A larger buffer is given back after use.
const KEPT_BUFFER: usize = 4 * MIB;

/// Puts back the flags of descriptors that other processes may share.
pub struct Flags(Vec<(File, OFlag)>);

pub struct Input {
    source: AsyncFd<OwnedFd>,
    buffer: Vec<u8>,
    /// Where the next line starts, how far it has been searched for its end, and how much is held.
    start: usize,
    searched: usize,
    end: usize,
    overlong: Option<Outline>,
    ended: bool,
}

pub enum Line<'a> {
    Whole(&'a [u8]),
    Overlong(Outline),
}

/// A line's outermost object with nothing inside its members: enough to find its ID.
#[derive(Default)]
pub struct Outline {
    pub json: Vec<u8>,
    place: Place,
}

#[derive(Default)]
pub struct Output {
    queue: Mutex<Queue>,
    filled: Notify,
    written: Notify,
    /// The client has closed either end.
    pub hung_up: Notify,
}

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    being_written: usize,
}

pub fn open() -> io::Result<(Flags, Input, Arc<Output>)> {
    let mut flags = Flags(Vec::new());
    let source = if flags.unblock(io::stdin().as_fd())? {
        io::stdin().as_fd().try_clone_to_owned()?
    } else {
        // A file cannot be watched, and a terminal must stay blocking for the shell that shares it.
        let (reader, mut writer) = io::pipe()?;
        flags.unblock(reader.as_fd())?;
        // Hidden behind `dyn`, or `copy` would splice and hold the pipe's lock while it waits.
        std::thread::spawn(move || io::copy(&mut io::stdin(), &mut writer as &mut dyn Write));
        reader.into()
    };
    flags.unblock(io::stdout().as_fd())?;
    let output = Arc::new(Output::default());
    tokio::spawn(output.clone().run(io::stdout().as_fd().try_clone_to_owned()?.into()));
    let (source, buffer) = (watch(source, Interest::READABLE)?, Vec::new());
    let input =
        Input { source, buffer, start: 0, searched: 0, end: 0, overlong: None, ended: false };
    Ok((flags, input, output))
}

impl Flags {
    /// Makes a pipe or a socket non-blocking, and says whether it is one.
    fn unblock(&mut self, descriptor: BorrowedFd) -> io::Result<bool> {
        let file = File::from(descriptor.try_clone_to_owned()?);
        let kind = file.metadata()?.file_type();
        if !kind.is_fifo() && !kind.is_socket() {
            return Ok(false);
        }
        let flags = OFlag::from_bits_retain(fcntl(&file, FcntlArg::F_GETFL)?);
        fcntl(&file, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
        self.0.push((file, flags));
        Ok(true)
    }
}

impl Drop for Flags {
    fn drop(&mut self) {
        // Last first, since both may be one socket.
        for (file, flags) in self.0.iter().rev() {
            fcntl(file, FcntlArg::F_SETFL(*flags)).ok();
        }
    }
}

impl Input {
    /// `None` at EOF. Safe to cancel.
    pub async fn line(&mut self) -> Option<Line<'_>> {
        let stop = loop {
            match memchr::memchr(b'\n', &self.buffer[self.searched..self.end]) {
                Some(at) => break self.searched + at,
                None if !self.ended => self.fill().await,
                None if self.start < self.end || self.overlong.is_some() => break self.end,
                None => return None,
            }
        };
        let line = &self.buffer[self.start..stop];
        self.start = self.end.min(stop + 1);
        self.searched = self.start;
        Some(match self.overlong.take() {
            None if line.len() <= LINE_LIMIT => Line::Whole(line),
            outline => Line::Overlong(outline.unwrap_or_default().and(line)),
        })
    }

    async fn fill(&mut self) {
        self.make_room();
        let room = &mut self.buffer[self.end..];
        let read = |source: &OwnedFd| {
            let count = nix::unistd::read(source, room)?;
            Ok((count, count < room.len()))
        };
        match when_readable(&self.source, read).await {
            Ok(count @ 1..) => self.end += count,
            _ => self.ended = true,
        }
    }

    /// All that is held is the start of one line.
    fn make_room(&mut self) {
        let held = &self.buffer[self.start..self.end];
        if self.overlong.is_some() || held.len() > LINE_LIMIT {
            self.overlong = Some(self.overlong.take().unwrap_or_default().and(held));
            self.start = self.end;
        }
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        self.searched = self.end;
        if self.buffer.is_empty() || (self.end == 0 && self.buffer.len() > KEPT_BUFFER) {
            self.buffer = vec![0; READ_SIZE];
        } else if self.end == self.buffer.len() {
            self.buffer.resize((2 * self.end).min(LINE_LIMIT + READ_SIZE), 0);
        }
    }
}

impl Outline {
    pub fn and(mut self, more: &[u8]) -> Self {
        for &byte in more {
            let before = self.place.depth;
            self.place.pass(byte);
            let padding = byte <= b' ' && !self.place.in_string;
            if before.min(self.place.depth) <= 1 && !padding && self.json.len() < READ_SIZE {
                self.json.push(byte);
            }
        }
        self
    }
}

impl Output {
    /// Never waits. What gathers before the writing task's turn goes out in one system call.
    pub fn push(&self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut lock(&self.queue).bytes);
        self.filled.notify_one();
    }

    pub async fn drained_to(&self, bytes: usize) {
        let backlog = |queue: &Queue| queue.bytes.len() + queue.being_written;
        // One thread runs all tasks, so nothing is written between the test and the wait.
        while backlog(&lock(&self.queue)) > bytes {
            self.written.notified().await;
        }
    }

    async fn run(self: Arc<Self>, sink: File) {
        let mut batch = Vec::new();
        loop {
            self.filled.notified().await;
            {
                let mut queue = lock(&self.queue);
                std::mem::swap(&mut queue.bytes, &mut batch);
                queue.being_written = batch.len();
            }
            if write_all(&sink, &batch).await.is_err() {
                self.hung_up.notify_one();
            }
            batch.clear();
            batch.shrink_to(KEPT_BUFFER);
            lock(&self.queue).being_written = 0;
            self.written.notify_waiters();
        }
    }
}

async fn write_all(sink: &File, mut bytes: &[u8]) -> io::Result<()> {
    if bytes.len() > READ_SIZE {
        widen(sink.as_fd());
    }
    let write = || {
        while !bytes.is_empty() {
            // A pipe wakes its reader only when a write ends.
            bytes = &bytes[(&*sink).write(&bytes[..bytes.len().min(2 * READ_SIZE)])?..];
        }
        Ok(())
    };
    when_writable(sink.as_fd(), write).await
}
