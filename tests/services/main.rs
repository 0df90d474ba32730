//! The presets for web services, against their vendors' own clients and stand-ins on loopback.
#![cfg(test)]

mod clients;
mod refusals;
mod revisions;
mod stand_in;

use kit::{Broker, CANARY, Server};

/// Adds what `postern presets ARGS` prints, with its first origin at `api` and any other at `files`.
fn add_aimed_at(broker: &Broker, args: &[&str], api: &Server, files: &Server) {
    let printed = broker.cli(&[&["presets"], args].concat()).ok().stdout;
    let mut first = Some(api);
    let aim = |line: &str| match line.starts_with("origin = ") {
        true => first.take().unwrap_or(files).toml(),
        false => line.into(),
    };
    broker.add(&Vec::from_iter(printed.lines().map(aim)).join("\n"), CANARY);
}
