//! Cards: raising them, showing them, and taking them away again.

use super::operation::{Outcome, Phase};
use super::sessions::Inspection;
use super::{Broker, Effect, Timer};
use crate::journal::{Event, Line};
use bytes::Bytes;
use protocol::caller::{Coverage, Process};
use protocol::clock::Moment;
use protocol::ids::{
    CapabilityName, CardId, CredentialName, OperationId, PresetName, SessionId, random,
};
use protocol::messages::control::FromFront;
use protocol::messages::desk::{self, Kind, Subject, Summary, Trace, Who};
use protocol::messages::job::Snapshot;
use protocol::refusal::{Code, Refusal};
use std::time::Duration;

const CARD_LIMIT: usize = 64;
const CARD_LIFE: Duration = Duration::from_secs(30 * 60);

pub struct Card {
    pub session: SessionId,
    pub credential: CredentialName,
    pub topic: Topic,
    /// The operations that wait for it, oldest first.
    pub held: Vec<OperationId>,
    action: String,
    reason: Option<String>,
    raised: Moment,
    /// Of a grant card for a session that has the grant: the capability whose calls are used up.
    pub spent: Option<CapabilityName>,
    /// Of a settle card.
    trace: Option<Trace>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Topic {
    Grant,
    Operation(OperationId),
    Credential(PresetName),
    Settle(OperationId),
}

impl Broker {
    /// Many operations that wait for the same thing share one card.
    pub(super) fn hold(&mut self, id: OperationId, topic: Topic) -> Result<(), Refusal> {
        let Some((operation, credential)) = self.with_credential(id) else { return Ok(()) };
        let same = self.cards_for(operation.session, credential).find(|(_, it)| it.topic == topic);
        let shared = same.map(|(id, _)| id);
        if shared.is_none() {
            self.check_room_for_card(operation.session, credential)?;
        }
        self.enter_phase(id, Event::Requested, Phase::Held)?;
        let Some(shared) = shared else { return self.raise_card(id, topic) };
        self.cards.entry(shared).and_modify(|card| card.held.push(id));
        self.operations.entry(id).and_modify(|operation| operation.card = Some(shared));
        Ok(())
    }

    fn cards_for(
        &self,
        session: SessionId,
        credential: &CredentialName,
    ) -> impl Iterator<Item = (CardId, &Card)> {
        let ids = self.sessions.get(&session).into_iter().flat_map(|session| &session.cards);
        let cards = ids.filter_map(|id| Some((*id, self.cards.get(id)?)));
        cards.filter(move |(_, card)| card.credential == *credential)
    }

    pub(super) fn check_room_for_card(
        &self,
        session: SessionId,
        credential: &CredentialName,
    ) -> Result<(), Refusal> {
        let Some(session) = self.sessions.get(&session) else { return Ok(()) };
        if let Some(denials) =
            session.denials.get(credential).filter(|denials| denials.quiet_until > self.now)
        {
            let seconds = denials.quiet_until.since(self.now).as_secs() + 1;
            return Err(Code::OwnerDenied.because(format!(
                "The owner has denied this session's requests for {credential}, and is not asked again for {seconds} s. \
                 Talk to them before you try again."
            )));
        }
        if session.cards.len() >= CARD_LIMIT {
            return Err(Code::RateLimited.because(
                "64 cards of this session are waiting. Let the owner answer some, or cancel them.",
            ));
        }
        Ok(())
    }

