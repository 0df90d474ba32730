//! A body that has no length, and ends when its connection does. Many servers then close without
//! TLS's own goodbye. That is taken for the end, as curl takes it, unless the content shows a cut.

use crate::failure;
use http::Version;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use protocol::pktline::FLUSH;
use std::io;

pub enum Unframed {
    Json {
        depth: usize,
        in_string: bool,
        escaped: bool,
        begun: bool,
    },
    /// Its last bytes.
    Git(Vec<u8>),
    Other,
}

impl Unframed {
    pub fn of(response: &reqwest::Response) -> Option<Self> {
        let headers = response.headers();
        let framed =
            headers.contains_key(CONTENT_LENGTH) || headers.contains_key(TRANSFER_ENCODING);
        if framed || response.version() > Version::HTTP_11 {
            return None;
        }
        Some(match headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()) {
            Some(kind) if kind.starts_with("application/x-git-") => Self::Git(Vec::new()),
            Some(kind) if !kind.contains("json") => Self::Other,
            _ => Self::Json { depth: 0, in_string: false, escaped: false, begun: false },
        })
    }

    pub fn follow(&mut self, piece: &[u8]) {
        match self {
            Self::Json { depth, in_string, escaped, begun } => {
                for byte in piece {
                    match (*in_string, byte) {
                        (true, _) if std::mem::take(escaped) => {}
                        (true, b'\\') => *escaped = true,
                        (_, b'"') => *in_string = !*in_string,
                        (false, b'{' | b'[') => *depth += 1,
                        (false, b'}' | b']') => *depth = depth.saturating_sub(1),
                        (false, b' ' | b'\t' | b'\r' | b'\n' | 0xef | 0xbb | 0xbf) => continue,
                        (false, _) if !*begun => return *self = Self::Other,
                        _ => {}
                    }
                    *begun = true;
                }
            }
            Self::Git(last) => {
                last.extend_from_slice(&piece[piece.len().saturating_sub(FLUSH.len())..]);
                last.drain(..last.len().saturating_sub(FLUSH.len()));
            }
            Self::Other => {}
        }
    }

    /// Whether the body is whole, now that reading it has failed so.
    pub fn ends_with(&self, error: &io::Error) -> bool {
        is_close(error)
            && match self {
                Self::Json { depth, in_string, .. } => *depth == 0 && !in_string,
                Self::Git(last) => last == FLUSH,
                Self::Other => true,
            }
    }
}

/// Whether the connection closed without TLS's goodbye.
pub fn is_close(error: &io::Error) -> bool {
    let from_connection = protocol::cause::find::<reqwest::Error>(error);
    from_connection.and_then(|error| failure::io_kind(error)) == Some(io::ErrorKind::UnexpectedEof)
}
