//! Getting journal lines onto the disk and under the vault's signature, off the path of reads.

use crate::journal::{Event, Journal, Line};
use crate::shared::Front;
use protocol::keys::{Checkpoint, Position};
use protocol::lock;
use protocol::messages::keeper::ToVault;
use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{self, oneshot, watch};
use tokio::time::sleep;

const SYNC_AFTER: Duration = Duration::from_millis(50);
const SIGN_AFTER: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Whoever waits for `synced` or `noted` may find that the one before has done its work too.
#[derive(Default)]
pub struct Scribe {
    /// The last line written, and whether any is owed.
    written: watch::Sender<(u64, bool)>,
    synced: sync::Mutex<Option<Position>>,
    noted: sync::Mutex<Option<Checkpoint>>,
    /// The newest checkpoint line.
    signed: sync::Mutex<u64>,
    /// One for each `Note` on its way, also when its sender has stopped waiting.
    unanswered: Mutex<VecDeque<oneshot::Sender<Option<Checkpoint>>>>,
}

impl Scribe {
    pub fn notice(&self, journal: &Journal) {
        let now = (journal.last().seq, journal.is_behind());
        self.written.send_if_modified(|seen| std::mem::replace(seen, now) != now);
    }

    /// The vault answers each `Note`, in order.
    pub fn answered(&self, checkpoint: Option<Checkpoint>) {
        if let Some(waiter) = lock(&self.unanswered).pop_front() {
            waiter.send(checkpoint).ok();
        }
    }

    pub fn vault_lost(&self) {
        lock(&self.unanswered).clear();
    }
}

pub async fn keep_synced(front: Arc<Front>) {
    let mut written = front.scribe.written.subscribe();
    while written.changed().await.is_ok() {
        sleep(SYNC_AFTER).await;
        written.mark_unchanged();
        while sync(&front, u64::MAX).await.is_err() {
            sleep(RETRY_AFTER).await;
        }
    }
}

pub async fn keep_signed(front: Arc<Front>) {
    let mut written = front.scribe.written.subscribe();
    while written.changed().await.is_ok() {
        sleep(SIGN_AFTER).await;
        written.mark_unchanged();
        // A locked vault needs no second try: unlocking writes a line.
        while checkpoint(&front).await.is_err() && front.with(|state| state.may_note) {
            sleep(RETRY_AFTER).await;
        }
    }
}

/// Returns once line `seq`, or all that there is, is on disk.
pub async fn sync(front: &Arc<Front>, seq: u64) -> io::Result<Position> {
    let mut synced = front.scribe.synced.lock().await;
    let (caught_up, last, segment, failing) = front.broker(|broker| {
        let journal = &mut broker.journal;
        (journal.catch_up(), journal.last(), journal.newest(), journal.failing.is_some())
    });
    if let Some(synced) = synced.filter(|synced| synced.seq >= seq.min(last.seq) && !failing) {
        return caught_up.map(|()| synced);
    }
    let (_, file, _) = segment.ok_or(io::ErrorKind::StorageFull)?;
    let outcome = tokio::task::spawn_blocking(move || file.sync_data()).await?;
    front.broker(|broker| {
        broker.journal.failing = outcome.as_ref().err().map(io::Error::kind);
        broker.changes += 1;
    });
    outcome?;
    *synced = Some(last);
    caught_up.map(|()| last)
}

pub async fn noted(front: &Front) -> Option<Checkpoint> {
    *front.scribe.noted.lock().await
}

/// Returns once the vault remembers line `seq` or a later one.
pub async fn note(front: &Arc<Front>, seq: u64) -> io::Result<Checkpoint> {
    let mut noted = front.scribe.noted.lock().await;
    if let Some(checkpoint) = noted.filter(|checkpoint| checkpoint.seq >= seq) {
        return Ok(checkpoint);
    }
    front.broker(|broker| broker.journal.check_in_place());
    let position = sync(front, u64::MAX).await?;
    let (sender, answer) = oneshot::channel();
    front.with(|state| {
        if let (Some((vault, _)), true) = (&state.vault, state.may_note) {
            lock(&front.scribe.unanswered).push_back(sender);
            vault.send(&ToVault::Note(position));
        }
    });
    let checkpoint = answer.await.ok().flatten();
    Ok(*noted.insert(checkpoint.ok_or_else(|| io::Error::other("the vault could not note it"))?))
}

/// Writes the vault's signature into the journal, for offline checks, and has the vault remember that
/// line too, so that it cannot be cut off.
pub async fn checkpoint(front: &Arc<Front>) -> io::Result<()> {
    let mut signed = front.scribe.signed.lock().await;
    let last = front.broker(|broker| broker.journal.last().seq);
    if last == *signed {
        return Ok(());
    }
    let checkpoint = note(front, last).await?;
    let line = Line { checkpoint: Some(checkpoint.into()), ..Line::of(Event::Checkpoint) };
    let seq =
        front.broker(|broker| broker.journal.announce(line).map(|()| broker.journal.last().seq))?;
    note(front, seq).await?;
    // Lines that came between the two are not under the one in the journal yet.
    *signed = if seq == checkpoint.seq + 1 { seq } else { 0 };
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::Directory;
    use crate::shared::Task;
    use protocol::keys::Signer;
    use protocol::messages::control::ToFront;
    use protocol::wire;
    use std::os::unix::net::UnixStream;

    // P27
    #[tokio::test]
    async fn the_answer_to_an_abandoned_note_does_not_secure_a_later_line() {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::open(Directory(folder.path().into())).unwrap();
        let [(control, _supervisor), (ours, theirs)] =
            [(); 2].map(|()| UnixStream::pair().unwrap());
        let front = Front::start(journal, wire::split::<ToFront, _>(control).unwrap().1);
        let (mut notes, _open) = wire::split::<ToVault, ToFront>(theirs).unwrap();
        let vault = (wire::split::<ToFront, _>(ours).unwrap().1, Task::spawn(async {}));
        front.with(|state| (state.vault, state.may_note) = (Some(vault), true));
        let mut ask = async || {
            let seq = front.broker(|broker| {
                broker.journal.record(Line::of(Event::Denied));
                broker.journal.last().seq
            });
            let front = front.clone();
            let waiter = tokio::spawn(async move { note(&front, seq).await.unwrap() });
            let Ok(ToVault::Note(position)) = notes.next().await else { panic!("no note") };
            (waiter, Checkpoint::sign(position, &Signer::from_seed(&[1; 32])))
        };
        let (abandoned, early) = ask().await;
        abandoned.abort();
        let (waiter, late) = ask().await;
        [early, late].into_iter().for_each(|checkpoint| front.scribe.answered(Some(checkpoint)));
        assert_eq!(waiter.await.unwrap(), late);
    }
}
