//! Rules out nearly every place in a text, so that needles are followed at few. It knows every gram
//! of every needle: each few characters in a row.

use super::needle::{Needle, Wrap};
use super::spelling::{self, Ended};
use std::collections::BTreeSet;
use std::ops::Range;
use zeroize::Zeroizing;

const LONGEST_GRAM: usize = 6;
/// A text is sifted in blocks, to bound the list of hits.
const BLOCK: usize = 1 << 16;

/// A character of a needle.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub needle: usize,
    pub at: usize,
}

pub(super) struct Search {
    pub needles: Vec<Needle>,
    /// The characters in the shortest echo.
    shortest: usize,
    /// The characters in a gram. One fits before or after any point of an echo.
    width: usize,
    /// The hash, needle and place of each gram, in order.
    grams: Zeroizing<Vec<(u32, u32, u32)>>,
    /// A bit for each of those hashes, and for each start of a gram that ends in a backslash.
    sieve: Zeroizing<Vec<u64>>,
    /// The bytes that some needle has.
    alphabet: [bool; 256],
}

/// Up to eight characters, the first in the lowest byte.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Gram {
    bytes: u64,
    length: usize,
}

impl Gram {
    /// The start of `text`, which is at least that long.
    #[inline]
    fn of(text: &[u8], length: usize) -> Self {
        match text.first_chunk() {
            Some(eight) => Self { bytes: u64::from_le_bytes(*eight), length },
            None => text[..length].iter().fold(Self::default(), |gram, byte| gram.with(*byte)),
        }
    }

    fn with(self, byte: u8) -> Self {
        Self { bytes: self.bytes | u64::from(byte) << (8 * self.length), length: self.length + 1 }
    }

    /// Alike for the bytes that any encoding takes for the same: a letter in both cases, and `_` and
    /// the signs from the space to `/`.
    fn hash(self) -> u32 {
        const EACH: u64 = u64::MAX / 0xff;
        let signs = !(self.bytes >> 6 | self.bytes >> 4) & EACH;
        let folded =
            (self.bytes | (EACH * 0x20) | (signs * 0x5f)) & !(u64::MAX << (8 * self.length));
        (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
    }
}

impl Search {
    pub fn new(needles: Vec<Needle>) -> Self {
        let shortest = needles.iter().map(Needle::shortest).min().unwrap_or(2 * LONGEST_GRAM);
        let width = shortest.div_ceil(2).min(LONGEST_GRAM);
        let count: usize = needles.iter().map(|needle| needle.required().len()).sum();
        let mut grams = Zeroizing::new(Vec::with_capacity(count));
        let (mut sieve, mut alphabet) = (Zeroizing::new(vec![0; count.max(1024)]), [false; 256]);
        for (number, needle) in (0..).zip(&needles) {
            needle.add_bytes_to(&mut alphabet);
            for (at, characters) in (0..).zip(needle.required().windows(width)) {
                let mut gram = Gram::default();
                for &byte in characters {
                    gram = gram.with(byte);
                    if byte == b'\\' || gram.length == width {
                        let (word, bit) = slot(&sieve, gram);
                        sieve[word] |= bit;
                    }
                }
                grams.push((gram.hash(), number, at));
            }
        }
        grams.sort_unstable_by_key(|(hash, ..)| *hash);
        Self { needles, shortest, width, grams, sieve, alphabet }
    }

    /// In order, each place where an echo may begin, or where the end of `text` could hide one.
    pub fn starts(&self, text: &[u8]) -> impl Iterator<Item = usize> {
        let blocks = (0..text.len()).step_by(BLOCK).map(|at| at..text.len().min(at + BLOCK));
        let mut next = 0;
        blocks.flat_map(|block| self.hits(text, block)).chain([text.len()]).flat_map(move |hit| {
            let starts = hit.saturating_sub(self.shortest).max(next)..hit + 1;
            next = starts.end;
            starts
        })
    }

    /// In order, a place among the first `shortest` characters of each echo. If those are plain, a
    /// sample falls among them. If not, a gram ends or begins at their first escape or line break.
    fn hits(&self, text: &[u8], block: Range<usize>) -> Vec<usize> {
        let mut hits = Vec::new();
        let (mut at, width) = (block.start, self.width);
        while at < block.end && at + width <= text.len() {
            let gram = Gram::of(&text[at..], width);
            if self.knows(gram) {
                hits.push(at);
            }
            at += self.shortest - width + 1;
        }
        let mut try_break = |at: usize| {
            let at = block.start + at;
            if self.may_cross(text, at)
                || text[..at].ends_with(b"\r") && self.may_cross(text, at - 1)
            {
                hits.push(at);
            }
        };
        memchr::memchr3_iter(b'%', b'\\', b'\n', &text[block.clone()]).for_each(&mut try_break);
        memchr::memchr_iter(b'&', &text[block.clone()]).for_each(try_break);
        hits.sort_unstable();
        hits
    }

