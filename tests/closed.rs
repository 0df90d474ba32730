//! What an agent read or wrote is closed to other processes: on cards, at the desk and in the journal.
#![cfg(test)]

use kit::direct::{Desk, Signing};
use kit::{Agent, Broker, CANARY, PASSPHRASE, Process, Response, Server, Sshd, Terminal, Value};
use kit::{command, json, run};
use protocol::messages::desk::{Answer, Ask, Subject};
use std::fs;

const COMMANDS: &str = r#"
[capabilities.set]
effect = "write"
command = ["echo", "{unit}", "{count}", "{note}"]
revision = ["echo", "{note}"]
stdin = true
params.unit = { one_of = ["nginx", "redis"] }
params.count = { min = 1, max = 9 }
params.note = { pattern = "[a-z-]+" }

[capabilities.slow]
effect = "write"
timeout = "1s"
command = ["sh", "-c", "sleep 30", "{note}"]
params.note = { pattern = "[a-z-]+" }

[capabilities.any]
effect = "write"
script = true
"#;

/// Fails if any process could find a word that starts with `hushed-`.
#[track_caller]
fn assert_closed(broker: &Broker) {
    let mut seen = Vec::new();
    for name in ["pending", "sessions", "status", "log"] {
        seen.extend([&[name][..], &[name, "--json"]].map(|args| broker.cli(args).ok().stdout));
    }
    for segment in fs::read_dir(broker.home().join("journal")).unwrap() {
        seen.push(fs::read_to_string(segment.unwrap().path()).unwrap());
    }
    let mut desk = Desk::open(broker).unwrap();
    let cards = broker.pending().into_iter();
    let cards = cards.map(|card| Ask::Card(card["id"].as_str().unwrap().parse().unwrap()));
    for ask in cards.chain([Ask::Cards, Ask::Sessions, Ask::Status, Ask::Recent]) {
        seen.push(format!("{:?}", desk.ask(&ask).unwrap()));
    }
    for text in seen {
        assert!(!text.contains("hushed-"), "{text}");
    }
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part} is not in {text}");
    }
}

fn granted_api() -> (Server, Broker, Agent) {
    let server = Server::tls(|request| match (&*request.method, &*request.path) {
        ("PUT", "/lost") => Response::hang_up(),
        ("PUT", "/slow") => Response::text("hushed-gateway").status(504),
        _ => Response::text("hushed-current\n").header("etag", "\"hushed-revision\""),
    });
    let broker = Broker::start();
    broker.add(&server.credential("api"), CANARY);
    let mut agent = broker.agent();
    agent.grant("api");
    (server, broker, agent)
}

fn granted_host() -> (Sshd, Broker, Agent) {
    let (host, broker) = (Sshd::start(""), Broker::start());
    let files = format!("[capabilities.files]\neffect = \"write\"\nroot = {:?}", host.dir());
    host.add_to(&broker, "web", &format!("{COMMANDS}\n{files}"));
    let mut agent = broker.agent();
    agent.grant("web");
    (host, broker, agent)
}

fn put(path: &str) -> Value {
    json!({
        "capability": "api.write", "method": "PUT", "path": format!("{path}?q=hushed-query"),
        "headers": {"idempotency-key": "hushed-header"}, "text": "hushed-body\n",
    })
}

fn slow(note: &str) -> Value {
    json!({"capability": "web.slow", "args": {"note": note}})
}

// P29
#[test]
fn an_open_card_is_an_outline_and_the_passphrase_shows_the_rest() {
    let (server, broker, mut agent) = granted_api();
    let prepared = agent.call("http_request", put("/doc"));
    assert_closed(&broker);
    let card = broker.wait_for_card("operation");
    let lines = [format!("PUT {}/doc", server.origin())];
    let outline =
        json!({"capability": "api.write", "lines": lines, "hash": prepared["hash"], "bytes": 12});
    assert_eq!((&card["action"], &card["request"]), (&json!("PUT /doc"), &outline));
    assert_holds(&broker.cli(&["pending"]).stdout, &[&lines[0], "postern pending --whole"]);

    let parts =
        ["hushed-query", "hushed-header", "hushed-body", "hushed-revision", "hushed-current"];
    let whole = broker.whole().remove(0);
    assert_holds(&whole.to_string(), &parts);
    assert_eq!(whole["request"]["text"], "hushed-body\n");
    assert_holds(whole["diff"].as_str().unwrap(), &["-hushed-current\n+hushed-body\n"]);
    assert_holds(&broker.whole_text(&card), &parts);
    assert_holds(&broker.signed(&["approve", card["id"].as_str().unwrap()]).ok().stdout, &parts);
    assert_eq!(agent.execute(&prepared)["state"], "completed");
    assert_closed(&broker);
}

