//! Writing a file. SFTP shows no ACL, attribute or other link, so a file that exists is overwritten
//! in place. That is not atomic, so the content first goes whole into a draft beside it, and an
//! overwrite that was cut short is finished over a new connection.

use crate::Host;
use crate::files::{Target, no_folder};
use crate::limit::Limit;
use crate::pool::PATIENCE;
use crate::session::{Ask, Fault, Handle, PIECE, Sftp};
use crate::sftp::{Place, Sample};
use bytes::Bytes;
use protocol::ids::{Nonce, random};
use protocol::outcome::Revision;
use protocol::refusal::{Code, Refusal};
use russh_sftp::protocol::{OpenFlags, StatusCode};
use std::time::Duration;

/// So much content fits into one SSH packet with its requests, and arrives whole or not at all.
const ONE_PACKET: usize = 30 * protocol::KIB;
/// Between the three tries to reach a server that was lost.
const PAUSE: Duration = Duration::from_secs(1);
const OWNER_WRITES: u32 = 0o200;
/// The system clears these bits when a file is written.
const SET_ID: u32 = 0o6000;
const DENIED: Fault = Fault::Refused(StatusCode::PermissionDenied);

pub struct Write<'a> {
    host: &'a Host,
    target: Target<'a>,
    content: &'a Bytes,
    approved: Option<&'a Revision>,
    /// The path of the draft, from the moment that it may exist.
    draft: Option<String>,
}

pub enum Outcome {
    Written,
    Unchanged(Refusal),
    Unknown(Refusal),
}

/// A file that is open for writing, and what it held then.
struct Opened {
    file: Handle,
    mode: u32,
    held: Sample,
    revision: Option<Revision>,
}

/// What the file holds after a failure.
enum Found {
    New,
    Old,
    Other,
}

impl<'a> Write<'a> {
    pub fn new(
        host: &'a Host,
        target: Target<'a>,
        content: &'a Bytes,
        approved: Option<&'a Revision>,
    ) -> Self {
        Self { host, target, content, approved, draft: None }
    }

    pub async fn perform(&mut self, mut sftp: Sftp, place: &Place, limit: &Limit) -> Outcome {
        let prepared = limit.authorized(self.prepare(&mut sftp, place)).await;
        let (draft, old) = match prepared.and_then(|it| limit.authority().map(|()| it)) {
            Ok(prepared) => prepared,
            Err(refusal) => {
                self.discard(Some(&mut sftp)).await;
                return Outcome::Unchanged(refusal);
            }
        };
        // From here on it is seen through, whatever becomes of its authority.
        let unstoppable = || limit.unstoppable(6 * PATIENCE);
        let changing = async { Ok(self.change(&mut sftp, place, draft, old.as_ref()).await) };
        let fault = match unstoppable().bound::<_, Refusal>(changing).await {
            Ok(Ok(())) => {
                self.discard(Some(&mut sftp)).await;
                self.host.keep(sftp);
                return Outcome::Written;
            }
            Ok(Err(fault)) => fault,
            Err(_) => Fault::Lost,
        };
        let in_pieces = old.is_some() && !sftp.copies && self.content.len() > ONE_PACKET;
        drop(sftp);
        self.recover(fault, old.as_ref(), in_pieces, &unstoppable()).await
    }

    /// Says where a draft is left.
    pub fn leftover(&self) -> Option<&str> {
        Some(self.draft.as_ref()?.rsplit_once('/')?.1)
    }

    /// Gives the draft, and the file if there is one. It changes nothing in the file.
    async fn prepare(
        &mut self,
        sftp: &mut Sftp,
        place: &Place,
    ) -> Result<(Option<Handle>, Option<Opened>), Refusal> {
        let draft = self.fill(sftp, place).await?;
        // The upload took time.
        let now = sftp.locate(self.target.root, self.target.path).await?;
        let now = now.filter(|now| now.path == place.path).ok_or_else(stale)?;
        let old = match now.found {
            Some(_) => Some(self.open(sftp, &now).await?),
            None => None,
        };
        let revision = old.as_ref().map_or(Some(&Revision::Absent), |old| old.revision.as_ref());
        if revision != self.approved || old.is_some() != place.found.is_some() {
            return Err(stale());
        }
        Ok((draft, old))
    }

