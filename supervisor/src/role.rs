//! How a role starts, seen from inside the fork and from the supervisor, and how it ends.

use crate::zygote::{Exit, Zygote};
use nix::sys::signal::Signal;
use nix::unistd::getppid;
use os::pinned::Pinned;
use profiles::{Confined, Grants, Role};
use protocol::wire::{self, Blocking, Message, Reader, Writer};
use serde::{Deserialize, Serialize};
use std::error::Error;
use std::io;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;
use tokio::runtime::Runtime;
use tokio::time::{Instant, sleep, timeout};

/// How long a role has to exit once its control socket has closed.
const GRACE: Duration = Duration::from_secs(1);

/// The roles' code, which the supervisor does not link itself.
pub trait Entry {
    /// What must happen before the sandbox closes.
    fn prepare(&self, role: Role);

    fn serve(
        &self,
        order: Order,
        confined: Confined,
        control: UnixStream,
    ) -> impl Future<Output = Result<(), Box<dyn Error>>>;
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub role: Role,
    pub grants: Grants,
}

/// The first frame on a control socket: the role is confined, or why it is not.
#[derive(Serialize, Deserialize)]
pub struct Ready(pub Result<(), String>);

impl Message for Ready {
    const LIMIT: usize = 4 * protocol::KIB;
}

/// The whole life of a role, in a fresh fork of the zygote. Gives its exit code.
pub fn enter(entry: &impl Entry, mut order: Order, control: UnixStream) -> u8 {
    let role = order.role;
    let confined = confine(entry, &mut order).map_err(|error| error.to_string());
    let mut control = Blocking(control);
    let told = control.send(&Ready(confined.as_ref().map(drop).map_err(String::clone)));
    let (Ok((runtime, confined)), Ok(())) = (confined, told) else { return 1 };
    let serving = entry.serve(order, confined, control.0);
    let outcome = tokio::task::LocalSet::new().block_on(&runtime, serving);
    runtime.shutdown_background();
    outcome.inspect_err(|error| tracing::error!("{role}: {error}")).is_err().into()
}

fn confine(entry: &impl Entry, order: &mut Order) -> Result<(Runtime, Confined), Box<dyn Error>> {
    os::process::set_name(match order.role {
        Role::Front => c"postern-front",
        Role::Vault => c"postern-vault",
        Role::HttpExec => c"postern-http",
        Role::SshExec => c"postern-ssh",
    });
    if let Some(directory) = &mut order.grants.directory {
        // The role must open the very path that it is granted.
        *directory = directory.canonicalize()?;
    } else {
        // The hardened install's group is only for reaching a directory. Dropping it undoes the
        // two settings that follow.
        let zygote = getppid();
        os::hardened::drop_group()?;
        os::process::hide()?;
        os::process::die_with(zygote)?;
    }
    entry.prepare(order.role);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok((runtime, profiles::confine(order.role, &order.grants)?))
}

/// A running role. Dropping it kills the process.
pub(crate) struct Child<To: Message> {
    pub role: Role,
    pub pid: u32,
    pub control: Writer<To>,
    reaper: Reaper,
}

struct Reaper(Rc<Zygote<Order>>, Option<u32>);

impl<To: Message> Child<To> {
    /// The reader is for [`confined`].
    pub fn start(zygote: &Rc<Zygote<Order>>, order: Order) -> io::Result<(Self, Reader<Ready>)> {
        let role = order.role;
        let (pid, socket) = zygote.start(order)?;
        let reaper = Reaper(zygote.clone(), Some(pid));
        let (reader, control) = wire::split(socket)?;
        Ok((Self { role, pid, control, reaper }, reader))
    }

    /// Closes the control socket, lets the role finish, and logs an exit that was not clean.
    pub async fn stop(mut self) {
        self.control.abort();
        if let Ok(process) = Pinned::unreaped(self.pid) {
            let _ = timeout(GRACE, process.exited()).await;
        }
        let (role, pid) = (self.role, self.pid);
        match self.reaper.kill() {
            None | Some(Exit::Code(0)) => {}
            Some(Exit::Code(code)) => tracing::warn!("the {role} (pid {pid}) exited with {code}"),
            Some(Exit::Signal(signal)) => {
                let signal = Signal::try_from(signal).map_or("a signal", Signal::as_str);
                tracing::warn!("the {role} (pid {pid}) died of {signal}");
            }
        }
    }
}

impl Reaper {
    fn kill(&mut self) -> Option<Exit> {
        self.0.kill(self.1.take()?).ok()
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Waits until the role is in its sandbox, or gives the cause of its failure.
pub(crate) async fn confined<In: Message>(mut reader: Reader<Ready>) -> Result<Reader<In>, String> {
    let ready = reader.next().await.map_err(|_| "it died before it was confined".to_owned())?;
    ready.0.map(|()| reader.retype())
}

/// Paces the restarts of a role that keeps dying young.
pub(crate) struct Restarts {
    started: Instant,
    early_deaths: u32,
}

impl Restarts {
    pub fn new() -> Self {
        Self { started: Instant::now(), early_deaths: 0 }
    }

    /// Forgets the last death, because it was asked for.
    pub fn forgive(&mut self) {
        self.early_deaths = 0;
    }

    /// Calls `start` until it succeeds.
    pub async fn again<T>(&mut self, start: impl AsyncFn() -> Result<T, crate::Error>) -> T {
        loop {
            if self.started.elapsed() > Duration::from_secs(1) {
                self.forgive();
            }
            if self.early_deaths > 0 {
                sleep(Duration::from_millis(10 << self.early_deaths.min(8))).await;
            }
            *self = Self { started: Instant::now(), early_deaths: self.early_deaths + 1 };
            match start().await {
                Ok(started) => return started,
                Err(error) => tracing::error!("{error}"),
            }
        }
    }
}
