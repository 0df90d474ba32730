//! Reading a credential file.

mod mistakes;

use super::command::{CommandScope, Parameter};
use super::conditions::Condition;
use super::fields::{Fields, Member};
use super::git::{GitScope, RefPattern, Repository};
use super::headers::HeaderPattern;
use super::http::{Auth, Endpoint, Graphql, Http, HttpScope, RevisionSource};
use super::parameters::ParameterPattern;
use super::paths::PathRule;
use super::rooted::Root;
use super::ssh::Ssh;
use super::values::{Flaw, Origin, Rate, Span};
use super::{Capability, Effect, RemoteSession, Rules, Scope, Service};
use crate::ids::{CapabilityName, CredentialName, ParameterName};
use crate::text::{Inert, clip};
use serde::Deserialize;
use std::{collections::BTreeMap, num::NonZeroU32};
use toml::Spanned;

const LIMIT: usize = crate::MIB;

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct RulesError {
    pub line: usize,
    pub message: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: CredentialName,
    #[serde(default)]
    description: String,
    http: Option<Spanned<Http>>,
    ssh: Option<Spanned<Ssh>>,
    #[serde(default)]
    env: BTreeMap<Spanned<String>, String>,
    #[serde(default)]
    capabilities: BTreeMap<Spanned<CapabilityName>, Table>,
}

