//! Connections, sessions and grants: how each begins, and every way in which it ends.

use super::objects::Object;
use super::operation::SentWrites;
use super::{Broker, Effect, Timer};
use crate::journal::{Event, Line, Shim};
use protocol::caller::{Caller, CallerId, Claims, CodeSignature, Coverage};
use protocol::clock::Moment;
use protocol::ids::{
    CapabilityId, CapabilityName, CardId, CredentialName, Digest, Nonce, OperationId, SessionId,
    random,
};
use protocol::messages::agent::{Introduction, Sequence, Welcome};
use protocol::messages::desk::Who;
use protocol::refusal::{Code, Refusal};
use protocol::text::{Inert, clip};
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Duration;

const SESSION_LIMIT: usize = 256;

pub struct Connection {
    pub session: SessionId,
    pub nonce: Nonce,
    pub last: Sequence,
}

pub struct Session {
    /// The connection that opened it. Others can only join a run.
    pub opener: CallerId,
    pub who: Who,
    pub opened: Moment,
    pub inspection: Inspection,
    pub revoked: bool,
    pub grants: BTreeMap<CredentialName, Grant>,
    pub denials: HashMap<CredentialName, Denials>,
    pub cards: BTreeSet<CardId>,
    pub open: BTreeSet<OperationId>,
    /// Ended operations, oldest first: reads whose whole result was delivered, and all others.
    pub delivered: VecDeque<OperationId>,
    pub ended: VecDeque<OperationId>,
    /// Streamed writes whose client left before the answer, by their object.
    pub unheard: HashMap<Object, OperationId>,
}

/// Of the agent's executable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inspection {
    NotNeeded,
    Asked(Moment),
    Done,
}

pub struct Grant {
    pub given: Moment,
    pub used: Moment,
    pub keep: bool,
    review: Moment,
    calls: HashMap<CapabilityName, u32>,
}

/// In a row, for one credential.
#[derive(Default)]
pub struct Denials {
    pub count: u32,
    pub quiet_until: Moment,
}

/// Made harmless once, on the way in, so that the journal's files are safe to print too.
pub fn claim(text: Option<String>) -> Option<String> {
    text.map(|text| Inert(clip(&text, protocol::KIB)).to_string())
}

pub fn revoked() -> Refusal {
    Code::Revoked.because(
        "The owner revoked this session. Restart the MCP server or the command to ask again.",
    )
}

impl Broker {
    pub fn connect(
        &mut self,
        caller: Caller,
        version: String,
        introduction: Introduction,
    ) -> Welcome {
        let Introduction {
            coverage,
            claims: Claims { client_name, directory, command, arguments, .. },
        } = introduction;
        let [client_name, directory, command, arguments] =
            [client_name, directory, command, arguments].map(claim);
        let who = Who {
            verified: caller.agent,
            coverage,
            claimed: Claims { client_name, directory, command, arguments, reason: None },
        };
        let run = (caller.within.iter().filter(|_| coverage == Coverage::Process))
            .filter_map(|ancestor| Some(self.connections.get(ancestor)?.session))
            .find(|id| {
                self.sessions.get(id).is_some_and(|session| session.who.coverage == Coverage::Run)
            });
        if run.is_none() && self.sessions.len() >= SESSION_LIMIT {
            return Welcome::Refused(
                Code::RateLimited.because("256 sessions are open. Close an agent, then try again."),
            );
        }
        if run.is_none() && coverage == Coverage::Process && self.orphans.contains(&caller.id) {
            return Welcome::Refused(
                Code::Unavailable
                    .because("The process that started this one has exited. Start it again."),
            );
        }
        let id = run.unwrap_or_else(|| SessionId(random()));
        let shim = Shim {
            claimed_version: claim(Some(version)).unwrap_or_default(),
            verified: caller.shim,
        };
        let event = if run.is_some() { Event::SessionJoined } else { Event::SessionOpened };
        let line = Line { shim: Some(shim.into()), ..Line::about(id, event).by(&who) };
        if let Err(refusal) = self.announce(line) {
            return Welcome::Refused(refusal);
        }
        self.sessions.entry(id).or_insert_with(|| Session::new(caller.id, who, self.now));
        let nonce = Nonce(random());
        self.connections.insert(caller.id, Connection { session: id, nonce, last: Sequence(0) });
        self.changes += 1;
        Welcome::Session(id, nonce)
    }

