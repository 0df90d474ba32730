//! What must be done before the machine may sleep.

use protocol::messages::control::{Fate, ToFront};
use protocol::wire::Writer;
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

/// With the second that a vault has to exit, this is within the 5 s that logind waits by default.
const PATIENCE: Duration = Duration::from_millis(3500);
/// For a vault that cannot even be started again.
const LAST_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Sleep {
    fate: watch::Sender<Option<Fate>>,
    due: Notify,
    vault_ended: Notify,
}

impl Sleep {
    /// Returns when the vault and the executors are gone, or the front says that they are kept.
    pub async fn prepare(&self, front: Option<Writer<ToFront>>) {
        let ended = self.vault_ended.notified();
        let mut fate = self.fate.subscribe();
        self.fate.send_replace(None);
        front.inspect(|front| front.send(&ToFront::Sleeping));
        let orderly = async {
            tokio::select! {
                () = ended => true,
                Ok(fate) = fate.wait_for(|it| matches!(it, Some(Fate::Kept | Fate::Locked))) => {
                    *fate == Some(Fate::Kept)
                }
            }
        };
        // Also when it is said to be locked: its process may be a moment behind, or ahead.
        if timeout(PATIENCE, orderly).await != Ok(true) {
            self.due.notify_one();
            timeout(LAST_WAIT, self.vault_ended.notified()).await.ok();
        }
    }

    pub fn hear(&self, fate: Fate) {
        self.fate.send_replace(Some(fate));
    }

    /// The vault is to be ended now, whatever it is doing.
    pub async fn due(&self) {
        self.due.notified().await;
    }

    /// The vault and every executor have been reaped.
    pub fn vault_ended(&self) {
        self.vault_ended.notify_waiters();
    }
}
