//! `import ssh`: hosts from OpenSSH's configuration, with their keys, known hosts and jump hosts, in
//! one signed change.

use crate::client::vault;
use crate::commands::add::{self, SecretFiles};
use crate::draft::Draft;
use crate::failure::{Failure, Outcome};
use crate::files;
use crate::output::{self, listed, say};
use crate::passphrase::Passphrase;
use crate::presets::Preset;
use crate::ssh::config::{HostConfig, Target, Way};
use crate::ssh::keyring::{Identity, Keyring, Route};
use crate::ssh::probe::Silence;
use crate::ssh::{self, key, known, pins};
use os::home::Home;
use protocol::ids::CredentialName;
use protocol::messages::owner::{Put, Refused, Supply};
use protocol::rules::Credential;
use protocol::rules::ssh::{Distrust, Pin, PinKind, Ssh, Trust};
use protocol::secret::Secret;
use protocol::slots::{Further, Slot};
use protocol::text::Inert;
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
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
    /// The private key, in place of those that the configuration names
    #[arg(long, value_name = "PATH")]
    secret_file: Option<PathBuf>,
    /// Read the passphrase of encrypted keys from this file instead of asking for it
    #[arg(long, value_name = "PATH")]
    key_passphrase_file: Option<PathBuf>,
    /// With `sudo = true`: read the sudo password of all these hosts from this file or pipe
    #[arg(long, value_name = "PATH")]
    sudo_secret_file: Option<PathBuf>,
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
    keyring: Keyring,
    sudo: Option<Secret>,
}

struct Host {
    put: Put,
    key_file: PathBuf,
    route: Rc<Route>,
}

pub fn run(home: &Home, args: Args) -> Outcome {
    vault::unlocked(home)?;
    let (template, rules) = template(&args.rules)?;
    let keyring = Keyring::new(args.secret_file.clone(), args.key_passphrase_file.as_deref())?;
    let sudo =
        args.sudo_secret_file.as_deref().map(|file| sudo_password(file, &rules)).transpose()?;
    let mut fleet = Fleet { home, args: &args, template, hosts: BTreeMap::new(), keyring, sudo };
    let options = Vec::from_iter(args.config.iter().map(|file| ('F', file.display().to_string())));
    for name in &args.hosts {
        fleet.add(Target { name: name.clone(), options: options.clone() }, 0)?;
    }
    if let Some(first) = fleet.hosts.values().find(|host| !host.route.only_a_jump) {
        add::review(&first.put.rules).print()?;
    }
    say("\nEach of these hosts gets those capabilities, unless it is only a jump host:")?;
    output::table(fleet.hosts.values().map(Host::row))?;
    let names = listed(fleet.hosts.keys());
    let originals = BTreeSet::from_iter(fleet.hosts.values().map(|host| host.key_file.clone()));
    let puts = fleet.hosts.into_values().map(|host| host.put).collect();
    add::seal(home, &args.passphrase.keys(home)?, puts)?;
    say(format!("\nImported {names}."))?;
    say("These originals remain, where any program of yours can read them:")?;
    originals.iter().try_for_each(|path| say(format!("  {}", Inert(path.display().to_string()))))
}

