//! Why no answer came, and whether the server may have acted all the same.

use protocol::outcome::{Ending, Tail};
use protocol::refusal::{Code, Refusal};
use protocol::scrub::Secrets;
use protocol::text::{Inert, clip};
use rustls::AlertDescription::NoApplicationProtocol;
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
    pub fn of(error: &reqwest::Error, started: bool, secrets: &Secrets) -> Self {
        let refusal = explain(error, secrets);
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

/// No message tells the agent to try again unless nothing was sent: it may have been a write.
fn explain(error: &reqwest::Error, secrets: &Secrets) -> Refusal {
    let host = error.url().and_then(|url| url.host_str()).unwrap_or("the server");
    let cause = cause(error, secrets);
    if !error.is_connect() {
        return match find::<hyper::Error>(error) {
            Some(error) if error.is_parse() => Code::BadResponse.because(format!(
                "The answer of {host} is not HTTP: {cause}. The owner can check the credential's `origin`."
            )),
            _ => Code::ConnectionLost.because(format!(
                "The connection to {host} ended before an answer: {cause}."
            )),
        };
    }
    let advice = match find::<rustls::Error>(error) {
        Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
            "No trusted CA signed its certificate. If it has a private CA, the owner can add the \
             credential again with `ca_file`"
        }
        Some(_) => {
            "The owner can check the server's certificate, and the credential's `origin` and `ca_file`"
        }
        None => {
            let way = if error.proxy_url().is_some() { " through the proxy" } else { "" };
            return Code::Unreachable.because(format!(
                "Could not connect to {host}{way}: {cause}. Nothing was sent. Check the network, and try again."
            ));
        }
    };
    Code::TlsError.because(format!("TLS with {host} failed: {cause}. Nothing was sent. {advice}."))
}

/// The innermost error. The outer ones print the URL, which may hold the secret.
pub fn cause(error: &(dyn Error + 'static), secrets: &Secrets) -> String {
    let innermost = chain(error).last().filter(|error| !error.is::<reqwest::Error>());
    let text = innermost.map_or_else(|| "no cause is known".into(), ToString::to_string);
    Inert(clip(&secrets.text(&text, &mut 0), 300)).to_string()
}

pub fn find<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    chain(error).find_map(|error| error.downcast_ref())
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // An I/O error's `source` skips the error that it wraps.
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}
