//! The git settings that send the named repositories, and no others, to the run's port.
//!
//! `insteadOf` matches by prefix, and the longest wins. So beside `org/app` stands one rule for each
//! character that could continue that name, which sends such a URL where it went before.

use super::HEADER;
use crate::run::{Run, environment};
use protocol::rules::{Credential, Scope, Service, git::GitScope};
use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};
use std::{env, fs, io, path::Path};

/// Where URLs go, by how they start.
type Rewrites = BTreeMap<String, String>;

#[derive(Default)]
struct Plan {
    captured: Rewrites,
    /// The captured starts that are whole names, and those that a `*` follows.
    whole: Vec<String>,
    open: Vec<String>,
    settings: String,
}

pub fn point_at_run(run: &Run, folder: &Path, command: &mut Command) -> io::Result<()> {
    let mut plan = Plan::default();
    // An SSH credential has the first claim to an SSH URL.
    let (ssh, http): (Vec<_>, Vec<_>) =
        run.with.iter().partition(|it| matches!(it.service, Service::Ssh(_)));
    ssh.into_iter().chain(http).for_each(|credential| plan.add(run, credential));
    if plan.captured.is_empty() {
        return Ok(());
    }
    let file = folder.join("gitconfig");
    fs::write(&file, plan.text())?;
    let count =
        env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse::<u16>().ok()).unwrap_or(0);
    command
        .env(format!("GIT_CONFIG_KEY_{count}"), "include.path")
        .env(format!("GIT_CONFIG_VALUE_{count}"), file);
    command.env("GIT_CONFIG_COUNT", (u32::from(count) + 1).to_string());
    Ok(())
}

impl Plan {
    fn add(&mut self, run: &Run, credential: &Credential) {
        // gh and glab find their repository in `git remote -v`, which shows rewritten URLs. So those
        // keep their host, and reach us as their proxy. A user name in a URL would make git warn.
        let (base, proxy) = match super::forge_of(credential) {
            Some(host) if !environment::is_exempt(host) => {
                (format!("http://{host}/"), format!("http://{}", run.authority))
            }
            _ => (format!("http://{}/{}/", run.authority, credential.name), String::new()),
        };
        let mut ours = BTreeSet::new();
        for capability in &credential.capabilities {
            let Scope::Git(scope) = &capability.scope else { continue };
            for repository in &scope.repositories {
                let (start, open) = repository.start();
                for url in urls(credential, scope, start) {
                    self.capture(url, format!("{base}{start}"), open);
                }
                // git matches these by whole segments.
                if open {
                    ours.insert(start.trim_end_matches(|c| c != '/').to_owned());
                } else {
                    ours.extend([start.to_owned(), format!("{start}.git")]);
                }
            }
        }
        for path in ours {
            self.settings += &format!(
                "[http {}]\nproxy = {proxy}\nextraHeader = {HEADER}: {}\n",
                quote(&format!("{base}{path}")),
                run.token
            );
        }
    }

    fn capture(&mut self, url: String, target: String, open: bool) {
        for suffix in if open { &[""][..] } else { &["", ".git"] } {
            let url = format!("{url}{suffix}");
            self.captured.entry(url.clone()).or_insert_with(|| format!("{target}{suffix}"));
            if open { &mut self.open } else { &mut self.whole }.push(url);
        }
    }

