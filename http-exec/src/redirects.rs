//! The places that an answer names: redirects, links, and what a POST made.

use crate::{Failure, Http, Message, Reply, Timer};
use http::header::{HeaderMap, LINK, LOCATION};
use protocol::request::{HttpRequest, Method, Request};
use protocol::rules::http::HttpPlan;
use protocol::rules::{Cleared, Plan};
use url::{Position, Url};

const REDIRECTS: usize = 5;

impl Http {
    /// Follows a read's redirects as far as the same capability allows them.
    pub(crate) async fn follow(
        &self,
        cleared: &Cleared<'_>,
        plan: &HttpPlan<'_>,
        mut reply: Reply,
        timer: &mut Timer,
    ) -> Result<Reply, Failure> {
        let mut last = plan.request.clone();
        for _ in 0..REDIRECTS {
            let Some(url) = self.location(plan, &reply) else { break };
            let Some(mut next) = redirected(&last, reply.response.status().as_u16()) else { break };
            next.target = target(&url).into();
            // The object that was allowed has moved, and the rules know it by its old name.
            if let Some(own) = plan.service.unaliased(&last.target, &next.target)
                && own.split('?').next() == Some(last.path())
            {
                next.target = own;
            }
            let request = Request::Http(next.clone());
            let hop = cleared.credential().clear(&cleared.capability().name, &request).ok();
            let hop = hop.filter(|hop| !hop.needs_approval());
            let Some(Plan::Http(hop)) = hop.as_ref().map(Cleared::plan) else { break };
            let message = || {
                let mut message = Message::of(hop)?;
                message.url = url.clone();
                Ok(message)
            };
            reply = self.send_read(message, &plan.scope.endpoint.auth, timer).await?;
            last = next;
        }
        Ok(reply)
    }

    /// Where `reply` points, if that is on the same origin. It holds no secret of ours.
    pub(crate) fn location(&self, plan: &HttpPlan, reply: &Reply) -> Option<Url> {
        let location = str::from_utf8(reply.response.headers().get(LOCATION)?.as_bytes()).ok()?;
        let mut url = reply.response.url().join(location).ok()?;
        self.authority.strip(&plan.scope.endpoint.auth, &mut url)?;
        let mut same = plan.url.clone();
        same.set_path(url.path());
        same.set_query(url.query());
        (url.origin() == plan.url.origin()).then_some(same)
    }
}

pub fn target(url: &Url) -> &str {
    &url[Position::BeforePath..Position::AfterQuery]
}

/// The request that this status asks for, but for its target.
fn redirected(request: &HttpRequest, status: u16) -> Option<HttpRequest> {
    match status {
        301..=303 if matches!(request.method, Method::Get | Method::Head) => Some(request.clone()),
        307 | 308 => Some(request.clone()),
        303 => {
            let mut get = HttpRequest::new(Method::Get, "");
            get.headers.extend(
                request.headers.iter().filter(|(name, _)| !name.starts_with("content-")).cloned(),
            );
            Some(get)
        }
        _ => None,
    }
}

/// Puts the links to further pages under the name that the request used, so that the rules know them.
pub fn unalias_links(plan: &HttpPlan, headers: &mut HeaderMap) {
    if plan.service.aliases.is_empty() {
        return;
    }
    let origin = plan.scope.endpoint.origin.as_str();
    let unaliased = |link: &str| {
        let (url, after) = link.split_once('>')?;
        let own = plan.service.unaliased(&plan.request.target, url.strip_prefix(origin)?)?;
        Some(format!("{origin}{own}>{after}"))
    };
    for (_, value) in headers.iter_mut().filter(|(name, _)| **name == LINK) {
        let Ok(text) = value.to_str() else { continue };
        let links =
            text.split_inclusive('<').map(|link| unaliased(link).unwrap_or_else(|| link.into()));
        if let Ok(rewritten) = String::from_iter(links).try_into() {
            *value = rewritten;
        }
    }
}
