//! Work away from the hot path, at one size and at ten times that size.

use kit::{Agent, Broker, CANARY, Nginx, Value, json};

use crate::calls::{Call, parse};
use crate::measure::Unit::Seconds;
use crate::measure::*;

pub fn run() {
    println!(
        "\n### Growth\n\n| Work | Size | Time | Size | Time | Growth |\n|---|--:|--:|--:|--:|--:|"
    );
    let (nginx, broker, mut agent) = crate::granted();
    let small = parse(&document(1024));
    nginx.file("small", small.to_string());
    let read = Call::read("/small", &small);
    bodies(&nginx, &broker, &mut agent);
    drop(agent);
    sessions(&broker, &read);
    credentials(&nginx, &read);
}

/// Prints a row for each of the figures that `measure` gives, at a tenth of `size` and at `size`.
fn grow<const N: usize>(work: [&str; N], size: usize, mut measure: impl FnMut(usize) -> [f64; N]) {
    let sizes = [size / 10, size];
    let [less, more] = sizes.map(&mut measure);
    let [few, many] =
        sizes.map(|n| if size < 10_000 { n.to_string() } else { Unit::Bytes.show(n as f64) });
    for ((work, less), more) in work.into_iter().zip(less).zip(more) {
        let [short, long] = [less, more].map(|seconds| Seconds.show(seconds));
        println!("| {work} | {few} | {short} | {many} | {long} | {:.1}x |", more / less);
    }
}

fn repeats() -> usize {
    full_or_quick(5, 1)
}

fn bodies(nginx: &Nginx, broker: &Broker, agent: &mut Agent) {
    let lean = nginx.credential("lean").replacen(r#""all""#, r#"["data[].id"]"#, 1);
    broker.add(&lean, CANARY);
    agent.grant("lean");
    grow(["`fields` on a list"], full_or_quick(10 * MIB, MIB / 2), |size| {
        let text = document(size);
        nginx.file("list", &text);
        let all = parse(&text)["data"].take();
        let ids: Value =
            all.as_array().unwrap().iter().map(|item| json!({"id": item["id"]})).collect();
        let arguments = json!({"capability": "lean.read", "path": "/list", "max_bytes": 4 * MIB});
        let call = Call::new("http_request", arguments, |text| {
            parse(text)["result"]["json"]["data"] == ids
        });
        [p50(repeats(), || call.once(agent))]
    });
    grow(["Reading a body in pages of 24 KiB"], full_or_quick(64 * MIB, MIB / 2), |size| {
        [pages(nginx, agent, &document(size), 24 << 10)]
    });
    grow(["A body of near-matches of the secret"], full_or_quick(10 * MIB, MIB / 2), |size| {
        // One character short of a run that counts as an echo.
        let near = &CANARY[7..22];
        [pages(nginx, agent, &near.repeat(size / near.len()), 4 * MIB)]
    });
}

fn pages(nginx: &Nginx, agent: &mut Agent, body: &str, max_bytes: usize) -> f64 {
    nginx.file("body.txt", body);
    p50(repeats(), || {
        let mut text = String::new();
        let (seconds, ()) = timed(|| {
            let first =
                json!({"capability": "api.read", "path": "/body.txt", "max_bytes": max_bytes});
            let mut page = agent.call("http_request", first);
            loop {
                text += page["result"]["text"].as_str().unwrap_or_else(|| panic!("{page:.600}"));
                let Some(offset) = page["result"]["next_offset"].as_u64() else { break };
                let id = &page["operation_id"];
                let next = json!({"operation_id": id, "offset": offset, "max_bytes": max_bytes});
                page = agent.call("get_operation", next);
            }
        });
        assert!(text == body, "the pages differ from the body");
        seconds
    })
}

fn sessions(broker: &Broker, read: &Call) {
    let mut agents = vec![broker.agent()];
    agents[0].grant("api");
    let work = ["A read, among sessions", "`sessions`"];
    grow(work, full_or_quick(256, 20), |count| {
        agents.resize_with(count, || {
            let mut agent = broker.agent();
            assert_eq!(agent.call("list_capabilities", json!({}))["state"], "unlocked");
            agent
        });
        assert_eq!(broker.sessions().len(), count);
        [p50(repeats() * 100, || read.once(&mut agents[0])), command(broker, &["sessions"])]
    });
}

fn credentials(nginx: &Nginx, read: &Call) {
    let broker = Broker::start();
    broker.add(&nginx.credential("api"), CANARY);
    let mut added = 1;
    let work = [
        "`add`, among credentials",
        "`list`",
        "`status`",
        "`call list_capabilities`",
        "`unlock`",
        "The first call of a cold executor",
    ];
    grow(work, full_or_quick(1000, 20), |count| {
        let add = |n| timed(|| broker.add(&nginx.credential(&format!("api{n}")), CANARY)).0;
        let adds: Vec<_> = (added..count).map(add).collect();
        added = count;
        let unlock = || {
            broker.cli(&["lock"]).ok();
            timed(|| broker.unlock()).0
        };
        let cold = || {
            unlock();
            let mut agent = broker.agent();
            agent.grant("api");
            read.once(&mut agent)
        };
        [
            median(adds.into_iter().rev().take(repeats())),
            command(&broker, &["list"]),
            command(&broker, &["status"]),
            command(&broker, &["call", "list_capabilities", "{}"]),
            p50(repeats(), unlock),
            p50(repeats(), cold),
        ]
    });
}

fn command(broker: &Broker, args: &[&str]) -> f64 {
    p50(repeats() * 3, || timed(|| broker.cli(args).ok()).0)
}
