//! Reading and replacing the owner's own files.

use crate::failure::{Failure, Outcome};
use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const LONGEST: usize = protocol::MIB;

/// Less a byte order mark, and with Unix line ends.
pub fn text(path: &Path) -> Outcome<String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(LONGEST as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| unreadable(path, &error))? > LONGEST {
        return Err(mistake(path, "it is past 1 MiB; check that this is the right file"));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| mistake(path, "it is not UTF-8 text; save it as plain UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// Makes or replaces a file in one step.
pub fn replace(path: &Path, mode: u32, mut content: impl Read) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::NotFound)?;
    fs::create_dir_all(folder)?;
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut content, &mut new)?;
    new.as_file().set_permissions(Permissions::from_mode(mode))?;
    new.as_file().sync_all()?;
    new.persist(path)?;
    Ok(())
}

pub fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub fn unreadable(path: &Path, error: &io::Error) -> Failure {
    Failure::new(format!("cannot read {}: {error}; check the path", path.display()))
}

pub fn mistake(path: &Path, flaw: impl Display) -> Failure {
    Failure::new(format!("{}: {flaw}", path.display()))
}
