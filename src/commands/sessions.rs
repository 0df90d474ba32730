//! `sessions` and `revoke`.

use crate::client::Desk;
use crate::failure::Outcome;
use crate::output::{self, Format, present, roughly, say};
use os::home::Home;
use protocol::caller::Process;
use protocol::clock::Moment;
use protocol::ids::SessionId;
use protocol::messages::desk::{Ask, Session, Who};
use protocol::text::clip;
use serde_json::{Value, json};

pub fn list(home: &Home, format: Format) -> Outcome {
    let sessions = Desk::open(home)?.sessions()?;
    if format.json {
        let entry = |Session { id, who, grants, .. }: &Session| {
            with_caller(json!({"id": id, "grants": grants}), who)
        };
        return output::json(&Vec::from_iter(sessions.iter().map(entry)));
    }
    if sessions.is_empty() {
        return say("No agent is connected.");
    }
    let heads = ["SESSION", "AGE", "GRANTS", "VERIFIED CALLER", "CLAIMS TO BE"].map(String::from);
    output::table([heads].into_iter().chain(sessions.iter().map(|session| {
        [
            session.id.to_string(),
            roughly(Moment::now().since(session.opened)),
            grants(session).unwrap_or("-".into()),
            caller(&session.who.verified),
            clip(session.who.claimed.client_name.as_deref().unwrap_or("-"), 40),
        ]
    })))
}

#[derive(clap::Args)]
pub struct RevokeArgs {
    /// A session's ID, from `postern sessions`
    id: SessionId,
}

pub fn revoke(home: &Home, RevokeArgs { id }: RevokeArgs) -> Outcome {
    Desk::open(home)?.tell(&Ask::Revoke(id))?;
    say(format!("Revoked {id}."))
}

pub fn grants(session: &Session) -> Option<String> {
    let names = Vec::from_iter(session.grants.iter().map(|name| name.as_str()));
    (!names.is_empty()).then(|| names.join(","))
}

pub fn caller(process: &Process) -> String {
    let path = process.executable.as_ref().map_or("unknown program", |file| &file.path);
    format!("{path} (pid {})", process.pid)
}

/// Adds what is known of the caller to a JSON object, and leaves out whatever is absent.
pub fn with_caller(mut entry: Value, who: &Who) -> Value {
    let file = who.verified.executable.as_ref();
    entry["verified"] = present(json!({
        "pid": who.verified.pid,
        "executable": file.map(|file| &file.path),
        "sha256": file.map(|file| file.sha256),
        "signature": file.map(|file| &file.signature),
        "owner": file.map(|file| file.owner),
        "user_writable": file.map(|file| file.user_writable),
        "on_disk": file.map(|file| file.on_disk),
    }));
    entry["claimed"] = present(json!(who.claimed));
    entry["coverage"] = json!(who.coverage);
    present(entry)
}
