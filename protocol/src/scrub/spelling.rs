//! The ways in which one character can be written: as itself, or with a percent, JSON or HTML escape.
//! The characters of an escape may be escaped in turn, as in a URL inside a URL, or HTML inside JSON.

use super::entities;

const LAYERS: usize = 4;
/// No escape is read further than this, so no more is held back for one.
const LONGEST: usize = 256;
/// Of a numeric entity, with its leading zeros.
const MOST_DIGITS: usize = 32;

/// The text ended where more could add a reading.
pub(super) struct Ended;

/// A byte or a code point, and where its spelling ends.
#[derive(Clone, Copy)]
struct Unit {
    value: u32,
    end: usize,
}

pub(super) fn starts_escape(byte: u8) -> bool {
    matches!(byte, b'%' | b'\\' | b'&')
}

/// Whether an escape or a line break that begins with `first` can go on with `next`.
pub(super) fn may_follow(first: u8, next: u8) -> bool {
    /// A bit for each of these bytes, and for each that starts an escape.
    const fn set(bytes: &[u8]) -> u128 {
        let [first, rest @ ..] = bytes else { return 1 << b'%' | 1 << b'\\' | 1 << b'&' };
        1 << *first | set(rest)
    }
    const SETS: [u128; 256] = {
        let mut sets = [set(b"\n"); 256];
        sets[b'%' as usize] = set(b"0123456789abcdefABCDEF");
        sets[b'\\' as usize] = set(b"ubfnrt\"'/");
        sets[b'&' as usize] = set(b"#") | u128::MAX << b'A';
        sets
    };
    next.is_ascii() & (SETS[usize::from(first)] >> (next & 127) & 1 != 0)
}

/// Calls `reading` with what the start of `text` may stand for, never empty, and its length in `text`.
#[inline]
pub(super) fn read(text: &[u8], mut reading: impl FnMut(&[u8], usize)) -> Result<(), Ended> {
    let first = *text.first().ok_or(Ended)?;
    reading(&[first], 1);
    if starts_escape(first) { unescape(text, reading) } else { Ok(()) }
}

fn unescape(text: &[u8], mut reading: impl FnMut(&[u8], usize)) -> Result<(), Ended> {
    let read = peel(&text[..text.len().min(LONGEST)], 0, LAYERS, |Unit { value, end }| {
        // Many servers take the bytes of a header for Latin-1.
        if let Ok(byte) = u8::try_from(value) {
            reading(&[byte], end);
        }
        if let Some(character) = char::from_u32(value).filter(|it| !it.is_ascii()) {
            reading(character.encode_utf8(&mut [0; 4]).as_bytes(), end);
        }
    });
    if text.len() < LONGEST { read.map(drop) } else { Ok(()) }
}

/// Undoes up to `layers` of escapes at `at`. `each` gets the result of every one.
fn peel(text: &[u8], at: usize, layers: usize, mut each: impl FnMut(Unit)) -> Result<Unit, Ended> {
    let mut unit = Unit { value: (*text.get(at).ok_or(Ended)?).into(), end: at + 1 };
    for layers in 0..layers {
        let mut rest = Rest { text, at: unit.end, layers, plain: true };
        let value = match u8::try_from(unit.value) {
            Ok(b'%') => rest.hex(2)?,
            Ok(b'\\') => rest.json()?,
            Ok(b'&') => rest.entity()?,
            _ => break,
        };
        match value {
            Some(value) => {
                unit = Unit { value, end: rest.at };
                each(unit);
            }
            None if rest.plain => break,
            None => {}
        }
    }
    Ok(unit)
}

/// What follows the first character of an escape. Its methods give `None` if it is no escape.
struct Rest<'a> {
    text: &'a [u8],
    at: usize,
    /// How many were undone on the way to that first character.
    layers: usize,
    /// Nothing that was read would differ with more layers undone.
    plain: bool,
}

impl Rest<'_> {
    #[inline]
    fn next(&mut self) -> Result<char, Ended> {
        let byte = *self.text.get(self.at).ok_or(Ended)?;
        if starts_escape(byte) {
            return self.next_escaped();
        }
        self.at += 1;
        Ok(byte.into())
    }

    fn next_escaped(&mut self) -> Result<char, Ended> {
        let Unit { value, end } = peel(self.text, self.at, self.layers, drop)?;
        (self.at, self.plain) = (end, false);
        Ok(char::from_u32(value).unwrap_or_default())
    }

    /// Takes the next character only if `wanted` makes something of it.
    fn take<T>(&mut self, wanted: impl Fn(char) -> Option<T>) -> Result<Option<T>, Ended> {
        let at = self.at;
        let taken = wanted(self.next()?);
        if taken.is_none() {
            self.at = at;
        }
        Ok(taken)
    }

    fn skip(&mut self, wanted: char) -> Result<bool, Ended> {
        Ok(self.take(|next| next.eq_ignore_ascii_case(&wanted).then_some(()))?.is_some())
    }

    fn hex(&mut self, digits: usize) -> Result<Option<u32>, Ended> {
        let mut value = 0;
        for _ in 0..digits {
            let Some(digit) = self.next()?.to_digit(16) else { return Ok(None) };
            value = value << 4 | digit;
        }
        Ok(Some(value))
    }

    fn json(&mut self) -> Result<Option<u32>, Ended> {
        Ok(Some(u32::from(match self.next()? {
            'u' => return self.unicode(),
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            same @ ('"' | '\'' | '/' | '\\') => same,
            _ => return Ok(None),
        })))
    }

    fn unicode(&mut self) -> Result<Option<u32>, Ended> {
        let first = self.hex(4)?;
        let Some(high @ 0xd800..0xdc00) = first else { return Ok(first) };
        let low = if self.skip('\\')? && self.skip('u')? { self.hex(4)? } else { None };
        let pair = [high as u16, low.unwrap_or_default() as u16];
        Ok(char::decode_utf16(pair).next().and_then(Result::ok).map(u32::from))
    }

    fn entity(&mut self) -> Result<Option<u32>, Ended> {
        if self.skip('#')? {
            return self.numeric_entity();
        }
        let mut name = [0; entities::LONGEST + 1];
        for length in 0..name.len() {
            match self.next()? {
                ';' => return Ok(entities::named(&name[..length])),
                letter if letter.is_ascii_alphanumeric() => name[length] = letter as u8,
                _ => break,
            }
        }
        Ok(None)
    }

    fn numeric_entity(&mut self) -> Result<Option<u32>, Ended> {
        let (radix, mut value) = (if self.skip('x')? { 16 } else { 10 }, None::<u32>);
        for _ in 0..MOST_DIGITS {
            let Some(digit) = self.take(|next| next.to_digit(radix))? else { break };
            value = Some(value.unwrap_or(0).saturating_mul(radix).saturating_add(digit));
        }
        // HTML reads it without its semicolon too.
        self.skip(';')?;
        Ok(value)
    }
}
