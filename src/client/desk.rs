//! The front's desk: status, cards and sessions.

use super::{open, out_of_turn};
use crate::failure::{Failure, Outcome};
use os::home::{Home, Socket};
use protocol::approval::Approval;
use protocol::clock::Moment;
use protocol::ids::CardId;
use protocol::keys::OwnerKeys;
use protocol::messages::desk::{
    Answer, Ask, Card, Challenge, Decision, Refused, Session, Status, Subject, Summary,
};
use protocol::wire::{Blocking, Door};
use std::os::fd::{AsFd, BorrowedFd};

pub struct Desk {
    wire: Blocking,
    challenge: Challenge,
}

impl Desk {
    pub fn open(home: &Home) -> Outcome<Self> {
        let mut wire = open(home.connect(Socket::Agent)?, Door::Desk)?;
        Ok(Self { challenge: wire.receive()?, wire })
    }

    /// A refusal is a failure. After a wrong passphrase the desk is closed.
    pub fn ask(&mut self, ask: &Ask) -> Outcome<Answer> {
        self.wire.send(ask)?;
        match self.wire.receive()? {
            Answer::Refused(refused) => Err(refused.into()),
            answer => Ok(answer),
        }
    }

    /// For an `ask` whose answer is `Done`.
    pub fn tell(&mut self, ask: &Ask) -> Outcome {
        let Answer::Done = self.ask(ask)? else { return Err(out_of_turn()) };
        Ok(())
    }

    /// Asks to hear when the count of changes is no longer `seen`. [`Self::changed`] takes the answer.
    pub fn watch(&mut self, seen: u64) -> Outcome {
        Ok(self.wire.send(&Ask::Watch(seen))?)
    }

    /// Waits for a change, and watches for the next.
    pub fn changed(&mut self) -> Outcome {
        let Answer::Changed(count) = self.wire.receive()? else { return Err(out_of_turn()) };
        self.watch(count)
    }

    /// Readable when [`Self::changed`] would not wait.
    pub fn socket(&self) -> BorrowedFd<'_> {
        self.wire.0.as_fd()
    }

    pub fn status(&mut self) -> Outcome<Status> {
        let Answer::Status(status) = self.ask(&Ask::Status)? else { return Err(out_of_turn()) };
        Ok(status)
    }

    pub fn cards(&mut self) -> Outcome<Vec<Summary>> {
        let Answer::Cards(cards) = self.ask(&Ask::Cards)? else { return Err(out_of_turn()) };
        Ok(cards)
    }

    pub fn card(&mut self, id: CardId) -> Outcome<Card> {
        let Answer::Card(card) = self.ask(&Ask::Card(id))? else { return Err(out_of_turn()) };
        Ok(*card)
    }

    pub fn sessions(&mut self) -> Outcome<Vec<Session>> {
        let Answer::Sessions(all) = self.ask(&Ask::Sessions)? else { return Err(out_of_turn()) };
        Ok(all)
    }

    pub fn decide(&mut self, decision: Decision, keys: &OwnerKeys) -> Outcome {
        self.tell(&decision.signed(self.challenge, &keys.signer))
    }

    /// Signs a grant or an operation. `card` must be the very value that the owner was shown.
    pub fn approve(&mut self, card: &Card, keys: &OwnerKeys, keep: bool) -> Outcome {
        let id = card.summary.id;
        match &card.subject {
            Subject::Grant { .. } if card.whole => {
                self.decide(Decision::Grant { card: id, shown: card.digest(), keep }, keys)
            }
            Subject::Operation { intent, approval_ttl } => {
                let approval = Approval::sign(intent, Moment::now() + *approval_ttl, &keys.signer);
                self.tell(&Ask::Approve(id, approval))
            }
            Subject::Grant { .. } | Subject::Outline(_) => Err(Failure::new(format!(
                "this card was not shown whole; run `postern approve {id}`"
            ))),
            Subject::Credential { .. } => Err(Failure::new(format!(
                "this card asks for a new credential; run `postern approve {id}` to enter its secret"
            ))),
            Subject::Settle { .. } => Err(Refused::MustSettle.into()),
        }
    }
}
