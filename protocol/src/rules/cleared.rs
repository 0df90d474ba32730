//! A request that has passed the rules.

use super::{Capability, Credential, Effect, Rate, Scope, Service};
use super::{command, git, http, paths};
use crate::MARKER;
use crate::ids::{CapabilityName, Digest};
use crate::refusal::{Code, Refusal};
use crate::request::{FileAction, GitAction, Method, Request};
use percent_encoding::percent_decode;
use std::num::NonZeroU32;

/// Only [`Credential::clear`] makes one, and it borrows what was checked.
pub struct Cleared<'a> {
    credential: &'a Credential,
    capability: &'a Capability,
    plan: Plan<'a>,
}

/// What the front must still see to before a cleared request is sent. It borrows nothing.
pub struct Clearance {
    pub name: CapabilityName,
    pub effect: Effect,
    pub rate: Option<Rate>,
    pub calls_per_grant: Option<NonZeroU32>,
    pub needs_approval: bool,
    /// Present for a write. An unsettled write blocks others that share it. The journal stores it.
    pub object: Option<Digest>,
}

/// What to send.
pub enum Plan<'a> {
    Http(http::HttpPlan<'a>),
    Git(git::GitPlan<'a>),
    Command(command::CommandPlan<'a>),
    /// `path` is relative to `root`, and empty for the root itself.
    File {
        root: &'a str,
        path: String,
        action: &'a FileAction,
    },
}

impl Credential {
    pub fn clear<'a>(
        &'a self,
        name: &CapabilityName,
        request: &'a Request,
    ) -> Result<Cleared<'a>, Refusal> {
        let capability = self.capability(name).ok_or_else(|| {
            let message =
                format!("{} has no capability {name}. Call list_capabilities.", self.name);
            Code::UnknownCapability.because(message)
        })?;
        let plan = self
            .plan(capability, request)
            .map_err(|refusal| said_by(format_args!("{}.{name}", self.name), refusal))?;
        if capability.effect == Effect::Write && holds_marker(request, &plan) {
            return Err(Code::InvalidRequest.because(format!(
                "The write holds {MARKER}, which would replace a real value. Leave that part out."
            )));
        }
        Ok(Cleared { credential: self, capability, plan })
    }

    fn plan<'a>(
        &'a self,
        capability: &'a Capability,
        request: &'a Request,
    ) -> Result<Plan<'a>, Refusal> {
        let effect = capability.effect;
        match (&capability.scope, request, &self.service) {
            (Scope::Http(scope), Request::Http(request), Service::Http(service)) => {
                scope.clear(service, request).map(Plan::Http)
            }
            (Scope::Git(scope), Request::Git(request), _) => {
                scope.clear(effect, request).map(Plan::Git)
            }
            (Scope::Command(scope), Request::Command(request), _) => {
                scope.clear(request)?.within(&capability.session).map(Plan::Command)
            }
            (Scope::Script { stdin }, Request::Command(request), _) => {
                let plan = command::clear_script(*stdin, request)?;
                plan.within(&capability.session).map(Plan::Command)
            }
            (Scope::Files(root), Request::File(request), _) => {
                let path = root.clear(effect, request)?;
                Ok(Plan::File { root: root.as_str(), path, action: &request.action })
            }
            (scope, ..) => {
                Err(Code::NotAllowed.because(format!("is used through {}.", scope.tool())))
            }
        }
    }

    /// For `postern run`: the first read capability that allows the request, else the first write
    /// capability, and the request without the headers that mean nothing.
    pub fn route(&self, request: &Request) -> Result<(Clearance, Request), Refusal> {
        let mut nearest: Option<Refusal> = None;
        let is_get = matches!(request, Request::Http(http) if matches!(http.method, Method::Get | Method::Head));
        let of =
            |effect| self.capabilities.iter().filter(move |capability| capability.effect == effect);
        for capability in of(Effect::Read).chain(of(Effect::Write)) {
            let request = match (&capability.scope, request, &self.service) {
                (Scope::Http(scope), Request::Http(http), Service::Http(service))
                    if scope.covers(service, http) =>
                {
                    let mut http = http.clone();
                    http.headers.retain(|(name, value)| !scope.drops_header(service, name, value));
                    Request::Http(http)
                }
                (Scope::Git(scope), Request::Git(git), _)
                    if scope.covers(capability.effect, git) =>
                {
                    request.clone()
                }
                _ => continue,
            };
            match self.clear(&capability.name, &request).map(|cleared| cleared.clearance()) {
                Ok(clearance) => return Ok((clearance, request)),
                // The owner must not be told to widen a write for what is plainly a read.
                Err(_) if is_get && nearest.is_some() && capability.effect == Effect::Write => {}
                Err(refusal) => nearest = Some(refusal),
            }
        }
        if let (None, Request::Http(http), Service::Http(service)) =
            (&nearest, request, &self.service)
        {
            paths::Path::parse(http.path(), service.path_style())
                .map_err(|refusal| said_by(&self.name, refusal))?;
            if service.is_alias(&http.target) {
                return Err(Code::NotAllowed.because(
                    "This path names its object by an ID, which the rules cannot check. Use the \
                     object's current name. If it was renamed, the owner can add it under that name.",
                ));
            }
        }
        Err(nearest.unwrap_or_else(|| {
            let name = &self.name;
            Code::NotAllowed.because(format!(
                "No capability of {name} allows this. `postern show {name}` prints its rules."
            ))
        }))
    }
}

