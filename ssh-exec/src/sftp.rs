//! An SFTP session, and the walk that keeps a path under its root.

use crate::output::Output;
use crate::pool::{Lease, Pool, Purpose, Slot, lost};
use futures_util::future::{FutureExt, join_all};
use protocol::outcome::Stream;
use protocol::refusal::{Code, Refusal};
use russh::ChannelMsg;
use russh_sftp::client::RawSftpSession;
use russh_sftp::client::error::Error;
use russh_sftp::protocol::{FileAttributes, Handle, OpenFlags, Status, StatusCode};
use std::collections::HashMap;
use std::sync::Arc;

/// What every server takes in one request.
pub const PIECE: usize = 32 * protocol::KIB;
/// Requests in flight.
pub const BATCH: usize = 64;

pub struct Sftp {
    pub session: RawSftpSession,
    pub extensions: HashMap<String, String>,
    pub slot: Slot,
    pub uses: usize,
}

/// A path on the server with no symbolic link below the root.
pub struct Place {
    pub path: String,
    /// Absent if only the last part does not exist.
    pub found: Option<FileAttributes>,
}

impl Sftp {
    pub async fn open(pool: &Arc<Pool>) -> Result<Self, Refusal> {
        let missing = || {
            Code::NotAllowed.because(
                "The server does not offer SFTP to this login. The owner can enable its `sftp` \
                 subsystem.",
            )
        };
        let Lease { mut channel, slot } = pool.lease(Purpose::Write).await?;
        channel.request_subsystem(true, "sftp").await.map_err(|_| lost())?;
        let accepted = loop {
            match channel.wait().await.ok_or_else(lost)? {
                ChannelMsg::WindowAdjusted { .. } => {}
                reply => break matches!(reply, ChannelMsg::Success),
            }
        };
        // As a stream, it is closed when dropped.
        let stream = channel.into_stream();
        let session = RawSftpSession::new(accepted.then_some(stream).ok_or_else(missing)?);
        // The job has its own limit.
        session.set_timeout(u32::MAX.into());
        let extensions = session.init().await.map_err(|_| missing())?.extensions;
        Ok(Self { session, extensions, slot, uses: 1 })
    }

    /// Looks at each part in turn, so that nothing outside the root is touched or shown to exist.
    pub async fn locate(&self, root: &str, path: &str) -> Result<Place, Refusal> {
        let mut place = Place { path: root.into(), found: None };
        if path.is_empty() {
            place.path.push('/');
            place.found = Some(self.session.stat(&place.path).await.map_err(refused)?.attrs);
        }
        for (index, part) in path.split_terminator('/').enumerate() {
            if index > 0 && place.found.is_none() {
                return Err(absent());
            }
            place = self.look(format!("{}/{part}", place.path)).await?;
            if place.is_link() {
                place = self.follow(root, &place.path).await?;
            }
        }
        Ok(place)
    }

    async fn follow(&self, root: &str, link: &str) -> Result<Place, Refusal> {
        let leaves = || {
            Code::NotAllowed.because(
                "The path goes through a symbolic link that does not lead to a place under the \
                 capability's root. Use another path.",
            )
        };
        let (Some(root), Some(target)) = tokio::join!(self.real(root), self.real(link)) else {
            return Err(leaves());
        };
        if !format!("{target}/").starts_with(&format!("{root}/")) {
            return Err(leaves());
        }
        // Some servers only tidy a path, and leave its links in it.
        Some(self.look(target).await?).filter(|place| !place.is_link()).ok_or_else(leaves)
    }

    /// With no `/` at the end. A name that is not UTF-8 arrives altered, so it counts as unknown.
    async fn real(&self, path: &str) -> Option<String> {
        let path = if path.is_empty() { "/" } else { path };
        let name = self.session.realpath(path).await.ok()?.files.pop()?.filename;
        (!name.contains(char::REPLACEMENT_CHARACTER)).then(|| name.trim_end_matches('/').into())
    }

