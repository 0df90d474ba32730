//! Whether a credential's pins vouch for a host. The executor asks before it logs in, and the vault
//! asks again before it signs.

use super::Ssh;
use ssh_key::public::KeyData;
use ssh_key::{Algorithm, Certificate, HashAlg, PublicKey};
use std::fmt;
use std::time::SystemTime;

/// One entry of `host_keys`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    pub kind: PinKind,
    pub key: KeyData,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PinKind {
    Host,
    Authority,
    Revoked,
}

pub struct Trust {
    pub pins: Vec<Pin>,
    /// What a certificate must call the host.
    name: String,
}

/// What a host showed, in words that follow "showed". None of them is the host's own.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Distrust {
    #[error("{0}")]
    Unpinned(String),
    #[error("a key or a certificate that is revoked ({0})")]
    Revoked(String),
    #[error("a certificate from another authority ({0})")]
    OtherAuthority(String),
    #[error("a certificate that its authority did not sign")]
    Forged,
    #[error("a certificate that is signed with SHA-1")]
    Sha1,
    #[error("a user's certificate in place of a host's")]
    NotForHosts,
    #[error("a certificate whose principals do not include {0}")]
    OtherName(String),
    #[error("a certificate that is not valid yet")]
    Early,
    #[error("a certificate that has expired")]
    Expired,
    #[error("a certificate with a critical option")]
    CriticalOption,
}

impl Trust {
    pub fn of(ssh: &Ssh) -> Self {
        let pins = ssh.host_keys.iter().filter_map(|line| Pin::parse(line)).collect();
        Self { pins, name: ssh.host_key_alias.as_ref().unwrap_or(&ssh.host).clone() }
    }

    /// Gives the key that the host must have signed its session with.
    pub fn check<'a>(&self, shown: &'a KeyData) -> Result<&'a KeyData, Distrust> {
        let cert = shown.certificate();
        let key = cert.map_or(shown, Certificate::public_key);
        let mut involved = [key].into_iter().chain(cert.map(Certificate::signature_key));
        if let Some(revoked) = involved.find(|key| self.holds(PinKind::Revoked, key)) {
            return Err(Distrust::Revoked(fingerprint(revoked)));
        }
        match cert {
            _ if self.holds(PinKind::Host, key) => Ok(key),
            Some(cert) => self.check_certificate(cert).map(|()| key),
            None if self.has_authority() => {
                Err(Distrust::Unpinned(format!("{} and no certificate", fingerprint(key))))
            }
            None => Err(Distrust::Unpinned(fingerprint(key))),
        }
    }

    fn check_certificate(&self, cert: &Certificate) -> Result<(), Distrust> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let is_this_host = |principal: &String| principal.eq_ignore_ascii_case(&self.name);
        if !self.holds(PinKind::Authority, cert.signature_key()) {
            Err(Distrust::OtherAuthority(fingerprint(cert.signature_key())))
        } else if cert.signature().algorithm() == (Algorithm::Rsa { hash: None }) {
            Err(Distrust::Sha1)
        } else if cert.verify_signature().is_err() {
            Err(Distrust::Forged)
        } else if !cert.cert_type().is_host() {
            Err(Distrust::NotForHosts)
        } else if !cert.valid_principals().iter().any(is_this_host) {
            Err(Distrust::OtherName(self.name.clone()))
        } else if now < cert.valid_after() {
            Err(Distrust::Early)
        } else if now >= cert.valid_before() {
            Err(Distrust::Expired)
        } else if !cert.critical_options().is_empty() {
            // None is defined for hosts, so any is a condition that we cannot keep.
            Err(Distrust::CriticalOption)
        } else {
            Ok(())
        }
    }

    fn holds(&self, kind: PinKind, key: &KeyData) -> bool {
        self.pins.iter().any(|pin| pin.kind == kind && pin.key == *key)
    }

    pub fn has_authority(&self) -> bool {
        self.pins.iter().any(|pin| pin.kind == PinKind::Authority)
    }

    /// Those of `known` to ask a host for: as a bare key, and as a certificate. Never SHA-1.
    pub fn algorithms(&self, known: &[Algorithm]) -> (Vec<Algorithm>, Vec<Algorithm>) {
        let safe = known.iter().filter(|it| **it != Algorithm::Rsa { hash: None }).cloned();
        let (mut bare, others): (Vec<_>, Vec<_>) = safe.partition(|offer| self.has_key_for(offer));
        if !self.has_authority() {
            return (bare, Vec::new());
        }
        // With the others last, a host that has no certificate still shows what it has.
        bare.extend(others);
        (bare.clone(), bare)
    }

    pub fn has_key_for(&self, offer: &Algorithm) -> bool {
        self.pins.iter().filter(|pin| pin.kind == PinKind::Host).any(|pin| match offer {
            Algorithm::Rsa { .. } => pin.key.is_rsa(),
            _ => pin.key.algorithm() == *offer,
        })
    }
}

