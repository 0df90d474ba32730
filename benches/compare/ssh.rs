//! Commands on real OpenSSH, beside fast-mcp-ssh and `ssh` with ControlMaster.

use std::process::Command;

use kit::{Agent, Broker, Process, Sshd, eventually, installed, json};

use crate::calls::{Call, parse};
use crate::measure::Unit::{PerSecond, Seconds};
use crate::measure::*;

const PEER: &str = "fast-mcp-ssh";
const CAPABILITIES: &str = r#"
[capabilities.echo]
effect = "read"
command = ["echo", "pong"]

[capabilities.cat]
effect = "read"
command = ["cat", "{dir}/large"]

[capabilities.foreign]
effect = "read"
command = ["cat", "{dir}/foreign"]
"#;

pub fn run() {
    heading("SSH");
    let (sshd, broker) = (Sshd::start(""), Broker::start());
    sshd.add_to(&broker, "box", &CAPABILITIES.replace("{dir}", sshd.dir().to_str().unwrap()));
    let mut ours = broker.agent();
    ours.grant("box");
    let (port, user, key) = (sshd.port, kit::user().name, &sshd.key_file);
    let host = format!(
        r#"box = {{ addr = "127.0.0.1", port = {port}, user = {user:?}, auth = "key", key = {key:?} }}"#
    );
    let mut theirs = Agent::spawn(&broker, &mut peer(&broker, &host));
    theirs.initialize();
    let _master = Process::spawn(ssh(&broker, &sshd).args(["-M", "-N", "127.0.0.1"]));
    eventually("the master connection", || broker.dir().join("master").exists());
    let mastered = |command: &str, expected: &str| {
        let mut ssh = ssh(&broker, &sshd);
        let (seconds, output) = timed(|| kit::run(ssh.args(["127.0.0.1", command])));
        assert!(output.ok().stdout == expected);
        seconds
    };

    let lines = (0..MIB / 64)
        .map(|n| format!("{n:06} a request was served in good time, and nothing was amiss.\n"));
    let large: String = lines.collect();
    let cat = format!("cat {}", sshd.file("large", &large));
    let line = |n| format!("{n:06} 要求は時間内に処理されました。Запрос обслужен вовремя.\n");
    let foreign: String = (0..MIB / line(0).len()).map(line).collect();
    let cat_foreign = format!("cat {}", sshd.file("foreign", &foreign));
    let works = [
        ("One command", "box.echo", "echo pong", "pong\n", full_or_quick(40, 3)),
        ("1 MiB of output", "box.cat", &cat, &large, full_or_quick(10, 1)),
        ("1 MiB that is not ASCII", "box.foreign", &cat_foreign, &foreign, full_or_quick(10, 1)),
    ];
    for (work, capability, command, output, count) in works {
        let (our_call, their_call) = (our_call(capability, output), peer_call(command, output));
        compare(
            work,
            Seconds,
            &mut || p50(count, || our_call.once(&mut ours)),
            vec![
                (PEER, &mut || p50(count, || their_call.once(&mut theirs))),
                ("ControlMaster", &mut || p50(count, || mastered(command, output))),
            ],
        );
    }
    let count = full_or_quick(320, 32);
    compare(
        "16 commands at once",
        PerSecond,
        &mut || our_call("box.echo", "pong\n").rate(&mut ours, count),
        vec![(PEER, &mut || peer_call("echo pong", "pong\n").rate(&mut theirs, count))],
    );
}

/// fast-mcp-ssh with these hosts, and room for the largest output.
pub fn peer(broker: &Broker, hosts: &str) -> Command {
    let room = 4 * MIB;
    let config =
        format!("[defaults]\ntruncate_bytes = {room}\nmax_capture_bytes = {room}\n[host]\n{hosts}");
    let mut peer = broker.program(installed("fast-mcp-ssh/bin/fast-mcp-ssh"));
    peer.args(["--config", &broker.file("hosts.toml", config)]);
    peer
}

fn our_call<'a>(capability: &str, output: &'a str) -> Call<'a> {
    Call::new("ssh_command", json!({"capability": capability, "max_bytes": 4 * MIB}), move |text| {
        let result = &parse(text)["result"];
        result["exit_code"] == 0 && result["stdout"]["text"] == output
    })
}

/// Its answers are indented text, with the output's lines among them.
fn peer_call<'a>(command: &str, output: &'a str) -> Call<'a> {
    Call::new("exec", json!({"host": "box", "cmd": command}), |text| {
        let mut lines = text.lines().map(str::trim);
        text.contains("exit_code: 0") && output.lines().all(|line| lines.any(|got| got == line))
    })
}

fn ssh(broker: &Broker, sshd: &Sshd) -> Command {
    let known =
        broker.file("known_hosts", format!("[127.0.0.1]:{} {}\n", sshd.port, sshd.host_key));
    let mut ssh = broker.program("ssh");
    ssh.args([
        "-F",
        "/dev/null",
        "-S",
        "master",
        "-i",
        &sshd.key_file,
        "-p",
        &sshd.port.to_string(),
    ]);
    ssh.args(["-o", "BatchMode=yes", "-o", &format!("UserKnownHostsFile={known}")]);
    ssh
}
