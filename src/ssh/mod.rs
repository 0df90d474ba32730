//! The SSH side of `add`, `rotate` and `import ssh`: private keys, and host keys to pin.

pub mod config;
pub mod key;
mod keygen;
pub mod keyring;
pub mod known;
pub mod pins;
pub mod probe;
pub mod proxy_command;

use crate::failure::{Failure, Outcome};
use protocol::rules::{Credential, Service, ssh::Ssh};
use std::process::{Command, Output, Stdio};

pub fn of(rules: &Credential) -> Option<&Ssh> {
    match &rules.service {
        Service::Ssh(ssh) => Some(ssh),
        Service::Http(_) => None,
    }
}

/// Runs one of OpenSSH's programs, which know their own files best.
pub fn openssh(command: &mut Command) -> Outcome<Output> {
    command.stdin(Stdio::null()).output().map_err(|error| {
        let program = command.get_program().display();
        Failure::new(format!("cannot run {program}: {error}; install OpenSSH's client"))
    })
}
