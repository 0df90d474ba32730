//! The broker under strain: a full disk, too many results, and a long life. Linux only, because the
//! tests steer and watch it through `prlimit` and `/proc`.
#![cfg(test)]
#![cfg(target_os = "linux")]

use kit::direct::{Signing, connect};
use kit::{Agent, Broker, CANARY, Nginx, Response, Server, Value, eventually, json};
use protocol::wire::{Door, Hello};
use std::os::unix::fs::PermissionsExt;
use std::{env, fs, time::Duration};

const MIB: usize = 1 << 20;

fn limit(broker: &Broker, role: &str, limit: &str) {
    kit::run(kit::command("prlimit").args(["--pid", &broker.pid_of(role).to_string(), limit])).ok();
}

fn granted(broker: &Broker) -> Agent {
    let mut agent = broker.agent();
    agent.grant("api");
    agent
}

fn resident_kib(pid: u32) -> usize {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

// P27
#[test]
fn without_room_in_the_journal_nothing_is_done_and_no_record_is_lost() {
    let (release, released) = std::sync::mpsc::channel();
    let released = std::sync::Mutex::new(released);
    let server = Server::tls(move |request| {
        if request.method == "POST" {
            released.lock().unwrap().recv().unwrap()
        }
        Response::text("ok")
    });
    let mut broker = Broker::new();
    broker.init();
    broker.serve_with(broker.program("sh").args(["-c", "trap '' XFSZ; exec \"$POSTERN\" serve"]));
    broker.unlock();
    broker.add(&server.credential("api"), CANARY);
    let mut agent = granted(&broker);
    let [sent, unsent] = ["/held", "/other"].map(|path| {
        let prepared = agent.call(
            "http_request",
            json!({"capability": "api.write", "method": "POST", "path": path}),
        );
        agent.approve(&prepared);
        prepared
    });
    let executing = agent.start("execute", json!({"operation_id": sent["operation_id"]}));
    server.wait_for("POST");

    // Room for part of a line.
    let length = fs::metadata(broker.home().join("journal/000000000001.jsonl")).unwrap().len();
    limit(&broker, "front", &format!("--fsize={}:", length + 50));
    release.send(()).unwrap();
    assert_eq!(agent.finish(executing)["state"], "completed");
    assert_eq!(agent.get("api.read", "/a")["error"]["code"], "journal_unavailable");
    assert_eq!(agent.execute(&unsent)["error"]["code"], "journal_unavailable");
    broker.try_add(&server.credential("more"), CANARY).fails(1, "journal");
    assert!(server.requests().iter().all(|request| request.path == "/held"));

    limit(&broker, "front", "--fsize=unlimited:");
    assert_eq!(agent.get("api.read", "/a")["state"], "completed");
    let last = |write: &Value| {
        broker.journal().into_iter().rfind(|line| line["operation_id"] == write["operation_id"])
    };
    assert_eq!(
        (&last(&sent).unwrap()["state"], &last(&unsent).unwrap()["state"]),
        (&json!("completed"), &json!("failed"))
    );
    broker.cli(&["log", "verify"]).ok();
}

// P27
#[test]
fn a_read_only_journal_lets_nothing_happen_and_goes_on_when_it_can_be_written() {
    let server = Server::plain(|_| Response::text("ok"));
    let mut broker = Broker::start();
    broker.add(&server.credential("api"), CANARY);
    broker.stop();
    let segment = broker.home().join("journal/000000000001.jsonl");
    fs::set_permissions(segment, PermissionsExt::from_mode(0o400)).unwrap();
    // The supervisor mends the folder's mode, so the next segment is refused by a limit.
    broker.serve_with(broker.program("sh").args(["-c", "ulimit -Sf 0; exec \"$POSTERN\" serve"]));
    broker.unlock();
    assert_eq!(broker.agent().get("api.read", "/a")["error"]["code"], "journal_unavailable");
    assert!(server.requests().is_empty());

    limit(&broker, "front", "--fsize=unlimited:");
    limit(&broker, "vault", "--fsize=unlimited:");
    assert_eq!(granted(&broker).get("api.read", "/a")["state"], "completed");
    assert_eq!(broker.journal().iter().filter(|line| line["event"] == "unlocked").count(), 2);
    broker.cli(&["log", "verify"]).ok();
}

#[test]
fn doctor_and_status_name_what_made_the_journal_refuse_a_call_for_as_long_as_it_lasts() {
    let mut broker = Broker::new();
    broker.init();
    broker.serve();
    // A locked broker writes nothing of its own accord, so no line is owed.
    let length = fs::metadata(broker.home().join("journal/000000000001.jsonl")).unwrap().len();
    limit(&broker, "front", &format!("--fsize={}:", length + 50));
    let refused = broker.cli(&["call", "list_capabilities"]).json();
    assert_eq!(refused["error"]["code"], "journal_unavailable");
    let cause = "the journal cannot be written, because a limit on the size of files";
    assert!(broker.cli(&["doctor"]).fails(1, "").stdout.contains(cause));
    assert!(broker.cli(&["status"]).stdout.contains(cause));

    limit(&broker, "front", "--fsize=unlimited:");
    broker.cli(&["doctor"]).ok();
    broker.unlock();
    broker.cli(&["log", "verify"]).ok();
}

#[test]
fn past_256_mib_the_oldest_result_is_dropped_under_a_memory_cap() {
    let server = Server::plain(|_| Response::text(vec![b'x'; 64 * MIB]));
    let broker = Broker::start();
    broker.add(&server.credential("api"), CANARY);
    let mut agent = granted(&broker);
    limit(&broker, "front", &format!("--data={}", 700 * MIB));
    let reads = [(); 5].map(|()| agent.get("api.read", "/big"));
    let ends = reads.map(|read| {
        agent.call(
            "get_operation",
            json!({"operation_id": read["operation_id"], "offset": 64 * MIB - 3}),
        )
    });
    assert_eq!(
        (&ends[0]["state"], &ends[0]["error"]["code"]),
        (&json!("completed"), &json!("expired"))
    );
    assert!(
        ends[1..]
            .iter()
            .all(|end| end["result"]["text"] == "xxx" && end["result"]["truncated"].is_null()),
        "{ends:?}"
    );
    let front = broker.pid_of("front");
    assert!(resident_kib(front) < 300 * 1024);
    drop(agent);
    eventually("the memory's return", || resident_kib(front) < 30 * 1024);
}

#[test]
fn a_front_or_vault_without_descriptors_refuses_new_callers_and_keeps_its_sessions() {
    let server = Server::plain(|_| Response::text("ok"));
    let broker = Broker::start();
    broker.add(&server.credential("api"), CANARY);
    let mut agent = granted(&broker);
    assert_eq!(agent.get("api.read", "/a")["state"], "completed");
    for (role, door) in [("front", Door::Desk), ("vault", Door::Vault)] {
        let pid = broker.pid_of(role);
        limit(&broker, role, "--nofile=40");
        let crowd = Vec::from_iter((0..60).map(|_| connect(&broker, &Hello::new(door))));
        assert!(crowd.iter().any(Result::is_err));
        assert_eq!(agent.get("api.read", "/a")["state"], "completed", "{role}");
        // Long enough for a checkpoint to be tried.
        std::thread::sleep(Duration::from_secs(3));
        drop(crowd);
        eventually("a checkpoint", || broker.journal().last().unwrap()["event"] == "checkpoint");
        eventually("room for a caller", || broker.cli(&["status"]).code == 0);
        assert_eq!(broker.pid_of(role), pid);
    }
}

/// `POSTERN_SOAK_CALLS=1000000` makes the long run, with a session for each hundred calls.
#[test]
fn memory_and_descriptors_stay_flat_over_many_calls_and_sessions() {
    let calls: usize =
        env::var("POSTERN_SOAK_CALLS").map_or(10_000, |calls| calls.parse().unwrap());
    let nginx = Nginx::start("");
    nginx.file("small.json", "{}");
    let broker = Broker::start();
    broker.add(&nginx.credential("api"), CANARY);
    let (mut agent, owner) = (granted(&broker), Signing::new(&broker));
    let pids = ["supervisor", "front", "vault", "http-exec"].map(|role| broker.pid_of(role));
    // The roles' descriptors cannot be listed, but a leak of one for each session would hit this.
    ["supervisor", "front"].iter().for_each(|role| limit(&broker, role, "--nofile=64"));
    let read = json!({"capability": "api.read", "path": "/small.json"});
    let mut work = |calls: usize| {
        for _ in 0..calls / 100 {
            let mut visitor = broker.agent();
            let first = visitor.start("http_request", read.clone());
            visitor.call("list_capabilities", json!({}));
            owner.approve_all().unwrap();
            assert_eq!(visitor.finish(first)["result"]["status"], 200);
            for _ in 0..5 {
                let batch = [(); 20].map(|()| agent.start("http_request", read.clone()));
                assert!(batch.iter().all(|call| agent.finish(*call)["result"]["status"] == 200));
            }
        }
        Vec::from_iter(pids.into_iter().chain([agent.process.pid()]).map(resident_kib))
    };
    let (warm, late) = (work(calls / 5), work(calls - calls / 5));
    println!("KiB of supervisor, front, vault, http-exec and shim: {warm:?}, then {late:?}");
    assert!(
        warm.iter().zip(&late).all(|(warm, late)| *late < warm + 1024),
        "{warm:?}, then {late:?}"
    );
    broker.cli(&["log", "verify"]).ok();
}
