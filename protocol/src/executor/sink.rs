//! One job's way back to the front, with back-pressure.

use super::stop::{Halt, Stop};
use crate::clock::Moment;
use crate::ids::OperationId;
use crate::messages::job::{Order, Progress, Report};
use crate::outcome::{CHUNK, Delivery, Ending, Head, KEPT_LIMIT, Stream, WINDOW};
use crate::wire::{WireError, Writer};
use bytes::Bytes;
use std::sync::Arc;
use tokio::sync::{Semaphore, mpsc, watch};

/// Takes scrubbed bytes only.
pub struct Sink {
    id: OperationId,
    delivery: Delivery,
    reports: Writer<Report>,
    kept: usize,
    stop: Stop,
    /// A backend sets it from a write's answer, for its own read-back.
    pub read_back_at: Place,
    stream: Option<(Arc<Semaphore>, Option<mpsc::UnboundedReceiver<Bytes>>)>,
}

#[derive(Default)]
pub enum Place {
    /// The one that the write named.
    #[default]
    Object,
    /// What the write made, by its path.
    Made(String),
    Nowhere,
}

/// No more is wanted: the limit is reached, or the job was stopped. The answer is truncated.
#[derive(Debug)]
pub struct Full;

/// The front's end of a running job.
pub(super) struct Remote {
    stop: watch::Sender<Halt>,
    stream: Option<(Arc<Semaphore>, mpsc::UnboundedSender<Bytes>)>,
}

impl Sink {
    pub(super) fn new(
        id: OperationId,
        delivery: Delivery,
        reports: Writer<Report>,
    ) -> (Self, Remote) {
        let (stop, stopped) = watch::channel(Halt::No);
        let (ours, theirs) = (delivery == Delivery::Streamed)
            .then(|| {
                let window = Arc::new(Semaphore::new(WINDOW));
                let (sender, receiver) = mpsc::unbounded_channel();
                ((window.clone(), Some(receiver)), (window, sender))
            })
            .unzip();
        let watched = Stop { halt: stopped, expires: None };
        let sink = Self {
            id,
            delivery,
            reports,
            kept: 0,
            stop: watched,
            stream: ours,
            read_back_at: Place::Object,
        };
        (sink, Remote { stop, stream: theirs })
    }

    pub fn delivery(&self) -> Delivery {
        self.delivery
    }

    pub fn stop(&self) -> Stop {
        self.stop.clone()
    }

    pub(super) fn approved_until(&mut self, expires: Moment) {
        self.stop.expires = Some(expires);
    }

    /// Once, before any chunk.
    pub fn head(&self, head: Head) {
        self.report(Progress::Head(head));
    }

    /// Waits while the reader is behind. Time spent here is not the server's silence.
    pub async fn chunk(&mut self, stream: Stream, mut bytes: Bytes) -> Result<(), Full> {
        while !bytes.is_empty() {
            let mut length = bytes.len().min(CHUNK);
            match &self.stream {
                Some((window, _)) => tokio::select! {
                    biased;
                    credit = window.acquire_many(length as u32) => credit.map_err(|_| Full)?.forget(),
                    () = self.stop.requested() => return Err(Full),
                },
                None if self.kept == KEPT_LIMIT => return Err(Full),
                None => {
                    length = length.min(KEPT_LIMIT - self.kept);
                    self.kept += length;
                }
            }
            self.reports.drained_to(CHUNK).await;
            self.report(Progress::Chunk(stream, bytes.split_to(length)));
        }
        Ok(())
    }

    /// The rest of a streamed request. Taking it tells the sender to begin.
    pub fn input(&mut self) -> Option<Input> {
        let chunks = self.stream.as_mut()?.1.take()?;
        self.report(Progress::Took(0));
        Some(Input { id: self.id, reports: self.reports.clone(), chunks })
    }

    /// What follows is the read-back, which is kept, and which a stopped write needs most of all.
    pub(super) fn end_result(&mut self, ending: Ending) {
        self.report(Progress::End(ending));
        let place = std::mem::take(&mut self.read_back_at);
        (*self, _) = Self::new(self.id, Delivery::Kept, self.reports.clone());
        self.read_back_at = place;
    }

    fn report(&self, progress: Progress) {
        self.reports.pass(Report(self.id, progress));
    }
}

impl Remote {
    pub(super) fn steer(&self, order: Order) -> Result<(), WireError> {
        match (order, &self.stream) {
            (Order::Stop, _) => self.stop.send_modify(|halt| *halt = Halt::Stop),
            (Order::Withhold, _) => self.stop.send_modify(|halt| *halt = Halt::Withhold.max(*halt)),
            (Order::Credit(bytes), Some((window, _))) => {
                window.add_permits(bytes.min(WINDOW - window.available_permits()));
            }
            // It fails only when the job wants no more.
            (Order::Input(bytes), Some((_, input))) => drop(input.send(bytes)),
            _ => return Err(WireError::OutOfTurn),
        }
        Ok(())
    }
}

pub struct Input {
    id: OperationId,
    reports: Writer<Report>,
    chunks: mpsc::UnboundedReceiver<Bytes>,
}

impl Input {
    /// Safe to cancel. Absent at the end.
    pub async fn next(&mut self) -> Option<Bytes> {
        let Some(bytes) = self.chunks.recv().await.filter(|bytes| !bytes.is_empty()) else {
            self.chunks.close();
            return None;
        };
        self.reports.send(&Report(self.id, Progress::Took(bytes.len())));
        Some(bytes)
    }
}