    pub fn disconnect(&mut self, caller: CallerId, cause: &str) {
        self.effects.push(Effect::HangUp(caller));
        self.orphans.retain(|orphan| *orphan != caller);
        let Some(Connection { session: id, .. }) = self.connections.remove(&caller) else { return };
        self.abandon_all(caller);
        let why = Code::Cancelled.because("The agent's connection ended.");
        self.withdraw(id, &why, SentWrites::RunOn, |operation| operation.caller == caller);
        if self.sessions.get(&id).is_none_or(|session| session.opener != caller) {
            return;
        }
        let joined = self.connections.iter().filter(|(_, connection)| connection.session == id);
        for joined in Vec::from_iter(joined.map(|(caller, _)| *caller)) {
            self.disconnect(joined, cause);
        }
        self.end_grants(id, &why, |_| true);
        if let Some(session) = self.sessions.remove(&id) {
            session.delivered.into_iter().chain(session.ended).for_each(|ended| self.forget(ended));
        }
        self.journal
            .record(Line { cause: Some(cause.into()), ..Line::about(id, Event::SessionEnded) });
        self.changes += 1;
    }

    /// A run lasts as long as its command, whatever becomes of the shell that started it.
    pub fn agent_exited(&mut self, caller: CallerId) {
        let session = self.connections.get(&caller).and_then(|it| self.sessions.get(&it.session));
        match session.map(|session| session.who.coverage) {
            Some(Coverage::Process) => self.disconnect(caller, "the agent exited"),
            Some(Coverage::Run) => {}
            None => self.orphans.push(caller),
        }
    }

    pub fn inspected(
        &mut self,
        caller: CallerId,
        sha256: Option<Digest>,
        signature: Option<CodeSignature>,
    ) {
        if let Some(session) = self.sessions.values_mut().find(|session| session.opener == caller) {
            session.inspection = Inspection::Done;
            if let Some(executable) = &mut session.who.verified.executable {
                (executable.sha256, executable.signature) = (sha256, signature);
            }
            self.changes += 1;
        }
    }

    /// Whether a hash that was asked for `within` that time is still to come: for this card, or any.
    pub fn is_inspecting(&self, card: Option<CardId>, within: Duration) -> bool {
        self.sessions.values().any(|session| {
            card.is_none_or(|card| session.cards.contains(&card))
                && matches!(session.inspection, Inspection::Asked(at) if self.now < at + within)
        })
    }

    /// Says whether there was such a session.
    pub fn revoke(&mut self, id: SessionId) -> bool {
        let Some(session) = self.sessions.get_mut(&id).filter(|session| !session.revoked) else {
            return false;
        };
        session.revoked = true;
        self.journal.record(Line::about(id, Event::SessionRevoked));
        self.withdraw(id, &revoked(), SentWrites::Stop, |_| true);
        self.end_grants(id, &revoked(), |_| true);
        self.changes += 1;
        true
    }

    pub(super) fn grant(&mut self, id: SessionId, credential: &CredentialName, keep: bool) {
        if let Some(session) = self.sessions.get_mut(&id) {
            let (now, calls) = (self.now, HashMap::new());
            let grant = Grant { given: now, used: now, keep, review: now, calls };
            if let Some(spent) = session.grants.insert(credential.clone(), grant) {
                self.timers.remove(&(spent.review, Timer::Grant(id, credential.clone())));
            }
            self.review_grant(id, credential);
        }
    }

    pub(super) fn is_granted(&self, id: SessionId, credential: &CredentialName) -> bool {
        self.sessions.get(&id).is_some_and(|session| session.grants.contains_key(credential))
    }

