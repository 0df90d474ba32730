//! Why no answer came, and whether the server may have acted all the same.

use crate::{client::MOST_HEADERS, pins};
use http::StatusCode;
use protocol::cause::{chain, find};
use protocol::messages::control::Unreachable;
use protocol::outcome::{Ending, Tail};
use protocol::refusal::{Code, Refusal};
use rustls::AlertDescription::{self, NoApplicationProtocol};
use rustls::CertificateError;
use std::{error::Error, io};

pub enum Failure {
    NotSent(Refusal),
    /// HTTP/2's word that the server did not begin on the request, as when it retires a connection.
    Declined(Refusal),
    /// The server ended the TLS handshake, as it was offered no protocol that it speaks.
    NoHttp1(Refusal),
    Unanswered(Refusal),
}

impl Failure {
    /// `started` says whether any of the request may have been written.
    pub fn of(error: &reqwest::Error, started: bool) -> Self {
        let refusal = explain(error);
        let declined = find::<h2::Error>(error).filter(|h2| h2.is_remote()).is_some_and(|h2| {
            h2.reason()
                == Some(if h2.is_go_away() {
                    h2::Reason::NO_ERROR
                } else {
                    h2::Reason::REFUSED_STREAM
                })
        });
        match find::<rustls::Error>(error) {
            Some(rustls::Error::AlertReceived(NoApplicationProtocol)) if !started => {
                Self::NoHttp1(refusal)
            }
            _ if declined => Self::Declined(refusal),
            _ => Self::after(started, refusal),
        }
    }

    pub fn after(started: bool, refusal: Refusal) -> Self {
        if started { Self::Unanswered(refusal) } else { Self::NotSent(refusal) }
    }

    pub fn refusal(self) -> Refusal {
        let (Self::NotSent(refusal)
        | Self::Declined(refusal)
        | Self::NoHttp1(refusal)
        | Self::Unanswered(refusal)) = self;
        refusal
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::NotSent(refusal)
    }
}

impl From<Failure> for Ending {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unanswered(refusal) => Self::Unanswered(refusal, Tail::default()),
            unsent => Self::NotSent(unsent.refusal()),
        }
    }
}

/// If this status is a gateway's word that it got no answer. The server behind it may have acted.
/// 520, 522 and 524 are Cloudflare's.
pub fn of_gateway(status: StatusCode) -> Option<Refusal> {
    let code = match status.as_u16() {
        502 | 520 => Code::ConnectionLost,
        504 | 522 | 524 => Code::Timeout,
        _ => return None,
    };
    Some(code.because(format!(
        "A gateway answered {}: it got no answer from the server behind it.",
        status.as_u16()
    )))
}

/// No message tells the agent to try again unless nothing was sent: it may have been a write. None
/// quotes an error, which could print the URL, and so the secret.
fn explain(error: &reqwest::Error) -> Refusal {
    let host = error.url().and_then(|url| url.host_str()).unwrap_or("the server");
    if !error.is_connect() {
        return match find::<hyper::Error>(error) {
            Some(error) if error.is_parse_too_large() => Code::BadResponse.because(format!(
                "The answer of {host} has more than {MOST_HEADERS} headers, or 400 KiB of them. Tell the owner."
            )),
            Some(error) if error.is_parse() => Code::BadResponse.because(format!(
                "The answer of {host} is not HTTP, or has a malformed header. The owner can check the credential's `origin`."
            )),
            _ => Code::ConnectionLost.because(format!("The connection to {host} ended before an answer: {}.", cause(error))),
        };
    }
    if let Some(tls) = find::<rustls::Error>(error) {
        let (cause, advice) = explain_tls(tls);
        return Code::TlsError.because(format!(
            "TLS with {host} failed: {cause}. Nothing was sent. The owner can {advice}."
        ));
    }
    // hyper-util does not export the type of a tunnel's error.
    let tunnel = |words: &str| {
        chain(error).any(|error| error.to_string() == format!("tunnel error: {words}"))
    };
    if tunnel("proxy authorization required") {
        return Code::AuthFailed.because(
            "The proxy wants a login, or refused this one. Nothing was sent. The owner can write \
             `proxy` as http://USER@HOST:PORT, and give the password with --proxy-secret-file.",
        );
    }
    let cause = if tunnel("unsuccessful") {
        "the proxy would not open a tunnel".into()
    } else {
        cause(error)
    };
    let way = if error.proxy_url().is_some() { " through the proxy" } else { "" };
    Code::Unreachable.because(format!(
        "Could not connect to {host}{way}: {cause}. Nothing was sent. Check the network, and try again."
    ))
}

