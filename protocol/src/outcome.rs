//! What comes of an operation. Everything here has been scrubbed.

use crate::ids::Digest;
use crate::refusal::Refusal;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Queued,
    Executing,
    Completed,
    Denied,
    Cancelled,
    /// No effect was possible.
    Failed,
    /// A write was sent and no answer came.
    Indeterminate,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitingFor {
    Grant,
    Approval,
    Execute,
}

/// The start of an answer. It says how to read the bytes that follow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Head {
    /// Names in lower case. A name may come twice.
    Http {
        status: u16,
        headers: Vec<(String, String)>,
    },
    Command,
    /// A file's content, or JSON for a listing or a write's receipt.
    File,
}

/// Whether an answer of this content type is a stream of events, none of which may wait for the next.
pub fn is_live(kind: &str) -> bool {
    ["event-stream", "eventstream", "ndjson", "json-seq", "stream+json", "stream=watch"]
        .iter()
        .any(|live| kind.contains(live))
}

/// A body or a file is `Stdout`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    #[default]
    Stdout,
    Stderr,
}

/// What is known only at the end of an answer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tail {
    pub exit: Option<Exit>,
    pub redactions: u64,
    /// Cut at a limit of size or time, or by a lost connection.
    pub truncated: bool,
    pub revision: Option<Revision>,
    /// Why the body is withheld or cut.
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(u32),
    Signal(String),
}

/// An object's state at one time. Agents see it as text, which reads back as the same value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Revision {
    Absent,
    /// Of the content, under a key, so that it tests no guess.
    Hash(Digest),
    /// An ETag or a field. [`Revision::value`] makes one.
    Value(String),
}

impl Revision {
    /// The server's own word. One that reads like ours is put in quotes, as an ETag is.
    pub fn value(text: String) -> Self {
        match Self::from(text.clone()) {
            Self::Absent | Self::Hash(_) => Self::Value(format!("\"{text}\"")),
            value => value,
        }
    }
}

impl From<String> for Revision {
    fn from(text: String) -> Self {
        match text.strip_prefix("hmac:").map(str::parse) {
            Some(Ok(hash)) => Self::Hash(hash),
            _ if text == "absent" => Self::Absent,
            _ => Self::Value(text),
        }
    }
}

impl From<Revision> for String {
    fn from(revision: Revision) -> Self {
        revision.to_string()
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("absent"),
            Self::Hash(hash) => write!(f, "hmac:{hash}"),
            Self::Value(text) => f.write_str(text),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// The server answered, whatever its status or exit code.
    Answered(Tail),
    /// Certainly without effect: nothing was sent, or the server cannot have acted on it.
    NotSent(Refusal),
    /// It may have reached the server. The tail describes any partial output.
    Unanswered(Refusal, Tail),
}

/// Where an answer's bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delivery {
    /// Kept by the front for paging, up to [`KEPT_LIMIT`].
    Kept,
    /// Passed on without limit, at most [`WINDOW`] ahead of the reader.
    Streamed,
}

pub const KEPT_LIMIT: usize = 64 * crate::MIB;
/// Bytes in flight for one operation, in either direction, before the sender waits for credit.
pub const WINDOW: usize = 2 * crate::MIB;
/// The most bytes in one chunk: what hyper reads at once.
pub const CHUNK: usize = 408 * crate::KIB;
