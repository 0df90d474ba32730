//! A revision changes with every edit, and with nothing else.

use crate::add_aimed_at;
use kit::{Broker, Response, Server, json};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

/// `object` has `{serial}` wherever each read gives a new value. Each of `edits` is a text in it that
/// someone changes between the approval of `write` and its execution.
fn bound(preset: &str, write: &str, object: &str, edits: &[&str]) {
    let (stored, serial) = (Arc::new(Mutex::new(object.to_owned())), AtomicU32::new(1));
    let served = stored.clone();
    let server = Server::plain(move |_| {
        let serial = serial.fetch_add(1, SeqCst).to_string();
        let body = served.lock().unwrap().replace("{serial}", &serial);
        Response::new(200, body).header("content-type", "application/json")
    });
    let broker = Broker::start();
    add_aimed_at(&broker, &[preset], &server, &server);
    let mut agent = broker.agent();
    agent.grant(preset);

    let [capability, method, path] = Vec::from_iter(write.split(' '))[..] else {
        panic!("{write}")
    };
    let capability = format!("{preset}.{capability}");
    let call = json!({"capability": capability, "method": method, "path": path, "json": {}});
    for edit in edits {
        let prepared = agent.call("http_request", call.clone());
        agent.approve(&prepared);
        *stored.lock().unwrap() = object.replace(edit, "edited");
        let stale = agent.execute(&prepared);
        assert_eq!(stale["error"]["code"], "stale_revision", "{edit}: {stale}");
        *stored.lock().unwrap() = object.into();
    }
    let unedited = agent.approved("http_request", call);
    assert_eq!((&unedited["state"], server.count(method)), (&json!("completed"), 1), "{unedited}");
}

// P18
#[test]
fn an_edit_of_a_notion_page_in_the_same_minute_is_not_overwritten() {
    let page = r#"{"last_edited_time": "2026-01-01T10:00:00.000Z", "request_id": "{serial}",
        "cover": {"type": "file", "file": {"expiry_time": "{serial}",
            "url": "https://files.example/cover.png?X-Amz-Date={serial}&X-Amz-Signature={serial}&x-id=GetObject"}},
        "properties": {"Name": {"title": [{"plain_text": "Plan"}]}, "Site": {"url": "https://acme.example/?page=home"}}}"#;
    bound("notion", "write PATCH /v1/pages/1", page, &["Plan", "home", "cover.png"]);
    let text = r#"{"request_id": "{serial}", "markdown": "Plan\n![](https://files.example/a.png?X-Amz-Signature={serial})"}"#;
    bound("notion", "content PATCH /v1/pages/1/markdown", text, &["Plan"]);
}

// P18
#[test]
fn an_edit_of_a_sentry_issue_or_release_counts_though_it_leaves_the_status_alone() {
    let issue = r#"{"status": "unresolved", "assignedTo": {"name": "Ann"}, "priority": "high",
        "count": "{serial}", "userCount": {serial}, "lastSeen": "{serial}", "stats": {"24h": [[1, {serial}]]},
        "participants": [{"lastActive": "{serial}"}]}"#;
    bound("sentry", "write PUT /api/0/organizations/acme/issues/7/", issue, &["Ann", "high"]);
    let release =
        r#"{"status": "open", "ref": "abc123", "newGroups": {serial}, "lastEvent": "{serial}"}"#;
    bound("sentry", "write PUT /api/0/organizations/acme/releases/1.0/", release, &["abc123"]);
}

#[test]
fn a_monitors_state_and_a_look_at_a_jira_issue_are_no_edits() {
    let monitor =
        r#"{"name": "Load", "overall_state": "{serial}", "overall_state_modified": "{serial}"}"#;
    bound("datadog", "write PUT /api/v1/monitor/1", monitor, &["Load"]);
    let issue = r#"{"fields": {"summary": "Broken", "lastViewed": "{serial}", "customfield_1":
        {"ongoingCycle": {"elapsedTime": {"millis": {serial}}, "remainingTime": {"millis": {serial}}}}}}"#;
    bound("jira", "write PUT /rest/api/3/issue/APP-1", issue, &["Broken"]);
}
