//! Bursts, dead connections, jump hosts and servers other than OpenSSH's default.

use crate::relay::Relay;
use crate::*;
use kit::{Sshd, eventually, free_port, kill, wait_for};

/// Starts `count` calls before it waits for any.
fn burst(agent: &mut Agent, name: &str, count: usize) -> Vec<Value> {
    let calls = Vec::from_iter((0..count).map(|_| agent.start("ssh_command", call(name))));
    calls.into_iter().map(|id| agent.finish(id)).collect()
}

/// The server's processes that hold connections.
fn holders(server: &SshServer) -> Vec<u32> {
    let name =
        |pid: &u32| kit::run(kit::command("ps").args(["-o", "comm=", "-p", &pid.to_string()]));
    let all = kit::family(server.pid()).into_iter();
    all.filter(|pid| *pid != server.pid() && name(pid).stdout.contains("sshd")).collect()
}

#[test]
fn sixteen_commands_run_at_once_past_the_default_max_sessions() {
    let server = Sshd::start("");
    let meet = "echo >> here; until [ $(wc -l < here) -ge 16 ]; do sleep 0.1; done; echo met";
    let (_broker, mut agent) = granted(&server, &[&sh("meet", "read", meet, "")]);
    burst(&mut agent, "meet", 16).iter().for_each(|answer| assert_eq!(stdout(answer), "met\n"));
    assert!((2..=3).contains(&logins(&server)), "{}", logins(&server));
}

#[test]
fn a_burst_beyond_every_connection_queues() {
    for directives in ["", "MaxSessions 1"] {
        let server = Sshd::start(directives);
        let (_broker, mut agent) =
            granted(&server, &[&sh("note", "read", "echo >> n; echo a", "")]);
        burst(&mut agent, "note", 120).iter().for_each(|answer| assert_eq!(stdout(answer), "a\n"));
        assert_eq!(read(&server, "n").len(), 120);
    }
}

#[test]
fn commands_in_turn_keep_a_connection_that_allows_one_session() {
    let server = Sshd::start("MaxSessions 1");
    let (_broker, mut agent) = granted(&server, &[]);
    for _ in 0..40 {
        assert_eq!(stdout(&run(&mut agent, "hello", json!({}))), "hello\n");
    }
    // A busy machine may keep a command queueing for long enough to add one.
    assert!(logins(&server) <= 3, "{}", logins(&server));
}

#[test]
fn a_server_that_allows_no_session_is_named_as_the_cause() {
    let server = Sshd::start("MaxSessions 0");
    let (_broker, mut agent) = granted(&server, &[]);
    let answer = run(&mut agent, "hello", json!({}));
    assert!(answer["error"]["message"].as_str().unwrap().contains("MaxSessions"), "{answer}");
}

// P19
#[test]
fn a_lost_connection_is_replaced_and_a_started_command_is_not_sent_again() {
    let server = Sshd::start("");
    let script = "echo x >> runs; while echo .; do sleep 0.1; done";
    let rules = [sh("look", "read", script, ""), sh("change", "write", script, "")];
    let (_broker, mut agent) = granted(&server, &[&rules[0], &rules[1]]);
    let looking = agent.start("ssh_command", call("look"));
    let id = ready(&mut agent, "ssh_command", call("change"))["operation_id"].take();
    let changing = agent.start("execute", json!({"operation_id": id}));
    eventually("both to start", || read(&server, "runs") == "x\nx\n");
    holders(&server).into_iter().for_each(kill);
    error(&agent.finish(looking), "failed", "connection_lost");
    error(&agent.finish(changing), "indeterminate", "connection_lost");
    assert_eq!(stdout(&run(&mut agent, "hello", json!({}))), "hello\n");
    assert_eq!(read(&server, "runs"), "x\nx\n");
}

/// Stopped processes, which are killed on drop.
struct Frozen(Vec<u32>);

impl Frozen {
    fn connections_of(server: &SshServer) -> Self {
        let pids = holders(server);
        kit::run(kit::command("kill").arg("-STOP").args(pids.iter().map(u32::to_string))).ok();
        Self(pids)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.0.iter().copied().for_each(kill);
    }
}

// P19
#[test]
fn a_write_is_not_sent_into_a_connection_that_has_silently_died() {
    let server = Sshd::start("");
    let (_broker, mut agent) = granted(&server, &[&sh("bump", "write", "echo x >> count", "")]);
    let prepared = ready(&mut agent, "ssh_command", call("bump"));
    stdout(&run(&mut agent, "hello", json!({})));
    let _frozen = Frozen::connections_of(&server);
    stdout(&agent.execute(&prepared));
    assert_eq!((&*read(&server, "count"), logins(&server)), ("x\n", 2));
}

