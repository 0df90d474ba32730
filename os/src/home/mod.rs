//! The home: where it is, what it holds, and whether another account could change it.
//!
//! ```text
//! plain                        hardened, on Linux
//! ~/.postern/  user 0700       /var/lib/postern/UID/  root:postern 0755
//!   vault/     user 0700         private/             root:postern 0750
//!   journal/   user 0700           vault/, journal/   user         0700
//!   run/       user 0700         run/                 root:postern 1775
//! ```

mod connect;

use crate::hardened;
use crate::storage::{self, Obstacle};
use nix::unistd::{Group, User, geteuid};
use std::fs::{self, DirBuilder, Metadata, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

pub use connect::ConnectError;

/// The room in `sockaddr_un`, less the closing zero.
const LONGEST_SOCKET_PATH: usize = if cfg!(target_os = "macos") { 103 } else { 107 };

#[derive(Clone, Debug)]
pub struct Home {
    path: PathBuf,
    behind_group: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Socket {
    Agent,
    Owner,
}

#[derive(Debug, thiserror::Error)]
pub enum HomeError {
    #[error("cannot tell where your home directory is; set POSTERN_HOME or pass --home")]
    Unknown,
    #[error(
        "the path of the home {path:?} is too long for a socket; choose one of at most {most} \
         bytes with --home or POSTERN_HOME"
    )]
    TooLong { path: PathBuf, most: usize },
    #[error("{0:?} is a symbolic link, which could be pointed elsewhere; use a real directory")]
    Link(PathBuf),
    #[error("{0:?} is not a directory; move it away, or choose another home with --home")]
    NotDirectory(PathBuf),
    #[error("{0:?} belongs to another account, which could change it; choose a home of your own")]
    Foreign(PathBuf),
    #[error("another account could change {0:?}; run `chmod go-w` on it, or choose another home")]
    Writable(PathBuf),
    #[error("cannot use {path:?}: {source}; check its permissions, or choose another home")]
    Io { path: PathBuf, source: io::Error },
}

