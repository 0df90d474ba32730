//! What a write is to, and the block that an unsettled write puts on it.

use super::Broker;
use crate::journal::Line;
use protocol::ids::{Digest, OperationId};
use protocol::outcome::State;
use protocol::refusal::{Code, Refusal};

/// [`protocol::rules::Clearance::object`] under the vault's sealing key. It stays in memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Object(Digest);

impl Object {
    /// Its input has a fixed length, so a keyed hash is a sound MAC.
    pub fn new(key: Digest, object: Digest) -> Self {
        Self(Digest::of(&[&key.0, b"postern object 1", &object.0]))
    }

    /// What the journal holds. It differs for each operation, or anyone could test a guess by asking
    /// for it and comparing the two lines.
    pub fn journaled(self, id: OperationId) -> Digest {
        Digest::of(&[&self.0.0, &id.0])
    }

    fn is_of(self, write: &Line) -> bool {
        write.operation_id.is_some_and(|id| write.object == Some(self.journaled(id)))
    }
}

impl Broker {
    pub(super) fn is_being_written(&self, object: Object) -> bool {
        let mut writes = self.journal.ledger.writes.iter();
        writes.any(|write| write.state == Some(State::Executing) && object.is_of(write))
    }

    /// Refuses a write while an earlier one to its object may or may not have happened.
    pub(super) fn check_object(&self, object: Option<Object>) -> Result<(), Refusal> {
        let Some(object) = object else { return Ok(()) };
        let ledger = &self.journal.ledger;
        if ledger.alarm.is_some() {
            return Err(Code::JournalUnavailable.because(
                "The journal failed verification, so unsettled writes cannot be known, and no write is made. \
                 Ask the owner to run `postern log verify`, then `postern log acknowledge`.",
            ));
        }
        blocked_by(ledger.unsettled().find(|write| object.is_of(write)))
    }

    /// The same for the writes that version 0.1.0 journaled. No more of those can come, so once is enough.
    pub(super) fn check_older_blocks(&self, id: OperationId) -> Result<(), Refusal> {
        let Some((operation, capability, work)) = self.working(id) else { return Ok(()) };
        let credential = &capability.credential;
        let unsettled = self.journal.ledger.unsettled();
        let mut its = unsettled.filter(|it| it.credential.as_ref() == Some(credential)).peekable();
        if operation.object.is_none() || its.peek().is_none() {
            return Ok(());
        }
        let cleared = self.listed(credential)?.credential.clear(&capability.name, &work.request)?;
        blocked_by(its.find(|write| match (write.object, &write.capability) {
            (Some(object), Some(used)) => cleared.was_journaled_as(object, &used.name),
            _ => false,
        }))
    }
}

fn blocked_by(write: Option<&Line>) -> Result<(), Refusal> {
    let Some(earlier) = write.and_then(|write| write.operation_id) else { return Ok(()) };
    Err(Code::UnsettledWrite.because(format!(
        "An earlier write to this object, {earlier}, may or may not have happened. \
         Ask the owner to check, and to run `postern settle {earlier} applied` or `not-applied`."
    )))
}
