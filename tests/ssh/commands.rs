//! Named commands: their parameters, their output, and how they stop.

use crate::*;
use kit::{Sshd, alive, eventually, wait_for};

const ECHO: &str = r#"[capabilities.echo]
effect = "read"
command = ["printf", "%s", "{text}"]
params.text = { pattern = "(?s).*", max_length = 200 }
"#;

#[test]
fn streams_stay_apart_and_exit_codes_and_signals_are_true() {
    let server = Sshd::start("");
    let (_broker, mut agent) = granted(
        &server,
        &[
            &sh("both", "read", "echo out; echo err >&2", ""),
            &sh("three", "read", "exit 3", ""),
            &sh("killed", "read", "kill -KILL 0", ""),
            &sh("binary", "read", r"printf '\377\376\000'", ""),
        ],
    );
    let both = run(&mut agent, "both", json!({}));
    assert_eq!(stdout(&both), "out\n");
    assert_eq!(both["result"]["stderr"]["text"], "err\n");
    assert_eq!(both["result"]["exit_code"], 0);
    let three = run(&mut agent, "three", json!({}));
    assert_eq!((stdout(&three), &three["result"]["exit_code"]), ("", &json!(3)));
    assert_eq!(run(&mut agent, "killed", json!({}))["result"]["signal"], "KILL");
    assert_eq!(run(&mut agent, "binary", json!({}))["result"]["stdout"]["base64"], "//4A");
    assert_eq!(logins(&server), 1, "the connection is reused");
}

#[test]
fn input_reaches_only_a_command_that_takes_it_and_always_ends() {
    let server = Sshd::start("");
    let (_broker, mut agent) = granted(
        &server,
        &[&sh("bare", "read", "cat", ""), &sh("twice", "read", "tee /dev/stderr", "stdin = true")],
    );
    assert_eq!(stdout(&run(&mut agent, "bare", json!({}))), "");
    let refused = agent.call("ssh_command", json!({"capability": "web.bare", "stdin": "x"}));
    error(&refused, "denied", "not_allowed");
    // More than a window each way, so that sending and receiving must overlap.
    let input = "0123456789".repeat(600_000);
    let echoed = agent.call("ssh_command", json!({"capability": "web.twice", "stdin": input}));
    assert!(input.starts_with(stdout(&echoed)));
    for stream in ["stdout", "stderr"] {
        assert_eq!(echoed["result"][stream]["bytes"], input.len());
    }
}

// P14
#[test]
fn a_parameter_is_literal_text_or_refused() {
    let server = Sshd::start("");
    let typed = r#"[capabilities.typed]
effect = "read"
command = ["echo", "{unit}", "n={n}", "{word}"]
params.unit = { one_of = ["nginx", "-a b"] }
params.n = { min = 1, max = 9, default = 5 }
params.word = { pattern = "[a-z]+", max_length = 4, default = "w" }
"#;
    let (_broker, mut agent) = granted(&server, &[ECHO, typed]);
    let mark = server.dir().join("x").display().to_string();
    for text in ["a; touch X", "$(touch X)", "`touch X`", "'; touch X; '", "a > X", "*", "~", ""] {
        let text = text.replace('X', &mark);
        assert_eq!(stdout(&run(&mut agent, "echo", json!({"text": text}))), text);
    }
    for text in ["a\ntouch X", "--output=X", "a\0", &"a".repeat(201)] {
        let answer = run(&mut agent, "echo", json!({"text": text.replace('X', &mark)}));
        error(&answer, "denied", "not_allowed");
    }
    assert!(!std::fs::exists(mark).unwrap());
    assert_eq!(stdout(&run(&mut agent, "typed", json!({"unit": "-a b", "n": 9}))), "-a b n=9 w\n");
    for (name, value) in [
        ("unit", json!("app")),
        ("n", json!(10)),
        ("n", json!("1 2")),
        ("word", json!("ab1")),
        ("word", json!("abcde")),
    ] {
        let mut args = json!({"unit": "nginx"});
        args[name] = value;
        assert!(error(&run(&mut agent, "typed", args), "denied", "not_allowed").contains(name));
    }
    for args in [json!({}), json!({"unit": "nginx", "script": "id"})] {
        assert_eq!(run(&mut agent, "typed", args)["error"]["code"], "invalid_request");
    }
}

// P14
#[cfg(target_os = "linux")]
#[test]
fn random_text_comes_back_unchanged_through_every_login_shell() {
    use proptest::strategy::{Strategy, ValueTree};
    let broker = Broker::start();
    let mut runner = proptest::test_runner::TestRunner::deterministic();
    let texts = r#"([ -~]|['"\\!$`{}*?~ #%=^]|\PC|[\t\n\r\u{85}\u{f600}]{0,1}x){0,16}"#;
    for shell in ["sh", "bash", "zsh", "fish", "tcsh"] {
        let server = Sshd::with_account(&format!("/bin/{shell}"), "");
        server.add_to(&broker, shell, ECHO);
        let (mut agent, mut passed) = (broker.agent(), 0);
        agent.grant(shell);
        for _ in 0..150 {
            let text = texts.new_tree(&mut runner).unwrap().current();
            let call = json!({"capability": format!("{shell}.echo"), "args": {"text": text}});
            let answer = agent.call("ssh_command", call);
            if text.starts_with('-') || text.contains(char::is_control) {
                error(&answer, "denied", "not_allowed");
            } else {
                assert_eq!(stdout(&answer), text, "{shell}: {answer}");
                passed += 1;
            }
        }
        assert!(passed > 50, "{passed}");
    }
}

