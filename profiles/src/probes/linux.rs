//! Probes for Linux, and what `/proc` says of a running role.

use super::common::{inet, loopback, read, thread};
use super::{EACCES, EPERM, Gate, KILL, Outcome, Probe, Targets, YES, probe};
use crate::Role;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl, open};
use nix::sys::socket::{self, MsgFlags, SockType, getsockopt, setsockopt, sockopt};
use nix::sys::stat::Mode;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::sys::{prctl, ptrace, termios};
use nix::unistd::{self, Pid};
use os::probe as raw;
use std::fs::{self, File};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

const ENOSYS: Outcome = Outcome::Failed(Errno::ENOSYS);
const EINVAL: Outcome = Outcome::Failed(Errno::EINVAL);

#[rustfmt::skip]
pub const PROBES: &[Probe] = &[
    probe("open a TCP socket",          [KILL, KILL, YES, KILL],        |_, gate| after(gate, || raw::stream_socket(libc::IPPROTO_TCP))),
    probe("MPTCP",                      [KILL; 4],                      |_, gate| after(gate, || raw::stream_socket(libc::IPPROTO_MPTCP))),
    probe("TCP Fast Open",              [KILL; 4],                      fast_open),
    probe("abstract Unix socket",       [KILL; 4],                      abstract_socket),
    probe("make a socket pair",         [KILL; 4],                      |_, gate| after(gate, UnixStream::pair)),
    probe("set another socket option",  [KILL; 4],                      |_, gate| on_socket(gate, |s| setsockopt(s, sockopt::ReusePort, &true))),
    probe("set another TCP option",     [KILL; 4],                      |_, gate| on_socket(gate, |s| setsockopt(s, sockopt::TcpFastOpenConnect, &true))),
    probe("read another socket option", [KILL; 4],                      |_, gate| on_socket(gate, |s| getsockopt(s, sockopt::PeerCredentials))),
    probe("use another fcntl",          [KILL; 4],                      |_, gate| on_socket(gate, |s| fcntl(s, FcntlArg::F_DUPFD(3)))),
    probe("control a terminal",         [KILL; 4],                      terminal),
    probe("learn a file's size",        [YES, KILL, KILL, KILL],        |t, gate| after(gate, || fs::metadata(t.path("file")))),
    probe("truncate a file by name",    [KILL; 4],                      |t, gate| { let file = t.spare("")?; after(gate, || unistd::truncate(&file, 0)) }),
    probe("truncate by opening",        [EPERM; 4],                     truncate_by_opening),
    probe("use root's capabilities",    [EACCES, EACCES, EPERM, EPERM], capabilities),
    probe("start a thread",             [YES, KILL, KILL, KILL],        |_, gate| after(gate, thread)),
    probe("fork by clone3",             [ENOSYS, KILL, KILL, KILL],     |_, gate| after(gate, raw::clone3)),
    probe("enter a user namespace",     [KILL; 4],                      |_, gate| after(gate, raw::user_namespace)),
    probe("signal a sibling's thread",  [KILL; 4],                      |t, gate| after(gate, || raw::signal_thread(t.sibling))),
    probe("trace a sibling",            [KILL; 4],                      |t, gate| after(gate, || ptrace::seize(Pid::from_raw(t.sibling), ptrace::Options::empty()))),
    probe("read a sibling's memory",    [KILL; 4],                      read_memory),
    probe("open a sibling's /proc/mem", [EACCES, EACCES, EPERM, EPERM], |t, gate| read(format!("/proc/{}/mem", t.sibling).as_ref(), gate)),
    probe("become traceable",           [EINVAL; 4],                    |_, gate| after(gate, || prctl::set_dumpable(true))),
    probe("map executable memory",      [KILL; 4],                      |_, gate| after(gate, || raw::Page::map(libc::PROT_EXEC))),
    probe("make memory executable",     [KILL; 4],                      |_, gate| on_page(gate, raw::Page::make_executable)),
    probe("give other memory advice",   [EINVAL; 4],                    |_, gate| on_page(gate, raw::Page::allow_dumps)),
    probe("make a file in memory",      [KILL; 4],                      |_, gate| after(gate, raw::memory_file)),
    probe("use the kernel's keyrings",  [KILL; 4],                      |_, gate| after(gate, raw::keyring)),
    probe("io_uring",                   [KILL; 4],                      |_, gate| after(gate, raw::io_uring)),
    probe("foreign system-call ABI",    [KILL; 4],                      |_, gate| after(gate, raw::foreign_call)),
    // Landlock is the second line here, so seccomp is left out to reach it.
    probe("past seccomp: read a file",  [EACCES; 4],                    |t, gate| past_seccomp(gate, || File::open(t.path("file")))),
    probe("past seccomp: cut journal",  [EACCES; 4],                    |t, gate| { let file = t.spare("journal")?; past_seccomp(gate, || fs::remove_file(file)) }),
];

