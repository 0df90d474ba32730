//! The supervisor's side of the executors. Each reaches only what the vault's plan for it names.

use crate::broker::Broker;
use crate::network;
use crate::role::{self, Child, Order, Ready};
use profiles::{Grants, Role};
use protocol::address::Destination;
use protocol::ids::{CredentialName, CredentialVersion};
use protocol::messages::control::{
    Found, FromExecutor, Jump, Need, Plan, ProcessRole, Reach, Running, ToExecutor, ToFront,
    ToVault, Unreachable,
};
use protocol::wire::{Reader, WireError, Writer};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use tokio::task::JoinSet;

/// Past either, an executor is not read from until it has caught up.
const MOST_OPEN_NEEDS: usize = 64;
const MOST_UNREAD: usize = protocol::MIB;

/// Dropping it kills the process.
pub struct Executor {
    credential: CredentialName,
    version: CredentialVersion,
    child: Child<ToExecutor>,
    /// The front's and the vault's sockets to it, until it is confined.
    links: Option<(UnixStream, UnixStream)>,
    task: JoinSet<()>,
}

impl Executor {
    pub fn running(&self) -> Running {
        let http = self.child.role == Role::HttpExec;
        let role = if http { ProcessRole::HttpExec } else { ProcessRole::SshExec };
        Running { role, pid: self.child.pid, credential: Some(self.credential.clone()) }
    }
}

/// The front always hears of it: either `Executor` or `NoExecutor`.
pub fn start(broker: &Rc<Broker>, plan: Plan) {
    let credential = plan.credential.clone();
    broker.executors.borrow_mut().remove(&credential);
    // Without a front, nobody is waiting for it.
    if broker.front.control().is_some() {
        match launch(broker, plan) {
            Ok(executor) => drop(broker.executors.borrow_mut().insert(credential, executor)),
            Err(error) => refuse(broker, credential, error.to_string()),
        }
    }
    broker.announce();
}

pub fn stop(broker: &Broker, credential: CredentialName) {
    let executor = broker.executors.borrow_mut().remove(&credential);
    if executor.is_some_and(|executor| executor.links.is_some()) {
        refuse(broker, credential, "its credential changed while it started".into());
    }
    broker.announce();
}

fn refuse(broker: &Broker, credential: CredentialName, cause: String) {
    tracing::warn!("no executor for {credential}: {cause}");
    if let Some(front) = broker.front.control() {
        front.send(&ToFront::NoExecutor { credential, cause });
    }
}

fn launch(broker: &Rc<Broker>, plan: Plan) -> io::Result<Executor> {
    let (role, ports) = match &plan.reach {
        Reach::Http(all) => (Role::HttpExec, all.iter().map(|to| to.port).collect()),
        Reach::Ssh { .. } => (Role::SshExec, vec![]),
    };
    let ((front, to_front), (vault, to_vault)) = (UnixStream::pair()?, UnixStream::pair()?);
    [&front, &to_front].into_iter().for_each(|end| os::descriptors::widen(end.as_fd()));
    let order = Order { role, grants: Grants { directory: None, ports } };
    let (child, reader) = Child::start(&broker.zygote, order)?;
    child.control.send_with(&ToExecutor::Vault, to_vault);
    child.control.send_with(&ToExecutor::Front, to_front);
    let (credential, version, mut task) = (plan.credential.clone(), plan.version, JoinSet::new());
    task.spawn_local(attend(broker.clone(), plan, reader, child.control.clone()));
    Ok(Executor { credential, version, child, links: Some((front, vault)), task })
}

