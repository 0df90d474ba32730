//! Frames on a blocking socket, for the owner's commands.

use super::{HEADER, Message, WireError, frame, frame_length, unframe};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use zeroize::Zeroizing;

pub struct Blocking(pub UnixStream);

impl Blocking {
    pub fn send(&mut self, message: &impl Message) -> Result<(), WireError> {
        // Roomy, so that growing leaves no copy of a secret behind.
        let mut bytes = Zeroizing::new(Vec::with_capacity(16 * crate::KIB));
        frame(message, 0, &mut bytes);
        Ok(self.0.write_all(&bytes)?)
    }

    pub fn receive<T: Message>(&mut self) -> Result<T, WireError> {
        let mut header = [0; HEADER];
        self.fill(&mut header)?;
        let mut bytes = vec![0; frame_length::<T>(header)?];
        self.fill(&mut bytes)?;
        unframe(bytes, 0)
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<(), WireError> {
        self.0.read_exact(buffer).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => WireError::Closed,
            _ => error.into(),
        })
    }
}
