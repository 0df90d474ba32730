//! Named commands: typed, bounded parameters, and quoting for the remote shell.

use super::RemoteSession;
use super::values::Flaw;
use crate::KIB;
use crate::ids::ParameterName;
use crate::refusal::{Code, Refusal};
use crate::request::CommandRequest;
use crate::text::quoted;
use regex_lite::Regex;
use serde::Deserialize;
use std::collections::BTreeMap;

/// The one argument of a script capability.
pub const SCRIPT: &str = "script";
/// Linux takes 128 KiB in one argument, which is how sshd hands a command to the shell.
const LINE_LIMIT: usize = 100 * KIB;
/// A terminal drops the rest of a longer line: past 1,024 bytes on macOS and the BSDs.
const TYPED_LINE_LIMIT: usize = 1000;

#[derive(Debug)]
pub struct CommandScope {
    pub command: Vec<String>,
    pub params: BTreeMap<ParameterName, Parameter>,
    pub stdin: bool,
    pub revision: Option<Vec<String>>,
    read_back: Option<Vec<String>>,
}

/// Each line is ready for the remote shell.
pub struct CommandPlan<'a> {
    pub line: String,
    pub stdin: &'a bytes::Bytes,
    pub revision: Option<String>,
    pub read_back: Option<String>,
    is_script: bool,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct Parameter {
    pub bound: Bound,
    pub default: Option<String>,
    pub description: Option<String>,
}

#[derive(Debug)]
pub enum Bound {
    OneOf(Vec<String>),
    Integer { min: i64, max: i64 },
    Text { pattern: String, whole: Regex, max_length: usize },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    one_of: Option<Vec<String>>,
    min: Option<i64>,
    max: Option<i64>,
    pattern: Option<String>,
    max_length: Option<usize>,
    default: Option<toml::Value>,
    description: Option<String>,
}

impl TryFrom<Written> for Parameter {
    type Error = Flaw;
    fn try_from(written: Written) -> Result<Self, Flaw> {
        let Written { one_of, min, max, pattern, max_length, default, description } = written;
        let bound = match (one_of, min, max, pattern, max_length) {
            (Some(choices), None, None, None, None) if !choices.is_empty() => Bound::OneOf(choices),
            (None, Some(min), Some(max), None, None) if min <= max => Bound::Integer { min, max },
            (None, None, None, Some(pattern), max_length) => {
                // Alone first, so that it cannot close the group that anchors it.
                let whole =
                    Regex::new(&pattern).and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")));
                let whole = whole.map_err(|_| "`pattern` is not a valid regular expression")?;
                Bound::Text {
                    pattern,
                    whole,
                    max_length: max_length.unwrap_or(256).min(LINE_LIMIT),
                }
            }
            _ => {
                return Err(
                    "a parameter has `one_of`, or `min` and `max`, or `pattern` and `max_length`",
                );
            }
        };
        let default =
            default.map(|value| value.as_str().map_or_else(|| value.to_string(), String::from));
        if default.as_ref().is_some_and(|value| bound.admit(value).is_none()) {
            return Err("`default` is outside the parameter's own bounds");
        }
        Ok(Self { bound, default, description })
    }
}

impl Bound {
    fn admit(&self, value: &str) -> Option<String> {
        match self {
            Self::OneOf(choices) => choices.iter().find(|choice| *choice == value).cloned(),
            Self::Integer { min, max } => value
                .parse()
                .ok()
                .filter(|number| (min..=max).contains(&number))
                .map(|number: i64| number.to_string()),
            Self::Text { whole, max_length, .. } => {
                let fits = value.chars().count() <= *max_length && !value.starts_with('-');
                (fits && whole.is_match(value)).then(|| value.into())
            }
        }
    }
}

impl std::fmt::Display for Bound {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::OneOf(choices) => write!(f, "one of {}", choices.join(", ")),
            Self::Integer { min, max } => write!(f, "an integer from {min} to {max}"),
            Self::Text { pattern, max_length, .. } => {
                write!(
                    f,
                    "text that matches {pattern}, of at most {max_length} characters, not starting with `-`"
                )
            }
        }
    }
}

impl CommandScope {
    pub(super) fn new(
        command: Vec<String>,
        params: BTreeMap<ParameterName, Parameter>,
        stdin: bool,
        revision: Option<Vec<String>>,
        read_back: Option<Vec<String>>,
    ) -> Result<Self, String> {
        let mut used = Vec::new();
        for words in [Some(&command), revision.as_ref(), read_back.as_ref()].into_iter().flatten() {
            if words.is_empty() || words.iter().any(|word| word.contains('\0')) {
                return Err("a command is a list of at least one word, with no NUL".into());
            }
            for (index, word) in words.iter().enumerate() {
                for name in pieces(word, &params).filter_map(|(_, name)| name) {
                    match params.get(&name).map(|parameter| &parameter.bound) {
                        None => return Err(format!("{{{name}}} needs a `params.{name}`")),
                        Some(Bound::Text { .. }) if index == 0 => {
                            return Err(format!(
                                "{{{name}}} names the program, so it needs `one_of`"
                            ));
                        }
                        Some(_) => used.push(name),
                    }
                }
            }
        }
        if let Some(name) = params.keys().find(|name| !used.contains(name)) {
            return Err(format!("no word holds {{{name}}}, so `params.{name}` would be ignored"));
        }
        Ok(Self { command, params, stdin, revision, read_back })
    }

