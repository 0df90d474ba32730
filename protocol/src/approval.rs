//! What the owner approves, and the signature that proves it.

use crate::clock::Moment;
use crate::ids::{CapabilityId, CredentialVersion, Digest, Instance, OperationId, Signature};
use crate::keys::{Signer, Statement};
use crate::outcome::Revision;
use crate::request::Request;
use crate::rules::Effect;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// All that an approved operation will do. A card shows all of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intent {
    pub operation: OperationId,
    pub capability: CapabilityId,
    pub version: CredentialVersion,
    pub request: Request,
    /// [`crate::rules::Cleared::lines`]. The executor works them out again from its own rules, so
    /// the front cannot show one destination or command and have another used.
    pub lines: Vec<String>,
    pub effect: Effect,
    pub revision: Option<Revision>,
    /// The object as the executor read it, for the diff.
    pub current: Option<Bytes>,
    /// The executor's proof that it read `revision` and `current` for this request.
    pub seal: Digest,
    /// Only this executor will accept the approval, and it remembers what it has spent.
    pub instance: Instance,
}

impl Intent {
    pub fn hash(&self) -> Digest {
        Digest::of_value(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    pub terms: Terms,
    pub signature: Signature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub intent: Digest,
    pub expires: Moment,
}

impl Statement for Terms {
    const DOMAIN: &'static str = "postern approval";
    fn digest(&self) -> Digest {
        Digest::of_value(self)
    }
}

impl Approval {
    /// `intent` must be the value that the owner was shown.
    pub fn sign(intent: &Intent, expires: Moment, owner: &Signer) -> Self {
        let terms = Terms { intent: intent.hash(), expires };
        Self { terms, signature: owner.sign(&terms) }
    }
}
