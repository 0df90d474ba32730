//! A card as `pending --json` prints it.

use super::diff;
use crate::commands::sessions::with_caller;
use crate::output::present;
use base64::{Engine, engine::general_purpose::STANDARD};
use protocol::messages::desk::{Card, Outline, Subject};
use serde_json::{Value, json};

pub fn json(Card { summary: card, subject, .. }: &Card) -> Value {
    let mut entry = json!({
        "id": card.id, "kind": card.kind, "session": card.session,
        "credential": card.credential, "operation_id": card.operation,
        "action": card.action, "cautions": card.cautions,
    });
    match subject {
        Subject::Grant { rules, spent, .. } => {
            entry["spent"] = json!(spent.as_ref().map(|name| format!("{}.{name}", rules.name)));
        }
        Subject::Outline(Outline { capability, lines, hash, bytes, .. }) => {
            entry["request"] =
                json!({"capability": capability, "lines": lines, "hash": hash, "bytes": bytes});
        }
        Subject::Operation { intent, .. } => {
            let body = super::Body::of(&intent.request);
            let (form, content) = content(&body.plain);
            entry["request"] = present(json!({
                "capability": intent.capability, "lines": intent.lines, "hash": intent.hash(),
                "bytes": intent.request.payload().len(), "coding": body.coding, form: content,
                "revision": intent.revision,
            }));
            if let Some(current) = &intent.current {
                entry["current"] = object(current);
                entry["diff"] = json!(diff::unified(&intent.request, &body.plain, current));
            }
        }
        Subject::Settle { capability, trace: Some(trace), .. } => {
            entry["request"] = json!({"capability": capability, "lines": trace.lines});
            entry["read_back"] = json!(trace.read_back.as_deref().map(object));
        }
        Subject::Settle { .. } | Subject::Credential { .. } => {}
    }
    with_caller(entry, &card.who)
}

fn object(bytes: &[u8]) -> Value {
    let (form, content) = content(bytes);
    json!({form: content})
}

fn content(bytes: &[u8]) -> (&'static str, String) {
    match str::from_utf8(bytes) {
        Ok(text) => ("text", text.into()),
        Err(_) => ("base64", STANDARD.encode(bytes)),
    }
}
