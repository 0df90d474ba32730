//! `sandbox show` and `sandbox verify`.

use crate::client::Desk;
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{self, Format, Style, paint, say};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use os::home::Home;
use profiles::Role;
use profiles::probes::{self, Outcome as Met, Targets};
use protocol::messages::control::ProcessRole;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::net::UnixStream;
use supervisor::zygote::{self, Zygote};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the profiles built into this program, and what this machine enforces of them
    Show(Roles),
    /// Try to break out of each sandbox, and check the running roles
    Verify {
        #[command(flatten)]
        roles: Roles,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub struct Roles {
    /// Only this role
    #[arg(value_parser = PossibleValuesParser::new(Role::ALL.map(Role::name))
        .try_map(|name| serde_json::from_value::<Role>(name.into())))]
    role: Option<Role>,
}

pub fn run(home: &Home, command: Command) -> Outcome {
    let chosen = |Roles { role }| role.map_or(Role::ALL.into(), |role| vec![role]);
    match command {
        Command::Show(roles) => show(&chosen(roles)),
        Command::Verify { roles, format } => verify(home, &chosen(roles), format.json),
    }
}

fn show(roles: &[Role]) -> Outcome {
    let mut files = Vec::from_iter(roles.iter().map(|&role| profiles::sources(role)[1]));
    files.push(profiles::sources(Role::Front)[0]);
    files.into_iter().try_for_each(say)?;
    say("On this machine:")?;
    output::table(profiles::enforcement().into_iter().map(|(defence, enforced)| {
        [if enforced { "  enforced" } else { "  NOT ENFORCED" }.into(), defence.into()]
    }))
}

fn verify(home: &Home, roles: &[Role], json: bool) -> Outcome {
    let attempts = attempt_all(roles).map_err(|error| {
        Failure::new(format!("cannot run the probes: {error}; check that $TMPDIR is usable"))
    })?;
    let running = inspect_running(home, roles)?;
    if json {
        let rows = attempts.iter().flatten().map(Attempt::json);
        output::json(&Vec::from_iter(rows.chain(running.iter().flatten().map(Fact::json))))?;
    } else {
        print_matrix(roles, &attempts)?;
        print_running(running.as_deref())?;
    }
    let wrong = attempts.iter().flatten().filter_map(Attempt::surprise);
    let wrong = Vec::from_iter(wrong.chain(running.iter().flatten().filter_map(Fact::surprise)));
    if wrong.is_empty() {
        return if json { Ok(()) } else { say("No surprises.") };
    }
    wrong.iter().for_each(|surprise| output::remark(format!("surprise: {surprise}")));
    Err(Failure::new(
        "a sandbox is not as it should be; `postern sandbox show` says what this machine enforces",
    ))
}

#[derive(Serialize, Deserialize)]
enum Job {
    /// Be a process for the probes to aim at.
    Sibling,
    Probe {
        index: usize,
        role: Option<Role>,
        targets: Targets,
    },
}

/// In a fork of the zygote, as a role is.
fn work(job: Job, mut socket: UnixStream) -> u8 {
    match job {
        Job::Sibling => {
            let ready = os::probe::expose().and_then(|()| socket.write_all(&[0]));
            ready.and_then(|()| socket.read_to_end(&mut Vec::new())).is_err().into()
        }
        Job::Probe { index, role, targets } => {
            probes::all().nth(index).map_or(u8::MAX, |probe| probe.run(role, &targets))
        }
    }
}

/// One row a probe, one column a role.
fn attempt_all(roles: &[Role]) -> io::Result<Vec<Vec<Attempt>>> {
    let zygote = Zygote::fork(work)?;
    let (sibling, mut to_sibling) = zygote.start(Job::Sibling)?;
    to_sibling.read_exact(&mut [0])?;
    let home = tempfile::Builder::new().prefix("postern-").tempdir()?;
    let (targets, _sockets) = Targets::create(home.path(), sibling)?;
    let run = |index, role| -> io::Result<Met> {
        let (pid, _socket) = zygote.start(Job::Probe { index, role, targets: targets.clone() })?;
        Ok(match zygote.wait(pid)? {
            zygote::Exit::Code(code) => Met::of_code(code),
            zygote::Exit::Signal(signal) => Met::of_signal(signal),
        })
    };
    let row = |(index, probe): (usize, &probes::Probe)| {
        let unconfined = run(index, None)?;
        let attempt = |&role: &Role| {
            let (expected, confined) = (probe.expected(role), run(index, Some(role))?);
            Ok(Attempt { role, probe: probe.name, expected, confined, unconfined })
        };
        roles.iter().map(attempt).collect()
    };
    probes::all().enumerate().map(row).collect()
}

