//! A write is prepared, approved, executed once and read back, and its state is true.
#![cfg(test)]

use kit::{Agent, Broker, CANARY, MARKER, Response, Server, Value, eventually, json};
use std::sync::{Arc, Mutex};
use std::time::Duration;

struct World {
    server: Server,
    /// What a GET returns, and a PUT replaces.
    object: Arc<Mutex<Value>>,
    agent: Agent,
    broker: Broker,
}

/// `extra` goes into the write capability.
fn setup(extra: &str) -> World {
    let object = Arc::new(Mutex::new(json!({"title": "old"})));
    let stored = object.clone();
    let server = Server::tls(move |request| {
        if request.method == "PUT" {
            *stored.lock().unwrap() = request.json();
        }
        match (&*request.method, &*request.path) {
            ("PUT" | "POST", "/lost") => Response::hang_up(),
            ("PUT" | "POST", "/stall") => Response::stall(),
            (_, "/slow") => {
                std::thread::sleep(Duration::from_secs(1));
                Response::json(json!({}))
            }
            _ => Response::json(stored.lock().unwrap().clone()),
        }
    });
    let broker = Broker::start();
    broker.add(&(server.credential("api") + extra), CANARY);
    let mut agent = broker.agent();
    agent.grant("api");
    World { server, object, agent, broker }
}

fn write(method: &str, path: &str) -> Value {
    json!({"capability": "api.write", "method": method, "path": path, "json": {"title": "new"}})
}

fn prepare_and_approve(agent: &mut Agent, write: Value) -> Value {
    let prepared = agent.call("http_request", write);
    assert_eq!(prepared["waiting_for"], "approval", "{prepared}");
    agent.approve(&prepared);
    prepared
}

fn about(operation: &Value) -> Value {
    json!({"operation_id": operation["operation_id"]})
}

fn verdict(envelope: &Value) -> (&str, &str) {
    (envelope["state"].as_str().unwrap(), envelope["error"]["code"].as_str().unwrap_or_default())
}

// P18
#[test]
fn a_write_is_sent_once_after_approval_and_execute_and_is_read_back() {
    let World { server, mut agent, broker, .. } = setup("");
    let prepared = agent.call("http_request", write("PUT", "/doc"));
    let early =
        agent.call("execute", json!({"operation_id": prepared["operation_id"], "wait_s": 0}));
    assert_eq!(early["waiting_for"], "approval");
    agent.approve(&prepared);
    assert_eq!(agent.call("get_operation", about(&prepared))["waiting_for"], "execute");
    assert_eq!(server.count("PUT"), 0);

    let calls = [(); 8].map(|()| agent.start("execute", about(&prepared)));
    for done in calls.map(|call| agent.finish(call)).into_iter().chain([agent.execute(&prepared)]) {
        assert_eq!(
            (&done["state"], &done["read_back"]["json"]["title"]),
            (&json!("completed"), &json!("new"))
        );
    }
    assert_eq!(server.count("PUT"), 1);
    let lines = broker
        .journal()
        .into_iter()
        .filter(|line| line["operation_id"] == prepared["operation_id"]);
    let events = Vec::from_iter(
        lines.filter(|line| line["hash"] == prepared["hash"]).map(|line| line["event"].clone()),
    );
    assert_eq!(events, ["card_raised", "approved", "started", "ended"]);
}

// P18
#[test]
fn a_write_is_bound_to_the_revision_of_its_object() {
    let World { server, object, mut agent, broker: _broker } = setup("");
    let mut conditional = write("PUT", "/doc");
    conditional["if_revision"] = agent.get("api.read", "/doc")["result"]["revision"].take();
    let prepared = prepare_and_approve(&mut agent, conditional.clone());
    *object.lock().unwrap() = json!({"title": "someone else's"});
    assert_eq!(verdict(&agent.execute(&prepared)), ("failed", "stale_revision"));
    assert_eq!(verdict(&agent.call("http_request", conditional)), ("failed", "stale_revision"));
    assert_eq!(server.count("PUT"), 0);
}

// P18
#[test]
fn an_approval_ends_with_its_time_its_credential_and_a_lock() {
    let World { server, mut agent, broker, .. } = setup("");
    let prepared = prepare_and_approve(&mut agent, write("POST", "/a"));
    broker.signed(&["rotate", "api", "--secret-file", &broker.file("new", "another-token")]).ok();
    assert_eq!(agent.execute(&prepared)["state"], "failed");

    let prepared = prepare_and_approve(&mut agent, write("POST", "/a"));
    broker.cli(&["lock"]).ok();
    broker.unlock();
    agent.grant("api");
    assert_eq!(verdict(&agent.execute(&prepared)), ("cancelled", "locked"));
    assert_eq!(server.count("POST"), 0);

    let World { server, mut agent, broker: _broker, .. } = setup("approval_ttl = \"1s\"");
    let prepared = prepare_and_approve(&mut agent, write("POST", "/a"));
    std::thread::sleep(Duration::from_millis(1100));
    assert_eq!(
        (verdict(&agent.execute(&prepared)), server.count("POST")),
        (("denied", "expired"), 0)
    );
}

