//! Small values of a credential file.

use crate::address::{Destination, literal, permitted};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr, time::Duration};
use url::Url;

/// What is wrong with a value. It never repeats the value, which could be a misplaced secret.
pub type Flaw = &'static str;

/// A length of time, such as `30s` or `5m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }
}

impl FromStr for Span {
    type Err = Flaw;
    fn from_str(text: &str) -> Result<Self, Flaw> {
        const YEAR: Duration = Duration::from_secs(366 * 86400);
        // In lower case, because humantime reads `5M` as months.
        match humantime::parse_duration(&text.trim().to_ascii_lowercase()) {
            Ok(span) if !span.is_zero() && span <= YEAR => Ok(Self(span)),
            _ => Err("a duration reads like 30s, 5m or 12h, and is above zero and at most a year"),
        }
    }
}

impl TryFrom<String> for Span {
    type Error = Flaw;
    fn try_from(text: String) -> Result<Self, Flaw> {
        text.parse()
    }
}

impl From<Span> for String {
    fn from(span: Span) -> String {
        span.to_string()
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

/// At most `count` operations in any `period`, from all sessions together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Rate {
    pub count: usize,
    pub period: Span,
}

impl TryFrom<String> for Rate {
    type Error = Flaw;
    fn try_from(text: String) -> Result<Self, Flaw> {
        text.split_once('/')
            .and_then(|(count, period)| {
                Some(Self { count: count.trim().parse().ok()?, period: period.parse().ok()? })
            })
            .filter(|rate| (1..=1_000_000).contains(&rate.count))
            .ok_or("a rate reads like 60/1m, with a count from 1 to 1000000")
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.count, self.period)
    }
}

/// A URL that a secret may be sent to: HTTPS, or HTTP on loopback.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct SafeUrl(Url);

impl SafeUrl {
    pub fn url(&self) -> &Url {
        &self.0
    }

    pub fn destination(&self) -> Destination {
        destination(&self.0, self.0.scheme() == "http")
    }
}

impl TryFrom<String> for SafeUrl {
    type Error = Flaw;
    fn try_from(text: String) -> Result<Self, Flaw> {
        let url = web_url(&text)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("a URL may not hold a user or password, because rules are not kept secret");
        }
        let loopback =
            url.domain() == Some("localhost") || literal(&url).is_some_and(|ip| ip.is_loopback());
        if url.scheme() == "http" && !loopback {
            return Err(
                "plain http:// would expose the secret, and is for loopback only; use https://",
            );
        }
        Ok(Self(url))
    }
}

/// A scheme, a host and a port.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Origin {
    url: SafeUrl,
    text: String,
}

impl Origin {
    /// With no `/` at the end.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn destination(&self) -> Destination {
        self.url.destination()
    }
}

impl TryFrom<String> for Origin {
    type Error = Flaw;
    fn try_from(text: String) -> Result<Self, Flaw> {
        let url = SafeUrl::try_from(text)?;
        if url.0.path() != "/" || url.0.query().is_some() {
            return Err("an origin has no path or query; put the path in each `allow` rule");
        }
        Ok(Self { text: url.0.origin().ascii_serialization(), url })
    }
}

/// A CONNECT proxy.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Proxy(Url);

impl Proxy {
    /// Percent-encoded. Present if the proxy wants a login.
    pub fn user(&self) -> Option<&str> {
        Some(self.0.username()).filter(|user| !user.is_empty())
    }

    pub fn url(&self) -> &Url {
        &self.0
    }

    pub fn destination(&self) -> Destination {
        destination(&self.0, false)
    }
}

impl TryFrom<String> for Proxy {
    type Error = Flaw;
    fn try_from(text: String) -> Result<Self, Flaw> {
        let url = web_url(&text)?;
        if url.password().is_some() {
            return Err("rules are not kept secret, so write http://USER@HOST:PORT, and give the \
                        password with --proxy-secret-file");
        }
        Ok(Self(url))
    }
}

fn web_url(text: &str) -> Result<Url, Flaw> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.fragment().is_none())
        .ok_or("expected a URL such as https://api.example.com")?;
    if literal(&url).is_some_and(|ip| !permitted(ip)) {
        return Err("a credential is never sent to a link-local or metadata address");
    }
    Ok(url)
}

fn destination(url: &Url, loopback_only: bool) -> Destination {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    Destination { host, port: url.port_or_known_default().unwrap_or_default(), loopback_only }
}
