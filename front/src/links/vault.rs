//! The vault's messages.

use crate::scribe;
use crate::shared::{Front, State, Task};
use protocol::messages::keeper::{FromVault, LockCause, ToVault};
use protocol::wire::{Reader, Writer};
use std::sync::Arc;
use std::time::Duration;

/// For writes that were sent before a lock.
const GRACE: Duration = Duration::from_secs(5);
/// For executors to signal the remote commands that are still running then.
const STOPPING: Duration = Duration::from_millis(500);

pub async fn listen(front: Arc<Front>, mut messages: Reader<FromVault>, vault: Writer<ToVault>) {
    let mut _locking = None;
    while let Ok(message) = messages.next().await {
        let done = match message {
            FromVault::Unlocked { catalog, remembered } => front.with(|state| {
                state.broker.unlocked(catalog, remembered);
                state.may_note = true;
                true
            }),
            FromVault::Changed { catalog, removed } => {
                front.broker(|broker| broker.changed(catalog, &removed));
                true
            }
            FromVault::Record(changes) => {
                front.broker(|broker| {
                    changes.into_iter().all(|change| broker.announce_change(change))
                }) && scribe::sync(&front, u64::MAX).await.is_ok()
            }
            FromVault::Locking(cause) => {
                // On its own task, because its checkpoint needs this one to hear `Noted`.
                _locking = Some(Task::spawn(lock(front.clone(), cause, vault.clone())));
                continue;
            }
            FromVault::Noted(checkpoint) => {
                front.scribe.answered(checkpoint);
                continue;
            }
        };
        vault.send(&ToVault::Done(done));
    }
    front.with(|state| lost(&front, state));
}

async fn lock(front: Arc<Front>, cause: LockCause, vault: Writer<ToVault>) {
    front.broker(|broker| broker.begin_lock());
    front.until(GRACE, |broker| !broker.has_writes_in_flight()).await;
    front.broker(|broker| broker.stop_running());
    front.until(STOPPING, |broker| !broker.has_running()).await;
    front.broker(|broker| broker.finish_lock(cause));
    let signed = scribe::checkpoint(&front).await.is_ok();
    front.with(|state| state.may_note = false);
    vault.send(&ToVault::Done(signed));
}

pub fn lost(front: &Front, state: &mut State) {
    state.vault = None;
    front.scribe.vault_lost();
    if std::mem::take(&mut state.may_note) {
        state.broker.finish_lock(LockCause::VaultExited);
    }
}
