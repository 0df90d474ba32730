//! The owner's commands that talk to the vault and the desk.

pub mod add;
pub mod cards;
pub mod credentials;
mod secrets;
pub mod sessions;
pub mod status;
pub mod vault;
