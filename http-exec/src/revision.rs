//! Revisions: what must not change between the preparing of a write and its execution.

use crate::{out::Preview, withhold};
use aws_lc_rs::hmac::{Context, Key};
use bytes::Bytes;
use http::header::{HeaderMap, HeaderValue, IF_MATCH, IF_NONE_MATCH};
use protocol::ids::{CapabilityName, Digest};
use protocol::messages::job::Snapshot;
use protocol::outcome::{Ending, Revision};
use protocol::refusal::{Code, Refusal};
use protocol::request::{HttpRequest, Method, Request};
use protocol::rules::fields::Member;
use protocol::rules::http::{HttpPlan, HttpScope, RevisionSource};
use protocol::rules::{Cleared, Credential, Effect, Scope};
use serde_json::value::RawValue;
use std::collections::BTreeMap;

/// A longer ETag or field gives way to the hash.
const LONGEST: usize = 256;

/// Where the revision of such a write comes from, if it has one. A POST may name an object or a
/// collection, so it has one only by the owner's pointer.
pub fn binding(scope: &HttpScope, method: Method) -> Option<&RevisionSource> {
    match (&scope.revision, method) {
        (RevisionSource::None, _) => None,
        (source, Method::Put | Method::Patch | Method::Delete)
        | (source @ RevisionSource::Pointer(_), Method::Post) => Some(source),
        _ => None,
    }
}

/// For a read that is the very GET that [`get`] would make, the source of the first write
/// capability that could change its object.
pub fn of_read<'a>(credential: &'a Credential, read: &HttpPlan) -> Option<&'a RevisionSource> {
    let request = read.request;
    if request.method != Method::Get || !request.query().is_empty() || !request.headers.is_empty() {
        return None;
    }
    let writes =
        credential.capabilities.iter().filter(|capability| capability.effect == Effect::Write);
    let mut sources = writes.filter_map(|capability| match &capability.scope {
        Scope::Http(scope) if scope.endpoint.origin == read.scope.endpoint.origin => {
            [Method::Put, Method::Patch, Method::Delete, Method::Post].into_iter().find_map(
                |method| {
                    binding(scope, method)
                        .filter(|_| read.path.allowed_by(method, &scope.allow).is_some())
                },
            )
        }
        _ => None,
    });
    // With none, an ETag still costs nothing.
    sources.next().or(Some(&RevisionSource::None))
}

/// The GET of `target` for this write, and the first capability on its origin that allows that without
/// an approval. It has the write's headers that this capability names, since those may say whose
/// object is meant, as `Stripe-Account` does.
pub fn get<'a>(
    write: &Cleared<'a>,
    plan: &HttpPlan,
    target: &str,
) -> Option<(&'a CapabilityName, Request)> {
    let credential = write.credential();
    for capability in &credential.capabilities {
        let Scope::Http(scope) = &capability.scope else { continue };
        let mut get = HttpRequest::new(Method::Get, target);
        let shared = plan.request.headers.iter().filter(|(name, _)| scope.names_context(name));
        get.headers.extend(shared.cloned());
        let get = Request::Http(get);
        let allowed =
            credential.clear(&capability.name, &get).is_ok_and(|read| !read.needs_approval());
        if allowed && scope.endpoint.origin == plan.scope.endpoint.origin {
            return Some((&capability.name, get));
        }
    }
    None
}

/// For a write whose path no read capability covers.
pub fn unreadable(source: &RevisionSource, method: Method) -> Result<Snapshot, Refusal> {
    if matches!(source, RevisionSource::Pointer(_)) && method != Method::Post {
        return Err(Code::NotAllowed.because(
            "This write is bound to a `revision` field, but no read capability allows a GET of its \
             path. The owner can add one.",
        ));
    }
    Ok(Snapshot::default())
}

/// Whether this status of a GET says that the path is an action, or needs more to name an object.
pub fn names_no_object(write: Method, status: u16) -> bool {
    matches!((write, status), (_, 400 | 405 | 422 | 501) | (Method::Post, 404))
}

pub fn snapshot(plan: &HttpPlan, preview: Preview, ending: Ending) -> Result<Snapshot, Refusal> {
    let tail = match ending {
        Ending::Answered(tail) => tail,
        Ending::NotSent(refusal) | Ending::Unanswered(refusal, _) => return Err(refusal),
    };
    let (write, status) = (plan.request.method, preview.status);
    if plan.scope.absent_status.contains(&status) {
        // It may also be there and closed to us. Only a PUT can be made to depend on which.
        let revision = (write == Method::Put).then_some(Revision::Absent);
        return Ok(Snapshot { revision, current: None });
    }
    // A POST whose GET lacks the pointer's field adds to a collection.
    let collection = write == Method::Post && matches!(tail.revision, Some(Revision::Hash(_)));
    if names_no_object(write, status) || collection {
        return Ok(Snapshot::default());
    }
    if tail.revision.is_none() {
        let code = if matches!(status, 401 | 403) { Code::AuthFailed } else { Code::BadResponse };
        return Err(code.because(format!(
            "The object's revision could not be read, so nothing was written: a GET of its path gave \
             {status}. {}Try again. If it can never be read, the owner can set revision = \"none\".",
            tail.note.map_or(String::new(), |note| note + " "),
        )));
    }
    let whole = status < 300 && tail.note.is_none();
    Ok(Snapshot { revision: tail.revision, current: whole.then(|| preview.start.into()) })
}

