//! What a grant bounds: the results that were read under it, the rules that it showed, and its calls.
#![cfg(test)]

use kit::{Agent, Broker, CANARY, Response, Server, Value, eventually, json};
use std::sync::{Arc, Mutex};

struct World {
    server: Server,
    /// While a test holds it, `/gated` is not answered.
    gate: Arc<Mutex<()>>,
    agent: Agent,
    broker: Broker,
}

/// `extra` goes into the read capability.
fn rules(server: &Server, extra: &str) -> String {
    server.credential("api").replace("effect = \"read\"", &format!("effect = \"read\"\n{extra}"))
}

fn setup(extra: &str) -> World {
    let gate = Arc::new(Mutex::new(()));
    let shared = gate.clone();
    let server = Server::tls(move |request| {
        if request.path == "/gated" {
            drop(shared.lock());
        }
        Response::text("private ".repeat(20))
    });
    let broker = Broker::start();
    broker.add(&rules(&server, extra), CANARY);
    let mut agent = broker.agent();
    agent.grant("api");
    World { server, gate, agent, broker }
}

fn try_read(agent: &mut Agent) -> Value {
    agent.call("http_request", json!({"capability": "api.read", "path": "/a", "wait_s": 0}))
}

fn write(method: &str, path: &str) -> Value {
    json!({"capability": "api.write", "method": method, "path": path})
}

fn page(agent: &mut Agent, operation: &Value, offset: usize) -> Value {
    let id = &operation["operation_id"];
    agent.call("get_operation", json!({"operation_id": id, "offset": offset}))
}

fn replace(broker: &Broker, rules: &str) {
    broker.signed(&["add", "--replace", &broker.file("new.toml", rules)]).ok();
}

fn end_grant(World { server, agent, broker, .. }: &World, cause: &str) {
    match cause {
        "lock" => drop(broker.cli(&["lock"]).ok()),
        "revoke" => drop(broker.cli(&["revoke", &agent.session()]).ok()),
        "remove" => drop(broker.signed(&["remove", "api"]).ok()),
        "widen" => replace(broker, &server.credential("api").replace("GET /**", "* /**")),
        setting => drop(broker.signed(&["settings", setting, "1ms"]).ok()),
    }
    eventually("the grant's end", || broker.sessions().iter().all(|it| it["grants"] == json!([])));
}

// P9
#[test]
fn no_kept_result_outlives_its_grant_and_a_writes_state_is_still_told() {
    for cause in ["grant_ttl", "grant_idle", "lock", "revoke", "remove", "widen"] {
        let mut world = setup("");
        let agent = &mut world.agent;
        let part = json!({"capability": "api.read", "path": "/a", "max_bytes": 8});
        let (part, delivered) = (agent.call("http_request", part), try_read(agent));
        let written = agent.approved("http_request", write("PUT", "/a"));
        assert!(page(agent, &part, 8).to_string().contains("private"));

        end_grant(&world, cause);
        let agent = &mut world.agent;
        let asked = [(&part, 8), (&delivered, 0), (&written, 0)];
        let mut answers =
            Vec::from(asked.map(|(operation, offset)| page(agent, operation, offset)));
        answers.push(agent.execute(&written));
        for answer in answers {
            let told = (&answer["state"], &answer["error"]["code"]);
            assert_eq!(told, (&json!("completed"), &json!("expired")), "{cause}: {answer}");
            assert!(answer["result"].is_null() && answer["read_back"].is_null(), "{answer}");
        }
    }
}

// P9, P19
#[test]
fn the_call_that_waits_for_a_write_gets_its_answer_once_after_the_grant_has_ended() {
    let mut world = setup("");
    let gate = world.gate.clone();
    let prepared = world.agent.call("http_request", write("POST", "/gated"));
    world.agent.approve(&prepared);
    let held = gate.lock().unwrap();
    let executing = world.agent.start("execute", json!({"operation_id": prepared["operation_id"]}));
    world.server.wait_for("POST");
    end_grant(&world, "grant_ttl");
    drop(held);
    let done = world.agent.finish(executing);
    assert!(done["error"].is_null() && done["result"].to_string().contains("private"), "{done}");
    assert_eq!(page(&mut world.agent, &prepared, 0)["error"]["code"], "expired");
}