// P18
#[test]
fn the_card_shows_all_that_will_be_sent_escaped() {
    let World { mut agent, broker, .. } = setup("");
    let text = format!("\u{1b}[2Jstart\u{202e}{}the-tail", "x\n".repeat(5000));
    let headers = json!({"idempotency-key": "key-77"});
    let call = json!({"capability": "api.write", "method": "POST", "path": "/a?all=yes", "headers": headers, "text": text});
    agent.call("http_request", call);
    let shown = broker.signed(&["pending", "--whole"]).ok().stdout;
    for part in ["/a?all=yes", "idempotency-key: key-77", r"\u{1b}[2Jstart\u{202e}", "the-tail"] {
        assert!(shown.contains(part), "{part} is not on the card");
    }
    assert!(!shown.contains(['\u{1b}', '\u{202e}']));
}

// P17
#[test]
fn nothing_but_the_passphrase_approves() {
    let World { server, mut agent, broker, .. } = setup("");
    let prepared = agent.call("http_request", write("POST", "/a"));
    let card = broker.wait_for_card("operation");
    let (id, wrong) = (card["id"].as_str().unwrap(), broker.file("wrong", "not the passphrase"));
    assert_ne!(broker.cli(&["approve", id]).code, 0);
    broker.cli(&["approve", id, "--passphrase-file", &wrong]).fails(1, "passphrase");
    let asking = json!({"operation_id": prepared["operation_id"], "wait_s": 0, "approved": true});
    assert_ne!(agent.call("execute", asking)["state"], "completed");
    assert_eq!((broker.pending().len(), server.count("POST")), (1, 0));
}

#[test]
fn an_approval_after_the_client_gave_up_runs_on_the_next_execute() {
    let World { server, mut agent, broker: _broker, .. } = setup("");
    let prepared = agent.call("http_request", write("POST", "/a"));
    let abandoned = agent.start("execute", about(&prepared));
    agent.call("list_capabilities", json!({}));
    agent.notify("notifications/cancelled", json!({"requestId": abandoned}));
    agent.call("list_capabilities", json!({}));
    agent.approve(&prepared);
    assert_eq!(
        (&agent.call("get_operation", about(&prepared))["waiting_for"], server.count("POST")),
        (&json!("execute"), 0)
    );
    assert_eq!(
        (&agent.execute(&prepared)["state"], server.count("POST")),
        (&json!("completed"), 1)
    );
}

#[test]
fn a_cancelled_or_denied_write_never_runs() {
    let World { server, mut agent, broker, .. } = setup("");
    let unapproved = agent.call("http_request", write("POST", "/a"));
    let card = broker.wait_for_card("operation");
    let approved = prepare_and_approve(&mut agent, write("POST", "/b"));
    for cancelled in [&unapproved, &approved] {
        assert_eq!(agent.call("cancel_operation", about(cancelled))["state"], "cancelled");
    }
    assert_eq!(broker.signed(&["approve", card["id"].as_str().unwrap()]).code, 1);
    assert!(
        [&unapproved, &approved].iter().all(|write| agent.execute(write)["state"] == "cancelled")
    );

    for _ in 0..3 {
        let denied = agent.call("http_request", write("POST", "/c"));
        broker.deny(&broker.wait_for_card("operation"));
        assert_eq!(verdict(&agent.execute(&denied)), ("denied", "owner_denied"));
    }
    assert_eq!(
        verdict(&agent.call("http_request", write("POST", "/c"))),
        ("denied", "owner_denied")
    );
    assert_eq!((broker.pending().len(), server.count("POST")), (0, 0));
}

#[test]
fn a_write_that_holds_the_marker_is_refused() {
    let World { mut agent, broker, .. } = setup("");
    for body in ["json", "form"] {
        let call = json!({"capability": "api.write", "method": "POST", "path": "/a", body: {"token": MARKER}});
        assert_eq!(verdict(&agent.call("http_request", call)), ("denied", "invalid_request"));
    }
    assert!(broker.pending().is_empty());
}

