//! The text of a card, for `approve`, the console and dialogs alike.

mod diff;
mod json;
mod page;

pub use diff::differences;
pub use json::json;
pub use page::{Line, Page};

use crate::output::{Style, listed, roughly, spelled};
use protocol::approval::Intent;
use protocol::caller::{Claims, CodeSignature, Coverage, Process};
use protocol::messages::desk::{Card, Outline, Subject, Summary, Trace};
use protocol::request::Request;
use protocol::rules::command::starts_with_sudo;
use protocol::rules::http::Auth;
use protocol::rules::{Capability, Credential, Effect, Scope, Service};
use protocol::settings::Settings;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

/// The whole card, in lines of at most `width` columns.
pub fn page(card: &Card, width: usize) -> Page {
    let mut page = Page::new(width);
    fill(&mut page, card);
    compared(&mut page, card);
    page
}

/// For a dialog: all that is verified, claimed or sent, without IDs and hashes. Of a grant's
/// capabilities, whose rules the owner has sealed, it gives the names. It comes before the passphrase,
/// so it has no diff.
pub fn brief(card: &Card) -> String {
    let mut page = Page::new(76);
    page.brief = true;
    fill(&mut page, card);
    Vec::from_iter(page.lines.into_iter().map(|line| line.text)).join("\n")
}

fn fill(page: &mut Page, card: &Card) {
    let summary = &card.summary;
    page.title(title(card));
    page.heading("Verified by the operating system");
    verified(page, &summary.who.verified);
    page.reference("session", summary.session.to_string());
    summary.cautions.iter().for_each(|caution| page.caution(caution.to_string()));
    claimed(page, &summary.who.claimed);
    match &card.subject {
        Subject::Grant { rules, settings, spent } => {
            if let Some(name) = spent {
                page.heading("Why it asks again");
                page.plain(format!(
                    "It has made all the calls of {}.{name} that one grant allows.",
                    rules.name
                ));
            }
            grant(page, summary, rules, settings)
        }
        Subject::Operation { intent, approval_ttl } => operation(page, intent, *approval_ttl),
        Subject::Outline(outline) => outlined(page, summary, outline),
        Subject::Credential { preset } => {
            page.heading("What approving does");
            page.plain(format!(
                "You enter a secret for the {preset} preset. The agent never sees it."
            ));
        }
        Subject::Settle { capability, cause, trace } => {
            page.heading(format!("Sent with {capability}, and never answered"));
            page.quote(Style::Foreign, "", &summary.action);
            page.quote(Style::Foreign, "cause ", trace.as_ref().map_or(cause, |it| &it.cause));
            page.plain("Find out whether it took effect. Until then, its object takes no write.");
            match trace {
                Some(trace) => traced(page, trace),
                None => page.plain(format!(
                    "`postern pending --whole {}` shows the request and what was read back, if the \
                     broker still has them.",
                    summary.id
                )),
            }
        }
    }
}

/// One line. It holds none of the agent's words.
pub fn title(card: &Card) -> String {
    let Summary { id, credential, .. } = &card.summary;
    match &card.subject {
        Subject::Grant { rules, .. } => format!("{id}: let an agent use {}", rules.name),
        Subject::Operation { intent: Intent { capability, effect, .. }, .. }
        | Subject::Outline(Outline { capability, effect, .. }) => {
            format!("{id}: one {} with {capability}", spelled(effect))
        }
        Subject::Credential { preset } => format!("{id}: add a credential for {preset}"),
        Subject::Settle { .. } => format!("{id}: settle a write with {credential}"),
    }
}

fn verified(page: &mut Page, process: &Process) {
    let Some(executable) = &process.executable else {
        return page.field("process", format!("pid {}, whose program is unknown", process.pid));
    };
    page.field("process", format!("pid {}, from a file of uid {}", process.pid, executable.owner));
    page.field("program", &executable.path);
    page.reference("sha256", executable.sha256.map_or("unknown".into(), |hash| hash.to_string()));
    match &executable.signature {
        None => {}
        Some(CodeSignature::Unsigned) => page.caution("The program is not signed."),
        Some(CodeSignature::Invalid) => page.caution("The program's signature is not valid."),
        Some(CodeSignature::AdHoc { .. }) => {
            page.caution("The program is signed ad hoc, which says nothing of who made it.")
        }
        Some(CodeSignature::Signed { identifier, authority, team, requirement }) => {
            page.field("signed as", identifier);
            page.field("signed by", authority);
            page.field("team", team.as_deref().unwrap_or("none"));
            page.field("requires", requirement);
        }
    }
}

fn claimed(page: &mut Page, claims: &Claims) {
    let Claims { client_name, directory, command, arguments, reason } = claims;
    let all = [
        ("client", client_name),
        ("directory", directory),
        ("command", command),
        ("arguments", arguments),
        ("reason", reason),
    ];
    if all.iter().any(|(_, claim)| claim.is_some()) {
        page.heading("Claimed by the caller, and not checked");
    }
    for (name, claim) in all {
        if let Some(claim) = claim {
            page.quote(Style::Foreign, &format!("{name:<11}"), claim);
        }
    }
}