/// The cause, and what the owner can do.
fn explain_tls(error: &rustls::Error) -> (&'static str, &'static str) {
    use CertificateError::*;
    const TRUST: &str = "add the credential again with that certificate, or its CA's, as `ca_file`";
    match error {
        rustls::Error::InvalidCertificate(flaw) => match flaw {
            UnknownIssuer | BadSignature => ("no trusted CA signed its certificate", TRUST),
            _ if pins::is_authority(flaw) => {
                ("its certificate is self-signed, and is not in the credential's `ca_file`", TRUST)
            }
            Expired | ExpiredContext { .. } => {
                ("its certificate has expired", "have it renewed, or check this machine's clock")
            }
            NotValidYet | NotValidYetContext { .. } => {
                ("its certificate is not valid yet", "check this machine's clock")
            }
            NotValidForName | NotValidForNameContext { .. } => (
                "its certificate is not valid for this name, going by its subjectAltName",
                "check the credential's `origin`",
            ),
            InvalidPurpose | InvalidPurposeContext { .. } => {
                ("its certificate is not for a server", "have a new one issued")
            }
            _ => (
                "its certificate is malformed, older than X.509 version 3, or weakly signed",
                "have a new one issued",
            ),
        },
        rustls::Error::InvalidMessage(_) => {
            ("what answers on that port is not TLS", "check the credential's `origin`")
        }
        rustls::Error::AlertReceived(AlertDescription::CertificateRequired) => (
            "it wants a client certificate, which Postern does not have",
            "use an endpoint that takes a token",
        ),
        rustls::Error::AlertReceived(AlertDescription::UnrecognisedName) => {
            ("it does not serve this name", "check the credential's `origin`")
        }
        _ => (
            "it has no version or cipher in common with us, or broke off the handshake",
            "check that it offers TLS 1.2 or 1.3",
        ),
    }
}

pub fn cause(error: &(dyn Error + 'static)) -> String {
    use io::ErrorKind::*;
    if let Some(ours) = find::<Unreachable>(error) {
        return ours.to_string();
    }
    let cause = match io_kind(error) {
        _ if let Some(tls) = find::<rustls::Error>(error) => explain_tls(tls).0,
        Some(ConnectionRefused) => "nothing listens on that port",
        Some(HostUnreachable | NetworkUnreachable | NetworkDown | AddrNotAvailable) => {
            "there is no route to it"
        }
        Some(PermissionDenied) => "this machine's firewall or sandbox forbids it",
        Some(TimedOut) => "it did not respond in time",
        Some(ConnectionReset | ConnectionAborted | BrokenPipe) => "it was reset",
        Some(InvalidData | InvalidInput) => "the server's framing is malformed",
        _ if find::<reqwest::Error>(error).is_some_and(reqwest::Error::is_timeout) => {
            "it did not respond in time"
        }
        _ if find::<h2::Error>(error).is_some_and(h2::Error::is_reset) => {
            "the server reset the stream"
        }
        _ => "the other end closed it",
    };
    cause.into()
}

/// Of the innermost I/O error.
pub fn io_kind(error: &(dyn Error + 'static)) -> Option<io::ErrorKind> {
    chain(error).filter_map(|error| error.downcast_ref::<io::Error>()).last().map(io::Error::kind)
}
