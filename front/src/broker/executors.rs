//! Starting executors, giving them jobs, and taking their reports, which are not trusted to be in order.

use super::calls::{Goal, abandoned};
use super::operation::{Operation, Outcome, Phase, SentWrites};
use super::results::Kept;
use super::{Asker, Broker, Effect, Timer};
use bytes::Bytes;
use protocol::clock::Moment;
use protocol::ids::{CredentialName, CredentialVersion, OperationId};
use protocol::messages::agent::Answer;
use protocol::messages::job::{Job, Order, Progress, Report};
use protocol::messages::keeper::ToVault;
use protocol::outcome::{Delivery, Ending, Head, Stream, Tail};
use protocol::refusal::Refusal;
use protocol::request::Request;
use protocol::rules::Service;
use protocol::wire::WireError;
use std::collections::BTreeSet;
use std::time::Duration;

const DRAFT: &str = "If the file is only partly written, a `.postern-…` file beside it is whole.";
const IDLE: Duration = Duration::from_secs(600);

pub struct Executor {
    /// Present until it has started.
    backlog: Option<Vec<Job>>,
    /// Those that it runs, and those that it has prepared.
    operations: BTreeSet<OperationId>,
    used: Moment,
    review: Moment,
}

impl Broker {
    pub(super) fn dispatch(&mut self, credential: &CredentialName, id: OperationId, order: Order) {
        self.start_executor(credential);
        if let Some(executor) = self.executors.get_mut(credential) {
            executor.operations.insert(id);
            match &mut executor.backlog {
                Some(backlog) => backlog.push(Job(id, order)),
                None => self.effects.push(Effect::Job(credential.clone(), Job(id, order))),
            }
        }
    }

    pub(super) fn start_executor(&mut self, credential: &CredentialName) {
        if !self.executors.contains_key(credential)
            && let Ok(listed) = self.listed(credential)
        {
            self.effects.push(Effect::Vault(ToVault::Start(credential.clone(), listed.version)));
            self.add_executor(credential, Some(Vec::new()));
        }
    }

    fn add_executor(&mut self, credential: &CredentialName, backlog: Option<Vec<Job>>) {
        let (used, review) = (self.now, self.now + IDLE);
        let executor = Executor { backlog, operations: BTreeSet::new(), used, review };
        self.timers.insert((executor.review, Timer::IdleExecutor(credential.clone())));
        self.executors.insert(credential.clone(), executor);
    }

    /// For a job that the executor has. One that has ended there is ignored there.
    pub(super) fn steer(&mut self, id: OperationId, order: Order) {
        if let Some((_, credential)) = self.with_credential(id)
            && let Some(Executor { backlog: None, operations, .. }) = self.executors.get(credential)
            && operations.contains(&id)
        {
            self.effects.push(Effect::Job(credential.clone(), Job(id, order)));
        }
    }

    /// Takes back a job that no executor has seen, and says whether there was one.
    pub(super) fn recall(&mut self, id: OperationId) -> bool {
        let operation = self.operations.get(&id).filter(|operation| operation.outcome().is_none());
        let executor =
            operation.and_then(|operation| self.executors.get_mut(operation.credential.as_ref()?));
        let backlog = executor.and_then(|executor| executor.backlog.as_mut());
        backlog.is_some_and(|jobs| jobs.extract_if(.., |job| job.0 == id).count() > 0)
    }

    pub(super) fn leave_executor(&mut self, credential: &CredentialName, id: OperationId) {
        if let Some(executor) = self.executors.get_mut(credential) {
            executor.operations.remove(&id);
            executor.used = self.now;
        }
    }

    /// Says whether the link is wanted. A jump host's executor comes unasked.
    pub fn executor_started(
        &mut self,
        credential: &CredentialName,
        version: CredentialVersion,
    ) -> bool {
        if !self.listed(credential).is_ok_and(|listed| listed.version == version) {
            return false;
        }
        match self.executors.get_mut(credential).map(|executor| executor.backlog.take()) {
            Some(Some(jobs)) => self
                .effects
                .extend(jobs.into_iter().map(|job| Effect::Job(credential.clone(), job))),
            Some(None) => return false,
            None => self.add_executor(credential, None),
        }
        true
    }

    pub fn lose_executor(&mut self, credential: &CredentialName, why: &Refusal) {
        let Some(executor) = self.executors.remove(credential) else { return };
        self.timers.remove(&(executor.review, Timer::IdleExecutor(credential.clone())));
        self.effects.push(Effect::DropExecutor(credential.clone()));
        let (running, queued): (Vec<_>, Vec<_>) =
            executor.operations.into_iter().partition(|id| self.is(*id, Operation::is_running));
        self.mark_withdrawn(&queued);
        let again = why.code.because(format!("{why} Make the request again."));
        for id in queued.into_iter().chain(running) {
            let cut = Tail { truncated: true, ..Tail::default() };
            let sent = self.working(id).filter(|(it, ..)| it.is_running() && it.object.is_some());
            let Some((_, capability, work)) = sent else {
                self.seal_output(id, cut);
                self.end(id, Outcome::failed(again.clone()));
                continue;
            };
            let read_back = Order::ReadBack(capability.name.clone(), work.request.clone());
            let why = match work.request {
                Request::File(_) => why.code.because(format!("{why} {DRAFT}")),
                _ => why.clone(),
            };
            self.ended(id, Ending::Unanswered(why, cut));
            if self.listed(credential).is_ok() {
                self.dispatch(credential, id, read_back)
            } else {
                self.close(id)
            }
        }
    }

