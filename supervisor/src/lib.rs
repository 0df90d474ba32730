//! supervisor. Holds: the home's lock and both listening sockets. No secret. Hears from: front,
//! vault and executors, in short control messages. Parses: nothing that a client sends.
//! If taken over: everything, because it is unconfined and starts every role. So it stays small.

mod broker;
mod caller;
mod desktop;
mod endpoint;
mod executor;
mod front;
mod network;
pub mod role;
mod sleep;
mod vault;
pub mod zygote;

use broker::Broker;
use desktop::Desktop;
use endpoint::Endpoint;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{getegid, getgid};
use os::home::{Home, HomeError, Socket};
use os::pinned::Pinned;
use profiles::Role;
use role::Entry;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use tokio::signal::unix::{SignalKind, signal};
use zygote::Zygote;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Home(#[from] HomeError),
    #[error(
        "a broker (pid {pid}) already serves {home:?}; use that one, or stop it first (`postern \
         service uninstall` if it runs at login)"
    )]
    AlreadyRunning { home: PathBuf, pid: u32 },
    #[error("{0:?} is not a dead socket, so it was left alone; stop what uses it, or move it away")]
    Occupied(PathBuf),
    #[error("cannot make {path:?}: {source}; check its directory's permissions and free space")]
    Endpoint { path: PathBuf, source: io::Error },
    #[error("the {role} could not start: {cause}; `postern doctor` says what this system lacks")]
    Role { role: Role, cause: String },
    #[error(
        "the hardened install serves its own home only; unset POSTERN_HOME and leave out --home, \
         or run `postern harden` if you have not yet"
    )]
    ForeignHome,
    #[error(
        "this home needs the hardened install's group; run `{} serve`, and not under \
         no_new_privs or in a user namespace",
        os::hardened::PROGRAM
    )]
    NoGroup,
    #[error("the zygote has died, so no role can be started; run `postern serve` again")]
    ZygoteDied,
    #[error("the supervisor cannot run: {0}")]
    Io(#[from] io::Error),
}

/// Serves `home` until a signal says to stop. Call it before any thread starts.
pub fn run(home: Home, entry: impl Entry) -> Result<(), Error> {
    os::process::hide()?;
    // With the group, a home of the caller's making could hold links into the real one.
    if getegid() != getgid() && !home.is_behind_group() {
        return Err(Error::ForeignHome);
    }
    if home.is_behind_group() && home.path().metadata()?.gid() != getegid().as_raw() {
        return Err(Error::NoGroup);
    }
    os::process::close_inherited(None)?;
    os::process::raise_descriptor_limit()?;
    let nohup = os::process::reset_signals()?;
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let desktop = Desktop::from_environment(&home)?;
    // From here on no library can be steered by a variable, such as SSL_CERT_FILE.
    os::process::wipe_environment()?;
    std::env::set_current_dir("/")?;
    home.create()?;
    let endpoint = Endpoint::claim(&home)?;
    let zygote = Zygote::fork(move |order, control| role::enter(&entry, order, control))?;
    let broker = Rc::new(Broker::new(home, zygote, desktop));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome =
        tokio::task::LocalSet::new().block_on(&runtime, supervise(&broker, &endpoint, nohup));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    drop(broker);
    outcome
}

async fn supervise(broker: &Rc<Broker>, endpoint: &Endpoint, nohup: bool) -> Result<(), Error> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let zygote = Pinned::unreaped(broker.zygote.pid())?;
    let (agents, owners) = (endpoint.listener(Socket::Agent)?, endpoint.listener(Socket::Owner)?);
    // Only here is a failure to start final.
    let (front, vault) = tokio::try_join!(front::start(broker), vault::start(broker))?;
    tracing::info!("serving {:?}; the vault is locked until `postern unlock`", broker.home.path());
    let sleeping = async || broker.sleep.prepare(broker.front.control()).await;
    let outcome = tokio::select! {
        biased;
        () = zygote.exited() => Err(Error::ZygoteDied),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
        _ = hangup.recv(), if !nohup => Ok(()),
        never = front::keep_running(broker, front, agents) => match never {},
        never = vault::keep_running(broker, vault, owners) => match never {},
        never = broker.desktop.attend(|| broker.announce(), sleeping) => match never {},
    };
    broker.shut_down().await;
    outcome
}
