//! Named commands and scripts, with their `revision` and `read_back`.

use crate::Host;
use crate::limit::Limit;
use crate::output::Output;
use crate::pool::Purpose;
use crate::process::{End, Process};
use bytes::Bytes;
use protocol::executor::{Sink, Stop};
use protocol::messages::job::Snapshot;
use protocol::outcome::{Ending, Exit, Head, Tail};
use protocol::refusal::{Code, Refusal};
use protocol::rules::command::CommandPlan;
use protocol::rules::{Cleared, Effect, Scope};

/// Most commands end this soon after their first output, and the front then wakes once for both.
const LINGER: std::time::Duration = std::time::Duration::from_millis(20);

impl Host {
    pub(crate) async fn command(
        &self,
        cleared: &Cleared<'_>,
        plan: &CommandPlan<'_>,
        limit: Limit,
        sink: &mut Sink,
    ) -> Result<Ending, Refusal> {
        let output = self.output(Head::Command, sink);
        let (purpose, output) = match cleared.capability().effect {
            Effect::Write => (Purpose::Write, output),
            Effect::Read if shows_a_revision(cleared) => (Purpose::Read, output.hashed()),
            Effect::Read => (Purpose::Read, output),
        };
        self.run(purpose, &plan.line, plan.stdin.clone(), limit, output).await
    }

    pub(crate) async fn read_command(
        &self,
        line: &str,
        limit: Limit,
        sink: &mut Sink,
    ) -> Result<Ending, Refusal> {
        self.run(Purpose::Read, line, Bytes::new(), limit, self.output(Head::Command, sink)).await
    }

    pub(crate) async fn command_revision(
        &self,
        line: &str,
        limit: Limit,
    ) -> Result<Snapshot, Refusal> {
        match self.run(Purpose::Read, line, Bytes::new(), limit, self.measure()).await? {
            Ending::Answered(Tail { revision: revision @ Some(_), .. }) => {
                Ok(Snapshot { revision, current: None })
            }
            Ending::Answered(_) => Err(Code::BadResponse.because(
                "The capability's `revision` command could not run, so nothing was written. The \
                 owner can correct it.",
            )),
            Ending::NotSent(refusal) => Err(refusal),
            Ending::Unanswered(Refusal { code, .. }, _) => Err(code.because(
                "The capability's `revision` command did not finish, so nothing was written. Try again.",
            )),
        }
    }

    async fn run(
        &self,
        purpose: Purpose,
        line: &str,
        stdin: Bytes,
        limit: Limit,
        mut output: Output<'_>,
    ) -> Result<Ending, Refusal> {
        let mut process = Process::start(&self.pool, purpose, None, line, limit).await?;
        process.feed(futures_util::stream::iter((!stdin.is_empty()).then_some(stdin)));
        let (mut enough, mut ahead) = (false, None);
        let end = loop {
            let next = if let Some(next) = ahead.take() { next } else { process.next().await };
            let (stream, bytes) = match next {
                Ok(piece) => piece,
                Err(end) => break end,
            };
            if !output.has_begun() {
                ahead = tokio::time::timeout(LINGER, process.next()).await.ok();
            }
            // Too much output is no reason to interrupt a write.
            if output.push(stream, bytes).await.is_err() && purpose == Purpose::Read && !enough {
                enough = true;
                if let Err(end) = process.halt(Stop::refusal()) {
                    break end;
                }
            }
        };
        let exit = process.exit.take();
        Ok(match end {
            End::Exited => Ending::Answered(exited(exit, output.finish().await)),
            End::Detached => {
                let note = "The command has exited, but left a process that holds its output open.";
                Ending::Answered(Tail { exit, note: Some(note.into()), ..output.cut() })
            }
            End::Refused(refusal) if !output.has_begun() => Ending::NotSent(refusal),
            End::Cut(_) if enough => Ending::Answered(Tail { exit, ..output.cut() }),
            End::Refused(cause) | End::Cut(cause) => {
                Ending::Unanswered(cause, Tail { exit, ..output.cut() })
            }
        })
    }
}

/// The exit code is part of a revision. A command that the shell could not run has none, for it
/// would never change.
fn exited(exit: Option<Exit>, mut tail: Tail) -> Tail {
    match (&exit, &mut tail.revision) {
        (Some(Exit::Code(0)), _) => {}
        (Some(Exit::Code(code @ ..126)), Some(protocol::outcome::Revision::Value(text))) => {
            *text += &format!("-{code}")
        }
        _ => tail.revision = None,
    }
    Tail { exit, ..tail }
}

/// Whether this read is some write's `revision` command, so that its answer can serve as `if_revision`.
fn shows_a_revision(read: &Cleared) -> bool {
    let Scope::Command(ours) = &read.capability().scope else { return false };
    read.credential().capabilities.iter().any(|other| {
        matches!(&other.scope, Scope::Command(write) if write.revision.as_ref() == Some(&ours.command))
    })
}
