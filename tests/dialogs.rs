//! Desktop dialogs: a real pinentry on a virtual X server, answered by key presses.
#![cfg(all(test, target_os = "linux"))]

use kit::{Agent, Broker, CANARY, PASSPHRASE, Process, Response, Server, Terminal, Value};
use kit::{command, eventually, json, run, wait_for};

/// A broker with one credential, on a desktop of its own.
struct Desktop {
    broker: Broker,
    server: Server,
    display: String,
    _xvfb: Process,
}

impl Desktop {
    fn start() -> Self {
        let xvfb = Process::spawn(command("Xvfb").args([
            "-displayfd",
            "1",
            "-nolisten",
            "tcp",
            "-noreset",
        ]));
        let number = || xvfb.log().lines().find_map(|line| line.parse::<u16>().ok());
        let display = format!(":{}", wait_for("the X server", number));
        let mut broker = Broker::new();
        broker.init();
        broker.serve_with(broker.command().arg("serve").env("DISPLAY", &display));
        broker.unlock();
        let server = Server::tls(|_| Response::json(json!({"id": 7})));
        broker.add(&server.credential("api"), CANARY);
        Self { broker, server, display, _xvfb: xvfb }
    }

    fn xdotool(&self, args: &[&str]) -> kit::Output {
        run(command("xdotool").args(args).env("DISPLAY", &self.display))
    }

    /// The pinentry behind each window on the screen.
    fn windows(&self) -> Vec<(String, u32)> {
        let found = self.xdotool(&["search", "--onlyvisible", "--name", "^Postern$"]).stdout;
        let pid = |id| self.xdotool(&["getwindowpid", id]).stdout.trim().parse().ok();
        found.lines().filter_map(|id| Some((id.into(), pid(id)?))).collect()
    }

    /// Waits for a dialog, and checks that it is alone.
    fn dialog(&self) -> (String, u32) {
        let mut windows =
            wait_for("a dialog", || Some(self.windows()).filter(|all| !all.is_empty()));
        assert_eq!(windows.len(), 1);
        windows.remove(0)
    }

    /// Types `text` and `key` into the next dialog, which then closes.
    fn reply(&self, text: &str, key: &str) {
        let (window, pinentry) = self.dialog();
        self.xdotool(&["windowfocus", "--sync", &window]).ok();
        self.xdotool(&["type", text]).ok();
        self.xdotool(&["key", key]).ok();
        eventually("the dialog to close", || !kit::alive(pinentry));
    }

    /// Waits until no dialog shows and the process that raises them has gone.
    fn wait_until_clear(&mut self) {
        let supervisor = self.broker.supervisor().pid().to_string();
        let asking = || run(command("pgrep").args(["-P", &supervisor, "-f", " dialog$"])).code == 0;
        eventually("a clear screen", || self.windows().is_empty() && !asking());
    }

    /// An agent that was granted the credential through a dialog.
    fn granted_agent(&self) -> Agent {
        let mut agent = self.broker.agent();
        let call = start_read(&mut agent);
        self.reply(PASSPHRASE, "Return");
        assert_eq!(agent.finish(call)["state"], "completed");
        agent
    }
}

fn start_read(agent: &mut Agent) -> u64 {
    agent.start("http_request", json!({"capability": "api.read", "path": "/items/7"}))
}

fn prepare(agent: &mut Agent, path: &str, text: &str) -> Value {
    let reason = "Close the ticket that the user asked about, as it is a duplicate";
    let write = json!({"capability": "api.write", "method": "POST", "path": path, "text": text, "reason": reason});
    agent.call("http_request", write)
}

// P17
#[test]
fn the_passphrase_in_a_dialog_approves_a_card_and_a_key_press_does_not() {
    let mut desktop = Desktop::start();
    let mut agent = desktop.broker.agent();
    let call = start_read(&mut agent);
    desktop.reply("", "Return");
    desktop.reply("not the passphrase", "Return");
    desktop.dialog();
    assert_eq!(desktop.broker.pending().len(), 1);
    assert!(desktop.server.requests().is_empty());
    desktop.reply(PASSPHRASE, "Return");
    assert_eq!(agent.finish(call)["result"]["json"]["id"], 7);
    desktop.wait_until_clear();
    assert!(!desktop.broker.log().contains(PASSPHRASE));
}

