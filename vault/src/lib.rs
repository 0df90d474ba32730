//! vault. Holds: every secret with its rules, and the key that signs checkpoints.
//! Hears from: the supervisor, the front, executors, and any process of the user on `owner.sock`.
//! Parses: its own files; rules, once the owner's signature is checked; SSH logins.
//! If taken over: every secret.

mod contents;
mod edit;
mod file;
mod front;
mod loans;
mod notes;
mod owners;
mod ssh;
mod state;
#[cfg(test)]
mod tests;

pub use file::vacant;
pub use notes::remembered;

use contents::Contents;
use profiles::Confined;
use protocol::keys::Position;
use protocol::messages::control::ToVault;
use protocol::messages::owner::{Access, Refused};
use protocol::wire::{self, WireError};
use state::Vault;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use tokio::task::spawn_local;

/// Serves, locked at first, until the supervisor hangs up. Needs a `LocalSet`.
pub async fn serve(_: Confined, control: UnixStream, directory: PathBuf) -> Result<(), WireError> {
    obey(control, directory).await
}

async fn obey(control: UnixStream, directory: PathBuf) -> Result<(), WireError> {
    let (mut orders, supervisor) = wire::split(control)?;
    let vault = Rc::new(Vault::new(directory, supervisor));
    let mut visitors = owners::Visitors::default();
    spawn_local(vault.clone().lock_when_due());
    loop {
        let order = match orders.next().await {
            Err(WireError::Closed) => return Ok(()),
            order => order?,
        };
        match (order, orders.socket()) {
            // That peer finds its connection closed. Exiting would lock the vault.
            (ToVault::Owner | ToVault::Executor { .. }, Err(WireError::NoDescriptors)) => {}
            (ToVault::Owner, socket) => visitors.admit(&vault, socket?),
            (ToVault::Front, socket) => front::link(&vault, socket?)?,
            (ToVault::Executor { credential, version }, socket) => {
                spawn_local(loans::serve(vault.clone(), socket?, credential, version));
            }
        }
    }
}

/// Makes an empty vault. The caller is the vault's process, or holds the home's lock.
pub fn create(directory: &Path, access: &Access) -> Result<(), Refused> {
    vacant(directory)?;
    let contents = Contents::new(access.owner);
    let bytes = file::Key::new(access)?.seal(contents.to_json()?)?;
    // The vault file comes last, so that a crash before it leaves `init` free to start again.
    let mut notes =
        notes::Notes::anew(directory, contents.journal_signer()).map_err(file::unwritable)?;
    notes.note(Position::START).map_err(file::unwritable)?;
    file::write(directory, &bytes)
}