/// It is cancelled when its executor is dropped, so the entry under its name is always its own.
async fn attend(
    broker: Rc<Broker>,
    plan: Plan,
    reader: Reader<Ready>,
    control: Writer<ToExecutor>,
) {
    let credential = plan.credential.clone();
    match role::confined(reader).await {
        Ok(needs) => {
            introduce(&broker, &credential);
            let _ = supply_needs(&broker, Rc::new(plan.reach), needs, control).await;
        }
        Err(cause) => refuse(&broker, credential.clone(), cause),
    }
    let executor = broker.executors.borrow_mut().remove(&credential);
    broker.announce();
    if let Some(Executor { child, mut task, .. }) = executor {
        task.detach_all();
        child.stop().await;
    }
}

/// Only a confined executor is linked to the vault.
fn introduce(broker: &Broker, credential: &CredentialName) -> Option<()> {
    let mut executors = broker.executors.borrow_mut();
    let executor = executors.get_mut(credential)?;
    let ((front, vault), version) = (executor.links.take()?, executor.version);
    let name = || credential.clone();
    broker.vault.control()?.send_with(&ToVault::Executor { credential: name(), version }, vault);
    broker.front.control()?.send_with(&ToFront::Executor { credential: name(), version }, front);
    Some(())
}

async fn supply_needs(
    broker: &Rc<Broker>,
    reach: Rc<Reach>,
    mut needs: Reader<FromExecutor>,
    control: Writer<ToExecutor>,
) -> Result<(), WireError> {
    let mut open = JoinSet::new();
    loop {
        control.drained_to(MOST_UNREAD).await;
        tokio::select! {
            need = needs.next(), if open.len() < MOST_OPEN_NEEDS => {
                let (FromExecutor(ticket, need), broker, reach) = (need?, broker.clone(), reach.clone());
                open.spawn_local(async move { (ticket, supply(&broker, &reach, need).await) });
            }
            Some(done) = open.join_next() => match done.map_err(io::Error::other)? {
                (_, None) => return Err(WireError::OutOfTurn),
                (ticket, Some(Ok((found, Some(socket))))) => {
                    control.send_with(&ToExecutor::Answer(ticket, Ok(found)), socket);
                }
                (ticket, Some(answer)) => {
                    control.send(&ToExecutor::Answer(ticket, answer.map(|(found, _)| found)));
                }
            },
        }
    }
}

/// `None` for what this executor has no business asking.
async fn supply(
    broker: &Rc<Broker>,
    reach: &Reach,
    need: Need,
) -> Option<Result<(Found, Option<OwnedFd>), Unreachable>> {
    Some(match (reach, need) {
        (Reach::Http(destinations), Need::Addresses(index)) => {
            network::resolve(destinations.get(index)?)
                .await
                .map(|all| (Found::Addresses(all), None))
        }
        (Reach::Http(_), Need::Roots) => Ok((Found::Roots(broker.roots.get().await), None)),
        (Reach::Ssh { destination, jumps }, Need::Connection) => match jumps.split_first() {
            None => network::dial(destination).await,
            Some((jump, before)) => tunnel(broker, destination, jump, before),
        }
        .map(|socket| (Found::Connection, Some(socket))),
        _ => return None,
    })
}

fn tunnel(
    broker: &Rc<Broker>,
    destination: &Destination,
    jump: &Jump,
    before: &[Jump],
) -> Result<OwnedFd, Unreachable> {
    if destination.host.parse().is_ok_and(|address| !destination.permits(address)) {
        return Err(Unreachable::Forbidden);
    }
    if !broker.executors.borrow().contains_key(&jump.credential) {
        let reach = Reach::Ssh { destination: jump.destination.clone(), jumps: before.to_vec() };
        start(broker, Plan { credential: jump.credential.clone(), version: jump.version, reach });
    }
    let executors = broker.executors.borrow();
    let carrier = executors.get(&jump.credential).filter(|carrier| carrier.version == jump.version);
    let carrier = carrier.ok_or_else(|| {
        Unreachable::System(format!("its jump host {} is not available", jump.credential))
    })?;
    let (near, far) = UnixStream::pair().map_err(network::system)?;
    carrier.child.control.send_with(&ToExecutor::Tunnel(destination.clone()), far);
    Ok(near.into())
}
