//! What an agent asks to have done. The same value is checked, shown, hashed and sent.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt, str::FromStr};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Http(HttpRequest),
    Command(CommandRequest),
    File(FileRequest),
    Git(GitRequest),
}

impl Request {
    /// The body, standard input or file content.
    pub fn payload(&self) -> &[u8] {
        match self {
            Self::Http(HttpRequest { body: bytes, .. })
            | Self::Command(CommandRequest { stdin: bytes, .. })
            | Self::File(FileRequest { action: FileAction::Write(bytes), .. })
            | Self::Git(GitRequest { action: GitAction::Fetch(bytes), .. }) => bytes,
            Self::File(_) | Self::Git(_) => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpRequest {
    pub method: Method,
    /// The path and query, exactly as the server will see them.
    pub target: String,
    /// Names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
}

impl HttpRequest {
    pub fn new(method: Method, target: impl Into<String>) -> Self {
        Self { method, target: target.into(), headers: Vec::new(), body: Bytes::new() }
    }

    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    pub fn query(&self) -> &str {
        self.target.split_once('?').map_or("", |(_, query)| query)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(have, _)| have == name).map(|(_, value)| value.as_str())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    Get,
    Head,
    Options,
    Post,
    Put,
    Patch,
    Delete,
}

#[derive(Debug, thiserror::Error)]
#[error("the method must be GET, HEAD, OPTIONS, POST, PUT, PATCH or DELETE")]
pub struct BadMethod;

impl FromStr for Method {
    type Err = BadMethod;
    fn from_str(text: &str) -> Result<Self, BadMethod> {
        use serde::de::value::{Error, StrDeserializer};
        Self::deserialize(StrDeserializer::<Error>::new(&text.to_ascii_uppercase()))
            .map_err(|_| BadMethod)
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandRequest {
    /// A number arrives as its decimal text.
    pub args: BTreeMap<String, String>,
    pub stdin: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileRequest {
    pub action: FileAction,
    /// Relative to the capability's root.
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileAction {
    Read,
    List,
    Write(Bytes),
}

/// One stateless step of git's smart protocol. It is answered as smart HTTP would answer it,
/// whether the credential is HTTP or SSH.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitRequest {
    /// As the capability names it: `org/repo`.
    pub repository: String,
    /// Whether the client asked for protocol version 2.
    pub version_2: bool,
    pub action: GitAction,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GitAction {
    AdvertiseFetch,
    AdvertisePush,
    /// The client's wants and haves.
    Fetch(Bytes),
    /// The pack follows as the operation's input.
    Push {
        updates: Vec<RefUpdate>,
        features: Vec<String>,
        /// Those of `git push -o`.
        options: Box<[String]>,
        /// The commits at which a shallow clone's history ends.
        shallow: Box<[String]>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefUpdate {
    pub old: String,
    pub new: String,
    pub name: String,
}
