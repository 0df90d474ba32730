//! git's smart HTTP. Answers pass unaltered, because a changed pack is a broken one.

use crate::answer::{self, Filter};
use crate::{Failure, Http, Message, Reply, Timer, body::Body};
use crate::{failure, headers, out::Out};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Method, StatusCode};
use protocol::executor::{Sink, Stop};
use protocol::outcome::{Delivery, Ending, KEPT_LIMIT, Tail};
use protocol::refusal::{Code, Refusal};
use protocol::request::{GitAction, GitRequest};
use protocol::rules::{Cleared, Service, fields::Fields, git::GitPlan, http::Endpoint};
use protocol::{MIB, pktline};

/// As git does, a push up to this size goes with its length, which some servers need.
const SMALL_PUSH: usize = MIB;

impl Http {
    pub(crate) async fn git(
        &self,
        cleared: &Cleared<'_>,
        plan: &GitPlan<'_>,
        timer: &mut Timer,
        sink: &mut Sink,
    ) -> Ending {
        match self.send_git(cleared, plan, timer, sink).await {
            Err(failure) => failure.into(),
            // git would ask its user for a password.
            Ok(reply) if reply.response.status() == StatusCode::UNAUTHORIZED => {
                Ending::NotSent(Code::AuthFailed.because(
                    "The git server refused the credential. The owner can check that it covers this \
                     repository, or enter a new one with `postern rotate`.",
                ))
            }
            Ok(reply)
                if matches!(plan.request.action, GitAction::Push { .. })
                    && let Some(silence) = failure::of_gateway(reply.response.status()) =>
            {
                Out::head(sink, reply.response.status().as_u16(), Vec::new());
                Ending::Unanswered(silence, Tail::default())
            }
            Ok(reply) if reply.response.status().is_success() => pass(reply, timer, sink).await,
            Ok(reply) => {
                let effect = cleared.capability().effect;
                let filter = Filter { fields: &Fields::All, withhold: &[], headers: &[], revision: None, revision_key: &self.revision_key, echoing: &self.echoing, effect };
                answer::relay(reply, &filter, timer, sink).await
            }
        }
    }

    /// Where the refs of a push stand now.
    pub(crate) async fn pushed_refs(
        &self,
        cleared: &Cleared<'_>,
        push: &GitPlan<'_>,
        sink: &mut Sink,
    ) -> Option<Ending> {
        let GitAction::Push { updates, .. } = &push.request.action else { return None };
        let repository = push.request.repository.clone();
        let request = GitRequest { repository, version_2: false, action: GitAction::AdvertisePush };
        let timer = &mut Timer::new(cleared.capability().timeout, Delivery::Kept, None);
        let plan = GitPlan { request: &request, ..*push };
        let reply = self.send_git(cleared, &plan, timer, sink).await.ok();
        let Reply { response, secrets, .. } =
            reply.filter(|it| it.response.status().is_success())?;
        let mut body = Body::open(response, &secrets, timer).await;
        let lines = pktline::pushed_refs(&body.collect(KEPT_LIMIT, timer).await, updates)?;
        let mut tail = Tail::default();
        Out::head(sink, StatusCode::OK.as_u16(), Vec::new());
        Out::chunk(sink, secrets.text(&lines, &mut tail.redactions).into()).await.ok()?;
        Some(Ending::Answered(tail))
    }

    async fn send_git(
        &self,
        cleared: &Cleared<'_>,
        plan: &GitPlan<'_>,
        timer: &mut Timer,
        sink: &mut Sink,
    ) -> Result<Reply, Failure> {
        let (Some(endpoint), Service::Http(service)) =
            (&plan.scope.endpoint, &cleared.credential().service)
        else {
            return Err(Code::NotAllowed.because("This credential is for HTTP only.").into());
        };
        let message = |body| message(endpoint, &service.headers, plan, body);
        let body = match &plan.request.action {
            GitAction::AdvertiseFetch | GitAction::AdvertisePush => Bytes::new(),
            GitAction::Fetch(wants) => wants.clone(),
            action @ GitAction::Push { .. } => {
                let mut push = message(pktline::write_commands(action).into())?;
                attach_pack(&mut push, timer, sink).await?;
                return self.send(push, &endpoint.auth, timer).await;
            }
        };
        self.send_read(|| message(body.clone()), &endpoint.auth, timer).await
    }
}

