//! Downloads from other hosts. gh sends every host to the run's socket, also the storage that a
//! redirect names. The run fetches just those URLs, with no credential, as its command could.

use http::header::{self, HeaderName};
use http::{Method, request::Parts};
use protocol::address::{literal, permitted};
use protocol::refusal::{Code, Refusal};
use protocol::rules::{Credential, Service};
use protocol::text::quoted;
use protocol::{cause, lock};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use std::collections::VecDeque;
use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use url::{Position, Url};

const KEPT: usize = 256;
const LIFE: Duration = Duration::from_secs(300);
const SILENCE: Duration = Duration::from_secs(60);
const REDIRECTS: usize = 5;
/// Nothing else of a request goes on, so the run's token cannot.
const ASKED: [HeaderName; 5] =
    [header::ACCEPT, header::ACCEPT_ENCODING, header::IF_RANGE, header::RANGE, header::USER_AGENT];
const ANSWERED: [HeaderName; 7] = [
    header::CONTENT_DISPOSITION,
    header::CONTENT_ENCODING,
    header::CONTENT_LENGTH,
    header::CONTENT_RANGE,
    header::CONTENT_TYPE,
    header::ETAG,
    header::LAST_MODIFIED,
];

/// The latest redirects that gh was given.
#[derive(Default)]
pub struct Downloads(Mutex<VecDeque<Download>>);

#[derive(Clone)]
pub struct Download {
    url: Url,
    /// The credential's own, which an Enterprise server's storage is likely to share.
    ca: Option<String>,
    until: Instant,
}

#[derive(Debug, thiserror::Error)]
#[error("the address is link-local")]
struct LinkLocal;

impl Downloads {
    pub fn offer(&self, location: &str, credential: &Credential) {
        let (Ok(url), Service::Http(http)) = (Url::parse(location), &credential.service) else {
            return;
        };
        // gh asks for a source archive without this part of its path.
        let mut archive = url.clone();
        archive.set_path(&url.path().replacen("/legacy.", "/", 1));
        let mut offered = lock(&self.0);
        for url in [(archive != url).then_some(archive), Some(url)].into_iter().flatten() {
            offered.push_front(Download { url, ca: http.ca.clone(), until: Instant::now() + LIFE });
        }
        offered.truncate(KEPT);
    }

    pub fn find(&self, parts: &Parts) -> Option<Download> {
        let host = parts.headers.get(header::HOST)?.to_str().ok()?;
        let target = parts.uri.path_and_query()?;
        let is_asked_for = |download: &&Download| {
            let from_host = Position::BeforeHost..Position::AfterQuery;
            let asked = Url::parse(&format!("{}://{host}{target}", download.url.scheme()));
            Instant::now() < download.until
                && asked.is_ok_and(|asked| asked[from_host.clone()] == download.url[from_host])
        };
        let reads = [Method::GET, Method::HEAD].contains(&parts.method);
        lock(&self.0).iter().filter(|_| reads).find(is_asked_for).cloned()
    }
}

impl Download {
    pub async fn fetch(self, parts: &Parts) -> Result<http::Response<reqwest::Body>, Refusal> {
        let host = quoted(self.url.host_str().unwrap_or_default());
        let refusal = |error: &(dyn Error + 'static)| explain(&host, error);
        check(&self.url).map_err(|error| refusal(&error))?;
        let client = tokio::task::spawn_blocking(move || client(self.ca.as_deref())).await;
        let client = client.map_err(|error| refusal(&error))?.map_err(|error| refusal(&*error))?;
        let mut request = client.request(parts.method.clone(), self.url);
        for (name, value) in parts.headers.iter().filter(|(name, _)| ASKED.contains(name)) {
            request = request.header(name, value);
        }
        let answer = request.send().await.map_err(|error| refusal(&error))?;
        let (head, body) = http::Response::<reqwest::Body>::from(answer).into_parts();
        let mut response = http::Response::new(body);
        *response.status_mut() = head.status;
        for (name, value) in head.headers.iter().filter(|(name, _)| ANSWERED.contains(name)) {
            response.headers_mut().append(name, value.clone());
        }
        Ok(response)
    }
}

fn client(ca: Option<&str>) -> Result<reqwest::Client, Box<dyn Error + Send + Sync>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let sealed = CertificateDer::pem_slice_iter(ca.unwrap_or_default().as_bytes());
    roots.add_parsable_certificates(sealed.flatten());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let redirects = Policy::custom(|hop| match check(hop.url()) {
        Ok(()) => Policy::limited(REDIRECTS).redirect(hop),
        Err(error) => hop.error(error),
    });
    let builder = reqwest::Client::builder().tls_backend_preconfigured(tls).dns_resolver(Resolver);
    let builder = builder.redirect(redirects).referer(false);
    Ok(builder.connect_timeout(SILENCE).read_timeout(SILENCE).build()?)
}

/// An address in a URL never comes to the resolver.
fn check(url: &Url) -> Result<(), LinkLocal> {
    match literal(url) {
        Some(address) if !permitted(address) => Err(LinkLocal),
        _ => Ok(()),
    }
}

struct Resolver;

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let kept = Vec::from_iter(found.filter(|address| permitted(address.ip())));
            if kept.is_empty() {
                return Err(LinkLocal.into());
            }
            Ok(Box::new(kept.into_iter()) as Addrs)
        })
    }
}

fn explain(host: &str, error: &(dyn Error + 'static)) -> Refusal {
    let (code, why) = if cause::find::<LinkLocal>(error).is_some() {
        (Code::NotAllowed, "leads to a link-local address, which is never fetched. Tell the owner")
    } else if cause::find::<rustls::Error>(error).is_some() {
        (
            Code::TlsError,
            "has no certificate from a CA of the system's or in the credential's `ca_file`",
        )
    } else if error.downcast_ref().is_some_and(reqwest::Error::is_redirect) {
        (Code::BadResponse, "keeps redirecting. Try again later")
    } else {
        (Code::ConnectionLost, "gave no answer. Check the network and the proxy variables")
    };
    code.because(format!("The download is at {host}, which {why}."))
}

#[cfg(test)]
mod tests {
    use super::*;

    // P3
    #[test]
    fn a_download_from_a_link_local_address_is_refused_in_every_spelling() {
        let allowed = |host| check(&Url::parse(&format!("http://{host}/a")).unwrap()).is_ok();
        assert!(
            !["169.254.0.1", "0xa9fe0001", "[fe80::1]", "[::ffff:a9fe:1]"].into_iter().any(allowed)
        );
        assert!(["192.0.2.7", "storage.invalid"].into_iter().all(allowed));
    }
}
