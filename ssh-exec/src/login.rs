//! From a handed socket to a logged-in connection. The host key is checked before anything else.

use crate::{late::Late, tunnel};
use protocol::executor::Links;
use protocol::messages::loan::{Answer, Ask, Lent};
use protocol::refusal::{Code, Refusal};
use protocol::rules::ssh::Ssh;
use protocol::rules::{Credential, Service};
use protocol::{KIB, MIB};
use russh::client::{self, AuthResult, Config, KeyboardInteractiveAuthResponse as Dialogue};
use russh::keys::agent::AgentIdentity;
use russh::keys::ssh_key::encoding::Encode;
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};
use russh::{AlgorithmKind, MethodKind, Preferred, SshId, cipher, kex};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::io::BufReader;

/// For the key exchange and the login together.
const LOGIN_LIMIT: Duration = Duration::from_secs(30);
/// Three go unanswered before a connection counts as dead.
const KEEPALIVE: Duration = Duration::from_secs(10);
/// OpenSSH allows ten, and counts those that it has not finished closing.
const SESSIONS: usize = 9;

pub type Handle = client::Handle<Pins>;

pub struct LoggedIn {
    pub handle: Handle,
    /// How many sessions the connection can hold at once.
    pub room: usize,
}

pub struct Login {
    pub credential: Credential,
    pub lent: Lent,
    pub links: Links,
}

#[derive(Debug)]
pub enum Failure {
    /// The key that the server showed.
    Unpinned(Box<PublicKey>),
    Windows,
    Rejected,
    Unsigned,
    Ssh(russh::Error),
    Refusal(Refusal),
}

pub fn not_ssh() -> Refusal {
    Code::NotAllowed.because("This is not an SSH capability. Call list_capabilities.")
}

impl Login {
    pub async fn connect(&self) -> Result<LoggedIn, Refusal> {
        let Service::Ssh(ssh) = &self.credential.service else { return Err(not_ssh()) };
        let socket = self.links.connection().await.map_err(|cause| self.unreachable(ssh, cause))?;
        match tokio::time::timeout(LOGIN_LIMIT, self.log_in(ssh, socket.into())).await {
            Ok(done) => done.map_err(|failure| self.explain(ssh, failure)),
            Err(_) => Err(self.unreachable(ssh, "it did not finish a login within 30 s")),
        }
    }

    async fn log_in(&self, ssh: &Ssh, socket: UnixStream) -> Result<LoggedIn, Failure> {
        let mut socket = tunnel::adopt(socket)?;
        if ssh.jump.is_some() {
            tunnel::opened(&mut socket).await?.map_err(Failure::Refusal)?;
        }
        let pins = Pins::of(ssh);
        let software = pins.software.clone();
        let (from, to) = socket.into_split();
        // russh would make two system calls for each packet.
        let socket = tokio::io::join(BufReader::with_capacity(128 * KIB, from), Late::new(to));
        let mut handle = client::connect_stream(Arc::new(pins.config()), socket, pins).await?;
        let runs = |name| software.get().is_some_and(|software| software.contains(name));
        if runs("Windows") {
            return Err(Failure::Windows);
        }
        // When a command exits, Dropbear closes every channel whose own has not started yet.
        let room = if runs("dropbear") { 1 } else { SESSIONS };
        let accepted = match &self.lent {
            Lent::PublicKey(key) => self.with_key(&mut handle, ssh, key).await?,
            Lent::Secret(password) => {
                let password = str::from_utf8(password.reveal()).map_err(russh::Error::from)?;
                with_password(&mut handle, &ssh.user, password).await?
            }
            Lent::Refresh { .. } => false,
        };
        match accepted {
            true => Ok(LoggedIn { handle, room }),
            // russh gives a lost connection as a refusal.
            false if handle.is_closed() => Err(russh::Error::Disconnect.into()),
            false => Err(Failure::Rejected),
        }
    }

