//! Decides where the echoes are. An escape can be read in several ways, and a run can begin at many
//! places. All are followed side by side, the one furthest behind first, so that none is tried twice.

use super::needle::{Needle, Wrap};
use super::search::Place;
use super::spelling;
use std::collections::BTreeMap;

/// A part of a stream.
#[derive(Clone, Copy)]
pub(super) struct Text<'a> {
    pub bytes: &'a [u8],
    /// Where `bytes` begin in the stream.
    pub offset: usize,
    pub last: bool,
}

/// One way of reading the stream so far. Every step leads to a greater one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Thread {
    read: usize,
    place: Place,
    wrap: Wrap,
}

/// Where a thread's run began, in the stream and in its needle.
#[derive(Clone, Copy)]
struct Origin {
    start: usize,
    at: usize,
}

#[derive(Default)]
pub(super) struct Threads {
    live: BTreeMap<Thread, Origin>,
    /// Those that need more text.
    waiting: Vec<(Thread, Origin)>,
    /// The end of the longest echo that begins at each place in the stream.
    pub echoes: BTreeMap<usize, usize>,
}

impl Threads {
    pub fn begin(&mut self, start: usize, place: Place) {
        self.add(Thread { read: start, place, wrap: Wrap::None }, Origin { start, at: place.at });
    }

    pub fn wake(&mut self) {
        while let Some((thread, origin)) = self.waiting.pop() {
            self.add(thread, origin);
        }
    }

    /// The first place at which an echo may yet begin, or grow.
    pub fn undecided(&self) -> Option<usize> {
        self.waiting.iter().map(|(_, origin)| origin.start).min()
    }

    /// Follows each thread until it ends, waits, or has read to `limit`.
    pub fn advance(&mut self, needles: &[Needle], text: Text, limit: usize) {
        while let Some(first) = self.live.first_entry().filter(|it| it.key().read < limit) {
            let (thread, origin) = first.remove_entry();
            self.step(&needles[thread.place.needle], text, thread, origin);
        }
    }

    fn step(&mut self, needle: &Needle, text: Text, thread: Thread, origin: Origin) {
        let Thread { read, place, wrap } = thread;
        let whole = spelling::read(&text.bytes[read - text.offset..], |bytes, length| {
            let read = read + length;
            let may_wrap = place.at > origin.at && needle.may_wrap(place.at);
            if let Some(wrap) = wrap.then(bytes).filter(|_| may_wrap) {
                self.add(Thread { read, place, wrap }, origin);
            } else if wrap != Wrap::Cr && needle.has(place.at, bytes) {
                let at = place.at + bytes.len();
                if needle.is_echo(origin.at..at) {
                    let end = self.echoes.entry(origin.start).or_default();
                    *end = read.max(*end);
                }
                if !needle.ends_at(at) {
                    self.add(
                        Thread { read, place: Place { at, ..place }, wrap: Wrap::None },
                        origin,
                    );
                }
            }
        });
        if whole.is_err() && !text.last {
            self.waiting.push((thread, origin));
        }
    }

    /// Threads that meet go on as one, which stands for the longer run.
    fn add(&mut self, thread: Thread, origin: Origin) {
        let kept = self.live.entry(thread).or_insert(origin);
        *kept = Origin { start: kept.start.min(origin.start), at: kept.at.min(origin.at) };
    }
}
