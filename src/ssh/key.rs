//! A private key file, opened once here. The vault takes only OpenSSH's unencrypted form.

use super::keygen::{self, Unopened};
use crate::failure::{Exit, Failure, Outcome};
use crate::prompt;
use protocol::messages::owner::Supply;
use protocol::rules::ssh::{Ssh, SshAuth, has_expired};
use protocol::secret::Secret;
use protocol::text::Inert;
use russh::keys::signature::Signer;
use russh::keys::ssh_key::LineEnding;
use russh::keys::{Algorithm, Certificate, Error, PrivateKey, PublicKey, decode_secret_key};
use std::path::{Path, PathBuf};
use zeroize::Zeroizing;

const PUTTY: &str = "PuTTY-User-Key-File-";
const DSA_IN_PKCS8: &str = "1.2.840.10040.4.1";

#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error(
        "is a public key; give the private one (a key that only an agent holds cannot be imported)"
    )]
    Public,
    #[error("holds no private key; it should have a line like -----BEGIN OPENSSH PRIVATE KEY-----")]
    NoKey,
    #[error("holds more than one key; give a file with only the right one")]
    Several,
    #[error("is not UTF-8 text; save it as plain UTF-8")]
    Encoding,
    #[error("is damaged, or is not an Ed25519, ECDSA or RSA key; check it with `ssh-keygen -y -f`")]
    Damaged,
    #[error("did not open: its passphrase is wrong; try again")]
    WrongPassphrase,
    #[error(
        "did not open: its passphrase is wrong, or OpenSSH here lacks its obsolete cipher; try \
         again, or encrypt it anew with `openssl pkey -aes256 -provider legacy -provider default`"
    )]
    WrongPassphraseOrCipher,
    #[error(
        "stands for a key in a hardware token, which cannot be imported; use auth = {{ kind = \"generate\" }}"
    )]
    Hardware,
    #[error(
        "is a DSA key, which OpenSSH no longer logs in with; make another with `ssh-keygen -t ed25519`"
    )]
    Dsa,
    #[error(
        "is an RSA key of under 1024 bits, or of more than two primes; make another with \
         `ssh-keygen -t ed25519`"
    )]
    OddRsa,
    #[error("did not open, and there is no ssh-keygen to try it with; install OpenSSH's client")]
    NoKeygen,
    #[error("could not be handed to ssh-keygen: {0}; check the folder that TMPDIR names")]
    System(std::io::Error),
}

/// The text of one private key, which may be encrypted.
pub struct KeyFile {
    path: PathBuf,
    text: Zeroizing<String>,
}

/// Absent for a password, which is entered like any other secret.
pub fn supply(
    ssh: &Ssh,
    file: Option<&Path>,
    passphrase: Option<&Path>,
) -> Outcome<Option<Supply>> {
    match (&ssh.auth, file) {
        (SshAuth::Password {}, _) => Ok(None),
        (SshAuth::Generate {}, None) => Ok(Some(Supply::Generate)),
        (SshAuth::Generate {}, Some(_)) => Err(Exit::Usage.because(
            "these rules have the vault generate a key; leave out --secret-file, or say kind = \"key\"",
        )),
        (SshAuth::Key { .. }, None) => Err(Exit::Usage
            .because("these rules need a private key; pass --secret-file, such as ~/.ssh/id_ed25519")),
        (SshAuth::Key { .. }, Some(file)) => {
            let passphrase = passphrase.map(prompt::read).transpose()?;
            given(ssh, &KeyFile::read(file)?.open(passphrase.as_ref())?).map(Some)
        }
    }
}

pub fn given(ssh: &Ssh, key: &PrivateKey) -> Outcome<Supply> {
    if let Some(cert) = ssh.certificate() {
        let flaw = match Certificate::from_openssh(cert) {
            Err(_) => Some("is damaged; name the -cert.pub file that your CA issued"),
            Ok(cert) if cert.public_key() != key.public_key().key_data() => {
                Some("is for another key; give the private key that belongs to it")
            }
            Ok(cert) if cert.cert_type().is_host() => {
                Some("is a host's certificate; name the one that your CA issued for your own key")
            }
            Ok(cert) if has_expired(&cert) => Some("has expired; get a new one from your CA"),
            Ok(_) => None,
        };
        if let Some(flaw) = flaw {
            return Err(Failure::new(format!("the certificate for {} {flaw}", ssh.host)));
        }
    }
    Ok(Supply::given(Secret::new(key.to_openssh(LineEnding::LF)?.as_bytes())))
}

impl KeyFile {
    /// Refuses what can be told without a passphrase, so that nobody is asked for one in vain.
    pub fn read(path: &Path) -> Outcome<Self> {
        let text = tidy(prompt::read(path)?.reveal()).map_err(|flaw| flaw.of(path))?;
        let first = text.lines().next().unwrap_or_default();
        let algorithm = match first.strip_prefix(PUTTY) {
            Some(header) => header.split(' ').nth(1).and_then(|name| name.parse().ok()),
            None if first.contains(" DSA ") => Some(Algorithm::Dsa),
            None => PrivateKey::from_openssh(&*text).ok().map(|key| key.algorithm()),
        };
        algorithm.map_or(Ok(()), usable).map_err(|flaw| flaw.of(path))?;
        Ok(Self { path: path.into(), text })
    }

