//! What a write would change. It is an aid: the card also shows all that will be sent.

use super::page::Page;
use crate::output::Style;
use protocol::request::{Method, Request};
use serde_json::Value;
use similar::{ChangeTag, TextDiff};
use std::time::Duration;

/// After this the diff is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_millis(300);
const LONGEST: usize = protocol::MIB;

/// `sent` is the request's payload, decoded.
pub fn show(page: &mut Page, request: &Request, sent: &[u8], current: &[u8]) {
    let Some((old, new)) = comparable(request, sent, current) else {
        page.heading("As it is now");
        return page.foreign(current);
    };
    page.heading("Against what is there now");
    differences(page, &old, &new);
}

/// The same as a unified diff, where the two can be compared.
pub fn unified(request: &Request, sent: &[u8], current: &[u8]) -> Option<String> {
    let (old, new) = comparable(request, sent, current)?;
    Some(TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new).unified_diff().to_string())
}

pub fn differences(page: &mut Page, old: &str, new: &str) {
    let diff = TextDiff::configure().timeout(PATIENCE).diff_lines(old, new);
    let hunks = diff.grouped_ops(3);
    if hunks.is_empty() {
        page.plain("No difference was found.");
    }
    for (index, hunk) in hunks.iter().enumerate() {
        if index > 0 {
            page.plain("…");
        }
        for change in hunk.iter().flat_map(|op| diff.iter_changes(op)) {
            let (style, mark) = match change.tag() {
                ChangeTag::Equal => (Style::Foreign, " "),
                ChangeTag::Delete => (Style::Removed, "-"),
                ChangeTag::Insert => (Style::Added, "+"),
            };
            page.quote(
                style,
                mark,
                protocol::text::exact(change.value().trim_end_matches('\n').as_bytes()),
            );
        }
    }
}

fn comparable(request: &Request, sent: &[u8], current: &[u8]) -> Option<(String, String)> {
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).ok();
    let json = |bytes| serde_json::from_slice::<Value>(bytes).ok();
    match request {
        _ if current.len().max(sent.len()) > LONGEST => None,
        Request::File(_) => text(current).zip(text(sent)),
        Request::Http(http) => match (http.method, json(current), json(sent)) {
            (Method::Delete, Some(old), _) => Some((format!("{old:#}\n"), String::new())),
            (Method::Delete, None, _) => text(current).zip(Some(String::new())),
            (Method::Put, Some(old), Some(new)) => {
                Some((format!("{old:#}\n"), format!("{new:#}\n")))
            }
            (Method::Put, ..) => text(current).zip(text(sent)),
            (_, Some(mut old @ Value::Object(_)), Some(new @ Value::Object(_))) => {
                keep_patched(&mut old, &new);
                Some((format!("{old:#}\n"), format!("{new:#}\n")))
            }
            _ => None,
        },
        Request::Command(_) | Request::Git(_) => None,
    }
}

/// A patch leaves alone the fields that it does not name, so they must not look removed. Servers
/// differ on whether it replaces a nested object, so those stay whole.
fn keep_patched(old: &mut Value, patch: &Value) {
    if let Value::Object(fields) = old {
        fields.retain(|name, _| patch.get(name).is_some());
    }
}
