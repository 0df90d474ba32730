//! http-exec. Holds: one credential's secret, and the tokens minted from it.
//! Hears from: the front (checked again here), the vault, the supervisor.
//! Parses: servers' answers, which are hostile.
//! If taken over: loses that one credential. It has no files, and reaches that credential's ports only.

mod answer;
mod auth;
mod body;
mod client;
mod failure;
mod fields;
mod git;
mod headers;
mod oauth;
mod out;
mod pins;
mod ranges;
mod redirects;
mod revision;
mod send;
mod timer;
mod unframed;
mod withhold;

use answer::{Echoing, Filter};
use auth::Authority;
use aws_lc_rs::hmac;
use client::Client;
use failure::Failure;
use http::StatusCode;
use out::{Out, Preview};
use profiles::Confined;
use protocol::executor::{self, Backend, Place, Sink};
use protocol::messages::job::Snapshot;
use protocol::outcome::{Delivery, Ending, Revision, Tail};
use protocol::refusal::{Code, Refusal};
use protocol::request::Method;
use protocol::rules::http::{HttpPlan, RevisionSource};
use protocol::rules::{Cleared, Effect, Plan};
use protocol::wire::WireError;
use send::{Message, Reply};
use std::os::unix::net::UnixStream;
use timer::Timer;

/// Call it in the executor's own process, after the fork and before the sandbox closes. aws-lc seeds
/// its generator on first use, with calls that the profile forbids. Called before a fork, it would
/// give two processes the same state.
pub fn prepare() {
    if aws_lc_rs::rand::fill(&mut [0; 32]).is_err() {
        std::process::abort();
    }
}

pub async fn serve(_: Confined, control: UnixStream) -> Result<(), WireError> {
    executor::serve(control, |loan, links, _| {
        let credential = loan.listed.credential;
        let proxy_login = auth::proxy_login(&credential, &loan.further);
        Http {
            revision_key: hmac::Key::new(hmac::HMAC_SHA256, &loan.revision_key.0),
            echoing: Echoing::default(),
            searched: ranges::Searched::default(),
            authority: Authority::new(&credential, loan.lent, loan.further, links.clone()),
            client: Client::new(credential, proxy_login, links),
        }
    })
    .await
}

struct Http {
    client: Client,
    authority: Authority,
    revision_key: hmac::Key,
    echoing: Echoing,
    searched: ranges::Searched,
}

impl Backend for Http {
    async fn inspect(&self, write: &Cleared<'_>) -> Result<Snapshot, Refusal> {
        let Plan::Http(plan) = write.plan() else { return Ok(Snapshot::default()) };
        let Some(source) = revision::binding(plan.scope, plan.request.method) else {
            return Ok(Snapshot::default());
        };
        let Some((name, get)) = revision::get(write, plan, plan.request.path()) else {
            return revision::unreadable(source, plan.request.method);
        };
        let read = write.credential().clear(name, &get)?;
        let mut timer = Timer::new(write.capability().timeout, Delivery::Kept, None);
        let (reply, mut filter) = self.read(&read, &mut timer).await.map_err(Failure::refusal)?;
        // As for a write, an ETag counts whatever becomes of the body.
        (filter.revision, filter.effect) = (Some(source), Effect::Write);
        let mut preview = Preview::default();
        let ending = answer::relay(reply, &filter, &mut timer, &mut preview).await;
        revision::snapshot(plan, preview, ending)
    }

    async fn perform(
        &self,
        cleared: &Cleared<'_>,
        approved: Option<&Revision>,
        sink: &mut Sink,
    ) -> Ending {
        let mut timer =
            Timer::new(cleared.capability().timeout, sink.delivery(), Some(sink.stop()));
        let ending = match cleared.plan() {
            Plan::Git(plan) => Box::pin(self.git(cleared, plan, &mut timer, sink)).await,
            Plan::Http(plan) => self
                .request(cleared, plan, approved, &mut timer, sink)
                .await
                .unwrap_or_else(Ending::from),
            _ => Ending::NotSent(not_http()),
        };
        if timer.has_expired() {
            self.client.distrust();
        }
        ending
    }

