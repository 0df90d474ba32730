//! Where a credential goes, and that nothing moves it.

use crate::{call, ends, granted, result};
use kit::{Broker, CANARY, Certificate, Response, Server, contains, json};
use std::{io, net::TcpStream, thread};

fn ok(_: &kit::Request) -> Response {
    Response::text("ok")
}

fn denying_admin(server: &Server) -> String {
    server
        .credential("api")
        .replace("allow = [\"GET /**\"]", "allow = [\"GET /**\"]\ndeny = [\"/admin/**\"]")
}

// P3
#[test]
fn a_path_is_sent_as_written_or_refused_and_check_agrees() {
    let server = Server::plain(ok);
    let (broker, mut agent) = granted(&denying_admin(&server));
    let allowed = ["/o/a%2Fb.gz?alt=media", "/@scope%2fpkg", "/ok?q=..", "/a%20b/"];
    let refused = [
        "/admin/x",
        "/%61dmin/x",
        "/ADMIN/x",
        "/admin;a/x",
        "/admin%2fx",
        "/ok/../admin/x",
        "/ok/%2e%2e/admin/x",
        "/ok/..%2fadmin/x",
        "/ok/%252e%252e/admin/x",
        "/ok\\..\\admin",
        "//admin/x",
        "/ok#x",
        "/a b",
    ];
    for path in allowed.iter().chain(&refused) {
        let (live, checked) =
            (agent.get("api.read", path), broker.cli(&["check", "api.read", "GET", path]));
        let expected = if allowed.contains(path) { ("completed", 0) } else { ("denied", 1) };
        assert_eq!((live["state"].as_str().unwrap(), checked.code), expected, "{path}: {live}");
    }
    assert_eq!(
        Vec::from_iter(server.requests().into_iter().map(|request| request.target)),
        allowed
    );
}

// P3
#[test]
fn no_path_or_header_names_another_server() {
    let (server, other) = (Server::plain(ok), Server::plain(ok));
    let (_broker, mut agent) =
        granted(&server.credential("api").replace("fields", "request_headers = [\"*\"]\nfields"));
    let there = format!("127.0.0.1:{}", other.port);
    for path in [
        format!("http://{there}/"),
        format!("@{there}/"),
        format!("//{there}/"),
        format!("/\\{there}/"),
    ] {
        assert_eq!(agent.get("api.read", &path)["state"], "denied", "{path}");
    }
    for name in [
        "Host",
        "authorization",
        "cookie",
        "x-forwarded-host",
        "X-HTTP-Method-Override",
        "transfer-encoding",
    ] {
        let envelope = agent.call(
            "http_request",
            json!({"capability": "api.read", "path": "/", "headers": {name: there}}),
        );
        ends(&envelope, "denied", "not_allowed", &name.to_lowercase());
    }
    assert_eq!((server.connections(), other.connections()), (0, 0));
}

// P3
#[test]
fn a_redirect_is_followed_only_on_the_same_origin_and_within_the_rules() {
    let other = Server::plain(ok);
    let elsewhere = format!("{}/a/", other.origin());
    let server = Server::plain(move |request| match &*request.path {
        "/a" => Response::new(307, "").header("location", "/a/?page=2"),
        "/away" => Response::new(302, "").header("location", &elsewhere),
        "/up" => Response::new(302, "").header("location", "/admin/x"),
        "/loop" => Response::new(302, "").header("location", "loop"),
        _ => Response::text(&*request.target),
    });
    let (_broker, mut agent) = granted(&denying_admin(&server));
    assert_eq!(result(agent.get("api.read", "/a"))["text"], "/a/?page=2");
    let away = result(agent.get("api.read", "/away"));
    assert_eq!(away["headers"]["location"], format!("{}/a/", other.origin()));
    for path in ["/up", "/loop"] {
        assert_eq!(result(agent.get("api.read", path))["status"], 302);
    }
    assert_eq!((server.count("GET"), other.connections()), (2 + 1 + 1 + 6, 0));
    assert_eq!(
        result(agent.approved("http_request", call("api.write", "POST", "/a")))["status"],
        307
    );
    assert_eq!(server.count("POST"), 1);
}

