//! An operation's phases, and how it ends.

use super::objects::Object;
use super::results::{Kept, Shelf};
use super::{Asker, Broker, Timer};
use crate::journal::{Event, Line};
use protocol::approval::{Approval, Intent};
use protocol::caller::{CallerId, Claims};
use protocol::clock::Moment;
use protocol::ids::{CapabilityId, CardId, CredentialName, Digest, OperationId, SessionId};
use protocol::messages::{agent::Sequence, desk::Outline, job::Order};
use protocol::outcome::{Delivery, Ending, Exit, Head, Revision, State};
use protocol::pktline;
use protocol::refusal::{Code, Refusal};
use protocol::request::{GitAction, Request};
use protocol::rules::Effect;

pub struct Operation {
    pub session: SessionId,
    pub caller: CallerId,
    pub sequence: Sequence,
    pub began: Moment,
    pub credential: Option<CredentialName>,
    pub capability: Option<CapabilityId>,
    pub action: String,
    pub reason: Option<String>,
    /// Until it ends. Absent when it only asks the owner for something.
    pub work: Option<Work>,
    /// Present for a write.
    pub object: Option<Object>,
    /// Of the intent, and of its request alone.
    pub hash: Option<(Digest, Digest)>,
    pub phase: Phase,
    /// Whether the journal has a line for it.
    announced: bool,
    /// The card that it waits for.
    pub card: Option<CardId>,
    pub waiting: Vec<Asker>,
    /// It is being stopped, and may start nothing.
    pub withdrawn: bool,
    /// The grant under which it was made has ended.
    pub lapsed: bool,
    /// Why its executor was told to stop.
    stopped: Option<Refusal>,
    /// Why its executor was told not to send it, unless it had.
    withheld: Option<Refusal>,
    /// While a push's pack is coming: how much more may come.
    pub input: Option<usize>,
    pub result: Option<Kept>,
    pub read_back: Option<Kept>,
    pub shelf: Shelf,
}

pub struct Work {
    pub request: Request,
    pub if_revision: Option<Revision>,
    pub delivery: Delivery,
    /// The intent's lines, once it has gone to the executor.
    pub sent: Vec<String>,
    /// Of a stream: the effect that its shim knows it to have.
    pub routed: Option<Effect>,
}

/// A read goes `Held`, `Running`, `Ended`. What needs approval goes through them all, in this order.
pub enum Phase {
    /// For a card that is not its own.
    Held,
    Preparing,
    Prepared {
        intent: Box<Intent>,
        outline: Box<Outline>,
    },
    Approved(Box<Intent>, Box<Approval>),
    /// Its `started` line is on the way to the disk and the vault. Nothing has been sent.
    Securing(Box<Intent>, Box<Approval>),
    Running,
    ReadingBack(Outcome),
    Ended(Outcome),
}

#[derive(Clone)]
pub struct Outcome {
    pub state: State,
    pub error: Option<Refusal>,
}

/// What becomes of writes that were sent, when other work is stopped. One that runs on gets an answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SentWrites {
    RunOn,
    Stop,
}

impl Outcome {
    pub const COMPLETED: Self = Self { state: State::Completed, error: None };

    /// For an operation that sent nothing.
    pub fn refused(refusal: Refusal) -> Self {
        use Code::*;
        let state = match refusal.code {
            Cancelled => State::Cancelled,
            Locked | InvalidRequest | UnknownCapability | NotAllowed | OwnerDenied | Expired
            | Revoked | UnsettledWrite | TooLarge | RateLimited => State::Denied,
            _ => State::Failed,
        };
        Self { state, error: Some(refusal) }
    }

    pub fn failed(why: Refusal) -> Self {
        Self { state: State::Failed, error: Some(why) }
    }

    fn cancelled(why: Refusal) -> Self {
        Self { state: State::Cancelled, error: Some(why) }
    }

    pub fn indeterminate(id: OperationId, cause: &Refusal) -> Self {
        let error = cause.code.because(format!(
            "{cause} This write may have taken effect: do not repeat it. \
             The owner must check, and run `postern settle {id} applied` or `not-applied`."
        ));
        Self { state: State::Indeterminate, error: Some(error) }
    }
}

impl Operation {
    pub fn new((caller, sequence): Asker, session: SessionId, began: Moment) -> Self {
        Self {
            session,
            caller,
            sequence,
            began,
            credential: None,
            capability: None,
            action: String::new(),
            reason: None,
            work: None,
            object: None,
            hash: None,
            phase: Phase::Held,
            announced: false,
            card: None,
            waiting: Vec::new(),
            withdrawn: false,
            lapsed: false,
            stopped: None,
            withheld: None,
            input: None,
            result: None,
            read_back: None,
            shelf: Shelf::Open,
        }
    }

