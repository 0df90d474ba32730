//! One exec request, from its sending to its end. It is never sent twice.

use crate::limit::Limit;
use crate::pool::{Lease, Pool, Purpose, Slot, lost};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use protocol::outcome::{Exit, Stream};
use protocol::refusal::{Code, Refusal};
use russh::client::Msg;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Pty, Sig};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// How long each signal gets.
const GRACE: Duration = Duration::from_millis(1500);
/// A terminal that echoes nothing, and changes no byte either way.
const MODES: [(Pty, u32); 9] = [
    (Pty::ECHO, 0),
    (Pty::ECHONL, 0),
    (Pty::OPOST, 0),
    (Pty::ICRNL, 0),
    (Pty::ISIG, 0),
    (Pty::IEXTEN, 0),
    (Pty::IXON, 0),
    (Pty::ICANON, 1),
    (Pty::VEOF, CONTROL_D[0] as u32),
];
const CONTROL_D: &[u8] = b"\x04";
/// A terminal's EOF ends one read only, so it is typed again at this interval.
const RETYPE: Duration = Duration::from_millis(250);

pub struct Process {
    pool: Arc<Pool>,
    reader: ChannelReadHalf,
    writer: Arc<ChannelWriteHalf<Msg>>,
    slot: Option<Slot>,
    /// Each item is a piece of input that has been sent.
    feeding: BoxStream<'static, ()>,
    limit: Limit,
    /// Whether the time-out is of silence, not of the whole.
    pub streaming: bool,
    /// Why it is being stopped.
    halted: Option<Refusal>,
    signals: std::array::IntoIter<Sig, 2>,
    /// Until then it has had no effect, and a lapse of its authority ends it.
    begun: bool,
    terminal: bool,
    /// How long input for a terminal is held back.
    pub quiet: Duration,
    /// What [`Self::next`] gives first.
    ahead: VecDeque<Result<(Stream, Bytes), End>>,
    output_ended: bool,
    pub exit: Option<Exit>,
}

pub enum End {
    /// It exited, and all of its output has come.
    Exited,
    /// It exited in time, but something that it started still holds its output open.
    Detached,
    /// The server would not run it.
    Refused(Refusal),
    /// It may have run, wholly or in part.
    Cut(Refusal),
}

impl Process {
    /// An error means that nothing was sent.
    pub async fn start(
        pool: &Arc<Pool>,
        purpose: Purpose,
        variable: Option<(&str, &str)>,
        line: &str,
        limit: Limit,
    ) -> Result<Self, Refusal> {
        let mut process = Self::open(pool, purpose, limit).await?;
        if let Some((name, value)) = variable {
            process.send(process.writer.clone().set_env(false, name, value)).await?;
        }
        process.exec(line).await?;
        Ok(process)
    }

    pub async fn open(pool: &Arc<Pool>, purpose: Purpose, limit: Limit) -> Result<Self, Refusal> {
        let Lease { channel, slot } = limit.authorized(pool.lease(purpose)).await?;
        let (reader, writer) = channel.split();
        Ok(Self {
            pool: pool.clone(),
            reader,
            writer: Arc::new(writer),
            slot: Some(slot),
            feeding: stream::empty().boxed(),
            limit,
            streaming: false,
            halted: None,
            signals: [Sig::TERM, Sig::KILL].into_iter(),
            begun: false,
            terminal: false,
            quiet: Duration::ZERO,
            ahead: VecDeque::new(),
            output_ended: false,
            exit: None,
        })
    }

    pub async fn request_terminal(&mut self) -> Result<(), Refusal> {
        self.send(self.writer.clone().request_pty(true, "dumb", 200, 50, 0, 0, &MODES)).await?;
        let answer = async {
            loop {
                match self.reader.wait().await.ok_or_else(lost)? {
                    ChannelMsg::Success => return Ok(()),
                    ChannelMsg::WindowAdjusted { .. } => {}
                    _ => {
                        return Err(Code::NotAllowed.because(
                            "The server gives this login no terminal, so the command did not run. \
                             The owner can check `PermitTTY` and the key's options there.",
                        ));
                    }
                }
            }
        };
        self.terminal = true;
        self.limit.authorized(answer).await
    }

    pub fn has_terminal(&self) -> bool {
        self.terminal
    }

    pub async fn exec(&mut self, line: &str) -> Result<(), Refusal> {
        self.send(self.writer.clone().exec(true, line)).await
    }

    /// Sends input ahead of [`Self::feed`].
    pub async fn say(&mut self, bytes: Bytes) -> Result<(), Refusal> {
        self.send(self.writer.clone().data_bytes(bytes)).await
    }

    /// An error means that it was not sent.
    async fn send(
        &mut self,
        message: impl Future<Output = Result<(), russh::Error>>,
    ) -> Result<(), Refusal> {
        if let Some(cause) = &self.halted {
            return Err(cause.clone());
        }
        let message = async { message.await.map_err(|_| lost()) };
        if self.begun {
            self.limit.bound(message).await
        } else {
            self.limit.authorized(message).await
        }
    }

