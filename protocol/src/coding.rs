//! The content codings that Postern reads. A body travels in its coding, and is checked without it.

use crate::MIB;
use crate::refusal::{Code, Refusal};
use crate::request::HttpRequest;
use crate::text::quoted;
use bytes::Bytes;
use std::io::{self, BufRead, Read};

/// Each layer has a window in memory, and multiplies a bomb.
const LAYERS: usize = 2;
const DECODED_LIMIT: usize = 64 * MIB;
/// The 8 MiB of RFC 9659.
pub const ZSTD_WINDOW_LOG: u32 = 23;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

impl Coding {
    /// The codings that these header values name, outermost first. Absent if we cannot read them.
    pub fn layers<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Option<Vec<Self>> {
        let mut layers = Vec::new();
        for name in values.into_iter().flat_map(|list| list.split(|byte| *byte == b',')) {
            layers.push(match &name.trim_ascii().to_ascii_lowercase()[..] {
                // The others are no codings, but objects are often stored with them by mistake.
                b"" | b"identity" | b"binary" | b"none" | b"utf-8" | b"utf8" => continue,
                b"gzip" | b"x-gzip" => Self::Gzip,
                b"deflate" => Self::Deflate,
                b"br" => Self::Brotli,
                b"zstd" => Self::Zstd,
                _ => return None,
            });
        }
        layers.reverse();
        (layers.len() <= LAYERS).then_some(layers)
    }

    /// Stops one byte past the limit.
    fn undo(self, coded: &[u8]) -> io::Result<Vec<u8>> {
        // The last byte comes alone, so that a decoder that reads ahead takes it only if it needs it.
        let (most, last) = coded.split_at(coded.len().saturating_sub(1));
        let mut coded = most.chain(last);
        let decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(&mut coded)),
            Self::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(&mut coded)),
            Self::Brotli => Box::new(brotli_decompressor::Decompressor::new(&mut coded, 4096)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(&mut coded)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
        };
        let mut plain = Vec::new();
        decoder.take(DECODED_LIMIT as u64 + 1).read_to_end(&mut plain)?;
        // Bytes behind the end would be sent, and be on no card.
        if plain.len() <= DECODED_LIMIT && !coded.fill_buf()?.is_empty() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(plain)
    }
}

impl HttpRequest {
    /// The body as the server will read it, for the rules and the card.
    pub fn decoded(&self) -> Result<Bytes, Refusal> {
        let named = self.headers.iter().filter(|(name, _)| name == "content-encoding");
        let named = Vec::from_iter(named.map(|(_, value)| value.as_str()));
        let mut body = self.body.clone();
        if body.is_empty() || named.is_empty() {
            return Ok(body);
        }
        let flawed = |flaw: &str| {
            let coding = quoted(&named.join(", "));
            Code::InvalidRequest
                .because(format!("The body's content-encoding is {coding}, {flaw}."))
        };
        let layers = Coding::layers(named.iter().map(|value| value.as_bytes()));
        let unknown =
            "which the rules cannot read. Send it as it is, or in gzip, deflate, br or zstd";
        for coding in layers.ok_or_else(|| flawed(unknown))? {
            let damaged = "but it is cut short or not in that coding. Send it again";
            body = coding.undo(&body).map_err(|_| flawed(damaged))?.into();
            if body.len() > DECODED_LIMIT {
                return Err(Code::TooLarge.because("The body is past 64 MiB, decoded. Send less."));
            }
        }
        Ok(body)
    }
}
