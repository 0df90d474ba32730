//! From a new request to its executor: the limits, the rules, the grant and the rate.

use super::calls::Goal;
use super::cards::Topic;
use super::objects::Object;
use super::operation::{Operation, Outcome, Phase, Work};
use super::sessions::{claim, revoked};
use super::vault::locked;
use super::{Asker, Broker};
use crate::journal::Event;
use protocol::ids::{CapabilityId, OperationId, SessionId, random};
use protocol::messages::agent::{BODY_LIMIT, Call, DEFAULT_WAIT, STREAM_BODY_LIMIT, View};
use protocol::messages::job::Order;
use protocol::outcome::{Delivery, Revision};
use protocol::refusal::{Code, Refusal};
use protocol::request::Request;
use protocol::rules::{Clearance, Rate};
use protocol::text::Inert;
use protocol::{KIB, MIB};

const OPEN_LIMIT: usize = 256;
const REVISION_LIMIT: usize = 8 * KIB;
/// Of all sessions together.
const WAITING_BODIES_LIMIT: usize = 1024 * MIB;

const NO_PAGE: View = View { wait: DEFAULT_WAIT, max_bytes: 0, offset: 0, stream: None };

/// What a new operation does once it has its place in the session.
enum First {
    Clear,
    /// Routing has cleared it.
    Proceed(Clearance),
    Ask(Topic),
}

impl Broker {
    /// Every call that starts work gets an operation, even one that is refused at once.
    pub(super) fn begin(&mut self, asker: Asker, session: SessionId, call: Call) {
        let id = OperationId(random());
        let mut operation = Operation::new(asker, session, self.now);
        let (goal, view, first) = match call {
            Call::Start { capability, request, reason, if_revision, view } => {
                operation.reason = claim(reason);
                operation.credential = Some(capability.credential.clone());
                operation.capability = Some(capability);
                self.give_work(&mut operation, Work::new(request, if_revision, Delivery::Kept));
                (Goal::Prepared, view, Ok(First::Clear))
            }
            Call::Stream(credential, mut request, _) => {
                let routed = self.listed(&credential).and_then(|it| it.credential.route(&request));
                operation.credential = Some(credential.clone());
                let effect = routed.as_ref().ok().map(|(clearance, _)| clearance.effect);
                let first = routed.map(|(clearance, routed)| {
                    let name = clearance.name.clone();
                    (operation.capability, request) =
                        (Some(CapabilityId { credential, name }), routed);
                    First::Proceed(clearance)
                });
                let work = Work::new(request, None, Delivery::Streamed);
                self.give_work(&mut operation, Work { routed: effect, ..work });
                (Goal::Stream, NO_PAGE, first)
            }
            Call::Grant(credential, view) => {
                let first = self.listed(&credential).map(|_| First::Ask(Topic::Grant));
                operation.action = "ask for a grant".into();
                operation.credential = Some(credential);
                (Goal::End, view, first)
            }
            Call::RequestCredential { preset, reason, view } => {
                operation.action = "ask for a credential".into();
                operation.credential = preset.as_str().parse().ok();
                operation.reason = claim(reason);
                (Goal::End, view, Ok(First::Ask(Topic::Credential(preset))))
            }
            _ => return,
        };
        self.store.bodies += operation.body_length();
        let entered = self.enter(id, &operation);
        self.operations.insert(id, operation.into());
        self.wait(asker, id, goal, view, DEFAULT_WAIT);
        let step = entered.and(first).and_then(|first| match first {
            First::Clear => self.admit(id),
            First::Proceed(clearance) => self.proceed(id, clearance),
            First::Ask(topic) => self.ask_owner(id, topic),
        });
        self.go_on(id, step);
    }

    fn give_work(&self, operation: &mut Operation, work: Work) {
        let named = operation.capability.as_ref();
        let rules =
            named.and_then(|it| self.listed(&it.credential).ok()?.credential.capability(&it.name));
        operation.action = Inert(work.request.action(rules)).to_string();
        operation.work = Some(work);
    }

    pub(super) fn go_on(&mut self, id: OperationId, step: Result<(), Refusal>) {
        match step {
            Ok(()) => self.wake(id),
            Err(refusal) => self.end(id, Outcome::refused(refusal)),
        }
    }

    fn enter(&mut self, id: OperationId, operation: &Operation) -> Result<(), Refusal> {
        let session = self.sessions.get_mut(&operation.session);
        let session = session.filter(|session| !session.revoked).ok_or_else(revoked)?;
        self.vault.as_ref().ok_or_else(locked)?;
        if session.open.len() >= OPEN_LIMIT {
            return Err(Code::RateLimited.because(
                "256 operations are open in this session. Wait for some, or cancel them.",
            ));
        }
        if self.store.bodies > WAITING_BODIES_LIMIT && operation.body_length() > 0 {
            return Err(Code::RateLimited
                .because("1 GiB of request bodies is waiting. Execute or cancel some first."));
        }
        operation.work.as_ref().map_or(Ok(()), Work::check_size)?;
        session.open.insert(id);
        Ok(())
    }

