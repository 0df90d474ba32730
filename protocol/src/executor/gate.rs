//! An executor's own check of what the front sends it. It believes only the vault and the owner.

use crate::approval::{Approval, Intent};
use crate::clock::Moment;
use crate::ids::{CapabilityName, Digest, Instance, OperationId, PublicKey, random};
use crate::messages::job::{Prepared, Snapshot};
use crate::messages::keeper::Listed;
use crate::refusal::{Code, Refusal};
use crate::request::Request;
use crate::rules::Cleared;
use std::collections::HashMap;
use std::sync::Mutex;

pub struct Gate {
    listed: Listed,
    owner: PublicKey,
    instance: Instance,
    sealing_key: Digest,
    /// Each is kept until no approval that was signed before it was spent can be live.
    spent: Mutex<HashMap<OperationId, Moment>>,
}

impl Gate {
    pub fn new(listed: Listed, owner: PublicKey) -> Self {
        Self {
            listed,
            owner,
            instance: Instance(random()),
            sealing_key: Digest(random()),
            spent: Mutex::default(),
        }
    }

    /// Vouches for what was read, so that the front cannot put another diff or revision on the card.
    pub fn prepared(
        &self,
        name: &CapabilityName,
        request: &Request,
        snapshot: Snapshot,
    ) -> Prepared {
        Prepared { instance: self.instance, seal: self.seal(name, request, &snapshot), snapshot }
    }

    /// No encoded value is the start of another, so a keyed hash is a sound MAC.
    fn seal(&self, name: &CapabilityName, request: &Request, snapshot: &Snapshot) -> Digest {
        Digest::of_value(&(self.sealing_key, name, request, snapshot))
    }

    pub(super) fn clear<'a>(
        &'a self,
        name: &CapabilityName,
        request: &'a Request,
    ) -> Result<Cleared<'a>, Refusal> {
        self.listed.credential.clear(name, request)
    }

    /// Clears a request that comes without an approval.
    pub fn read<'a>(
        &'a self,
        name: &CapabilityName,
        request: &'a Request,
    ) -> Result<Cleared<'a>, Refusal> {
        let cleared = self.clear(name, request)?;
        if cleared.needs_approval() {
            return Err(unapproved("needs the owner's approval"));
        }
        Ok(cleared)
    }

    /// Clears an approved request, once.
    pub fn spend<'a>(
        &'a self,
        intent: &'a Intent,
        approval: &Approval,
        now: Moment,
    ) -> Result<Cleared<'a>, Refusal> {
        let Approval { terms, signature } = approval;
        if terms.intent != intent.hash() || !self.owner.signed(terms, signature) {
            return Err(unapproved("does not carry the owner's signature"));
        }
        if (intent.instance, intent.version) != (self.instance, self.listed.version)
            || intent.capability.credential != self.listed.credential.name
        {
            return Err(unapproved("was approved for another executor or credential"));
        }
        let cleared = self.clear(&intent.capability.name, &intent.request)?;
        let longest = now + cleared.capability().approval_ttl;
        let snapshot =
            Snapshot { revision: intent.revision.clone(), current: intent.current.clone() };
        if cleared.lines() != intent.lines
            || cleared.capability().effect != intent.effect
            || self.seal(&intent.capability.name, &intent.request, &snapshot) != intent.seal
            || terms.expires > longest
        {
            return Err(unapproved("is not what its card showed"));
        }
        if now >= terms.expires {
            return Err(expired());
        }
        let mut spent = crate::lock(&self.spent);
        spent.retain(|_, until| now <= *until);
        if spent.insert(intent.operation, longest).is_some() {
            return Err(unapproved("has been executed already"));
        }
        Ok(cleared)
    }
}

pub(super) fn expired() -> Refusal {
    Code::Expired.because("The approval expired, so nothing was sent. Make the request again.")
}

fn unapproved(flaw: &str) -> Refusal {
    Code::NotAllowed
        .because(format!("This request {flaw}, so it was not sent. Make the request again."))
}