fn message(
    endpoint: &Endpoint,
    sealed: &std::collections::BTreeMap<String, String>,
    plan: &GitPlan,
    body: Bytes,
) -> Result<Message, Refusal> {
    let (method, step, service) = match plan.request.action {
        GitAction::AdvertiseFetch => (Method::GET, "info/refs?service=", "git-upload-pack"),
        GitAction::AdvertisePush => (Method::GET, "info/refs?service=", "git-receive-pack"),
        GitAction::Fetch(_) => (Method::POST, "", "git-upload-pack"),
        GitAction::Push { .. } => (Method::POST, "", "git-receive-pack"),
    };
    let repository = plan.request.repository.trim_start_matches('/');
    let url = format!("{}/{repository}/{step}{service}", endpoint.origin.as_str()).parse();
    let url =
        url.map_err(|_| Code::InvalidRequest.because("The repository's name is malformed."))?;
    let [kind, accept] =
        ["request", "result"].map(|part| format!("application/x-{service}-{part}"));
    // Some hosts serve git only to a client that says so.
    let mut headers = vec![("user-agent", concat!("git/postern-", env!("CARGO_PKG_VERSION")))];
    if method == Method::POST {
        headers.extend([("content-type", &*kind), ("accept", &*accept)]);
    }
    if plan.request.version_2 {
        headers.push(("git-protocol", "version=2"));
    }
    let ours = |name: &str| {
        ["user-agent", "content-type", "accept"].iter().any(|own| name.eq_ignore_ascii_case(own))
    };
    headers.extend(
        sealed.iter().map(|(name, value)| (&**name, &**value)).filter(|(name, _)| !ours(name)),
    );
    Message::new(method, url, headers, body)
}

/// The commands have ended with a flush, and what follows them must be a pack.
async fn attach_pack(
    push: &mut Message,
    timer: &mut Timer,
    sink: &mut Sink,
) -> Result<(), Refusal> {
    let Some(mut input) = sink.input() else { return Ok(()) };
    let mut pack = Vec::new();
    while pack.len() <= SMALL_PUSH
        && let Some(chunk) = timer.within(input.next()).await?
    {
        pack.extend_from_slice(&chunk);
    }
    if !pack.is_empty() && !pack.starts_with(pktline::PACK) {
        return Err(Code::InvalidRequest
            .because("Only a pack may follow a push's commands and options. Push with git."));
    }
    if pack.len() > SMALL_PUSH {
        let rest = stream::unfold(input, async |mut input| Some((input.next().await?, input)));
        push.rest = Some(rest.fuse().boxed());
    }
    push.body = [&push.body[..], &pack].concat().into();
    Ok(())
}

/// A push's status comes before its report, so an answer that is cut is no answer.
async fn pass(reply: Reply, timer: &mut Timer, sink: &mut Sink) -> Ending {
    let Reply { response, secrets, .. } = reply;
    let mut tail = Tail::default();
    let headers = headers::allowed(response.headers(), &[], &secrets, &mut tail);
    Out::head(sink, response.status().as_u16(), headers);
    let (mut body, mut scrubber) =
        (Body::open(response, &secrets, timer).await, secrets.scrubber());
    let cut = loop {
        let (bytes, last) = match (body.next(timer).await, body.cut.take()) {
            (_, Some(cut)) => break cut,
            (Some(chunk), None) => (scrubber.push(chunk), false),
            (None, None) => (scrubber.finish(Bytes::new()), true),
        };
        if scrubber.redactions() > 0 {
            tail.redactions += scrubber.redactions();
            break Code::BadResponse.because(
                "The git server's answer holds the secret, so it was cut off. Tell the owner.",
            );
        }
        if Out::chunk(sink, bytes).await.is_err() {
            break Stop::refusal();
        }
        if last {
            return Ending::Answered(tail);
        }
    };
    Ending::Unanswered(cut, Tail { truncated: true, ..tail })
}
