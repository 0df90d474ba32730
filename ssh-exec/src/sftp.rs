//! The walk that keeps a path under its root, and the reading of a file.

use crate::output::Output;
use crate::session::{Ask, BATCH, Fault, Handle, PIECE, Reply, Sftp, absent};
use protocol::outcome::Stream;
use protocol::refusal::{Code, Refusal};
use russh_sftp::protocol::{FileAttributes, OpenFlags, Packet, StatusCode};

/// A path on the server with no symbolic link below the root.
pub struct Place {
    pub path: String,
    /// Absent if only the last part does not exist.
    pub found: Option<FileAttributes>,
}

/// A file's length and its first bytes, not scrubbed.
#[derive(Default)]
pub struct Sample {
    pub length: u64,
    pub start: Vec<u8>,
}

impl Sftp {
    /// Looks at each part in turn, so that nothing outside the root is touched or shown to exist.
    /// Gives nothing if a folder on the way is missing.
    pub async fn locate(&mut self, root: &str, path: &str) -> Result<Option<Place>, Refusal> {
        let mut place = Place { path: root.into(), found: None };
        if path.is_empty() {
            place.path.push('/');
            place.found = Some(attributes(self.ask(Ask::Stat(&place.path)).await?)?);
        }
        for (index, part) in path.split_terminator('/').enumerate() {
            if index > 0 && !place.is_folder() {
                return Ok(None);
            }
            place = self.look(format!("{}/{part}", place.path)).await?;
            if place.is_link() {
                place = self.follow(root, &place.path).await?;
            }
        }
        Ok(Some(place))
    }

    async fn follow(&mut self, root: &str, link: &str) -> Result<Place, Refusal> {
        let leaves = || {
            Code::NotAllowed.because(
                "The path goes through a symbolic link that does not lead to a place under the \
                 capability's root. Use another path.",
            )
        };
        let asks = [if root.is_empty() { "/" } else { root }, link].map(Ask::RealPath);
        let mut paths = self.exchange(&asks).await?.into_iter().map(real);
        let (Some(Some(root)), Some(Some(target))) = (paths.next(), paths.next()) else {
            return Err(leaves());
        };
        if !format!("{target}/").starts_with(&format!("{root}/")) {
            return Err(leaves());
        }
        // Some servers only tidy a path, and leave its links in it.
        Some(self.look(target).await?).filter(|place| !place.is_link()).ok_or_else(leaves)
    }

    async fn look(&mut self, path: String) -> Result<Place, Refusal> {
        let found = match self.ask(Ask::Lstat(&path)).await {
            Err(Fault::Refused(StatusCode::NoSuchFile)) => None,
            reply => Some(attributes(reply?)?),
        };
        if found.as_ref().is_some_and(|found| found.permissions.is_none()) {
            return Err(Code::BadResponse.because(
                "The server does not say which paths are links, so its files cannot be used. The \
                 owner can add a command for this instead.",
            ));
        }
        Ok(Place { path, found })
    }

    pub async fn read(&mut self, place: &Place, output: &mut Output<'_>) -> Result<(), Refusal> {
        let size = place.file()?.len();
        let file = self.ask(Ask::Open(&place.path, OpenFlags::READ, None)).await?.handle()?;
        self.sample(&file, size, 0, output).await?;
        self.release(file).await;
        Ok(())
    }

    /// Reads to the file's end, or until `output` is full, and keeps the first `keep` bytes.
    /// `size` is only a hint: /proc says 0.
    pub async fn sample(
        &mut self,
        file: &Handle,
        size: u64,
        keep: usize,
        output: &mut Output<'_>,
    ) -> Result<Sample, Fault> {
        let mut read = Sample::default();
        loop {
            let expected = (read.length..size).step_by(PIECE).map(|at| (at, size - at));
            let pieces = expected.chain([(read.length.max(size), u64::MAX)]).take(BATCH);
            let (offsets, asks): (Vec<_>, Vec<_>) = pieces
                .map(|(at, left)| (at, Ask::Read(file, at, left.min(PIECE as u64) as u32)))
                .unzip();
            for (at, reply) in offsets.into_iter().zip(self.exchange(&asks).await?) {
                let data = match reply {
                    // After a short piece, those behind it would leave a gap.
                    _ if at != read.length => break,
                    Ok(Reply::Other(Packet::Data(piece))) => piece.data,
                    Ok(_) => return Err(Fault::Garbled),
                    Err(Fault::Refused(StatusCode::Eof)) => return Ok(read),
                    Err(fault) => return Err(fault),
                };
                read.length += data.len() as u64;
                read.start.extend(data.iter().take(keep - read.start.len()));
                if data.is_empty() || output.push(Stream::Stdout, data.into()).await.is_err() {
                    return Ok(read);
                }
            }
        }
    }
}

impl Place {
    fn is_link(&self) -> bool {
        self.found.as_ref().is_some_and(|found| found.file_type().is_symlink())
    }

    pub fn is_folder(&self) -> bool {
        self.found.as_ref().is_some_and(|found| found.file_type().is_dir())
    }

    /// A device or a pipe could block, or act on being read.
    pub fn file(&self) -> Result<&FileAttributes, Refusal> {
        let found = self.found.as_ref().ok_or_else(absent)?;
        Some(found).filter(|found| found.file_type().is_file()).ok_or_else(|| {
            Code::InvalidRequest.because("That is not a regular file. For a folder, use `list`.")
        })
    }
}

fn attributes(reply: Reply) -> Result<FileAttributes, Fault> {
    let Reply::Other(Packet::Attrs(found)) = reply else { return Err(Fault::Garbled) };
    Ok(found.attrs)
}

/// With no `/` at the end. A name that is not UTF-8 arrives altered, so it counts as unknown.
fn real(reply: Result<Reply, Fault>) -> Option<String> {
    let Ok(Reply::Other(Packet::Name(mut names))) = reply else { return None };
    let name = names.files.pop()?.filename;
    (!name.contains(char::REPLACEMENT_CHARACTER)).then(|| name.trim_end_matches('/').into())
}
