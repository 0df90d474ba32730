//! The vault's door. Each call is a connection of its own, so none is held open at a prompt.

use super::{PATIENCE, open, out_of_turn};
use crate::failure::Outcome;
use os::home::{Home, Socket};
use protocol::ids::{CredentialName, Nonce};
use protocol::keys::OwnerKeys;
use protocol::messages::owner::{Announced, Answer, Ask, Edit, Greeting, Refused, State, Unlocked};
use protocol::rules::Credential;
use protocol::secret::Secret;
use protocol::wire::{Blocking, Door};
use std::os::unix::net::UnixStream;
use std::time::Instant;

/// The answer, which may be a refusal. A vault that is locking hangs up instead, as it exits. The
/// fresh one, which starts when the old one and the executors have been reaped, is then asked.
pub fn exchange(home: &Home, ask: &Ask) -> Outcome<Answer> {
    let once = |stream| -> Outcome<Answer> {
        let (mut wire, _) = greeted(stream)?;
        wire.send(ask)?;
        Ok(wire.receive()?)
    };
    let start = Instant::now();
    // A failure to connect is final: a second try could hide an impostor.
    match once(home.connect(Socket::Owner)?) {
        Err(_) if start.elapsed() < PATIENCE => once(home.connect(Socket::Owner)?),
        outcome => outcome,
    }
}

/// A refusal is a failure.
pub fn ask(home: &Home, ask: &Ask) -> Outcome<Answer> {
    accepted(exchange(home, ask)?)
}

pub fn state(home: &Home) -> Outcome<State> {
    let Answer::State(state) = ask(home, &Ask::State)? else { return Err(out_of_turn()) };
    Ok(state)
}

/// Commands that need an open vault call this before they ask the owner for anything.
pub fn unlocked(home: &Home) -> Outcome<Unlocked> {
    Ok(state(home)?.unlocked.ok_or(Refused::Locked)?)
}

pub fn unlock(home: &Home, keys: &OwnerKeys) -> Outcome {
    ask(home, &Ask::Unlock(Secret::new(keys.opening.reveal()))).map(drop)
}

/// Returns when the executors and the old vault are gone.
pub fn lock(home: &Home) -> Outcome {
    ask(home, &Ask::Lock).map(drop)
}

/// Names and descriptions, in order.
pub fn list(home: &Home) -> Outcome<Vec<(CredentialName, String)>> {
    let Answer::List(all) = ask(home, &Ask::List)? else { return Err(out_of_turn()) };
    Ok(all)
}

pub fn find(home: &Home, name: &CredentialName) -> Outcome<Option<Credential>> {
    match exchange(home, &Ask::Show(name.clone()))? {
        Answer::Show(rules, _) => Ok(Some(rules)),
        Answer::Refused(Refused::Unknown(_)) => Ok(None),
        Answer::Refused(refused) => Err(refused.into()),
        _ => Err(out_of_turn()),
    }
}

/// The rules, and the public half of an SSH key.
pub fn show(home: &Home, name: &CredentialName) -> Outcome<(Credential, Option<String>)> {
    let Answer::Show(rules, key) = ask(home, &Ask::Show(name.clone()))? else {
        return Err(out_of_turn());
    };
    Ok((rules, key))
}

/// Makes a change. Gives the public halves of the SSH keys that it put.
pub fn edit(home: &Home, keys: &OwnerKeys, edit: &Edit) -> Outcome<Vec<(CredentialName, String)>> {
    let digest = edit.digest();
    let (mut wire, nonce) = greeted(home.connect(Socket::Owner)?)?;
    let announced = Announced { nonce, edit: digest };
    wire.send(&Ask::Edit(announced, keys.signer.sign(&announced)))?;
    // A vault that refuses the signature hangs up on the rest. Its answer says why.
    wire.send(edit).ok();
    let Answer::Edited(public) = accepted(wire.receive()?)? else { return Err(out_of_turn()) };
    Ok(public)
}

fn greeted(stream: UnixStream) -> Outcome<(Blocking, Nonce)> {
    let mut wire = open(stream, Door::Vault)?;
    let Greeting(nonce) = wire.receive()?;
    Ok((wire, nonce))
}

fn accepted(answer: Answer) -> Outcome<Answer> {
    match answer {
        Answer::Refused(refused) => Err(refused.into()),
        answer => Ok(answer),
    }
}
