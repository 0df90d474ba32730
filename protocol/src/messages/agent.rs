//! Between a shim and the front. After the two `Hello`s: one [`Introduction`], one [`Welcome`], then
//! any number of [`Ask`]s, answered in any order.

use crate::caller::{Claims, Coverage};
use crate::ids::{
    CapabilityId, CredentialName, CredentialVersion, Digest, Nonce, OperationId, PresetName,
    SessionId,
};
use crate::outcome::{Head, Revision, State, Stream, Tail, WaitingFor};
use crate::refusal::Refusal;
use crate::request::Request;
use crate::rules::Credential;
use crate::wire::Message;
use crate::{KIB, MIB};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The most that a request may carry, and the most through `postern run`.
pub const BODY_LIMIT: usize = 8 * MIB;
pub const STREAM_BODY_LIMIT: usize = 64 * MIB;
/// The most bytes in one page.
pub const PAGE_LIMIT: usize = 4 * MIB;
pub const DEFAULT_WAIT: Duration = Duration::from_secs(45);

#[derive(Debug, Serialize, Deserialize)]
pub struct Introduction {
    /// A `Process` that descends from a `Run` joins that run's session.
    pub coverage: Coverage,
    /// The front clips each to 1 KiB.
    pub claims: Claims,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Welcome {
    Session(SessionId, Nonce),
    Refused(Refusal),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ask {
    pub session: SessionId,
    pub nonce: Nonce,
    /// 1, then one more each time. Anything else closes the connection.
    pub sequence: Sequence,
    pub call: Call,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sequence(pub u64);

/// Each is answered with one `Operation` or `Refused`, unless it says otherwise.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    /// Answered with `Catalog`: that credential, or all.
    List(Option<CredentialName>),
    /// A read is answered when it ends, a write when it is prepared.
    Start {
        capability: CapabilityId,
        request: Request,
        reason: Option<String>,
        if_revision: Option<Revision>,
        view: View,
    },
    Execute(OperationId, View),
    Get(OperationId, View),
    /// Answered with `Operations`.
    Operations,
    Cancel(OperationId, View),
    /// An operation that completes when the owner has added it.
    RequestCredential {
        preset: PresetName,
        reason: Option<String>,
        view: View,
    },
    /// An operation that completes when the session has this grant.
    Grant(CredentialName, View),
    /// For `postern run`. The front picks the capability, drops the headers that mean nothing,
    /// waits for any cards and executes. Answered with `Head`, `Chunk`s and `Took`s as they come, and
    /// last with an `Operation` that has empty pages.
    ///
    /// The shim must know a read from a write if the front dies. So unless it names the current
    /// version of the rules, nothing is done, and the answer is `Rules`.
    Stream(CredentialName, Request, Option<CredentialVersion>),
    /// The reader has taken this many of that stream's bytes. No answer.
    Credit(Sequence, usize),
    /// More of a push's pack, at most a window ahead of `Took`, and only after the first `Took`,
    /// which says that the push has begun. Empty at the end. No answer.
    Input(Sequence, Bytes),
    /// Nobody waits for that call any more. A read that it started is cancelled, and so is a streamed
    /// write that was not yet sent. Any other write stays as it is. No answer, to either.
    Abandon(Sequence),
}

/// How long to wait, and what to show then.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct View {
    /// Zero waits for no person, but does wait for a server.
    pub wait: Duration,
    /// For both streams and the read-back together. The front caps it at [`PAGE_LIMIT`].
    pub max_bytes: usize,
    /// Where to start in `stream`. When that is given, the other stream's page is empty.
    pub offset: usize,
    pub stream: Option<Stream>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reply(pub Sequence, pub Answer);

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Operation(Box<Operation>),
    /// The call names no operation of this session, or cannot be answered at all.
    Refused(Refusal),
    Catalog {
        locked: bool,
        credentials: Vec<Offer>,
    },
    /// Oldest first, without results.
    Operations(Vec<Operation>),
    Rules(Offer),
    Head(OperationId, Head),
    Chunk(Bytes),
    Took(usize),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Offer {
    pub credential: Credential,
    pub version: CredentialVersion,
    pub granted: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Operation {
    pub id: OperationId,
    pub capability: Option<CapabilityId>,
    /// Such as `GET /v1/invoices`. Given in lists only.
    pub action: Option<String>,
    pub state: State,
    pub waiting_for: Option<WaitingFor>,
    /// Of the intent, once a write is prepared.
    pub hash: Option<Digest>,
    pub next: Option<String>,
    pub error: Option<Refusal>,
    /// Also while executing, and beside an error, when part of an answer has come.
    pub result: Option<Output>,
    pub read_back: Option<Output>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Output {
    pub head: Head,
    pub stdout: Page,
    pub stderr: Page,
    /// Absent while more may come.
    pub tail: Option<Tail>,
}

/// Cut at any byte, also inside a character.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Page {
    pub offset: usize,
    pub bytes: Bytes,
    /// The whole stream's length so far.
    pub total: usize,
}

impl Message for Introduction {
    const LIMIT: usize = 64 * KIB;
}
impl Message for Welcome {
    const LIMIT: usize = 4 * KIB;
}
impl Message for Ask {
    const LIMIT: usize = STREAM_BODY_LIMIT + MIB;

    fn payload(&mut self) -> Option<&mut Bytes> {
        let Call::Input(_, bytes) = &mut self.call else { return None };
        Some(bytes)
    }
}
impl Message for Reply {
    const LIMIT: usize = 120 * MIB;

    fn payload(&mut self) -> Option<&mut Bytes> {
        match &mut self.1 {
            Answer::Chunk(bytes) => Some(bytes),
            Answer::Operation(operation) => Some(&mut operation.result.as_mut()?.stdout.bytes),
            _ => None,
        }
    }
}
