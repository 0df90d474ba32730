//! A connection to `agent.sock`: the versions, the introduction, and then an agent's calls.

use super::desk;
use crate::shared::Front;
use protocol::MIB;
use protocol::caller::Caller;
use protocol::messages::agent::{Ask, Introduction, Welcome};
use protocol::wire::{self, Door, Hello, Reader, WireError, Writer};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

/// For a client's first two frames.
const PATIENCE: Duration = Duration::from_secs(10);
/// No more calls are read while the client leaves this much unread.
const UNREAD: usize = 16 * MIB;

pub async fn serve(front: Arc<Front>, caller: Caller, socket: UnixStream) {
    let id = caller.id;
    let cause = match converse(&front, caller, socket).await {
        Ok(()) | Err(WireError::Closed) => "the connection closed".into(),
        Err(violation) => violation.to_string(),
    };
    front.broker(|broker| broker.disconnect(id, &cause));
}

async fn promptly<T: wire::Message>(reader: &mut Reader<T>) -> Result<T, WireError> {
    tokio::time::timeout(PATIENCE, reader.next()).await.map_err(|_| WireError::Closed)?
}

async fn converse(front: &Arc<Front>, caller: Caller, socket: UnixStream) -> Result<(), WireError> {
    let (mut reader, writer) = wire::split::<Hello, Hello>(socket)?;
    let theirs = promptly(&mut reader).await?;
    let ours = Hello::new(if theirs.door == Door::Desk { Door::Desk } else { Door::Agent });
    writer.send(&ours);
    if !ours.agree(&theirs) {
        return Ok(());
    }
    if ours.door == Door::Desk {
        return desk::serve(front, caller.is_dialog, reader.retype(), writer.retype()).await;
    }
    let (mut reader, writer): (Reader<Introduction>, Writer<Welcome>) =
        (reader.retype(), writer.retype());
    let introduction = promptly(&mut reader).await?;
    let id = caller.id;
    let welcome = front.broker(|broker| broker.connect(caller, theirs.version, introduction));
    writer.send(&welcome);
    if let Welcome::Refused(_) = welcome {
        return Ok(());
    }
    let (mut asks, writer) = (reader.retype::<Ask>(), writer.retype());
    front.with(|state| {
        state.callers.entry(id).and_modify(|(replies, _)| *replies = Some(writer.clone()));
    });
    loop {
        writer.drained_to(UNREAD).await;
        let ask = asks.next().await?;
        front.broker(|broker| broker.ask(id, ask))?;
    }
}
