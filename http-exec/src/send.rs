//! Sending one request, and knowing whether it left.

use crate::client::Lane;
use crate::{Client, Failure, Http, Timer, ranges::Part, timer::lapsed};
use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use hyper::body::{Frame, SizeHint};
use protocol::executor::Stop;
use protocol::outcome::{CHUNK, Delivery};
use protocol::refusal::{Code, Refusal};
use protocol::rules::http::{Auth, HttpPlan};
use protocol::{request, scrub::Secrets};
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use url::Url;

/// A request, but for its auth.
pub struct Message {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The rest of the body, if its length is not known.
    pub rest: Option<BoxStream<'static, Bytes>>,
    lane: Lane,
}

pub struct Reply {
    pub response: reqwest::Response,
    /// All that this answer could echo.
    pub secrets: Secrets,
    /// It answers a HEAD.
    pub bodiless: bool,
    pub part: Option<Part>,
    /// It refused a token that was minted earlier, and a new one may do.
    stale_token: bool,
}

impl Message {
    pub fn new<'a>(
        method: Method,
        url: Url,
        given: impl IntoIterator<Item = (&'a str, &'a str)>,
        body: Bytes,
    ) -> Result<Self, Refusal> {
        let mut headers = HeaderMap::with_capacity(8);
        // Compression would make ETags weak. A server that compresses anyway is decoded.
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        if body.is_empty() && matches!(method, Method::POST | Method::PUT | Method::PATCH) {
            headers.insert(header::CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        for (name, value) in given {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            header.and_then(|(name, value)| headers.try_append(name, value).ok()).ok_or_else(
                || Code::InvalidRequest.because("A header cannot be sent. Leave it out."),
            )?;
        }
        Ok(Self { method, url, headers, body, rest: None, lane: Lane::Approved })
    }

    pub fn of(plan: &HttpPlan) -> Result<Self, Refusal> {
        let method = match plan.request.method {
            request::Method::Get => Method::GET,
            request::Method::Head => Method::HEAD,
            request::Method::Options => Method::OPTIONS,
            request::Method::Post => Method::POST,
            request::Method::Put => Method::PUT,
            request::Method::Patch => Method::PATCH,
            request::Method::Delete => Method::DELETE,
        };
        Self::new(method, plan.url.clone(), plan.headers(), plan.request.body.clone())
    }
}

impl Http {
    /// Sends it at most once.
    pub(crate) async fn send(
        &self,
        mut message: Message,
        auth: &Auth,
        timer: &mut Timer,
    ) -> Result<Reply, Failure> {
        let applied =
            timer.before_sending(self.authority.apply(auth, &mut message, &self.client)).await??;
        let bodiless = message.method == Method::HEAD;
        let response = exchange(&self.client, message, timer).await?;
        let refused = response.status() == StatusCode::UNAUTHORIZED;
        let stale_token = applied.token.is_some_and(|token| refused && token.retire());
        Ok(Reply { response, secrets: applied.secrets, bodiless, part: None, stale_token })
    }

    /// Sends a read again if the server said that it did not serve it: it declined the stream or the
    /// protocol, or refused a token that can be replaced. A GET is also sent again if its connection
    /// ends first, since a server may close an idle one at any moment.
    pub(crate) async fn send_read(
        &self,
        message: impl Fn() -> Result<Message, Refusal>,
        auth: &Auth,
        timer: &mut Timer,
    ) -> Result<Reply, Failure> {
        let mut spare = 2;
        loop {
            let mut message = message()?;
            let is_get = message.method == Method::GET;
            let download = is_get && timer.delivery() == Delivery::Streamed;
            message.lane = if download { Lane::Own } else { Lane::Shared };
            match self.send(message, auth, timer).await {
                outcome if spare == 0 => return outcome,
                Err(Failure::NoHttp1(_)) => self.client.needs_http2(),
                Err(Failure::Unanswered(why)) if is_get && why.code == Code::ConnectionLost => {}
                Ok(Reply { stale_token: true, .. }) | Err(Failure::Declined(_)) => {}
                outcome => return outcome,
            }
            spare -= 1;
        }
    }
}

pub async fn exchange(
    client: &Client,
    message: Message,
    timer: &mut Timer,
) -> Result<reqwest::Response, Failure> {
    let Message { method, url, headers, body, rest, lane } = message;
    let (sender, sharing) = timer.before_sending(client.get(lane)).await??;
    let seen = Arc::new(Seen::default());
    let mut request = reqwest::Request::new(method, url);
    *request.headers_mut() = headers;
    *request.body_mut() =
        Some(reqwest::Body::wrap(Watched { body, rest: rest.map(Into::into), seen: seen.clone() }));
    // Once this is dropped, hyper starts on no request that is still in its queue.
    let mut response = pin!(sender.execute(request));
    let (stop, started) = (timer.stop(), || seen.started.load(Relaxed));
    // It takes a poll of ours to hand the request to a connection, so this is the last moment.
    let mut authorized = poll_fn(|context| {
        if !started() {
            stop.as_ref().map_or(Ok(()), Stop::authority)?;
        }
        response.as_mut().poll(context).map(Ok::<_, Refusal>)
    });
    let waiting = Waiting(client);
    let response = loop {
        let step = timer.within(async {
            tokio::select! {
                biased;
                response = &mut authorized => Some(response),
                // An upload that moves is not silence.
                () = seen.moved.notified() => None,
                _ = lapsed(stop.as_ref()), if !started() => None,
            }
        });
        match step.await {
            Ok(None) => {}
            Ok(Some(Ok(response))) => break response,
            Ok(Some(Err(refusal))) | Err(refusal) => {
                return Err(Failure::after(started(), refusal));
            }
        }
    };
    std::mem::forget(waiting);
    let mut response = response.map_err(|error| Failure::of(&error, started()))?;
    response.extensions_mut().insert(sharing);
    Ok(response)
}

/// A wait for an answer. If it is given up, however that comes, the connection may be frozen.
struct Waiting<'a>(&'a Client);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.distrust();
    }
}

/// A body that notes when hyper first looks at it. To frame the head, hyper must ask whether a body
/// follows, and it asks only once it has a connection. Until then not a byte has been written.
struct Watched {
    body: Bytes,
    /// In a lock only because reqwest wants `Sync`.
    rest: Option<std::sync::Mutex<BoxStream<'static, Bytes>>>,
    seen: Arc<Seen>,
}

#[derive(Default)]
struct Seen {
    started: AtomicBool,
    moved: tokio::sync::Notify,
}

impl hyper::body::Body for Watched {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.seen.started.store(true, Relaxed);
        let next = match &self.rest {
            _ if !self.body.is_empty() => {
                let length = self.body.len().min(CHUNK);
                Some(self.body.split_to(length))
            }
            Some(rest) => std::task::ready!(protocol::lock(rest).poll_next_unpin(context)),
            None => None,
        };
        self.seen.moved.notify_one();
        Poll::Ready(next.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.seen.started.store(true, Relaxed);
        self.body.is_empty() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.rest {
            Some(_) => SizeHint::new(),
            None => SizeHint::with_exact(self.body.len() as u64),
        }
    }
}
