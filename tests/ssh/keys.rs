//! Keys, certificates, passwords and host keys.

mod authorities;
mod dialogue;
#[cfg(target_os = "linux")]
mod formats;
mod rejections;

use crate::*;
use kit::{Output, Sshd, Terminal, command, public_key};
use std::fs;

const WORDS: &str = "key words";

fn add(broker: &Broker, rules: &str, more: &[&str]) -> Output {
    broker.signed(&[&["add", "--replace", &broker.file("rules.toml", rules)], more].concat())
}

/// Has `ca` certify the public half of `key`, and gives the certificate's path.
pub fn certify(ca: &str, key: &str, options: &[&str]) -> String {
    kit::run(command("ssh-keygen").args(["-s", ca, "-I", "id"]).args(options).arg(key)).ok();
    format!("{key}-cert.pub")
}

/// A server whose key has a certificate, and the private key of its authority. sshd reads the
/// certificate at each connection.
pub fn certified(options: &[&str]) -> (Sshd, String) {
    let server = Sshd::start("HostCertificate {dir}/host_key-cert.pub");
    let ca = server.keygen("ca", &["-t", "ed25519"]);
    certify(&ca, &host_key_file(&server), options);
    (server, ca)
}

pub fn host_key_file(server: &Sshd) -> String {
    format!("{}/host_key", server.dir().display())
}

pub fn fingerprint(private_file: &str) -> String {
    let line = kit::run(command("ssh-keygen").args(["-lf", private_file])).ok().stdout;
    line.split(' ').nth(1).unwrap().into()
}

#[test]
fn keys_of_every_type_and_format_log_in_and_a_wrong_passphrase_is_named() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    let (right, wrong) = (broker.file("right", WORDS), broker.file("wrong", "other words"));
    let kinds = [("ecdsa", "256"), ("ecdsa", "384"), ("ecdsa", "521"), ("rsa", "2048")];
    let formats = kinds.iter().flat_map(|kind| ["RFC4716", "PEM", "PKCS8"].map(|it| (*kind, it)));
    for ((kind, bits), format) in formats.chain([(("ed25519", "256"), "RFC4716")]) {
        let name = format!("{kind}-{bits}-{format}");
        let key = server.keygen(&name, &["-t", kind, "-b", bits, "-m", format]);
        server.authorize(&public_key(&key));
        let rules = server.credential(&name, HELLO);
        add(&broker, &rules, &["--secret-file", &key]).ok();
        let encrypt = ["-p", "-a", "1", "-m", format, "-N", WORDS, "-f", &key];
        kit::run(command("ssh-keygen").args(encrypt)).ok();
        let with =
            |file| add(&broker, &rules, &["--secret-file", &key, "--key-passphrase-file", file]);
        if bits != "384" && bits != "521" {
            add(&broker, &rules, &["--secret-file", &key]).fails(2, "--key-passphrase-file");
            with(&wrong).fails(1, "its passphrase is wrong");
        }
        with(&right).ok();
        assert_eq!(stdout(&hello(&broker, &name)), "hello\n", "{name}");
    }
}

#[test]
fn a_key_file_is_read_however_it_was_saved_or_its_flaw_is_named() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    let (key, rules) = (String::from_utf8(server.key()).unwrap(), server.credential("web", HELLO));
    let add = |text: &str| add(&broker, &rules, &["--secret-file", &broker.file("key", text)]);
    for text in [
        format!("\u{feff}{}", key.replace('\n', "\r\n")),
        format!("my key:\n\n  {}\n\n", key.replace('\n', " \n  ")),
        key.trim_end().into(),
    ] {
        add(&text).ok();
        assert!(broker.cli(&["show", "web"]).stderr.contains(&public_key(&server.key_file)));
    }
    let second_line = key.lines().nth(2).unwrap();
    for (text, flaw) in [
        (&*public_key(&server.key_file), "is a public key"),
        ("", "holds no private key"),
        (&key.repeat(2), "more than one key"),
        (&key.replace(second_line, ""), "is damaged"),
    ] {
        assert!(!add(text).fails(1, flaw).stderr.contains(second_line));
    }
}

