//! The vault file, its passphrase and its door, through the real binary.
#![cfg(test)]

use kit::{
    Agent, Broker, CANARY, Output, Process, Response, Server, alive, contains, eventually, json,
    kill,
};
use protocol::ids::{Digest, Signature};
use protocol::keys::Signer;
use protocol::messages::owner::{Announced, Answer, Ask, Edit, Greeting, Refused};
use protocol::wire::{Blocking, Door, Hello};
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

fn server() -> Server {
    Server::plain(|_| Response::json(json!({})))
}

fn vault_file(broker: &Broker) -> PathBuf {
    broker.home().join("vault/secrets")
}

fn names(broker: &Broker) -> Vec<String> {
    let all = broker.cli(&["list", "--json"]).ok().json();
    all.as_array().unwrap().iter().map(|one| one["name"].as_str().unwrap().into()).collect()
}

fn events(broker: &Broker) -> Vec<String> {
    broker.journal().iter().map(|line| line["event"].as_str().unwrap().into()).collect()
}

/// The secret that a read with this credential carries.
fn sent(agent: &mut Agent, server: &Server, name: &str) -> String {
    let read =
        agent.approved("http_request", json!({"capability": format!("{name}.read"), "path": "/"}));
    assert_eq!(read["state"], "completed", "{read}");
    server.requests().last().unwrap().header("authorization").unwrap().replace("Bearer ", "")
}

fn unlock_with(broker: &Broker, passphrase: &str) -> Output {
    broker.cli(&["unlock", "--passphrase-file", &broker.file("tried", passphrase)])
}