struct Attempt {
    role: Role,
    probe: &'static str,
    expected: Met,
    confined: Met,
    unconfined: Met,
}

impl Attempt {
    fn applies(&self) -> bool {
        self.unconfined == Met::Allowed
    }

    fn surprise(&self) -> Option<String> {
        let Self { role, probe, expected, confined, .. } = *self;
        let excused = !self.applies() && expected != Met::Allowed && confined == self.unconfined;
        (!confined.is(expected) && !excused)
            .then(|| format!("{role}, {probe}: expected {expected}, got {confined}"))
    }

    fn json(&self) -> serde_json::Value {
        let verdict = |met| if met == Met::Allowed { "allowed" } else { "denied" };
        json!({
            "role": self.role, "probe": self.probe, "ok": self.surprise().is_none(),
            "expected": verdict(self.expected), "confined": verdict(self.confined),
            "unconfined": if self.applies() { "allowed" } else { "not_applicable" },
            "outcome": self.confined.to_string(),
        })
    }
}

fn print_matrix(roles: &[Role], attempts: &[Vec<Attempt>]) -> Outcome {
    let terminal = io::stdout().is_terminal();
    let heads = String::from_iter(roles.iter().map(|role| format!("{role:10}")));
    say(paint(Style::Title, &format!("{:28}{heads}unconfined", "Attempt"), terminal))?;
    for row in attempts {
        let Some(first) = row.first() else { continue };
        let cells = String::from_iter(row.iter().map(|attempt| match attempt.surprise() {
            None => format!("{:10}", attempt.confined),
            Some(_) => {
                let cell = format!("{:10}", format!("!{} ", attempt.confined));
                paint(Style::Removed, &cell, terminal)
            }
        }));
        let control = match first.applies() {
            true => "allowed".into(),
            false => format!("n/a ({})", first.unconfined),
        };
        say(format!("{:28}{cells}{control}", first.probe))?;
    }
    say("\nEach attempt was aimed at a file, socket or process made for it, and ended as shown.")
}

/// Something that a running role must be unable to do.
struct Fact {
    role: Role,
    pid: u32,
    ability: &'static str,
    denied: bool,
}

/// `None` if no broker is running.
fn inspect_running(home: &Home, roles: &[Role]) -> Outcome<Option<Vec<Fact>>> {
    let mut desk = match Desk::open(home) {
        Err(absent) if absent.exit == Exit::Unavailable && !is_held(home) => return Ok(None),
        desk => desk?,
    };
    let mut facts = Vec::new();
    for process in desk.status()?.facts.processes {
        let (pid, role) = match process.role {
            ProcessRole::Supervisor | ProcessRole::Zygote => continue,
            ProcessRole::Front => (process.pid, Role::Front),
            ProcessRole::Vault => (process.pid, Role::Vault),
            ProcessRole::HttpExec => (process.pid, Role::HttpExec),
            ProcessRole::SshExec => (process.pid, Role::SshExec),
        };
        if !roles.contains(&role) {
            continue;
        }
        let found = probes::inspect(role, pid).map_err(|error| {
            Failure::new(format!(
                "cannot inspect the running {role} (pid {pid}): {error}; if it has just exited, try again"
            ))
        })?;
        facts.extend(found.into_iter().map(|(ability, denied)| Fact {
            role,
            pid,
            ability,
            denied,
        }));
    }
    Ok(Some(facts))
}

fn is_held(home: &Home) -> bool {
    home.lock_holder().is_ok_and(|holder| holder.is_some())
}

impl Fact {
    fn surprise(&self) -> Option<String> {
        let Self { role, pid, ability, denied } = self;
        (!denied).then(|| format!("the running {role} (pid {pid}) can {ability}"))
    }

    fn json(&self) -> serde_json::Value {
        json!({
            "role": self.role, "probe": format!("running: {}", self.ability), "pid": self.pid,
            "ok": self.denied, "expected": "denied", "unconfined": "not_applicable",
            "confined": if self.denied { "denied" } else { "allowed" },
        })
    }
}

fn print_running(facts: Option<&[Fact]>) -> Outcome {
    let Some(facts) = facts else {
        return say("No broker is running in this home, so no running role was checked.");
    };
    for process in facts.chunk_by(|one, next| one.pid == next.pid) {
        let Some(Fact { role, pid, .. }) = process.first() else { continue };
        let denied = process.iter().filter(|fact| fact.denied).map(|fact| fact.ability);
        say(format!("The running {role} (pid {pid}) cannot: {}.", output::listed(denied)))?;
    }
    Ok(())
}
