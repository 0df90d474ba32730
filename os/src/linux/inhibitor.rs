//! logind's delay lock, for which the machine waits before it sleeps.
//!
//! logind's own tool holds it for us, so that the supervisor parses no message of the bus.

use crate::process::helper;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

const PROGRAMS: [&str; 4] = [
    "/usr/bin/systemd-inhibit",
    "/bin/systemd-inhibit",
    "/usr/bin/elogind-inhibit",
    "/bin/elogind-inhibit",
];
pub(super) const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub fn program() -> Option<&'static str> {
    PROGRAMS.into_iter().find(|program| Path::new(program).exists())
}

/// Dropping it releases the lock.
#[derive(Default)]
pub struct Inhibitor(JoinSet<()>);

impl Inhibitor {
    pub fn take(&mut self, bus: Option<&OsStr>) {
        if let (true, Some(program)) = (self.0.is_empty(), program()) {
            self.0.spawn(hold(program, bus.map(OsString::from)));
        }
    }

    pub async fn release(&mut self) {
        self.0.shutdown().await;
    }
}

/// Asks again whenever the lock is refused, or its holder dies.
async fn hold(program: &str, bus: Option<OsString>) {
    let mut pause = SHORTEST_PAUSE;
    loop {
        let mut command = helper(program);
        command.envs(bus.as_ref().map(|address| ("DBUS_SYSTEM_BUS_ADDRESS", address)));
        command.args(["--what=sleep", "--mode=delay", "--who=Postern", "--why=Locking the vault"]);
        command.arg("/bin/cat").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let started = Instant::now();
        if let Ok(mut holder) = command.spawn() {
            // `wait` would close it, and so end `cat`.
            let _input = holder.stdin.take();
            if holder.wait().await.is_ok_and(|status| status.code().is_none())
                || started.elapsed() > LONGEST_PAUSE
            {
                pause = SHORTEST_PAUSE;
            }
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
