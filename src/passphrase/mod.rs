//! From the passphrase to the owner's keys. The passphrase never leaves this process.

mod stretch;

use crate::client::vault;
use crate::failure::{Failure, Outcome};
use crate::output::remark;
use crate::prompt;
use icu_normalizer::ComposingNormalizerBorrowed;
use os::home::Home;
use protocol::ids::random;
use protocol::keys::OwnerKeys;
use protocol::messages::owner::{Access, Salt, one_line};
use std::path::{Path, PathBuf};
use stretch::{Derived, stretch};
use zeroize::Zeroizing;

const SHORTEST: usize = 12;

#[derive(clap::Args, Default)]
pub struct Passphrase {
    /// Read the passphrase from this file or pipe instead of asking for it
    #[arg(long, value_name = "PATH")]
    pub passphrase_file: Option<PathBuf>,
}

impl Passphrase {
    /// How every command gets the keys. Whether they are right shows when they are used.
    pub fn keys(&self, home: &Home) -> Outcome<OwnerKeys> {
        Ok(OwnerKeys::from_derived(&*self.derived(home)?))
    }

    /// Asks only after the broker has passed its checks.
    pub fn derived(&self, home: &Home) -> Outcome<Derived> {
        let salt = vault::state(home)?.salt;
        let file = self.passphrase_file.as_deref();
        derive(prompt::entry(file, "Passphrase", "--passphrase-file")?.reveal(), salt)
    }
}

pub fn keys(passphrase: &[u8], salt: Salt) -> Outcome<OwnerKeys> {
    Ok(OwnerKeys::from_derived(&*derive(passphrase, salt)?))
}

fn derive(passphrase: &[u8], salt: Salt) -> Outcome<Derived> {
    let text = composed(passphrase)?;
    if text.trim() != *text {
        remark("note: the passphrase begins or ends with a space, which counts as part of it");
    }
    stretch(&text, &salt.0)
        .map_err(|error| Failure::new(format!("cannot derive the keys: {error}")))
}

/// A new passphrase, from `file` or typed twice.
pub fn choose(file: Option<&Path>, flag: &str) -> Outcome<Access> {
    let passphrase = prompt::entry(file, "New passphrase (12 characters or more)", flag)?;
    if composed(passphrase.reveal())?.chars().count() < SHORTEST {
        return Err(Failure::new("the passphrase is too short; use 12 characters or more"));
    }
    if file.is_none() && prompt::typed("The same again")?.reveal() != passphrase.reveal() {
        return Err(Failure::new("the two passphrases differ, so nothing was changed; try again"));
    }
    let salt = Salt(random());
    let keys = keys(passphrase.reveal(), salt)?;
    Ok(Access { salt, opening: keys.opening, owner: keys.signer.public() })
}

/// Keyboards and editors differ in how they spell an accented letter.
fn composed(passphrase: &[u8]) -> Outcome<Zeroizing<String>> {
    let text =
        one_line(passphrase).map_err(|flaw| Failure::new(format!("the passphrase {flaw}")))?;
    Ok(Zeroizing::new(ComposingNormalizerBorrowed::new_nfc().normalize(text).into_owned()))
}
