//! The owner's commands: what they take, what they print and how they exit.
#![cfg(test)]

use kit::{Agent, Broker, CANARY, PASSPHRASE, Response, Server, Terminal, Value, json, run};

const BILLING: &str = r#"name = "billing"
description = "Invoices"

[http]
origin = "https://api.example.com"
auth = { kind = "bearer" }

[capabilities.read]
effect = "read"
allow = ["GET /v1/**", "POST /v1/search"]
fields = "all"
"#;

/// A broker with `api`, whose server holds one invoice, and an agent that is granted it.
fn granted() -> (Broker, Server, Agent) {
    let server = Server::plain(|request| match request.path.as_str() {
        "/lost" => Response::hang_up(),
        _ => Response::json(json!({"total": 1234, "owner": "private-name"})),
    });
    let broker = Broker::start();
    broker.add(&server.credential("api"), CANARY);
    let mut agent = broker.agent();
    agent.grant("api");
    (broker, server, agent)
}

fn prepare_patch(agent: &mut Agent) -> (Value, String) {
    let patch =
        json!({"capability": "api.write", "method": "PATCH", "path": "/7", "json": {"total": 99}});
    let prepared = agent.call("http_request", patch);
    let id = prepared["operation_id"].as_str().unwrap().into();
    (prepared, id)
}

fn terminal(broker: &Broker, args: &[&str]) -> Terminal {
    Terminal::start(broker.command().args(args))
}

