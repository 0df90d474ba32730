//! Reading, listing and writing files under a root.

use crate::Host;
use crate::limit::Limit;
use crate::output::Output;
use crate::pool::PATIENCE;
use crate::session::{Ask, Fault, Reply, Sftp, absent};
use crate::sftp::Place;
use crate::write::{Outcome, Write};
use bytes::Bytes;
use protocol::lock;
use protocol::messages::job::Snapshot;
use protocol::outcome::{Ending, Revision, Stream, Tail};
use protocol::refusal::{Code, Refusal};
use russh_sftp::protocol::{File, FileType, Packet, StatusCode};
use serde_json::json;
use tokio::time::timeout;

const MOST_ENTRIES: usize = 100_000;

/// `path` is relative to `root`.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub root: &'a str,
    pub path: &'a str,
}

impl Host {
    pub(crate) async fn read_file(
        &self,
        target: Target<'_>,
        limit: Limit,
        output: Output<'_>,
    ) -> Result<Ending, Refusal> {
        let (mut sftp, place) = limit.bound(self.locate(target, absent)).await?;
        let mut output = output.hashed(&self.revision_key);
        match limit.bound(sftp.read(&place, &mut output)).await {
            Ok(()) => self.keep(sftp),
            Err(cause) if output.has_begun() => return Ok(Ending::Unanswered(cause, output.cut())),
            Err(refusal) => return Err(refusal),
        }
        Ok(Ending::Answered(output.finish().await))
    }

    pub(crate) async fn list_folder(
        &self,
        target: Target<'_>,
        limit: Limit,
        mut output: Output<'_>,
    ) -> Result<Ending, Refusal> {
        let (mut sftp, place) = limit.bound(self.locate(target, absent)).await?;
        let (listing, more) = limit.bound(list(&mut sftp, &place)).await?;
        self.keep(sftp);
        output.push(Stream::Stdout, listing.into()).await.ok();
        let mut tail = output.finish().await;
        if more {
            tail.truncated = true;
            tail.note =
                Some("The folder is past 100,000 entries, and the rest are left out.".into());
        }
        Ok(Ending::Answered(tail))
    }

    pub(crate) async fn write_file(
        &self,
        target: Target<'_>,
        content: &Bytes,
        approved: Option<&Revision>,
        limit: Limit,
        mut output: Output<'_>,
    ) -> Result<Ending, Refusal> {
        let (sftp, place) = limit.authorized(self.locate(target, no_folder)).await?;
        let mut write = Write::new(self, target, content, approved);
        let outcome = write.perform(sftp, &place, &limit).await;
        let with = |mut refusal: Refusal, words: &str| {
            if let Some(name) = write.leftover() {
                refusal.message += &format!(" {words} may be left beside the file, as {name}.");
            }
            refusal
        };
        match outcome {
            Outcome::Written => {}
            Outcome::Unchanged(refusal) => return Err(with(refusal, "An unused draft")),
            Outcome::Unknown(cause) => {
                let cause = with(cause, "A whole copy of the new content");
                return Ok(Ending::Unanswered(cause, Tail::default()));
            }
        }
        let mut measure = self.measure();
        measure.push(Stream::Stdout, content.clone()).await.ok();
        let receipt = json!({"written": content.len()}).to_string();
        output.push(Stream::Stdout, receipt.into()).await.ok();
        let revision = measure.finish().await.revision;
        let note =
            write.leftover().map(|name| format!("A draft may be left beside it, as {name}."));
        Ok(Ending::Answered(Tail { revision, note, ..output.finish().await }))
    }

    pub(crate) async fn file_snapshot(&self, target: Target<'_>) -> Result<Snapshot, Refusal> {
        let (mut sftp, place) = self.locate(target, no_folder).await?;
        let mut snapshot = Snapshot { revision: Some(Revision::Absent), current: None };
        if place.found.is_some() {
            let mut measure = self.measure();
            sftp.read(&place, &mut measure).await?;
            snapshot.revision = measure.finish().await.revision;
            snapshot.current = Some(measure.kept.into());
        }
        self.keep(sftp);
        Ok(snapshot)
    }

    /// For the next job. Not after a failure: then it may hold open files, which close with it.
    pub(crate) fn keep(&self, sftp: Sftp) {
        *lock(&self.idle_sftp) = Some(sftp);
    }

    /// In the session that was kept, if that still answers. `missing` is for a folder on the way.
    async fn locate(
        &self,
        Target { root, path }: Target<'_>,
        missing: fn() -> Refusal,
    ) -> Result<(Sftp, Place), Refusal> {
        let kept = lock(&self.idle_sftp).take().filter(|sftp| sftp.slot.is_trusted());
        if let Some(mut sftp) = kept {
            match timeout(PATIENCE, sftp.locate(root, path)).await {
                Ok(Ok(place)) => return Ok((sftp, place.ok_or_else(missing)?)),
                Ok(Err(refusal)) if refusal.code != Code::ConnectionLost => return Err(refusal),
                Ok(Err(_)) | Err(_) => self.pool.doubt(),
            }
        }
        let mut sftp = Sftp::open(&self.pool).await?;
        let place = sftp.locate(root, path).await?;
        Ok((sftp, place.ok_or_else(missing)?))
    }
}

pub fn no_folder() -> Refusal {
    Code::InvalidRequest.because(
        "The file's folder does not exist, and folders are not created. Write into one that `list` \
         shows, or have the owner make it.",
    )
}

/// JSON, and whether there were more entries.
async fn list(sftp: &mut Sftp, place: &Place) -> Result<(String, bool), Refusal> {
    if !place.found.as_ref().ok_or_else(absent)?.file_type().is_dir() {
        return Err(Code::InvalidRequest.because("That is not a folder. For a file, use `read`."));
    }
    let folder = sftp.ask(Ask::OpenDir(&place.path)).await?.handle()?;
    let mut entries = Vec::new();
    while entries.len() <= MOST_ENTRIES {
        let files = match sftp.ask(Ask::ReadDir(&folder)).await {
            Ok(Reply::Other(Packet::Name(names))) => names.files,
            Ok(_) => return Err(Fault::Garbled.into()),
            Err(Fault::Refused(StatusCode::Eof)) => break,
            Err(fault) => return Err(fault.into()),
        };
        let named = files.into_iter().filter(|file| !matches!(&*file.filename, "." | ".."));
        entries.extend(named.map(|file| (entry(&file), file.filename)));
    }
    sftp.release(folder).await;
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
