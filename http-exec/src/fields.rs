//! Cuts a JSON body down to the fields that may leave, in one pass. What is kept is copied as it was
//! written, so no number is rounded and no escape undone.

use protocol::refusal::{Code, Refusal};
use protocol::rules::fields::Selection;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use std::fmt;

pub fn project(body: &[u8], selection: &Selection) -> Result<Vec<u8>, Refusal> {
    let withheld = |why| {
        Code::BadResponse.because(format!(
            "The body is withheld: {why}. Use another capability, or ask the owner to change `fields`."
        ))
    };
    let not_json = || withheld("this capability passes only listed fields, and it is not JSON");
    let text = simdutf8::basic::from_utf8(body).map_err(|_| not_json())?;
    let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let mut out = Vec::new();
    let fits = Projection { selection, out: &mut out }.deserialize(&mut json);
    match fits.and_then(|fits| json.end().map(|()| fits)) {
        Ok(true) => Ok(out),
        Ok(false) => Err(withheld("it does not have the shape that this capability's fields name")),
        Err(_) => Err(not_json()),
    }
}

/// Gives whether the value has a shape that the selection names. If not, nothing is written.
struct Projection<'a> {
    selection: &'a Selection,
    out: &'a mut Vec<u8>,
}

impl<'de> DeserializeSeed<'de> for Projection<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<bool, D::Error> {
        if !self.selection.whole && !self.selection.scalar {
            return from.deserialize_any(self);
        }
        let value = <&RawValue>::deserialize(from)?.get();
        if !self.selection.whole && value.starts_with(['{', '[']) {
            return serde_json::Deserializer::from_str(value)
                .deserialize_any(self)
                .map_err(Error::custom);
        }
        self.out.extend_from_slice(value.as_bytes());
        Ok(true)
    }
}

macro_rules! left_out {
    ($($visit:ident($kind:ty))*) => {$(
        fn $visit<E>(self, _: $kind) -> Result<bool, E> {
            Ok(false)
        }
    )*};
}

impl<'de> Visitor<'de> for Projection<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    left_out!(visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str));

    fn visit_unit<E>(self) -> Result<bool, E> {
        self.out.extend_from_slice(b"null");
        Ok(true)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<bool, A::Error> {
        let Self { selection, out } = self;
        if selection.keys.is_empty() {
            return IgnoredAny.visit_map(map).map(|_| false);
        }
        out.push(b'{');
        while let Some(key) = map.next_key::<&RawValue>()?.map(RawValue::get) {
            let named = match key.contains('\\') {
                true => {
                    selection.keys.get(&serde_json::from_str::<String>(key).map_err(Error::custom)?)
                }
                false => selection.keys.get(key.trim_matches('"')),
            };
            let Some(selection) = named else {
                map.next_value::<IgnoredAny>()?;
                continue;
            };
            let start = out.len();
            out.extend_from_slice(key.as_bytes());
            out.push(b':');
            match map.next_value_seed(Projection { selection, out })? {
                true => out.push(b','),
                false => out.truncate(start),
            }
        }
        Ok(close(out, b'}'))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<bool, A::Error> {
        let out = self.out;
        let Some(selection) = self.selection.items.as_deref() else {
            return IgnoredAny.visit_seq(items).map(|_| false);
        };
        out.push(b'[');
        while let Some(fits) = items.next_element_seed(Projection { selection, out })? {
            // The others keep their places.
            out.extend_from_slice(if fits { b"," } else { b"null," });
        }
        Ok(close(out, b']'))
    }
}

fn close(out: &mut Vec<u8>, bracket: u8) -> bool {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use protocol::rules::fields::Fields;

    fn kept(fields: &[&str], body: &str) -> Option<String> {
        let Ok(Fields::Only { tree, .. }) = serde_json::from_value(fields.into()) else { panic!() };
        project(body.as_bytes(), &tree).ok().map(|kept| String::from_utf8(kept).unwrap())
    }

    // P5
    #[test]
    fn a_value_of_another_shape_than_its_field_names_is_left_out() {
        for (fields, body, expected) in [
            (
                &["a.b"][..],
                r#"{"a":"x","a":[{"b":1}],"a":null,"a":{"c":2}}"#,
                r#"{"a":null,"a":{}}"#,
            ),
            (&["[].a"], r#"[{"a":{"b":[]},"c":1},"x",[1]]"#, r#"[{"a":{"b":[]}},null,null]"#),
            (
                &["a[][]", "b"],
                "\u{feff} {\"a\" : [[1, 2], {}], \"\\u0062\": -0.0}",
                r#"{"a":[[1,2],null],"\u0062":-0.0}"#,
            ),
            (&["a", "a.b"], r#"{"a":{"c":1},"A":2,"\"a":3}"#, r#"{"a":{"c":1}}"#),
        ] {
            assert_eq!(kept(fields, body).unwrap(), expected);
        }
    }

    // P5
    #[test]
    fn anything_but_one_whole_document_is_withheld() {
        for body in
            [r#"{"a":1"#, r#"{"a":1}{"a":2}"#, r#"{"a":01}"#, r#""a""#, "[1]", &"[".repeat(99_999)]
        {
            assert_eq!(kept(&["a"], body), None);
        }
    }
}
