//! `postern log`: reading the journal.

mod files;
mod proof;

use crate::client::Desk;
use crate::failure::Outcome;
use crate::output::{self, Format, say, spelled, word};
use crate::passphrase::Passphrase;
use files::Files;
use front::journal::{Line, Lines, Source};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use os::home::Home;
use protocol::ids::CredentialName;
use protocol::messages::desk::Decision;
use protocol::{rules::Span, text::Inert};
use std::io::{BufWriter, Write};
use std::time::Duration;

const FOLLOW_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(after_help = "Examples:
  postern log --since 1h --credential github
  postern log --follow
  postern log verify
  postern log verify --home copy --key \"$(cat key)\" --checkpoint checkpoint.json")]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// From this time on: 2027-01-31, 2027-01-31T14:00 (UTC unless it has an offset), or 2h for ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only the lines about this credential
    #[arg(long, value_name = "NAME")]
    credential: Option<CredentialName>,
    /// Go on printing lines as they are written
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check that no line was edited, removed, moved or cut off
    Verify(proof::VerifyArgs),
    /// Print the public key that signs checkpoints, to keep elsewhere
    Key(Format),
    /// Print the newest checkpoint, to keep elsewhere
    Checkpoint(Format),
    /// Clear the alarm after a failed verification, so that writes work again
    Acknowledge(Passphrase),
}

pub fn run(home: &Home, args: Args) -> Outcome {
    match args.command {
        None => print(&Files::of(home)?, &args),
        Some(Command::Verify(args)) => proof::verify(home, args),
        Some(Command::Key(Format { json: false })) => say(proof::newest(home)?.key),
        Some(Command::Key(_)) => {
            output::json(&serde_json::json!({"key": proof::newest(home)?.key}))
        }
        Some(Command::Checkpoint(_)) => output::json(&proof::newest(home)?),
        Some(Command::Acknowledge(passphrase)) => acknowledge(home, &passphrase),
    }
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let civil = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || Timestamp::now().checked_sub(text.parse::<Span>().ok()?.0).ok();
    text.parse()
        .ok()
        .or_else(civil)
        .or_else(ago)
        .ok_or("expected a time such as 2027-01-31, 2027-01-31T14:00 or 2h")
}

fn acknowledge(home: &Home, passphrase: &Passphrase) -> Outcome {
    crate::client::vault::unlocked(home)?;
    let mut desk = Desk::open(home)?;
    let Some(alarm) = desk.status()?.alarm else { return say("There is no alarm.") };
    say(format!("The journal failed verification: {}.", Inert(alarm)))?;
    say("A write that was unsettled may be missing from it, and could then be made again.")?;
    desk.decide(Decision::Acknowledge, &passphrase.keys(home)?)?;
    say("Acknowledged. The journal's files stay as they are.")
}

fn print(files: &Files, args: &Args) -> Outcome {
    let (mut segment, mut offset) = (0, 0);
    let mut out = BufWriter::new(std::io::stdout().lock());
    loop {
        for first in files.segments_from(segment)? {
            if first != segment {
                (segment, offset) = (first, 0);
            }
            let mut lines = Lines::new(files.read(segment, offset)?);
            while let Some(text) = lines.whole()? {
                offset += text.len() as u64;
                if let Some(shown) = args.show(text) {
                    writeln!(out, "{shown}").map_err(output::unwritable)?;
                }
            }
        }
        out.flush().map_err(output::unwritable)?;
        if !args.follow {
            return Ok(());
        }
        std::thread::sleep(FOLLOW_EVERY);
    }
}

impl Args {
    fn show(&self, text: &[u8]) -> Option<String> {
        let (Ok(line), Ok(text)) = (serde_json::from_slice::<Line>(text), str::from_utf8(text))
        else {
            output::remark("warning: a line cannot be read; run `postern log verify`");
            return None;
        };
        let wanted = self.since.is_none_or(|since| since <= line.time)
            && self.until.is_none_or(|until| line.time <= until)
            && (self.credential.is_none() || self.credential == line.credential);
        wanted.then(|| match self.format.json {
            true => output::inert_json(text.trim_end()),
            false => format!("{:.0} {:>6}  {}", line.time, line.seq, Inert(describe(&line))),
        })
    }
}

/// All but the number and the time, in a few words.
fn describe(line: &Line) -> String {
    let caller = line.verified.as_ref().map(|process| match &process.executable {
        Some(executable) => format!("pid {} {}", process.pid, executable.path),
        None => format!("pid {}", process.pid),
    });
    let words = [
        Some(format!("{:16}", line.event.to_string())),
        word(&line.session),
        word(&line.operation_id),
        word(&line.capability).or(word(&line.credential)),
        word(&line.state),
        line.verdict.map(spelled),
        word(&line.code),
        word(&line.status),
        line.exit_code.map(|code| format!("exit {code}")),
        line.applied.map(|applied| if applied { "applied" } else { "not applied" }.into()),
        caller,
        word(&line.cause),
        // Last, because the agent chose these words.
        line.action.as_ref().map(|action| format!("| {action}")),
    ];
    Vec::from_iter(words.into_iter().flatten()).join(" ").trim_end().into()
}
