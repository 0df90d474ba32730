//! Framing: a little-endian 32-bit length, then one message. A large [`Message::payload`] follows
//! the rest of its message as it is, so that no process on its way need copy it.
//!
//! A descriptor travels beside the bytes. Its receiver answers with an empty frame, and until then
//! the sender keeps it open, because macOS can lose a socket that is closed while in flight.

mod blocking;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use blocking::Blocking;
pub use reader::Reader;
pub use writer::Writer;

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{io, os::unix::net::UnixStream, sync::Arc};
use zeroize::Zeroize;

/// One direction of one kind of connection.
pub trait Message: Serialize + DeserializeOwned {
    /// The longest frame. A longer one is refused before any of it is kept.
    const LIMIT: usize;
    /// Whether buffers are wiped after use.
    const SECRET: bool = false;
    const DESCRIPTORS: bool = false;

    /// The bytes that may travel behind the message.
    fn payload(&mut self) -> Option<&mut Bytes> {
        None
    }
}

#[derive(Debug, thiserror::Error)]
pub enum WireError {
    #[error("the connection closed")]
    Closed,
    #[error("a frame of {0} bytes is past the limit")]
    TooLong(usize),
    #[error("a frame is malformed")]
    Malformed,
    #[error("a message came out of turn")]
    OutOfTurn,
    #[error("this process has run out of descriptors")]
    NoDescriptors,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Makes `socket` non-blocking, and starts a task that writes to it. Needs a runtime.
pub fn split<In: Message, Out: Message>(
    socket: UnixStream,
) -> io::Result<(Reader<In>, Writer<Out>)> {
    socket.set_nonblocking(true)?;
    let socket = Arc::new(socket);
    let writer = Writer::start(socket.clone());
    Ok((Reader::new(socket, writer.outbox())?, writer))
}

const HEADER: usize = 4;
/// Up to this size, a copy costs less than a buffer of its own.
const SMALL: usize = 16 * crate::KIB;
const LONGEST: usize = 128 * crate::MIB;

fn format() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<LONGEST>()
}

pub fn encode(value: &impl Serialize, into: &mut Vec<u8>) {
    // Writing to memory cannot fail, and no message uses a shape that bincode lacks.
    if bincode::serde::encode_into_std_write(value, into, format()).is_err() {
        std::process::abort();
    }
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, WireError> {
    match bincode::serde::borrow_decode_from_slice(bytes, format()) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        _ => Err(WireError::Malformed),
    }
}

/// The message in `buffer` from `start` on. It keeps the buffer as its payload, if it has one.
pub fn unframe<T: Message>(mut buffer: Vec<u8>, start: usize) -> Result<T, WireError> {
    let frame = buffer.get(start..).ok_or(WireError::Malformed)?;
    let decoded = bincode::serde::borrow_decode_from_slice::<T, _>(frame, format());
    if T::SECRET {
        buffer.as_mut_slice().zeroize();
    }
    let (mut message, used) = decoded.map_err(|_| WireError::Malformed)?;
    if start + used < buffer.len() {
        let payload = message.payload().filter(|payload| payload.is_empty());
        *payload.ok_or(WireError::Malformed)? = Bytes::from(buffer).slice(start + used..);
    }
    Ok(message)
}

/// `behind` is the length of the payload that will follow.
fn frame(message: &impl Serialize, behind: usize, into: &mut Vec<u8>) {
    let start = into.len();
    into.extend([0; HEADER]);
    encode(message, into);
    let length = u32::try_from(into.len() - start - HEADER + behind).unwrap_or(u32::MAX);
    into[start..start + HEADER].copy_from_slice(&length.to_le_bytes());
}

fn frame_length<T: Message>(header: [u8; HEADER]) -> Result<usize, WireError> {
    let length = u32::from_le_bytes(header) as usize;
    if length > T::LIMIT { Err(WireError::TooLong(length)) } else { Ok(length) }
}

/// The first frame, both ways, on `agent.sock` and `owner.sock`. Its shape never changes. The broker
/// answers any well-formed one with its own, and then closes unless they [`Hello::agree`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub door: Door,
    pub protocol: u32,
    pub version: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Door {
    /// `agent.sock`, for [`crate::messages::agent`].
    Agent,
    /// `agent.sock`, for [`crate::messages::desk`].
    Desk,
    /// `owner.sock`.
    Vault,
}

impl Hello {
    /// Raise it with every change to a message that a client sends or receives.
    const PROTOCOL: u32 = 3;

    pub fn new(door: Door) -> Self {
        Self { door, protocol: Self::PROTOCOL, version: crate::VERSION.into() }
    }

    pub fn agree(&self, theirs: &Self) -> bool {
        (self.door, self.protocol) == (theirs.door, theirs.protocol)
    }
}

impl Message for Hello {
    const LIMIT: usize = 128;
}
