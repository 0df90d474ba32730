//! `postern doctor`: looks at each part of the install, and names the fix for what is wrong.

use super::service::{MANAGER, program_for};
use super::this_program;
use crate::client::{Desk, vault};
use crate::connect::{Client, State};
use crate::failure::{Exit, Outcome};
use crate::output::{self, Format};
use clap::ValueEnum;
use os::hardened::PROGRAM;
use os::home::Home;
use protocol::messages::owner::Ask;
use serde::Serialize;
use std::fmt::Display;
use std::path::Path;
use std::{env, fs};

/// Enough pages for a thousand credentials.
const LOCKED_MEMORY: u64 = 4 * protocol::MIB as u64;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    /// Postern works, but less safely or less conveniently than it could.
    Advice,
    Fault,
}

#[derive(Serialize)]
struct Finding {
    check: String,
    verdict: Verdict,
    detail: String,
}

type Found = (Verdict, String);

impl Verdict {
    fn as_in(self, detail: impl Display) -> Found {
        (self, detail.to_string())
    }
}

pub fn run(home: &Home, format: Format) -> Outcome {
    let checks = [
        ("home", Some(check_home(home))),
        ("storage", storage(home)),
        ("install", Some(install(home))),
        ("sandbox", Some(sandbox())),
        ("memory", memory()),
        ("service", Some(service(home).unwrap_or_else(|error| Verdict::Fault.as_in(error)))),
        ("broker", Some(broker(home).unwrap_or_else(|failure| Verdict::Fault.as_in(failure)))),
        ("presets", presets(home)),
        ("dialogs", dialogs(home)),
        ("screen lock", screen_lock()),
    ];
    let clients = Client::value_variants().iter().map(|&it| (it.to_string(), client(it, home)));
    let findings = checks.into_iter().map(|(check, found)| (check.into(), found)).chain(clients);
    let findings: Vec<_> = findings
        .filter_map(|(check, found)| {
            found.map(|(verdict, detail)| Finding { check, verdict, detail })
        })
        .collect();
    if format.json {
        output::json(&findings)?;
    } else {
        output::table(findings.iter().map(Finding::row))?;
    }
    let sound = findings.iter().all(|finding| finding.verdict != Verdict::Fault);
    if sound { Ok(()) } else { Err(Exit::Failed.silently()) }
}

impl Finding {
    fn row(&self) -> [String; 3] {
        let verdict = match self.verdict {
            Verdict::Ok => "ok",
            Verdict::Advice => "advice",
            Verdict::Fault => "FAULT",
        };
        [verdict.into(), self.check.clone(), self.detail.clone()]
    }
}

fn check_home(home: &Home) -> Found {
    let path = home.path().display();
    match home.check() {
        Ok(()) => Verdict::Ok.as_in(path),
        Err(_) if home.path().symlink_metadata().is_err() => {
            Verdict::Fault.as_in(format!("{path} does not exist; run `postern setup`"))
        }
        Err(error) => Verdict::Fault.as_in(error),
    }
}

/// `None` where nobody can look.
fn storage(home: &Home) -> Option<Found> {
    // The broker looks again whenever its vault is asked something.
    let status = vault::exchange(home, &Ask::State).and_then(|_| Desk::open(home)?.status());
    let unwritable = match status {
        Ok(status) => status.facts.unwritable,
        Err(_) if home.is_behind_group() || home.check().is_err() => return None,
        Err(_) => output::word(&home.check_storage().err()),
    };
    Some(match unwritable {
        None => Verdict::Ok.as_in("the journal and the vault can be written"),
        Some(unwritable) => Verdict::Fault.as_in(unwritable),
    })
}

fn install(home: &Home) -> Found {
    let path = env::var_os("PATH").unwrap_or_default();
    let first = env::split_paths(&path).map(|it| it.join("postern")).find(|it| it.is_file());
    let other = [this_program().ok(), first.and_then(|it| it.canonicalize().ok())];
    let other = other.into_iter().flatten().find(|program| program != Path::new(PROGRAM));
    match other {
        _ if !home.is_hardened() => Verdict::Advice.as_in(
            "plain, so your other programs can reach the home and replace this one; run `postern harden`",
        ),
        _ if super::lacks_hardened_home(home) => Verdict::Fault.as_in(
            "this program is hardened and this home is not; unset POSTERN_HOME, or run `postern harden`",
        ),
        Some(other) => Verdict::Advice.as_in(format!(
            "hardened, but {} is a plain copy that could be replaced; remove it, and use {PROGRAM}",
            other.display()
        )),
        None => Verdict::Ok.as_in("hardened"),
    }
}

