//! What both executors do alike: take the loan, check each job again, let a write through only on the
//! owner's signature, and stream the answer back. A [`Backend`] adds HTTP or SSH.

mod gate;
mod links;
mod sink;
mod stop;

pub use gate::Gate;
pub use links::{Links, Tunnels};
pub use sink::{Full, Input, Place, Sink};
pub use stop::Stop;

use crate::approval::{Approval, Intent};
use crate::clock::{Deadline, Moment};
use crate::ids::{CapabilityName, OperationId};
use crate::lock;
use crate::messages::job::{Job, Order, Progress, Report, Snapshot};
use crate::messages::loan::Loan;
use crate::outcome::{Delivery, Ending, Revision};
use crate::refusal::{Code, Refusal};
use crate::request::Request;
use crate::rules::{Cleared, Effect};
use crate::wire::{Reader, WireError, Writer};
use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

pub trait Backend: Send + Sync + 'static {
    /// Reads the object of a write, with no effect. The caller bounds the time.
    fn inspect(&self, write: &Cleared) -> impl Future<Output = Result<Snapshot, Refusal>> + Send;

    /// Does it, at most once. Keeps to the capability's time-out, and heeds [`Sink::stop`]: also
    /// its [`Stop::authority`], at the last moment before the first byte leaves.
    /// `revision` is the one that the owner approved, and that `inspect` has just seen again.
    fn perform(
        &self,
        cleared: &Cleared,
        revision: Option<&Revision>,
        sink: &mut Sink,
    ) -> impl Future<Output = Ending> + Send;

    /// Reads the object of a write, if the rules give a way to. Keeps to the time-out.
    fn read_back(
        &self,
        write: &Cleared,
        sink: &mut Sink,
    ) -> impl Future<Output = Option<Ending>> + Send;
}

/// Serves jobs until the supervisor, the vault or the front hangs up.
pub async fn serve<B: Backend>(
    control: UnixStream,
    backend: impl FnOnce(Loan, Links, Tunnels) -> B,
) -> Result<(), WireError> {
    let opened = links::open(control).await?;
    let links::Opened { loan, links, tunnels, front: (jobs, reports), listening } = opened;
    let executor = Arc::new(Executor {
        gate: Gate::new(loan.listed.clone(), loan.owner),
        backend: backend(loan, links, tunnels),
        reports,
        running: Mutex::default(),
    });
    // Spawned, because waking the runtime's main future costs a system call each time.
    let ended = tokio::select! {
        ended = tokio::spawn(executor.take_jobs(jobs)) => ended,
        ended = listening => ended,
    };
    match ended {
        Ok(Err(WireError::Closed)) | Err(_) => Ok(()),
        Ok(other) => other,
    }
}

struct Executor<B> {
    gate: Gate,
    backend: B,
    reports: Writer<Report>,
    running: Mutex<HashMap<OperationId, sink::Remote>>,
}

impl<B: Backend> Executor<B> {
    async fn take_jobs(self: Arc<Self>, mut jobs: Reader<Job>) -> Result<(), WireError> {
        loop {
            let Job(id, order) = jobs.next().await?;
            let mut running = lock(&self.running);
            let delivery = match (&order, running.get(&id)) {
                (Order::Stop | Order::Withhold | Order::Credit(_) | Order::Input(_), remote) => {
                    // Without one, the job ended while this was on its way.
                    remote.map_or(Ok(()), |remote| remote.steer(order))?;
                    continue;
                }
                (_, Some(_)) => return Err(WireError::OutOfTurn),
                (Order::Read(.., delivery) | Order::Execute(.., delivery), None) => *delivery,
                (Order::Prepare(..) | Order::ReadBack(..), None) => Delivery::Kept,
            };
            let (sink, remote) = Sink::new(id, delivery, self.reports.clone());
            running.insert(id, remote);
            tokio::spawn(self.clone().run(id, order, sink));
        }
    }

    async fn run(self: Arc<Self>, id: OperationId, order: Order, mut sink: Sink) {
        // The rarer paths are boxed, so that a read does not allocate room for them.
        let last = match order {
            Order::Read(name, request, _) => Progress::End(match self.gate.read(&name, &request) {
                Ok(cleared) => self.backend.perform(&cleared, None, &mut sink).await,
                Err(refusal) => Ending::NotSent(refusal),
            }),
            Order::Prepare(name, request) => {
                let snapshot = Box::pin(self.prepare(&name, &request, &sink)).await;
                Progress::Prepared(snapshot.map(|it| self.gate.prepared(&name, &request, it)))
            }
            Order::Execute(intent, approval, _) => {
                Box::pin(self.execute(&intent, &approval, &mut sink))
                    .await
                    .unwrap_or_else(|refusal| Progress::End(Ending::NotSent(refusal)))
            }
            Order::ReadBack(name, request) => match self.gate.clear(&name, &request) {
                Ok(cleared) => Box::pin(self.read_back(&cleared, &mut sink)).await,
                Err(_) => Progress::ReadBack(None),
            },
            Order::Stop | Order::Withhold | Order::Credit(_) | Order::Input(_) => return,
        };
        lock(&self.running).remove(&id);
        self.reports.send(&Report(id, last));
    }

    async fn prepare(
        &self,
        name: &CapabilityName,
        request: &Request,
        sink: &Sink,
    ) -> Result<Snapshot, Refusal> {
        self.inspect(&self.gate.clear(name, request)?, sink).await
    }

    async fn inspect(&self, cleared: &Cleared<'_>, sink: &Sink) -> Result<Snapshot, Refusal> {
        if cleared.capability().effect == Effect::Read {
            return Ok(Snapshot::default());
        }
        let (stop, deadline) = (sink.stop(), Deadline::after(cleared.capability().timeout));
        let mut snapshot = tokio::select! {
            biased;
            refusal = stop.lapsed() => return Err(refusal),
            snapshot = self.backend.inspect(cleared) => snapshot?,
            () = deadline.reached() => {
                return Err(Code::Timeout.because(
                    "Reading the object's revision took too long, so nothing was written. Try again.",
                ));
            }
        };
        snapshot.current.take_if(|current| current.len() > Snapshot::LIMIT);
        Ok(snapshot)
    }

    async fn execute(
        &self,
        intent: &Intent,
        approval: &Approval,
        sink: &mut Sink,
    ) -> Result<Progress, Refusal> {
        let cleared = self.gate.spend(intent, approval, Moment::now())?;
        sink.approved_until(approval.terms.expires);
        if intent.revision.is_some()
            && self.inspect(&cleared, sink).await?.revision != intent.revision
        {
            return Err(Code::StaleRevision.because(
                "The object changed after this write was prepared, so it was not sent. \
                 Read it again and prepare a new write.",
            ));
        }
        // Reading the revision took time.
        sink.stop().authority()?;
        match self.backend.perform(&cleared, intent.revision.as_ref(), sink).await {
            Ending::NotSent(refusal) => return Err(refusal),
            ending => sink.end_result(ending),
        }
        Ok(self.read_back(&cleared, sink).await)
    }

    async fn read_back(&self, cleared: &Cleared<'_>, sink: &mut Sink) -> Progress {
        Progress::ReadBack(match cleared.capability().effect {
            Effect::Write => self.backend.read_back(cleared, sink).await,
            Effect::Read => None,
        })
    }
}