/// `if_match = true`. A condition that the agent gave stays, and a hash means nothing to a server.
pub fn make_conditional(headers: &mut HeaderMap, revision: &Revision) {
    let (name, value) = match revision {
        Revision::Absent => (IF_NONE_MATCH, "*".into()),
        Revision::Hash(_) => return,
        Revision::Value(tag) if tag.ends_with('"') => (IF_MATCH, tag.into()),
        Revision::Value(bare) => (IF_MATCH, format!("\"{bare}\"")),
    };
    if let Ok(value) = HeaderValue::try_from(value) {
        headers.entry(name).or_insert(value);
    }
}

pub fn etag(headers: &[(String, String)]) -> Option<&String> {
    let (_, tag) = headers.iter().find(|(name, _)| name == "etag")?;
    (1..=LONGEST).contains(&tag.len()).then_some(tag)
}

/// Works out one answer's revision. It sees the body after scrubbing, so that a hash tells nothing
/// of a secret, and before `fields`, so that any change counts.
pub struct Tracker<'a> {
    wanted: bool,
    found: Option<String>,
    pointer: Option<&'a str>,
    ignored: &'a [Member],
    hash: Option<Box<Context>>,
}

impl<'a> Tracker<'a> {
    pub fn new(
        source: Option<&'a RevisionSource>,
        key: &Key,
        status: u16,
        headers: &[(String, String)],
    ) -> Self {
        let (found, pointer, hashed) = match source.filter(|_| (200..300).contains(&status)) {
            None => (None, None, false),
            Some(RevisionSource::None) => (etag(headers), None, false),
            Some(RevisionSource::Default) => (etag(headers), None, etag(headers).is_none()),
            Some(RevisionSource::Pointer(pointer)) => (None, Some(&**pointer), true),
            Some(RevisionSource::Ignoring(_)) => (None, None, true),
        };
        Self {
            ignored: if let Some(RevisionSource::Ignoring(names)) = source { names } else { &[] },
            wanted: source.is_some(),
            found: found.cloned(),
            pointer,
            hash: hashed.then(|| Box::new(Context::with_key(key))),
        }
    }

    pub fn needs_whole(&self) -> bool {
        self.pointer.is_some() || !self.ignored.is_empty()
    }

    pub fn update(&mut self, chunk: &[u8]) {
        self.hash.iter_mut().for_each(|hash| hash.update(chunk));
    }

    pub fn whole(&mut self, body: &Bytes) {
        match self.pointer.and_then(|pointer| field(body, pointer)) {
            Some(field) => self.found = Some(field),
            None if self.ignored.is_empty() => self.update(body),
            None => self.update_unsigned(&withhold::replace(body.clone(), self.ignored).0),
        }
    }

    /// Without the `X-Amz-…=…` of links to S3, which are signed anew for each answer.
    fn update_unsigned(&mut self, mut rest: &[u8]) {
        while let Some(at) = memchr::memmem::find(rest, b"X-Amz-") {
            self.update(&rest[..at]);
            let in_parameter =
                |byte: &&u8| byte.is_ascii_alphanumeric() || b"-_.~%=".contains(byte);
            rest = &rest[at + rest[at..].iter().take_while(in_parameter).count()..];
        }
        self.update(rest);
    }

    pub fn finish(self, status: u16, complete: bool) -> Option<Revision> {
        let absent = (self.wanted && matches!(status, 404 | 410)).then_some(Revision::Absent);
        let hash = || {
            self.hash
                .filter(|_| complete)?
                .sign()
                .as_ref()
                .try_into()
                .ok()
                .map(Digest)
                .map(Revision::Hash)
        };
        absent.or(self.found.map(Revision::value)).or_else(hash)
    }
}

/// The string or number at a JSON pointer, as written but for the quotes that an ETag has.
fn field(body: &[u8], pointer: &str) -> Option<String> {
    let mut value: &RawValue = serde_json::from_slice(body).ok()?;
    for step in pointer.split('/').skip(1) {
        value = match serde_json::from_str::<Vec<&RawValue>>(value.get()) {
            Ok(items) => items.get(step.parse::<usize>().ok()?)?,
            Err(_) => serde_json::from_str::<BTreeMap<String, &RawValue>>(value.get())
                .ok()?
                .remove(&step.replace("~1", "/").replace("~0", "~"))?,
        };
    }
    let text = value.get();
    let bare = text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text);
    (text.len() <= LONGEST && !text.starts_with(['{', '['])).then(|| bare.replace("\\\"", "\""))
}
