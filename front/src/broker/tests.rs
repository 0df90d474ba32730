//! The real broker and journal, the executors' real gate, and random orders of events.

use super::{Broker, Effect};
use crate::journal::{Directory, Event, Journal, Line, Lines, Source, verify};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use protocol::approval::Approval;
use protocol::caller::{Caller, CallerId, Claims, Coverage, Process};
use protocol::clock::Moment;
use protocol::executor::{Gate, Stop};
use protocol::ids::{CredentialName, CredentialVersion, Nonce, OperationId, SessionId};
use protocol::keys::{Position, Signer};
use protocol::messages::agent::{Answer, Ask, Call, Introduction, Reply, Sequence, View, Welcome};
use protocol::messages::desk::{self, Challenge, Decision, Kind, Subject, Verdict};
use protocol::messages::job::{Job, Order, Progress, Report, Snapshot};
use protocol::messages::keeper::{Catalog, Listed, LockCause, ToVault};
use protocol::outcome::{Ending, Head, State, Stream, Tail};
use protocol::refusal::Code;
use protocol::request::{HttpRequest, Method, Request};
use protocol::{rules::Credential, settings::Settings};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const CALLS_PER_GRANT: u32 = 6;
const RULES: &str = r#"
name = "api"
http = { origin = "https://api.example.com", auth = { kind = "bearer" } }
capabilities.edit = { effect = "write", allow = ["* /*"], fields = "all", calls_per_grant = 6 }
"#;

/// A number picks among whatever there is at the time.
#[derive(Clone, Copy, Debug)]
enum Step {
    Prepare(u8, Method),
    Approve(usize),
    Deny(usize),
    Execute(usize),
    Cancel(usize),
    Fetch(usize),
    Abandon,
    Secure(bool),
    /// The executor comes to the last moment before a write's first byte.
    Leave,
    Answer,
    NoAnswer,
    Revoke,
    Reconnect,
    Lock,
    ScreenLock,
    Widen,
    Pass(u64),
    KillExecutor,
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => (0..2u8, prop::sample::select(&[Method::Post, Method::Delete][..]))
            .prop_map(|(object, method)| Step::Prepare(object, method)),
        20 => (0..4usize).prop_map(Step::Approve),
        20 => (0..4usize).prop_map(Step::Execute),
        14 => prop::bool::weighted(0.9).prop_map(Step::Secure),
        14 => Just(Step::Leave),
        3 => (0..8usize).prop_map(Step::Fetch),
        5 => Just(Step::Answer),
        2 => Just(Step::NoAnswer),
        1 => (0..4usize).prop_map(Step::Deny),
        2 => (0..4usize).prop_map(Step::Cancel),
        2 => prop::sample::select(&[1, 100, 301, 1801, 3601][..]).prop_map(Step::Pass),
        5 => prop::sample::select(&[
            Step::Abandon, Step::Revoke, Step::Reconnect, Step::Lock, Step::ScreenLock, Step::KillExecutor, Step::Crash,
            Step::Widen,
        ][..]),
    ]
}

struct World {
    folder: tempfile::TempDir,
    broker: Broker,
    now: Moment,
    owner: Signer,
    listed: Listed,
    noted: Position,
    caller: (CallerId, SessionId, Nonce, u64),
    gate: Option<Gate>,
    securing: Vec<OperationId>,
    /// With the executor, and not yet sent.
    leaving: Vec<OperationId>,
    /// Those that the executor was told not to send.
    withheld: BTreeSet<OperationId>,
    in_flight: Vec<OperationId>,
    /// Calls that have reached the executor since the last grant.
    calls: u32,
    /// Each operation that the agent has heard of, newest first, and its object.
    known: Vec<(OperationId, u8)>,
    object: u8,
    approved: BTreeSet<OperationId>,
    /// Those that must never be sent from now on.
    barred: BTreeSet<OperationId>,
    sent: BTreeSet<OperationId>,
    answered: BTreeSet<OperationId>,
    settled: BTreeSet<OperationId>,
}