// P29
#[test]
fn a_wrong_passphrase_or_none_shows_nothing_and_no_salt_of_the_hash_is_open() {
    let (_server, broker, mut agent) = granted_api();
    agent.call("http_request", put("/doc"));
    let card = broker.wait_for_card("operation");
    let (id, wrong) = (card["id"].as_str().unwrap(), broker.file("wrong", "not the passphrase"));
    for asked in [["pending", "--whole"], ["approve", id]] {
        let guessed = broker.cli(&[&asked[..], &["--passphrase-file", &wrong]].concat());
        let (guessed, bare) = (guessed.fails(1, "passphrase is wrong"), broker.cli(&asked));
        let printed = guessed.stdout + &bare.fails(2, "--passphrase-file").stdout;
        assert!(!printed.contains("hushed-"), "{printed}");
    }
    broker.signed(&["pending"]).fails(2, "--whole");

    let ask = Ask::Card(id.parse().unwrap());
    let Answer::Card(whole) = Signing::new(&broker).desk().unwrap().ask(&ask).unwrap() else {
        panic!()
    };
    let Subject::Operation { intent, .. } = whole.subject else { panic!() };
    let open = format!("{:?}{:?}", Desk::open(&broker).unwrap().ask(&ask), broker.journal());
    assert!(!open.contains(&intent.instance.to_string()), "{open}");
}

// P29
#[test]
fn a_script_stdin_a_file_and_free_text_are_closed_and_choices_and_numbers_are_not() {
    let (host, broker, mut agent) = granted_host();
    host.file(".env", "hushed-old\n");
    let args = json!({"unit": "nginx", "count": 3, "note": "hushed-note"});
    let prepared = [
        ("ssh_command", json!({"capability": "web.set", "args": args, "stdin": "hushed-stdin"})),
        ("ssh_command", json!({"capability": "web.any", "args": {"script": "echo hushed-script"}})),
        (
            "ssh_file",
            json!({"capability": "web.files", "action": "write", "path": ".env", "text": "hushed-new"}),
        ),
    ]
    .map(|(tool, call)| agent.call(tool, call));
    assert_closed(&broker);
    let actions =
        Vec::from_iter(broker.pending().into_iter().map(|mut card| card["action"].take()));
    assert_eq!(actions, ["run count=3 note=… unit=nginx", "run", "write .env"]);
    assert_holds(
        &json!(broker.whole()).to_string(),
        &["hushed-note", "hushed-stdin", "hushed-script", "hushed-old", "hushed-new"],
    );
    for write in prepared {
        agent.approve(&write);
        assert_eq!(agent.execute(&write)["state"], "completed");
    }
    assert_closed(&broker);
}

// P26, P29
#[test]
fn a_refused_request_leaves_none_of_its_text_in_the_journal() {
    let (_host, broker, mut agent) = granted_host();
    for (capability, args) in [
        ("web.set", json!({"unit": "hushed-choice", "count": "hushed-number", "note": "hushed-!"})),
        ("web.set", json!({"hushed-name": "hushed-value", "count": 4111111111111111_u64})),
        ("web.none", json!({"unit": "hushed-value"})),
        ("none.set", json!({"unit": "hushed-value"})),
    ] {
        let refused = agent.call("ssh_command", json!({"capability": capability, "args": args}));
        assert_eq!(refused["state"], "denied", "{refused}");
    }
    for path in ["/a#hushed-fragment", "https://ann:hushed-password@example.com/a"] {
        assert_eq!(agent.get("web.set", path)["state"], "denied");
    }
    assert_closed(&broker);
    assert!(!json!(broker.journal()).to_string().contains("4111111111111111"));
}

// P26, P29
#[test]
fn only_the_owner_sees_the_arguments_of_a_run() {
    let (_server, broker, _agent) = granted_api();
    for (words, program) in [
        (&["true", "-d", "password=hushed-argument"][..], "true"),
        (&["true -d hushed-argument"], "true …"),
        (&["PASSWORD=hushed-argument", "true"], "PASSWORD=…"),
    ] {
        let mut running =
            Process::spawn(broker.command().args(["run", "--with", "api", "--"]).args(words));
        let card = broker.wait_for_card("grant");
        assert_eq!(card["claimed"]["command"], program);
        assert_closed(&broker);
        let approved = broker.signed(&["approve", card["id"].as_str().unwrap()]).ok();
        assert_holds(&approved.stdout, &["hushed-argument"]);
        running.wait();
    }
    assert_closed(&broker);
}

