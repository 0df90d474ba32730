//! From a handed socket to a logged-in connection. The host key is checked before anything else.

mod causes;

use crate::{late::Late, tunnel};
use protocol::executor::Links;
use protocol::messages::loan::{Answer, Ask, Lent};
use protocol::refusal::{Code, Refusal};
use protocol::rules::ssh::{Distrust, Ssh, Trust};
use protocol::rules::{Credential, Service};
use protocol::{KIB, MIB};
use russh::client::{self, AuthResult, Config, KeyboardInteractiveAuthResponse as Dialogue};
use russh::keys::agent::AgentIdentity;
use russh::keys::ssh_key::encoding::Encode;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};
use russh::{MethodKind, Preferred, SshId, cipher, kex};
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
type Verdict = Result<(), Rejection>;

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
    Distrusted(Distrust),
    Windows,
    Rejected(Rejection),
    Unsigned,
    Ssh(russh::Error),
    Refusal(Refusal),
}

#[derive(Debug)]
pub enum Rejection {
    Wrong,
    /// The server does not offer this kind of login.
    Method,
    SecondFactor,
    /// Its dialogue asked for something other than one password.
    Questions,
    Sha1,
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
        let done = match &self.lent {
            Lent::PublicKey(key) => self.with_key(&mut handle, ssh, key).await?,
            Lent::Secret(password) => {
                let password = str::from_utf8(password.reveal()).map_err(russh::Error::from)?;
                with_password(&mut handle, &ssh.user, password).await?
            }
            Lent::Refresh { .. } => Err(Rejection::Method),
        };
        match done {
            Ok(()) => Ok(LoggedIn { handle, room }),
            // russh gives a lost connection as a refusal.
            Err(_) if handle.is_closed() => Err(russh::Error::Disconnect.into()),
            Err(rejection) => Err(Failure::Rejected(rejection)),
        }
    }

    async fn with_key(
        &self,
        handle: &mut Handle,
        ssh: &Ssh,
        key: &str,
    ) -> Result<Verdict, Failure> {
        let key = PublicKey::from_openssh(key).map_err(russh::Error::from)?;
        let hash = match key.algorithm() {
            Algorithm::Rsa { .. } => handle.best_supported_rsa_hash().await?,
            _ => None,
        };
        // Never SHA-1, whatever the server lists.
        let lists_only_sha1 = hash == Some(None);
        let hash = key.algorithm().is_rsa().then(|| hash.flatten().unwrap_or(HashAlg::Sha256));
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
        Ok(match verdict(result?, MethodKind::PublicKey) {
            Err(Rejection::Wrong) if lists_only_sha1 => Err(Rejection::Sha1),
            verdict => verdict,
        })
    }
}

/// By the `password` method, or at one hidden prompt where the server offers only PAM's dialogue.
async fn with_password(
    handle: &mut Handle,
    user: &str,
    password: &str,
) -> Result<Verdict, Failure> {
    let AuthResult::Failure { remaining_methods, .. } = handle.authenticate_none(user).await?
    else {
        return Ok(Ok(()));
    };
    // Only one of the two, since each wrong password counts towards locking the account.
    if remaining_methods.contains(&MethodKind::Password) {
        return Ok(verdict(
            handle.authenticate_password(user, password).await?,
            MethodKind::Password,
        ));
    }
    if !remaining_methods.contains(&MethodKind::KeyboardInteractive) {
        return Ok(Err(Rejection::Method));
    }
    let mut password = Some(password);
    let mut reply = handle.authenticate_keyboard_interactive_start(user, None).await?;
    loop {
        let prompts = match reply {
            Dialogue::Success => return Ok(Ok(())),
            Dialogue::Failure { partial_success: true, .. } => {
                return Ok(Err(Rejection::SecondFactor));
            }
            Dialogue::Failure { .. } if password.is_some() => return Ok(Err(Rejection::Method)),
            Dialogue::Failure { .. } => return Ok(Err(Rejection::Wrong)),
            Dialogue::InfoRequest { prompts, .. } => prompts,
        };
        let answers = match (&prompts[..], password) {
            ([], _) => Vec::new(),
            ([prompt], Some(_)) if !prompt.echo => Vec::from_iter(password.take().map(Into::into)),
            _ => return Ok(Err(Rejection::Questions)),
        };
        reply = handle.authenticate_keyboard_interactive_respond(answers).await?;
    }
}

fn verdict(result: AuthResult, tried: MethodKind) -> Verdict {
    match result {
        AuthResult::Success => Ok(()),
        AuthResult::Failure { partial_success: true, .. } => Err(Rejection::SecondFactor),
        AuthResult::Failure { remaining_methods, .. } if remaining_methods.contains(&tried) => {
            Err(Rejection::Wrong)
        }
        AuthResult::Failure { .. } => Err(Rejection::Method),
    }
}

pub struct Pins {
    trust: Trust,
    /// What the server calls itself.
    software: Arc<OnceLock<String>>,
}

impl Pins {
    fn of(ssh: &Ssh) -> Self {
        Self { trust: Trust::of(ssh), software: Arc::default() }
    }

    fn config(&self) -> Config {
        let usual = Preferred::DEFAULT;
        let (key, certified) = self.trust.algorithms(&usual.key);
        let (key, host_key_certificates) = (key.into(), certified.into());
        let nist = [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521];
        let large = [kex::DH_G16_SHA512, kex::DH_G18_SHA512];
        let kex = usual.kex.iter().chain(&nist).chain(&large).copied().collect();
        // sshd's ChaCha20 is several times slower than its AES-GCM.
        let fast = [cipher::AES_256_GCM, cipher::AES_128_GCM];
        let rest = usual.cipher.iter().filter(|name| !fast.contains(name));
        let cipher = fast.iter().chain(rest).copied().collect();
        let mut config = Config::default();
        config.client_id = SshId::Standard(format!("SSH-2.0-Postern_{}", protocol::VERSION).into());
        config.preferred = Preferred { key, host_key_certificates, kex, cipher, ..usual };
        (config.window_size, config.maximum_packet_size) = (4 * MIB as u32, u16::MAX.into());
        (config.keepalive_interval, config.keepalive_max) = (Some(KEEPALIVE), 3);
        config
    }
}

impl client::Handler for Pins {
    type Error = Failure;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Failure> {
        let shown = match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } => key.key_data().clone(),
            PublicKeyOrCertificate::Certificate(cert) => KeyData::from(cert.clone()),
        };
        self.trust.check(&shown).map(|_| true).map_err(Failure::Distrusted)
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
