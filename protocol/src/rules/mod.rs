//! A credential's rules, and the one check of a request against them. The front, the executors and
//! `postern check` all call [`Credential::clear`].

pub mod aliases;
mod auth;
mod cleared;
pub mod command;
pub mod conditions;
pub mod fields;
mod file;
pub mod git;
mod graphql;
pub mod headers;
pub mod http;
#[cfg(test)]
mod http_tests;
pub mod parameters;
pub mod paths;
mod record;
pub mod rooted;
pub mod ssh;
mod values;
mod within;

pub use cleared::{Clearance, Cleared, Plan};
pub use file::RulesError;
pub use values::{Origin, Proxy, Rate, SafeUrl, Span};

use crate::address::Destination;
use crate::ids::{CapabilityName, CredentialName};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::{collections::BTreeMap, num::NonZeroU32, ops::Deref, sync::Arc, time::Duration};

/// Checked rules, without the secret. They are stored and sent as the TOML that they were read from,
/// so every process reads them with the same parser. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Credential(Arc<Rules>);

#[derive(Debug)]
pub struct Rules {
    pub source: String,
    pub name: CredentialName,
    pub description: String,
    pub service: Service,
    /// For `postern run`. Values may hold `{url}`, `{token}`, `{origin}` and `{name}`.
    pub env: BTreeMap<String, String>,
    /// In the file's order.
    pub capabilities: Vec<Capability>,
}

#[derive(Debug)]
pub enum Service {
    Http(Box<http::Http>),
    Ssh(ssh::Ssh),
}

#[derive(Debug)]
pub struct Capability {
    pub name: CapabilityName,
    pub description: String,
    pub effect: Effect,
    /// `approval = "each"`.
    pub approve_each: bool,
    pub approval_ttl: Duration,
    pub timeout: Duration,
    pub rate: Option<Rate>,
    pub calls_per_grant: Option<NonZeroU32>,
    pub session: RemoteSession,
    pub scope: Scope,
}

/// What a command or a script gets on its host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RemoteSession {
    pub tty: bool,
    /// The sealed sudo password.
    pub sudo: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Read,
    Write,
}

#[derive(Debug)]
pub enum Scope {
    Http(Box<http::HttpScope>),
    Git(Box<git::GitScope>),
    Command(command::CommandScope),
    Script { stdin: bool },
    Files(rooted::Root),
}

impl Credential {
    pub fn parse(source: &str) -> Result<Self, RulesError> {
        file::parse(source).map(|rules| Self(Arc::new(rules)))
    }

    pub fn capability(&self, name: &CapabilityName) -> Option<&Capability> {
        self.capabilities.iter().find(|capability| capability.name == *name)
    }

    /// Each origin that gets the secret, with the way that it is presented there.
    pub fn endpoints(&self) -> impl Iterator<Item = &http::Endpoint> {
        self.capabilities.iter().filter_map(|capability| match &capability.scope {
            Scope::Http(scope) => Some(&scope.endpoint),
            Scope::Git(scope) => scope.endpoint.as_ref(),
            _ => None,
        })
    }

    /// All that the executor connects to: the SSH host, the proxy, or the origins and token endpoints.
    pub fn destinations(&self) -> Vec<Destination> {
        let mut all = Vec::new();
        match &self.service {
            Service::Ssh(ssh) => all.push(ssh.destination()),
            Service::Http(http) if http.proxy.is_some() => {
                all.extend(http.proxy.iter().map(Proxy::destination))
            }
            Service::Http(_) => {
                for destination in self.endpoints().flat_map(http::Endpoint::destinations) {
                    if !all.contains(&destination) {
                        all.push(destination);
                    }
                }
            }
        }
        all
    }

    /// Whether the secret that was sealed with `old` may stay: it would go nowhere new, under the same
    /// trust and in the same way.
    pub fn may_keep_secret_of(&self, old: &Self) -> bool {
        match (&self.service, &old.service) {
            (Service::Ssh(new), Service::Ssh(old)) => new == old,
            (Service::Http(new), Service::Http(was)) => {
                (&new.origin, &new.auth, &new.ca, &new.proxy)
                    == (&was.origin, &was.auth, &was.ca, &was.proxy)
                    && self.endpoints().all(|endpoint| {
                        (&endpoint.origin, &endpoint.auth) == (&was.origin, &was.auth)
                            || old.endpoints().any(|known| known == endpoint)
                    })
            }
            _ => false,
        }
    }
}

impl Deref for Credential {
    type Target = Rules;
    fn deref(&self) -> &Rules {
        &self.0
    }
}

impl Serialize for Credential {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&self.source)
    }
}

impl<'de> Deserialize<'de> for Credential {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(from)?).map_err(serde::de::Error::custom)
    }
}
