//! A write's state is true, whatever stands between it and the server.

use crate::{CURL, call, ends, granted, in_run, result, with_keys};
use kit::{Broker, CANARY, Response, Server, eventually, json};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use std::{io, thread, time::Duration};

// P19
#[test]
fn a_gateways_word_that_it_got_no_answer_is_no_answer() {
    let server = Server::plain(|request| {
        Response::text("gateway").status(request.path[1..4].parse().unwrap())
    });
    let (broker, mut agent) = granted(&server.credential("api"));
    for (status, state) in [
        (502, "indeterminate"),
        (504, "indeterminate"),
        (524, "indeterminate"),
        (500, "completed"),
        (503, "completed"),
    ] {
        let write =
            agent.approved("http_request", call("api.write", "POST", &format!("/{status}")));
        assert!(write["state"] == state && write["result"]["status"] == status, "{write}");
    }
    assert_eq!(result(agent.get("api.read", "/502"))["status"], 502);

    let shell = broker.shell(&["api"]);
    let post = format!("{CURL} -i --retry 2 -d a $POSTERN_URL/api/504/pay");
    let answer = shell.attended(&post).0.stdout;
    assert!(answer.starts_with("HTTP/1.1 403") && answer.contains("indeterminate"), "{answer}");
    assert!(shell.attended(&post).0.stdout.contains("unsettled_write"));
    assert_eq!(server.count("POST"), 6);
    let through_run =
        |line: &kit::Value| line["action"] == "POST /504/pay" && line["status"] == 504;
    assert!(broker.journal().iter().any(through_run));
}

/// Takes one connection, says so, and carries it to `port` once it is told to.
fn slow_link(port: u16) -> (u16, mpsc::Receiver<()>, mpsc::Sender<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let ((connected, has_connected), (go, wait)) = (mpsc::channel(), mpsc::channel());
    let own = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        let (mut near, _) = listener.accept().unwrap();
        connected.send(()).unwrap();
        wait.recv().ok()?;
        let mut far = TcpStream::connect(("127.0.0.1", port)).ok()?;
        let (mut near_copy, mut far_copy) = (near.try_clone().unwrap(), far.try_clone().unwrap());
        thread::spawn(move || io::copy(&mut far_copy, &mut near_copy));
        io::copy(&mut near, &mut far).ok()
    });
    (own, has_connected, go)
}

/// The journal's last word on the write.
fn state_of_write(broker: &Broker) -> kit::Value {
    let ended = |line: &kit::Value| line["event"] == "ended" && line["capability"] == "api.write";
    kit::wait_for("the write's end", || broker.journal().into_iter().find(ended))["state"].take()
}

// P18
#[test]
fn a_write_that_waits_for_tls_or_a_token_is_not_sent_once_its_authority_has_ended() {
    for (waits_for_token, ending) in
        [(false, "lock"), (false, "eof"), (false, "expiry"), (true, "eof"), (true, "expiry")]
    {
        let server = Server::tls(|_| Response::json(json!({"access_token": "a-minted-token"})));
        let (port, connected, go) = slow_link(server.port);
        let slow = format!("https://localhost:{port}");
        let rules = with_keys(
            &server,
            "write",
            if ending == "expiry" { "approval_ttl = '4s'" } else { "" },
        );
        let oauth = format!("kind = 'oauth2', client_id = 'a', token_url = '{slow}/token'");
        let rules = if waits_for_token {
            rules.replace("kind = \"bearer\"", &oauth)
        } else {
            rules.replace(&server.origin(), &slow)
        };
        let (broker, mut agent) = granted(&rules);
        let write = agent.call("http_request", call("api.write", "POST", "/pay"));
        agent.start("execute", json!({"operation_id": write["operation_id"]}));
        agent.approve(&write);
        connected.recv_timeout(kit::PATIENCE).unwrap();
        let mut locking = None;
        match ending {
            "lock" => locking = Some(kit::Process::spawn(broker.command().arg("lock"))),
            "eof" => agent.close(),
            _ => thread::sleep(Duration::from_secs(4)),
        }
        let grant_ended = || broker.journal().iter().any(|line| line["event"] == "grant_ended");
        eventually("the grant's end", || ending == "expiry" || grant_ended());
        go.send(()).unwrap();
        assert_eq!(
            state_of_write(&broker),
            if ending == "expiry" { "denied" } else { "cancelled" },
            "{ending}"
        );
        locking.map(|mut lock| lock.wait());
        assert!(server.requests().iter().all(|seen| seen.path != "/pay"), "{ending}");
    }
}

