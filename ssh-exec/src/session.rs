//! SFTP's requests and replies on one channel. russh-sftp encodes them. Its own client is not used,
//! because it alters a handle that is not UTF-8, and sends each request in a packet of its own.

use crate::pool::{Lease, Pool, Purpose, Slot, lost};
use bytes::{BufMut, Bytes};
use protocol::KIB;
use protocol::refusal::{Code, Refusal};
use russh::client::Msg;
use russh::{ChannelMsg, ChannelStream};
use russh_sftp::protocol::{FileAttributes, Init, OpenFlags, Packet, StatusCode};
use russh_sftp::{de::from_bytes, extensions::FSYNC, ser::to_bytes};
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

/// What every server takes in one request.
pub const PIECE: usize = 32 * KIB;
/// Requests in flight.
pub const BATCH: usize = 64;
/// OpenSSH's own limit.
const LONGEST_REPLY: u32 = 256 * KIB as u32;
const COPY: &str = "copy-data";
const HANDLE_REPLY: u8 = 102;

type Stream = ChannelStream<Msg>;

pub struct Sftp {
    reader: ReadHalf<Stream>,
    writer: WriteHalf<Stream>,
    next_id: u32,
    /// False once an exchange has been given up half-way.
    in_step: bool,
    pub syncs: bool,
    pub copies: bool,
    pub slot: Slot,
}

/// The server's name for an open file or folder.
pub struct Handle(Bytes);

