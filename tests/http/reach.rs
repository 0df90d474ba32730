//! What works with curl works here, or the message names the true cause.

use crate::{CURL, call, ends, granted, in_run, reader, result, with_keys};
use base64::prelude::{BASE64_STANDARD, Engine};
use kit::{Broker, CANARY, Certificate, MARKER, Response, Server, contains, json};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::{fs, io, thread};

const SELF_SIGNED: &str =
    "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj";

fn serving(certificate: Certificate) -> Server {
    Server::new(Some(certificate), |_| Response::text("ok"))
}

// P3
#[test]
fn a_self_signed_certificate_is_a_pin_for_its_own_name_and_dates() {
    let broker = Broker::start();
    let mut agent = broker.agent();
    let mut read = |name: &str, rules: String| {
        broker.add(&rules.replace("\"api\"", &format!("{name:?}")), CANARY);
        agent.approved("http_request", call(&format!("{name}.read"), "GET", "/"))
    };
    let made = |rest: &str| serving(Certificate::made_by(&format!("{SELF_SIGNED} {rest}")));
    let (by_name, by_subject) =
        (made("/CN=a -addext subjectAltName=DNS:localhost"), made("/CN=localhost"));
    assert_eq!(result(read("san", by_name.credential("api")))["text"], "ok");
    assert_eq!(result(read("cn", by_subject.credential("api")))["text"], "ok");

    let (other_name, other_key) = (made("/CN=localhost.invalid"), made("/CN=localhost"));
    let expired = made(
        "/CN=localhost; openssl x509 -in cert.pem -signkey key.pem -days -1 -out old.pem; mv old.pem cert.pem",
    );
    ends(&read("name", other_name.credential("api")), "failed", "tls_error", "this name");
    ends(&read("dates", expired.credential("api")), "failed", "tls_error", "has expired");
    let pinned_elsewhere =
        other_key.credential("api").replace(other_key.ca_file(), by_subject.ca_file());
    ends(&read("key", pinned_elsewhere), "failed", "tls_error", "self-signed");
    assert!([other_name, other_key, expired].iter().all(|server| server.requests().is_empty()));
}

#[test]
fn a_body_that_ends_with_its_connection_is_whole_unless_it_shows_a_cut() {
    // The kit closes without TLS's goodbye.
    let server = Server::tls(|request| {
        let body = r#"{"id": 7, "a": ["\"}"]}"#;
        let (kind, body) = match &*request.path {
            "/cut" => ("application/json", &body[..body.len() - 1]),
            "/text" => ("text/plain", "{ text"),
            _ => ("application/json", body),
        };
        Response::raw(move |wire| {
            wire.send(format!(
                "HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\nconnection: close\r\n\r\n{body}"
            ))
        })
    });
    let (broker, mut agent) =
        granted(&(server.credential("api") + &reader("lean", "fields = ['id']")));
    let whole = result(agent.get("api.read", "/"));
    assert!(whole["json"]["id"] == 7 && whole["truncated"].is_null(), "{whole}");
    assert_eq!(result(agent.get("api.lean", "/"))["json"], json!({"id": 7}));
    assert!(result(agent.get("api.read", "/text"))["truncated"].is_null());
    assert_eq!(result(agent.get("api.read", "/cut"))["truncated"], true);
    let shell = broker.shell(&["api"]);
    assert_eq!(shell.sh(&format!("{CURL} $POSTERN_URL/api/")).ok().json()["id"], 7);
    assert_ne!(shell.sh(&format!("{CURL} $POSTERN_URL/api/cut")).code, 0);
}

#[test]
fn a_compressed_body_that_ends_with_its_connection_shows_its_own_cut() {
    let server = Server::tls(|request| {
        let mut body = crate::compressed("gzip", b"a,b\n");
        body.truncate(body.len() - request.path[1..].parse::<usize>().unwrap());
        let head = "HTTP/1.1 200 OK\r\ncontent-type: text/csv\r\ncontent-encoding: gzip\r\n\r\n";
        Response::raw(move |wire| wire.send([head.as_bytes(), &body].concat()))
    });
    let (_broker, mut agent) = granted(&server.credential("api"));
    assert_eq!(result(agent.get("api.read", "/0"))["text"], "a,b\n");
    ends(&agent.get("api.read", "/9"), "failed", "bad_response", "cut short");
}

#[test]
fn many_headers_are_an_answer_and_too_many_are_named_as_the_cause() {
    let server = Server::plain(|request| {
        (0..request.path[1..].parse().unwrap()).fold(Response::text("ok"), |answer, index: u32| {
            answer.header(&format!("x-{index}"), 1)
        })
    });
    let (_broker, mut agent) = granted(&server.credential("api"));
    assert_eq!(result(agent.get("api.read", "/101"))["text"], "ok");
    ends(&agent.get("api.read", "/1001"), "failed", "bad_response", "more than 1000 headers");
}

