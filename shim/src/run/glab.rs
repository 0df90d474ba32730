//! glab, which takes its API's address from a file, and GitLab's clients' way of naming a project.

use super::{Run, api, environment};
use crate::envelope::Outcome;
use protocol::ids::CredentialName;
use protocol::lock;
use protocol::request::{HttpRequest, Request};
use protocol::rules::{Credential, Scope};
use serde_json::json;
use std::collections::{BTreeSet, HashMap};
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::{fs, path::Path, process::Command, sync::Mutex};

const PROJECTS: &str = "/api/v4/projects/";

/// What glab calls the service, if the credential is one for glab. With `{url}` in it, the variable
/// points glab at the run by itself.
pub fn host_of(credential: &Credential) -> Option<&str> {
    credential.env.get("GITLAB_HOST").map(String::as_str).filter(|host| !host.contains(['{', '/']))
}

/// A variable could move the API too, but for every host at once.
pub fn point_at_run(run: &Run, folder: &Path, command: &mut Command) -> io::Result<()> {
    let mut hosts = serde_json::Map::new();
    for credential in &run.with {
        let Some(host) = host_of(credential) else { continue };
        let api_host = format!("{}/{}", run.authority, credential.name);
        let settings = json!({"api_host": api_host, "api_protocol": "http", "token": run.token});
        hosts.entry(host).or_insert(settings);
    }
    if hosts.is_empty() {
        return Ok(());
    }
    // The user's aliases and preferences come along. Their logins, under `hosts`, do not.
    let theirs = |file| {
        let path = environment::users_folder("GLAB_CONFIG_DIR", "glab-cli")?.join(file);
        fs::read_to_string(path).ok()
    };
    let mut config = String::new();
    for line in theirs("config.yml").unwrap_or_default().trim_start_matches('\u{feff}').lines() {
        if is_preference(line) {
            config.extend([line, "\n"]);
        }
    }
    config += &format!("hosts: {}\n", serde_json::to_string(&hosts)?);
    let folder = folder.join("glab");
    fs::create_dir(&folder)?;
    for (name, text) in [("config.yml", Some(config)), ("aliases.yml", theirs("aliases.yml"))] {
        let Some(text) = text else { continue };
        // glab reads no file that others could.
        let mut file =
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(folder.join(name))?;
        file.write_all(text.as_bytes())?;
    }
    command.env("GLAB_CONFIG_DIR", folder);
    // Each of these would win over the file.
    command.env_remove("GITLAB_API_HOST").env_remove("GITLAB_SUBFOLDER");
    Ok(())
}

/// A setting of one line, at the top of the file.
fn is_preference(line: &str) -> bool {
    line.split_once(':').is_some_and(|(key, _)| {
        !["hosts", "token"].contains(&key)
            && key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
    })
}

/// The numbers of the projects that credentials name by path.
#[derive(Default)]
pub struct Projects(Mutex<HashMap<(CredentialName, String), u64>>);

/// Clients ask for a project by its path and go on by its number, which rules for that path do not
/// know. So the path is put back, and is what the rules, the card and the server see.
pub async fn name_by_path(
    run: &Run,
    name: &CredentialName,
    request: &mut HttpRequest,
) -> Result<(), Outcome> {
    let Some(rest) = request.target.strip_prefix(PROJECTS) else { return Ok(()) };
    let (number, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let credential = run.with.iter().find(|it| it.name == *name && host_of(it).is_some());
    let (Ok(number), Some(credential)) = (number.parse::<u64>(), credential) else { return Ok(()) };
    if credential.route(&Request::Http(request.clone())).is_ok() {
        return Ok(());
    }
    for path in paths(credential) {
        let key = (name.clone(), path);
        let mut known = lock(&run.projects.0).get(&key).copied();
        if known.is_none() {
            known =
                api::look_up(run, name, &key.1).await?.and_then(|project| project["id"].as_u64());
            lock(&run.projects.0).extend(known.map(|number| (key.clone(), number)));
        }
        if known == Some(number) {
            request.target = format!("{}{rest}", key.1);
            break;
        }
    }
    Ok(())
}

/// Where the API has the repositories that the credential names in full.
fn paths(credential: &Credential) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    for capability in &credential.capabilities {
        let Scope::Git(scope) = &capability.scope else { continue };
        let whole = scope.repositories.iter().map(|it| it.start()).filter(|(_, open)| !open);
        paths.extend(whole.map(|(path, _)| format!("{PROJECTS}{}", path.replace('/', "%2F"))));
    }
    paths
}
