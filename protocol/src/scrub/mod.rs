//! Replaces a secret that a server echoes with [`MARKER`], in a stream.
//!
//! Each value gives six needles: itself, its UTF-16, its hex, and its base64 at three alignments. An
//! echo is a whole needle, or a run of one that [`runs`] finds telling. Any of its characters may
//! have any [`spelling`]. [`search`] finds the few places where one could begin, and [`threads`]
//! decides.

mod entities;
mod needle;
mod runs;
mod search;
mod spelling;
#[cfg(test)]
mod tests;
mod threads;

use crate::MARKER;
use bytes::Bytes;
use needle::Needle;
use search::Search;
use std::sync::Arc;
use threads::{Text, Threads};

/// What to scrub. Cheap to clone.
#[derive(Clone)]
pub struct Secrets {
    search: Arc<Search>,
    ascii: bool,
}

/// One stream. If that is cut short, drop this without [`Scrubber::finish`]: what it still holds may
/// be the start of a secret.
pub struct Scrubber {
    secrets: Secrets,
    threads: Threads,
    /// The end of the stream so far, from `offset` on: what is held back, or is yet to be searched.
    kept: Bytes,
    offset: usize,
    /// Where in the stream the search goes on.
    searched: usize,
    /// How much of the stream has been given out, as it is or as a marker.
    given: usize,
    /// Where the last marker's echo ends.
    marked: usize,
    redactions: u64,
}

impl Secrets {
    /// Give each secret and each value derived from one, such as a minted token.
    pub fn new<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut ascii = true;
        let values = values.into_iter().inspect(|value| ascii &= value.is_ascii());
        let search = Search::new(values.flat_map(Needle::all).collect()).into();
        Self { search, ascii }
    }

    /// If so, they are the same bytes in every charset that extends ASCII.
    pub fn are_ascii(&self) -> bool {
        self.ascii
    }

    pub fn scrubber(&self) -> Scrubber {
        let (threads, kept, offset, searched, given, marked, redactions) = Default::default();
        Scrubber {
            secrets: self.clone(),
            threads,
            kept,
            offset,
            searched,
            given,
            marked,
            redactions,
        }
    }

    /// Scrubs a whole text, such as a header or an error, and adds to `redactions`.
    pub fn text(&self, text: &str, redactions: &mut u64) -> String {
        let mut scrubber = self.scrubber();
        let whole = Text { bytes: text.as_bytes(), offset: 0, last: true };
        scrubber.search(whole);
        let scrubbed = scrubber.replace(whole, text.len());
        *redactions += scrubber.redactions;
        scrubbed.map_or_else(|| text.into(), |bytes| String::from_utf8_lossy(&bytes).into())
    }
}

impl Scrubber {
    /// Gives all but what could be the start of a secret, or could grow into a run of one. Nearly any
    /// letter could do that, so a run from inside a secret is held only once it has six.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        self.feed(chunk, false)
    }

    /// Takes the last chunk, which may be empty, of a stream that came to its proper end.
    pub fn finish(&mut self, chunk: Bytes) -> Bytes {
        self.feed(chunk, true)
    }

    /// Overlapping matches share one marker, and count once.
    pub fn redactions(&self) -> u64 {
        self.redactions
    }

    fn feed(&mut self, chunk: Bytes, last: bool) -> Bytes {
        let bytes =
            if self.kept.is_empty() { chunk } else { [&self.kept[..], &chunk].concat().into() };
        let (offset, given) = (self.offset, self.given);
        let text = Text { bytes: &bytes, offset, last };
        self.search(text);
        let decided = self.threads.undecided().unwrap_or(offset + bytes.len());
        let scrubbed = self.replace(text, decided);
        self.offset = decided.min(self.searched);
        self.kept = Bytes::copy_from_slice(&bytes[self.offset - offset..]);
        scrubbed.map_or_else(|| bytes.slice(given - offset..self.given - offset), Bytes::from)
    }

    fn search(&mut self, text: Text) {
        let (search, threads) = (&*self.secrets.search, &mut self.threads);
        let (from, mut unclear) = (self.searched, None);
        let bytes = &text.bytes[from - text.offset..];
        threads.wake();
        for start in search.starts(bytes) {
            threads.advance(&search.needles, text, from + start);
            if search.places(&bytes[start..], |place| threads.begin(from + start, place)).is_err() {
                unclear.get_or_insert(start);
            }
        }
        threads.advance(&search.needles, text, usize::MAX);
        self.searched = from + unclear.unwrap_or(bytes.len());
    }

    /// Gives out the stream up to `decided`: what stands for that part, if it differs.
    fn replace(&mut self, text: Text, decided: usize) -> Option<Vec<u8>> {
        let clean =
            |from: usize, to: usize| &text.bytes[from - text.offset..to.max(from) - text.offset];
        let mut scrubbed = None::<Vec<u8>>;
        while let Some(echo) = self.threads.echoes.first_entry().filter(|it| *it.key() < decided) {
            let (start, end) = echo.remove_entry();
            let scrubbed = scrubbed.get_or_insert_default();
            if start >= self.marked {
                scrubbed.extend_from_slice(clean(self.given, start));
                scrubbed.extend_from_slice(MARKER.as_bytes());
                self.redactions += 1;
            }
            self.marked = self.marked.max(end);
            self.given = self.given.max(end);
        }
        if let Some(scrubbed) = &mut scrubbed {
            scrubbed.extend_from_slice(clean(self.given, decided));
        }
        self.given = self.given.max(decided);
        scrubbed
    }
}
