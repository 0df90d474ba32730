//! From one key in a `.env` file to its credential, or to the reason why it is left out.

use super::placeholder;
use crate::failure::Failure;
use crate::import::dotenv::{Dotenv, Variable};
use crate::presets::{Blank, Preset};
use protocol::ids::CredentialName;
use protocol::messages::owner::{Put, SecretFlaw, Supply, check_secret, is_in_curly_quotes};
use protocol::rules::Credential;
use protocol::secret::Secret;

pub struct Key<'a> {
    pub variable: &'a Variable<'a>,
    /// Every line that gives its name a value.
    lines: Vec<&'a Variable<'a>>,
    preset: &'a Preset,
    file: &'a Dotenv<'a>,
}

/// Names lines and variables, and never quotes a value.
#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("it is empty, or a placeholder")]
    Placeholder,
    #[error("it is a temporary AWS key, which would soon expire; use a long-term one")]
    Temporary,
    #[error("it only stands for a secret; use `postern add --secret-file`")]
    Reference,
    #[error(
        "it is a reference to a password manager; run `postern add {0} --secret-file <(op read …)`"
    )]
    Managed(&'static str),
    #[error("its line is not one NAME=VALUE; write it so")]
    Malformed,
    #[error("the value on line {0} is in curly quotes; remove them")]
    Curly(usize),
    #[error("the value on line {0} ends with `;`; remove that")]
    Semicolon(usize),
    #[error("it {0}")]
    Secret(SecretFlaw),
    #[error("{0} is in the vault already; `postern rotate {0}` gives it a new secret")]
    Taken(CredentialName),
    #[error(
        "tools differ on how to read the value on line {line}, which has {}; put the value itself in single quotes",
        spoken(*.character)
    )]
    Ambiguous { line: usize, character: char },
    #[error("lines {0} and {1} give one name two values; put # before one of them")]
    TwoValues(usize, usize),
    #[error("line {0} may set {1}, but is not one NAME=VALUE; mend it, or put # before it")]
    Unread(usize, String),
    #[error("it needs {0} too; add that")]
    Lacks(String),
    #[error("line {0}, which it needs, holds a placeholder; fill it in")]
    Unfilled(usize),
    #[error("on line {0}, {1}")]
    Unfit(usize, crate::presets::Error),
    #[error("{0} aims it at another server; edit `postern presets {1}`, and add that")]
    Elsewhere(String, &'static str),
    #[error("{0}")]
    Rules(Failure),
}

