//! Prepare, approve, and execute once.

use super::calls::Goal;
use super::cards::Topic;
use super::objects::Object;
use super::operation::{Outcome, Phase};
use super::{Broker, Effect, Timer, journal_unavailable};
use crate::journal::Event;
use protocol::approval::{Approval, Intent};
use protocol::ids::{Digest, OperationId};
use protocol::messages::desk::Outline;
use protocol::messages::job::{Order, Prepared, Snapshot};
use protocol::outcome::{State, WINDOW};
use protocol::refusal::{Code, Refusal};
use protocol::request::{GitAction, GitRequest, Request};
use std::collections::BTreeSet;

impl Broker {
    /// The executor has read the object. What the card shows is fixed from here on.
    pub(super) fn prepared(
        &mut self,
        id: OperationId,
        Prepared { instance, snapshot, seal }: Prepared,
    ) -> Result<(), Refusal> {
        let Some((_, capability, work)) = self.working(id) else { return Ok(()) };
        let Snapshot { revision, current } = snapshot;
        match (&work.if_revision, &revision) {
            (Some(_), None) => {
                return Err(Code::InvalidRequest
                    .because("This write has no revision to compare. Leave `if_revision` out."));
            }
            (Some(expected), Some(found)) if expected != found => {
                return Err(Code::StaleRevision
                    .because("The object has changed since that revision. Read it again."));
            }
            _ => {}
        }
        let listed = self.listed(&capability.credential)?;
        let cleared = listed.credential.clear(&capability.name, &work.request)?;
        let (lines, open_lines) = (cleared.lines(), cleared.open_lines());
        let effect = cleared.capability().effect;
        let (capability, version, request) =
            (capability.clone(), listed.version, work.request.clone());
        let intent = Intent {
            operation: id,
            capability,
            version,
            request,
            lines,
            effect,
            revision,
            current,
            seal,
            instance,
        };
        let (hash, bytes) = (intent.hash(), intent.request.payload().len());
        let capability = intent.capability.clone();
        let outline = Outline { capability, effect, lines: open_lines, hash, bytes }.into();
        self.operations.entry(id).and_modify(|operation| {
            operation.hash = Some((hash, Digest::of_value(&(&intent.capability, &intent.request))));
            operation.phase = Phase::Prepared { intent: intent.into(), outline };
        });
        self.retry_refusal(id).map_or_else(|| self.raise_card(id, Topic::Operation(id)), Err)
    }

    /// The client of this streamed operation will not have its answer, or not all of it.
    pub(super) fn mark_unheard(&mut self, id: OperationId) {
        // git needs none of this: its push names the commits that it expects to find.
        if let Some(operation) =
            self.operations.get(&id).filter(|it| it.is_running() && !it.is_git())
            && let (Some(object), Some(session)) =
                (operation.object, self.sessions.get_mut(&operation.session))
        {
            session.unheard.insert(object, id);
        }
    }

    /// An SDK that gets no whole answer repeats its write, not always with the same bytes. One refusal
    /// ends its retries, and leaves its user free to make the write again on purpose.
    fn retry_refusal(&mut self, id: OperationId) -> Option<Refusal> {
        let operation = self.operations.get(&id)?;
        let unheard = &mut self.sessions.get_mut(&operation.session)?.unheard;
        let earlier = unheard.remove(&operation.object?)?;
        let state = self.operations.get(&earlier)?.state();
        matches!(state, State::Executing | State::Completed).then(|| {
            Code::UnsettledWrite.because(format!(
                "A write to this object was sent as {earlier}, which is {state}, but its client did \
                 not get the answer. Read the object before you make it again."
            ))
        })
    }

    /// The signature has been checked.
    pub(super) fn approved(&mut self, id: OperationId, approval: Approval) {
        let Some(operation) = self.operations.get_mut(&id) else { return };
        if let Phase::Prepared { intent, .. } = &operation.phase {
            operation.phase = Phase::Approved(intent.clone(), approval.into());
            operation.card = None;
            self.timers.insert((approval.terms.expires, Timer::Approval(id)));
            self.try_execute(id);
            self.wake(id);
        }
    }

    pub(super) fn expire_approval(&mut self, id: OperationId) {
        let why = Code::Expired.because(
            "The approval expired before `execute`, so nothing was sent. Make the request again.",
        );
        if self.is(id, |operation| matches!(operation.phase, Phase::Approved(..))) {
            self.end(id, Outcome::refused(why));
        }
    }

    /// An approved write runs only while a call waits for it, and one at a time for each object.
    pub(super) fn try_execute(&mut self, id: OperationId) {
        let Some(operation) = self.operations.get(&id) else { return };
        let Phase::Approved(intent, approval) = &operation.phase else { return };
        let (object, credential) = (operation.object, &intent.capability.credential);
        let waiter = self.waiting_with(id, Goal::Execute).or(self.waiting_with(id, Goal::Stream));
        if waiter.is_none()
            || operation.withdrawn
            || !self.is_granted(operation.session, credential)
        {
            return;
        }
        if object.is_some_and(|object| self.is_being_written(object)) {
            return;
        }
        let timer = (approval.terms.expires, Timer::Approval(id));
        let securing = Phase::Securing(intent.clone(), approval.clone());
        match self
            .check_object(object)
            .and_then(|()| self.enter_phase(id, Event::Started, securing))
        {
            Ok(()) => {
                self.timers.remove(&timer);
                self.effects.push(Effect::Secure(id));
            }
            Err(refusal) => self.end(id, Outcome::refused(refusal)),
        }
    }

    pub(super) fn release_object(&mut self, object: Object) {
        let waiting =
            self.waits.values().filter(|wait| matches!(wait.goal, Goal::Execute | Goal::Stream));
        let behind = waiting.filter_map(|wait| {
            let operation = self.operations.get(&wait.operation)?;
            (operation.object == Some(object)).then_some((operation.began, wait.operation))
        });
        for (_, id) in BTreeSet::from_iter(behind) {
            self.try_execute(id);
        }
    }

    /// The only place from which a write is sent, and it leaves the phase that lets it in.
    pub fn secured(&mut self, id: OperationId, noted: Result<(), impl std::fmt::Display>) {
        let Some((operation, capability, work)) = self.working(id) else { return };
        let Phase::Securing(intent, approval) = &operation.phase else { return };
        let checked = noted.map_err(journal_unavailable).and(self.check_object(operation.object));
        if let Err(refusal) = checked {
            return self.end(id, Outcome::refused(refusal));
        }
        let push = matches!(
            intent.request,
            Request::Git(GitRequest { action: GitAction::Push { .. }, .. })
        );
        let credential = capability.credential.clone();
        let order = Order::Execute(intent.clone(), **approval, work.delivery);
        let sent = intent.lines.clone();
        self.operations.entry(id).and_modify(|operation| {
            if let Some(work) = &mut operation.work {
                work.sent = sent;
            }
            (operation.phase, operation.input) = (Phase::Running, push.then_some(WINDOW));
        });
        self.dispatch(&credential, id, order);
    }

    pub fn has_writes_in_flight(&self) -> bool {
        self.journal.ledger.writes.iter().any(|write| write.state == Some(State::Executing))
    }
}
