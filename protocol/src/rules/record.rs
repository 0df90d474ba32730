//! What the journal and open cards may say of a request, and which object a write is to. Any process
//! of the user reads those, so they name the place and never the content.

use super::command::{Bound, CommandScope};
use super::{Capability, Cleared, Plan, Scope, Service};
use crate::ids::{CapabilityName, Digest};
use crate::request::{CommandRequest, GitAction, Method, Request};
use crate::text::clip;

impl Cleared<'_> {
    /// Of [`Self::lines`]: no query, header, command or push option.
    pub fn open_lines(&self) -> Vec<String> {
        let hosts = usize::from(matches!(self.credential().service, Service::Ssh(_)));
        let count = match self.plan() {
            Plan::Command(_) => 0,
            Plan::Http(_) | Plan::File { .. } => 1,
            Plan::Git(git) => match &git.request.action {
                GitAction::Push { updates, .. } => 1 + updates.len(),
                _ => 1,
            },
        };
        let mut lines = self.lines();
        lines.truncate(hosts + count);
        if let (Plan::Http(_), Some(line)) = (self.plan(), lines.first_mut()) {
            line.truncate(line.find('?').unwrap_or(line.len()));
        }
        lines
    }

    /// The same whatever the method or the capability. It tests guesses, so it stays in memory.
    pub(super) fn object(&self) -> Digest {
        self.place_as(match self.plan() {
            Plan::Http(_) => "http",
            Plan::Git(_) => "git",
            Plan::Command(_) => "run",
            Plan::File { .. } => "file",
        })
    }

    /// Whether version 0.1.0 gave this `object` to a write to the same place, made with `capability`.
    /// It hashed the method or the capability too.
    pub fn was_journaled_as(&self, object: Digest, capability: &CapabilityName) -> bool {
        use Method::*;
        match self.plan() {
            Plan::Http(_) => [Get, Head, Options, Post, Put, Patch, Delete]
                .iter()
                .any(|method| self.place_as(&method.to_string()) == object),
            Plan::Command(_) => self.place_as(&format!("run {capability}")) == object,
            Plan::Git(_) | Plan::File { .. } => self.object() == object,
        }
    }

    /// Journals hold hashes made from this, so its form must stay.
    fn place_as(&self, kind: &str) -> Digest {
        let place = match self.plan() {
            Plan::Http(http) => http.path.loosest(),
            Plan::Git(git) => git.repository().into(),
            Plan::Command(command) => command.line.clone(),
            Plan::File { root, path, .. } => format!("{root}/{path}"),
        };
        Digest::of(&[format!("{} {kind} {place}", self.credential().name).as_bytes()])
    }
}

impl Request {
    /// On one line. The request may be one that the rules refuse, or name no capability that exists.
    pub fn action(&self, capability: Option<&Capability>) -> String {
        let action = match (self, capability.map(|capability| &capability.scope)) {
            (Self::Http(http), _) => {
                // A URL in place of a path may hold a password.
                let path = http.path().split('#').next().filter(|path| path.starts_with('/'));
                format!("{} {}", http.method, path.unwrap_or("…"))
            }
            (Self::Command(request), Some(Scope::Command(scope))) => with_arguments(scope, request),
            (Self::Command(_), _) => "run".into(),
            (Self::File(file), _) => format!("{} {}", file.action.verb(), file.path),
            (Self::Git(git), _) => format!("git {} {}", git.action.verb(), git.repository),
        };
        if action.len() > 512 { clip(&action, 512) } else { action }
    }
}

/// Only the rules' own words, and numbers within their bounds.
fn with_arguments(scope: &CommandScope, request: &CommandRequest) -> String {
    let mut action = String::from("run");
    for (name, parameter) in &scope.params {
        let Some(value) = request.args.get(name.as_str()) else { continue };
        let is_open = match &parameter.bound {
            Bound::OneOf(choices) => choices.contains(value),
            Bound::Integer { min, max } => value.parse().is_ok_and(|n| (*min..=*max).contains(&n)),
            Bound::Text { .. } => false,
        };
        action += &format!(" {name}={}", if is_open { clip(value, 64) } else { "…".into() });
    }
    action
}
