//! Screen lock and sleep, as logind announces them.
//!
//! GLib's `gdbus` listens for us. Any account can send to a name on the system bus, so the
//! parser of those messages stays out of the supervisor.

use super::inhibitor::{Inhibitor, LONGEST_PAUSE, SHORTEST_PAUSE};
use crate::process::helper;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{Pid, getuid};
use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::{sleep, timeout};

pub use super::inhibitor::program as inhibitor;

pub const GDBUS: &str = "/usr/bin/gdbus";
pub const SYSTEM_BUS: &str = "/run/dbus/system_bus_socket";

/// Calls `locked` at each screen lock or sleep, and holds a sleep up until `sleeping` is done.
/// Returns if this machine has no way to tell.
/// `bus` is an address to use in place of the system bus.
pub async fn watch(
    bus: Option<&OsStr>,
    locked: impl Fn(),
    sleeping: impl AsyncFn(),
) -> io::Result<()> {
    if bus.is_none() && !Path::new(SYSTEM_BUS).exists() {
        return Ok(());
    }
    listen(bus, &locked, &sleeping, Gap::None).await?;
    loop {
        // Killing or stopping the listener must not be a way to outlast a lock.
        locked();
        let (mut pause, mut gap) = (SHORTEST_PAUSE, Gap::None);
        sleep(pause).await;
        while listen(bus, &locked, &sleeping, gap).await.is_err() {
            (pause, gap) = (LONGEST_PAUSE.min(pause * 2), Gap::Outage);
            sleep(pause).await;
        }
    }
}

/// What lies between a listener and the last lock that was reported.
#[derive(Clone, Copy, PartialEq)]
enum Gap {
    None,
    /// The screen may have been locked meanwhile.
    Outage,
}

/// Lasts as long as one listener runs. An error means that it gave up before it was connected.
async fn listen(
    bus: Option<&OsStr>,
    locked: &impl Fn(),
    sleeping: &impl AsyncFn(),
    gap: Gap,
) -> io::Result<()> {
    let mut monitor = gdbus("monitor", bus).spawn()?;
    let output = monitor.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let pid = Pid::from_raw(monitor.id().ok_or(nix::Error::ESRCH)?.cast_signed());
    let halts = WaitPidFlag::WEXITED | WaitPidFlag::WSTOPPED | WaitPidFlag::WNOWAIT;
    let mut halted = tokio::task::spawn_blocking(move || waitid(Id::Pid(pid), halts));
    let (mut lines, mut greeted) = (BufReader::new(output).lines(), false);
    let hear = async {
        let mut inhibitor = Inhibitor::default();
        while let Ok(Some(line)) = lines.next_line().await {
            if !std::mem::replace(&mut greeted, true) {
                inhibitor.take(bus);
                if gap == Gap::Outage {
                    locked();
                }
            }
            match event(&line) {
                Some(Event::Lock { session }) if is_foreign(session, bus).await => {}
                Some(Event::Lock { .. }) => locked(),
                Some(Event::Sleep) => {
                    locked();
                    sleeping().await;
                    inhibitor.release().await;
                }
                Some(Event::Wake) => inhibitor.take(bus),
                None => {}
            }
        }
    };
    let halt = tokio::select! {
        biased;
        () = hear => {
            monitor.start_kill().ok();
            halted.await
        }
        halt = &mut halted => halt,
    };
    monitor.kill().await.ok();
    match halt {
        Ok(Ok(WaitStatus::Exited(..))) if !greeted => Err(io::ErrorKind::NotConnected.into()),
        _ => Ok(()),
    }
}

enum Event<'a> {
    Sleep,
    /// Also when the sleep was called off.
    Wake,
    Lock {
        session: &'a str,
    },
}

/// `Lock` is a request to the desktop. One that locks of its own accord only sets `LockedHint`.
fn event(line: &str) -> Option<Event<'_>> {
    let (object, signal) = line.split_once(": org.freedesktop.")?;
    match signal.split_once(' ')? {
        ("login1.Manager.PrepareForSleep", "(true,)") => Some(Event::Sleep),
        ("login1.Manager.PrepareForSleep", "(false,)") => Some(Event::Wake),
        ("login1.Session.Lock", _) => Some(Event::Lock { session: object }),
        ("DBus.Properties.PropertiesChanged", new) if new.contains("'LockedHint': <true>") => {
            Some(Event::Lock { session: object })
        }
        _ => None,
    }
}

/// Only a clear answer that names another account lets a lock pass.
async fn is_foreign(session: &str, bus: Option<&OsStr>) -> bool {
    let mut ask = gdbus("call", bus);
    ask.args(["--timeout", "1", "--object-path", session]);
    ask.args(["--method", "org.freedesktop.DBus.Properties.Get"]);
    ask.args(["'org.freedesktop.login1.Session'", "'User'"]);
    // Its own limit does not run while it is stopped.
    let Ok(Ok(answer)) = timeout(Duration::from_secs(5), ask.output()).await else { return false };
    let answer = String::from_utf8_lossy(&answer.stdout);
    let uid = answer.strip_prefix("(<(uint32 ").and_then(|rest| rest.split_once(','));
    uid.is_some_and(|(uid, _)| uid != getuid().to_string())
}

fn gdbus(verb: &str, bus: Option<&OsStr>) -> Command {
    let mut command = helper(GDBUS);
    command.envs(bus.map(|address| ("DBUS_SYSTEM_BUS_ADDRESS", address)));
    command.args([verb, "--system", "--dest", "org.freedesktop.login1"]);
    command.stdout(Stdio::piped()).stderr(Stdio::null());
    command
}
