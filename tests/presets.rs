//! The presets, each aimed at a stand-in on loopback, and `presets`, `check` and `request_credential`.
#![cfg(test)]

use base64::prelude::{BASE64_STANDARD, Engine};
use kit::{Agent, Broker, CANARY, Response, Server, Terminal, Value, json};

const ACCOUNT: &str = "ACxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx";

/// The preset; the header that carries the secret; a read, as CAPABILITY METHOD PATH; a write; and
/// an endpoint that gives or plants a key. `-` stands where the service has none.
const TABLE: &str = "
anthropic    | x-api-key: S             | generate POST /v1/messages | POST /v1/messages/batches | POST /v1/organizations/webhooks
aws-s3       | authorization: AWS4-HMAC-SHA256 Credential=AKIAEXAMPLE/… | read GET /reports/a%20b/c.csv | PUT /reports/a.csv | PUT /reports/?policy
cloudflare   | authorization: Bearer S  | dns GET /client/v4/zones/1/dns_records | POST /client/v4/zones/1/purge_cache | POST /client/v4/user/tokens
datadog      | authorization: Bearer S  | read POST /api/v2/logs/events/search | POST /api/v1/monitor | GET /api/v2/api_keys/1
digitalocean | authorization: Bearer S  | read GET /v2/droplets | POST /v2/droplets/1/actions | GET /v2/kubernetes/clusters/1/kubeconfig
gemini       | x-goog-api-key: S        | generate POST /v1beta/models/flash:generateContent | POST /v1beta/cachedContents | POST /v1alpha/auth_tokens
github       | authorization: Bearer S  | read GET /repos/acme/app/issues?state=open | POST /repos/acme/app/issues | POST /repos/acme/app/keys
gitlab       | private-token: S         | read GET /api/v4/projects/acme%2Fapp/issues | POST /api/v4/projects/7/issues | GET /api/v4/projects/7/pipelines/1/variables
huggingface  | authorization: Bearer S  | read GET /api/models/acme/tiny | POST /api/repos/create | GET /api/models/acme/tiny/xet-write-token/main
jira         | basic: you@example.com   | read POST /rest/api/3/search/jql | POST /rest/api/3/issue | POST /rest/api/3/webhook
linear       | authorization: S         | read POST /graphql | POST /graphql | -
notion       | authorization: Bearer S  | read POST /v1/search | POST /v1/pages | POST /v1/oauth/token
openai       | authorization: Bearer S  | generate POST /v1/chat/completions | POST /v1/batches | POST /v1/realtime/client_secrets
openrouter   | authorization: Bearer S  | generate POST /api/v1/chat/completions | POST /api/v1/files | POST /api/v1/keys
sendgrid     | authorization: Bearer S  | read POST /v3/logs | POST /v3/mail/send | POST /v3/api_keys
sentry       | authorization: Bearer S  | read GET /api/0/organizations/acme/issues/ | POST /api/0/organizations/acme/releases/ | GET /api/0/projects/acme/app/keys/
slack        | authorization: Bearer S  | read GET /api/conversations.list | GET /api/chat.postMessage?text=hi | POST /api/apps.connections.open
stripe       | authorization: Bearer S  | read GET /v1/customers | POST /v1/refunds | POST /v1/webhook_endpoints
twilio       | basic: ACCOUNT           | read GET /2010-04-01/Accounts/ACCOUNT/Messages.json | POST /2010-04-01/Accounts/ACCOUNT/Messages.json | GET /2010-04-01/Accounts/ACCOUNT.json
vercel       | authorization: Bearer S  | deployments GET /v7/deployments | POST /v13/deployments | GET /v10/projects/1/env
";

/// Adds a preset as a user would aim it elsewhere: by editing what `presets NAME` prints.
fn add_aimed_at(server: &Server, broker: &Broker, args: &[&str]) -> Value {
    let printed = broker.cli(&[&["presets"], args].concat()).ok().stdout;
    let mut first = Some(server.toml());
    let aim = |line: &str| match line.starts_with("origin = ") {
        true => first.take().unwrap_or(format!("origin = {:?}", server.origin())),
        false => line.into(),
    };
    broker.add(&printed.lines().map(aim).collect::<Vec<_>>().join("\n"), CANARY);
    toml::from_str(&printed).unwrap()
}

