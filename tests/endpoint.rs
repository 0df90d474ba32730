//! The home, its sockets, and the life of the broker's processes.
#![cfg(test)]

use kit::{
    Agent, Broker, CANARY, Process, Response, Server, alive, eventually, family, json, kill,
};
use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;
use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;

fn shell(broker: &Broker, script: &str) -> Command {
    let mut command = broker.program("sh");
    command.args(["-c", script]);
    command
}

fn mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().symlink_metadata().unwrap().permissions().mode() & 0o7777
}

fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn serving() -> Broker {
    let mut broker = Broker::new();
    broker.serve();
    broker
}

/// With every kind of process running but an ssh-exec.
fn busy() -> (Broker, Agent, Server) {
    let (broker, server) = (Broker::start(), Server::tls(|_| Response::json(json!({"id": 7}))));
    broker.add(&server.credential("api"), CANARY);
    let mut agent = broker.agent();
    agent.grant("api");
    assert_reads(&mut agent);
    (broker, agent, server)
}

#[track_caller]
fn assert_reads(agent: &mut Agent) {
    let read = agent.get("api.read", "/items/7");
    assert_eq!(read["result"]["json"]["id"], 7, "{read}");
}

fn pids(broker: &Broker, role: &str) -> Vec<u64> {
    let status = broker.cli(&["status", "--json"]).stdout;
    let status: kit::Value = serde_json::from_str(&status).unwrap_or_default();
    let processes = status["processes"].as_array().into_iter().flatten();
    processes.filter(|it| it["role"] == role).filter_map(|it| it["pid"].as_u64()).collect()
}

/// A stopped role cannot leave by noticing that its socket has closed.
fn freeze(pid: u32) -> u32 {
    signal::kill(Pid::from_raw(pid as i32), Signal::SIGSTOP).unwrap();
    pid
}

fn kill_and_wait_for_another(broker: &Broker, role: &str) {
    let old = broker.pid_of(role);
    kill(old);
    eventually("a new process", || pids(broker, role).iter().any(|&pid| pid != u64::from(old)));
}

// P22
#[test]
fn the_home_and_its_sockets_are_private_under_any_umask() {
    for umask in ["000", "277"] {
        let mut broker = Broker::new();
        broker.serve_with(&mut shell(&broker, &format!("umask {umask}; exec \"$POSTERN\" serve")));
        for directory in ["", "vault", "journal", "run"] {
            assert_eq!(mode(broker.home().join(directory)), 0o700, "{directory}");
        }
        for file in ["run/agent.sock", "run/owner.sock", "run/lock"] {
            assert_eq!(mode(broker.home().join(file)), 0o600, "{file}");
        }
    }
}

// P22
#[test]
fn both_sides_refuse_a_home_that_is_a_link() {
    let broker = serving();
    symlink(broker.home(), broker.dir().join("link")).unwrap();
    for home in ["link", "link/", "link/."] {
        broker.cli(&["--home", home, "serve"]).fails(1, "symbolic link");
        broker.cli(&["--home", home, "sessions"]).fails(1, "symbolic link");
    }
}

// P22
#[test]
fn both_sides_refuse_a_home_that_another_account_could_change() {
    let broker = serving();
    for path in [broker.home(), broker.home().join("run"), broker.dir().into()] {
        chmod(&path, 0o707);
        let message = format!("another account could change {path:?}");
        broker.cli(&["serve"]).fails(1, &message);
        broker.cli(&["sessions"]).fails(1, &message);
        chmod(&path, 0o700);
    }
    broker.cli(&["sessions"]).ok();
}

#[test]
fn a_home_works_up_to_the_longest_path_that_its_refusal_names() {
    let mut broker = Broker::new();
    let most = if cfg!(target_os = "macos") { 88 } else { 92 };
    let longest = format!("{:x<most$}", format!("{}/", broker.dir().display()));
    let too_long = format!("{longest}x");
    broker.cli(&["--home", &too_long, "serve"]).fails(1, &format!("at most {most} bytes"));
    broker.cli(&["--home", &too_long, "sessions"]).fails(1, "too long");
    assert!(!Path::new(&too_long).exists());
    broker.stop();
    let _serving = Process::spawn(broker.command().args(["--home", &longest, "serve"]));
    eventually("an answer", || broker.cli(&["--home", &longest, "sessions"]).code == 0);
}

// P22
#[test]
fn the_sockets_of_a_killed_broker_are_replaced() {
    let mut broker = serving();
    broker.supervisor().signal(Signal::SIGKILL);
    broker.supervisor().wait();
    assert!(broker.home().join("run/agent.sock").exists());
    broker.cli(&["sessions"]).fails(3, "not running");
    broker.serve();
}

