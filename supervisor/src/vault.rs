//! The supervisor's side of the vault: it hands over owners' connections, and obeys.

use crate::broker::Broker;
use crate::endpoint::Listener;
use crate::role::Restarts;
use crate::{Error, executor};
use profiles::Role;
use protocol::keys::Checkpoint;
use protocol::messages::control::{FromVault, ToVault};
use protocol::wire::{Reader, WireError, Writer};
use std::convert::Infallible;
use std::rc::Rc;
use tokio::sync::watch;
use tokio::task::{spawn_blocking, spawn_local};

type Control = (Reader<FromVault>, Writer<ToVault>);

pub async fn start(broker: &Broker) -> Result<Control, Error> {
    broker.start(&broker.vault, Role::Vault, broker.home.vault_dir()).await
}

pub async fn keep_running(broker: &Rc<Broker>, mut vault: Control, owners: Listener) -> Infallible {
    let mut restarts = Restarts::new();
    let (noted, latest) = watch::channel(None);
    spawn_local(copy_to_system_log(latest));
    loop {
        match until_locked(broker, &mut vault, &owners, &noted).await {
            Ok(()) => restarts.forgive(),
            Err(error) => tracing::warn!("restarting the vault, locked: {error}"),
        }
        broker.end(&broker.vault).await;
        broker.sleep.vault_ended();
        vault = restarts.again(async || start(broker).await).await;
    }
}

async fn until_locked(
    broker: &Rc<Broker>,
    (orders, vault): &mut Control,
    owners: &Listener,
    noted: &watch::Sender<Option<Checkpoint>>,
) -> Result<(), WireError> {
    loop {
        tokio::select! {
            // A vault that has asked to be ended is given no more connections.
            biased;
            () = broker.sleep.due() => return Ok(()),
            order = orders.next() => match order? {
                FromVault::Start(plan) => executor::start(broker, plan),
                FromVault::Stop(credential) => executor::stop(broker, credential),
                FromVault::Noted(checkpoint) => _ = noted.send_replace(Some(checkpoint)),
                FromVault::Lock => return Ok(()),
            },
            owner = owners.accept() => {
                broker.look_at_storage().await;
                vault.send_with(&ToVault::Owner, owner);
            }
        }
    }
}

/// A busy log daemon holds up nobody: a checkpoint that waits is replaced by the next.
async fn copy_to_system_log(mut latest: watch::Receiver<Option<Checkpoint>>) {
    while latest.changed().await.is_ok() {
        let Some(Checkpoint { seq, chain, key, signature }) = *latest.borrow_and_update() else {
            continue;
        };
        let line = format!(
            r#"checkpoint {{"seq":{seq},"chain":"{chain}","key":"{key}","signature":"{signature}"}}"#
        );
        let _ = spawn_blocking(move || os::syslog::record(&line)).await;
    }
}
