//! The secrets that a credential may have beside its own.

use crate::rules::http::{Auth, OauthGrant};
use crate::rules::{Credential, Service};
use crate::secret::{self, Secret};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Slot {
    /// Of an OAuth client whose own secret is a refresh token. A public client has none.
    Client,
    Proxy,
    Sudo,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Further(BTreeMap<Slot, Held>);

#[derive(Serialize, Deserialize)]
struct Held(#[serde(with = "secret::exposed")] Secret);

impl Slot {
    pub const ALL: [Self; 3] = [Self::Client, Self::Proxy, Self::Sudo];

    /// The command-line option that fills it.
    pub fn option(self) -> &'static str {
        match self {
            Self::Client => "--client-secret-file",
            Self::Proxy => "--proxy-secret-file",
            Self::Sudo => "--sudo-secret-file",
        }
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Client => "client secret",
            Self::Proxy => "proxy password",
            Self::Sudo => "sudo password",
        })
    }
}

impl Further {
    pub fn get(&self, slot: Slot) -> Option<&Secret> {
        self.0.get(&slot).map(|Held(secret)| secret)
    }

    pub fn take(&mut self, slot: Slot) -> Option<Secret> {
        self.0.remove(&slot).map(|Held(secret)| secret)
    }

    pub fn insert(&mut self, slot: Slot, secret: Secret) {
        self.0.insert(slot, Held(secret));
    }
}

impl Credential {
    pub fn has_slot(&self, slot: Slot) -> bool {
        match (slot, &self.service) {
            (Slot::Client, Service::Http(http)) => {
                matches!(http.auth, Auth::Oauth2 { grant: OauthGrant::RefreshToken, .. })
            }
            (Slot::Proxy, Service::Http(http)) => {
                http.proxy.as_ref().is_some_and(|proxy| proxy.user().is_some())
            }
            (Slot::Sudo, _) => self.capabilities.iter().any(|capability| capability.session.sudo),
            (Slot::Client | Slot::Proxy, Service::Ssh(_)) => false,
        }
    }
}
