//! The rules of an HTTP credential.

pub use super::auth::{Auth, ClientAuth, Endpoint, OauthGrant};

use super::aliases::Alias;
use super::conditions::Condition;
use super::fields::{Fields, Member};
use super::headers::{self, HeaderPattern};
use super::parameters::{self, ParameterPattern};
use super::paths::{Path, PathRule, PathStyle, glob};
use super::values::{Flaw, Origin, Proxy};
use crate::KIB;
use crate::refusal::{Code, Refusal};
use crate::request::HttpRequest;
use crate::text::{clip, quoted};
use bytes::Bytes;
use serde::Deserialize;
use std::collections::BTreeMap;
use url::{Position, Url};

const TARGET_LIMIT: usize = 8 * KIB;
const HEADERS_LIMIT: usize = 64 * KIB;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Http {
    pub origin: Origin,
    pub auth: Auth,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// `postern add` reads it into `ca`. The broker seals no rules that still have it.
    pub ca_file: Option<String>,
    /// PEM certificates, trusted in place of the system's.
    pub ca: Option<String>,
    pub proxy: Option<Proxy>,
    #[serde(default)]
    encoded_slashes: bool,
    #[serde(default)]
    literal_paths: bool,
    #[serde(default)]
    pub aliases: Vec<Alias>,
}

#[derive(Debug)]
pub struct HttpScope {
    pub endpoint: Endpoint,
    pub allow: Vec<PathRule>,
    pub deny: Vec<PathRule>,
    pub fields: Fields,
    pub withhold: Vec<Member>,
    pub deny_query: Vec<ParameterPattern>,
    pub deny_body: Vec<ParameterPattern>,
    pub ask_if: Vec<Condition>,
    pub request_headers: Vec<HeaderPattern>,
    /// What a caller may give those headers as. `*` is any run of characters.
    pub header_values: BTreeMap<HeaderPattern, Vec<String>>,
    pub drop_headers: Vec<HeaderPattern>,
    pub response_headers: Vec<HeaderPattern>,
    pub graphql: Option<Graphql>,
    pub revision: RevisionSource,
    /// Beside 404 and 410.
    pub absent_status: Vec<u16>,
    pub if_match: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Graphql {
    Query,
    /// Mutations too.
    Mutation,
}

#[derive(Debug)]
pub enum RevisionSource {
    /// For PUT, PATCH and DELETE on a path that a read capability covers: its ETag, else its hash.
    Default,
    Pointer(String),
    /// The hash, without the members that differ from one answer to the next.
    Ignoring(Vec<Member>),
    None,
}

pub struct HttpPlan<'a> {
    pub service: &'a Http,
    pub scope: &'a HttpScope,
    pub request: &'a HttpRequest,
    /// The origin and exactly the request's target.
    pub url: Url,
    pub rule: &'a PathRule,
    pub path: Path<'a>,
    /// The body without its content coding.
    pub decoded: Bytes,
    /// The first of `ask_if` that it meets.
    pub asks: Option<&'a Condition>,
}

impl Http {
    pub(super) fn path_style(&self) -> PathStyle {
        match (self.literal_paths, self.encoded_slashes) {
            (true, _) => PathStyle::Literal,
            (false, true) => PathStyle::EncodedSlashes,
            (false, false) => PathStyle::Unknown,
        }
    }

