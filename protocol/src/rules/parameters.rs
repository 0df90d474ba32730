//! Parameters that a request may not have, wherever a server's framework looks for them.

use super::http::{Auth, HttpScope};
use super::paths::glob;
use super::values::Flaw;
use crate::refusal::{Code, Refusal};
use crate::request::{HttpRequest, Method};
use crate::text::quoted;
use memchr::memmem;
use serde::{Deserialize, de::IgnoredAny};
use std::borrow::Cow;
use std::collections::BTreeMap;
use url::form_urlencoded;

/// These would change the method: in Rails and Laravel, and at Google.
const OVERRIDES: [&str; 3] = ["_method", "$httpmethod", "$httpheaders"];

/// A name in `deny_query` or `deny_body`, in which `*` is any run of characters.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct ParameterPattern(String);

impl TryFrom<String> for ParameterPattern {
    type Error = Flaw;

    fn try_from(text: String) -> Result<Self, Flaw> {
        let plain = |byte: u8| byte.is_ascii_graphic() && !b"=&?[]".contains(&byte);
        let valid = !text.is_empty() && text.bytes().all(plain);
        valid
            .then(|| Self(as_read(&text).into()))
            .ok_or("a parameter is named alone, such as \"sudo\"")
    }
}

/// `kind` is the content type that will be sent, in lower case, and `body` is decoded.
pub(super) fn check(
    scope: &HttpScope,
    request: &HttpRequest,
    kind: &str,
    body: &[u8],
) -> Result<(), Refusal> {
    for key in form_keys(request.query().as_bytes()) {
        if let Auth::Query { name } = &scope.endpoint.auth
            && key.eq_ignore_ascii_case(name)
        {
            return refuse(format!("sets the parameter {} itself. Leave it out.", quoted(name)));
        }
        check_key(&key, &scope.deny_query)?;
    }
    let check = |key: &str| check_key(key, &scope.deny_body);
    // Rack takes a POST without a type for a form.
    if kind.contains("urlencoded") || (kind.is_empty() && request.method == Method::Post) {
        form_keys(body).try_for_each(|key| check(&key))?;
    }
    if kind.contains("multipart") {
        part_names(body).iter().try_for_each(|name| check(name))?;
    }
    if kind.contains("json") && !body.is_empty() {
        match serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(body) {
            Ok(object) => object.keys().try_for_each(|key| check(key))?,
            Err(_) if scope.deny_body.is_empty() || is_json_array(body) => {}
            // A lenient server could find a key that we did not.
            Err(_) => return refuse("takes as JSON only a well-formed object or array.".into()),
        }
    }
    Ok(())
}

fn check_key(key: &str, denied: &[ParameterPattern]) -> Result<(), Refusal> {
    let name = as_read(key);
    if OVERRIDES.contains(&&*name) {
        return refuse(format!(
            "does not take {}. Set `method` and `headers` instead.",
            quoted(key)
        ));
    }
    if denied.iter().any(|ParameterPattern(pattern)| glob(pattern, &name)) {
        return refuse(format!("denies the parameter {}. Leave it out.", quoted(key)));
    }
    Ok(())
}

/// Goes on from the capability's name.
fn refuse(message: String) -> Result<(), Refusal> {
    Err(Code::NotAllowed.because(message))
}

fn is_json_array(body: &[u8]) -> bool {
    serde_json::from_slice::<Vec<IgnoredAny>>(body).is_ok()
}

/// Rack reads `[a]` and `a[b]` as `a`, PHP reads a dot as an underscore, and some ignore case.
pub(super) fn as_read(key: &str) -> Cow<'_, str> {
    let start = key.trim_start_matches(|c: char| c.is_whitespace() || "[]".contains(c));
    let name = start.split(['[', ']']).next().unwrap_or_default().trim_end();
    if name.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase() && byte != b'.') {
        return name.into();
    }
    name.to_uppercase().to_lowercase().replace('.', "_").into()
}

/// Some servers also split at `;`.
fn form_keys(form: &[u8]) -> impl Iterator<Item = Cow<'_, str>> {
    form.split(|byte| *byte == b';').flat_map(form_urlencoded::parse).map(|(key, _)| key)
}

/// Each `name=` in the lines that could be a part's headers, whatever the boundary is.
pub(super) fn part_names(body: &[u8]) -> Vec<String> {
    let (mut rest, mut names) = (body, Vec::new());
    while !rest.is_empty() {
        let lines = rest.split_inclusive(|byte| *byte == b'\n');
        let length = lines.take_while(|line| *line != b"\r\n").map(<[u8]>::len).sum();
        let (headers, content) = rest.split_at(length);
        let headers = String::from_utf8_lossy(headers).to_ascii_lowercase().replace('\\', "");
        for (at, _) in
            headers.match_indices("name").filter(|(at, _)| !headers[..*at].ends_with("file"))
        {
            names.extend(value_of(&headers[at + "name".len()..]));
        }
        rest = memmem::find(content, b"\n--").map_or(&[], |boundary| &content[boundary + 1..]);
    }
    names
}

/// Of the parameter whose name stands just before `rest`. A quoted one ends at its quote, and a bare
/// one at a space, whatever follows.
fn value_of(rest: &str) -> Option<String> {
    let rest = &rest[..rest.floor_char_boundary(crate::KIB)];
    let encoded = rest.strip_prefix('*');
    let text = encoded.unwrap_or(rest).trim_start().strip_prefix('=')?.trim_start();
    let value = match text.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next()?,
        None => text.split(|c: char| c.is_whitespace() || ";,".contains(c)).next()?,
    };
    let value =
        if encoded.is_some() { value.rsplit('\'').next()? } else { value.trim_matches('\'') };
    Some(percent_encoding::percent_decode_str(value).decode_utf8_lossy().into())
}