    async fn read_back(&self, write: &Cleared<'_>, sink: &mut Sink) -> Option<Ending> {
        let plan = match write.plan() {
            Plan::Http(plan) => plan,
            Plan::Git(plan) => return self.pushed_refs(write, plan, sink).await,
            _ => return None,
        };
        let method = plan.request.method;
        // Some services take writes by GET, and reading such a path would write again.
        if matches!(method, Method::Get | Method::Head | Method::Options) {
            return None;
        }
        let (name, get) = match std::mem::take(&mut sink.read_back_at) {
            Place::Object => revision::get(write, plan, plan.request.path())?,
            Place::Made(target) => revision::get(write, plan, &target)?,
            Place::Nowhere => return None,
        };
        let read = write.credential().clear(name, &get).ok()?;
        let mut timer = Timer::new(read.capability().timeout, Delivery::Kept, Some(sink.stop()));
        let (reply, mut filter) = match self.read(&read, &mut timer).await {
            Ok(sent) => sent,
            Err(failure) => return Some(failure.into()),
        };
        if revision::names_no_object(method, reply.response.status().as_u16()) {
            return None;
        }
        filter.revision = revision::binding(plan.scope, method).or(filter.revision);
        Some(answer::relay(reply, &filter, &mut timer, sink).await)
    }
}

impl Http {
    async fn request(
        &self,
        cleared: &Cleared<'_>,
        plan: &HttpPlan<'_>,
        approved: Option<&Revision>,
        timer: &mut Timer,
        sink: &mut Sink,
    ) -> Result<Ending, Failure> {
        let (mut reply, filter) = match cleared.needs_approval() {
            true => Box::pin(self.send_approved(cleared, plan, approved, timer)).await?,
            false => self.read(cleared, timer).await?,
        };
        let status = reply.response.status();
        if status == StatusCode::PARTIAL_CONTENT {
            reply.part = Box::pin(self.part(cleared, plan.request, &reply, &filter, timer)).await;
        }
        if filter.effect == Effect::Read {
            return Ok(answer::relay(reply, &filter, timer, sink).await);
        }
        let silence = failure::of_gateway(status);
        // A POST without a revision may be to a collection, which is worth reading only in doubt.
        if plan.request.method == Method::Post && approved.is_none() && silence.is_none() {
            let named = (status.is_success() || status == StatusCode::SEE_OTHER)
                .then(|| self.location(plan, &reply));
            sink.read_back_at = match named.flatten() {
                Some(made) if made.path() != plan.request.path() => {
                    Place::Made(redirects::target(&made).into())
                }
                _ => Place::Nowhere,
            };
        }
        // With a body, a stream's reader would get the gateway's status, and try again.
        if let (Some(silence), Delivery::Streamed) = (&silence, timer.delivery()) {
            Out::head(sink, status.as_u16(), Vec::new());
            return Ok(Ending::Unanswered(silence.clone(), Tail::default()));
        }
        Ok(match (Box::pin(answer::relay(reply, &filter, timer, sink)).await, silence) {
            (Ending::Answered(tail), Some(silence)) => Ending::Unanswered(silence, tail),
            (ending, _) => ending,
        })
    }

    /// Sends exactly what the owner saw, once.
    async fn send_approved<'a>(
        &'a self,
        cleared: &Cleared<'a>,
        plan: &HttpPlan<'a>,
        approved: Option<&Revision>,
        timer: &mut Timer,
    ) -> Result<(Reply, Filter<'a>), Failure> {
        let mut message = Message::of(plan)?;
        if let Some(approved) = approved.filter(|_| plan.scope.if_match) {
            revision::make_conditional(&mut message.headers, approved);
        }
        let reply = self.send(message, &plan.scope.endpoint.auth, timer).await?;
        Ok((reply, self.filter(cleared, plan, timer)))
    }

    /// Follows redirects as far as the same capability allows them.
    async fn read<'a>(
        &'a self,
        cleared: &Cleared<'a>,
        timer: &mut Timer,
    ) -> Result<(Reply, Filter<'a>), Failure> {
        let Plan::Http(plan) = cleared.plan() else {
            return Err(not_http().into());
        };
        let mut reply =
            self.send_read(|| Message::of(plan), &plan.scope.endpoint.auth, timer).await?;
        if reply.response.status().is_redirection() {
            reply = Box::pin(self.follow(cleared, plan, reply, timer)).await?;
        }
        redirects::unalias_links(plan, reply.response.headers_mut());
        Ok((reply, self.filter(cleared, plan, timer)))
    }

    fn filter<'a>(
        &'a self,
        cleared: &Cleared<'a>,
        plan: &HttpPlan<'a>,
        timer: &Timer,
    ) -> Filter<'a> {
        let effect = cleared.capability().effect;
        // A stream has nowhere to show a revision.
        let revision: Option<&RevisionSource> = (effect == Effect::Read
            && timer.delivery() == Delivery::Kept)
            .then(|| revision::of_read(cleared.credential(), plan))
            .flatten();
        Filter {
            fields: &plan.scope.fields,
            withhold: &plan.scope.withhold,
            headers: &plan.scope.response_headers,
            revision,
            revision_key: &self.revision_key,
            echoing: &self.echoing,
            effect,
        }
    }
}

fn not_http() -> Refusal {
    Code::NotAllowed.because("This credential is for HTTP only.")
}