// P4
#[test]
fn a_generated_key_shows_only_its_public_half_and_can_be_rotated() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    let rules = server.credential("web", HELLO).replace("\"key\"", "\"generate\"");
    let public = |output: Output| {
        assert!(!output.stdout.contains("PRIVATE"));
        output.stdout.lines().find(|line| line.starts_with("ssh-ed25519 ")).unwrap().to_owned()
    };
    let first = public(add(&broker, &rules, &[]).ok());
    error(&hello(&broker, "web"), "failed", "auth_failed");
    server.authorize(&first);
    add(&broker, &(rules + "description = \"new rules keep the key\""), &[]).ok();
    assert_eq!(stdout(&hello(&broker, "web")), "hello\n");
    let rotated = broker.signed(&["rotate", "web"]).ok();
    assert!(rotated.stdout.contains("The old key is gone"), "{rotated:?}");
    let second = public(rotated);
    error(&hello(&broker, "web"), "failed", "auth_failed");
    server.authorize(&second);
    assert_eq!(stdout(&hello(&broker, "web")), "hello\n");
}

#[test]
fn a_certificate_logs_in_where_its_key_alone_does_not() {
    let (server, broker) = (Sshd::start("TrustedUserCAKeys {dir}/ca.pub"), Broker::start());
    let ca = server.keygen("ca", &["-t", "ed25519"]);
    for (kind, bits) in [("ed25519", "256"), ("rsa", "2048")] {
        let key = server.keygen(kind, &["-t", kind, "-b", bits]);
        let issue = |validity| {
            let arguments = ["-s", &ca, "-I", "id", "-n", &kit::user().name, "-V", validity, &key];
            kit::run(command("ssh-keygen").args(arguments)).ok()
        };
        let bare = server.credential("web", HELLO);
        add(&broker, &bare, &["--secret-file", &key]).ok();
        error(&hello(&broker, "web"), "failed", "auth_failed");
        let rules = bare.replace("\"key\"", &format!("\"key\", cert_file = \"{key}-cert.pub\""));
        issue("-2d:-1d");
        add(&broker, &rules, &["--secret-file", &key]).fails(1, "has expired");
        issue("always:forever");
        add(&broker, &rules, &["--secret-file", &server.key_file]).fails(1, "is for another key");
        add(&broker, &rules, &["--secret-file", &key]).ok();
        assert_eq!(stdout(&hello(&broker, "web")), "hello\n");
    }
}

// P2
#[cfg(target_os = "linux")]
#[test]
fn a_password_logs_in_and_is_scrubbed_from_all_output() {
    use kit::{CANARY, MARKER};
    let (server, broker) = (Sshd::with_account("/bin/sh", ""), Broker::start());
    server.file("secret", CANARY);
    let script = "head -c 9 secret; sleep 0.2; tail -c +10 secret; base64 secret >&2";
    let more = format!("[capabilities.view]\neffect = \"read\"\nroot = {:?}\n", server.dir());
    let rules = server.credential("web", &(sh("hello", "read", script, "") + &more));
    broker.add(&rules.replace("\"key\"", "\"password\""), CANARY);
    let answer = hello(&broker, "web");
    assert_eq!((stdout(&answer), &answer["result"]["redactions"]), (MARKER, &json!(2)));
    let view = json!({"capability": "web.view", "action": "read", "path": "secret"});
    let file = broker.agent().approved("ssh_file", view);
    assert_eq!(file["result"]["text"], MARKER);
    let hash = kit::run(command("sha256sum").arg(server.dir().join("secret"))).stdout;
    assert!(!hash.contains(file["result"]["revision"].as_str().unwrap()), "no guess can be tested");

    broker.signed(&["rotate", "web", "--secret-file", &broker.file("wrong", "not it")]).ok();
    let mut agent = broker.agent();
    agent.grant("web");
    let calls = Vec::from_iter((0..16).map(|_| agent.start("ssh_command", call("hello"))));
    for id in calls {
        error(&agent.finish(id), "failed", "auth_failed");
    }
    assert!(server.log().matches("Failed password").count() < 4, "a burst shares its failure");
}

// P3
#[test]
fn a_changed_host_key_is_refused_before_any_authentication() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    for (kind, auth) in [("ed25519", "password"), ("ecdsa", "key")] {
        let old = server.keygen(kind, &["-t", kind]);
        let rules = server.credential(kind, HELLO).replace(&server.host_key, &public_key(&old));
        let secret = if auth == "key" { server.key() } else { kit::CANARY.into() };
        broker.add(&rules.replace("\"key\"", &format!("{auth:?}")), secret);
        let answer = hello(&broker, kind);
        let message = error(&answer, "failed", "host_key_mismatch");
        assert!(message.contains(&fingerprint(&old)), "{message}");
    }
    let shown = fingerprint(server.dir().join("host_key").to_str().unwrap());
    kit::eventually("the owner's log to name the new key", || broker.log().contains(&shown));
    assert!(!server.log().contains(&kit::user().name), "{}", server.log());
}

