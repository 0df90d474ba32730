//! What the journal's lines add up to. The same function follows them live and after a restart.

use super::line::{Event, Line};
use protocol::ids::{CapabilityId, OperationId};
use protocol::outcome::State;
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, VecDeque};

const REMEMBERED_WRITES: usize = 4096;
/// Of open operations and of ended writes, so that a segment's first line stays short.
const CARRIED: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// The `started` line of each write that is executing or indeterminate, with that state.
    pub writes: Vec<Line>,
    /// The last line of every other operation that has not ended.
    pub open: HashMap<OperationId, Line>,
    /// Writes, newest first.
    ended: VecDeque<(OperationId, CapabilityId, State)>,
    pub alarm: Option<String>,
    /// The owner has acknowledged whatever is wrong before this line.
    pub acknowledged: u64,
}

impl Ledger {
    pub(super) fn follow(&mut self, line: Line) {
        let Some(id) = line.operation_id else {
            match line.event {
                Event::Alarm => self.alarm = line.cause,
                Event::AlarmAcknowledged => (self.alarm, self.acknowledged) = (None, line.seq),
                _ => {}
            }
            return;
        };
        let write = self.writes.iter().position(|write| write.operation_id == Some(id));
        match (line.event, write) {
            (Event::Started, None) if line.object.is_some() => {
                self.open.remove(&id);
                self.writes.push(line);
            }
            (Event::Requested | Event::Started, None) => drop(self.open.insert(id, line)),
            (Event::Ended, Some(index)) if line.state == Some(State::Indeterminate) => {
                (self.writes[index].state, self.writes[index].cause) = (line.state, line.cause);
            }
            (Event::Ended | Event::Settled, _) => {
                self.open.remove(&id);
                self.writes.retain(|write| write.operation_id != Some(id));
                if let (Some(_), Some(capability), Some(state)) =
                    (line.object, line.capability, line.state)
                {
                    self.ended.truncate(REMEMBERED_WRITES - 1);
                    self.ended.push_front((id, capability, state));
                }
            }
            _ => {}
        }
    }

    /// What goes from each segment into the next.
    pub(super) fn carried(&self) -> Self {
        Self {
            writes: self.writes.clone(),
            open: self.open.iter().take(CARRIED).map(|(id, line)| (*id, line.clone())).collect(),
            ended: self.ended.iter().take(CARRIED).cloned().collect(),
            alarm: self.alarm.clone(),
            acknowledged: self.acknowledged,
        }
    }

    pub fn unsettled(&self) -> impl Iterator<Item = &Line> {
        self.writes.iter().filter(|write| write.state == Some(State::Indeterminate))
    }

    pub fn state_of_write(&self, id: OperationId) -> Option<(CapabilityId, State)> {
        match self.writes.iter().find(|write| write.operation_id == Some(id)) {
            Some(write) => write.capability.clone().zip(write.state),
            None => (self.ended.iter().find(|(ended, ..)| *ended == id))
                .map(|(_, capability, state)| (capability.clone(), *state)),
        }
    }
}
