//! Between the vault and one executor. No message names a credential: the socket does.

use super::keeper::Listed;
use crate::KIB;
use crate::ids::{Digest, PublicKey};
use crate::secret::{self, Secret};
use crate::slots::Further;
use crate::wire::Message;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The vault's first message.
#[derive(Serialize, Deserialize)]
pub struct Loan {
    pub listed: Listed,
    pub owner: PublicKey,
    /// For hashes that an agent sees, so that it cannot test guesses at what it may not see.
    pub revision_key: Digest,
    pub lent: Lent,
    pub further: Further,
}

#[derive(Serialize, Deserialize)]
pub enum Lent {
    /// A token, a password or a client secret.
    Secret(#[serde(with = "secret::exposed")] Secret),
    /// OAuth's refresh grant.
    Refresh {
        #[serde(with = "secret::exposed")]
        token: Secret,
    },
    /// The public half of an SSH key, in OpenSSH's one-line form. The vault signs.
    PublicKey(String),
}

#[derive(Serialize, Deserialize)]
pub enum Ask {
    /// Sign this SSH login. `binding` is the key exchange's proof of which host is there.
    Sign { binding: Bytes, login: Bytes },
    /// The server has replaced the refresh token. The credential's version stays as it is.
    Store(#[serde(with = "secret::exposed")] Secret),
}

/// One for each [`Ask`], in order.
#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Signed(Bytes),
    /// It is on disk.
    Stored,
    Refused,
}

impl Message for Loan {
    const LIMIT: usize = 2 * crate::MIB;
    const SECRET: bool = true;
}
impl Message for Ask {
    const LIMIT: usize = 64 * KIB;
    const SECRET: bool = true;
}
impl Message for Answer {
    const LIMIT: usize = 16 * KIB;
}
