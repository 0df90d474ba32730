//! OAuth 2 access tokens: one request to the token endpoint, however many calls need one.

use crate::auth::{basic, form_encoded};
use crate::{Client, Failure, Message, Timer, body::Body, send::exchange};
use futures_util::future::{BoxFuture, FutureExt, Shared};
use protocol::executor::Links;
use protocol::messages::loan::{Answer, Ask};
use protocol::outcome::Delivery;
use protocol::refusal::{Code, Refusal};
use protocol::rules::{SafeUrl, http::Auth, http::ClientAuth};
use protocol::{KIB, clock::Moment, lock, scrub::Secrets, secret::Secret, text::quoted};
use serde::Deserialize;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Under what the vault takes in one message.
const ANSWER_LIMIT: usize = 60 * KIB;
/// How many of the latest tokens are scrubbed.
const REMEMBERED: usize = 16;

type Minting = Shared<BoxFuture<'static, Result<Arc<Token>, Refusal>>>;

/// The part of a request for a token that is no secret.
pub struct TokenRequest {
    url: SafeUrl,
    client_id: String,
    client_auth: ClientAuth,
    /// `scope`, and the owner's `params`.
    params: Vec<(String, String)>,
}

pub struct Minter {
    request: TokenRequest,
    /// To be scrubbed, beside our own.
    others: Vec<Secret>,
    /// The client's secret and its Basic pair. A public client has neither.
    client: Option<[Secret; 2]>,
    links: Links,
    latest: Mutex<Option<Minting>>,
    known: Mutex<Known>,
}

struct Known {
    /// Absent for the client credentials grant.
    refresh: Option<Secret>,
    /// Whether the vault lacks `refresh`.
    unsaved: bool,
    tokens: VecDeque<Secret>,
    secrets: Secrets,
}

struct Token {
    value: Secret,
    renew_at: Option<Moment>,
    retired: AtomicBool,
}

/// One call's use of a token.
pub struct Lease {
    token: Arc<Token>,
    /// Minted while this call waited.
    fresh: bool,
}

#[derive(Default, Deserialize)]
struct Granted {
    access_token: Option<String>,
    refresh_token: Option<String>,
    /// A number, or from some servers a string.
    expires_in: Option<serde_json::Value>,
    error: Option<String>,
}

impl Lease {
    pub fn token(&self) -> &Secret {
        &self.token.value
    }

    /// For a token that the server refused. Says whether a new one could fare better.
    pub fn retire(&self) -> bool {
        self.token.retired.fetch_or(!self.fresh, Relaxed);
        !self.fresh
    }
}

impl Token {
    fn is_live(&self) -> bool {
        !self.retired.load(Relaxed) && self.renew_at.is_none_or(|at| Moment::now() < at)
    }
}

impl TokenRequest {
    pub fn of(auth: &Auth) -> Option<Self> {
        let Auth::Oauth2 { token_url, client_id, scopes, client_auth, params, .. } = auth else {
            return None;
        };
        let scope = (!scopes.is_empty()).then(|| ("scope".into(), scopes.join(" ")));
        let params = scope.into_iter().chain(params.clone()).collect();
        Some(Self {
            url: token_url.clone(),
            client_id: client_id.clone(),
            client_auth: *client_auth,
            params,
        })
    }
}

impl Minter {
    pub fn new(
        request: TokenRequest,
        secret: Secret,
        refresh: Option<Secret>,
        others: Vec<Secret>,
        links: Links,
    ) -> Self {
        // RFC 6749 has both halves form-encoded first.
        let encoded = Secret::new(form_encoded(secret.reveal()).as_bytes());
        let pair = basic(Some(&form_encoded(request.client_id.as_bytes())), &encoded);
        let first = refresh.as_ref().map(|token| Secret::new(token.reveal()));
        let known =
            Known { refresh, unsaved: false, tokens: VecDeque::new(), secrets: Secrets::new([]) };
        let minter = Self {
            request,
            others,
            client: (!secret.reveal().is_empty()).then_some([secret, pair]),
            links,
            latest: Mutex::default(),
            known: Mutex::new(known),
        };
        minter.remember(first);
        minter
    }

    pub fn secrets(&self) -> Secrets {
        lock(&self.known).secrets.clone()
    }

    pub async fn lease(self: &Arc<Self>, client: &Client) -> Result<Lease, Refusal> {
        let minting = {
            let mut latest = lock(&self.latest);
            match latest.as_ref().map(|minting| (minting, minting.peek())) {
                Some((_, Some(Ok(token)))) if token.is_live() => {
                    return Ok(Lease { token: token.clone(), fresh: false });
                }
                Some((minting, None)) => minting.clone(),
                _ => {
                    let minting = self.clone().mint(client.clone()).boxed().shared();
                    // It goes on if every caller is cancelled, because a refresh token may work once.
                    tokio::spawn(minting.clone());
                    latest.insert(minting).clone()
                }
            }
        };
        Ok(Lease { token: minting.await?, fresh: true })
    }

