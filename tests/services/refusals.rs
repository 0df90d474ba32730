//! Reads that would have an effect, give a key, or be made as someone else.

use crate::add_aimed_at;
use kit::{Broker, Response, Server, json};

#[test]
fn a_read_with_an_effect_a_key_in_its_answer_or_a_token_of_its_own_is_refused() {
    let (server, broker) = (Server::plain(|_| Response::json(json!({}))), Broker::start());
    for preset in ["datadog", "linear", "sentry", "slack"] {
        add_aimed_at(&broker, &[preset], &server, &server);
    }
    let mut agent = broker.agent();
    let query = |text: &str| json!({"json": {"query": text}});
    let unlink = "GET /api/0/organizations/acme/issues/7/plugins/github/unlink/";
    let mut let_through = Vec::new();
    for (capability, line, mut call, cause) in [
        ("linear.read", "POST /graphql", query("{ a: pushSubscriptionTest { success } }"), "Test"),
        ("linear.read", "POST /graphql", query("{ userSettings { calendarHash } }"), "Settings"),
        ("linear.write", "POST /graphql", query("mutation { a { b: secret } }"), "secret"),
        ("sentry.read", unlink, json!({}), "plugin"),
        ("slack.read", "GET /api/auth.test?token=other", json!({}), "token"),
        ("slack.list", "GET /api/users.list?token=other", json!({}), "token"),
        ("slack.read", "POST /api/auth.test", json!({"form": {"token": "other"}}), "token"),
        ("slack.write", "POST /api/chat.update", json!({"json": {"token": "other"}}), "token"),
        ("datadog.read", "GET /api/v1/hosts?api_key=other", json!({}), "api_key"),
        ("datadog.write", "POST /api/v1/monitor?application_key=other", json!({}), "_key"),
    ] {
        let (method, path) = line.split_once(' ').unwrap();
        (call["capability"], call["wait_s"]) = (capability.into(), 0.into());
        (call["method"], call["path"]) = (method.into(), path.into());
        let answer = agent.call("http_request", call);
        let error = &answer["error"];
        if error["code"] != "not_allowed" || !error["message"].to_string().contains(cause) {
            let_through.push(format!("{capability} {line}: {answer}"));
        }
    }
    assert!(let_through.is_empty(), "{let_through:#?}");
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_cloud_id_aims_jira_at_the_gateway_and_at_no_other_site_behind_it() {
    let broker = Broker::start();
    let (ours, theirs) =
        ("11111111-2222-3333-4444-555555555555", "aaaaaaaa-2222-3333-4444-555555555555");
    let (secret, cloud_id) = (broker.file("secret", kit::CANARY), format!("cloud_id={ours}"));
    let sets = ["--set", &cloud_id, "--set", "email=ann@acme.example"];
    broker.signed(&[&["add", "jira", "--secret-file", &secret], &sets[..]].concat()).ok();
    assert!(broker.cli(&["show", "jira"]).ok().stdout.contains("\"https://api.atlassian.com\""));
    for (prefix, code) in
        [(format!("/ex/jira/{ours}"), 0), (format!("/ex/jira/{theirs}"), 1), (String::new(), 1)]
    {
        let path = format!("{prefix}/rest/api/3/myself");
        assert_eq!(broker.cli(&["check", "jira.read", "GET", &path]).code, code, "{path}");
    }
}
