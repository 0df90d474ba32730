//! The built-in credential files. Each is a file of `presets/`, whose `[preset]` table describes
//! its blanks and is gone by the time that the rules are parsed.

use crate::failure::Outcome;
use crate::output::{self, Format, say};
use protocol::rules::Credential;
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::json;
use std::collections::BTreeMap;
use std::path::Path;
use toml_edit::DocumentMut;

macro_rules! files {
    ($folder:literal: $($name:literal)*) => {
        &[$(($name, include_str!(concat!("../", $folder, "/", $name, ".toml")))),*]
    };
}

/// Each preset's name and text.
type Files = &'static [(&'static str, &'static str)];

const FILES: Files = files!["presets":
    "anthropic" "aws-s3" "cloudflare" "datadog" "digitalocean" "gemini" "github" "gitlab"
    "huggingface" "jira" "linear" "linux-readonly"
    "notion" "openai" "openrouter" "sendgrid" "sentry" "slack" "stripe" "twilio" "vercel"
];

/// Copies that never change, by which `upgrade` knows what an earlier release sealed. Before a
/// released preset is changed, its file is copied to a folder for that release and listed here.
const RELEASED: &[Files] = &[files!["presets/released/0.1.0":
    "anthropic" "aws-s3" "cloudflare" "datadog" "digitalocean" "gemini" "github" "gitlab"
    "huggingface" "jira" "linear" "linux-readonly"
    "notion" "openai" "openrouter" "sendgrid" "sentry" "slack" "stripe" "twilio" "vercel"
]];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern presets
  postern presets github --set repo=acme/app
  postern presets openai > gateway.toml    to edit, and then add")]
pub struct Args {
    /// Print this preset, as TOML that `add` accepts
    name: Option<String>,
    /// Fill one of its blanks
    #[arg(long, value_name = "BLANK=VALUE", value_parser = setting, requires = "name")]
    set: Vec<(String, String)>,
    #[command(flatten)]
    format: Format,
}

/// The value of `--set`.
pub fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').ok_or("expected BLANK=VALUE, such as repo=acme/app")?;
    Ok((name.into(), value.into()))
}

pub fn run(Args { name, set, format }: Args) -> Outcome {
    if let Some(name) = name {
        let text = Preset::find(&name)?.sample(&set)?;
        return if format.json {
            output::json(&text.parse::<toml::Table>()?)
        } else {
            say(text.trim_end())
        };
    }
    let all = Preset::all()?;
    if format.json {
        let entry = |one: &Preset| json!({"name": one.name, "description": one.description()});
        return output::json(&Vec::from_iter(all.iter().map(entry)));
    }
    output::table(all.iter().map(|one| [one.name.into(), one.description().into()]))?;
    say("\n`postern presets NAME` shows one's rules, and `postern add NAME` stores it.")
}

