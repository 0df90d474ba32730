//! Between the owner's commands and the vault, on `owner.sock`. A connection carries one exchange:
//! the two `Hello`s, a [`Greeting`], one [`Ask`] and one [`Answer`].
//!
//! Any process of the user can open this door. Looking and locking need no proof. A change needs the
//! owner's signature over the greeting's nonce, so it is good once.

use crate::clock::Moment;
use crate::ids::{CredentialName, Digest, Nonce, PublicKey, Signature};
use crate::keys::{Checkpoint, Statement};
use crate::rules::http::Auth;
use crate::rules::ssh::SshAuth;
use crate::rules::{Credential, Service};
use crate::secret::{self, Secret};
use crate::settings::Settings;
use crate::slots::{Further, Slot};
use crate::wire::{self, Message};
use crate::{KIB, MIB};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

pub const LONGEST_SECRET: usize = 32 * KIB;
/// What editors and keyboards put in place of `"` and `'`.
pub const CURLY_QUOTES: [char; 14] =
    ['“', '”', '„', '‟', '«', '»', '‘', '’', '‚', '‛', '‹', '›', '「', '」'];

#[derive(Debug, Serialize, Deserialize)]
pub struct Greeting(pub Nonce);

#[derive(Serialize, Deserialize)]
pub enum Ask {
    State,
    /// Refused when there is a vault file, whatever its state.
    Create(Access),
    /// With the opening key.
    Unlock(#[serde(with = "secret::exposed")] Secret),
    /// Only a locked vault answers. One that is locking answers nothing but `Edit`, and exits.
    Lock,
    List,
    Show(CredentialName),
    Remembered,
    /// The [`Edit`] follows. The vault reads it only if the signature is good.
    Edit(Announced, Signature),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Announced {
    pub nonce: Nonce,
    pub edit: Digest,
}

impl Statement for Announced {
    const DOMAIN: &'static str = "postern edit";
    fn digest(&self) -> Digest {
        Digest::of_value(self)
    }
}

/// What the vault needs of a passphrase.
#[derive(Serialize, Deserialize)]
pub struct Access {
    pub salt: Salt,
    #[serde(with = "secret::exposed")]
    pub opening: Secret,
    pub owner: PublicKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Salt(pub [u8; 16]);

#[derive(Serialize, Deserialize)]
pub enum Edit {
    /// All of them, or none.
    Put(Vec<Put>),
    Remove(CredentialName),
    Settings(Settings),
    Passphrase(Access),
}

impl Edit {
    pub fn digest(&self) -> Digest {
        let mut bytes = Zeroizing::new(Vec::with_capacity(64 * KIB));
        wire::encode(self, &mut bytes);
        Digest::of(&[&bytes])
    }
}

#[derive(Serialize, Deserialize)]
pub struct Put {
    pub rules: Credential,
    pub supply: Supply,
    /// One that is not given stays as it is, where the secret could.
    pub further: Further,
    /// Whether a credential of this name may exist.
    pub replace: bool,
}

/// Where a credential's secret comes from.
#[derive(Serialize, Deserialize)]
pub enum Supply {
    /// An SSH key is given unencrypted, in OpenSSH's form.
    Given {
        #[serde(with = "secret::exposed")]
        secret: Secret,
    },
    /// The secret of the credential that is replaced.
    Keep,
    /// A new SSH key, made in the vault.
    Generate,
}

impl Supply {
    pub fn given(secret: Secret) -> Self {
        Self::Given { secret }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Refused(Refused),
    State(State),
    /// Names and descriptions.
    List(Vec<(CredentialName, String)>),
    /// With the public half of an SSH key.
    Show(Credential, Option<String>),
    /// The journal key is known only while unlocked.
    Remembered {
        checkpoint: Option<Checkpoint>,
        journal_key: Option<PublicKey>,
    },
    /// The public halves of the SSH keys that were put, in OpenSSH's one-line form.
    Edited(Vec<(CredentialName, String)>),
}

/// The owner's public key is not here: with the salt, it would let anyone guess at the passphrase
/// unseen.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct State {
    pub salt: Salt,
    pub unlocked: Option<Unlocked>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Unlocked {
    pub settings: Settings,
    pub locks_at: Moment,
    pub credentials: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refused {
    #[error("there is no vault yet; run `postern init`")]
    NoVault,
    #[error(
        "there is a vault already, and it was left as it is; to change its passphrase, run `postern passwd`"
    )]
    HasVault,
    #[error(
        "the vault file is damaged, and was left as it is; put back a copy of vault/secrets from a backup"
    )]
    Damaged,
    #[error(
        "the vault file is from a newer Postern, and was left as it is; upgrade Postern and restart the broker"
    )]
    Newer,
    #[error("cannot read the vault file: {0}; run `postern doctor`")]
    Unreadable(String),
    #[error(
        "cannot write the vault file, so nothing was changed: {0}; free some disk space or run `postern doctor`"
    )]
    Unwritable(String),
    #[error(
        "the journal cannot be written, so nothing was changed; free some disk space or run `postern doctor`"
    )]
    Unjournaled,
    #[error("the vault is locked; run `postern unlock`")]
    Locked,
    #[error("the vault is being locked; try again in a few seconds")]
    Locking,
    #[error("the passphrase is wrong; try again")]
    WrongKey,
    #[error("the vault would be past its limit of 64 MiB; remove some credentials first")]
    Full,
    #[error("there is no credential named {0}; `postern list` shows those that there are")]
    Unknown(CredentialName),
    #[error(
        "there is already a credential named {0}; choose another name, or change it with `postern add --replace` or `postern rotate`"
    )]
    Taken(CredentialName),
    #[error(
        "the new rules of {0} change its destination, trust or auth, so its secret must be entered again; pass --secret-file, or run this at a terminal"
    )]
    NeedsSecret(CredentialName),
    #[error("the rules of {0} need a {1}; pass {option} PATH, or run `postern add` at a terminal", option = .1.option())]
    NeedsFurther(CredentialName, Slot),
    #[error("the {1} of {0} {2}")]
    Further(CredentialName, Slot, SecretFlaw),
    #[error("the rules of {0} still name a file, or pin no host key; add them with `postern add`")]
    Unresolved(CredentialName),
    #[error(
        "{from} jumps through {to}, which would not be an SSH credential in the vault; add {to} first, or remove {from} first"
    )]
    NoJump { from: CredentialName, to: CredentialName },
    #[error("the jumps of {0} go in a circle, or through more than 8 hosts; change its `jump`")]
    JumpCircle(CredentialName),
    #[error("the secret of {0} {1}")]
    Secret(CredentialName, SecretFlaw),
}