    async fn fill(&mut self, sftp: &mut Sftp, place: &Place) -> Result<Option<Handle>, Refusal> {
        let length = self.content.len();
        let old_length = place.found.as_ref().map(|_| place.file()).transpose()?.map(|it| it.len());
        let folder = place.path.rsplit_once('/').map_or("", |(folder, _)| folder);
        let path = self.draft.insert(format!("{folder}/.postern-{}", Nonce(random())));
        // This mode also masks the folder's default ACL. The draft of a new file becomes that file.
        let private = old_length.map(|_| 0o600);
        let flags = OpenFlags::READ | OpenFlags::WRITE | OpenFlags::CREATE | OpenFlags::EXCLUDE;
        let draft = match sftp.ask(Ask::Open(path, flags, private)).await {
            Err(fault @ Fault::Refused(_)) => {
                self.draft = None;
                return match fault {
                    DENIED if old_length.is_some() && length <= ONE_PACKET => Ok(None),
                    DENIED if old_length.is_some() => Err(Code::NotAllowed.because(
                        "This login may not create a file in that folder, where content past 30 KiB \
                         is first stored whole. The owner can change the folder's permissions.",
                    )),
                    Fault::Refused(StatusCode::NoSuchFile) => Err(no_folder()),
                    _ => Err(fault.into()),
                };
            }
            reply => reply?.handle()?,
        };
        let mut asks = Vec::from_iter(pieces(&draft, 0, self.content.clone()));
        if let Some(old_length) = old_length {
            // A full disk or quota must show now, so the draft briefly takes the file's growth too.
            let growth = self.content.slice(old_length.min(length as u64) as usize..);
            asks.extend(pieces(&draft, length as u64, growth));
        }
        asks.extend(sftp.syncs.then_some(Ask::Sync(&draft)));
        asks.extend(old_length.map(|_| Ask::Resize(&draft, length as u64)));
        sftp.all(&asks).await?;
        Ok(Some(draft))
    }

    /// The revision is read through the handle that will write, so both are of the same file.
    async fn open(&self, sftp: &mut Sftp, place: &Place) -> Result<Opened, Refusal> {
        let (path, found) = (&*place.path, place.file()?);
        let mode = found.permissions.unwrap_or_default() & 0o7777;
        let open = || Ask::Open(path, OpenFlags::READ | OpenFlags::WRITE, None);
        let mut opened = sftp.ask(open()).await;
        if matches!(opened, Err(DENIED)) && mode & OWNER_WRITES == 0 {
            // Its owner may write a read-only file, as an editor would.
            let asks =
                [Ask::SetModeAt(path, mode | OWNER_WRITES), open(), Ask::SetModeAt(path, mode)];
            opened = sftp.exchange(&asks).await?.into_iter().nth(1).ok_or(Fault::Garbled)?;
        }
        if let Err(Fault::Refused(StatusCode::Failure)) = opened {
            return Err(Code::BadResponse.because(
                "The server cannot open that file for writing: it is a program that is running, or \
                 its disk is read-only. Stop the program, or write a new file.",
            ));
        }
        let file = opened?.handle()?;
        if mode & SET_ID != 0 && sftp.all(&[Ask::SetMode(&file, mode)]).await == Err(DENIED) {
            return Err(Code::NotAllowed.because(
                "A write would clear the file's setuid or setgid bit, which this login cannot set \
                 again. The owner can add a command that writes it.",
            ));
        }
        let mut measure = self.host.measure();
        let held = sftp.sample(&file, found.len(), self.content.len(), &mut measure).await?;
        Ok(Opened { file, mode, held, revision: measure.finish().await.revision })
    }

    async fn change(
        &mut self,
        sftp: &mut Sftp,
        place: &Place,
        draft: Option<Handle>,
        old: Option<&Opened>,
    ) -> Result<(), Fault> {
        if let Some(old) = old {
            self.overwrite(sftp, old, draft.as_ref()).await?;
            seal(sftp, &old.file, old.mode).await?;
        }
        if let Some(draft) = draft {
            sftp.all(&[Ask::Close(&draft)]).await?;
        }
        if let (None, Some(from)) = (old, &self.draft) {
            sftp.all(&[Ask::Rename { from, to: &place.path }]).await?;
            self.draft = None;
        }
        Ok(())
    }

    /// One packet, unless the content is large and the server cannot copy it from the draft.
    async fn overwrite(
        &self,
        sftp: &mut Sftp,
        Opened { file, held, .. }: &Opened,
        draft: Option<&Handle>,
    ) -> Result<(), Fault> {
        let length = self.content.len() as u64;
        let mut asks = Vec::new();
        if length < held.length {
            // OpenSSH quits between two requests once its connection has ended. Behind a slow one,
            // a cut that follows this packet stops both the resizing and the writing.
            asks.extend(draft.filter(|_| sftp.syncs).map(Ask::Sync));
            asks.push(Ask::Resize(file, length));
        }
        match draft {
            Some(from) if sftp.copies => asks.push(Ask::Copy { from, to: file }),
            _ => asks.extend(pieces(file, 0, self.content.clone())),
        }
        sftp.all(&asks).await
    }

