//! Each role's sandbox. The profiles are the data files beside `src/`; this crate applies them,
//! and tries to break out of them.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
pub mod probes;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;

#[cfg(target_os = "linux")]
use linux as platform;
#[cfg(target_os = "macos")]
use macos as platform;

pub use platform::{Error, enforcement, sources};

use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::PathBuf;

/// Confines this process for good. Call it before starting a thread or reading a message.
pub fn confine(role: Role, grants: &Grants) -> Result<Confined, Error> {
    platform::confine(role, grants).map(|()| Confined(()))
}

/// Proof that this process is in its sandbox. Only [`confine`] makes one.
#[derive(Debug)]
pub struct Confined(());

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Front,
    Vault,
    HttpExec,
    SshExec,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Front, Self::Vault, Self::HttpExec, Self::SshExec];

    pub fn name(self) -> &'static str {
        match self {
            Self::Front => "front",
            Self::Vault => "vault",
            Self::HttpExec => "http-exec",
            Self::SshExec => "ssh-exec",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Fills a profile's blanks. A profile without that blank gains nothing from it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grants {
    /// The front's `journal/` or the vault's `vault/`. It must exist, and its path hold no link:
    /// Seatbelt matches the path that links lead to, and refuses to follow one outside it.
    pub directory: Option<PathBuf>,
    /// Where an http-exec may connect.
    pub ports: Vec<u16>,
}
