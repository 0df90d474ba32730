//! A whole home that release 0.1.0 wrote, and `postern upgrade` on it. No test here gets a grant for
//! a preset, so no preset's origin is contacted.
#![cfg(test)]

use base64::prelude::{BASE64_STANDARD, Engine};
use kit::{Broker, CANARY, PASSPHRASE, Response, Server, Terminal, Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::net::{TcpListener, TcpStream};
use std::{fs, io, thread};

/// Each credential that is an untouched preset: its name, how it came in, its preset and its blanks.
const FROM_PRESETS: &str = "
anthropic      | request_credential     | anthropic
aws-s3         | import env             | aws-s3 access_key_id=AKIAEXAMPLE1
cloudflare     | add                    | cloudflare
datadog        | import env             | datadog site=datadoghq.eu
digitalocean   | add                    | digitalocean
gemini         | add                    | gemini
github         | add                    | github
gitlab         | add                    | gitlab
huggingface    | add                    | huggingface
jira           | add                    | jira host=acme.example email=o'neil+bot@example.com
lab            | add --name             | gitlab host=git.example.com:8443 repo=acme/team/app
linear         | add                    | linear
linux-readonly | a file, with host keys | linux-readonly
notion         | add                    | notion
openai         | import env             | openai
openrouter     | add                    | openrouter
reports        | add --name             | aws-s3 access_key_id=AKIAEXAMPLE2 region=eu-west-1 bucket=acme-reports
sendgrid       | add                    | sendgrid
sentry         | add                    | sentry org=acme
slack          | show, saved with CRLF  | slack
stripe         | add                    | stripe
twilio         | a file, as printed     | twilio
vercel         | add                    | vercel
web1           | import ssh             | linux-readonly
work           | add --name             | github repo=acme/app
zone           | add --name             | cloudflare zone=0123456789abcdef0123456789abcdef
";
/// Two edited presets, and three files of the owner's.
const OTHERS: [&str; 5] = ["edited", "gateway", "api", "box", "oauth"];
/// Where `api` and `oauth`, and `box`, are sealed to go.
const HTTP_PORT: u16 = 18471;
const SSH_PORT: u16 = 18472;
const CLIENT_SECRET: &str = "client-5Jd8Wm2Kq7Zt4Xv9";
const PUBLIC_KEY: &str = "AAAAC3NzaC1lZDI1NTE5AAAAIPQ/JPUMeW1J7QF4PXtUVe6q94CvddS87DTGXrr4NTWB";
const LOST_PUT: &str = "op_419f1e2b688043313f10";
const LOST_COMMAND: &str = "op_cfb0b71c47858f51463e";
const JOURNAL: &str = include_str!("samples/home-0.1.0/journal/000000000001.jsonl");

fn released_home() -> Broker {
    let mut broker = Broker::new();
    broker.file("home/journal/000000000001.jsonl", JOURNAL);
    broker.file("home/vault/secrets", include_bytes!("samples/home-0.1.0/vault/secrets"));
    broker.file("home/vault/checkpoint", include_bytes!("samples/home-0.1.0/vault/checkpoint"));
    kit::run(broker.program("chmod").args(["-R", "go=", "home"])).ok();
    broker.restart();
    broker
}

fn rules(broker: &Broker, name: &str) -> Value {
    broker.cli(&["show", name, "--json"]).ok().json()
}

fn all_rules(broker: &Broker) -> BTreeMap<String, Value> {
    let list = broker.cli(&["list", "--json"]).ok().json();
    let names = list.as_array().unwrap().iter().map(|one| one["name"].as_str().unwrap());
    names.map(|name| (name.into(), rules(broker, name))).collect()
}

/// What `add` would seal today, for each row of [`FROM_PRESETS`].
fn fresh_rules(broker: &Broker, old: &BTreeMap<String, Value>) -> BTreeMap<String, Value> {
    let mut all = BTreeMap::new();
    for row in FROM_PRESETS.trim().lines() {
        let row = Vec::from_iter(row.split('|').map(str::trim));
        let words = format!("presets --json {}", row[2].replace(' ', " --set "));
        let mut fresh = broker.cli(&Vec::from_iter(words.split(' '))).ok().json();
        fresh["name"] = json!(row[0]);
        if let Some(ssh) = old[row[0]].get("ssh") {
            fresh["ssh"] = ssh.clone();
        }
        all.insert(row[0].into(), fresh);
    }
    all
}

fn vault_file(broker: &Broker) -> Vec<u8> {
    fs::read(broker.home().join("vault/secrets")).unwrap()
}

/// Waits its turn, since another run of this test may have the port.
fn listen(port: u16) -> TcpListener {
    kit::wait_for("the sample's port", || TcpListener::bind(("127.0.0.1", port)).ok())
}

fn forward(listener: TcpListener, port: u16) {
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let far = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let back = (far.try_clone().unwrap(), near.try_clone().unwrap());
            for (mut from, mut to) in [(near, far), back] {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
}

// P20, P26
#[test]
fn a_home_of_the_first_release_opens_whole_verifies_and_blocks_before_and_after_an_upgrade() {
    let server = Server::plain(|_| Response::json(json!({"access_token": "minted-9Xk2Lq7"})));
    forward(listen(HTTP_PORT), server.port);
    let _ssh = listen(SSH_PORT);
    let mut broker = released_home();
    let names = FROM_PRESETS.trim().lines().map(|row| row.split(' ').next().unwrap());
    assert!(all_rules(&broker).keys().eq(BTreeSet::from_iter(names.chain(OTHERS))));
    let settings = broker.cli(&["settings", "--json"]).ok().json();
    assert_eq!((&settings["grant_idle"], &settings["lock_after"]), (&json!("30m"), &json!("4h")));

    for upgraded in [false, true] {
        if upgraded {
            broker.signed(&["upgrade"]).ok();
            broker.restart();
        }
        broker.cli(&["log", "verify"]).ok();
        assert!(broker.journal().len() > JOURNAL.lines().count());
        for name in ["box", "web1", "linux-readonly"] {
            broker.cli(&["show", name]).fails(0, PUBLIC_KEY);
        }
        let cards = broker.pending();
        let unsettled = BTreeSet::from_iter(cards.iter().map(|card| card["operation_id"].as_str()));
        assert_eq!(unsettled, BTreeSet::from([Some(LOST_PUT), Some(LOST_COMMAND)]));

        let mut agent = broker.agent();
        let put = json!({"capability": "api.write", "method": "PUT", "path": "/items/7"});
        for (tool, call, lost) in [
            ("http_request", put, LOST_PUT),
            ("ssh_command", json!({"capability": "box.restart"}), LOST_COMMAND),
        ] {
            let refused = agent.approved(tool, call);
            assert_eq!(refused["error"]["code"], "unsettled_write", "{refused}");
            assert!(refused["error"]["message"].as_str().unwrap().contains(lost), "{refused}");
        }

        let earlier = server.requests().len();
        for capability in ["api.read", "oauth.read"] {
            let read =
                agent.approved("http_request", json!({"capability": capability, "path": "/x"}));
            assert_eq!(read["result"]["status"], 200, "{read}");
        }
        let [bearer, mint, _] = &server.requests()[earlier..] else { panic!("not three requests") };
        assert_eq!(bearer.header("authorization"), Some(&*format!("Bearer {CANARY}")));
        let client = BASE64_STANDARD.encode(format!("app:{CLIENT_SECRET}"));
        assert_eq!(mint.header("authorization"), Some(&*format!("Basic {client}")));
        assert!(mint.text().contains("refresh_token=canary-7Qx%2F9fK2%2BmZp4"), "{mint:?}");
    }
    assert_eq!(server.count("PUT"), 0);
    broker.signed(&["settle", LOST_PUT, "applied"]).ok();
    broker.signed(&["settle", LOST_COMMAND, "not-applied"]).ok();
    assert!(broker.pending().is_empty());
}

// P3
#[test]
fn upgrade_renews_each_untouched_preset_and_sends_no_secret_anywhere_new() {
    let broker = released_home();
    let (old, secret) = (all_rules(&broker), broker.file("secret", CANARY));
    let fresh = fresh_rules(&broker, &old);
    let said = broker.signed(&["upgrade"]).ok().stdout;
    let skipped = said.lines().filter_map(|line| line.strip_prefix("  postern upgrade "));
    let skipped =
        Vec::from_iter(skipped.map(|line| line.strip_suffix(" --secret-file PATH").unwrap()));
    assert!(skipped.contains(&"github") && skipped.contains(&"work"), "{said}");
    assert!(said.contains("+│ origin = \"https://uploads.github.com\""), "{said}");
    assert!(!said.contains("│ #"), "{said}");
    assert!(old["notion"] != fresh["notion"] && !skipped.contains(&"notion"), "{said}");

    for (name, now) in all_rules(&broker) {
        let behind = fresh.get(&name).is_some_and(|fresh| *fresh != old[&name]);
        assert_eq!(said.contains(&format!("\n{name}, from the preset ")), behind, "{name}: {said}");
        let renewed = behind && !skipped.contains(&&*name);
        assert_eq!(now, if renewed { &fresh } else { &old }[&name], "{name}");
    }
    for name in skipped {
        broker.signed(&["upgrade", name, "--secret-file", &secret]).ok();
        assert_eq!(rules(&broker, name), fresh[name]);
    }
    assert!(rules(&broker, "work")["capabilities"]["search"].is_null());
    assert!(broker.cli(&["upgrade"]).ok().stdout.starts_with("Nothing to upgrade."));
}

#[test]
fn rules_that_the_owner_edited_are_named_and_never_changed() {
    let broker = released_home();
    let (before, secret) = (vault_file(&broker), broker.file("secret", CANARY));
    let said = broker.signed(&[&["upgrade"], &OTHERS[..]].concat()).ok().stdout;
    let compare = Vec::from_iter(said.lines().filter(|line| line.contains("diff")).map(str::trim));
    let wanted = [
        "diff <(postern show edited) <(postern presets github)",
        "diff <(postern show gateway) <(postern presets openai)",
    ];
    assert_eq!(compare, wanted);
    broker.signed(&["upgrade", "edited", "--secret-file", &secret]).ok();
    assert!(vault_file(&broker) == before);
}

#[test]
fn an_upgrade_that_fails_changes_nothing() {
    let broker = released_home();
    let (before, secret) = (vault_file(&broker), broker.file("secret", CANARY));
    let (wrong, empty) = (broker.file("wrong", "not the passphrase"), broker.file("empty", ""));
    assert!(broker.cli(&["upgrade"]).fails(2, "--passphrase-file").stdout.contains("+│"));
    broker.cli(&["upgrade", "--passphrase-file", &wrong]).fails(1, "passphrase is wrong");
    broker.signed(&["upgrade", "notion", "nobody"]).fails(1, "nobody");
    broker.signed(&["upgrade", "github", "--secret-file", &empty]).fails(1, "empty");
    broker.signed(&["upgrade", "--secret-file", &secret]).fails(2, "NAME");
    broker.signed(&["upgrade", "github", "work", "--secret-file", &secret]).fails(2, "name one");
    broker.signed(&["upgrade", "notion", "--secret-file", &secret]).fails(2, "keeps its secret");
    assert!(vault_file(&broker) == before);
    broker.cli(&["lock"]).ok();
    broker.signed(&["upgrade"]).fails(4, "locked");
}

#[test]
fn at_a_terminal_upgrade_asks_for_each_secret_that_it_needs_and_for_one_passphrase() {
    let broker = released_home();
    let old = all_rules(&broker);
    let terminal = Terminal::start(broker.command().args(["upgrade", "github", "notion", "work"]));
    for (name, secret) in [("github", ""), ("work", CANARY)] {
        let screen = terminal.wait_for(&format!("for {name} (not shown"));
        let above = screen.rsplit_once("  ! ").unwrap().1;
        assert!(above.starts_with(&format!("{name} needs its secret again")), "{screen}");
        assert!(above.contains("https://uploads.github.com") && !above.contains('│'), "{screen}");
        terminal.answer(&format!("for {name}"), secret);
    }
    terminal.answer("Passphrase", PASSPHRASE);
    assert_eq!(terminal.exit_code(), 0);
    terminal.wait_for("Upgraded notion, work.");
    terminal.wait_for("postern upgrade github --secret-file");
    assert!(!terminal.history().contains(CANARY));
    let changed = all_rules(&broker).into_iter().filter(|(name, now)| old[name] != *now);
    assert_eq!(Vec::from_iter(changed.map(|(name, _)| name)), ["notion", "work"]);
}

#[test]
fn an_edit_that_is_made_while_upgrade_waits_is_not_overwritten() {
    let broker = released_home();
    let terminal = Terminal::start(broker.command().args(["upgrade", "gemini", "notion"]));
    terminal.wait_for("Passphrase");
    let edited = broker.cli(&["show", "notion"]).ok().stdout.replace("/v1/comments", "/v1/nothing");
    broker.signed(&["add", "--replace", &broker.file("notion.toml", edited)]).ok();
    let before = vault_file(&broker);
    terminal.answer("Passphrase", PASSPHRASE);
    assert_eq!(terminal.exit_code(), 1);
    terminal.wait_for("notion was changed or removed meanwhile");
    assert!(vault_file(&broker) == before);
}
