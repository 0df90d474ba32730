//! What the journal and lists say of a request, and which object a write is to.

use super::{Cleared, Plan, command};
use crate::ids::Digest;
use crate::request::Request;
use crate::text::clip;

impl Cleared<'_> {
    pub(super) fn object(&self) -> Digest {
        let object = match self.plan() {
            Plan::Http(http) => format!("{} {}", http.request.method, http.path.loosest()),
            Plan::Git(git) => format!("git {}", git.repository()),
            Plan::Command(command) => format!("run {} {}", self.capability().name, command.line),
            Plan::File { root, path, .. } => format!("file {root}/{path}"),
        };
        Digest::of(&[self.credential().name.as_str().as_bytes(), b" ", object.as_bytes()])
    }
}

impl Request {
    /// For the journal and for lists: no body, query or script.
    pub fn action(&self) -> String {
        let action = match self {
            Self::Http(http) => format!("{} {}", http.method, http.path()),
            Self::Command(command) => (command.args.iter())
                .filter(|(name, _)| *name != command::SCRIPT)
                .fold("run".into(), |line, (name, value)| {
                    format!("{line} {name}={}", clip(value, 64))
                }),
            Self::File(file) => format!("{} {}", file.action.verb(), file.path),
            Self::Git(git) => format!("git {} {}", git.action.verb(), git.repository),
        };
        if action.len() > 512 { clip(&action, 512) } else { action }
    }
}
