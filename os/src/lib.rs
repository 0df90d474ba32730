//! Thin wrappers around the operating system, and the only `unsafe` in Postern.

pub mod clock;
pub mod command;
pub mod descriptors;
pub mod dialog;
pub mod home;
pub mod keychain;
pub mod memory;
pub mod parent;
pub mod peer;
pub mod pinned;
pub mod probe;
pub mod process;
pub mod storage;
pub mod syslog;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
mod system;

pub use system::{hardened, sandbox, screen};
