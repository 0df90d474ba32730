//! A write whose authority ends while it waits is not sent.

use crate::relay::{Mishap, Relay};
use crate::*;
use kit::Sshd;
use std::{thread::sleep, time::Duration};

const TTL: &str = "approval_ttl = '4s'";

/// Holds an approved write after `bytes`, and lets it go when its approval has expired.
fn expire(relay: &Relay, agent: &mut Agent, (tool, request): (&str, Value), bytes: usize) {
    let id = ready(agent, tool, request)["operation_id"].take();
    relay.plan(bytes, Mishap::Hold);
    let executing = agent.start("execute", json!({"operation_id": id}));
    relay.wait_until_held();
    sleep(Duration::from_millis(4100));
    relay.mend();
    let answer = agent.finish(executing);
    assert!(answer["error"]["code"] == "expired" && answer["state"] != "indeterminate", "{answer}");
}

// P18
#[test]
fn a_command_is_not_sent_if_its_approval_expires_during_the_login_or_the_probe() {
    let server = Sshd::start("");
    let relay = Relay::to(&server);
    let (_broker, mut agent) = relay.granted(&sh("bump", "write", "echo x >> count", TTL));
    for _ in ["the login", "the probe"] {
        expire(&relay, &mut agent, ("ssh_command", call("bump")), 1);
        stdout(&run(&mut agent, "hello", json!({})));
    }
    assert_eq!(read(&server, "count"), "");
}

// P18
#[test]
fn a_file_is_not_changed_if_its_approval_expires_during_the_upload() {
    let server = Sshd::start("");
    server.file("root/f", "old");
    let relay = Relay::to(&server);
    let (_broker, mut agent) = relay.granted(&files(&server, TTL));
    for path in ["f", "new"] {
        expire(&relay, &mut agent, ("ssh_file", write(path, &"x".repeat(200_000))), 100_000);
    }
    assert_eq!((read(&server, "root/f"), names(&server, "root")), ("old".into(), vec!["f".into()]));
}

// P11
#[test]
fn a_command_that_waits_for_its_login_is_not_sent_after_a_lock() {
    let server = Sshd::start("");
    let relay = Relay::to(&server);
    let (broker, mut agent) = relay.granted(&sh("bump", "write", "echo x >> count", ""));
    stdout(&run(&mut agent, "hello", json!({})));
    let id = ready(&mut agent, "ssh_command", call("bump"))["operation_id"].take();
    relay.plan(1, Mishap::Hold);
    let executing = agent.start("execute", json!({"operation_id": id}));
    relay.wait_until_held();
    let mut locking = kit::Process::spawn(broker.command().arg("lock"));
    sleep(Duration::from_secs(2));
    relay.mend();
    locking.wait();
    let answer = agent.finish(executing);
    assert!(answer["error"]["code"] == "locked" && answer["state"] != "indeterminate", "{answer}");
    assert_eq!(read(&server, "count"), "");
}

// P18
#[test]
fn a_push_is_not_sent_if_its_approval_expires_before_git_answers() {
    let script =
        r#"cd; while [ -e hold ]; do echo > held; sleep 0.1; done; eval "$SSH_ORIGINAL_COMMAND""#;
    let (server, broker) = (Sshd::start(&format!("ForceCommand {script}")), Broker::start());
    let origin = format!("{}/app", server.dir().display());
    server.add_to(
        &broker,
        "box",
        &format!("[capabilities.push]\neffect = 'write'\ngit = ['{origin}']\n{TTL}"),
    );
    broker.file(".gitconfig", "[user]\nname = A\nemail = a@example.com\n");
    let shell = broker.shell_by(broker.command().env("GIT_SSH_COMMAND", "false"), &["box"]);
    shell.sh(&format!("git init -q --bare {origin}; git init -q work")).ok();
    shell.sh("git -C work commit -q --allow-empty -m one").ok();
    let pushing = shell.start(&format!("git -C work push box:{origin} HEAD:refs/heads/main"));
    let card = broker.wait_for_card("operation");
    let hold = server.file("hold", "");
    broker.approve(&card);
    kit::eventually("git to be asked for", || read(&server, "held") == "\n");
    sleep(Duration::from_millis(4100));
    std::fs::remove_file(hold).unwrap();
    pushing.finish().fails(1, "expired");
    assert_eq!(shell.sh(&format!("git -C {origin} for-each-ref")).ok().stdout, "");
}
