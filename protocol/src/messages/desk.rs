//! Between the owner's commands and the front. After the two `Hello`s the front sends a [`Challenge`].
//! Then each [`Ask`] gets one [`Answer`].
//!
//! Any process of the user can open this door. Looking at outlines and taking authority away need no
//! proof. Giving authority, and seeing what an agent read or wrote, need the owner's signature.

use super::control::Facts;
use crate::approval::{Approval, Intent};
use crate::caller::{Claims, Coverage, Process};
use crate::clock::Moment;
use crate::ids::{
    CapabilityId, CapabilityName, CardId, CredentialName, Digest, Nonce, OperationId, PresetName,
    SessionId, Signature,
};
use crate::keys::{Signer, Statement};
use crate::rules::{Credential, Effect};
use crate::settings::Settings;
use crate::wire::Message;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::{fmt, time::Duration};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Challenge(pub Nonce);

/// Each is answered with `Done` or `Refused`, unless an answer has its name.
#[derive(Debug, Serialize, Deserialize)]
pub enum Ask {
    Status,
    Cards,
    Card(CardId),
    Sessions,
    /// A bad signature closes the connection, after the answer `Refused(WrongKey)`.
    Decide(Decision, Signature),
    /// For an operation card.
    Approve(CardId, Approval),
    Deny(CardId, Option<String>),
    Revoke(SessionId),
    /// Answered with `Changed` once the count of changes differs from this one. It rises with every
    /// change to the status, cards or sessions, and when journal lines reach the disk.
    Watch(u64),
    /// The first sequence number of each journal segment.
    Segments,
    /// Answered with `Journal`: some bytes of that segment, and none at its end.
    Read {
        segment: u64,
        offset: u64,
    },
    /// Answered with `Journal`: the last few dozen lines.
    Recent,
    /// Take a checkpoint now.
    Checkpoint,
    /// Verify the whole journal, and raise the alarm if that fails.
    Recheck,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Decision {
    /// From now on, cards and sessions on this connection are whole.
    Reveal,
    /// As `Reveal`, and no dialog is raised while this connection lasts.
    Attend,
    /// `shown` is [`Card::digest`]. With `keep` the grant outlasts a screen lock.
    Grant {
        card: CardId,
        shown: Digest,
        keep: bool,
    },
    Settle(OperationId, Verdict),
    /// Clears the journal's alarm. The evidence stays, and `log verify` still reports it.
    Acknowledge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Applied,
    NotApplied,
}

impl Statement for (Challenge, &Decision) {
    const DOMAIN: &'static str = "postern decision";
    fn digest(&self) -> Digest {
        Digest::of_value(self)
    }
}

impl Decision {
    pub fn signed(self, challenge: Challenge, owner: &Signer) -> Ask {
        let signature = owner.sign(&(challenge, &self));
        Ask::Decide(self, signature)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Refused(Refused),
    Status(Status),
    /// Oldest first.
    Cards(Vec<Summary>),
    Card(Box<Card>),
    Sessions(Vec<Session>),
    Changed(u64),
    Segments(Vec<u64>),
    Journal(Bytes),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refused {
    #[error("the vault is locked; run `postern unlock`")]
    Locked,
    #[error("the passphrase is wrong; try again")]
    WrongKey,
    #[error("no such card is waiting; `postern pending` lists those that are")]
    NoCard,
    #[error("the card is not what was shown; look at it again with `postern pending`")]
    WrongCard,
    #[error("there is no such session; `postern sessions` lists them")]
    NoSession,
    #[error("that operation is not an unsettled write; `postern pending` lists those that are")]
    NotUnsettled,
    #[error("an unsettled write cannot be denied; use `postern settle`")]
    MustSettle,
    #[error("the journal cannot be used ({0}); free some disk space or run `postern doctor`")]
    Journal(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// Absent while locked.
    pub locks_at: Option<Moment>,
    pub facts: Facts,
    pub sessions: usize,
    pub cards: usize,
    /// Whether an agent's call waits for an unlock.
    pub unlock_wanted: bool,
    /// Whether a console is open.
    pub attended: bool,
    /// Why the journal failed verification, until the owner acknowledges it.
    pub alarm: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Session {
    pub id: SessionId,
    pub who: Who,
    pub opened: Moment,
    pub grants: Vec<CredentialName>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Who {
    pub verified: Process,
    pub coverage: Coverage,
    pub claimed: Claims,
}

impl Who {
    /// With all of its claims only if `whole`.
    pub fn shown(&self, whole: bool) -> Self {
        let claimed = if whole { self.claimed.clone() } else { self.claimed.open() };
        Self { verified: self.verified.clone(), coverage: self.coverage, claimed }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub id: CardId,
    pub kind: Kind,
    pub session: SessionId,
    /// For a credential card, the preset's name.
    pub credential: CredentialName,
    pub operation: Option<OperationId>,
    /// The request's open part, on one line. It holds the agent's words, so it is shown as inert text.
    pub action: String,
    pub who: Who,
    pub cautions: Vec<Caution>,
    pub raised: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Grant,
    Operation,
    Credential,
    Settle,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub summary: Summary,
    pub subject: Subject,
    /// Only after `Reveal`, or for the supervisor's own dialog. No other card may be signed.
    pub whole: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Subject {
    Grant {
        rules: Credential,
        settings: Settings,
        /// The capability whose `calls_per_grant` the session's grant has used up.
        spent: Option<CapabilityName>,
    },
    /// An operation card that is whole.
    Operation {
        intent: Intent,
        approval_ttl: Duration,
    },
    /// An operation card that is not.
    Outline(Outline),
    Credential {
        preset: PresetName,
    },
    Settle {
        capability: CapabilityId,
        cause: String,
        /// Of a whole card, until the front restarts. No executor vouches for it.
        trace: Option<Trace>,
    },
}

/// What any process may know of an intent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outline {
    pub capability: CapabilityId,
    pub effect: Effect,
    /// [`crate::rules::Cleared::open_lines`].
    pub lines: Vec<String>,
    /// It tests no guess while the intent's `instance` and `version` stay closed.
    pub hash: Digest,
    /// The length of the payload.
    pub bytes: usize,
}

/// What the front remembers of an unanswered write, and the journal must not hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace {
    /// The intent's.
    pub lines: Vec<String>,
    /// As the agent was told, so it may hold the server's words.
    pub cause: String,
    pub read_back: Option<Bytes>,
}

impl Card {
    /// What a grant is bound to.
    pub fn digest(&self) -> Digest {
        let Summary { id, session, who, .. } = &self.summary;
        Digest::of_value(&(id, session, who.verified.pid, who.coverage, &self.subject))
    }
}

/// What the owner should know before trusting the verified facts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Caution {
    Unreadable,
    Shell,
    Launcher,
    Interpreter,
    UserWritable,
    Deleted,
    Replaced,
    SecondSession,
    Repeat,
}

impl fmt::Display for Caution {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Unreadable => {
                "The caller's executable cannot be read, so it could be any program."
            }
            Self::Shell => "The caller is only a shell: any command could be behind it.",
            Self::Launcher => "The caller is only a launcher: any program could be behind it.",
            Self::Interpreter => "The caller is only an interpreter: its script is not identified.",
            Self::UserWritable => {
                "The executable is user-writable: any of your programs can change it."
            }
            Self::Deleted => "The executable has been deleted since it started.",
            Self::Replaced => "The executable has been replaced since it started.",
            Self::SecondSession => "This process already has a session.",
            Self::Repeat => "This session has already sent the very same write.",
        })
    }
}

impl Message for Challenge {
    const LIMIT: usize = 32;
}
impl Message for Ask {
    const LIMIT: usize = 64 * crate::KIB;
}
impl Message for Answer {
    const LIMIT: usize = 120 * crate::MIB;
}