    /// Calls `each` with every place of a needle at which `text` may begin an echo. If `text` ends too
    /// soon to tell, those are only the starts of needles.
    pub fn places(&self, text: &[u8], mut each: impl FnMut(Place)) -> Result<(), Ended> {
        let mut last = None;
        let whole = self.grams_at(text, |gram| {
            if last.replace(gram) == Some(gram) {
                return;
            }
            let all = self.find(gram).filter(|it| self.needles[it.needle].may_begin(it.at));
            all.for_each(&mut each);
        });
        if let (Err(Ended), Some(&first)) = (&whole, text.first()) {
            let fits = |needle: &Needle| spelling::starts_escape(first) || needle.has(0, &[first]);
            let needles = self.needles.iter().enumerate().filter(|(_, needle)| fits(needle));
            needles.for_each(|(needle, _)| each(Place { needle, at: 0 }));
        }
        whole
    }

    #[inline(always)]
    fn may_cross(&self, text: &[u8], at: usize) -> bool {
        let before = at.checked_sub(self.width).map(|start| Gram::of(&text[start..], self.width));
        if before.is_some_and(|gram| self.knows(gram)) {
            return true;
        }
        if let [first, next, ..] = text[at..] {
            let [has_first, has_next] = [first, next].map(|it| self.alphabet[usize::from(it)]);
            // Most end here. Without branches, which random bytes would defeat.
            if !(has_first | (first < b' ') & has_next | spelling::may_follow(first, next)) {
                return false;
            }
        }
        let mut known = false;
        let whole = self.grams_at(&text[at..], |gram| {
            known |= self.knows(gram);
        });
        known || whole.is_err()
    }

    /// Calls `each` with the grams that `text` may begin with, less some that no needle has.
    fn grams_at(&self, text: &[u8], mut each: impl FnMut(Gram)) -> Result<(), Ended> {
        self.read(text, Gram::default(), Wrap::None, &mut BTreeSet::new(), &mut each)
    }

    /// A row of backslashes leads to one gram in many ways, and `tried` cuts those short.
    fn read(
        &self,
        mut text: &[u8],
        mut gram: Gram,
        mut wrap: Wrap,
        tried: &mut BTreeSet<(usize, Gram, Wrap)>,
        each: &mut impl FnMut(Gram),
    ) -> Result<(), Ended> {
        loop {
            if gram.length == self.width {
                each(gram);
                return Ok(());
            }
            let first = *text.first().ok_or(Ended)?;
            if spelling::starts_escape(first) || first == b'\r' || first == b'\n' {
                break;
            }
            let Some(longer) = self.extend(gram, &[first]) else { return Ok(()) };
            (text, gram, wrap) = (&text[1..], longer, Wrap::None);
        }
        if gram.length > 1 && !tried.insert((text.len(), gram, wrap)) {
            return Ok(());
        }
        let mut ended = false;
        spelling::read(text, |bytes, length| {
            if let Some(wrap) = wrap.then(bytes) {
                ended |= self.read(&text[length..], gram, wrap, tried, each).is_err();
            }
            if let Some(longer) = self.extend(gram, bytes) {
                ended |= self.read(&text[length..], longer, Wrap::None, tried, each).is_err();
            }
        })?;
        if ended { Err(Ended) } else { Ok(()) }
    }

    #[inline]
    fn extend(&self, mut gram: Gram, bytes: &[u8]) -> Option<Gram> {
        for &byte in bytes.iter().take(self.width - gram.length) {
            gram = gram.with(byte);
            // A row of backslashes has many readings, so those are dropped early.
            if !self.alphabet[usize::from(byte)] || byte == b'\\' && !self.passes(gram) {
                return None;
            }
        }
        Some(gram)
    }

    fn passes(&self, gram: Gram) -> bool {
        let (word, bit) = slot(&self.sieve, gram);
        self.sieve[word] & bit != 0
    }

    #[inline(always)]
    fn knows(&self, gram: Gram) -> bool {
        self.passes(gram) && self.find(gram).next().is_some()
    }

    #[inline(never)]
    fn find(&self, gram: Gram) -> impl Iterator<Item = Place> {
        let grams = if self.passes(gram) { &self.grams[..] } else { &[] };
        let first = grams.partition_point(|(hash, ..)| *hash < gram.hash());
        let same = grams[first..].iter().take_while(move |(hash, ..)| *hash == gram.hash());
        same.map(|&(_, needle, at)| Place { needle: needle as usize, at: at as usize })
    }
}

/// By the hash's high bits, which are its best.
fn slot(sieve: &[u64], gram: Gram) -> (usize, u64) {
    let index = (u64::from(gram.hash()) * sieve.len() as u64) >> (32 - 6);
    (index as usize / 64, 1 << (index % 64))
}
