//! One side of a move between a plain home and a hardened one, as root handles it.
//!
//! The user can point any path of the plain home elsewhere at any moment. So that side is handled
//! with the user's uid and without the group: wherever a link leads, the user could have gone.

use super::group::Error::{NotEmpty, NotOurs};
use super::{Error, at};
use crate::files::unless_missing;
use nix::unistd::{Gid, Uid, User, setegid, seteuid, setgroups};
use os::home::{Home, HomeError, Socket};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// In the order of removal: while anything is left, so is the vault file.
const KEPT: [&str; 2] = ["journal", "vault"];
const VAULT: &str = "vault/secrets";
const VAULT_MAGIC: [u8; 8] = *b"postern\0";

pub struct Side<'a> {
    user: &'a User,
    group: Option<Gid>,
    home: Home,
    /// Holds [`KEPT`]. Files are named from here.
    top: PathBuf,
}

impl<'a> Side<'a> {
    pub fn plain(user: &'a User, home: &Home) -> Self {
        Self { user, group: None, home: home.clone(), top: home.path().into() }
    }

    pub fn hardened(user: &'a User, group: Gid, path: &Path) -> Result<Self, Error> {
        let home = Home::locate(Some(path.into()))?;
        Ok(Self { user, group: Some(group), home, top: path.join("private") })
    }

    pub fn path(&self) -> &Path {
        self.home.path()
    }

    /// The real uid stays root's, so the user's processes can neither trace nor signal this one.
    fn act<T>(&self, work: impl FnOnce() -> T) -> Result<T, Error> {
        setgroups(self.group.as_slice())?;
        setegid(self.user.gid)?;
        seteuid(self.user.uid)?;
        let outcome = work();
        seteuid(Uid::from_raw(0))?;
        setegid(Gid::from_raw(0))?;
        Ok(outcome)
    }

    fn on<T>(
        &self,
        name: impl AsRef<Path>,
        work: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T, Error> {
        let path = self.top.join(name);
        self.act(|| work(&path))?.map_err(at(&path))
    }

    /// Keeps a broker from serving this home meanwhile.
    pub fn claim(&self) -> Result<File, Error> {
        if self.group.is_none() {
            self.refuse_links()?;
            self.on("run", make_private)?;
            self.act(|| self.home.check())??;
        }
        let lock = self.act(|| self.home.lock())?.map_err(at(self.home.lock_file()))?;
        lock.ok_or_else(|| Error::Serving(self.path().into()))
    }

    fn refuse_links(&self) -> Result<(), Error> {
        let inside = KEPT.into_iter().chain(["run"]).map(|name| self.top.join(name));
        let mut paths = [self.top.clone()].into_iter().chain(inside);
        let link = self.act(|| paths.find(|path| path.is_symlink()))?;
        link.map_or(Ok(()), |link| Err(HomeError::Link(link).into()))
    }

    pub fn has_vault(&self) -> Result<bool, Error> {
        // What the user cannot reach is no vault of theirs. What we cannot see may be one.
        self.on(VAULT, Path::try_exists)
            .or_else(|error| self.group.map_or(Ok(false), |_| Err(error)))
    }

    pub fn read(&self, file: &Path) -> Result<Vec<u8>, Error> {
        self.on(file, |path| fs::read(path))
    }

    fn list(&self, directory: &str) -> Result<Vec<PathBuf>, Error> {
        self.on(directory, |path| {
            let entries = unless_missing(path.read_dir())?.into_iter().flatten();
            entries.map(|entry| Ok(Path::new(directory).join(entry?.file_name()))).collect()
        })
    }

    /// The files of the journal and the vault. Any other among them means that this is no home.
    pub fn own_files(&self) -> Result<Vec<PathBuf>, Error> {
        self.refuse_links()?;
        let mut files = [self.list("journal")?, self.list("vault")?].concat();
        files.sort_by_key(|file| file == Path::new(VAULT));
        for file in &files {
            if !self.on(file, |path| is_ours(file, path))? {
                return Err(NotOurs(self.top.join(file)).into());
            }
        }
        Ok(files)
    }

    pub fn copy(&self, files: &[PathBuf], to: &Self) -> Result<(), Error> {
        files.iter().try_for_each(|file| self.copy_file(file, to, file))?;
        KEPT.into_iter().try_for_each(|directory| to.on(directory, sync))
    }

    /// A new file, because a descriptor or a hard link to the old one would outlast a rename.
    fn copy_file(&self, file: &Path, to: &Self, name: &Path) -> Result<(), Error> {
        let mut source = self.on(file, |path| File::open(path))?;
        to.on(name, |path| {
            let mut copy = File::options().write(true).create_new(true).mode(0o600).open(path)?;
            io::copy(&mut source, &mut copy)?;
            copy.sync_all()
        })
    }

    /// Copies a directory to a new one of `to`, and gives the path of that.
    fn copy_aside(&self, directory: &str, to: &Self) -> Result<PathBuf, Error> {
        let prefix = format!("{directory}-");
        let aside = to.on("", |top| tempfile::TempDir::with_prefix_in(prefix, top))?.keep();
        to.on(&aside, |path| fs::set_permissions(path, fs::Permissions::from_mode(0o700)))?;
        for file in self.list(directory)? {
            self.copy_file(&file, to, &aside.join(file.file_name().unwrap_or_default()))?;
        }
        to.on(&aside, sync).and_then(|()| to.on("", sync)).map(|()| aside)
    }

    pub fn save_journal(&self, to: &Self) -> Result<Option<PathBuf>, Error> {
        (!self.list("journal")?.is_empty()).then(|| self.copy_aside("journal", to)).transpose()
    }

    pub fn copy_out(&self, to: &Self) -> Result<(), Error> {
        for directory in KEPT {
            if !to.list(directory)?.is_empty() {
                return Err(NotEmpty(to.top.join(directory)).into());
            }
        }
        let copies = [self.copy_aside("journal", to)?, self.copy_aside("vault", to)?];
        for (copy, directory) in copies.into_iter().zip(KEPT) {
            to.on(directory, |path| fs::rename(copy, path))?;
        }
        to.on("", sync)
    }

    /// Directories stay if the user keeps anything else in them.
    pub fn remove(&self, files: &[PathBuf]) -> Result<(), Error> {
        let home = &self.home;
        let endpoint = [home.socket(Socket::Agent), home.socket(Socket::Owner), home.lock_file()];
        for file in files.iter().chain(&endpoint) {
            self.on(file, |path| unless_missing(fs::remove_file(path)))?;
        }
        for directory in KEPT.into_iter().chain(["run", ""]) {
            self.on(directory, |path| Ok(fs::remove_dir(path).ok()))?;
        }
        Ok(())
    }
}

/// docs/vault.md and docs/journal.md name the files.
fn is_ours(name: &Path, path: &Path) -> io::Result<bool> {
    let is_segment = |name: &str| {
        let number = name.strip_prefix("journal/").and_then(|it| it.strip_suffix(".jsonl"));
        number.is_some_and(|it| it.len() == 12 && it.bytes().all(|byte| byte.is_ascii_digit()))
    };
    Ok(match name.to_str().unwrap_or_default() {
        _ if !path.symlink_metadata()?.is_file() => false,
        VAULT => {
            let mut start = [0; VAULT_MAGIC.len()];
            File::open(path)?.read_exact(&mut start).is_ok() && start == VAULT_MAGIC
        }
        "vault/secrets.next" | "vault/checkpoint" => true,
        name => is_segment(name),
    })
}

fn make_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn sync(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}
