//! One exec request, from its sending to its end. It is never sent twice.

use crate::limit::Limit;
use crate::pool::{Lease, Pool, Purpose, Slot, lost};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use protocol::outcome::{Exit, Stream};
use protocol::refusal::{Code, Refusal};
use russh::client::Msg;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf, Sig};
use std::sync::Arc;
use std::time::Duration;

/// How long each signal gets.
const GRACE: Duration = Duration::from_millis(1500);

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
    heard: bool,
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
        let Lease { channel, slot } = limit.bound(pool.lease(purpose)).await?;
        let (reader, writer) = channel.split();
        let process = Self {
            pool: pool.clone(),
            reader,
            writer: Arc::new(writer),
            slot: Some(slot),
            feeding: stream::empty().boxed(),
            limit,
            streaming: false,
            halted: None,
            signals: [Sig::TERM, Sig::KILL].into_iter(),
            heard: false,
            output_ended: false,
            exit: None,
        };
        let (writer, limit) = (&process.writer, &process.limit);
        let send = async {
            if let Some((name, value)) = variable {
                writer.set_env(false, name, value).await.map_err(|_| lost())?;
            }
            writer.exec(true, line).await.map_err(|_| lost())
        };
        limit.bound(send).await?;
        Ok(process)
    }

    /// Sends `input` and then EOF, as [`Self::next`] is waited for.
    pub fn feed(&mut self, input: impl futures_util::Stream<Item = Bytes> + Send + 'static) {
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
        self.feeding = input.map(Some).chain(stream::iter([None])).then(send).fuse().boxed();
    }

    pub async fn next(&mut self) -> Result<(Stream, Bytes), End> {
        loop {
            if self.streaming && self.halted.is_none() {
                self.limit.restart();
            }
            let message = tokio::select! {
                biased;
                cause = self.limit.reached() => {
                    if self.exit.is_some() && self.halted.is_none() {
                        return Err(End::Detached);
                    }
                    self.halt(cause)?;
                    continue;
                }
                Some(()) = self.feeding.next() => continue,
                message = self.reader.wait() => message,
            };
            self.heard = true;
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
            if let (false, Some(slot)) = (self.heard, &self.slot) {
                self.pool.distrust(slot);
            }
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
