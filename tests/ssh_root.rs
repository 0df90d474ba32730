//! SSH, where the server needs root to set up: real sudo, other owners, and a small disk.
#![cfg(test)]
#![cfg(target_os = "linux")]

use kit::{Agent, Broker, CANARY, MARKER, Sshd, Value, json};
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

const ASKS: &str = "{user} ALL=(ALL) ALL";
const RULES: &str = r#"
[capabilities]
whoami = { effect = "read", sudo = true, command = ["id", "-un"] }
other = { effect = "read", sudo = true, command = ["sudo", "-u", "nobody", "id", "-un"] }
copy = { effect = "read", sudo = true, stdin = true, command = ["cat"] }
typed = { effect = "read", sudo = true, stdin = true, tty = true, command = ["cat"] }
shell = { effect = "write", sudo = true, script = true }
"#;

struct Host {
    agent: Agent,
    broker: Broker,
    server: Sshd,
}

impl Host {
    fn new(sudoers: &str, password: &str) -> Self {
        let (server, broker) = (Sshd::with_sudo(sudoers), Broker::start());
        let rules = broker.file("web.toml", server.credential("web", RULES));
        let sudo = broker.file("sudo-password", format!("{password}\n"));
        let secrets = ["--secret-file", &server.key_file, "--sudo-secret-file", &sudo];
        broker.signed(&[&["add", &rules], &secrets[..]].concat()).ok();
        Self { agent: broker.agent(), broker, server }
    }

    fn call(&mut self, name: &str, mut arguments: Value) -> Value {
        arguments["capability"] = json!(format!("web.{name}"));
        let answer = self.agent.approved("ssh_command", arguments);
        assert!(!answer.to_string().contains(CANARY));
        answer
    }

    #[track_caller]
    fn output(&mut self, name: &str, arguments: Value) -> String {
        let answer = self.call(name, arguments);
        assert_eq!(answer["result"]["exit_code"], 0, "{answer}");
        assert_eq!(answer["result"]["stderr"]["text"].as_str().unwrap_or_default(), "");
        answer["result"]["stdout"]["text"].as_str().unwrap().into()
    }
}

// P1
#[test]
#[ignore = "needs root: use scripts/test"]
fn the_password_reaches_sudo_and_never_the_commands_input() {
    let mixed = "{user} ALL=(ALL) ALL\n{user} ALL=NOPASSWD: /usr/bin/cat";
    let only = "{user} ALL=(ALL) /usr/bin/cat, /usr/bin/id -un";
    for (defaults, rules) in [
        ("lecture=always, use_pty", ASKS),
        ("timestamp_type=global", ASKS),
        ("timestamp_timeout=0, lecture=always, use_pty", only),
        ("env_reset", only),
        ("env_reset", "{user} ALL=(ALL) NOPASSWD: ALL"),
        ("env_reset", mixed),
        ("timestamp_timeout=0", mixed),
    ] {
        let mut host = Host::new(&format!("Defaults {defaults}\n{rules}"), CANARY);
        eprintln!("{defaults}: {rules}");
        assert_eq!(host.output("whoami", json!({})), "root\n");
        assert_eq!(host.output("other", json!({})), "nobody\n");
        for name in ["copy", "typed"] {
            for input in ["", "one\ntwo"] {
                assert_eq!(host.output(name, json!({"stdin": input})), input, "{name}");
            }
        }
    }
}

