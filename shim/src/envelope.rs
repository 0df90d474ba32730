//! What every door answers with: one object of compact JSON.

use crate::json::{self, Verbatim};
use base64::prelude::{BASE64_STANDARD, Engine};
use protocol::ids::{CapabilityId, Digest, OperationId};
use protocol::messages::agent::{Answer, Operation, Output, Page, Sequence};
use protocol::outcome::{Exit, Head, Revision, State, WaitingFor};
use protocol::refusal::{Code, Refusal};
use serde::Serialize;
use std::collections::BTreeMap;

/// How a call ended, and its place in the session if it reached the broker.
pub struct Outcome {
    pub sequence: Option<Sequence>,
    pub end: End,
}

pub enum End {
    Answered(Answer),
    /// The broker is gone, and this write may have been sent.
    Unknown(Option<OperationId>, Refusal),
}

impl From<Refusal> for Outcome {
    fn from(refusal: Refusal) -> Self {
        Self { sequence: None, end: End::Answered(Answer::Refused(refusal)) }
    }
}

impl End {
    /// The session ended before the answer to a call that cannot have had an effect.
    pub fn lost() -> Self {
        Self::Answered(Answer::Refused(Code::ConnectionLost.because(
            "The session ended before the answer came, and its grants and operations with it. \
             Nothing was changed. Call again for a new session.",
        )))
    }

    pub fn unknown(id: Option<OperationId>) -> Self {
        let message = "The broker was lost, and the write may have been sent. Do not repeat it: \
                       read the object, or have the owner look at `postern log`.";
        Self::Unknown(id, Code::ConnectionLost.because(message))
    }
}

impl Outcome {
    pub fn operation(&self) -> Option<&Operation> {
        match &self.end {
            End::Answered(Answer::Operation(operation)) => Some(operation),
            _ => None,
        }
    }

    pub fn error(&self) -> Option<&Refusal> {
        match &self.end {
            End::Unknown(_, refusal) | End::Answered(Answer::Refused(refusal)) => Some(refusal),
            _ => self.operation()?.error.as_ref(),
        }
    }

    pub fn state(&self) -> State {
        use Code::{ConnectionLost, JournalUnavailable, Unavailable, VersionMismatch};
        match &self.end {
            End::Unknown(..) => State::Indeterminate,
            End::Answered(Answer::Operation(operation)) => operation.state,
            End::Answered(Answer::Refused(refusal)) => match refusal.code {
                Unavailable | VersionMismatch | ConnectionLost | JournalUnavailable => {
                    State::Failed
                }
                _ => State::Denied,
            },
            End::Answered(_) => State::Completed,
        }
    }

    pub fn is_error(&self) -> bool {
        !matches!(self.state(), State::Queued | State::Executing | State::Completed)
    }

    pub fn exit_code(&self) -> u8 {
        match (self.state(), self.error().map(|refusal| refusal.code), &self.end) {
            (State::Indeterminate, ..) => 5,
            (_, Some(Code::Locked), _)
            | (.., End::Answered(Answer::Catalog { locked: true, .. })) => 4,
            (_, Some(Code::Unavailable | Code::VersionMismatch), _)
            | (_, Some(Code::ConnectionLost), End::Answered(Answer::Refused(_))) => 3,
            (State::Completed, ..) => 0,
            _ => 1,
        }
    }

    pub fn envelope(&self) -> String {
        let bare =
            || Envelope { state: Some(self.state()), error: self.error(), ..Envelope::default() };
        let envelope = match &self.end {
            End::Answered(Answer::Catalog { locked, credentials }) => {
                return crate::tools::catalog(self.sequence, *locked, credentials);
            }
            End::Answered(Answer::Operation(operation)) => Envelope::of(operation),
            End::Answered(Answer::Operations(all)) => {
                Envelope { operations: Some(all.iter().map(Envelope::listed).collect()), ..bare() }
            }
            End::Unknown(operation_id, _) => Envelope { operation_id: *operation_id, ..bare() },
            End::Answered(_) => bare(),
        };
        let result = self.operation().and_then(|operation| operation.result.as_ref());
        let size = result.map_or(0, |output| output.stdout.bytes.len()) * 9 / 8 + protocol::KIB;
        json::write(&Envelope { sequence: self.sequence, ..envelope }, size).unwrap_or_default()
    }
}

