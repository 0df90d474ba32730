//! `postern import ssh`, and the preset.

mod choice;
mod known;
mod proxied;

use crate::*;
use kit::{Output, Sshd, command, public_key};

fn import(broker: &Broker, arguments: &[&str]) -> Output {
    broker.signed(&[&["import", "ssh", "--config", "config"], arguments].concat())
}

/// Writes `config` with these blocks and common defaults, and a hashed `known_hosts`.
fn configure(broker: &Broker, blocks: &str, known: &[&Sshd]) {
    let lines = known.iter().map(|it| format!("[127.0.0.1]:{} {}\n", it.port, it.host_key));
    let known = broker.file("known_hosts", String::from_iter(lines));
    kit::run(command("ssh-keygen").args(["-H", "-f", &known])).ok();
    let fleet = broker.file("fleet.conf", blocks);
    let defaults =
        format!("HostName 127.0.0.1\nUserKnownHostsFile {known}\nGlobalKnownHostsFile none");
    broker.file("config", format!("Include {fleet}\nHost *\n{defaults}\n"));
    broker.file("rules.toml", HELLO);
}

fn block(alias: &str, server: &Sshd, more: &str) -> String {
    format!("Host {alias}\nPort {}\nIdentityFile {}\n{more}\n", server.port, server.key_file)
}

/// Imports `host` with [`HELLO`], and logs in to it.
#[track_caller]
fn works(broker: &Broker, host: &str, more: &[&str]) -> Value {
    import(broker, &[&[host, "--replace", "--rules", "rules.toml"], more].concat()).ok();
    assert_eq!(stdout(&hello(broker, host)), "hello\n", "{host}");
    broker.cli(&["show", host, "--json"]).ok().json()["ssh"].take()
}

#[track_caller]
fn refused(broker: &Broker, host: &str, words: &str) -> Output {
    import(broker, &[host, "--replace", "--rules", "rules.toml"]).fails(1, words)
}

fn names(broker: &Broker) -> Vec<Value> {
    let list = broker.cli(&["list", "--json"]).ok().json();
    list.as_array().unwrap().iter().map(|entry| entry["name"].clone()).collect()
}

#[test]
fn a_fleet_is_imported_as_ssh_sees_it_with_its_jump_hosts() {
    let ([outer, inner, web], broker) = (["", "", ""].map(Sshd::start), Broker::start());
    let blocks = [
        block("outer", &outer, ""),
        format!("Host inner\nIdentityFile {}\n", inner.key_file),
        block("web.prod", &web, &format!("ProxyJump outer,inner:{}", inner.port)),
        format!("Match originalhost db\nPort {}\nProxyJump outer\n", web.port),
        format!("IdentityFile {}/%n-key\n", web.dir().display()),
    ];
    web.file("db-key", web.key());
    configure(&broker, &blocks.concat(), &[&outer, &inner, &web]);
    let said = import(&broker, &["web.prod", "db", "--rules", "rules.toml"]).ok().stdout;
    assert!(said.split_once("originals remain").unwrap().1.contains(&web.key_file), "{said}");
    assert_eq!(names(&broker), ["db", "inner", "outer", "web-prod"]);
    let show = |name| broker.cli(&["show", name, "--json"]).ok().json();
    assert_eq!(show("web-prod")["ssh"]["jump"], "inner");
    assert_eq!(show("inner")["ssh"]["jump"], "outer");
    assert_eq!(show("inner")["ssh"]["host_keys"], json!([inner.host_key]));
    assert!(show("outer")["capabilities"].is_null(), "a jump host gets no capability");
    for name in ["web-prod", "db"] {
        assert_eq!(stdout(&hello(&broker, name)), "hello\n");
    }
    import(&broker, &["db", "--rules", "rules.toml"]).fails(1, "already a credential named db");
    import(&broker, &["db", "--rules", "linux-readonly", "--replace"]).ok();
    assert!(show("db")["capabilities"]["uptime"].is_object());
}

// P3
#[test]
fn an_imported_host_whose_key_then_changes_is_refused() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    configure(&broker, &block("web", &server, ""), &[&server]);
    import(&broker, &["web", "--rules", "rules.toml"]).ok();
    std::fs::rename(server.keygen("new", &["-t", "ed25519"]), server.dir().join("host_key"))
        .unwrap();
    std::fs::remove_file(server.dir().join("host_key.pub")).unwrap();
    error(&hello(&broker, "web"), "failed", "host_key_mismatch");
    assert!(!server.log().contains(&kit::user().name), "{}", server.log());
}

