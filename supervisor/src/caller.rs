//! Who has connected, according to the operating system. Everything here blocks.

use nix::unistd::{AccessFlags, Pid, access, getuid};
use os::pinned::{Pinned, Program, Signing};
use protocol::caller::{CodeSignature, Executable, OnDisk, Process};
use protocol::ids::Digest;
use protocol::{KIB, MIB, lock};
use sha2::{Digest as _, Sha256};
use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Mutex;

/// A caller chooses its own size, and must not keep us hashing.
const LARGEST_HASHED: u64 = 2048 * MIB as u64;
const HASHES_KEPT: usize = 64;

pub struct Identified {
    pub shim: Held,
    pub agent: Held,
    /// Of the shim, nearest first.
    pub ancestors: Vec<u32>,
}

pub struct Held {
    pub pinned: Pinned,
    pub facts: Process,
    /// Kept open, so that what is hashed later is what was described.
    program: Option<File>,
}

pub fn identify(socket: &UnixStream) -> io::Result<Identified> {
    let shim = Pinned::peer(socket.as_fd())?;
    let ancestors = os::process::ancestors(shim.pid()).collect();
    let mut agent = shim.parent()?;
    // A run may outlive its parent, and must not then go by the name of whoever adopted it.
    let pid = |process: &Pinned| Pid::from_raw(process.pid().cast_signed());
    if os::parent::has_adopted(pid(&agent), pid(&shim)) {
        agent = Pinned::peer(socket.as_fd())?;
    }
    Ok(Identified { shim: Held { program: None, ..hold(shim) }, agent: hold(agent), ancestors })
}

fn hold(pinned: Pinned) -> Held {
    let program = pinned.program().ok();
    let facts = Process { pid: pinned.pid(), executable: program.as_ref().and_then(describe) };
    Held { pinned, facts, program: program.map(|program| program.file) }
}

fn describe(Program { path, file }: &Program) -> Option<Executable> {
    let running = file.metadata().ok().filter(Metadata::is_file)?;
    let on_disk = match path.symlink_metadata() {
        Ok(there) if (there.dev(), there.ino()) == (running.dev(), running.ino()) => OnDisk::Same,
        Ok(_) => OnDisk::Replaced,
        Err(_) => OnDisk::Deleted,
    };
    Some(Executable {
        path: path.to_string_lossy().into(),
        owner: running.uid(),
        user_writable: running.uid() == getuid().as_raw() || path.ancestors().any(user_can_change),
        on_disk,
        sha256: None,
        signature: None,
    })
}

/// An owner can grant what the mode withholds. In a sticky directory, only owners replace entries.
fn user_can_change(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| {
        let sticky = found.is_dir() && found.mode() & 0o1000 != 0;
        found.uid() == getuid().as_raw() || !sticky && access(path, AccessFlags::W_OK).is_ok()
    })
}

impl Held {
    /// The facts that are too slow to gather for every caller.
    pub fn inspect(&self) -> (Option<Digest>, Option<CodeSignature>) {
        let signature = self.pinned.signing().map(|signing| match signing {
            Signing::Unsigned => CodeSignature::Unsigned,
            Signing::Invalid => CodeSignature::Invalid,
            Signing::Signed { identifier, authority: None, .. } => {
                CodeSignature::AdHoc { identifier }
            }
            Signing::Signed { identifier, authority: Some(authority), team, requirement } => {
                CodeSignature::Signed { identifier, authority, team, requirement }
            }
        });
        (self.program.as_ref().and_then(remembered_hash), signature)
    }
}

/// Agents are hundreds of megabytes, and come back often. No user can set a file's change time.
fn remembered_hash(file: &File) -> Option<Digest> {
    type Version = ((u64, u64), (i64, i64), u64);
    static HASHES: Mutex<BTreeMap<Version, Digest>> = Mutex::new(BTreeMap::new());
    let found = file.metadata().ok().filter(|it| it.is_file() && it.len() <= LARGEST_HASHED)?;
    let version = ((found.dev(), found.ino()), (found.ctime(), found.ctime_nsec()), found.len());
    if let Some(hash) = lock(&HASHES).get(&version) {
        return Some(*hash);
    }
    let hash = hash(file, found.len()).ok()?;
    let mut hashes = lock(&HASHES);
    if hashes.len() == HASHES_KEPT {
        hashes.clear();
    }
    hashes.insert(version, hash);
    Some(hash)
}

fn hash(file: &File, length: u64) -> io::Result<Digest> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 128 * KIB]);
    for offset in (0..length).step_by(buffer.len()) {
        buffer.truncate((length - offset) as usize);
        file.read_exact_at(&mut buffer, offset)?;
        hasher.update(&buffer);
    }
    Ok(Digest(hasher.finalize().into()))
}
