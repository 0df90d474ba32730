//! Reading, listing and replacing files under a root.

use crate::Host;
use crate::limit::Limit;
use crate::output::Output;
use crate::pool::PATIENCE;
use crate::sftp::{BATCH, PIECE, Place, Sftp, absent, is, refused, usable};
use bytes::Bytes;
use futures_util::future::try_join_all;
use protocol::ids::{Nonce, random};
use protocol::lock;
use protocol::messages::job::Snapshot;
use protocol::outcome::{Ending, Revision, Stream, Tail};
use protocol::refusal::{Code, Refusal};
use protocol::request::FileAction;
use russh_sftp::client::error::Error;
use russh_sftp::protocol::{File, FileAttributes, FileType, OpenFlags, Packet, StatusCode};
use serde_json::json;
use tokio::time::timeout;

const REPLACE: &str = "posix-rename@openssh.com";
const MOST_ENTRIES: usize = 100_000;
/// Of one session. Some servers count their handles up, and past 127 one is no longer [`usable`].
const USES: usize = 50;

impl Host {
    pub(crate) async fn file(
        &self,
        root: &str,
        path: &str,
        action: &FileAction,
        approved: Option<&Revision>,
        limit: Limit,
        mut output: Output<'_>,
    ) -> Result<Ending, Refusal> {
        let (sftp, place) = limit.bound(self.locate(root, path)).await?;
        let ending = match action {
            FileAction::Read => {
                let mut output = output.hashed();
                match limit.bound(sftp.read(&place, &mut output)).await {
                    Ok(()) => Ending::Answered(output.finish().await),
                    Err(cause) if output.has_begun() => Ending::Unanswered(cause, output.cut()),
                    Err(refusal) => return Err(refusal),
                }
            }
            FileAction::List => {
                let (listing, truncated) = limit.bound(list(&sftp, &place)).await?;
                output.push(Stream::Stdout, listing.into()).await.ok();
                let tail = output.finish().await;
                Ending::Answered(Tail { truncated: truncated || tail.truncated, ..tail })
            }
            FileAction::Write(content) => {
                self.write(&sftp, &place, content, approved, &limit, output).await?
            }
        };
        // After any other ending it may hold open files, which close with it.
        if let Ending::Answered(_) = ending {
            *lock(&self.idle_sftp) = Some(sftp);
        }
        Ok(ending)
    }

    pub(crate) async fn file_snapshot(&self, root: &str, path: &str) -> Result<Snapshot, Refusal> {
        let (sftp, place) = self.locate(root, path).await?;
        let snapshot = self.snapshot(&sftp, &place).await?;
        *lock(&self.idle_sftp) = Some(sftp);
        Ok(snapshot)
    }

    /// In the session that was kept, if that still answers.
    async fn locate(&self, root: &str, path: &str) -> Result<(Sftp, Place), Refusal> {
        let kept = lock(&self.idle_sftp).take().filter(|sftp| sftp.uses < USES);
        if let Some(mut sftp) = kept {
            sftp.uses += 1;
            match timeout(PATIENCE, sftp.locate(root, path)).await {
                Ok(Ok(place)) => return Ok((sftp, place)),
                Ok(Err(refusal)) if refusal.code != Code::ConnectionLost => return Err(refusal),
                Ok(Err(_)) => {}
                Err(_) => self.pool.distrust(&sftp.slot),
            }
        }
        let sftp = Sftp::open(&self.pool).await?;
        let place = sftp.locate(root, path).await?;
        Ok((sftp, place))
    }

    async fn snapshot(&self, sftp: &Sftp, place: &Place) -> Result<Snapshot, Refusal> {
        if place.found.is_none() {
            return Ok(Snapshot { revision: Some(Revision::Absent), current: None });
        }
        let mut measure = self.measure();
        sftp.read(place, &mut measure).await?;
        let revision = measure.finish().await.revision;
        Ok(Snapshot { revision, current: Some(measure.kept.into()) })
    }

    /// Fills a draft beside the file, and renames it. Only the renaming has an effect.
    async fn write(
        &self,
        sftp: &Sftp,
        place: &Place,
        content: &Bytes,
        approved: Option<&Revision>,
        limit: &Limit,
        mut output: Output<'_>,
    ) -> Result<Ending, Refusal> {
        let folder = place.path.rsplit_once('/').map_or("", |(folder, _)| folder);
        let draft = format!("{folder}/.postern-{}", Nonce(random()));
        let ready = limit.bound(async {
            fill(sftp, &draft, place, content).await?;
            // The upload took time.
            if self.snapshot(sftp, place).await?.revision.as_ref() == approved {
                return Ok(());
            }
            Err(Code::StaleRevision.because(
                "The file changed during the upload, so it was left alone. Read it again and \
                 prepare a new write.",
            ))
        });
        let refusal = match ready.await {
            Err(refusal) => refusal,
            Ok(()) => match timeout(6 * PATIENCE, rename(sftp, &draft, place)).await {
                Ok(Ok(())) => {
                    let mut measure = self.measure();
                    measure.push(Stream::Stdout, content.clone()).await.ok();
                    let receipt = json!({"written": content.len()}).to_string();
                    output.push(Stream::Stdout, receipt.into()).await.ok();
                    let revision = measure.finish().await.revision;
                    return Ok(Ending::Answered(Tail { revision, ..output.finish().await }));
                }
                Ok(Err(error @ Error::Status(_))) => refused(error),
                Ok(Err(_)) | Err(_) => {
                    let cause = Code::ConnectionLost.because(
                        "The server did not say whether it replaced the file. Read it to see.",
                    );
                    return Ok(Ending::Unanswered(cause, Tail::default()));
                }
            },
        };
        timeout(PATIENCE, sftp.session.remove(draft)).await.ok();
        Err(refusal)
    }
}

