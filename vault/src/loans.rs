//! One executor's socket. The supervisor said whose it is, and nothing on it can name another.

use crate::contents::{Entry, Hex, refreshes};
use crate::ssh;
use crate::state::Vault;
use protocol::ids::{CredentialName, CredentialVersion};
use protocol::messages::loan::{Answer, Ask, Lent, Loan};
use protocol::messages::owner::one_line;
use protocol::rules::Service;
use protocol::secret::Secret;
use protocol::slots::{Further, Slot};
use protocol::wire;
use std::os::unix::net::UnixStream;
use std::rc::Rc;

pub async fn serve(
    vault: Rc<Vault>,
    socket: UnixStream,
    name: CredentialName,
    version: CredentialVersion,
) -> Option<()> {
    let (entry, owner, revision_key) = {
        let contents = &vault.open().ok()?.contents;
        (contents.current(&name, version)?.clone(), contents.owner, contents.revision_key(&name))
    };
    let (mut asks, executor) = wire::split(socket).ok()?;
    let (lent, further) = (lent(&entry)?, further(&entry));
    executor.send(&Loan { listed: entry.listed(), owner, revision_key, lent, further });
    let executor = executor.retype::<Answer>();
    loop {
        let answer = match asks.next().await.ok()? {
            Ask::Sign { binding, login } => sign(&vault, &entry, &binding, &login),
            Ask::Store(token) => store(&vault, &entry, token),
        };
        executor.send(&answer.unwrap_or(Answer::Refused));
        // An executor that does not read gets no more, and one that floods starves nobody.
        executor.drained_to(0).await;
    }
}

fn lent(entry: &Entry) -> Option<Lent> {
    let copy = |held: &Hex| Secret::new(held.0.reveal());
    let secret = entry.secret.borrow();
    match &entry.rules.service {
        Service::Ssh(host) if host.uses_key() => {
            ssh::public_half(&entry.rules, secret.0.reveal()).map(Lent::PublicKey)
        }
        _ if refreshes(&entry.rules) => Some(Lent::Refresh { token: copy(&secret) }),
        _ => Some(Lent::Secret(copy(&secret))),
    }
}

fn further(entry: &Entry) -> Further {
    let mut further = Further::default();
    for slot in Slot::ALL {
        if let Some(held) = entry.further(slot) {
            further.insert(slot, Secret::new(held.0.reveal()));
        }
    }
    further
}

/// Only while the vault is open and the credential is as it was lent.
fn sign(vault: &Vault, lent: &Entry, binding: &[u8], login: &[u8]) -> Option<Answer> {
    vault.open().ok()?.contents.current(&lent.rules.name, lent.version)?;
    let Service::Ssh(host) = &lent.rules.service else { return None };
    let signature = ssh::sign_login(host, lent.secret.borrow().0.reveal(), binding, login)?;
    Some(Answer::Signed(signature.into()))
}

/// The old token may be spent, so the new one is taken even while locking or after a change of
/// rules, and stays in memory if the disk fails. It never replaces a secret that the owner gave since.
fn store(vault: &Vault, lent: &Entry, token: Secret) -> Option<Answer> {
    let opened = vault.opened.borrow();
    let opened = opened.as_ref()?;
    let entry = opened.contents.credentials.get(&lent.rules.name)?;
    if !refreshes(&entry.rules) || !Rc::ptr_eq(&entry.secret, &lent.secret) {
        return None;
    }
    one_line(token.reveal()).ok()?;
    entry.secret.replace(Hex(token));
    let stored = vault.store(&opened.key, &opened.contents);
    stored.inspect_err(|refused| tracing::warn!("vault: a new refresh token: {refused}")).ok()?;
    Some(Answer::Stored)
}
