//! The text of a card, for `approve`, the console and dialogs alike.

mod diff;
mod page;

pub use diff::differences;
pub use page::{Line, Page};

use crate::output::{Style, listed, roughly, spelled};
use protocol::approval::Intent;
use protocol::caller::{Claims, CodeSignature, Coverage, Process};
use protocol::messages::desk::{Card, Subject, Summary};
use protocol::rules::http::Auth;
use protocol::rules::{Capability, Credential, Effect, Scope, Service};
use protocol::settings::Settings;
use std::collections::BTreeSet;

/// The whole card, in lines of at most `width` columns.
pub fn page(card: &Card, width: usize) -> Page {
    fill(Page::new(width), card)
}

/// For a dialog: all that is verified, claimed or sent, without IDs and hashes. Of a grant's
/// capabilities, whose rules the owner has sealed, it gives the names.
pub fn brief(card: &Card) -> String {
    let mut page = Page::new(76);
    page.brief = true;
    Vec::from_iter(fill(page, card).lines.into_iter().map(|line| line.text)).join("\n")
}

fn fill(mut page: Page, card: &Card) -> Page {
    let summary = &card.summary;
    page.title(title(card));
    page.heading("Verified by the operating system");
    verified(&mut page, &summary.who.verified);
    page.reference("session", summary.session.to_string());
    summary.cautions.iter().for_each(|caution| page.caution(caution.to_string()));
    claimed(&mut page, &summary.who.claimed);
    match &card.subject {
        Subject::Grant { rules, settings } => grant(&mut page, summary, rules, settings),
        Subject::Operation { intent, approval_ttl, .. } => {
            operation(&mut page, intent);
            page.reference("approval", format!("good once, for {}", roughly(*approval_ttl)));
        }
        Subject::Credential { preset } => {
            page.heading("What approving does");
            page.plain(format!(
                "You enter a secret for the {preset} preset. The agent never sees it."
            ));
        }
        Subject::Settle { capability, cause, .. } => {
            page.heading(format!("Sent with {capability}, and never answered"));
            page.quote(Style::Foreign, "", &summary.action);
            page.quote(Style::Foreign, "cause ", cause);
            page.plain("Find out whether it took effect. Until then, the same write is refused.");
        }
    }
    revealed(&mut page, card);
    page
}

/// One line. It holds none of the agent's words.
pub fn title(card: &Card) -> String {
    let Summary { id, credential, .. } = &card.summary;
    match &card.subject {
        Subject::Grant { rules, .. } => format!("{id}: let an agent use {}", rules.name),
        Subject::Operation { intent, effect, .. } => {
            format!("{id}: one {} with {}", spelled(effect), intent.capability)
        }
        Subject::Credential { preset } => format!("{id}: add a credential for {preset}"),
        Subject::Settle { .. } => format!("{id}: settle a write with {credential}"),
    }
}

/// The part that was read with the credential, and so comes only once the owner is known.
pub fn revealed(page: &mut Page, card: &Card) {
    match &card.subject {
        Subject::Operation { intent, current: Some(current), .. } => {
            diff::show(page, &intent.request, current)
        }
        Subject::Settle { read_back: Some(read_back), .. } => {
            page.heading("Read back afterwards");
            page.foreign(read_back);
        }
        _ => {}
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
        Scope::Command(command) => command.command.join(" "),
        Scope::Script { .. } => "any script".into(),
        Scope::Files(root) => format!("reading under {}", root.as_str()),
    }
}

fn operation(page: &mut Page, intent: &Intent) {
    page.heading("Will be sent");
    intent.lines.iter().for_each(|line| page.foreign(line));
    let payload = intent.request.payload();
    if !payload.is_empty() {
        page.plain(format!("with these {} bytes:", payload.len()));
        page.foreign(payload);
    }
    page.heading("Bound to");
    page.reference("operation", intent.operation.to_string());
    page.reference("hash", intent.hash().to_string());
    match &intent.revision {
        Some(revision) => page.quote(Style::Foreign, "revision   ", revision.to_string()),
        None => page.field("revision", "none, so a change in the meantime is not noticed"),
    }
}
