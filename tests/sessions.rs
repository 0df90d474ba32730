//! Who a grant covers, and every way in which it ends.
#![cfg(test)]

use kit::{Agent, Broker, CANARY, Response, Server, Value, eventually, json};
use std::time::Duration;

fn setup() -> (Server, Broker) {
    let server = Server::tls(|request| match &*request.path {
        "/stall" => Response::stall(),
        _ => Response::json(json!({"id": 7})),
    });
    let broker = Broker::start();
    broker.add(&server.credential("api"), CANARY);
    (server, broker)
}

fn granted(broker: &Broker) -> Agent {
    let mut agent = broker.agent();
    agent.grant("api");
    agent
}

/// A read that waits for no person.
fn try_read(agent: &mut Agent) -> Value {
    agent.call("http_request", json!({"capability": "api.read", "path": "/a", "wait_s": 0}))
}

fn look(agent: &mut Agent, operation: &Value) -> Value {
    agent.call("get_operation", json!({"operation_id": operation["operation_id"]}))
}

fn write() -> Value {
    json!({"capability": "api.write", "method": "POST", "path": "/items"})
}

// P6
#[test]
fn a_grant_covers_one_connection_even_of_the_same_process_and_name() {
    let (server, broker) = setup();
    let mut first = granted(&broker);
    let read = try_read(&mut first);
    assert_eq!(read["state"], "completed");

    let mut second = Agent::spawn(&broker, broker.command().arg("mcp"));
    second.name = first.name.clone();
    second.initialize();
    assert_eq!(try_read(&mut second)["waiting_for"], "grant");
    assert_eq!(look(&mut second, &read)["error"]["code"], "unknown_operation");
    assert_eq!(server.count("GET"), 1);
    assert!(broker.cli(&["pending"]).stdout.contains("already has a session"));
}

// P6
#[test]
fn a_grant_covers_one_credential() {
    let (server, broker) = setup();
    broker.add(&server.credential("other"), CANARY);
    let call = json!({"capability": "other.read", "path": "/a", "wait_s": 0});
    assert_eq!(granted(&broker).call("http_request", call)["waiting_for"], "grant");
}

// P6
#[test]
fn a_credential_that_is_removed_and_added_again_needs_a_new_grant() {
    let (server, broker) = setup();
    let mut agent = granted(&broker);
    broker.signed(&["remove", "api"]).ok();
    broker.add(&server.credential("api"), CANARY);
    assert_eq!(try_read(&mut agent)["waiting_for"], "grant");
}

#[test]
fn many_calls_wait_on_one_card_and_all_run_when_it_is_approved() {
    let (server, broker) = setup();
    let mut agent = broker.agent();
    let calls = [(); 20]
        .map(|()| agent.start("http_request", json!({"capability": "api.read", "path": "/a"})));
    let held = try_read(&mut agent);
    assert!(held["next"].as_str().unwrap().contains("postern approve c_"), "{held}");
    assert_eq!((broker.pending().len(), server.count("GET")), (1, 0));
    broker.approve(&broker.wait_for_card("grant"));
    assert!(calls.iter().all(|call| agent.finish(*call)["state"] == "completed"));
    assert_eq!(look(&mut agent, &held)["result"]["json"]["id"], 7);
}

#[test]
fn a_denied_session_hears_the_reason_and_cannot_flood_the_owner() {
    let (server, broker) = setup();
    let mut agent = broker.agent();
    let held = try_read(&mut agent);
    broker
        .cli(&["deny", broker.pending()[0]["id"].as_str().unwrap(), "--reason", "not today"])
        .ok();
    let denied = look(&mut agent, &held);
    assert_eq!(
        (&denied["state"], &denied["error"]["code"]),
        (&json!("denied"), &json!("owner_denied"))
    );
    assert!(denied["error"]["message"].as_str().unwrap().contains("not today"));
    assert!((0..10).all(|_| try_read(&mut agent)["error"]["code"] == "owner_denied"));
    assert_eq!((broker.pending().len(), server.count("GET")), (0, 0));
}

// P8
#[test]
fn claims_stand_apart_from_verified_facts_and_stay_inert() {
    let (_server, broker) = setup();
    let hostile = "\u{1b}[2J\u{9b}\r\nverified: \u{202e}root";
    let mut agent = Agent::spawn(&broker, broker.command().arg("mcp"));
    agent.name = hostile.into();
    agent.initialize();
    agent.call(
        "http_request",
        json!({"capability": "api.read", "path": "/a", "wait_s": 0, "reason": hostile}),
    );
    agent.get("api.read", hostile);

    let card = broker.wait_for_card("grant");
    assert_eq!(card["verified"]["pid"], std::process::id());
    assert!(
        card["claimed"]["reason"].as_str().unwrap().contains("root")
            && !card["verified"].to_string().contains("202e")
    );
    let mut shown = Vec::new();
    for command in ["pending", "sessions", "log"] {
        shown.extend([
            broker.cli(&[command]).ok().stdout,
            broker.cli(&[command, "--json"]).ok().stdout,
        ]);
    }
    shown.push(std::fs::read_to_string(broker.home().join("journal/000000000001.jsonl")).unwrap());
    for text in shown {
        assert!(
            !text.contains(['\u{1b}', '\u{9b}', '\r', '\u{202e}'])
                && !text.contains("\nverified: "),
            "{text}"
        );
    }
}