fn request(agent: &mut Agent, capability: &str, line: &str) -> Value {
    let (method, path) = line.split_once(' ').unwrap();
    let mut call = json!({"capability": capability, "method": method, "path": path, "wait_s": 0});
    if path == "/graphql" {
        call["json"] = json!({"query": "{ viewer { id } }"});
    }
    agent.call("http_request", call)
}

#[test]
fn each_preset_reads_with_its_auth_holds_a_write_and_refuses_an_endpoint_for_keys() {
    let broker = Broker::start();
    let table = TABLE.replace("ACCOUNT", ACCOUNT);
    let rows: Vec<Vec<_>> =
        table.trim().lines().map(|row| row.split('|').map(str::trim).collect()).collect();
    let listed = broker.cli(&["presets", "--json"]).ok().json();
    let listed = listed.as_array().unwrap().iter().map(|preset| preset["name"].as_str().unwrap());
    assert!(listed.filter(|name| *name != "linux-readonly").eq(rows.iter().map(|row| row[0])));

    for row in rows {
        let [name, auth, read, write, denied] = row[..] else { panic!("{row:?}") };
        let server = Server::tls(|_| Response::json(json!({})));
        let rules = add_aimed_at(&server, &broker, &[name]);
        let mut agent = broker.agent();

        let (capability, read) = read.split_once(' ').unwrap();
        let held = request(&mut agent, &format!("{name}.{capability}"), read);
        assert_eq!(held["waiting_for"], "grant", "{name}: {held}");
        broker.approve(&broker.wait_for_card("grant"));
        let done = agent.call("get_operation", json!({"operation_id": held["operation_id"]}));
        assert_eq!(done["result"]["status"], 200, "{name}: {done}");
        let seen = &server.requests()[0];
        assert_eq!(format!("{} {}", seen.method, seen.target), read);
        assert_auth(seen, auth);

        if write != "-" {
            let held = request(&mut agent, &format!("{name}.write"), write);
            assert_eq!(held["state"], "queued", "{name}: {held}");
            assert_eq!(held["waiting_for"], "approval", "{name}: {held}");
        }
        for (capability, rule) in rules["capabilities"].as_object().unwrap() {
            let read_only = rule["effect"] == "read" && write != "POST /graphql";
            for line in [denied, if read_only { write } else { "-" }]
                .into_iter()
                .filter(|line| *line != "-")
            {
                let refused = request(&mut agent, &format!("{name}.{capability}"), line);
                assert_eq!(
                    refused["error"]["code"], "not_allowed",
                    "{name}.{capability} {line}: {refused}"
                );
            }
        }
        // Preparing a write may read its object, and nothing else may follow the first read.
        for seen in &server.requests()[1..] {
            let (method, path) = write.split_once(' ').unwrap();
            assert!(seen.method == "GET" && method != "GET" && seen.path == path, "{seen:?}");
        }
    }
}

#[track_caller]
fn assert_auth(seen: &kit::Request, auth: &str) {
    let (header, value) = match auth.split_once(": ").unwrap() {
        ("basic", user) => (
            "authorization",
            format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{CANARY}"))),
        ),
        (header, value) => (
            header,
            value.strip_suffix('S').map_or(value.into(), |start| format!("{start}{CANARY}")),
        ),
    };
    let sent = seen.header(header).unwrap_or_else(|| panic!("no {header} in {seen:?}"));
    assert!(
        value.strip_suffix('…').map_or(sent == value, |start| sent.starts_with(start)),
        "{sent} is not {value}"
    );
}

// P5
#[test]
fn answers_that_hold_other_keys_are_cut_down_to_safe_fields() {
    let server = Server::tls(|_| {
        let key = "another-key";
        Response::json(json!({
            "id": 7, "meta": {}, "temp_clone_token": key, "runners_token": key, "client_secret": key,
            "env": [{"value": key}], "link": {"repo": "app", "deployHooks": [{"url": key}]},
            "databases": [{"id": 7, "connection": {"password": key}}],
        }))
    });
    let broker = Broker::start();
    for (name, capability, path) in [
        ("github", "repo", "/repos/acme/app"),
        ("gitlab", "repo", "/api/v4/projects/7"),
        ("stripe", "payments", "/v1/payment_intents/7"),
        ("vercel", "projects", "/v9/projects/7"),
        ("digitalocean", "list", "/v2/databases"),
    ] {
        add_aimed_at(&server, &broker, &[name]);
        let mut agent = broker.agent();
        let call = json!({"capability": format!("{name}.{capability}"), "path": path});
        let body = agent.approved("http_request", call)["result"]["json"].to_string();
        assert!(body.contains("\"id\":7") && !body.contains("another-key"), "{name}: {body}");
        assert_eq!(agent.get(&format!("{name}.read"), path)["error"]["code"], "not_allowed");
    }
}

