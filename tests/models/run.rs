//! A preset that is aimed at a server on loopback, and clients inside a `postern run` with it.

use kit::{Broker, CANARY, Output, Response, Server, Shell, Value, json};
use std::os::unix::fs::symlink;

/// What keeps the clients from calling home.
const QUIET: [(&str, &str); 5] = [
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("DO_NOT_TRACK", "1"),
    ("HF_HUB_DISABLE_PROGRESS_BARS", "1"),
    ("HF_HUB_DISABLE_TELEMETRY", "1"),
    ("HF_HUB_DISABLE_UPDATE_CHECK", "1"),
];
const CURL: &str =
    r#"curl -sS -H "Authorization: Bearer $POSTERN_TOKEN" -H "Content-Type: application/json""#;

pub struct Run {
    shell: Shell,
    pub broker: Broker,
    name: String,
    /// The clients' proxy for every host but loopback. Nothing may come to it.
    outside: Server,
}

impl Run {
    /// `preset` is its name and any `--set`.
    pub fn new(preset: &[&str], origin: &str) -> Self {
        let broker = Broker::start();
        let printed = broker.cli(&[&["presets"], preset].concat()).ok().stdout;
        let aim = |line: &str| match line.starts_with("origin = ") {
            true => format!("origin = {origin:?}\n"),
            false => format!("{line}\n"),
        };
        // Or a grant's calls would take minutes to use up.
        let lines = printed.lines().filter(|line| !line.starts_with("rate = "));
        broker.add(&String::from_iter(lines.map(aim)), CANARY);

        symlink(kit::installed("models-node/node_modules"), broker.dir().join("node_modules"))
            .unwrap();
        let outside = Server::plain(|_| Response::new(403, ""));
        let mut postern = broker.command();
        postern.envs(QUIET).env("BIN", kit::installed("models-python/bin"));
        postern.envs(["http_proxy", "https_proxy"].map(|name| (name, outside.origin())));
        let shell = broker.shell_by(postern.env("no_proxy", "127.0.0.1,localhost"), &preset[..1]);
        Self { shell, broker, name: preset[0].into(), outside }
    }

    /// Runs a script that must succeed, while the owner approves every card. Gives what they were for.
    #[track_caller]
    pub fn attended(&self, script: &str) -> (Output, Vec<String>) {
        let (output, cards) = self.shell.attended(script);
        assert_eq!(self.outside.connections(), 0, "{:?}", self.outside.requests());
        let purpose = |card: &Value| {
            let name = if card["kind"] == "operation" { "action" } else { "kind" };
            card[name].as_str().unwrap().to_owned()
        };
        (output.ok(), cards.iter().map(purpose).collect())
    }

    #[track_caller]
    pub fn python(&self, source: &str, argument: &str) -> Vec<String> {
        let script = self.broker.file("client.py", source);
        self.attended(&format!("$BIN/python {script} {argument}")).1
    }

    #[track_caller]
    pub fn node(&self, source: &str) -> Vec<String> {
        self.attended(&format!("node {}", self.broker.file("client.mjs", source))).1
    }

    /// The cards that a POST of this body raises. `path` may be a range, as curl writes one.
    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Vec<String> {
        let (name, body) = (&self.name, self.broker.file("body.json", body.to_string()));
        self.attended(&format!(r#"{CURL} -f --fail-early -d @{body} "$POSTERN_URL/{name}{path}""#))
            .1
    }

    #[track_caller]
    pub fn assert_refused(&self, method: &str, path: &str) {
        let target = format!("$POSTERN_URL'/{}{path}'", self.name);
        let (output, _) = self.attended(&format!("{CURL} -i -X {method} {target}"));
        assert!(output.stdout.contains("postern-error: not_allowed"), "{path}: {output:?}");
    }
}

/// Each of `remote` raises a card for its own call, and none of `plain` does.
#[track_caller]
pub fn assert_asks(preset: &str, path: &str, plain: &[Value], remote: &[Value]) {
    let server = Server::plain(|_| Response::json(json!({})));
    let run = Run::new(&[preset], &server.origin());
    for body in plain {
        assert!(run.post(path, body).is_empty(), "{body}");
    }
    for body in remote {
        assert_eq!(run.post(path, body), [format!("POST {path}")], "{body}");
    }
    assert_eq!(server.count("POST"), plain.len() + remote.len());
}

/// A grant pays for `calls` to `path`, and the next needs a new one.
#[track_caller]
pub fn assert_grant_lasts(preset: &str, path: &str, calls: usize) {
    let server = Server::plain(|_| Response::json(json!({})));
    let run = Run::new(&[preset], &server.origin());
    assert!(run.post(&format!("{path}?n=[1-{calls}]"), &json!({})).is_empty());
    assert_eq!(run.post(path, &json!({})), ["grant"]);
    assert_eq!(server.count("POST"), calls + 1);
}
