//! The HTTP client. Its trust, its proxy and its addresses come from the sealed rules and the
//! supervisor, and never from files or the environment.

use crate::pins::Pins;
use protocol::executor::Links;
use protocol::lock;
use protocol::refusal::{Code, Refusal};
use protocol::rules::{Credential, Service};
use protocol::secret::Secret;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore, client::WebPkiServerVerifier, crypto::CryptoProvider};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{error::Error, net::SocketAddr, time::Duration};
use tokio::sync::OnceCell;

pub const MOST_HEADERS: usize = 1000;

type Fault = Box<dyn Error + Send + Sync>;

#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    credential: Credential,
    proxy_login: Option<Secret>,
    links: Links,
    /// For [`Lane::Shared`] and [`Lane::Own`].
    built: [Mutex<Arc<OnceCell<reqwest::Client>>>; 2],
    /// The server has said that it speaks nothing but HTTP/2.
    http2_only: AtomicBool,
    shared_by: Sharing,
}

/// One for each request that may be using the shared connection. It goes with its answer.
#[derive(Clone, Default)]
pub struct Sharing(Arc<()>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// HTTP/2, where the server has it.
    Shared,
    /// HTTP/1.1, for what may be a download: HTTP/2's frames cost both ends half as much again, and
    /// its window limits a stream to 2 MiB a round trip.
    Own,
    /// As `Shared` if nothing else uses that, and else a new connection. Behind other streams HTTP/2
    /// would queue an approved request where its authority can no longer be checked.
    Approved,
}

impl Client {
    pub fn new(credential: Credential, proxy_login: Option<Secret>, links: Links) -> Self {
        let (built, http2_only, shared_by) = Default::default();
        Self(Arc::new(Inner { credential, proxy_login, links, built, http2_only, shared_by }))
    }

    pub fn needs_http2(&self) {
        self.0.http2_only.store(true, Relaxed);
    }

    /// After a wait that timed out or was given up, later calls get new connections. What froze one
    /// has often frozen the idle ones too, and HTTP/2 would go on sharing it.
    pub fn distrust(&self) {
        self.0.built.iter().for_each(|built| *lock(built) = Arc::default());
    }

    pub async fn get(&self, lane: Lane) -> Result<(reqwest::Client, Option<Sharing>), Refusal> {
        let lane = match lane {
            Lane::Own if self.0.http2_only.load(Relaxed) => Lane::Shared,
            Lane::Approved if Arc::strong_count(&self.0.shared_by.0) == 1 => Lane::Shared,
            lane => lane,
        };
        let sharing = (lane == Lane::Shared).then(|| self.0.shared_by.clone());
        // An approved request that cannot share gets a client that nobody keeps.
        let built =
            self.0.built.get(lane as usize).map(|built| lock(built).clone()).unwrap_or_default();
        let client = built.get_or_try_init(|| Box::pin(self.build(lane))).await;
        client.map(|client| (client.clone(), sharing)).map_err(|_| {
            Code::TlsError.because(
                "No trusted certificates could be loaded, so nothing was sent. The owner can install \
                 the system's CA certificates, or check the credential's `ca_file`.",
            )
        })
    }

    async fn build(&self, lane: Lane) -> Result<reqwest::Client, Fault> {
        let Service::Http(http) = &self.0.credential.service else { return Err("not HTTP".into()) };
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?;
        let tls = match &http.ca {
            Some(pem) => {
                tls.dangerous().with_custom_certificate_verifier(Arc::new(pins(pem, provider)?))
            }
            None => tls.with_root_certificates(self.system_roots().await?),
        };
        let mut tls = tls.with_no_client_auth();
        tls.alpn_protocols.extend((lane != Lane::Own).then(|| b"h2".into()));
        tls.alpn_protocols.push(b"http/1.1".into());
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .dns_resolver(self.clone())
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(Duration::from_secs(30))
            .user_agent(format!("postern/{}", protocol::VERSION))
            .http1_max_headers(MOST_HEADERS)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            // Each stream has a window of its own. Stalled ones must not use up the connection's.
            .http2_initial_connection_window_size(1 << 30)
            .http2_max_header_list_size(256 << 10);
        // reqwest's 30 s would end an upload to a busy server, whatever the capability's `timeout`.
        #[cfg(target_os = "linux")]
        {
            builder = builder.tcp_user_timeout(None);
        }
        if let Some(proxy) = &http.proxy {
            let mut through = reqwest::Proxy::all(proxy.url().origin().ascii_serialization())?;
            if let Some(login) = &self.0.proxy_login {
                let mut value =
                    http::HeaderValue::from_bytes(&[b"Basic ", login.reveal()].concat())?;
                value.set_sensitive(true);
                through = through.custom_http_auth(value);
            }
            builder = builder.proxy(through);
        }
        Ok(builder.build()?)
    }

    async fn system_roots(&self) -> Result<RootCertStore, Fault> {
        let mut roots = RootCertStore::empty();
        if self.0.credential.destinations().iter().any(|to| !to.loopback_only) {
            let system = self.0.links.roots().await?;
            roots.add_parsable_certificates(system.iter().map(|der| CertificateDer::from(&**der)));
        }
        Ok(roots)
    }
}

fn pins(pem: &str, provider: Arc<CryptoProvider>) -> Result<Pins, Fault> {
    let sealed = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>()?;
    let mut roots = RootCertStore::empty();
    for certificate in &sealed {
        roots.add(certificate.clone())?;
    }
    let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?;
    Ok(Pins { usual, sealed })
}

impl Resolve for Client {
    fn resolve(&self, name: Name) -> Resolving {
        let inner = self.0.clone();
        Box::pin(async move {
            let destinations = inner.credential.destinations().into_iter().enumerate();
            // We are not told the port, so the stricter of two destinations on one host decides.
            let (index, _) = (destinations.filter(|(_, to)| to.host == name.as_str()))
                .max_by_key(|(_, to)| to.loopback_only)
                .ok_or("it is not one of this credential's hosts")?;
            let addresses = inner.links.addresses(index).await?;
            Ok(Box::new(addresses.into_iter().map(|ip| SocketAddr::new(ip, 0))) as Addrs)
        })
    }
}
