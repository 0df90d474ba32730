//! The owner's decisions. Each that gives authority is checked against the owner's key, and journaled
//! before it takes effect.

use super::Broker;
use super::cards::Topic;
use super::operation::{Outcome, Phase};
use super::sessions::claim;
use crate::journal::{Event, Line};
use protocol::approval::Approval;
use protocol::ids::{CardId, Digest, OperationId, Signature};
use protocol::keys::Statement;
use protocol::messages::desk::{self, Challenge, Decision, Refused, Status, Verdict};
use protocol::refusal::Code;
use std::time::Duration;

/// After this many denials in a row, or one of a grant, the owner is left alone for a while.
const PATIENCE: u32 = 3;
const FIRST_QUIET: Duration = Duration::from_secs(60);

impl Broker {
    pub fn status(&mut self) -> Status {
        let mut facts = self.facts.clone();
        if let (None, Some(kind)) = (&facts.unwritable, self.journal.obstacle()) {
            facts.unwritable = Some(os::home::Unwritable("journal", kind.into()).to_string());
        }
        Status {
            locks_at: self.vault.as_ref().map(|vault| vault.locks_at),
            facts,
            sessions: self.sessions.values().filter(|session| !session.revoked).count(),
            cards: self.cards.len(),
            unlock_wanted: !self.parked.is_empty(),
            attended: self.consoles > 0,
            alarm: self.journal.ledger.alarm.clone(),
        }
    }

    pub fn list_sessions(&self, whole: bool) -> Vec<desk::Session> {
        let live = self.sessions.iter().filter(|(_, session)| !session.revoked);
        let mut all = Vec::from_iter(live.map(|(id, session)| desk::Session {
            id: *id,
            who: session.who.shown(whole),
            opened: session.opened,
            grants: session.grants.keys().cloned().collect(),
        }));
        all.sort_by_key(|session| session.opened);
        all
    }

    fn check_signature(
        &mut self,
        statement: &impl Statement,
        signature: &Signature,
    ) -> Result<(), Refused> {
        let vault = self.vault.as_mut().ok_or(Refused::Locked)?;
        if !vault.owner.signed(statement, signature) {
            self.journal.announce(Line::of(Event::ProofRefused)).ok();
            return Err(Refused::WrongKey);
        }
        vault.unattended = false;
        Ok(())
    }

    fn announce_decision(&mut self, line: Line) -> Result<(), Refused> {
        self.changes += 1;
        self.journal.announce(line).map_err(|error| Refused::Journal(error.kind().to_string()))
    }

    pub fn decide(
        &mut self,
        challenge: Challenge,
        decision: &Decision,
        signature: &Signature,
    ) -> Result<(), Refused> {
        self.check_signature(&(challenge, decision), signature)?;
        match decision {
            Decision::Reveal | Decision::Attend => Ok(()),
            Decision::Grant { card, shown, keep } => self.give_grant(*card, *shown, *keep),
            Decision::Settle(operation, verdict) => self.settle(*operation, *verdict),
            Decision::Acknowledge => self.announce_decision(Line::of(Event::AlarmAcknowledged)),
        }
    }

    fn card_line(&self, id: CardId, event: Event) -> Result<Line, Refused> {
        let card = self.cards.get(&id).ok_or(Refused::NoCard)?;
        let line = match card.topic {
            Topic::Operation(operation) => {
                self.operations.get(&operation).map(|it| it.line(operation, event))
            }
            _ => None,
        };
        let (session, credential) = (Some(card.session), Some(card.credential.clone()));
        Ok(Line { session, credential, card: Some(id), ..line.unwrap_or(Line::of(event)) })
    }

    fn give_grant(&mut self, id: CardId, shown: Digest, keep: bool) -> Result<(), Refused> {
        let card = self.card(id, false).ok_or(Refused::NoCard)?;
        if card.summary.kind != desk::Kind::Grant || card.digest() != shown {
            return Err(Refused::WrongCard);
        }
        let desk::Summary { session, credential, who, .. } = card.summary;
        self.announce_decision(Line {
            keep: Some(keep),
            ..self.card_line(id, Event::Granted)?.by(&who)
        })?;
        self.forgive(id);
        self.grant(session, &credential, keep);
        self.start_executor(&credential);
        self.release_card(id);
        Ok(())
    }

    pub fn approve(&mut self, id: CardId, approval: Approval) -> Result<(), Refused> {
        self.check_signature(&approval.terms, &approval.signature)?;
        let Topic::Operation(operation) = self.cards.get(&id).ok_or(Refused::NoCard)?.topic else {
            return Err(Refused::WrongCard);
        };
        let hash = self.operations.get(&operation).and_then(|operation| operation.hash);
        if hash.map(|(intent, _)| intent) != Some(approval.terms.intent) {
            return Err(Refused::WrongCard);
        }
        self.announce_decision(self.card_line(id, Event::Approved)?)?;
        self.forgive(id);
        self.take_card(id);
        self.approved(operation, approval);
        Ok(())
    }

    fn forgive(&mut self, id: CardId) {
        if let Some(card) = self.cards.get(&id)
            && let Some(session) = self.sessions.get_mut(&card.session)
        {
            session.denials.remove(&card.credential);
        }
    }

    pub fn deny(&mut self, id: CardId, reason: Option<String>) -> Result<(), Refused> {
        let card = self.cards.get(&id).ok_or(Refused::NoCard)?;
        let weight = match card.topic {
            Topic::Settle(_) => return Err(Refused::MustSettle),
            Topic::Operation(_) => 1,
            Topic::Grant | Topic::Credential(_) => PATIENCE,
        };
        if let Some(session) = self.sessions.get_mut(&card.session) {
            let denials = session.denials.entry(card.credential.clone()).or_default();
            denials.count = (denials.count + 1).max(weight);
            if let Some(beyond) = denials.count.checked_sub(PATIENCE) {
                denials.quiet_until = self.now + FIRST_QUIET * (1 << beyond.min(6));
            }
        }
        let reason = claim(reason);
        let message = match &reason {
            Some(reason) => format!("The owner denied it: {reason}"),
            None => "The owner denied it. Ask them what they want instead.".into(),
        };
        self.journal.record(Line { cause: reason, ..self.card_line(id, Event::Denied)? });
        self.refuse_card(id, &Code::OwnerDenied.because(message));
        Ok(())
    }

    fn settle(&mut self, id: OperationId, verdict: Verdict) -> Result<(), Refused> {
        let write = self.unsettled(id).ok_or(Refused::NotUnsettled)?;
        let outcome =
            match verdict {
                Verdict::Applied => Outcome::COMPLETED,
                Verdict::NotApplied => Outcome::failed(Code::ConnectionLost.because(
                    "The owner found that this write had no effect. It may be made again.",
                )),
            };
        let line = write.sequel(Event::Settled, outcome.state);
        self.announce_decision(Line { verdict: Some(verdict), ..line })?;
        self.cards.retain(|_, card| card.topic != Topic::Settle(id));
        if let Some(Phase::ReadingBack(was) | Phase::Ended(was)) =
            self.operations.get_mut(&id).map(|it| &mut it.phase)
        {
            *was = outcome;
        }
        Ok(())
    }
}
