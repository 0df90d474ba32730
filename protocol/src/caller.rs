//! Who is calling: what the operating system says, kept apart from what the caller says.

use crate::ids::Digest;
use serde::{Deserialize, Serialize};

/// One connection to `agent.sock`. The supervisor never gives a number twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallerId(pub u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    pub id: CallerId,
    /// The process that connected.
    pub shim: Process,
    /// Its parent.
    pub agent: Process,
    /// The connected callers whose shim is an ancestor of this one, nearest first. This is how a
    /// shim inside `postern run` joins that run's session.
    pub within: Vec<CallerId>,
    /// Whether it is the dialog process that the supervisor itself started.
    pub is_dialog: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// Absent when the system does not let us read it.
    pub executable: Option<Executable>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Executable {
    pub path: String,
    pub owner: u32,
    /// Whether the user, and so any agent of theirs, could change or replace the file.
    pub user_writable: bool,
    pub on_disk: OnDisk,
    /// This and the next are filled in only when a card needs them.
    pub sha256: Option<Digest>,
    pub signature: Option<CodeSignature>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnDisk {
    Same,
    Deleted,
    Replaced,
}

/// macOS only.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CodeSignature {
    Unsigned,
    Invalid,
    AdHoc { identifier: String },
    Signed { identifier: String, authority: String, team: Option<String>, requirement: String },
}

/// Unchecked, and to be shown only through [`crate::text::Inert`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    pub client_name: Option<String>,
    pub directory: Option<String>,
    /// The program of a `postern run`.
    pub command: Option<String>,
    /// Its arguments, which may hold anything, and so are for the owner alone.
    pub arguments: Option<String>,
    pub reason: Option<String>,
}

impl Claims {
    /// As any process may see them.
    pub fn open(&self) -> Self {
        // A command line that was quoted whole, or an assignment, stands where the program should.
        let name = |program: &String| match program.split_inclusive([' ', '=']).next() {
            Some(start) if start.len() < program.len() => format!("{start}…"),
            _ => program.clone(),
        };
        Self { command: self.command.as_ref().map(name), arguments: None, ..self.clone() }
    }
}

/// What a grant covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Coverage {
    /// One agent process on one connection.
    Process,
    /// One command and its descendants.
    Run,
}
