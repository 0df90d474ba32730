//! HTTPS reads over MCP, beside openapi-mcp-server and a direct client.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use kit::{Agent, Broker, CANARY, Nginx, Value, installed, json};

use crate::calls::{Call, parse};
use crate::http::Client;
use crate::measure::Unit::{Bytes, PerSecond, Seconds};
use crate::measure::*;

const PEER: &str = "openapi-mcp-server";
const DIRECT: &str = "a direct client";

pub fn run() {
    heading("MCP");
    let (nginx, broker, mut ours) = crate::granted();
    let mut theirs = Agent::spawn(&broker, &mut peer(&broker, &nginx));
    theirs.initialize();
    let mut direct = Client::new(&nginx.origin(), CANARY, Some(&nginx.certificate.ca_file));

    let small = document(1024);
    nginx.file("small", &small);
    let value = parse(&small);
    let (our_call, their_call) = (Call::read("/small", &value), peer_call("small", &value));
    // Node compiles its hot paths only after some thousands of calls.
    for count in [16, full_or_quick(20_000, 100)] {
        our_call.rate(&mut ours, count);
        their_call.rate(&mut theirs, count);
        memory_row(&format!("Memory (PSS) after {count} reads"), &broker, &ours, &theirs);
    }

    let pauses =
        [("back to back", 0, full_or_quick(500, 5)), ("200 ms apart", 200, full_or_quick(9, 1))];
    for (pace, pause, count) in pauses {
        let paced = |call: &mut dyn FnMut() -> f64| {
            p50(count, || {
                sleep(Duration::from_millis(pause));
                call()
            })
        };
        compare(
            &format!("1 KiB read, {pace}"),
            Seconds,
            &mut || paced(&mut || our_call.once(&mut ours)),
            vec![
                (PEER, &mut || paced(&mut || their_call.once(&mut theirs))),
                (DIRECT, &mut || paced(&mut || direct.once("/small", &small))),
            ],
        );
    }

    let count = full_or_quick(2000, 32);
    compare(
        "1 KiB read, 16 at once",
        PerSecond,
        &mut || our_call.rate(&mut ours, count),
        vec![
            (PEER, &mut || their_call.rate(&mut theirs, count)),
            (DIRECT, &mut || direct.rate("/small", &small, count)),
        ],
    );

    let large = document(MIB);
    nginx.file("large", &large);
    let (value, count) = (parse(&large), full_or_quick(10, 1));
    let (our_call, their_call) = (Call::read("/large", &value), peer_call("large", &value));
    compare(
        "1 MiB of JSON",
        Seconds,
        &mut || p50(count, || our_call.once(&mut ours)),
        vec![
            (PEER, &mut || p50(count, || their_call.once(&mut theirs))),
            (DIRECT, &mut || p50(count, || direct.once("/large", &large))),
        ],
    );

    let count = full_or_quick(15, 1);
    compare(
        "Start to `tools/list`",
        Seconds,
        &mut || p50(count, || start_up(&broker, broker.command().arg("mcp"))),
        vec![
            ("fast-mcp-ssh", &mut || {
                p50(count, || start_up(&broker, &mut crate::ssh::peer(&broker, "")))
            }),
            (PEER, &mut || start_up(&broker, &mut peer(&broker, &nginx))),
        ],
    );
}

fn peer(broker: &Broker, nginx: &Nginx) -> Command {
    let get = |id| json!({"get": {"operationId": id, "responses": {"200": {"description": id}}}});
    let paths = json!({"/small": get("small"), "/large": get("large")});
    let spec =
        json!({"openapi": "3.0.0", "info": {"title": "api", "version": "1"}, "paths": paths});
    let mut node = broker.program("node");
    node.arg(installed("openapi-mcp-server/node_modules/.bin/openapi-mcp-server"));
    // Its own --ca-cert would cost it keep-alive.
    node.env("NODE_EXTRA_CA_CERTS", &nginx.certificate.ca_file);
    node.args(["--api-base-url", &nginx.origin()]);
    node.args(["--openapi-spec", &broker.file("openapi.json", spec.to_string())]);
    node.args(["--headers", &format!("Authorization:Bearer {CANARY}")]);
    node.args(["--disable-abbreviation", "true", "--verbose", "false"]);
    node
}

fn peer_call<'a>(tool: &str, expected: &'a Value) -> Call<'a> {
    Call::new(tool, json!({}), |text| parse(text) == *expected)
}

fn start_up(broker: &Broker, command: &mut Command) -> f64 {
    let (seconds, (_agent, list)) = timed(|| {
        let mut agent = Agent::spawn(broker, command);
        agent.initialize();
        agent.ask("tools/list", json!({}));
        let list = agent.line().unwrap();
        (agent, list)
    });
    assert!(parse(&list)["result"]["tools"][0]["name"].is_string(), "{list}");
    seconds
}

/// The shim and all of the broker's processes together.
fn memory_row(work: &str, broker: &Broker, ours: &Agent, theirs: &Agent) {
    let pss = |pid| memory(pid, "smaps_rollup", "Pss:");
    let all = kit::family(broker.pid_of("supervisor")).into_iter().chain([ours.process.pid()]);
    match all.map(pss).sum::<Option<f64>>().zip(pss(theirs.process.pid())) {
        Some((ours, theirs)) => row(work, Bytes, ours, Some((PEER, theirs))),
        None => println!("| {work} | needs Linux and root | | | |"),
    }
}