// P3
#[test]
fn a_server_that_fails_verification_gets_no_request() {
    let (server, misnamed) =
        (Server::tls(ok), Server::new(Some(Certificate::new(&["other.test"])), ok));
    let stranger = Certificate::loopback();
    let broker = Broker::start();
    let mut agent = broker.agent();
    for (name, rules, cause) in [
        ("system", server.credential("system").replace("ca_file", "# ca_file"), "ca_file"),
        (
            "wrong",
            server.credential("wrong").replace(server.ca_file(), &stranger.ca_file),
            "certificate",
        ),
        ("name", misnamed.credential("name"), "not valid for this name"),
    ] {
        broker.add(&rules, CANARY);
        let write = agent.approved("http_request", call(&format!("{name}.write"), "POST", "/x"));
        ends(&write, "failed", "tls_error", cause);
    }
    assert!(
        server.connections() >= 2 && server.requests().is_empty() && misnamed.requests().is_empty()
    );
}

// P3
#[test]
fn the_brokers_environment_names_no_proxy_and_no_ca() {
    let (server, proxy) = (Server::tls(ok), Server::plain(ok));
    let mut broker = Broker::new();
    broker.init();
    let mut serve = broker.command();
    let variables = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"].map(|name| (name, proxy.origin()));
    broker.serve_with(serve.arg("serve").envs(variables).env("SSL_CERT_FILE", server.ca_file()));
    broker.unlock();
    broker.add(&server.credential("sealed"), CANARY);
    broker.add(&server.credential("system").replace("ca_file", "# ca_file"), CANARY);
    let mut agent = broker.agent();
    result(agent.approved("http_request", call("sealed.read", "GET", "/")));
    ends(
        &agent.approved("http_request", call("system.read", "GET", "/")),
        "failed",
        "tls_error",
        "CA",
    );
    assert_eq!((server.count("GET"), proxy.connections()), (1, 0));
}

// P3
#[test]
fn a_sealed_proxy_carries_the_connection_and_never_sees_the_secret() {
    let server = Server::tls(ok);
    let port = server.port;
    let proxy = Server::plain(move |_| {
        Response::raw(move |wire| {
            let (mut up, mut client) =
                (TcpStream::connect(("127.0.0.1", port))?, wire.tcp.try_clone()?);
            let mut down = up.try_clone()?;
            wire.send("HTTP/1.1 200 OK\r\n\r\n")?;
            thread::spawn(move || io::copy(&mut client, &mut up));
            io::copy(&mut down, &mut wire.tcp).map(drop)
        })
    });
    let rules = |name| {
        server.credential(name).replace("auth =", &format!("proxy = {:?}\nauth =", proxy.origin()))
    };
    let (broker, mut agent) = granted(&rules("api"));
    assert_eq!(result(agent.get("api.read", "/x"))["text"], "ok");
    let connect = proxy.wait_for("CONNECT");
    assert!(connect.target == format!("localhost:{port}") && !contains(&connect.raw, CANARY));
    broker.add(&rules("bare").replace("ca_file", "# ca_file"), CANARY);
    ends(
        &agent.approved("http_request", call("bare.read", "GET", "/x")),
        "failed",
        "tls_error",
        "ca_file",
    );
}

#[test]
fn a_graphql_read_takes_pure_queries_only() {
    let server = Server::plain(ok);
    let graphql = "[capabilities.query]\neffect = \"read\"\nallow = [\"POST /graphql\"]\ngraphql = \"query\"\nfields = \"all\"";
    let (_broker, mut agent) = granted(&(server.credential("api") + graphql));
    for (body, state) in [
        (json!({"query": "# mutation\nquery A { mutation }"}), "completed"),
        (json!({"query": "# query\nmutation { drop }"}), "denied"),
        (json!([{"query": "{ a }"}, {"query": "mutation { drop }"}]), "denied"),
        (json!({"query": "query A { a } mutation B { drop }", "operationName": "A"}), "denied"),
    ] {
        let request =
            json!({"capability": "api.query", "method": "POST", "path": "/graphql", "json": body});
        assert_eq!(agent.call("http_request", request)["state"], state, "{body}");
    }
    assert_eq!(server.requests().len(), 1);
}
