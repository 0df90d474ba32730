//! What the command finds in its environment.

use super::{Run, gh, git, glab, listen::SOCKET};
use std::path::{Path, PathBuf};
use std::{env, io, process::Command};

const PROXIES: [&str; 4] = ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"];
const EXEMPTIONS: [&str; 2] = ["no_proxy", "NO_PROXY"];

pub fn prepare(run: &Run, folder: &Path, command: &mut Command) -> io::Result<()> {
    let url = format!("http://{}", run.authority);
    command.env("POSTERN_URL", &url).env("POSTERN_TOKEN", &run.token);
    command.env("POSTERN_SOCKET", folder.join(SOCKET));
    // Or tools would take their requests, and the token, to the user's proxy.
    if PROXIES.iter().any(|name| env::var_os(name).is_some()) && !is_exempt("127.0.0.1") {
        let hosts = Vec::from_iter(exemptions().chain(["127.0.0.1".into()])).join(",");
        command.envs(EXEMPTIONS.map(|name| (name, &hosts)));
    }
    git::point_at_run(run, folder, command)?;
    gh::point_at_run(run, folder, command)?;
    glab::point_at_run(run, folder, command)?;
    for credential in &run.with {
        let (origin, url) = (&url, format!("{url}/{}", credential.name));
        for (name, value) in &credential.env {
            let value =
                value.replace("{origin}", origin).replace("{name}", credential.name.as_str());
            command.env(name, value.replace("{url}", &url).replace("{token}", &run.token));
        }
    }
    Ok(())
}

/// Where a tool keeps the user's settings: in the folder that `variable` names, or in the usual one.
pub fn users_folder(variable: &str, usual: &str) -> Option<PathBuf> {
    let path = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let config = || path("XDG_CONFIG_HOME").or_else(|| Some(env::home_dir()?.join(".config")));
    path(variable).or_else(|| Some(config()?.join(usual)))
}

/// Whether the user's settings keep `host`, which may have a port, away from every proxy.
pub fn is_exempt(host: &str) -> bool {
    let host = host.split(':').next().unwrap_or_default();
    exemptions().any(|listed| {
        listed == "*" || format!(".{host}").ends_with(&format!(".{}", listed.trim_matches('.')))
    })
}

fn exemptions() -> impl Iterator<Item = String> {
    let list = EXEMPTIONS.iter().find_map(|name| env::var(name).ok()).unwrap_or_default();
    Vec::from_iter(list.split([',', ' ']).filter(|host| !host.is_empty()).map(String::from))
        .into_iter()
}
