//! Each limit of size or number, at its edge and past it. On Linux every process has a memory cap.
#![cfg(test)]

use kit::direct::introduce;
use kit::{Agent, Broker, CANARY, Response, Server, Value, contains, eventually, json};
use protocol::messages::agent::{Answer, Ask, Call, Reply, Sequence, Welcome};
use protocol::refusal::Code;
use protocol::request::{HttpRequest, Method, Request};
use protocol::{KIB, MIB};
use std::{iter, process::Command, time::Duration};

const MORE: &str = "
[capabilities.upload]
effect = 'read'
allow = ['POST /up']
fields = 'all'

[capabilities.lean]
effect = 'read'
allow = ['GET /**']
fields = ['id']
";

/// `postern`, with 512 MiB for it and for each process that it starts.
fn capped(broker: &Broker) -> Command {
    let cap = if cfg!(target_os = "linux") { "ulimit -d 524288" } else { "true" };
    let mut command = broker.program("sh");
    command.args(["-c", &format!(r#"{cap} && exec "$POSTERN" "$@""#), "sh"]);
    command
}

fn start(server: &Server) -> Broker {
    let mut broker = Broker::new();
    broker.init();
    broker.serve_with(capped(&broker).arg("serve"));
    broker.unlock();
    broker.add(&(server.credential("api") + MORE), CANARY);
    broker
}

fn agent(broker: &Broker) -> Agent {
    let mut agent = Agent::spawn(broker, capped(broker).arg("mcp"));
    agent.initialize();
    agent
}

fn granted(broker: &Broker) -> Agent {
    let mut agent = agent(broker);
    agent.grant("api");
    agent
}

/// Answers with the length of the body.
fn measuring() -> Server {
    Server::plain(|request| Response::text(request.body.len().to_string()))
}

#[test]
fn a_line_a_body_a_depth_and_a_path_end_at_their_limits_and_the_session_lives_on() {
    let server = measuring();
    let broker = start(&server);
    let mut agent = granted(&broker);
    // The ID comes last, as the TypeScript SDK writes it.
    let line = |arguments: String| {
        format!(
            r#"{{"method":"tools/call","params":{{"name":"http_request","arguments":{{{arguments}}}}},"jsonrpc":"2.0","id":900}}"#
        )
    };
    let upload = |body: String| {
        line(format!(r#""capability":"api.upload","method":"POST","path":"/up",{body}"#))
    };
    let body = |length| upload(format!(r#""text":"{}""#, "x".repeat(length)));
    let padded = |length: usize| {
        body(1).replace(r#""text""#, &format!(r#"{}"text""#, " ".repeat(length - body(1).len())))
    };
    let nested = |depth| upload(format!(r#""json":{}{}"#, "[".repeat(depth), "]".repeat(depth)));
    let path = |length: usize| {
        line(format!(r#""capability":"api.read","path":"/{}""#, "x".repeat(length - 1)))
    };
    let mut answer = |line: String| {
        agent.send(line);
        agent.finish(900)
    };
    let edges: [(&dyn Fn(usize) -> String, usize); _] =
        [(&padded, 16 * MIB), (&body, 8 * MIB), (&nested, 128), (&path, 8 * KIB)];
    for (sized, limit) in edges {
        assert_eq!(answer(sized(limit + 1))["error"]["code"], "too_large", "{limit}");
        assert_eq!(answer(sized(limit))["state"], "completed", "{limit}");
    }
    let misleading = format!(r#""json":{{"id":1,"s":"{}"}}"#, r#"\"}"#.repeat(7 * MIB));
    for far_past in [nested(200_000), upload(misleading)] {
        assert_eq!(answer(far_past)["error"]["code"], "too_large");
    }
    assert_eq!(server.requests().len(), 4);
}

#[test]
fn a_body_under_run_may_be_64_mib_and_no_more_however_it_is_framed() {
    let server = measuring();
    let broker = start(&server);
    let shell = broker.shell_by(&mut capped(&broker), &["api"]);
    let post = |length: usize, filter: &str, header: &str| {
        let script = format!(
            "head -c {length} /dev/zero | {filter} | curl -sSi -H \"Authorization: Bearer $POSTERN_TOKEN\" \
             -H 'Content-Type: a/b' -H '{header}' --data-binary @- $POSTERN_URL/api/up"
        );
        shell.sh(&script).stdout
    };
    for (filter, header) in [
        ("cat", "Accept: a/b"),
        ("cat", "Transfer-Encoding: chunked"),
        ("gzip -1", "Content-Encoding: gzip"),
    ] {
        let answer = post(64 * MIB + 1, filter, header);
        assert!(
            answer.contains("HTTP/1.1 403") && answer.contains("postern-error: too_large"),
            "{answer}"
        );
        // The front would refuse it too, with an operation, but not before the run had held all of it.
        // A compressed one stays small in the run, and only the front decodes it.
        assert_eq!(answer.contains("op_"), filter != "cat", "{answer}");
    }
    assert!(post(64 * MIB, "cat", "Accept: a/b").ends_with(&(64 * MIB).to_string()));
}

#[test]
fn the_front_itself_refuses_a_streamed_body_past_64_mib() {
    let server = measuring();
    let broker = start(&server);
    let (mut link, Welcome::Session(session, nonce)) = introduce(&broker).unwrap() else {
        panic!()
    };
    let mut request = HttpRequest::new(Method::Post, "/up");
    request.headers.push(("content-type".into(), "a/b".into()));
    request.body = vec![0; 64 * MIB + 1].into();
    link.send(&Ask { session, nonce, sequence: Sequence(1), call: Call::List(None) }).unwrap();
    let Reply(_, Answer::Catalog { credentials, .. }) = link.receive().unwrap() else { panic!() };
    let call =
        Call::Stream("api".parse().unwrap(), Request::Http(request), Some(credentials[0].version));
    link.send(&Ask { session, nonce, sequence: Sequence(2), call }).unwrap();
    let Reply(_, Answer::Operation(refused)) = link.receive().unwrap() else { panic!() };
    assert_eq!(refused.error.unwrap().code, Code::TooLarge);
}

#[test]
fn an_answer_is_cut_one_byte_past_64_mib_and_a_page_at_4() {
    let server = Server::plain(|request| match &*request.path {
        "/at" => Response::text(vec![b'-'; 64 * MIB]),
        "/sized" => Response::text(vec![b'-'; 64 * MIB + 1]),
        _ => Response::text("")
            .drip(iter::repeat_n(vec![b'-'; MIB], 64).chain([vec![b'-']]), Duration::ZERO),
    });
    let broker = start(&server);
    let mut agent = granted(&broker);
    for (path, page, cut) in [
        ("/at", 4 * MIB, Value::Null),
        ("/sized", 4 * MIB + 1, json!(true)),
        ("/chunked", 1, json!(true)),
    ] {
        let read = json!({"capability": "api.read", "path": path, "max_bytes": page});
        let envelope = agent.call("http_request", read);
        let (answer, id) = (&envelope["result"], &envelope["operation_id"]);
        assert_eq!(envelope["state"], "completed", "{path}");
        assert_eq!((&answer["bytes"], &answer["truncated"]), (&json!(64 * MIB), &cut), "{path}");
        assert_eq!(answer["next_offset"], page.min(4 * MIB));
        let line = broker.journal().into_iter().rfind(|line| line["operation_id"] == *id);
        assert_eq!(line.unwrap()["truncated"], cut, "{path}");
    }
}

#[test]
fn an_endless_bomb_is_cut_at_64_mib() {
    let scratch = kit::Scratch::new();
    let plain = scratch.file("member", vec![b'-'; MIB]);
    kit::run(kit::command("gzip").arg(&plain)).ok();
    let member = std::fs::read(plain + ".gz").unwrap();
    let server = Server::plain(move |_| {
        let endless = iter::repeat(member.clone());
        Response::text("").header("content-encoding", "gzip").drip(endless, Duration::ZERO)
    });
    let broker = start(&server);
    let mut agent = granted(&broker);
    for (capability, bytes) in [("api.read", 64 * MIB), ("api.lean", 0)] {
        let envelope = agent.get(capability, "/bomb");
        let answer = &envelope["result"];
        assert_eq!(envelope["state"], "completed", "{}", envelope["error"]);
        assert_eq!((&answer["bytes"], &answer["truncated"]), (&json!(bytes), &json!(true)));
        assert!(contains(answer["note"].to_string(), "64 MiB"), "{}", answer["note"]);
    }
}

#[test]
fn open_operations_and_cards_stop_at_their_limits_and_the_session_lives_on() {
    let server = measuring();
    let broker = start(&server);
    let read = || json!({"capability": "api.read", "path": "/a", "wait_s": 0});
    let write = || json!({"capability": "api.write", "method": "POST", "path": "/items"});
    let mut agent = agent(&broker);
    assert!((0..256).all(|_| agent.call("http_request", read())["state"] == "queued"));
    assert_eq!(agent.call("http_request", read())["error"]["code"], "rate_limited");

    let mut agent = granted(&broker);
    assert!((0..64).all(|_| agent.call("http_request", write())["waiting_for"] == "approval"));
    assert_eq!(agent.call("http_request", write())["error"]["code"], "rate_limited");
    assert_eq!(agent.call("http_request", read())["state"], "completed");
}

#[test]
fn the_257th_session_is_refused_until_one_ends() {
    let broker = start(&measuring());
    let mut open = Vec::from_iter((0..256).map(|_| introduce(&broker).unwrap()));
    let welcome = || introduce(&broker).unwrap().1;
    assert!(matches!(welcome(), Welcome::Refused(refusal) if refusal.code == Code::RateLimited));
    assert_eq!(broker.sessions().len(), 256);
    open.pop();
    eventually("room for a session", || matches!(welcome(), Welcome::Session(..)));
}
