//! One dialog at a time, each for as long as its matter waits.

use crate::client::Desk;
use crate::failure::{Exit, Failure, Outcome};
use os::dialog::{Dialog, Question, Reply};
use os::home::Home;
use protocol::ids::CardId;
use protocol::text::clip;
use std::time::Duration;

/// The screen stays empty this long after a dialog is withdrawn, so that an agent cannot swap
/// one card for another while the owner reaches for the keyboard.
const GAP: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Matter {
    Unlock,
    Card(CardId),
}

pub struct Screen {
    desk: Desk,
    /// Always has a `Watch` outstanding.
    news: Desk,
    /// Put to the owner, and still waiting.
    asked: Vec<Matter>,
    in_hand: Option<Matter>,
}

impl Screen {
    pub fn open(home: &Home) -> Outcome<Self> {
        let mut news = Desk::open(home)?;
        news.watch(0)?;
        Ok(Self { desk: Desk::open(home)?, news, asked: Vec::new(), in_hand: None })
    }

    /// The next matter to put to the owner. Waits while only those that were put off are left.
    pub fn next(&mut self) -> Outcome<Option<Matter>> {
        loop {
            let waiting = self.waiting()?;
            self.asked.retain(|matter| waiting.contains(matter));
            match waiting.iter().find(|matter| !self.asked.contains(matter)) {
                Some(&matter) => {
                    self.asked.push(matter);
                    self.in_hand = Some(matter);
                    return Ok(Some(matter));
                }
                None if waiting.is_empty() => return Ok(None),
                None => self.news.changed()?,
            }
        }
    }

    pub fn still_waits(&mut self) -> Outcome<bool> {
        let waiting = self.waiting()?;
        Ok(self.in_hand.is_some_and(|matter| waiting.contains(&matter)))
    }

    /// Fails if the matter goes before the owner replies.
    pub fn ask(&mut self, question: &Question) -> Outcome<Reply> {
        let failed = |error| {
            Failure::new(format!("cannot show a dialog: {error}; answer with `postern console`"))
        };
        let mut dialog = Dialog::open(question).map_err(failed)?;
        loop {
            if let Some(reply) = dialog.wait(self.news.socket()).map_err(failed)? {
                return Ok(reply);
            }
            self.news.changed()?;
            if !self.still_waits()? {
                drop(dialog);
                self.asked.pop();
                self.in_hand = None;
                std::thread::sleep(GAP);
                return Err(Exit::Failed.silently());
            }
        }
    }

    /// Asks until `accept` takes what was typed, and says each time why it did not.
    /// `None` is the owner's no.
    pub fn insist<T>(
        &mut self,
        question: Question,
        accept: impl Fn(&[u8]) -> Outcome<T>,
    ) -> Outcome<Option<T>> {
        let mut complaint = None;
        while let Reply::Yes(typed) =
            self.ask(&Question { complaint: complaint.as_deref(), ..question })?
        {
            match accept(&typed) {
                Ok(accepted) => return Ok(Some(accepted)),
                Err(failure) if !self.still_waits()? => return Err(failure),
                Err(failure) => complaint = Some(clip(&failure.to_string(), 200)),
            }
        }
        Ok(None)
    }

    fn waiting(&mut self) -> Outcome<Vec<Matter>> {
        let status = self.desk.status()?;
        Ok(match status.locks_at {
            None => Vec::from_iter(status.unlock_wanted.then_some(Matter::Unlock)),
            Some(_) if status.attended => Vec::new(),
            Some(_) => self.desk.cards()?.iter().map(|card| Matter::Card(card.id)).collect(),
        })
    }
}
