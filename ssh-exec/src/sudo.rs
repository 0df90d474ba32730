//! Commands under sudo, whose password must reach sudo and nothing else.
//!
//! sudo reads it from the command's own input, and does not say when it has read enough. So a
//! wrapper first has sudo check the password with no command, and then waits for our word.

use crate::process::{End, Process};
use bytes::Bytes;
use protocol::ids::{Nonce, random};
use protocol::outcome::{Exit, Stream};
use protocol::refusal::{Code, Refusal};
use protocol::rules::command::quote;
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use tokio::time::timeout;

/// `$0` starts each mark, and `$1` is sudo. sudo prints `%%` as `%`, so no list of processes holds a
/// mark. The last `exit` keeps this shell as sudo's parent, by which sudo finds its ticket.
const WRAPPER: &str = concat!(
    r#"sudo=$1; shift; "$sudo" -S -p "$0%%ask" -v || exit; "#,
    r#"if "$sudo" -n -v 2>/dev/null; then how=-n; else how=-S; fi; printf %s "$0%$how" >&2; "#,
    r#"read -r word again && [ "$word" = go ] && SUDO_PROMPT="$again%%ask" "$sudo" $how "$@"; exit"#,
);
/// The most that sudo and the login shell may print before a mark.
const PREAMBLE: usize = 64 * protocol::KIB;
/// sudo changes a terminal's modes as it starts a command, which can lose what was typed.
const SETTLING: Duration = Duration::from_secs(1);

pub struct Sudo<'a> {
    password: Option<&'a [u8]>,
    nonce: Nonce,
    /// All that has come since the last mark.
    heard: Vec<u8>,
    /// The same, as it came.
    pieces: VecDeque<(Stream, Bytes)>,
}

#[derive(Clone, Copy)]
enum Mark {
    Prompt,
    /// sudo will not ask again.
    Ready,
    /// sudo keeps no ticket, so it asks each time.
    ReadyToAsk,
}

impl<'a> Sudo<'a> {
    pub fn new(password: Option<&'a [u8]>) -> Self {
        Self { password, nonce: Nonce(random()), heard: Vec::new(), pieces: VecDeque::new() }
    }

    /// `line` starts with sudo.
    pub fn wrap(&self, line: &str) -> String {
        format!("sh -c {} postern-{} {line}", quote(WRAPPER), self.nonce)
    }

    /// Takes the wrapper to where the command starts. After an error it has not started.
    pub async fn admit(mut self, process: &mut Process) -> Result<(), Refusal> {
        let began = Instant::now();
        let mut answered = false;
        let ready = loop {
            match self.mark(process).await {
                Ok(Some(Mark::Prompt)) if answered => return Err(wrong_password()),
                Ok(Some(Mark::Prompt)) => answered = true,
                Ok(Some(ready)) => break ready,
                Ok(None) | Err(End::Exited | End::Detached) => {
                    return Err(self.explain(answered, process.exit.as_ref()));
                }
                Err(End::Refused(refusal) | End::Cut(refusal)) => return Err(refusal),
            }
            process.say(self.answer()?).await?;
        };
        // The command could read the first nonce from the list of processes, and pose as sudo.
        self.nonce = Nonce(random());
        process.say(format!("go postern-{}\n", self.nonce).into()).await?;
        process.begin();
        if let Mark::ReadyToAsk = ready {
            // A command with NOPASSWD gets no prompt, and must not wait for its input for ever.
            let patience = Duration::from_secs(2) + 3 * began.elapsed();
            let end = timeout(patience, self.answer_again(process)).await;
            process.put_back(self.pieces, end.ok().and_then(Result::err));
        }
        process.quiet = SETTLING;
        Ok(())
    }

    /// Leaves in `pieces` whatever it has taken of the command's own output.
    async fn answer_again(&mut self, process: &mut Process) -> Result<(), End> {
        let Some(Mark::Prompt) = self.mark(process).await? else { return Ok(()) };
        // A failure shows as the command's end.
        process.say(self.answer().map_err(End::Refused)?).await.ok();
        if process.has_terminal() {
            // There sudo ends the line of its prompt.
            let (stream, bytes) = process.next().await?;
            self.pieces.push_back((stream, bytes.slice(usize::from(bytes.starts_with(b"\n"))..)));
        }
        Ok(())
    }

    /// Absent if too much has come without one.
    async fn mark(&mut self, process: &mut Process) -> Result<Option<Mark>, End> {
        let marks = [("ask", Mark::Prompt), ("-n", Mark::Ready), ("-S", Mark::ReadyToAsk)]
            .map(|(name, mark)| (format!("postern-{}%{name}", self.nonce), mark));
        let mut taken = 0;
        while taken < PREAMBLE {
            let (stream, bytes) = process.next().await?;
            taken += bytes.len();
            let old = self.heard.len();
            // Only a terminal mixes what sudo says into standard output.
            if stream == Stream::Stderr || process.has_terminal() {
                self.heard.extend_from_slice(&bytes);
            }
            self.pieces.push_back((stream, bytes));
            for (text, mark) in &marks {
                let fresh = &self.heard[old.saturating_sub(text.len())..];
                if fresh.windows(text.len()).any(|window| window == text.as_bytes()) {
                    (self.heard, self.pieces) = Default::default();
                    return Ok(Some(*mark));
                }
            }
        }
        Ok(None)
    }

    fn answer(&self) -> Result<Bytes, Refusal> {
        let password = self.password.ok_or_else(|| {
            Code::AuthFailed.because(
                "sudo asks for a password, and none is sealed, so the command did not run. The \
                 owner can give it with `postern add --replace --sudo-secret-file`.",
            )
        })?;
        Ok([password, b"\n"].concat().into())
    }

    fn explain(&self, answered: bool, exit: Option<&Exit>) -> Refusal {
        let said = |words| String::from_utf8_lossy(&self.heard).contains(words);
        let (cause, step) = match exit {
            Some(Exit::Code(127)) => ("The server has no sudo", "install it"),
            _ if said("must have a tty") => ("sudo requires a terminal", "set `tty = true`"),
            _ if answered && !said("sudoers") && !said("may not run") => return wrong_password(),
            _ => ("sudo allows this login nothing", "check `sudo -l` there"),
        };
        Code::NotAllowed
            .because(format!("{cause}, so the command did not run. The owner can {step}."))
    }
}

fn wrong_password() -> Refusal {
    Code::AuthFailed.because(
        "sudo did not accept the sealed password, so the command did not run. The owner can give \
         the right one with `postern add --replace --sudo-secret-file`.",
    )
}
