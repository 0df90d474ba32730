//! Part of an object. A caller could fetch a secret that lies in it a few bytes at a time, so the part
//! is searched together with the bytes on each side of it, which take a request each. A
//! part of a compressed object means nothing alone, so that object is searched whole, once.

use crate::answer::{self, Filter};
use crate::{Failure, Http, Reply, Timer, body::Body};
use bytes::Bytes;
use http::StatusCode;
use http::header::{CONTENT_ENCODING, CONTENT_RANGE, ETAG, HeaderValue};
use protocol::coding::Coding;
use protocol::ids::Digest;
use protocol::outcome::Delivery;
use protocol::refusal::{Code, Refusal};
use protocol::request::{HttpRequest, Method, Request};
use protocol::rules::Cleared;
use protocol::scrub::{Scrubber, Secrets};
use protocol::{KIB, lock};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use tokio::sync::OnceCell;

const EDGE: u64 = 4 * KIB as u64;
const REMEMBERED: usize = 64;

pub enum Part {
    Between([Bytes; 2]),
    /// Of a compressed object that holds no echo. It leaves undecoded.
    OfSearched,
    /// Why it is withheld.
    Unchecked(Refusal),
}

/// Whether each of the latest compressed objects is free of the secret, by its path and ETag.
#[derive(Default)]
pub struct Searched(Mutex<VecDeque<(Digest, Arc<OnceCell<bool>>)>>);

/// Passes a part unchanged, or not at all.
pub struct Guard {
    scrubber: Scrubber,
    /// Of the bytes before the part, how many the scrubber has yet to give back.
    to_skip: usize,
    after: Bytes,
}

impl Http {
    /// For a 206. Absent if it holds the whole object, or no body.
    pub(crate) async fn part(
        &self,
        cleared: &Cleared<'_>,
        request: &HttpRequest,
        reply: &Reply,
        filter: &Filter<'_>,
        timer: &Timer,
    ) -> Option<Part> {
        if reply.bodiless {
            return None;
        }
        let headers = reply.response.headers();
        let stated = headers.get(CONTENT_RANGE).and_then(|range| around(range.to_str().ok()?));
        let codings =
            Coding::layers(headers.get_all(CONTENT_ENCODING).iter().map(HeaderValue::as_bytes));
        let coded = codings.is_none_or(|codings| !codings.is_empty());
        let why = match stated {
            Some([before, after]) if before.is_empty() && after.is_empty() => return None,
            _ if !filter.passes_all() => {
                "this capability filters answers, and a part cannot be filtered"
            }
            _ if request.header("range").is_none() => {
                "only a part that `Range` asks for can be checked for the secret"
            }
            _ if request.method != Method::Get || cleared.needs_approval() => {
                "its edges cannot be checked for the secret without sending the request again"
            }
            None => "the server did not say which part it is",
            _ if coded => match headers.get(ETAG).filter(|tag| tag.as_bytes().starts_with(b"\"")) {
                Some(tag) if timer.delivery() == Delivery::Streamed => {
                    match self.is_free_of_echoes(cleared, request, tag, timer).await {
                        Ok(true) => return Some(Part::OfSearched),
                        Ok(false) => "the object holds the secret",
                        Err(refusal) => return Some(Part::Unchecked(refusal)),
                    }
                }
                _ => {
                    "a part of a compressed object passes only under `postern run`, and with an ETag"
                }
            },
            Some([before, after]) => {
                let edges = tokio::try_join!(
                    self.edge(cleared, request, before),
                    self.edge(cleared, request, after)
                );
                return Some(
                    edges.map_or_else(Part::Unchecked, |edges| Part::Between(edges.into())),
                );
            }
        };
        Some(Part::Unchecked(withheld(why)))
    }

