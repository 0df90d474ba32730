//! Refusals for S3's clients, which show nothing of an error that is not XML.

use super::answer::{self, Response};
use crate::envelope::Outcome;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, request::Parts};
use http_body_util::Either;

/// Absent unless the request is signed for S3.
pub fn refusal(parts: &Parts, outcome: &Outcome) -> Option<Response> {
    let signature = parts.headers.get(AUTHORIZATION)?.to_str().ok()?;
    let error = outcome.error().filter(|_| signature.contains("/s3/aws4_request"))?;
    let message = error.message.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let body = format!("<Error><Code>{}</Code><Message>{message}</Message></Error>\n", error.code);
    let mut response = answer::refusal(outcome).map(|_| Either::Left(body.into()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/xml"));
    Some(response)
}
