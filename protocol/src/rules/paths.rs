//! HTTP paths and the rules that match them. A path is sent as written, so what a server could read
//! as another path is refused, and a `deny` rule is tried against each way of reading it.

use super::values::Flaw;
use crate::refusal::{Code, Refusal};
use crate::request::Method;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use std::{borrow::Cow, fmt};

/// What the owner has said of how the server reads a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PathStyle {
    Unknown,
    /// `%2F` stays inside its segment.
    EncodedSlashes,
    /// Decoded once, and then taken as it is, as an object store takes a key.
    Literal,
}

/// Each segment, decoded once. An encoded slash stays inside its segment, unless it is literal.
pub struct Path<'a>(Vec<Cow<'a, str>>, PathStyle);

impl<'a> Path<'a> {
    pub fn parse(path: &'a str, style: PathStyle) -> Result<Self, Refusal> {
        let flawed = |flaw| Code::InvalidRequest.because(format!("The path {flaw}."));
        let ambiguous = |what| {
            let message = format!(
                "refuses a path with {what}: servers read those differently. Name it directly."
            );
            Code::NotAllowed.because(message)
        };
        let rest = path
            .strip_prefix('/')
            .ok_or_else(|| flawed("must start with `/`, and is not a URL"))?;
        if path.contains("//") && style != PathStyle::Literal {
            return Err(ambiguous("an empty segment"));
        }
        let escaped = |after: &str| {
            after
                .as_bytes()
                .first_chunk::<2>()
                .is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit))
        };
        if !path.split('%').skip(1).all(escaped) {
            return Err(flawed("has a `%` that starts no escape; write it as %25"));
        }
        let segments = rest.split('/').map(|segment| percent_decode_str(segment).decode_utf8());
        let segments: Vec<_> = segments
            .collect::<Result<_, _>>()
            .map_err(|_| ambiguous("escapes that are not UTF-8"))?;
        if style == PathStyle::Literal {
            let segments = split(&segments);
            if segments.iter().any(|segment| segment == "." || segment == "..") {
                return Err(ambiguous("a `.` or `..` segment"));
            }
            return Ok(Self(segments.into_iter().map(Cow::from).collect(), style));
        }
        for segment in &segments {
            let decoded =
                fully_decoded(segment).ok_or_else(|| ambiguous("many layers of escapes"))?;
            if decoded.contains(|c: char| c.is_control() || c == '\\') {
                return Err(ambiguous("a backslash or a control character"));
            }
            if decoded
                .split('/')
                .map(bare)
                .any(|piece| piece.contains('.') && trimmed(piece).is_empty())
            {
                return Err(ambiguous("a `.` or `..` segment"));
            }
        }
        Ok(Self(segments, style))
    }

    /// The same for every spelling that some server takes for the same path.
    pub(super) fn loosest(&self) -> String {
        let [_, split, ..] = self.readings();
        split.join("/")
    }

    /// As lenient servers read it: decoded to the end, in lower case, without `;parameters`; with and
    /// without splitting at encoded slashes; with and without a format suffix such as `.json`.
    fn readings(&self) -> [Vec<String>; 4] {
        let decoded =
            Vec::from_iter(self.0.iter().map(|segment| fully_decoded(segment).unwrap_or_default()));
        let whole = lenient(decoded.iter().map(|segment| &**segment));
        let joined = decoded.join("/");
        let split = lenient(joined.split(['?', '#']).take(1).flat_map(|path| path.split('/')));
        let stem = |reading: &Vec<String>| {
            let mut reading = reading.clone();
            if let Some(last) = reading.last_mut() {
                last.truncate(last.rfind('.').unwrap_or(last.len()));
            }
            reading
        };
        let (whole_stem, split_stem) = (stem(&whole), stem(&split));
        [whole, split, whole_stem, split_stem]
    }

    /// The first of `rules` that some server could take this for.
    pub(super) fn denied_by<'r>(
        &self,
        method: Method,
        rules: &'r [PathRule],
    ) -> Option<&'r PathRule> {
        let mut applying = rules.iter().filter(|rule| {
            rule.takes(method) || (method == Method::Head && rule.takes(Method::Get))
        });
        applying.clone().next()?;
        if self.1 == PathStyle::Literal {
            let named = Vec::from_iter(self.0.iter().filter(|segment| !segment.is_empty()));
            return applying
                .find(|rule| matches(&rule.split, &self.0) || matches(&rule.split, &named));
        }
        let readings = self.readings();
        applying.find(|rule| readings.iter().any(|reading| matches(&rule.lenient, reading)))
    }

    pub fn allowed_by<'r>(&self, method: Method, rules: &'r [PathRule]) -> Option<&'r PathRule> {
        let pattern = |rule: &'r PathRule| match self.1 {
            PathStyle::Literal => &rule.split,
            PathStyle::Unknown | PathStyle::EncodedSlashes => &rule.segments,
        };
        rules.iter().find(|rule| rule.takes(method) && matches(pattern(rule), &self.0))
    }

    /// Whether it stays within `rules` on a server that reads `%2F` as a slash, as WSGI does.
    pub(super) fn is_allowed_when_split(&self, method: Method, rules: &[PathRule]) -> bool {
        if self.1 != PathStyle::Unknown
            || !self.0.iter().any(|segment| segment.contains(['/', '%']))
        {
            return true;
        }
        let again = Vec::from_iter(self.0.iter().map(|segment| {
            fully_decoded(segment)
                .filter(|decoded| decoded.contains('/'))
                .unwrap_or(segment.clone())
        }));
        [split(&self.0), split(&again)].iter().all(|reading| {
            rules.iter().any(|rule| rule.takes(method) && matches(&rule.split, reading))
        })
    }
}

