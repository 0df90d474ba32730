//! Which of the owner's keys an imported host gets. ssh tries them all at each login, but a
//! credential holds one.

use super::config::HostConfig;
use super::key::KeyFile;
use super::probe::{Hop, Probe, Silence};
use crate::failure::{Failure, Outcome};
use crate::files;
use crate::output::{listed, say};
use crate::prompt;
use protocol::ids::CredentialName;
use protocol::rules::ssh::{Ssh, has_expired};
use protocol::secret::Secret;
use protocol::text::Inert;
use russh::keys::{Certificate, PrivateKey, PublicKey};
use std::cell::OnceCell;
use std::collections::btree_map::{BTreeMap, Entry};
use std::path::{Path, PathBuf};
use std::{rc::Rc, sync::Arc};

/// A host with its pins, and the way to it.
pub struct Route {
    pub name: CredentialName,
    pub ssh: Ssh,
    pub config: HostConfig,
    pub jump: Option<Rc<Route>>,
    pub only_a_jump: bool,
    pub identity: OnceCell<Identity>,
}

#[derive(Clone)]
pub struct Identity {
    pub file: PathBuf,
    pub cert: Option<Certificate>,
}

/// Each file is read, and its passphrase asked for, once.
pub struct Keyring {
    /// `--secret-file`.
    named: Option<PathBuf>,
    passphrase: Option<Secret>,
    files: BTreeMap<PathBuf, KeyFile>,
    opened: BTreeMap<PathBuf, Arc<PrivateKey>>,
}

enum Answer {
    Accepts(Box<Identity>),
    /// With the flaw of a key that could not be offered, if there was one.
    Refuses(Option<Failure>),
}

impl Keyring {
    pub fn new(named: Option<PathBuf>, passphrase_file: Option<&Path>) -> Outcome<Self> {
        let passphrase = passphrase_file.map(prompt::read).transpose()?;
        Ok(Self { named, passphrase, files: BTreeMap::new(), opened: BTreeMap::new() })
    }

    pub fn identity(&mut self, route: &Route) -> Outcome<Identity> {
        if let Some(identity) = route.identity.get() {
            return Ok(identity.clone());
        }
        let identity = self.choose(route)?;
        Ok(route.identity.get_or_init(|| identity).clone())
    }

    pub fn key(&mut self, path: &Path) -> Outcome<Arc<PrivateKey>> {
        if !self.opened.contains_key(path) {
            self.file(path)?;
            let key = self.files[path].open(self.passphrase.as_ref())?;
            self.opened.insert(path.into(), Arc::new(key));
        }
        Ok(self.opened[path].clone())
    }

    pub fn probe(&mut self, route: &Route) -> Result<Probe, Silence> {
        let mut hops = Vec::new();
        for jump in std::iter::successors(route.jump.as_deref(), |jump| jump.jump.as_deref()) {
            let Identity { file, cert } = self.identity(jump).map_err(|_| Silence::Jump)?;
            let key = self.key(&file).map_err(|_| Silence::Jump)?;
            hops.insert(0, Hop { ssh: jump.ssh.clone(), key, cert });
        }
        Probe::open(hops, route.ssh.clone())
    }

    fn choose(&mut self, route: &Route) -> Outcome<Identity> {
        let (config, alias) = (&route.config, &route.config.alias);
        let files = self.candidates(route)?;
        let no_other_key = files.len() == 1 && (self.named.is_some() || !config.may_use_agent());
        if no_other_key && certificates(config, &files[0]).is_empty() {
            return Ok(Identity { file: files[0].clone(), cert: None });
        }
        let file = match self.ask_host(route, &files) {
            Ok(Answer::Accepts(identity)) => return Ok(*identity),
            _ if no_other_key || (self.named.is_some() && !route.only_a_jump) => files[0].clone(),
            Ok(Answer::Refuses(flaw)) => {
                let files = listed(files.iter().map(|file| file.display()));
                let user = &route.ssh.user;
                return Err(match flaw {
                    Some(flaw) => Failure::new(format!("no key can be sealed for {alias}: {flaw}")),
                    None => Failure::new(format!(
                        "{alias} lets {user} in with none of {files}; name its key with \
                         --secret-file (a key that only an agent holds cannot be imported)"
                    )),
                });
            }
            Err(silence) => self.ask_owner(alias, files, &silence)?,
        };
        let key = self.key(&file)?;
        let certs = certificates(config, &file).into_iter();
        let certs = certs.filter(|cert| cert.public_key() == key.public_key().key_data());
        Ok(Identity { cert: certs.min_by_key(has_expired), file })
    }

