//! `ask_if`: what in a JSON body makes a read need the owner's approval.

use super::parameters::{as_read, part_names};
use super::paths::glob;
use super::values::Flaw;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::fmt;

/// Such as `tools[].type=mcp`, or `mcp_servers` for any value but an empty one.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Condition {
    text: String,
    keys: Vec<String>,
    value: Option<String>,
}

impl TryFrom<String> for Condition {
    type Error = Flaw;

    fn try_from(text: String) -> Result<Self, Flaw> {
        let (field, value) = match text.split_once('=') {
            Some((field, value)) => (field, Some(folded(value))),
            None => (&*text, None),
        };
        let steps = field.trim().trim_start_matches("[].").split('.');
        let keys =
            Vec::from_iter(steps.map(|step| folded(step.strip_suffix("[]").unwrap_or(step))));
        if keys.len() > 32 || keys.iter().any(|key| key.is_empty() || key.contains(['[', ']'])) {
            return Err("`ask_if` names a field, and may give a value, as in \"tools[].type=mcp\"");
        }
        Ok(Self { text, keys, value })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Condition {
    /// True also for a body that we cannot read, since the server might. `kind` is its content type.
    pub(super) fn may_hold(&self, kind: &str, body: &[u8]) -> bool {
        if body.is_empty() {
            return false;
        }
        if kind.starts_with("multipart/") && body.starts_with(b"--") {
            return part_names(body).iter().any(|name| self.is_named_by(name));
        }
        serde_json::from_slice(body).and_then(|json| self.holds(json, &self.keys)).unwrap_or(true)
    }

    /// Whether a part of this name, such as `tools[0][type]`, could be the field.
    fn is_named_by(&self, part: &str) -> bool {
        let part = part.replace('.', "[");
        let begins = self.keys.first().is_some_and(|key| glob(key, &as_read(&part)));
        begins && (self.keys.len() == 1 || part.contains('['))
    }

    /// An array stands for each of its items, at every step.
    fn holds(&self, json: &RawValue, keys: &[String]) -> serde_json::Result<bool> {
        let items = match json.get().starts_with('[') {
            true => serde_json::from_str(json.get())?,
            false => vec![json],
        };
        for item in items {
            let found = match keys.split_first() {
                Some((key, deeper)) => self.holds_in_member(item, key, deeper)?,
                None => self.is_met_by(item)?,
            };
            if found {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn holds_in_member(
        &self,
        json: &RawValue,
        key: &str,
        deeper: &[String],
    ) -> serde_json::Result<bool> {
        if !json.get().starts_with('{') {
            return Ok(false);
        }
        for (name, value) in
            serde_json::Deserializer::from_str(json.get()).deserialize_map(Members)?
        {
            if glob(key, &folded(&name)) && self.holds(value, deeper)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn is_met_by(&self, json: &RawValue) -> serde_json::Result<bool> {
        Ok(match (&self.value, json.get()) {
            (None, text) => text != "null",
            (Some(wanted), text) if text.starts_with('"') => {
                glob(wanted, &folded(&serde_json::from_str::<String>(text)?))
            }
            (Some(wanted), text) => glob(wanted, text),
        })
    }
}

/// As a server that ignores case would have it.
fn folded(text: &str) -> String {
    text.trim().to_uppercase().to_lowercase()
}

/// Keeps a name that comes twice, since servers differ on which of the two counts.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