    async fn recover(
        &mut self,
        fault: Fault,
        old: Option<&Opened>,
        in_pieces: bool,
        limit: &Limit,
    ) -> Outcome {
        let answered = matches!(fault, Fault::Refused(_));
        if !answered {
            self.host.pool.doubt();
        }
        let mut found = None;
        for pause in [Duration::ZERO, PAUSE, PAUSE] {
            if found.is_none() {
                tokio::time::sleep(pause).await;
                found = limit.bound(self.finish(old)).await.ok();
            }
        }
        let code = Refusal::from(fault).code;
        let outcome = match found {
            Some(Found::New) => Outcome::Written,
            Some(Found::Other) if answered && old.is_none() => Outcome::Unchanged(stale()),
            Some(Found::Old) if answered => Outcome::Unchanged(fault.into()),
            None if answered && old.is_none() => Outcome::Unchanged(fault.into()),
            Some(Found::Old) => {
                let message = "The server did not answer the write. The file was then still as before. Read it to see.";
                // Some pieces may yet arrive, and leave the draft as the only whole copy.
                if in_pieces {
                    return Outcome::Unknown(code.because(message));
                }
                Outcome::Unknown(code.because(message))
            }
            Some(Found::Other) | None => {
                let cause = if answered { "failed during" } else { "did not answer" };
                let message = format!("The server {cause} the write. Read the file to see.");
                // The draft stays, for it may be the only whole copy.
                return Outcome::Unknown(code.because(message));
            }
        };
        self.discard(None).await;
        outcome
    }

    /// Looks at the file in a new session, and completes it if it holds a part of this write.
    async fn finish(&self, old: Option<&Opened>) -> Result<Found, Refusal> {
        let mut sftp = Sftp::open(&self.host.pool).await?;
        let place = sftp.locate(self.target.root, self.target.path).await?;
        let Some(place) = place.filter(|place| place.found.is_some()) else {
            return Ok(if old.is_none() { Found::Old } else { Found::Other });
        };
        let now = self.open(&mut sftp, &place).await?;
        if !now.held.is(self.content) {
            match old {
                Some(old) if old.revision == now.revision => return Ok(Found::Old),
                Some(old) if now.held.is_between(&old.held, self.content) => {
                    self.overwrite(&mut sftp, &now, None).await?;
                }
                _ => return Ok(Found::Other),
            }
        }
        seal(&mut sftp, &now.file, old.unwrap_or(&now).mode).await?;
        Ok(Found::New)
    }

    /// Removes the draft, in a new session if need be.
    async fn discard(&mut self, sftp: Option<&mut Sftp>) {
        let Some(draft) = &self.draft else { return };
        let patience = || Limit::after(PATIENCE, None);
        let mut removed = false;
        if let Some(sftp) = sftp {
            removed = patience().bound(remove(sftp, draft)).await.is_ok();
        }
        if !removed {
            self.host.pool.doubt();
            let anew = async { remove(&mut Sftp::open(&self.host.pool).await?, draft).await };
            removed = patience().bound(anew).await.is_ok();
        }
        self.draft.take_if(|_| removed);
    }
}

impl Sample {
    fn is(&self, content: &[u8]) -> bool {
        self.length == content.len() as u64 && self.start == content
    }

    /// Whether an overwrite of `old` with `new` passes through this. If not, someone else wrote it.
    fn is_between(&self, old: &Self, new: &[u8]) -> bool {
        let explained = |(at, byte)| new.get(at) == Some(byte) || old.start.get(at) == Some(byte);
        (old.start.len() as u64..=new.len() as u64).contains(&self.length)
            && self.start.iter().enumerate().all(explained)
    }
}

fn pieces(file: &Handle, at: u64, content: Bytes) -> impl Iterator<Item = Ask<'_>> {
    (0..content.len()).step_by(PIECE).map(move |start| {
        let end = content.len().min(start + PIECE);
        Ask::Write(file, at + start as u64, content.slice(start..end))
    })
}

/// Ends the writing of a file.
async fn seal(sftp: &mut Sftp, file: &Handle, mode: u32) -> Result<(), Fault> {
    let mut asks = Vec::from_iter((mode & SET_ID != 0).then_some(Ask::SetMode(file, mode)));
    asks.extend(sftp.syncs.then_some(Ask::Sync(file)));
    asks.push(Ask::Close(file));
    sftp.all(&asks).await
}

async fn remove(sftp: &mut Sftp, path: &str) -> Result<(), Refusal> {
    match sftp.ask(Ask::Remove(path)).await {
        Ok(_) | Err(Fault::Refused(StatusCode::NoSuchFile)) => Ok(()),
        Err(fault) => Err(fault.into()),
    }
}

fn stale() -> Refusal {
    Code::StaleRevision.because(
        "The file changed during the upload, so it was left alone. Read it again and prepare a new \
         write.",
    )
}
