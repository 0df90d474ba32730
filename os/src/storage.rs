//! Whether a folder can be written to, and if not, why.

use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statvfs::statvfs;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// More than a file system keeps inside an inode.
const TRIAL: [u8; 8192] = [0; _];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("the disk is full; free some space")]
    Full,
    #[error("the disk has no inodes left; delete some files")]
    NoInodes,
    #[error("your disk quota is used up; delete some files, or have it raised")]
    Quota,
    #[error("the disk is read-only; check it, and mount it for writing")]
    ReadOnly,
    #[error("its permissions forbid it; give its owner write access with `chmod -R u+w`")]
    Forbidden,
    #[error("a limit on the size of files is reached; start the broker without `ulimit -f`")]
    SizeLimit,
    #[error("it is missing; put it back, or restart the broker")]
    Missing,
    #[error("the system reports \"{0}\"; check the disk")]
    Other(ErrorKind),
}

impl From<ErrorKind> for Obstacle {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::StorageFull => Self::Full,
            ErrorKind::QuotaExceeded => Self::Quota,
            ErrorKind::ReadOnlyFilesystem => Self::ReadOnly,
            ErrorKind::PermissionDenied => Self::Forbidden,
            ErrorKind::FileTooLarge => Self::SizeLimit,
            ErrorKind::NotFound => Self::Missing,
            other => Self::Other(other),
        }
    }
}

/// Writes a nameless file in `folder`, since nothing else shows a quota.
pub fn try_writing(folder: &Path) -> Result<(), Obstacle> {
    // Past it, a write would kill this process.
    if getrlimit(Resource::RLIMIT_FSIZE).is_ok_and(|(limit, _)| limit < TRIAL.len() as u64) {
        return Err(Obstacle::SizeLimit);
    }
    let written = tempfile::tempfile_in(folder).and_then(|mut file| file.write_all(&TRIAL));
    written.map_err(|error| match error.kind() {
        ErrorKind::StorageFull if lacks_inodes(folder) => Obstacle::NoInodes,
        kind => kind.into(),
    })
}

/// A file that is not there yet is no obstacle.
pub fn may_change(file: &Path) -> Result<(), Obstacle> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    match File::options().write(true).custom_flags(flags).open(file) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.kind().into()),
        _ => Ok(()),
    }
}

/// Some file systems do not count them.
fn lacks_inodes(folder: &Path) -> bool {
    statvfs(folder).is_ok_and(|disk| disk.files() > 0 && disk.files_available() == 0)
}
