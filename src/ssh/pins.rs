//! Which host keys a credential trusts. None is taken from the network unless the owner confirms it.

use super::openssh;
use crate::draft::Draft;
use crate::failure::{Failure, Outcome};
use crate::output::say;
use crate::prompt;
use protocol::rules::Credential;
use protocol::rules::ssh::{Pin, PinKind, Ssh};
use std::process::Command;
use toml_edit::{Array, value};

/// Leaves the draft with at least one good host key or authority. `old` is the credential that it replaces.
pub fn settle(draft: &mut Draft, old: Option<&Credential>) -> Outcome {
    let rules = draft.rules()?;
    let Some(ssh) = super::of(&rules) else { return Ok(()) };
    let same_host = |old: &&Ssh| (old.destination(), &old.jump) == (ssh.destination(), &ssh.jump);
    let pinned = old.and_then(super::of).filter(same_host).map_or(Ok(Vec::new()), written)?;
    let mut pins = written(ssh)?;
    if !pins.iter().any(Pin::vouches) {
        pins = [ask(ssh, pinned, &pins)?, pins].concat();
    }
    let lines = Vec::from_iter(pins.iter().map(Pin::line));
    if lines != ssh.host_keys {
        draft.document["ssh"]["host_keys"] = value(Array::from_iter(lines));
    }
    Ok(())
}

fn written(ssh: &Ssh) -> Outcome<Vec<Pin>> {
    let pin = |(number, line): (usize, &String)| {
        Pin::parse(line).ok_or_else(|| {
            Failure::new(format!(
                "entry {number} of `host_keys` is not an Ed25519, ECDSA or RSA key; copy the line \
                 in the host's /etc/ssh/ssh_host_ed25519_key.pub, or for a host with a certificate \
                 write \"@cert-authority\" and the authority's public key"
            ))
        })
    };
    (1..).zip(&ssh.host_keys).map(pin).collect()
}

/// Keeps what is pinned, unless the host shows another key and the owner accepts it.
fn ask(ssh: &Ssh, mut pinned: Vec<Pin>, revoked: &[Pin]) -> Outcome<Vec<Pin>> {
    let is_revoked = |pin: &Pin| revoked.iter().any(|revoked| revoked.key == pin.key);
    pinned.retain(|pin| !is_revoked(pin));
    if pinned.iter().any(|pin| pin.kind == PinKind::Authority) {
        return Ok(pinned);
    }
    let Ssh { host, port, .. } = ssh;
    let missing = |cause: &str| {
        Failure::new(format!(
            "no host key is known for {host}, and {cause}; put the line in its \
             /etc/ssh/ssh_host_ed25519_key.pub into `host_keys`, or for an import into known_hosts"
        ))
    };
    let shown = match ssh.jump {
        _ if !prompt::at_terminal() => Err(missing("there is no terminal to confirm one at")),
        Some(_) => Err(missing("only its jump host can reach it")),
        None => Ok(scan(ssh)?),
    };
    if pinned.iter().any(Pin::vouches) {
        let shown = shown.as_deref().unwrap_or_default();
        if shown.is_empty() || shown.iter().any(|key| pinned.contains(key)) {
            return Ok(pinned);
        }
    }
    let key = shown?.into_iter().min_by_key(|pin| (!pin.key.is_ed25519(), pin.key.is_rsa()));
    let key = key.ok_or_else(|| missing(&format!("no SSH server answers on port {port}")))?;
    if is_revoked(&key) {
        return Err(Failure::new(format!(
            "{host} shows {key}, which is revoked; give it a new key"
        )));
    }
    for old in pinned.iter().filter(|pin| pin.vouches()) {
        say(format!("THE HOST KEY HAS CHANGED. Pinned until now:\n  {old}"))?;
    }
    say(format!("{host} port {port} shows this host key:\n  {key}"))?;
    say("On that host, `cat /etc/ssh/*.pub | ssh-keygen -lf -` should print the same.")?;
    if !prompt::confirm("Trust this key?")? {
        return Err(Failure::new("the host key was not trusted, so nothing was changed"));
    }
    Ok(vec![key])
}

fn scan(ssh: &Ssh) -> Outcome<Vec<Pin>> {
    let arguments = ["-T", "10", "-p", &ssh.port.to_string(), "--", &ssh.host];
    let lines = openssh(Command::new("ssh-keyscan").args(arguments))?.stdout;
    Ok(String::from_utf8_lossy(&lines).lines().filter_map(Pin::parse).collect())
}
