//! Reading, or asking for, the secrets that a credential's rules need.

use super::add::check;
use crate::failure::{Exit, Failure, Outcome};
use crate::{prompt, ssh};
use protocol::messages::owner::{Refused, Supply, check_further};
use protocol::rules::Credential;
use protocol::slots::{Further, Slot};
use std::path::{Path, PathBuf};

#[derive(clap::Args, Default)]
pub struct SecretFiles {
    /// Read the secret from this file or pipe instead of asking for it
    #[arg(long, value_name = "PATH")]
    pub secret_file: Option<PathBuf>,
    /// With an OAuth refresh token: read the client secret, if there is one, from this file or pipe
    #[arg(long, value_name = "PATH")]
    pub client_secret_file: Option<PathBuf>,
    /// With a `proxy` that names a user: read that user's password from this file or pipe
    #[arg(long, value_name = "PATH")]
    pub proxy_secret_file: Option<PathBuf>,
    /// With `sudo = true`: read the sudo password from this file or pipe
    #[arg(long, value_name = "PATH")]
    pub sudo_secret_file: Option<PathBuf>,
    /// With an encrypted SSH key: read its passphrase from this file or pipe
    #[arg(long, value_name = "PATH")]
    pub key_passphrase_file: Option<PathBuf>,
}

impl SecretFiles {
    /// Whether the owner means to replace the credential's own secret.
    pub fn name_the_secret(&self) -> bool {
        self.secret_file.is_some() || self.client_secret_file.is_some()
    }

    pub fn name_a_password(&self) -> bool {
        self.proxy_secret_file.is_some() || self.sudo_secret_file.is_some()
    }

    /// The credential's own secret.
    pub fn supply(&self, rules: &Credential, question: &str) -> Outcome<Supply> {
        self.refuse_unused(rules)?;
        let (file, key_passphrase) =
            (self.secret_file.as_deref(), self.key_passphrase_file.as_deref());
        if let Some(host) = ssh::of(rules)
            && let Some(key) = ssh::key::supply(host, file, key_passphrase)?
        {
            return Ok(key);
        }
        let question = if rules.has_slot(Slot::Client) { "Refresh token" } else { question };
        let question = format!("{question} for {} (not shown)", rules.name);
        let secret = prompt::entry(file, &question, "--secret-file")?;
        check(rules, "secret", &secret)?;
        Ok(Supply::given(secret))
    }

    /// The secrets beside it. Those that the vault will keep from `old` are not asked for.
    pub fn further(
        &self,
        rules: &Credential,
        supply: &Supply,
        old: Option<&Credential>,
    ) -> Outcome<Further> {
        self.refuse_unused(rules)?;
        let old = old.filter(|old| rules.may_keep_secret_of(old));
        let token_was_typed = matches!(supply, Supply::Given { .. }) && self.secret_file.is_none();
        let mut further = Further::default();
        for slot in Slot::ALL.into_iter().filter(|slot| rules.has_slot(*slot)) {
            let secret = match (self.file(slot), slot) {
                (Some(path), _) => prompt::read(path)?,
                (None, Slot::Client) if !token_was_typed => continue,
                (None, Slot::Client) => {
                    match prompt::typed("Client secret (Enter if there is none)")? {
                        none if none.reveal().is_empty() => continue,
                        typed => typed,
                    }
                }
                (None, _) if old.is_some_and(|old| old.has_slot(slot)) => continue,
                (None, _) if prompt::at_terminal() => {
                    prompt::typed(&format!("The {slot} for {} (not shown)", rules.name))?
                }
                (None, _) => return Err(Refused::NeedsFurther(rules.name.clone(), slot).into()),
            };
            check_further(slot, secret.reveal())
                .map_err(|flaw| Failure::new(format!("the {slot} {flaw}")))?;
            further.insert(slot, secret);
        }
        Ok(further)
    }

    fn file(&self, slot: Slot) -> Option<&Path> {
        match slot {
            Slot::Client => self.client_secret_file.as_deref(),
            Slot::Proxy => self.proxy_secret_file.as_deref(),
            Slot::Sudo => self.sudo_secret_file.as_deref(),
        }
    }

    fn refuse_unused(&self, rules: &Credential) -> Outcome {
        match Slot::ALL
            .into_iter()
            .find(|slot| self.file(*slot).is_some() && !rules.has_slot(*slot))
        {
            None => Ok(()),
            Some(slot) => {
                let user = match slot {
                    Slot::Client => "OAuth's refresh_token grant; use --secret-file",
                    Slot::Proxy => "a proxy with a login; write proxy = \"http://USER@HOST:PORT\"",
                    Slot::Sudo => "rules with `sudo = true`; add that to a capability",
                };
                Err(Exit::Usage.because(format!("{} is for {user}", slot.option())))
            }
        }
    }
}
