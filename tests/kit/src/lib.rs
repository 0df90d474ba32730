//! The test kit: the real `postern` binary, real servers on loopback, and a blocking API.
//!
//! ```ignore
//! use kit::{Broker, CANARY, Response, Server, json};
//!
//! let server = Server::tls(|_request| Response::json(json!({"id": 7})));
//! let broker = Broker::start(); // init, serve, unlock
//! broker.add(&server.credential("api"), CANARY); // api.read and api.write
//! let mut agent = broker.agent(); // postern mcp
//! agent.grant("api");
//!
//! let read = agent.get("api.read", "/items/7");
//! assert_eq!(read["result"]["json"]["id"], 7);
//! assert_eq!(server.requests()[0].header("authorization"), Some(&*format!("Bearer {CANARY}")));
//!
//! let write = json!({"capability": "api.write", "method": "POST", "path": "/items"});
//! assert_eq!(agent.approved("http_request", write)["state"], "completed");
//! broker.cli(&["lock"]).ok();
//! ```
//!
//! | Type | Is |
//! |---|---|
//! | [`Broker`] | `postern serve` in a throwaway home. It has every method of [`Owner`]. |
//! | [`Owner`] | The person at the command line: `cli`, `signed`, `add`, `approve`, `journal` |
//! | [`Agent`] | An MCP client of `postern mcp` |
//! | [`Server`] | An HTTP/1.1 server that records what it gets, and misbehaves on request |
//! | [`Nginx`] | Real nginx, with TLS and HTTP/2 |
//! | [`Sshd`], [`Dropbear`] | Real SSH servers: see [`SshServer`] |
//! | [`Shell`] | Scripts inside `postern run` |
//! | [`Terminal`] | A command in tmux |
//!
//! Everything panics when it fails, waits [`PATIENCE`] at most, and ends its processes on drop.
//!
//! Run tests with `scripts/test [FILE [FILTER]]`. It copies them out of the checkout, so take
//! fixtures by `include_bytes!` and the binary from [`binary`]. A test that needs root is marked
//! `#[ignore = "needs root: use scripts/test"]`, in a file that the script lists; the kit then
//! still starts every command as the unprivileged [`user`].

mod agent;
mod broker;
pub mod direct;
mod nginx;
mod owner;
mod process;
mod server;
mod shell;
mod ssh;
mod terminal;
mod tls;

use std::net::TcpListener;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, thread};

pub use agent::{Agent, envelope};
pub use broker::Broker;
pub use nginx::Nginx;
pub use owner::Owner;
pub use process::{Output, Process, Scratch, alive, command, family, kill, run, user};
pub use serde_json::{Value, json};
pub use server::{Request, Response, Server, Wire};
pub use shell::{Job, Shell};
pub use ssh::{Dropbear, SshServer, Sshd, public_key};
pub use terminal::Terminal;
pub use tls::Certificate;

/// A made-up secret to plant and look for. Its `/`, `+` and `=` change under every encoding.
pub const CANARY: &str = "canary-7Qx/9fK2+mZp4Lw8Rt1Vb6Ny3Hd0=";
/// The passphrase of every test vault.
pub const PASSPHRASE: &str = "correct horse battery staple";
/// What stands in a result for a secret.
pub const MARKER: &str = "[postern:redacted]";
/// How long anything may take on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The binary under test: `POSTERN_BIN`, or the one built with this test.
pub fn binary() -> PathBuf {
    let beside = || env::current_exe().unwrap().ancestors().nth(2).unwrap().join("postern");
    env::var_os("POSTERN_BIN").map_or_else(beside, PathBuf::from)
}

/// A path in the folder that `scripts/install` fills.
pub fn installed(path: &str) -> PathBuf {
    let cache = env::var_os("POSTERN_TEST_CACHE").unwrap_or("/var/tmp/postern-tests".into());
    let path = PathBuf::from(cache).join(path);
    assert!(path.exists(), "{} is missing: scripts/install puts it there", path.display());
    path
}

/// A Python that has the `mcp`, `openai` and `botocore` packages.
pub fn python() -> PathBuf {
    installed("python/bin/python")
}

/// Waits until `condition` holds. `what` names it in the failure.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Waits until `probe` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for: {what}");
        thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(5), PATIENCE / 240));
    }
}

/// A loopback port on which nothing listened a moment ago.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Whether `needle` occurs in `haystack`.
pub fn contains(haystack: impl AsRef<[u8]>, needle: impl AsRef<[u8]>) -> bool {
    memchr::memmem::find(haystack.as_ref(), needle.as_ref()).is_some()
}

/// A credential file for `server`, which is the `origin` and `ca_file` lines.
pub fn credential(name: &str, server: &str) -> String {
    format!(
        r#"name = "{name}"
description = "A test service"

[http]
{server}
auth = {{ kind = "bearer" }}

[capabilities.read]
effect = "read"
allow = ["GET /**"]
fields = "all"

[capabilities.write]
effect = "write"
allow = ["POST /**", "PUT /**", "PATCH /**", "DELETE /**"]
fields = "all"
"#
    )
}