fn split(segments: &[Cow<str>]) -> Vec<String> {
    segments.iter().flat_map(|segment| segment.split('/')).map(String::from).collect()
}

fn fully_decoded(segment: &str) -> Option<Cow<'_, str>> {
    let mut text = Cow::from(segment);
    for _ in 0..3 {
        match percent_decode_str(&text).decode_utf8_lossy() {
            Cow::Borrowed(_) => return Some(text),
            Cow::Owned(decoded) => text = decoded.into(),
        }
    }
    None
}

fn bare(segment: &str) -> &str {
    segment.split([';', '?', '#']).next().unwrap_or_default()
}

fn trimmed(segment: &str) -> &str {
    segment.trim_end_matches(['.', ' ']).trim_start()
}

fn lenient<'s>(segments: impl Iterator<Item = &'s str>) -> Vec<String> {
    // Through upper case, which folds letters such as the long s onto ASCII as some servers do.
    let fold = |segment| trimmed(bare(segment)).to_uppercase().to_lowercase();
    segments.map(fold).filter(|segment| !segment.is_empty()).collect()
}

/// Such as `GET /v1/invoices/**`. Without a method, or with `*`, it covers all.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct PathRule {
    pub method: Option<Method>,
    text: String,
    segments: Vec<String>,
    /// Also at each `%2F`.
    split: Vec<String>,
    lenient: Vec<String>,
}

impl PathRule {
    fn takes(&self, method: Method) -> bool {
        self.method.is_none_or(|own| own == method)
    }
}

impl TryFrom<String> for PathRule {
    type Error = Flaw;
    fn try_from(text: String) -> Result<Self, Flaw> {
        const SHAPE: Flaw =
            "a rule is a method and a path with no query, such as \"GET /v1/items/**\"";
        let (method, path) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [path] | ["*", path] => (None, path),
            [method, path] => (Some(method.parse().map_err(|_| SHAPE)?), path),
            _ => return Err(SHAPE),
        };
        if path.contains(['?', '#']) {
            return Err(SHAPE);
        }
        if path.contains(['{', '}']) {
            return Err("a rule has no {placeholders}; write `*` for one segment");
        }
        let parsed = Path::parse(path, PathStyle::Unknown).map_err(|_| SHAPE)?;
        if parsed.0.iter().any(|segment| segment.contains("**") && segment != "**") {
            return Err("`**` stands alone between slashes");
        }
        let [lenient, ..] = parsed.readings();
        let segments = parsed.0.iter().map(|segment| segment.to_string()).collect();
        Ok(Self { method, text: text.trim().into(), segments, split: split(&parsed.0), lenient })
    }
}

impl fmt::Display for PathRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// `**` is any number of segments. `*` is any part of one, which may not be empty.
pub(super) fn matches(pattern: &[impl AsRef<str>], segments: &[impl AsRef<str>]) -> bool {
    wildcard(
        pattern,
        segments,
        |part| part.as_ref() == "**",
        |part, segment| match (part.as_ref(), segment.as_ref()) {
            (part, "") => part.is_empty(),
            (part, segment) => glob(part, segment),
        },
    )
}

/// `*` is any run of characters.
pub(super) fn glob(pattern: &str, text: &str) -> bool {
    wildcard(pattern.as_bytes(), text.as_bytes(), |byte| *byte == b'*', |a, b| a == b)
}

/// Goes back to the last star only, so the time is at most the product of the two lengths.
fn wildcard<P, T>(
    pattern: &[P],
    items: &[T],
    is_star: impl Fn(&P) -> bool,
    same: impl Fn(&P, &T) -> bool,
) -> bool {
    let (mut part, mut item, mut retry) = (0, 0, None);
    while let Some(next) = items.get(item) {
        (part, item) = match (pattern.get(part), retry) {
            (Some(star), _) if is_star(star) => *retry.insert((part + 1, item)),
            (Some(expected), _) if same(expected, next) => (part + 1, item + 1),
            (_, Some((after_star, skipped))) => *retry.insert((after_star, skipped + 1)),
            (_, None) => return false,
        };
    }
    pattern.iter().skip(part).all(is_star)
}
