//! What the front knows of the vault, and what a lock or a change does to work in progress.

use super::operation::SentWrites;
use super::{Broker, Effect, Timer};
use crate::journal::{Event, Line};
use protocol::clock::Moment;
use protocol::ids::{CredentialName, Digest, PublicKey};
use protocol::keys::Position;
use protocol::messages::keeper::{Catalog, Change, Listed, LockCause, ToVault};
use protocol::refusal::{Code, Refusal};
use protocol::settings::Settings;
use std::collections::BTreeMap;

pub struct Unlocked {
    pub owner: PublicKey,
    pub sealing_key: Digest,
    pub settings: Settings,
    pub locks_at: Moment,
    pub credentials: BTreeMap<CredentialName, Listed>,
    /// The screen was locked, and the owner has signed nothing since.
    pub unattended: bool,
}

pub fn locked() -> Refusal {
    Code::Locked
        .because("The vault is locked. Ask the owner to run `postern unlock`, then try again.")
}

fn locked_meanwhile() -> Refusal {
    Code::Locked.because("The vault was locked meanwhile.")
}

impl Broker {
    pub(super) fn listed(&self, name: &CredentialName) -> Result<&Listed, Refusal> {
        self.vault.as_ref().ok_or_else(locked)?.credentials.get(name).ok_or_else(|| {
            Code::UnknownCapability.because(format!(
                "There is no credential {name}. Call list_capabilities, or request_credential."
            ))
        })
    }

    pub fn unlocked(&mut self, catalog: Catalog, remembered: Option<Position>) {
        self.journal.hold_against(remembered, catalog.sealing_key);
        self.journal.record(Line::of(Event::Unlocked));
        let Catalog { owner, sealing_key, settings, locks_at, .. } = catalog;
        let (credentials, unattended) = (BTreeMap::new(), false);
        self.vault.get_or_insert(Unlocked {
            owner,
            sealing_key,
            settings,
            locks_at,
            credentials,
            unattended,
        });
        self.changed(catalog, &[]);
        for asker in Vec::from_iter(self.parked.keys().copied()) {
            self.stop_waiting(asker);
        }
    }

    pub fn changed(&mut self, catalog: Catalog, removed: &[CredentialName]) {
        let Some(vault) = &mut self.vault else { return };
        let put = Vec::from_iter(catalog.put.iter().map(|listed| listed.credential.name.clone()));
        let wider = catalog.put.iter().map(|listed| &listed.credential).filter(|new| {
            vault.credentials.get(&new.name).is_some_and(|old| !new.is_within(&old.credential))
        });
        let wider = Vec::from_iter(wider.map(|new| new.name.clone()));
        let (new_owner, new_settings) =
            (vault.owner != catalog.owner, vault.settings != catalog.settings);
        self.timers.remove(&(vault.locks_at, Timer::LockAfter));
        self.timers.insert((catalog.locks_at, Timer::LockAfter));
        (vault.owner, vault.settings, vault.locks_at) =
            (catalog.owner, catalog.settings, catalog.locks_at);
        vault.credentials.extend(put.iter().cloned().zip(catalog.put));
        removed.iter().for_each(|name| drop(vault.credentials.remove(name)));
        self.changes += 1;

        let stale =
            |name: &&CredentialName| new_owner || put.contains(name) || removed.contains(name);
        let why = Code::Unavailable.because("The owner changed this credential meanwhile.");
        for name in Vec::from_iter(self.executors.keys().filter(stale).cloned()) {
            self.lose_executor(&name, &why);
        }
        let why = Code::UnknownCapability
            .because("The owner removed this credential. Call list_capabilities.");
        let widened = Code::Expired.because(
            "The owner changed this credential's rules, which ended the session's grant. \
             Make the request again, to ask for a new one.",
        );
        for session in Vec::from_iter(self.sessions.keys().copied()) {
            removed.iter().for_each(|name| self.end_grant(session, name, &why));
            for name in &wider {
                // A card that still waits shows the new rules.
                if self.is_granted(session, name) {
                    self.end_grant(session, name, &widened);
                }
            }
            if new_settings {
                self.review_grants(session);
            }
        }
        put.iter().for_each(|name| self.credential_arrived(name));
    }

    pub fn announce_change(&mut self, change: Change) -> bool {
        let of = |event, name| Line { credential: Some(name), ..Line::of(event) };
        let line = match change {
            Change::Added(name) => of(Event::CredentialAdded, name),
            Change::Replaced(name) => of(Event::CredentialReplaced, name),
            Change::Rotated(name) => of(Event::CredentialRotated, name),
            Change::Removed(name) => of(Event::CredentialRemoved, name),
            Change::Settings(settings) => {
                Line { settings: Some(settings.into()), ..Line::of(Event::SettingsChanged) }
            }
            Change::Passphrase => Line::of(Event::PassphraseChanged),
            Change::Refused => Line::of(Event::ProofRefused),
            Change::NotStored => {
                self.journal.record(Line::of(Event::ChangeNotStored));
                return true;
            }
        };
        self.announce(line).is_ok()
    }

    /// Nothing new starts. Writes that were sent run on, until [`Broker::finish_lock`].
    pub fn begin_lock(&mut self) {
        let Some(vault) = self.vault.take() else { return };
        self.timers.remove(&(vault.locks_at, Timer::LockAfter));
        for session in Vec::from_iter(self.sessions.keys().copied()) {
            self.end_grants(session, &locked(), |_| true);
        }
        self.changes += 1;
    }

    pub fn stop_running(&mut self) {
        let running = self.operations.iter().filter(|(_, operation)| operation.is_running());
        for id in Vec::from_iter(running.map(|(id, _)| *id)) {
            self.stop(id, &locked_meanwhile(), SentWrites::Stop);
        }
    }

    pub fn has_running(&self) -> bool {
        self.operations.values().any(|operation| operation.is_running())
    }

    pub fn finish_lock(&mut self, cause: LockCause) {
        self.begin_lock();
        for name in Vec::from_iter(self.executors.keys().cloned()) {
            self.lose_executor(&name, &locked_meanwhile());
        }
        self.journal.record(Line { lock: Some(cause), ..Line::of(Event::Locked) });
    }

    pub fn screen_locked(&mut self) {
        let Some(vault) = &mut self.vault else { return };
        vault.unattended = true;
        let why =
            Code::Locked.because("The owner's screen was locked. Try again when they are back.");
        for session in Vec::from_iter(self.sessions.keys().copied()) {
            self.end_grants(session, &why, |grant| grant.is_none_or(|grant| !grant.keep));
        }
        self.lock_if_deserted();
    }

    pub(super) fn lock_if_deserted(&mut self) {
        if let Some(vault) = &mut self.vault
            && vault.unattended
            && self.sessions.values().all(|session| session.grants.is_empty())
        {
            vault.unattended = false;
            self.effects.push(Effect::Vault(ToVault::Lock));
        }
    }
}
