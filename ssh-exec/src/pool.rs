//! Connections, and the session channels on them. Everything here has no effect on the server, so
//! it may be tried again on another connection.

use crate::login::{Handle, LoggedIn, Login};
use futures_util::FutureExt;
use protocol::clock::Moment;
use protocol::lock;
use protocol::refusal::{Code, Refusal};
use russh::client::Msg;
use russh::{Channel, ChannelMsg};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio::time::timeout;

const CONNECTIONS: usize = 8;
/// How long a job waits for a place before another login is made. A login costs about as much, and
/// a server gets through short commands sooner on one connection than on several.
const QUEUE: Duration = Duration::from_millis(100);
/// Channels opened ahead, which save a command one round trip.
const SPARES: usize = 3;
/// For this long, the server's last answer shows well enough for a read that its connection lives.
const RECENT: Duration = Duration::from_secs(5);
/// A connection that takes longer over a trivial request gets no more work.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// How often one job moves on from a dead connection before it gives up.
const ATTEMPTS: usize = CONNECTIONS + SPARES + 2;

pub struct Pool {
    pub login: Login,
    connections: Mutex<Vec<Arc<Connection>>>,
    spares: Mutex<VecDeque<Lease>>,
    /// Spares that have been asked for and have not come.
    coming: AtomicUsize,
    /// Jobs queue for it in order. Only the first dials or waits for room.
    dialer: tokio::sync::Mutex<Dialer>,
    freed: Arc<Notify>,
}

#[derive(Default)]
struct Dialer {
    dialing: Option<JoinHandle<Result<LoggedIn, (Moment, Refusal)>>>,
    /// It answers all who were waiting, so that a burst is one failed login, not many.
    failed: Option<(Moment, Refusal)>,
}

/// It closes when the pool and its last job have let go of it.
pub struct Connection {
    pub handle: Handle,
    /// When it last opened a session.
    heard: Mutex<Option<Moment>>,
    /// It gets no work until it has answered a ping, or ever again once it is retired.
    doubted: AtomicBool,
    used: AtomicUsize,
    room: AtomicUsize,
}

/// A place among a connection's sessions.
pub struct Slot(Arc<Connection>, Arc<Notify>);

/// A channel on which nothing has been asked yet.
pub struct Lease {
    pub channel: Channel<Msg>,
    pub slot: Slot,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Read,
    /// Sent into a dead connection it would be indeterminate, so the server must answer first.
    Write,
}

impl Pool {
    pub fn new(login: Login) -> Arc<Self> {
        let (connections, spares, coming, dialer, freed) = Default::default();
        Arc::new(Self { login, connections, spares, coming, dialer, freed })
    }

    pub async fn lease(self: &Arc<Self>, purpose: Purpose) -> Result<Lease, Refusal> {
        let (arrived, mut dead) = (Moment::now(), 0);
        while dead < ATTEMPTS {
            let lease = match self.spare() {
                Some(lease) => {
                    let recent = lock(&lease.slot.0.heard).is_some_and(|at| arrived < at + RECENT);
                    self.check(lease, purpose == Purpose::Read && recent).await
                }
                None => {
                    let wanted = || self.free_slot().map(Some).or_else(|| self.has_spare());
                    let Some(slot) = self.wait_for(arrived, wanted).await? else { continue };
                    match self.open(slot).await? {
                        Opened::Full => continue,
                        Opened::Dead => None,
                        Opened::Channel(lease) => Some(lease),
                    }
                }
            };
            if let Some(lease) = lease {
                return Ok(lease);
            }
            dead += 1;
            // The others may have died with it.
            self.doubt();
        }
        Err(lost())
    }

    /// For a tunnel, which is not a session.
    pub async fn connection(self: &Arc<Self>) -> Result<Arc<Connection>, Refusal> {
        self.doubt();
        let trusted = || self.live().iter().find(|one| one.is_trusted()).cloned();
        self.wait_for(Moment::now(), trusted).await
    }

