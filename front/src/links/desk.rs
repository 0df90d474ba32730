//! A connection from one of the owner's commands, or from anything that says so.

use crate::journal::{self, Source};
use crate::scribe;
use crate::shared::Front;
use protocol::KIB;
use protocol::ids::{Nonce, random};
use protocol::messages::desk::{Answer, Ask, Challenge, Decision, Refused};
use protocol::wire::{Reader, WireError, Writer};
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

/// A new card waits this long for its caller's hash, and is then shown without. The list waits less,
/// because it holds other callers' cards too.
const CARD_HASHING: Duration = Duration::from_secs(5);
const LIST_HASHING: Duration = Duration::from_secs(1);
const PIECE: u64 = 512 * KIB as u64;
const RECENT: u64 = 32 * KIB as u64;

struct Desk<'a> {
    front: &'a Arc<Front>,
    challenge: Challenge,
    /// The owner has signed on it, or it is the supervisor's own dialog.
    revealed: bool,
    attending: bool,
}

pub async fn serve(
    front: &Arc<Front>,
    revealed: bool,
    mut asks: Reader<Ask>,
    writer: Writer<Challenge>,
) -> Result<(), WireError> {
    let mut desk =
        Desk { front, challenge: Challenge(Nonce(random())), revealed, attending: false };
    writer.send(&desk.challenge);
    let writer = writer.retype();
    loop {
        let ask = asks.next().await?;
        let answer = tokio::select! {
            biased;
            answer = desk.answer(ask) => answer,
            early = asks.next() => return early.and(Err(WireError::OutOfTurn)),
        };
        let forged = answer.as_ref().is_err_and(|refused| *refused == Refused::WrongKey);
        writer.send(&answer.unwrap_or_else(Answer::Refused));
        if forged {
            return Ok(());
        }
        writer.drained_to(0).await;
    }
}

impl Desk<'_> {
    async fn answer(&mut self, ask: Ask) -> Result<Answer, Refused> {
        let front = self.front;
        let hashing = match ask {
            Ask::Cards => Some((None, LIST_HASHING)),
            Ask::Card(id) => Some((Some(id), CARD_HASHING)),
            _ => None,
        };
        if let Some((card, patience)) = hashing {
            front.until(patience, |broker| !broker.is_inspecting(card, patience)).await;
        }
        let done = |()| Answer::Done;
        match ask {
            Ask::Status => Ok(Answer::Status(front.broker(|broker| broker.status()))),
            Ask::Cards => Ok(Answer::Cards(front.broker(|broker| broker.summaries(self.revealed)))),
            Ask::Card(id) => front
                .broker(|broker| broker.card(id, self.revealed))
                .map(|card| Answer::Card(card.into()))
                .ok_or(Refused::NoCard),
            Ask::Sessions => {
                Ok(Answer::Sessions(front.broker(|broker| broker.list_sessions(self.revealed))))
            }
            Ask::Decide(decision, signature) => front.broker(|broker| {
                broker.decide(self.challenge, &decision, &signature)?;
                self.revealed |= matches!(decision, Decision::Reveal | Decision::Attend);
                if matches!(decision, Decision::Attend)
                    && !std::mem::replace(&mut self.attending, true)
                {
                    (broker.consoles, broker.changes) = (broker.consoles + 1, broker.changes + 1);
                }
                Ok(Answer::Done)
            }),
            Ask::Approve(card, approval) => {
                front.broker(|broker| broker.approve(card, approval)).map(done)
            }
            Ask::Deny(card, reason) => front.broker(|broker| broker.deny(card, reason)).map(done),
            Ask::Revoke(session) => front
                .broker(|broker| broker.revoke(session))
                .then_some(Answer::Done)
                .ok_or(Refused::NoSession),
            Ask::Watch(seen) => {
                let mut changes = front.changes.subscribe();
                let count = changes.wait_for(|count| *count != seen).await;
                Ok(Answer::Changed(count.map_or(seen, |count| *count)))
            }
            about_journal => read_journal(front, about_journal)
                .await
                .map_err(|error| Refused::Journal(error.to_string())),
        }
    }
}

impl Drop for Desk<'_> {
    fn drop(&mut self) {
        if self.attending {
            // Later, because this may be dropped while the broker is in use.
            let front = self.front.clone();
            tokio::spawn(async move { front.broker(|broker| broker.console_closed()) });
        }
    }
}

async fn read_journal(front: &Arc<Front>, ask: Ask) -> io::Result<Answer> {
    let (directory, newest, acknowledged) = front.broker(|broker| {
        let journal = &broker.journal;
        (journal.directory.clone(), journal.newest(), journal.ledger.acknowledged)
    });
    let read = |segment, offset| {
        let mut bytes = Vec::new();
        directory.read(segment, offset)?.take(PIECE).read_to_end(&mut bytes).map(|_| bytes)
    };
    Ok(match (ask, newest) {
        (Ask::Segments, _) => Answer::Segments(directory.segments()?),
        (Ask::Read { segment, offset }, _) => Answer::Journal(read(segment, offset)?.into()),
        (Ask::Recent, Some((segment, _, length))) => {
            let mut bytes = read(segment, length.saturating_sub(RECENT))?;
            let partial = bytes.iter().position(|byte| *byte == b'\n').filter(|_| length > RECENT);
            Answer::Journal(bytes.split_off(partial.map_or(0, |end| end + 1)).into())
        }
        (Ask::Checkpoint, _) => scribe::checkpoint(front).await.map(|()| Answer::Done)?,
        (Ask::Recheck, _) => {
            let noted = scribe::noted(front).await;
            let flaw = tokio::task::spawn_blocking(move || {
                journal::verify(&directory, acknowledged)?;
                match noted {
                    Some(noted) if !journal::holds(&directory, noted.position())? => {
                        Err(journal::Flaw::Checkpoint(noted.seq))
                    }
                    _ => Ok(()),
                }
            });
            if let Err(flaw) = flaw.await? {
                front.broker(|broker| {
                    if broker.journal.ledger.alarm.is_none() {
                        broker.journal.raise_alarm(&flaw);
                    }
                });
            }
            Answer::Done
        }
        _ => Answer::Journal(Default::default()),
    })
}