    fn text(mut self) -> String {
        let (fetches, pushes) = (users_rewrites("insteadof"), users_rewrites("pushinsteadof"));
        let open = self.open.iter().filter_map(|start| self.captured.get_key_value(start));
        let open = Rewrites::from_iter(open.map(|(start, target)| (start.clone(), target.clone())));
        let mut rules = BTreeMap::new();
        // A rule of the user's with the very same start would win, so ours must be longer.
        let tied = self
            .open
            .iter()
            .filter(|start| fetches.contains_key(*start) || pushes.contains_key(*start));
        for start in self.whole.iter().chain(tied) {
            for next in ('0'..='9').chain('a'..='z').chain('A'..='Z').chain("._-~+".chars()) {
                let other = format!("{start}{next}");
                let ours = rewrite(&open, &other);
                let fetch = ours
                    .clone()
                    .or_else(|| rewrite(&fetches, &other))
                    .unwrap_or_else(|| other.clone());
                let push =
                    ours.or_else(|| rewrite(&pushes, &other)).unwrap_or_else(|| fetch.clone());
                rules.insert(other, (fetch, push));
            }
        }
        rules.extend(
            self.captured.into_iter().map(|(start, target)| (start, (target.clone(), target))),
        );
        for (start, (fetch, push)) in rules {
            self.settings += &format!("[url {}]\ninsteadOf = {}\n", quote(&fetch), quote(&start));
            // For a push, any `pushInsteadOf` of the user's would win over that.
            if !pushes.is_empty() {
                self.settings +=
                    &format!("[url {}]\npushInsteadOf = {}\n", quote(&push), quote(&start));
            }
        }
        self.settings
    }
}

/// The ways in which a remote's URL can start, for a repository whose name starts with `path`.
fn urls(credential: &Credential, scope: &GitScope, path: &str) -> Vec<String> {
    let relative = path.trim_start_matches('/');
    let over_ssh = |user: &str, host: &str, port: u16| {
        let login =
            if host.contains(':') { format!("{user}@[{host}]") } else { format!("{user}@{host}") };
        let mut urls = vec![format!("ssh://{login}:{port}/{relative}"), format!("{login}:{path}")];
        urls.extend((port == 22).then(|| format!("ssh://{login}/{relative}")));
        urls
    };
    match (&credential.service, &scope.endpoint) {
        // `import ssh` names a credential after its alias in OpenSSH's config.
        (Service::Ssh(ssh), _) => {
            [over_ssh(&ssh.user, &ssh.host, ssh.port), vec![format!("{}:{path}", credential.name)]]
                .concat()
        }
        (_, Some(endpoint)) => {
            let (origin, to) = (endpoint.origin.as_str(), endpoint.origin.destination());
            // A forge serves the same repositories to `git@`.
            let forge = if to.port == 443 { over_ssh("git", &to.host, 22) } else { Vec::new() };
            [vec![format!("{origin}/{relative}")], forge].concat()
        }
        _ => Vec::new(),
    }
}

fn users_rewrites(key: &str) -> Rewrites {
    let mut git = Command::new("git");
    git.args(["config", "--null", "--get-regexp", &format!(r"^url\..*\.{key}$")])
        .stdin(Stdio::null());
    let listed = git.output().map(|output| output.stdout).unwrap_or_default();
    let rule = |entry: &str| {
        let (name, start) = entry.split_once('\n')?;
        Some((start.into(), name.strip_prefix("url.")?.rsplit_once('.')?.0.into()))
    };
    // Of two for one start, git takes the first.
    String::from_utf8_lossy(&listed).rsplit('\0').filter_map(rule).collect()
}

fn rewrite(rules: &Rewrites, url: &str) -> Option<String> {
    // Of two starts of one URL, the longer sorts last.
    rules.iter().rev().find_map(|(start, base)| Some(format!("{base}{}", url.strip_prefix(start)?)))
}

fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forges_repository_is_found_behind_its_ssh_urls_too() {
        let rules = "name = 'a'\n[http]\norigin = 'https://forge.invalid'\nauth = { kind = 'bearer' }\n\
                     [capabilities.b]\neffect = 'read'\ngit = ['o/r']";
        let credential = Credential::parse(rules).unwrap();
        let Scope::Git(scope) = &credential.capabilities[0].scope else { panic!() };
        let expected = "https://forge.invalid/o/r ssh://git@forge.invalid:22/o/r \
                        git@forge.invalid:o/r ssh://git@forge.invalid/o/r";
        assert_eq!(urls(&credential, scope, "o/r").join(" "), expected);
    }
}