// P1
#[test]
fn credentials_survive_a_restart_in_a_file_that_shows_nothing_of_them() {
    let (mut broker, server) = (Broker::start(), server());
    broker.add(&server.credential("billing"), CANARY);
    broker.restart();
    assert_eq!(sent(&mut broker.agent(), &server, "billing"), CANARY);

    let file = fs::read(vault_file(&broker)).unwrap();
    let hex = String::from_iter(CANARY.bytes().map(|byte| format!("{byte:02x}")));
    for hidden in [CANARY, &hex, "billing", "127.0.0.1", kit::PASSPHRASE] {
        assert!(!contains(&file, hidden), "{hidden}");
    }
    assert_eq!(fs::metadata(vault_file(&broker)).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_vault_file_of_format_1_still_opens() {
    let (mut broker, server) = (Broker::new(), server());
    broker.init();
    fs::write(vault_file(&broker), include_bytes!("samples/vault-1")).unwrap();
    broker.restart();
    assert_eq!(names(&broker), ["billing"]);
    assert!(broker.cli(&["show", "billing"]).ok().stdout.contains("https://api.example.com"));
    assert_eq!(broker.cli(&["settings", "--json"]).ok().json()["grant_idle"], "30m");
    // Its owner's key still signs, and it can be written again.
    broker.add(&server.credential("api"), CANARY);
    broker.restart();
    assert_eq!(names(&broker), ["api", "billing"]);
}

#[test]
fn a_damaged_file_a_newer_one_and_a_wrong_passphrase_are_told_apart_and_nothing_is_overwritten() {
    let mut broker = Broker::new();
    broker.init();
    broker.serve();
    unlock_with(&broker, "not the passphrase").fails(1, "the passphrase is wrong");

    let good = fs::read(vault_file(&broker)).unwrap();
    let flipped =
        |offset: usize| [&good[..offset], &[good[offset] ^ 2], &good[offset + 1..]].concat();
    let newer = &flipped(9)[..good.len() - 32];
    let newer = [newer, &Digest::of(&[newer]).0].concat();
    let damaged =
        [Vec::new(), good[..good.len() - 1].into(), flipped(9), flipped(20), flipped(150)];
    for (file, cause) in
        damaged.map(|file| (file, "is damaged")).into_iter().chain([(newer, "newer Postern")])
    {
        fs::write(vault_file(&broker), &file).unwrap();
        broker.signed(&["unlock"]).fails(1, cause);
        broker.signed(&["init"]).fails(1, "there is a vault already");
        assert!(broker.status()["fault"].as_str().unwrap().contains(cause));
        assert_eq!(fs::read(vault_file(&broker)).unwrap(), file);
    }
    fs::write(vault_file(&broker), good).unwrap();
    broker.unlock();
}

#[test]
fn init_works_with_or_without_a_broker_and_only_once() {
    for serving in [false, true] {
        let mut broker = Broker::new();
        if serving {
            broker.serve();
            broker.signed(&["unlock"]).fails(1, "run `postern init`");
        }
        let short = broker.file("short", "élevenchars\n");
        broker.cli(&["init", "--passphrase-file", &short]).fails(1, "12 characters or more");
        broker.init();
        let file = fs::read(vault_file(&broker)).unwrap();
        broker.signed(&["init"]).fails(1, "there is a vault already");
        assert_eq!(fs::read(vault_file(&broker)).unwrap(), file);
        broker.restart();
        assert_eq!(broker.status()["alarm"], json!(null));
    }
}

#[test]
fn passwd_retires_the_old_passphrase_everywhere_and_keeps_the_rest() {
    let (broker, server) = (Broker::start(), server());
    broker.add(&server.credential("api"), CANARY);
    let mut agent = broker.agent();
    sent(&mut agent, &server, "api");
    let (executor, new) =
        (broker.pid_of("http-exec"), broker.file("new", "another long passphrase"));
    broker.signed(&["passwd", "--new-passphrase-file", &new]).ok();
    eventually("the end of the executor that knew the old key", || !alive(executor));

    let write = agent
        .call("http_request", json!({"capability": "api.write", "method": "POST", "path": "/"}));
    let operation = write["operation_id"].as_str().unwrap();
    broker.signed(&["approve", operation]).fails(1, "the passphrase is wrong");
    broker.signed(&["remove", "api"]).fails(1, "the passphrase is wrong");
    broker.cli(&["approve", operation, "--passphrase-file", &new]).ok();
    assert_eq!(agent.execute(&write)["state"], "completed");

    broker.cli(&["lock"]).ok();
    broker.signed(&["unlock"]).fails(1, "the passphrase is wrong");
    unlock_with(&broker, "another long passphrase").ok();
    assert_eq!(names(&broker), ["api"]);
}

/// A broker with a write in flight, for which locking waits 5 s.
fn slow_to_lock() -> (Broker, Server, Agent) {
    let (broker, server) = (Broker::start(), Server::plain(|_| Response::stall()));
    broker.add(&server.credential("api"), CANARY);
    let mut agent = broker.agent();
    agent.grant("api");
    let write = agent
        .call("http_request", json!({"capability": "api.write", "method": "POST", "path": "/"}));
    agent.approve(&write);
    agent.start("execute", json!({"operation_id": write["operation_id"]}));
    server.wait_for("POST");
    (broker, server, agent)
}

#[test]
fn a_command_that_meets_a_lock_in_progress_is_answered_by_the_next_vault() {
    let (broker, _server, _agent) = slow_to_lock();
    let mut wire = knock(&broker, "owner.sock");
    wire.receive::<Hello>().unwrap();
    wire.receive::<Greeting>().unwrap();
    wire.send(&Ask::Lock).unwrap();
    assert!(broker.signed(&["unlock"]).ok().stdout.starts_with("Unlocked."));
}

#[test]
fn changes_made_at_the_same_time_are_all_kept() {
    let (mut broker, server) = (Broker::start(), server());
    let (rules, secret) = (broker.file("a.toml", server.credential("a")), broker.file("s", CANARY));
    let all = ["a", "b", "c", "d", "e", "f"];
    thread::scope(|scope| {
        for name in all {
            let (owner, add) =
                (&*broker, ["add", &rules, "--name", name, "--secret-file", &secret]);
            scope.spawn(move || owner.signed(&add).ok());
        }
    });
    broker.restart();
    assert_eq!(names(&broker), all);
}

// P11
#[test]
fn lock_returns_when_every_process_that_held_a_secret_is_gone() {
    let (broker, _server, _agent) = slow_to_lock();
    let holders = [broker.pid_of("vault"), broker.pid_of("http-exec")];
    broker.cli(&["lock"]).ok();
    assert_eq!(holders.map(alive), [false, false]);
    assert_eq!(broker.status()["state"], "locked");
    broker.cli(&["lock"]).ok();
    broker.unlock();
}

// P3
#[test]
fn a_new_destination_trust_or_auth_needs_the_secret_again() {
    let (broker, server, other) = (Broker::start(), server(), Server::tls(|_| Response::text("")));
    let rules = server.credential("api");
    broker.add(&rules, CANARY);
    let replace =
        |rules: &str| broker.signed(&["add", "--replace", &broker.file("new.toml", rules)]);
    for moved in [
        rules.replace(&server.origin(), &other.origin()),
        rules.replace("[http]", &format!("[http]\nca_file = {:?}", other.ca_file())),
        rules.replace(r#"kind = "bearer""#, r#"kind = "query", name = "key""#),
        format!("{rules}origin = {:?}", other.origin()),
    ] {
        replace(&moved).fails(1, "its secret must be entered again");
    }
    assert!(replace(&rules.replace("GET /**", "GET /")).ok().stdout.contains("kept its secret"));
    assert_eq!(sent(&mut broker.agent(), &server, "api"), CANARY);
    assert_eq!(other.connections(), 0);
}

// P4 P26
#[test]
fn each_change_is_journaled_and_holds_from_the_next_call() {
    let (broker, server) = (Broker::start(), server());
    broker.add(&server.credential("a"), "secret-of-a");
    broker.add(&server.credential("b"), "secret-of-b");
    let mut agent = broker.agent();
    assert_eq!(
        ["a", "b"].map(|name| sent(&mut agent, &server, name)),
        ["secret-of-a", "secret-of-b"]
    );
    broker.signed(&["rotate", "a", "--secret-file", &broker.file("new", "rotated")]).ok();
    assert_eq!(["a", "b"].map(|name| sent(&mut agent, &server, name)), ["rotated", "secret-of-b"]);
    broker.signed(&["remove", "a"]).ok();
    assert_eq!(agent.get("a.read", "/")["error"]["code"], "unknown_capability");
    let changes = Vec::from_iter(
        events(&broker).into_iter().filter(|event| event.starts_with("credential_")),
    );
    assert_eq!(
        changes,
        ["credential_added", "credential_added", "credential_rotated", "credential_removed"]
    );
}

// P27
#[test]
fn a_full_or_read_only_disk_refuses_the_change_and_loses_nothing() {
    let (mut broker, server) = (Broker::new(), server());
    broker.init();
    let mut capped = broker.program("sh");
    broker.serve_with(capped.args(["-c", r#"trap '' XFSZ; ulimit -f 256; exec "$POSTERN" serve"#]));
    broker.unlock();
    broker.add(&server.credential("kept"), CANARY);

    let large = format!("# {}\n{}", "x".repeat(300_000), server.credential("large"));
    broker.try_add(&large, CANARY).fails(1, "cannot write the vault file, so nothing was changed");
    let folder = broker.home().join("vault");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
    fs::set_permissions(&folder, Permissions::from_mode(0o500)).unwrap();
    broker.signed(&["remove", "kept"]).fails(1, "permission denied");
    fs::set_permissions(&folder, Permissions::from_mode(0o700)).unwrap();

    assert_eq!(names(&broker), ["kept"]);
    broker.restart();
    assert_eq!(names(&broker), ["kept"]);
    assert_eq!(sent(&mut broker.agent(), &server, "kept"), CANARY);
}

/// Kills the vault `delay` after it has begun to write, and says whether the command succeeded.
fn interrupted(broker: &Broker, args: &[&str], delay: Duration) -> bool {
    let (vault, next) = (broker.pid_of("vault"), broker.home().join("vault/secrets.next"));
    let begun = || fs::metadata(&next).and_then(|file| file.modified()).ok();
    let left_over = begun();
    let mut command = Process::spawn(broker.command().args(args));
    while (begun().is_none() || begun() == left_over) && command.running() {
        thread::sleep(Duration::from_micros(50));
    }
    thread::sleep(delay);
    kill(vault);
    eventually("a fresh vault", || broker.cli(&["list"]).code == 4);
    command.wait() == 0
}

// P27
#[test]
fn a_kill_during_add_or_passwd_leaves_the_old_vault_or_the_new() {
    let (broker, server) = (Broker::start(), server());
    // Large, so that a write takes long enough to be hit.
    broker.add(&format!("# {}\n{}", "x".repeat(200_000), server.credential("kept")), CANARY);
    let (rules, secret) = (broker.file("a.toml", server.credential("a")), broker.file("s", CANARY));
    let mut passphrase = broker.passphrase_file();
    for (round, micros) in [0, 300, 1500, 8000].into_iter().enumerate() {
        let (name, delay) = (format!("new{round}"), Duration::from_micros(micros));
        let add = [
            "add",
            &rules,
            "--name",
            &name,
            "--secret-file",
            &secret,
            "--passphrase-file",
            &passphrase,
        ];
        let added = interrupted(&broker, &add, delay);
        broker.cli(&["unlock", "--passphrase-file", &passphrase]).ok();
        assert!(!added || names(&broker).contains(&name));

        let new = broker.file(&name, format!("the passphrase of round {round}"));
        let passwd = ["passwd", "--passphrase-file", &passphrase, "--new-passphrase-file", &new];
        let changed = interrupted(&broker, &passwd, delay);
        if broker.cli(&["unlock", "--passphrase-file", &new]).code == 0 {
            passphrase = new;
        } else {
            assert!(!changed);
            broker.cli(&["unlock", "--passphrase-file", &passphrase]).ok();
        }
        assert!(names(&broker).contains(&"kept".into()));
    }
    broker.file("passphrase", fs::read(passphrase).unwrap());
    assert_eq!(sent(&mut broker.agent(), &server, "kept"), CANARY);
}

#[test]
fn an_unlocked_vault_outlives_its_front() {
    let (broker, server) = (Broker::start(), server());
    broker.add(&server.credential("api"), CANARY);
    let front = broker.pid_of("front");
    kill(front);
    eventually("a new front", || {
        !alive(front) && broker.cli(&["status"]).stdout.contains("unlocked")
    });
    broker.add(&server.credential("more"), "more-secret");
    assert_eq!(sent(&mut broker.agent(), &server, "api"), CANARY);
}

fn knock(broker: &Broker, socket: &str) -> Blocking {
    let mut wire = Blocking(UnixStream::connect(broker.home().join("run").join(socket)).unwrap());
    wire.0.set_read_timeout(Some(kit::PATIENCE)).unwrap();
    wire.send(&Hello::new(Door::Vault)).unwrap();
    wire
}

// P17
#[test]
fn the_owners_messages_are_refused_on_the_agents_socket() {
    let broker = Broker::start();
    let mut wire = knock(&broker, "agent.sock");
    wire.send(&Ask::Lock).ok();
    wire.receive::<Hello>().ok();
    assert!(matches!(wire.receive::<Greeting>(), Err(protocol::wire::WireError::Closed)));
    assert_eq!(broker.status()["state"], "unlocked");
}

// P10 P17
#[test]
fn a_change_without_the_owners_signature_or_a_bad_frame_ends_only_its_own_connection() {
    let (broker, server) = (Broker::start(), server());
    broker.add(&server.credential("api"), CANARY);
    let greeted = || {
        let mut wire = knock(&broker, "owner.sock");
        wire.receive::<Hello>().unwrap();
        (wire.receive::<Greeting>().unwrap().0, wire)
    };
    let edit = Edit::Remove("api".parse().unwrap());
    for signed in [false, true] {
        let (nonce, mut wire) = greeted();
        let announced = Announced { nonce, edit: edit.digest() };
        let signature =
            if signed { Signer::from_seed(&[1; 32]).sign(&announced) } else { Signature([0; 64]) };
        wire.send(&Ask::Edit(announced, signature)).unwrap();
        wire.send(&edit).ok();
        assert!(matches!(wire.receive(), Ok(Answer::Refused(Refused::WrongKey))));
    }
    for frame in [&[0, 4, 0, 0][..], &[0, 0, 0, 0], &[2, 0, 0, 0, 0xff, 0xff]] {
        let (_, mut wire) = greeted();
        wire.0.write_all(frame).unwrap();
        assert!(matches!(wire.receive::<Answer>(), Err(protocol::wire::WireError::Closed)));
    }
    assert_eq!(names(&broker), ["api"]);
    assert_eq!(events(&broker).iter().filter(|event| *event == "proof_refused").count(), 2);
}
