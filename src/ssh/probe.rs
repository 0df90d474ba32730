//! Asks a host which keys it would accept. SSH answers that without a signature, so only jump hosts
//! are logged in to.

use protocol::rules::ssh::{Distrust, Ssh, Trust};
use russh::client::{self, AuthResult, Config, Handle};
use russh::keys::agent::AgentIdentity;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{
    Certificate, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate,
};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Runtime;

/// For each connection, and for each question.
const PATIENCE: Duration = Duration::from_secs(10);

/// A jump host, and what logs in to it.
pub struct Hop {
    pub ssh: Ssh,
    pub key: Arc<PrivateKey>,
    pub cert: Option<Certificate>,
}

/// Why a host could not be asked.
#[derive(Debug, thiserror::Error)]
pub enum Silence {
    #[error("no SSH connection to it could be made")]
    Unreachable,
    #[error("its jump host could not be used")]
    Jump,
    #[error("it showed {0}, which its pins do not vouch for")]
    Distrusted(Distrust),
}

pub struct Probe {
    jumps: Vec<Hop>,
    ssh: Ssh,
    /// The jump hosts' connections, and last the host's.
    handles: Vec<Handle<Pins>>,
    runtime: Runtime,
}

impl Probe {
    pub fn open(jumps: Vec<Hop>, ssh: Ssh) -> Result<Self, Silence> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let handles = runtime.block_on(reach(&jumps, &ssh))?;
        Ok(Self { jumps, ssh, handles, runtime })
    }

    pub fn accepts(
        &mut self,
        key: &PublicKey,
        cert: Option<&Certificate>,
    ) -> Result<bool, Silence> {
        self.runtime.block_on(async {
            // A host hangs up after a few refusals, and after a long wait for a passphrase.
            for _ in 0..2 {
                if self.handles.is_empty() {
                    self.handles = reach(&self.jumps, &self.ssh).await?;
                }
                let handle = self.handles.last_mut().ok_or(Silence::Unreachable)?;
                match in_time(offer(handle, &self.ssh.user, key, cert)).await? {
                    Some(accepted) => return Ok(accepted),
                    None => self.handles.clear(),
                }
            }
            Ok(false)
        })
    }
}

async fn reach(jumps: &[Hop], ssh: &Ssh) -> Result<Vec<Handle<Pins>>, Silence> {
    let mut handles = Vec::new();
    for hop in jumps {
        let handle = in_time(log_in(handles.last(), hop)).await;
        handles.push(handle.flatten().map_err(|_| Silence::Jump)?);
    }
    handles.push(in_time(connect(handles.last(), ssh)).await??);
    Ok(handles)
}

async fn in_time<T>(work: impl Future<Output = T>) -> Result<T, Silence> {
    tokio::time::timeout(PATIENCE, work).await.map_err(|_| Silence::Unreachable)
}

async fn connect(jump: Option<&Handle<Pins>>, ssh: &Ssh) -> Result<Handle<Pins>, Silence> {
    if let Some(jump) = jump {
        let opening = jump.channel_open_direct_tcpip(&ssh.host, ssh.port.into(), "127.0.0.1", 0);
        return greet(opening.await?.into_stream(), ssh).await;
    }
    let socket = (ssh.host.as_str(), ssh.port)
        .to_socket_addrs()?
        .filter(|address| ssh.destination().permits(address.ip()))
        .find_map(|address| TcpStream::connect_timeout(&address, PATIENCE / 3).ok())
        .ok_or(Silence::Unreachable)?;
    socket.set_nonblocking(true)?;
    greet(tokio::net::TcpStream::from_std(socket)?, ssh).await
}

async fn greet(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ssh: &Ssh,
) -> Result<Handle<Pins>, Silence> {
    let (trust, mut config) = (Trust::of(ssh), Config::default());
    let (bare, certified) = trust.algorithms(&config.preferred.key);
    (config.preferred.key, config.preferred.host_key_certificates) =
        (bare.into(), certified.into());
    client::connect_stream(Arc::new(config), socket, Pins(trust)).await
}

async fn log_in(jump: Option<&Handle<Pins>>, hop: &Hop) -> Result<Handle<Pins>, Silence> {
    let mut handle = connect(jump, &hop.ssh).await?;
    let key =
        PrivateKeyWithHashAlg::new(hop.key.clone(), hash(&handle, hop.key.public_key()).await);
    let result = match &hop.cert {
        Some(cert) => handle.authenticate_openssh_cert(&hop.ssh.user, key, cert.clone()).await?,
        None => handle.authenticate_publickey(&hop.ssh.user, key).await?,
    };
    result.success().then_some(handle).ok_or(Silence::Jump)
}

/// Absent if the connection was lost.
async fn offer(
    handle: &mut Handle<Pins>,
    user: &str,
    key: &PublicKey,
    cert: Option<&Certificate>,
) -> Option<bool> {
    let hash = hash(handle, key).await;
    let result = match cert.cloned() {
        Some(cert) => handle.authenticate_certificate_with(user, cert, hash, &mut NoSigner).await,
        None => handle.authenticate_publickey_with(user, key.clone(), hash, &mut NoSigner).await,
    };
    match result {
        Ok(AuthResult::Success) | Err(Unsigned::Wanted) => Some(true),
        // russh gives a lost connection as a refusal that leaves no method.
        Ok(AuthResult::Failure { remaining_methods, .. }) if !remaining_methods.is_empty() => {
            Some(false)
        }
        _ => None,
    }
}

async fn hash(handle: &Handle<Pins>, key: &PublicKey) -> Option<HashAlg> {
    key.key_data().rsa()?;
    handle.best_supported_rsa_hash().await.ok()?.flatten().or(Some(HashAlg::Sha256))
}

struct Pins(Trust);

impl client::Handler for Pins {
    type Error = Silence;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Silence> {
        let shown: KeyData = match shown {
            PublicKeyOrCertificate::Certificate(cert) => cert.clone().into(),
            PublicKeyOrCertificate::PublicKey { key, .. } => key.clone().into(),
        };
        self.0.check(&shown).map_err(Silence::Distrusted)?;
        Ok(true)
    }
}

/// A signature is asked for only after the host has said that it would accept the key.
struct NoSigner;

enum Unsigned {
    Wanted,
    Lost,
}

impl russh::Signer for NoSigner {
    type Error = Unsigned;

    async fn auth_sign(
        &mut self,
        _: &AgentIdentity,
        _: Option<HashAlg>,
        _: Vec<u8>,
    ) -> Result<Vec<u8>, Unsigned> {
        Err(Unsigned::Wanted)
    }
}

impl From<russh::SendError> for Unsigned {
    fn from(_: russh::SendError) -> Self {
        Self::Lost
    }
}

impl From<russh::Error> for Silence {
    fn from(error: russh::Error) -> Self {
        match error {
            russh::Error::NoCommonAlgo { kind: russh::AlgorithmKind::Key, .. } => {
                Self::Distrusted(Distrust::Unpinned("a key of another type".into()))
            }
            russh::Error::ChannelOpenFailure(_) => Self::Jump,
            _ => Self::Unreachable,
        }
    }
}

impl From<std::io::Error> for Silence {
    fn from(_: std::io::Error) -> Self {
        Self::Unreachable
    }
}
