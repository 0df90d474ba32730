//! git's smart HTTP, as calls to the front. Remotes over SSH are rewritten to it too.

mod config;
mod push;

pub use config::point_at_run;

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
use protocol::text::{Inert, clip};
use push::{data, read_commands, send_pack};

/// Marks a request as git's, and names its credential.
pub const HEADER: &str = "postern-git";
const FETCH_RESULT: &str = "application/x-git-upload-pack-result";
const PUSH_RESULT: &str = "application/x-git-receive-pack-result";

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
    repository: &'a str,
}

/// Each step has its own way of making git show a message.
pub async fn answer(run: &Run, parts: &Parts, body: Incoming) -> Response {
    let target = parts.uri.path_and_query().map_or("", |target| target.as_str());
    let step = |method: Method, suffix: &str| {
        let repository = target.strip_prefix('/')?.strip_suffix(suffix)?.trim_end_matches('/');
        (parts.method == method).then_some(Step { run, parts, repository })
    };
    let outcome = if let Some(step) = step(Method::POST, "/git-receive-pack") {
        return step.push(body).await;
    } else if let Some(step) = step(Method::POST, "/git-upload-pack") {
        let fetched =
            async { step.relay(GitAction::Fetch(api::whole(&parts.headers, body).await?)).await };
        return fetched.await.unwrap_or_else(|problem| problem.as_packet(FETCH_RESULT));
    } else if let Some(step) = step(Method::GET, "/info/refs?service=git-upload-pack") {
        step.relay(GitAction::AdvertiseFetch).await
    } else if let Some(step) = step(Method::GET, "/info/refs?service=git-receive-pack") {
        step.relay(GitAction::AdvertisePush).await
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
    async fn start(&self, action: GitAction) -> Result<Exchange, Problem> {
        let header = |name| {
            self.parts.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
        };
        let name = header(HEADER)
            .parse()
            .map_err(|_| Code::UnknownCapability.because("Postern-Git names no credential."))?;
        let version_2 = header("git-protocol").contains("version=2");
        let request = GitRequest { repository: self.repository.into(), version_2, action };
        Ok(Exchange::start(self.run, name, Request::Git(request)).await?)
    }

    async fn relay(&self, action: GitAction) -> Result<Response, Problem> {
        response(self.start(action).await?).await
    }

    async fn push(&self, mut body: Incoming) -> Response {
        let (commands, outcome) = match read_commands(&mut body).await {
            Err(refusal) => (Commands::default(), Err(Problem::from(refusal))),
            // git's probe before a large push.
            Ok((commands, _)) if commands.updates.is_empty() => {
                return answer::whole(StatusCode::OK, PUSH_RESULT, "");
            }
            Ok((commands, start)) => {
                let (updates, features) = (commands.updates.clone(), commands.features.clone());
                let pushed = async {
                    let mut exchange = self.start(GitAction::Push { updates, features }).await?;
                    send_pack(&mut exchange, start, &mut body).await?;
                    Ok(exchange)
                };
                (commands, pushed.await)
            }
        };
        // git reads nothing until it has sent everything.
        while let Ok(Some(_)) = data(&mut body).await {}
        async { response(outcome?).await }
            .await
            .unwrap_or_else(|problem| problem.as_report(&commands))
    }
}

/// Any status but 200 becomes a problem: git would follow a redirect, or ask for a password.
async fn response(exchange: Exchange) -> Result<Response, Problem> {
    let response = exchange.response().await?;
    let status = response.status();
    if status == StatusCode::OK {
        return Ok(response);
    }
    let mut words = format!("postern: The server answered {status}.");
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
        if !has("side-band") || !has("report-status") {
            return self.as_packet(PUSH_RESULT);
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
        let (words, mut packets) = (format!("{}\n", self.words), Vec::new());
        for (band, bytes) in [(2, words.as_bytes()), (1, &report)] {
            for part in bytes.chunks(pktline::LONGEST - 1) {
                pktline::write(&[&[band], part].concat(), &mut packets);
            }
        }
        packets.extend(FLUSH);
        answer::whole(StatusCode::OK, PUSH_RESULT, packets)
    }
}
