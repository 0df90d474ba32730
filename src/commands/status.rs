//! `status`.

use crate::client::{Desk, out_of_turn, vault};
use crate::failure::Outcome;
use crate::output::{self, Format, present, roughly, spelled};
use os::home::Home;
use protocol::clock::Moment;
use protocol::messages::control::Running;
use protocol::messages::owner::{Answer, Ask};
use serde_json::json;

pub fn run(home: &Home, format: Format) -> Outcome {
    let (unlocked, fault) = match vault::exchange(home, &Ask::State)? {
        Answer::State(state) => (state.unlocked, None),
        Answer::Refused(refused) => (None, Some(refused.to_string())),
        _ => return Err(out_of_turn()),
    };
    let status = Desk::open(home)?.status()?;
    let left = status.locks_at.map(|moment| moment.since(Moment::now()));
    let credentials = unlocked.map(|unlocked| unlocked.credentials);
    let facts = &status.facts;
    if format.json {
        let entry = |Running { role, pid, credential }: &Running| {
            present(json!({"role": role, "pid": pid, "credential": credential}))
        };
        return output::json(&json!({
            "state": if left.is_some() { "unlocked" } else { "locked" },
            "version": protocol::VERSION,
            "hardened": facts.hardened,
            "home": home.path().to_string_lossy(),
            "locks_in_s": left.map(|left| left.as_secs()),
            "credentials": credentials,
            "sessions": status.sessions,
            "cards": status.cards,
            "alarm": status.alarm,
            "fault": fault,
            "storage": facts.unwritable,
            "processes": Vec::from_iter(facts.processes.iter().map(entry)),
        }));
    }
    let state = match left {
        Some(left) => format!("unlocked, locks in {}", roughly(left)),
        None if status.unlock_wanted => "locked, and an agent waits for `postern unlock`".into(),
        None => "locked".into(),
    };
    let install = match facts.hardened {
        true => "hardened",
        false => "plain, so your other programs can reach the home (see `postern harden`)",
    };
    let cards = match status.cards {
        0 => "0".into(),
        count => format!("{count} (see `postern pending`)"),
    };
    let rows = [
        ("state", Some(state)),
        ("STORAGE", facts.unwritable.clone()),
        ("VAULT", fault),
        ("JOURNAL", status.alarm.map(|alarm| format!("{alarm} (see `postern log verify`)"))),
        ("credentials", credentials.map(|count| count.to_string())),
        ("sessions", Some(status.sessions.to_string())),
        ("cards", Some(cards)),
        ("home", Some(home.path().display().to_string())),
        ("install", Some(install.into())),
        ("version", Some(protocol::VERSION.into())),
    ];
    let rows = rows.into_iter().filter_map(|(name, value)| Some([name.into(), value?]));
    output::table(rows.chain(facts.processes.iter().map(process)))
}

fn process(Running { role, pid, credential }: &Running) -> [String; 2] {
    let credential = credential.as_ref().map(|name| format!(", for {name}"));
    [spelled(role), format!("pid {pid}{}", credential.unwrap_or_default())]
}
