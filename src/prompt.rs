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
/// For a byte order mark and blank lines.
const MARGIN: usize = 4 * protocol::KIB;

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

/// A file or a pipe, less a byte order mark and the blank lines around its content.
pub fn read(path: &Path) -> Outcome<Secret> {
    os::process::hide()?;
    let mut buffer = Locked::zeroed(LONGEST_SECRET + MARGIN);
    let length = File::open(path)
        .and_then(|file| io::copy(&mut file.take(buffer.len() as u64), &mut &mut buffer[..]))
        .map_err(|error| unreadable(path, &error))?;
    let text = &buffer[..length as usize];
    // There may be more. Left as it is, it is refused for its length.
    if text.len() == buffer.len() {
        return Ok(Secret::new(text));
    }
    Ok(Secret::new(without_blank_lines(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))))
}

/// Spaces on a line that has content stay: they may be part of a password.
fn without_blank_lines(text: &[u8]) -> &[u8] {
    let is_end = |byte: &u8| matches!(byte, b'\n' | b'\r');
    let content = text.trim_ascii();
    if content.is_empty() {
        return text.split(is_end).next().unwrap_or_default();
    }
    let first = text.len() - text.trim_ascii_start().len();
    let last = first + content.len();
    let start = text[..first].iter().rposition(is_end).map_or(0, |end| end + 1);
    let stop = text[last..].iter().position(is_end).map_or(text.len(), |end| last + end);
    &text[start..stop]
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
