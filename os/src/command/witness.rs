//! Which signals went to our whole process group. A signal does not say so, but an idle member of
//! the group gets only those.
//!
//! The member is a shell and not a fork, which `pkill postern` would signal together with us.

use super::{Signals, bit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(2);

/// The shell exits at the end of its input.
pub struct Witness {
    pid: Pid,
    shell: BufReader<UnixStream>,
}

impl Witness {
    /// Returns once the shell is watching for `signals`.
    pub fn start(signals: &[Signal]) -> io::Result<Self> {
        let (mut ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        for &signal in signals {
            let number = signal as i32;
            writeln!(ours, "trap 'echo {number}' {number}")?;
        }
        let theirs = OwnedFd::from(theirs);
        let mut shell = Command::new("/bin/sh");
        shell.env_clear().current_dir("/").stderr(Stdio::null());
        let pid = shell.stdin(theirs.try_clone()?).stdout(theirs).spawn()?.id();
        drop(shell);
        let mut witness =
            Self { pid: Pid::from_raw(pid.cast_signed()), shell: BufReader::new(ours) };
        witness.seen()?;
        Ok(witness)
    }

    /// The signals that it got since it was last asked.
    pub fn seen(&mut self) -> io::Result<Signals> {
        // A shell runs its traps between two commands.
        self.shell.get_mut().write_all(b":; echo\n")?;
        let mut seen = 0;
        match self.read_into(&mut seen) {
            // The whole group was stopped, and we alone were continued.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                kill(self.pid, Signal::SIGCONT)?;
                self.read_into(&mut seen).map(|()| seen & !bit(Signal::SIGCONT))
            }
            outcome => outcome.map(|()| seen),
        }
    }

    fn read_into(&mut self, seen: &mut Signals) -> io::Result<()> {
        for line in (&mut self.shell).lines() {
            let Ok(number) = line?.parse::<i32>() else { return Ok(()) };
            *seen |= bit(Signal::try_from(number)?);
        }
        Err(ErrorKind::UnexpectedEof.into())
    }
}
