//! What the vault file holds, and its JSON.

use os::memory::Locked;
use protocol::ids::{CredentialName, CredentialVersion, Digest, PublicKey, random};
use protocol::keys::Signer;
use protocol::messages::control::{Jump, Plan, Reach};
use protocol::messages::keeper::Listed;
use protocol::messages::owner::Refused;
use protocol::rules::{Credential, Service};
use protocol::secret::Secret;
use protocol::settings::Settings;
use protocol::slots::Slot;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use zeroize::Zeroizing;

const MOST_JUMPS: usize = 8;

/// A clone shares the parsed rules and the secrets, so a change is cheap to try on one.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contents {
    pub owner: PublicKey,
    journal_seed: Rc<Hex>,
    pub settings: Settings,
    pub credentials: BTreeMap<CredentialName, Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub rules: Credential,
    pub version: CredentialVersion,
    /// Changed in place when a server replaces a refresh token, so that a clone does not miss it.
    pub secret: Rc<RefCell<Hex>>,
    /// These three are empty where there is none.
    pub client_secret: Rc<Hex>,
    #[serde(default, skip_serializing_if = "Hex::is_empty")]
    pub proxy_secret: Rc<Hex>,
    #[serde(default, skip_serializing_if = "Hex::is_empty")]
    pub sudo_secret: Rc<Hex>,
}

/// A secret, as the JSON holds it.
pub struct Hex(pub Secret);

impl Contents {
    pub fn new(owner: PublicKey) -> Self {
        let journal_seed = Rc::new(Hex(Secret::new(&*Zeroizing::new(random::<32>()))));
        Self { owner, journal_seed, settings: Settings::default(), credentials: BTreeMap::new() }
    }

    /// The bytes are authentic, so whatever we cannot read was written by another version.
    pub fn from_json(json: &[u8]) -> Result<Self, Refused> {
        let contents = serde_json::from_slice::<Self>(json).ok();
        contents.filter(|all| all.journal_seed.0.reveal().len() == 32).ok_or(Refused::Newer)
    }

    /// Measured first, because a buffer that grew would leave copies behind.
    pub fn to_json(&self) -> Result<Locked, Refused> {
        let mut length = Counter(0);
        serde_json::to_writer(&mut length, self).map_err(|_| Refused::Full)?;
        let mut json = Locked::zeroed(length.0);
        serde_json::to_writer(&mut json[..], self).map_err(|_| Refused::Full)?;
        Ok(json)
    }

    pub fn revision_key(&self, name: &CredentialName) -> Digest {
        Digest::of(&[b"postern revision", name.as_str().as_bytes(), self.journal_seed.0.reveal()])
    }

    pub fn journal_signer(&self) -> Signer {
        let mut seed = Zeroizing::new([0; 32]);
        seed.copy_from_slice(self.journal_seed.0.reveal());
        Signer::from_seed(&seed)
    }

    pub fn current(&self, name: &CredentialName, version: CredentialVersion) -> Option<&Entry> {
        self.credentials.get(name).filter(|entry| entry.version == version)
    }

    /// Where the supervisor may let this credential's executor connect.
    pub fn plan(&self, entry: &Entry) -> Result<Plan, Refused> {
        let reach = match &entry.rules.service {
            Service::Http(_) => Reach::Http(entry.rules.destinations()),
            Service::Ssh(ssh) => {
                Reach::Ssh { destination: ssh.destination(), jumps: self.jumps(&entry.rules)? }
            }
        };
        Ok(Plan { credential: entry.rules.name.clone(), version: entry.version, reach })
    }

    /// Nearest to the destination first.
    pub fn jumps(&self, rules: &Credential) -> Result<Vec<Jump>, Refused> {
        let (mut jumps, mut from) = (Vec::new(), rules);
        while let Service::Ssh(ssh) = &from.service
            && let Some(to) = &ssh.jump
        {
            let next = self.credentials.get(to).map(|entry| (entry, &entry.rules.service));
            let Some((entry, Service::Ssh(host))) = next else {
                return Err(Refused::NoJump { from: from.name.clone(), to: to.clone() });
            };
            if jumps.len() == MOST_JUMPS {
                return Err(Refused::JumpCircle(rules.name.clone()));
            }
            let (credential, version) = (to.clone(), entry.version);
            jumps.push(Jump { credential, version, destination: host.destination() });
            from = &entry.rules;
        }
        Ok(jumps)
    }
}

impl Entry {
    pub fn further(&self, slot: Slot) -> Option<&Rc<Hex>> {
        let held = match slot {
            Slot::Client => &self.client_secret,
            Slot::Proxy => &self.proxy_secret,
            Slot::Sudo => &self.sudo_secret,
        };
        Some(held).filter(|held| !held.is_empty())
    }

    pub fn listed(&self) -> Listed {
        Listed { credential: self.rules.clone(), version: self.version }
    }
}

/// Whether the secret is an OAuth refresh token, which the server may replace.
pub fn refreshes(rules: &Credential) -> bool {
    rules.has_slot(Slot::Client)
}

impl Hex {
    fn is_empty(&self) -> bool {
        self.0.reveal().is_empty()
    }
}

impl Default for Hex {
    fn default() -> Self {
        Self(Secret::new(&[]))
    }
}

impl Serialize for Hex {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        use serde::ser::Error;
        let mut digits = Zeroizing::new(vec![0; 2 * self.0.reveal().len()]);
        hex::encode_to_slice(self.0.reveal(), &mut digits).map_err(Error::custom)?;
        to.serialize_str(str::from_utf8(&digits).map_err(Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for Hex {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let digits = <&str>::deserialize(from)?;
        let mut bytes = Zeroizing::new(vec![0; digits.len() / 2]);
        hex::decode_to_slice(digits, &mut bytes).map_err(serde::de::Error::custom)?;
        Ok(Self(Secret::new(&bytes)))
    }
}

struct Counter(usize);

impl io::Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