    /// Parts that are asked for at once share one search.
    async fn is_free_of_echoes(
        &self,
        cleared: &Cleared<'_>,
        request: &HttpRequest,
        tag: &HeaderValue,
        timer: &Timer,
    ) -> Result<bool, Refusal> {
        let verdict =
            self.searched.entry(Digest::of(&[request.target.as_bytes(), b" ", tag.as_bytes()]));
        let search = async {
            let timer =
                &mut Timer::new(cleared.capability().timeout, Delivery::Streamed, timer.stop());
            let Reply { response, secrets, .. } =
                self.read_again(cleared, request, None, timer).await?;
            if response.status() != StatusCode::OK || response.headers().get(ETAG) != Some(tag) {
                return Err(withheld("the object changed while it was checked for the secret"));
            }
            answer::is_free_of_echoes(response, &secrets, timer).await
        };
        verdict.get_or_try_init(|| search).await.copied()
    }

    /// The same request, for another range or for the whole.
    async fn read_again(
        &self,
        cleared: &Cleared<'_>,
        request: &HttpRequest,
        range: Option<String>,
        timer: &mut Timer,
    ) -> Result<Reply, Refusal> {
        let mut request = request.clone();
        request.headers.retain(|(name, _)| name != "range");
        request.headers.extend(range.map(|range| ("range".into(), range)));
        let request = Request::Http(request);
        let read = cleared.credential().clear(&cleared.capability().name, &request)?;
        Ok(self.read(&read, timer).await.map_err(Failure::refusal)?.0)
    }

    async fn edge(
        &self,
        cleared: &Cleared<'_>,
        request: &HttpRequest,
        range: Range<u64>,
    ) -> Result<Bytes, Refusal> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let range = Some(format!("bytes={}-{}", range.start, range.end - 1));
        let timer = &mut Timer::new(cleared.capability().timeout, Delivery::Kept, None);
        let Reply { response, secrets, .. } =
            self.read_again(cleared, request, range, timer).await?;
        match response.status() {
            StatusCode::PARTIAL_CONTENT => {}
            StatusCode::RANGE_NOT_SATISFIABLE => return Ok(Bytes::new()),
            _ => {
                return Err(withheld(
                    "the server did not give the bytes beside it, to check it for the secret",
                ));
            }
        }
        let mut body = Body::open(response, &secrets, timer).await;
        let bytes = body.collect(EDGE as usize, timer).await;
        body.cut.map_or(Ok(bytes), Err)
    }
}

impl Searched {
    fn entry(&self, object: Digest) -> Arc<OnceCell<bool>> {
        let mut all = lock(&self.0);
        if let Some((_, verdict)) = all.iter().find(|(known, _)| *known == object) {
            return verdict.clone();
        }
        let verdict = Arc::<OnceCell<bool>>::default();
        all.truncate(REMEMBERED - 1);
        all.push_front((object, verdict.clone()));
        verdict
    }
}

/// The edges of the part that `bytes FIRST-LAST/TOTAL` names.
fn around(content_range: &str) -> Option<[Range<u64>; 2]> {
    let (part, total) = content_range.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = part.split_once('-')?;
    let (first, end) = (first.parse::<u64>().ok()?, last.parse::<u64>().ok()?.checked_add(1)?);
    let total = total.parse().unwrap_or(u64::MAX);
    Some([first.saturating_sub(EDGE)..first, end..end.saturating_add(EDGE).min(total)])
}

fn withheld(why: &str) -> Refusal {
    Code::BadResponse
        .because(format!("This part is withheld: {why}. Ask for the whole object, without `Range` or a part's number."))
}

impl Guard {
    pub fn new(secrets: &Secrets, [before, after]: [Bytes; 2]) -> Self {
        let mut scrubber = secrets.scrubber();
        let to_skip = before.len().saturating_sub(scrubber.push(before.clone()).len());
        Self { scrubber, to_skip, after }
    }

    /// Takes the next piece, or none at the part's end.
    pub fn pass(&mut self, piece: Option<Bytes>) -> Result<Bytes, Refusal> {
        let (mut bytes, beyond) = match piece {
            Some(piece) => (self.scrubber.push(piece), 0),
            None => (self.scrubber.finish(self.after.clone()), self.after.len()),
        };
        if self.scrubber.redactions() > 0 {
            return Err(withheld("the object holds the secret there, or next to it"));
        }
        bytes.truncate(bytes.len().saturating_sub(beyond));
        let skipped = self.to_skip.min(bytes.len());
        self.to_skip -= skipped;
        Ok(bytes.split_off(skipped))
    }
}