impl Fleet<'_> {
    /// `depth` counts the hosts that jump through this one.
    fn add(&mut self, target: Target, depth: usize) -> Outcome<Rc<Route>> {
        let config = HostConfig::of(target)?;
        let (name, way, only_a_jump) = (name(&config.alias)?, config.way()?, depth > 0);
        let jump = match way.jump.clone() {
            Some(_) if depth == MOST_JUMPS => return Err(Refused::JumpCircle(name).into()),
            Some(jump) => Some(self.add(jump, depth + 1)?),
            None => None,
        };
        let known = known::of(&config)?;
        let table = table(&config, &way, &known.pins, jump.as_deref());
        let mut draft = self.draft(&name, table, only_a_jump)?;
        let ssh = ssh_of(&draft.rules()?)?;
        let mut route = Route { name, ssh, config, jump, only_a_jump, identity: OnceCell::new() };
        let name = route.name.clone();

        let old = vault::find(self.home, &name)?;
        let is_this = |other| ssh::of(other).map(login) == Some(login(&route.ssh));
        match (self.hosts.get(&name), &old) {
            (Some(host), _) if !is_this(&host.put.rules) => {
                return Err(Failure::new(format!(
                    "two different logins would both be named {name}; give each a `Host` name in \
                     ssh's configuration"
                )));
            }
            (Some(host), _) if only_a_jump || !host.route.only_a_jump => {
                return Ok(host.route.clone());
            }
            (None, Some(old)) if only_a_jump && is_this(old) => {
                return Ok(Rc::new(Route { ssh: ssh_of(old)?, ..route }));
            }
            (_, Some(_)) if only_a_jump || !self.args.replace => {
                return Err(Refused::Taken(name).into());
            }
            _ => {}
        }
        old.iter().try_for_each(|old| add::confirm_loss(old, self.args.discard_key))?;

        if known.inferred && known.pins.iter().any(Pin::vouches) && !self.pins_fit(&route)? {
            let revoked = known.pins.iter().filter(|pin| !pin.vouches());
            draft.document["ssh"]["host_keys"] = value(Array::from_iter(revoked.map(Pin::line)));
        }
        pins::settle(&mut draft, old.as_ref())?;
        route.ssh = ssh_of(&draft.rules()?)?;

        let Identity { file: key_file, cert } = self.keyring.identity(&route)?;
        if let Some(cert) = cert {
            draft.document["ssh"]["auth"]["cert"] = value(cert.to_openssh()?);
        }
        let rules = draft.rules()?;
        let supply = key::given(&ssh_of(&rules)?, &*self.keyring.key(&key_file)?)?;
        let further = self.further(&rules, &supply, old.as_ref())?;
        let put = Put { rules, supply, further, replace: self.args.replace };
        let route = Rc::new(route);
        self.hosts.insert(name, Host { put, key_file, route: route.clone() });
        Ok(route)
    }

    /// The sudo password: the file's for every host, or else each host's own.
    fn further(
        &self,
        rules: &Credential,
        key: &Supply,
        old: Option<&Credential>,
    ) -> Outcome<Further> {
        let Some(password) = self.sudo.as_ref().filter(|_| rules.has_slot(Slot::Sudo)) else {
            return SecretFiles::default().further(rules, key, old);
        };
        let mut further = Further::default();
        further.insert(Slot::Sudo, Secret::new(password.reveal()));
        Ok(further)
    }

    /// False if the host has a key that they do not cover, which makes it an unknown host.
    fn pins_fit(&mut self, route: &Route) -> Outcome<bool> {
        match self.keyring.probe(route) {
            Err(Silence::Distrusted(Distrust::Unpinned(_))) => Ok(false),
            Err(Silence::Distrusted(shown)) => Err(Failure::new(format!(
                "{} showed {shown}; have its certificate issued anew, or put the line in its \
                 /etc/ssh/ssh_host_ed25519_key.pub into known_hosts",
                route.config.alias
            ))),
            Ok(_) | Err(Silence::Unreachable | Silence::Jump) => Ok(true),
        }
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
    fn row(&self) -> [String; 4] {
        let Ssh { user, host, port, jump, .. } = &self.route.ssh;
        let through = jump.as_ref().map(|jump| format!(" through {jump}")).unwrap_or_default();
        let note = if self.route.only_a_jump { " (jump host)" } else { "" };
        [
            format!("  {}{note}", self.put.rules.name),
            format!("{user}@{host}:{port}{through}"),
            self.key_file.display().to_string(),
            listed(Trust::of(&self.route.ssh).pins.iter().filter(|pin| pin.vouches())),
        ]
    }
}

/// Checked alone first, so that a mistake is reported with the line that the owner sees.
fn template(source: &Path) -> Outcome<(DocumentMut, Credential)> {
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
    Ok((text.parse()?, rules))
}

/// Read once, since it may be a pipe.
fn sudo_password(file: &Path, rules: &Credential) -> Outcome<Secret> {
    let files = SecretFiles { sudo_secret_file: Some(file.into()), ..Default::default() };
    let further = files.further(rules, &Supply::Keep, None)?;
    Ok(Secret::new(further.get(Slot::Sudo).map_or(&[], Secret::reveal)))
}

/// The `[ssh]` table.
fn table(config: &HostConfig, way: &Way, pins: &[Pin], jump: Option<&Route>) -> Table {
    let mut table = Table::from_iter([
        ("host", value(&way.host)),
        ("port", value(i64::from(way.port))),
        ("user", value(config.user())),
        ("host_keys", value(Array::from_iter(pins.iter().map(Pin::line)))),
        ("auth", value(InlineTable::from_iter([("kind", "key")]))),
    ]);
    let principal = config.get("hostkeyalias").unwrap_or(config.host());
    if principal != way.host && pins.iter().any(|pin| pin.kind == PinKind::Authority) {
        table["host_key_alias"] = value(principal);
    }
    if let Some(jump) = jump {
        table["jump"] = value(jump.name.as_str());
    }
    table
}

fn ssh_of(rules: &Credential) -> Outcome<Ssh> {
    Ok(ssh::of(rules).ok_or_else(|| Refused::Unresolved(rules.name.clone()))?.clone())
}

fn name(alias: &str) -> Outcome<CredentialName> {
    let name = alias.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    name.trim_matches('-').parse().map_err(|_| {
        Failure::new(format!(
            "{alias} makes no name; give it a short `Host` name in ssh's configuration"
        ))
    })
}

fn login(ssh: &Ssh) -> (&str, &str, u16, &Option<CredentialName>) {
    (&ssh.user, &ssh.host, ssh.port, &ssh.jump)
}
