//! An agent's calls, and waiting to answer them.

use super::operation::{Operation, Phase, SentWrites};
use super::{Asker, Broker, Timer, view};
use protocol::caller::CallerId;
use protocol::clock::Moment;
use protocol::ids::{CredentialName, OperationId, SessionId};
use protocol::messages::agent::{Answer, Ask, Call, DEFAULT_WAIT, Offer, Sequence, View};
use protocol::messages::keeper::Listed;
use protocol::refusal::{Code, Refusal};
use protocol::wire::WireError;
use std::time::Duration;

const WAITS_ON_AN_OPERATION: usize = 64;
/// Calls that wait for an unlock: how many, and how large. Others are refused at once.
const PARKED_LIMIT: usize = 64;
const PARKED_SIZE: usize = protocol::MIB;
/// How long a look that waits for no person waits for a server.
const GLANCE: Duration = Duration::from_secs(1);

pub struct Wait {
    pub operation: OperationId,
    pub goal: Goal,
    view: View,
    due: Option<Moment>,
}

/// When a call is answered, unless the operation ends first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    Prepared,
    Approved,
    End,
    /// As `End`, and an approved write runs while this call waits.
    Execute,
    /// As `Execute`, with no time limit, and the answer is passed on as it comes.
    Stream,
}

pub fn abandoned() -> Refusal {
    Code::Cancelled.because("The client stopped waiting for it.")
}

impl Broker {
    /// An error closes the connection.
    pub fn ask(&mut self, caller: CallerId, ask: Ask) -> Result<(), WireError> {
        let connection = self.connections.get_mut(&caller).ok_or(WireError::Closed)?;
        connection.last.0 += 1;
        if (ask.session, ask.nonce, ask.sequence)
            != (connection.session, connection.nonce, connection.last)
        {
            return Err(WireError::OutOfTurn);
        }
        let asker = (caller, ask.sequence);
        match ask.call {
            Call::Credit(stream, bytes) => self.credit((caller, stream), bytes),
            Call::Input(stream, bytes) => self.input((caller, stream), bytes)?,
            Call::Abandon(sequence) => self.abandon((caller, sequence)),
            call => match self.patience_for_unlock(&call) {
                Some(patience) => {
                    self.parked.insert(asker, (call, self.now + patience));
                    self.timers.insert((self.now + patience, Timer::Wait(asker)));
                    self.summon();
                }
                None => self.answer(asker, call),
            },
        }
        Ok(())
    }

    fn patience_for_unlock(&self, call: &Call) -> Option<Duration> {
        if self.vault.is_some() || !self.facts.desktop || self.parked.len() >= PARKED_LIMIT {
            return None;
        }
        let patience = match call {
            Call::Start { view, .. }
            | Call::Grant(_, view)
            | Call::RequestCredential { view, .. } => view.wait,
            Call::Stream(..) => DEFAULT_WAIT,
            _ => return None,
        };
        let mut bytes = Vec::new();
        protocol::wire::encode(call, &mut bytes);
        Some(patience).filter(|patience| !patience.is_zero() && bytes.len() <= PARKED_SIZE)
    }

    fn unpark(&mut self, asker: Asker) -> Option<Call> {
        let (call, due) = self.parked.remove(&asker)?;
        self.timers.remove(&(due, Timer::Wait(asker)));
        self.changes += 1;
        Some(call)
    }

    pub(super) fn answer(&mut self, asker: Asker, call: Call) {
        let Some(session) = self.connections.get(&asker.0).map(|connection| connection.session)
        else {
            return;
        };
        match call {
            Call::List(name) => self.reply(asker, self.catalog(session, name)),
            Call::Operations => {
                self.reply(asker, Answer::Operations(self.list_operations(session)))
            }
            Call::Execute(id, _) | Call::Get(id, _) | Call::Cancel(id, _)
                if !self.is(id, |operation| operation.session == session) =>
            {
                self.reply(asker, self.foreign_operation(session, id));
            }
            Call::Execute(id, view) => {
                self.note_fetch(id);
                self.wait(asker, id, Goal::Execute, view, DEFAULT_WAIT);
                self.try_execute(id);
                self.wake(id);
            }
            Call::Get(id, view) => {
                self.note_fetch(id);
                let goal = match self.operations.get(&id).map(|operation| &operation.phase) {
                    Some(Phase::Held | Phase::Preparing) => Goal::Prepared,
                    _ => Goal::Approved,
                };
                self.wait(asker, id, goal, view, GLANCE);
                self.wake(id);
            }
            Call::Cancel(id, view) => {
                self.wait(asker, id, Goal::End, view, DEFAULT_WAIT);
                let why = Code::Cancelled.because("The agent cancelled it.");
                self.stop(id, &why, SentWrites::Stop);
                self.wake(id);
            }
            Call::Stream(name, _, known)
                if let Ok(listed) = self.listed(&name)
                    && known != Some(listed.version) =>
            {
                self.reply(asker, Answer::Rules(self.offer(session, listed)));
            }
            call => self.begin(asker, session, call),
        }
    }

    /// Fetching a result is a use of the grant under which it was read.
    fn note_fetch(&mut self, id: OperationId) {
        if let Some((operation, credential)) = self.with_credential(id)
            && operation.has_results()
        {
            self.use_grant(operation.session, &credential.clone());
        }
    }

