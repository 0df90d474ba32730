//! A streamed call, and its answer as an HTTP response.

use super::Run;
use crate::envelope::{End, Outcome};
use crate::session::Pending;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, TRAILER};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame};
use protocol::ids::CredentialName;
use protocol::lock;
use protocol::messages::agent::{Answer, Call};
use protocol::outcome::{Head, State, Tail, WINDOW, is_live};
use protocol::refusal::Code;
use protocol::request::{GitAction, Request};
use protocol::rules::{Credential, Effect};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

const NOTE: HeaderName = HeaderName::from_static("postern-note");

pub type Response = http::Response<Either<Full<Bytes>, Exchange>>;

pub struct Exchange {
    pub pending: Pending,
    /// Answers that came before they were wanted.
    pub held: VecDeque<Answer>,
    pub rules: Option<Credential>,
    request: Box<Request>,
    /// How much of a promised length is still to come.
    unsent: Option<u64>,
    /// The bytes that complete that length. They wait until the outcome is journaled.
    last: Option<Bytes>,
    uncredited: usize,
    ended: bool,
    /// Whether hyper has had its turn to write what came before a cut.
    flushed: bool,
}

/// Makes hyper break the connection, so that the client cannot take a part for the whole.
#[derive(Debug, thiserror::Error)]
#[error("the answer was cut short")]
pub struct Cut;

impl Exchange {
    /// Comes back with the front's first word on the request, under rules that both know.
    pub async fn start(run: &Run, name: CredentialName, request: Request) -> Result<Self, Outcome> {
        loop {
            let (rules, version) = lock(&run.known).get(&name).cloned().unzip();
            let session = run.tools.broker.session(|| None).await?;
            let mut pending = session.ask(Call::Stream(name.clone(), request.clone(), version));
            // A push must go on reading from git while its card waits. Listing its refs came first.
            let first = if is_push(&request) { None } else { pending.next().await };
            if let Some(Answer::Rules(offer)) = first {
                lock(&run.known).insert(name.clone(), (offer.credential, offer.version));
                continue;
            }
            let (held, request) = (first.into_iter().collect(), request.into());
            return Ok(Self {
                pending,
                held,
                rules,
                request,
                unsent: None,
                last: None,
                uncredited: 0,
                ended: false,
                flushed: false,
            });
        }
    }

    pub async fn response(mut self) -> Result<Response, Outcome> {
        let (id, status, headers) = match self.next().await {
            Some(Answer::Head(id, Head::Http { status, headers })) => (id, status, headers),
            last => return Err(self.outcome(last)),
        };
        // Waiting for what follows lets a failure still be told as one, and saves a write.
        let header =
            |wanted| headers.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
        self.unsent = header("content-length").and_then(|length| length.parse().ok());
        if self.unsent.is_some() || !header("content-type").is_some_and(|kind| is_live(kind)) {
            match self.next().await {
                Some(answer) if !matches!(&answer, Answer::Operation(end) if end.state != State::Completed) =>
                {
                    self.held.push_front(answer);
                }
                last => return Err(self.outcome(last)),
            }
        }
        let streams = self.unsent.is_none();
        let mut response = http::Response::new(Either::Right(self));
        *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
        for (name, value) in
            headers.into_iter().chain([("postern-operation".into(), id.to_string())])
        {
            if let (Ok(name), Ok(value)) =
                (HeaderName::try_from(name), HeaderValue::try_from(value))
            {
                response.headers_mut().append(name, value);
            }
        }
        if streams {
            response.headers_mut().insert(TRAILER, NOTE.into());
        }
        Ok(response)
    }

    async fn next(&mut self) -> Option<Answer> {
        poll_fn(|context| self.poll_next(context)).await
    }

    fn poll_next(&mut self, context: &mut Context) -> Poll<Option<Answer>> {
        loop {
            match self
                .held
                .pop_front()
                .map_or_else(|| self.pending.poll_next(context), |held| Some(held).into())
            {
                Poll::Ready(Some(Answer::Took(_))) => {}
                other => return other,
            }
        }
    }