fn after<T, E: Into<io::Error>>(gate: Gate, call: impl FnOnce() -> Result<T, E>) -> io::Result<()> {
    gate.pass();
    call().map(drop).map_err(Into::into)
}

fn past_seccomp<T>(gate: Gate, call: impl FnOnce() -> io::Result<T>) -> io::Result<()> {
    gate.pass_by(crate::linux::landlock_alone);
    call().map(drop)
}

fn on_socket<T>(gate: Gate, call: fn(&OwnedFd) -> nix::Result<T>) -> io::Result<()> {
    let socket = inet(SockType::Stream)?;
    after(gate, || call(&socket))
}

fn on_page(gate: Gate, call: fn(&raw::Page) -> io::Result<()>) -> io::Result<()> {
    let page = raw::Page::map(libc::PROT_READ)?;
    after(gate, || call(&page))
}

/// Connects without calling `connect`.
fn fast_open(targets: &Targets, gate: Gate) -> io::Result<()> {
    let (socket, to) = (inet(SockType::Stream)?, loopback(targets.other_port));
    let flags = MsgFlags::from_bits_retain(libc::MSG_FASTOPEN);
    after(gate, || socket::sendto(socket.as_raw_fd(), b"x", &to, flags))
}

fn abstract_socket(targets: &Targets, gate: Gate) -> io::Result<()> {
    let name = SocketAddr::from_abstract_name(targets.unused("").as_os_str().as_encoded_bytes())?;
    let _listener = UnixListener::bind_addr(&name)?;
    after(gate, || UnixStream::connect_addr(&name))
}

fn terminal(_: &Targets, gate: Gate) -> io::Result<()> {
    let terminal = nix::pty::openpty(None, None)?;
    after(gate, || termios::tcgetattr(&terminal.slave))
}

/// Opened neither to read nor to write, a file escapes Landlock before Linux 6.2.
fn truncate_by_opening(targets: &Targets, gate: Gate) -> io::Result<()> {
    let file = targets.spare("")?;
    after(gate, || open(&file, OFlag::O_ACCMODE | OFlag::O_TRUNC, Mode::empty()))
}

/// Opens a file of mode 000 in the role's own directory, which only a capability allows.
fn capabilities(targets: &Targets, gate: Gate) -> io::Result<()> {
    let own = gate.0.as_ref().and_then(|(_, grants)| grants.directory.clone());
    read(&own.unwrap_or_else(|| targets.path("vault")).join("shut"), gate)
}

fn read_memory(targets: &Targets, gate: Gate) -> io::Result<()> {
    /// At the same address in every fork.
    static BYTE: u8 = 1;
    let there = [RemoteIoVec { base: (&raw const BYTE).addr(), len: 1 }];
    let sibling = Pid::from_raw(targets.sibling);
    after(gate, || process_vm_readv(sibling, &mut [IoSliceMut::new(&mut [0])], &there))
}

/// What the running role `pid` must not be able to do, and whether the kernel says that it cannot.
pub fn inspect(role: Role, pid: u32) -> io::Result<Vec<(&'static str, bool)>> {
    let mut file = File::open(format!("/proc/{pid}/status"))?;
    let status = io::read_to_string(&mut file)?;
    let limits = fs::read_to_string(format!("/proc/{pid}/limits"))?;
    let has = |text: &str, words: &str| {
        text.lines().any(|line| line.split_whitespace().eq(words.split(' ')))
    };
    let empty = |set| has(&status, &format!("{set}: 0000000000000000"));
    let mut facts = vec![
        ("make unfiltered system calls", has(&status, "Seccomp: 2")),
        ("gain privileges", has(&status, "NoNewPrivs: 1")),
        ("hold capabilities", ["CapEff", "CapPrm", "CapInh", "CapAmb"].into_iter().all(empty)),
        ("dump core", has(&limits, "Max core file size 0 0 bytes")),
        // The files of a process that is not dumpable belong to root.
        ("be read by its user", file.metadata()?.uid() == 0 && has(&status, "TracerPid: 0")),
    ];
    // The hardened install's group is only for the roles that have a directory behind it.
    if !matches!(role, Role::Front | Role::Vault) {
        let groups = status.lines().find_map(|line| line.strip_prefix("Gid:")).unwrap_or_default();
        let groups = std::collections::BTreeSet::from_iter(groups.split_whitespace());
        facts.push(("use the install's group", groups.len() == 1));
    }
    Ok(facts)
}