// P1, P2
#[test]
#[ignore = "needs root: use scripts/test"]
fn the_card_shows_sudo_and_the_password_is_in_no_argument_variable_or_answer() {
    let mut host = Host::new(ASKS, CANARY);
    let dir = host.server.dir().display().to_string();
    host.server.file("leak", CANARY);
    let family = "p=$$; for _ in 1 2 3; do cat /proc/$p/cmdline /proc/$p/environ; \
                  p=$(ps -o ppid= $p | tr -d ' '); done";
    let script = format!("cd {dir}\n({family}) > seen\ncat leak");
    assert_eq!(host.output("shell", json!({"args": {"script": script}})), MARKER);
    let seen = fs::read_to_string(format!("{dir}/seen")).unwrap();
    assert!(
        seen.contains("SUDO_USER") && seen.contains("SSH_CONNECTION") && !seen.contains(CANARY)
    );
    host.agent.call("ssh_command", json!({"capability": "web.shell", "args": {"script": "id"}}));
    let card = host.broker.wait_for_card("operation");
    let shown = host.broker.signed(&["approve", card["id"].as_str().unwrap()]).ok().stdout;
    assert!(shown.contains("sudo sh -c id"), "{shown}");
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn what_sudo_refuses_has_not_run_and_is_named() {
    for (sudoers, password, code, words) in [
        (ASKS, "wrong", "auth_failed", "did not accept the sealed password"),
        ("Defaults passwd_tries=1\n{user} ALL=(ALL) ALL", "wrong", "auth_failed", "did not accept"),
        ("Defaults requiretty\n{user} ALL=(ALL) ALL", CANARY, "not_allowed", "tty = true"),
        ("root ALL=(ALL) ALL", CANARY, "not_allowed", "sudo -l"),
    ] {
        let mut host = Host::new(sudoers, password);
        let mark = host.server.dir().join("mark");
        let answer = host.call("shell", json!({"args": {"script": format!("touch {mark:?}")}}));
        assert!(answer["error"]["code"] == code && answer["state"] != "indeterminate", "{answer}");
        assert!(answer["error"]["message"].as_str().unwrap().contains(words), "{answer}");
        assert!(!mark.exists());
    }
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn input_that_a_terminal_would_change_is_refused() {
    let mut host = Host::new(ASKS, CANARY);
    for input in ["a\u{4}b", "a\u{7f}", &"x".repeat(1001)] {
        assert_eq!(host.call("typed", json!({"stdin": input}))["error"]["code"], "not_allowed");
        assert_eq!(host.output("copy", json!({"stdin": input})), input);
    }
}

/// Writes a file under `root`.
fn writer(server: &Sshd, root: &str) -> impl FnMut(&str, &str) -> Value + use<> {
    let broker = Broker::start();
    server.add_to(
        &broker,
        "web",
        &format!("[capabilities.files]\neffect = 'write'\nroot = {root:?}"),
    );
    move |path, text| {
        let call =
            json!({"capability": "web.files", "action": "write", "path": path, "text": text});
        broker.agent().approved("ssh_file", call)
    }
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn a_file_of_another_owner_is_written_if_the_login_may_and_keeps_that_owner() {
    let server = Sshd::start("");
    let mut write = writer(&server, server.dir().to_str().unwrap());
    for (mode, content) in [(0o666, "new"), (0o644, "old"), (0o444, "old"), (0o4777, "old")] {
        let path = server.file(&format!("{mode:o}"), "old");
        chown(&path, Some(0), Some(0)).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        let answer = write(&format!("{mode:o}"), "new");
        assert_eq!(answer["error"]["code"] == "not_allowed", content == "old", "{answer}");
        let now = fs::metadata(&path).unwrap();
        assert_eq!((now.uid(), now.gid(), now.mode() & 0o7777), (0, 0, mode));
        assert_eq!(fs::read_to_string(path).unwrap(), content);
    }
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn a_disk_with_room_for_the_draft_alone_leaves_the_file_as_it_was() {
    // Its `/var/log` is a file system of its own.
    let server = Sshd::with_sudo(ASKS);
    let inside = |script: &str| {
        let mut enter = std::process::Command::new("nsenter");
        kit::run(enter.args(["-m", "-t", &server.pid().to_string(), "sh", "-ec", script]))
            .ok()
            .stdout
    };
    inside("mount -o remount,size=300k /var/log; cd /var/log; printf old > f; chmod 777 . f");
    let answer = writer(&server, "/var/log")("f", &"x".repeat(200_000));
    assert_eq!(answer["state"], "failed", "{answer}");
    assert_eq!(inside("cd /var/log; ls -A; cat f"), "f\nold");
}