// P19
#[test]
fn a_write_that_is_withheld_at_the_last_moment_ends_with_the_real_reason() {
    for (cause, code, words) in [("lock", "locked", "vault"), ("grant_ttl", "expired", "grant")] {
        let mut world = setup("");
        let gate = world.gate.clone();
        let prepared = world.agent.call("http_request", write("PUT", "/gated"));
        world.agent.approve(&prepared);
        let _held = gate.lock().unwrap();
        let about = json!({"operation_id": prepared["operation_id"]});
        let executing = world.agent.start("execute", about);
        eventually("the second read of the revision", || world.server.count("GET") == 2);
        end_grant(&world, cause);
        let ended = world.agent.finish(executing);
        assert_eq!((&ended["state"], &ended["error"]["code"]), (&json!("cancelled"), &json!(code)));
        assert!(ended["error"]["message"].as_str().unwrap().contains(words), "{ended}");
        assert_eq!(world.server.count("PUT"), 0);
    }
}

// P6
#[test]
fn a_wider_credential_needs_a_new_grant_and_a_narrower_or_rotated_one_does_not() {
    let World { server, mut agent, broker, .. } = setup("");
    let narrow = rules(&server, "deny = [\"/admin/**\"]").replace("GET /**", "GET /a");
    replace(&broker, &narrow);
    assert_eq!(try_read(&mut agent)["state"], "completed");
    broker.signed(&["rotate", "api", "--secret-file", &broker.file("next", "another-token")]).ok();
    assert_eq!(try_read(&mut agent)["state"], "completed");

    let more = "[capabilities.more]\neffect = \"read\"\nallow = [\"GET /b\"]\nfields = \"all\"";
    for wider in [narrow.clone() + more, narrow.replace("deny =", "# deny =")] {
        replace(&broker, &wider);
        assert_eq!(try_read(&mut agent)["waiting_for"], "grant");
        broker.approve(&broker.wait_for_card("grant"));
        replace(&broker, &narrow);
        assert_eq!(try_read(&mut agent)["state"], "completed");
    }
}

// P6
#[test]
fn after_calls_per_grant_the_owner_is_asked_again_and_other_work_goes_on() {
    let World { server, gate, mut agent, broker } = setup("calls_per_grant = 2");
    assert_eq!(try_read(&mut agent)["state"], "completed");
    let shut = gate.lock().unwrap();
    let running = agent.start("http_request", json!({"capability": "api.read", "path": "/gated"}));
    eventually("the running read", || server.count("GET") == 2);
    let held = [(); 3].map(|()| try_read(&mut agent));
    assert!(held.iter().all(|call| call["waiting_for"] == "grant"), "{held:?}");
    assert!(held[0]["next"].as_str().unwrap().contains("calls_per_grant"), "{held:?}");
    drop(shut);
    assert_eq!(agent.finish(running)["state"], "completed");
    assert_eq!(agent.approved("http_request", write("POST", "/b"))["state"], "completed");

    let card = broker.wait_for_card("grant");
    assert_eq!((&card["spent"], broker.pending().len()), (&json!("api.read"), 1));
    assert!(broker.whole_text(&card).contains("has made all the calls of api.read"));
    broker.approve(&card);
    for call in &held[..2] {
        assert_eq!(page(&mut agent, call, 0)["state"], "completed");
    }
    broker.deny(&broker.wait_for_card("grant"));
    assert_eq!(page(&mut agent, &held[2], 0)["error"]["code"], "owner_denied");
    assert_eq!(server.requests().iter().filter(|request| request.path != "/b").count(), 4);
}

#[test]
fn the_grant_card_and_the_catalog_show_the_calls_and_what_asks() {
    let World { broker, .. } = setup("calls_per_grant = 200\nask_if = [\"tools[].type=mcp\"]");
    let mut agent = broker.agent();
    try_read(&mut agent);
    let card = broker.cli(&["pending"]).ok().stdout;
    assert!(
        card.contains("read: 200 calls") && card.contains("read with tools[].type=mcp"),
        "{card}"
    );
    let read = &agent.call("list_capabilities", json!({}))["capabilities"][0];
    assert_eq!(
        (&read["calls_per_grant"], &read["ask_if"]),
        (&json!(200), &json!(["tools[].type=mcp"]))
    );
}