#[test]
fn writes_come_one_at_a_time_and_each_is_approved_or_denied() {
    let mut desktop = Desktop::start();
    let mut agent = desktop.granted_agent();
    let first = prepare(&mut agent, "/first", r#"{"state":"closed","note":"100% a duplicate"}"#);
    let second = prepare(&mut agent, "/second", "\nGETPIN\nBYE\\");
    desktop.reply(PASSPHRASE, "Return");
    desktop.reply("", "Escape");
    assert_eq!(agent.execute(&first)["state"], "completed");
    assert_eq!(agent.execute(&second)["error"]["code"], "owner_denied");
    assert_eq!(desktop.server.requests().iter().filter(|one| one.method == "POST").count(), 1);
    desktop.wait_until_clear();
}

#[test]
fn a_dialog_vanishes_with_its_card_or_its_broker() {
    let mut desktop = Desktop::start();
    let mut agent = desktop.granted_agent();
    let prepared = prepare(&mut agent, "/items", "x");
    desktop.dialog();
    agent.call("cancel_operation", json!({"operation_id": prepared["operation_id"]}));
    desktop.wait_until_clear();

    prepare(&mut agent, "/items", "y");
    let (_, pinentry) = desktop.dialog();
    kit::kill(desktop.broker.supervisor().pid());
    eventually("the pinentry to exit", || !kit::alive(pinentry));
}

// P18
#[test]
fn a_card_too_long_to_show_whole_cannot_be_approved_in_a_dialog() {
    let mut desktop = Desktop::start();
    let mut agent = desktop.granted_agent();
    let long = prepare(&mut agent, "/long", &"a".repeat(2000));
    let short = prepare(&mut agent, "/short", "a");
    desktop.reply(&PASSPHRASE.replace(' ', ""), "Return");
    // The notice is shown once, and holds up no other card.
    desktop.reply(PASSPHRASE, "Return");
    assert_eq!(agent.execute(&short)["state"], "completed");
    assert_eq!(desktop.broker.pending()[0]["operation_id"], long["operation_id"]);
    assert!(desktop.windows().is_empty());
    agent.approve(&long);
    desktop.wait_until_clear();
}

// P18, P29
#[test]
fn a_dialog_that_the_broker_did_not_start_signs_nothing() {
    let mut desktop = Desktop::start();
    desktop.broker.restart();
    let mut agent = desktop.broker.agent();
    agent.grant("api");
    let first = prepare(&mut agent, "/first", "a");
    let mut stranger = desktop.broker.command();
    let _dialog = Process::spawn(stranger.arg("dialog").env("DISPLAY", &desktop.display));
    desktop.reply(PASSPHRASE, "Return");
    // Each card is put to the owner once, so the second comes only after the first is done with.
    prepare(&mut agent, "/second", "b");
    desktop.dialog();
    assert_eq!(desktop.broker.pending()[0]["operation_id"], first["operation_id"]);
}

#[test]
fn a_call_to_a_locked_vault_asks_to_unlock_and_then_for_the_grant() {
    let desktop = Desktop::start();
    desktop.broker.cli(&["lock"]).ok();
    let mut agent = desktop.broker.agent();
    let call = start_read(&mut agent);
    desktop.reply(PASSPHRASE, "Return");
    desktop.broker.wait_for_card("grant");
    assert!(desktop.server.requests().is_empty());
    desktop.reply(PASSPHRASE, "Return");
    assert_eq!(agent.finish(call)["state"], "completed");
}

#[test]
fn a_requested_credential_is_entered_in_a_dialog() {
    let mut desktop = Desktop::start();
    let mut agent = desktop.broker.agent();
    let call =
        agent.start("request_credential", json!({"preset": "github", "reason": "Read issues"}));
    desktop.reply(PASSPHRASE, "Return");
    desktop.reply("", "Return");
    desktop.reply("made-up-token", "Return");
    assert_eq!(agent.finish(call)["state"], "completed");
    assert_eq!(desktop.broker.cli(&["list", "--json"]).json()[1]["name"], "github");
    desktop.wait_until_clear();
}

#[test]
fn an_open_console_takes_the_cards_and_gives_them_back_when_it_closes() {
    let mut desktop = Desktop::start();
    let mut agent = desktop.broker.agent();
    let call = start_read(&mut agent);
    desktop.dialog();
    let console = Terminal::start(desktop.broker.command().arg("console"));
    for (question, answer) in [("Passphrase", PASSPHRASE), ("Code", "7391"), ("again", "7391")] {
        console.answer(question, answer);
    }
    desktop.wait_until_clear();
    drop(console);
    desktop.reply(PASSPHRASE, "Return");
    assert_eq!(agent.finish(call)["state"], "completed");
}

#[test]
fn a_desktop_that_does_not_answer_denies_nothing() {
    let mut desktop = Desktop::start();
    let nowhere = desktop.broker.dir().join("no-display");
    let mut serve = desktop.broker.command();
    desktop.broker.serve_with(serve.arg("serve").env("WAYLAND_DISPLAY", nowhere));
    desktop.broker.unlock();
    let mut agent = desktop.broker.agent();
    let call = start_read(&mut agent);
    eventually("the failure in the log", || desktop.broker.log().contains("dialog"));
    desktop.broker.approve(&desktop.broker.wait_for_card("grant"));
    assert_eq!(agent.finish(call)["state"], "completed");
}
