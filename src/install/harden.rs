//! `postern harden`: puts the broker out of its own user's reach.

use super::service::MANAGER;
use super::{Error, at, this_program};
use crate::files;
use nix::unistd::{User, geteuid, getuid};
use os::hardened::PROGRAM;
use os::home::{Home, HomeError};
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

#[derive(clap::Args, Default)]
#[command(after_help = "Examples:
  postern harden           make the hardened install, or upgrade it to this program
  postern harden --undo")]
pub struct Args {
    /// Go back to a plain install, keeping the vault and the journal
    #[arg(long)]
    undo: bool,
    /// The account to do it for, when run as root
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

pub fn command(home: &Home, Args { undo, user }: Args) -> Result<(), Error> {
    if !geteuid().is_root() {
        return through_sudo(home, undo);
    }
    let name = user.or_else(|| env::var("SUDO_USER").ok()).ok_or(Error::NoAccount)?;
    let user =
        User::from_name(&name)?.filter(|user| !user.uid.is_root()).ok_or(Error::NoAccount)?;
    // Under sudo the default home is root's, which is not what was meant.
    let is_roots =
        User::from_uid(getuid())?.is_some_and(|root| home.path() == root.dir.join(".postern"));
    let plain = if is_roots { &Home::locate(Some(user.dir.join(".postern")))? } else { home };
    as_root(&user, plain, undo)
}

/// The service is the user's to stop and start, so only the step between runs as root.
fn through_sudo(home: &Home, undo: bool) -> Result<(), Error> {
    let user = User::from_uid(getuid())?.ok_or(Error::NoAccount)?;
    let default = Home::plain_default().ok_or(HomeError::Unknown)?;
    let plain = if home.is_behind_group() { default } else { home.path().into() };
    let (ours, has_service) = (this_program()?, MANAGER.file()?.exists());
    if has_service {
        MANAGER.stop();
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(&ours).arg("--home").arg(&plain).args(["harden", "--user", &user.name]);
    let outcome = match sudo.args(undo.then_some("--undo")).status() {
        Ok(status) if status.success() => Ok(()),
        failed => Err(Error::Command {
            command: "sudo postern harden".into(),
            said: failed.map_or_else(|error| error.to_string(), |status| status.to_string()),
            next: "an administrator can run `postern harden --user NAME` for you",
        }),
    };
    if has_service {
        // Only the program that serves now can tell its own broker from an impostor.
        let mut program = if outcome.is_ok() { PROGRAM.into() } else { ours.clone() };
        let hardened = os::hardened::home();
        if hardened.is_none() && is_setgid(&program) {
            program = if is_setgid(&ours) { plain_copy(&ours, &plain)? } else { ours };
        }
        let mut install = Command::new(program);
        install.arg("--home").arg(hardened.unwrap_or(plain));
        super::run(install.args(["service", "install"]), "then run `postern service install`")?;
    }
    outcome
}

fn is_setgid(program: &Path) -> bool {
    program.metadata().is_ok_and(|found| found.mode() & 0o2000 != 0)
}

/// The program stays hardened while other accounts use it, and then serves no plain home.
fn plain_copy(program: &Path, home: &Path) -> Result<PathBuf, Error> {
    let path = home.join("postern");
    File::open(program).and_then(|file| files::replace(&path, 0o700, file)).map_err(at(&path))?;
    super::tell(format!("Made a plain copy, {path:?}. Use that program from now on."));
    Ok(path)
}

#[cfg(target_os = "linux")]
fn as_root(user: &User, plain: &Home, undo: bool) -> Result<(), Error> {
    if undo { super::group::undo(user, plain) } else { super::group::harden(user, plain) }
}

#[cfg(target_os = "macos")]
fn as_root(_user: &User, _plain: &Home, undo: bool) -> Result<(), Error> {
    let runtime: &[&str] = if undo { &[] } else { &["--options", "runtime"] };
    install_program(0, 0o755, |copy| {
        let mut sign = Command::new("/usr/bin/codesign");
        sign.args(["--force", "--sign", "-", "--identifier", "postern"]).args(runtime).arg(copy);
        super::run(&mut sign, "the program could not be signed, and nothing was changed")
    })?;
    super::tell(format!(
        "{PROGRAM} is now signed {} the hardened runtime.",
        if undo { "without" } else { "with" }
    ));
    super::tell("Use that program from now on, and run `postern doctor` with it.");
    Ok(())
}

/// Copies this program into place, by a rename: a broker that is running keeps its own file.
pub(super) fn install_program(
    group: u32,
    mode: u32,
    finish: impl FnOnce(&Path) -> Result<(), Error>,
) -> Result<(), Error> {
    let directory = Path::new(PROGRAM).parent().unwrap_or(Path::new("/"));
    make_roots(directory)?;
    let source = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { this_program()? };
    let mut copy = tempfile::NamedTempFile::new_in(directory).map_err(at(directory))?;
    File::open(source)
        .and_then(|mut source| io::copy(&mut source, &mut copy))
        .map_err(at(PROGRAM))?;
    let copy = copy.into_temp_path();
    finish(&copy)?;
    let seal = |file: File| {
        // A change of owner clears the setgid bit, so the mode comes second.
        fchown(&file, Some(0), Some(group))?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()
    };
    File::open(&copy).and_then(seal).map_err(at(PROGRAM))?;
    copy.persist(PROGRAM).map_err(|error| at(PROGRAM)(error.error))
}

/// Makes a directory if it is missing, and insists that only root can change the way to it.
pub(super) fn make_roots(directory: &Path) -> Result<(), Error> {
    if !directory.exists() {
        directory.parent().map_or(Ok(()), make_roots)?;
        fs::create_dir(directory).map_err(at(directory))?;
        fs::set_permissions(directory, Permissions::from_mode(0o755)).map_err(at(directory))?;
    }
    let resolved = directory.canonicalize().map_err(at(directory))?;
    for path in directory.ancestors().chain(resolved.ancestors()) {
        let found = path.metadata().map_err(at(path))?;
        if found.uid() != 0 || found.mode() & 0o022 != 0 {
            return Err(Error::NotRoots(path.into()));
        }
    }
    Ok(())
}