pub enum Ask<'a> {
    /// With the mode that a new file gets.
    Open(&'a str, OpenFlags, Option<u32>),
    Close(&'a Handle),
    Read(&'a Handle, u64, u32),
    Write(&'a Handle, u64, Bytes),
    Resize(&'a Handle, u64),
    SetMode(&'a Handle, u32),
    Sync(&'a Handle),
    Copy {
        from: &'a Handle,
        to: &'a Handle,
    },
    SetModeAt(&'a str, u32),
    Lstat(&'a str),
    Stat(&'a str),
    RealPath(&'a str),
    OpenDir(&'a str),
    ReadDir(&'a Handle),
    Remove(&'a str),
    /// It never replaces.
    Rename {
        from: &'a str,
        to: &'a str,
    },
}

pub enum Reply {
    Done,
    Opened(Handle),
    Other(Packet),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// The server's answer. Its words are not passed on.
    Refused(StatusCode),
    Garbled,
    Lost,
}

impl Sftp {
    pub async fn open(pool: &Arc<Pool>) -> Result<Self, Refusal> {
        let Lease { mut channel, slot } = pool.lease(Purpose::Write).await?;
        channel.request_subsystem(true, "sftp").await.map_err(|_| lost())?;
        let accepted = loop {
            match channel.wait().await.ok_or_else(lost)? {
                ChannelMsg::WindowAdjusted { .. } => {}
                reply => break matches!(reply, ChannelMsg::Success),
            }
        };
        // As a stream, it is closed when dropped.
        let (mut reader, mut writer) = tokio::io::split(channel.into_stream());
        if !accepted {
            return Err(not_offered());
        }
        let hello = Bytes::try_from(Packet::from(Init::default())).map_err(|_| Fault::Garbled)?;
        // If the server has hung up, what it said before tells why.
        writer.write_all(&hello).await.ok();
        let first = match reader.read_u8().await {
            // The top byte of a length.
            Ok(0) => receive(&mut [0].chain(&mut reader)).await?,
            Ok(_) => return Err(greeted()),
            Err(_) if slot.is_closed() => return Err(lost()),
            Err(_) => return Err(not_offered()),
        };
        let Ok(Packet::Version(version)) = Packet::try_from(&mut first.clone()) else {
            return Err(Fault::Garbled.into());
        };
        let [syncs, copies] = [FSYNC, COPY].map(|name| version.extensions.contains_key(name));
        Ok(Self { reader, writer, next_id: 0, in_step: true, syncs, copies, slot })
    }

    pub async fn ask(&mut self, ask: Ask<'_>) -> Result<Reply, Fault> {
        self.exchange(&[ask]).await?.pop().ok_or(Fault::Garbled)?
    }

    /// For requests that give nothing back. No batch is sent after one with a refusal.
    pub async fn all(&mut self, asks: &[Ask<'_>]) -> Result<(), Fault> {
        for batch in asks.chunks(BATCH) {
            for reply in self.exchange(batch).await? {
                let Reply::Done = reply? else { return Err(Fault::Garbled) };
            }
        }
        Ok(())
    }

    /// Sends the requests together, in one SSH packet if they fit, and gives their replies in order.
    pub async fn exchange(&mut self, asks: &[Ask<'_>]) -> Result<Vec<Result<Reply, Fault>>, Fault> {
        let first_id = self.next_id;
        let requests = self.begin(asks)?;
        let mut replies = Vec::from_iter(asks.iter().map(|_| None));
        let sending = async { self.writer.write_all(&requests).await.map_err(|_| Fault::Lost) };
        let receiving = async {
            while replies.iter().any(Option::is_none) {
                let (id, reply) = decode(receive(&mut self.reader).await?)?;
                // Any other answers a `release`.
                if let Some(place) = replies.get_mut(id.wrapping_sub(first_id) as usize) {
                    *place = Some(reply);
                }
            }
            Ok(())
        };
        tokio::try_join!(sending, receiving)?;
        self.in_step = true;
        Ok(replies.into_iter().flatten().collect())
    }

    /// Closes a handle without waiting for the answer.
    pub async fn release(&mut self, handle: Handle) {
        if let Ok(request) = self.begin(&[Ask::Close(&handle)]) {
            self.in_step = self.writer.write_all(&request).await.is_ok();
        }
    }

    fn begin(&mut self, asks: &[Ask]) -> Result<Vec<u8>, Fault> {
        if !std::mem::take(&mut self.in_step) {
            return Err(Fault::Lost);
        }
        let mut requests = Vec::new();
        for ask in asks {
            let request = ask.encode(self.next_id).ok_or(Fault::Garbled)?;
            self.next_id = self.next_id.wrapping_add(1);
            requests.put_u32(request.len() as u32);
            requests.put(request);
        }
        Ok(requests)
    }
}

impl Ask<'_> {
    /// The numbers are those of SFTP version 3.
    fn encode(&self, id: u32) -> Option<Bytes> {
        let mode = |permissions| FileAttributes { permissions, ..FileAttributes::empty() };
        let size = |size| FileAttributes { size, ..FileAttributes::empty() };
        let encoded = match self {
            Self::Open(path, flags, new) => to_bytes(&(3u8, id, path, flags.bits(), mode(*new))),
            Self::Close(file) => to_bytes(&(4u8, id, &file.0)),
            Self::Read(file, at, length) => to_bytes(&(5u8, id, &file.0, at, length)),
            Self::Write(file, at, data) => to_bytes(&(6u8, id, &file.0, at, data)),
            Self::Lstat(path) => to_bytes(&(7u8, id, path)),
            Self::SetModeAt(path, bits) => to_bytes(&(9u8, id, path, mode(Some(*bits)))),
            Self::SetMode(file, bits) => to_bytes(&(10u8, id, &file.0, mode(Some(*bits)))),
            Self::Resize(file, length) => to_bytes(&(10u8, id, &file.0, size(Some(*length)))),
            Self::OpenDir(path) => to_bytes(&(11u8, id, path)),
            Self::ReadDir(folder) => to_bytes(&(12u8, id, &folder.0)),
            Self::Remove(path) => to_bytes(&(13u8, id, path)),
            Self::RealPath(path) => to_bytes(&(16u8, id, path)),
            Self::Stat(path) => to_bytes(&(17u8, id, path)),
            Self::Rename { from, to } => to_bytes(&(18u8, id, from, to)),
            Self::Sync(file) => to_bytes(&(200u8, id, FSYNC, &file.0)),
            // A length of 0 is all of it. With any other, OpenSSH hides a failure in the last piece.
            Self::Copy { from, to } => {
                to_bytes(&(200u8, id, COPY, &from.0, 0u64, 0u64, &to.0, 0u64))
            }
        };
        encoded.ok()
    }
}

impl Reply {
    pub fn handle(self) -> Result<Handle, Fault> {
        let Self::Opened(handle) = self else { return Err(Fault::Garbled) };
        Ok(handle)
    }
}

async fn receive(from: &mut (impl AsyncReadExt + Unpin)) -> Result<Bytes, Fault> {
    let length = from.read_u32().await.map_err(|_| Fault::Lost)?;
    if length > LONGEST_REPLY {
        return Err(Fault::Garbled);
    }
    let mut reply = vec![0; length as usize];
    from.read_exact(&mut reply).await.map_err(|_| Fault::Lost)?;
    Ok(reply.into())
}

fn decode(mut reply: Bytes) -> Result<(u32, Result<Reply, Fault>), Fault> {
    let (kind, id): (u8, u32) = from_bytes(&mut reply.clone()).map_err(|_| Fault::Garbled)?;
    if kind == HANDLE_REPLY {
        let (_, _, name): (u8, u32, Bytes) = from_bytes(&mut reply).map_err(|_| Fault::Garbled)?;
        return Ok((id, Ok(Reply::Opened(Handle(name)))));
    }
    let reply = match Packet::try_from(&mut reply).map_err(|_| Fault::Garbled)? {
        Packet::Status(status) if status.status_code == StatusCode::Ok => Ok(Reply::Done),
        Packet::Status(status) => Err(Fault::Refused(status.status_code)),
        other => Ok(Reply::Other(other)),
    };
    Ok((id, reply))
}

fn not_offered() -> Refusal {
    Code::NotAllowed.because(
        "The server does not offer SFTP to this login. The owner can enable its `sftp` subsystem.",
    )
}

fn greeted() -> Refusal {
    Code::BadResponse.because(
        "The login shell on the server prints text, such as a greeting, where SFTP should start. \
         The owner can make its start-up files (such as ~/.bashrc) print nothing when there is no \
         terminal, or set `Subsystem sftp internal-sftp` in sshd_config.",
    )
}

pub fn absent() -> Refusal {
    Code::InvalidRequest
        .because("There is no such file or folder. Use `list` to see what there is.")
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(StatusCode::NoSuchFile) => absent(),
            Fault::Refused(StatusCode::PermissionDenied) => Code::NotAllowed.because(
                "The server denies this login that file or its folder. The owner can change its \
                 permissions.",
            ),
            Fault::Refused(_) => Code::BadResponse.because(
                "The server could not do that with the file. Check the path, and that its disk is \
                 writable and not full.",
            ),
            Fault::Garbled => Code::BadResponse.because(
                "The server's answer is not SFTP version 3. The owner can add a command for this \
                 instead.",
            ),
            Fault::Lost => lost(),
        }
    }
}