    /// At least one. A jump host may refuse the key that was named for the hosts behind it.
    fn candidates(&self, route: &Route) -> Outcome<Vec<PathBuf>> {
        let mut files = Vec::from_iter(self.named.clone());
        let uses_keys = !matches!(route.config.get("pubkeyauthentication"), Some("false" | "no"))
            && route
                .config
                .get("preferredauthentications")
                .is_none_or(|it| it.contains("publickey"));
        if uses_keys && (files.is_empty() || route.only_a_jump) {
            for file in route.config.files("identityfile") {
                if !files.contains(&file) {
                    files.push(file);
                }
            }
        }
        if files.is_empty() {
            let flaw = match uses_keys {
                true => {
                    "has no key file, and a key in an agent or a hardware token cannot be imported"
                }
                false => "is set to log in without a key",
            };
            return Err(Failure::new(format!(
                "{} {flaw}; name its key with --secret-file, or for a password use `postern add` \
                 with auth = {{ kind = \"password\" }}",
                route.config.alias
            )));
        }
        Ok(files)
    }

    fn ask_host(&mut self, route: &Route, files: &[PathBuf]) -> Result<Answer, Silence> {
        let (mut probe, mut flaw) = (self.probe(route)?, None);
        for file in files {
            let key = match self.public_half(file) {
                Ok(key) => key,
                Err(failure) if self.named.as_ref() == Some(file) => {
                    return Ok(Answer::Refuses(Some(failure)));
                }
                Err(failure) => {
                    flaw.get_or_insert(failure);
                    continue;
                }
            };
            let certs = certificates(&route.config, file).into_iter();
            let certs = certs.filter(|cert| cert.public_key() == key.key_data());
            for cert in certs.map(Some).chain([None]) {
                if probe.accepts(&key, cert.as_ref())? {
                    return Ok(Answer::Accepts(Box::new(Identity { file: file.clone(), cert })));
                }
            }
        }
        Ok(Answer::Refuses(flaw))
    }

    fn ask_owner(&mut self, alias: &str, all: Vec<PathBuf>, silence: &Silence) -> Outcome<PathBuf> {
        let mut files = all.clone();
        files.retain(|file| self.file(file).is_ok());
        if files.len() < 2 {
            return Ok(files.first().unwrap_or(&all[0]).clone());
        }
        let doubt = format!("{alias} could not be asked which key it takes, because {silence}");
        if !prompt::at_terminal() {
            let files = listed(files.iter().map(|file| file.display()));
            return Err(Failure::new(format!("{doubt}; name one of {files} with --secret-file")));
        }
        say(Inert(format!("{doubt}. ssh would try:")))?;
        for (number, file) in (1..).zip(&files) {
            say(Inert(format!("  {number}  {}", file.display())))?;
        }
        let answer = prompt::line("Number of the key to seal:")?;
        let chosen = (1..).zip(files).find(|(number, _)| answer.parse() == Ok(*number));
        chosen.map(|(_, file)| file).ok_or_else(|| {
            Failure::new("no key was chosen; type its number, or name it with --secret-file")
        })
    }

    fn public_half(&mut self, path: &Path) -> Outcome<PublicKey> {
        match self.file(path)?.public_half() {
            Some(key) => Ok(key),
            None => Ok(self.key(path)?.public_key().clone()),
        }
    }

    fn file(&mut self, path: &Path) -> Outcome<&KeyFile> {
        Ok(match self.files.entry(path.into()) {
            Entry::Occupied(file) => file.into_mut(),
            Entry::Vacant(place) => place.insert(KeyFile::read(path)?),
        })
    }
}

/// Those that ssh would consider with this key.
fn certificates(config: &HostConfig, key: &Path) -> Vec<Certificate> {
    let mut paths = config.files("certificatefile");
    paths.push(format!("{}-cert.pub", key.display()).into());
    let texts = paths.iter().filter_map(|path| files::text(path).ok());
    texts.filter_map(|text| Certificate::from_openssh(text.trim()).ok()).collect()
}
