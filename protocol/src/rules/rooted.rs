//! Files under a capability's root. Symbolic links are the executor's to check.

use super::Effect;
use super::values::Flaw;
use crate::refusal::{Code, Refusal};
use crate::request::{FileAction, FileRequest};
use serde::Deserialize;

/// An absolute path on the server, with no `/` at the end.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Root(String);

impl TryFrom<String> for Root {
    type Error = Flaw;
    fn try_from(text: String) -> Result<Self, Flaw> {
        if !text.starts_with('/') || text.contains(char::is_control) {
            return Err("`root` is an absolute path");
        }
        Ok(Self(text.trim_end_matches('/').into()))
    }
}

impl Root {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Gives the path without `.` and empty parts.
    pub(super) fn clear(&self, effect: Effect, request: &FileRequest) -> Result<String, Refusal> {
        let path = &request.path;
        if path.len() > 8 * crate::KIB {
            return Err(Code::TooLarge.because("The path is past 8 KiB. Shorten it."));
        }
        if effect == Effect::Read && matches!(request.action, FileAction::Write(_)) {
            return Err(
                Code::NotAllowed.because("allows read and list only. Use a write capability.")
            );
        }
        if path.starts_with('/')
            || path.contains(|c: char| c.is_control() || c == '\\')
            || path.split('/').any(|part| part == "..")
        {
            return Err(Code::NotAllowed.because(
                "takes a path relative to its root, with no `..`, backslash or control character.",
            ));
        }
        Ok(Vec::from_iter(path.split('/').filter(|part| !matches!(*part, "" | "."))).join("/"))
    }
}

impl FileAction {
    pub(super) fn verb(&self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::List => "list",
            Self::Write(_) => "write",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_ends_at_8_kib() {
        let read = |length| FileRequest { action: FileAction::Read, path: "x".repeat(length) };
        let refusal = |length| Root("/srv".into()).clear(Effect::Read, &read(length)).err();
        assert_eq!((refusal(8192), refusal(8193).unwrap().code), (None, Code::TooLarge));
    }
}
