//! `postern demo`: the whole story, through the real processes. It plays the agent and the owner,
//! and fails if a step does not turn out as told.

mod service;
mod stage;

use crate::card::{self, Page};
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{self, say};
use protocol::MARKER;
use protocol::ids::random;
use serde_json::{Value, json};
use service::Service;
use stage::{Folder, Stage};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::Arc;

struct Demo {
    service: Arc<Service>,
    stage: Stage,
}

pub fn run() -> Outcome {
    if cfg!(target_os = "linux") && os::hardened::is_this_program() {
        return run_plain_copy();
    }
    let service = Service::start(format!("sk_demo_{}", hex::encode(random::<12>())))?;
    let rules = include_str!("billing.toml").replace("{origin}", &service.origin);
    say("The real broker, in a throwaway home, with a made-up billing service.")?;
    print(|page| {
        page.heading("1. The owner seals an API key in the vault, with these rules");
        page.foreign(&rules);
    })?;
    let mut demo = Demo { stage: Stage::set(&rules, &service.key)?, service };
    demo.grant()?;
    demo.guards()?;
    demo.write()?;
    demo.evidence()?;
    drop(demo);
    say("\nThe throwaway home is gone. To begin with your own: postern setup")
}

/// The hardened program serves its own home only.
fn run_plain_copy() -> Outcome {
    let folder = Folder::new()?;
    let copy = folder.0.path().join("postern");
    fs::copy(std::env::current_exe()?, &copy)?;
    fs::set_permissions(&copy, Permissions::from_mode(0o700))?;
    let status = Command::new(copy).arg("demo").status()?;
    if status.success() { Ok(()) } else { Err(Exit::Failed.silently()) }
}

impl Demo {
    fn grant(&mut self) -> Outcome {
        step("2. An agent asks for an invoice, and is held until the owner grants it")?;
        let reason = "A customer asks about invoice 7";
        let held = self.get("/v1/invoices/7", json!({"wait_s": 0, "reason": reason}))?;
        expect(&held, held["waiting_for"] == "grant" && self.service.saw("/v1/invoices/7") == 0)?;
        self.approve("Verified")?;

        step("3. The agent gets the listed fields of the invoice, and not its card number")?;
        let read = self.follow("get_operation", &held)?;
        expect(&read, read["result"]["json"] == json!({"id": 7, "total": 4200}))
    }

    fn guards(&mut self) -> Outcome {
        step("4. The service echoes the key, and the agent gets a marker")?;
        let echo = self.get("/v1/whoami", json!({}))?;
        expect(&echo, echo["result"]["json"]["key"] == MARKER)?;

        step("5. A path outside the rules is refused, and never reaches the service")?;
        let refused = self.get("/v1/keys", json!({}))?;
        expect(&refused, refused["state"] == "denied" && self.service.saw("/v1/keys") == 0)
    }

    fn write(&mut self) -> Outcome {
        step("6. A write waits for an approval of its own")?;
        let refund = json!({
            "capability": "billing.refund", "method": "POST", "path": "/v1/refunds",
            "json": {"invoice": 7, "amount": 4200},
        });
        let prepared = self.call("http_request", "billing.refund POST /v1/refunds", &refund)?;
        expect(&prepared, prepared["waiting_for"] == "approval")?;
        self.approve("Will be sent")?;

        step("7. The agent executes it twice, as after a time-out, and it happens once")?;
        let (first, second) =
            (self.follow("execute", &prepared)?, self.follow("execute", &prepared)?);
        let refunds = self.service.saw("/v1/refunds");
        print(|page| page.field("service", format!("received {refunds} refund request")))?;
        expect(&second, refunds == 1 && first["result"] == second["result"])
    }

    fn evidence(&mut self) -> Outcome {
        step("8. All of it is in a hash-chained, signed journal")?;
        self.stage.folder.run(&["log", "checkpoint"])?;
        let verdict = self.stage.folder.run(&["log", "verify"])?;
        print(|page| {
            page.field("owner", "postern log verify");
            page.foreign(verdict);
        })
    }

    fn get(&mut self, path: &str, mut arguments: Value) -> Outcome<Value> {
        (arguments["capability"], arguments["path"]) = (json!("billing.read"), json!(path));
        self.call("http_request", &format!("billing.read GET {path}"), &arguments)
    }

    fn follow(&mut self, tool: &str, envelope: &Value) -> Outcome<Value> {
        let id = &envelope["operation_id"];
        self.call(tool, id.as_str().unwrap_or_default(), &json!({"operation_id": id}))
    }

    fn call(&mut self, tool: &str, about: &str, arguments: &Value) -> Outcome<Value> {
        print(|page| page.field("agent", format!("{tool} {about}")))?;
        let envelope = self.stage.call(tool, arguments)?;
        let (state, result) = (envelope["state"].as_str().unwrap_or_default(), &envelope["result"]);
        let gist = match (envelope["waiting_for"].as_str(), envelope["error"]["message"].as_str()) {
            (Some(what), _) => format!("{state}, waiting for {what}"),
            (_, Some(message)) => format!("{state}: {message}"),
            _ => format!("{state}: {} {}", result["status"], result["json"]),
        };
        print(|page| page.field("postern", gist))?;
        expect(&envelope, !envelope.to_string().contains(&self.service.key))?;
        Ok(envelope)
    }

    /// Shows the waiting card from this heading on, and signs it.
    fn approve(&mut self, heading: &str) -> Outcome {
        let Stage { desk, keys, .. } = &mut self.stage;
        let waiting = desk.cards()?.pop().ok_or_else(|| surprise(&json!("no card")))?;
        let card = desk.card(waiting.id)?;
        print(|page| page.field("owner", format!("sees {}", card::title(&card))))?;
        let mut page = card::page(&card, output::width().saturating_sub(3));
        page.lines
            .drain(..page.lines.iter().take_while(|line| !line.text.starts_with(heading)).count());
        page.lines.iter_mut().for_each(|line| line.text.insert_str(0, "   "));
        page.lines.retain(|line| !line.text.trim().is_empty());
        page.print()?;
        desk.approve(&card, keys, false)?;
        print(|page| {
            page.field("owner", "approves, with a signature that only the passphrase can make")
        })
    }
}

fn step(title: &str) -> Outcome {
    print(|page| page.heading(title))
}

fn print(write: impl FnOnce(&mut Page)) -> Outcome {
    let mut page = Page::to_print();
    write(&mut page);
    page.print()
}

fn expect(answer: &Value, as_told: bool) -> Outcome {
    if as_told { Ok(()) } else { Err(surprise(answer)) }
}

fn surprise(answer: &Value) -> Failure {
    Failure::new(format!("the demo did not expect {answer}; `postern doctor` checks this machine"))
}
