//! An answer's body with its compression undone, not yet scrubbed.

use crate::client::Sharing;
use crate::ranges::{Guard, Part};
use crate::{Timer, failure, unframed, unframed::Unframed};
use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use async_compression::zstd::DParameter;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use http::header::{CONTENT_ENCODING, HeaderMap, HeaderValue, TRANSFER_ENCODING};
use protocol::coding::{Coding, ZSTD_WINDOW_LOG};
use protocol::outcome::{Delivery, KEPT_LIMIT};
use protocol::refusal::{Code, Refusal};
use protocol::{KIB, lock, scrub::Secrets};
use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

type Chunks = BoxStream<'static, io::Result<Bytes>>;

pub struct Body<'a> {
    chunks: Chunks,
    /// Pieces that were read, and are to be read again.
    unread: VecDeque<Bytes>,
    ended: bool,
    coded: bool,
    /// For a stream: the coded bytes that the decoder has taken, and nobody else yet.
    raw: Option<Arc<Mutex<Raw>>>,
    unframed: Option<Unframed>,
    guard: Option<Guard>,
    secrets: &'a Secrets,
    _sharing: Option<Sharing>,
    /// Why it ended early.
    pub cut: Option<Refusal>,
}

#[derive(Default)]
struct Raw {
    chunks: Vec<Bytes>,
    length: usize,
}

impl<'a> Body<'a> {
    pub async fn open(
        response: reqwest::Response,
        secrets: &'a Secrets,
        timer: &mut Timer,
    ) -> Self {
        let codings = codings(response.headers());
        let unframed = Unframed::of(&response);
        let _sharing = response.extensions().get().cloned().flatten();
        let received = response.bytes_stream().map_err(io::Error::other);
        let mut body = Self {
            chunks: received.ready_chunks(32).flat_map(joined).boxed(),
            unread: VecDeque::new(),
            ended: false,
            coded: false,
            raw: None,
            unframed,
            guard: None,
            secrets,
            _sharing,
            cut: None,
        };
        let plain = matches!(&codings, Some([transfer, content]) if transfer.is_empty() && content.is_empty());
        if plain || Box::pin(is_empty(&mut body.chunks, timer)).await {
            return body;
        }
        let Some([transfer, content]) = codings else {
            body.cut = Some(Code::BadResponse.because(
                "The body is withheld: its content-encoding is not gzip, deflate, br or zstd, so \
                 it cannot be checked for the secret. Tell the owner.",
            ));
            return body;
        };
        body.coded = !content.is_empty();
        // A coding shows its own end, so there the decoder says whether the body is whole.
        if body.unframed.take().is_some() {
            let open = |chunk: &io::Result<Bytes>| {
                std::future::ready(!chunk.as_ref().is_err_and(unframed::is_close))
            };
            body.chunks = body.chunks.take_while(open).boxed();
        }
        let mut chunks = transfer.into_iter().fold(body.chunks, decoded);
        if body.coded && timer.delivery() == Delivery::Streamed {
            chunks = tapped(chunks, body.raw.insert(Arc::default()));
        }
        body.chunks = content.into_iter().fold(chunks, decoded);
        body
    }

    /// For an answer that is part of an object.
    pub fn guard(&mut self, part: Option<Part>) {
        match part {
            Some(Part::Between(edges)) => self.guard = Some(Guard::new(self.secrets, edges)),
            Some(Part::Unchecked(why)) => self.cut = Some(why),
            Some(Part::OfSearched) | None => {}
        }
    }

    pub fn is_coded(&self) -> bool {
        self.coded
    }

    /// The coded bytes behind the pieces since the last call. Absent if they are the pieces.
    pub fn take_raw(&mut self) -> Option<Vec<Bytes>> {
        Some(std::mem::take(&mut *lock(self.raw.as_ref()?)).chunks)
    }

    /// For a reader that will not pass them on.
    pub fn forget_raw(&mut self) {
        self.raw = None;
    }

    /// Starts again from pieces that were read, and the coded bytes behind them.
    pub fn unread(&mut self, pieces: Vec<Bytes>, raw: Vec<Bytes>) {
        self.unread = pieces.into();
        if let Some(taken) = &self.raw {
            lock(taken).chunks.splice(..0, raw);
        }
    }

    /// Absent at the end, proper or not. Safe to cancel.
    pub async fn next(&mut self, timer: &mut Timer) -> Option<Bytes> {
        if let Some(piece) = self.unread.pop_front() {
            return Some(piece);
        }
        if self.ended || self.cut.is_some() {
            return None;
        }
        let read = match timer.within(self.chunks.try_next()).await {
            Ok(Ok(piece)) => Ok(piece),
            Ok(Err(error)) if self.unframed.as_ref().is_some_and(|body| body.ends_with(&error)) => {
                Ok(None)
            }
            Ok(Err(error)) => Err(explain(&error)),
            Err(refusal) => Err(refusal),
        };
        self.ended = !matches!(read, Ok(Some(_)));
        if let (Some(unframed), Ok(Some(piece))) = (&mut self.unframed, &read) {
            unframed.follow(piece);
        }
        let read = match &mut self.guard {
            Some(guard) => read.and_then(|piece| guard.pass(piece).map(Some)),
            None => read,
        };
        read.unwrap_or_else(|cut| {
            self.cut = Some(cut);
            None
        })
    }

