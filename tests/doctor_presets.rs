//! What `doctor` says of credentials whose preset has changed. No test here calls one.
#![cfg(test)]

use kit::{Broker, Value};

fn finding(broker: &Broker) -> Value {
    let report = broker.cli(&["doctor", "--json"]).json();
    let found = report.as_array().unwrap().iter().find(|it| it["check"] == "presets");
    found.unwrap_or_else(|| panic!("no presets in {report}")).clone()
}

fn behind(broker: &Broker) -> Vec<String> {
    let finding = finding(broker);
    assert_eq!(finding["verdict"], "advice");
    let detail = finding["detail"].as_str().unwrap();
    assert!(broker.cli(&["doctor"]).stdout.contains(detail));
    let names = detail.strip_suffix("; run `postern upgrade`").unwrap().split_once(": ").unwrap().1;
    names.split(", ").map(String::from).collect()
}

#[test]
fn doctor_names_each_credential_that_is_behind_its_preset_until_it_is_upgraded() {
    let mut broker = Broker::new();
    let journal = include_bytes!("samples/home-0.1.0/journal/000000000001.jsonl");
    broker.file("home/journal/000000000001.jsonl", journal);
    broker.file("home/vault/secrets", include_bytes!("samples/home-0.1.0/vault/secrets"));
    broker.file("home/vault/checkpoint", include_bytes!("samples/home-0.1.0/vault/checkpoint"));
    kit::run(broker.program("chmod").args(["-R", "go=", "home"])).ok();
    broker.serve();
    assert!(finding(&broker)["detail"].as_str().unwrap().contains("postern unlock"));
    broker.unlock();
    let mut names = behind(&broker);
    assert!(names.contains(&"notion".into()) && !names.contains(&"edited".into()), "{names:?}");
    broker.signed(&["upgrade", "notion"]).ok();
    names.retain(|name| name != "notion");
    assert_eq!(behind(&broker), names);
}

#[test]
fn a_preset_that_was_just_added_is_not_behind() {
    let broker = Broker::start();
    broker.signed(&["add", "notion", "--secret-file", &broker.file("secret", kit::CANARY)]).ok();
    assert_eq!(finding(&broker)["verdict"], "ok");
}
