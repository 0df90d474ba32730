//! What may leave of an answer: listed headers, and a body that is scrubbed and cut down to `fields`.

mod verbatim;
mod whole;

pub use verbatim::{Echoing, is_free_of_echoes};

use crate::body::{Body, past};
use crate::headers::{self, Form, Headers};
use crate::ranges::Part;
use crate::{Reply, Timer, out::Out, revision};
use aws_lc_rs::hmac;
use bytes::Bytes;
use protocol::executor::Stop;
use protocol::outcome::{Delivery, Ending, KEPT_LIMIT, Tail};
use protocol::refusal::Code;
use protocol::rules::fields::{Fields, Member};
use protocol::rules::headers::HeaderPattern;
use protocol::rules::{Effect, http::RevisionSource};
use protocol::scrub::Secrets;

const REDACTED: &str =
    "Each echo of the secret, and each withheld member, reads [postern:redacted].";

pub struct Filter<'a> {
    pub fields: &'a Fields,
    pub withhold: &'a [Member],
    pub headers: &'a [HeaderPattern],
    /// Present where a write could be bound to this answer.
    pub revision: Option<&'a RevisionSource>,
    pub revision_key: &'a hmac::Key,
    pub echoing: &'a Echoing,
    pub effect: Effect,
}

/// One answer on its way out.
struct Relay<'a> {
    status: u16,
    headers: Headers,
    form: Form,
    body: Body<'a>,
    /// For `postern run`, whose reader gets the server's own bytes, or a note that says why not.
    streamed: bool,
    secrets: &'a Secrets,
    filter: &'a Filter<'a>,
    revision: revision::Tracker<'a>,
    tail: Tail,
}

impl Filter<'_> {
    pub fn passes_all(&self) -> bool {
        matches!(self.fields, Fields::All) && self.withhold.is_empty()
    }
}

pub async fn relay(
    reply: Reply,
    filter: &Filter<'_>,
    timer: &mut Timer,
    out: &mut impl Out,
) -> Ending {
    let Reply { mut response, secrets, bodiless, part, .. } = reply;
    let (status, success) = (response.status().as_u16(), response.status().is_success());
    let streamed = timer.delivery() == Delivery::Streamed;
    let mut tail = Tail::default();
    let headers = headers::allowed(response.headers(), filter.headers, &secrets, &mut tail);
    let mut form = Form::of(response.headers(), &secrets);
    // An ASCII secret is the same bytes in every charset that extends ASCII.
    form.charset
        .take_if(|charset| streamed && charset.is_ascii_compatible() && secrets.are_ascii());
    if let Some(Part::OfSearched) = part {
        response.headers_mut().remove(http::header::CONTENT_ENCODING);
        form.charset = None;
    }
    let place = Echoing::place(&response, streamed);
    let revision = revision::Tracker::new(filter.revision, filter.revision_key, status, &headers);
    let mut body = Body::open(response, &secrets, timer).await;
    body.guard(part);
    if let (Some(unreadable), Effect::Read) = (&body.cut, filter.effect) {
        return Ending::Unanswered(unreadable.clone(), tail);
    }
    let secrets = &secrets;
    let mut relay =
        Relay { status, headers, form, body, streamed, secrets, filter, revision, tail };

    if bodiless || status == 304 {
        relay.head_as_sent(relay.form.length.filter(|_| streamed || bodiless), out);
    } else if streamed && filter.passes_all() && relay.body.cut.is_none() {
        return relay.verbatim(place, timer, out).await;
    } else if filter.passes_all()
        && success
        && relay.form.charset.is_none()
        && !relay.revision.needs_whole()
        && !streamed
    {
        relay.head(None, out);
        relay.flow(timer, out).await;
    } else {
        return Box::pin(relay.whole(timer, out)).await;
    }
    relay.end()
}

impl Relay<'_> {
    /// For a body that leaves as it came.
    fn head_as_sent(&mut self, length: Option<u64>, out: &mut impl Out) {
        let coding = self.form.coding.take().filter(|_| self.streamed);
        self.headers.extend(coding.map(|coding| ("content-encoding".into(), coding)));
        self.head(length, out);
    }

    fn head(&mut self, length: Option<u64>, out: &mut impl Out) {
        let length = length.filter(|_| self.status != 204);
        self.headers.extend(length.map(|length| ("content-length".into(), length.to_string())));
        if self.streamed {
            self.note_redactions();
            self.headers.extend(self.tail.note.take().map(|note| ("postern-note".into(), note)));
        }
        out.head(self.status, std::mem::take(&mut self.headers));
    }

    fn note(&mut self, text: &str) {
        match &mut self.tail.note {
            Some(note) if note.contains(text) => {}
            Some(note) => note.extend([" ", text]),
            None => self.tail.note = Some(text.into()),
        }
    }

    /// A stream has no `redactions` to show.
    fn note_redactions(&mut self) {
        if self.streamed && self.tail.redactions > 0 {
            self.note(REDACTED);
        }
    }

    /// Passes each piece on as it comes, decoded and scrubbed.
    async fn flow(&mut self, timer: &mut Timer, out: &mut impl Out) {
        self.body.forget_raw();
        let mut scrubber = self.secrets.scrubber();
        loop {
            let (bytes, last) = match self.body.next(timer).await {
                Some(chunk) => (scrubber.push(chunk), false),
                None if self.body.cut.is_some() => break,
                None => (scrubber.finish(Bytes::new()), true),
            };
            self.revision.update(&bytes);
            if !self.pass(bytes, out).await || last {
                break;
            }
        }
        self.tail.redactions += scrubber.redactions();
        self.note_redactions();
    }

    /// Says whether more is wanted.
    async fn pass(&mut self, bytes: Bytes, out: &mut impl Out) -> bool {
        let taken = out.chunk(bytes).await.is_ok();
        if !taken {
            self.body.cut = Some(if self.streamed { Stop::refusal() } else { past(KEPT_LIMIT) });
        }
        taken
    }

    /// A write whose status came has been answered, whatever became of the body.
    fn end(self) -> Ending {
        let mut tail = self.tail;
        tail.revision = self.revision.finish(self.status, self.body.cut.is_none());
        let Some(cut) = self.body.cut else { return Ending::Answered(tail) };
        tail.truncated = true;
        if self.filter.effect == Effect::Read
            && matches!(cut.code, Code::Cancelled | Code::BadResponse)
        {
            return Ending::Unanswered(cut, tail);
        }
        tail.note.get_or_insert(cut.message);
        Ending::Answered(tail)
    }
}
