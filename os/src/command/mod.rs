//! Running a command so that its signals, stops and exit pass through this process.

mod witness;

use crate::process::{become_subreaper, die_with, raise_descriptor_limit};
use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, kill, raise, sigaction};
use nix::unistd::{Pid, dup2_stdin, dup2_stdout, getpgid, getpgrp, getpid};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;
use witness::Witness;

const PASSED: [Signal; 10] = [
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTSTP,
    Signal::SIGWINCH,
    Signal::SIGHUP,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGCONT,
];
/// A group's members are signalled one after another, and we may be the first.
const SPREADING: Duration = Duration::from_millis(10);

/// A bit for each signal, by its number.
type Signals = u32;

/// 0 while there is no command.
static CHILD: AtomicI32 = AtomicI32::new(0);
/// The [`Signals`] that have not been dealt with.
static CAUGHT: AtomicU32 = AtomicU32::new(0);
/// Gets a byte when `CAUGHT` stops being empty.
static BELL: OnceLock<PipeWriter> = OnceLock::new();

/// Runs `command` in our process group until it exits, and adopts and reaps its orphans.
/// It blocks, and is for one call in a process that has no other children.
pub fn stand_in_for(mut command: Command) -> io::Result<ExitStatus> {
    become_subreaper()?;
    // Ignored, it would have the kernel discard the exit status.
    handle(Signal::SIGCHLD, SigHandler::SigDfl)?;
    let witness = Witness::start(&PASSED).ok();
    let (rings, bell) = io::pipe()?;
    BELL.get_or_init(|| bell);
    for signal in PASSED {
        // What `nohup` ignores, the command must inherit as ignored.
        if handle(signal, SigHandler::SigAction(caught))? {
            handle(signal, SigHandler::SigIgn)?;
        }
    }
    let parent = getpid();
    // SAFETY: it makes system calls only, and takes no lock.
    unsafe { command.pre_exec(move || die_with(parent)) };
    let child = command.spawn()?.id().cast_signed();
    CHILD.store(child, SeqCst);
    // The command was not there for these, even if they went to the whole group.
    pass_on(CAUGHT.swap(0, SeqCst), 0);
    thread::Builder::new().spawn(|| relay(rings, witness))?;
    // Only now, so that the command keeps its own limits, and alone decides when its pipes close.
    raise_descriptor_limit().ok();
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        dup2_stdin(&null).and(dup2_stdout(&null)).ok();
    }
    let status = wait_for(child);
    CHILD.store(0, SeqCst);
    status
}

/// Dies of the signal that the command died of. Otherwise gives the code to exit with.
pub fn exit_like(status: ExitStatus) -> u8 {
    if let Some(Ok(signal)) = status.signal().map(Signal::try_from) {
        handle(signal, SigHandler::SigDfl).ok();
        raise(signal).ok();
    }
    status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8
}

fn wait_for(child: i32) -> io::Result<ExitStatus> {
    loop {
        let mut raw = 0;
        // SAFETY: `raw` is writable. nix's wrapper loses a child that died of a real-time signal.
        let pid = Errno::result(unsafe { libc::waitpid(-1, &mut raw, libc::WUNTRACED) });
        let status = ExitStatus::from_raw(raw);
        match (pid, status.stopped_signal()) {
            (Ok(pid), None) if pid == child => return Ok(status),
            // A shell watches us, not the command. Without a terminal there is no such shell, and
            // whoever stopped the command alone will continue it alone.
            (Ok(pid), Some(_)) if pid == child && File::open("/dev/tty").is_ok() => {
                raise(Signal::SIGSTOP)?
            }
            (Ok(_) | Err(Errno::EINTR), _) => {}
            (Err(error), _) => return Err(error.into()),
        }
    }
}

/// Says whether the signal was ignored until now.
fn handle(signal: Signal, handler: SigHandler) -> nix::Result<bool> {
    let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: `caught`, the only handler, uses atomics and plain system calls, and puts `errno` back.
    let before = unsafe { sigaction(signal, &action) }?;
    Ok(matches!(before.handler(), SigHandler::SigIgn))
}

extern "C" fn caught(number: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel gives an `SA_SIGINFO` handler a valid one.
    let info = unsafe { &*info };
    // SAFETY: it reads an integer.
    let sender = unsafe { info.si_pid() };
    // What the command tells its parent must not come back to it.
    if sender != 0 && sender == CHILD.load(SeqCst) {
        return;
    }
    let errno = Errno::last_raw();
    if let (0, Some(mut bell)) = (CAUGHT.fetch_or(1 << number, SeqCst), BELL.get()) {
        bell.write_all(&[0]).ok();
    }
    Errno::set_raw(errno);
}

/// Without a witness, each signal is taken to be for this process alone.
fn relay(mut rings: PipeReader, mut witness: Option<Witness>) {
    let mut seen_early = 0;
    while rings.read_exact(&mut [0]).is_ok() {
        thread::sleep(SPREADING);
        let caught = CAUGHT.swap(0, SeqCst);
        let seen = witness.as_mut().and_then(|witness| witness.seen().ok());
        if seen.is_none() {
            witness = None;
        }
        let seen = seen.unwrap_or_default();
        // Those that came during the question are in this answer, and not in the next.
        let to_group = seen | std::mem::replace(&mut seen_early, seen & CAUGHT.load(SeqCst));
        pass_on(caught, to_group);
    }
}

fn pass_on(caught: Signals, to_group: Signals) {
    let child @ 1.. = CHILD.load(SeqCst) else { return };
    let child = Pid::from_raw(child);
    // Some commands, such as `timeout`, leave our group.
    let missed = if getpgid(Some(child)) == Ok(getpgrp()) { caught & !to_group } else { caught };
    for signal in PASSED.into_iter().filter(|signal| missed & bit(*signal) != 0) {
        kill(child, signal).ok();
    }
}

fn bit(signal: Signal) -> Signals {
    1 << signal as u32
}
