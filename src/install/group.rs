//! The hardened install on Linux: the group, and the move of a home behind it and back.
//!
//! This runs as root, on paths that the user's other processes control. So the plain home is
//! touched only through a [`Side`], and the old files go only once the new are synced.

use super::harden::{install_program, make_roots};
use super::side::{Side, sync};
use super::{Error as Failure, at, run, tell};
use crate::files::unless_missing;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{Gid, Group, Uid, User};
use os::hardened::{HOMES, PROGRAM};
use os::home::Home;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

const GROUP: &str = "_postern";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the group {GROUP} has members, who could read every vault; take them out of it")]
    Members,
    #[error("{PROGRAM} would lie on a file system mounted nosuid; mount it without that option")]
    NoSetgid,
    #[error("{0:?} already holds files, and nothing was changed; move it away and try again")]
    NotEmpty(PathBuf),
    #[error("this account has no hardened home, so there is nothing to undo")]
    NotHardened,
    #[error(
        "{0:?} is not a file of Postern's, so nothing was moved; name the right home with --home, \
         or move that file away"
    )]
    NotOurs(PathBuf),
    #[error(
        "{0:?} holds a vault that your other programs can read, and the hardened home has another. \
         Both were kept; move the first away, or delete it if you no longer need it"
    )]
    TwoVaults(PathBuf),
}

pub fn harden(user: &User, plain: &Home) -> Result<(), Failure> {
    let directory = Path::new(PROGRAM).parent().unwrap_or(Path::new("/"));
    [directory, Path::new(HOMES)].into_iter().try_for_each(make_roots)?;
    if statvfs(directory)?.flags().contains(FsFlags::ST_NOSUID) {
        return Err(Error::NoSetgid.into());
    }
    let group = make_group(user)?;
    let install = || install_program(group.as_raw(), 0o2755, |_| Ok(()));
    let (home, staging) = places(user);
    let (old, hardened) = (Side::plain(user, plain), Side::hardened(user, group, &home)?);
    if home.exists() && (hardened.has_vault()? || !old.has_vault()?) {
        install()?;
        tell(format!(
            "Upgraded {PROGRAM}. A broker that is running keeps the old one until it restarts."
        ));
        return if old.has_vault()? { finish_move(&old, &hardened) } else { Ok(()) };
    }
    let files = old.own_files()?;
    let _lock = old.claim()?;
    if home.exists() {
        let _lock = hardened.claim()?;
        if let Some(kept) = hardened.save_journal(&old)? {
            tell(format!("The hardened home had no vault. Its journal is kept in {kept:?}."));
        }
        discard(&home, &staging)?;
    }
    make_skeleton(&staging, user.uid, group).map_err(at(&staging))?;
    old.copy(&files, &Side::hardened(user, group, &staging)?)
        .and_then(|()| install())
        .inspect_err(|_| drop(fs::remove_dir_all(&staging)))?;
    fs::rename(&staging, &home).and_then(|()| sync(Path::new(HOMES))).map_err(at(&home))?;
    old.remove(&files)?;
    tell(format!("Installed {PROGRAM}, and moved the home to {home:?}."));
    tell("Use that program from now on, without --home or POSTERN_HOME.");
    Ok(())
}

/// A move that was cut short leaves files behind. They go only if the hardened home has each byte.
fn finish_move(old: &Side, hardened: &Side) -> Result<(), Failure> {
    let files = old.own_files()?;
    let _lock = old.claim()?;
    for file in &files {
        let left = old.read(file)?;
        if !hardened.read(file).is_ok_and(|moved| moved.starts_with(&left)) {
            return Err(Error::TwoVaults(old.path().into()).into());
        }
    }
    old.remove(&files)?;
    tell(format!("Removed the copy that an earlier move had left in {:?}.", old.path()));
    Ok(())
}

pub fn undo(user: &User, plain: &Home) -> Result<(), Failure> {
    let (home, staging) = places(user);
    let group = Group::from_name(GROUP)?.filter(|_| home.exists()).ok_or(Error::NotHardened)?.gid;
    let (new, hardened) = (Side::plain(user, plain), Side::hardened(user, group, &home)?);
    let _locks = (hardened.claim()?, new.claim()?);
    hardened.copy_out(&new)?;
    discard(&home, &staging)?;
    tell(format!("Moved the home back to {:?}.", plain.path()));
    if fs::remove_dir(HOMES).is_err() {
        tell(format!("Other accounts still use {PROGRAM}, so use a copy of it of your own."));
        return Ok(());
    }
    install_program(0, 0o755, |_| Ok(()))?;
    run(&mut admin("groupdel"), "the group is no longer used, and can be left")
}

/// Renamed first, so that a home is never seen half removed.
fn discard(home: &Path, staging: &Path) -> Result<(), Failure> {
    unless_missing(fs::remove_dir_all(staging))
        .and_then(|_| fs::rename(home, staging))
        .and_then(|()| fs::remove_dir_all(staging))
        .map_err(at(home))
}

fn places(user: &User) -> (PathBuf, PathBuf) {
    let homes = Path::new(HOMES);
    (homes.join(user.uid.to_string()), homes.join(format!(".{}", user.uid)))
}

fn admin(tool: &str) -> Command {
    let mut command = Command::new(tool);
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").arg(GROUP);
    command
}

fn make_group(user: &User) -> Result<Gid, Failure> {
    if Group::from_name(GROUP)?.is_none() {
        run(admin("groupadd").arg("--system"), "make that group yourself, with no members")?;
    }
    let group = Group::from_name(GROUP)?.ok_or(nix::Error::ENOENT)?;
    if group.mem.is_empty() && group.gid != user.gid {
        Ok(group.gid)
    } else {
        Err(Error::Members.into())
    }
}

/// The layout that `os::home` describes.
fn make_skeleton(home: &Path, user: Uid, group: Gid) -> io::Result<()> {
    unless_missing(fs::remove_dir_all(home))?;
    let (root, user) = (0, user.as_raw());
    let layout = [
        ("", root, 0o755),
        ("run", root, 0o1775),
        ("private", root, 0o750),
        ("private/vault", user, 0o700),
        ("private/journal", user, 0o700),
    ];
    for (name, owner, mode) in layout {
        let path = home.join(name);
        DirBuilder::new().mode(0o700).create(&path)?;
        chown(&path, Some(owner), Some(group.as_raw()))?;
        fs::set_permissions(&path, Permissions::from_mode(mode))?;
    }
    layout.into_iter().try_for_each(|(name, ..)| sync(&home.join(name)))
}