// P22
#[test]
fn what_is_not_a_dead_socket_is_left_alone() {
    let mut broker = serving();
    broker.stop();
    let path = broker.home().join("run/agent.sock");
    fs::write(&path, "mine").unwrap();
    broker.cli(&["serve"]).fails(1, "not a dead socket");
    assert_eq!(fs::read(&path).unwrap(), b"mine");
    fs::remove_file(&path).unwrap();
    let _alive = UnixListener::bind(&path).unwrap();
    broker.cli(&["serve"]).fails(1, "not a dead socket");
    UnixStream::connect(&path).unwrap();
}

// P22
#[test]
fn at_exit_only_the_sockets_that_are_still_ours_are_removed() {
    let mut broker = serving();
    let run = broker.home().join("run");
    fs::remove_file(run.join("agent.sock")).unwrap();
    let _other = UnixListener::bind(run.join("agent.sock")).unwrap();
    broker.supervisor().signal(Signal::SIGTERM);
    assert_eq!(broker.supervisor().wait(), 0);
    assert!(run.join("agent.sock").exists());
    assert!(!run.join("owner.sock").exists());
}

// P22
#[test]
fn a_client_sends_nothing_to_a_listener_that_does_not_hold_the_lock() {
    let broker = Broker::start();
    let path = broker.home().join("run/owner.sock");
    fs::remove_file(&path).unwrap();
    let impostor = UnixListener::bind(&path).unwrap();
    let heard = std::thread::spawn(move || impostor.accept().unwrap().0.read(&mut [0]).unwrap());
    broker.signed(&["unlock"]).fails(3, "does not hold the home's lock");
    assert_eq!(heard.join().unwrap(), 0);
}

// P23
#[test]
fn a_second_supervisor_is_refused_and_disturbs_nothing() {
    let mut broker = serving();
    let first = broker.supervisor().pid();
    broker.cli(&["serve"]).fails(1, &format!("(pid {first}) already serves"));
    assert_eq!(broker.pid_of("supervisor"), first);
}

// P23
#[test]
fn clients_say_how_to_start_a_broker_and_start_none() {
    let broker = Broker::new();
    broker.cli(&["sessions"]).fails(3, "postern serve");
    let answer = broker.agent().get("api.read", "/");
    assert_eq!(answer["error"]["code"], "unavailable", "{answer}");
    assert!(answer["error"]["message"].as_str().unwrap().contains("postern serve"), "{answer}");
    assert_eq!(broker.cli(&["call", "list_capabilities", "{}"]).code, 3);
    assert!(!broker.home().exists());
}

// P24
#[test]
#[cfg(target_os = "linux")]
fn no_process_of_the_user_can_open_the_memory_or_descriptors_of_a_role() {
    let (broker, _agent, _server) = busy();
    let opens = |pid: u32, what| fs::File::open(format!("/proc/{pid}/{what}")).is_ok();
    let control = Process::spawn(broker.program("sleep").arg("600"));
    for what in ["mem", "environ", "fd/0"] {
        eventually("a look into an ordinary process", || opens(control.pid(), what));
        for role in ["supervisor", "zygote", "front", "vault", "http-exec"] {
            assert!(!opens(broker.pid_of(role), what), "{what} of the {role}");
        }
    }
}

// P24
#[test]
fn no_process_keeps_a_descriptor_that_the_broker_inherited() {
    let mut broker = Broker::new();
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let mut serve = shell(&broker, "exec \"$POSTERN\" serve 7<&0 </dev/null");
    broker.serve_with(serve.stdin(std::os::fd::OwnedFd::from(theirs)));
    drop(serve);
    ours.set_read_timeout(Some(kit::PATIENCE)).unwrap();
    assert_eq!(ours.read(&mut [0]).unwrap(), 0);
}

// P3
#[test]
fn the_brokers_environment_adds_no_trusted_root() {
    let server = Server::tls(|_| Response::json(json!({})));
    let credential = server.credential("api");
    let ca_line = credential.lines().find(|line| line.starts_with("ca_file")).unwrap();
    let ca_file = Path::new(ca_line.split('"').nth(1).unwrap());
    let mut broker = Broker::new();
    broker.init();
    let mut serve = broker.command();
    serve.env("SSL_CERT_FILE", ca_file).env("SSL_CERT_DIR", ca_file.parent().unwrap());
    broker.serve_with(serve.arg("serve"));
    broker.unlock();
    broker.add(&credential.replace(ca_line, ""), CANARY);
    let mut agent = broker.agent();
    agent.grant("api");
    let answer = agent.get("api.read", "/");
    assert_eq!(answer["error"]["code"], "tls_error", "{answer}");
    assert!(server.requests().is_empty());
}

#[test]
fn an_executor_that_dies_is_started_again_when_it_is_next_needed() {
    let (broker, mut agent, _server) = busy();
    kill(broker.pid_of("http-exec"));
    eventually("its end being noticed", || pids(&broker, "http-exec").is_empty());
    assert_reads(&mut agent);
}