#[test]
fn the_host_key_type_that_is_asked_for_is_one_that_is_pinned() {
    let (keys, broker) = (Sshd::start(""), Broker::start());
    let others =
        [["rsa", "2048"], ["ecdsa", "384"]].map(|[t, b]| keys.keygen(t, &["-t", t, "-b", b]));
    let server = Sshd::start(&format!("HostKey {}\nHostKey {}", others[0], others[1]));
    for (name, key) in ["rsa", "ecdsa"].into_iter().zip(&others) {
        // As ssh-keyscan prints it.
        let pin = format!("[127.0.0.1]:{} {}", server.port, public_key(key));
        broker.add(&server.credential(name, HELLO).replace(&server.host_key, &pin), server.key());
        assert_eq!(stdout(&hello(&broker, name)), "hello\n");
    }
    let by_fingerprint =
        server.credential("bad", "").replace(&server.host_key, &fingerprint(&others[0]));
    broker.try_add(&by_fingerprint, server.key()).fails(1, "entry 1 of `host_keys`");
}

// P3
#[test]
fn an_unknown_host_is_trusted_only_when_the_owner_confirms_its_fingerprint() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    let rules = server.credential("web", HELLO).replace("host_keys", "# ");
    add(&broker, &rules, &["--secret-file", &server.key_file]).fails(1, "no terminal");
    kit::run(command("ssh-keygen").args(["-p", "-a", "1", "-N", WORDS, "-f", &server.key_file]))
        .ok();
    let ask = |answer| {
        let arguments = ["add", "rules.toml", "--secret-file", &server.key_file];
        let terminal = Terminal::start(
            broker.command().args(arguments).args(["--passphrase-file", "passphrase"]),
        );
        let screen = terminal.wait_for("Trust this key?");
        assert!(screen.contains(&fingerprint(server.dir().join("host_key").to_str().unwrap())));
        terminal.enter(answer);
        terminal
    };
    assert_eq!(ask("").exit_code(), 1);
    let terminal = ask("y");
    terminal.wait_for("Passphrase of");
    terminal.enter(WORDS);
    assert_eq!(terminal.exit_code(), 0);
    fs::remove_file(&server.key_file).unwrap();
    add(&broker, &format!("{rules}description = \"the pin and the key stay\""), &[]).ok();
    assert_eq!(stdout(&hello(&broker, "web")), "hello\n");
    let other = public_key(&server.keygen("other", &["-t", "ed25519"]));
    let repinned = server.credential("web", HELLO).replace(&server.host_key, &other);
    add(&broker, &repinned, &[]).fails(1, "must be entered again");
}

#[test]
fn add_says_that_a_folder_open_to_writes_is_read_without_approval() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    let files = "[capabilities.config]\neffect = \"write\"\nroot = \"/srv/app\"\n";
    let review = |capability: &str| {
        let rules = server.credential("web", capability);
        add(&broker, &rules, &["--secret-file", &server.key_file]).ok().stdout
    };
    let said = review(files);
    assert!(said.contains("reads under /srv/app at once") && !said.contains("each time"), "{said}");
    let said = review(&format!("{files}approval = \"each\"\n"));
    assert!(said.contains("each time") && !said.contains("at once"), "{said}");
}

#[test]
fn a_generated_key_is_not_destroyed_unasked() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    let rules = server.credential("web", HELLO).replace("\"key\"", "\"generate\"");
    let said = add(&broker, &rules, &[]).ok().stdout;
    server.authorize(said.lines().find(|line| line.starts_with("ssh-ed25519 ")).unwrap());
    let other = public_key(&server.keygen("other", &["-t", "ed25519"]));
    add(&broker, &rules.replace(&server.host_key, &other), &[]).fails(2, "--discard-key");
    let ask = |arguments: &[&str], answer| {
        let signed = ["--passphrase-file", "passphrase"];
        let terminal = Terminal::start(broker.command().args(arguments).args(signed));
        terminal.wait_for("Destroy that key?");
        terminal.enter(answer);
        terminal.exit_code()
    };
    let replace = ["add", "--replace", "rules.toml"];
    assert_eq!((ask(&replace, ""), ask(&["rotate", "web"], "")), (1, 1));
    assert_eq!(stdout(&hello(&broker, "web")), "hello\n");
    assert_eq!(ask(&replace, "y"), 0);
    add(&broker, &rules, &["--discard-key"]).ok();
    error(&hello(&broker, "web"), "failed", "auth_failed");
}