    /// Says whether the session has this grant.
    pub(super) fn use_grant(&mut self, id: SessionId, credential: &CredentialName) -> bool {
        let grant =
            self.sessions.get_mut(&id).and_then(|session| session.grants.get_mut(credential));
        grant.map(|grant| grant.used = self.now).is_some()
    }

    /// How many of this capability the session has made under its grant, if it has one.
    pub(super) fn calls(&mut self, id: SessionId, capability: &CapabilityId) -> Option<&mut u32> {
        let grant = self.sessions.get_mut(&id)?.grants.get_mut(&capability.credential)?;
        Some(grant.calls.entry(capability.name.clone()).or_default())
    }

    pub(super) fn review_grants(&mut self, id: SessionId) {
        let names =
            self.sessions.get(&id).map(|session| Vec::from_iter(session.grants.keys().cloned()));
        names.iter().flatten().for_each(|name| self.review_grant(id, name));
    }

    /// Ends the grant if it is too old or idle, and else comes back when it could be.
    pub(super) fn review_grant(&mut self, id: SessionId, credential: &CredentialName) {
        let (Some(vault), Some(session)) = (&self.vault, self.sessions.get_mut(&id)) else {
            return;
        };
        let Some(grant) = session.grants.get_mut(credential) else { return };
        let mut open = session.open.iter().filter_map(|id| self.operations.get(id));
        if open.any(|operation| operation.uses(credential) && operation.is_running()) {
            grant.used = self.now;
        }
        let timer = Timer::Grant(id, credential.clone());
        self.timers.remove(&(grant.review, timer.clone()));
        grant.review = (grant.given + vault.settings.grant_ttl.0)
            .min(grant.used + vault.settings.grant_idle.0);
        if grant.review > self.now {
            self.timers.insert((grant.review, timer));
        } else {
            let why = Code::Expired.because(
                "The session's grant expired. Make the request again, to ask for a new one.",
            );
            self.end_grant(id, credential, &why);
        }
    }

    /// Ends what the session has or has asked for, for each credential whose grant `ends` picks.
    pub(super) fn end_grants(
        &mut self,
        id: SessionId,
        why: &Refusal,
        ends: impl Fn(Option<&Grant>) -> bool,
    ) {
        let Some(session) = self.sessions.get(&id) else { return };
        let asked = session.cards.iter().filter_map(|card| Some(&self.cards.get(card)?.credential));
        let names =
            session.grants.keys().chain(asked).filter(|name| ends(session.grants.get(*name)));
        for name in BTreeSet::from_iter(names.cloned()) {
            self.end_grant(id, &name, why);
        }
    }

    pub(super) fn end_grant(&mut self, id: SessionId, credential: &CredentialName, why: &Refusal) {
        let grant =
            self.sessions.get_mut(&id).and_then(|session| session.grants.remove(credential));
        self.expire_results(id, credential);
        self.withdraw(id, why, SentWrites::RunOn, |operation| operation.uses(credential));
        self.withdraw_cards(id, credential, why);
        if let Some(grant) = grant {
            self.timers.remove(&(grant.review, Timer::Grant(id, credential.clone())));
            let (credential, code) = (Some(credential.clone()), Some(why.code));
            self.journal.record(Line { credential, code, ..Line::about(id, Event::GrantEnded) });
            self.changes += 1;
            self.lock_if_deserted();
        }
    }
}

impl Session {
    fn new(opener: CallerId, who: Who, opened: Moment) -> Self {
        let (grants, denials, cards, open, delivered, ended, unheard) = Default::default();
        let inspection = Inspection::NotNeeded;
        Self {
            opener,
            who,
            opened,
            inspection,
            revoked: false,
            grants,
            denials,
            cards,
            open,
            delivered,
            ended,
            unheard,
        }
    }
}

impl Line {
    fn about(session: SessionId, event: Event) -> Self {
        Self { session: Some(session), ..Self::of(event) }
    }

    pub(super) fn by(self, who: &Who) -> Self {
        let (verified, claimed) =
            (Some(who.verified.clone().into()), Some(who.claimed.open().into()));
        Self { verified, claimed, coverage: Some(who.coverage), ..self }
    }
}
