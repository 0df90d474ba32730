//! `postern mcp` and `postern call`: the wire, the arguments, the envelope and the limits.
#![cfg(test)]

use base64::prelude::{BASE64_STANDARD, Engine};
use kit::{Agent, Broker, CANARY, Response, Server, Terminal, Value, envelope, eventually, json};
use std::time::Duration;

const MIB: usize = 1 << 20;

fn granted(server: &Server) -> (Broker, Agent) {
    let broker = Broker::start();
    broker.add(&(server.credential("api") + SEARCH), CANARY);
    let mut agent = broker.agent();
    agent.grant("api");
    (broker, agent)
}

/// A read that takes a body.
const SEARCH: &str =
    "[capabilities.search]\neffect = 'read'\nallow = ['POST /search']\nfields = 'all'\n";

fn echo() -> Server {
    Server::plain(|request| Response::new(200, request.body.clone()))
}

/// A tool call with its ID last, as the TypeScript SDK writes it.
fn line(id: &str, tool: &str, arguments: &str) -> String {
    format!(
        r#"{{"method":"tools/call","params":{{"name":"{tool}","arguments":{arguments}}},"jsonrpc":"2.0","id":{id}}}"#
    )
}

fn search(more: &str) -> String {
    line(
        "900",
        "http_request",
        &format!(r#"{{"capability":"api.search","method":"POST","path":"/search",{more}}}"#),
    )
}

fn modern(mut params: Value) -> Value {
    params["_meta"] = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
        "io.modelcontextprotocol/clientInfo": {"name": "modern", "version": "1"},
    });
    params
}

#[track_caller]
fn assert_refused(answer: &Value, code: &str, words: &str) {
    assert_eq!(answer["error"]["code"], code, "{answer}");
    assert!(answer["error"]["message"].as_str().unwrap().contains(words), "{answer}");
}

// P23
#[test]
fn the_tool_list_is_small_and_needs_no_broker_and_a_call_starts_none() {
    let broker = Broker::new();
    let mut agent = broker.agent();
    let listed = agent.request("tools/list", json!({}));
    assert!(listed.to_string().len() < 6000, "{}", listed.to_string().len());
    let tools = listed["result"]["tools"].as_array().unwrap();
    assert_eq!(tools.len(), 8);
    for tool in tools {
        assert_eq!(tool["annotations"]["destructiveHint"] == true, tool["name"] == "execute");
    }
    let answer = agent.request("tools/call", json!({"name": "list_capabilities"}));
    assert_eq!(answer["result"]["isError"], true);
    assert_eq!(envelope(&answer)["state"], "failed");
    assert_refused(&envelope(&answer), "unavailable", "postern serve");
    assert_eq!(broker.cli(&["call", "list_capabilities"]).code, 3);
    assert!(!broker.home().exists());
}

#[test]
fn every_argument_in_a_schema_is_one_that_its_tool_takes() {
    let broker = Broker::new();
    let mut agent = broker.agent();
    let valid = json!({"capability": "a.b", "path": "/", "action": "read", "preset": "github",
        "operation_id": "op_00000000000000000000"});
    for tool in agent.request("tools/list", json!({}))["result"]["tools"].as_array().unwrap() {
        let mut arguments = json!({"pth": 1});
        for name in tool["inputSchema"]["required"].as_array().into_iter().flatten() {
            arguments[name.as_str().unwrap()] = valid[name.as_str().unwrap()].clone();
        }
        if tool["name"] == "ssh_file" {
            arguments["path"] = json!("x");
        }
        let answer = agent.call(tool["name"].as_str().unwrap(), arguments);
        assert_refused(&answer, "invalid_request", "`pth`");
        for name in tool["inputSchema"]["properties"].as_object().unwrap().keys() {
            assert_refused(&answer, "invalid_request", name);
        }
    }
}

