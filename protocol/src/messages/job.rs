//! Between the front and one executor. The executor exits when it closes.

use crate::MIB;
use crate::approval::{Approval, Intent};
use crate::ids::{CapabilityName, Digest, Instance, OperationId};
use crate::outcome::{Delivery, Ending, Head, Revision, Stream};
use crate::refusal::Refusal;
use crate::request::Request;
use crate::wire::Message;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Job(pub OperationId, pub Order);

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Gives output, then `End`. Refused for a capability that needs approval.
    Read(CapabilityName, Request, Delivery),
    /// Gives `Prepared`. Has no effect.
    Prepare(CapabilityName, Request),
    /// Gives output and `End`. Unless that is `NotSent`, it goes on as `ReadBack` does.
    Execute(Box<Intent>, Approval, Delivery),
    /// Reads the object of this write. Gives output, then `ReadBack`.
    ReadBack(CapabilityName, Request),
    /// The job still reports its end.
    Stop,
    /// As `Stop` for a write that has not left yet, and nothing for one that has.
    Withhold,
    /// The reader has taken this many streamed bytes.
    Credit(usize),
    /// More of a streamed request. Empty at its end.
    Input(Bytes),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report(pub OperationId, pub Progress);

#[derive(Debug, Serialize, Deserialize)]
pub enum Progress {
    Prepared(Result<Prepared, Refusal>),
    Head(Head),
    Chunk(Stream, Bytes),
    /// Credit for this many bytes of input.
    Took(usize),
    End(Ending),
    /// Absent when there is nothing to read.
    ReadBack(Option<Ending>),
}

/// The executor's part of an [`Intent`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Prepared {
    pub instance: Instance,
    pub snapshot: Snapshot,
    pub seal: Digest,
}

/// A write's object, before the write.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub revision: Option<Revision>,
    /// For the card's diff, filtered as a read of it would be. At most [`Snapshot::LIMIT`].
    pub current: Option<Bytes>,
}

impl Snapshot {
    pub const LIMIT: usize = MIB;
}

impl Message for Job {
    const LIMIT: usize = 68 * MIB;

    fn payload(&mut self) -> Option<&mut Bytes> {
        let Order::Input(bytes) = &mut self.1 else { return None };
        Some(bytes)
    }
}
impl Message for Report {
    const LIMIT: usize = 2 * MIB;

    fn payload(&mut self) -> Option<&mut Bytes> {
        let Progress::Chunk(_, bytes) = &mut self.1 else { return None };
        Some(bytes)
    }
}
