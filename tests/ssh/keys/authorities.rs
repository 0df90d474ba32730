//! Hosts that are pinned by the authority that certifies their keys.

use super::*;

const THIS_HOST: [&str; 3] = ["-h", "-n", "db,127.0.0.1"];

fn pinning(server: &Sshd, pins: &[String], more: &str) -> String {
    let rules = server.credential("web", &format!("{more}\n{HELLO}"));
    rules.replace(&format!("[{:?}]", server.host_key), &format!("{pins:?}"))
}

fn authority(ca: &str) -> String {
    format!("@cert-authority {}", public_key(ca))
}

#[test]
fn a_certified_host_is_trusted_under_any_type_of_key_and_after_its_key_changes() {
    let ((server, _), broker) = (certified(&THIS_HOST), Broker::start());
    for (kind, bits) in [("ed25519", "256"), ("ecdsa", "384"), ("rsa", "2048")] {
        let ca = server.keygen(kind, &["-t", kind, "-b", bits]);
        let line = format!("@cert-authority *.example.com {} the CA", public_key(&ca));
        add(&broker, &pinning(&server, &[line], ""), &["--secret-file", &server.key_file]).ok();
        fs::remove_file(host_key_file(&server)).unwrap();
        certify(&ca, &server.keygen("host_key", &["-t", kind, "-b", bits]), &THIS_HOST);
        assert_eq!(stdout(&hello(&broker, "web")), "hello\n", "{kind}");
    }
}

// P3
#[test]
fn a_flawed_host_certificate_is_refused_by_its_flaw_before_any_authentication() {
    let ((server, _), broker) = (certified(&THIS_HOST), Broker::start());
    let (ca, host) = (server.keygen("rsa", &["-t", "rsa", "-b", "2048"]), host_key_file(&server));
    let other = server.keygen("other", &["-t", "ed25519"]);
    // With a password, the vault's own check is not there to save the executor.
    let rules = pinning(&server, &[authority(&ca)], "").replace("\"key\"", "\"password\"");
    for (ca, options, flaw) in [
        (&other, "-h -n 127.0.0.1", "from another authority"),
        (&ca, "-h -n db", "do not include 127.0.0.1"),
        (&ca, "-h", "do not include 127.0.0.1"),
        (&ca, "-h -n 127.0.0.1 -V -2d:-1d", "has expired"),
        (&ca, "-h -n 127.0.0.1 -V +1d:+2d", "not valid yet"),
        (&ca, "-h -n 127.0.0.1 -O critical:x@a.test", "critical option"),
        (&ca, "-h -n 127.0.0.1 -t ssh-rsa", "SHA-1"),
        (&ca, "-n 127.0.0.1", "a user's certificate"),
    ] {
        certify(ca, &host, &Vec::from_iter(options.split(' ')));
        add(&broker, &rules, &["--secret-file", &broker.file("password", kit::CANARY)]).ok();
        let answer = hello(&broker, "web");
        assert!(error(&answer, "failed", "host_key_mismatch").contains(flaw), "{answer}");
    }
    assert!(!server.log().contains(&format!("for {}", kit::user().name)), "{}", server.log());
}

// P3
#[test]
fn a_revoked_key_certificate_or_authority_is_refused() {
    let ((server, ca), broker) = (certified(&THIS_HOST), Broker::start());
    let cert = public_key(&format!("{}-cert", host_key_file(&server)));
    for revoked in [&server.host_key, &cert, &public_key(&ca)] {
        let rules = pinning(&server, &[authority(&ca), format!("@revoked * {revoked}")], "");
        add(&broker, &rules, &["--secret-file", &server.key_file]).ok();
        let answer = hello(&broker, "web");
        assert!(error(&answer, "failed", "host_key_mismatch").contains("revoked"), "{answer}");
    }
}

// P3
#[test]
fn a_new_alias_for_the_certificate_needs_the_secret_again() {
    let ((server, ca), broker) = (certified(&["-h", "-n", "web.internal"]), Broker::start());
    let rules = pinning(&server, &[authority(&ca)], "host_key_alias = \"web.internal\"");
    add(&broker, &rules, &["--secret-file", &server.key_file]).ok();
    assert_eq!(stdout(&hello(&broker, "web")), "hello\n");
    add(&broker, &broker.cli(&["show", "web"]).ok().stdout, &[]).ok();
    add(&broker, &rules.replace("web.internal", "db"), &[]).fails(1, "must be entered again");
}

#[test]
fn a_hosts_own_pin_holds_beside_an_authority_that_did_not_certify_it() {
    let ((server, _), broker) = (certified(&THIS_HOST), Broker::start());
    let pins = [authority(&server.keygen("other", &["-t", "ed25519"])), server.host_key.clone()];
    broker.add(&pinning(&server, &pins, ""), server.key());
    assert_eq!(stdout(&hello(&broker, "web")), "hello\n");
}
