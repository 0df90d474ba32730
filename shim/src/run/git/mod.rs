//! git's smart HTTP, as calls to the front. Remotes over SSH are rewritten to it too.

mod config;
mod push;
mod repository;

pub use config::point_at_run;
pub use repository::{Moves, forge_of};

use super::Run;
use super::answer::{self, Exchange, Response};
use super::api;
use crate::envelope::Outcome;
use http::header::CONTENT_TYPE;
use http::{Method, StatusCode, request::Parts};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use protocol::KIB;
use protocol::outcome::State;
use protocol::pktline::{self, Commands, FLUSH};
use protocol::refusal::{Code, Refusal};
use protocol::request::{GitAction, GitRequest, Request};
use protocol::rules::Credential;
use protocol::text::{Inert, clip, quoted};
use push::{data, read_commands, send_pack};
use repository::Asked;

/// Marks a request as git's, and carries the run's token.
pub const HEADER: &str = "postern-git";
const FETCH_RESULT: &str = "application/x-git-upload-pack-result";
const PUSH_RESULT: &str = "application/x-git-receive-pack-result";
const REDIRECTS: usize = 5;
/// Of a push's answer: the report, words for the user, and words that end the push.
const REPORT_BAND: u8 = 1;
const PROGRESS_BAND: u8 = 2;
const ERROR_BAND: u8 = 3;

/// Why a step has no answer from git on the server.
struct Problem {
    words: String,
    had_no_effect: bool,
}

impl From<Outcome> for Problem {
    fn from(outcome: Outcome) -> Self {
        let words = outcome
            .error()
            .map(|error| format!("postern: {}: {}", error.code, Inert(&error.message)));
        Self {
            words: words.unwrap_or_default(),
            had_no_effect: outcome.state() != State::Indeterminate,
        }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Outcome::from(refusal).into()
    }
}

struct Step<'a> {
    run: &'a Run,
    parts: &'a Parts,
    forge: Option<&'a str>,
    path: &'a str,
}

/// Each step has its own way of making git show a message. `forge` is the host that git named,
/// unless that was the run's own.
pub async fn answer(run: &Run, forge: Option<&str>, parts: &Parts, body: Incoming) -> Response {
    let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
    let step = |method: Method, suffix: &str| {
        let path = target.strip_prefix('/')?.strip_suffix(suffix)?.trim_end_matches('/');
        (parts.method == method).then_some(Step { run, parts, forge, path })
    };
    let outcome = if let Some(step) = step(Method::POST, "/git-receive-pack") {
        return step.push(body).await;
    } else if let Some(step) = step(Method::POST, "/git-upload-pack") {
        return step.fetch(body).await.unwrap_or_else(|problem| problem.as_packet(FETCH_RESULT));
    } else if let Some(step) = step(Method::GET, "/info/refs?service=git-upload-pack") {
        step.advertise(GitAction::AdvertiseFetch).await
    } else if let Some(step) = step(Method::GET, "/info/refs?service=git-receive-pack") {
        step.advertise(GitAction::AdvertisePush).await
    } else {
        Err(Code::NotAllowed
            .because("Only git's fetch and push pass here, not LFS or archives.")
            .into())
    };
    outcome.unwrap_or_else(|problem| {
        answer::whole(StatusCode::FORBIDDEN, "text/plain; charset=utf-8", problem.words + "\n")
    })
}