    async fn mint(self: Arc<Self>, client: Client) -> Result<Arc<Token>, Refusal> {
        let asked = Moment::now();
        let (status, granted) = self.ask(&client).await?;
        let secret = |text: Option<String>| {
            text.filter(|text| !text.is_empty()).map(|text| Secret::new(text.as_bytes()))
        };
        let (access, refresh) = (secret(granted.access_token), secret(granted.refresh_token));
        self.remember(access.iter().chain(&refresh).map(|token| Secret::new(token.reveal())));
        let Some(value) = access.filter(|_| status.is_success()) else {
            let error = granted.error.map(|error| quoted(&self.secrets().text(&error, &mut 0)));
            return Err(Code::AuthFailed.because(format!(
                "The token endpoint answered {} with {}, so nothing was sent. If that lasts, the \
                 owner can enter a new secret with `postern rotate`.",
                status.as_u16(),
                error.as_deref().unwrap_or("no token"),
            )));
        };
        self.keep(refresh).await?;
        let life = granted
            .expires_in
            .and_then(|life| life.as_f64().or_else(|| life.as_str()?.parse().ok()));
        let life = life.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let renew_at = life.map(|life| asked + (life - (life / 10).min(Duration::from_secs(60))));
        Ok(Arc::new(Token { value, renew_at, retired: AtomicBool::new(false) }))
    }

    async fn ask(&self, client: &Client) -> Result<(http::StatusCode, Granted), Refusal> {
        let headers =
            [("content-type", "application/x-www-form-urlencoded"), ("accept", "application/json")];
        let mut message = Message::new(
            http::Method::POST,
            self.request.url.url().clone(),
            headers,
            self.form().into(),
        )?;
        if let Some([_, pair]) = self.client_by(ClientAuth::Basic) {
            message.authorize(b"Basic ", pair)?;
        }
        let (mut timer, secrets) = (Timer::new(TIMEOUT, Delivery::Kept, None), self.secrets());
        let failed = |refusal: Refusal| {
            refusal.code.because(format!("No OAuth token could be had. {refusal}"))
        };
        let response = exchange(client, message, &mut timer).await;
        let response = response.map_err(Failure::refusal).map_err(failed)?;
        let status = response.status();
        let mut body = Body::open(response, &secrets, &mut timer).await;
        let text = body.collect(ANSWER_LIMIT, &mut timer).await;
        match body.cut {
            Some(cut) if status.is_success() => Err(failed(cut)),
            _ => Ok((status, serde_json::from_slice(&text).unwrap_or_default())),
        }
    }

    fn client_by(&self, way: ClientAuth) -> Option<&[Secret; 2]> {
        self.client.as_ref().filter(|_| self.request.client_auth == way)
    }

    fn form(&self) -> String {
        let known = lock(&self.known);
        let grant = if known.refresh.is_some() { "refresh_token" } else { "client_credentials" };
        let optional = [
            ("refresh_token", known.refresh.as_ref().map(Secret::reveal)),
            (
                "client_id",
                self.client_by(ClientAuth::Basic)
                    .is_none()
                    .then_some(self.request.client_id.as_bytes()),
            ),
            ("client_secret", self.client_by(ClientAuth::Body).map(|[secret, _]| secret.reveal())),
        ];
        let params =
            self.request.params.iter().map(|(name, value)| (&**name, Some(value.as_bytes())));
        let pairs = optional.into_iter().chain(params).filter_map(|(name, value)| {
            Some(format!("&{}={}", form_encoded(name.as_bytes()), form_encoded(value?)))
        });
        format!("grant_type={grant}{}", String::from_iter(pairs))
    }

    /// A rotated refresh token is on disk before its access token is used. If the vault cannot store
    /// it, it stays here for the next try.
    async fn keep(&self, rotated: Option<Secret>) -> Result<(), Refusal> {
        let unsaved = {
            let known = &mut *lock(&self.known);
            if let (Some(current), Some(rotated)) = (&mut known.refresh, rotated) {
                known.unsaved |= current.reveal() != rotated.reveal();
                *current = rotated;
            }
            known
                .refresh
                .as_ref()
                .filter(|_| known.unsaved)
                .map(|token| Secret::new(token.reveal()))
        };
        let Some(token) = unsaved else { return Ok(()) };
        let Answer::Stored = self.links.ask_vault(&Ask::Store(token)).await else {
            return Err(Code::AuthFailed.because(
                "The vault could not store the new refresh token, so nothing was sent. \
                 The owner can free disk space; then try again.",
            ));
        };
        lock(&self.known).unsaved = false;
        Ok(())
    }

    fn remember(&self, tokens: impl IntoIterator<Item = Secret>) {
        let known = &mut *lock(&self.known);
        tokens.into_iter().for_each(|token| known.tokens.push_front(token));
        known.tokens.truncate(REMEMBERED);
        let all = self
            .client
            .iter()
            .flatten()
            .chain(&known.refresh)
            .chain(&known.tokens)
            .chain(&self.others);
        known.secrets = Secrets::new(all.map(Secret::reveal));
    }
}
