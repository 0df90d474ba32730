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
mod oauth;
mod redirects;
mod revision;
mod send;
mod timer;
mod withhold;

use answer::{Filter, Preview};
use auth::Authority;
use aws_lc_rs::hmac;
use client::Client;
use failure::Failure;
use profiles::Confined;
use protocol::executor::{self, Backend, Sink};
use protocol::messages::job::Snapshot;
use protocol::outcome::{Delivery, Ending, Revision};
use protocol::refusal::{Code, Refusal};
use protocol::request::{HttpRequest, Method, Request};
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
}

impl Backend for Http {
    async fn inspect(&self, write: &Cleared<'_>) -> Result<Snapshot, Refusal> {
        let Plan::Http(plan) = write.plan() else { return Ok(Snapshot::default()) };
        let Some(source) = revision::binding(plan.scope, plan.request.method) else {
            return Ok(Snapshot::default());
        };
        let get = Request::Http(HttpRequest::new(Method::Get, plan.request.path()));
        let Some(read) = revision::covering_read(write, plan, &get) else {
            return revision::unreadable(source, plan.request.method);
        };
        let mut timer = Timer::new(write.capability().timeout, Delivery::Kept, None);
        let (reply, mut filter) = self.read(&read, &mut timer).await.map_err(Failure::refusal)?;
        filter.revision = Some(source);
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
        let sent = match cleared.plan() {
            Plan::Git(plan) => return Box::pin(self.git(cleared, plan, &mut timer, sink)).await,
            Plan::Http(plan) if cleared.needs_approval() => {
                Box::pin(self.send_approved(cleared, plan, approved, &mut timer)).await
            }
            _ => self.read(cleared, &mut timer).await,
        };
        match sent {
            Ok((reply, filter)) => answer::relay(reply, &filter, &mut timer, sink).await,
            Err(failure) => failure.into(),
        }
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
        let get = Request::Http(HttpRequest::new(Method::Get, plan.request.path()));
        let read = revision::covering_read(write, plan, &get)?;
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
            return Err(Code::NotAllowed.because("This credential is for HTTP only.").into());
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
            effect,
        }
    }
}