    pub(super) fn raise_card(&mut self, id: OperationId, topic: Topic) -> Result<(), Refusal> {
        let Some((operation, credential)) = self.with_credential(id) else { return Ok(()) };
        self.check_room_for_card(operation.session, credential)?;
        let card_id = self.unused_card_id();
        let line = Line { card: Some(card_id), ..operation.line(id, Event::CardRaised) };
        let renews = topic == Topic::Grant && self.is_granted(operation.session, credential);
        let card = Card {
            session: operation.session,
            credential: credential.clone(),
            topic,
            held: vec![id],
            action: operation.action.clone(),
            reason: operation.reason.clone(),
            raised: self.now,
            spent: operation.capability.as_ref().filter(|_| renews).map(|it| it.name.clone()),
            trace: None,
        };
        self.announce(line)?;
        self.operations.entry(id).and_modify(|operation| operation.card = Some(card_id));
        if let Some(session) = self.sessions.get_mut(&card.session) {
            session.cards.insert(card_id);
            if session.inspection == Inspection::NotNeeded {
                session.inspection = Inspection::Asked(self.now);
                self.effects.push(Effect::Supervisor(FromFront::Inspect(session.opener)));
            }
        }
        self.timers.insert((self.now + CARD_LIFE, Timer::Card(card_id)));
        self.cards.insert(card_id, card);
        self.summon();
        Ok(())
    }

    /// One for each unsettled write that has none. They belong to no live session, and never expire.
    pub(super) fn raise_settle_cards(&mut self) {
        let carded = Vec::from_iter(self.cards.values().map(|card| card.topic.clone()));
        let card = |write: &Line| {
            Some(Card {
                session: write.session?,
                credential: write.credential.clone()?,
                topic: Some(Topic::Settle(write.operation_id?))
                    .filter(|topic| !carded.contains(topic))?,
                held: Vec::new(),
                action: write.action.clone()?,
                reason: None,
                raised: self.now,
                spent: None,
                trace: None,
            })
        };
        for card in Vec::from_iter(self.journal.ledger.unsettled().filter_map(card)) {
            self.cards.insert(self.unused_card_id(), card);
            self.summon();
        }
    }

    /// Gives the write's settle card, if it has one, what is known of it so far.
    pub(super) fn trace(&mut self, id: OperationId) {
        let card = self.cards.values_mut().find(|card| card.topic == Topic::Settle(id));
        let (Some(card), Some(operation)) = (card, self.operations.get(&id)) else { return };
        let cause = operation.outcome().and_then(|outcome| outcome.error.as_ref());
        card.trace = Some(Trace {
            lines: operation.work.as_ref().map(|work| work.sent.clone()).unwrap_or_default(),
            cause: cause.map(Refusal::to_string).unwrap_or_default(),
            read_back: operation.read_back.as_ref().map(|kept| {
                Bytes::copy_from_slice(kept.stdout.get(..Snapshot::LIMIT).unwrap_or(&kept.stdout))
            }),
        });
        self.changes += 1;
    }

    fn unused_card_id(&self) -> CardId {
        loop {
            let id = CardId(random());
            if !self.cards.contains_key(&id) {
                return id;
            }
        }
    }

    pub(super) fn summon(&mut self) {
        self.changes += 1;
        if self.facts.desktop && (self.consoles == 0 || self.vault.is_none()) {
            self.effects.push(Effect::Supervisor(FromFront::Summon));
        }
    }

    pub fn console_closed(&mut self) {
        self.consoles -= 1;
        self.changes += 1;
        if self.sessions.values().any(|session| !session.cards.is_empty()) {
            self.summon();
        }
    }

    pub(super) fn take_card(&mut self, id: CardId) -> Option<Card> {
        let card = self.cards.remove(&id)?;
        self.timers.remove(&(card.raised + CARD_LIFE, Timer::Card(id)));
        if let Some(session) = self.sessions.get_mut(&card.session) {
            session.cards.remove(&id);
        }
        self.changes += 1;
        Some(card)
    }

    /// A grant card is the session's, and outlives the operations that wait for it.
    pub(super) fn leave_card(&mut self, id: CardId, operation: OperationId) {
        if let Some(card) = self.cards.get_mut(&id) {
            card.held.retain(|held| *held != operation);
            if card.held.is_empty() && card.topic != Topic::Grant {
                self.take_card(id);
            }
        }
    }

    pub(super) fn refuse_card(&mut self, id: CardId, why: &Refusal) {
        for held in self.take_card(id).into_iter().flat_map(|card| card.held) {
            self.end(held, Outcome::refused(why.clone()));
        }
    }

    pub(super) fn release_card(&mut self, id: CardId) {
        for held in self.take_card(id).into_iter().flat_map(|card| card.held) {
            self.operations.entry(held).and_modify(|operation| operation.card = None);
            let admitted = self.admit(held);
            self.go_on(held, admitted);
        }
    }