// P19
#[test]
fn a_route_that_became_a_write_is_not_taken_for_a_read_when_the_front_dies() {
    let server = Server::plain(|request| {
        if request.body == b"write" { Response::stall() } else { Response::text("ok") }
    });
    let (broker, shell) =
        in_run(&server.credential("api").replace("\"GET /**\"", "'GET /**', 'POST /x'"));
    shell.sh(&format!("{CURL} -f -d read $POSTERN_URL/api/x")).ok();
    broker.signed(&["add", "--replace", &broker.file("new.toml", server.credential("api"))]).ok();
    let job = shell.start(&format!("{CURL} -i -d write $POSTERN_URL/api/x"));
    eventually("the write", || {
        broker.pending().iter().for_each(|card| broker.approve(card));
        server.count("POST") == 2
    });
    kit::kill(broker.pid_of("front"));
    let answer = job.finish().stdout;
    assert!(answer.starts_with("HTTP/1.1 403") && answer.contains("indeterminate"), "{answer}");
}

// P19
#[test]
fn a_write_whose_answer_came_while_all_roles_were_stopped_is_completed() {
    let (answer, wait) = mpsc::channel::<()>();
    let wait = Mutex::new(wait);
    let server = Server::tls(move |_| {
        wait.lock().unwrap().recv().map_or(Response::hang_up(), |()| Response::text("done"))
    });
    let (mut broker, mut agent) = granted(&with_keys(&server, "write", "timeout = '3s'"));
    let write = agent.call("http_request", call("api.write", "POST", "/pay"));
    agent.approve(&write);
    let roles = kit::family(broker.supervisor().pid());
    let executing = agent.start("execute", json!({"operation_id": write["operation_id"]}));
    server.wait_for("POST");
    let signal_all = |signal| {
        roles.iter().for_each(|pid| kill(Pid::from_raw(*pid as i32), signal).unwrap_or(()))
    };
    signal_all(Signal::SIGSTOP);
    answer.send(()).unwrap();
    thread::sleep(Duration::from_secs(5));
    signal_all(Signal::SIGCONT);
    assert_eq!(result(agent.finish(executing))["text"], "done");
}

// P18
#[test]
fn a_revision_that_reads_like_one_of_ours_is_still_the_servers_value() {
    let hash = format!("hmac:{}", "0".repeat(64));
    let server = Server::plain(|request| Response::json(json!({"version": request.path[1..]})));
    let (_broker, mut agent) =
        granted(&with_keys(&server, "write", "revision = '/version'\nif_match = true"));
    for value in ["absent", "hmac:x", &hash] {
        let mut write = call("api.write", "PUT", &format!("/{value}"));
        write["if_revision"] =
            result(agent.get("api.read", &format!("/{value}")))["revision"].take();
        result(agent.approved("http_request", write));
        let seen = server.requests().into_iter().rfind(|seen| seen.method == "PUT").unwrap();
        assert_eq!(
            (seen.header("if-match"), seen.header("if-none-match")),
            (Some(&*format!("\"{value}\"")), None)
        );
    }
}

