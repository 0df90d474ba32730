//! Every decision of the front, as a function of state, event and time. Its only I/O is appending to
//! the journal, whose success decides what comes next. The rest it leaves in `effects`.

mod admission;
mod calls;
mod cards;
mod cautions;
mod decisions;
mod executors;
mod objects;
mod operation;
mod results;
mod sessions;
#[cfg(test)]
mod tests;
mod vault;
mod view;
mod writes;

use crate::journal::{Journal, Line};
use protocol::caller::CallerId;
use protocol::clock::Moment;
use protocol::ids::{CapabilityId, CardId, CredentialName, OperationId, SessionId};
use protocol::messages::agent::{Answer, Call, Reply, Sequence};
use protocol::messages::control::{Facts, FromFront};
use protocol::messages::{job::Job, keeper::ToVault};
use protocol::refusal::{Code, Refusal};
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

pub struct Broker {
    pub journal: Journal,
    pub effects: Vec<Effect>,
    pub facts: Facts,
    /// How many consoles are open.
    pub consoles: usize,
    /// Rises whenever a desk would see something new.
    pub changes: u64,
    now: Moment,
    timers: BTreeSet<(Moment, Timer)>,
    vault: Option<vault::Unlocked>,
    connections: HashMap<CallerId, sessions::Connection>,
    /// Callers whose parent exited before they had a session.
    orphans: Vec<CallerId>,
    sessions: HashMap<SessionId, sessions::Session>,
    /// Boxed, or the table's spare room would outweigh them.
    operations: HashMap<OperationId, Box<operation::Operation>>,
    waits: BTreeMap<Asker, calls::Wait>,
    /// Calls that wait for an unlock.
    parked: BTreeMap<Asker, (Call, Moment)>,
    cards: HashMap<CardId, cards::Card>,
    executors: HashMap<CredentialName, executors::Executor>,
    /// When each rate-limited capability was last used.
    uses: HashMap<CapabilityId, VecDeque<Moment>>,
    store: results::Store,
}

#[derive(Debug)]
pub enum Effect {
    Reply(CallerId, Reply),
    HangUp(CallerId),
    Job(CredentialName, Job),
    DropExecutor(CredentialName),
    Vault(ToVault),
    Supervisor(FromFront),
    /// Sync the journal, have the vault note it, and then call [`Broker::secured`].
    Secure(OperationId),
}

/// One call on one connection.
type Asker = (CallerId, Sequence);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Wait(Asker),
    Card(CardId),
    Approval(OperationId),
    Grant(SessionId, CredentialName),
    IdleExecutor(CredentialName),
    LockAfter,
}

impl Broker {
    pub fn new(journal: Journal, now: Moment) -> Self {
        let mut broker = Self {
            journal,
            effects: Vec::new(),
            facts: Facts::default(),
            consoles: 0,
            changes: 1,
            now,
            timers: BTreeSet::new(),
            vault: None,
            connections: HashMap::new(),
            orphans: Vec::new(),
            sessions: HashMap::new(),
            operations: HashMap::new(),
            waits: BTreeMap::new(),
            parked: BTreeMap::new(),
            cards: HashMap::new(),
            executors: HashMap::new(),
            uses: HashMap::new(),
            store: results::Store::default(),
        };
        broker.raise_settle_cards();
        broker
    }

    /// Comes before every event, so each time limit is exact even when a timer is late.
    pub fn advance(&mut self, now: Moment) {
        self.now = now;
        while self.next_due().is_some_and(|due| due <= now) {
            match self.timers.pop_first().map(|(_, timer)| timer) {
                Some(Timer::Wait(asker)) => self.stop_waiting(asker),
                Some(Timer::Card(card)) => self.expire_card(card),
                Some(Timer::Approval(id)) => self.expire_approval(id),
                Some(Timer::Grant(session, credential)) => self.review_grant(session, &credential),
                Some(Timer::IdleExecutor(credential)) => self.review_executor(credential),
                Some(Timer::LockAfter) => self.begin_lock(),
                None => {}
            }
        }
    }

    pub fn next_due(&self) -> Option<Moment> {
        self.timers.first().map(|(due, _)| *due)
    }

    fn reply(&mut self, (caller, sequence): Asker, answer: Answer) {
        self.effects.push(Effect::Reply(caller, Reply(sequence, answer)));
    }

    /// No journal, no action.
    fn announce(&mut self, line: Line) -> Result<(), Refusal> {
        self.journal.announce(line).map_err(|error| journal_unavailable(error.kind()))
    }
}

fn journal_unavailable(cause: impl std::fmt::Display) -> Refusal {
    Code::JournalUnavailable.because(format!(
        "The journal cannot be written ({cause}), so nothing was done. \
         Ask the owner to free some disk space or run `postern doctor`."
    ))
}
