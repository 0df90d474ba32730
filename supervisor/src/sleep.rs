//! What must be done before the machine may sleep.

use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::timeout;

/// How long logind waits by default.
const SYSTEMS_DELAY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Sleep {
    vault_ended: Notify,
}

impl Sleep {
    /// Returns when the vault and the executors are gone, or the system waits no longer.
    pub async fn prepare(&self) {
        timeout(SYSTEMS_DELAY, self.vault_ended.notified()).await.ok();
    }

    /// The vault and every executor have been reaped.
    pub fn vault_ended(&self) {
        self.vault_ended.notify_waiters();
    }
}