/// A struct that is serialized without its absent fields.
macro_rules! sparse {
    ($(struct $name:ident { $($(#[$more:meta])* $field:ident: $kind:ty,)* })*) => {$(
        #[derive(Default, Serialize)]
        struct $name<'a> {
            $(#[serde(skip_serializing_if = "Option::is_none")] $(#[$more])* $field: Option<$kind>,)*
        }
    )*};
}
pub(crate) use sparse;

sparse! {
    struct Envelope {
        operation_id: OperationId,
        sequence: Sequence,
        state: State,
        capability: &'a CapabilityId,
        action: &'a str,
        waiting_for: WaitingFor,
        hash: Digest,
        error: &'a Refusal,
        next: &'a str,
        result: Shown<'a>,
        read_back: Shown<'a>,
        operations: Vec<Envelope<'a>>,
    }
    struct Shown {
        status: u16,
        headers: BTreeMap<&'a str, String>,
        exit_code: u32,
        signal: &'a str,
        stdout: Body<'a>,
        stderr: Body<'a>,
        #[serde(flatten)]
        body: Body<'a>,
        truncated: bool,
        note: &'a str,
        revision: &'a Revision,
        redactions: u64,
    }
    struct Body {
        json: Verbatim<'a>,
        text: Verbatim<'a>,
        base64: String,
        bytes: usize,
        next_offset: usize,
    }
}

impl<'a> Envelope<'a> {
    fn of(operation: &'a Operation) -> Self {
        let running = operation.state == State::Executing;
        Self {
            operation_id: Some(operation.id),
            state: Some(operation.state),
            waiting_for: operation.waiting_for,
            hash: operation.hash,
            error: operation.error.as_ref(),
            next: operation.next.as_deref(),
            result: operation.result.as_ref().map(|output| Shown::of(output, running)),
            read_back: operation
                .read_back
                .as_ref()
                .map(|output| Shown::of(output, false).unpaged()),
            ..Self::default()
        }
    }

    fn listed(operation: &'a Operation) -> Self {
        let (capability, action) = (operation.capability.as_ref(), operation.action.as_deref());
        Self { capability, action, next: None, hash: None, ..Self::of(operation) }
    }
}

/// Which texts count as JSON.
#[derive(Clone, Copy)]
enum Json {
    None,
    /// Objects and arrays: a file that holds `8080` is text.
    Documents,
    All,
}

impl<'a> Shown<'a> {
    fn of(output: &'a Output, running: bool) -> Self {
        let tail = output.tail.as_ref();
        let truncated = tail.is_some_and(|tail| tail.truncated);
        let growing = running && tail.is_none();
        let body = |page, json| Some(Body::of(page, json, growing, truncated));
        let mut shown = Self {
            truncated: truncated.then_some(true),
            note: tail.and_then(|tail| tail.note.as_deref()),
            revision: tail.and_then(|tail| tail.revision.as_ref()),
            redactions: tail.map(|tail| tail.redactions),
            ..Self::default()
        };
        match &output.head {
            Head::Http { status, headers } => {
                let headers = joined(headers);
                let declared =
                    headers.get("content-type").is_some_and(|kind| kind.contains("json"));
                shown.body =
                    body(&output.stdout, if declared { Json::All } else { Json::Documents });
                (shown.status, shown.headers) = (Some(*status), Some(headers));
            }
            Head::File => shown.body = body(&output.stdout, Json::Documents),
            Head::Command => {
                shown.stdout = body(&output.stdout, Json::None);
                shown.stderr = body(&output.stderr, Json::None);
            }
        }
        match tail.and_then(|tail| tail.exit.as_ref()) {
            Some(Exit::Code(code)) => shown.exit_code = Some(*code),
            Some(Exit::Signal(name)) => shown.signal = Some(name),
            None => {}
        }
        shown
    }

    /// An `offset` pages through the result, so a read-back can offer none.
    fn unpaged(mut self) -> Self {
        for body in [&mut self.body, &mut self.stdout, &mut self.stderr].into_iter().flatten() {
            self.truncated = self.truncated.or(body.next_offset.take().map(|_| true));
        }
        self
    }
}

/// A repeated header means the same as its values joined by commas.
fn joined(headers: &[(String, String)]) -> BTreeMap<&str, String> {
    let mut joined = BTreeMap::<_, String>::new();
    for (name, value) in headers {
        let entry = joined.entry(name.as_str());
        entry.and_modify(|values| values.extend([", ", value])).or_insert_with(|| value.clone());
    }
    joined
}

impl<'a> Body<'a> {
    fn of(page: &'a Page, json: Json, growing: bool, truncated: bool) -> Self {
        let more_after = |length: usize| growing || page.offset.saturating_add(length) < page.total;
        let cut = truncated || more_after(page.bytes.len());
        let text = text_of(&page.bytes, cut);
        let length = text.map_or(page.bytes.len(), str::len);
        let whole = text.filter(|_| page.offset == 0 && !cut);
        let json =
            whole.map(|text| text.trim_start_matches('\u{feff}').trim_ascii()).filter(|text| {
                match json {
                    Json::None => false,
                    Json::Documents => text.starts_with(['{', '[']),
                    Json::All => true,
                }
            });
        let json = json.and_then(json::compact);
        Self {
            base64: text.is_none().then(|| BASE64_STANDARD.encode(&page.bytes)),
            text: text.filter(|_| json.is_none()).map(json::string),
            json,
            bytes: Some(page.total),
            next_offset: more_after(length).then(|| page.offset.saturating_add(length)),
        }
    }
}

/// `bytes` as text, less the start of a character where they were `cut` inside one.
fn text_of(bytes: &[u8], cut: bool) -> Option<&str> {
    let text = match simdutf8::compat::from_utf8(bytes) {
        Err(error) if cut && error.error_len().is_none() && error.valid_up_to() > 0 => {
            simdutf8::basic::from_utf8(&bytes[..error.valid_up_to()]).ok()?
        }
        decoded => decoded.ok()?,
    };
    memchr::memchr(0, bytes).is_none().then_some(text)
}