    /// For an operation that only asks for a grant or a credential.
    fn ask_owner(&mut self, id: OperationId, topic: Topic) -> Result<(), Refusal> {
        let Some((operation, credential)) = self.with_credential(id) else { return Ok(()) };
        let has_it = match topic {
            Topic::Grant => self.is_granted(operation.session, credential),
            _ => self.listed(credential).is_ok(),
        };
        if has_it { self.admit(id) } else { self.hold(id, topic) }
    }

    /// Runs again after the operation was held, because the rules may have changed meanwhile.
    pub(super) fn admit(&mut self, id: OperationId) -> Result<(), Refusal> {
        let Some((_, capability, work)) = self.working(id) else {
            self.end(id, Outcome::COMPLETED);
            return Ok(());
        };
        let rules = &self.listed(&capability.credential)?.credential;
        let clearance = rules.clear(&capability.name, &work.request)?.clearance();
        if work.routed.is_some_and(|effect| effect != clearance.effect) {
            let why = "The owner changed this credential meanwhile. Make the request again.";
            return Err(Code::Unavailable.because(why));
        }
        self.proceed(id, clearance)
    }

    fn proceed(&mut self, id: OperationId, clearance: Clearance) -> Result<(), Refusal> {
        let Some((operation, capability, work)) = self.working(id) else { return Ok(()) };
        let Clearance { name, rate, calls_per_grant, needs_approval, object, .. } = clearance;
        if work.if_revision.is_some() && object.is_none() {
            return Err(Code::InvalidRequest.because("`if_revision` is for writes. Leave it out."));
        }
        let key = self.vault.as_ref().ok_or_else(locked)?.sealing_key;
        let object = object.map(|object| Object::new(key, object));
        // Whether a command is blocked would tell a session without a grant what another has run.
        let is_open = !matches!(work.request, Request::Command(_));
        let request = work.request.clone();
        let (event, phase, order) = if needs_approval {
            (Event::Requested, Phase::Preparing, Order::Prepare(name, request))
        } else {
            (Event::Started, Phase::Running, Order::Read(name, request, work.delivery))
        };
        let (session, capability) = (operation.session, capability.clone());
        self.operations.entry(id).and_modify(|operation| operation.object = object);
        let granted = self.use_grant(session, &capability.credential);
        if granted || is_open {
            self.check_object(object)?;
            self.check_older_blocks(id)?;
        }
        let calls = self.calls(session, &capability);
        if calls.is_none_or(|made| calls_per_grant.is_some_and(|most| *made >= most.get())) {
            return self.hold(id, Topic::Grant);
        }
        if needs_approval {
            self.check_room_for_card(session, &capability.credential)?;
        }
        rate.map_or(Ok(()), |rate| self.count_use(&capability, rate))?;
        self.enter_phase(id, event, phase)?;
        if let Some(made) = self.calls(session, &capability) {
            *made = made.saturating_add(1);
        }
        self.dispatch(&capability.credential, id, order);
        Ok(())
    }

    fn count_use(&mut self, capability: &CapabilityId, rate: Rate) -> Result<(), Refusal> {
        let uses = self.uses.entry(capability.clone()).or_default();
        while uses.pop_front_if(|used| *used + rate.period.0 <= self.now).is_some() {}
        if let Some(oldest) = uses.front().filter(|_| uses.len() >= rate.count) {
            let seconds = (*oldest + rate.period.0).since(self.now).as_secs() + 1;
            return Err(Code::RateLimited
                .because(format!("{capability} allows {rate}. Try again in {seconds} s.")));
        }
        uses.push_back(self.now);
        Ok(())
    }
}

impl Work {
    fn new(request: Request, if_revision: Option<Revision>, delivery: Delivery) -> Self {
        Self { request, if_revision, delivery, routed: None, sent: Vec::new() }
    }

    fn check_size(&self) -> Result<(), Refusal> {
        let limit = if self.delivery == Delivery::Kept { BODY_LIMIT } else { STREAM_BODY_LIMIT };
        if self.request.payload().len() > limit {
            let message = format!("The body is past {} MiB. Send less.", limit / MIB);
            return Err(Code::TooLarge.because(message));
        }
        if self
            .if_revision
            .as_ref()
            .is_some_and(|revision| revision.to_string().len() > REVISION_LIMIT)
        {
            return Err(Code::TooLarge
                .because("`if_revision` is past 8 KiB. Give the `revision` of a read."));
        }
        Ok(())
    }
}