// P5
#[test]
fn keys_nested_in_whole_answers_are_withheld() {
    let nested = json!({"a": [{"temp_clone_token": "github-key", "client_secret": "stripe-key"}]});
    let (server, broker) = (Server::tls(move |_| Response::json(nested.clone())), Broker::start());
    for preset in ["github", "stripe", "linear"] {
        add_aimed_at(&server, &broker, &[preset]);
    }
    let mut agent = broker.agent();
    for (capability, path, key) in [
        ("github.read", "/repos/acme/app/pulls/1", "github-key"),
        ("github.search", "/search/repositories", "github-key"),
        ("stripe.read", "/v1/charges?expand[]=data.payment_intent", "stripe-key"),
    ] {
        let call = json!({"capability": capability, "path": path});
        let answer = agent.approved("http_request", call).to_string();
        assert!(answer.contains(kit::MARKER) && !answer.contains(key), "{answer}");
    }
    for (capability, field) in [("github.graphql", "tempCloneToken"), ("linear.read", "secret")] {
        let body = json!({"query": format!("{{ a {{ b: {field} }} }}")});
        let call =
            json!({"capability": capability, "method": "POST", "path": "/graphql", "json": body});
        let answer = agent.approved("http_request", call).to_string();
        assert!(answer.contains("withholds the field"), "{answer}");
    }
}

#[test]
fn set_narrows_a_preset_and_drops_what_would_reach_past_it() {
    let broker = Broker::start();
    let secret = broker.file("secret", CANARY);
    for name in ["github", "gitlab"] {
        broker.signed(&["add", name, "--set", "repo=acme/app", "--secret-file", &secret]).ok();
    }
    broker.cli(&["check", "github.read", "GET", "/repos/acme/app/issues"]).ok();
    broker.cli(&["check", "gitlab.read", "GET", "/api/v4/projects/acme%2Fapp/issues"]).ok();
    for (capability, path) in [
        ("github.read", "/repos/acme/app2/issues"),
        ("gitlab.read", "/api/v4/projects/acme%2Fother/issues"),
        ("gitlab.read", "/api/v4/projects/7/issues"),
        ("github.search", "/search/code"),
    ] {
        assert_eq!(broker.cli(&["check", capability, "GET", path]).code, 1, "{path}");
    }
    let rules: Value = toml::from_str(&broker.cli(&["show", "github"]).ok().stdout).unwrap();
    assert_eq!(rules["capabilities"]["push"]["git"], json!(["acme/app"]));
    assert!(
        rules["capabilities"]["graphql"].is_null() && rules["capabilities"]["mutate"].is_null()
    );
}

#[test]
fn no_blank_takes_a_value_that_leaves_its_string_or_widens_its_rule() {
    let user = Broker::new();
    let mut tried = 0;
    for name in [
        "aws-s3",
        "cloudflare",
        "datadog",
        "github",
        "gitlab",
        "jira",
        "sendgrid",
        "sentry",
        "twilio",
    ] {
        let printed = user.cli(&["presets", name]).ok().stdout;
        for note in printed.lines().filter_map(|line| line.split_once("--set ")) {
            let (blank, rest) = note.1.split_once('=').unwrap();
            let example = rest.trim_start_matches("VALUE, or replace ").split(' ').next().unwrap();
            let set =
                |value: &str| user.cli(&["presets", name, "--set", &format!("{blank}={value}")]);
            set(example).ok();
            for tail in [
                "\", \"* /**",
                "\n",
                "\\",
                " x",
                "/**",
                "/..",
                "%2F..",
                "?",
                "#",
                "<repo>",
                "@evil.example@",
            ] {
                set(&format!("{example}{tail}")).fails(1, "does not fit");
            }
            set("").fails(1, "does not fit");
            tried += 1;
        }
    }
    assert_eq!(tried, 15);
    user.cli(&["presets", "github", "--set", "repo=acme/.."]).fails(1, "does not fit");
    user.cli(&["presets", "github", "--set", "rpo=acme/app"]).fails(1, "no blank named");
    user.cli(&["presets", "github", "--set", "repo=a/b", "--set", "repo=a/c"]).fails(1, "twice");
    user.cli(&["presets", "gihub"]).fails(1, "no preset named");
}

