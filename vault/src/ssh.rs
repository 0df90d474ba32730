//! SSH keys. They never leave the vault, which signs one thing with them: a login.

use protocol::ids::random;
use protocol::rules::ssh::{Ssh, Trust};
use protocol::rules::{Credential, Service};
use protocol::secret::Secret;
use signature::{Signer, Verifier};
use ssh_key::encoding::{Decode, Decoder, Encode};
use ssh_key::private::{Ed25519Keypair, KeypairData};
use ssh_key::{Algorithm, Certificate, HashAlg, LineEnding, PrivateKey, PublicKey, Signature};
use zeroize::Zeroizing;

const USERAUTH_REQUEST: u8 = 50;
/// The hash of a key exchange: SHA-256 to SHA-512.
const SESSION_ID: std::ops::RangeInclusive<usize> = 32..=64;

/// A new Ed25519 key. Like every key here, it is an unencrypted OpenSSH key file.
pub fn generate() -> Option<Secret> {
    let seed = Zeroizing::new(random());
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&seed));
    Some(Secret::new(key.to_openssh(LineEnding::LF).ok()?.as_bytes()))
}

/// In OpenSSH's one-line form. Absent unless the vault can sign with `key` under these rules.
pub fn public_half(rules: &Credential, key: &[u8]) -> Option<String> {
    let usable = matches!(&rules.service, Service::Ssh(host) if host.uses_key());
    let key = PrivateKey::from_openssh(key).ok()?;
    let usable = usable
        && matches!(
            key.key_data(),
            KeypairData::Ed25519(_) | KeypairData::Ecdsa(_) | KeypairData::Rsa(_)
        );
    PublicKey::from(key.public_key().key_data().clone()).to_openssh().ok().filter(|_| usable)
}

/// Signs `login` only if it is the very request that these rules and this key would make, in a session
/// that a pinned host has signed. So there is nothing in it to parse.
pub fn sign_login(rules: &Ssh, key: &[u8], binding: &[u8], login: &[u8]) -> Option<Vec<u8>> {
    let session = pinned_session(rules, binding)?;
    let key = PrivateKey::from_openssh(key).ok()?;
    let algorithms = match key.algorithm() {
        Algorithm::Rsa { .. } => [HashAlg::Sha512, HashAlg::Sha256]
            .map(|hash| Algorithm::Rsa { hash: Some(hash) })
            .into(),
        only => vec![only],
    };
    let asked = algorithms.into_iter().find(|algorithm| {
        request(&session, rules, key.public_key(), algorithm).is_some_and(|ours| ours == login)
    })?;
    let signature = match (key.key_data(), asked) {
        (KeypairData::Rsa(pair), Algorithm::Rsa { hash }) => (pair, hash).try_sign(login),
        (pair, _) => pair.try_sign(login),
    };
    signature.ok()?.encode_vec().ok()
}

/// A binding is three SSH strings: the host's key or certificate, the session ID, and the host's
/// signature of it.
fn pinned_session(rules: &Ssh, binding: &[u8]) -> Option<Vec<u8>> {
    let mut reader = Decoder::new(binding).ok()?;
    let mut next = || Vec::<u8>::decode(&mut reader).ok();
    let (host, session, signature) = (next()?, next()?, next()?);
    let host = PublicKey::from_bytes(&host).ok()?;
    let signature = Signature::try_from(&signature[..]).ok()?;
    let host = Trust::of(rules).check(host.key_data()).ok()?;
    let proven = SESSION_ID.contains(&session.len())
        && signature.algorithm() != Algorithm::Rsa { hash: None }
        && host.verify(&session, &signature).is_ok();
    proven.then_some(session)
}

/// RFC 4252, section 7.
fn request(session: &[u8], rules: &Ssh, key: &PublicKey, algorithm: &Algorithm) -> Option<Vec<u8>> {
    let (name, identity) = match rules.certificate() {
        Some(cert) => {
            (algorithm.to_certificate_type(), Certificate::from_openssh(cert).ok()?.to_bytes())
        }
        None => (algorithm.to_string(), key.to_bytes()),
    };
    let mut bytes = session.encode_vec().ok()?;
    bytes.push(USERAUTH_REQUEST);
    for word in [&rules.user, "ssh-connection", "publickey"] {
        word.encode(&mut bytes).ok()?;
    }
    bytes.push(true.into());
    name.encode(&mut bytes).ok()?;
    identity.ok()?.encode(&mut bytes).ok()?;
    Some(bytes)
}
