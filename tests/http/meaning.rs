//! A request is sent as it was meant, or refused, and no more of an answer leaves than is listed.

use crate::{CURL, call, compressed, ends, granted, in_run, result, with_keys};
use kit::{Response, Server, json};

fn ok() -> Server {
    Server::plain(|_| Response::json(json!({"ok": true})))
}

// P28
#[test]
fn a_header_is_sent_or_refused_by_name_unless_it_means_nothing() {
    let server = ok();
    let keys = "request_headers = ['x-tenant']\ndrop_headers = ['x-sdk-*', 'x-http-*']";
    let (_broker, shell) = in_run(&with_keys(&server, "read", keys).replace("POST /**", "/**"));
    let with = |headers: &str| shell.sh(&format!("{CURL} {headers} $POSTERN_URL/api/x")).json();
    for (name, header) in [
        ("x-dry-run", "-H 'X-Dry-Run: 1' -H 'Stripe-Account: a'"),
        ("stripe-account", "-H 'X-Dry-Run: 1' -H 'Stripe-Account: a'"),
        ("range", "-r 0-1"),
        ("cookie", "-b a=b"),
        ("x-http-method-override", "-H 'X-HTTP-Method-Override: DELETE'"),
        ("x-tenant", r#"-H "$(printf 'X-Tenant: \377')""#),
    ] {
        let refused = with(header);
        assert!(
            refused["state"] == "denied" && refused["error"]["message"].to_string().contains(name),
            "{refused}"
        );
    }
    assert!(with("-H 'X-A: 1'").to_string().contains("api.read does not take"));
    assert!(server.requests().is_empty());

    let date = "Sat, 02 Jan 2027 10:00:00 GMT";
    with(&format!(
        "-H 'X-Tenant: a' -H 'If-Unmodified-Since: {date}' -H 'X-Sdk-Id: 1' -H 'X-Stainless-OS: a' -H 'traceparent: 0' --compressed --http2"
    ));
    let seen = server.wait_for("GET");
    assert_eq!(
        (seen.header("x-tenant"), seen.header("if-unmodified-since")),
        (Some("a"), Some(date))
    );
    assert_eq!(
        ["x-sdk-id", "x-stainless-os", "traceparent", "upgrade"].map(|name| seen.header(name)),
        [None; 4]
    );
}

// P28
#[test]
fn a_body_keeps_its_bytes_and_its_coding_and_the_rules_read_it_decoded() {
    let server = ok();
    let (broker, shell) = in_run(&with_keys(&server, "write", "revision = 'none'"));
    let put = |coding: &str, body: Vec<u8>| {
        broker.file("body", body);
        let headers =
            format!("-H 'Content-Encoding: {coding}' -H 'Content-Type: application/json'");
        shell
            .attended(&format!(
                "{CURL} -X PUT {headers} --data-binary @body $POSTERN_URL/api/{coding}"
            ))
            .0
            .json()
    };
    for coding in ["gzip", "deflate", "br", "zstd"] {
        let body = compressed(coding, br#"{"a": 1}"#);
        assert_eq!(put(coding, body.clone())["ok"], true);
        let seen = server.requests().into_iter().rfind(|seen| seen.method == "PUT").unwrap();
        assert_eq!((seen.header("content-encoding"), &seen.body), (Some(coding), &body));
        ends(
            &put(coding, compressed(coding, br#"{"_method": "DELETE"}"#)),
            "denied",
            "not_allowed",
            "_method",
        );
        ends(
            &put(coding, compressed(coding, kit::MARKER.as_bytes())),
            "denied",
            "invalid_request",
            kit::MARKER,
        );
        ends(&put(coding, [&body[..], b"unseen"].concat()), "denied", "invalid_request", coding);
        ends(&put(coding, body[..body.len() - 2].into()), "denied", "invalid_request", coding);
    }
    ends(&put("compress", vec![1]), "denied", "invalid_request", "`compress`");
    assert_eq!(server.count("PUT"), 4);
}

// P5
#[test]
fn of_an_error_only_listed_fields_and_the_usual_members_leave() {
    let error =
        json!({"code": "taken", "message": "No", "stack": "private", "param": {"ssn": "private"}});
    let server = Server::plain(move |request| match &*request.path {
        "/page" => Response::text("private").status(500),
        "/oauth" => {
            Response::json(json!({"error": "invalid", "trace": "private".repeat(9000)})).status(400)
        }
        _ => Response::json(
            json!({"id": 7, "ssn": "private", "error": error, "errors": ["a", error]}),
        )
        .status(409),
    });
    let rules = server.credential("api").replacen("\"all\"", "['id']", 1);
    let (broker, mut agent) = granted(&rules);
    let kept = json!({"code": "taken", "message": "No"});
    let expected = json!({"id": 7, "error": kept, "errors": ["a", kept]});
    assert_eq!(result(agent.get("api.read", "/x"))["json"], expected);
    assert_eq!(result(agent.get("api.read", "/oauth"))["json"], json!({"error": "invalid"}));
    let page = result(agent.get("api.read", "/page"));
    assert!(page["status"] == 500 && page["bytes"] == 0 && page["note"].is_string(), "{page}");

    let shell = broker.shell(&["api"]);
    assert_eq!(shell.sh(&format!("{CURL} $POSTERN_URL/api/x")).json(), expected);
    let page = shell.sh(&format!("{CURL} -i $POSTERN_URL/api/page")).ok().stdout;
    assert!(
        page.starts_with("HTTP/1.1 500")
            && page.contains("postern-note")
            && !page.contains("private"),
        "{page}"
    );
}

// P14
#[test]
fn an_encoded_slash_passes_only_where_both_readings_are_allowed() {
    let server = ok();
    let rules = server.credential("api").replace("\"GET /**\"", "'GET /users/*', 'GET /files/**'");
    let (broker, mut agent) = granted(&rules);
    for path in ["/users/1%2Fkeys", "/users/1%252fkeys"] {
        ends(&agent.get("api.read", path), "denied", "not_allowed", "encoded_slashes");
    }
    result(agent.get("api.read", "/files/a%2Fb"));
    broker.add(
        &rules.replace("\"api\"", "\"lab\"").replace("[http]", "[http]\nencoded_slashes = true"),
        kit::CANARY,
    );
    result(agent.approved("http_request", call("lab.read", "GET", "/users/1%2Fkeys")));
    assert_eq!(
        Vec::from_iter(server.requests().into_iter().map(|seen| seen.target)),
        ["/files/a%2Fb", "/users/1%2Fkeys"]
    );
}

// P14
#[test]
fn a_denied_parameter_is_refused_and_a_read_that_meets_ask_if_asks() {
    let server = ok();
    let keys = "deny_query = ['sudo']\ndeny_body = ['sudo']\nask_if = ['tools[].type=mcp']";
    let (_broker, mut agent) =
        granted(&with_keys(&server, "read", keys).replace("\"GET /**\"", "'POST /**'"));
    let post = |path: &str, body| json!({"capability": "api.read", "method": "POST", "path": path, "json": body});
    ends(
        &agent.call("http_request", post("/x?sudo=root", json!({}))),
        "denied",
        "not_allowed",
        "`sudo`",
    );
    ends(
        &agent.call("http_request", post("/x", json!({"sudo": "root"}))),
        "denied",
        "not_allowed",
        "`sudo`",
    );
    let remote = agent.call(
        "http_request",
        post("/x", json!({"tools": [{"type": "function"}, {"type": "mcp"}]})),
    );
    assert_eq!((&remote["waiting_for"], server.count("POST")), (&json!("approval"), 0));
    result(agent.call(
        "http_request",
        post("/x", json!({"tools": [{"type": "function"}], "input": "mcp"})),
    ));
    agent.approve(&remote);
    result(agent.execute(&remote));
    assert_eq!(server.count("POST"), 2);
}

#[test]
fn a_servers_own_alias_is_followed_and_no_callers_is() {
    let server = Server::plain(|request| {
        let origin = format!("http://{}", request.header("host").unwrap());
        match &*request.path {
            "/repos/a/old/issues" => {
                Response::new(301, "").header("location", format!("{origin}/repositories/7/issues"))
            }
            "/repos/a/old/issues/1" => Response::new(301, "")
                .header("location", format!("{origin}/repositories/8/issues/2")),
            _ => Response::json(json!([]))
                .header("link", format!("<{origin}/repositories/7/issues?page=2>; rel=\"next\"")),
        }
    });
    let aliases = "[http]\naliases = [{ path = '/repositories/*', of = '/repos/*/*' }]";
    let (_broker, mut agent) = granted(
        &server
            .credential("api")
            .replace("[http]", aliases)
            .replace("GET /**", "GET /repos/a/old/**"),
    );
    let page = result(agent.get("api.read", "/repos/a/old/issues"));
    assert_eq!(
        page["headers"]["link"],
        format!("<{}/repos/a/old/issues?page=2>; rel=\"next\"", server.origin())
    );
    assert_eq!(result(agent.get("api.read", "/repos/a/old/issues/1"))["status"], 301);
    assert_eq!(agent.get("api.read", "/repositories/8/issues")["state"], "denied");
    assert!(server.requests().iter().all(|seen| !seen.path.starts_with("/repositories/8")));
}
