//! Time limits. They count sleep, and a change of the wall clock extends nothing.

use serde::{Deserialize, Serialize};
use std::{ops::Add, sync::OnceLock, time::Duration};

/// Time since boot, the same in every process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(Duration);

impl Moment {
    pub fn now() -> Self {
        Self(os::clock::since_boot())
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }

    /// Waits for this moment. The runtime's timers stop while the machine sleeps, so this looks at
    /// the clock again once a minute. Whoever acts on a limit also compares it with `now`.
    pub async fn reached(self) {
        while Self::now() < self {
            tokio::time::sleep(self.since(Self::now()).min(Duration::from_secs(60))).await;
        }
    }
}

impl Add<Duration> for Moment {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span))
    }
}

/// The end of a wait for a server. A process that was stopped or asleep finds its time over and the
/// answer unread, so it gets as long to look as it came late, once.
pub struct Deadline {
    due: Moment,
    last: OnceLock<Moment>,
}

impl Deadline {
    const LEAST_GRACE: Duration = Duration::from_millis(20);
    const MOST_GRACE: Duration = Duration::from_secs(2);

    pub fn after(limit: Duration) -> Self {
        Self { due: Moment::now() + limit, last: OnceLock::new() }
    }

    /// Safe to cancel.
    pub async fn reached(&self) {
        self.due.reached().await;
        let now = Moment::now();
        let grace = now.since(self.due).clamp(Self::LEAST_GRACE, Self::MOST_GRACE);
        self.last.get_or_init(|| now + grace).reached().await;
    }
}
