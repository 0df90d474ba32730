//! Reading the journal's end: at start-up the newest segment, and at unlock what the vault has not
//! signed yet. No other part is read.

use super::ledger::Ledger;
use super::line::{Event, FORMAT, Line, Outline};
use super::segments::{Directory, Lines, Source};
use super::verify::Flaw;
use protocol::ids::Digest;
use protocol::keys::Position;
use protocol::outcome::State;
use protocol::refusal::Code;

#[derive(Default)]
pub struct Recovered {
    pub ledger: Ledger,
    pub last: Position,
    /// The segment to go on with, and the length of its whole lines.
    pub resume: Option<(u64, u64)>,
    pub torn: Vec<u8>,
    pub flaw: Option<Flaw>,
}

pub fn recover(directory: &Directory) -> Result<Recovered, Flaw> {
    let mut found = Recovered::default();
    // A crash while a segment was being made leaves one without a whole line. It is made again.
    for (skipped, segment) in directory.segments()?.into_iter().rev().enumerate() {
        let length = found.read(directory, segment, true, |_| true)?;
        if length > 0 {
            found.resume = (skipped == 0 && found.flaw.is_none()).then_some((segment, length));
            break;
        }
    }
    Ok(found)
}

/// Anyone who can write the file can add well-chained lines after the last checkpoint. So `believed`
/// may lack a write or an alarm that stood at `signed` only on the word of a line with a good seal.
pub fn check_unsigned(
    directory: &Directory,
    signed: u64,
    key: Digest,
    believed: &Ledger,
) -> Result<(), Flaw> {
    let mut found = Recovered::default();
    for (count, segment) in directory.segments_from(signed)?.into_iter().enumerate() {
        found.read(directory, segment, count == 0, |line| {
            line.seq <= signed || !line.releases() || line.seal == Some(line.seal_under(key))
        })?;
    }
    let is_believed = |write: &Line| {
        let same = |it: &Line| (it.operation_id, it.object) == (write.operation_id, write.object);
        believed.writes.iter().any(same)
    };
    match found.flaw {
        Some(flaw) => Err(flaw),
        None if found.ledger.alarm.is_none() && found.ledger.writes.iter().all(is_believed) => {
            Ok(())
        }
        None => Err(Flaw::Forged(signed)),
    }
}

impl Recovered {
    /// Follows the lines that count, and gives the length of all whole ones.
    fn read(
        &mut self,
        directory: &Directory,
        segment: u64,
        first: bool,
        counts: impl Fn(&Line) -> bool,
    ) -> Result<u64, Flaw> {
        let mut lines = Lines::new(directory.read(segment, 0)?);
        let mut length = 0;
        while let Some(text) = lines.whole()? {
            let line = serde_json::from_slice::<Line>(text).ok();
            if first && length == 0 {
                self.last.seq = segment.saturating_sub(1);
                if let Some(opening) = line.as_ref().and_then(|line| line.segment.clone()) {
                    if opening.format > FORMAT {
                        return Err(Flaw::Newer(opening.format));
                    }
                    (self.last.chain, self.ledger) = (opening.previous, opening.carried);
                }
            }
            length += text.len() as u64;
            match Outline::of(text).filter(|outline| outline.follows(self.last)) {
                Some(outline) => self.last = outline.position,
                None => {
                    self.last.seq = self.last.seq.saturating_add(1);
                    self.flaw.get_or_insert(Flaw::Chain(self.last.seq));
                }
            }
            // Also past a flaw: a write that may be unsettled stays blocked.
            line.into_iter().filter(&counts).for_each(|line| self.ledger.follow(line));
        }
        self.torn = lines.torn().into();
        Ok(length)
    }

    /// The `ended` line of each operation that was open when the front stopped.
    pub fn endings(&self) -> Vec<Line> {
        let sent =
            self.ledger.writes.iter().filter(|write| write.state != Some(State::Indeterminate));
        let open = self.ledger.open.values().map(|line| match line.event {
            Event::Started => (line, State::Failed),
            _ => (line, State::Cancelled),
        });
        let mut all = Vec::from_iter(sent.map(|line| (line, State::Indeterminate)).chain(open));
        all.sort_by_key(|(line, _)| line.seq);
        let end = |(line, state): (&Line, State)| Line {
            code: Some(Code::Unavailable),
            cause: Some("The broker stopped before this operation ended.".into()),
            ..line.sequel(Event::Ended, state)
        };
        all.into_iter().map(end).collect()
    }
}
