//! Which host keys a credential trusts. None is taken from the network unless the owner confirms it.

use super::openssh;
use crate::draft::Draft;
use crate::failure::{Failure, Outcome};
use crate::output::say;
use crate::prompt;
use protocol::rules::Credential;
use protocol::rules::ssh::Ssh;
use russh::keys::{Algorithm, HashAlg, PublicKey};
use std::process::Command;
use toml_edit::{Array, value};

/// Leaves the draft with at least one good host key. `old` is the credential that it replaces.
pub fn settle(draft: &mut Draft, old: Option<&Credential>) -> Outcome {
    let rules = draft.rules()?;
    let Some(ssh) = super::of(&rules) else { return Ok(()) };
    let same_host = |old: &&Ssh| (old.destination(), &old.jump) == (ssh.destination(), &ssh.jump);
    let pinned = old.and_then(super::of).filter(same_host).map_or(Ok(Vec::new()), written)?;
    let keys = if ssh.host_keys.is_empty() { ask(ssh, pinned)? } else { written(ssh)? };
    let lines = keys.iter().map(PublicKey::to_openssh).collect::<Result<Vec<_>, _>>()?;
    if lines != ssh.host_keys {
        draft.document["ssh"]["host_keys"] = value(Array::from_iter(lines));
    }
    Ok(())
}

/// The key in a line of a `.pub` file, of known_hosts or from ssh-keyscan, if we can check its type.
pub fn parse(line: &str) -> Option<PublicKey> {
    let words = Vec::from_iter(line.split_whitespace());
    let mut keys = words.windows(2).filter_map(|two| PublicKey::from_openssh(&two.join(" ")).ok());
    keys.find(|key| rank(key).is_some())
}

pub fn describe(key: &PublicKey) -> String {
    format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256))
}

fn rank(key: &PublicKey) -> Option<u8> {
    match key.algorithm() {
        Algorithm::Ed25519 => Some(0),
        Algorithm::Ecdsa { .. } => Some(1),
        Algorithm::Rsa { .. } => Some(2),
        _ => None,
    }
}

fn written(ssh: &Ssh) -> Outcome<Vec<PublicKey>> {
    let key = |(number, line): (usize, &String)| {
        parse(line).filter(|_| !line.trim_start().starts_with('@')).ok_or_else(|| {
            Failure::new(format!(
                "entry {number} of `host_keys` is not a host's Ed25519, ECDSA or RSA key; copy the \
                 line in its /etc/ssh/ssh_host_ed25519_key.pub"
            ))
        })
    };
    (1..).zip(&ssh.host_keys).map(key).collect()
}

/// Keeps what is pinned, unless the host shows another key and the owner accepts it.
fn ask(ssh: &Ssh, pinned: Vec<PublicKey>) -> Outcome<Vec<PublicKey>> {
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
    if !pinned.is_empty() {
        let shown = shown.as_deref().unwrap_or_default();
        if shown.is_empty() || shown.iter().any(|key| pinned.contains(key)) {
            return Ok(pinned);
        }
    }
    let key = shown?.into_iter().min_by_key(rank);
    let key = key.ok_or_else(|| missing(&format!("no SSH server answers on port {port}")))?;
    for old in &pinned {
        say(format!("THE HOST KEY HAS CHANGED. Pinned until now:\n  {}", describe(old)))?;
    }
    say(format!("{host} port {port} shows this host key:\n  {}", describe(&key)))?;
    say("On that host, `cat /etc/ssh/*.pub | ssh-keygen -lf -` should print the same.")?;
    if !prompt::confirm("Trust this key?")? {
        return Err(Failure::new("the host key was not trusted, so nothing was changed"));
    }
    Ok(vec![key])
}

fn scan(ssh: &Ssh) -> Outcome<Vec<PublicKey>> {
    let arguments = ["-T", "10", "-p", &ssh.port.to_string(), "--", &ssh.host];
    let lines = openssh(Command::new("ssh-keyscan").args(arguments))?.stdout;
    Ok(String::from_utf8_lossy(&lines).lines().filter_map(parse).collect())
}
