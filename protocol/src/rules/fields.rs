//! Which parts of a JSON body may leave the executor.

use serde::Deserialize;
use std::collections::BTreeMap;

/// What says why a request failed, in RFC 9457, OAuth, JSON:API, GraphQL and most vendors' own forms.
const ERROR_MEMBERS: [&str; 20] = [
    "code",
    "detail",
    "documentation_url",
    "error",
    "errorCode",
    "errorMessages[]",
    "error_code",
    "error_description",
    "errors[]",
    "field",
    "message",
    "message[]",
    "msg",
    "ok",
    "param",
    "reason",
    "request_id",
    "status",
    "title",
    "type",
];
const ERRORS_ARE_IN: [&str; 6] = ["", "[].", "detail[].", "error.", "error.errors[].", "errors[]."];

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Written")]
pub enum Fields {
    All,
    Only {
        written: Vec<String>,
        tree: Selection,
        /// For an answer that is no success: `tree`, and the usual members of an error.
        of_error: Selection,
    },
}

/// The fields at and below one value.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The value leaves whole.
    pub whole: bool,
    /// It leaves unless it is an object or an array.
    pub scalar: bool,
    /// If it is an object.
    pub keys: BTreeMap<String, Selection>,
    /// If it is an array: `[]`.
    pub items: Option<Box<Selection>>,
}

/// A name in `withhold`.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Member(String);

impl Member {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Member {
    type Error = &'static str;
    fn try_from(name: String) -> Result<Self, Self::Error> {
        // A path or a pattern would match nothing, and so withhold nothing.
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-$@".contains(&byte);
        let valid = !name.is_empty() && name.bytes().all(plain);
        valid.then_some(Self(name)).ok_or("`withhold` lists bare names, such as \"client_secret\"")
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`fields` is \"all\" or a list such as [\"id\", \"data[].name\"]")]
enum Written {
    Word(String),
    List(Vec<String>),
}

impl TryFrom<Written> for Fields {
    type Error = &'static str;
    fn try_from(written: Written) -> Result<Self, Self::Error> {
        const SHAPE: &str =
            "`fields` is \"all\" or a list such as [\"id\", \"data[].name\", \"[].id\"]";
        let written = match written {
            Written::Word(word) => {
                return word.eq_ignore_ascii_case("all").then_some(Self::All).ok_or(SHAPE);
            }
            Written::List(list) => list,
        };
        let mut tree = Selection::default();
        for field in &written {
            tree.add(field).ok_or(SHAPE)?.whole = true;
        }
        let mut of_error = tree.clone();
        for within in ERRORS_ARE_IN {
            for member in ERROR_MEMBERS {
                of_error.add(&format!("{within}{member}")).ok_or(SHAPE)?.scalar = true;
            }
        }
        Ok(Self::Only { written, tree, of_error })
    }
}

impl Selection {
    fn add(&mut self, field: &str) -> Option<&mut Self> {
        if field.matches(['.', '[']).count() > 32 {
            return None;
        }
        let mut node = self;
        for step in field.split('.') {
            let key = step.trim_end_matches("[]");
            if step.is_empty() || key.contains(['[', ']', '*']) {
                return None;
            }
            if !key.is_empty() {
                node = node.keys.entry(key.into()).or_default();
            }
            for _ in step.matches("[]") {
                node = node.items.get_or_insert_default();
            }
        }
        Some(node)
    }
}
