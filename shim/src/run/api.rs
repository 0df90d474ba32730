//! The loopback API: an HTTP request from inside the run, as a call to the front.

use super::answer::{Exchange, Response, refusal};
use super::listen::Door;
use super::{Run, gh, git, glab, links, s3, token};
use crate::envelope::Outcome;
use bytes::Bytes;
use http::header::{CONTENT_ENCODING, HOST, LOCATION, ORIGIN};
use http::{HeaderMap, HeaderValue, request::Parts};
use http_body_util::{BodyExt, Either, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use protocol::ids::CredentialName;
use protocol::messages::agent::STREAM_BODY_LIMIT;
use protocol::refusal::{Code, Refusal};
use protocol::request::{BadMethod, HttpRequest, Method, Request};
use protocol::text::quoted;
use serde_json::Value;

/// The broker's answer, or a download from another host.
type Reply = http::Response<Either<Either<Full<Bytes>, Exchange>, reqwest::Body>>;

pub fn stranger() -> Reply {
    let message = "Only the command of this `postern run` and its descendants may connect. Start a run of your own.";
    refusal(&Code::NotAllowed.because(message).into()).map(Either::Left)
}

pub async fn answer(run: &Run, door: Door, request: http::Request<Incoming>) -> Reply {
    let (parts, body) = request.into_parts();
    // gh sends no token to another host.
    let download = (door == Door::Unix).then(|| run.downloads.find(&parts)).flatten();
    let reply = match download {
        Some(download) => {
            let fetched = Box::pin(download.fetch(&parts)).await;
            fetched.map(|it| it.map(Either::Right)).map_err(Outcome::from)
        }
        None => translate(run, door, &parts, body).await.map(|it| it.map(Either::Left)),
    };
    reply.unwrap_or_else(|outcome| {
        let for_s3 = s3::refusal(&parts, &outcome);
        for_s3.unwrap_or_else(|| gh::refusal(run, &parts, &outcome)).map(Either::Left)
    })
}

async fn translate(
    run: &Run,
    door: Door,
    parts: &Parts,
    body: Incoming,
) -> Result<Response, Outcome> {
    let host = admit(run, door, parts)?;
    let forge = if let Host::Forge(host) = host { Some(host) } else { None };
    if parts.headers.contains_key(git::HEADER) {
        return Ok(git::answer(run, forge, parts, body).await);
    }
    if parts.headers.get(http::header::UPGRADE).is_some_and(|to| to != "h2c") {
        let message = "A WebSocket or another upgrade does not pass. Send a plain request.";
        let mut response = refusal(&Code::NotAllowed.because(message).into());
        // On this status the Codex CLI falls back at once.
        *response.status_mut() = http::StatusCode::UPGRADE_REQUIRED;
        return Ok(response);
    }
    let method = parts.method.as_str().parse();
    let method = method
        .map_err(|error: BadMethod| Code::InvalidRequest.because(format!("Here {error}.")))?;
    let mut request = HttpRequest::new(method, token::target_without(run, parts));
    request.headers = token::other_headers(run, &parts.headers)?;
    request.body = collect(body).await?;
    let (name, base) = match host {
        Host::Ours(host) => match token::credential(run, &parts.headers) {
            Some(name) => (name, format!("http://{host}")),
            None => {
                let name = take_name(&mut request.target)?;
                let base = format!("http://{host}/{name}");
                (name, base)
            }
        },
        Host::Forge(host) => {
            let name = gh::credential_for(run, host, &mut request)?;
            if let Some(response) = gh::answer_by_rest(run, &name, &request).await? {
                return Ok(response);
            }
            (name, format!("https://{host}"))
        }
    };
    if request.target.contains(&run.token) {
        let rules = super::offer(&run.tools, &name).await.map(|offer| offer.credential);
        request.target = token::path_without(run, rules.as_ref(), &request.target)?;
    }
    glab::name_by_path(run, &name, &mut request).await?;
    let exchange = Exchange::start(run, name, Request::Http(request)).await?;
    let rules = exchange.rules.clone();
    let mut response = exchange.response().await?;
    let Some(rules) = rules else { return Ok(response) };
    links::point_back(response.headers_mut(), &rules, &base);
    links::add_token(run, response.headers_mut(), &base);
    if forge.is_some()
        && let Some(location) = redirect(&response)
        && !location.starts_with(&format!("{base}/"))
    {
        run.downloads.offer(location, &rules);
    }
    Ok(response)
}

/// A read of the run's own, under the same rules as any. Absent unless it gives JSON with a 2xx.
pub async fn look_up(
    run: &Run,
    name: &CredentialName,
    target: &str,
) -> Result<Option<Value>, Outcome> {
    let request = Request::Http(HttpRequest::new(Method::Get, target));
    let response = Exchange::start(run, name.clone(), request).await?.response().await?;
    if !response.status().is_success() {
        return Ok(None);
    }
    let body = Limited::new(response.into_body(), STREAM_BODY_LIMIT).collect().await;
    Ok(body.ok().and_then(|body| serde_json::from_slice(&body.to_bytes()).ok()))
}

pub fn redirect(response: &Response) -> Option<&str> {
    let location = response.headers().get(LOCATION)?.to_str().ok();
    location.filter(|_| response.status().is_redirection())
}

#[derive(Clone, Copy)]
enum Host<'a> {
    /// The path starts with a credential's name.
    Ours(&'a str),
    /// gh names the real host, as git does on its behalf or glab's.
    Forge(&'a str),
}

fn admit<'a>(run: &Run, door: Door, parts: &'a Parts) -> Result<Host<'a>, Refusal> {
    let refuse = |message: &str| Err(Code::NotAllowed.because(message));
    if parts.headers.contains_key(ORIGIN) {
        return refuse("Requests from a web page are refused. Leave out the Origin header.");
    }
    let in_target = parts.uri.path_and_query().is_some_and(|it| it.as_str().contains(&run.token));
    if !in_target && !parts.headers.values().any(|value| token::is_in(run, value)) {
        return refuse("The run's token is missing. Send `Authorization: Bearer $POSTERN_TOKEN`.");
    }
    let host = parts.uri.authority().map(|authority| authority.as_str());
    let host = host.or_else(|| parts.headers.get(HOST)?.to_str().ok()).unwrap_or_default();
    let port = run.authority.strip_prefix("127.0.0.1");
    match door {
        _ if host == run.authority || host.strip_prefix("localhost") == port => {
            Ok(Host::Ours(host))
        }
        Door::Unix if host == "localhost" => Ok(Host::Ours(host)),
        Door::Unix => Ok(Host::Forge(host)),
        Door::Tcp
            if parts.headers.contains_key(git::HEADER)
                && run.with.iter().any(|it| git::forge_of(it) == Some(host)) =>
        {
            Ok(Host::Forge(host))
        }
        Door::Tcp => refuse("The Host header is not this run's. Send requests to $POSTERN_URL."),
    }
}

