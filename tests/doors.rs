//! Every door reaches the same rules.
#![cfg(test)]

use kit::{Broker, CANARY, Response, Server, Value, json};

const RULES: &str = r#"
auth = { kind = "bearer" }

[capabilities.read]
effect = "read"
allow = ["GET /v1/**", "GET /@scope%2fpkg", "POST /search"]
deny = ["GET /v1/admin/**", "GET /v1/cards/*/number"]
fields = "all"

[capabilities.edit]
effect = "write"
allow = ["PUT /v1/**"]
deny = ["PUT /v1/admin/**"]
fields = "all"
revision = "none"

[capabilities.graph]
effect = "read"
allow = ["POST /graphql"]
graphql = "query"
fields = "all"
"#;

const ALLOWED: &str = "allowed";
const TABLE: [(&str, &str, &str); 19] = [
    ("GET", "/v1/items", ALLOWED),
    ("GET", "/v1/items/", ALLOWED),
    ("GET", "/v1/o/a%2Fb.gz?alt=media", ALLOWED),
    ("GET", "/@scope%2fpkg", ALLOWED),
    ("GET", "/v1/items?q=..&&x", ALLOWED),
    ("POST", "/search", ALLOWED),
    ("GET", "/", "not_allowed"),
    ("GET", "/v2/items", "not_allowed"),
    ("DELETE", "/v1/items", "not_allowed"),
    ("GET", "/v1/admin/x", "not_allowed"),
    ("GET", "/v1/%61dmin/x", "not_allowed"),
    ("GET", "/v1/cards/7/number", "not_allowed"),
    ("POST", "/search?_method=DELETE", "not_allowed"),
    ("GET", "/v1/ok/../admin/x", "not_allowed"),
    ("GET", "/v1/ok/%2e%2e/admin/x", "not_allowed"),
    ("GET", "/v1/ok/..%2fadmin/x", "not_allowed"),
    ("GET", "/v1//admin/x", "not_allowed"),
    ("GET", "//v1/items", "not_allowed"),
    ("GET", "/v1/a%00b", "not_allowed"),
];

fn verdict(answer: &Value) -> String {
    answer["error"]["code"].as_str().unwrap_or(ALLOWED).into()
}

// P16
#[test]
fn mcp_call_run_and_check_give_the_same_verdicts_and_the_server_sees_the_same_bytes() {
    let (server, broker) = (Server::plain(|_| Response::json(json!({}))), Broker::start());
    broker
        .add(&format!("name = 'api'\ndescription = ''\n[http]\n{}{RULES}", server.toml()), CANARY);
    let mut agent = broker.agent();
    agent.grant("api");
    let shell = broker.shell(&["api"]);
    for (method, path, expected) in TABLE {
        let before = server.requests().len();
        let arguments = json!({"capability": "api.read", "method": method, "path": path});
        let curl = format!(
            r#"curl -sS --path-as-is -X {method} -H "Authorization: Bearer $POSTERN_TOKEN""#
        );
        let check = broker.cli(&["check", "api.read", method, path, "--json"]);
        let verdicts = [
            verdict(&agent.call("http_request", arguments.clone())),
            verdict(&shell.sh(&format!("$POSTERN call http_request '{arguments}'")).json()),
            verdict(&shell.sh(&format!("{curl} $POSTERN_URL'/api{path}'")).json()),
            verdict(
                &shell
                    .sh(&format!(
                        "{curl} --unix-socket $POSTERN_SOCKET 'http://localhost/api{path}'"
                    ))
                    .json(),
            ),
            verdict(&check.json()),
        ];
        assert_eq!(verdicts, [expected; 5], "{method} {path}");
        assert_eq!(check.code == 0, expected == ALLOWED);
        let seen = Vec::from_iter(
            server.requests().drain(before..).map(|seen| (seen.method, seen.target)),
        );
        assert_eq!(
            seen,
            vec![(method.into(), path.into()); if expected == ALLOWED { 4 } else { 0 }]
        );
    }
}

// P16
#[test]
fn the_doors_agree_on_writes_headers_and_graphql() {
    let (server, broker) = (Server::plain(|_| Response::json(json!({}))), Broker::start());
    broker.add(&format!("name = 'api'\n[http]\n{}{RULES}", server.toml()), CANARY);
    let (mut agent, shell) = (broker.agent(), broker.shell(&["api"]));
    let (query, mutation) = (r#"{"query":"{a}"}"#, r#"{"query":"mutation {a}"}"#);
    let table = [
        ("edit", "PUT", "/v1/a", "if-match", "{}", ALLOWED),
        ("edit", "PUT", "/v1/admin/a", "if-match", "{}", "not_allowed"),
        ("edit", "PUT", "/v1/a", "x-http-method-override", "{}", "not_allowed"),
        ("edit", "PUT", "/v1/a", "if-match", r#"["[postern:redacted]"]"#, "invalid_request"),
        ("graph", "POST", "/graphql", "if-match", query, ALLOWED),
        ("graph", "POST", "/graphql", "if-match", mutation, "not_allowed"),
    ];
    for (capability, method, path, header, body, expected) in table {
        let before = server.count(method);
        let arguments = json!({
            "capability": format!("api.{capability}"), "method": method, "path": path,
            "headers": {header: "x", "content-type": "application/json"}, "text": body,
        });
        let called = shell.attended(&format!("$POSTERN call http_request '{arguments}'"));
        let curled = shell.attended(&format!(
            "curl -sS -X {method} -u $POSTERN_TOKEN: -H '{header}: x' --json '{body}' $POSTERN_URL/api{path}"
        ));
        let answers = [agent.approved("http_request", arguments), called.0.json(), curled.0.json()];
        assert_eq!(answers.each_ref().map(verdict), [expected; 3], "{path} {header} {body}");
        let cards = usize::from(expected == ALLOWED && capability == "edit");
        assert_eq!([called.1.len(), curled.1.len()], [cards; 2]);
        assert_eq!(server.count(method) - before, if expected == ALLOWED { 3 } else { 0 });
    }
}