    async fn look(&self, path: String) -> Result<Place, Refusal> {
        match self.session.lstat(&path).await {
            Ok(reply) if reply.attrs.permissions.is_some() => {
                Ok(Place { path, found: Some(reply.attrs) })
            }
            Ok(_) => Err(Code::BadResponse.because(
                "The server does not say which paths are links, so its files cannot be used.",
            )),
            Err(error) if is(&error, StatusCode::NoSuchFile) => Ok(Place { path, found: None }),
            Err(error) => Err(refused(error)),
        }
    }

    /// To the file's end, or until `output` is full. Its size is only a hint: /proc says 0.
    pub async fn read(&self, place: &Place, output: &mut Output<'_>) -> Result<(), Refusal> {
        let (size, attributes) = (place.file()?.len(), FileAttributes::empty());
        let opened = self.session.open(&place.path, OpenFlags::READ, attributes).await;
        let handle = usable(opened)?;
        let mut offset = 0;
        'file: loop {
            let expected = (offset..size).step_by(PIECE).map(|at| (at, size - at));
            let pieces = expected.chain([(offset.max(size), u64::MAX)]).take(BATCH);
            let pieces = Vec::from_iter(pieces.map(|(at, left)| (at, left.min(PIECE as u64))));
            let reads = pieces.iter().map(|(at, len)| self.session.read(&handle, *at, *len as u32));
            for ((at, _), piece) in pieces.iter().zip(join_all(reads).await) {
                let data = match piece {
                    // After a short piece, those behind it would leave a gap.
                    _ if *at != offset => break,
                    Err(error) if is(&error, StatusCode::Eof) => break 'file,
                    piece => piece.map_err(refused)?.data,
                };
                offset += data.len() as u64;
                if data.is_empty() || output.push(Stream::Stdout, data.into()).await.is_err() {
                    break 'file;
                }
            }
        }
        self.release(handle);
        Ok(())
    }

    /// Closes a handle without waiting for the answer.
    pub fn release(&self, handle: String) {
        self.session.close(handle).now_or_never();
    }
}

impl Place {
    fn is_link(&self) -> bool {
        self.found.as_ref().is_some_and(|found| found.file_type().is_symlink())
    }

    /// A device or a pipe could block, or act on being read.
    pub fn file(&self) -> Result<&FileAttributes, Refusal> {
        let found = self.found.as_ref().ok_or_else(absent)?;
        Some(found).filter(|found| found.file_type().is_file()).ok_or_else(|| {
            Code::InvalidRequest.because("That is not a regular file. For a folder, use `list`.")
        })
    }
}

/// russh-sftp alters a handle that is not UTF-8, and the server would not know it again.
pub fn usable(opened: Result<Handle, Error>) -> Result<String, Refusal> {
    let handle = opened.map_err(refused)?.handle;
    Some(handle).filter(|handle| !handle.contains(char::REPLACEMENT_CHARACTER)).ok_or_else(|| {
        Code::BadResponse.because(
            "The SFTP server names its open files in a way that Postern cannot repeat, so nothing \
             was changed. The owner can add a command for this instead.",
        )
    })
}

pub fn is(error: &Error, code: StatusCode) -> bool {
    matches!(error, Error::Status(Status { status_code, .. }) if *status_code == code)
}

pub fn absent() -> Refusal {
    Code::InvalidRequest
        .because("There is no such file or folder. Use `list` to see what there is.")
}

/// By the status code alone: the server's own words are not passed on.
pub fn refused(error: Error) -> Refusal {
    match error {
        _ if is(&error, StatusCode::NoSuchFile) => absent(),
        _ if is(&error, StatusCode::PermissionDenied) => Code::NotAllowed.because(
            "The server denies this login that file or its folder. The owner can change its \
             permissions.",
        ),
        Error::Status(_) | Error::UnexpectedPacket => Code::BadResponse.because(
            "The server could not do that with the file. Check the path, and that its disk is \
             writable and not full.",
        ),
        _ => lost(),
    }
}
