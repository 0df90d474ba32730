//! Which credential and repository a request of git's is for, and where a redirect sends it.

use crate::run::{Run, gh, glab};
use protocol::ids::CredentialName;
use protocol::refusal::{Code, Refusal};
use protocol::request::GitRequest;
use protocol::rules::git::{GitScope, Repository};
use protocol::rules::{Credential, Effect, Scope};
use protocol::{lock, text::quoted};
use std::collections::HashMap;
use std::sync::Mutex;
use url::Url;

/// Where the server last said that a repository is. git keeps to the name that it began with,
/// because it would warn of a redirect.
#[derive(Default)]
pub struct Moves(Mutex<HashMap<Asked, String>>);

#[derive(PartialEq, Eq, Hash)]
pub struct Asked {
    credential: CredentialName,
    repository: String,
    to_push: bool,
}

impl Asked {
    pub fn new(credential: &Credential, request: &GitRequest) -> Self {
        Self {
            credential: credential.name.clone(),
            repository: request.repository.clone(),
            to_push: request.action.effect() == Effect::Write,
        }
    }
}

impl Moves {
    pub fn note(&self, asked: Asked, found: String) {
        if asked.repository == found {
            lock(&self.0).remove(&asked);
        } else {
            lock(&self.0).insert(asked, found);
        }
    }

    pub fn find(&self, asked: Asked) -> String {
        lock(&self.0).get(&asked).cloned().unwrap_or(asked.repository)
    }
}

/// The host that the credential's remotes keep, so that its forge's own client knows them.
pub fn forge_of(credential: &Credential) -> Option<&str> {
    gh::host_of(credential).or_else(|| glab::host_of(credential))
}

/// Of several for one forge, the first that names the repository. Without a forge the credential's
/// name starts the repository's, and is taken off.
pub fn credential_for<'a>(
    run: &'a Run,
    forge: Option<&str>,
    request: &mut GitRequest,
) -> Result<&'a Credential, Refusal> {
    let found = if forge.is_some() {
        let mut candidates = run.with.iter().filter(|credential| forge_of(credential) == forge);
        let naming = candidates.clone().find(|credential| scope(credential, request).is_some());
        naming.or_else(|| candidates.next())
    } else {
        let (name, repository) = request.repository.split_once('/').unwrap_or_default();
        let found = run.with.iter().find(|credential| credential.name.as_str() == name);
        request.repository = repository.into();
        found
    };
    found.ok_or_else(|| {
        Code::UnknownCapability
            .because("No credential of this run has that remote. Give git the real URL.")
    })
}

/// The repository that `location` names, if it is on the same origin and the rules allow it.
pub fn redirected(
    credential: &Credential,
    request: &GitRequest,
    location: &str,
) -> Result<String, Refusal> {
    let origin_of = |request: &GitRequest| {
        Url::parse(scope(credential, request)?.endpoint.as_ref()?.origin.as_str()).ok()
    };
    let refuse = |target: &str, why: &str| {
        let message = format!("The server redirects to {}, {why}", quoted(target));
        Code::NotAllowed.because(message)
    };
    let asked = format!("{}/info/refs", request.repository.trim_start_matches('/'));
    let origin = origin_of(request);
    let url = origin.as_ref().and_then(|origin| origin.join(&asked).ok()?.join(location).ok());
    let Some((url, path)) =
        url.as_ref().and_then(|url| Some((url, url.path().strip_suffix("/info/refs")?)))
    else {
        let why = "which is no repository. The owner can check that the credential logs in there.";
        return Err(refuse(location, why));
    };
    let target = format!("{}{path}", url.origin().ascii_serialization());
    if origin.as_ref().map(Url::origin) != Some(url.origin()) {
        return Err(refuse(&target, "which is another server. Use that URL, with its credential."));
    }
    let path =
        if request.repository.starts_with('/') { path } else { path.trim_start_matches('/') };
    let moved = GitRequest { repository: path.into(), ..request.clone() };
    if origin_of(&moved) != origin {
        let name = &credential.name;
        return Err(refuse(
            &target,
            &format!("which {name} does not cover. The owner can add it."),
        ));
    }
    Ok(moved.repository)
}

/// Why git came here at all, if no rule names the repository for that direction.
pub fn why_uncovered(credential: &Credential, request: &GitRequest) -> Option<String> {
    if scope(credential, request).is_some() {
        return None;
    }
    let effect = request.action.effect();
    let named = scopes(credential).filter(|(own, _)| *own == effect);
    let named = named.flat_map(|(_, scope)| &scope.repositories).map(Repository::as_str);
    let named = Vec::from_iter(named).join(", ");
    Some(format!(
        "{} may {} {}, and so not {}. git sends it every URL that starts as one of its \
         repositories does. To use your own login, run git outside `postern run`.",
        credential.name,
        if effect == Effect::Write { "push to" } else { "fetch" },
        if named.is_empty() { "nothing" } else { &named },
        quoted(&request.repository),
    ))
}

fn scope<'a>(credential: &'a Credential, request: &GitRequest) -> Option<&'a GitScope> {
    scopes(credential).find_map(|(effect, scope)| scope.covers(effect, request).then_some(scope))
}

fn scopes(credential: &Credential) -> impl Iterator<Item = (Effect, &GitScope)> {
    credential.capabilities.iter().filter_map(|capability| match &capability.scope {
        Scope::Git(scope) => Some((capability.effect, &**scope)),
        _ => None,
    })
}