impl<'a> Key<'a> {
    /// Of several names for one preset's secret, the first is taken.
    pub fn among(found: &[&'a Variable], preset: &'a Preset, file: &'a Dotenv) -> Option<Self> {
        let variable = *found.first()?;
        let lines = Vec::from_iter(found.iter().copied().filter(|one| one.is(variable.name)));
        Some(Self { variable, lines, preset, file })
    }

    pub fn credential(&self, taken: &[CredentialName]) -> Result<Put, Flaw> {
        if self.is_temporary() {
            return Err(Flaw::Temporary);
        }
        self.check_skipped_lines()?;
        if self.variable.text.contains("op://") {
            return Err(Flaw::Managed(self.preset.name));
        }
        if is_reference(self.variable.text) {
            return Err(Flaw::Reference);
        }
        let secret = one_value(self.variable, self.lines.iter().copied())?;
        let rules = self.rules();
        let origins = match &rules {
            Ok(rules) => Vec::from_iter(rules.endpoints().map(|to| to.origin.as_str())),
            Err(_) => Vec::from_iter(self.preset.origin()),
        };
        let mut aims = named(self.file, &self.preset.origin_variables);
        // An origin with a blank in it says nothing until that is filled.
        let is_known = rules.is_ok() || origins.iter().all(|origin| !origin.contains('<'));
        if let Some(aim) = aims.find(|aim| is_known && !aim.is_empty() && !is_among(&origins, aim))
        {
            return Err(Flaw::Elsewhere(aim.name.into(), self.preset.name));
        }
        let rules = rules?;
        check_secret(&rules, secret.as_bytes()).map_err(Flaw::Secret)?;
        if taken.contains(&rules.name) {
            return Err(Flaw::Taken(rules.name.clone()));
        }
        let supply = Supply::given(Secret::new(secret.as_bytes()));
        Ok(Put { rules, supply, further: Default::default(), replace: false })
    }

    fn rules(&self) -> Result<Credential, Flaw> {
        let mut sets = Vec::new();
        for (name, blank) in &self.preset.blanks {
            sets.extend(self.fill(name, blank)?.map(|value| (name.clone(), value.into())));
        }
        for (name, blank) in self.preset.blanks.iter().filter(|(_, blank)| blank.default.is_none())
        {
            let is_set =
                sets.iter().any(|(set, _)| set == name) || self.preset.is_implied(name, &sets);
            if let (false, Some(missing)) = (is_set, blank.variables.first()) {
                return Err(Flaw::Lacks(missing.clone()));
            }
        }
        self.preset.credential(&sets).map_err(Flaw::Rules)
    }

    fn is_temporary(&self) -> bool {
        let is_token = |one: &Variable| one.is("AWS_SESSION_TOKEN") || one.is("AWS_SECURITY_TOKEN");
        self.variable.is("AWS_SECRET_ACCESS_KEY")
            && self.file.variables.iter().any(|one| {
                one.is("AWS_ACCESS_KEY_ID") && one.text.starts_with("ASIA")
                    || is_token(one) && !placeholder::for_secret(one.text)
            })
    }

    /// A line that we cannot read may hold a newer key, or aim this one at another server.
    fn check_skipped_lines(&self) -> Result<(), Flaw> {
        let blanks = self.preset.blanks.values().flat_map(|blank| &blank.variables);
        let others = blanks.chain(&self.preset.origin_variables).map(String::as_str);
        for name in others.chain([self.variable.name]) {
            if let Some(skipped) = self.file.skipped.iter().find(|line| line.may_set(name)) {
                return Err(Flaw::Unread(skipped.line, name.into()));
            }
        }
        Ok(())
    }

    /// `None` if the file does not set it.
    fn fill(&self, name: &str, blank: &'a Blank) -> Result<Option<&'a str>, Flaw> {
        let mut found = named(self.file, &blank.variables).filter(|one| !one.is_empty());
        let Some(given) = found.next() else { return Ok(None) };
        if placeholder::for_blank(given.text) {
            return Err(Flaw::Unfilled(given.line));
        }
        let value = one_value(given, found.filter(|other| other.is(given.name)))?;
        let value = value.trim_start_matches("https://").trim_end_matches('/');
        blank.check(name, value).map_err(|unfit| Flaw::Unfit(given.line, unfit))?;
        Ok(Some(value))
    }
}

fn spoken(character: char) -> String {
    match character {
        ' ' => "a space".into(),
        '\t' => "a tab".into(),
        '`' => "a backquote".into(),
        _ => format!("`{character}`"),
    }
}

/// Whether it only says where a secret is kept.
pub fn is_reference(text: &str) -> bool {
    text.contains("://") || text.starts_with("encrypted:")
}

/// In the order of `names`.
pub fn named<'a>(file: &'a Dotenv, names: &'a [String]) -> impl Iterator<Item = &'a Variable<'a>> {
    names.iter().flat_map(|name| file.variables.iter().filter(|one| one.is(name)))
}

/// Tools differ on which of one name's two values counts, so we take neither.
fn one_value<'a>(
    first: &Variable<'a>,
    mut others: impl Iterator<Item = &'a Variable<'a>>,
) -> Result<&'a str, Flaw> {
    let (value, line) = (first.text, first.line);
    if is_in_curly_quotes(value) {
        return Err(Flaw::Curly(line));
    }
    if first.ends_in_semicolon() {
        return Err(Flaw::Semicolon(line));
    }
    if let Some(character) = first.disputed() {
        return Err(Flaw::Ambiguous { line, character });
    }
    match others.find(|other| other.value() != Some(value)) {
        Some(other) => Err(Flaw::TwoValues(line, other.line)),
        None => Ok(value),
    }
}

/// `aim` is a URL or a bare host.
fn is_among(origins: &[&str], aim: &Variable) -> bool {
    let host =
        |url: &str| url.trim_start_matches("https://").split('/').next().map(str::to_lowercase);
    aim.value().is_some_and(|aim| origins.iter().any(|origin| host(origin) == host(aim)))
}