    /// What follows may have an effect, so it is seen through.
    pub fn begin(&mut self) {
        self.begun = true;
    }

    /// Sends `input` and then EOF, as [`Self::next`] is waited for.
    pub fn feed(&mut self, input: impl futures_util::Stream<Item = Bytes> + Send + 'static) {
        self.begin();
        if self.halted.is_some() {
            return;
        }
        let pieces = if self.terminal {
            let after = |pause, bytes| async move {
                tokio::time::sleep(pause).await;
                Bytes::from_static(bytes)
            };
            let ends = stream::repeat(()).then(move |()| after(RETYPE, CONTROL_D));
            stream::once(after(self.quiet, b"")).chain(input).chain(ends).map(Some).boxed()
        } else {
            input.map(Some).chain(stream::iter([None])).boxed()
        };
        let writer = self.writer.clone();
        // A failure to send shows as the channel's end.
        let send = move |piece: Option<Bytes>| {
            let writer = writer.clone();
            async move {
                match piece {
                    Some(bytes) => writer.data_bytes(bytes).await.ok(),
                    None => writer.eof().await.ok(),
                };
            }
        };
        self.feeding = pieces.then(send).fuse().boxed();
    }

    /// Has [`Self::next`] give these again.
    pub fn put_back(&mut self, pieces: VecDeque<(Stream, Bytes)>, end: Option<End>) {
        self.ahead.extend(pieces.into_iter().map(Ok).chain(end.map(Err)));
    }

    pub async fn next(&mut self) -> Result<(Stream, Bytes), End> {
        if let Some(next) = self.ahead.pop_front() {
            return next;
        }
        loop {
            if self.streaming && self.halted.is_none() {
                self.limit.restart();
            }
            let message = tokio::select! {
                biased;
                cause = self.limit.lapsed(), if !self.begun => return Err(End::Refused(cause)),
                cause = self.limit.reached() => {
                    if self.exit.is_some() && self.halted.is_none() {
                        return Err(End::Detached);
                    }
                    self.pool.doubt();
                    self.halt(cause)?;
                    continue;
                }
                Some(()) = self.feeding.next() => continue,
                message = self.reader.wait() => message,
            };
            if !self.begun {
                // The caller may begin on what it gets now.
                self.limit.authority().map_err(End::Refused)?;
            }
            match message {
                Some(ChannelMsg::Data { data }) => return Ok((Stream::Stdout, data)),
                Some(ChannelMsg::ExtendedData { data, .. }) => return Ok((Stream::Stderr, data)),
                Some(ChannelMsg::ExitStatus { exit_status }) => {
                    self.exit = Some(Exit::Code(exit_status));
                }
                Some(ChannelMsg::ExitSignal { signal_name, .. }) => {
                    self.exit = Some(Exit::Signal(signal(signal_name)));
                }
                Some(ChannelMsg::Eof) => self.output_ended = true,
                Some(ChannelMsg::Failure) => {
                    return Err(End::Refused(Code::NotAllowed.because(
                        "The server refused to run the command. The owner can check what this \
                         login may do there.",
                    )));
                }
                Some(ChannelMsg::Close) => return Err(self.ended(true)),
                None => return Err(self.ended(self.output_ended)),
                Some(_) => {}
            }
        }
    }

    /// Closing the channel would not stop the command, so it gets TERM, then KILL. Meanwhile its
    /// output is still taken.
    pub fn halt(&mut self, cause: Refusal) -> Result<(), End> {
        let cause = self.halted.get_or_insert(cause);
        let Some(signal) = self.signals.next() else {
            cause.message += " The server did not confirm that the command has stopped.";
            return Err(End::Cut(cause.clone()));
        };
        // Without an EOF, so that the command cannot take half of its input for the whole.
        self.feeding = stream::empty().boxed();
        self.limit = Limit::after(GRACE, None);
        let writer = self.writer.clone();
        tokio::spawn(async move { writer.signal(signal).await });
        Ok(())
    }

    fn ended(&mut self, whole: bool) -> End {
        self.slot = None;
        self.pool.open_ahead();
        match self.halted.take() {
            Some(cause) => End::Cut(cause),
            None if whole && self.exit.is_some() => End::Exited,
            None => End::Cut(Code::ConnectionLost.because(
                "The connection was lost after the command was sent. The next call connects anew.",
            )),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.take() {
            let writer = self.writer.clone();
            tokio::spawn(async move {
                writer.signal(Sig::TERM).await.ok();
                writer.close().await.ok();
                drop(slot);
            });
        }
    }
}

/// A name of the server's own making could carry anything, so it is not passed on.
fn signal(signal: Sig) -> String {
    const MORE: [&str; 7] = ["BUS", "SYS", "TRAP", "USR2", "VTALRM", "XCPU", "XFSZ"];
    match signal {
        Sig::Custom(name) if MORE.contains(&&*name) => name,
        Sig::Custom(_) => "unknown".into(),
        known => format!("{known:?}"),
    }
}