#[test]
fn each_legacy_revision_is_echoed_and_an_unknown_one_gets_the_newest() {
    let broker = Broker::new();
    let known = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"].map(|it| (it, it));
    for (asked, agreed) in known.into_iter().chain([("1999-01-01", "2025-11-25")]) {
        let mut agent = Agent::spawn(&broker, broker.command().arg("mcp"));
        let hello = json!({"protocolVersion": asked, "capabilities": {}, "clientInfo": {"name": "c", "version": "1"}});
        assert_eq!(agent.request("initialize", hello)["result"]["protocolVersion"], agreed);
        assert_eq!(agent.request("ping", json!({}))["result"], json!({}));
        assert!(agent.request("tools/list", json!({}))["result"]["resultType"].is_null());
    }
}

#[test]
fn a_modern_client_may_open_with_discovery_or_with_a_call() {
    let broker = Broker::start();
    let mut agent = Agent::spawn(&broker, broker.command().arg("mcp"));
    for _ in 0..2 {
        let found = agent.request("server/discover", modern(json!({})));
        assert!(
            found["result"]["supportedVersions"].as_array().unwrap().contains(&json!("2026-07-28"))
        );
    }
    let listed = &agent.request("tools/list", modern(json!({})))["result"];
    assert!(listed["resultType"] == "complete" && listed["ttlMs"].is_number(), "{listed}");
    assert_eq!(
        agent.request("tools/call", json!({"name": "list_capabilities"}))["error"]["code"],
        -32602
    );

    let mut agent = Agent::spawn(&broker, broker.command().arg("mcp"));
    let answer = agent.request("tools/call", modern(json!({"name": "list_capabilities"})));
    assert_eq!(answer["result"]["resultType"], "complete");
    for result in [listed, &answer["result"]] {
        assert_eq!(result["_meta"]["io.modelcontextprotocol/serverInfo"]["name"], "postern");
    }
    assert_eq!(envelope(&answer)["state"], "unlocked");
    assert_eq!(broker.sessions()[0]["claimed"]["client_name"], "modern");
    let mut future = modern(json!({"name": "list_capabilities"}));
    future["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2099-01-01");
    assert_eq!(agent.request("tools/call", future)["error"]["code"], -32022);
}

