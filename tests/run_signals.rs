//! Each signal reaches the command of a run once, whoever it was sent to.
#![cfg(test)]

use kit::{Broker, Process, eventually};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

/// Prints each signal as it takes it.
const COMMAND: &str = "import os, signal, sys
if sys.argv[1] == 'leaves': os.setpgid(0, 0)
all = [s for s in signal.Signals if s.name[3:] in 'INT QUIT WINCH HUP TERM USR1 USR2 ALRM CONT'.split()]
for one in all: signal.signal(one, lambda *_: None)
signal.pthread_sigmask(signal.SIG_BLOCK, all)
print('ready', flush=True)
while True: print(signal.Signals(signal.sigwait(all)).name, flush=True)";

/// A run that leads a process group of its own, and has no terminal.
struct Run {
    process: Process,
    expected: String,
    _broker: Broker,
}

impl Run {
    fn start(group: &str) -> Self {
        let broker = Broker::start();
        let mut run = broker.program(kit::python());
        run.args(["-c", "import os, sys; os.setsid(); os.execv(sys.argv[1], sys.argv[1:])"])
            .arg(kit::binary());
        run.env("TMPDIR", broker.dir()).arg("run").arg(kit::python()).args(["-c", COMMAND, group]);
        let process = Process::spawn(&mut run);
        let mut run = Self { process, expected: String::new(), _broker: broker };
        run.expect("ready");
        run
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.process.pid().cast_signed())
    }

    #[track_caller]
    fn expect(&mut self, line: &str) {
        self.expected += &format!("{line}\n");
        eventually(line, || self.process.log().lines().count() >= self.expected.lines().count());
        assert_eq!(self.process.log(), self.expected);
    }

    /// A copy that was still to be passed on would come before this one.
    #[track_caller]
    fn expect_no_more(&mut self) {
        kill(self.pid(), Signal::SIGWINCH).unwrap();
        self.expect("SIGWINCH");
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        kit::family(self.process.pid()).into_iter().for_each(kit::kill);
    }
}

#[test]
fn a_signal_to_the_whole_group_reaches_the_command_once_and_so_does_one_to_the_run() {
    let mut run = Run::start("stays");
    for signal in
        [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGUSR1]
    {
        // Held until the command has taken its own, with which a copy would merge.
        kill(run.pid(), Signal::SIGSTOP).unwrap();
        killpg(run.pid(), signal).unwrap();
        run.expect(signal.as_str());
        kill(run.pid(), Signal::SIGCONT).unwrap();
        run.expect("SIGCONT");
        run.expect_no_more();
        kill(run.pid(), signal).unwrap();
        run.expect(signal.as_str());
    }
    run.expect_no_more();
}

#[test]
fn a_command_that_has_left_the_group_still_gets_its_signals() {
    let mut run = Run::start("leaves");
    killpg(run.pid(), Signal::SIGTERM).unwrap();
    run.expect("SIGTERM");
    run.expect_no_more();
}

#[test]
fn continuing_the_run_alone_continues_a_command_that_was_stopped_with_its_group() {
    let mut run = Run::start("stays");
    killpg(run.pid(), Signal::SIGSTOP).unwrap();
    kill(run.pid(), Signal::SIGCONT).unwrap();
    run.expect("SIGCONT");
    run.expect_no_more();
}

#[test]
fn a_signal_to_every_process_of_the_runs_name_reaches_the_command() {
    let mut run = Run::start("stays");
    let group = run.pid().to_string();
    let named = kit::run(kit::command("pgrep").args(["-g", &group, "-f", "postern run"])).ok();
    for pid in named.stdout.lines() {
        kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGTERM).unwrap();
    }
    run.expect("SIGTERM");
    run.expect_no_more();
}
