//! Shims whose agent has died, while another process keeps their input open.
#![cfg(test)]

use kit::{Agent, Broker, CANARY, Process, Response, Server, alive, eventually, json, kill};
use std::io::Write;
use std::process::{Command, Stdio};

/// Runs its arguments, and then stays: on Linux as the adopter of their orphans.
const ADOPTER: &str = "import ctypes, subprocess, sys, time
if sys.platform == 'linux': ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
subprocess.run(sys.argv[2:], start_new_session=sys.argv[1] == 'apart')
time.sleep(600)";
const READ: &str = r#"{"capability": "api.read", "path": "/", "wait_s": 0}"#;

fn broker() -> (Broker, Server) {
    let (broker, server) = (Broker::start(), Server::plain(|_| Response::json(json!({}))));
    broker.add(&server.credential("api"), CANARY);
    (broker, server)
}

/// A shell as the agent. It starts `shim`, with the test's input, and then does `next`.
fn agent(broker: &Broker, session: &str, shim: &str, next: &str) -> Command {
    let script = format!("exec 3<&0; {shim} <&3 & echo $$ $! >pids; {next}");
    let mut adopter = broker.program(kit::python());
    adopter.args(["-c", ADOPTER, session, "sh", "-c", &script]);
    adopter
}

/// Of the agent and of its shim.
fn pids(broker: &Broker) -> (u32, u32) {
    kit::wait_for("the pids", || {
        let pids = std::fs::read_to_string(broker.dir().join("pids")).ok()?;
        let (agent, shim) = pids.strip_suffix('\n')?.split_once(' ')?;
        Some((agent.parse().ok()?, shim.parse().ok()?))
    })
}

fn sessions_opened(broker: &Broker) -> usize {
    broker.journal().iter().filter(|line| line["event"] == "session_opened").count()
}

// P9
#[test]
fn the_shim_exits_with_its_agent_before_or_after_its_first_call() {
    for calls in [0, 1] {
        let (broker, _server) = broker();
        let mut command = agent(&broker, "together", "\"$POSTERN\" mcp", "wait");
        let mut client = Agent::spawn(&broker, &mut command);
        client.initialize();
        for _ in 0..calls {
            let asked = client.call("http_request", serde_json::from_str(READ).unwrap());
            assert_eq!(asked["waiting_for"], "grant");
        }
        let (agent, shim) = pids(&broker);
        kill(agent);
        eventually("the shim's exit", || !alive(shim));
        eventually("the card's end", || broker.pending().is_empty());
        assert_eq!(sessions_opened(&broker), calls);
    }
}

/// Becomes `postern` only when the agent is gone.
fn late(arguments: &str) -> String {
    format!("(while kill -0 $$ 2>/dev/null; do sleep 0.02; done; exec \"$POSTERN\" {arguments})")
}

// P9
#[test]
fn a_shim_that_starts_as_an_orphan_opens_no_session() {
    for (arguments, said) in [("mcp", ""), (&*format!("call http_request '{READ}'"), "has exited")]
    {
        let (broker, _server) = broker();
        let adopter =
            Process::spawn(agent(&broker, "apart", &late(arguments), ":").stdin(Stdio::piped()));
        let (_, shim) = pids(&broker);
        eventually("the shim's exit", || !alive(shim));
        assert_eq!(sessions_opened(&broker), 0);
        assert!(adopter.log().contains(said), "{}", adopter.log());
    }
}

// P9
#[test]
fn a_call_whose_agent_dies_while_it_reads_its_arguments_opens_no_session() {
    let (broker, _server) = broker();
    let mut command = agent(&broker, "together", "\"$POSTERN\" call http_request -", "wait");
    let mut adopter = Process::spawn(command.stdin(Stdio::piped()));
    let mut input = adopter.child.stdin.take().unwrap();
    // More than a pipe holds, so it is reading when this returns.
    input.write_all(&vec![b' '; 2 << 20]).unwrap();
    let (agent, shim) = pids(&broker);
    kill(agent);
    eventually("the agent's end", || !alive(agent));
    input.write_all(READ.as_bytes()).unwrap();
    drop(input);
    eventually("the call's end", || !alive(shim));
    assert!(adopter.log().contains("has exited"), "{}", adopter.log());
    assert_eq!(sessions_opened(&broker), 0);
}

// P7
#[test]
fn a_run_whose_parent_has_exited_asks_in_its_own_name() {
    let (broker, _server) = broker();
    let _adopter =
        Process::spawn(&mut agent(&broker, "apart", &late("run --with api -- true"), ":"));
    let ((_, run), card) = (pids(&broker), broker.wait_for_card("grant"));
    broker.deny(&card);
    assert_eq!(card["verified"]["pid"], run);
}

/// On macOS an orphan is no descendant.
#[cfg(target_os = "linux")]
#[test]
fn a_run_covers_its_orphans_until_it_ends() {
    let (broker, server) = broker();
    let mut shell = broker.shell(&["api"]);
    let orphan = |name: &str| {
        let wait = format!("until [ -e {name}.go ]; do sleep 0.02; done");
        let call = format!("exec \"$POSTERN\" call http_request '{READ}'");
        broker.file(name, format!("({wait}; {call}) >{name}.out &"));
        shell.sh(&format!("setsid -w sh {name}")).ok();
    };
    let answer = |name: &str| {
        broker.file(&format!("{name}.go"), "");
        let out = broker.dir().join(format!("{name}.out"));
        kit::wait_for("an answer", || {
            std::fs::read_to_string(&out).ok().filter(|it| it.ends_with('\n'))
        })
    };
    ["inside", "after"].into_iter().for_each(orphan);
    assert!(!answer("inside").contains("error"));
    eventually("the read", || server.requests().len() == 1);
    shell.exit();
    assert!(answer("after").contains("has exited"));
    assert_eq!(sessions_opened(&broker), 1);
}