// P21
#[test]
fn every_bad_line_is_answered_in_protocol_and_the_session_lives_on() {
    let broker = Broker::new();
    let mut agent = broker.agent();
    let cases: [(&[u8], i64, Value); _] = [
        (b"not json", -32700, Value::Null),
        (b"\xff\xfe", -32700, Value::Null),
        (b"{\"jsonrpc\":\"2.0\",\"method\":\"tools/call\",\"params\":{\"name\":\"\xff\"},\"id\":7}", -32700, json!(7)),
        (br#"[{"jsonrpc":"2.0","id":1,"method":"ping"}]"#, -32600, Value::Null),
        (b"42", -32600, Value::Null),
        (br#"{"id":"a","method":"ping"}"#, -32600, json!("a")),
        (br#"{"jsonrpc":"2.0","id":1.5,"method":"ping"}"#, -32600, Value::Null),
        (br#"{"jsonrpc":"2.0","id":8,"method":5}"#, -32600, json!(8)),
        (br#"{"jsonrpc":"2.0","id":9,"method":"nothing"}"#, -32601, json!(9)),
        (br#"{"jsonrpc":"2.0","id":10,"method":"tools/call"}"#, -32602, json!(10)),
        (br#"{"jsonrpc":"2.0","id":11,"method":"tools/call","params":{"name":"rm"}}"#, -32602, json!(11)),
    ];
    for (bad, code, id) in cases {
        agent.send(bad);
        let answer = agent.receive();
        assert_eq!((&answer["error"]["code"], &answer["id"]), (&json!(code), &id), "{answer}");
    }
    agent.send(
        "\r\n{\"jsonrpc\":\"2.0\",\"id\":5,\"result\":{}}\n{\"jsonrpc\":\"2.0\",\"method\":\"x\"}",
    );
    agent.send("\u{feff}{\"jsonrpc\":\"2.0\",\"id\":\"\\\"text\\\":\\\"\",\"method\":\"ping\"}\r");
    assert_eq!(agent.receive(), json!({"jsonrpc": "2.0", "id": "\"text\":\"", "result": {}}));
    agent.close();
    assert_eq!((agent.line(), agent.process.wait()), (None, 0));
    assert_eq!(agent.process.log(), "");
}

#[test]
fn json_numbers_and_key_order_pass_both_ways_as_written() {
    let server = echo();
    let (_broker, mut agent) = granted(&server);
    let exact = r#"{"z":12345678901234567890123,"a":[1.10,1e400,-0.0],"s":"a \"b\" \\"}"#;
    let loose = Value::from(exact.replace(",", ",\n  ")).to_string();
    for (given, sent) in [(exact, exact.to_owned()), (&loose, exact.replace(",", ",\n  "))] {
        agent.send(search(&format!(r#""json":{given}"#)));
        let answer = agent.answer(900);
        let text = answer["result"]["content"][0]["text"].as_str().unwrap();
        assert!(text.contains(&format!(r#""json":{exact},"#)), "{text}");
        assert_eq!(server.requests().pop().unwrap().text(), sent);
    }
}

#[test]
fn queries_forms_and_stringified_arguments_reach_the_server_as_meant() {
    let server = echo();
    let (_broker, mut agent) = granted(&server);
    agent.send(search(
        r#""query":"{\"q\":\"a b&c=é\",\"id\":[2,1.50],\"no\":null}","form":{"b":true,"a[x]":"+"},
        "headers":{"Accept":"a/b"},"max_bytes":"6","wait_s":"30","reason":null"#,
    ).replace('\n', ""));
    assert_eq!(agent.finish(900)["result"]["text"], "b=true");
    let seen = server.wait_for("POST");
    assert_eq!(seen.target, "/search?q=a%20b%26c%3D%C3%A9&id=2&id=1.50");
    assert_eq!(seen.text(), "b=true&a%5Bx%5D=%2B");
    assert_eq!(seen.header("content-type"), Some("application/x-www-form-urlencoded"));
    assert_eq!(seen.header("accept"), Some("a/b"));

    let bad = [
        (r#""text":"a","json":{}"#, "only one"),
        (r#""base64":"*""#, "base64"),
        (r#""json":"{oops""#, "not valid JSON"),
        (r#""query":{"a":{"b":1}}"#, "`a`"),
        (r#""headers":[1]"#, "`headers`"),
        (r#""wait_s":-1"#, "`wait_s`"),
        (r#""wait_s":"NaN""#, "`wait_s`"),
        (r#""max_bytes":1.5"#, "`max_bytes`"),
        (r#""path":"/other""#, "twice"),
        (r#""text":"\ud800""#, "surrogate"),
    ];
    for (more, words) in bad {
        agent.send(search(more));
        assert_refused(&agent.finish(900), "invalid_request", words);
    }
    assert_refused(&agent.get("api", "/"), "unknown_capability", "list_capabilities");
    assert_refused(
        &agent.call("execute", json!({"operation_id": "7"})),
        "unknown_operation",
        "`7`",
    );
    assert_refused(
        &agent.call("request_credential", json!({"preset": "x"})),
        "invalid_request",
        "github",
    );
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn pages_join_to_the_exact_bytes_and_text_is_never_cut_inside_a_character() {
    let server = echo();
    let (_broker, mut agent) = granted(&server);
    let text = "aé日🦀\"\\\n".repeat(9);
    let binary = Vec::from_iter((0..=255).chain([0xe6, 0x97]));
    for (body, size) in
        [(text.as_bytes(), 4), (text.as_bytes(), 7), (text.as_bytes(), 1), (&binary, 50)]
    {
        let mut page = agent.call(
            "http_request",
            json!({"capability": "api.search", "method": "POST",
            "path": "/search", "base64": BASE64_STANDARD.encode(body), "max_bytes": size}),
        );
        let mut joined = Vec::new();
        loop {
            let result = &page["result"];
            assert!(result["text"].is_string() || size == 1 || body == binary, "{result}");
            let decoded = || BASE64_STANDARD.decode(result["base64"].as_str().unwrap()).unwrap();
            joined.extend(result["text"].as_str().map_or_else(decoded, Vec::from));
            assert_eq!(result["bytes"], body.len());
            let Some(offset) = result["next_offset"].as_u64() else { break };
            assert_eq!(offset, joined.len() as u64);
            let next =
                json!({"operation_id": page["operation_id"], "offset": offset, "max_bytes": size});
            page = agent.call("get_operation", next);
        }
        assert_eq!(joined, body);
    }
}

#[test]
fn a_body_is_json_only_when_it_is_whole_and_parsable_and_repeated_headers_are_kept() {
    let server = Server::plain(|request| match &*request.path {
        "/long" => Response::json(json!(["x".repeat(30_000)])),
        "/deep" => Response::text("[".repeat(5000) + &"]".repeat(5000)),
        "/number" => Response::text("8080\n"),
        _ => Response::text("\u{feff}{\"a\": 1}\r\n").header("link", "<a>").header("link", "<b>"),
    });
    let (_broker, mut agent) = granted(&server);
    let result = &agent.get("api.read", "/")["result"];
    assert_eq!(
        (&result["json"], &result["headers"]["link"]),
        (&json!({"a": 1}), &json!("<a>, <b>"))
    );
    assert_eq!(agent.get("api.read", "/number")["result"]["text"], "8080\n");
    assert!(agent.get("api.read", "/deep")["result"]["text"].is_string());
    let long = agent.get("api.read", "/long");
    assert_eq!(long["result"]["next_offset"], 24 * 1024);
    let whole = agent
        .call("get_operation", json!({"operation_id": long["operation_id"], "max_bytes": 1e12}));
    assert!(whole["result"]["json"].is_array() && whole["result"]["next_offset"].is_null());
    assert_eq!(whole["sequence"], long["sequence"].as_u64().unwrap() + 1);
}

#[test]
fn an_endless_answer_comes_back_in_time_and_marked_as_partial() {
    let server = Server::plain(|_| {
        Response::text("").drip(std::iter::repeat("tick\n"), Duration::from_millis(50))
    });
    let (_broker, mut agent) = granted(&server);
    let mut now =
        agent.call("http_request", json!({"capability": "api.read", "path": "/", "wait_s": 0.2}));
    let again = json!({"operation_id": now["operation_id"], "wait_s": 0.2});
    eventually("the first event", || {
        now = agent.call("get_operation", again.clone());
        now["result"]["text"].as_str().is_some_and(|text| text.starts_with("tick\n"))
    });
    assert_eq!(now["state"], "executing");
    assert_eq!(now["result"]["next_offset"], now["result"]["bytes"]);
}

#[test]
fn a_waiting_call_reports_progress_holds_up_no_other_and_can_be_cancelled() {
    let server = Server::plain(|request| {
        if request.path == "/slow" { Response::stall() } else { Response::text("ok") }
    });
    let (_broker, mut agent) = granted(&server);
    let arguments = json!({"capability": "api.read", "path": "/slow"});
    let slow = agent.ask(
        "tools/call",
        json!({"name": "http_request", "arguments": arguments, "_meta": {"progressToken": "p"}}),
    );
    let [first, second] = [(); 2].map(|()| agent.receive()["params"].take());
    assert_eq!(first["progressToken"], "p");
    assert!(second["progress"].as_f64() > first["progress"].as_f64());
    assert_eq!(agent.get("api.read", "/")["result"]["text"], "ok");

    agent.notify("notifications/cancelled", json!({"requestId": slow}));
    eventually("the cancel", || {
        let listed = agent.call("get_operation", json!({}));
        listed["operations"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["action"] == "GET /slow" && it["state"] == "cancelled")
    });
    agent.close();
    assert_eq!(agent.line(), None);
}

// P9
#[test]
fn eof_ends_a_call_that_waits_for_the_owner() {
    let (server, broker) = (echo(), Broker::start());
    broker.add(&server.credential("api"), CANARY);
    let mut agent = broker.agent();
    let id =
        agent.start("http_request", json!({"capability": "api.read", "path": "/", "wait_s": 600}));
    broker.wait_for_card("grant");
    agent.close();
    assert_refused(&agent.finish(id), "connection_lost", "");
    assert_eq!(agent.process.wait(), 0);
    eventually("the card's end", || broker.pending().is_empty());
}

// P11, P19
#[test]
fn losing_the_broker_fails_a_read_leaves_a_write_indeterminate_and_needs_a_new_grant() {
    let server = Server::plain(|_| Response::stall());
    let (mut broker, mut agent) = granted(&server);
    let write = agent
        .call("http_request", json!({"capability": "api.write", "method": "POST", "path": "/x"}));
    agent.approve(&write);
    let executing = agent.start("execute", json!({"operation_id": write["operation_id"]}));
    let reading = agent.start("http_request", json!({"capability": "api.read", "path": "/"}));
    eventually("both requests", || server.requests().len() == 2);
    kit::kill(broker.pid_of("front"));
    assert_eq!(agent.finish(reading)["state"], "failed");
    let lost = agent.finish(executing);
    assert_eq!(
        (&lost["state"], &lost["operation_id"]),
        (&json!("indeterminate"), &write["operation_id"])
    );

    broker.stop();
    assert_eq!(agent.execute(&write)["state"], "indeterminate");
    assert_refused(&agent.get("api.read", "/"), "unavailable", "postern serve");
    broker.restart();
    let again =
        agent.call("http_request", json!({"capability": "api.read", "path": "/", "wait_s": 0}));
    assert_eq!((&again["waiting_for"], &again["sequence"]), (&json!("grant"), &json!(1)));
    assert_eq!(server.count("POST"), 1);
}

#[test]
fn a_client_that_does_not_read_holds_up_nobody_and_loses_nothing() {
    let server = Server::plain(|_| Response::text("x".repeat(MIB)));
    let (broker, mut deaf) = granted(&server);
    let read = json!({"capability": "api.read", "path": "/", "max_bytes": MIB});
    let ids = Vec::from_iter((0..40).map(|_| deaf.start("http_request", read.clone())));
    eventually("the first answers", || server.requests().len() > 4);
    assert_eq!(broker.agent().approved("http_request", read)["result"]["bytes"], MIB);
    for id in ids {
        assert_eq!(deaf.finish(id)["result"]["text"].as_str().unwrap().len(), MIB);
    }
}

const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
const PONG: &str = r#"{"jsonrpc":"2.0","id":1,"result":{}}"#;

#[test]
fn stdio_may_be_pipes_or_files_and_the_last_line_needs_no_end() {
    let broker = Broker::new();
    broker.file("in", PING);
    let script =
        "cat in | $POSTERN mcp | cat; $POSTERN mcp <in >out; cat out; $POSTERN mcp </dev/null";
    assert_eq!(
        kit::run(broker.program("sh").args(["-ec", script])).ok().stdout,
        format!("{PONG}\n{PONG}\n")
    );
}

#[test]
fn a_terminal_works_and_stays_blocking_even_after_a_kill() {
    let broker = Broker::new();
    let script = r#"sh -c 'echo $$ >pid; exec $POSTERN mcp'; "$0" -c 'import os; print("blocking", os.get_blocking(0), os.get_blocking(1))'"#;
    let terminal = Terminal::start(broker.program("sh").args(["-c", script]).arg(kit::python()));
    terminal.enter(PING);
    terminal.wait_for(PONG);
    kit::kill(std::fs::read_to_string(broker.dir().join("pid")).unwrap().trim().parse().unwrap());
    terminal.wait_for("blocking True True");
}

// P24
#[cfg(target_os = "linux")]
#[test]
fn a_shim_with_a_session_is_closed_to_other_processes() {
    let broker = Broker::start();
    let mut agent = broker.agent();
    let environment = format!("/proc/{}/environ", agent.process.pid());
    assert!(std::fs::read(&environment).is_ok());
    agent.call("list_capabilities", json!({}));
    assert!(std::fs::read(&environment).is_err());
}

#[test]
fn the_catalog_says_how_to_call_each_capability_and_whether_it_is_granted() {
    let server = echo();
    let (broker, mut agent) = granted(&server);
    broker.add(&server.credential("other"), CANARY);
    let all = agent.call("list_capabilities", json!({}));
    let named = |name| {
        all["capabilities"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
    };
    let read = json!({"name": "api.read", "tool": "http_request", "effect": "read", "granted": true,
        "origin": server.origin(), "allow": ["GET /**"]});
    assert_eq!(named("api.read"), &read);
    assert_eq!(
        (&named("other.write")["granted"], &named("other.write")["effect"]),
        (&json!(false), &json!("write"))
    );
    assert_eq!(
        agent.call("list_capabilities", json!({"credential": "other"}))["capabilities"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    broker.cli(&["lock"]).ok();
    assert_eq!(agent.call("list_capabilities", json!({}))["state"], "locked");
}

#[test]
fn call_carries_a_write_through_both_cards_and_prints_a_long_answer_whole() {
    let server = Server::plain(|_| Response::json(json!(["é".repeat(5 * MIB)])));
    let broker = Broker::start();
    broker.add(&server.credential("api"), CANARY);
    let write = r#"{"capability": "api.write", "method": "POST", "path": "/x"}"#;
    let (output, cards) = broker.attend(broker.command().args(["call", "http_request", write]));
    let output = output
        .fails(0, "waiting for a grant")
        .fails(0, "waiting for approval")
        .fails(0, "postern approve c_");
    assert_eq!(output.json()["result"]["json"][0].as_str().unwrap().len(), 10 * MIB);
    assert_eq!((cards.len(), server.count("POST")), (2, 1));
}

#[test]
fn call_exits_with_the_code_of_its_outcome() {
    let (server, broker) = (Server::plain(|_| Response::hang_up()), Broker::start());
    broker.add(&server.credential("api"), CANARY);
    let call = |arguments: &str| broker.cli(&["call", "http_request", arguments]);
    broker.cli(&["call", "rm", "{}"]).fails(2, "list_capabilities");
    call("{capability: 1}").fails(2, "not JSON");
    let refused = call(r#"{"capability": "api.read", "method": "PUT", "path": "/"}"#).fails(1, "");
    assert_refused(&refused.json(), "not_allowed", "GET /**");
    let impatient = call(r#"{"capability": "api.read", "path": "/", "wait_s": 0}"#).fails(1, "");
    assert_eq!(impatient.json()["waiting_for"], "grant");
    let write = r#"{"capability": "api.write", "method": "POST", "path": "/x"}"#;
    broker.attend(broker.command().args(["call", "http_request", write])).0.fails(5, "");
    broker.cli(&["lock"]).ok();
    assert_refused(&call(write).fails(4, "").json(), "locked", "postern unlock");
}

#[test]
fn a_command_is_described_by_its_parameters_and_call_prints_both_its_streams_whole() {
    let (sshd, broker) = (kit::Sshd::start(""), Broker::start());
    let rules = r#"[capabilities.count]
        effect = "read"
        command = ["sh", "-c", "seq $0; seq 2 $0 >&2; exit 3", "{last}"]
        params.last = { min = 1, max = 900000, default = 5 }"#;
    sshd.add_to(&broker, "box", rules);
    let listed = &broker.cli(&["call", "list_capabilities"]).ok().json()["capabilities"][0];
    assert_eq!(listed["params"], json!({"last": {"min": 1, "max": 900_000, "default": 5}}));
    let count = r#"{"capability": "box.count", "args": {"last": 800000}}"#;
    let output = broker.attend(broker.command().args(["call", "ssh_command", count])).0;
    let result = &output.ok().json()["result"];
    let lines = |first| String::from_iter((first..=800_000).map(|number| format!("{number}\n")));
    assert!(result["stdout"]["text"] == lines(1) && result["stderr"]["text"] == lines(2));
    assert_eq!(result["exit_code"], 3);
}