pub fn names() -> impl Iterator<Item = &'static str> {
    FILES.iter().map(|(name, _)| *name)
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no preset named {0:?}; `postern presets` lists them")]
    Unknown(String),
    #[error("{preset} has no blank named {blank:?}; `postern presets {preset}` shows its blanks")]
    UnknownBlank { preset: &'static str, blank: String },
    #[error("{0} is set twice; give one value, or add the preset twice with --name")]
    Repeated(String),
    #[error("{preset} needs --set {blank}=VALUE: {about}")]
    Missing { preset: &'static str, blank: String, about: String },
    #[error("the value of {blank} does not fit: give {about}, in the form {example}")]
    Unfit { blank: String, about: String, example: String },
    #[error("the built-in preset {0} is damaged; reinstall Postern")]
    Damaged(&'static str),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    #[serde(skip)]
    pub name: &'static str,
    #[serde(skip)]
    pub rules: DocumentMut,
    /// What to ask the owner for.
    pub secret: String,
    /// Where a `.env` file keeps the secret.
    pub variables: Vec<String>,
    /// Where a `.env` file says that the secret is another server's.
    pub origin_variables: Vec<String>,
    pub blanks: BTreeMap<String, Blank>,
}

/// A value that stands wherever the file says `<NAME>`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Blank {
    pub about: String,
    pub example: String,
    /// Admits no quote, backslash or space, so that a value stays inside its string and its rule.
    pattern: String,
    /// Without one, the blank must be set.
    pub default: Option<String>,
    /// Where a `.env` file keeps the value.
    #[serde(default)]
    pub variables: Vec<String>,
    /// Capabilities that would reach past the value, and so go when it is set.
    #[serde(default)]
    pub drops: Vec<String>,
    /// Other placeholders, and what they hold when this blank is set, whatever was given for them.
    /// One that is no blank is empty otherwise.
    #[serde(default)]
    pub sets: BTreeMap<String, String>,
}

impl Preset {
    pub fn find(name: &str) -> Result<Self, Error> {
        let found = FILES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        Self::read(found.ok_or_else(|| Error::Unknown(name.into()))?)
    }

    pub fn read(&(name, text): &(&'static str, &str)) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct File {
            #[serde(default)]
            preset: Preset,
        }
        let (Ok(File { preset }), Ok(mut rules)) =
            (toml::from_str(text), text.parse::<DocumentMut>())
        else {
            return Err(Error::Damaged(name));
        };
        rules.remove("preset");
        Ok(Self { name, rules, ..preset })
    }

    /// `None` if the argument is a file. A preset's name is the preset even if a file has that name,
    /// so that a file in the current folder cannot pose as one.
    pub fn named_by(argument: &Path) -> Result<Option<Self>, Error> {
        match argument.to_str().filter(|word| !word.contains(['/', '.'])).map(Self::find) {
            Some(Err(_)) if argument.exists() => Ok(None),
            found => found.transpose(),
        }
    }

    pub fn all() -> Result<Vec<Self>, Error> {
        FILES.iter().map(Self::read).collect()
    }

    /// As earlier releases had them.
    pub fn released() -> Result<Vec<Self>, Error> {
        RELEASED.iter().copied().flatten().map(Self::read).collect()
    }

    pub fn description(&self) -> &str {
        self.rules.get("description").and_then(|item| item.as_str()).unwrap_or_default()
    }

    /// The origin, where it holds no blank.
    pub fn origin(&self) -> Option<&str> {
        self.rules.get("http")?.get("origin")?.as_str()
    }

    /// Whether one of the blanks in `sets` gives `name` its value.
    pub fn is_implied(&self, name: &str, sets: &[(String, String)]) -> bool {
        let mut given = sets.iter().filter_map(|(set, _)| self.blanks.get(set));
        given.any(|blank| blank.sets.contains_key(name))
    }

    pub fn render(&self, sets: &[(String, String)]) -> Result<String, Error> {
        let mut values = BTreeMap::new();
        for (name, value) in sets {
            let unknown = || Error::UnknownBlank { preset: self.name, blank: name.clone() };
            self.blanks.get(name).ok_or_else(unknown)?.check(name, value)?;
            if values.insert(name.as_str(), value.as_str()).is_some() {
                return Err(Error::Repeated(name.clone()));
            }
        }
        self.fill(&values)
    }

    /// The values are taken as they are.
    pub fn fill(&self, given: &BTreeMap<&str, &str>) -> Result<String, Error> {
        let (mut rules, mut values) = (self.rules.clone(), BTreeMap::new());
        let mut implied = BTreeMap::new();
        for (name, blank) in &self.blanks {
            if !given.contains_key(name.as_str()) {
                continue;
            }
            implied.extend(&blank.sets);
            if let Some(capabilities) = rules.get_mut("capabilities").and_then(|c| c.as_table_mut())
            {
                capabilities.retain(|name, _| !blank.drops.iter().any(|gone| gone == name));
            }
        }
        for (name, blank) in self.blanks.iter().filter(|(name, _)| !implied.contains_key(name)) {
            let missing = || Error::Missing {
                preset: self.name,
                blank: name.clone(),
                about: blank.about.clone(),
            };
            let value = given.get(name.as_str()).copied().or(blank.default.as_deref());
            values.insert(name, value.ok_or_else(missing)?);
        }
        for name in self.blanks.values().flat_map(|blank| blank.sets.keys()) {
            values.entry(name).or_default();
        }
        let mut text = rules.to_string();
        // The implied ones first, since their values may hold a blank.
        for (name, value) in implied {
            text = text.replace(&format!("<{name}>"), value);
        }
        for (name, value) in values {
            let segment = value.replace('/', "%2F").replace("**", "*");
            text = text.replace(&format!("<{name} as one segment>"), &segment);
            text = text.replace(&format!("<{name}>"), value);
        }
        Ok(text)
    }

    pub fn credential(&self, sets: &[(String, String)]) -> Outcome<Credential> {
        Ok(Credential::parse(&self.render(sets)?)?)
    }

    /// A file to read or edit: a blank that must be set holds its example, and a comment says so.
    fn sample(&self, sets: &[(String, String)]) -> Result<String, Error> {
        let mut notes = String::new();
        let mut filled = sets.to_vec();
        for (name, Blank { about, example, default, drops, .. }) in &self.blanks {
            if sets.iter().any(|(set, _)| set == name) || self.is_implied(name, sets) {
                continue;
            }
            if default.is_none() {
                notes += &format!(
                    "# Required: --set {name}=VALUE, or replace {example} with {about}.\n"
                );
                filled.push((name.clone(), example.clone()));
                continue;
            }
            notes += &format!("# Optional: --set {name}={example} names {about}.\n");
            if !drops.is_empty() {
                notes +=
                    &format!("#   That leaves out what it cannot narrow: {}.\n", drops.join(", "));
            }
        }
        if !self.secret.is_empty() {
            notes +=
                &format!("# Secret: {}. In .env: {}.\n", self.secret, self.variables.join(", "));
        }
        Ok(notes + &self.render(&filled)?)
    }
}

impl Blank {
    /// The error leaves the value out, since it may be a secret typed in the wrong place.
    pub fn check(&self, name: &str, value: &str) -> Result<(), Error> {
        let whole = Regex::new(&format!("^(?:{})$", self.pattern));
        let climbs = value.split('/').any(|segment| matches!(segment, "." | ".."));
        if whole.is_ok_and(|whole| whole.is_match(value)) && !climbs {
            return Ok(());
        }
        let (about, example) = (self.about.clone(), self.example.clone());
        Err(Error::Unfit { blank: name.into(), about, example })
    }
}