    pub(super) fn clear<'a>(
        &self,
        request: &'a CommandRequest,
    ) -> Result<CommandPlan<'a>, Refusal> {
        check_stdin(self.stdin, request)?;
        let known = |name: &str| self.params.keys().any(|known| known.as_str() == name);
        if let Some(name) = request.args.keys().find(|name| !known(name)) {
            return Err(Code::InvalidRequest.because(format!(
                "There is no parameter {}. Call list_capabilities.",
                quoted(name)
            )));
        }
        let mut values = BTreeMap::new();
        for (name, Parameter { bound, default, .. }) in &self.params {
            let given =
                (request.args.get(name.as_str()).or(default.as_ref())).ok_or_else(|| {
                    Code::InvalidRequest.because(format!("Give {name} in `args`: {bound}."))
                })?;
            let value = bound
                .admit(given)
                .ok_or_else(|| Code::NotAllowed.because(format!("takes as {name} {bound}.")))?;
            // csh ends a quoted word at a line break.
            if value.contains(char::is_control) {
                return Err(Code::NotAllowed.because(format!(
                    "takes no control character in {name}: some login shells would misread it."
                )));
            }
            values.insert(name, value);
        }
        let line = |words: &Vec<String>| {
            let fill = |word: &String| {
                String::from_iter(pieces(word, &self.params).flat_map(|(text, name)| {
                    [text, name.and_then(|name| values.get(&name)).map_or("", String::as_str)]
                }))
            };
            bounded(Vec::from_iter(words.iter().map(|word| quote(&fill(word)))).join(" "))
        };
        Ok(CommandPlan {
            line: line(&self.command)?,
            stdin: &request.stdin,
            revision: self.revision.as_ref().map(line).transpose()?,
            read_back: self.read_back.as_ref().map(line).transpose()?,
            is_script: false,
        })
    }
}

/// A script goes to the login shell as it is, and the owner sees all of it.
pub(super) fn clear_script(
    stdin: bool,
    request: &CommandRequest,
) -> Result<CommandPlan<'_>, Refusal> {
    check_stdin(stdin, request)?;
    let alone = request.args.get(SCRIPT).filter(|_| request.args.len() == 1);
    let script = alone.filter(|script| !script.contains('\0')).ok_or_else(|| {
        Code::InvalidRequest.because("Give `args` as {\"script\": \"…\"}, with no NUL in it.")
    })?;
    Ok(CommandPlan {
        line: bounded(script.clone())?,
        stdin: &request.stdin,
        revision: None,
        read_back: None,
        is_script: true,
    })
}

impl CommandPlan<'_> {
    /// Applies the capability's `sudo` and `tty`.
    pub fn within(mut self, session: &RemoteSession) -> Result<Self, Refusal> {
        let typeable = |line: &[u8]| {
            let plain = |byte: &u8| !byte.is_ascii_control() || b"\t\r".contains(byte);
            line.len() <= TYPED_LINE_LIMIT && line.iter().all(plain)
        };
        if session.tty && !self.stdin.split(|byte| *byte == b'\n').all(typeable) {
            return Err(Code::NotAllowed.because(
                "runs in a terminal, which would change stdin that has a control character or a \
                 line past 1,000 bytes. Leave those out.",
            ));
        }
        if session.sudo && self.is_script {
            self.line = bounded(format!("sudo sh -c {}", quote(&self.line)))?;
        } else if session.sudo && !starts_with_sudo(&self.line) {
            self.line.insert_str(0, "sudo ");
        }
        Ok(self)
    }
}

pub fn starts_with_sudo(line: &str) -> bool {
    line.split_once(' ').is_some_and(|(program, _)| program.rsplit('/').next() == Some("sudo"))
}

fn check_stdin(allowed: bool, request: &CommandRequest) -> Result<(), Refusal> {
    if allowed || request.stdin.is_empty() {
        return Ok(());
    }
    Err(Code::NotAllowed.because("takes no stdin. Leave it out."))
}

fn bounded(line: String) -> Result<String, Refusal> {
    if line.len() > LINE_LIMIT {
        return Err(
            Code::TooLarge.because("The command is past 100 KiB. Shorten it, or use stdin.")
        );
    }
    Ok(line)
}

/// Literal text, each piece with the `{parameter}` that follows it. Other braces are literal, so
/// `{print $1}` needs no escape. Nor do `${HOME}`, `%{http_code}`, `{{end}}` and `a{3}`, unless a
/// parameter has that name.
fn pieces<'a>(
    word: &'a str,
    params: &BTreeMap<ParameterName, Parameter>,
) -> impl Iterator<Item = (&'a str, Option<ParameterName>)> {
    let meant = |(text, name): &(&str, ParameterName)| {
        let foreign = text.ends_with(['$', '%', '@', '{']) || name.as_str().parse::<u32>().is_ok();
        !foreign || params.contains_key(name)
    };
    word.split_inclusive('}').map(move |piece| {
        piece
            .strip_suffix('}')
            .and_then(|open| open.rsplit_once('{'))
            .and_then(|(text, name)| Some((text, name.parse().ok()?)))
            .filter(meant)
            .map_or((piece, None), |(text, name)| (text, Some(name)))
    })
}

/// One word, for sh, bash, zsh, fish and csh alike. Inside single quotes fish reads `\` and csh reads
/// `!`, so those stand outside, escaped, as `'` does.
pub fn quote(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./:,@+".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return word.into();
    }
    let mut line = String::from("'");
    for c in word.chars() {
        match c {
            '\'' | '\\' | '!' => line.extend(['\'', '\\', c, '\'']),
            _ => line.push(c),
        }
    }
    line + "'"
}
