//! The home's lock and its two sockets.

use crate::Error;
use nix::sys::stat::{Mode, umask};
use nix::unistd::getuid;
use os::home::{Home, Socket};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Fields drop in order, so the sockets are removed under the lock.
pub struct Endpoint {
    agent: Bound,
    owner: Bound,
    _lock: File,
}

struct Bound {
    listener: UnixListener,
    path: PathBuf,
    inode: (u64, u64),
}

pub struct Listener(tokio::net::UnixListener);

impl Endpoint {
    pub fn claim(home: &Home) -> Result<Self, Error> {
        let Some(_lock) = home.lock().map_err(at(&home.lock_file()))? else {
            let pid = home.lock_holder()?.unwrap_or_default();
            return Err(Error::AlreadyRunning { home: home.path().into(), pid });
        };
        let owner = Bound::new(home.socket(Socket::Owner))?;
        Ok(Self { agent: Bound::new(home.socket(Socket::Agent))?, owner, _lock })
    }

    pub fn listener(&self, socket: Socket) -> io::Result<Listener> {
        let bound = if socket == Socket::Agent { &self.agent } else { &self.owner };
        bound.listener.set_nonblocking(true)?;
        bound.listener.try_clone()?.try_into().map(Listener)
    }
}

impl Bound {
    fn new(path: PathBuf) -> Result<Self, Error> {
        if let Ok(found) = path.symlink_metadata() {
            let refused = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
            if !(found.file_type().is_socket() && UnixStream::connect(&path).is_err_and(refused)) {
                return Err(Error::Occupied(path));
            }
            fs::remove_file(&path).map_err(at(&path))?;
        }
        // It is 0600 from its first moment. No thread has started that this could affect.
        let usual = umask(Mode::S_IXUSR | Mode::S_IRWXG | Mode::S_IRWXO);
        let listener = UnixListener::bind(&path);
        umask(usual);
        let listener = listener.map_err(at(&path))?;
        Ok(Self { listener, inode: inode(&path).map_err(at(&path))?, path })
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        if inode(&self.path).is_ok_and(|inode| inode == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Listener {
    /// The next connection from this user. Safe to cancel.
    pub async fn accept(&self) -> UnixStream {
        loop {
            match self.0.accept().await.and_then(|(stream, _)| stream.into_std()) {
                Ok(stream) if is_from_our_user(&stream) => {
                    os::descriptors::widen(stream.as_fd());
                    return stream;
                }
                Ok(_) => {}
                // Out of descriptors. Callers wait in the backlog until some are free.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

fn is_from_our_user(stream: &UnixStream) -> bool {
    os::peer::of(stream.as_fd()).is_ok_and(|peer| peer.uid == getuid().as_raw())
}

fn inode(path: &Path) -> io::Result<(u64, u64)> {
    path.symlink_metadata().map(|found| (found.dev(), found.ino()))
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    |source| Error::Endpoint { path: path.into(), source }
}
