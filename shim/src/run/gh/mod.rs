//! gh, which its `http_unix_socket` setting makes speak plain HTTP to the run's socket.

mod download;
mod queries;

pub use download::Downloads;
pub use queries::answer_by_rest;

use super::answer::{self, Response};
use super::{Run, environment, listen::SOCKET};
use crate::envelope::Outcome;
use http::{header::USER_AGENT, request::Parts};
use http_body_util::Either;
use protocol::ids::CredentialName;
use protocol::refusal::{Code, Refusal};
use protocol::request::{HttpRequest, Method, Request};
use protocol::rules::{Capability, Credential, Scope, Service};
use protocol::text::quoted;
use serde_json::Value;
use std::{fs, io, path::Path, process::Command};

const GITHUB: &str = "github.com";
const GITHUB_API: &str = "api.github.com";
const GITHUB_UPLOADS: &str = "uploads.github.com";
/// What gh adds to requests unasked, with the value if only that one is harmless. Without them a
/// request does the same, or fails openly.
const HABITS: [(&str, Option<&str>); 5] = [
    ("graphql-features", Some("merge_queue")),
    ("referer", None),
    ("time-zone", None),
    ("x-gh-cache-ttl", None),
    // The version that GitHub assumes.
    ("x-github-api-version", Some("2022-11-28")),
];

/// What gh calls the service, if the credential is one for gh.
pub fn host_of(credential: &Credential) -> Option<&str> {
    let Service::Http(http) = &credential.service else { return None };
    let is_github = http.origin.destination().host == GITHUB_API
        || ["github", "gh"].contains(&credential.name.as_str());
    credential.env.get("GH_HOST").map(String::as_str).or(is_github.then_some(GITHUB))
}

/// Of several for one host, the first that allows the request. The request keeps those of gh's
/// [`HABITS`] that its capability takes.
pub fn credential_for(
    run: &Run,
    host: &str,
    request: &mut HttpRequest,
) -> Result<CredentialName, Refusal> {
    let is_habit = |(name, value): &mut (String, String)| {
        HABITS.iter().any(|(known, only)| known == name && only.is_none_or(|only| only == value))
    };
    let habits = Vec::from_iter(request.headers.extract_if(.., is_habit));
    let service = if [GITHUB_API, GITHUB_UPLOADS].contains(&host) { GITHUB } else { host };
    let (mut refusing, mut mistaken) = (None, None);
    for credential in run.with.iter().filter(|it| host != GITHUB && host_of(it) == Some(service)) {
        match capability(credential, request) {
            None => refusing = refusing.or(Some(&credential.name)),
            Some(serving) if is_mistaken(host, serving) => mistaken = Some(&credential.name),
            Some(serving) => {
                for habit in habits {
                    request.headers.push(habit);
                    if capability(credential, request).is_none_or(|it| it.name != serving.name) {
                        request.headers.pop();
                    }
                }
                return Ok(credential.name.clone());
            }
        }
    }
    let message = match (mistaken, refusing) {
        (Some(name), _) => format!(
            "No capability of {name} allows this at {host}. The owner can run `postern upgrade`, \
             or add one with that origin."
        ),
        // The front says why.
        (None, Some(name)) => return Ok(name.clone()),
        (None, None) => {
            format!("No credential of this run is for {}. Name one with --with.", quoted(host))
        }
    };
    Err(Code::NotAllowed.because(message))
}

/// The one that would serve it.
fn capability<'a>(credential: &'a Credential, request: &HttpRequest) -> Option<&'a Capability> {
    let (clearance, _) = credential.route(&Request::Http(request.clone())).ok()?;
    credential.capability(&clearance.name)
}

/// Rules route by path, and GitHub's two hosts have some paths in common.
fn is_mistaken(named: &str, serving: &Capability) -> bool {
    let Scope::Http(scope) = &serving.scope else { return false };
    let hosts = (named, &*scope.endpoint.origin.destination().host);
    matches!(hosts, (GITHUB_API, GITHUB_UPLOADS) | (GITHUB_UPLOADS, GITHUB_API))
}

/// The usual refusal. gh prints only its status, so for gh it also has a `message`, as GitHub's do.
pub fn refusal(run: &Run, parts: &Parts, outcome: &Outcome) -> Response {
    let response = answer::refusal(outcome);
    let agent = parts.headers.get(USER_AGENT);
    let from_gh = agent.is_some_and(|agent| agent.as_bytes().starts_with(b"GitHub CLI"));
    let Some(error) = outcome.error().filter(|_| from_gh) else { return response };
    let mut message = format!("postern: {}: {}", error.code, error.message);
    if parts.uri.path() == "/graphql" && !run.with.iter().any(allows_graphql) {
        message += " This command needs GraphQL, which rules for one repository cannot allow. \
                    Use `gh api` with a REST path.";
    }
    let body =
        outcome.envelope().replacen('{', &format!("{{\"message\":{},", Value::from(message)), 1);
    response.map(|_| Either::Left((body + "\n").into()))
}

fn allows_graphql(credential: &Credential) -> bool {
    let mut query = HttpRequest::new(Method::Post, "/graphql");
    query.headers.push(("content-type".into(), "application/json".into()));
    query.body = r#"{"query":"{viewer{login}}"}"#.into();
    capability(credential, &query).is_some()
}

pub fn point_at_run(run: &Run, folder: &Path, command: &mut Command) -> io::Result<()> {
    if !run.with.iter().any(|credential| host_of(credential).is_some()) {
        return Ok(());
    }
    // The user's aliases and preferences come along. Their logins, in hosts.yml, do not.
    let theirs = environment::users_folder("GH_CONFIG_DIR", "gh")
        .and_then(|folder| fs::read_to_string(folder.join("config.yml")).ok());
    let kept = theirs
        .iter()
        .flat_map(|text| text.trim_start_matches('\u{feff}').lines())
        .filter(|line| !line.starts_with("http_unix_socket"));
    let socket = format!("http_unix_socket: {}\n", serde_json::to_string(&folder.join(SOCKET))?);
    let folder = folder.join("gh");
    fs::create_dir(&folder)?;
    fs::write(folder.join("config.yml"), Vec::from_iter(kept.chain([&*socket])).join("\n"))?;
    command.env("GH_CONFIG_DIR", folder).env("GH_NO_UPDATE_NOTIFIER", "1");
    command.env("GH_TOKEN", &run.token).env("GH_ENTERPRISE_TOKEN", &run.token);
    command.env_remove("GITHUB_TOKEN").env_remove("GITHUB_ENTERPRISE_TOKEN");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upload_is_not_taken_to_the_api() {
        let rules = "name = 'a'\n[http]\norigin = 'https://api.github.com'\nauth.kind = 'bearer'\n\
                     [capabilities.b]\neffect = 'write'\nallow = ['POST /**']\nfields = 'all'";
        let credential = Credential::parse(rules).unwrap();
        assert!(is_mistaken(GITHUB_UPLOADS, &credential.capabilities[0]));
        assert!(!is_mistaken(GITHUB_API, &credential.capabilities[0]));
    }
}
