//! What `list_capabilities` answers: enough for a model to make a call that is allowed.

use crate::envelope::sparse;
use protocol::KIB;
use protocol::messages::agent::{Offer, Sequence};
use protocol::rules::command::{Bound, Parameter, SCRIPT};
use protocol::rules::paths::PathRule;
use protocol::rules::{Capability, Effect, Scope};
use serde::Serialize;
use serde_json::{Value, json};
use std::{collections::BTreeMap, num::NonZeroU32};

/// Clients cut a longer answer, or save it to a file.
const ROOM: usize = 30 * KIB;

sparse! {
    struct Catalog {
        sequence: Sequence,
        state: &'a str,
        next: &'a str,
        credentials: BTreeMap<&'a str, &'a str>,
        capabilities: Vec<Entry<'a>>,
    }
    struct Entry {
        name: String,
        description: &'a str,
        tool: &'a str,
        effect: Effect,
        granted: bool,
        approval: &'a str,
        rate: String,
        calls_per_grant: NonZeroU32,
        origin: &'a str,
        allow: Vec<String>,
        deny: Vec<String>,
        ask_if: Vec<String>,
        headers: Vec<&'a str>,
        graphql: &'a str,
        repositories: Vec<&'a str>,
        refs: Vec<&'a str>,
        command: &'a [String],
        params: BTreeMap<&'a str, Value>,
        stdin: bool,
        root: &'a str,
        actions: &'a [&'a str],
    }
}

pub fn catalog(sequence: Option<Sequence>, locked: bool, offers: &[Offer]) -> String {
    let render = |with_rules: bool| {
        let next = match () {
            () if locked => Some("Ask the owner to run `postern unlock`, then call again."),
            () if offers.is_empty() => {
                Some("There is no such credential. Call request_credential.")
            }
            () if !with_rules => Some("Call again with `credential` for its rules and parameters."),
            () => None,
        };
        let entries = offers.iter().flat_map(|offer| {
            offer.credential.capabilities.iter().map(move |capability| {
                let entry = Entry::of(offer, capability);
                if with_rules { entry.with_rules(capability) } else { entry }
            })
        });
        let about = offers
            .iter()
            .map(|offer| (offer.credential.name.as_str(), &*offer.credential.description));
        let catalog = Catalog {
            sequence,
            state: Some(if locked { "locked" } else { "unlocked" }),
            next,
            credentials: Some(about.collect()),
            capabilities: Some(entries.collect()),
        };
        serde_json::to_string(&catalog).unwrap_or_default()
    };
    let whole = render(true);
    if whole.len() > ROOM && offers.len() > 1 { render(false) } else { whole }
}

impl<'a> Entry<'a> {
    fn of(offer: &Offer, capability: &'a Capability) -> Self {
        Self {
            name: Some(format!("{}.{}", offer.credential.name, capability.name)),
            description: Some(&*capability.description).filter(|text| !text.is_empty()),
            tool: Some(capability.scope.tool()),
            effect: Some(capability.effect),
            granted: Some(offer.granted),
            approval: capability.approve_each.then_some("each"),
            ..Self::default()
        }
    }

    fn with_rules(mut self, capability: &'a Capability) -> Self {
        self.rate =
            (capability.rate.as_ref()).map(|rate| format!("{}/{:?}", rate.count, rate.period.0));
        self.calls_per_grant = capability.calls_per_grant;
        match &capability.scope {
            Scope::Http(http) => {
                self.origin = Some(http.endpoint.origin.as_str());
                self.allow = any(http.allow.iter().map(PathRule::to_string));
                self.deny = any(http.deny.iter().map(PathRule::to_string));
                self.ask_if = any(http.ask_if.iter().map(ToString::to_string));
                self.headers = any(http.request_headers.iter().map(|name| name.as_str()));
                self.graphql = http.graphql.map(|_| "query");
            }
            Scope::Git(git) => {
                self.repositories = any(git.repositories.iter().map(|name| name.as_str()));
                self.refs = any(git.refs.iter().flatten().map(|name| name.as_str()));
            }
            Scope::Command(command) => {
                let params =
                    command.params.iter().map(|(name, param)| (name.as_str(), described(param)));
                self.command = Some(&command.command);
                (self.params, self.stdin) = (Some(params.collect()), command.stdin.then_some(true));
            }
            Scope::Script { stdin } => {
                self.params = Some([(SCRIPT, json!({"description": "A shell script"}))].into());
                self.stdin = stdin.then_some(true);
            }
            Scope::Files(root) => {
                let writes = capability.effect == Effect::Write;
                self.root = Some(root.as_str());
                self.actions =
                    Some(if writes { &["read", "list", "write"] } else { &["read", "list"] });
            }
        }
        self
    }
}

fn any<T>(items: impl Iterator<Item = T>) -> Option<Vec<T>> {
    Some(Vec::from_iter(items)).filter(|items| !items.is_empty())
}

fn described(parameter: &Parameter) -> Value {
    let mut described = match &parameter.bound {
        Bound::OneOf(choices) => json!({"one_of": choices}),
        Bound::Integer { min, max } => json!({"min": min, "max": max}),
        Bound::Text { pattern, max_length, .. } => {
            json!({"pattern": pattern, "max_length": max_length})
        }
    };
    if let Some(default) = &parameter.default {
        let number = default
            .parse::<i64>()
            .ok()
            .filter(|_| matches!(parameter.bound, Bound::Integer { .. }));
        described["default"] = number.map_or_else(|| json!(default), Value::from);
    }
    if let Some(description) = &parameter.description {
        described["description"] = json!(description);
    }
    described
}
