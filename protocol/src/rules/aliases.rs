//! `aliases`: a second name that a server gives to what the rules know by its first, as GitHub's
//! `/repositories/ID` for `/repos/OWNER/NAME`. An ID could be anyone's, so no caller may use one. Only
//! the server's own word is taken, in its answer to a request that was allowed.

use super::http::Http;
use super::paths::glob;
use super::values::Flaw;
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alias {
    path: Start,
    of: Start,
}

/// The first segments of a path.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Start(Vec<String>);

impl TryFrom<String> for Start {
    type Error = Flaw;

    fn try_from(text: String) -> Result<Self, Flaw> {
        match text.strip_prefix('/') {
            Some(rest) if !rest.contains("**") && !rest.split('/').any(str::is_empty) => {
                Ok(Self(rest.split('/').map(String::from).collect()))
            }
            _ => Err("an alias reads like { path = \"/repositories/*\", of = \"/repos/*/*\" }"),
        }
    }
}

impl Start {
    /// The part of `target` that it matches, and the rest.
    fn split<'a>(&self, target: &'a str) -> Option<(&'a str, &'a str)> {
        let mut segments = target.strip_prefix('/')?.split('?').next()?.split('/');
        let mut length = 0;
        for pattern in &self.0 {
            length += 1 + segments.next().filter(|segment| glob(pattern, segment))?.len();
        }
        target.split_at_checked(length)
    }
}

impl Http {
    /// `given`, a target in the answer to `asked`, under the name that `asked` used.
    pub fn unaliased(&self, asked: &str, given: &str) -> Option<String> {
        self.aliases.iter().find_map(|alias| {
            let ((own, _), (_, rest)) = (alias.of.split(asked)?, alias.path.split(given)?);
            Some([own, rest].concat())
        })
    }

    pub(super) fn is_alias(&self, target: &str) -> bool {
        self.aliases
            .iter()
            .any(|alias| alias.path.split(target).is_some() && alias.of.split(target).is_none())
    }
}
