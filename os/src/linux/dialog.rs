//! Dialogs by pinentry. The `pinentry` crate cannot close one that is open, so we speak to it here.

use crate::dialog::{Question, Reply, is_short};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::{prctl, signal::Signal};
use percent_encoding::percent_decode;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::{fs::MetadataExt, net::UnixStream, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};
use zeroize::Zeroizing;

/// In `/usr/bin`. The first two are the system's own choice.
const PROGRAMS: [&str; 5] =
    ["pinentry-x11", "pinentry", "pinentry-gnome3", "pinentry-qt", "pinentry-gtk-2"];

/// They find the desktop. Others could load code into the program that reads the passphrase.
const VARIABLES: [&str; 6] = [
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XDG_SESSION_TYPE",
    "XDG_CURRENT_DESKTOP",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
];

/// Assuan's limit.
const LONGEST_LINE: usize = 1000;

/// Closes when dropped.
pub struct Dialog {
    pinentry: Child,
    socket: UnixStream,
}

pub fn is_possible() -> bool {
    program().is_some()
}

/// Whether a dialog can show all of `text`.
pub fn fits(text: &str) -> bool {
    line("SETDESC", text).len() <= LONGEST_LINE && is_short(text)
}

impl Dialog {
    pub fn open(question: &Question) -> io::Result<Self> {
        let mut dialog = Self::start()?;
        dialog.answer()?;
        let settings = [
            ("SETTITLE", Some("Postern")),
            ("SETDESC", Some(question.text)),
            ("SETPROMPT", question.field),
            ("SETERROR", question.complaint),
            ("SETOK", Some(question.yes)),
            ("SETCANCEL", Some(question.no)),
        ];
        for (command, value) in settings {
            let Some(value) = value else { continue };
            dialog.socket.write_all(line(command, value).as_bytes())?;
            dialog.answer()?;
        }
        let ask = if question.field.is_some() { "GETPIN\n" } else { "CONFIRM\n" };
        dialog.socket.write_all(ask.as_bytes())?;
        Ok(dialog)
    }

    /// Waits for the owner's reply, or gives `None` as soon as `news` can be read.
    pub fn wait(&mut self, news: BorrowedFd) -> io::Result<Option<Reply>> {
        let mut both = [self.socket.as_fd(), news].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut both, PollTimeout::NONE)?;
        if both[0].any() == Some(true) { self.answer().map(Some) } else { Ok(None) }
    }

    fn start() -> io::Result<Self> {
        let program =
            program().ok_or_else(|| io::Error::other("/usr/bin has no graphical pinentry"))?;
        // Unlike a pipe, a socket cannot be opened again through /proc.
        let (socket, theirs) = UnixStream::pair()?;
        let cookies = env::var_os("XAUTHORITY").map(PathBuf::from);
        let cookies = cookies.or_else(|| Some(env::home_dir()?.join(".Xauthority")));
        let mut command = Command::new(program);
        // A grab that fails would count as the owner's no, and the default time-out is a minute.
        command.args(["--no-global-grab", "--timeout", "0"]);
        // The user's own toolkit settings can load code.
        command.env_clear().envs([("HOME", "/"), ("LANG", "C.UTF-8")]);
        command.envs(VARIABLES.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.envs(cookies.map(|file| ("XAUTHORITY", file)));
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
        // SAFETY: one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        Ok(Self { pinentry: command.stderr(Stdio::null()).spawn()?, socket })
    }

    /// Reads up to the line that ends an answer, into buffers that are wiped and never grow.
    fn answer(&mut self) -> io::Result<Reply> {
        let mut typed = Zeroizing::new(Vec::with_capacity(16 * LONGEST_LINE));
        loop {
            let mut line = Zeroizing::new(Vec::with_capacity(2 * LONGEST_LINE));
            let mut byte = [0];
            while self.socket.read_exact(&mut byte).map(|()| byte != *b"\n")? {
                line.extend(byte);
            }
            match line.as_slice() {
                [b'D', b' ', data @ ..] => typed.extend(percent_decode(data)),
                [b'O', b'K', ..] => return Ok(Reply::Yes(typed)),
                // GPG_ERR_CANCELED, with pinentry as its source.
                error if error.starts_with(b"ERR 83886179 ") => return Ok(Reply::No),
                error if error.starts_with(b"ERR ") => {
                    return Err(io::Error::other(format!("pinentry: {}", error.escape_ascii())));
                }
                _status_or_comment => {}
            }
        }
    }
}

impl Drop for Dialog {
    fn drop(&mut self) {
        let _ = self.pinentry.kill().and_then(|()| self.pinentry.wait());
    }
}

/// A backslash at the end would join the next line to this one.
fn line(command: &str, value: &str) -> String {
    let escape = |text: String, c: char| text.replace(c, &format!("%{:02X}", u32::from(c)));
    format!("{command} {}\n", ['%', '\r', '\n', '\\'].into_iter().fold(value.into(), escape))
}

fn program() -> Option<PathBuf> {
    PROGRAMS.iter().find_map(|name| trusted(&Path::new("/usr/bin").join(name)))
}

/// The program behind `path`, if it has windows and only root could have put it there.
fn trusted(path: &Path) -> Option<PathBuf> {
    let program = fs::canonicalize(path).ok()?;
    let only_root =
        |path: &Path| fs::metadata(path).is_ok_and(|it| it.uid() == 0 && it.mode() & 0o022 == 0);
    let for_terminals = ["pinentry-curses", "pinentry-tty"].iter().any(|it| program.ends_with(it));
    (!for_terminals && program.ancestors().all(only_root)).then_some(program)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_end_its_line_or_start_a_command() {
        assert_eq!(line("SETDESC", "é%0A\r\nGETPIN\\"), "SETDESC é%250A%0D%0AGETPIN%5C\n");
    }

    #[test]
    fn text_fits_only_if_it_fits_the_line_once_escaped_and_the_screen() {
        assert!(fits(&"a".repeat(991)) && !fits(&"a".repeat(992)));
        assert!(!fits(&"%".repeat(400)) && !fits(&"a\n".repeat(33)));
    }

    #[test]
    fn a_program_that_anyone_but_root_could_replace_is_not_trusted() {
        assert!(trusted(Path::new("/usr/bin/env")).is_some());
        let ours = Path::new("/tmp").join(format!("pinentry-{}", std::process::id()));
        fs::write(&ours, "").unwrap();
        let verdict = trusted(&ours);
        fs::remove_file(ours).unwrap();
        assert_eq!(verdict, None);
    }
}