#[test]
fn a_connection_that_falls_silent_under_a_command_is_noticed() {
    let server = Sshd::start("");
    let rules = sh("wait", "read", "echo x > began; sleep 70", "timeout = \"1h\"");
    let (_broker, mut agent) = granted(&server, &[&rules]);
    let id = agent.call("ssh_command", json!({"capability": "web.wait", "wait_s": 1}));
    eventually("the command to start", || read(&server, "began") == "x\n");
    let _frozen = Frozen(kit::family(server.pid()));
    let _stopped = Frozen::connections_of(&server);
    let ended = wait_for("the loss to be noticed", || {
        let now =
            agent.call("get_operation", json!({"operation_id": id["operation_id"], "wait_s": 5}));
        (now["state"] != "executing").then_some(now)
    });
    error(&ended, "failed", "connection_lost");
}

#[test]
fn a_closed_port_and_a_server_that_is_not_ssh_are_unreachable() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (name, port) in [("closed", free_port()), ("rude", listener.local_addr().unwrap().port())] {
        let rules = server.credential(name, &HELLO.replace("read", "write"));
        let rules = rules.replace(&format!("port = {}", server.port), &format!("port = {port}"));
        broker.add(&rules, server.key());
    }
    std::thread::spawn(move || drop(listener.accept()));
    for name in ["closed", "rude"] {
        let answer = hello(&broker, name);
        assert!(!error(&answer, "failed", "unreachable").contains(broker.dir().to_str().unwrap()));
    }
}

// P3
#[test]
fn jumps_need_no_grant_and_each_hop_is_checked() {
    let [outer, inner, target] = ["", "", ""].map(Sshd::start);
    let broker = Broker::start();
    outer.add_to(&broker, "outer", "");
    inner.add_to(&broker, "inner", "jump = \"outer\"");
    let zeros = sh("zeros", "read", "head -c 9000000 /dev/zero", "");
    target.add_to(&broker, "web", &format!("jump = \"inner\"\n{HELLO}{zeros}"));
    assert_eq!(stdout(&hello(&broker, "web")), "hello\n");
    let large = broker.agent().approved("ssh_command", call("zeros"));
    assert_eq!(large["result"]["stdout"]["bytes"], 9_000_000);
    assert_eq!([&outer, &inner, &target].map(|server| logins(server)), [1, 1, 1]);

    let wrong = outer.credential("outer", "").replace(&outer.host_key, &target.host_key);
    let file = broker.file("outer.toml", wrong);
    broker.signed(&["add", "--replace", &file, "--secret-file", &outer.key_file]).ok();
    assert!(error(&hello(&broker, "web"), "failed", "host_key_mismatch").contains("outer"));
    assert_eq!([&outer, &inner, &target].map(|server| logins(server)), [1, 1, 1]);
}

#[test]
fn a_jump_host_that_forbids_forwarding_is_named() {
    let [bastion, target] = ["AllowTcpForwarding no", ""].map(Sshd::start);
    let broker = Broker::start();
    bastion.add_to(&broker, "bastion", "");
    target.add_to(&broker, "web", &format!("jump = \"bastion\"\n{HELLO}"));
    assert!(error(&hello(&broker, "web"), "failed", "unreachable").contains("bastion"));
}