    fn sealed(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(sealed, _)| sealed.eq_ignore_ascii_case(name));
        found.map(|(_, value)| &**value)
    }

    /// Whether a sealed header says all that this one does, and so is sent in its place.
    fn supplies(&self, name: &str, value: &str) -> bool {
        self.sealed(name).is_some_and(|sealed| {
            sealed == value
                || (matches!(name, "content-type" | "accept") && headers::refines(sealed, value))
        })
    }

    /// Goes on from the capability's name.
    fn refuse_headers(&self, names: &[&str]) -> Refusal {
        if let Some((name, own)) = names.iter().find_map(|name| Some((name, self.sealed(name)?))) {
            let (name, own) = (quoted(name), quoted(own));
            return Code::NotAllowed.because(format!("takes the header {name} only as {own}."));
        }
        let listed = clip(&Vec::from_iter(names.iter().map(|name| quoted(name))).join(", "), KIB);
        let advice = match names.iter().any(|name| headers::never_sent(name)) {
            true => "",
            false => {
                " The owner can allow it in `request_headers`, drop it under `postern run` with \
                 `drop_headers`, or for a preset run `postern upgrade`."
            }
        };
        Code::NotAllowed
            .because(format!("does not take the header {listed}. Leave it out.{advice}"))
    }

    pub(super) fn validate(&self) -> Result<(), Flaw> {
        if self.literal_paths && self.encoded_slashes {
            return Err(
                "`literal_paths` and `encoded_slashes` say opposite things of %2F; keep one",
            );
        }
        if self.headers.len() > 100 {
            return Err("`headers` holds at most 100");
        }
        for (name, value) in &self.headers {
            let name = HeaderPattern::try_from(name.clone())?;
            if headers::never_sent(name.as_str())
                || name.as_str() == "content-encoding"
                || self.auth.header() == Some(name.as_str())
            {
                return Err(
                    "`headers` cannot hold auth, cookies, or a header that routes or frames a request",
                );
            }
            if self.headers.keys().filter(|other| other.eq_ignore_ascii_case(name.as_str())).count()
                > 1
            {
                return Err("`headers` names one header twice");
            }
            if !headers::valid_value(value) {
                return Err("a value in `headers` has a control character");
            }
        }
        Ok(())
    }
}

impl HttpScope {
    /// Whether an `allow` rule matches, whatever else may be wrong.
    pub(super) fn covers(&self, service: &Http, request: &HttpRequest) -> bool {
        Path::parse(request.path(), service.path_style())
            .is_ok_and(|path| path.allowed_by(request.method, &self.allow).is_some())
    }

    /// Whether `request_headers` has this one, and it is about no body, part or condition.
    pub fn names_context(&self, name: &str) -> bool {
        let of_one_request =
            headers::may_enter(name, &[]) || name == "range" || name.starts_with("content-");
        !of_one_request && headers::may_enter(name, &self.request_headers)
    }

    fn takes_header(&self, service: &Http, name: &str) -> bool {
        let sealed = service.sealed(name).is_some();
        headers::may_enter(name, &self.request_headers)
            && self.endpoint.auth.header() != Some(name)
            && (!sealed || self.request_headers.iter().any(|named| named.as_str() == name))
    }

    /// For `postern run`. Any other header stays, to be sent or refused: without it, the request
    /// could mean something else.
    pub(super) fn drops_header(&self, service: &Http, name: &str, value: &str) -> bool {
        let signed_again = matches!(self.endpoint.auth, Auth::AwsSigv4 { .. })
            && matches!(name, "x-amz-date" | "x-amz-content-sha256");
        let idle = headers::means_nothing(name, value, &self.drop_headers);
        signed_again || (idle && !self.takes_header(service, name))
    }