#[test]
fn a_read_with_approval_each_waits_for_its_own_card() {
    let each = "[capabilities.private]\neffect = \"read\"\napproval = \"each\"\nallow = [\"GET /p\"]\nfields = \"all\"";
    let World { server, mut agent, broker: _broker, .. } = setup(each);
    let prepared =
        prepare_and_approve(&mut agent, json!({"capability": "api.private", "path": "/p"}));
    assert_eq!(server.count("GET"), 0);
    assert_eq!(
        (&agent.execute(&prepared)["result"]["status"], server.count("GET")),
        (&json!(200), 1)
    );
}

// P19, P20
#[test]
fn an_unanswered_write_is_indeterminate_and_blocks_its_object_until_settled() {
    let World { server, mut agent, mut broker, .. } = setup("");
    let second = prepare_and_approve(&mut agent, write("PUT", "/lost"));
    let lost = agent.approved("http_request", write("PUT", "/lost"));
    assert_eq!(
        (&lost["state"], &lost["read_back"]["json"]["title"]),
        (&json!("indeterminate"), &json!("new"))
    );
    assert_eq!(agent.execute(&lost)["state"], "indeterminate");
    assert_eq!(verdict(&agent.execute(&second)), ("denied", "unsettled_write"));

    broker.restart();
    let mut later = broker.agent();
    assert_eq!(later.call("get_operation", about(&lost))["error"]["code"], "unknown_operation");
    later.grant("api");
    assert_eq!(later.call("get_operation", about(&lost))["state"], "indeterminate");
    for spelling in ["/lost", "/lost?again=1", "/%6cost/"] {
        assert_eq!(
            verdict(&later.call("http_request", write("PUT", spelling))),
            ("denied", "unsettled_write")
        );
    }
    assert_eq!(server.count("PUT"), 1);
    assert_eq!(later.approved("http_request", write("PUT", "/other"))["state"], "completed");

    assert_eq!(broker.wait_for_card("settle")["operation_id"], lost["operation_id"]);
    broker.signed(&["settle", lost["operation_id"].as_str().unwrap(), "applied"]).ok();
    assert_eq!(later.call("get_operation", about(&lost))["state"], "completed");
    broker.restart();
    later.grant("api");
    assert_eq!(later.call("http_request", write("PUT", "/lost"))["waiting_for"], "approval");
}

// P19, P27
#[test]
fn a_sent_write_is_indeterminate_whatever_cuts_it_short() {
    for cause in ["cancel", "revoke", "http-exec", "vault", "front", "supervisor"] {
        let World { server, mut agent, mut broker, .. } = setup("");
        let prepared = prepare_and_approve(&mut agent, write("POST", "/stall"));
        let executing = agent.start("execute", about(&prepared));
        server.wait_for("POST");
        match cause {
            "cancel" => drop(agent.call("cancel_operation", about(&prepared))),
            "revoke" => drop(broker.cli(&["revoke", &agent.session()]).ok()),
            role => kit::kill(broker.pid_of(role)),
        }
        assert_eq!(agent.finish(executing)["state"], "indeterminate", "{cause}");
        broker.restart();
        assert_eq!(
            broker.wait_for_card("settle")["operation_id"],
            prepared["operation_id"],
            "{cause}"
        );
        assert_eq!(server.count("POST"), 1, "{cause}");
        broker.cli(&["log", "verify"]).ok();
    }
}

// P19
#[test]
fn a_sent_write_gets_its_answer_through_a_lock_and_the_end_of_its_session() {
    let World { server, mut agent, broker, .. } = setup("");
    let prepared = prepare_and_approve(&mut agent, write("POST", "/slow"));
    let executing = agent.start("execute", about(&prepared));
    server.wait_for("POST");
    broker.cli(&["lock"]).ok();
    assert_eq!(agent.finish(executing)["state"], "completed");

    broker.unlock();
    agent.grant("api");
    let prepared = prepare_and_approve(&mut agent, write("POST", "/slow"));
    agent.start("execute", about(&prepared));
    eventually("the second write", || server.count("POST") == 2);
    drop(agent);
    let mut later = broker.agent();
    later.grant("api");
    eventually("its outcome", || {
        later.call("get_operation", about(&prepared))["state"] == "completed"
    });
    assert_eq!(later.call("get_operation", about(&prepared))["result"], Value::Null);
}

// P11
#[test]
fn a_write_whose_revision_is_still_being_read_is_not_sent_after_a_lock() {
    let World { server, mut agent, broker, .. } = setup("");
    let prepared = prepare_and_approve(&mut agent, write("PUT", "/slow"));
    let executing = agent.start("execute", about(&prepared));
    eventually("the second read of the revision", || server.count("GET") == 2);
    broker.cli(&["lock"]).ok();
    assert_eq!((&agent.finish(executing)["state"], server.count("PUT")), (&json!("cancelled"), 0));
}
