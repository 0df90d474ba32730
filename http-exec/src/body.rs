//! An answer's body with its compression undone, not yet scrubbed.

use crate::{Timer, failure};
use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use async_compression::zstd::DParameter;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use http::header::{CONTENT_ENCODING, TRANSFER_ENCODING};
use protocol::refusal::{Code, Refusal};
use protocol::{KIB, scrub::Secrets};
use std::io;
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

/// Each layer has a window in memory, and multiplies a bomb.
const LAYERS: usize = 2;

type Chunks = BoxStream<'static, io::Result<Bytes>>;

pub struct Body<'a> {
    chunks: Chunks,
    secrets: &'a Secrets,
    /// Why it ended early.
    pub cut: Option<Refusal>,
}

impl<'a> Body<'a> {
    pub async fn open(
        response: reqwest::Response,
        secrets: &'a Secrets,
        timer: &mut Timer,
    ) -> Self {
        // hyper undoes `chunked`, and leaves any other transfer coding in place.
        let named =
            [CONTENT_ENCODING, TRANSFER_ENCODING].map(|name| response.headers().get_all(name));
        let mut codings = Vec::from_iter(
            (named.iter().flatten().flat_map(|list| list.as_bytes().split(|byte| *byte == b',')))
                .map(|coding| coding.trim_ascii().to_ascii_lowercase())
                .filter(|coding| !matches!(&coding[..], b"" | b"identity")),
        );
        if response.headers().contains_key(TRANSFER_ENCODING) {
            codings.pop_if(|last| last == b"chunked");
        }
        let mut chunks = response
            .bytes_stream()
            .map_err(io::Error::other)
            .ready_chunks(32)
            .flat_map(joined)
            .boxed();
        if !codings.is_empty() && Box::pin(is_empty(&mut chunks, timer)).await {
            codings.clear();
        }
        let chunks = (codings.len() <= LAYERS).then_some(chunks);
        match chunks.and_then(|chunks| {
            codings.iter().rev().try_fold(chunks, |inner, coding| decoded(coding, inner))
        }) {
            Some(chunks) => Self { chunks, secrets, cut: None },
            None => {
                let cut = Code::BadResponse.because(
                    "The body is withheld: its content-encoding is not gzip, deflate, br or zstd, so \
                     it cannot be checked for the secret. Tell the owner.",
                );
                Self { chunks: stream::empty().boxed(), secrets, cut: Some(cut) }
            }
        }
    }

    /// Absent at the end, proper or not.
    pub async fn next(&mut self, timer: &mut Timer) -> Option<Bytes> {
        self.cut = Some(match timer.within(self.chunks.try_next()).await {
            Ok(Ok(chunk)) => return chunk,
            Ok(Err(error)) => self.explain(&error),
            Err(refusal) => refusal,
        });
        None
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

    fn explain(&self, error: &io::Error) -> Refusal {
        let cause = failure::cause(error, self.secrets);
        match failure::find::<reqwest::Error>(error) {
            Some(_) => Code::ConnectionLost.because(format!(
                "The connection ended in the middle of the body: {cause}. A read can be made again."
            )),
            None => Code::BadResponse.because(format!(
                "The body is not compressed as its content-encoding says: {cause}. Tell the owner."
            )),
        }
    }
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

fn decoded(coding: &[u8], chunks: Chunks) -> Option<Chunks> {
    let input = StreamReader::new(chunks);
    Some(match coding {
        b"gzip" | b"x-gzip" => {
            let mut decoder = GzipDecoder::new(input);
            decoder.multiple_members(true);
            pieces(decoder)
        }
        b"deflate" => pieces(ZlibDecoder::new(input)),
        b"br" => pieces(BrotliDecoder::new(input)),
        b"zstd" => {
            // The 8 MiB of RFC 9659.
            let mut decoder = ZstdDecoder::with_params(input, &[DParameter::window_log_max(23)]);
            decoder.multiple_members(true);
            pieces(decoder)
        }
        _ => return None,
    })
}

/// A bomb unfolds a piece at a time, and other operations run in between.
fn pieces(decoder: impl AsyncRead + Send + 'static) -> Chunks {
    let pause = |piece| async {
        tokio::task::yield_now().await;
        piece
    };
    ReaderStream::with_capacity(decoder, 64 * KIB).then(pause).boxed()
}
