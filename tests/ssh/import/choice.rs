//! Which key an imported host gets.

use super::*;
use crate::keys::certify;

/// Lines that name keys which no server takes.
fn strangers(server: &Sshd, count: usize) -> String {
    let key = |number| server.keygen(&format!("stranger-{number}"), &["-t", "ed25519"]);
    String::from_iter((0..count).map(|number| format!("IdentityFile {}\n", key(number))))
}

fn sealed(broker: &Broker, name: &str) -> String {
    broker.cli(&["show", name]).ok().stderr
}

#[test]
fn of_several_keys_the_one_that_the_host_takes_is_sealed_without_a_login() {
    let (server, broker) = (Sshd::start("MaxAuthTries 3"), Broker::start());
    let locked = server.keygen("locked", &["-t", "ed25519", "-a", "1", "-N", "not given"]);
    let broken = server.file("broken", "no key");
    let all = format!("Host *\nIdentityFile {locked}\nIdentityFile {broken}\n");
    let blocks = all + &strangers(&server, 5) + &block("web", &server, "");
    configure(&broker, &blocks, &[&server]);
    works(&broker, "web", &[]);
    assert_eq!(logins(&server), 1);
}

#[test]
fn a_host_behind_jump_hosts_is_asked_through_them() {
    let ([outer, inner, web], broker) = (["", "", ""].map(Sshd::start), Broker::start());
    let old = web.keygen("old", &["-t", "rsa", "-b", "2048", "-m", "PEM", "-N", "words"]);
    web.authorize(&public_key(&old));
    std::fs::remove_file(format!("{old}.pub")).unwrap();
    let blocks = [
        format!("Host *\n{}", strangers(&web, 1)),
        block("outer", &outer, ""),
        block("inner", &inner, "ProxyJump outer"),
        block("web", &web, "ProxyJump inner"),
        block("db", &web, "ProxyJump inner").replace(&web.key_file, &old),
    ];
    configure(&broker, &blocks.concat(), &[&outer, &inner, &web]);
    works(&broker, "web", &[]);
    // Its jump hosts are in the vault by now.
    works(&broker, "db", &["--key-passphrase-file", &broker.file("words", "words")]);
}

#[test]
fn the_option_wins_and_a_jump_host_that_refuses_its_key_keeps_its_own() {
    let ([bastion, web], broker) = (["", ""].map(Sshd::start), Broker::start());
    let named = web.keygen("named", &["-t", "ed25519"]);
    web.authorize(&public_key(&named));
    let blocks = block("bastion", &bastion, "") + &block("web", &web, "ProxyJump bastion");
    configure(&broker, &blocks, &[&bastion, &web]);
    works(&broker, "web", &["--secret-file", &named]);
    assert!(sealed(&broker, "web").contains(&public_key(&named)));
}

#[test]
fn a_host_that_takes_no_key_of_the_configuration_is_refused() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    let blocks = [
        format!("Host several\n{}", strangers(&server, 2)),
        format!(
            "Host agent\nIdentityAgent {0}/none\nIdentityFile {0}/stranger-0\n",
            server.dir().display()
        ),
        block("password", &server, "PubkeyAuthentication no"),
        format!("Host *\nPort {}\n", server.port),
    ];
    configure(&broker, &blocks.concat(), &[&server]);
    for (host, words) in [("several", "none of"), ("agent", "none of"), ("password", "a password")]
    {
        assert!(refused(&broker, host, words).stderr.contains("--secret-file"));
    }
}

#[test]
fn when_the_host_cannot_be_asked_the_owner_is_or_the_option_is_named() {
    let ([server, impostor], broker) = (["", ""].map(Sshd::start), Broker::start());
    let blocks = format!("Host *\n{}{}", strangers(&server, 1), block("web", &server, ""));
    configure(&broker, &blocks, &[]);
    broker.file("known_hosts", format!("[127.0.0.1]:{} {}\n", server.port, impostor.host_key));
    refused(&broker, "web", "pins do not vouch for");
    assert!(!server.log().contains(&kit::user().name), "{}", server.log());
    let port = kit::free_port();
    configure(
        &broker,
        &blocks.replace(&format!("Port {}", server.port), &format!("Port {port}")),
        &[],
    );
    broker.file("known_hosts", format!("[127.0.0.1]:{port} {}\n", server.host_key));
    assert!(refused(&broker, "web", "no SSH connection").stderr.contains("--secret-file"));
    let arguments = "import ssh web -F config --rules rules.toml --passphrase-file passphrase";
    let terminal = kit::Terminal::start(broker.command().args(arguments.split(' ')));
    terminal.wait_for("Number of the key");
    terminal.enter("2");
    assert_eq!(terminal.exit_code(), 0);
    assert!(sealed(&broker, "web").contains(&public_key(&server.key_file)));
}

#[test]
fn a_certificate_is_sealed_only_if_the_host_takes_it() {
    let (server, broker) = (Sshd::start("TrustedUserCAKeys {dir}/ca.pub"), Broker::start());
    let [ca, other, key] = ["ca", "other", "key"].map(|it| server.keygen(it, &["-t", "ed25519"]));
    let user = kit::user().name;
    let issued = std::fs::read_to_string(certify(&ca, &key, &["-n", &user])).unwrap();
    let issued = server.file("issued", format!("\u{feff}{}\r\n\r\n", issued.trim()));
    certify(&other, &key, &["-n", &user]);
    let named = block("named", &server, &format!("CertificateFile {issued}"));
    let blocks = block("bare", &server, "") + &named.replace(&server.key_file, &key);
    configure(&broker, &blocks, &[&server]);
    assert!(works(&broker, "named", &[])["auth"]["cert"].is_string());
    for (ca, validity) in [(&other, "always:forever"), (&ca, "-2d:-1d")] {
        certify(ca, &server.key_file, &["-n", &user, "-V", validity]);
        assert!(works(&broker, "bare", &[])["auth"]["cert"].is_null());
    }
}

#[test]
fn a_keys_path_may_hold_any_token_or_variable_of_sshs() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    let key = format!("my keys/100%-web-{}-{}", kit::user().uid, server.port);
    broker.file(&key, server.key());
    let blocks = block("web", &server, "");
    configure(
        &broker,
        &blocks.replace(&server.key_file, "\"${HOME}/my keys/100%%-%k-%i-%p\""),
        &[&server],
    );
    works(&broker, "web", &[]);
}
