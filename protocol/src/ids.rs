//! Identifiers, hashes and validated names.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use sha2::{Digest as _, Sha256};
use std::{fmt, str::FromStr};

#[derive(Debug, thiserror::Error)]
#[error("expected {prefix}… with {digits} hexadecimal digits")]
pub struct BadId {
    prefix: &'static str,
    digits: usize,
}

/// Fixed bytes: prefixed hexadecimal for people and JSON, raw on the wire.
macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($length:literal, $prefix:literal);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub [u8; $length]);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                let mut digits = [0; 2 * $length];
                hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
                f.write_str($prefix)?;
                f.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = BadId;
            fn from_str(text: &str) -> Result<Self, BadId> {
                let mut bytes = [0; $length];
                text.strip_prefix($prefix)
                    .and_then(|digits| hex::decode_to_slice(digits, &mut bytes).ok())
                    .map(|()| Self(bytes))
                    .ok_or(BadId { prefix: $prefix, digits: 2 * $length })
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                if to.is_human_readable() { to.collect_str(self) } else { to.serialize_bytes(&self.0) }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                if from.is_human_readable() {
                    return String::deserialize(from)?.parse().map_err(Error::custom);
                }
                <&[u8]>::deserialize(from)?.try_into().map(Self).map_err(Error::custom)
            }
        }
    )*};
}

ids! {
    SessionId(6, "s_");
    OperationId(10, "op_");
    /// Short, because the owner types it.
    CardId(4, "c_");
    /// Good on one connection only.
    Nonce(16, "");
    /// One life of one executor.
    Instance(16, "");
    /// Drawn anew whenever the owner changes a credential's secret or rules.
    CredentialVersion(12, "");
    /// SHA-256.
    Digest(32, "");
    /// Ed25519.
    PublicKey(32, "");
    Signature(64, "");
}

/// Bytes from the kernel. Nothing is safe without them, so a failure ends the process.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    if getrandom::fill(&mut bytes).is_err() {
        std::process::abort();
    }
    bytes
}

impl Digest {
    pub const ZERO: Self = Self([0; 32]);

    /// The hash of `parts`, end to end.
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut hasher = Sha256::new();
        parts.iter().for_each(|part| hasher.update(part));
        Self(hasher.finalize().into())
    }

    /// The hash of a value as the wire carries it. The wire may change, so never store one.
    pub fn of_value(value: &impl Serialize) -> Self {
        let mut bytes = Vec::new();
        crate::wire::encode(value, &mut bytes);
        Self::of(&[&bytes])
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a name is 1 to 64 letters, digits, `-` or `_`, and starts with a letter or digit")]
pub struct BadName;

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(std::sync::Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = BadName;
            fn from_str(text: &str) -> Result<Self, BadName> {
                let valid = text.len() <= 64
                    && text.starts_with(|c: char| c.is_ascii_alphanumeric())
                    && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_');
                valid.then(|| Self(text.into())).ok_or(BadName)
            }
        }

        impl TryFrom<String> for $name {
            type Error = BadName;
            fn try_from(text: String) -> Result<Self, BadName> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

names! {
    CredentialName;
    /// The part after the dot in `billing.read`.
    CapabilityName;
    PresetName;
    ParameterName;
}

/// A capability as agents name it: `billing.read`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct CapabilityId {
    pub credential: CredentialName,
    pub name: CapabilityName,
}

#[derive(Debug, thiserror::Error)]
#[error("a capability is named CREDENTIAL.CAPABILITY, such as billing.read")]
pub struct BadCapabilityId;

impl FromStr for CapabilityId {
    type Err = BadCapabilityId;
    fn from_str(text: &str) -> Result<Self, BadCapabilityId> {
        text.split_once('.')
            .and_then(|(a, b)| Some(Self { credential: a.parse().ok()?, name: b.parse().ok()? }))
            .ok_or(BadCapabilityId)
    }
}

impl TryFrom<String> for CapabilityId {
    type Error = BadCapabilityId;
    fn try_from(text: String) -> Result<Self, BadCapabilityId> {
        text.parse()
    }
}

impl Serialize for CapabilityId {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl fmt::Display for CapabilityId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.credential, self.name)
    }
}
