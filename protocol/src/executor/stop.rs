//! What ends a job early: the front's word, or the end of its approval.

use super::gate::expired;
use crate::clock::Moment;
use crate::refusal::{Code, Refusal};
use std::future::pending;
use tokio::sync::watch;

#[derive(Clone)]
pub struct Stop {
    pub(super) halt: watch::Receiver<Halt>,
    /// Of the approval, if the job has one.
    pub(super) expires: Option<Moment>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Halt {
    No,
    /// What has not left may not leave. What has left runs on.
    Withhold,
    Stop,
}

impl Stop {
    /// Ready once the operation has been cancelled or its session has ended.
    pub async fn requested(&self) {
        self.reached(Halt::Stop).await
    }

    /// Whether the request may still leave. Ask with no wait between this and its first byte.
    pub fn authority(&self) -> Result<(), Refusal> {
        if *self.halt.borrow() >= Halt::Withhold {
            return Err(Self::refusal());
        }
        match self.expires {
            Some(expires) if Moment::now() >= expires => Err(expired()),
            _ => Ok(()),
        }
    }

    /// Ready once [`Self::authority`] fails. For the waits before the first byte.
    pub async fn lapsed(&self) -> Refusal {
        let expiry = async {
            match self.expires {
                Some(expires) => expires.reached().await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.reached(Halt::Withhold) => Self::refusal(),
            () = expiry => expired(),
        }
    }

    async fn reached(&self, least: Halt) {
        if self.halt.clone().wait_for(|halt| *halt >= least).await.is_err() {
            pending().await
        }
    }

    /// The front replaces it with the reason for the stop.
    pub fn refusal() -> Refusal {
        Code::Cancelled.because("The operation was stopped.")
    }
}