    fn catalog(&self, session: SessionId, only: Option<CredentialName>) -> Answer {
        let credentials = (self.vault.iter().flat_map(|vault| &vault.credentials))
            .filter(|(name, _)| only.as_ref().is_none_or(|only| only == *name))
            .map(|(_, listed)| self.offer(session, listed));
        Answer::Catalog { locked: self.vault.is_none(), credentials: credentials.collect() }
    }

    fn offer(&self, session: SessionId, Listed { credential, version }: &Listed) -> Offer {
        let granted = self.is_granted(session, &credential.name);
        Offer { credential: credential.clone(), version: *version, granted }
    }

    /// Of an ended session's write, a session with the same grant may learn the state.
    fn foreign_operation(&self, session: SessionId, id: OperationId) -> Answer {
        let owner = self.operations.get(&id).and_then(|it| self.sessions.get(&it.session));
        let state = self.journal.ledger.state_of_write(id).filter(|(capability, _)| {
            owner.is_none_or(|owner| owner.revoked)
                && self.is_granted(session, &capability.credential)
        });
        match state {
            Some((capability, state)) => Answer::Operation(view::state_alone(id, capability, state).into()),
            None => Answer::Refused(Code::UnknownOperation.because(
                "This session has no such operation. get_operation without an ID lists those that it has. \
                 For a write of an earlier session, get its credential's grant first.",
            )),
        }
    }

    /// `for_server` is the time allowed when the call waits for no person.
    pub(super) fn wait(
        &mut self,
        asker: Asker,
        id: OperationId,
        goal: Goal,
        view: View,
        for_server: Duration,
    ) {
        let Some(operation) = self.operations.get_mut(&id) else { return };
        operation.waiting.push(asker);
        let crowded = operation.waiting.len() > WAITS_ON_AN_OPERATION;
        let oldest = operation.waiting.get(1).copied().filter(|_| crowded);
        let due = (goal != Goal::Stream)
            .then(|| self.now + if view.wait.is_zero() { for_server } else { view.wait });
        self.timers.extend(due.map(|due| (due, Timer::Wait(asker))));
        self.waits.insert(asker, Wait { operation: id, goal, view, due });
        if let Some(oldest) = oldest {
            self.stop_waiting(oldest);
        }
    }

    /// Answers each call for which the operation has come far enough.
    pub(super) fn wake(&mut self, id: OperationId) {
        let Some(operation) = self.operations.get(&id) else { return };
        let satisfied =
            |asker: &&Asker| self.waits.get(asker).is_some_and(|wait| wait.is_satisfied(operation));
        for asker in Vec::from_iter(operation.waiting.iter().filter(satisfied).copied()) {
            self.stop_waiting(asker);
        }
    }

    /// Answers the call with things as they are.
    pub(super) fn stop_waiting(&mut self, asker: Asker) {
        if let Some(call) = self.unpark(asker) {
            self.answer(asker, call);
        } else if let Some(wait) = self.waits.get(&asker)
            && (wait.goal != Goal::Stream || self.is(wait.operation, |it| it.outcome().is_some()))
            && let Some(shown) = self.show(wait.operation, wait.view, wait.goal)
        {
            self.drop_wait(asker);
            self.reply(asker, Answer::Operation(shown.into()));
        }
    }

    fn drop_wait(&mut self, asker: Asker) -> Option<Wait> {
        let wait = self.waits.remove(&asker)?;
        wait.due.map(|due| self.timers.remove(&(due, Timer::Wait(asker))));
        self.operations.get_mut(&wait.operation)?.waiting.retain(|waiting| *waiting != asker);
        Some(wait)
    }

    /// A client that times out abandons its call and makes it again, so a prepared write stays.
    fn abandon(&mut self, asker: Asker) {
        self.unpark(asker);
        let Some(Wait { operation: id, goal, .. }) = self.drop_wait(asker) else { return };
        let Some(operation) = self.operations.get(&id) else { return };
        if goal == Goal::Stream {
            let useless =
                operation.input.is_some() || (operation.result.is_some() && !operation.is_git());
            self.mark_unheard(id);
            self.stop(id, &abandoned(), if useless { SentWrites::Stop } else { SentWrites::RunOn });
        } else if (operation.caller, operation.sequence) == asker {
            // Nobody has learnt its ID.
            self.stop(id, &abandoned(), SentWrites::RunOn);
        }
    }

    pub(super) fn abandon_all(&mut self, caller: CallerId) {
        let all = (caller, Sequence(0))..=(caller, Sequence(u64::MAX));
        let parked = self.parked.range(all.clone()).map(|(asker, _)| *asker);
        for asker in Vec::from_iter(self.waits.range(all).map(|(asker, _)| *asker).chain(parked)) {
            self.abandon(asker);
        }
    }

    pub(super) fn waiting_with(&self, id: OperationId, goal: Goal) -> Option<Asker> {
        let mut waiting = self.operations.get(&id)?.waiting.iter().copied();
        waiting.find(|asker| self.waits.get(asker).is_some_and(|wait| wait.goal == goal))
    }
}

impl Wait {
    fn is_satisfied(&self, operation: &Operation) -> bool {
        match (&operation.phase, self.goal) {
            (Phase::Ended(_), _) | (Phase::ReadingBack(_), Goal::Stream) => true,
            (_, Goal::Stream) => false,
            (Phase::Prepared { .. }, Goal::Prepared)
            | (Phase::Approved(..), Goal::Prepared | Goal::Approved) => true,
            (Phase::Held | Phase::Prepared { .. }, _) => self.view.wait.is_zero(),
            _ => false,
        }
    }
}
