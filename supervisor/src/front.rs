//! The supervisor's side of the front: it hands over identified callers, and watches them.

use crate::Error;
use crate::broker::Broker;
use crate::caller::{self, Identified};
use crate::endpoint::Listener;
use crate::role::Restarts;
use profiles::Role;
use protocol::caller::{Caller, CallerId};
use protocol::messages::control::{FromFront, ToFront};
use protocol::wire::{Reader, WireError, Writer};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use tokio::task::{AbortHandle, JoinSet};

/// Well past the front's limit on sessions, so that it is the front that refuses, with a reason.
const MOST_CALLERS: usize = 2048;

type Control = (Reader<FromFront>, Writer<ToFront>);
/// The callers of fronts that have died, by their shim's pid.
type Earlier = BTreeMap<u32, Arc<Identified>>;

pub async fn start(broker: &Broker) -> Result<Control, Error> {
    broker.start(&broker.front, Role::Front, broker.home.journal_dir()).await
}

pub async fn keep_running(broker: &Broker, mut front: Control, agents: Listener) -> Infallible {
    let mut restarts = Restarts::new();
    let (mut last, mut earlier) = (CallerId(0), Earlier::new());
    loop {
        let (requests, writer) = front;
        let mut callers =
            Callers { front: writer, connected: BTreeMap::new(), earlier, tasks: JoinSet::new() };
        let Err(error) = serve(broker, requests, &mut callers, &agents, &mut last).await;
        earlier = callers.part();
        tracing::warn!("restarting the front: {error}");
        broker.end(&broker.front).await;
        front = restarts.again(async || start(broker).await).await;
    }
}

async fn serve(
    broker: &Broker,
    mut requests: Reader<FromFront>,
    callers: &mut Callers,
    agents: &Listener,
    last: &mut CallerId,
) -> Result<Infallible, WireError> {
    let mut arriving = JoinSet::new();
    loop {
        tokio::select! {
            request = requests.next() => match request? {
                FromFront::Inspect(id) => callers.inspect(id),
                FromFront::Release(id) => callers.release(id),
                FromFront::Summon => broker.desktop.summon(),
                FromFront::Sleeping(fate) => broker.sleep.hear(fate),
            },
            socket = agents.accept() => if callers.connected.len() + arriving.len() < MOST_CALLERS {
                broker.desktop.look_again();
                // A caller's program may lie on a file system that stalls.
                arriving.spawn_blocking(|| caller::identify(&socket).map(|who| (who, socket)));
            },
            Some(Ok(arrived)) = arriving.join_next() => match arrived {
                Ok((who, socket)) => {
                    last.0 += 1;
                    let is_dialog = broker.desktop.is_dialog(&who.shim.pinned);
                    callers.admit(*last, who, is_dialog, socket);
                }
                Err(error) => tracing::warn!("refused a caller that could not be pinned: {error}"),
            },
            Some(_) = callers.tasks.join_next() => {}
            () = broker.desktop.screen_locked() => callers.front.send(&ToFront::ScreenLocked),
        }
    }
}

struct Callers {
    front: Writer<ToFront>,
    connected: BTreeMap<CallerId, (Arc<Identified>, AbortHandle)>,
    earlier: Earlier,
    tasks: JoinSet<()>,
}

impl Callers {
    fn admit(&mut self, id: CallerId, mut who: Identified, is_dialog: bool, socket: UnixStream) {
        // A shim hides once it is identified. One that is still alive has had its pid all along.
        self.earlier.retain(|_, known| known.shim.pinned.is_alive());
        if let Some(known) = self.earlier.remove(&who.shim.pinned.pid())
            && who.shim.facts.executable.is_none()
        {
            who.shim.facts = known.shim.facts.clone();
        }
        let within = who.ancestors.iter().flat_map(|&pid| self.with_shim(pid)).collect();
        let (shim, agent) = (who.shim.facts.clone(), who.agent.facts.clone());
        let caller = Box::new(Caller { id, shim, agent, within, is_dialog });
        self.front.send_with(&ToFront::Caller(caller), socket);
        let (who, front) = (Arc::new(who), self.front.clone());
        let watched = who.clone();
        let watch = self.tasks.spawn_local(async move {
            let report = async |process: &caller::Held, exited| {
                process.pinned.exited().await;
                front.send(&exited);
            };
            tokio::join!(
                report(&watched.agent, ToFront::AgentExited(id)),
                report(&watched.shim, ToFront::ShimExited(id)),
            );
        });
        self.connected.insert(id, (who, watch));
    }

    /// A shim that is still alive has had its pid all along.
    fn with_shim(&self, pid: u32) -> impl Iterator<Item = CallerId> {
        let shims = self.connected.iter().map(|(id, (who, _))| (*id, &who.shim.pinned));
        shims.filter(move |(_, shim)| shim.pid() == pid && shim.is_alive()).map(|(id, _)| id)
    }

    fn inspect(&mut self, caller: CallerId) {
        let who = self.connected.get(&caller).map(|(who, _)| who.clone());
        let inspection = tokio::task::spawn_blocking(|| who.map(|who| who.agent.inspect()));
        let front = self.front.clone();
        self.tasks.spawn_local(async move {
            let (sha256, signature) = inspection.await.ok().flatten().unwrap_or_default();
            front.send(&ToFront::Inspected { caller, sha256, signature });
        });
    }

    fn part(mut self) -> Earlier {
        let connected = self.connected.into_values();
        self.earlier.extend(connected.map(|(who, _)| (who.shim.pinned.pid(), who)));
        self.earlier
    }

    fn release(&mut self, id: CallerId) {
        if let Some((_, watch)) = self.connected.remove(&id) {
            watch.abort();
        }
    }
}
