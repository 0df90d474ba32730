//! An operation as its agent sees it, built field by field.

use super::Broker;
use super::calls::Goal;
use super::cards::Topic;
use super::operation::{Operation, Outcome, Phase};
use super::results::{Kept, Shelf};
use bytes::Bytes;
use protocol::ids::{CapabilityId, OperationId, SessionId};
use protocol::messages::agent::{self, Output, PAGE_LIMIT, Page, View};
use protocol::outcome::{State, Stream, WaitingFor};
use protocol::refusal::Code;

impl Broker {
    pub(super) fn show(&self, id: OperationId, view: View, goal: Goal) -> Option<agent::Operation> {
        let operation = self.operations.get(&id)?;
        let mut shown = self.outline(id, operation);
        if operation.shelf == Shelf::Dropped || operation.is_out_of_reach(goal) {
            let cause = match operation.lapsed {
                true => "Its result went with the session's grant.",
                false => "Its result is no longer kept.",
            };
            let message = format!("{cause} Read again if you need it, but do not repeat a write.");
            shown.error.get_or_insert(Code::Expired.because(message));
            return Some(shown);
        }
        // The read-back comes with the first page only.
        let read_back =
            operation.read_back.as_ref().filter(|_| view.offset == 0 && view.stream.is_none());
        let starts = match view.stream {
            None => [Some(view.offset), (view.offset == 0).then_some(0)],
            Some(Stream::Stdout) => [Some(view.offset), None],
            Some(Stream::Stderr) => [None, Some(view.offset)],
        };
        let [stdout, stderr] = rest(operation.result.as_ref(), starts);
        let [back_out, back_err] = rest(read_back, [Some(0); 2]);
        let [stdout, stderr, back_out, back_err] =
            share(view.max_bytes.min(PAGE_LIMIT), [stdout, stderr, back_out, back_err]);
        let output = |kept: &Kept, stdout, stderr| Output {
            head: kept.head.clone(),
            stdout,
            stderr,
            tail: kept.tail.clone(),
        };
        shown.result = operation.result.as_ref().map(|kept| output(kept, stdout, stderr));
        shown.read_back = read_back.map(|kept| output(kept, back_out, back_err));
        Some(shown)
    }

    pub(super) fn list_operations(&self, session: SessionId) -> Vec<agent::Operation> {
        let Some(session) = self.sessions.get(&session) else { return Vec::new() };
        let ids = session.delivered.iter().chain(&session.ended).chain(&session.open);
        let mut all = Vec::from_iter(ids.filter_map(|id| Some((id, &**self.operations.get(id)?))));
        all.sort_by_key(|(_, operation)| (operation.began, operation.sequence));
        let listed = |(id, operation): (&OperationId, &Operation)| agent::Operation {
            action: Some(operation.action.clone()),
            next: None,
            ..self.outline(*id, operation)
        };
        all.into_iter().map(listed).collect()
    }

    fn outline(&self, id: OperationId, operation: &Operation) -> agent::Operation {
        let asked = || match operation.card {
            Some(_) if self.consoles > 0 || self.facts.desktop => {
                "The owner has been asked. ".into()
            }
            Some(card) => format!(
                "No console or desktop is open: ask the owner to run `postern approve {card}`. "
            ),
            None => String::new(),
        };
        let (waiting_for, next) = match operation.phase {
            Phase::Held => {
                let card = operation.card.and_then(|card| self.cards.get(&card));
                let grant = card.is_some_and(|card| card.topic == Topic::Grant);
                let spent = card.and_then(|card| card.spent.as_ref());
                let why =
                    spent.map(|name| format!("The `calls_per_grant` of {name} are used up. "));
                let what = if grant { WaitingFor::Grant } else { WaitingFor::Approval };
                (
                    Some(what),
                    Some(
                        why.unwrap_or_default()
                            + &asked()
                            + "Call get_operation with this operation_id to wait.",
                    ),
                )
            }
            Phase::Preparing | Phase::Prepared { .. } => {
                (Some(WaitingFor::Approval), Some(asked() + "Call execute with this operation_id."))
            }
            Phase::Approved(..) => {
                (Some(WaitingFor::Execute), Some("Call execute with this operation_id.".into()))
            }
            Phase::Securing(..) | Phase::Running => {
                (None, Some("Call get_operation with this operation_id.".into()))
            }
            Phase::ReadingBack(_) | Phase::Ended(_) => (None, None),
        };
        agent::Operation {
            id,
            capability: operation.capability.clone(),
            action: None,
            state: operation.state(),
            waiting_for,
            hash: operation.hash.map(|(intent, _)| intent),
            next,
            error: operation.outcome().and_then(|outcome| outcome.error.clone()),
            result: None,
            read_back: None,
        }
    }
}

impl Operation {
    /// Whether what has come must not be shown, because the grant has ended. Those who wait for a
    /// write still get its answer, and a stream keeps no page.
    fn is_out_of_reach(&self, goal: Goal) -> bool {
        let is_answer = self.object.is_some() && self.outcome().is_some();
        self.lapsed && self.has_results() && !is_answer && goal != Goal::Stream
    }
}

pub fn state_alone(id: OperationId, capability: CapabilityId, state: State) -> agent::Operation {
    let cause = Code::UnsettledWrite.because("No answer came.");
    agent::Operation {
        id,
        capability: Some(capability),
        action: None,
        state,
        waiting_for: None,
        hash: None,
        next: (state == State::Executing).then(|| "Call get_operation again in a while.".into()),
        error: Outcome::indeterminate(id, &cause).error.filter(|_| state == State::Indeterminate),
        result: None,
        read_back: None,
    }
}

/// Each stream from its start on, or nothing of one that has none.
fn rest(kept: Option<&Kept>, [stdout, stderr]: [Option<usize>; 2]) -> [Page; 2] {
    let page = |all: &Bytes, start: Option<usize>| {
        let offset = start.unwrap_or_default().min(all.len());
        Page {
            offset,
            bytes: start.map(|_| all.slice(offset..)).unwrap_or_default(),
            total: all.len(),
        }
    };
    kept.map(|kept| [page(&kept.stdout, stdout), page(&kept.stderr, stderr)]).unwrap_or_default()
}

/// Cuts the pages to `budget` together. What a short one leaves goes to the longer ones.
fn share(mut budget: usize, mut pages: [Page; 4]) -> [Page; 4] {
    let mut by_length = pages.each_mut();
    by_length.sort_by_key(|page| page.bytes.len());
    for (page, left) in by_length.into_iter().zip((1..=4).rev()) {
        page.bytes.truncate(budget / left);
        budget -= page.bytes.len();
        // Or a client that does not read would keep the whole result alive through its part.
        if page.bytes.len() < page.total {
            page.bytes = Bytes::copy_from_slice(&page.bytes);
        }
    }
    pages
}

#[test]
fn a_page_does_not_hold_the_rest_of_its_result() {
    let all = Bytes::from(vec![7; 1000]);
    let page = |offset| Page { offset, bytes: all.slice(offset..), total: all.len() };
    let pages = share(400, [0, 500, 990, 1000].map(page));
    assert_eq!(pages.each_ref().map(|page| page.bytes.len()), [195, 195, 10, 0]);
    assert!(all.is_unique());
}