    async fn with_key(&self, handle: &mut Handle, ssh: &Ssh, key: &str) -> Result<bool, Failure> {
        let key = PublicKey::from_openssh(key).map_err(russh::Error::from)?;
        // Never SHA-1, whatever the server lists.
        let hash = match key.algorithm() {
            Algorithm::Rsa { .. } => {
                handle.best_supported_rsa_hash().await?.flatten().or(Some(HashAlg::Sha256))
            }
            _ => None,
        };
        let proof = handle.agent_session_binding().ok_or(Failure::Unsigned)?;
        let mut binding = Vec::new();
        for part in [proof.host_key(), &proof.session_id()[..], proof.signature()] {
            part.encode(&mut binding).map_err(russh::Error::from)?;
        }
        let mut vault = Vault { links: &self.links, binding };
        let result = match ssh.certificate().map(Certificate::from_openssh) {
            Some(cert) => {
                let cert = cert.map_err(russh::Error::from)?;
                handle.authenticate_certificate_with(&ssh.user, cert, hash, &mut vault).await
            }
            None => handle.authenticate_publickey_with(&ssh.user, key, hash, &mut vault).await,
        };
        Ok(result?.success())
    }

    fn explain(&self, ssh: &Ssh, failure: Failure) -> Refusal {
        let (name, user, host) = (&self.credential.name, &ssh.user, &ssh.host);
        match failure {
            Failure::Unpinned(key) => self.mismatch(ssh, &fingerprint(&key)),
            Failure::Ssh(russh::Error::NoCommonAlgo { kind: AlgorithmKind::Key, .. }) => {
                self.mismatch(ssh, "no key of a pinned type")
            }
            Failure::Ssh(russh::Error::WrongServerSig) => {
                self.mismatch(ssh, "a key that it does not hold")
            }
            Failure::Windows => Code::NotAllowed.because(format!(
                "{host} runs Windows, whose shells would misread quoted words. Use a Unix host."
            )),
            Failure::Rejected => Code::AuthFailed.because(format!(
                "{host} did not accept the login as {user}. The owner can authorize the credential \
                 there, renew its certificate if it has one, or run `postern rotate {name}`."
            )),
            Failure::Unsigned => Code::AuthFailed.because(format!(
                "The vault did not sign the login to {host}. Try again, or have the owner run \
                 `postern status`."
            )),
            Failure::Ssh(russh::Error::NoCommonAlgo { kind, .. }) => {
                self.unreachable(ssh, format!("it offers no safe algorithm for {kind:?}"))
            }
            Failure::Ssh(russh::Error::Version) => self.unreachable(ssh, "it does not speak SSH"),
            Failure::Ssh(_) => self.unreachable(ssh, "the connection broke before the login"),
            Failure::Refusal(refusal) => refusal,
        }
    }

    fn mismatch(&self, ssh: &Ssh, shown: &str) -> Refusal {
        let pinned = Vec::from_iter(Pins::of(ssh).keys.iter().map(fingerprint)).join(" or ");
        let (name, host) = (&self.credential.name, &ssh.host);
        let message = format!(
            "{host} showed {shown}, but {name} pins {pinned}, so no login was tried. If the host's \
             key really changed, the owner can pin the new one with `postern add --replace`, which \
             needs the secret again, or a new generated key put on the host."
        );
        tracing::warn!("{message}");
        Code::HostKeyMismatch.because(message)
    }

    fn unreachable(&self, ssh: &Ssh, cause: impl std::fmt::Display) -> Refusal {
        Code::Unreachable.because(format!(
            "Cannot reach {} port {} for {}: {cause}. Check the host and the network, and try again.",
            ssh.host, ssh.port, self.credential.name
        ))
    }
}

