//! A private CA and one server certificate.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, pem::PemObject};

use crate::Scratch;

/// A server certificate under a CA of its own, as PEM files.
pub struct Certificate {
    pub ca_file: String,
    pub cert_file: String,
    pub key_file: String,
    pub(crate) config: Arc<ServerConfig>,
    _folder: Scratch,
}

impl Certificate {
    /// For `localhost` and `127.0.0.1`.
    pub fn loopback() -> Self {
        Self::new(&["localhost", "127.0.0.1"])
    }

    /// Its server ends the handshake with a client that offers only other protocols.
    pub fn speaking_only(mut self, protocol: &str) -> Self {
        Arc::make_mut(&mut self.config).alpn_protocols = vec![protocol.into()];
        self
    }

    /// The one that `script` leaves in `cert.pem`, with its key in `key.pem`. It is its own `ca_file`.
    #[track_caller]
    pub fn made_by(script: &str) -> Self {
        let folder = Scratch::new();
        crate::run(crate::command("sh").args(["-ec", script]).current_dir(folder.path())).ok();
        let [cert_file, key_file] =
            ["cert", "key"].map(|name| format!("{}/{name}.pem", folder.path().display()));
        let chain = vec![CertificateDer::from_pem_file(&cert_file).unwrap()];
        let config = serving(chain, PrivateKeyDer::from_pem_file(&key_file).unwrap());
        Self { ca_file: cert_file.clone(), cert_file, key_file, config, _folder: folder }
    }

    pub fn new(names: &[&str]) -> Self {
        let mut ca = CertificateParams::default();
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
        ca.distinguished_name.push(DnType::CommonName, "Postern test CA");
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();

        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let mut leaf = CertificateParams::new(names).unwrap();
        leaf.use_authority_key_identifier_extension = true;
        leaf.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate().unwrap();
        let leaf = leaf.signed_by(&key, &ca).unwrap();

        let private = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let folder = Scratch::new();
        Self {
            ca_file: folder.file("ca.pem", ca.pem()),
            cert_file: folder.file("cert.pem", leaf.pem()),
            key_file: folder.file("key.pem", key.serialize_pem()),
            config: serving(vec![leaf.der().clone()], private),
            _folder: folder,
        }
    }
}

fn serving(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Arc<ServerConfig> {
    let config = ServerConfig::builder_with_provider(Arc::new(default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(config.with_single_cert(chain, key).unwrap())
}