#[test]
fn a_preset_is_not_added_without_its_required_blanks() {
    let broker = Broker::start();
    let secret = broker.file("secret", CANARY);
    broker.signed(&["add", "twilio", "--secret-file", &secret]).fails(1, "--set account=");
}

// P16
#[test]
fn check_gives_the_verdict_of_a_live_call_and_sends_nothing() {
    let server = Server::tls(|_| Response::json(json!({})));
    let broker = Broker::start();
    add_aimed_at(&server, &broker, &["huggingface"]);
    let mut agent = broker.agent();
    for (capability, line, rule) in [
        ("read", "GET /api/models/a%2Fb?q=..", "GET /api/models/**"),
        ("write", "POST /api/repos/create", "POST /api/repos/create"),
        ("read", "GET /api/spaces/a/b/%4Awt", "/api/*/*/*/jwt"),
        ("read", "GET /api/models/%2e%2e/settings", ""),
        ("read", "GET /api/models?_method=DELETE", ""),
        ("read", "DELETE /api/models", ""),
        ("none", "GET /api/models", ""),
    ] {
        let (capability, (method, path)) =
            (format!("huggingface.{capability}"), line.split_once(' ').unwrap());
        let checked = broker.cli(&["check", &capability, method, path, "--json"]);
        let (verdict, live) = (checked.json(), request(&mut agent, &capability, line));
        assert_eq!(verdict["allowed"], live["state"] == "queued", "{line}: {live}");
        assert_eq!(verdict["error"]["code"], live["error"]["code"], "{line}");
        assert_eq!(checked.code, i32::from(live["state"] != "queued"));
        assert!(checked.stdout.contains(rule), "{checked:?}");
    }
    assert_eq!(server.connections(), 0);
}

// P1
#[test]
fn a_requested_credential_goes_from_the_owner_to_the_vault() {
    let broker = Broker::start();
    let mut agent = broker.agent();
    let call =
        agent.start("request_credential", json!({"preset": "github", "reason": "read issues"}));
    let card = broker.wait_for_card("credential");
    let id = card["id"].as_str().unwrap();
    broker.signed(&["approve", id]).fails(2, "--secret-file");
    agent.call("request_credential", json!({"preset": "openai", "wait_s": 0}));
    let (other, secret) = (broker.pending().remove(1), broker.file("secret", CANARY));
    let both = ["approve", id, other["id"].as_str().unwrap(), "--secret-file", &secret];
    broker.signed(&both).fails(2, "approve its card alone");

    let shown = broker.signed(&["approve", id, "--secret-file", &secret]).ok();
    assert!(format!("{shown:?}").contains("https://api.github.com"), "{shown:?}");
    let answer = agent.finish(call);
    assert_eq!(answer["state"], "completed", "{answer}");
    assert_eq!(broker.cli(&["list", "--json"]).json()[0]["name"], "github");
    assert!(!format!("{answer}{shown:?}{:?}", broker.journal()).contains(CANARY));
}

#[test]
fn at_a_terminal_the_owner_is_asked_for_the_blanks_and_then_the_secret() {
    let broker = Broker::start();
    let mut agent = broker.agent();
    agent.call("request_credential", json!({"preset": "github", "wait_s": 0}));
    let card = broker.wait_for_card("credential");
    let approve = ["approve", card["id"].as_str().unwrap(), "--passphrase-file", "passphrase"];
    let terminal = Terminal::start(broker.command().args(approve));
    terminal.wait_for("Name one repository");
    terminal.enter("acme/app");
    terminal.wait_for("Personal access token for github");
    terminal.enter(CANARY);
    assert_eq!(terminal.exit_code(), 0);
    assert!(broker.cli(&["show", "github"]).ok().stdout.contains("/repos/acme/app/issues"));
    assert!(broker.pending().is_empty());
}