/// Takes `/billing` off `/billing/v1/invoices`.
fn take_name(target: &mut String) -> Result<CredentialName, Refusal> {
    let path = target.strip_prefix('/').unwrap_or_default();
    let (name, rest) = path.split_at(path.find(['/', '?']).unwrap_or(path.len()));
    let name = name.parse().map_err(|_| {
        let message =
            format!("There is no credential {}. Use $POSTERN_URL/CREDENTIAL/PATH.", quoted(name));
        Code::UnknownCapability.because(message)
    })?;
    *target = format!("/{}", rest.strip_prefix('/').unwrap_or(rest));
    Ok(name)
}

async fn collect(body: Incoming) -> Result<Bytes, Refusal> {
    let too_large = || Code::TooLarge.because("The body is past 64 MiB. Send less.");
    if body.size_hint().lower() > STREAM_BODY_LIMIT as u64 {
        return Err(too_large());
    }
    match Limited::new(body, STREAM_BODY_LIMIT).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
        Err(_) => {
            Err(Code::InvalidRequest.because("The body is cut short or malformed. Send it again."))
        }
    }
}

/// The body without its coding, for git, whose steps are put into our own requests.
pub async fn whole(headers: &HeaderMap, body: Incoming) -> Result<Bytes, Refusal> {
    let coding = |value: &HeaderValue| {
        (CONTENT_ENCODING.to_string(), String::from_utf8_lossy(value.as_bytes()).into())
    };
    let headers = headers.get_all(CONTENT_ENCODING).iter().map(coding).collect();
    HttpRequest { headers, body: collect(body).await?, ..HttpRequest::new(Method::Post, "/") }
        .decoded()
}
