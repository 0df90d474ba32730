//! A socket that is written only after the other tasks have had their turn. russh answers a channel's
//! closing at once, and the command's result would wait behind that write.
//! A write that is stuck fails, because no keep-alive can be sent meanwhile.

use futures_util::future::{BoxFuture, FutureExt, MaybeDone, maybe_done};
use protocol::clock::Deadline;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::AsyncWrite;
use tokio::net::unix::OwnedWriteHalf;

const STUCK: Duration = Duration::from_secs(60);

pub struct Late {
    socket: OwnedWriteHalf,
    turn: Option<MaybeDone<BoxFuture<'static, ()>>>,
    stuck: Option<MaybeDone<BoxFuture<'static, ()>>>,
}

impl Late {
    pub fn new(socket: OwnedWriteHalf) -> Self {
        Self { socket, turn: None, stuck: None }
    }
}

impl AsyncWrite for Late {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let turn = self.turn.get_or_insert_with(|| maybe_done(tokio::task::yield_now().boxed()));
        ready!(turn.poll_unpin(context));
        let Poll::Ready(written) = Pin::new(&mut self.socket).poll_write(context, bytes) else {
            let limit = || maybe_done(async { Deadline::after(STUCK).reached().await }.boxed());
            ready!(self.stuck.get_or_insert_with(limit).poll_unpin(context));
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        };
        (self.turn, self.stuck) = (None, None);
        Poll::Ready(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