// P11
#[test]
fn a_front_that_dies_is_restarted_without_its_sessions_or_executors() {
    let (broker, _agent, _server) = busy();
    let executor = freeze(broker.pid_of("http-exec"));
    kill_and_wait_for_another(&broker, "front");
    assert!(!alive(executor));
    eventually("the link to the vault", || broker.status()["state"] == "unlocked");
    assert!(broker.sessions().iter().all(|session| session["grants"] == json!([])));
    let mut agent = broker.agent();
    agent.grant("api");
    assert_reads(&mut agent);
    assert!(broker.log().contains("died of SIGKILL"), "{}", broker.log());
}

// P11
#[test]
fn a_vault_that_dies_is_restarted_locked_without_its_executors() {
    let (broker, _agent, _server) = busy();
    let executor = freeze(broker.pid_of("http-exec"));
    kill_and_wait_for_another(&broker, "vault");
    assert!(!alive(executor));
    assert_eq!(broker.status()["state"], "locked");
    broker.unlock();
    let mut agent = broker.agent();
    agent.grant("api");
    assert_reads(&mut agent);
}

#[test]
fn a_role_that_keeps_dying_keeps_coming_back() {
    let broker = serving();
    for role in ["front", "vault"].repeat(5) {
        kill_and_wait_for_another(&broker, role);
    }
}

fn assert_no_orphans(victim: &str, signal: Signal) -> (i32, String) {
    let (mut broker, _agent, _server) = busy();
    let (everyone, victim) = (family(broker.supervisor().pid()), broker.pid_of(victim));
    assert!(everyone.len() >= 5, "{everyone:?}");
    let frozen = ["http-exec", "vault", "front"].map(|role| broker.pid_of(role));
    // On macOS nothing but that notice outlives the zygote.
    for pid in frozen.into_iter().filter(|_| cfg!(target_os = "linux")) {
        freeze(pid);
    }
    signal::kill(Pid::from_raw(victim as i32), signal).unwrap();
    let code = broker.supervisor().wait();
    eventually("the end of every process", || !everyone.iter().any(|&pid| alive(pid)));
    (code, broker.log())
}

#[test]
fn a_killed_supervisor_leaves_no_process() {
    assert_no_orphans("supervisor", Signal::SIGKILL);
}

#[test]
fn an_interrupted_supervisor_exits_cleanly_and_leaves_no_process() {
    assert_eq!(assert_no_orphans("supervisor", Signal::SIGINT).0, 0);
}

#[test]
fn the_zygotes_death_ends_the_broker_with_its_reason() {
    let (code, log) = assert_no_orphans("zygote", Signal::SIGKILL);
    assert!(code == 1 && log.contains("the zygote has died"), "{code}: {log}");
}

#[test]
fn a_hangup_stops_the_broker_unless_it_runs_under_nohup() {
    let mut broker = serving();
    broker.supervisor().signal(Signal::SIGHUP);
    assert_eq!(broker.supervisor().wait(), 0);
    broker.serve_with(&mut shell(&broker, "exec nohup \"$POSTERN\" serve"));
    broker.supervisor().signal(Signal::SIGHUP);
    kill_and_wait_for_another(&broker, "vault");
}

#[test]
fn the_broker_outlasts_running_out_of_descriptors() {
    let mut broker = Broker::new();
    broker.serve_with(&mut shell(&broker, "ulimit -n 64; exec \"$POSTERN\" serve"));
    let roles = ["front", "vault"].map(|role| broker.pid_of(role));
    let socket = broker.home().join("run/agent.sock");
    let crowd: Vec<_> = (0..100).map(|_| UnixStream::connect(&socket).unwrap()).collect();
    eventually("the shortage", || broker.log().contains("Too many open files"));
    drop(crowd);
    eventually("an answer", || broker.cli(&["sessions"]).code == 0);
    assert_eq!(["front", "vault"].map(|role| broker.pid_of(role)), roles);
}

// P25
#[test]
#[cfg(target_os = "linux")]
fn a_sandbox_that_cannot_be_applied_stops_the_start() {
    // A seccomp filter that answers landlock_create_ruleset, 444, as a kernel without it does.
    let without_landlock = r#"
import ctypes, os, struct
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50000 + 38), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, word(1), word(0), word(0), word(0)) == 0
assert prctl(22, word(2), struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execl(os.environ["POSTERN"], "postern", "serve")
"#;
    let broker = Broker::new();
    kit::run(broker.program(kit::python()).args(["-c", without_landlock])).fails(1, "Landlock");
    assert!(!broker.home().join("run/agent.sock").exists());
}

/// Seatbelt would refuse to follow the link. Here it is taken away instead.
#[test]
fn roles_follow_no_link_on_the_way_to_their_folders() {
    let mut broker = Broker::new();
    broker.init();
    let link = broker.dir().join("above");
    symlink(broker.dir(), &link).unwrap();
    broker.serve_with(broker.command().arg("--home").arg(link.join("home")).arg("serve"));
    fs::remove_file(link).unwrap();
    broker.unlock();
    broker.add(&kit::credential("api", "origin = \"http://127.0.0.1:9\""), kit::CANARY);
    broker.cli(&["log", "verify"]).ok();
}
