//! The owner's desktop: raising a dialog on it, and hearing when it locks.

use os::home::Home;
use os::pinned::Pinned;
use os::process::helper;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;
use std::{env, io};
use tokio::sync::Notify;

/// All that a dialog inherits.
const VARIABLES: [&str; 11] = [
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "HOME",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_CURRENT_DESKTOP",
    "XDG_RUNTIME_DIR",
    "XDG_SESSION_TYPE",
];

pub struct Desktop {
    program: PathBuf,
    home: PathBuf,
    variables: RefCell<BTreeMap<&'static str, OsString>>,
    /// A service starts before the desktop does, so it must ask systemd for the variables.
    is_systemd_service: bool,
    is_mac_console: bool,
    system_bus: Option<OsString>,
    /// The dialog process that we started, while it runs.
    dialog: RefCell<Option<Pinned>>,
    summoned: Notify,
    doubted: Notify,
    locked: Notify,
}

impl Desktop {
    pub fn from_environment(home: &Home) -> io::Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let variables = VARIABLES.into_iter().filter_map(|name| Some((name, variable(name)?)));
        let is_mac = cfg!(target_os = "macos");
        Ok(Self {
            // The link names the file that runs, even after an upgrade has replaced it.
            program: if is_mac { env::current_exe()? } else { "/proc/self/exe".into() },
            home: home.path().into(),
            variables: RefCell::new(variables.collect()),
            is_systemd_service: variable("SYSTEMD_EXEC_PID")
                .is_some_and(|pid| *pid == *std::process::id().to_string()),
            is_mac_console: is_mac && variable("SSH_CONNECTION").is_none(),
            // Whoever starts a hardened broker must not be able to deafen it.
            system_bus: variable("DBUS_SYSTEM_BUS_ADDRESS").filter(|_| !home.is_hardened()),
            dialog: RefCell::default(),
            summoned: Notify::new(),
            doubted: Notify::new(),
            locked: Notify::new(),
        })
    }

    pub fn is_present(&self) -> bool {
        let has = |name| self.variables.borrow().contains_key(name);
        (self.is_mac_console || has("DISPLAY") || has("WAYLAND_DISPLAY"))
            && os::dialog::is_possible()
    }

    pub fn summon(&self) {
        self.summoned.notify_one();
    }

    /// Two pinned processes that both still live, and have one pid, are the same.
    pub fn is_dialog(&self, process: &Pinned) -> bool {
        self.dialog.borrow().as_ref().is_some_and(|dialog| {
            dialog.pid() == process.pid() && dialog.is_alive() && process.is_alive()
        })
    }

    /// A desktop may have come or gone.
    pub fn look_again(&self) {
        self.doubted.notify_one();
    }

    /// Each lock is kept until somebody has waited for it.
    pub async fn screen_locked(&self) {
        self.locked.notified().await;
    }

    /// Calls `changed` when a desktop has come or gone, and `sleeping` before the machine sleeps.
    pub async fn attend(&self, changed: impl Fn(), sleeping: impl AsyncFn()) -> Infallible {
        let screen = async {
            let locked = || self.locked.notify_one();
            let bus = self.system_bus.as_deref();
            if let Err(error) = os::screen::watch(bus, locked, sleeping).await {
                tracing::warn!("a screen lock will go unnoticed ({error}); see `postern doctor`");
            }
        };
        tokio::join!(self.raise_dialogs(), self.follow_systemd(changed), screen).0
    }

    /// One at a time.
    async fn raise_dialogs(&self) -> Infallible {
        loop {
            self.summoned.notified().await;
            if self.is_present()
                && let Err(error) = self.run_dialog().await
            {
                tracing::warn!("cannot raise a dialog: {error}");
            }
        }
    }

    async fn run_dialog(&self) -> io::Result<()> {
        let mut dialog = helper(&self.program);
        dialog.arg0("postern").arg("--home").arg(&self.home).arg("dialog");
        let mut child =
            dialog.envs(self.variables.borrow().iter()).stdout(Stdio::null()).spawn()?;
        // Before this thread can admit it as a caller.
        self.dialog.replace(child.id().map(Pinned::unreaped).transpose()?);
        let ended = child.wait().await;
        self.dialog.take();
        ended.map(drop)
    }

    async fn follow_systemd(&self, changed: impl Fn()) {
        if !self.is_systemd_service {
            return;
        }
        loop {
            self.doubted.notified().await;
            let mut ask = helper("/bin/systemctl");
            ask.args(["--user", "show-environment"]).envs(self.variables.borrow().iter());
            if let Some(answer) = ask.output().await.ok().filter(|answer| answer.status.success()) {
                let answer = String::from_utf8_lossy(&answer.stdout);
                let value =
                    |name| answer.lines().find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
                let found =
                    VARIABLES.into_iter().filter_map(|name| Some((name, value(name)?.into())));
                self.variables.replace(found.collect());
                changed();
            }
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }
}
