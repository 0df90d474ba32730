//! The run's token, wherever a tool has put it in place of its key.

use super::Run;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderValue, request::Parts};
use protocol::ids::CredentialName;
use protocol::refusal::{Code, Refusal};
use protocol::rules::{Credential, http::Auth};

/// Tools put their key in all sorts of headers, and dress it in all sorts of ways.
pub fn is_in(run: &Run, value: &HeaderValue) -> bool {
    let Ok(value) = value.to_str() else { return false };
    let basic = value.strip_prefix("Basic ").and_then(|pair| BASE64_STANDARD.decode(pair).ok());
    value.contains(&run.token)
        || basic.is_some_and(|pair| String::from_utf8_lossy(&pair).contains(&run.token))
}

/// All but those that carry the run's token. The front decides on the others.
pub fn other_headers(run: &Run, all: &HeaderMap) -> Result<Vec<(String, String)>, Refusal> {
    let mut headers = Vec::with_capacity(all.len());
    for (name, value) in all.iter().filter(|(_, value)| !is_in(run, value)) {
        let value = str::from_utf8(value.as_bytes()).map_err(|_| {
            Code::InvalidRequest
                .because(format!("The header {name} is not UTF-8. Encode its value."))
        })?;
        headers.push((name.as_str().into(), value.into()));
    }
    Ok(headers)
}

/// For `auth.kind = "path"`: takes `/botTOKEN` off `/botTOKEN/getMe`. The executor puts its own there.
pub fn path_without(
    run: &Run,
    rules: Option<&Credential>,
    target: &str,
) -> Result<String, Refusal> {
    for endpoint in rules.into_iter().flat_map(Credential::endpoints) {
        if let Auth::Path { format } = &endpoint.auth
            && let Some(rest) = target.strip_prefix(&format.replacen("{secret}", &run.token, 1))
            && (rest.is_empty() || rest.starts_with(['/', '?']))
        {
            return Ok(format!("/{}", rest.strip_prefix('/').unwrap_or(rest)));
        }
    }
    Err(match rules {
        Some(_) => Code::InvalidRequest.because(
            "The run's token is in the path, where this credential puts no secret. Send it in a header.",
        ),
        None => Code::UnknownCapability.because("There is no such credential, or the vault is locked. Run `postern list`."),
    })
}

pub fn target_without(run: &Run, parts: &Parts) -> String {
    let (path, Some(query)) = (parts.uri.path(), parts.uri.query()) else {
        return parts.uri.path().into();
    };
    match Vec::from_iter(query.split('&').filter(|pair| !pair.contains(&run.token))) {
        kept if kept.is_empty() => path.into(),
        kept => format!("{path}?{}", kept.join("&")),
    }
}

/// For a tool that takes no address with a path: the token `TOKEN@billing` names the credential.
pub fn credential(run: &Run, headers: &HeaderMap) -> Option<CredentialName> {
    headers.values().find_map(|value| {
        let (_, after) = value.to_str().ok()?.split_once(&run.token)?;
        after.strip_prefix('@')?.parse().ok()
    })
}
