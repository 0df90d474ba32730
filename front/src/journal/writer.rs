//! Appending. A line is written before this returns; `scribe` syncs it.

use super::ledger::Ledger;
use super::line::{Event, FORMAT, Line, Opening};
use super::recovery::{check_unsigned, recover};
use super::segments::Directory;
use super::verify::{Flaw, holds};
use protocol::ids::Digest;
use protocol::keys::Position;
use protocol::text::{Inert, clip};
use std::collections::VecDeque;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Arc;

/// Start-up reads this much at most.
const SEGMENT_SIZE: u64 = 4 * protocol::MIB as u64;

pub struct Journal {
    pub directory: Directory,
    pub ledger: Ledger,
    last: Position,
    /// Absent when the next line needs a new segment.
    segment: Option<Segment>,
    /// What has happened and could not be written yet. Nothing new happens until it has been.
    owed: VecDeque<Line>,
    /// The ledger as of the last line written, while it is ahead by what is owed.
    written: Option<Ledger>,
    /// For seals. It comes with the first unlock, before which nothing can lift a block.
    key: Option<Digest>,
    /// The last sync failed.
    pub failing: Option<io::ErrorKind>,
    /// Why the last line that was announced could not be written, and its length.
    refused: Option<(io::ErrorKind, usize)>,
    text: Vec<u8>,
}

struct Segment {
    first: u64,
    file: Arc<File>,
    length: u64,
    full_at: u64,
}

impl Journal {
    /// Succeeds on a full or read-only disk too, so that the owner can be told.
    pub fn open(directory: Directory) -> Result<Self, Flaw> {
        let found = recover(&directory)?;
        let endings = found.endings();
        let segment = found.resume.and_then(|(first, length)| {
            let file = OpenOptions::new().append(true).open(directory.path(first)).ok()?;
            file.set_len(length).ok()?;
            Some(Segment { first, file: file.into(), length, full_at: SEGMENT_SIZE })
        });
        let (ledger, last) = (found.ledger, found.last);
        let (owed, written, key, failing, refused, text) = Default::default();
        let mut journal =
            Self { directory, ledger, last, segment, owed, written, key, failing, refused, text };
        journal.record(Line::of(Event::BrokerStarted));
        if !found.torn.is_empty() {
            let cause = Some(clip(&Inert(found.torn).to_string(), 4096));
            journal.record(Line { cause, ..Line::of(Event::TornTail) });
        }
        if let Some(flaw) = found.flaw {
            journal.raise_alarm(&flaw);
        }
        endings.into_iter().for_each(|line| journal.record(line));
        Ok(journal)
    }

    pub fn last(&self) -> Position {
        self.last
    }

    /// For what is about to happen. On an error it must not.
    pub fn announce(&mut self, mut line: Line) -> io::Result<()> {
        self.catch_up()?;
        if let Some(kind) = self.failing {
            return Err(kind.into());
        }
        let written = self.write(&mut line);
        self.refused = written.as_ref().err().map(|error| (error.kind(), self.text.len()));
        written?;
        self.ledger.follow(line);
        Ok(())
    }

    /// For what has happened. If it cannot be written now, it will be before anything else.
    pub fn record(&mut self, mut line: Line) {
        if self.catch_up().and_then(|()| self.write(&mut line)).is_ok() {
            return self.ledger.follow(line);
        }
        self.written.get_or_insert_with(|| self.ledger.carried());
        self.ledger.follow(line.clone());
        self.owed.push_back(line);
    }

    pub fn catch_up(&mut self) -> io::Result<()> {
        while let Some(mut line) = self.owed.pop_front() {
            self.write(&mut line).inspect_err(|_| self.owed.push_front(line))?;
        }
        self.written = None;
        Ok(())
    }

    /// Why no line can be written now. After a refusal it tries as many spaces, and takes them back.
    pub fn obstacle(&mut self) -> Option<io::ErrorKind> {
        if let Err(error) = self.catch_up() {
            return Some(error.kind());
        }
        if let (Some((_, length)), Some(segment)) = (self.refused, &self.segment) {
            let tried = (&*segment.file).write_all(&vec![b' '; length]);
            self.refused = tried.err().map(|error| (error.kind(), length));
            if segment.file.set_len(segment.length).is_err() {
                self.segment = None;
            }
        }
        self.failing.or(self.refused.map(|(kind, _)| kind))
    }