    pub fn uses(&self, credential: &CredentialName) -> bool {
        self.credential.as_ref() == Some(credential)
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running)
    }

    pub fn is_git(&self) -> bool {
        matches!(self.work, Some(Work { request: Request::Git(_), .. }))
    }

    pub fn body_length(&self) -> usize {
        self.work.as_ref().map_or(0, |work| work.request.payload().len())
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        match &self.phase {
            Phase::ReadingBack(outcome) | Phase::Ended(outcome) => Some(outcome),
            _ => None,
        }
    }

    pub fn state(&self) -> State {
        match &self.phase {
            Phase::Held | Phase::Preparing | Phase::Prepared { .. } | Phase::Approved(..) => {
                State::Queued
            }
            Phase::Securing(..) | Phase::Running => State::Executing,
            Phase::ReadingBack(outcome) | Phase::Ended(outcome) => outcome.state,
        }
    }

    /// What an executor's report means for this operation.
    pub fn judge(&self, id: OperationId, ending: &Ending) -> Outcome {
        let is_unfetchable =
            self.lapsed && self.work.as_ref().is_some_and(|work| work.delivery == Delivery::Kept);
        match (ending, self.stopped.clone(), self.object.is_some()) {
            (Ending::Answered(tail), Some(why), false) if tail.truncated || is_unfetchable => {
                Outcome::cancelled(why)
            }
            (Ending::Answered(_), ..) => Outcome::COMPLETED,
            (Ending::Unanswered(cause, _), why, true) => {
                Outcome::indeterminate(id, why.as_ref().unwrap_or(cause))
            }
            (_, Some(why), _) => Outcome::cancelled(why),
            (Ending::NotSent(cause), None, _) => match &self.withheld {
                Some(why) if cause.code == Code::Cancelled => Outcome::cancelled(why.clone()),
                _ => Outcome::refused(cause.clone()),
            },
            (Ending::Unanswered(cause, _), None, false) => Outcome::failed(cause.clone()),
        }
    }

    pub fn line(&self, id: OperationId, event: Event) -> Line {
        let claimed = self.reason.clone().filter(|_| !self.announced);
        Line {
            session: Some(self.session),
            operation_id: Some(id),
            credential: self.credential.clone(),
            capability: self.capability.clone(),
            action: Some(self.action.clone()),
            hash: self.hash.map(|(intent, _)| intent),
            object: self.object.map(|object| object.journaled(id)),
            state: Some(self.state()),
            claimed: claimed
                .map(|reason| Claims { reason: Some(reason), ..Claims::default() }.into()),
            ..Line::of(event)
        }
    }

    /// A push is `completed` also when the server declined it, so the journal says what came of it.
    pub fn push_line(&self, id: OperationId) -> Option<Line> {
        let Request::Git(git) = &self.work.as_ref()?.request else { return None };
        let GitAction::Push { updates, .. } = &git.action else { return None };
        let Kept { head: Head::Http { status: 200, .. }, stdout, tail: Some(tail), .. } =
            self.read_back.as_ref()?
        else {
            return None;
        };
        let applied = Some(pktline::are_applied(updates, str::from_utf8(stdout).ok()?));
        (!tail.truncated).then(|| Line { applied, ..self.line(id, Event::ReadBack) })
    }

    fn last_line(&self, id: OperationId, outcome: &Outcome) -> Line {
        let (result, error) = (self.result.as_ref(), outcome.error.as_ref());
        let tail = result.and_then(|result| result.tail.as_ref());
        let status = result.and_then(|result| match result.head {
            Head::Http { status, .. } => Some(status),
            Head::Command | Head::File => None,
        });
        Line {
            state: Some(outcome.state),
            code: error.map(|error| error.code),
            cause: error
                .filter(|_| outcome.state == State::Indeterminate)
                .map(|error| open_cause(error.code, status)),
            status,
            exit_code: tail.and_then(|tail| match tail.exit {
                Some(Exit::Code(code)) => Some(code),
                _ => None,
            }),
            bytes: result.map(|result| result.received),
            redactions: tail.map(|tail| tail.redactions).filter(|count| *count > 0),
            truncated: tail.and_then(|tail| tail.truncated.then_some(true)),
            ..self.line(id, Event::Ended)
        }
    }
}

/// Not the message, which may hold the server's words.
fn open_cause(code: Code, status: Option<u16>) -> String {
    match status {
        Some(status @ 500..) => format!("No answer came ({code}), only the status {status}."),
        _ => format!("No answer came ({code})."),
    }
}

impl Broker {
    pub(super) fn with_credential(&self, id: OperationId) -> Option<(&Operation, &CredentialName)> {
        let operation = self.operations.get(&id)?;
        Some((operation, operation.credential.as_ref()?))
    }