// P29
#[test]
fn a_settle_card_keeps_its_request_and_read_back_for_the_owner_and_calls_them_unproved() {
    let (_server, mut broker, mut agent) = granted_api();
    assert_eq!(agent.approved("http_request", put("/lost"))["state"], "indeterminate");
    assert_closed(&broker);
    let shown = broker.whole_text(&broker.wait_for_card("settle"));
    assert_holds(&shown, &["hushed-query", "hushed-current", "not proved"]);
    assert_eq!(broker.whole()[0]["read_back"]["text"], "hushed-current\n");
    broker.restart();
    assert_holds(&broker.cli(&["pending"]).stdout, &["PUT /lost", "connection_lost"]);
    assert_closed(&broker);
}

// P29
#[test]
fn neither_the_journal_nor_a_session_without_a_grant_can_test_a_guess_at_a_command() {
    let (_host, broker, mut agent) = granted_host();
    let lost = agent.approved("ssh_command", slow("hushed-note"));
    assert_eq!(lost["state"], "indeterminate");
    let mut stranger = broker.agent();
    for guess in ["hushed-note", "hushed-other"] {
        let mut call = slow(guess);
        call["wait_s"] = json!(0);
        assert_eq!(stranger.call("ssh_command", call)["waiting_for"], "grant");
    }
    let lines = broker.journal();
    let (its, others): (Vec<_>, Vec<_>) =
        lines.iter().partition(|line| line["operation_id"] == lost["operation_id"]);
    let object = &its.last().unwrap()["object"];
    assert!(object.is_string() && others.iter().all(|line| line["object"] != *object));
    assert_closed(&broker);
}

// P18
#[test]
fn a_compressed_body_is_shown_decoded_with_its_coding_and_size() {
    let (_server, broker, mut agent) = granted_api();
    let plain = broker.file("plain", "hushed-body\n");
    let packed = run(command("sh").args(["-c", "gzip -n <\"$0\" | base64", &plain])).ok().stdout;
    let call = json!({
        "capability": "api.write", "method": "PUT", "path": "/doc",
        "headers": {"content-encoding": "gzip"}, "base64": packed.trim(),
    });
    assert_eq!(agent.call("http_request", call)["waiting_for"], "approval");
    let shown = broker.whole_text(&broker.wait_for_card("operation"));
    assert_holds(&shown, &["with 32 bytes of gzip, which decode to these 12:", "+│ hushed-body"]);
    let request = broker.whole().remove(0)["request"].take();
    assert_eq!(
        [&request["text"], &request["coding"], &request["bytes"]],
        [&json!("hushed-body\n"), &json!("gzip"), &json!(32)]
    );
}

// P17, P18
#[test]
fn at_a_terminal_the_passphrase_alone_signs_nothing_that_was_closed() {
    let (_server, broker, _) = granted_api();
    let _running = Process::spawn(broker.command().args([
        "run",
        "--with",
        "api",
        "--",
        "true",
        "hushed-argument",
    ]));
    let card = broker.wait_for_card("grant");
    let approve = ["approve", card["id"].as_str().unwrap()];
    let person = Terminal::sized(broker.command().args(approve), 100, 60);
    assert!(!person.wait_for("Passphrase:").contains("hushed-"));
    person.answer("Passphrase:", PASSPHRASE);
    assert_holds(&person.wait_for("Go ahead? [y/N]"), &["hushed-argument"]);
    person.enter("");
    assert_eq!((person.exit_code(), broker.pending().len()), (1, 1));
}

// P29
#[test]
fn the_open_card_and_the_log_give_a_gateways_status_and_the_log_gives_the_verdict() {
    let (_server, broker, mut agent) = granted_api();
    let lost = agent.approved("http_request", put("/slow"));
    assert_closed(&broker);
    let cause = "No answer came (timeout), only the status 504.";
    assert_holds(&broker.cli(&["pending"]).stdout, &[cause, "postern pending --whole"]);
    broker.signed(&["settle", lost["operation_id"].as_str().unwrap(), "not-applied"]).ok();
    let log = broker.cli(&["log"]).ok().stdout;
    assert_holds(&log, &[cause]);
    assert_holds(log.lines().find(|line| line.contains(" settled ")).unwrap(), &["not-applied"]);
}
