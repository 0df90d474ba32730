//! An unsettled write blocks its object, however the next write is spelled.
#![cfg(test)]

use kit::{Agent, Broker, CANARY, Response, Server, Sshd, Value, json};

const METHODS: [&str; 4] = ["POST", "PUT", "PATCH", "DELETE"];

/// With two capabilities that can both give the line `sleep 30`.
fn add_host(host: &Sshd, broker: &Broker, first: &str) {
    let capabilities = format!(
        r#"[capabilities]
{first} = {{ effect = "write", timeout = "1s", command = ["sleep", "30"] }}
any = {{ effect = "write", script = true }}"#
    );
    host.add_to(broker, "web", &capabilities);
}

fn write(method: &str, path: &str) -> Value {
    json!({"capability": "api.write", "method": method, "path": path})
}

fn script(text: &str) -> Value {
    json!({"capability": "web.any", "args": {"script": text}})
}

#[track_caller]
fn assert_blocked(agent: &mut Agent, tool: &str, call: Value) {
    let refused = agent.call(tool, call);
    assert_eq!(refused["error"]["code"], "unsettled_write", "{refused}");
}

// P20
#[test]
fn an_unsettled_write_blocks_every_method_also_after_a_new_passphrase_and_a_restart() {
    let server = Server::tls(|request| match &*request.method {
        "PUT" => Response::hang_up(),
        _ => Response::json(json!({})),
    });
    let mut broker = Broker::start();
    broker.add(&server.credential("api"), CANARY);
    let mut agent = broker.agent();
    agent.grant("api");
    let approved_before = agent.call("http_request", write("DELETE", "/x"));
    agent.approve(&approved_before);
    let lost = agent.approved("http_request", write("PUT", "/x"));
    assert_eq!(lost["state"], "indeterminate");
    assert_eq!(agent.execute(&approved_before)["error"]["code"], "unsettled_write");
    for method in METHODS {
        assert_blocked(&mut agent, "http_request", write(method, "/x"));
    }

    let new = broker.file("new", "another long passphrase");
    broker.signed(&["passwd", "--new-passphrase-file", &new]).ok();
    std::fs::rename(new, broker.passphrase_file()).unwrap();
    broker.restart();
    let mut later = broker.agent();
    for method in METHODS {
        assert_blocked(&mut later, "http_request", write(method, "/x"));
    }
    assert_eq!(METHODS.map(|method| server.count(method)), [0, 1, 0, 0]);
    broker.signed(&["settle", lost["operation_id"].as_str().unwrap(), "applied"]).ok();
    assert_eq!(later.approved("http_request", write("DELETE", "/x"))["state"], "completed");
}

// P20
#[test]
fn an_unsettled_command_is_blocked_whatever_capability_gives_its_line() {
    let (host, broker) = (Sshd::start(""), Broker::start());
    add_host(&host, &broker, "nap");
    let mut agent = broker.agent();
    let lost = agent.approved("ssh_command", json!({"capability": "web.nap"}));
    assert_eq!(lost["state"], "indeterminate");
    assert_blocked(&mut agent, "ssh_command", script("sleep 30"));
    assert_eq!(agent.approved("ssh_command", script("sleep 0"))["state"], "completed");
}

// P20
#[test]
fn the_blocks_that_version_0_1_0_journaled_hold_for_every_method_and_capability() {
    let (server, host) = (Server::tls(|_| Response::json(json!({}))), Sshd::start(""));
    let mut broker = Broker::new();
    broker.init();
    // `PUT /x` and `web.nap` got no answer.
    broker.file(
        "home/journal/000000000001.jsonl",
        include_bytes!("samples/journal-1-unsettled.jsonl"),
    );
    broker.restart();
    broker.add(&server.credential("api"), CANARY);
    add_host(&host, &broker, "renamed");
    let mut agent = broker.agent();
    agent.grant("api");
    agent.grant("web");
    for method in METHODS {
        assert_blocked(&mut agent, "http_request", write(method, "/X/?again=1"));
    }
    assert_blocked(&mut agent, "ssh_command", json!({"capability": "web.renamed"}));
    assert_blocked(&mut agent, "ssh_command", script("sleep 30"));
    assert_eq!(agent.approved("http_request", write("PUT", "/y"))["state"], "completed");

    for card in broker.pending() {
        broker.signed(&["settle", card["id"].as_str().unwrap(), "not-applied"]).ok();
    }
    assert_eq!(agent.approved("http_request", write("PATCH", "/x"))["state"], "completed");
    assert_eq!(agent.call("ssh_command", script("sleep 30"))["waiting_for"], "approval");
}
