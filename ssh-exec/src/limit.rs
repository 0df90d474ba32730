//! What ends a job early: its time-out, the front's order to stop, or the end of its authority.

use futures_util::future::OptionFuture;
use protocol::clock::Deadline;
use protocol::executor::Stop;
use protocol::refusal::{Code, Refusal};
use protocol::rules::{Cleared, Span};
use std::time::Duration;

pub struct Limit {
    timeout: Duration,
    deadline: Deadline,
    stop: Option<Stop>,
}

impl Limit {
    pub fn new(cleared: &Cleared, stop: Option<Stop>) -> Self {
        Self::after(cleared.capability().timeout, stop)
    }

    pub fn after(timeout: Duration, stop: Option<Stop>) -> Self {
        Self { timeout, deadline: Deadline::after(timeout), stop }
    }

    /// As long again, or `least`, for what must not be left half done.
    pub fn unstoppable(&self, least: Duration) -> Self {
        Self::after(self.timeout.max(least), None)
    }

    pub fn restart(&mut self) {
        self.deadline = Deadline::after(self.timeout);
    }

    pub async fn reached(&self) -> Refusal {
        tokio::select! {
            Some(()) = OptionFuture::from(self.stop.as_ref().map(Stop::requested)) => Stop::refusal(),
            () = self.deadline.reached() => Code::Timeout.because(format!(
                "The server did not finish within {}. Ask for less, or have the owner raise this \
                 capability's `timeout`.",
                Span(self.timeout)
            )),
        }
    }

    /// The limit is looked at first, so that stopped work takes no further step.
    pub async fn bound<T, E: From<Refusal>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        tokio::select! {
            biased;
            refusal = self.reached() => Err(refusal.into()),
            done = work => done,
        }
    }

    /// Whether the job may still have its effect. No wait may follow before the request for that.
    pub fn authority(&self) -> Result<(), Refusal> {
        self.stop.as_ref().map_or(Ok(()), Stop::authority)
    }

    pub async fn lapsed(&self) -> Refusal {
        match &self.stop {
            Some(stop) => stop.lapsed().await,
            None => std::future::pending().await,
        }
    }

    /// [`Self::bound`], for work that may take no step without [`Self::authority`].
    pub async fn authorized<T>(
        &self,
        work: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        self.authority()?;
        tokio::select! {
            biased;
            refusal = self.lapsed() => Err(refusal),
            done = self.bound(work) => done,
        }
    }
}