    pub fn is_behind(&self) -> bool {
        !self.owed.is_empty() || self.failing.is_some()
    }

    /// At unlock: raises the alarm unless the journal agrees with what the vault remembers of it.
    pub fn hold_against(&mut self, remembered: Option<Position>, key: Digest) {
        self.key = Some(key);
        let believed = self.written.as_ref().unwrap_or(&self.ledger);
        let checked = remembered.ok_or(Flaw::Forgotten).and_then(|signed| {
            if !holds(&self.directory, signed)? {
                return Err(Flaw::Checkpoint(signed.seq));
            }
            match self.ledger.alarm {
                None => check_unsigned(&self.directory, signed.seq, key, believed),
                Some(_) => Ok(()),
            }
        });
        if let Err(flaw) = checked {
            self.raise_alarm(&flaw);
        }
    }

    /// Leaves the files as they are, as evidence, and goes on in a new one.
    pub fn raise_alarm(&mut self, flaw: &Flaw) {
        tracing::error!("the journal failed verification: {flaw}");
        self.segment = None;
        if let Flaw::Checkpoint(signed) = flaw {
            // The vault signs nothing before the line that it remembers.
            self.last.seq = self.last.seq.max(*signed);
        }
        self.record(Line { cause: Some(flaw.to_string()), ..Line::of(Event::Alarm) });
    }

    /// Raises the alarm if the segment's name no longer leads to exactly what we wrote.
    pub fn check_in_place(&mut self) {
        let Some(Segment { first, file, length, .. }) = &self.segment else { return };
        let named = File::open(self.directory.path(*first)).and_then(|named| named.metadata());
        let swapped = match (named, file.metadata()) {
            (Ok(named), Ok(ours)) => (named.ino(), named.len()) != (ours.ino(), *length),
            (Err(error), _) | (_, Err(error)) => error.kind() == io::ErrorKind::NotFound,
        };
        if swapped {
            self.raise_alarm(&Flaw::Swapped);
        }
    }

    /// The newest segment: its first line, its file and its length.
    pub fn newest(&self) -> Option<(u64, Arc<File>, u64)> {
        self.segment.as_ref().map(|segment| (segment.first, segment.file.clone(), segment.length))
    }

    fn write(&mut self, line: &mut Line) -> io::Result<()> {
        // Not while lines are owed: the opening line must agree with the lines before it.
        if let Some(full) = &self.segment
            && full.length >= full.full_at
            && self.written.is_none()
        {
            full.file.sync_data()?;
            self.segment = None;
        }
        if self.segment.is_none() {
            self.segment = Some(self.start_segment()?);
        }
        let next = line.chain(self.last, self.key, &mut self.text)?;
        if let Some(segment) = &mut self.segment {
            if let Err(error) = (&*segment.file).write_all(&self.text) {
                // Half a line would break the chain.
                if segment.file.set_len(segment.length).is_err() {
                    self.segment = None;
                }
                return Err(error);
            }
            segment.length += self.text.len() as u64;
        }
        self.last = next;
        Ok(())
    }

    fn start_segment(&mut self) -> io::Result<Segment> {
        let carried = self.written.as_ref().unwrap_or(&self.ledger).carried();
        let segment =
            Some(Box::new(Opening { format: FORMAT, previous: self.last.chain, carried }));
        let next =
            Line { segment, ..Line::of(Event::Segment) }.chain(self.last, None, &mut self.text)?;
        let path = self.directory.path(next.seq);
        let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        // A file of this name can only be an attempt that failed here.
        file.set_len(0)?;
        file.write_all(&self.text)?;
        file.sync_data()?;
        File::open(&self.directory.0)?.sync_all()?;
        self.last = next;
        let length = self.text.len() as u64;
        Ok(Segment { first: next.seq, file: file.into(), length, full_at: length + SEGMENT_SIZE })
    }
}
