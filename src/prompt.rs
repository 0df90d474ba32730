//! What the owner types, or hands over in a file. The process is hidden before any of it is read.

use crate::failure::{Exit, Failure, Outcome};
use crate::files::unreadable;
use nix::fcntl::OFlag;
use os::memory::Locked;
use protocol::messages::owner::{LONGEST_SECRET, SecretFlaw};
use protocol::secret::Secret;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use zeroize::Zeroizing;

const TERMINAL: &str = "/dev/tty";

/// Whether there is someone to ask.
pub fn at_terminal() -> bool {
    (io::stdin().is_terminal() || io::stderr().is_terminal()) && File::open(TERMINAL).is_ok()
}

/// The content of `file`, or else a line typed unseen. `flag` is the option that names the file.
pub fn entry(file: Option<&Path>, question: &str, flag: &str) -> Outcome<Secret> {
    can_enter(file, flag)?;
    file.map_or_else(|| typed(question), read)
}

pub fn can_enter(file: Option<&Path>, flag: &str) -> Outcome {
    if file.is_none() && !at_terminal() {
        return Err(
            Exit::Usage.because(format!("there is no terminal to ask at; pass {flag} PATH"))
        );
    }
    Ok(())
}

/// A file or a pipe, less a byte order mark and one line end.
pub fn read(path: &Path) -> Outcome<Secret> {
    os::process::hide()?;
    // With room for a mark and a line end, and for one byte too many.
    let mut buffer = Locked::zeroed(LONGEST_SECRET + 6);
    let length = File::open(path)
        .and_then(|file| io::copy(&mut file.take(buffer.len() as u64), &mut &mut buffer[..]))
        .map_err(|error| unreadable(path, &error))?;
    let text = &buffer[..length as usize];
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let text = text.strip_suffix(b"\n").unwrap_or(text);
    Ok(Secret::new(text.strip_suffix(b"\r").unwrap_or(text)))
}

pub fn typed(question: &str) -> Outcome<Secret> {
    os::process::hide()?;
    let line = rpassword::prompt_password(format!("{question}: ")).map(Zeroizing::new);
    let line = line.map_err(|_| Failure::new("nothing was entered"))?;
    // The rest of a paste would answer the next question, or go to the shell and its history.
    if !take_typed_ahead()?.trim_ascii().is_empty() {
        return Err(Failure::new(format!("what was entered {}", SecretFlaw::Lines)));
    }
    Ok(Secret::new(line.as_bytes()))
}

/// Asks a question whose answer is no, unless it is typed after the question.
pub fn confirm(question: &str) -> Outcome<bool> {
    Ok(["y", "yes"].contains(&line(&format!("{question} [y/N]"))?.to_lowercase().as_str()))
}

/// The line that is typed after the question, in plain view.
pub fn line(question: &str) -> Outcome<String> {
    take_typed_ahead()?;
    let mut terminal = File::options().read(true).write(true).open(TERMINAL)?;
    write!(terminal, "{question} ")?;
    let mut answer = String::new();
    BufReader::new(terminal).read_line(&mut answer)?;
    Ok(answer.trim().into())
}

fn take_typed_ahead() -> io::Result<Zeroizing<Vec<u8>>> {
    let flags = OFlag::O_NONBLOCK.bits();
    let mut terminal = File::options().read(true).custom_flags(flags).open(TERMINAL)?;
    let mut ahead = Zeroizing::new(Vec::new());
    // It ends with `WouldBlock`.
    terminal.read_to_end(&mut ahead).ok();
    Ok(ahead)
}