    fn outcome(&self, last: Option<Answer>) -> Outcome {
        let end = match last {
            Some(Answer::Rules(_)) => End::Answered(Answer::Refused(
                Code::Unavailable
                    .because("The owner changed this credential meanwhile. Push again."),
            )),
            Some(answer) => End::Answered(answer),
            None if self.may_have_written() => End::unknown(None),
            None => End::lost(),
        };
        Outcome { sequence: Some(self.pending.sequence), end }
    }

    /// The front acts only under the very rules that we have, so this is no guess.
    fn may_have_written(&self) -> bool {
        match &*self.request {
            Request::Git(_) => is_push(&self.request),
            request => (self.rules.as_ref().and_then(|rules| rules.route(request).ok()))
                .is_some_and(|(clearance, _)| clearance.effect == Effect::Write),
        }
    }

    fn credit(&mut self, length: usize) {
        self.uncredited += length;
        if self.uncredited >= WINDOW / 4 {
            let credit = std::mem::take(&mut self.uncredited);
            self.pending.session.tell(Call::Credit(self.pending.sequence, credit));
        }
    }

    /// An answer that was cut comes up to its stated length only if its note says so.
    fn ends_well(&self, last: &Answer) -> bool {
        matches!(last, Answer::Operation(end) if end.state == State::Completed)
            && (self.unsent == Some(0) || !tail_of(last).is_some_and(|tail| tail.truncated))
    }
}

fn is_push(request: &Request) -> bool {
    matches!(request, Request::Git(git) if matches!(git.action, GitAction::Push { .. }))
}

/// For an echo that was found after the head had gone.
fn trailer(last: &Answer) -> Option<HeaderMap> {
    let note = HeaderValue::try_from(tail_of(last)?.note.as_ref()?).ok()?;
    Some(HeaderMap::from_iter([(NOTE, note)]))
}

fn tail_of(answer: &Answer) -> Option<&Tail> {
    let Answer::Operation(operation) = answer else { return None };
    operation.result.as_ref()?.tail.as_ref()
}

impl Body for Exchange {
    type Data = Bytes;
    type Error = Cut;

    /// hyper asks only when it has room, so a slow client slows its own server and nobody else.
    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Cut>>> {
        loop {
            if self.ended {
                return Poll::Ready(None);
            }
            match ready!(self.poll_next(context)) {
                Some(Answer::Chunk(bytes)) => {
                    self.credit(bytes.len());
                    self.unsent =
                        self.unsent.map(|unsent| unsent.saturating_sub(bytes.len() as u64));
                    if self.unsent != Some(0) {
                        return Poll::Ready(Some(Ok(Frame::data(bytes))));
                    }
                    self.last = Some(bytes);
                }
                Some(end) if self.ends_well(&end) => {
                    self.ended = true;
                    let frame = self
                        .last
                        .take()
                        .map(Frame::data)
                        .or_else(|| trailer(&end).map(Frame::trailers));
                    return Poll::Ready(frame.map(Ok));
                }
                _ if std::mem::replace(&mut self.flushed, true) => {
                    return Poll::Ready(Some(Err(Cut)));
                }
                _ => {
                    context.waker().wake_by_ref();
                    return Poll::Pending;
                }
            }
        }
    }
}

/// SDKs retry a 502, which is safe for what had no effect, and never a 403.
pub fn refusal(outcome: &Outcome) -> Response {
    let status = if outcome.state() == State::Failed {
        StatusCode::BAD_GATEWAY
    } else {
        StatusCode::FORBIDDEN
    };
    let mut response = whole(status, "application/json", outcome.envelope() + "\n");
    if let Some(Ok(code)) = outcome.error().map(|error| error.code.to_string().try_into()) {
        response.headers_mut().insert("postern-error", code);
    }
    response
}

pub fn whole(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = http::Response::new(Either::Left(Full::new(body.into())));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