    /// Absent for an operation that has ended, or that only asks the owner for something.
    pub(super) fn working(&self, id: OperationId) -> Option<(&Operation, &CapabilityId, &Work)> {
        let operation = self.operations.get(&id)?;
        Some((operation, operation.capability.as_ref()?, operation.work.as_ref()?))
    }

    pub(super) fn is(&self, id: OperationId, test: impl Fn(&Operation) -> bool) -> bool {
        self.operations.get(&id).is_some_and(|operation| test(operation))
    }

    /// Journals the step, and takes it only if that worked.
    pub(super) fn enter_phase(
        &mut self,
        id: OperationId,
        event: Event,
        phase: Phase,
    ) -> Result<(), Refusal> {
        let Some(operation) = self.operations.get_mut(&id) else { return Ok(()) };
        let before = std::mem::replace(&mut operation.phase, phase);
        let mut line = operation.line(id, event);
        if let (Phase::Securing(..), Some(session)) =
            (&operation.phase, self.sessions.get(&operation.session))
        {
            // For its settle card, should the front die before it ends.
            line = line.by(&session.who);
        }
        let announced = self.announce(line);
        self.operations.entry(id).and_modify(|operation| match announced {
            Ok(()) => operation.announced = true,
            Err(_) => operation.phase = before,
        });
        announced
    }

    /// Ends queued work at once, and tells running work to stop.
    pub(super) fn stop(&mut self, id: OperationId, why: &Refusal, writes: SentWrites) {
        let unsent = self.recall(id);
        let Some(operation) = self.operations.get_mut(&id) else { return };
        match operation.phase {
            Phase::ReadingBack(_) | Phase::Ended(_) => {}
            Phase::Running if !unsent => {
                if operation.stopped.is_none()
                    && (operation.object.is_none() || writes == SentWrites::Stop)
                {
                    operation.stopped = Some(why.clone());
                    self.steer(id, Order::Stop);
                } else {
                    operation.withheld.get_or_insert_with(|| why.clone());
                    self.steer(id, Order::Withhold);
                }
            }
            _ => {
                self.steer(id, Order::Stop);
                self.end(id, Outcome::cancelled(why.clone()));
            }
        }
    }

    pub(super) fn withdraw(
        &mut self,
        session: SessionId,
        why: &Refusal,
        writes: SentWrites,
        which: impl Fn(&Operation) -> bool,
    ) {
        let open = self.sessions.get(&session).into_iter().flat_map(|session| &session.open);
        let picked = Vec::from_iter(open.copied().filter(|id| self.is(*id, &which)));
        self.mark_withdrawn(&picked);
        picked.into_iter().for_each(|id| self.stop(id, why, writes));
    }

    /// Before several are ended, so that the end of one write cannot release another of them.
    pub(super) fn mark_withdrawn(&mut self, operations: &[OperationId]) {
        for id in operations {
            self.operations.entry(*id).and_modify(|operation| operation.withdrawn = true);
        }
    }

    pub(super) fn end(&mut self, id: OperationId, outcome: Outcome) {
        self.conclude(id, outcome);
        self.close(id);
    }

    /// Fixes and journals the outcome. A read-back may still come.
    pub(super) fn conclude(&mut self, id: OperationId, outcome: Outcome) {
        let unended = self.operations.get_mut(&id).filter(|it| it.outcome().is_none());
        let Some(operation) = unended else { return };
        let line = operation.last_line(id, &outcome);
        let (state, object, card) = (outcome.state, operation.object, operation.card.take());
        if let Phase::Approved(_, approval) =
            std::mem::replace(&mut operation.phase, Phase::ReadingBack(outcome))
        {
            self.timers.remove(&(approval.terms.expires, Timer::Approval(id)));
        }
        if operation.announced {
            self.journal.record(line);
        } else {
            // Refused without any effect. Owing a line for each would let a full disk fill memory too.
            self.journal.announce(line).ok();
        }
        if let Some(card) = card {
            self.leave_card(card, id);
        }
        if state == State::Indeterminate {
            self.raise_settle_cards();
            self.trace(id);
        }
        if let Some(object) = object {
            self.release_object(object);
        }
    }

    /// Answers those who wait, and keeps the operation for later questions.
    pub(super) fn close(&mut self, id: OperationId) {
        let Some(operation) = self.operations.get_mut(&id) else { return };
        let Phase::ReadingBack(outcome) = &operation.phase else { return };
        operation.phase = Phase::Ended(outcome.clone());
        self.store.bodies -= operation.body_length();
        operation.work = None;
        let (session, credential) = (operation.session, operation.credential.clone());
        if let Some(credential) = credential {
            self.leave_executor(&credential, id);
            self.use_grant(session, &credential);
        }
        let replies = self.effects.len();
        self.wake(id);
        self.shelve(id, replies);
    }
}
