//! Putting the secret on a request. No other file reads it, but for [`crate::oauth`].

use crate::oauth::{Lease, Minter, TokenRequest};
use crate::{Client, Message};
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{self as sigv4, SignableBody, SignableRequest, SigningSettings};
use aws_sigv4::sign::v4::SigningParams;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use protocol::executor::Links;
use protocol::messages::loan::Lent;
use protocol::refusal::{Code, Refusal};
use protocol::rules::http::Auth;
use protocol::rules::{Credential, Service};
use protocol::slots::{Further, Slot};
use protocol::{scrub::Secrets, secret::Secret};
use std::{sync::Arc, time::SystemTime};
use url::{Url, form_urlencoded};

/// What S3 escapes in a path before it checks a signature.
const S3_ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

/// Tokens such as Telegram's hold a colon, which their servers expect as it is.
const PATH_ESCAPED: &AsciiSet = &S3_ESCAPED.add(b'/').remove(b':');

pub enum Authority {
    Fixed { secret: Secret, proxy: Vec<Secret>, secrets: Secrets },
    Minted(Arc<Minter>),
}

pub struct Applied {
    pub secrets: Secrets,
    pub token: Option<Lease>,
}

impl Authority {
    pub fn new(credential: &Credential, lent: Lent, mut further: Further, links: Links) -> Self {
        let none = || Secret::new(b"");
        let (secret, refresh) = match lent {
            Lent::Secret(secret) => (secret, None),
            Lent::Refresh { token } => {
                (further.take(Slot::Client).unwrap_or_else(none), Some(token))
            }
            Lent::PublicKey(_) => (none(), None),
        };
        // A proxy's refusal, or a server behind it, may echo these too.
        let proxy = Vec::from_iter(
            proxy_login(credential, &further).into_iter().chain(further.take(Slot::Proxy)),
        );
        if let Service::Http(http) = &credential.service
            && let Some(request) = TokenRequest::of(&http.auth)
        {
            return Self::Minted(Arc::new(Minter::new(request, secret, refresh, proxy, links)));
        }
        let mut users = Vec::from_iter(credential.endpoints().filter_map(|to| match &to.auth {
            Auth::Basic { user } => Some(user),
            _ => None,
        }));
        users.sort();
        users.dedup();
        let pairs = Vec::from_iter(users.into_iter().map(|user| basic(user.as_deref(), &secret)));
        let secrets = Secrets::new(pairs.iter().chain(&proxy).chain([&secret]).map(Secret::reveal));
        Self::Fixed { secret, proxy, secrets }
    }

    /// A target that the server names, without the secret that `auth` adds to each request. The
    /// rules would refuse it, and the next request adds it again.
    pub fn strip(&self, auth: &Auth, url: &mut Url) -> Option<()> {
        match (auth, self) {
            (Auth::Query { name }, _) => {
                let ours = |pair: &str| {
                    form_urlencoded::parse(pair.as_bytes()).any(|(key, _)| key == *name)
                };
                let pairs = url.query().into_iter().flat_map(|query| query.split('&'));
                let rest = Vec::from_iter(pairs.filter(|pair| !ours(pair))).join("&");
                url.set_query((!rest.is_empty()).then_some(&rest));
            }
            (Auth::Path { format }, Self::Fixed { secret, .. }) => {
                let rest = url.path().strip_prefix(&path_prefix(format, secret))?.to_owned();
                url.set_path(Some(&rest).filter(|rest| rest.starts_with('/'))?);
            }
            _ => {}
        }
        Some(())
    }

