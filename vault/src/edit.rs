//! What the owner's edit does to the contents. No I/O.

use crate::contents::{Contents, Entry, Hex};
use crate::file::Key;
use crate::ssh;
use protocol::ids::{CredentialName, CredentialVersion, random};
use protocol::messages::keeper::Change;
use protocol::messages::owner::{
    Edit, Put, Refused, SecretFlaw, Supply, check_further, check_secret,
};
use protocol::rules::ssh::SshAuth;
use protocol::rules::{Credential, Service};
use protocol::secret::Secret;
use protocol::slots::{Further, Slot};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

/// An edit that is allowed, and is not yet journaled or stored.
pub struct Edited {
    pub contents: Contents,
    /// After a change of passphrase.
    pub key: Option<Key>,
    pub changes: Vec<Change>,
    pub put: BTreeSet<CredentialName>,
    pub removed: Vec<CredentialName>,
    /// The public halves of the SSH keys that it made.
    pub generated: Vec<(CredentialName, String)>,
}

impl Edited {
    pub fn new(old: &Contents, edit: Edit) -> Result<Self, Refused> {
        let (changes, put, removed, generated) = Default::default();
        let mut this = Self { contents: old.clone(), key: None, changes, put, removed, generated };
        match edit {
            Edit::Put(puts) => puts.into_iter().try_for_each(|put| this.put(put))?,
            Edit::Remove(name) => {
                this.contents.credentials.remove(&name).ok_or(Refused::Unknown(name.clone()))?;
                this.changes.push(Change::Removed(name.clone()));
                this.removed.push(name);
            }
            Edit::Settings(settings) => {
                this.contents.settings = settings;
                this.changes.push(Change::Settings(settings));
            }
            Edit::Passphrase(access) => {
                (this.contents.owner, this.key) = (access.owner, Some(Key::new(&access)?));
                this.changes.push(Change::Passphrase);
            }
        }
        for entry in this.contents.credentials.values() {
            this.contents.jumps(&entry.rules)?;
        }
        Ok(this)
    }

    /// The executors that hold what is no longer true: a secret, rules, a route or the owner's key.
    pub fn stale(&self, old: &Contents) -> Vec<CredentialName> {
        let touched = |name| self.put.contains(name) || self.removed.contains(name);
        let stale = old.credentials.iter().filter(|(name, entry)| {
            let jumps = old.jumps(&entry.rules).unwrap_or_default();
            self.key.is_some()
                || touched(*name)
                || jumps.iter().any(|jump| self.put.contains(&jump.credential))
        });
        stale.map(|(name, _)| name.clone()).collect()
    }

    fn put(&mut self, Put { rules, supply, mut further, replace }: Put) -> Result<(), Refused> {
        let name = rules.name.clone();
        let old = self.contents.credentials.get(&name);
        if (old.is_some() && !replace) || !self.put.insert(name.clone()) {
            return Err(Refused::Taken(name));
        }
        if !is_resolved(&rules) {
            return Err(Refused::Unresolved(name));
        }
        self.changes.push(match (old, &supply) {
            (None, _) => Change::Added(name.clone()),
            (Some(_), Supply::Keep) => Change::Replaced(name.clone()),
            (Some(old), _) if old.rules.source == rules.source => Change::Rotated(name.clone()),
            (Some(_), _) => Change::Replaced(name.clone()),
        });
        let same_place = old.filter(|old| rules.may_keep_secret_of(&old.rules));
        // A client secret belongs to the refresh token that it came with.
        let same_token = same_place.filter(|_| matches!(supply, Supply::Keep));
        let shared = |secret| Rc::new(RefCell::new(Hex(secret)));
        let secret = match supply {
            Supply::Keep => same_place.ok_or(Refused::NeedsSecret(name.clone()))?.secret.clone(),
            Supply::Given { secret } => {
                check(&rules, &secret).map_err(|flaw| Refused::Secret(name.clone(), flaw))?;
                shared(secret)
            }
            Supply::Generate => {
                let made = ssh::generate()
                    .and_then(|key| Some((ssh::public_half(&rules, key.reveal())?, key)));
                let (public, key) = made.ok_or(Refused::Secret(name.clone(), SecretFlaw::Key))?;
                self.generated.push((name.clone(), format!("{public} postern-{name}")));
                shared(key)
            }
        };
        let client_secret = fill(&rules, Slot::Client, &mut further, same_token)?;
        let proxy_secret = fill(&rules, Slot::Proxy, &mut further, same_place)?;
        let sudo_secret = fill(&rules, Slot::Sudo, &mut further, same_place)?;
        let version = CredentialVersion(random());
        let entry = Entry { rules, version, secret, client_secret, proxy_secret, sudo_secret };
        self.contents.credentials.insert(name, entry);
        Ok(())
    }
}

/// What the slot is to hold: nothing if the rules have no use for it, else what was given or is kept.
fn fill(
    rules: &Credential,
    slot: Slot,
    given: &mut Further,
    kept: Option<&Entry>,
) -> Result<Rc<Hex>, Refused> {
    if !rules.has_slot(slot) {
        return Ok(Rc::default());
    }
    match (given.take(slot), kept.and_then(|old| old.further(slot))) {
        (Some(secret), _) => match check_further(slot, secret.reveal()) {
            Ok(()) => Ok(Rc::new(Hex(secret))),
            Err(flaw) => Err(Refused::Further(rules.name.clone(), slot, flaw)),
        },
        (None, Some(held)) => Ok(held.clone()),
        (None, None) if slot == Slot::Client => Ok(Rc::default()),
        (None, None) => Err(Refused::NeedsFurther(rules.name.clone(), slot)),
    }
}

fn check(rules: &Credential, secret: &Secret) -> Result<(), SecretFlaw> {
    match &rules.service {
        Service::Ssh(host) if host.uses_key() => {
            ssh::public_half(rules, secret.reveal()).map(drop).ok_or(SecretFlaw::Key)
        }
        _ => check_secret(rules, secret.reveal()),
    }
}

/// Whether all that the rules trust is in them.
fn is_resolved(rules: &Credential) -> bool {
    match &rules.service {
        Service::Http(http) => http.ca_file.is_none(),
        Service::Ssh(ssh) => {
            !ssh.host_keys.is_empty()
                && !matches!(ssh.auth, SshAuth::Key { cert_file: Some(_), .. })
        }
    }
}
