//! Where an HTTP credential's secret goes, and how it is presented there.

use super::headers::{self, HeaderPattern};
use super::http::Http;
use super::paths::{Path, PathStyle};
use super::values::{Flaw, Origin, SafeUrl};
use crate::address::Destination;
use serde::Deserialize;
use std::collections::BTreeMap;

/// What the executor itself puts in a request for a token.
const OWN_PARAMS: [&str; 5] =
    ["client_id", "client_secret", "grant_type", "refresh_token", "scope"];

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Auth {
    Bearer {},
    /// Without `user`, the secret is the user and the password is empty.
    Basic {
        user: Option<String>,
    },
    Header {
        name: HeaderPattern,
        format: Option<String>,
    },
    Query {
        name: String,
    },
    /// `format` stands before every path, which the rules name without it.
    Path {
        format: String,
    },
    Oauth2 {
        token_url: SafeUrl,
        client_id: String,
        #[serde(default)]
        scopes: Vec<String>,
        #[serde(default)]
        grant: OauthGrant,
        #[serde(default)]
        client_auth: ClientAuth,
        /// More of the token request's form, such as `audience`.
        #[serde(default)]
        params: BTreeMap<String, String>,
    },
    AwsSigv4 {
        access_key_id: String,
        region: String,
        service: String,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OauthGrant {
    #[default]
    ClientCredentials,
    RefreshToken,
}

/// How an OAuth client's secret goes to the token endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    #[default]
    Basic,
    Body,
}

/// Where one capability takes the secret, and how it presents it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub origin: Origin,
    pub auth: Auth,
}

impl Auth {
    /// The header that carries the secret.
    pub fn header(&self) -> Option<&str> {
        match self {
            Self::Header { name, .. } => Some(name.as_str()),
            Self::Query { .. } | Self::Path { .. } => None,
            _ => Some("authorization"),
        }
    }
}

impl Endpoint {
    pub(super) fn new(
        http: &Http,
        origin: Option<Origin>,
        auth: Option<Auth>,
    ) -> Result<Self, Flaw> {
        let origin = origin.unwrap_or_else(|| http.origin.clone());
        let endpoint = Self { origin, auth: auth.unwrap_or_else(|| http.auth.clone()) };
        let oauth = |auth: &Auth| matches!(auth, Auth::Oauth2 { .. });
        match &endpoint.auth {
            auth if (oauth(auth) || oauth(&http.auth)) && *auth != http.auth => {
                Err("oauth2 is set once, in [http], for all capabilities")
            }
            Auth::Header { format: Some(format), .. }
                if !format.contains("{secret}") || !headers::valid_value(format) =>
            {
                Err("`auth.format` is one line that holds {secret}")
            }
            Auth::Header { name, .. }
                if headers::never_sent(name.as_str())
                    && !matches!(name.as_str(), "authorization" | "cookie") =>
            {
                Err("the secret cannot go in a header that routes or frames a request")
            }
            Auth::Query { name } if name.is_empty() => Err("`auth.name` cannot be empty"),
            Auth::Path { format } if !is_secret_path(format) => Err(
                "`auth.format` is the start of a path that holds {secret}, such as \"/bot{secret}\"",
            ),
            Auth::Oauth2 { params, .. }
                if OWN_PARAMS.iter().any(|own| params.contains_key(*own)) =>
            {
                Err(
                    "`auth.params` cannot hold client_id, client_secret, grant_type, refresh_token or scope",
                )
            }
            Auth::Basic { user: Some(user) } if user.contains(':') => {
                Err("`auth.user` cannot hold a colon")
            }
            _ if http.proxy.is_some() && endpoint.destinations().any(|to| to.loopback_only) => {
                Err("a proxy would see the secret in plain http://; use https://")
            }
            _ => Ok(endpoint),
        }
    }

    pub(super) fn destinations(&self) -> impl Iterator<Item = Destination> {
        let tokens = match &self.auth {
            Auth::Oauth2 { token_url, .. } => Some(token_url.destination()),
            _ => None,
        };
        [self.origin.destination()].into_iter().chain(tokens)
    }
}

fn is_secret_path(format: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~:@".contains(&byte);
    let filled = format.replacen("{secret}", "x", 1);
    filled != format
        && filled.bytes().all(plain)
        && !filled.ends_with('/')
        && Path::parse(&filled, PathStyle::Unknown).is_ok()
}