#[test]
fn an_encrypted_key_is_asked_for_once_and_its_certificate_comes_along() {
    let (server, broker) = (Sshd::start("TrustedUserCAKeys {dir}/ca.pub"), Broker::start());
    let ca = server.keygen("ca", &["-t", "ed25519"]);
    let key = server.keygen("locked", &["-t", "ed25519", "-a", "1", "-N", "words"]);
    kit::run(command("ssh-keygen").args(["-s", &ca, "-I", "id", "-n", &kit::user().name, &key]))
        .ok();
    configure(
        &broker,
        &format!("Host a b\nPort {}\nIdentityFile {key}\n", server.port),
        &[&server],
    );
    let arguments = ["import", "ssh", "a", "b", "-F", "config", "--rules", "rules.toml"];
    let terminal = kit::Terminal::start(broker.command().args(arguments));
    terminal.wait_for("Passphrase of");
    terminal.enter("words");
    terminal.wait_for("Each of these hosts");
    terminal.wait_for("assphrase:");
    terminal.enter(kit::PASSPHRASE);
    assert_eq!(terminal.exit_code(), 0);
    assert_eq!(stdout(&hello(&broker, "b")), "hello\n");
}

#[test]
fn what_cannot_be_imported_is_named_and_nothing_is_stored() {
    use russh::keys::ssh_key::{LineEnding, PrivateKey, private, public};
    let ([server, stranger], broker) = (["", ""].map(Sshd::start), Broker::start());
    let half = public::SkEd25519::new(public::Ed25519PublicKey([7; 32]), "ssh:");
    let token = PrivateKey::from(private::SkEd25519::new(half, 1, [1; 16]).unwrap());
    let token = broker.file("token", token.to_openssh(LineEnding::LF).unwrap());
    let with_key = |alias, key: &str| block(alias, &server, "").replace(&server.key_file, key);
    let blocks = [
        block("good", &server, ""),
        block("stranger", &stranger, ""),
        block("proxied", &server, "ProxyCommand false"),
        block("circle", &server, "ProxyJump other"),
        block("other", &server, "ProxyJump circle"),
        with_key("hardware", &token),
        with_key("agent", &format!("{}.pub", server.key_file)),
        with_key("keyless", "/nonexistent"),
    ];
    configure(&broker, &blocks.concat(), &[&server]);
    for (host, words) in [
        ("stranger", "no host key is known"),
        ("proxied", "ProxyCommand"),
        ("circle", "circle"),
        ("hardware", "hardware token"),
        ("agent", "only an agent holds"),
        ("keyless", "has no key file"),
        ("other@good", "two different logins"),
    ] {
        import(&broker, &["good", host, "--rules", "rules.toml"]).fails(1, words);
    }
    broker.file("bad.toml", "[capabilities.a]\neffect = \"read\"\ncomand = []\n");
    import(&broker, &["good", "--rules", "bad.toml"]).fails(1, "line 3");
    let line = format!(
        "[127.0.0.1]:{} {}\n",
        server.port,
        public_key(&format!("{}/host_key", server.dir().display()))
    );
    broker.file("known_hosts", format!("{line}@revoked {line}"));
    import(&broker, &["good", "--rules", "rules.toml"]).fails(1, "no host key is known");
    assert_eq!(names(&broker), [""; 0]);
}

#[test]
fn rules_with_sudo_get_its_password_from_one_pipe_or_by_a_question_for_each_host() {
    let ([bastion, web], broker) = (["", ""].map(Sshd::start), Broker::start());
    let blocks = block("bastion", &bastion, "") + &block("a b c", &web, "ProxyJump bastion");
    configure(&broker, &blocks, &[&bastion, &web]);
    let words = broker.file("words", kit::CANARY);
    import(&broker, &["a", "--rules", "rules.toml", "--sudo-secret-file", &words])
        .fails(2, "sudo = true");
    broker.file("rules.toml", format!("{HELLO}sudo = true\n"));
    refused(&broker, "a", "--sudo-secret-file");
    let common = "import ssh -F config --rules rules.toml --passphrase-file passphrase";
    let piped = format!("cat words | $POSTERN {common} a b --sudo-secret-file /dev/stdin");
    kit::run(broker.program("sh").args(["-c", &piped])).ok();
    let terminal = kit::Terminal::start(broker.command().args(common.split(' ')).arg("c"));
    terminal.answer("sudo password for c", kit::CANARY);
    assert_eq!(terminal.exit_code(), 0);
    assert_eq!(names(&broker), ["a", "b", "bastion", "c"]);
}

#[cfg(target_os = "linux")]
#[test]
fn every_command_of_the_preset_runs() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    configure(&broker, &block("web", &server, ""), &[&server]);
    import(&broker, &["web", "--rules", "linux-readonly"]).ok();
    let mut agent = broker.agent();
    for (name, words) in
        [("uptime", "load"), ("disk", "Mounted"), ("memory", "Mem:"), ("processes", "sshd")]
    {
        assert!(stdout(&agent.approved("ssh_command", call(name))).contains(words), "{name}");
    }
    // Where systemd is not running these fail, but only after they have accepted their arguments.
    for (name, args) in [
        ("units", json!({})),
        ("status", json!({"unit": "a.service"})),
        ("logs", json!({"unit": "a"})),
    ] {
        let answer = run(&mut agent, name, args);
        let said = answer["result"]["stderr"]["text"].as_str().unwrap();
        assert!(!said.contains("option") && !said.contains("not found"), "{answer}");
    }
    error(&run(&mut agent, "logs", json!({"unit": "*"})), "denied", "not_allowed");
}
