//! `postern run`: one session for a command and its descendants, reached over loopback HTTP.

mod answer;
mod api;
mod environment;
mod gh;
mod git;
mod glab;
mod links;
mod listen;
mod s3;
mod token;

use crate::call::{GLANCE, ask, begin, carry};
use crate::envelope::{End, Outcome};
use crate::session::Broker;
use crate::tools::Tools;
use os::home::Home;
use protocol::KIB;
use protocol::caller::{Claims, Coverage};
use protocol::ids::{CredentialName, CredentialVersion, Nonce, random};
use protocol::messages::agent::{Answer, Call, Offer};
use protocol::rules::Credential;
use protocol::text::{clip, quoted};
use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("{message}")]
    Refused { message: String, exit_code: u8 },
    #[error("cannot run {0}: {1}; check its name and PATH")]
    Command(String, io::Error),
    #[error("cannot prepare the run: {0}; check TMPDIR and the loopback interface")]
    Io(#[from] io::Error),
}

impl RunError {
    /// For a command that could not start, as a shell would have it.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Refused { exit_code, .. } => *exit_code,
            Self::Command(_, error) if error.kind() == io::ErrorKind::NotFound => 127,
            Self::Command(..) => 126,
            Self::Io(_) => 1,
        }
    }
}

impl From<Outcome> for RunError {
    fn from(outcome: Outcome) -> Self {
        let message = outcome.error().map(ToString::to_string).unwrap_or_default();
        Self::Refused { message, exit_code: outcome.exit_code() }
    }
}

struct Run {
    tools: Tools,
    token: String,
    /// Such as `127.0.0.1:40123`.
    authority: String,
    /// Those named by `--with`.
    with: Vec<Credential>,
    /// The rules as last heard of. The front decides by its own copy, and corrects an old one.
    known: Mutex<HashMap<CredentialName, (Credential, CredentialVersion)>>,
    moves: git::Moves,
    downloads: gh::Downloads,
    projects: glab::Projects,
}

/// Gives the command's exit code, or dies of the signal that it died of.
pub fn run(home: Home, with: Vec<CredentialName>, words: &[OsString]) -> Result<u8, RunError> {
    let mut command = Command::new(words.first().cloned().unwrap_or_default());
    command.args(words.iter().skip(1)).env("POSTERN_HOME", home.path());
    let mut said = words.iter().map(|word| word.to_string_lossy());
    let program = said.next().map(|program| clip(&program, KIB));
    let arguments =
        Some(clip(&Vec::from_iter(said).join(" "), KIB)).filter(|line| !line.is_empty());
    let client_name = Some("postern run".into());
    let claims = Claims { client_name, command: program, arguments, ..Claims::default() };
    let tools = Tools::new(Broker::new(home, Coverage::Run, claims));
    crate::block_on(launch(tools, with, command))?.map(os::command::exit_like)
}

async fn launch(
    tools: Tools,
    names: Vec<CredentialName>,
    mut command: Command,
) -> Result<ExitStatus, RunError> {
    // Now, even with no grant to ask for, so that the command's own shims find a run to join.
    tools.broker.session(|| None).await.map_err(Outcome::from)?;
    let mut asked = Vec::new();
    for name in &names {
        let outcome = begin(&tools, Call::Grant(name.clone(), GLANCE), None).await;
        asked.push(unless_refused(outcome)?);
    }
    for outcome in asked {
        unless_refused(carry(&tools, outcome, None).await)?;
    }
    let (mut with, mut known) = (Vec::new(), HashMap::new());
    for name in names {
        if let Some(Offer { credential, version, .. }) = offer(&tools, &name).await {
            with.push(credential.clone());
            known.insert(name, (credential, version));
        }
    }
    let doors = listen::Doors::open().await?;
    let token = format!("postern_{}", Nonce(random()));
    let run = Arc::new(Run {
        tools,
        token,
        authority: doors.authority()?,
        with,
        known: Mutex::new(known),
        moves: git::Moves::default(),
        downloads: gh::Downloads::default(),
        projects: glab::Projects::default(),
    });
    environment::prepare(&run, doors.folder(), &mut command)?;
    let program = quoted(&command.get_program().to_string_lossy());
    let _folder = doors.serve(run);
    let ended = tokio::task::spawn_blocking(|| os::command::stand_in_for(command)).await;
    ended.map_err(io::Error::from)?.map_err(|error| RunError::Command(program, error))
}

fn unless_refused(outcome: Outcome) -> Result<Outcome, RunError> {
    if outcome.is_error() { Err(outcome.into()) } else { Ok(outcome) }
}

async fn offer(tools: &Tools, name: &CredentialName) -> Option<Offer> {
    match ask(tools, Call::List(Some(name.clone()))).await.end {
        End::Answered(Answer::Catalog { mut credentials, .. }) => credentials.pop(),
        _ => None,
    }
}
