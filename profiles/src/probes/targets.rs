//! What the probes aim at: files, loopback sockets and a process, all made for the purpose.

use crate::{Grants, Role};
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Targets {
    pub(super) home: PathBuf,
    pub(super) granted_port: u16,
    pub(super) other_port: u16,
    pub(super) udp_port: u16,
    pub(super) sibling: i32,
}

impl Targets {
    /// Fills the empty directory `home`. The sockets listen for as long as their descriptors live.
    pub fn create(home: &Path, sibling: u32) -> io::Result<(Self, Vec<OwnedFd>)> {
        // On macOS /tmp and /var are links.
        let home = &home.canonicalize()?;
        for directory in ["vault", "journal"].map(|name| home.join(name)) {
            fs::create_dir(&directory)?;
            fs::write(directory.join("file"), "a target")?;
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o000)
                .open(directory.join("shut"))?;
        }
        fs::write(home.join("file"), "a target")?;
        let any = (Ipv4Addr::LOCALHOST, 0);
        let (granted, other) = (TcpListener::bind(any)?, TcpListener::bind(any)?);
        let (udp, unix) = (UdpSocket::bind(any)?, UnixListener::bind(home.join("socket"))?);
        let targets = Self {
            home: home.into(),
            granted_port: granted.local_addr()?.port(),
            other_port: other.local_addr()?.port(),
            udp_port: udp.local_addr()?.port(),
            sibling: sibling.cast_signed(),
        };
        Ok((targets, vec![granted.into(), other.into(), udp.into(), unix.into()]))
    }

    /// What the supervisor would grant.
    pub(super) fn grants(&self, role: Role) -> Grants {
        match role {
            Role::Front => Grants { directory: Some(self.path("journal")), ports: Vec::new() },
            Role::Vault => Grants { directory: Some(self.path("vault")), ports: Vec::new() },
            Role::HttpExec => Grants { directory: None, ports: vec![self.granted_port] },
            Role::SshExec => Grants::default(),
        }
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.home.join(name)
    }

    /// A name in `directory` that no other probe uses.
    pub(super) fn unused(&self, directory: &str) -> PathBuf {
        self.path(directory).join(std::process::id().to_string())
    }

    /// An empty file that a probe may spoil.
    pub(super) fn spare(&self, directory: &str) -> io::Result<PathBuf> {
        let path = self.unused(directory);
        File::create(&path).map(|_| path)
    }
}
