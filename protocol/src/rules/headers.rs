//! Which headers may pass, in each direction.

use super::paths::glob;
use super::values::Flaw;
use serde::Deserialize;

const REQUEST: [&str; 11] = [
    "accept",
    "accept-charset",
    "accept-language",
    "content-encoding",
    "content-type",
    "idempotency-key",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "if-range",
    "if-unmodified-since",
];

/// What belongs to the hop between a client and the run, or only describes the client.
const IDLE: [&str; 32] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "b3",
    "baggage",
    "sentry-trace",
    "traceparent",
    "tracestate",
    "x-amzn-trace-id",
    "x-b3-*",
    "x-cloud-trace-context",
    "x-datadog-parent-id",
    "x-datadog-sampling-priority",
    "x-datadog-tags",
    "x-datadog-trace-id",
    "amz-sdk-*",
    "sec-ch-ua*",
    "sec-fetch-*",
    "user-agent",
    "x-amz-user-agent",
    "x-goog-api-client",
    "x-stainless-*",
    "x-stripe-client-telemetry",
    "x-stripe-client-user-agent",
    "x-user-agent",
];

/// These would move the request, frame it otherwise or hide its body.
const NEVER_IN: [&str; 17] = [
    "accept-encoding",
    "authorization",
    "connection",
    "content-length",
    "cookie",
    "expect",
    "forwarded",
    "host",
    "keep-alive",
    "proxy-*",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-forwarded-*",
    "x-original-*",
    "x-rewrite-url",
];

const RESPONSE: [&str; 13] = [
    "*rate-limit*",
    "*ratelimit*",
    "*request-id",
    "*requestid",
    "accept-ranges",
    "cf-ray",
    "content-range",
    "content-type",
    "etag",
    "last-modified",
    "link",
    "location",
    "retry-after",
];

const NEVER_OUT: [&str; 10] = [
    "*authorization",
    "*cookie*",
    "connection",
    "content-encoding",
    "content-length",
    "keep-alive",
    "postern-*",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// A header's name in lower case, in which `*` is any run of characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct HeaderPattern(String);

impl HeaderPattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for HeaderPattern {
    type Error = Flaw;
    fn try_from(text: String) -> Result<Self, Flaw> {
        let name = http::HeaderName::try_from(text).map_err(|_| "not a valid header name")?;
        Ok(Self(name.as_str().into()))
    }
}

pub(super) fn never_sent(name: &str) -> bool {
    is_among(&NEVER_IN, name) || overrides_method(name)
}

fn overrides_method(name: &str) -> bool {
    is_among(&["*method-override*", "x-http-method"], name)
}

/// Whether a request says the same without this header. `dropped` are the owner's word for that.
pub(super) fn means_nothing(name: &str, value: &str, dropped: &[HeaderPattern]) -> bool {
    let dropped = dropped.iter().any(|pattern| glob(&pattern.0, name));
    IDLE.iter().any(|pattern| glob(pattern, name))
        || matches!((name, value), ("upgrade", "h2c") | ("cookie", ""))
        || (dropped && !overrides_method(name))
}

fn is_among(patterns: &[&str], name: &str) -> bool {
    // Gateways in the manner of CGI read `_` as `-`.
    let name = name.replace('_', "-");
    patterns.iter().any(|pattern| glob(pattern, &name))
}

pub(super) fn may_enter(name: &str, extra: &[HeaderPattern]) -> bool {
    // A range costs further requests, to check its edges, so a pattern does not cover it.
    let named =
        |pattern: &HeaderPattern| pattern.0 == name || (name != "range" && glob(&pattern.0, name));
    // A gateway could take `content_encoding` for the coding, which the rules did not undo.
    let barred = || never_sent(name) || is_among(&["content-encoding"], name);
    REQUEST.contains(&name) || (extra.iter().any(named) && !barred())
}

/// `name` is in lower case.
pub fn may_leave(name: &str, extra: &[HeaderPattern]) -> bool {
    let mut allowed = RESPONSE.into_iter().chain(extra.iter().map(HeaderPattern::as_str));
    allowed.any(|pattern| glob(pattern, name))
        && !NEVER_OUT.iter().any(|pattern| glob(pattern, name))
}

pub(super) fn valid_value(value: &str) -> bool {
    !value.contains(|c: char| c.is_control() && c != '\t')
}

/// Whether the media type `sealed` is a kind of `plain`, which is a client's default.
pub(super) fn refines(sealed: &str, plain: &str) -> bool {
    let media = sealed.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    match plain {
        "*/*" => true,
        "application/json" => media.contains("json"),
        "application/x-www-form-urlencoded" => media == plain,
        _ => false,
    }
}
