//! A server whose own certificate is in the sealed `ca`, as a self-signed one is. It needs no issuer.
//! Its dates, its name, and the proof that the server holds its key are checked as for any other.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use std::sync::Arc;

/// The start of a common name in DER: its identifier, 2.5.4.3.
const COMMON_NAME: &[u8] = b"\x06\x03\x55\x04\x03";

#[derive(Debug)]
pub struct Pins {
    pub usual: Arc<WebPkiServerVerifier>,
    pub sealed: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Pins {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(shown, intermediates, name, ocsp, now) {
            Err(Error::InvalidCertificate(flaw))
                if self.sealed.iter().any(|pin| pin == shown) && follows_dates(&flaw) =>
            {
                if !has_common_name(shown, name) {
                    verify_server_name(&ParsedCertificate::try_from(shown)?, name)?;
                }
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, shown, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, shown, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

/// The flaws that a pin makes up for. webpki finds them only in a certificate whose dates are good.
fn follows_dates(flaw: &CertificateError) -> bool {
    is_authority(flaw)
        || matches!(
            flaw,
            CertificateError::UnknownIssuer
                | CertificateError::NotValidForName
                | CertificateError::NotValidForNameContext { .. }
        )
}

/// `openssl req -x509` marks its certificates as a CA's.
pub fn is_authority(flaw: &CertificateError) -> bool {
    matches!(flaw, CertificateError::Other(other) if other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity))
}

/// Such a certificate often names its host nowhere else.
fn has_common_name(shown: &CertificateDer, name: &ServerName) -> bool {
    let Ok(certificate) = webpki::EndEntityCert::try_from(shown) else { return false };
    let (subject, host) = (certificate.subject(), name.to_str());
    memchr::memmem::find_iter(subject, COMMON_NAME).any(|at| {
        match &subject[at + COMMON_NAME.len()..] {
            [_kind, length, text @ ..] => text
                .get(..usize::from(*length))
                .is_some_and(|text| text.eq_ignore_ascii_case(host.as_bytes())),
            _ => false,
        }
    })
}
