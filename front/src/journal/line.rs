//! One line, and the chain that binds it to the line before.

use jiff::Timestamp;
use protocol::caller::{Claims, Coverage, Process};
use protocol::ids::{CapabilityId, CardId, CredentialName, Digest, OperationId, SessionId};
use protocol::keys::{Checkpoint, Position};
use protocol::messages::{desk::Verdict, keeper::LockCause};
use protocol::{outcome::State, refusal::Code, settings::Settings};
use serde::{Deserialize, Serialize};
use std::io::Write;

pub const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    #[default]
    Segment,
    Checkpoint,
    Alarm,
    AlarmAcknowledged,
    BrokerStarted,
    TornTail,
    Unlocked,
    Locked,
    CredentialAdded,
    CredentialReplaced,
    CredentialRotated,
    CredentialRemoved,
    SettingsChanged,
    PassphraseChanged,
    ChangeNotStored,
    ProofRefused,
    SessionOpened,
    SessionJoined,
    SessionRevoked,
    SessionEnded,
    CardRaised,
    Granted,
    GrantEnded,
    Approved,
    Denied,
    /// An operation that has to wait.
    Requested,
    /// Written before anything is sent. With `object`, it is a write.
    Started,
    Ended,
    /// What a push's refs were afterwards.
    ReadBack,
    Settled,
}

impl std::fmt::Display for Event {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

macro_rules! line {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        pub struct Line {
            pub seq: u64,
            pub time: Timestamp,
            pub event: Event,
            $($(#[$doc])* #[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)*
        }
    };
}

line! {
    session: SessionId,
    operation_id: OperationId,
    card: CardId,
    credential: CredentialName,
    capability: CapabilityId,
    action: String,
    /// Of the intent that the owner approved.
    hash: Digest,
    object: Digest,
    state: State,
    code: Code,
    status: u16,
    exit_code: u32,
    bytes: u64,
    redactions: u64,
    truncated: bool,
    /// Whether every ref of a push is where the push put it.
    applied: bool,
    /// On a line that lifts a block, which must be believed before the vault has signed it.
    seal: Digest,
    verdict: Verdict,
    keep: bool,
    lock: LockCause,
    cause: String,
    coverage: Coverage,
    verified: Box<Process>,
    shim: Box<Shim>,
    claimed: Box<Claims>,
    settings: Box<Settings>,
    checkpoint: Box<Checkpoint>,
    segment: Box<Opening>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shim {
    pub claimed_version: String,
    pub verified: Process,
}

/// A segment's first line holds all that start-up needs from the segments before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opening {
    pub format: u32,
    pub previous: Digest,
    pub carried: super::ledger::Ledger,
}

const LINK: &[u8] = br#","chain":""#;
const END: &[u8] = b"\"}\n";

impl Line {
    pub fn of(event: Event) -> Self {
        Self { event, ..Self::default() }
    }

    /// A later line of the same operation, which does not say again who asked for it.
    pub(crate) fn sequel(&self, event: Event, state: State) -> Self {
        let (verified, claimed, coverage, cause) = Default::default();
        Self { event, state: Some(state), verified, claimed, coverage, cause, ..self.clone() }
    }

    /// Whether it could lift the block on an object, or clear the alarm.
    pub(super) fn releases(&self) -> bool {
        match self.event {
            Event::Ended => self.state != Some(State::Indeterminate),
            event => matches!(event, Event::Settled | Event::AlarmAcknowledged),
        }
    }

    /// Its input has a fixed length, so a keyed hash is a sound MAC.
    pub(super) fn seal_under(&self, key: Digest) -> Digest {
        let operation = self.operation_id.unwrap_or(OperationId([0; 10]));
        Digest::of(&[&key.0, &self.seq.to_be_bytes(), &operation.0])
    }

    /// Numbers and dates the line, and writes it out as the one after `last`.
    pub(super) fn chain(
        &mut self,
        last: Position,
        key: Option<Digest>,
        text: &mut Vec<u8>,
    ) -> std::io::Result<Position> {
        self.seq = last.seq.saturating_add(1);
        // Reads block nothing.
        let blocks = self.object.is_some() || self.operation_id.is_none();
        self.seal = key.filter(|_| blocks && self.releases()).map(|key| self.seal_under(key));
        self.time = Timestamp::now();
        text.clear();
        serde_json::to_writer(&mut *text, self)?;
        text.pop();
        let chain = Digest::of(&[&last.chain.0, text]);
        text.extend(LINK);
        write!(text, "{chain}")?;
        text.extend(END);
        Ok(Position { seq: self.seq, chain })
    }
}

/// What can be read of a line without parsing its JSON.
pub(super) struct Outline<'a> {
    pub position: Position,
    pub event: &'a [u8],
    hashed: &'a [u8],
}

impl<'a> Outline<'a> {
    pub fn of(text: &'a [u8]) -> Option<Self> {
        let (rest, chain) = text.strip_suffix(END)?.split_last_chunk::<64>()?;
        let hashed = rest.strip_suffix(LINK)?;
        let mut members = hashed.split(|byte| *byte == b',');
        let seq =
            str::from_utf8(members.next()?.strip_prefix(br#"{"seq":"#)?).ok()?.parse().ok()?;
        let event = members.nth(1)?.strip_prefix(br#""event":""#)?.strip_suffix(b"\"")?;
        // In upper case it would be another line with the same hash.
        let chain = str::from_utf8(chain)
            .ok()
            .filter(|hex| !hex.bytes().any(|digit| digit.is_ascii_uppercase()))?;
        Some(Self { position: Position { seq, chain: chain.parse().ok()? }, event, hashed })
    }

    pub fn follows(&self, last: Position) -> bool {
        Some(self.position.seq) == last.seq.checked_add(1)
            && self.position.chain == Digest::of(&[&last.chain.0, self.hashed])
    }
}
