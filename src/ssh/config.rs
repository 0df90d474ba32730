//! What OpenSSH itself would use to reach a host, as `ssh -G` tells it.

use super::{openssh, proxy_command};
use crate::failure::{Failure, Outcome};
use nix::unistd::{Uid, User};
use std::path::{Path, PathBuf};
use std::process::Command;

/// A host as it is named to ssh.
#[derive(Clone)]
pub struct Target {
    /// `[user@]host[:port]`.
    pub name: String,
    /// ssh's options, such as `('F', "config")`.
    pub options: Vec<(char, String)>,
}

pub struct HostConfig {
    /// The name that was looked up.
    pub alias: String,
    options: Vec<(char, String)>,
    settings: String,
}

/// Where a connection goes, and from which jump host.
pub struct Way {
    pub host: String,
    pub port: u16,
    pub jump: Option<Target>,
}

impl HostConfig {
    pub fn of(target: Target) -> Outcome<Self> {
        let Target { name, mut options } = target;
        let name = name.strip_prefix("ssh://").unwrap_or(&name);
        let (user, place) = name.rsplit_once('@').map_or((None, name), |(a, b)| (Some(a), b));
        let (alias, port) = match place.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => (host, Some(port)),
            _ => (place, None),
        };
        options.extend(user.map(|user| ('l', user.into())));
        options.extend(port.map(|port| ('p', port.into())));
        let alias = alias.trim_matches(['[', ']']).into();
        let mut config = Self { alias, options, settings: String::new() };
        config.settings = config.ask_ssh(&[])?;
        Ok(config)
    }

    fn ask_ssh(&self, more: &[&str]) -> Outcome<String> {
        let mut ssh = Command::new("ssh");
        for (letter, value) in &self.options {
            ssh.arg(format!("-{letter}")).arg(value);
        }
        let output = openssh(ssh.args(more).args(["-G", "-T", "--", &self.alias]))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            let (alias, said) = (&self.alias, said.lines().next().unwrap_or_default());
            return Err(Failure::new(format!("ssh says of {alias}: {said}; mend that first")));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    pub fn get(&self, key: &'static str) -> Option<&str> {
        self.all(key).next()
    }

    pub fn all(&self, key: &'static str) -> impl Iterator<Item = &str> {
        values(&self.settings, key)
    }

    pub fn host(&self) -> &str {
        self.get("hostname").unwrap_or(&self.alias)
    }

    pub fn port(&self) -> &str {
        self.get("port").unwrap_or("22")
    }

    pub fn user(&self) -> &str {
        self.get("user").unwrap_or_default()
    }

    pub fn way(&self) -> Outcome<Way> {
        let mut way = Way { host: self.host().into(), port: self.port().parse()?, jump: None };
        // A jump host is looked up in the same file.
        let mut options = Vec::from_iter(self.options.iter().filter(|it| it.0 == 'F').cloned());
        if let Some(jumps) = self.get("proxyjump") {
            let (before, last) =
                jumps.rsplit_once(',').map_or((None, jumps), |(a, b)| (Some(a), b));
            options.extend(before.map(|before| ('J', before.into())));
            way.jump = Some(Target { name: last.into(), options });
        } else if let Some(command) = self.get("proxycommand") {
            let jump = self.jump_in(command)?;
            options.extend(jump.options);
            (way.host, way.port) = (jump.host, jump.port);
            way.jump = Some(Target { name: jump.target, options });
        }
        Ok(way)
    }

    fn jump_in(&self, command: &str) -> Outcome<proxy_command::Jump> {
        let alias = self.alias.as_str();
        let tokens = [
            ('h', self.host()),
            ('k', self.get("hostkeyalias").unwrap_or(alias)),
            ('n', alias),
            ('p', self.port()),
            ('r', self.user()),
        ];
        let home = std::env::home_dir().unwrap_or_default();
        proxy_command::parse(command, &tokens, &home.to_string_lossy()).ok_or_else(|| {
            // Its arguments may hold a proxy's password.
            let mut words = command.split_whitespace();
            let program = words.find(|word| *word != "exec" && !word.contains('='));
            Failure::new(format!(
                "{alias} is reached by a ProxyCommand that runs {} and is not a plain jump, and the \
                 broker runs no program; use ProxyJump or `ssh -W %h:%p JUMP`, or leave this host out",
                program.unwrap_or_default()
            ))
        })
    }

    /// Whether ssh would also try keys that no file of the configuration names.
    pub fn may_use_agent(&self) -> bool {
        let has_agent = self.get("identityagent").or(std::env::var_os("SSH_AUTH_SOCK").map(|_| ""));
        has_agent.is_some() && self.get("identitiesonly") != Some("yes")
    }

    /// The files of this setting that exist, in ssh's order.
    pub fn files(&self, key: &'static str) -> Vec<PathBuf> {
        self.all(key).filter_map(|name| self.file(name)).collect()
    }

    /// If it exists.
    pub fn file(&self, name: &str) -> Option<PathBuf> {
        let path = match name.strip_prefix("~/") {
            _ if Path::new(name).is_file() => name.into(),
            // ssh takes the home from the account.
            Some(rest) if !rest.contains(['%', '$']) => {
                User::from_uid(Uid::current()).ok()??.dir.join(rest)
            }
            // `ssh -G` leaves `~`, tokens and variables in a key's path, but not in `ControlPath`.
            _ if name.contains(['~', '%', '$']) => {
                values(&self.ask_ssh(&["-S", name]).ok()?, "controlpath").next()?.into()
            }
            _ => return None,
        };
        Some(path).filter(|path| path.is_file())
    }
}

fn values<'a>(settings: &'a str, key: &'static str) -> impl Iterator<Item = &'a str> {
    let values = settings.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '));
    values.filter(|value| *value != "none")
}