impl World {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let now = Moment::default();
        let mut world = Self {
            broker: Broker::new(Journal::open(Directory(folder.path().into())).unwrap(), now),
            folder,
            now,
            owner: Signer::from_seed(&[1; 32]),
            listed: Listed {
                credential: Credential::parse(RULES).unwrap(),
                version: CredentialVersion([1; 12]),
            },
            noted: Position::START,
            caller: (CallerId(0), SessionId([0; 6]), Nonce([0; 16]), 0),
            gate: None,
            securing: Vec::new(),
            leaving: Vec::new(),
            withheld: BTreeSet::new(),
            in_flight: Vec::new(),
            calls: 0,
            known: Vec::new(),
            object: 0,
            approved: BTreeSet::new(),
            barred: BTreeSet::new(),
            sent: BTreeSet::new(),
            answered: BTreeSet::new(),
            settled: BTreeSet::new(),
        };
        world.unlock();
        world.connect();
        world
    }

    fn name(&self) -> CredentialName {
        self.listed.credential.name.clone()
    }

    fn unlock(&mut self) {
        self.broker.unlocked(self.catalog(), Some(self.noted));
    }

    fn catalog(&self) -> Catalog {
        Catalog {
            owner: self.owner.public(),
            sealing_key: protocol::ids::Digest([3; 32]),
            settings: Settings::default(),
            locks_at: self.now + Duration::from_secs(1 << 30),
            put: vec![self.listed.clone()],
        }
    }

    fn connect(&mut self) {
        let (id, process) = (CallerId(self.caller.0.0 + 1), Process { pid: 1, executable: None });
        let caller = Caller {
            id,
            shim: process.clone(),
            agent: process,
            within: Vec::new(),
            is_dialog: false,
        };
        let introduction = Introduction { coverage: Coverage::Process, claims: Claims::default() };
        let Welcome::Session(session, nonce) =
            self.broker.connect(caller, "1".into(), introduction)
        else {
            panic!()
        };
        self.caller = (id, session, nonce, 0);
    }

    fn call(&mut self, call: Call) {
        self.caller.3 += 1;
        let (id, session, nonce, sequence) = self.caller;
        self.broker.ask(id, Ask { session, nonce, sequence: Sequence(sequence), call }).unwrap();
    }

    fn decide(&mut self, decision: Decision) {
        let challenge = Challenge(Nonce([7; 16]));
        let desk::Ask::Decide(decision, signature) = decision.signed(challenge, &self.owner) else {
            panic!()
        };
        self.broker.decide(challenge, &decision, &signature).unwrap();
    }

    fn approve(&mut self, card: desk::Card) {
        let id = card.summary.id;
        match &card.subject {
            Subject::Grant { .. } => {
                self.calls = 0;
                self.decide(Decision::Grant { card: id, shown: card.digest(), keep: false })
            }
            Subject::Operation { intent, approval_ttl, .. } => {
                self.approved.insert(intent.operation);
                self.broker
                    .approve(id, Approval::sign(intent, self.now + *approval_ttl, &self.owner))
                    .unwrap();
            }
            _ => {
                let operation = card.summary.operation.unwrap();
                self.settled.insert(operation);
                let applied = self.sent.contains(&operation);
                self.decide(Decision::Settle(
                    operation,
                    if applied { Verdict::Applied } else { Verdict::NotApplied },
                ));
            }
        }
    }

    fn report(&mut self, id: OperationId, progress: Progress) {
        self.broker.report(&self.name(), Report(id, progress)).unwrap();
    }

    fn bar_all(&mut self) {
        self.barred.extend(self.known.iter().map(|(id, _)| *id));
    }

    fn take(&mut self, step: Step) {
        let view = |seconds| View {
            wait: Duration::from_secs(seconds),
            max_bytes: 9,
            offset: 0,
            stream: None,
        };
        let cards = self.broker.summaries(false);
        let card = |pick: usize| cards.get(pick % cards.len().max(1));
        let known = |pick: usize| self.known.get(pick % self.known.len().max(1)).map(|(id, _)| *id);
        match step {
            Step::Prepare(object, method) => {
                self.object = object;
                let request = Request::Http(HttpRequest::new(method, format!("/{object}")));
                let capability = "api.edit".parse().unwrap();
                self.call(Call::Start {
                    capability,
                    request,
                    reason: None,
                    if_revision: None,
                    view: view(0),
                });
            }
            Step::Approve(pick) if let Some(card) = card(pick) => {
                self.approve(self.broker.card(card.id, true).unwrap())
            }
            Step::Deny(pick)
                if let Some(card) = card(pick).filter(|card| card.kind != Kind::Settle) =>
            {
                self.barred.extend(card.operation);
                self.broker.deny(card.id, None).unwrap();
            }
            Step::Execute(pick) if let Some(id) = known(pick) => {
                self.call(Call::Execute(id, view(45)))
            }
            Step::Cancel(pick) if let Some(id) = known(pick) => {
                self.barred.insert(id);
                self.call(Call::Cancel(id, view(45)));
            }
            Step::Fetch(pick) if let Some(id) = known(pick) => self.fetch(id, view(0)),
            Step::Leave if let Some(id) = self.leaving.pop() => match self.withheld.contains(&id) {
                true => self.report(id, Progress::End(Ending::NotSent(Stop::refusal()))),
                false => self.send(id),
            },
            Step::Widen => {
                // What waits for a first grant stays, under a card that shows the new rules.
                if self.broker.is_granted(self.caller.1, &self.name()) {
                    self.bar_all();
                }
                let rules = self.listed.credential.source.replace("allow = [", "allow = [\"/+\", ");
                let rules = rules.replace('+', &format!("more/{}", rules.len()));
                self.listed.credential = Credential::parse(&rules).unwrap();
                self.listed.version = CredentialVersion(protocol::ids::random());
                self.broker.changed(self.catalog(), &[]);
                assert!(!self.broker.is_granted(self.caller.1, &self.name()));
            }
            Step::Abandon => self.call(Call::Abandon(Sequence(self.caller.3))),
            Step::Secure(works) if let Some(id) = self.securing.pop() => {
                self.noted = self.broker.journal.last();
                self.broker.secured(id, works.then_some(()).ok_or("full"));
            }
            Step::Answer | Step::NoAnswer if let Some(id) = self.in_flight.pop() => {
                let mut ending = Ending::Unanswered(Code::Timeout.because(""), Tail::default());
                if let Step::Answer = step {
                    self.answered.insert(id);
                    self.report(id, Progress::Head(Head::Command));
                    self.report(id, Progress::Chunk(Stream::Stdout, "answer".into()));
                    ending = Ending::Answered(Tail::default());
                }
                self.report(id, Progress::End(ending));
                self.report(id, Progress::ReadBack(None));
            }
            Step::Revoke | Step::Reconnect => {
                self.bar_all();
                if let Step::Revoke = step {
                    self.broker.revoke(self.caller.1);
                }
                self.broker.disconnect(self.caller.0, "");
                self.connect();
            }
            Step::Lock => {
                self.bar_all();
                self.broker.finish_lock(LockCause::Command);
                self.unlock();
            }
            Step::ScreenLock => {
                self.bar_all();
                self.broker.screen_locked();
            }
            Step::Pass(seconds) => {
                self.now = self.now + Duration::from_secs(seconds);
                self.broker.advance(self.now);
            }
            Step::KillExecutor => {
                self.broker.lose_executor(&self.name(), &Code::ConnectionLost.because(""))
            }
            Step::Crash => {
                self.bar_all();
                (self.gate, self.securing, self.leaving, self.in_flight) = Default::default();
                self.broker = Broker::new(
                    Journal::open(Directory(self.folder.path().into())).unwrap(),
                    self.now,
                );
                self.unlock();
                self.connect();
            }
            _ => {}
        }
        while !self.broker.effects.is_empty() {
            let effect = self.broker.effects.remove(0);
            self.carry_out(effect);
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Vault(ToVault::Start(name, version)) => {
                self.gate = Some(Gate::new(self.listed.clone(), self.owner.public()));
                self.broker.executor_started(&name, version);
            }
            Effect::DropExecutor(_) => {
                (self.gate, self.leaving, self.in_flight) = Default::default()
            }
            Effect::Secure(id) => self.securing.push(id),
            Effect::Job(_, Job(id, Order::Prepare(name, request))) => {
                self.calls += 1;
                assert!(self.calls <= CALLS_PER_GRANT, "more calls than one grant allows");
                let gate = self.gate.as_ref().unwrap();
                let prepared = gate.prepared(&name, &request, Snapshot::default());
                self.report(id, Progress::Prepared(Ok(prepared)));
            }
            Effect::Job(_, Job(id, Order::Stop | Order::Withhold)) => self.withheld.extend([id]),
            Effect::Job(_, Job(id, Order::ReadBack(..))) => {
                self.report(id, Progress::ReadBack(None))
            }
            Effect::Job(_, Job(id, Order::Execute(intent, approval, _))) => {
                match self.gate.as_ref().unwrap().spend(&intent, &approval, self.now).map(drop) {
                    Ok(()) => self.leaving.push(id),
                    Err(refusal) => {
                        assert_eq!(
                            refusal.code,
                            Code::Expired,
                            "the front sent what it should not: {refusal}"
                        );
                        self.report(id, Progress::End(Ending::NotSent(refusal)));
                    }
                }
            }
            Effect::Reply(_, Reply(_, Answer::Operation(shown))) => {
                if self.known.iter().all(|(id, _)| *id != shown.id) {
                    self.known.insert(0, (shown.id, self.object));
                }
                assert_ne!(shown.error, Some(Stop::refusal()), "the real reason was lost");
                self.check_state(shown.id, shown.state);
            }
            _ => {}
        }
    }

    /// Asks for the result of an operation, which has none left once it and its grant have ended.
    fn fetch(&mut self, id: OperationId, view: View) {
        let is_over = self.broker.is(id, |operation| operation.outcome().is_some())
            && !self.broker.is_granted(self.caller.1, &self.name());
        self.call(Call::Get(id, view));
        if let Some(Effect::Reply(_, Reply(_, Answer::Operation(shown)))) =
            self.broker.effects.last()
        {
            assert!(!is_over || shown.result.is_none(), "a result outlived its grant");
        }
    }

    fn send(&mut self, id: OperationId) {
        assert!(
            self.approved.contains(&id) && !self.barred.contains(&id),
            "sent without a live approval"
        );
        let object = |id: &OperationId| self.known.iter().find(|(known, _)| known == id).unwrap().1;
        let mut in_doubt = self
            .sent
            .iter()
            .filter(|sent| !self.answered.contains(sent) && !self.settled.contains(sent));
        assert!(
            in_doubt.all(|sent| object(sent) != object(&id)),
            "sent while another was in doubt"
        );
        assert!(self.sent.insert(id), "sent twice");
        self.in_flight.push(id);
    }

    fn check_state(&mut self, id: OperationId, state: State) {
        let (sent, answered) = (self.sent.contains(&id), self.answered.contains(&id));
        match state {
            State::Queued => assert!(!sent),
            State::Executing | State::Indeterminate => assert!(self.approved.contains(&id)),
            State::Completed => assert!(answered || (sent && self.settled.contains(&id))),
            State::Denied | State::Cancelled | State::Failed => {
                assert!(!sent, "{state}, but it was sent");
                self.barred.insert(id);
            }
        }
    }

    /// Each operation's last line is an ending, and a true one.
    fn check_journal(&mut self) {
        let directory = Directory(self.folder.path().into());
        verify(&directory, 0).unwrap();
        let mut last = BTreeMap::new();
        for segment in directory.segments().unwrap() {
            let mut lines = Lines::new(directory.read(segment, 0).unwrap());
            while let Some(text) = lines.whole().unwrap() {
                let line: Line = serde_json::from_slice(text).unwrap();
                last.extend(line.operation_id.map(|id| (id, (line.event, line.state.unwrap()))));
            }
        }
        assert!(self.sent.iter().all(|id| last.contains_key(id)));
        for (id, (event, state)) in last {
            assert!(matches!(event, Event::Ended | Event::Settled), "{id} never ended");
            assert!(state == State::Completed || !self.answered.contains(&id));
            self.check_state(id, state);
        }
    }
}

