//! The `github` and `gitlab` presets under their vendors' own clients, against stand-ins. Each
//! stand-in's fixed answers are in a JSON file, by method and path or by GraphQL operation.
#![cfg(test)]

mod github;
mod gitlab;

use kit::{Broker, CANARY, Response, Server, Shell, Value};

/// A broker with one preset, and a proxy that takes whatever would miss the run.
struct Desk {
    broker: Broker,
    trap: Server,
}

impl Desk {
    /// Adds the preset with each origin replaced by a stand-in's. `trusted` has their CAs.
    fn start(preset: &[&str], origins: &[(&str, &Server)], trusted: &[&Server]) -> Self {
        let broker = Broker::start();
        let read = |server: &&Server| std::fs::read_to_string(server.ca_file()).unwrap();
        broker.file("ca.pem", String::from_iter(trusted.iter().map(read)));
        let mut rules = broker.cli(&[&["presets"], preset].concat()).ok().stdout;
        for (origin, server) in origins {
            rules = rules.replace(&format!("{origin:?}"), &format!("{:?}", server.origin()));
        }
        assert!(!rules.replace("\"https://localhost:", "").contains("origin = \"https"), "{rules}");
        broker.add(&rules.replace("[http]\n", "[http]\nca_file = 'ca.pem'\n"), CANARY);
        broker.file(".gitconfig", "[user]\nname = T\nemail = t@example.invalid\n");
        broker.file("new.bin", binary());
        Self { broker, trap: Server::plain(|_| Response::hang_up()) }
    }

    /// With the current clients first on `PATH`, or with the system's.
    fn shell(&self, name: &str, current: bool) -> Shell {
        let mut postern = self.broker.command();
        if current {
            let (clients, rest) =
                (kit::installed("forges-conda/bin"), std::env::var("PATH").unwrap());
            postern.env("PATH", format!("{}:{rest}", clients.display()));
        }
        postern.envs(["https_proxy", "http_proxy"].map(|name| (name, self.trap.origin())));
        postern.env("no_proxy", "localhost");
        let quiet = ["GH_TELEMETRY", "GLAB_SEND_TELEMETRY", "GLAB_CHECK_UPDATE"];
        self.broker.shell_by(postern.envs(quiet.map(|name| (name, "false"))), &[name])
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.trap.requests().is_empty());
    }
}

/// Every byte, so that any change of coding shows.
fn binary() -> Vec<u8> {
    Vec::from_iter((0..=255).cycle().take(300_000))
}

fn fixed(answers: &str, key: &str) -> Option<Value> {
    serde_json::from_str::<Value>(answers).unwrap().get(key).cloned()
}

fn respond(answer: Option<Value>) -> Response {
    match answer {
        Some(Value::String(text)) => Response::text(text),
        Some(value) => Response::json(value),
        None => Response::json(kit::json!({"message": "Not Found"})).status(404),
    }
}

/// Runs a script that must succeed and raise this many cards. Gives all that it printed.
#[track_caller]
fn with_cards(shell: &Shell, script: &str, count: usize) -> String {
    let (output, cards) = shell.attended(script);
    let output = output.ok();
    assert_eq!(cards.len(), count, "{script}: {cards:?}");
    output.stdout + &output.stderr
}