    /// All of it, or the first `limit` bytes.
    pub async fn collect(&mut self, limit: usize, timer: &mut Timer) -> Bytes {
        let mut all = Vec::new();
        while let Some(chunk) = self.next(timer).await {
            let room = limit - all.len();
            all.extend_from_slice(&chunk[..chunk.len().min(room)]);
            if chunk.len() > room {
                self.cut = Some(past(limit));
                break;
            }
        }
        all.into()
    }
}

fn explain(error: &io::Error) -> Refusal {
    match protocol::cause::find::<reqwest::Error>(error) {
        Some(_) => Code::ConnectionLost.because(format!(
            "The connection ended in the middle of the body: {}. A read can be made again.",
            failure::cause(error)
        )),
        None if error.kind() == io::ErrorKind::FileTooLarge => past(KEPT_LIMIT),
        None => Code::BadResponse
            .because("The body is cut short, or not compressed as its content-encoding says. A read can be made again."),
    }
}

/// The transfer's codings and the content's, each outermost first. Absent if we cannot read them.
fn codings(headers: &HeaderMap) -> Option<[Vec<Coding>; 2]> {
    let values = |name| headers.get_all(name).iter().map(HeaderValue::as_bytes);
    // hyper undoes `chunked`, and leaves any other transfer coding in place.
    let mut transfer =
        Vec::from_iter(values(TRANSFER_ENCODING).flat_map(|list| list.split(|byte| *byte == b',')));
    transfer.pop_if(|last| last.trim_ascii().eq_ignore_ascii_case(b"chunked"));
    let mut content = Coding::layers(values(CONTENT_ENCODING).chain(transfer.iter().copied()))?;
    let transfer = content.drain(..Coding::layers(transfer)?.len()).collect();
    Some([transfer, content])
}

/// Keeps a copy of each chunk for as long as someone holds `raw`.
fn tapped(chunks: Chunks, raw: &Arc<Mutex<Raw>>) -> Chunks {
    let raw = Arc::downgrade(raw);
    let keep = move |chunk: io::Result<Bytes>| {
        let chunk = chunk?;
        if let Some(raw) = raw.upgrade() {
            let mut raw = lock(&raw);
            raw.length += chunk.len();
            raw.chunks.push(chunk.clone());
            if raw.length > KEPT_LIMIT {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
        }
        Ok(chunk)
    };
    chunks.map(keep).boxed()
}

/// No bytes are an empty body, whatever coding is named. Any failure is left for the reader to meet.
async fn is_empty(chunks: &mut Chunks, timer: &mut Timer) -> bool {
    let first = loop {
        match timer.within(chunks.next()).await {
            Ok(Some(Ok(chunk))) if chunk.is_empty() => {}
            Ok(first) => break first,
            Err(_) => return false,
        }
    };
    let rest = std::mem::replace(chunks, stream::empty().boxed());
    let Some(first) = first else { return true };
    *chunks = stream::iter([first]).chain(rest).boxed();
    false
}

pub fn past(limit: usize) -> Refusal {
    let limit = match limit / KIB {
        kib @ ..KIB => format!("{kib} KiB"),
        kib => format!("{} MiB", kib / KIB),
    };
    Code::TooLarge.because(format!("The body is past the limit of {limit} for such an answer."))
}

/// Joins the small pieces that have come, since each costs a message through two more processes.
fn joined(mut ready: Vec<io::Result<Bytes>>) -> impl Stream<Item = io::Result<Bytes>> {
    let pieces = ready.iter().map_while(|piece| piece.as_deref().ok());
    let good = Vec::from_iter(pieces.take_while(|piece| piece.len() < 64 * KIB));
    if good.len() > 1 {
        let (count, all) = (good.len(), good.concat());
        ready.splice(..count, [Ok(all.into())]);
    }
    stream::iter(ready)
}

fn decoded(chunks: Chunks, coding: Coding) -> Chunks {
    let input = StreamReader::new(chunks);
    match coding {
        Coding::Gzip => {
            let mut decoder = GzipDecoder::new(input);
            decoder.multiple_members(true);
            pieces(decoder)
        }
        Coding::Deflate => pieces(ZlibDecoder::new(input)),
        Coding::Brotli => pieces(BrotliDecoder::new(input)),
        Coding::Zstd => {
            let mut decoder =
                ZstdDecoder::with_params(input, &[DParameter::window_log_max(ZSTD_WINDOW_LOG)]);
            decoder.multiple_members(true);
            pieces(decoder)
        }
    }
}

/// A bomb unfolds a piece at a time, and other operations run in between.
fn pieces(decoder: impl AsyncRead + Send + 'static) -> Chunks {
    let pause = |piece| async {
        tokio::task::yield_now().await;
        piece
    };
    ReaderStream::with_capacity(decoder, 64 * KIB).then(pause).boxed()
}
