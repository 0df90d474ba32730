//! A login that fails says why.

use super::*;

#[test]
fn a_login_that_the_hosts_settings_rule_out_names_the_setting() {
    let broker = Broker::start();
    let mut wrong = Vec::new();
    for (directives, auth, code, cause) in [
        ("PubkeyAuthentication no", "key", "auth_failed", "takes no key"),
        ("AuthenticationMethods publickey", "password", "auth_failed", "takes no password"),
        ("AuthenticationMethods publickey,password", "key", "auth_failed", "a second proof"),
        ("KexAlgorithms diffie-hellman-group14-sha1", "key", "unreachable", "`KexAlgorithms`"),
        ("Ciphers aes128-cbc", "key", "unreachable", "`Ciphers`"),
        ("Ciphers aes128-ctr\nMACs hmac-md5", "key", "unreachable", "`MACs`"),
    ] {
        let server = Sshd::start(directives);
        let rules = server.credential("web", HELLO).replace("\"key\"", &format!("{auth:?}"));
        let secret = if auth == "key" { server.key() } else { kit::CANARY.into() };
        add(&broker, &rules, &["--secret-file", &broker.file("secret", secret)]).ok();
        let answer = hello(&broker, "web");
        if !error(&answer, "failed", code).contains(cause) {
            wrong.push(answer["error"].to_string());
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn a_host_key_that_signs_only_by_sha1_is_not_called_changed() {
    let (keys, broker) = (Sshd::start(""), Broker::start());
    let rsa = keys.keygen("rsa", &["-t", "rsa", "-b", "2048"]);
    let server = Sshd::start(&format!("HostKey {rsa}\nHostKeyAlgorithms ssh-rsa"));
    let rules = server.credential("web", HELLO).replace(&server.host_key, &public_key(&rsa));
    broker.add(&rules, server.key());
    assert!(error(&hello(&broker, "web"), "failed", "unreachable").contains("SHA-1"));
}

#[test]
fn a_host_that_offers_only_a_large_group_is_logged_in_to() {
    let server = Sshd::start("KexAlgorithms diffie-hellman-group16-sha512");
    let broker = Broker::start();
    server.add_to(&broker, "web", HELLO);
    assert_eq!(stdout(&hello(&broker, "web")), "hello\n");
}

#[test]
fn a_certificate_that_expires_in_the_vault_is_named() {
    let (server, broker) = (Sshd::start("TrustedUserCAKeys {dir}/ca.pub"), Broker::start());
    let [ca, key] = ["ca", "key"].map(|name| server.keygen(name, &["-t", "ed25519"]));
    let rules = server.credential("web", HELLO);
    let rules = rules.replace("\"key\"", &format!("\"key\", cert_file = \"{key}-cert.pub\""));
    kit::eventually("a certificate to be added before it expires", || {
        certify(&ca, &key, &["-n", "nobody-here", "-V", "-1m:+3s"]);
        add(&broker, &rules, &["--secret-file", &key]).code == 0
    });
    kit::eventually("the cause", || {
        error(&hello(&broker, "web"), "failed", "auth_failed").contains("has expired")
    });
}