    /// Waits for `wanted`, and meanwhile adds connections, one at a time: sshd drops a crowd of logins.
    async fn wait_for<T>(
        self: &Arc<Self>,
        arrived: Moment,
        wanted: impl Fn() -> Option<T>,
    ) -> Result<T, Refusal> {
        let Dialer { dialing, failed } = &mut *self.dialer.lock().await;
        loop {
            if let Some(found) = wanted() {
                return Ok(found);
            }
            let live = self.trusted();
            let patient = !self.live().is_empty() && Moment::now() < arrived + QUEUE;
            match failed {
                Some((when, refusal)) if arrived <= *when && live == 0 => {
                    return Err(refusal.clone());
                }
                // The server takes no more connections, so queue on those that there are.
                Some((when, _)) if arrived <= *when => {}
                _ if patient || dialing.is_some() || live >= CONNECTIONS => {}
                _ => *dialing = Some(self.dial()),
            }
            tokio::select! {
                () = self.freed.notified() => {}
                () = (arrived + QUEUE).reached(), if patient => {}
                Some(dialed) = async { Some(dialing.as_mut()?.await) } => {
                    *dialing = None;
                    match dialed.map_err(|_| lost())? {
                        Ok(new) => self.live().push(Connection::new(new)),
                        Err(failure) => *failed = Some(failure),
                    }
                }
            }
        }
    }

    fn dial(self: &Arc<Self>) -> JoinHandle<Result<LoggedIn, (Moment, Refusal)>> {
        let pool = self.clone();
        tokio::spawn(async move { pool.login.connect().await.map_err(|why| (Moment::now(), why)) })
    }

