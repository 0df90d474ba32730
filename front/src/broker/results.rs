//! Results that are kept for paging, and what is dropped to stay within the limits.

use super::operation::Phase;
use super::{Broker, Effect};
use bytes::{Bytes, BytesMut};
use protocol::MIB;
use protocol::ids::{CredentialName, OperationId, SessionId};
use protocol::messages::agent::{Answer, Reply};
use protocol::messages::job::Order;
use protocol::outcome::{Head, KEPT_LIMIT, Stream, Tail};
use protocol::wire::WireError;
use std::collections::BTreeMap;

const TOTAL_LIMIT: usize = 256 * MIB;
/// A result that was delivered whole is seldom asked for again, so few of those are kept.
const DELIVERED_LIMIT: usize = 8 * MIB;
/// Ended operations in each session.
const DELIVERED_COUNT: usize = 256;
const ENDED_COUNT: usize = 1024;

pub struct Kept {
    pub head: Head,
    pub stdout: Bytes,
    pub stderr: Bytes,
    pub tail: Option<Tail>,
    /// Also what was streamed, or not kept.
    pub received: u64,
    cut: bool,
}

/// Where an operation's results stand in the order of dropping.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shelf {
    Delivered(u64),
    Undelivered(u64),
    Open,
    Dropped,
}

#[derive(Default)]
pub struct Store {
    /// Of requests that have not ended.
    pub bodies: usize,
    total: usize,
    delivered: usize,
    shelved: u64,
    shelves: BTreeMap<Shelf, OperationId>,
}

impl Kept {
    pub fn new(head: Head) -> Self {
        Self {
            head,
            stdout: Bytes::new(),
            stderr: Bytes::new(),
            tail: None,
            received: 0,
            cut: false,
        }
    }

    fn size(&self) -> usize {
        self.stdout.len() + self.stderr.len()
    }
}

impl super::operation::Operation {
    pub fn has_results(&self) -> bool {
        self.result.is_some() || self.read_back.is_some()
    }

    fn output(&mut self) -> Option<&mut Kept> {
        match self.phase {
            Phase::ReadingBack(_) => self.read_back.as_mut(),
            _ => self.result.as_mut(),
        }
    }

    fn size(&self) -> usize {
        self.result.iter().chain(&self.read_back).map(Kept::size).sum()
    }
}

impl Broker {
    pub(super) fn keep(
        &mut self,
        id: OperationId,
        stream: Stream,
        bytes: Bytes,
    ) -> Result<(), WireError> {
        while self.store.total + bytes.len() > TOTAL_LIMIT && self.drop_oldest() {}
        let kept = self
            .operations
            .get_mut(&id)
            .and_then(|operation| operation.output())
            .ok_or(WireError::OutOfTurn)?;
        kept.received += bytes.len() as u64;
        if kept.cut
            || self.store.total + bytes.len() > TOTAL_LIMIT
            || kept.size() + bytes.len() > KEPT_LIMIT
        {
            // A write runs on, so that its outcome is known.
            if !std::mem::replace(&mut kept.cut, true)
                && self.operations.get(&id).is_some_and(|it| it.object.is_none())
            {
                self.steer(id, Order::Stop);
            }
            return Ok(());
        }
        self.store.total += bytes.len();
        let held = if stream == Stream::Stdout { &mut kept.stdout } else { &mut kept.stderr };
        *held = if held.is_empty() {
            bytes
        } else {
            let mut grown = BytesMut::from(std::mem::take(held));
            grown.extend_from_slice(&bytes);
            grown.freeze()
        };
        Ok(())
    }

    pub(super) fn seal_output(&mut self, id: OperationId, mut tail: Tail) {
        let Some(kept) = self.operations.get_mut(&id).and_then(|operation| operation.output())
        else {
            return;
        };
        if kept.cut {
            tail.truncated = true;
            tail.note =
                Some("Cut because 256 MiB of results are open. Ask for less at once.".into());
        }
        kept.tail.get_or_insert(tail);
    }

    /// Files an operation that has ended. The effects from `replies` on are its last answers.
    pub(super) fn shelve(&mut self, id: OperationId, replies: usize) {
        let Some(operation) = self.operations.get_mut(&id) else { return };
        let Some(session) = self.sessions.get_mut(&operation.session) else {
            return self.forget(id);
        };
        let size = operation.size();
        let delivered = operation.hash.is_none()
            && self.effects.iter().skip(replies).any(|effect| {
                let Effect::Reply(_, Reply(_, Answer::Operation(shown))) = effect else {
                    return false;
                };
                shown
                    .result
                    .as_ref()
                    .map_or(0, |output| output.stdout.bytes.len() + output.stderr.bytes.len())
                    == size
            });
        self.store.shelved += 1;
        let (ended, limit) = if delivered {
            self.store.delivered += size;
            operation.shelf = Shelf::Delivered(self.store.shelved);
            (&mut session.delivered, DELIVERED_COUNT)
        } else {
            operation.shelf = Shelf::Undelivered(self.store.shelved);
            (&mut session.ended, ENDED_COUNT)
        };
        if size > 0 {
            self.store.shelves.insert(operation.shelf, id);
        }
        session.open.remove(&id);
        ended.push_back(id);
        let oldest = (ended.len() > limit).then(|| ended.pop_front()).flatten();
        if operation.lapsed && operation.has_results() {
            self.drop_results(id);
        }
        if let Some(oldest) = oldest {
            self.forget(oldest);
        }
        while self.store.delivered > DELIVERED_LIMIT && self.drop_oldest() {}
    }

    pub(super) fn forget(&mut self, id: OperationId) {
        self.drop_results(id);
        self.operations.remove(&id);
    }

    /// What was read under a grant goes with it: now, or as soon as its operation ends.
    pub(super) fn expire_results(&mut self, session: SessionId, credential: &CredentialName) {
        let Some(session) = self.sessions.get(&session) else { return };
        let all = session.delivered.iter().chain(&session.ended).chain(&session.open);
        for id in Vec::from_iter(all.copied()) {
            if let Some(operation) = self.operations.get_mut(&id).filter(|it| it.uses(credential)) {
                operation.lapsed = true;
                if operation.shelf != Shelf::Open && operation.has_results() {
                    self.drop_results(id);
                }
            }
        }
    }

    fn drop_oldest(&mut self) -> bool {
        self.store.shelves.pop_first().map(|(_, id)| self.drop_results(id)).is_some()
    }

    fn drop_results(&mut self, id: OperationId) {
        let Some(operation) = self.operations.get_mut(&id) else { return };
        self.store.shelves.remove(&operation.shelf);
        self.store.total -= operation.size();
        if let Shelf::Delivered(_) = operation.shelf {
            self.store.delivered -= operation.size();
        }
        (operation.result, operation.read_back, operation.shelf) = (None, None, Shelf::Dropped);
    }
}
