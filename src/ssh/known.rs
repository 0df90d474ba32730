//! What OpenSSH's files say of a host's keys, as `ssh-keygen -F` tells it.

use super::{config::HostConfig, openssh};
use crate::failure::{Failure, Outcome};
use crate::files::unreadable;
use protocol::rules::ssh::{Pin, PinKind};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Known {
    pub pins: Vec<Pin>,
    /// No line gives this very host's key, so the pins may be meant for other hosts.
    pub inferred: bool,
}

pub fn of(config: &HostConfig) -> Outcome<Known> {
    let (files, host) = (files(config), config.host());
    let (name, without_port) = match (config.get("hostkeyalias"), config.port()) {
        (Some(alias), _) => (alias.into(), None),
        (None, "22") => (host.into(), None),
        (None, port) => (format!("[{host}]:{port}"), Some(host)),
    };
    let mut pins = lines_for(&name, &files)?;
    let inferred = !pins.iter().any(|pin| pin.kind == PinKind::Host);
    if let Some(host) = without_port {
        // ssh falls back on the lines for port 22.
        let found = pins.iter().any(Pin::vouches);
        pins.extend(lines_for(host, &files)?.into_iter().filter(|pin| !found || !pin.vouches()));
    }
    if let Some(list) = config.get("revokedhostkeys") {
        let list = config.file(list).unwrap_or(list.into());
        revoke(&mut pins, &list, &config.alias)?;
    }
    let (mut pins, revoked): (Vec<_>, Vec<_>) = pins.into_iter().partition(Pin::vouches);
    pins.retain(|pin| revoked.iter().all(|revoked| revoked.key != pin.key));
    // Beside hosts' own keys alone, a revocation has nothing more to say.
    if pins.is_empty() || pins.iter().any(|pin| pin.kind == PinKind::Authority) {
        pins.extend(revoked);
    }
    Ok(Known { pins, inferred })
}

/// ssh prints several paths, and one path with spaces, alike.
fn files(config: &HostConfig) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for list in config.all("userknownhostsfile").chain(config.all("globalknownhostsfile")) {
        let words = Vec::from_iter(list.split(' '));
        for length in 1..=words.len() {
            files.extend(words.windows(length).filter_map(|name| config.file(&name.join(" "))));
        }
    }
    files
}

fn lines_for(name: &str, files: &[PathBuf]) -> Outcome<Vec<Pin>> {
    let mut pins = Vec::new();
    for file in files {
        let found = openssh(Command::new("ssh-keygen").args(["-F", name, "-f"]).arg(file))?;
        for pin in String::from_utf8_lossy(&found.stdout).lines().filter_map(Pin::parse) {
            if !pins.contains(&pin) {
                pins.push(pin);
            }
        }
    }
    Ok(pins)
}

/// Adds what `RevokedHostKeys` names: a file of public keys, or a binary revocation list.
fn revoke(pins: &mut Vec<Pin>, list: &Path, alias: &str) -> Outcome {
    let content = std::fs::read(list).map_err(|error| unreadable(list, &error))?;
    if !content.starts_with(b"SSHKRL") {
        let lines = String::from_utf8_lossy(&content);
        let lines = lines.trim_start_matches('\u{feff}').lines().filter(|it| !it.starts_with('#'));
        pins.extend(lines.filter_map(|line| Pin::parse(&format!("@revoked {line}"))));
        return Ok(());
    }
    for pin in pins.iter_mut().filter(|pin| pin.vouches()) {
        if pin.kind == PinKind::Authority {
            return Err(Failure::new(format!(
                "{alias} is trusted through an authority, less the certificates that {} revokes, \
                 and such a list cannot be sealed; pin the host's own key with `postern add`",
                list.display()
            )));
        }
        let mut key = tempfile::NamedTempFile::new()?;
        writeln!(key, "{}", pin.line())?;
        let query = openssh(Command::new("ssh-keygen").arg("-Qf").args([list, key.path()]))?;
        if !query.status.success() {
            pin.kind = PinKind::Revoked;
        }
    }
    Ok(())
}
