//! One operation's time limit, and its stop signal.

use protocol::clock::Deadline;
use protocol::executor::Stop;
use protocol::outcome::Delivery;
use protocol::refusal::{Code, Refusal};
use protocol::rules::Span;
use std::future::pending;
use std::time::Duration;

pub struct Timer {
    limit: Duration,
    delivery: Delivery,
    stop: Option<Stop>,
    deadline: Deadline,
    expired: bool,
}

impl Timer {
    /// For a kept answer the limit covers all waits together, and for a stream each one.
    pub fn new(limit: Duration, delivery: Delivery, stop: Option<Stop>) -> Self {
        Self { limit, delivery, stop, deadline: Deadline::after(limit), expired: false }
    }

    pub fn delivery(&self) -> Delivery {
        self.delivery
    }

    pub fn stop(&self) -> Option<Stop> {
        self.stop.clone()
    }

    pub fn has_expired(&self) -> bool {
        self.expired
    }

    pub async fn within<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Refusal> {
        if self.delivery == Delivery::Streamed {
            self.deadline = Deadline::after(self.limit);
        }
        let stopped = async {
            match &self.stop {
                Some(stop) => stop.requested().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            done = work => return Ok(done),
            () = stopped => return Err(Stop::refusal()),
            () = self.deadline.reached() => {}
        }
        self.expired = true;
        Err(Code::Timeout.because(format!(
            "The server did not finish within the capability's `timeout` of {}, which the owner can raise.",
            Span(self.limit),
        )))
    }

    /// For a wait before the request leaves, which also ends when its authority does.
    pub async fn before_sending<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Refusal> {
        let stop = self.stop();
        let authorized = async {
            tokio::select! {
                biased;
                done = work => Ok(done),
                refusal = lapsed(stop.as_ref()) => Err(refusal),
            }
        };
        self.within(authorized).await?
    }
}

pub async fn lapsed(stop: Option<&Stop>) -> Refusal {
    match stop {
        Some(stop) => stop.lapsed().await,
        None => pending().await,
    }
}