/// Goes on from "the secret".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum SecretFlaw {
    #[error("is empty; check the file, or the command that feeds it")]
    Empty,
    #[error("is under 3 bytes, too short to be scrubbed from answers; use a longer one")]
    Short,
    #[error("is past 32 KiB; check that this is the right file")]
    Long,
    #[error("is not UTF-8 text; save it as plain UTF-8")]
    Encoding,
    #[error("has more than one line; give it alone on one line")]
    Lines,
    #[error("holds a tab or another control character; remove it")]
    Control,
    #[error("begins or ends with a space or an invisible character; remove it")]
    Padded,
    #[error("is in quotes; remove them")]
    Quoted,
    #[error("is not a key that these rules can use; give the private key that belongs to them")]
    Key,
}

/// The rules for anything that could be typed at a prompt.
pub fn one_line(entry: &[u8]) -> Result<&str, SecretFlaw> {
    match str::from_utf8(entry) {
        _ if entry.len() > LONGEST_SECRET => Err(SecretFlaw::Long),
        Err(_) => Err(SecretFlaw::Encoding),
        // UTF-16 without a byte order mark.
        Ok(text) if text.contains('\0') => Err(SecretFlaw::Encoding),
        Ok("") => Err(SecretFlaw::Empty),
        Ok(text) if text.contains(['\n', '\r']) => Err(SecretFlaw::Lines),
        Ok(text) if text.contains(char::is_control) => Err(SecretFlaw::Control),
        Ok(text) => Ok(text),
    }
}

/// For every secret but an SSH key.
pub fn check_secret(rules: &Credential, secret: &[u8]) -> Result<(), SecretFlaw> {
    let password = match &rules.service {
        Service::Http(http) => matches!(http.auth, Auth::Basic { user: Some(_) }),
        Service::Ssh(ssh) => ssh.auth == SshAuth::Password {},
    };
    if password { check_password(secret).map(drop) } else { check_token(secret) }
}

pub fn check_further(slot: Slot, secret: &[u8]) -> Result<(), SecretFlaw> {
    match slot {
        Slot::Client => check_token(secret),
        Slot::Proxy | Slot::Sudo => check_password(secret).map(drop),
    }
}

/// A password may be any line that is long enough to scrub.
fn check_password(secret: &[u8]) -> Result<&str, SecretFlaw> {
    let text = one_line(secret)?;
    if text.len() < 3 { Err(SecretFlaw::Short) } else { Ok(text) }
}

/// A token is also never padded or quoted.
fn check_token(secret: &[u8]) -> Result<(), SecretFlaw> {
    let text = check_password(secret)?;
    let blank = |c: char| c.is_whitespace() || ['\u{200b}', '\u{feff}'].contains(&c);
    let within = |quote| text.starts_with(quote) && text.ends_with(quote);
    if text.trim_matches(blank) != text {
        return Err(SecretFlaw::Padded);
    }
    let is_quoted = within('"') || within('\'') || is_in_curly_quotes(text);
    if is_quoted { Err(SecretFlaw::Quoted) } else { Ok(()) }
}

/// One end is enough, since an editor may curl only the quote that was typed last.
pub fn is_in_curly_quotes(text: &str) -> bool {
    text.starts_with(CURLY_QUOTES) || text.ends_with(CURLY_QUOTES)
}

impl Message for Greeting {
    const LIMIT: usize = 32;
}
impl Message for Ask {
    const LIMIT: usize = 256;
    const SECRET: bool = true;
}
impl Message for Edit {
    const LIMIT: usize = 64 * MIB;
    const SECRET: bool = true;
}
impl Message for Answer {
    const LIMIT: usize = 120 * MIB;
}
