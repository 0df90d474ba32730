//! SSH, against real OpenSSH and Dropbear.
#![cfg(test)]

mod authority;
mod commands;
mod connections;
mod cuts;
mod files;
mod git;
mod import;
mod keys;
mod relay;
mod signing;
mod terminal;

use kit::{Agent, Broker, SshServer, Value, json};

const HELLO: &str = "[capabilities.hello]\neffect = \"read\"\ncommand = [\"echo\", \"hello\"]\n";

/// A capability that runs a fixed script in the server's folder.
fn sh(name: &str, effect: &str, script: &str, more: &str) -> String {
    let script = format!("cd; {script}");
    format!(
        "[capabilities.{name}]\neffect = {effect:?}\ncommand = [\"sh\", \"-c\", {script:?}]\n{more}\n"
    )
}

/// A broker that has this server as `web`, and an agent with the grant.
fn granted(server: &SshServer, capabilities: &[&str]) -> (Broker, Agent) {
    let broker = Broker::start();
    server.add_to(&broker, "web", &(capabilities.concat() + HELLO));
    let mut agent = broker.agent();
    agent.grant("web");
    (broker, agent)
}

fn call(name: &str) -> Value {
    json!({"capability": format!("web.{name}")})
}

fn run(agent: &mut Agent, name: &str, args: Value) -> Value {
    agent.call("ssh_command", json!({"capability": format!("web.{name}"), "args": args}))
}

/// `web.files` may write under `root/` in the server's folder.
fn files(server: &SshServer, more: &str) -> String {
    let root = server.dir().join("root");
    format!("[capabilities.files]\neffect = \"write\"\nroot = {root:?}\n{more}\n")
}

fn write(path: &str, text: &str) -> Value {
    json!({"capability": "web.files", "action": "write", "path": path, "text": text})
}

fn names(server: &SshServer, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(server.dir().join(folder)).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

/// Runs `hello` of this credential in a new session.
fn hello(broker: &Broker, credential: &str) -> Value {
    broker.agent().approved("ssh_command", json!({"capability": format!("{credential}.hello")}))
}

/// Prepares a write and has it approved.
fn ready(agent: &mut Agent, tool: &str, arguments: Value) -> Value {
    let prepared = agent.call(tool, arguments);
    assert_eq!(prepared["waiting_for"], "approval", "{prepared}");
    agent.approve(&prepared);
    prepared
}

#[track_caller]
fn stdout(answer: &Value) -> &str {
    assert_eq!(answer["state"], "completed", "{answer}");
    answer["result"]["stdout"]["text"].as_str().unwrap_or_else(|| panic!("{answer}"))
}

/// Asserts the state and the code, and gives the message.
#[track_caller]
fn error<'a>(answer: &'a Value, state: &str, code: &str) -> &'a str {
    assert!(answer["state"] == state && answer["error"]["code"] == code, "{answer}");
    answer["error"]["message"].as_str().unwrap()
}

fn read(server: &SshServer, name: &str) -> String {
    std::fs::read_to_string(server.dir().join(name)).unwrap_or_default()
}

fn logins(server: &SshServer) -> usize {
    server.log().matches("Accepted publickey ").count()
}