fn sandbox() -> Found {
    let lacking = profiles::enforcement().into_iter().filter(|(_, enforced)| !enforced);
    match output::listed(lacking.map(|(defence, _)| defence)) {
        lacking if lacking.is_empty() => Verdict::Ok
            .as_in("this system enforces all of it; `postern sandbox verify` proves that"),
        lacking => Verdict::Advice.as_in(format!("this kernel lacks {lacking}; use a newer one")),
    }
}

fn memory() -> Option<Found> {
    let advice = "too little may be locked, so secrets could reach swap; raise `ulimit -l` to 4096";
    (os::memory::lockable() < LOCKED_MEMORY).then(|| Verdict::Advice.as_in(advice))
}

fn service(home: &Home) -> Outcome<Found> {
    let (file, wanted) = (MANAGER.file()?, MANAGER.text(&program_for(home)?, home.path())?);
    let fix = "run `postern service install`";
    Ok(match fs::read_to_string(&file) {
        Ok(text) if text == wanted => Verdict::Ok.as_in(file.display()),
        Ok(_) => Verdict::Advice.as_in(format!(
            "{} is for another program or home, or was edited; {fix}",
            file.display()
        )),
        Err(_) => Verdict::Advice.as_in(format!("the broker does not start at login; {fix}")),
    })
}

fn broker(home: &Home) -> Outcome<Found> {
    let unlocked = vault::state(home)?.unlocked.is_some();
    Ok(match Desk::open(home)?.status()?.alarm {
        Some(alarm) => Verdict::Fault.as_in(format!("{alarm}; see `postern log verify`")),
        None if unlocked => Verdict::Ok.as_in("running, and unlocked"),
        None => Verdict::Ok.as_in("running, and locked until `postern unlock`"),
    })
}

/// `None` where the broker's own line names the cause.
fn presets(home: &Home) -> Option<Found> {
    vault::state(home).ok()?;
    Some(match crate::upgrade::behind(home).map(output::listed) {
        Ok(behind) if behind.is_empty() => Verdict::Ok.as_in("no credential is behind its preset"),
        Ok(behind) => Verdict::Advice
            .as_in(format!("changed since they were added: {behind}; run `postern upgrade`")),
        Err(failure) => Verdict::Advice.as_in(format!("not compared, as {failure}")),
    })
}

fn dialogs(home: &Home) -> Option<Found> {
    let facts = Desk::open(home).and_then(|mut desk| desk.status()).ok()?.facts;
    Some(match facts.desktop {
        true => Verdict::Ok.as_in("cards appear on the desktop when no console is open"),
        false => Verdict::Advice.as_in(
            "the broker has no desktop, or no pinentry to show on it; answer cards with `postern console`",
        ),
    })
}

#[cfg(target_os = "linux")]
fn screen_lock() -> Option<Found> {
    let exists = |path| Path::new(path).exists();
    Some(match (exists(os::screen::SYSTEM_BUS), exists(os::screen::GDBUS)) {
        (true, true) if os::screen::inhibitor().is_none() => Verdict::Advice.as_in(
            "heard, but a sleep does not wait for the vault to lock; install `systemd-inhibit` or `elogind-inhibit`",
        ),
        (true, true) => Verdict::Ok.as_in("heard through logind"),
        (true, false) => Verdict::Advice.as_in(
            "not heard; install GLib's `gdbus` (libglib2.0-bin or glib2), and restart the broker",
        ),
        (false, _) => Verdict::Advice.as_in("not heard without a system bus; use `postern lock`"),
    })
}

#[cfg(target_os = "macos")]
fn screen_lock() -> Option<Found> {
    None
}

/// `None` for a client that this user does not have.
fn client(client: Client, home: &Home) -> Option<Found> {
    let fix = format!("run `postern connect {client}`");
    Some(match client.state(home) {
        Ok(State::Current) => Verdict::Ok.as_in("connected"),
        Ok(State::Stale) => {
            Verdict::Advice.as_in(format!("it starts another program or home; {fix}"))
        }
        Ok(State::Absent) if !is_installed(client) => return None,
        Ok(State::Absent) => Verdict::Advice.as_in(format!("not connected; {fix}")),
        Err(error) => Verdict::Fault.as_in(error),
    })
}

/// A client leaves its file, or a folder of its own for that file.
pub fn is_installed(client: Client) -> bool {
    let Ok(file) = client.path() else { return false };
    let in_own_folder =
        |folder: &Path| folder.is_dir() && Some(folder) != env::home_dir().as_deref();
    file.exists() || file.parent().is_some_and(in_own_folder)
}
