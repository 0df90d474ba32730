//! The addresses in an answer's headers, which must lead back to the run.

use super::Run;
use http::HeaderMap;
use http::header::{LINK, LOCATION};
use protocol::rules::{Credential, Scope};

/// Such as `X-Goog-Upload-URL`.
fn holds_url(name: &http::HeaderName) -> bool {
    name.as_str().ends_with("-url")
}

/// A client may take such an address for its own authority, and send no key with it.
pub fn add_token(run: &Run, headers: &mut HeaderMap, base: &str) {
    for (_, value) in headers.iter_mut().filter(|(name, _)| holds_url(name)) {
        let url = value.to_str().unwrap_or_default();
        let joint = if url.contains('?') { '&' } else { '?' };
        if url.starts_with(&format!("{base}/"))
            && let Ok(with_token) = format!("{url}{joint}postern={}", run.token).try_into()
        {
            *value = with_token;
        }
    }
}

/// Turns links to the origins of the credential's API into links to `base`.
pub fn point_back(headers: &mut HeaderMap, rules: &Credential, base: &str) {
    let relink = |url: &str| {
        let on_origin = rules.capabilities.iter().filter_map(|it| match &it.scope {
            Scope::Http(scope) => url.strip_prefix(scope.endpoint.origin.as_str()),
            _ => None,
        });
        let relative = Some(url).filter(|url| url.starts_with('/') && !url.starts_with("//"));
        let rest = on_origin
            .chain(relative)
            .find(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']));
        rest.map_or_else(|| url.into(), |rest| format!("{base}{rest}"))
    };
    for (name, value) in headers.iter_mut() {
        if ![LINK, LOCATION].contains(name) && !holds_url(name) {
            continue;
        }
        let Ok(text) = str::from_utf8(value.as_bytes()) else { continue };
        let in_brackets = |part: &str| match part.split_once('>') {
            Some((url, after)) => format!("{}>{after}", relink(url)),
            None => part.into(),
        };
        let text = if name == LINK {
            text.split_inclusive('<').map(in_brackets).collect()
        } else {
            relink(text)
        };
        if let Ok(relinked) = text.try_into() {
            *value = relinked;
        }
    }
}