    pub async fn apply(
        &self,
        auth: &Auth,
        message: &mut Message,
        client: &Client,
    ) -> Result<Applied, Refusal> {
        let (secret, proxy, mut secrets) = match self {
            Self::Fixed { secret, proxy, secrets } => (secret, proxy, secrets.clone()),
            Self::Minted(minter) => {
                let lease = Box::pin(minter.lease(client)).await?;
                message.authorize(b"Bearer ", lease.token())?;
                return Ok(Applied { secrets: minter.secrets(), token: Some(lease) });
            }
        };
        match auth {
            Auth::Bearer {} => message.authorize(b"Bearer ", secret)?,
            Auth::Basic { user } => {
                message.authorize(b"Basic ", &basic(user.as_deref(), secret))?
            }
            Auth::Header { name, format } => {
                let parts = format.as_deref().unwrap_or("{secret}").split("{secret}");
                let value = Vec::from_iter(parts.map(str::as_bytes)).join(secret.reveal());
                message.set_secret(name.as_str(), &value)?;
            }
            Auth::Query { name } => {
                let given = message.url.query().filter(|query| !query.is_empty());
                let query = given.map_or(String::new(), |query| format!("{query}&"));
                let pair = [name.as_bytes(), secret.reveal()].map(form_encoded).join("=");
                message.url.set_query(Some(&(query + &pair)));
            }
            Auth::Path { format } => {
                let path = [&path_prefix(format, secret), message.url.path()].concat();
                message.url.set_path(&path);
                // A secret of dots would be taken for a step up.
                if message.url.path() != path {
                    return Err(unusable());
                }
            }
            Auth::AwsSigv4 { access_key_id, region, service } => {
                let signature =
                    sign(message, access_key_id, secret, region, service).ok_or_else(unusable)?;
                // For some minutes, it lets anyone repeat the request.
                secrets = Secrets::new(
                    proxy.iter().chain([secret]).map(Secret::reveal).chain([signature.as_bytes()]),
                );
            }
            Auth::Oauth2 { .. } => return Err(unusable()),
        }
        Ok(Applied { secrets, token: None })
    }
}

impl Message {
    pub fn authorize(&mut self, scheme: &[u8], token: &Secret) -> Result<(), Refusal> {
        self.set_secret("authorization", &[scheme, token.reveal()].concat())
    }

    fn set_secret(&mut self, name: &str, value: &[u8]) -> Result<(), Refusal> {
        let mut value = HeaderValue::from_bytes(value).map_err(|_| unusable())?;
        // Keeps it out of HTTP/2's compression table.
        value.set_sensitive(true);
        self.headers.insert(HeaderName::try_from(name).map_err(|_| unusable())?, value);
        Ok(())
    }
}

pub fn basic(user: Option<&str>, secret: &Secret) -> Secret {
    let pair = match user {
        Some(user) => [user.as_bytes(), secret.reveal()],
        None => [secret.reveal(), b""],
    };
    Secret::new(BASE64_STANDARD.encode(pair.join(&b':')).as_bytes())
}

/// What follows `Basic` in a login to the proxy.
pub fn proxy_login(credential: &Credential, further: &Further) -> Option<Secret> {
    let Service::Http(http) = &credential.service else { return None };
    let user = percent_decode_str(http.proxy.as_ref()?.user()?).decode_utf8_lossy();
    Some(basic(Some(&user), further.get(Slot::Proxy)?))
}

fn path_prefix(format: &str, secret: &Secret) -> String {
    format.replacen("{secret}", &percent_encode(secret.reveal(), PATH_ESCAPED).to_string(), 1)
}

pub fn form_encoded(bytes: &[u8]) -> String {
    form_urlencoded::byte_serialize(bytes).collect()
}

/// Adds the headers, and gives the signature.
fn sign(
    message: &mut Message,
    key_id: &str,
    key: &Secret,
    region: &str,
    service: &str,
) -> Option<String> {
    let mut settings = SigningSettings::default();
    let mut url = message.url.clone();
    if service == "s3" {
        let path = Vec::from_iter(percent_decode_str(url.path()));
        url.set_path(&percent_encode(&path, S3_ESCAPED).to_string());
        settings.percent_encoding_mode = sigv4::PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = sigv4::UriPathNormalizationMode::Disabled;
        settings.payload_checksum_kind = sigv4::PayloadChecksumKind::XAmzSha256;
    }
    // Gateways on the way rewrite it.
    settings.excluded_headers.get_or_insert_default().push("accept-encoding".into());
    let key = str::from_utf8(key.reveal()).ok()?;
    let identity = Credentials::new(key_id, key, None, None, "postern").into();
    let params = SigningParams::builder().identity(&identity).region(region).name(service);
    let params = params.time(SystemTime::now()).settings(settings).build().ok()?.into();
    let headers = (message.headers.iter())
        .filter_map(|(name, value)| Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?)));
    let body = match message.rest {
        Some(_) => SignableBody::UnsignedPayload,
        None => SignableBody::Bytes(&message.body),
    };
    let request = SignableRequest::new(message.method.as_str(), url.as_str(), headers, body);
    let (additions, signature) = sigv4::sign(request.ok()?, &params).ok()?.into_parts();
    for (name, value) in additions.headers() {
        message.set_secret(name, value.as_bytes()).ok()?;
    }
    Some(signature)
}

fn unusable() -> Refusal {
    Code::AuthFailed.because(
        "The stored secret cannot be put on a request in the way that `auth` says. \
         The owner can enter it again with `postern rotate`.",
    )
}
