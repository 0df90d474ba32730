//! Touch ID in place of the passphrase: the owner's keys, kept in the macOS keychain.
//!
//! It serves only `unlock` and dialogs. An agent can run any other command out of the owner's
//! sight, and the prompt for a fingerprint would not show what it signs.

use crate::client::vault;
use crate::failure::{Failure, Outcome};
use crate::output::{remark, say};
use crate::passphrase::Passphrase;
use os::home::Home;
use os::keychain;
use protocol::keys::OwnerKeys;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Keep the keys that your passphrase yields in the login keychain
    Enable(Passphrase),
    /// Remove them
    Disable,
}

pub fn run(home: &Home, command: Command) -> Outcome {
    match command {
        Command::Enable(passphrase) => {
            keychain::check()?;
            vault::unlocked(home)?;
            let derived = passphrase.derived(home)?;
            // Proves the passphrase, and changes nothing.
            vault::unlock(home, &OwnerKeys::from_derived(&derived))?;
            keychain::store(&account(home), derived.as_flattened())?;
            say("Touch ID now unlocks the vault and answers dialogs.")?;
            say("Run this again after `postern passwd` or an upgrade.")
        }
        Command::Disable => disable(home),
    }
}

pub fn disable(home: &Home) -> Outcome {
    keychain::remove(&account(home))?;
    say("Touch ID is off.")
}

pub fn is_enabled(home: &Home) -> bool {
    keychain::check().is_ok() && keychain::holds(&account(home))
}

/// `purpose` completes "postern is trying to".
pub fn keys(home: &Home, purpose: &str) -> Outcome<OwnerKeys> {
    let bytes = keychain::fetch(&account(home), purpose)?;
    let halves = bytes.as_chunks().0.try_into().map_err(|_| {
        Failure::new("the keychain's item is not Postern's; run `postern touch-id enable` again")
    })?;
    Ok(OwnerKeys::from_derived(halves))
}

/// Whether a fingerprint unlocked the vault. If not, the passphrase still can.
pub fn unlock(home: &Home) -> bool {
    let attempt = || vault::unlock(home, &keys(home, "unlock its vault")?);
    is_enabled(home) && attempt().inspect_err(|failure| remark(failure)).is_ok()
}

fn account(home: &Home) -> String {
    home.path().to_string_lossy().into()
}