/// Types once the question is on the screen and the echo is off.
fn answer(terminal: &Terminal, question: &str, text: &str) {
    terminal.wait_for(question);
    let tty = run(terminal.tmux().args(["display", "-p", "#{pane_tty}"])).stdout;
    let settings = || run(kit::command("sh").args(["-c", r#"stty -a <"$0""#, tty.trim()])).stdout;
    kit::eventually("the end of the echo", || {
        settings().split_whitespace().any(|flag| flag == "-echo")
    });
    terminal.enter(text);
}

#[test]
fn exit_codes_tell_usage_no_broker_locked_and_refused_apart() {
    let mut broker = Broker::new();
    broker.cli(&["no-such-command"]).fails(2, "Usage");
    broker.cli(&["init"]).fails(2, "pass --passphrase-file");
    broker.init();
    let file = broker.file("billing.toml", BILLING);
    let need_it_open: [&[&str]; 9] = [
        &["add", &file],
        &["rotate", "billing"],
        &["remove", "billing"],
        &["list"],
        &["show", "billing"],
        &["settings", "grant_ttl", "1h"],
        &["passwd"],
        &["approve", "c_00000000"],
        &["settle", "c_00000000", "applied"],
    ];
    let others: [&[&str]; 5] = [&["status"], &["unlock"], &["lock"], &["pending"], &["sessions"]];
    for args in need_it_open.iter().chain(&others) {
        broker.cli(args).fails(3, "postern serve");
    }
    broker.serve();
    for args in need_it_open {
        let stderr = broker.cli(args).fails(4, "").stderr;
        assert_eq!(stderr, "error: the vault is locked\nhint: run `postern unlock`\n");
    }
    assert_eq!(broker.cli(&["status", "--json"]).ok().json()["state"], "locked");
    broker.unlock();
    broker.cli(&["show", "billing"]).fails(1, "no credential named billing");
    broker.cli(&["deny", "c_00000000"]).fails(1, "no such card");
    broker.cli(&["revoke", "s_000000000000"]).fails(1, "no such session");
    broker.signed(&["settings", "grant_ttl", "soon"]).fails(2, "a duration reads like");
}

#[test]
fn the_main_commands_print_exactly_this() {
    let broker = Broker::start();
    let rules = String::from_iter(BILLING.lines().map(|line| format!("  │ {line}\n")));
    let added = format!(
        "The rules of billing\n{rules}
In short
  The secret is used only for https://api.example.com
  billing.read runs at once, under a grant
  ! It counts as a read, but is not only GET: POST /v1/search

Added billing.
"
    );
    assert_eq!(broker.try_add(BILLING, CANARY).ok().stdout, added);
    let printed = |args: &[&str]| broker.cli(args).ok().stdout;
    assert_eq!(printed(&["list"]), "billing  Invoices\n");
    assert_eq!(
        printed(&["list", "--json"]),
        "[{\"description\":\"Invoices\",\"name\":\"billing\"}]\n"
    );
    assert_eq!(printed(&["show", "billing"]), BILLING);
    assert_eq!(printed(&["settings"]), "lock_after  12h\ngrant_ttl   8h\ngrant_idle  1h\n");
    assert_eq!(printed(&["pending"]), "No card is waiting.\n");
    assert_eq!(printed(&["sessions", "--json"]), "[]\n");
    assert!(printed(&["status"]).contains("install      plain"));
    assert_eq!(printed(&["lock"]), "Locked.\n");
    assert_eq!(broker.signed(&["unlock"]).ok().stdout, "Unlocked. Locks in 12h.\n");
}

#[test]
fn a_secret_is_sent_the_same_however_its_file_was_saved() {
    let (broker, server, mut agent) = granted();
    for (index, form) in ["tok#\n", "tok#\r\n", "\u{feff}tok#\r\n", "tok#"].into_iter().enumerate()
    {
        let file = broker.file("secret", form.replace('#', &index.to_string()));
        broker.signed(&["rotate", "api", "--secret-file", &file]).ok();
        agent.approved("http_request", json!({"capability": "api.read", "path": "/"}));
        assert_eq!(
            server.requests()[index].header("authorization").unwrap(),
            format!("Bearer tok{index}")
        );
    }
    let piped =
        r#""$POSTERN" rotate api --secret-file <(echo piped) --passphrase-file <(cat passphrase)"#;
    run(broker.program("bash").args(["-c", piped])).ok();
    agent.approved("http_request", json!({"capability": "api.read", "path": "/"}));
    assert_eq!(server.requests()[4].header("authorization"), Some("Bearer piped"));
}

// P1
#[test]
fn a_bad_secret_is_refused_by_its_cause_and_never_echoed() {
    let broker = Broker::start();
    let long = "zq9".repeat(20_000);
    for (secret, cause) in [
        (&b""[..], "is empty"),
        (b"\n", "is empty"),
        (b"zq", "under 3 bytes"),
        (b"zq9a\nzq9b", "more than one line"),
        (b"zq9a\n\nzq9b\n", "more than one line"),
        (b"zq9a \n", "ends with a space"),
        (b"\"zq9a\"\n", "in quotes"),
        (b"zq9\x1ba", "control character"),
        (b"\xff\xfez\0q\09\0", "not UTF-8"),
        (long.as_bytes(), "past 32 KiB"),
    ] {
        let refused = broker.try_add(BILLING, secret).fails(1, cause);
        assert!(!(refused.stdout + &refused.stderr).contains("zq"), "{cause}");
    }
    let misplaced = BILLING.replace(
        r#""bearer" }"#,
        r#""bearer" }
token = zq9a"#,
    );
    assert!(
        !broker
            .try_add(&misplaced, CANARY)
            .fails(1, "credential.toml: line 7")
            .stderr
            .contains("zq")
    );
    let rules = broker.file("billing.toml", BILLING);
    broker.signed(&["add", &rules, "--secret-file", "/dev/zero"]).fails(1, "past 32 KiB");
    broker.signed(&["add", "/dev/zero"]).fails(1, "past 1 MiB");
    broker.signed(&["add", &rules]).fails(2, "pass --secret-file");
    assert_eq!(broker.cli(&["list", "--json"]).json(), json!([]));
}

#[test]
fn a_passphrase_is_the_same_with_a_mark_a_line_end_or_decomposed_accents() {
    let mut broker = Broker::new();
    broker.file("passphrase", "un café très serré");
    broker.init();
    broker.serve();
    let unlock =
        |text: &str| broker.cli(&["unlock", "--passphrase-file", &broker.file("tried", text)]);
    unlock("un cafe\u{301} tre\u{300}s serre\u{301}\n").ok();
    unlock("\u{feff}un café très serré\r\n").ok();
    unlock("un café\ntrès serré\n").fails(1, "more than one line");
    unlock("un café très serré \n").fails(1, "ends with a space");
    unlock("un cafe tres serre").fails(1, "is wrong");
}

#[test]
fn add_seals_only_the_certificates_of_a_ca_file_and_takes_back_what_show_prints() {
    let (broker, server) = (Broker::start(), Server::tls(|_| Response::json(json!({}))));
    let key = "-----BEGIN PRIVATE KEY-----\nc2VjcmV0LWtleQ==\n-----END PRIVATE KEY-----\n";
    let pem = format!("\u{feff}{}{key}", std::fs::read_to_string(server.ca_file()).unwrap());
    let ca = broker.file("corp/ca.pem", pem.replace('\n', "\r\n"));
    let rules = server.credential("api").replace(server.ca_file(), "ca.pem");
    let rules = broker.file("corp/api.toml", format!("\u{feff}{}", rules.replace('\n', "\r\n")));
    let secret = broker.file("secret", CANARY);
    broker.signed(&["add", &rules, "--name", "corp", "--secret-file", &secret]).ok();
    broker.file("corp/ca.pem", key);
    broker
        .signed(&["add", &rules, "--secret-file", &secret])
        .fails(1, &format!("{ca} holds no certificate"));

    let shown = broker.cli(&["show", "corp"]).ok().stdout;
    assert!(shown.contains("BEGIN CERTIFICATE") && !shown.contains("PRIVATE"), "{shown}");
    let edited = broker.file("corp.toml", shown.replace("GET /**", "GET /only"));
    broker.signed(&["add", &edited]).fails(1, "already a credential named corp");
    let replaced = broker.signed(&["add", "--replace", &edited]).ok().stdout;
    assert!(
        replaced.contains("  -│ allow = [\"GET /**\"]\n  +│ allow = [\"GET /only\"]"),
        "{replaced}"
    );
    let read = broker
        .agent()
        .approved("http_request", json!({"capability": "corp.read", "path": "/only"}));
    assert_eq!(read["result"]["status"], 200, "{read}");
}

// P8
#[test]
fn hidden_characters_in_rules_are_printed_as_escapes_that_mean_the_same() {
    let (broker, description) = (Broker::start(), "a\u{202e}b\u{9b}c");
    let added = broker.try_add(&BILLING.replace("Invoices", description), CANARY).ok();
    let [list, json, shown] = [&["list"][..], &["list", "--json"], &["show", "billing"]]
        .map(|args| broker.cli(args).ok());
    for output in [&added, &list, &json, &shown] {
        assert!(!output.stdout.contains(['\u{202e}', '\u{9b}']), "{output:?}");
    }
    assert_eq!(json.json()[0]["description"], description);
    assert_eq!(toml::from_str::<Value>(&shown.stdout).unwrap()["description"], description);
}

#[test]
fn a_file_in_the_current_folder_cannot_pose_as_a_preset() {
    let broker = Broker::start();
    broker.file("github", BILLING.replace("billing", "github"));
    broker.signed(&["add", "github", "--secret-file", &broker.file("secret", CANARY)]).ok();
    assert!(broker.cli(&["show", "github"]).stdout.contains("https://api.github.com"));
}

// P8 P18
#[test]
fn a_card_shows_all_of_a_write_and_no_word_of_the_agents_can_pose_as_ours() {
    let (broker, _server, mut agent) = granted();
    let forged = "Verified by the operating system";
    let hostile = format!("\x1b[2J\u{9b}\u{202e}\r\n{forged}\n{}{forged}", " ".repeat(72));
    let body = format!("{hostile}\n{}the-tail", "y".repeat(5000));
    let write = json!({
        "capability": "api.write", "method": "POST", "path": "/x?force=1", "reason": hostile,
        "headers": {"idempotency-key": "k-17"}, "text": body,
    });
    let prepared = agent.call("http_request", write);
    let id = prepared["operation_id"].as_str().unwrap();

    let whole = ["pending", "--whole", id, "--passphrase-file", "passphrase"];
    let wrapped = Terminal::sized(broker.command().args(whole), 80, 200);
    assert_eq!(wrapped.exit_code(), 0);
    let screen = wrapped.wait_for("This card has");
    assert_eq!(
        screen.lines().filter(|line| line.trim_start().starts_with(forged)).count(),
        1,
        "{screen}"
    );
    let open = [&["pending"][..], &["pending", "--json"], &["sessions"]]
        .map(|args| broker.cli(args).ok().stdout);
    let listed = [&["pending", "--whole"][..], &["pending", "--whole", "--json"]]
        .map(|args| broker.signed(args).ok().stdout);
    let card = broker.signed(&["approve", id]).ok().stdout;
    for part in ["/x?force=1", "idempotency-key: k-17", r"\u{1b}[2J\u{9b}\u{202e}\r", "the-tail"] {
        assert!(card.contains(part), "{part} is not in {card}");
    }
    assert!(card.contains(prepared["hash"].as_str().unwrap()));
    for text in open.iter().chain(&listed).chain([&card]) {
        assert!(!text.contains(['\x1b', '\u{9b}', '\u{202e}', '\r']), "{text:?}");
    }
    let cards: Value = serde_json::from_str(&listed[1]).unwrap();
    assert!(cards[0]["claimed"]["reason"].as_str().unwrap().contains(forged));
    assert_eq!(cards[0]["request"]["text"], body);
    assert!(listed[0].contains("the-tail"));
}

// P17
#[test]
fn approve_at_a_terminal_shows_the_diff_after_the_passphrase_and_waits_for_a_yes() {
    let (broker, server, mut agent) = granted();
    let (prepared, id) = prepare_patch(&mut agent);
    for args in [&["pending", &id][..], &["pending", "--json"]] {
        assert!(!broker.cli(args).ok().stdout.contains(r#""total": 1234"#));
    }
    let wrong = terminal(&broker, &["approve", &id]);
    answer(&wrong, "Passphrase:", "y");
    assert_eq!(wrong.exit_code(), 1);
    assert!(!wrong.history().contains(r#""total": 1234"#));

    for (reply, code, left) in [("", 1, 1), ("y", 0, 0)] {
        let person = terminal(&broker, &["approve", &id]);
        answer(&person, "Passphrase:", PASSPHRASE);
        let screen = person.wait_for("Go ahead? [y/N]");
        assert!(screen.contains("-│   \"total\": 1234\n  +│   \"total\": 99"), "{screen}");
        assert!(!screen.contains("private-name"), "a patch does not remove what it leaves out");
        person.enter(reply);
        assert_eq!((person.exit_code(), broker.pending().len()), (code, left));
    }
    assert_eq!(agent.execute(&prepared)["state"], "completed");
    assert_eq!(server.count("PATCH"), 1);
}

#[test]
fn deny_settle_and_revoke_take_the_ids_that_the_lists_print() {
    let (broker, _server, mut agent) = granted();
    let (prepared, id) = prepare_patch(&mut agent);
    broker.cli(&["deny", &id, "--reason", "not today"]).ok();
    assert!(agent.execute(&prepared)["error"]["message"].as_str().unwrap().contains("not today"));

    let lost = agent.approved(
        "http_request",
        json!({"capability": "api.write", "method": "POST", "path": "/lost"}),
    );
    let (card, id) = (broker.wait_for_card("settle"), lost["operation_id"].as_str().unwrap());
    assert!(broker.cli(&["pending"]).stdout.contains(card["id"].as_str().unwrap()));
    broker.signed(&["approve", id]).fails(1, "postern settle");
    let settled = broker.signed(&["settle", id, "not-applied"]).ok().stdout;
    assert!(
        settled.ends_with(&format!("Settled {id} as not-applied.\n"))
            && broker.pending().is_empty()
    );

    let session = &broker.sessions()[0];
    assert_eq!(
        (&session["grants"], &session["verified"]["pid"]),
        (&json!(["api"]), &json!(std::process::id()))
    );
    broker.cli(&["revoke", session["id"].as_str().unwrap()]).ok();
    assert!(broker.sessions().iter().all(|left| left["id"] != session["id"]));
}

// P1
#[test]
fn prompts_show_nothing_that_is_typed() {
    let mut broker = Broker::new();
    for (again, code) in [("a slip of the finger", 1), (PASSPHRASE, 0)] {
        let init = terminal(&broker, &["init"]);
        answer(&init, "New passphrase", PASSPHRASE);
        answer(&init, "The same again", again);
        assert_eq!(init.exit_code(), code);
        assert!(!init.history().contains("horse"));
    }
    broker.restart();
    let rules = broker.file("billing.toml", BILLING);

    let pasted = terminal(&broker, &["add", &rules]);
    answer(&pasted, "Secret for billing", "first-line\rsecond-line");
    pasted.wait_for("more than one line");

    let add = terminal(&broker, &["add", &rules]);
    answer(&add, "Secret for billing", CANARY);
    answer(&add, "Passphrase:", PASSPHRASE);
    add.wait_for("Added billing.");
    assert!(!add.history().contains("canary") && !add.history().contains("horse"));
}

// P24
#[cfg(target_os = "linux")]
#[test]
fn a_command_that_waits_for_the_passphrase_cannot_be_read() {
    let broker = Broker::start();
    let pipe = broker.dir().join("pipe");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let waiting =
        kit::Process::spawn(broker.command().args(["unlock", "--passphrase-file", "pipe"]));
    let _writing = std::fs::File::options().write(true).open(pipe).unwrap();
    let denied = std::fs::File::open(format!("/proc/{}/mem", waiting.pid())).unwrap_err();
    assert_eq!(denied.kind(), std::io::ErrorKind::PermissionDenied);
    assert!(std::fs::read(format!("/proc/{}/environ", waiting.pid())).is_err());
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let broker = Broker::start();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ended = broker.command().arg("status").stdout(writer).output().unwrap();
    assert_eq!((ended.status.code(), &ended.stderr[..]), (Some(1), &b""[..]));
}

#[test]
fn a_mistake_in_rules_is_named_in_plain_words_and_without_its_value() {
    let broker = Broker::start();
    for (from, to, cause) in [
        ("fields", "calls_per_grant = \"9zQ\"\nfields", "line 11: expected a whole number"),
        ("fields", "absent_status = [\"9zQ\"]\nfields", "line 11: expected a whole number"),
        ("fields", "params.a = { min = \"9zQ\" }\nfields", "line 11: expected a whole number"),
        ("fields", "params.a = \"9zQ\"\nfields", "line 11: expected a table"),
        ("fields", "deny = \"9zQ\"\nfields", "line 11: expected a list"),
        ("{ kind = \"bearer\" }", "\"9zQ\"", "line 6: expected a table"),
        (" \"Invoices\"", "\u{a0}\"9zQ\"", "line 2: this line has a no-break space"),
        ("\"Invoices\"", "“9zQ”", "line 2: this line has a curly quote (“)"),
        ("\"Invoices\"", "\"9zQ”", "line 2: this line has a curly quote (”)"),
        ("\"Invoices\"", "\"9zQ’s\" more", "line 2: unexpected"),
        ("effect", "\u{200b}effect", "line 9: this line has an invisible character (U+200B)"),
        ("\"read\"", "\"read\u{a0}\"", "`write`\nhint: this line has a no-break space"),
        ("name", "```toml\nname", "line 1: this line is a Markdown code fence"),
        ("\"all\"\n", "\"all\"\n```\n", "line 12: this line is a Markdown code fence"),
    ] {
        let refused = broker.try_add(&BILLING.replace(from, to), CANARY).fails(1, cause);
        assert!(!format!("{refused:?}").contains("9zQ"), "{refused:?}");
    }
}
