//! The supervisor's messages, which bring every other connection.

use super::{agent, vault};
use crate::broker::Broker;
use crate::shared::{Front, State, Task};
use protocol::ids::CredentialName;
use protocol::messages::control::{Fate, FromFront, ToFront};
use protocol::messages::job::Report;
use protocol::refusal::Code;
use protocol::wire::{self, Reader, WireError};
use std::fmt::Display;
use std::sync::Arc;

pub async fn listen(front: &Arc<Front>, mut messages: Reader<ToFront>) -> Result<(), WireError> {
    loop {
        let message = messages.next().await?;
        front.with(|state| take(front, state, message, &mut messages))?;
    }
}

fn take(
    front: &Arc<Front>,
    state: &mut State,
    message: ToFront,
    link: &mut Reader<ToFront>,
) -> Result<(), WireError> {
    let broker = &mut state.broker;
    match message {
        ToFront::Caller(caller) => match link.socket() {
            Ok(socket) => {
                let id = caller.id;
                let task = Task::spawn(agent::serve(front.clone(), *caller, socket));
                state.callers.insert(id, (None, task));
            }
            Err(_) => state.supervisor.send(&FromFront::Release(caller.id)),
        },
        ToFront::AgentExited(caller) if state.callers.contains_key(&caller) => {
            broker.agent_exited(caller)
        }
        ToFront::AgentExited(_) => {}
        ToFront::ShimExited(caller) => broker.disconnect(caller, "the shim exited"),
        ToFront::Inspected { caller, sha256, signature } => {
            broker.inspected(caller, sha256, signature)
        }
        ToFront::Vault => {
            vault::lost(front, state);
            let (messages, writer) = wire::split(link.socket()?)?;
            state.vault =
                Some((writer.clone(), Task::spawn(vault::listen(front.clone(), messages, writer))));
        }
        ToFront::Executor { credential, version } => {
            match link.socket().and_then(|socket| Ok(wire::split(socket)?)) {
                Ok((reports, jobs)) if broker.executor_started(&credential, version) => {
                    let task =
                        Task::spawn(take_reports(front.clone(), credential.clone(), reports));
                    state.executors.insert(credential, (jobs, task));
                }
                Ok(_) => {}
                Err(cause) => no_executor(broker, &credential, &cause),
            }
        }
        ToFront::NoExecutor { credential, cause } => no_executor(broker, &credential, &cause),
        ToFront::Facts(facts) => (broker.facts, broker.changes) = (facts, broker.changes + 1),
        ToFront::ScreenLocked => broker.screen_locked(),
        ToFront::Sleeping => {
            broker.screen_locked();
            let is_kept =
                broker.list_sessions(false).iter().any(|session| !session.grants.is_empty());
            let otherwise = if state.may_note { Fate::Locking } else { Fate::Locked };
            let fate = if is_kept { Fate::Kept } else { otherwise };
            state.supervisor.send(&FromFront::Sleeping(fate));
        }
    }
    Ok(())
}

fn no_executor(broker: &mut Broker, credential: &CredentialName, cause: &impl Display) {
    tracing::error!("no executor for {credential}: {cause}");
    let why =
        Code::Unavailable.because("Its executor could not be started; the broker's log says why.");
    broker.lose_executor(credential, &why);
}

async fn take_reports(front: Arc<Front>, credential: CredentialName, mut reports: Reader<Report>) {
    while let Ok(report) = reports.next().await
        && front.broker(|broker| broker.report(&credential, report)).is_ok()
    {}
    let why = Code::ConnectionLost.because("Its executor stopped meanwhile.");
    front.broker(|broker| broker.lose_executor(&credential, &why));
}
