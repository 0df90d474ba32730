//! Why a login failed, and what the owner can do. No word of the server's is passed on.

use super::{Failure, Login, Rejection};
use protocol::refusal::{Code, Refusal};
use protocol::rules::ssh::{Distrust, Ssh, Trust, has_expired};
use russh::AlgorithmKind;
use russh::keys::{Algorithm, Certificate};

impl Login {
    pub(super) fn explain(&self, ssh: &Ssh, failure: Failure) -> Refusal {
        let host = &ssh.host;
        match failure {
            Failure::Distrusted(Distrust::Unpinned(shown)) => self.mismatch(ssh, &shown),
            Failure::Distrusted(shown) => self.distrusted(ssh, &shown),
            Failure::Ssh(russh::Error::UnknownKey) => self.distrusted(ssh, &Distrust::NotForHosts),
            Failure::Ssh(russh::Error::NoCommonAlgo { kind, theirs, .. }) => {
                self.nothing_in_common(ssh, kind, &theirs)
            }
            Failure::Ssh(russh::Error::WrongServerSig) => {
                self.mismatch(ssh, "a key that it does not hold")
            }
            Failure::Windows => Code::NotAllowed.because(format!(
                "{host} runs Windows, whose shells would misread quoted words. Use a Unix host."
            )),
            Failure::Rejected(rejection) => self.rejected(ssh, rejection),
            Failure::Unsigned => Code::AuthFailed.because(format!(
                "The vault did not sign the login to {host}. Try again, or have the owner run \
                 `postern status`."
            )),
            Failure::Ssh(russh::Error::Version) => self.unreachable(ssh, "it does not speak SSH"),
            Failure::Ssh(_) => self.unreachable(ssh, "the connection broke before the login"),
            Failure::Refusal(refusal) => refusal,
        }
    }

    fn rejected(&self, ssh: &Ssh, rejection: Rejection) -> Refusal {
        let (name, user, host) = (&self.credential.name, &ssh.user, &ssh.host);
        let (secret, other) =
            if ssh.uses_key() { ("key", "password") } else { ("password", "key") };
        let cert = ssh.certificate().and_then(|cert| Certificate::from_openssh(cert).ok());
        let cause = match rejection {
            Rejection::Wrong if cert.as_ref().is_some_and(has_expired) => format!(
                "The certificate of {name} has expired. The owner can seal a new one with \
                 `postern add --replace` or `postern import ssh --replace`."
            ),
            Rejection::Wrong => format!(
                "The owner can authorize the credential there, or run `postern rotate {name}`."
            ),
            Rejection::Method => format!(
                "It takes no {secret} for that user. The owner can allow that in the host's \
                 sshd_config, or give {name} a {other} with `postern add --replace`."
            ),
            Rejection::SecondFactor => format!(
                "It took the {secret} but wants a second proof, and a credential holds one. The \
                 owner can exempt that user in the host's `AuthenticationMethods`."
            ),
            Rejection::Questions => format!(
                "It asks for more than a password, such as a one-time code or a new password. The \
                 owner can see what with ssh, and give {name} a key or a new password."
            ),
            Rejection::Sha1 => format!(
                "It takes RSA keys only with SHA-1, which is unsafe. The owner can give {name} an \
                 Ed25519 or ECDSA key."
            ),
        };
        Code::AuthFailed.because(format!("{host} did not accept the login as {user}. {cause}"))
    }

    fn nothing_in_common(&self, ssh: &Ssh, kind: AlgorithmKind, theirs: &[String]) -> Refusal {
        let sha1 = Algorithm::Rsa { hash: None };
        let lacking = match kind {
            AlgorithmKind::Key
                if Trust::of(ssh).has_key_for(&sha1) && theirs.contains(&sha1.to_string()) =>
            {
                "signs with its RSA key only by SHA-1, which is unsafe. The owner can pin its \
                 Ed25519 or ECDSA key"
            }
            AlgorithmKind::Key => return self.mismatch(ssh, "no key of a pinned type"),
            AlgorithmKind::Kex => {
                "offers no key exchange that Postern uses. The owner can add curve25519-sha256 to \
                 its `KexAlgorithms`"
            }
            AlgorithmKind::Cipher => {
                "offers no cipher that Postern uses. The owner can add aes256-ctr to its `Ciphers`"
            }
            AlgorithmKind::Mac => {
                "offers no MAC that Postern uses. The owner can add hmac-sha2-256 to its `MACs`"
            }
            AlgorithmKind::Compression => "insists on compression. The owner can make it optional",
        };
        Code::Unreachable.because(format!("{} {lacking}.", ssh.host))
    }

    fn distrusted(&self, ssh: &Ssh, shown: &Distrust) -> Refusal {
        let message = format!(
            "{} showed {shown}, so no login was tried. The owner can have the host's certificate \
             issued anew, or change `host_keys` or `host_key_alias` of {} with `postern add \
             --replace`.",
            ssh.host, self.credential.name
        );
        tracing::warn!("{message}");
        Code::HostKeyMismatch.because(message)
    }

    fn mismatch(&self, ssh: &Ssh, shown: &str) -> Refusal {
        let pins = Trust::of(ssh).pins.into_iter().filter(|pin| pin.vouches());
        let pinned = Vec::from_iter(pins.map(|pin| pin.to_string())).join(" or ");
        let (name, host) = (&self.credential.name, &ssh.host);
        let message = format!(
            "{host} showed {shown}, but {name} pins {pinned}, so no login was tried. If the host's \
             key really changed, the owner can pin the new one with `postern add --replace`, which \
             needs the secret again, or a new generated key put on the host."
        );
        tracing::warn!("{message}");
        Code::HostKeyMismatch.because(message)
    }

    pub(super) fn unreachable(&self, ssh: &Ssh, cause: impl std::fmt::Display) -> Refusal {
        Code::Unreachable.because(format!(
            "Cannot reach {} port {} for {}: {cause}. Check the host and the network, and try again.",
            ssh.host, ssh.port, self.credential.name
        ))
    }
}
