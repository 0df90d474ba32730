//! What an imported host is trusted by.

use super::*;
use crate::keys::{certified, certify, host_key_file};

#[test]
fn a_host_known_only_by_its_authority_is_imported_with_that_pin() {
    let ((server, ca), broker) = (certified(&["-h", "-n", "127.0.0.1"]), Broker::start());
    let blocks = block("web", &server, "") + &block("db", &server, "HostKeyAlias DB.example.com");
    configure(&broker, &blocks, &[]);
    let authority = public_key(&ca);
    for hosts in [format!("[127.0.0.*]:{}", server.port), "127.0.0.*".into()] {
        broker
            .file("known_hosts", format!("@cert-authority {hosts},*.example.com {authority}\r\n"));
        let pins = json!([format!("@cert-authority {authority}")]);
        assert_eq!(works(&broker, "web", &[])["host_keys"], pins);
    }
    refused(&broker, "db", "principals do not include db.example.com");
    certify(&ca, &host_key_file(&server), &["-h", "-n", "db.example.com"]);
    assert_eq!(works(&broker, "db", &[])["host_key_alias"], "db.example.com");
}

// P3
#[test]
fn a_key_that_was_revoked_at_the_import_stays_refused() {
    let this_host = ["-h", "-n", "127.0.0.1"];
    let ((server, ca), broker) = (certified(&this_host), Broker::start());
    let stolen = server.keygen("stolen", &["-t", "ed25519"]);
    configure(&broker, &block("web", &server, ""), &[]);
    let revoke = |key: &str| {
        let lines = format!("@cert-authority * {}\n@revoked * {key}\n", public_key(&ca));
        broker.file("known_hosts", lines);
    };
    revoke(&public_key(&ca));
    refused(&broker, "web", "no host key is known");
    revoke(&server.host_key);
    refused(&broker, "web", "revoked");
    revoke(&public_key(&stolen));
    import(&broker, &["web", "--rules", "rules.toml"]).ok();
    let host = host_key_file(&server);
    for end in ["", ".pub"] {
        std::fs::rename(format!("{stolen}{end}"), format!("{host}{end}")).unwrap();
    }
    certify(&ca, &host, &this_host);
    assert!(error(&hello(&broker, "web"), "failed", "host_key_mismatch").contains("revoked"));
}

// P3
#[test]
fn a_key_in_revoked_host_keys_is_not_pinned() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    let list = format!("{}/list", server.dir().display());
    configure(&broker, &block("web", &server, &format!("RevokedHostKeys {list}")), &[&server]);
    for (key, is_revoked) in [(server.key_file.clone(), false), (host_key_file(&server), true)] {
        let check = || match is_revoked {
            true => drop(refused(&broker, "web", "no host key is known")),
            false => drop(works(&broker, "web", &[])),
        };
        server.file("list", public_key(&key));
        check();
        kit::run(command("ssh-keygen").args(["-k", "-f", &list, &format!("{key}.pub")])).ok();
        check();
    }
}

#[test]
fn a_line_for_other_hosts_too_is_pinned_only_if_it_fits_this_one() {
    let ([server, other], broker) = (["", ""].map(Sshd::start), Broker::start());
    let known = broker.file("known hosts", "");
    let files = format!("UserKnownHostsFile /nonexistent \"{known}\"");
    configure(&broker, &block("web", &server, &files), &[]);
    for line in ["127.0.0.1", "@cert-authority *"] {
        broker.file("known hosts", format!("{line} {}\n", other.host_key));
        refused(&broker, "web", "no host key is known");
    }
    broker.file("known hosts", format!("127.0.0.1 {}\n", server.host_key));
    works(&broker, "web", &[]);
}