    fn live(&self) -> std::sync::MutexGuard<'_, Vec<Arc<Connection>>> {
        let mut connections = lock(&self.connections);
        connections.retain(|connection| !connection.handle.is_closed());
        connections
    }

    fn trusted(&self) -> usize {
        self.live().iter().filter(|one| one.is_trusted()).count()
    }

    fn spare(&self) -> Option<Lease> {
        let mut spares = lock(&self.spares);
        let first = spares.iter().position(|lease| lease.slot.is_trusted())?;
        spares.remove(first)
    }

    fn has_spare(&self) -> Option<Option<Slot>> {
        lock(&self.spares).iter().any(|lease| lease.slot.is_trusted()).then_some(None)
    }

    /// On the least busy connection, because each is one process on the server.
    fn free_slot(&self) -> Option<Slot> {
        let connections = self.live();
        let trusted = connections.iter().filter(|one| one.is_trusted());
        let free = trusted.filter(|one| one.used.load(Relaxed) < one.room.load(Relaxed));
        let connection = free.min_by_key(|one| one.used.load(Relaxed))?;
        connection.used.fetch_add(1, Relaxed);
        Some(Slot(connection.clone(), self.freed.clone()))
    }

    /// In a task of its own, so that a channel whose job was cancelled is kept, not leaked.
    async fn open(self: &Arc<Self>, slot: Slot) -> Result<Opened, Refusal> {
        let (pool, (sender, opened)) = (self.clone(), tokio::sync::oneshot::channel());
        tokio::spawn(async move {
            if let Err(Ok(Opened::Channel(lease))) = sender.send(pool.ask(slot).await) {
                pool.keep(lease);
            }
        });
        opened.await.map_err(|_| lost())?
    }

    /// For when a command has ended. Any earlier, the server would see to the spares first.
    pub fn open_ahead(self: &Arc<Self>) {
        let left = lock(&self.spares).len() + self.coming.load(Relaxed);
        if self.dialer.try_lock().is_err() {
            return;
        }
        for slot in (left..SPARES).map_while(|_| self.free_slot()) {
            let pool = self.clone();
            pool.coming.fetch_add(1, Relaxed);
            tokio::spawn(async move {
                if let Ok(Opened::Channel(lease)) = pool.ask(slot).await {
                    pool.keep(lease);
                }
                pool.coming.fetch_sub(1, Relaxed);
            });
        }
    }

    fn keep(&self, lease: Lease) {
        if self.is_listed(&lease.slot.0) {
            lock(&self.spares).push_back(lease);
        }
        self.freed.notify_one();
    }

    async fn ask(&self, slot: Slot) -> Result<Opened, Refusal> {
        let connection = &slot.0;
        let is_new = lock(&connection.heard).is_none();
        // The first channel also waits for the server to set up the user's session.
        let patience = if is_new { 6 * PATIENCE } else { PATIENCE };
        let open = || timeout(patience, connection.handle.channel_open_session());
        let answer = match open().await {
            // OpenSSH still counts a session whose closing it has read together with our request.
            Ok(Err(russh::Error::ChannelOpenFailure(_))) => open().await,
            answer => answer,
        };
        match answer {
            Ok(Ok(channel)) => {
                *lock(&connection.heard) = Some(Moment::now());
                return Ok(Opened::Channel(Lease { channel, slot }));
            }
            Ok(Err(russh::Error::ChannelOpenFailure(_))) => {
                let others = connection.used.load(Relaxed) - 1;
                if others > 0 {
                    connection.room.fetch_min(others, Relaxed);
                    return Ok(Opened::Full);
                }
                if lock(&connection.heard).is_none() {
                    self.retire(connection);
                    return Err(Code::NotAllowed.because(
                        "The server allows this login no session. The owner can check its \
                         MaxSessions and the account.",
                    ));
                }
            }
            Ok(Err(_)) | Err(_) => {}
        }
        self.retire(connection);
        Ok(Opened::Dead)
    }

    /// Gives the spare back if it is still good.
    async fn check(&self, mut lease: Lease, trusted: bool) -> Option<Lease> {
        let listed = self.is_listed(&lease.slot.0);
        if !listed {
            // With its other spares, or each would cost this job an attempt.
            self.retire(&lease.slot.0);
        }
        if !listed || !(trusted || self.answers(&lease.slot.0).await) {
            return None;
        }
        while let Some(message) = lease.channel.wait().now_or_never() {
            message.filter(|message| matches!(message, ChannelMsg::WindowAdjusted { .. }))?;
        }
        Some(lease)
    }

    async fn answers(&self, connection: &Arc<Connection>) -> bool {
        let pinged = timeout(PATIENCE, connection.handle.send_ping()).await;
        let alive = matches!(pinged, Ok(Ok(()))) && !connection.handle.is_closed();
        if !alive {
            self.retire(connection);
        }
        alive
    }

    /// For a job that waited in vain: the next one takes a connection that has answered since, or
    /// a new one.
    pub fn doubt(self: &Arc<Self>) {
        for connection in self.live().iter().filter(|one| !one.doubted.swap(true, Relaxed)) {
            let (pool, connection) = (self.clone(), connection.clone());
            tokio::spawn(async move {
                if !pool.answers(&connection).await || pool.trusted() >= CONNECTIONS {
                    return pool.retire(&connection);
                }
                connection.doubted.store(!pool.is_listed(&connection), Relaxed);
                pool.freed.notify_one();
            });
        }
    }

    fn is_listed(&self, connection: &Arc<Connection>) -> bool {
        self.live().iter().any(|one| Arc::ptr_eq(one, connection))
    }

    /// Jobs that are running on it go on.
    fn retire(&self, connection: &Arc<Connection>) {
        connection.doubted.store(true, Relaxed);
        self.live().retain(|other| !Arc::ptr_eq(other, connection));
        lock(&self.spares).retain(|lease| !Arc::ptr_eq(&lease.slot.0, connection));
        self.freed.notify_one();
    }
}

enum Opened {
    Channel(Lease),
    Full,
    Dead,
}

impl Connection {
    fn new(LoggedIn { handle, room }: LoggedIn) -> Arc<Self> {
        let (heard, doubted, used) = Default::default();
        Arc::new(Self { handle, heard, doubted, used, room: room.into() })
    }

    fn is_trusted(&self) -> bool {
        !self.doubted.load(Relaxed)
    }
}

impl Slot {
    pub fn is_trusted(&self) -> bool {
        self.0.is_trusted()
    }

    pub fn is_closed(&self) -> bool {
        self.0.handle.is_closed()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.used.fetch_sub(1, Relaxed);
        self.1.notify_one();
    }
}

pub fn lost() -> Refusal {
    Code::ConnectionLost.because("The connection to the server was lost. Try again.")
}
