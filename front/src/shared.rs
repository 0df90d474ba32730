//! The broker and the connections that carry out its effects, shared by the tasks of one thread.

use crate::broker::{Broker, Effect};
use crate::journal::Journal;
use crate::scribe::{self, Scribe};
use protocol::caller::CallerId;
use protocol::clock::Moment;
use protocol::ids::CredentialName;
use protocol::messages::{agent::Reply, control::FromFront, job::Job, keeper::ToVault};
use protocol::wire::Writer;
use protocol::{MIB, lock};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;

/// A client that lets this much pile up unread is cut off.
const BACKLOG_LIMIT: usize = 512 * MIB;

pub struct Front {
    state: Mutex<State>,
    pub scribe: Scribe,
    pub changes: watch::Sender<u64>,
    earlier_timer: Notify,
}

pub struct State {
    pub broker: Broker,
    pub supervisor: Writer<FromFront>,
    pub vault: Option<(Writer<ToVault>, Task)>,
    /// From when the journal has been held against the vault's note of it, until the vault locks.
    pub may_note: bool,
    pub callers: HashMap<CallerId, (Option<Writer<Reply>>, Task)>,
    pub executors: HashMap<CredentialName, (Writer<Job>, Task)>,
    armed: Option<Moment>,
}

/// The task that reads a connection. It ends with its entry, so nothing is heard from a peer that the
/// broker has given up on.
pub struct Task(AbortHandle);

impl Task {
    pub fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(task).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Front {
    pub fn start(journal: Journal, supervisor: Writer<FromFront>) -> Arc<Self> {
        let broker = Broker::new(journal, Moment::now());
        let (vault, may_note, callers, executors, armed) = Default::default();
        let state =
            Mutex::new(State { broker, supervisor, vault, may_note, callers, executors, armed });
        let front = Arc::new(Self {
            state,
            scribe: Scribe::default(),
            changes: watch::Sender::new(0),
            earlier_timer: Notify::new(),
        });
        tokio::spawn(front.clone().keep_time());
        tokio::spawn(scribe::keep_synced(front.clone()));
        tokio::spawn(scribe::keep_signed(front.clone()));
        front
    }

    /// One event, and all its effects.
    pub fn with<T>(self: &Arc<Self>, event: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *lock(&self.state);
        state.broker.advance(Moment::now());
        let outcome = event(state);
        let mut effects = std::mem::take(&mut state.broker.effects);
        effects.drain(..).for_each(|effect| self.carry_out(state, effect));
        state.broker.effects = effects;
        self.scribe.notice(&state.broker.journal);
        self.changes
            .send_if_modified(|seen| std::mem::replace(seen, state.broker.changes) != *seen);
        if state.broker.next_due().is_some_and(|due| state.armed.is_none_or(|armed| due < armed)) {
            state.armed = state.broker.next_due();
            self.earlier_timer.notify_one();
        }
        outcome
    }

    pub fn broker<T>(self: &Arc<Self>, event: impl FnOnce(&mut Broker) -> T) -> T {
        self.with(|state| event(&mut state.broker))
    }

    /// Waits until `condition` holds, looking again after each change, but no longer than `patience`.
    pub async fn until(
        self: &Arc<Self>,
        patience: std::time::Duration,
        condition: impl Fn(&Broker) -> bool,
    ) {
        let mut changes = self.changes.subscribe();
        let wait = async {
            while !self.broker(|broker| condition(broker)) && changes.changed().await.is_ok() {}
        };
        tokio::time::timeout(patience, wait).await.ok();
    }

    fn carry_out(self: &Arc<Self>, state: &mut State, effect: Effect) {
        match effect {
            Effect::Reply(caller, reply) => match state.callers.get(&caller) {
                Some((Some(writer), _)) if writer.backlog() > BACKLOG_LIMIT => writer.abort(),
                Some((Some(writer), _)) => writer.pass(reply),
                _ => {}
            },
            Effect::HangUp(caller) => {
                if let Some((writer, _)) = state.callers.remove(&caller) {
                    writer.inspect(|writer| writer.abort());
                    state.supervisor.send(&FromFront::Release(caller));
                }
            }
            Effect::Job(credential, job) => {
                if let Some((writer, _)) = state.executors.get(&credential) {
                    writer.pass(job);
                }
            }
            Effect::DropExecutor(credential) => state
                .executors
                .remove(&credential)
                .into_iter()
                .for_each(|(writer, _)| writer.abort()),
            Effect::Vault(message) => {
                state.vault.iter().for_each(|(writer, _)| writer.send(&message))
            }
            Effect::Supervisor(message) => state.supervisor.send(&message),
            Effect::Secure(id) => {
                let (front, written) = (self.clone(), state.broker.journal.last());
                tokio::spawn(async move {
                    let noted = scribe::note(&front, written.seq).await;
                    front.broker(|broker| {
                        broker.secured(id, noted.map(drop).map_err(|error| error.kind()))
                    });
                });
            }
        }
    }

    async fn keep_time(self: Arc<Self>) {
        loop {
            let due = self.with(|state| {
                state.armed = state.broker.next_due();
                state.armed
            });
            tokio::select! {
                () = self.earlier_timer.notified() => {}
                () = due.unwrap_or_default().reached(), if due.is_some() => {}
            }
        }
    }
}
