//! `import ssh`: hosts from OpenSSH's configuration, with their keys, known hosts and jump hosts, in
//! one signed change.

use crate::client::vault;
use crate::commands::add;
use crate::draft::Draft;
use crate::failure::{Failure, Outcome};
use crate::files;
use crate::output::{self, listed, say};
use crate::passphrase::Passphrase;
use crate::presets::Preset;
use crate::ssh::{self, config::HostConfig, key, pins};
use os::home::Home;
use protocol::ids::CredentialName;
use protocol::messages::owner::{Put, Refused};
use protocol::rules::Credential;
use protocol::rules::ssh::Ssh;
use protocol::text::Inert;
use russh::keys::{Certificate, PrivateKey};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, value};

const MOST_JUMPS: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern import ssh web1 web2 db --rules linux-readonly
  postern import ssh deploy@web1.example.com --rules web.toml")]
pub struct Args {
    /// Hosts, as you would name them to ssh
    #[arg(value_name = "HOST", required = true)]
    hosts: Vec<String>,
    /// The capabilities that each host gets: a file with [capabilities] tables, or a preset
    #[arg(long, value_name = "FILE|PRESET")]
    rules: PathBuf,
    /// Read this file instead of ~/.ssh/config
    #[arg(long, short = 'F', value_name = "PATH")]
    config: Option<PathBuf>,
    /// The private key, for hosts whose configuration names none
    #[arg(long, value_name = "PATH")]
    secret_file: Option<PathBuf>,
    /// Read the passphrase of encrypted keys from this file instead of asking for it
    #[arg(long, value_name = "PATH")]
    key_passphrase_file: Option<PathBuf>,
    /// Replace credentials that have these names
    #[arg(long)]
    replace: bool,
    /// With --replace: do not ask before destroying an SSH key that the vault generated
    #[arg(long, requires = "replace")]
    discard_key: bool,
    #[command(flatten)]
    passphrase: Passphrase,
}

struct Fleet<'a> {
    home: &'a Home,
    args: &'a Args,
    template: DocumentMut,
    hosts: BTreeMap<CredentialName, Host>,
    /// Each file is opened, and its passphrase asked for, once.
    keys: BTreeMap<PathBuf, PrivateKey>,
}

struct Host {
    put: Put,
    key_file: PathBuf,
    only_a_jump: bool,
}

pub fn run(home: &Home, args: Args) -> Outcome {
    vault::unlocked(home)?;
    let (hosts, keys) = Default::default();
    let mut fleet = Fleet { home, args: &args, template: template(&args.rules)?, hosts, keys };
    for target in &args.hosts {
        fleet.add(target, None, 0)?;
    }
    if let Some(first) = fleet.hosts.values().find(|host| !host.only_a_jump) {
        add::review(&first.put.rules).print()?;
    }
    say("\nEach of these hosts gets those capabilities, unless it is only a jump host:")?;
    output::table(fleet.hosts.values().filter_map(Host::row))?;
    let names = listed(fleet.hosts.keys());
    let puts = fleet.hosts.into_values().map(|host| host.put).collect();
    add::seal(home, &args.passphrase.keys(home)?, puts)?;
    say(format!("\nImported {names}."))?;
    say("These originals remain, where any program of yours can read them:")?;
    fleet.keys.keys().try_for_each(|path| say(format!("  {}", Inert(path.display().to_string()))))
}

