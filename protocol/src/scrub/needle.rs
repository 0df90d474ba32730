//! One encoding of one secret.

use super::runs::Runs;
use crate::secret::Secret;
use base64::prelude::{BASE64_STANDARD, Engine};
use std::ops::Range;
use std::sync::Arc;
use zeroize::Zeroizing;

/// From this length on, a secret is found in any case.
const ANY_CASE: usize = 16;

pub(super) struct Needle {
    encoding: Encoding,
    /// Folded.
    characters: Secret,
    /// What follows is base64's last character and padding, which differ if more data follows.
    required: usize,
    runs: Option<Arc<Runs>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Raw,
    /// Raw, in capitals or not. A short password in another case could be an honest word.
    AnyCase,
    Wide,
    Hex,
    /// With the number of the secret's bits that come before the first whole character.
    Base64(usize),
}

impl Encoding {
    /// Makes the bytes that mean the same equal.
    fn fold(self, byte: u8) -> u8 {
        match (self, byte) {
            (Self::Raw | Self::AnyCase | Self::Wide, b'+') => b' ',
            (Self::Hex | Self::AnyCase, _) => byte.to_ascii_lowercase(),
            (Self::Base64(_), b'-') => b'+',
            (Self::Base64(_), b'_') => b'/',
            _ => byte,
        }
    }

    /// How many of the secret's bits come before this character.
    fn bits(self, at: usize) -> usize {
        match self {
            Self::Raw | Self::AnyCase => 8 * at,
            Self::Wide => 8 * at.div_ceil(2),
            Self::Hex => 4 * at,
            Self::Base64(first) => first + 6 * at,
        }
    }
}

impl Needle {
    pub fn all(value: &[u8]) -> impl Iterator<Item = Self> {
        let runs = Runs::of(value).map(Arc::new);
        let new = |encoding: Encoding, text: &[u8], required| {
            let folded = Zeroizing::new(Vec::from_iter(text.iter().map(|it| encoding.fold(*it))));
            Self { encoding, characters: Secret::new(&folded), required, runs: runs.clone() }
        };
        let base64 = [0, 1, 2].map(|shift: usize| {
            let shifted = Zeroizing::new([&[0; 2][..shift], value].concat());
            let encoded = Zeroizing::new(BASE64_STANDARD.encode(&shifted));
            // A character that also holds a neighbour's bits tells at most four of the secret's.
            let (start, end) = ((8 * shift).div_ceil(6), 8 * shifted.len() / 6);
            let encoding = Encoding::Base64(6 * start - 8 * shift);
            new(encoding, &encoded.as_bytes()[start..], end.saturating_sub(start))
        });
        let raw = if value.len() < ANY_CASE { Encoding::Raw } else { Encoding::AnyCase };
        let raw = new(raw, value, value.len());
        let hex = Zeroizing::new(hex::encode(value));
        let hex = new(Encoding::Hex, hex.as_bytes(), hex.len());
        // With a zero between its bytes, ASCII is UTF-16 in either byte order.
        let wide = Zeroizing::new(Vec::from_iter(value.iter().flat_map(|byte| [0, *byte]).skip(1)));
        let wide = new(Encoding::Wide, &wide, wide.len());
        [raw, wide, hex].into_iter().chain(base64).filter(|needle| needle.required > 0)
    }

    /// The characters that every encoding of the whole secret has.
    pub fn required(&self) -> &[u8] {
        &self.characters.reveal()[..self.required]
    }

    /// Marks the bytes that stand for one of its characters without an escape.
    pub fn add_bytes_to(&self, alphabet: &mut [bool; 256]) {
        let mut own = [false; 256];
        self.required().iter().for_each(|byte| own[usize::from(*byte)] = true);
        for (byte, marked) in (0..=u8::MAX).zip(alphabet) {
            *marked |= own[usize::from(self.encoding.fold(byte))];
        }
    }

    /// No echo has fewer characters.
    pub fn shortest(&self) -> usize {
        self.runs.as_ref().map_or(self.required, |runs| runs.shortest)
    }

    /// Whether an echo may begin at this character.
    pub fn may_begin(&self, at: usize) -> bool {
        // A zero before a run of UTF-16 belongs to its neighbour, and tells nothing.
        at == 0 || self.runs.is_some() && (self.encoding != Encoding::Wide || at.is_multiple_of(2))
    }

    pub fn has(&self, at: usize, bytes: &[u8]) -> bool {
        let wanted = self.characters.reveal().get(at..at + bytes.len());
        wanted.is_some_and(|it| {
            bytes.iter().map(|byte| self.encoding.fold(*byte)).eq(it.iter().copied())
        })
    }

    pub fn ends_at(&self, at: usize) -> bool {
        at == self.characters.reveal().len()
    }

    /// Tools wrap long lines of hex and base64.
    pub fn may_wrap(&self, at: usize) -> bool {
        matches!(self.encoding, Encoding::Hex | Encoding::Base64(_)) && at < self.required
    }

    pub fn is_echo(&self, run: Range<usize>) -> bool {
        let (start, end) = (run.start, run.end.min(self.required));
        let bytes = self.encoding.bits(start) / 8..self.encoding.bits(end).div_ceil(8);
        let is_edge = self.encoding == Encoding::Wide && end.is_multiple_of(2);
        !is_edge
            && ((start, end) == (0, self.required)
                || self.runs.as_ref().is_some_and(|runs| runs.is_echo(bytes)))
    }
}

/// How much of a line break has come since the last character.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wrap {
    #[default]
    None,
    Cr,
    Lf,
}

impl Wrap {
    /// Nothing, unless `bytes` go on with one line break. So a blank line ends every match.
    pub fn then(self, bytes: &[u8]) -> Option<Self> {
        match (self, bytes) {
            (Self::None, b"\r") => Some(Self::Cr),
            (Self::None | Self::Cr, b"\n") => Some(Self::Lf),
            _ => None,
        }
    }
}
