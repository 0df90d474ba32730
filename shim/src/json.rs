//! JSON handled as text, so that numbers and the order of keys stay exactly as they were written.

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde::{Serialize, Serializer};
use serde_json::{ser::Formatter, value::RawValue};
use std::{borrow::Cow, fmt, io};

pub const DEPTH_LIMIT: usize = 128;

/// Where a byte stands in a JSON text.
#[derive(Default)]
pub struct Place {
    pub depth: usize,
    pub in_string: bool,
    escaped: bool,
}

impl Place {
    pub fn pass(&mut self, byte: u8) {
        match (self.in_string, byte) {
            _ if self.escaped => self.escaped = false,
            (_, b'"') => self.in_string = !self.in_string,
            (true, b'\\') => self.escaped = true,
            (false, b'{' | b'[') => self.depth += 1,
            (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }
}

pub fn too_deep(json: &str) -> bool {
    let mut place = Place::default();
    json.bytes().any(|byte| {
        place.pass(byte);
        place.depth > DEPTH_LIMIT
    })
}

/// Valid JSON, which [`write`] copies as it is. A `RawValue` would be parsed once more to make it.
pub struct Verbatim<'a>(Cow<'a, [u8]>);

impl Serialize for Verbatim<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&self.0)
    }
}

struct BytesAsTheyAre;

impl Formatter for BytesAsTheyAre {
    fn write_byte_array<W: ?Sized + io::Write>(
        &mut self,
        to: &mut W,
        json: &[u8],
    ) -> io::Result<()> {
        to.write_all(json)
    }
}

/// serde writes whole characters. Outside ASCII, std's check of a large text takes many times as long.
struct Text(String);

impl io::Write for Text {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        self.0 += simdutf8::basic::from_utf8(piece).map_err(|_| io::ErrorKind::InvalidData)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Compact JSON, for a value whose only bytes are [`Verbatim`]. `size` is a guess at its length.
pub fn write(value: &impl Serialize, size: usize) -> Option<String> {
    let mut json = Text(String::with_capacity(size));
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut json, BytesAsTheyAre)).ok()?;
    Some(json.0)
}

/// `text` without the space between its tokens, if it is JSON that a client could parse.
pub fn compact(text: &str) -> Option<Verbatim<'_>> {
    serde_json::from_str::<IgnoredAny>(text).ok()?;
    let bytes = text.as_bytes().trim_ascii();
    // These searches cost far less than a walk, and most large bodies are compact already.
    if bytes.len() > 256 * protocol::KIB
        && memchr::memchr3(b'\n', b'\r', b'\t', bytes).is_none()
        && memchr::memmem::find(bytes, b"\": ").is_none()
        && looks_shallow(bytes)
    {
        return Some(Verbatim(bytes.into()));
    }
    let (mut place, mut deepest, mut kept) = (Place::default(), 0, bytes.to_vec());
    kept.retain(|&byte| {
        place.pass(byte);
        deepest = deepest.max(place.depth);
        place.in_string || byte > b' '
    });
    (deepest <= DEPTH_LIMIT).then(|| Verbatim(kept.into()))
}

/// A guess: it counts brackets a block at a time, those in strings too. A server that misleads it
/// gains only that a client cannot parse this one answer.
fn looks_shallow(json: &[u8]) -> bool {
    let mut depth = 0;
    json.chunks(128).all(|block| {
        // `| 32` makes a square bracket a curly one.
        let count =
            |curly| usize::from(block.iter().map(|byte| u8::from(byte | 32 == curly)).sum::<u8>());
        let most = depth + count(b'{');
        depth = most.saturating_sub(count(b'}'));
        most <= DEPTH_LIMIT
    })
}

/// `text` as a JSON string. On a large body this takes under half the time of serde's escaper.
pub fn string(text: &str) -> Verbatim<'static> {
    Verbatim(json_escape_simd::escape(text).into_bytes().into())
}

/// An object's members in their order, repeats included.
pub struct Members<'a>(pub Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compacting_keeps_numbers_order_and_the_space_in_strings() {
        let loose = "{\r\n\t\"b\": [1.10, 1e999, 12345678901234567890123], \"a\": \" \\\\\", \"c\": \"\\\" ]\"}\n";
        let tight = r#"{"b":[1.10,1e999,12345678901234567890123],"a":" \\","c":"\" ]"}"#;
        assert_eq!(write(&compact(loose), 0).unwrap(), tight);
        assert!(compact("{\"a\":").is_none());
    }

    #[test]
    fn plain_nesting_meets_the_same_limit_in_a_large_document() {
        let nested = |depth| {
            format!("{}\"{}\"{}", "[".repeat(depth), "x".repeat(protocol::MIB), "]".repeat(depth))
        };
        assert!(compact(&nested(DEPTH_LIMIT)).is_some());
        assert!(compact(&nested(DEPTH_LIMIT + 1)).is_none());
    }
}