    /// Ends an executor that has been idle, unless another's connection runs through it.
    pub(super) fn review_executor(&mut self, credential: CredentialName) {
        let carries = self.executors.keys().filter_map(|name| self.listed(name).ok()).any(|listed| {
            matches!(&listed.credential.service, Service::Ssh(ssh) if ssh.jump.as_ref() == Some(&credential))
        });
        let Some(executor) = self.executors.get_mut(&credential) else { return };
        let busy = carries || !executor.operations.is_empty();
        executor.review = if busy { self.now } else { executor.used } + IDLE;
        if executor.review > self.now {
            self.timers.insert((executor.review, Timer::IdleExecutor(credential)));
        } else {
            self.executors.remove(&credential);
            self.effects.push(Effect::DropExecutor(credential));
        }
    }

    /// An error ends the executor.
    pub fn report(
        &mut self,
        credential: &CredentialName,
        Report(id, progress): Report,
    ) -> Result<(), WireError> {
        // An operation that was cancelled while being prepared has left already.
        let ours = self.executors.get(credential).is_some_and(|it| it.operations.contains(&id));
        let Some(operation) = self.operations.get_mut(&id).filter(|_| ours) else { return Ok(()) };
        let streamed =
            operation.work.as_ref().is_some_and(|work| work.delivery == Delivery::Streamed);
        match (&operation.phase, progress) {
            (Phase::Preparing, Progress::Prepared(prepared)) => {
                let step = prepared.and_then(|prepared| self.prepared(id, prepared));
                self.go_on(id, step);
            }
            (Phase::Running, Progress::Head(head)) if operation.result.is_none() => {
                operation.result = Some(Kept::new(head.clone()));
                self.pass_on(id, Answer::Head(id, head));
            }
            (Phase::Running, Progress::Chunk(stream, bytes)) if streamed => {
                self.stream(id, stream, bytes)
            }
            (Phase::Running, Progress::Took(bytes)) => {
                operation.input.iter_mut().for_each(|room| *room = room.saturating_add(bytes));
                self.pass_on(id, Answer::Took(bytes));
            }
            (Phase::Running, Progress::End(ending)) => {
                let reads_back = operation.hash.is_some() && !matches!(ending, Ending::NotSent(_));
                self.ended(id, ending);
                if reads_back { self.wake(id) } else { self.close(id) }
            }
            (Phase::ReadingBack(_), Progress::Head(head)) if operation.read_back.is_none() => {
                operation.read_back = Some(Kept::new(head));
            }
            (Phase::Running | Phase::ReadingBack(_), Progress::Chunk(stream, bytes)) => {
                self.keep(id, stream, bytes)?
            }
            (Phase::ReadingBack(_), Progress::ReadBack(ending)) => {
                if let Some(Ending::Answered(tail) | Ending::Unanswered(_, tail)) = ending {
                    self.seal_output(id, tail);
                }
                if let Some(line) = self.operations.get(&id).and_then(|it| it.push_line(id)) {
                    self.journal.record(line);
                }
                self.trace(id);
                self.close(id);
            }
            _ => return Err(WireError::OutOfTurn),
        }
        Ok(())
    }

    fn ended(&mut self, id: OperationId, ending: Ending) {
        let Some(operation) = self.operations.get(&id) else { return };
        let outcome = operation.judge(id, &ending);
        let head = operation.result.as_ref().map(|result| &result.head);
        // The shim then breaks the connection, and an SDK takes that for no answer.
        if matches!((head, &ending), (Some(Head::Http { status: 200..300, .. }), Ending::Answered(tail)) if tail.truncated)
            && self.waiting_with(id, Goal::Stream).is_some()
        {
            self.mark_unheard(id);
        }
        if let Ending::Answered(tail) | Ending::Unanswered(_, tail) = ending {
            self.seal_output(id, tail);
        }
        self.conclude(id, outcome);
    }

    fn pass_on(&mut self, id: OperationId, answer: Answer) -> bool {
        self.waiting_with(id, Goal::Stream).map(|asker| self.reply(asker, answer)).is_some()
    }

    fn stream(&mut self, id: OperationId, stream: Stream, bytes: Bytes) {
        let length = bytes.len();
        let Some(operation) = self.operations.get_mut(&id) else { return };
        operation.result.iter_mut().for_each(|result| result.received += length as u64);
        let git = operation.is_git();
        if stream == Stream::Stdout && self.pass_on(id, Answer::Chunk(bytes)) {
            return;
        }
        // Nobody reads. A push's report is worth waiting for; an HTTP write has had its answer.
        self.steer(id, Order::Credit(length));
        if !git {
            self.stop(id, &abandoned(), SentWrites::Stop);
        }
    }

    fn streaming(&self, asker: Asker) -> Option<OperationId> {
        self.waits.get(&asker).filter(|wait| wait.goal == Goal::Stream).map(|wait| wait.operation)
    }

    pub(super) fn credit(&mut self, asker: Asker, bytes: usize) {
        if let Some(id) = self.streaming(asker).filter(|id| self.is(*id, Operation::is_running)) {
            self.steer(id, Order::Credit(bytes));
        }
    }

    pub(super) fn input(&mut self, asker: Asker, bytes: Bytes) -> Result<(), WireError> {
        let Some(id) = self.streaming(asker) else { return Ok(()) };
        let Some(operation) = self.operations.get_mut(&id) else { return Ok(()) };
        let room = operation.input.and_then(|room| room.checked_sub(bytes.len()));
        let room = room.ok_or(WireError::OutOfTurn)?;
        operation.input = (!bytes.is_empty()).then_some(room);
        self.steer(id, Order::Input(bytes));
        Ok(())
    }
}