    pub(super) fn expire_card(&mut self, id: CardId) {
        let why = "The owner did not answer in 30 minutes. Make the request again.";
        self.refuse_card(id, &Code::Expired.because(why));
    }

    pub(super) fn withdraw_cards(
        &mut self,
        session: SessionId,
        credential: &CredentialName,
        why: &Refusal,
    ) {
        for id in Vec::from_iter(self.cards_for(session, credential).map(|(id, _)| id)) {
            self.refuse_card(id, why);
        }
    }

    pub(super) fn credential_arrived(&mut self, name: &CredentialName) {
        let asked = self.cards.iter().filter(|(_, card)| {
            matches!(card.topic, Topic::Credential(_)) && card.credential == *name
        });
        Vec::from_iter(asked.map(|(id, _)| *id)).into_iter().for_each(|id| self.release_card(id));
    }

    pub fn summaries(&self, whole: bool) -> Vec<Summary> {
        let mut all = Vec::from_iter(self.cards.keys().filter_map(|id| self.summary(*id, whole)));
        all.sort_by_key(|summary| (summary.raised, summary.id));
        all
    }

    fn summary(&self, id: CardId, whole: bool) -> Option<Summary> {
        let card = self.cards.get(&id)?;
        let (kind, operation) = match card.topic {
            Topic::Grant => (Kind::Grant, card.held.first().copied()),
            Topic::Credential(_) => (Kind::Credential, card.held.first().copied()),
            Topic::Operation(operation) => (Kind::Operation, Some(operation)),
            Topic::Settle(operation) => (Kind::Settle, Some(operation)),
        };
        let mut who = match card.topic {
            Topic::Settle(operation) => writer_of(self.unsettled(operation)?).shown(whole),
            _ => self.sessions.get(&card.session)?.who.shown(whole),
        };
        who.claimed.reason.clone_from(&card.reason);
        let (session, raised, cautions) = (card.session, card.raised, self.cautions(card, &who));
        let (credential, action) = (card.credential.clone(), card.action.clone());
        Some(Summary { id, kind, session, credential, operation, action, who, cautions, raised })
    }

    pub(super) fn unsettled(&self, id: OperationId) -> Option<&Line> {
        self.journal.ledger.unsettled().find(|write| write.operation_id == Some(id))
    }

    /// Unless it is `whole`, it holds nothing that an agent read or wrote.
    pub fn card(&self, id: CardId, whole: bool) -> Option<desk::Card> {
        let card = self.cards.get(&id)?;
        let rules = || self.listed(&card.credential).ok().map(|listed| &listed.credential);
        let subject = match &card.topic {
            Topic::Grant => Subject::Grant {
                rules: rules()?.clone(),
                settings: self.vault.as_ref()?.settings,
                spent: card.spent.clone(),
            },
            Topic::Credential(preset) => Subject::Credential { preset: preset.clone() },
            Topic::Operation(operation) => match &self.operations.get(operation)?.phase {
                Phase::Prepared { intent, .. } if whole => Subject::Operation {
                    intent: (**intent).clone(),
                    approval_ttl: rules()?.capability(&intent.capability.name)?.approval_ttl,
                },
                Phase::Prepared { outline, .. } => Subject::Outline((**outline).clone()),
                _ => return None,
            },
            Topic::Settle(operation) => {
                let write = self.unsettled(*operation)?;
                Subject::Settle {
                    capability: write.capability.clone()?,
                    cause: write.cause.clone().unwrap_or_default(),
                    trace: card.trace.clone().filter(|_| whole),
                }
            }
        };
        Some(desk::Card { summary: self.summary(id, whole)?, subject, whole })
    }
}

fn writer_of(write: &Line) -> Who {
    Who {
        verified: write.verified.clone().map_or(Process { pid: 0, executable: None }, |it| *it),
        coverage: write.coverage.unwrap_or(Coverage::Process),
        claimed: *write.claimed.clone().unwrap_or_default(),
    }
}
