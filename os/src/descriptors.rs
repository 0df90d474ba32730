//! Passing descriptors over a Unix socket, and waiting on them with no needless wake-up.

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use nix::sys::socket::{setsockopt, sockopt};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use tokio::io::{Interest, unix::AsyncFd};

/// XNU's maximum. With a shorter buffer it installs descriptors that we never learn of.
const MOST_IN_A_MESSAGE: usize = 512;

#[cfg(target_os = "linux")]
const RECEIVE_FLAGS: MsgFlags = MsgFlags::MSG_CMSG_CLOEXEC;
#[cfg(target_os = "macos")]
const RECEIVE_FLAGS: MsgFlags = MsgFlags::empty();

/// Sends `descriptor` with the first of `bytes`, and says how many bytes went.
pub fn send(socket: BorrowedFd, bytes: &[u8], descriptor: BorrowedFd) -> io::Result<usize> {
    let rights = [ControlMessage::ScmRights(&[descriptor.as_raw_fd()])];
    let bytes = [IoSlice::new(bytes)];
    match sendmsg::<()>(socket.as_raw_fd(), &bytes, &rights, MsgFlags::empty(), None) {
        // XNU's word for a socket that has no room for a descriptor now.
        Err(Errno::EMSGSIZE) => Err(ErrorKind::WouldBlock.into()),
        sent => Ok(sent?),
    }
}

/// Reads into `buffer`. Gives the count of bytes, and the descriptors that came with them.
/// One that this process had no room for is `None`.
pub fn receive(socket: BorrowedFd, buffer: &mut [u8]) -> io::Result<Received> {
    past_a_lost_descriptor(|| receive_once(socket, buffer))
}

type Received = (usize, Vec<Option<OwnedFd>>);

/// With no room for a descriptor, XNU discards it, fails the call, and keeps the bytes for the next.
fn past_a_lost_descriptor(
    mut receive: impl FnMut() -> nix::Result<Received>,
) -> io::Result<Received> {
    match receive() {
        Err(Errno::EMSGSIZE | Errno::EMFILE) => Ok((receive()?.0, vec![None])),
        received => Ok(received?),
    }
}

fn receive_once(socket: BorrowedFd, buffer: &mut [u8]) -> nix::Result<Received> {
    let mut space = nix::cmsg_space!([RawFd; MOST_IN_A_MESSAGE]);
    let mut buffer = [IoSliceMut::new(buffer)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut buffer, Some(&mut space), RECEIVE_FLAGS)?;
    if message.flags.contains(MsgFlags::MSG_CTRUNC) {
        return Ok((message.bytes, vec![None]));
    }
    let mut descriptors = Vec::new();
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(rights) = control {
            // SAFETY: the kernel has just installed these for us, so nothing else owns them.
            descriptors.extend(rights.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
        }
    }
    if cfg!(target_os = "macos") {
        for descriptor in &descriptors {
            fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
    }
    Ok((message.bytes, descriptors.into_iter().map(Some).collect()))
}

/// Lets a socket or a pipe hold more of what is written to it, as far as the system allows. With the
/// usual room, a large answer takes dozens of turns with its reader.
pub fn widen(sink: BorrowedFd) {
    const ROOM: usize = 1 << 20;
    setsockopt(&sink, sockopt::SndBuf, &ROOM).ok();
    #[cfg(target_os = "linux")]
    fcntl(sink, FcntlArg::F_SETPIPE_SZ(ROOM as i32)).ok();
}

/// Waits until `read` gives a count. With it, `read` says whether it has drained the source, which
/// saves a second call that would only fail. Safe to cancel.
pub async fn when_readable<T: Owner>(
    source: &AsyncFd<T>,
    mut read: impl FnMut(&T) -> io::Result<(usize, bool)>,
) -> io::Result<usize> {
    loop {
        let mut ready = source.readable().await?;
        match read(source.get_ref()) {
            Ok((count, drained)) => {
                if drained {
                    ready.clear_ready();
                }
                return Ok(count);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => ready.clear_ready(),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// Calls `write` until it does not block. `sink` is watched only while it is full, or we would wake
/// each time that the peer reads; and through a copy, as a reader may be watching the original.
pub async fn when_writable<T>(
    sink: BorrowedFd<'_>,
    mut write: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    match write() {
        Err(error) if error.kind() == ErrorKind::WouldBlock => {}
        done => return done,
    }
    let copy = watch(sink.try_clone_to_owned()?, Interest::WRITABLE)?;
    copy.async_io(Interest::WRITABLE, |_| write()).await
}

/// Has the runtime watch a descriptor for `interest` alone.
pub fn watch<T: Owner>(owner: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    // SAFETY: each `Owner` keeps its one descriptor open for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(owner, interest) }?)
}

/// Sealed, because [`watch`] relies on what these types do.
pub trait Owner: AsRawFd + sealed::Sealed {}
impl<T: AsRawFd + sealed::Sealed> Owner for T {}

mod sealed {
    pub trait Sealed {}
    impl Sealed for std::os::fd::OwnedFd {}
    impl Sealed for std::sync::Arc<std::os::unix::net::UnixStream> {}
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixDatagram;

    #[test]
    fn a_descriptor_that_does_not_fit_waits_for_room() {
        // On Linux only a datagram can be made to give that error.
        let (socket, _peer) = UnixDatagram::pair().unwrap();
        let refused = send(socket.as_fd(), &vec![0; 1 << 26], socket.as_fd()).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::WouldBlock);
    }

    #[test]
    fn a_descriptor_that_was_discarded_is_missed_and_its_bytes_are_read() {
        let mut kernel = [Err(Errno::EMSGSIZE), Ok((7, Vec::new()))].into_iter();
        let (count, descriptors) = past_a_lost_descriptor(|| kernel.next().unwrap()).unwrap();
        assert!(matches!((count, &descriptors[..]), (7, [None])));
    }
}
