//! Named commands and scripts, with their `revision` and `read_back`.

use crate::Host;
use crate::limit::Limit;
use crate::output::Output;
use crate::pool::Purpose;
use crate::process::{End, Process};
use crate::sudo::Sudo;
use bytes::Bytes;
use protocol::executor::{Sink, Stop};
use protocol::messages::job::Snapshot;
use protocol::outcome::{Ending, Exit, Head, Tail};
use protocol::refusal::{Code, Refusal};
use protocol::rules::command::{CommandPlan, starts_with_sudo};
use protocol::rules::{Cleared, Effect, Scope};
use protocol::secret::Secret;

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
        let purpose = match cleared.capability().effect {
            Effect::Write => Purpose::Write,
            Effect::Read => Purpose::Read,
        };
        let mut output = self.output(Head::Command, sink);
        if purpose == Purpose::Read && shows_a_revision(cleared) {
            output = output.hashed(&self.revision_key);
        }
        let process = self.launch(cleared, purpose, &plan.line, limit).await?;
        Ok(run(process, purpose, plan.stdin.clone(), output).await)
    }

    pub(crate) async fn read_command(
        &self,
        write: &Cleared<'_>,
        line: &str,
        sink: &mut Sink,
    ) -> Result<Ending, Refusal> {
        let process = self.launch(write, Purpose::Read, line, Limit::new(write, None)).await?;
        Ok(run(process, Purpose::Read, Bytes::new(), self.output(Head::Command, sink)).await)
    }

    pub(crate) async fn command_revision(
        &self,
        write: &Cleared<'_>,
        line: &str,
    ) -> Result<Snapshot, Refusal> {
        let process = self.launch(write, Purpose::Read, line, Limit::new(write, None)).await?;
        match run(process, Purpose::Read, Bytes::new(), self.measure()).await {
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

    /// An error means that the command has not started.
    async fn launch(
        &self,
        cleared: &Cleared<'_>,
        purpose: Purpose,
        line: &str,
        limit: Limit,
    ) -> Result<Process, Refusal> {
        let session = &cleared.capability().session;
        let mut process = Process::open(&self.pool, purpose, limit).await?;
        if session.tty {
            process.request_terminal().await?;
        }
        if session.sudo && starts_with_sudo(line) {
            let sudo = Sudo::new(self.sudo_password.as_ref().map(Secret::reveal));
            process.exec(&sudo.wrap(line)).await?;
            Box::pin(sudo.admit(&mut process)).await?;
        } else {
            process.exec(line).await?;
        }
        Ok(process)
    }
}

async fn run(
    mut process: Process,
    purpose: Purpose,
    stdin: Bytes,
    mut output: Output<'_>,
) -> Ending {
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
    match end {
        End::Exited => {
            // A command that the shell could not run has no revision, for it would never change.
            let code = if let Some(Exit::Code(code @ ..126)) = exit { Some(code) } else { None };
            Ending::Answered(Tail { exit, ..output.finish_with(code).await })
        }
        End::Detached => {
            let note = "The command has exited, but left a process that holds its output open.";
            let tail = output.cut();
            let note = tail.note.as_ref().map_or(note.into(), |cut| format!("{note} {cut}"));
            Ending::Answered(Tail { exit, note: Some(note), ..tail })
        }
        End::Refused(refusal) if !output.has_begun() => Ending::NotSent(refusal),
        End::Cut(_) if enough => Ending::Answered(Tail { exit, ..output.cut() }),
        End::Refused(cause) | End::Cut(cause) => {
            Ending::Unanswered(cause, Tail { exit, ..output.cut() })
        }
    }
}

/// Whether this read is some write's `revision` command, so that its answer can serve as `if_revision`.
fn shows_a_revision(read: &Cleared) -> bool {
    let Scope::Command(ours) = &read.capability().scope else { return false };
    read.credential().capabilities.iter().any(|other| {
        let Scope::Command(write) = &other.scope else { return false };
        // The read may leave its `sudo` to be added.
        match write.revision.as_deref() {
            Some([first, rest @ ..]) if first == "sudo" && rest == ours.command => {
                read.capability().session.sudo
            }
            words => words == Some(&ours.command),
        }
    })
}