// P18
#[test]
fn a_revision_can_ignore_what_differs_in_every_answer_and_a_403_can_mean_absent() {
    static EDITS: AtomicU32 = AtomicU32::new(0);
    static READS: AtomicU32 = AtomicU32::new(0);
    let server = Server::plain(|request| match (&*request.method, &*request.path) {
        ("GET", "/new") => Response::new(403, ""),
        _ => Response::json(
            json!({"text": EDITS.load(SeqCst), "request_id": READS.fetch_add(1, SeqCst), "url": format!("/a?X-Amz-Date={READS:?}&b")}),
        ),
    });
    let keys = "revision = { ignore = ['request_id'] }\nabsent_status = [403]\nif_match = true";
    let (_broker, mut agent) = granted(&with_keys(&server, "write", keys));
    result(agent.approved("http_request", call("api.write", "PATCH", "/page")));
    let write = agent.call("http_request", call("api.write", "PATCH", "/page"));
    agent.approve(&write);
    EDITS.fetch_add(1, SeqCst);
    ends(&agent.execute(&write), "failed", "stale_revision", "changed");
    result(agent.approved("http_request", call("api.write", "PUT", "/new")));
    assert_eq!(
        (server.count("PATCH"), server.wait_for("PUT").header("if-none-match")),
        (1, Some("*"))
    );
}

#[test]
fn a_post_is_read_back_by_its_location_or_not_at_all() {
    let server =
        Server::plain(|request| match (&*request.method, request.target.split_once('?')) {
            ("POST", Some((_, location))) => Response::new(201, "").header("location", location),
            _ => Response::json(json!({"path": request.path})),
        });
    let broker = Broker::start();
    broker.add(&with_keys(&server, "read", "deny = ['/private/**']"), CANARY);
    let mut agent = broker.agent();
    let mut read_back =
        |path| agent.approved("http_request", call("api.write", "POST", path))["read_back"].take();
    assert_eq!(read_back("/items?/items/7")["json"]["path"], "/items/7");
    for path in
        ["/items", "/items?/items", "/items?/private/7", "/items?http://127.0.0.1:1/items/7"]
    {
        assert!(read_back(path).is_null(), "{path}");
    }
    assert_eq!(server.count("GET"), 1);
}

// P18
#[test]
fn a_writes_object_is_read_in_the_account_that_the_write_names() {
    let server =
        Server::plain(|request| Response::text(request.header("x-account").unwrap_or("ours")));
    let rules = with_keys(&server, "write", "request_headers = ['x-*']")
        .replace("effect = \"read\"", "effect = 'read'\nrequest_headers = ['x-account']");
    let (_broker, mut agent) = granted(&rules);
    let mut write = call("api.write", "DELETE", "/x");
    write["headers"] = json!({"x-account": "theirs", "x-force": "1", "if-match": "*"});
    assert_eq!(agent.approved("http_request", write)["read_back"]["text"], "theirs");
    let reads = Vec::from_iter(server.requests().into_iter().filter(|seen| seen.method == "GET"));
    let as_meant = |seen: &kit::Request| {
        ["x-account", "x-force", "if-match"].map(|name| seen.header(name))
            == [Some("theirs"), None, None]
    };
    assert!(reads.len() == 3 && reads.iter().all(as_meant), "{reads:?}");
}

// P18
#[test]
fn a_write_does_not_queue_behind_other_streams_of_http_2() {
    let nginx = kit::Nginx::start(
        "http2_max_concurrent_streams 1; location /slow { limit_rate 2k; } location /pay { return 200; }",
    );
    nginx.file("slow", vec![b' '; 1 << 20]);
    let (_broker, mut agent) = granted(
        &nginx.credential("api").replace("effect = \"read\"", "effect = 'read'\ntimeout = '1h'"),
    );
    result(agent.get("api.read", "/pay"));
    let mut slow = call("api.read", "GET", "/slow");
    slow["wait_s"] = json!(1);
    assert_eq!(agent.call("http_request", slow)["state"], "executing");
    result(agent.approved("http_request", call("api.write", "POST", "/pay")));
}

#[test]
fn an_object_that_cannot_be_decoded_is_still_bound_by_its_etag() {
    let server = Server::plain(|_| {
        Response::text("?").header("content-encoding", "compress").header("etag", "\"1\"")
    });
    let (_broker, mut agent) = granted(&with_keys(&server, "write", "if_match = true"));
    result(agent.approved("http_request", call("api.write", "DELETE", "/x")));
    assert_eq!(server.wait_for("DELETE").header("if-match"), Some("\"1\""));
}