// P9
#[test]
fn eof_ends_the_session_and_withdraws_its_cards() {
    let (server, broker) = setup();
    let mut agent = granted(&broker);
    let prepared = agent.call("http_request", write());
    assert_eq!(broker.pending().len(), 1);
    agent.close();
    eventually("the session's end", || broker.sessions().is_empty());
    assert!(broker.pending().is_empty());
    let last =
        broker.journal().into_iter().rfind(|line| line["operation_id"] == prepared["operation_id"]);
    assert_eq!((&last.unwrap()["state"], server.count("POST")), (&json!("cancelled"), 0));
}

// P9
#[test]
fn a_grant_ends_with_age_however_busy_and_with_idleness() {
    let (_server, broker) = setup();
    let mut agent = granted(&broker);
    broker.signed(&["settings", "grant_ttl", "2s"]).ok();
    eventually("the grant's end", || try_read(&mut agent)["waiting_for"] == "grant");

    broker.signed(&["settings", "grant_ttl", "1h"]).ok();
    broker.approve(&broker.wait_for_card("grant"));
    assert_eq!(try_read(&mut agent)["state"], "completed");
    broker.signed(&["settings", "grant_idle", "2s"]).ok();
    eventually("the grant's end", || broker.sessions()[0]["grants"] == json!([]));
    assert_eq!(try_read(&mut agent)["waiting_for"], "grant");
}

// P11
#[test]
fn a_lock_a_restart_and_the_death_of_a_role_each_need_a_new_decision() {
    let (_server, mut broker) = setup();
    let mut agent = granted(&broker);
    let ask_again = |agent: &mut Agent, broker: &Broker| {
        eventually("a held read", || {
            let read = try_read(agent);
            assert_ne!(read["state"], "completed");
            read["waiting_for"] == "grant"
        });
        broker.approve(&broker.wait_for_card("grant"));
        assert_eq!(try_read(agent)["state"], "completed");
    };
    broker.cli(&["lock"]).ok();
    assert_eq!(try_read(&mut agent)["error"]["code"], "locked");
    broker.unlock();
    ask_again(&mut agent, &broker);

    let before = agent.session();
    broker.restart();
    ask_again(&mut agent, &broker);
    assert_ne!(agent.session(), before);

    let front = broker.pid_of("front");
    kit::kill(front);
    eventually("the front's death", || !kit::alive(front));
    ask_again(&mut agent, &broker);
}

#[test]
fn the_vault_locks_itself_after_lock_after() {
    let (_server, broker) = setup();
    let mut agent = granted(&broker);
    let vault = broker.pid_of("vault");
    broker.signed(&["settings", "lock_after", "1s"]);
    eventually("the vault's exit", || !kit::alive(vault));
    assert_eq!(try_read(&mut agent)["error"]["code"], "locked");
    assert_eq!(broker.status()["state"], "locked");
    assert!(broker.journal().iter().any(|line| line["lock"] == "lock_after"));
}

// P13
#[test]
fn revoking_stops_one_session_and_leaves_the_others() {
    let (server, broker) = setup();
    let (mut agent, mut other) = (granted(&broker), granted(&broker));
    let prepared = agent.call("http_request", write());
    agent.approve(&prepared);
    let partial =
        agent.call("http_request", json!({"capability": "api.read", "path": "/a", "max_bytes": 4}));
    let running = agent.start("http_request", json!({"capability": "api.read", "path": "/stall"}));
    eventually("the stalled read", || server.count("GET") == 2);

    broker.cli(&["revoke", &agent.session()]).ok();
    for ended in [agent.finish(running), agent.execute(&prepared)] {
        assert_eq!(
            (&ended["state"], &ended["error"]["code"]),
            (&json!("cancelled"), &json!("revoked"))
        );
    }
    assert_eq!(try_read(&mut agent)["error"]["code"], "revoked");
    assert_eq!(look(&mut agent, &partial)["result"], Value::Null);
    assert_eq!(try_read(&mut other)["state"], "completed");
    assert_eq!((server.count("POST"), broker.sessions().len()), (0, 1));
}

#[test]
fn a_rate_is_shared_by_all_sessions_and_recovers() {
    let (server, broker) = setup();
    let limited = |name, rate| {
        server
            .credential(name)
            .replace("effect = \"read\"", &format!("effect = \"read\"\nrate = \"{rate}\""))
    };
    broker.add(&limited("slow", "2/1h"), CANARY);
    broker.add(&limited("quick", "1/1s"), CANARY);
    let (mut first, mut second) = (broker.agent(), broker.agent());
    first.grant("slow");
    second.grant("slow");
    assert_eq!(first.get("slow.read", "/a")["state"], "completed");
    assert_eq!(second.get("slow.read", "/a")["state"], "completed");
    assert_eq!(first.get("slow.read", "/a")["error"]["code"], "rate_limited");
    assert_eq!(server.count("GET"), 2);

    first.grant("quick");
    assert_eq!(first.get("quick.read", "/a")["state"], "completed");
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(first.get("quick.read", "/a")["state"], "completed");
}
