//! The body of a push: its commands, and its pack on the way to the front.

use crate::run::answer::Exchange;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use protocol::MIB;
use protocol::messages::agent::{Answer, Call};
use protocol::outcome::{CHUNK, WINDOW};
use protocol::pktline::{self, Commands};
use protocol::refusal::{Code, Refusal};
use std::io::{self, Read, Seek, Write};

const COMMANDS_LIMIT: usize = 16 * MIB;

/// `None` at the end of the body.
pub async fn data(body: &mut Incoming) -> Result<Option<Bytes>, Refusal> {
    let frame = body
        .frame()
        .await
        .transpose()
        .map_err(|_| Code::InvalidRequest.because("The push was cut short."))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// The commands, and the start of the pack.
pub async fn read_commands(body: &mut Incoming) -> Result<(Commands, Bytes), Refusal> {
    let malformed = || {
        Code::InvalidRequest
            .because("The push is signed, too long or malformed. Push without --signed.")
    };
    let (mut held, mut wanted) = (Vec::new(), CHUNK);
    loop {
        while held.len() < wanted
            && let Some(more) = data(body).await?
        {
            held.extend_from_slice(&more);
        }
        match pktline::read_commands(&held).map_err(|_| malformed())? {
            Some((commands, _))
                if commands.features.iter().any(|feature| feature == "push-options") =>
            {
                return Err(
                    Code::NotAllowed.because("A card cannot show push options. Push without -o.")
                );
            }
            Some((commands, pack)) => return Ok((commands, Bytes::copy_from_slice(pack))),
            None if held.len() < wanted || wanted >= COMMANDS_LIMIT => return Err(malformed()),
            None => wanted *= 2,
        }
    }
}

/// Once the push has begun, sends the pack as fast as it is taken. Stops early if the push ends.
///
/// Until then, what git sends is set aside in a nameless file: a git that leaves while its card waits
/// is noticed only behind its last byte.
pub async fn send_pack(
    exchange: &mut Exchange,
    start: &[u8],
    body: &mut Incoming,
) -> Result<(), Refusal> {
    let mut aside = tempfile::spooled_tempfile(2 * MIB);
    aside.write_all(start).map_err(no_room)?;
    let (mut room, mut rest, mut coming) = (None, Bytes::new(), true);
    loop {
        while room.is_none_or(|room| room < CHUNK) {
            tokio::select! {
                answer = exchange.pending.next() => match answer {
                    Some(Answer::Took(bytes)) => {
                        if room.is_none() {
                            aside.rewind().map_err(no_room)?;
                        }
                        room = Some(room.unwrap_or(WINDOW) + bytes);
                    }
                    Some(answer) => exchange.held.push_back(answer),
                    None => return Ok(()),
                },
                more = data(body), if coming && room.is_none() => match more? {
                    Some(more) => aside.write_all(&more).map_err(no_room)?,
                    None => coming = false,
                },
            }
        }
        if rest.is_empty() {
            let mut earlier = Vec::new();
            (&mut aside).take(CHUNK as u64).read_to_end(&mut earlier).map_err(no_room)?;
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
        room = room.map(|room| room - length);
    }
}

fn no_room(error: io::Error) -> Refusal {
    Code::TooLarge.because(format!(
        "The pack could not be set aside while its card waits: {}. Point TMPDIR at a folder with room.",
        error.kind()
    ))
}
