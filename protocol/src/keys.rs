//! Signatures. Each kind of statement has its own domain, so none can pass for another.

use crate::ids::{Digest, PublicKey, Signature};
use crate::secret::Secret;
use ed25519_dalek::{Signer as _, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};

pub trait Statement {
    const DOMAIN: &'static str;
    fn digest(&self) -> Digest;

    fn signed_bytes(&self) -> Vec<u8> {
        [Self::DOMAIN.as_bytes(), &[0], &self.digest().0].concat()
    }
}

pub struct Signer(SigningKey);

impl Signer {
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(seed))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    pub fn sign(&self, statement: &impl Statement) -> Signature {
        Signature(self.0.sign(&statement.signed_bytes()).to_bytes())
    }
}

impl PublicKey {
    pub fn signed(&self, statement: &impl Statement, signature: &Signature) -> bool {
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        VerifyingKey::from_bytes(&self.0)
            .is_ok_and(|key| key.verify_strict(&statement.signed_bytes(), &signature).is_ok())
    }
}

/// What the passphrase yields, in the owner's process. Only the opening key ever leaves it.
pub struct OwnerKeys {
    pub opening: Secret,
    pub signer: Signer,
}

impl OwnerKeys {
    pub fn from_derived(halves: &[[u8; 32]; 2]) -> Self {
        Self { opening: Secret::new(&halves[0]), signer: Signer::from_seed(&halves[1]) }
    }
}

/// The vault's word that line `seq` of the journal had this chain value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub seq: u64,
    pub chain: Digest,
    pub key: PublicKey,
    pub signature: Signature,
}

/// A line of the journal, and through the chain all lines before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub seq: u64,
    pub chain: Digest,
}

impl Position {
    /// Before the first line. A new vault remembers this.
    pub const START: Self = Self { seq: 0, chain: Digest::ZERO };
}

impl Default for Position {
    fn default() -> Self {
        Self::START
    }
}

impl Statement for Position {
    const DOMAIN: &'static str = "postern checkpoint 1";
    fn digest(&self) -> Digest {
        Digest::of(&[&self.seq.to_be_bytes(), &self.chain.0])
    }
}

impl Checkpoint {
    pub fn sign(position: Position, signer: &Signer) -> Self {
        let Position { seq, chain } = position;
        Self { seq, chain, key: signer.public(), signature: signer.sign(&position) }
    }

    pub fn position(&self) -> Position {
        Position { seq: self.seq, chain: self.chain }
    }

    pub fn is_by(&self, key: &PublicKey) -> bool {
        self.key == *key && key.signed(&self.position(), &self.signature)
    }
}