// P13, P18, P19, P20, P27
#[test]
fn no_order_of_events_sends_twice_or_unapproved_or_gives_a_false_state() {
    let config = ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    let sends = std::cell::Cell::new(0);
    proptest!(config, |(steps in prop::collection::vec(step(), 0..200))| {
        let mut world = World::new();
        steps.into_iter().chain([Step::Crash]).for_each(|step| world.take(step));
        world.check_journal();
        assert_eq!(world.broker.journal.ledger.alarm, None);
        sends.set(sends.get() + world.sent.len());
    });
    assert!(sends.get() > 200, "only {} writes came as far as being sent", sends.get());
}

#[test]
fn fetching_a_result_puts_off_the_idle_end_of_its_grant() {
    use Step::*;
    for (between, granted) in [(Fetch(0), true), (Pass(0), false)] {
        let mut world = World::new();
        let write = [Prepare(0, Method::Post), Approve(0), Approve(0), Execute(0), Secure(true)];
        let rest = [Leave, Answer, Pass(3000), between, Pass(3000)];
        write.into_iter().chain(rest).for_each(|step| world.take(step));
        assert_eq!(world.broker.is_granted(world.caller.1, &world.name()), granted);
    }
}

#[test]
fn a_card_ends_after_30_minutes_and_an_approval_after_5() {
    // After no approval it waits for the grant, and after one for its own card.
    for (approvals, seconds) in [(0, 1800), (1, 1800), (2, 300)] {
        let mut world = World::new();
        world.take(Step::Prepare(0, Method::Post));
        (0..approvals).for_each(|_| world.take(Step::Approve(0)));
        let [before, at] = [seconds - 1, 1].map(|seconds| {
            world.take(Step::Pass(seconds));
            let outcome = world.broker.operations[&world.known[0].0].outcome();
            outcome.map(|outcome| outcome.error.as_ref().unwrap().code)
        });
        assert_eq!((before, at), (None, Some(Code::Expired)), "{approvals}");
        assert!(world.broker.summaries(false).is_empty());
    }
}