/// By the `password` method, or at one hidden prompt where the server offers only PAM's dialogue.
async fn with_password(handle: &mut Handle, user: &str, password: &str) -> Result<bool, Failure> {
    let AuthResult::Failure { remaining_methods, .. } = handle.authenticate_none(user).await?
    else {
        return Ok(true);
    };
    if remaining_methods.contains(&MethodKind::Password) {
        return Ok(handle.authenticate_password(user, password).await?.success());
    }
    let mut password = Some(password);
    let mut reply = handle.authenticate_keyboard_interactive_start(user, None).await?;
    while let Dialogue::InfoRequest { prompts, .. } = &reply {
        let answers = match (&prompts[..], password) {
            ([], _) => Vec::new(),
            ([prompt], Some(_)) if !prompt.echo => Vec::from_iter(password.take().map(Into::into)),
            _ => return Ok(false),
        };
        reply = handle.authenticate_keyboard_interactive_respond(answers).await?;
    }
    Ok(matches!(reply, Dialogue::Success))
}

fn fingerprint(key: &PublicKey) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}

pub struct Pins {
    keys: Vec<PublicKey>,
    /// What the server calls itself.
    software: Arc<OnceLock<String>>,
}

impl Pins {
    fn of(ssh: &Ssh) -> Self {
        let keys = ssh.host_keys.iter().filter_map(|key| PublicKey::from_openssh(key).ok());
        Self { keys: keys.collect(), software: Arc::default() }
    }

    fn config(&self) -> Config {
        let usual = Preferred::DEFAULT;
        let pinned = |offer: &&Algorithm| match offer {
            Algorithm::Rsa { hash } => {
                hash.is_some() && self.keys.iter().any(|pin| pin.algorithm().is_rsa())
            }
            _ => self.keys.iter().any(|pin| pin.algorithm() == **offer),
        };
        let key = usual.key.iter().filter(pinned).cloned().collect();
        let nist = [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521];
        let kex = usual.kex.iter().chain(&nist).copied().collect();
        // sshd's ChaCha20 is several times slower than its AES-GCM.
        let fast = [cipher::AES_256_GCM, cipher::AES_128_GCM];
        let rest = usual.cipher.iter().filter(|name| !fast.contains(name));
        let cipher = fast.iter().chain(rest).copied().collect();
        let mut config = Config::default();
        config.client_id = SshId::Standard(format!("SSH-2.0-Postern_{}", protocol::VERSION).into());
        config.preferred = Preferred { key, kex, cipher, ..usual };
        (config.window_size, config.maximum_packet_size) = (4 * MIB as u32, u16::MAX.into());
        (config.keepalive_interval, config.keepalive_max) = (Some(KEEPALIVE), 3);
        // Keep-alives cannot be sent while a write is stuck.
        config.inactivity_timeout = Some(6 * KEEPALIVE);
        config
    }
}

impl client::Handler for Pins {
    type Error = Failure;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Failure> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = shown else { return Ok(false) };
        if self.keys.iter().any(|pin| pin.key_data() == key.key_data()) {
            return Ok(true);
        }
        Err(Failure::Unpinned(key.clone().into()))
    }

    async fn kex_done(
        &mut self,
        _: Option<&[u8]>,
        _: &russh::Names,
        session: &mut client::Session,
    ) -> Result<(), Failure> {
        self.software.get_or_init(|| String::from_utf8_lossy(session.remote_sshid()).into());
        Ok(())
    }
}

struct Vault<'a> {
    links: &'a Links,
    /// The host's key, the session ID, and the host's signature of it, as three SSH strings.
    binding: Vec<u8>,
}

impl russh::Signer for Vault<'_> {
    type Error = Failure;

    async fn auth_sign(
        &mut self,
        _: &AgentIdentity,
        _: Option<HashAlg>,
        mut login: Vec<u8>,
    ) -> Result<Vec<u8>, Failure> {
        let ask = Ask::Sign { binding: self.binding.clone().into(), login: login.clone().into() };
        let Answer::Signed(signature) = self.links.ask_vault(&ask).await else {
            return Err(Failure::Unsigned);
        };
        signature[..].encode(&mut login).map_err(russh::Error::from)?;
        Ok(login)
    }
}

impl From<russh::Error> for Failure {
    fn from(error: russh::Error) -> Self {
        Self::Ssh(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Ssh(error.into())
    }
}

impl From<russh::SendError> for Failure {
    fn from(_: russh::SendError) -> Self {
        Self::Ssh(russh::Error::SendError)
    }
}
