//! Each tool's arguments, as a call to the front.

use super::Tool;
use super::arguments::{Arguments, invalid, unwrapped};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use protocol::KIB;
use protocol::ids::OperationId;
use protocol::messages::agent::{Call, DEFAULT_WAIT, PAGE_LIMIT, View};
use protocol::outcome::{Revision, Stream};
use protocol::refusal::{Code, Refusal};
use protocol::request::{CommandRequest, FileAction, FileRequest, HttpRequest, Method, Request};
use protocol::text::quoted;
use std::collections::BTreeMap;
use std::time::Duration;

const DEFAULT_PAGE: usize = 24 * KIB;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

impl Tool {
    /// The call, and its `wait_s` if that was given.
    pub(crate) fn read(
        self,
        arguments: &str,
        presets: &[&str],
    ) -> Result<(Call, Option<Duration>), Refusal> {
        let arguments = unwrapped(arguments);
        let mut arguments = Arguments::parse(&arguments)?;
        let given = &mut arguments;
        let wait = wait(given)?;
        let max_bytes = given.count("max_bytes")?.unwrap_or(DEFAULT_PAGE).min(PAGE_LIMIT);
        let view = View { wait: wait.unwrap_or(DEFAULT_WAIT), max_bytes, offset: 0, stream: None };
        let call = match self {
            Self::ListCapabilities => {
                Call::List(given.parsed("credential", "a credential's name")?)
            }
            Self::HttpRequest => start(given, http, view)?,
            Self::SshCommand => start(given, command, view)?,
            Self::SshFile => start(given, file, view)?,
            Self::Execute => Call::Execute(operation(&given.required("operation_id")?)?, view),
            Self::GetOperation => get(given, view)?,
            Self::CancelOperation => {
                Call::Cancel(operation(&given.required("operation_id")?)?, view)
            }
            Self::RequestCredential => request_credential(given, presets, view)?,
        };
        arguments.finish().map(|()| (call, wait))
    }
}

fn wait(given: &mut Arguments) -> Result<Option<Duration>, Refusal> {
    const WHAT: &str = "a number of seconds, 0 or more";
    match given.parsed::<f64>("wait_s", WHAT)? {
        None => Ok(None),
        Some(seconds) if seconds >= 0.0 => {
            Ok(Some(Duration::from_secs_f64(seconds.abs().min(LONGEST_WAIT.as_secs_f64()))))
        }
        Some(_) => Err(invalid(format!("`wait_s` must be {WHAT}."))),
    }
}

fn start(
    given: &mut Arguments,
    request: fn(&mut Arguments) -> Result<Request, Refusal>,
    view: View,
) -> Result<Call, Refusal> {
    let name = given.required("capability")?;
    let capability = name.parse().map_err(|error| {
        let message = format!("There is no {}: {error}. Call list_capabilities.", quoted(&name));
        Code::UnknownCapability.because(message)
    })?;
    let request = request(given)?;
    let (reason, if_revision) =
        (given.text("reason")?, given.text("if_revision")?.map(Revision::from));
    Ok(Call::Start { capability, request, reason, if_revision, view })
}

fn http(given: &mut Arguments) -> Result<Request, Refusal> {
    let mut target = given.required("path")?;
    let method = given.parsed("method", "GET, HEAD, OPTIONS, POST, PUT, PATCH or DELETE")?;
    if let Some(query) = given.pairs("query")?.filter(|query| !query.is_empty()) {
        if !target.ends_with('?') {
            target.push(if target.contains('?') { '&' } else { '?' });
        }
        target += &encoded(&query);
    }
    let mut request = HttpRequest::new(method.unwrap_or(Method::Get), target);
    request.headers = given.pairs("headers")?.unwrap_or_default();
    request.headers.iter_mut().for_each(|(name, _)| name.make_ascii_lowercase());
    let bodies = [
        given.json("json")?.map(|json| ("application/json", json.into_owned().into())),
        given
            .pairs("form")?
            .map(|form| ("application/x-www-form-urlencoded", encoded(&form).into())),
        given.text("text")?.map(|text| ("text/plain; charset=utf-8", text.into())),
        given.base64("base64")?.map(|bytes| ("application/octet-stream", bytes.into())),
    ];
    let mut bodies = bodies.into_iter().flatten();
    if let Some((kind, body)) = bodies.next() {
        request.body = body;
        if request.header("content-type").is_none() {
            request.headers.push(("content-type".into(), kind.into()));
        }
    }
    match bodies.next() {
        Some(_) => Err(invalid("Give only one of `json`, `form`, `text` and `base64`.")),
        None => Ok(Request::Http(request)),
    }
}

fn encoded(pairs: &[(String, String)]) -> String {
    let encode = |text| utf8_percent_encode(text, RESERVED);
    Vec::from_iter(pairs.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value))))
        .join("&")
}

fn command(given: &mut Arguments) -> Result<Request, Refusal> {
    let mut args = BTreeMap::new();
    for (name, value) in given.pairs("args")?.unwrap_or_default() {
        if args.insert(name.clone(), value).is_some() {
            return Err(invalid(format!("Give {} one value.", quoted(&name))));
        }
    }
    Ok(Request::Command(CommandRequest {
        args,
        stdin: given.text("stdin")?.unwrap_or_default().into(),
    }))
}

fn file(given: &mut Arguments) -> Result<Request, Refusal> {
    let action = given.required("action")?;
    let path = if action == "list" {
        given.text("path")?.unwrap_or_default()
    } else {
        given.required("path")?
    };
    let action =
        match (action.as_str(), given.text("text")?.map(Vec::from), given.base64("base64")?) {
            ("read", None, None) => FileAction::Read,
            ("list", None, None) => FileAction::List,
            ("write", Some(bytes), None) | ("write", None, Some(bytes)) => {
                FileAction::Write(bytes.into())
            }
            ("write", ..) => return Err(invalid("A write takes one of `text` and `base64`.")),
            ("read" | "list", ..) => return Err(invalid("Only a write takes `text` or `base64`.")),
            _ => return Err(invalid("`action` must be read, list or write.")),
        };
    Ok(Request::File(FileRequest { action, path }))
}

fn get(given: &mut Arguments, view: View) -> Result<Call, Refusal> {
    let (id, offset) = (given.text("operation_id")?, given.count("offset")?.unwrap_or(0));
    let stream = match given.text("stream")?.as_deref() {
        None => (offset > 0).then_some(Stream::Stdout),
        Some("stdout") => Some(Stream::Stdout),
        Some("stderr") => Some(Stream::Stderr),
        Some(_) => return Err(invalid("`stream` must be stdout or stderr.")),
    };
    id.map_or(Ok(Call::Operations), |id| {
        Ok(Call::Get(operation(&id)?, View { offset, stream, ..view }))
    })
}

fn operation(id: &str) -> Result<OperationId, Refusal> {
    id.parse().map_err(|_| {
        Code::UnknownOperation.because(format!(
            "There is no operation {}. Call get_operation without an ID for a list.",
            quoted(id)
        ))
    })
}

fn request_credential(
    given: &mut Arguments,
    presets: &[&str],
    view: View,
) -> Result<Call, Refusal> {
    let name = given.required("preset")?.to_ascii_lowercase();
    let preset = name.parse().ok().filter(|_| presets.contains(&name.as_str())).ok_or_else(|| {
        invalid(format!(
            "There is no preset {}. There are: {}. For another service, the owner can write a file for `postern add`.",
            quoted(&name),
            presets.join(", ")
        ))
    })?;
    Ok(Call::RequestCredential { preset, reason: given.text("reason")?, view })
}
