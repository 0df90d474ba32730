//! The body of a push: its commands, and its pack on the way to the front.

use crate::run::answer::Exchange;
use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use protocol::MIB;
use protocol::messages::agent::{Answer, Call};
use protocol::outcome::{CHUNK, WINDOW};
use protocol::pktline::{self, Commands};
use protocol::refusal::{Code, Refusal};
use std::io::{self, Read, Seek, Write};

const COMMANDS_LIMIT: usize = 16 * MIB;
const ASIDE_LIMIT: usize = 256 * MIB;

/// `None` at the end of the body.
pub async fn data(body: &mut Incoming) -> Result<Option<Bytes>, Refusal> {
    let frame = body
        .frame()
        .await
        .transpose()
        .map_err(|_| Code::InvalidRequest.because("The push was cut short."))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// The commands, and the start of the pack. What has been read by then is in `held`.
pub async fn read_commands(
    body: &mut Incoming,
    held: &mut Vec<u8>,
) -> Result<(Commands, Bytes), Refusal> {
    let mut wanted = MIB / 4;
    loop {
        while held.len() < wanted
            && let Some(more) = data(body).await?
        {
            held.extend_from_slice(&more);
        }
        let flaw = match pktline::read_commands(held) {
            Ok(Some((commands, pack))) => return Ok((commands, Bytes::copy_from_slice(pack))),
            Ok(None) if held.len() >= wanted && wanted < COMMANDS_LIMIT => {
                wanted *= 2;
                continue;
            }
            Ok(None) => "The push's list of refs is cut short or past 16 MiB. Push fewer at once.",
            Err(_) if memchr::memmem::find(held, b"push-cert\0").is_some() => {
                "A signed push does not pass. Push with --no-signed."
            }
            Err(_) => "The push is malformed, or has a ref or an option that is not UTF-8.",
        };
        return Err(Code::InvalidRequest.because(flaw));
    }
}

/// Once the push has begun, sends the pack as fast as it is taken. Stops early if the push ends.
///
/// Until then, what git sends is set aside in a nameless file while there is room: a git that leaves
/// while its card waits is noticed only behind its last byte.
pub async fn send_pack(
    exchange: &mut Exchange,
    mut rest: Bytes,
    body: &mut Incoming,
) -> Result<(), Refusal> {
    let (mut file, mut length) = (tempfile::spooled_tempfile(2 * MIB), 0);
    // What follows the file's content. There is one as soon as no more is set aside.
    let mut after = None;
    let mut room = loop {
        tokio::select! {
            took = took(exchange) => match took {
                Some(bytes) => break WINDOW + bytes,
                None => return Ok(()),
            },
            more = data(body), if after.is_none() => match more? {
                Some(more) if length < ASIDE_LIMIT && file.write_all(&more).is_ok() => length += more.len(),
                more => after = Some(more.unwrap_or_default()),
            },
        }
    };
    file.rewind().map_err(unreadable)?;
    let mut aside = file.take(length as u64).chain(after.unwrap_or_default().reader());
    loop {
        while room < CHUNK {
            let Some(bytes) = took(exchange).await else { return Ok(()) };
            room += bytes;
        }
        if rest.is_empty() {
            let mut earlier = Vec::new();
            (&mut aside).take(CHUNK as u64).read_to_end(&mut earlier).map_err(unreadable)?;
            rest = earlier.into();
        }
        while rest.is_empty()
            && let Some(more) = data(body).await?
        {
            rest = more;
        }
        let part = rest.split_to(rest.len().min(CHUNK));
        let length = part.len();
        exchange.pending.session.tell(Call::Input(exchange.pending.sequence, part));
        if length == 0 {
            return Ok(());
        }
        room -= length;
    }
}

/// How much more the executor has taken, or `None` if the push has ended.
async fn took(exchange: &mut Exchange) -> Option<usize> {
    loop {
        match exchange.pending.next().await? {
            Answer::Took(bytes) => return Some(bytes),
            answer => exchange.held.push_back(answer),
        }
    }
}

fn unreadable(error: io::Error) -> Refusal {
    Code::Unavailable.because(format!(
        "The pack could not be read back from TMPDIR: {}. Point TMPDIR at another folder.",
        error.kind()
    ))
}