impl Step<'_> {
    fn request(&self, action: GitAction) -> Result<(&Credential, GitRequest), Refusal> {
        let protocol = self.parts.headers.get("git-protocol").and_then(|value| value.to_str().ok());
        let version_2 = protocol.is_some_and(|protocol| protocol.contains("version=2"));
        let mut request = GitRequest { repository: self.path.into(), version_2, action };
        Ok((repository::credential_for(self.run, self.forge, &mut request)?, request))
    }

    async fn send(
        &self,
        credential: &Credential,
        request: GitRequest,
    ) -> Result<Exchange, Outcome> {
        Exchange::start(self.run, credential.name.clone(), Request::Git(request)).await
    }

    /// The first step, and the only one whose redirects git itself would follow. Each hop is a
    /// request of its own to the front.
    async fn advertise(&self, action: GitAction) -> Result<Response, Problem> {
        let (credential, mut request) = self.request(action)?;
        let asked = Asked::new(credential, &request);
        for _ in 0..=REDIRECTS {
            let answered = self.send(credential, request.clone()).await?.response().await;
            let response = answered.map_err(|outcome| {
                let mut problem = Problem::from(outcome);
                let why = repository::why_uncovered(credential, &request);
                problem.words.extend(why.map(|why| format!("\npostern: {why}")));
                problem
            })?;
            let Some(location) = api::redirect(&response) else {
                self.run.moves.note(asked, request.repository);
                return only_ok(response).await;
            };
            request.repository = repository::redirected(credential, &request, location)?;
        }
        let last = quoted(&request.repository);
        let message = format!("The server keeps redirecting, last to {last}. Check the URL.");
        Err(Code::BadResponse.because(message).into())
    }

    /// A later step goes where the first one ended, and so its card says where that is.
    async fn start(&self, action: GitAction) -> Result<Exchange, Problem> {
        let (credential, mut request) = self.request(action)?;
        request.repository = self.run.moves.find(Asked::new(credential, &request));
        Ok(self.send(credential, request).await?)
    }

    async fn fetch(&self, body: Incoming) -> Result<Response, Problem> {
        let wants = api::whole(&self.parts.headers, body).await?;
        only_ok(self.start(GitAction::Fetch(wants)).await?.response().await?).await
    }

    async fn push(&self, mut body: Incoming) -> Response {
        let mut held = Vec::new();
        let (commands, outcome) = match read_commands(&mut body, &mut held).await {
            Err(refusal) => (None, Err(Problem::from(refusal))),
            // git's probe before a large push.
            Ok((commands, _)) if commands.updates.is_empty() => {
                return answer::whole(StatusCode::OK, PUSH_RESULT, "");
            }
            Ok((commands, start)) => {
                let pushed = async {
                    let mut exchange = self.start(commands.clone().into()).await?;
                    send_pack(&mut exchange, start, &mut body).await?;
                    Ok(exchange)
                };
                let pushed = pushed.await;
                (Some(commands), pushed)
            }
        };
        // git reads nothing until it has sent everything.
        while let Ok(Some(_)) = data(&mut body).await {}
        let problem = match async { only_ok(outcome?.response().await?).await }.await {
            Ok(response) => return response,
            Err(problem) => problem,
        };
        match commands {
            Some(commands) => problem.as_report(&commands),
            None if memchr::memmem::find(&held, b" side-band").is_some() => {
                in_bands(&[(ERROR_BAND, problem.words.as_bytes())])
            }
            None => problem.as_packet(PUSH_RESULT),
        }
    }
}

/// Any status but 200 becomes a problem: git would follow a redirect, or ask for a password.
async fn only_ok(response: Response) -> Result<Response, Problem> {
    let status = response.status();
    if status == StatusCode::OK {
        return Ok(response);
    }
    let mut words = format!("postern: The server answered {status}.");
    words.extend(api::redirect(&response).map(|to| format!(" It redirects to {}.", quoted(to))));
    if response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"))
        && let Ok(body) = Limited::new(response.into_body(), 64 * KIB).collect().await
    {
        words.extend(
            String::from_utf8_lossy(&body.to_bytes())
                .lines()
                .map(|line| format!("\n{}", Inert(line))),
        );
    }
    Err(Problem { words: clip(&words, 4 * KIB), had_no_effect: !status.is_server_error() })
}

impl Problem {
    fn as_packet(&self, kind: &'static str) -> Response {
        let mut packet = Vec::new();
        pktline::write(format!("ERR {}", self.words).as_bytes(), &mut packet);
        answer::whole(StatusCode::OK, kind, packet)
    }

    /// The words on the progress band, and each ref as rejected if it certainly did not move.
    fn as_report(&self, commands: &Commands) -> Response {
        let has = |prefix| commands.features.iter().any(|feature| feature.starts_with(prefix));
        if !has("side-band") {
            return self.as_packet(PUSH_RESULT);
        }
        if !has("report-status") {
            return in_bands(&[(ERROR_BAND, self.words.as_bytes())]);
        }
        let mut report = Vec::new();
        if self.had_no_effect {
            pktline::write(b"unpack ok\n", &mut report);
            for update in &commands.updates {
                pktline::write(
                    format!("ng {} not pushed by Postern\n", update.name).as_bytes(),
                    &mut report,
                );
            }
            report.extend(FLUSH);
        }
        let words = format!("{}\n", self.words);
        in_bands(&[(PROGRESS_BAND, words.as_bytes()), (REPORT_BAND, &report)])
    }
}

fn in_bands(bands: &[(u8, &[u8])]) -> Response {
    let mut packets = Vec::new();
    for (band, bytes) in bands {
        for part in bytes.chunks(pktline::LONGEST - 1) {
            pktline::write(&[&[*band], part].concat(), &mut packets);
        }
    }
    packets.extend(FLUSH);
    answer::whole(StatusCode::OK, PUSH_RESULT, packets)
}
