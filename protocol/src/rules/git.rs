//! git capabilities: which repositories may be fetched or pushed, and which refs.

use super::Effect;
use super::http::Endpoint;
use super::paths::{glob, matches};
use super::values::Flaw;
use crate::refusal::{Code, Refusal};
use crate::request::{GitAction, GitRequest, RefUpdate};
use crate::text::quoted;
use crate::{KIB, MARKER};
use serde::Deserialize;

/// For all the options of a push, so that each fits in one packet.
const OPTIONS_LIMIT: usize = 60 * KIB;

#[derive(Debug)]
pub struct GitScope {
    /// Absent for SSH.
    pub endpoint: Option<Endpoint>,
    pub repositories: Vec<Repository>,
    /// Absent for all refs.
    pub refs: Option<Vec<RefPattern>>,
}

pub struct GitPlan<'a> {
    pub scope: &'a GitScope,
    pub request: &'a GitRequest,
}

/// Such as `org/repo`, `org/*` or `/srv/git/app`, with or without `.git`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Repository(String);

/// Such as `refs/heads/agent/*`, in which `*` is any run of characters.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct RefPattern(String);

impl TryFrom<String> for Repository {
    type Error = Flaw;
    fn try_from(text: String) -> Result<Self, Flaw> {
        let valid = is_repository(&text.replace('*', "x"));
        valid.then_some(Self(text)).ok_or("a repository reads like \"org/repo\" or \"org/*\"")
    }
}

impl Repository {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// What all the names that it covers start with, and whether a `*` follows that.
    pub fn start(&self) -> (&str, bool) {
        self.0.split_once('*').map_or((stem(&self.0), false), |(start, _)| (start, true))
    }
}

impl TryFrom<String> for RefPattern {
    type Error = Flaw;
    fn try_from(text: String) -> Result<Self, Flaw> {
        let valid = is_ref(&text.replace('*', "x"));
        valid.then_some(Self(text)).ok_or("a ref pattern reads like \"refs/heads/agent/*\"")
    }
}

impl RefPattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl GitScope {
    /// Whether it names the repository, for that direction.
    pub fn covers(&self, effect: Effect, request: &GitRequest) -> bool {
        let parts = |name| Vec::from_iter(stem(name).split('/'));
        request.action.effect() == effect
            && is_repository(&request.repository)
            && self
                .repositories
                .iter()
                .any(|named| matches(&parts(&named.0), &parts(&request.repository)))
    }

    pub(super) fn clear<'a>(
        &'a self,
        effect: Effect,
        request: &'a GitRequest,
    ) -> Result<GitPlan<'a>, Refusal> {
        if !self.covers(effect, request) {
            return Err(Code::NotAllowed
                .because("does not cover that repository. Only the owner can change that."));
        }
        if let GitAction::Push { updates, features, options, shallow } = &request.action {
            let word = |feature: &String| {
                feature.len() <= 256 && feature.bytes().all(|byte| byte.is_ascii_graphic())
            };
            if !(1..=10_000).contains(&updates.len())
                || features.len() > 32
                || !features.iter().all(word)
            {
                return Err(Code::InvalidRequest
                    .because("A push changes 1 to 10,000 refs, with git's usual features."));
            }
            if shallow.len() > 10_000 || !shallow.iter().all(|commit| is_commit(commit)) {
                return Err(Code::InvalidRequest.because(
                    "The shallow clone's boundary is malformed or past 10,000 commits. \
                     Run `git fetch --unshallow` first.",
                ));
            }
            updates.iter().try_for_each(|update| self.check_update(update))?;
            check_options(options)?;
        }
        Ok(GitPlan { scope: self, request })
    }

    fn check_update(&self, RefUpdate { old, new, name }: &RefUpdate) -> Result<(), Refusal> {
        if !is_commit(old) || !is_commit(new) || !is_ref(name) {
            return Err(Code::InvalidRequest
                .because(format!("The update of {} is malformed.", quoted(name))));
        }
        match &self.refs {
            Some(refs) if !refs.iter().any(|pattern| glob(&pattern.0, name)) => {
                let refs = Vec::from_iter(refs.iter().map(RefPattern::as_str)).join(", ");
                Err(Code::NotAllowed
                    .because(format!("may not push {}. It allows {refs}.", quoted(name))))
            }
            _ => Ok(()),
        }
    }
}

impl GitPlan<'_> {
    /// Without `.git`.
    pub fn repository(&self) -> &str {
        stem(&self.request.repository)
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let GitRequest { repository, action, .. } = self.request;
        let origin = self.scope.endpoint.as_ref().map(|to| format!("{}/", to.origin.as_str()));
        let mut lines =
            vec![format!("git {} {}{repository}", action.verb(), origin.unwrap_or_default())];
        if let GitAction::Push { updates, options, shallow, .. } = action {
            let absent = |id: &str| id.bytes().all(|byte| byte == b'0');
            lines.extend(updates.iter().map(|RefUpdate { old, new, name }| {
                let change = if absent(new) {
                    "DELETE"
                } else if absent(old) {
                    "create"
                } else {
                    "update"
                };
                format!("{change} {name} {old} -> {new}")
            }));
            lines.extend(options.iter().map(|option| format!("option {option}")));
            lines.extend(shallow.iter().map(|commit| format!("without history before {commit}")));
        }
        lines
    }
}

impl GitAction {
    /// Of the capabilities that can serve it.
    pub fn effect(&self) -> Effect {
        match self {
            Self::AdvertiseFetch | Self::Fetch(_) => Effect::Read,
            Self::AdvertisePush | Self::Push { .. } => Effect::Write,
        }
    }

    pub(super) fn verb(&self) -> &'static str {
        match self {
            Self::AdvertiseFetch | Self::AdvertisePush => "list refs of",
            Self::Fetch(_) => "fetch",
            Self::Push { .. } => "push",
        }
    }
}

fn check_options(options: &[String]) -> Result<(), Refusal> {
    let flaw = if options.len() > 100 || options.concat().len() > OPTIONS_LIMIT {
        "A push takes up to 100 options, of 60 KiB in all. Send fewer."
    } else if options.iter().any(|option| option.contains(['\0', '\n'])) {
        "A push option is one line of text. Remove its line break or NUL."
    } else if options.iter().any(|option| option.contains(MARKER)) {
        "A push option holds Postern's marker, which would replace a real value. Leave it out."
    } else {
        return Ok(());
    };
    Err(Code::InvalidRequest.because(flaw))
}

fn is_commit(id: &str) -> bool {
    matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn stem(repository: &str) -> &str {
    repository.strip_suffix(".git").unwrap_or(repository)
}

fn is_repository(name: &str) -> bool {
    let part = |part: &str| {
        !part.trim_matches('.').is_empty()
            && !part.starts_with('-')
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-~+".contains(&byte))
    };
    name.len() <= 1024 && name.strip_prefix('/').unwrap_or(name).split('/').all(part)
}

fn is_ref(name: &str) -> bool {
    name.len() <= 1024
        && name.starts_with("refs/")
        && !name.contains("..")
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
}