#[derive(Debug, thiserror::Error)]
#[error("the {0} cannot be written, because {1}")]
pub struct Unwritable(pub &'static str, pub Obstacle);

impl Home {
    /// The flag, else `POSTERN_HOME`, else the hardened install's home, else `~/.postern`.
    pub fn locate(flag: Option<PathBuf>) -> Result<Self, HomeError> {
        let hardened = hardened::home();
        let path = flag
            .or_else(|| env::var_os("POSTERN_HOME").filter(|path| !path.is_empty()).map(Into::into))
            .or_else(|| hardened.clone())
            .or_else(Self::plain_default)
            .ok_or(HomeError::Unknown)?;
        // A client's JSON has no shell to expand the tilde.
        let path = match path.strip_prefix("~") {
            Ok(rest) => env::home_dir().ok_or(HomeError::Unknown)?.join(rest),
            Err(_) => path,
        };
        // Collecting drops a trailing slash, with which `lstat` would follow a link.
        let path: PathBuf = std::path::absolute(&path).map_err(at(&path))?.components().collect();
        Ok(Self { behind_group: hardened.as_ref() == Some(&path), path })
    }

    /// `~/.postern`.
    pub fn plain_default() -> Option<PathBuf> {
        env::home_dir().map(|home| home.join(".postern"))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn vault_dir(&self) -> PathBuf {
        self.private_dir().join("vault")
    }

    pub fn journal_dir(&self) -> PathBuf {
        self.private_dir().join("journal")
    }

    fn run_dir(&self) -> PathBuf {
        self.path.join("run")
    }

    pub fn lock_file(&self) -> PathBuf {
        self.run_dir().join("lock")
    }

    pub fn socket(&self, socket: Socket) -> PathBuf {
        self.run_dir().join(match socket {
            Socket::Agent => "agent.sock",
            Socket::Owner => "owner.sock",
        })
    }

    /// Whether the broker must prove its group or code identity.
    pub fn is_hardened(&self) -> bool {
        self.behind_group || hardened::is_this_program()
    }

    /// Whether only the broker can reach the vault and the journal.
    pub fn is_behind_group(&self) -> bool {
        self.behind_group
    }

    /// Makes what is missing, checks all of it, and closes it to other accounts.
    pub fn create(&self) -> Result<(), HomeError> {
        self.check_length()?;
        if self.behind_group {
            return self.check();
        }
        let missing: Vec<_> = self.path.ancestors().skip(1).take_while(|up| !up.exists()).collect();
        missing.into_iter().rev().try_for_each(make_private)?;
        self.check_ancestors()?;
        let directories = [self.path.clone(), self.vault_dir(), self.journal_dir(), self.run_dir()];
        directories.iter().try_for_each(|directory| make_private(directory))
    }

    /// Refuses a home that is a link, or that another account could change. The account is the
    /// effective one, so that `harden` can ask on a user's behalf.
    pub fn check(&self) -> Result<(), HomeError> {
        self.check_length()?;
        if !self.behind_group {
            check_own(&self.path)?;
            check_own(&self.run_dir())?;
        }
        self.check_ancestors()
    }

    /// Behind the group, only the broker can ask.
    pub fn check_storage(&self) -> Result<(), Unwritable> {
        storage::try_writing(&self.journal_dir()).map_err(|why| Unwritable("journal", why))?;
        // The vault's other file is replaced, not changed.
        storage::try_writing(&self.vault_dir())
            .and_then(|()| storage::may_change(&self.vault_dir().join("checkpoint")))
            .map_err(|why| Unwritable("vault", why))
    }

    fn private_dir(&self) -> PathBuf {
        if self.behind_group { self.path.join("private") } else { self.path.clone() }
    }

    fn check_length(&self) -> Result<(), HomeError> {
        let length = self.path.as_os_str().len();
        let most = LONGEST_SOCKET_PATH + length - self.socket(Socket::Agent).as_os_str().len();
        if length > most {
            return Err(HomeError::TooLong { path: self.path.clone(), most });
        }
        Ok(())
    }

    /// Whoever can change a directory above the home can swap the home.
    fn check_ancestors(&self) -> Result<(), HomeError> {
        let top = Path::new("/");
        let above = if self.behind_group { &self.path } else { self.path.parent().unwrap_or(top) };
        let resolved = above.canonicalize().map_err(at(above))?;
        // In the user namespace of an agent's sandbox, root has another number.
        let trusted = [geteuid().as_raw(), 0, top.metadata().map_err(at(top))?.uid()];
        for path in above.ancestors().chain(resolved.ancestors().filter(|_| resolved != above)) {
            let found = path.symlink_metadata().map_err(at(path))?;
            if !trusted.contains(&found.uid()) {
                return Err(HomeError::Foreign(path.into()));
            }
            let sticky = found.mode() & 0o1000 != 0;
            if found.is_dir() && !sticky && others_can_write(&found) {
                return Err(HomeError::Writable(path.into()));
            }
        }
        Ok(())
    }
}

fn make_private(path: &Path) -> Result<(), HomeError> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(at(path)(error)),
        _ => {}
    }
    if check_own(path)?.mode() & 0o777 != 0o700 {
        fs::set_permissions(path, Permissions::from_mode(0o700)).map_err(at(path))?;
    }
    Ok(())
}

fn check_own(path: &Path) -> Result<Metadata, HomeError> {
    let found = path.symlink_metadata().map_err(at(path))?;
    let fault = match &found {
        found if found.is_symlink() => HomeError::Link,
        found if !found.is_dir() => HomeError::NotDirectory,
        found if found.uid() != geteuid().as_raw() => HomeError::Foreign,
        found if others_can_write(found) => HomeError::Writable,
        _ => return Ok(found),
    };
    Err(fault(path.into()))
}

fn others_can_write(found: &Metadata) -> bool {
    found.mode() & 0o002 != 0 || found.mode() & 0o020 != 0 && !is_personal_group(found.gid())
}

/// Many systems give each user a group of their own, and a umask that lets it write.
fn is_personal_group(gid: u32) -> bool {
    let (Ok(Some(user)), Ok(Some(group))) =
        (User::from_uid(geteuid()), Group::from_gid(gid.into()))
    else {
        return false;
    };
    user.gid == group.gid && user.name == group.name && group.mem.iter().all(|m| *m == user.name)
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> HomeError {
    |source| HomeError::Io { path: path.into(), source }
}