impl Fleet<'_> {
    /// `depth` counts the hosts that jump through this one.
    fn add(
        &mut self,
        target: &str,
        through: Option<&str>,
        depth: usize,
    ) -> Outcome<CredentialName> {
        let config = HostConfig::of(target, through, self.args.config.as_deref())?;
        let (name, mut table) = (name(&config.alias)?, self.route(&config, depth)?);
        let old = vault::find(self.home, &name)?;
        let is_this = |other: &Credential| {
            let this = self.draft(&name, table.clone(), true).and_then(|draft| draft.rules());
            this.is_ok_and(|this| ssh::of(&this).map(route) == ssh::of(other).map(route))
        };
        match (self.hosts.get(&name), &old) {
            (Some(host), _) if !is_this(&host.put.rules) => {
                return Err(Failure::new(format!(
                    "two different logins would both be named {name}; give each a `Host` name in \
                     ssh's configuration"
                )));
            }
            (Some(host), _) if depth > 0 || !host.only_a_jump => return Ok(name),
            (None, Some(old)) if depth > 0 && is_this(old) => return Ok(name),
            (_, Some(_)) if depth > 0 || !self.args.replace => {
                return Err(Refused::Taken(name).into());
            }
            _ => {}
        }
        old.iter().try_for_each(|old| add::confirm_loss(old, self.args.discard_key))?;
        let key_file = config.key_file(self.args.secret_file.as_deref())?;
        if !self.keys.contains_key(&key_file) {
            let key = key::read(&key_file, self.args.key_passphrase_file.as_deref())?;
            self.keys.insert(key_file.clone(), key);
        }
        let key = &self.keys[&key_file];
        if let Some(cert) = certificate(&config, &key_file, key) {
            table["auth"]["cert"] = value(cert);
        }
        let mut draft = self.draft(&name, table, depth > 0)?;
        pins::settle(&mut draft, old.as_ref())?;
        let rules = draft.rules()?;
        let supply = key::given(ssh::of(&rules).ok_or(Refused::Unresolved(name.clone()))?, key)?;
        let put = Put { rules, supply, further: Default::default(), replace: self.args.replace };
        self.hosts.insert(name.clone(), Host { put, key_file, only_a_jump: depth > 0 });
        Ok(name)
    }

    /// The `[ssh]` table. Jump hosts are added on the way.
    fn route(&mut self, config: &HostConfig, depth: usize) -> Outcome<Table> {
        let alias = &config.alias;
        if config.get("proxycommand").is_some() {
            return Err(Failure::new(format!(
                "{alias} is reached by a ProxyCommand, which cannot be imported; use ProxyJump, or \
                 leave this host out"
            )));
        }
        let host = config.get("hostname").unwrap_or(alias);
        let port: u16 = config.get("port").unwrap_or("22").parse()?;
        let known = config.known_keys(host, port)?;
        let known = known.iter().map(|key| key.to_openssh()).collect::<Result<Array, _>>()?;
        let mut table = Table::from_iter([
            ("host", value(host)),
            ("port", value(i64::from(port))),
            ("user", value(config.get("user").unwrap_or_default())),
            ("host_keys", value(known)),
            ("auth", value(InlineTable::from_iter([("kind", "key")]))),
        ]);
        if let Some(jumps) = config.get("proxyjump") {
            if depth == MOST_JUMPS {
                return Err(Refused::JumpCircle(name(alias)?).into());
            }
            let (before, last) =
                jumps.rsplit_once(',').map_or((None, jumps), |(a, b)| (Some(a), b));
            table["jump"] = value(self.add(last, before, depth + 1)?.as_str());
        }
        Ok(table)
    }

    fn draft(&self, name: &CredentialName, ssh: Table, only_a_jump: bool) -> Outcome<Draft> {
        let mut document = self.template.clone();
        if only_a_jump {
            document = DocumentMut::from(Table::from_iter([("description", "A jump host")]));
        }
        document["name"] = value(name.as_str());
        document["ssh"] = Item::Table(ssh);
        Draft::new(&document.to_string(), Path::new(name.as_str()))
    }
}

impl Host {
    fn row(&self) -> Option<[String; 4]> {
        let Ssh { user, host, port, host_keys, jump, .. } = ssh::of(&self.put.rules)?;
        let through = jump.as_ref().map(|jump| format!(" through {jump}")).unwrap_or_default();
        let note = if self.only_a_jump { " (jump host)" } else { "" };
        let keys = host_keys.iter().filter_map(|line| pins::parse(line));
        Some([
            format!("  {}{note}", self.put.rules.name),
            format!("{user}@{host}:{port}{through}"),
            self.key_file.display().to_string(),
            listed(keys.map(|key| pins::describe(&key))),
        ])
    }
}

/// Checked alone first, so that a mistake is reported with the line that the owner sees.
fn template(source: &Path) -> Outcome<DocumentMut> {
    let blanks = ["host", "user"].map(|blank| (blank.into(), "x".into()));
    let text = match Preset::named_by(source)? {
        Some(preset) => preset.render(&blanks)?,
        None => files::text(source)?,
    };
    let has = |key| text.parse::<DocumentMut>().is_ok_and(|it| it.contains_key(key));
    let name = if has("name") { "" } else { "name = 'x'" };
    let ssh = if has("ssh") { "" } else { "ssh = {host = 'x', user = 'x', auth.kind = 'key'}" };
    let rules = Credential::parse(&format!("{name}\n{ssh}\n{text}")).map_err(|mut error| {
        error.line = error.line.saturating_sub(2).max(1);
        files::mistake(source, error)
    })?;
    if rules.capabilities.is_empty() || ssh::of(&rules).is_none() {
        let source = source.display();
        return Err(Failure::new(format!("{source} has no SSH capability; try linux-readonly")));
    }
    Ok(text.parse()?)
}

fn certificate(config: &HostConfig, key_file: &Path, key: &PrivateKey) -> Option<String> {
    let mut all = config.certificate_files(key_file).flat_map(|path| Certificate::read_file(&path));
    all.find(|cert| cert.public_key() == key.public_key().key_data())?.to_openssh().ok()
}

fn name(alias: &str) -> Outcome<CredentialName> {
    let name = alias.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    name.trim_matches('-').parse().map_err(|_| {
        Failure::new(format!(
            "{alias} makes no name; give it a short `Host` name in ssh's configuration"
        ))
    })
}

fn route(ssh: &Ssh) -> (&str, &str, u16, &Option<CredentialName>) {
    (&ssh.user, &ssh.host, ssh.port, &ssh.jump)
}