#[test]
fn servers_with_few_algorithms_or_frequent_rekeying_work() {
    let broker = Broker::start();
    for (name, directives) in [
        ("ctr", "Ciphers aes128-ctr\nKexAlgorithms ecdh-sha2-nistp384"),
        (
            "dh",
            "Ciphers chacha20-poly1305@openssh.com\nKexAlgorithms diffie-hellman-group14-sha256",
        ),
        ("rekey", "RekeyLimit 256K"),
    ] {
        let server = Sshd::start(directives);
        server.add_to(&broker, name, &sh("hello", "read", "head -c 2000000 /dev/zero", ""));
        let answer = hello(&broker, name);
        assert_eq!(answer["result"]["stdout"]["bytes"], 2_000_000, "{answer}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn dropbear_runs_commands_takes_input_serves_files_and_stops_on_time() {
    let server = kit::Dropbear::start();
    let (broker, mut agent) = granted(
        &server,
        &[
            &sh("count", "read", "wc -c; echo err >&2; exit 3", "stdin = true"),
            "[capabilities.slow]\neffect = \"read\"\ncommand = [\"exec\", \"sleep\", \"99\"]\ntimeout = \"2s\"\n",
            &format!("[capabilities.files]\neffect = \"write\"\nroot = {:?}\n", server.dir()),
        ],
    );
    let input = json!({"capability": "web.count", "stdin": "x".repeat(300_000)});
    let counted = agent.call("ssh_command", input);
    assert_eq!((stdout(&counted), &counted["result"]["exit_code"]), ("300000\n", &json!(3)));
    assert_eq!(counted["result"]["stderr"]["text"], "err\n");
    burst(&mut agent, "hello", 16).iter().for_each(|answer| assert_eq!(stdout(answer), "hello\n"));
    let slow = run(&mut agent, "slow", json!({}));
    error(&slow, "failed", "timeout");
    assert_eq!(slow["result"]["signal"], "TERM", "{slow}");
    let write = json!({"capability": "web.files", "action": "write", "path": "a", "text": "new"});
    assert_eq!(agent.approved("ssh_file", write)["read_back"]["text"], "new");
    let by_password = server.credential("pw", HELLO).replace("\"key\"", "\"password\"");
    broker.add(&by_password, kit::CANARY);
    assert_eq!(stdout(&hello(&broker, "pw")), "hello\n");
}

#[test]
fn a_connection_lost_during_the_login_is_not_called_a_refused_key() {
    let server = Sshd::start(&format!(
        "AuthorizedKeysFile none\nAuthorizedKeysCommand /bin/sleep 60\nAuthorizedKeysCommandUser {}",
        kit::user().name
    ));
    let (_broker, mut agent) = granted(&server, &[]);
    let asked = agent.start("ssh_command", call("hello"));
    let name =
        |pid: &u32| kit::run(kit::command("ps").args(["-o", "comm=", "-p", &pid.to_string()]));
    let asleep =
        || kit::family(server.pid()).into_iter().find(|pid| name(pid).stdout.contains("sleep"));
    let looking_for_keys = wait_for("the search for the key", asleep);
    holders(&server).into_iter().chain([looking_for_keys]).for_each(kill);
    assert!(error(&agent.finish(asked), "failed", "unreachable").contains("connection broke"));
}

#[test]
fn the_spares_of_lost_connections_do_not_fail_the_next_command() {
    let server = Sshd::start("");
    let (_broker, mut agent) = granted(&server, &[&sh("slow", "read", "sleep 2", "")]);
    for (capability, count) in [("slow", 60), ("hello", 12)] {
        let burst =
            Vec::from_iter((0..count).map(|_| agent.start("ssh_command", call(capability))));
        assert!(burst.into_iter().all(|asked| agent.finish(asked)["state"] == "completed"));
    }
    let lost = holders(&server);
    lost.iter().copied().for_each(kill);
    eventually("the connections to end", || !lost.iter().copied().any(kit::alive));
    assert_eq!(stdout(&run(&mut agent, "hello", json!({}))), "hello\n");
}

#[test]
fn frozen_connections_cost_one_time_out() {
    let server = Sshd::start("MaxSessions 2");
    server.file("root/a", "a");
    let short = "timeout = '1s'";
    let rules = [
        files(&server, short),
        sh("look", "read", "true", short),
        sh("change", "write", "true", short),
        sh("crowd", "read", "sleep 1", ""),
    ];
    let relay = Relay::to(&server);
    let (_broker, mut agent) = relay.granted(&rules.concat());
    let view = json!({"capability": "web.files", "action": "read", "path": "a"});
    let calls = [
        ("ssh_command", call("look")),
        ("ssh_command", call("change")),
        ("ssh_file", view.clone()),
        ("ssh_file", write("a", "b")),
    ];
    for (tool, first) in calls {
        burst(&mut agent, "crowd", 8);
        eventually("an SFTP session", || agent.call("ssh_file", view.clone())["error"].is_null());
        relay.freeze();
        error(&agent.approved(tool, first), "failed", "timeout");
        assert_new_connection(&relay, &mut agent, "web.look");
    }
}

/// A busy machine may take longer than the time-out over the login, so only its start counts.
#[track_caller]
fn assert_new_connection(relay: &Relay, agent: &mut Agent, capability: &str) {
    let before = relay.connections();
    let next = agent.call("ssh_command", json!({"capability": capability}));
    assert!(relay.connections() > before, "{next}");
    stdout(&run(agent, "hello", json!({})));
}

#[test]
fn a_frozen_jump_host_costs_one_time_out() {
    let ([bastion, target], broker) = (["", ""].map(Sshd::start), Broker::start());
    let relay = Relay::to(&bastion);
    broker.add(&relay.credential("bastion", ""), bastion.key());
    let look = sh("look", "read", "true", "timeout = '1s'");
    target.add_to(&broker, "web", &format!("jump = 'bastion'\n{HELLO}{look}"));
    let mut agent = broker.agent();
    stdout(&agent.approved("ssh_command", call("hello")));
    relay.freeze();
    error(&run(&mut agent, "look", json!({})), "failed", "timeout");
    assert_new_connection(&relay, &mut agent, "web.look");
}

// P19
#[test]
fn a_write_is_completed_though_every_role_was_stopped_past_its_time_out() {
    let server = Sshd::start("");
    let script = "echo x > began; until [ -e go ]; do sleep 0.1; done; echo done";
    let (mut broker, mut agent) =
        granted(&server, &[&sh("slow", "write", script, "timeout = '3s'")]);
    stdout(&run(&mut agent, "hello", json!({})));
    let roles = Vec::from_iter(kit::family(broker.supervisor().pid()).iter().map(u32::to_string));
    let signal = |name| kit::run(kit::command("kill").arg(name).args(&roles)).ok();
    let id = ready(&mut agent, "ssh_command", call("slow"))["operation_id"].take();
    let executing = agent.start("execute", json!({"operation_id": id}));
    eventually("the command to start", || read(&server, "began") == "x\n");
    signal("-STOP");
    server.file("go", "");
    std::thread::sleep(std::time::Duration::from_secs(5));
    signal("-CONT");
    assert_eq!(stdout(&agent.finish(executing)), "done\n");
}