// P14
#[test]
fn a_script_is_opt_in_shown_whole_and_approved_singly() {
    let server = Sshd::start("");
    let (broker, mut agent) =
        granted(&server, &["[capabilities.shell]\neffect = \"write\"\nscript = true\n"]);
    let prepared = run(&mut agent, "shell", json!({"script": "cd; echo one >> m\necho \u{1b}two"}));
    let card = broker.wait_for_card("operation");
    assert_eq!(read(&server, "m"), "");
    let shown = broker.signed(&["approve", card["id"].as_str().unwrap()]).ok().stdout;
    assert!(shown.contains("echo one >> m") && shown.contains(r"echo \u{1b}two"), "{shown}");
    assert_eq!(stdout(&agent.execute(&prepared)), "\u{1b}two\n");
    assert_eq!(read(&server, "m"), "one\n");
    let as_read = server.credential("bad", "[capabilities.a]\neffect = \"read\"\nscript = true");
    broker.try_add(&as_read, server.key()).fails(1, "a script can do anything");
}

// P18
#[test]
fn a_write_is_bound_to_its_revision_runs_once_and_is_read_back() {
    let server = Sshd::start("");
    let more =
        "revision = ['sh', '-c', 'cd; cat count']\nread_back = ['sh', '-c', 'cd; wc -l count']";
    let (_broker, mut agent) = granted(
        &server,
        &[
            &sh("count", "read", "cat count", ""),
            &sh("bump", "write", "echo x >> count", more),
            &sh("typo", "write", "echo x >> count", "revision = [\"no-such-program\"]"),
        ],
    );
    let stale = ready(&mut agent, "ssh_command", call("bump"));
    server.file("count", "");
    assert_eq!(agent.execute(&stale)["error"]["code"], "stale_revision");
    let revision = run(&mut agent, "count", json!({}))["result"]["revision"].clone();
    assert!(revision.is_string());
    let bump = json!({"capability": "web.bump", "if_revision": revision});
    let fresh = ready(&mut agent, "ssh_command", bump.clone());
    for _ in 0..2 {
        let done = agent.execute(&fresh);
        assert_eq!(done["read_back"]["stdout"]["text"].as_str().unwrap().trim(), "1 count");
    }
    assert_eq!(agent.call("ssh_command", bump)["error"]["code"], "stale_revision");
    assert!(
        error(&run(&mut agent, "typo", json!({})), "failed", "bad_response").contains("revision")
    );
    assert_eq!(read(&server, "count"), "x\n");
}

/// It notes its process, says something, and would leave a mark much later.
fn slow(name: &str, effect: &str, start: &str, more: &str) -> String {
    sh(name, effect, &format!("{start} echo early; echo $$ > {name}; sleep 300; touch m"), more)
}

fn started(server: &SshServer, name: &str) -> u32 {
    wait_for("the command to start", || read(server, name).trim().parse().ok())
}

// P19
#[test]
fn a_time_out_signals_the_command_and_keeps_its_output() {
    let server = Sshd::start("");
    let (_broker, mut agent) = granted(
        &server,
        &[
            &slow("look", "read", "", "timeout = \"3s\""),
            &slow("stubborn", "write", "trap '' TERM;", "timeout = \"3s\""),
        ],
    );
    stdout(&run(&mut agent, "hello", json!({})));
    for (name, state) in [("look", "failed"), ("stubborn", "indeterminate")] {
        let answer = agent.approved("ssh_command", call(name));
        error(&answer, state, "timeout");
        assert_eq!(answer["result"]["stdout"]["text"], "early\n", "{answer}");
        eventually("the command to die", || !alive(started(&server, name)));
    }
    error(&agent.call("ssh_command", call("stubborn")), "denied", "unsettled_write");
    assert!(!server.dir().join("m").exists());
}

