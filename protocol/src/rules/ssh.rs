//! The `[ssh]` table.

mod trust;

pub use trust::{Distrust, Pin, PinKind, Trust};

use super::values::Flaw;
use crate::address::{Destination, permitted};
use crate::ids::CredentialName;
use serde::Deserialize;
use std::net::IpAddr;
use std::time::SystemTime;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ssh {
    pub host: String,
    #[serde(default = "default_port")]
    pub port: u16,
    pub user: String,
    /// Each is a [`Pin`]. The broker seals no rules without one.
    #[serde(default)]
    pub host_keys: Vec<String>,
    /// What the host's certificate calls it, if not `host`.
    pub host_key_alias: Option<String>,
    pub auth: SshAuth,
    pub jump: Option<CredentialName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum SshAuth {
    /// `postern add` reads `cert_file` into `cert`.
    Key {
        cert_file: Option<String>,
        cert: Option<String>,
    },
    Generate {},
    Password {},
}

pub fn has_expired(cert: &ssh_key::Certificate) -> bool {
    cert.valid_before_time().is_some_and(|end| end < SystemTime::now())
}

fn default_port() -> u16 {
    22
}

impl Ssh {
    pub fn destination(&self) -> Destination {
        Destination { host: self.host.clone(), port: self.port, loopback_only: false }
    }

    pub fn uses_key(&self) -> bool {
        self.auth != SshAuth::Password {}
    }

    /// In OpenSSH's one-line form.
    pub fn certificate(&self) -> Option<&str> {
        match &self.auth {
            SshAuth::Key { cert, .. } => cert.as_deref(),
            SshAuth::Generate {} | SshAuth::Password {} => None,
        }
    }

    pub(super) fn validate(&self) -> Result<(), Flaw> {
        let word = |text: &str| {
            (1..=255).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
        };
        if !word(&self.host) || !word(&self.user) || self.port == 0 {
            return Err("`host` and `user` are each one word, and `port` is above 0");
        }
        if !self.host_key_alias.as_deref().is_none_or(word) {
            return Err("`host_key_alias` is one word: a principal of the host's certificate");
        }
        let name = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if self.host.parse::<IpAddr>().is_err() && !self.host.bytes().all(name) {
            return Err(
                "`host` is a bare name or address: give `user` and `port` on their own lines",
            );
        }
        if self.host.parse().is_ok_and(|address| !permitted(address)) {
            return Err("a credential is never sent to a link-local or metadata address");
        }
        Ok(())
    }
}