    /// If it can be had without the passphrase.
    pub fn public_half(&self) -> Option<PublicKey> {
        let key = PrivateKey::from_openssh(&*self.text).ok();
        match key.or_else(|| decode_secret_key(&self.text, None).ok()) {
            Some(key) => Some(key.public_key().clone()),
            None => PublicKey::read_openssh_file(self.path.with_added_extension("pub")).ok(),
        }
    }

    /// Asks for the passphrase, if one is needed and none is `given`.
    pub fn open(&self, given: Option<&Secret>) -> Outcome<PrivateKey> {
        let typed;
        let passphrase = match given {
            _ if !self.is_encrypted() => None,
            Some(given) => Some(given.reveal()),
            None => {
                let question = format!("Passphrase of {}", Inert(self.path.display().to_string()));
                typed = prompt::entry(None, &question, "--key-passphrase-file")?;
                Some(typed.reveal())
            }
        };
        self.decode(passphrase).and_then(able_to_log_in).map_err(|flaw| flaw.of(&self.path))
    }

    fn is_encrypted(&self) -> bool {
        let marks = ["BEGIN ENCRYPTED", "\nDEK-Info:", "\nEncryption: aes"];
        marks.iter().any(|mark| self.text.contains(mark))
            || matches!(decode_secret_key(&self.text, None), Err(Error::KeyIsEncrypted))
    }

    /// By the library if it can, since then no other process sees the key.
    fn decode(&self, passphrase: Option<&[u8]>) -> Result<PrivateKey, Flaw> {
        let as_text = passphrase.map(|bytes| str::from_utf8(bytes).unwrap_or_default());
        match decode_secret_key(&self.text, as_text) {
            Ok(key) => return Ok(key),
            Err(Error::UnknownAlgorithm(id)) if id.to_string() == DSA_IN_PKCS8 => {
                return Err(Flaw::Dsa);
            }
            // OpenSSH does not read PuTTY's files.
            Err(_) if self.text.starts_with(PUTTY) => {
                return Err(passphrase.map_or(Flaw::Damaged, |_| Flaw::WrongPassphrase));
            }
            Err(_) => {}
        }
        keygen::open(&self.text, passphrase).map_err(|cause| match cause {
            Unopened::WrongPassphrase if passphrase.is_none() => Flaw::Damaged,
            Unopened::WrongPassphrase if self.has_obsolete_cipher() => {
                Flaw::WrongPassphraseOrCipher
            }
            Unopened::WrongPassphrase => Flaw::WrongPassphrase,
            Unopened::Unreadable => Flaw::Damaged,
            Unopened::NotInstalled => Flaw::NoKeygen,
            Unopened::System(error) => Flaw::System(error),
        })
    }

    /// `ssh-keygen` blames the passphrase for a cipher that its OpenSSL has retired.
    fn has_obsolete_cipher(&self) -> bool {
        let retired = ["DES-CBC", "IDEA", "SEED", "BF", "RC2", "CAST"];
        retired.iter().any(|name| self.text.contains(&format!("\nDEK-Info: {name}")))
    }
}

impl Flaw {
    fn of(self, path: &Path) -> Failure {
        Failure::new(format!("{} {self}", path.display()))
    }
}

/// The key alone, without the indentation, line ends and blank lines that editors and web pages add.
fn tidy(bytes: &[u8]) -> Result<Zeroizing<String>, Flaw> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or(Flaw::Encoding)?;
    let lines = text.split(['\r', '\n']).map(str::trim_start).filter(|line| !line.is_empty());
    let opens = |line: &&str| {
        line.starts_with(PUTTY)
            || (line.starts_with("-----BEGIN ") && line.trim_end().ends_with(" PRIVATE KEY-----"))
    };
    let padding = match Vec::from_iter(lines.clone().filter(opens))[..] {
        [] if text.contains(" AAAA") || text.contains("PUBLIC KEY") => return Err(Flaw::Public),
        [] => return Err(Flaw::NoKey),
        [first] => &first[first.trim_end().len()..],
        _ => return Err(Flaw::Several),
    };
    // With room for all, so that it leaves no copy behind by growing.
    let mut tidy = Zeroizing::new(String::with_capacity(2 * text.len() + 2));
    for line in lines.skip_while(|line| !opens(line)) {
        tidy.push_str(match line.starts_with("Comment: ") {
            // PuTTY's checksum covers the comment's own spaces.
            true => line.strip_suffix(padding).unwrap_or(line),
            false => line.trim_end(),
        });
        // PEM's headers end with a blank line.
        tidy.push_str(if line.starts_with("DEK-Info:") { "\n\n" } else { "\n" });
        if line.starts_with("-----END ") || line.starts_with("Private-MAC:") {
            break;
        }
    }
    Ok(tidy)
}

fn able_to_log_in(key: PrivateKey) -> Result<PrivateKey, Flaw> {
    usable(key.algorithm())?;
    match key.key_data().rsa() {
        Some(rsa) if rsa.key_size() < 1024 || rsa.try_sign(&[]).is_err() => Err(Flaw::OddRsa),
        _ => Ok(key),
    }
}

fn usable(algorithm: Algorithm) -> Result<(), Flaw> {
    match algorithm {
        Algorithm::Ed25519 | Algorithm::Ecdsa { .. } | Algorithm::Rsa { .. } => Ok(()),
        Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256 => Err(Flaw::Hardware),
        Algorithm::Dsa => Err(Flaw::Dsa),
        _ => Err(Flaw::Damaged),
    }
}