    pub(super) fn clear<'a>(
        &'a self,
        service: &'a Http,
        request: &'a HttpRequest,
    ) -> Result<HttpPlan<'a>, Refusal> {
        if request.target.len() > TARGET_LIMIT {
            return Err(Code::TooLarge.because("The path and query are past 8 KiB. Shorten them."));
        }
        let path = Path::parse(request.path(), service.path_style())?;
        let url = Url::parse(&[self.endpoint.origin.as_str(), &request.target].concat())
            .ok()
            .filter(|url| url[Position::BeforePath..Position::AfterQuery] == request.target)
            .ok_or_else(|| {
                Code::InvalidRequest.because(
                    "The path cannot be sent as written. Percent-encode spaces, quotes, braces, `#` \
                     and non-ASCII, or pass the values in `query`.",
                )
            })?;
        let rule = self.check_path(request, &path)?;
        self.check_headers(service, request)?;
        let decoded = request.decoded()?;
        let mut plan =
            HttpPlan { service, scope: self, request, url, rule, path, decoded, asks: None };
        let kind = plan.content_type();
        parameters::check(self, request, &kind, &plan.decoded)?;
        if let Some(allowed) = self.graphql {
            super::graphql::check(allowed, request, &kind, &plan.decoded, &self.withhold)?;
        }
        plan.asks = self.ask_if.iter().find(|condition| condition.may_hold(&kind, &plan.decoded));
        Ok(plan)
    }

    fn check_path(&self, request: &HttpRequest, path: &Path) -> Result<&PathRule, Refusal> {
        let refuse = |message: String| Err(Code::NotAllowed.because(message));
        if let Some(rule) = path.denied_by(request.method, &self.deny) {
            return refuse(format!("denies {rule}. Only the owner can change that."));
        }
        let Some(rule) = path.allowed_by(request.method, &self.allow) else {
            let rules = Vec::from_iter(self.allow.iter().map(PathRule::to_string)).join(", ");
            return refuse(format!(
                "allows {}. Use one of those, or another capability.",
                clip(&rules, KIB)
            ));
        };
        if !path.is_allowed_when_split(request.method, &self.allow) {
            return refuse(
                "refuses this %2F: some servers read it as a slash, and that path is not allowed. If \
                 this server does not, the owner can run `postern upgrade` for a preset, or set \
                 `encoded_slashes = true` in [http]."
                    .into(),
            );
        }
        Ok(rule)
    }

    fn check_headers(&self, service: &Http, request: &HttpRequest) -> Result<(), Refusal> {
        let size: usize =
            request.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        if size > HEADERS_LIMIT || request.headers.len() > 100 {
            return Err(Code::TooLarge.because("The headers are past 100 or 64 KiB. Send fewer."));
        }
        let mut refused = Vec::new();
        for (name, value) in &request.headers {
            let lower_case = http::HeaderName::from_lowercase(name.as_bytes()).is_ok();
            if !lower_case || !(self.takes_header(service, name) || service.supplies(name, value)) {
                refused.push(name.as_str());
            } else if !headers::valid_value(value) {
                let message = format!("The header {name} has a control character. Remove it.");
                return Err(Code::InvalidRequest.because(message));
            }
        }
        if !refused.is_empty() {
            return Err(service.refuse_headers(&refused));
        }
        for (name, value) in &request.headers {
            for (header, patterns) in &self.header_values {
                if glob(header.as_str(), name) && !patterns.iter().any(|it| glob(it, value)) {
                    let patterns = quoted(&patterns.join(", "));
                    let message = format!("takes the header {} only as {patterns}.", quoted(name));
                    return Err(Code::NotAllowed.because(message));
                }
            }
        }
        let values = |wanted| request.headers.iter().filter(move |(name, _)| name == wanted);
        if values("content-type").count() > 1 {
            return Err(Code::InvalidRequest.because("Give content-type once."));
        }
        // An answer of several parts could hold the secret in pieces.
        if values("range").count() > 1 || values("range").any(|(_, range)| range.contains(',')) {
            return Err(Code::InvalidRequest.because("Ask for one range at a time."));
        }
        Ok(())
    }
}

impl HttpPlan<'_> {
    /// The sealed headers and the agent's, which replace those of the same name.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let given = || {
            let all = self.request.headers.iter().map(|(name, value)| (&**name, &**value));
            all.filter(|(name, value)| !self.service.supplies(name, value))
        };
        let replaced = move |name: &str| given().any(|(own, _)| own.eq_ignore_ascii_case(name));
        let sealed = self.service.headers.iter().map(|(name, value)| (&**name, &**value));
        sealed.filter(move |(name, _)| !replaced(name)).chain(given())
    }

    /// The one that will be sent, in lower case.
    fn content_type(&self) -> String {
        let found = self.headers().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        found.map(|(_, kind)| kind.to_ascii_lowercase()).unwrap_or_default()
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = String> {
        let headers = self.headers().map(|(name, value)| format!("{name}: {value}"));
        [format!("{} {}", self.request.method, self.url)].into_iter().chain(headers)
    }
}