/// Every key that some kind of capability takes. Each kind takes out its own; any left is an error.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    #[serde(default)]
    description: String,
    effect: Effect,
    approval: Option<Each>,
    approval_ttl: Option<Span>,
    timeout: Option<Span>,
    rate: Option<Rate>,
    calls_per_grant: Option<NonZeroU32>,
    origin: Option<Origin>,
    auth: Option<Auth>,
    allow: Option<Vec<PathRule>>,
    deny: Option<Vec<PathRule>>,
    deny_query: Option<Vec<ParameterPattern>>,
    deny_body: Option<Vec<ParameterPattern>>,
    ask_if: Option<Vec<Condition>>,
    fields: Option<Fields>,
    withhold: Option<Vec<Member>>,
    request_headers: Option<Vec<HeaderPattern>>,
    header_values: Option<BTreeMap<HeaderPattern, Vec<String>>>,
    drop_headers: Option<Vec<HeaderPattern>>,
    response_headers: Option<Vec<HeaderPattern>>,
    graphql: Option<Graphql>,
    revision: Option<RevisionKey>,
    absent_status: Option<Vec<u16>>,
    if_match: Option<bool>,
    git: Option<Vec<Repository>>,
    refs: Option<Vec<RefPattern>>,
    command: Option<Vec<String>>,
    params: Option<BTreeMap<ParameterName, Parameter>>,
    stdin: Option<bool>,
    read_back: Option<Vec<String>>,
    root: Option<Root>,
    script: Option<bool>,
    tty: Option<bool>,
    sudo: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Each {
    Each,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "`revision` is \"none\", a JSON pointer, { ignore = […] } or a command"
)]
enum RevisionKey {
    Text(String),
    Command(Vec<String>),
    Hash(Ignoring),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ignoring {
    ignore: Vec<Member>,
}

pub(super) fn parse(source: &str) -> Result<Rules, RulesError> {
    let at = |offset: usize, message: &str| RulesError {
        line: mistakes::line_at(source, offset),
        message: Inert(clip(message, 600)).to_string(),
    };
    if source.len() > LIMIT {
        return Err(at(0, "a credential file is at most 1 MiB"));
    }
    let file: File = toml::from_str(source)
        .map_err(|error| at(mistakes::offset(&error), &mistakes::explain(source, &error)))?;
    let (start, service) = match (file.http, file.ssh) {
        (Some(http), None) => (http.span().start, Service::Http(http.into_inner().into())),
        (None, Some(ssh)) => (ssh.span().start, Service::Ssh(ssh.into_inner())),
        _ => return Err(at(0, "a credential has either an [http] or an [ssh] table")),
    };
    let mut tables = Vec::from_iter(file.capabilities);
    tables.sort_by_key(|(name, _)| name.span().start);
    let mut capabilities = Vec::new();
    for (name, table) in tables {
        let (start, name) = (name.span().start, name.into_inner());
        let capability = table.into_capability(name.clone(), &service);
        capabilities
            .push(capability.map_err(|flaw| at(start, &format!("capability {name}: {flaw}")))?);
    }
    if let Some(name) = file.env.keys().find(|name| !is_variable(name.get_ref())) {
        return Err(at(name.span().start, "a variable's name is letters, digits and `_`"));
    }
    match &service {
        // A jump host needs none.
        Service::Ssh(ssh) => ssh.validate(),
        Service::Http(_) if capabilities.is_empty() => {
            Err("add at least one [capabilities.NAME] table")
        }
        Service::Http(http) => http.validate(),
    }
    .map_err(|flaw| at(start, flaw))?;
    let env = file.env.into_iter().map(|(name, value)| (name.into_inner(), value)).collect();
    Ok(Rules {
        source: source.into(),
        name: file.name,
        description: file.description,
        service,
        env,
        capabilities,
    })
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

impl Table {
    fn into_capability(
        mut self,
        name: CapabilityName,
        service: &Service,
    ) -> Result<Capability, String> {
        let scope = self.take_scope(service)?;
        let mut session = RemoteSession::default();
        if let Scope::Command(_) | Scope::Script { .. } = scope {
            session.tty = self.tty.take().unwrap_or_default();
            session.sudo = self.sudo.take().unwrap_or_default();
        }
        if let Some(key) = self.leftover() {
            return Err(format!("`{key}` does not belong in a capability for {}", scope.tool()));
        }
        let timeout = self.timeout.unwrap_or(Span::seconds(60)).0;
        if timeout > Span::seconds(3600).0 {
            return Err("`timeout` is at most 1h".into());
        }
        Ok(Capability {
            name,
            description: self.description,
            effect: self.effect,
            approve_each: self.approval.is_some() || matches!(scope, Scope::Script { .. }),
            approval_ttl: self.approval_ttl.unwrap_or(Span::seconds(300)).0,
            timeout,
            rate: self.rate,
            calls_per_grant: self.calls_per_grant,
            session,
            scope,
        })
    }

    fn take_scope(&mut self, service: &Service) -> Result<Scope, String> {
        let endpoint = match service {
            Service::Http(http) => Some(Endpoint::new(http, self.origin.take(), self.auth.take())?),
            Service::Ssh(_) => None,
        };
        if let Some(repositories) = self.git.take() {
            if self.effect == Effect::Read && self.refs.is_some() {
                return Err(
                    "`refs` limits pushes only: a fetch can ask for any commit; remove it".into()
                );
            }
            if repositories.is_empty() {
                return Err("`git` names at least one repository".into());
            }
            return Ok(Scope::Git(
                GitScope { endpoint, repositories, refs: self.refs.take() }.into(),
            ));
        }
        if let Some(endpoint) = endpoint {
            return Ok(Scope::Http(self.take_http(endpoint)?.into()));
        }
        if let Some(root) = self.root.take() {
            return Ok(Scope::Files(root));
        }
        let stdin = self.stdin.take().unwrap_or_default();
        if self.script.take() == Some(true) {
            return match self.effect {
                Effect::Write => Ok(Scope::Script { stdin }),
                Effect::Read => {
                    Err("a script can do anything, so its `effect` is \"write\"".into())
                }
            };
        }
        let command =
            self.command.take().ok_or("give one of `command`, `root`, `script` or `git`")?;
        let revision = match self.revision.take() {
            Some(RevisionKey::Command(words)) => Some(words),
            Some(RevisionKey::Text(text)) if text == "none" => None,
            Some(_) => return Err("`revision` is a command here".into()),
            None => None,
        };
        let params = self.params.take().unwrap_or_default();
        CommandScope::new(command, params, stdin, revision, self.read_back.take())
            .map(Scope::Command)
    }

    fn take_http(&mut self, endpoint: Endpoint) -> Result<HttpScope, Flaw> {
        let revision = match self.revision.take() {
            None => RevisionSource::Default,
            Some(RevisionKey::Text(text)) if text == "none" => RevisionSource::None,
            Some(RevisionKey::Text(text)) if text.starts_with('/') => RevisionSource::Pointer(text),
            Some(RevisionKey::Hash(Ignoring { ignore })) => RevisionSource::Ignoring(ignore),
            Some(_) => {
                return Err(
                    "`revision` is \"none\", { ignore = […] }, or a JSON pointer such as \"/version\"",
                );
            }
        };
        if self.graphql == Some(Graphql::Mutation) && self.effect == Effect::Read {
            return Err("a mutation changes things, so its `effect` is \"write\"");
        }
        let absent_status = self.absent_status.take().unwrap_or_default();
        if !absent_status.iter().all(|status| (400..500).contains(status)) {
            return Err("`absent_status` lists statuses from 400 to 499");
        }
        Ok(HttpScope {
            endpoint,
            allow: (self.allow.take().filter(|rules| !rules.is_empty()))
                .ok_or("`allow` is required, such as allow = [\"GET /v1/items/**\"]")?,
            deny: self.deny.take().unwrap_or_default(),
            fields: (self.fields.take()).ok_or(
                "`fields` is required: list what may leave the executor, or say fields = \"all\"",
            )?,
            withhold: self.withhold.take().unwrap_or_default(),
            request_headers: self.request_headers.take().unwrap_or_default(),
            response_headers: self.response_headers.take().unwrap_or_default(),
            header_values: self.header_values.take().unwrap_or_default(),
            drop_headers: self.drop_headers.take().unwrap_or_default(),
            deny_query: self.deny_query.take().unwrap_or_default(),
            deny_body: self.deny_body.take().unwrap_or_default(),
            ask_if: self.ask_if.take().unwrap_or_default(),
            graphql: self.graphql.take(),
            absent_status,
            revision,
            if_match: self.if_match.take().unwrap_or_default(),
        })
    }

    fn leftover(&self) -> Option<&'static str> {
        macro_rules! first_given {
            ($($key:ident)*) => { None$(.or(self.$key.as_ref().map(|_| stringify!($key))))* };
        }
        first_given!(origin auth allow deny fields request_headers response_headers graphql revision
            if_match withhold refs command params stdin read_back root script tty sudo
            header_values drop_headers deny_query deny_body ask_if absent_status)
    }
}