// P1
#[test]
fn a_proxy_gets_its_sealed_login_which_never_comes_back() {
    const PASSWORD: &str = "proxy p@ss:word-91";
    let login = format!("Basic {}", BASE64_STANDARD.encode(format!("ann@corp:{PASSWORD}")));
    let echo = format!("{PASSWORD} {login}");
    let server = Server::tls(move |_| Response::text(&*echo));
    let port = server.port;
    let proxy = Server::plain(move |request| match request.header("proxy-authorization") {
        Some(given) if given == login => Response::raw(move |wire| {
            wire.send("HTTP/1.1 200 OK\r\n\r\n")?;
            let mut far = TcpStream::connect(("127.0.0.1", port))?;
            let (mut near_copy, mut far_copy) = (wire.tcp.try_clone()?, far.try_clone()?);
            thread::spawn(move || io::copy(&mut far_copy, &mut near_copy));
            io::copy(&mut wire.tcp, &mut far).map(drop)
        }),
        _ => Response::new(407, ""),
    });
    let mut broker = Broker::start();
    let through = |user: &str| {
        server
            .credential("api")
            .replace("[http]", &format!("[http]\nproxy = 'http://{user}@127.0.0.1:{}'", proxy.port))
    };
    broker.try_add(&through("ann:hunter2"), CANARY).fails(1, "--proxy-secret-file");
    broker.try_add(&through("ann%40corp"), CANARY).fails(1, "--proxy-secret-file");
    let [rules, secret, wrong, right] =
        [("a.toml", &*through("ann%40corp")), ("s", CANARY), ("w", "wrong"), ("r", PASSWORD)]
            .map(|(name, content)| broker.file(name, content));
    broker.signed(&["add", &rules, "--secret-file", &secret, "--proxy-secret-file", &wrong]).ok();
    let read =
        |broker: &Broker| broker.agent().approved("http_request", call("api.read", "GET", "/"));
    ends(&read(&broker), "failed", "auth_failed", "proxy");

    broker.signed(&["rotate", "api", "--proxy-secret-file", &right]).ok();
    broker.signed(&["add", "--replace", &rules]).ok();
    broker.restart();
    assert_eq!(result(read(&broker))["text"], format!("{MARKER} Basic {MARKER}"));
    let seen = server.wait_for("GET");
    assert_eq!(
        (seen.header("authorization"), seen.header("proxy-authorization")),
        (Some(&*format!("Bearer {CANARY}")), None)
    );
    assert!(!contains(fs::read(broker.home().join("vault/secrets")).unwrap(), PASSWORD));
    assert!(!contains(broker.cli(&["show", "api"]).stdout, PASSWORD));
}

#[test]
fn a_token_request_carries_the_owners_params() {
    let server = Server::plain(|_| Response::json(json!({"access_token": "a-minted-token"})));
    let auth = format!(
        "kind = 'oauth2', client_id = 'a', token_url = '{}/token', params = {{ audience = 'https://a/b c' }}",
        server.origin()
    );
    let rules = server.credential("api").replace("kind = \"bearer\"", &auth);
    let (broker, mut agent) = granted(&rules);
    result(agent.get("api.read", "/"));
    assert_eq!(
        server.wait_for("POST").text(),
        "grant_type=client_credentials&audience=https%3A%2F%2Fa%2Fb+c"
    );
    broker.try_add(&rules.replace("audience", "client_secret"), CANARY).fails(1, "`auth.params`");
}

// P2
#[test]
fn a_secret_can_stand_in_the_path() {
    const TOKEN: &str = "110201543:AAHdq/TcvCH1vGWJxfSeofSAs0K5PALDsaw";
    let server = Server::plain(|request| match request.path.strip_suffix("/old") {
        Some(start) => Response::new(302, "").header("location", format!("{start}/getMe")),
        None => Response::text(&*request.target),
    });
    let rules = server
        .credential("api")
        .replace("kind = \"bearer\"", "kind = 'path', format = '/bot{secret}'");
    let broker = Broker::start();
    broker.add(&rules.replace("\"GET /**\"", "'GET /getMe', 'GET /old'"), TOKEN);
    let moved = broker.agent().approved("http_request", call("api.read", "GET", "/old"));
    assert_eq!(result(moved)["text"], format!("/bot{MARKER}/getMe"));
    let answer =
        broker.shell(&["api"]).sh("curl -sS $POSTERN_URL/api/bot$POSTERN_TOKEN/getMe?a=1").stdout;
    assert_eq!(answer, format!("/bot{MARKER}/getMe?a=1"));
    let astray =
        broker.shell(&["api"]).sh("curl -sS $POSTERN_URL/api/a/$POSTERN_TOKEN/getMe").json();
    ends(&astray, "denied", "invalid_request", "in the path");
    assert_eq!(server.requests()[2].target, format!("/bot{}/getMe?a=1", TOKEN.replace('/', "%2F")));
    assert!(!contains(json!(broker.journal()).to_string(), "AAHdq"));
}

#[test]
fn frozen_connections_cost_one_failure() {
    let (together, frozen) = (Barrier::new(6), Arc::new(AtomicUsize::new(0)));
    let theirs = frozen.clone();
    let server = Server::plain(move |request| {
        if request.path == "/together" {
            together.wait();
        }
        if request.connection < theirs.load(SeqCst) {
            Response::stall()
        } else {
            Response::text("ok")
        }
    });
    let (_broker, shell) = in_run(&with_keys(&server, "read", "timeout = '5s'"));
    shell
        .sh(&format!("for _ in 1 2 3 4 5 6; do {CURL} -f $POSTERN_URL/api/together & done; wait"))
        .ok();
    frozen.store(6, SeqCst);
    let get = || shell.sh(&format!("{CURL} $POSTERN_URL/api/x")).stdout;
    assert!(get().contains("timeout"));
    assert_eq!([get(), get(), get()], ["ok"; 3]);
}