impl Scope {
    /// How an agent uses it.
    pub fn tool(&self) -> &'static str {
        match self {
            Self::Http(_) => "http_request",
            Self::Git(_) => "git under `postern run`",
            Self::Command(_) | Self::Script { .. } => "ssh_command",
            Self::Files(_) => "ssh_file",
        }
    }
}

impl<'a> Cleared<'a> {
    pub fn credential(&self) -> &'a Credential {
        self.credential
    }

    pub fn capability(&self) -> &'a Capability {
        self.capability
    }

    pub fn plan(&self) -> &Plan<'a> {
        &self.plan
    }

    /// A capability that may write can also look: at its files, and at the refs that it may push.
    pub fn needs_approval(&self) -> bool {
        let changes = match &self.plan {
            Plan::File { action, .. } => matches!(action, FileAction::Write(_)),
            Plan::Git(git) => matches!(git.request.action, GitAction::Push { .. }),
            Plan::Http(_) | Plan::Command(_) => true,
        };
        let asks = matches!(&self.plan, Plan::Http(http) if http.asks.is_some());
        self.capability.approve_each || asks || (changes && self.capability.effect == Effect::Write)
    }

    /// For a card: all that will be sent and where, but for [`Request::payload`] and the secret.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = match &self.credential.service {
            Service::Ssh(ssh) => vec![format!("ssh {}@{}:{}", ssh.user, ssh.host, ssh.port)],
            Service::Http(_) => Vec::new(),
        };
        match &self.plan {
            Plan::Http(http) => lines.extend(http.lines()),
            Plan::Git(git) => lines.extend(git.lines()),
            Plan::Command(command) => lines.extend(command.line.split('\n').map(String::from)),
            Plan::File { root, path, action } => {
                lines.push(format!("{} {root}/{path}", action.verb()))
            }
        }
        lines
    }

    pub fn clearance(&self) -> Clearance {
        let (Capability { name, effect, rate, calls_per_grant, .. }, needs_approval) =
            (self.capability, self.needs_approval());
        let object = (needs_approval && *effect == Effect::Write).then(|| self.object());
        Clearance {
            name: name.clone(),
            effect: *effect,
            rate: *rate,
            calls_per_grant: *calls_per_grant,
            needs_approval,
            object,
        }
    }
}

/// A `not_allowed` message goes on from the name of what refuses.
fn said_by(name: impl std::fmt::Display, refusal: Refusal) -> Refusal {
    match refusal.code {
        Code::NotAllowed => Code::NotAllowed.because(format!("{name} {refusal}")),
        _ => refusal,
    }
}

fn holds_marker(request: &Request, plan: &Plan) -> bool {
    let within = |bytes: &[u8]| {
        let decoded = std::borrow::Cow::from(percent_decode(bytes));
        memchr::memmem::find(&decoded, MARKER.as_bytes()).is_some()
    };
    let payload = if let Plan::Http(http) = plan { &http.decoded } else { request.payload() };
    within(payload)
        || match request {
            Request::Http(http) => {
                within(http.target.as_bytes())
                    || http.headers.iter().any(|(_, value)| value.contains(MARKER))
            }
            Request::Command(command) => command.args.values().any(|value| value.contains(MARKER)),
            Request::File(file) => file.path.contains(MARKER),
            Request::Git(_) => false,
        }
}