async fn fill(sftp: &Sftp, draft: &str, place: &Place, content: &[u8]) -> Result<(), Refusal> {
    let session = &sftp.session;
    let old = place.found.as_ref().map(|_| place.file()).transpose()?;
    if old.is_some() && !sftp.extensions.contains_key(REPLACE) {
        return Err(Code::NotAllowed.because(
            "This SFTP server cannot replace a file atomically, so it was left alone. Use a command.",
        ));
    }
    // Private until it has the old file's owner and mode. A new file gets the server's default.
    let private = FileAttributes { permissions: old.map(|_| 0o600), ..FileAttributes::empty() };
    let flags = OpenFlags::WRITE | OpenFlags::CREATE | OpenFlags::EXCLUDE;
    let handle = usable(session.open(draft, flags, private).await)?;
    let pieces = Vec::from_iter((0..).step_by(PIECE).zip(content.chunks(PIECE)));
    for batch in pieces.chunks(BATCH) {
        let writes = batch.iter().map(|(at, piece)| session.write(&handle, *at, piece.to_vec()));
        try_join_all(writes).await.map_err(refused)?;
    }
    if let Some(old) = old {
        let owner = FileAttributes { uid: old.uid, gid: old.gid, ..FileAttributes::empty() };
        session.fsetstat(&handle, owner).await.map_err(|error| match error {
            Error::Status(_) => Code::NotAllowed.because(
                "This login cannot keep the file's owner and group, so it was left alone. The \
                 owner can give it the file, or add a command that writes it.",
            ),
            other => refused(other),
        })?;
        let permissions = old.permissions.map(|mode| mode & 0o7777);
        let mode = FileAttributes { permissions, ..FileAttributes::empty() };
        session.fsetstat(&handle, mode).await.map_err(refused)?;
    }
    if sftp.extensions.contains_key(russh_sftp::extensions::FSYNC) {
        session.fsync(&handle).await.map_err(refused)?;
    }
    session.close(handle).await.map(drop).map_err(refused)
}

/// SFTP's own renaming never replaces, which is just right for a file that must not exist yet.
async fn rename(sftp: &Sftp, draft: &str, place: &Place) -> Result<(), Error> {
    if place.found.is_none() {
        return sftp.session.rename(draft, &place.path).await.map(drop);
    }
    let paths = russh_sftp::ser::to_bytes(&(draft, &place.path))?;
    match sftp.session.extended(REPLACE, paths.into()).await? {
        Packet::Status(status) if status.status_code == StatusCode::Ok => Ok(()),
        Packet::Status(status) => Err(status.into()),
        _ => Err(Error::UnexpectedPacket),
    }
}

/// JSON, and whether there were more entries.
async fn list(sftp: &Sftp, place: &Place) -> Result<(String, bool), Refusal> {
    if !place.found.as_ref().ok_or_else(absent)?.file_type().is_dir() {
        return Err(Code::InvalidRequest.because("That is not a folder. For a file, use `read`."));
    }
    let handle = usable(sftp.session.opendir(&place.path).await)?;
    let mut entries = Vec::new();
    while entries.len() <= MOST_ENTRIES {
        let files = match sftp.session.readdir(&handle).await {
            Err(error) if is(&error, StatusCode::Eof) => break,
            reply => reply.map_err(refused)?.files,
        };
        let named = files.into_iter().filter(|file| !matches!(&*file.filename, "." | ".."));
        entries.extend(named.map(|file| (entry(&file), file.filename)));
    }
    sftp.release(handle);
    entries.sort_unstable_by(|(_, a), (_, b)| a.cmp(b));
    let shown = Vec::from_iter(entries.iter().take(MOST_ENTRIES).map(|(entry, _)| &**entry));
    Ok((format!(r#"{{"entries":[{}]}}"#, shown.join(",")), entries.len() > MOST_ENTRIES))
}

fn entry(File { filename, attrs, .. }: &File) -> String {
    let kind = match attrs.file_type() {
        FileType::Dir => "directory",
        FileType::File => "file",
        FileType::Symlink => "link",
        FileType::Other => "other",
    };
    let mode = attrs.permissions.map(|mode| format!("{:04o}", mode & 0o7777));
    let (size, modified) = (attrs.size, attrs.mtime);
    json!({"name": filename, "type": kind, "size": size, "mode": mode, "modified": modified})
        .to_string()
}
