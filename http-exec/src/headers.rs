//! Which of an answer's headers leave, scrubbed, and what they say of its body.

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue};
use protocol::outcome::{Tail, is_live};
use protocol::rules::headers::{HeaderPattern, may_leave};
use protocol::{KIB, scrub::Secrets};

const HEADERS_LIMIT: usize = 64 * KIB;

pub type Headers = Vec<(String, String)>;

/// How the server sent the body. It holds for what leaves only if that is the same bytes.
pub struct Form {
    pub length: Option<u64>,
    pub coding: Option<String>,
    /// The declared charset of a text, unless that is UTF-8.
    pub charset: Option<&'static Encoding>,
    pub live: bool,
}

impl Form {
    pub fn of(headers: &HeaderMap, secrets: &Secrets) -> Self {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let codings = headers.get_all(CONTENT_ENCODING).iter();
        let codings = Vec::from_iter(codings.map(|value| scrubbed(value, secrets, &mut 0)));
        Self {
            length: text(CONTENT_LENGTH)
                .and_then(|length| secrets.text(length, &mut 0).parse().ok()),
            coding: (!codings.is_empty()).then(|| codings.join(", ")),
            charset: text(CONTENT_TYPE).and_then(charset),
            live: text(CONTENT_TYPE).is_some_and(is_live) && text(CONTENT_LENGTH).is_none(),
        }
    }
}

pub fn allowed(
    headers: &HeaderMap,
    extra: &[HeaderPattern],
    secrets: &Secrets,
    tail: &mut Tail,
) -> Headers {
    let (mut allowed, mut size) = (Vec::new(), 0);
    for (name, value) in headers.iter().filter(|(name, _)| may_leave(name.as_str(), extra)) {
        let value = scrubbed(value, secrets, &mut tail.redactions);
        size += name.as_str().len() + value.len();
        if size > HEADERS_LIMIT {
            tail.note =
                Some("The headers are past 64 KiB, and the rest of them are left out.".into());
            break;
        }
        // A pattern lets the server choose part of the name.
        if secrets.text(name.as_str(), &mut tail.redactions) == name.as_str() {
            allowed.push((name.as_str().into(), value));
        }
    }
    allowed
}

fn scrubbed(value: &HeaderValue, secrets: &Secrets, redactions: &mut u64) -> String {
    if let Ok(text) = str::from_utf8(value.as_bytes()) {
        return secrets.text(text, redactions);
    }
    let mut scrubber = secrets.scrubber();
    let bytes = scrubber.finish(Bytes::copy_from_slice(value.as_bytes()));
    *redactions += scrubber.redactions();
    secrets.text(&encoding_rs::mem::decode_latin1(&bytes), redactions)
}

fn charset(content_type: &str) -> Option<&'static Encoding> {
    let (kind, parameters) = content_type.split_once(';')?;
    let (_, label) = (parameters.split(';').filter_map(|parameter| parameter.split_once('=')))
        .find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))?;
    let charset = Encoding::for_label_no_replacement(label.trim().trim_matches('"').as_bytes())?;
    // Some servers put a charset on images and archives too.
    let kind = kind.trim().to_ascii_lowercase();
    let text = kind.starts_with("text/")
        || ["json", "xml", "script", "urlencoded"].iter().any(|end| kind.ends_with(end));
    (text && charset != UTF_8).then_some(charset)
}