impl Pin {
    /// A line of a `.pub` file, of known_hosts or from ssh-keyscan, if we can check its key's type.
    /// Its host patterns are not read.
    pub fn parse(line: &str) -> Option<Self> {
        let words = Vec::from_iter(line.split_whitespace());
        let kind = match *words.first()? {
            "@cert-authority" => PinKind::Authority,
            "@revoked" => PinKind::Revoked,
            other if other.starts_with(['@', '#']) => return None,
            _ => PinKind::Host,
        };
        let key = words.windows(2).find_map(|two| {
            let text = two.join(" ");
            match Certificate::from_openssh(&text) {
                // As in OpenSSH, to revoke a certificate is to revoke its key.
                Ok(cert) => (kind == PinKind::Revoked).then(|| cert.public_key().clone()),
                Err(_) => PublicKey::from_openssh(&text).ok().map(KeyData::from),
            }
        })?;
        let checkable = match key {
            KeyData::Ed25519(_) | KeyData::Ecdsa(_) | KeyData::Rsa(_) => true,
            KeyData::SkEd25519(_) | KeyData::SkEcdsaSha2NistP256(_) => kind != PinKind::Host,
            _ => false,
        };
        checkable.then_some(Self { kind, key })
    }

    /// As it is sealed.
    pub fn line(&self) -> String {
        let marker = match self.kind {
            PinKind::Host => "",
            PinKind::Authority => "@cert-authority ",
            PinKind::Revoked => "@revoked ",
        };
        format!("{marker}{}", PublicKey::from(self.key.clone()).to_openssh().unwrap_or_default())
    }

    pub fn vouches(&self) -> bool {
        self.kind != PinKind::Revoked
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let role = match self.kind {
            PinKind::Host => "",
            PinKind::Authority => "the authority ",
            PinKind::Revoked => "the revoked key ",
        };
        write!(f, "{role}{} {}", self.key.algorithm(), fingerprint(&self.key))
    }
}

fn fingerprint(key: &KeyData) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use ssh_key::public::Ed25519PublicKey;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn a_pin_keeps_its_kind_and_key_whatever_hosts_and_comment_its_line_has(
            kind in prop::sample::select(&[PinKind::Host, PinKind::Authority, PinKind::Revoked][..]),
            bytes: [u8; 32],
            hosts in "[a-z*|,\\[\\]:.0-9]{0,20}",
            comment in "(@revoked|@cert-authority|\\PC{0,20})",
        ) {
            let pin = Pin { kind, key: KeyData::Ed25519(Ed25519PublicKey(bytes)) };
            let line = pin.line().replace("ssh-ed25519 ", &format!("{hosts}\tssh-ed25519  "));
            prop_assert_eq!(Pin::parse(&format!(" {line} {comment}\r")), Some(pin));
            prop_assert_eq!(Pin::parse(&format!("@other {line}")), None);
        }
    }
}
