//! Which preset a credential came from, and with which blanks. The vault records neither, so both are
//! worked out from the rules, and proved by making the same rules again.

use crate::draft::Draft;
use crate::failure::{Failure, Outcome};
use crate::presets::Preset;
use protocol::rules::Credential;
use std::collections::BTreeMap;
use toml::{Table, Value};
use toml_edit::{DocumentMut, Item};

/// A preset's name or description is enough, or that of three capabilities.
const RESEMBLES: usize = 3;

pub enum Standing {
    /// The rules are the owner's own, or a preset as it is now.
    Current,
    /// An earlier preset, untouched, and what it is now.
    Behind(Box<Preset>, Credential),
    /// The same, but the preset no longer takes those blanks.
    Stuck(&'static str, Failure),
    Edited(&'static str),
}

/// Every preset that there is or was.
pub struct Lineage(Vec<Preset>);

impl Lineage {
    pub fn new() -> Outcome<Self> {
        Ok(Self(Preset::all()?.into_iter().chain(Preset::released()?).collect()))
    }

    pub fn standing(&self, sealed: &Credential) -> Outcome<Standing> {
        let alike = self.0.iter().filter(|preset| resemblance(preset, sealed) >= RESEMBLES);
        let Some(closest) = alike.clone().max_by_key(|preset| resemblance(preset, sealed)) else {
            return Ok(Standing::Current);
        };
        for preset in alike {
            let Some(sets) = blanks_of(preset, sealed) else { continue };
            let now = Preset::find(preset.name)?;
            return Ok(match renewed(&now, &sets, sealed) {
                Ok(rules) if same(&rules, sealed) => Standing::Current,
                Ok(rules) => Standing::Behind(now.into(), rules),
                Err(cause) => Standing::Stuck(now.name, cause),
            });
        }
        Ok(Standing::Edited(closest.name))
    }
}

/// Only to say where edited rules came from. Nothing is replaced on this evidence.
fn resemblance(preset: &Preset, sealed: &Credential) -> usize {
    let described = |name: &str| preset.rules.get("capabilities")?.get(name)?.get("description");
    let shared = sealed.capabilities.iter().filter(|capability| {
        described(capability.name.as_str()).and_then(Item::as_str) == Some(&capability.description)
    });
    let named = usize::from(preset.name == sealed.name.as_str());
    shared.count() + RESEMBLES * (named + usize::from(preset.description() == sealed.description))
}

/// The fewest `--set`s with which `preset` gives these rules, if any do.
fn blanks_of(preset: &Preset, sealed: &Credential) -> Option<Vec<(String, String)>> {
    let found = Value::Table(presets_part(&sealed.source)?);
    choices(preset).into_iter().find_map(|choice| {
        let marks = Vec::from_iter(choice.iter().map(|name| format!("<{name}>")));
        let marked = choice.iter().copied().zip(marks.iter().map(String::as_str));
        let marked = Value::Table(presets_part(&preset.fill(&BTreeMap::from_iter(marked)).ok()?)?);
        let mut sets = Vec::new();
        for (name, mark) in choice.into_iter().zip(&marks) {
            // One that stands only in `[ssh]` is of no account.
            let value = value_at(mark, &marked, &found).unwrap_or(&preset.blanks[name].example);
            sets.push((name.into(), value.replace("%2F", "/")));
        }
        same(&preset.credential(&sets).ok()?, sealed).then_some(sets)
    })
}

/// Every set of blanks, the smallest first.
pub(super) fn choices(preset: &Preset) -> Vec<Vec<&str>> {
    let mut choices = vec![Vec::new()];
    for name in preset.blanks.keys() {
        for without in choices.clone() {
            choices.push([without, vec![name.as_str()]].concat());
        }
    }
    choices.sort_by_key(Vec::len);
    choices
}

/// What `found` has in the first place where `marked` has `mark`, and all around it agrees.
fn value_at<'a>(mark: &str, marked: &Value, found: &'a Value) -> Option<&'a str> {
    match (marked, found) {
        (Value::String(marked), Value::String(found)) => {
            let (before, after) = marked.split_once(mark)?;
            found.strip_prefix(before)?.strip_suffix(after)
        }
        (Value::Array(marked), Value::Array(found)) => {
            marked.iter().zip(found).find_map(|(marked, found)| value_at(mark, marked, found))
        }
        (Value::Table(marked), Value::Table(found)) => {
            marked.iter().find_map(|(key, marked)| value_at(mark, marked, found.get(key)?))
        }
        _ => None,
    }
}

/// Layout and comments aside. The order of capabilities counts, since the first that fits reads a
/// write's revision.
fn same(one: &Credential, other: &Credential) -> bool {
    let [names, others] = [one, other].map(|it| it.capabilities.iter().map(|each| &each.name));
    names.eq(others) && presets_part(&one.source) == presets_part(&other.source)
}

/// The name is the owner's, and so is the way to an SSH host. An upgrade keeps both.
fn presets_part(source: &str) -> Option<Table> {
    let mut rules: Table = source.parse().ok()?;
    rules.retain(|key, _| !matches!(key, "name" | "ssh"));
    Some(rules)
}

fn renewed(preset: &Preset, sets: &[(String, String)], sealed: &Credential) -> Outcome<Credential> {
    let mut draft = Draft::preset(&preset.render(sets)?)?;
    draft.rename(&sealed.name);
    if let Some(mut ssh) = sealed.source.parse::<DocumentMut>()?.remove("ssh") {
        if let Some(table) = ssh.as_table_mut() {
            table.set_position(draft.document.get("ssh").and_then(|it| it.as_table()?.position()));
        }
        draft.document["ssh"] = ssh;
    }
    draft.rules()
}