fn grant(page: &mut Page, summary: &Summary, rules: &Credential, settings: &Settings) {
    page.heading("What the grant allows");
    page.field(
        "covers",
        match summary.who.coverage {
            Coverage::Process => "this one process, on this one connection",
            Coverage::Run => "the command of this `postern run`, and all its descendants",
        },
    );
    let (most, idle) = (roughly(settings.grant_ttl.0), roughly(settings.grant_idle.0));
    page.field("lasts", format!("{most} at most, and ends after {idle} unused"));
    page.field("reaches", destinations(rules));
    let (singly, at_once): (Vec<_>, Vec<_>) =
        rules.capabilities.iter().partition(|one| one.approve_each || one.effect == Effect::Write);
    let names = |all: &[&Capability]| listed(all.iter().map(|one| &one.name));
    if page.brief && !at_once.is_empty() {
        page.field("at once", names(&at_once));
    }
    for capability in at_once {
        page.reference("at once", format!("{}: {}", capability.name, scope(capability)));
    }
    if !singly.is_empty() {
        page.field("asks first", names(&singly));
    }
    for capability in singly.iter().filter(|one| !one.approve_each) {
        if let Scope::Files(root) = &capability.scope {
            page.field("at once", format!("{}: reading under {}", capability.name, root.as_str()));
        }
    }
    limits(page, rules);
}

/// When a granted capability asks again. Each kind takes one field, since a dialog has little room.
fn limits(page: &mut Page, rules: &Credential) {
    let (mut conditions, mut counts) = (Vec::new(), Vec::new());
    for Capability { name, scope, calls_per_grant, .. } in &rules.capabilities {
        match scope {
            Scope::Http(http) if http.ask_if.is_empty() => {}
            Scope::Http(_) if page.brief => conditions.push(name.to_string()),
            Scope::Http(http) => conditions.push(format!("{name} with {}", listed(&http.ask_if))),
            _ => {}
        }
        counts.extend(calls_per_grant.map(|most| format!("{name}: {most} calls")));
    }
    for (field, all) in [("may ask", conditions), ("at most", counts)] {
        if !all.is_empty() {
            page.field(field, all.join("; "));
        }
    }
}

/// Every place that gets the secret.
pub fn destinations(rules: &Credential) -> String {
    let mut all = BTreeSet::from_iter(rules.endpoints().map(|to| to.origin.as_str().to_owned()));
    all.extend(match &rules.service {
        Service::Ssh(ssh) => Some(format!("{}@{}:{}", ssh.user, ssh.host, ssh.port)),
        Service::Http(http) => match &http.auth {
            Auth::Oauth2 { token_url, .. } => Some(token_url.url().to_string()),
            _ => None,
        },
    });
    listed(all)
}

fn scope(capability: &Capability) -> String {
    match &capability.scope {
        Scope::Http(http) => listed(&http.allow),
        Scope::Git(git) => {
            format!("git fetch of {}", listed(git.repositories.iter().map(|one| one.as_str())))
        }
        Scope::Command(command) => match command.command.join(" ") {
            line if capability.session.sudo && !starts_with_sudo(&line) => format!("sudo {line}"),
            line => line,
        },
        Scope::Script { .. } => "any script".into(),
        Scope::Files(root) => format!("reading under {}", root.as_str()),
    }
}

/// A request's payload as the server will read it.
struct Body<'a> {
    plain: Cow<'a, [u8]>,
    /// Present if other bytes are sent.
    coding: Option<String>,
}

impl<'a> Body<'a> {
    /// The rules let no request through that cannot be decoded.
    fn of(request: &'a Request) -> Self {
        if let Request::Http(http) = request
            && let Ok(plain) = http.decoded()
            && plain != http.body
        {
            let named = http.headers.iter().filter(|(name, _)| name == "content-encoding");
            let coding = Some(listed(named.map(|(_, value)| value)));
            return Self { plain: Vec::from(plain).into(), coding };
        }
        Self { plain: request.payload().into(), coding: None }
    }
}

/// All of it is in the intent, which the executor checks before it sends anything.
fn operation(page: &mut Page, intent: &Intent, approval_ttl: Duration) {
    page.heading("Will be sent");
    intent.lines.iter().for_each(|line| page.foreign(line));
    let (Body { plain, coding }, sent) =
        (Body::of(&intent.request), intent.request.payload().len());
    if sent > 0 {
        page.plain(match coding {
            Some(coding) => {
                format!("with {sent} bytes of {coding}, which decode to these {}:", plain.len())
            }
            None => format!("with these {sent} bytes:"),
        });
        page.foreign(&plain);
    }
    page.heading("Bound to");
    page.reference("operation", intent.operation.to_string());
    page.reference("hash", intent.hash().to_string());
    match &intent.revision {
        Some(revision) => page.quote(Style::Foreign, "revision   ", revision.to_string()),
        None => page.field("revision", "none, so a change in the meantime is not noticed"),
    }
    page.reference("approval", format!("good once, for {}", roughly(approval_ttl)));
}

fn compared(page: &mut Page, card: &Card) {
    if let Subject::Operation { intent: Intent { request, current: Some(current), .. }, .. } =
        &card.subject
    {
        diff::show(page, request, &Body::of(request).plain, current);
    }
}

fn outlined(page: &mut Page, summary: &Summary, Outline { lines, hash, bytes, .. }: &Outline) {
    page.heading("Will be sent, in outline");
    lines.iter().for_each(|line| page.foreign(line));
    page.quote(Style::Foreign, "action     ", &summary.action);
    page.field("payload", format!("{bytes} bytes"));
    page.field("hash", hash.to_string());
    page.plain(format!("`postern pending --whole {}` shows all of it.", summary.id));
}

fn traced(page: &mut Page, Trace { lines, read_back, .. }: &Trace) {
    page.heading("The request, without its body");
    lines.iter().for_each(|line| page.foreign(line));
    if let Some(read_back) = read_back {
        page.heading("Read back afterwards");
        page.foreign(read_back);
    }
    page.caution("This is the broker's own record, and is not proved. Check on the server.");
}
