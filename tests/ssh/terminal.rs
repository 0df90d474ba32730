//! Commands with `tty = true`.

use crate::*;
use kit::Sshd;

const TTY: &str = "tty = true\nstdin = true";

#[cfg(target_os = "linux")]
#[test]
fn a_terminal_echoes_nothing_changes_no_byte_and_ends_its_input() {
    let server = Sshd::with_account("/bin/sh", "");
    let probe = "test -t 0 && test -t 1 && echo yes > /dev/tty; echo err >&2; exit 3";
    let (_broker, mut agent) = granted(
        &server,
        &[
            &sh("probe", "read", probe, TTY),
            &sh("copy", "read", "cat; cat; echo .", TTY),
            &sh("slow", "read", "echo $$ > pid; sleep 300", "tty = true\ntimeout = '2s'"),
        ],
    );
    let probed = run(&mut agent, "probe", json!({}));
    assert_eq!((stdout(&probed), &probed["result"]["exit_code"]), ("yes\nerr\n", &json!(3)));
    for input in ["", "one\n", "no end", "a\tb\r\né\\\n", &"0123456789\n".repeat(20_000)] {
        let call = json!({"capability": "web.copy", "stdin": input, "max_bytes": 1 << 20});
        assert!(stdout(&agent.call("ssh_command", call)) == format!("{input}.\n"), "{:.20}", input);
    }
    error(&run(&mut agent, "slow", json!({})), "failed", "timeout");
    let pid = read(&server, "pid").trim().parse().unwrap();
    kit::eventually("the command to die", || !kit::alive(pid));
}

#[test]
fn a_server_that_gives_no_terminal_is_named_and_runs_nothing() {
    let server = Sshd::start("PermitTTY no");
    let (_broker, mut agent) = granted(&server, &[&sh("mark", "write", "echo x > mark", TTY)]);
    let answer = agent.approved("ssh_command", call("mark"));
    assert!(answer["error"]["message"].as_str().unwrap().contains("PermitTTY"), "{answer}");
    assert!(answer["state"] != "indeterminate" && read(&server, "mark").is_empty());
}

// P2
#[cfg(target_os = "linux")]
#[test]
fn what_a_terminal_shows_is_scrubbed_also_on_dropbear() {
    let (server, broker) = (kit::Dropbear::start(), Broker::start());
    server.file("leak", kit::CANARY);
    let rules = server.credential("web", &sh("hello", "read", "test -t 1 && cat - leak", TTY));
    broker.add(&rules.replace("\"key\"", "\"password\""), kit::CANARY);
    assert_eq!(stdout(&hello(&broker, "web")), kit::MARKER);
}
