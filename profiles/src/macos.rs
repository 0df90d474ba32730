//! macOS: Seatbelt, which denies by default.

use crate::{Grants, Role, seatbelt};
use std::io;

pub use seatbelt::sources;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot apply the Seatbelt profile: {0}; sandboxes do not nest, \
         so start Postern from a terminal or with `postern service install`"
    )]
    Seatbelt(io::Error),
}

pub fn confine(role: Role, grants: &Grants) -> Result<(), Error> {
    let parameters =
        grants.directory.as_ref().map(|directory| ("DIRECTORY", directory.as_os_str()));
    os::sandbox::enter(&seatbelt::text(role, &grants.ports), parameters.as_slice())
        .map_err(Error::Seatbelt)
}

/// Each line of defence, and whether this machine enforces it.
pub fn enforcement() -> Vec<(&'static str, bool)> {
    vec![("Seatbelt: files, network, processes and services", true)]
}
