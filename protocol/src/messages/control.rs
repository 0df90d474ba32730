//! Between the supervisor and each role. "With a socket" means [`crate::wire::Reader::socket`].
//!
//! A role exits when this connection closes. When the front or the vault dies, the supervisor ends
//! every executor, starts that role again, and gives both a new link.

use crate::address::Destination;
use crate::caller::{Caller, CallerId, CodeSignature};
use crate::ids::{CredentialName, CredentialVersion, Digest};
use crate::keys::Checkpoint;
use crate::wire::Message;
use crate::{KIB, MIB};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToFront {
    /// With a socket: a connection to `agent.sock`, from this user, both processes pinned.
    Caller(Box<Caller>),
    /// That caller's parent has exited.
    AgentExited(CallerId),
    /// The process that connected has exited, whoever holds its socket now.
    ShimExited(CallerId),
    /// Answers `Inspect`, always.
    Inspected { caller: CallerId, sha256: Option<Digest>, signature: Option<CodeSignature> },
    /// With a socket, for [`super::keeper`].
    Vault,
    /// With a socket, for [`super::job`].
    Executor { credential: CredentialName, version: CredentialVersion },
    /// The executor could not be started.
    NoExecutor { credential: CredentialName, cause: String },
    /// Sent first, and after every change.
    Facts(Facts),
    /// The screen was locked, or the machine is going to sleep.
    ScreenLocked,
    /// As `ScreenLocked`, but the machine waits, and so does the supervisor for `Sleeping`.
    Sleeping,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromFront {
    /// Hash the executable of that caller's agent, for a card.
    Inspect(CallerId),
    /// The connection has ended: stop watching.
    Release(CallerId),
    /// Someone waits for the owner, and no console is open.
    Summon,
    Sleeping(Fate),
}

/// What a sleep does to the vault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// A grant that was approved with `--keep` holds it open.
    Kept,
    Locking,
    /// It was so already.
    Locked,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts {
    pub hardened: bool,
    /// Whether `Summon` can raise a dialog.
    pub desktop: bool,
    /// Why the journal or the vault cannot be written, as of the last connection to `owner.sock`.
    pub unwritable: Option<String>,
    pub processes: Vec<Running>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Running {
    pub role: ProcessRole,
    pub pid: u32,
    pub credential: Option<CredentialName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProcessRole {
    Supervisor,
    Zygote,
    Front,
    Vault,
    HttpExec,
    SshExec,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToVault {
    /// With a socket: a connection to `owner.sock`, from this user.
    Owner,
    /// With a socket, for [`super::keeper`].
    Front,
    /// With a socket, for [`super::loan`]. The vault closes it unless that version is current.
    Executor { credential: CredentialName, version: CredentialVersion },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromVault {
    /// Start this executor, in place of any that the credential has.
    Start(Plan),
    Stop(CredentialName),
    /// For the system log, which the vault's sandbox cannot reach.
    Noted(Checkpoint),
    /// End every executor, then this vault, and start a fresh one.
    Lock,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub credential: CredentialName,
    pub version: CredentialVersion,
    pub reach: Reach,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reach {
    /// [`crate::rules::Credential::destinations`]. The sandbox allows these ports.
    Http(Vec<Destination>),
    /// With jumps, a dial is a socketpair whose far end goes to the first one's executor, which
    /// the supervisor starts if it is not running.
    Ssh { destination: Destination, jumps: Vec<Jump> },
}

/// Nearest to the destination first. Each is reached through the ones after it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Jump {
    pub credential: CredentialName,
    pub version: CredentialVersion,
    pub destination: Destination,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToExecutor {
    /// First, with a socket, for [`super::loan`].
    Vault,
    /// Second, with a socket, for [`super::job`].
    Front,
    Answer(Ticket, Result<Found, Unreachable>),
    /// With a socket: carry its bytes to this destination, for a credential that jumps through us.
    Tunnel(Destination),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FromExecutor(pub Ticket, pub Need);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ticket(pub u64);

#[derive(Debug, Serialize, Deserialize)]
pub enum Need {
    /// http-exec: the addresses of its destination at this index.
    Addresses(usize),
    /// http-exec: the system's TLS roots.
    Roots,
    /// ssh-exec: a connection to its destination.
    Connection,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Found {
    /// Only those that [`Destination::permits`], and at least one.
    Addresses(Vec<IpAddr>),
    /// DER certificates.
    Roots(Vec<Bytes>),
    /// With a socket: TCP with Nagle off, or one end of a socketpair.
    Connection,
}

/// Goes to the agent, so it holds no local path.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Unreachable {
    #[error("its name does not resolve")]
    NoSuchName,
    #[error(
        "it resolves only to addresses that a credential may not go to, such as link-local ones"
    )]
    Forbidden,
    #[error("{0}")]
    System(String),
}

impl Message for ToFront {
    const LIMIT: usize = MIB;
    const DESCRIPTORS: bool = true;
}
impl Message for FromFront {
    const LIMIT: usize = 64;
}
impl Message for ToVault {
    const LIMIT: usize = KIB;
    const DESCRIPTORS: bool = true;
}
impl Message for FromVault {
    const LIMIT: usize = 128 * KIB;
}
impl Message for ToExecutor {
    const LIMIT: usize = 8 * MIB;
    const DESCRIPTORS: bool = true;
}
impl Message for FromExecutor {
    const LIMIT: usize = 64;
}