// P13, P19
#[test]
fn a_cancel_a_revoke_and_a_lock_each_signal_the_command() {
    let server = Sshd::start("");
    let rules = ["cancel", "revoke", "lock"].map(|name| slow(name, "write", "", ""));
    let (broker, _) = granted(&server, &rules.each_ref().map(String::as_str));
    for name in ["cancel", "revoke", "lock"] {
        let mut agent = broker.agent();
        agent.grant("web");
        let id = ready(&mut agent, "ssh_command", call(name))["operation_id"].take();
        let executing = agent.start("execute", json!({"operation_id": id}));
        let pid = started(&server, name);
        match name {
            "cancel" => {
                agent.call("cancel_operation", json!({"operation_id": id}));
                let answer = agent.finish(executing);
                assert_eq!(answer["state"], "indeterminate", "{answer}");
                assert_eq!(answer["result"]["stdout"]["text"], "early\n", "{answer}");
            }
            "revoke" => drop(broker.cli(&["revoke", &agent.session()]).ok()),
            _ => drop(broker.cli(&["lock"]).ok()),
        }
        eventually(&format!("{name} to end the command"), || !alive(pid));
    }
}

#[test]
fn a_stop_that_the_server_ignores_is_reported_as_unconfirmed() {
    let server = Sshd::start("ForceCommand while echo .; do sleep 0.2; done");
    let (_broker, mut agent) = granted(&server, &[&sh("look", "read", "", "timeout = \"3s\"")]);
    assert!(
        error(&run(&mut agent, "look", json!({})), "failed", "timeout").contains("not confirm")
    );
}

#[test]
fn a_command_that_is_quiet_for_35_seconds_completes() {
    let server = Sshd::start("");
    let (_broker, mut agent) = granted(&server, &[&sh("quiet", "read", "sleep 35; echo done", "")]);
    assert_eq!(stdout(&agent.approved("ssh_command", call("quiet"))), "done\n");
}

#[test]
fn long_output_is_paged_and_endless_output_is_cut() {
    let server = Sshd::start("");
    let (_broker, mut agent) = granted(
        &server,
        &[
            &sh("seq", "read", "seq -f %.0f 1 5000000", ""),
            &sh("endless", "read", "yes", ""),
            &sh("noisy", "write", "head -c 70000000 /dev/zero; exit 4", ""),
        ],
    );
    let first = agent.approved("ssh_command", call("seq"));
    assert!(stdout(&first).starts_with("1\n2\n"));
    assert_eq!(first["result"]["stdout"]["bytes"], 38_888_896);
    assert_eq!(first["result"]["stdout"]["next_offset"], stdout(&first).len());
    let page = json!({"operation_id": first["operation_id"], "offset": 38_888_896 - 8});
    assert_eq!(stdout(&agent.call("get_operation", page)), "5000000\n");
    let endless = agent.approved("ssh_command", call("endless"));
    assert!(stdout(&endless).starts_with("y\n"));
    assert_eq!(endless["result"]["truncated"], true, "{endless}");
    let noisy = agent.approved("ssh_command", call("noisy"));
    assert_eq!(noisy["result"]["exit_code"], 4, "a write runs to its end");
    assert_eq!(noisy["result"]["truncated"], true);
    for cut in [endless, noisy] {
        assert!(cut["result"]["note"].as_str().unwrap().contains("past 64 MiB"));
    }
}

#[test]
fn each_command_is_an_exec_request_that_a_forced_command_sees() {
    let server = Sshd::start("ForceCommand echo \"forced: $SSH_ORIGINAL_COMMAND\"");
    let (_broker, mut agent) = granted(&server, &[]);
    for _ in 0..3 {
        assert_eq!(stdout(&run(&mut agent, "hello", json!({}))), "forced: echo hello\n");
    }
    assert_eq!(server.log().matches("Starting session").count(), 3);
}

#[test]
fn a_mistaken_template_is_named_and_other_braces_are_literal() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    let rules =
        |rest| server.credential("web", &format!("[capabilities.a]\neffect = \"read\"\n{rest}"));
    for (rest, message) in [
        ("command = ['echo', '{x}']", "needs a `params.x`"),
        ("command = ['echo']\nparams.x = { min = 1, max = 2 }", "would be ignored"),
        ("command = ['{x}']\nparams.x = { pattern = '.*' }", "names the program"),
        ("command = ['echo', '{x}']\nparams.x = { min = 1 }", "`min` and `max`"),
        ("command = []", "at least one word"),
        ("root = 'srv'", "absolute"),
    ] {
        broker.try_add(&rules(rest), server.key()).fails(1, message);
    }
    broker.add(&rules("command = ['echo', '${HOME} %{a} {{end}} a{3} {print $1}']"), server.key());
    let answer = broker.agent().approved("ssh_command", call("a"));
    assert_eq!(stdout(&answer), "${HOME} %{a} {{end}} a{3} {print $1}\n");
}

// P19
#[test]
fn a_write_that_exits_but_leaves_a_daemon_is_completed() {
    let server = Sshd::start("");
    let start = sh("start", "write", "sleep 8 & echo started", "timeout = '2s'");
    let (_broker, mut agent) = granted(&server, &[&start]);
    let answer = agent.approved("ssh_command", call("start"));
    assert_eq!((stdout(&answer), &answer["result"]["exit_code"]), ("started\n", &json!(0)));
    assert!(answer["result"]["note"].as_str().unwrap().contains("holds its output"), "{answer}");
}
