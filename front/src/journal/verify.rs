//! Checking the chain, and that it leads to what the vault signed.

use super::line::{FORMAT, Line, Outline};
use super::segments::{Lines, Source};
use protocol::keys::{Checkpoint, Position};
use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Flaw {
    #[error("line {0} was edited, removed or moved")]
    Chain(u64),
    #[error("line {0}, which the vault signed, was cut off or rewritten")]
    Checkpoint(u64),
    #[error(
        "lines after {0}, which is the last that the vault signed, were forged to lift a block"
    )]
    Forged(u64),
    #[error("it has no line {0}")]
    Beyond(u64),
    #[error("the checkpoint for line {0} is not signed by that key")]
    Signature(u64),
    #[error("it holds no checkpoint, so anyone could have written it")]
    Unsigned,
    #[error("there is no vault beside it to give the key, so it needs --key")]
    NoKey,
    #[error("line {0} records an earlier failure: {1}")]
    Alarm(u64, String),
    #[error("the vault's note of the journal is missing or forged, as after restoring a backup")]
    Forgotten,
    #[error("its newest file was moved, replaced or changed while in use")]
    Swapped,
    #[error("it is in format {0}, from a newer Postern")]
    Newer(u32),
    #[error("it cannot be read: {0}")]
    Io(#[from] io::Error),
}

#[derive(Debug, Default)]
pub struct Verified {
    pub lines: u64,
    pub last: u64,
    /// The newest in the journal. Its signature is the caller's to check; the chain does the rest.
    pub checkpoint: Option<Checkpoint>,
    /// Whether the last line is unfinished, as after a crash or during a write.
    pub torn: bool,
}

/// Follows the chain from line `from` to the end, in constant memory.
pub fn verify(source: &impl Source, from: u64) -> Result<Verified, Flaw> {
    let mut verified = Verified::default();
    let mut last = Position::START;
    for segment in source.segments_from(from)? {
        if verified.torn {
            return Err(Flaw::Chain(last.seq + 1));
        }
        let mut lines = Lines::new(source.read(segment, 0)?);
        while let Some(text) = lines.whole()? {
            let broken = Flaw::Chain(last.seq.saturating_add(1));
            let Some(outline) = Outline::of(text) else { return Err(broken) };
            let Position { seq, .. } = outline.position;
            if seq < from && verified.lines == 0 {
                last = outline.position;
                continue;
            }
            if seq == from && verified.lines == 0 {
                // The line before may be in a segment that is damaged or has been archived.
                let opening = serde_json::from_slice(text).ok().and_then(|line: Line| line.segment);
                last = opening.map_or(last, |opening| Position {
                    seq: seq.saturating_sub(1),
                    chain: opening.previous,
                });
            }
            if !outline.follows(last) || seq < segment {
                return Err(broken);
            }
            if let b"segment" | b"checkpoint" | b"alarm" = outline.event {
                verified.take(serde_json::from_slice(text).map_err(|_| broken)?)?;
            }
            (last, verified.last) = (outline.position, seq);
            verified.lines += 1;
        }
        verified.torn = !lines.torn().is_empty();
    }
    if from > verified.last {
        return Err(Flaw::Beyond(from));
    }
    verified.checkpoint.take_if(|checkpoint| checkpoint.seq < from);
    match verified.checkpoint {
        Some(checkpoint) if !holds(source, checkpoint.position())? => {
            Err(Flaw::Checkpoint(checkpoint.seq))
        }
        _ => Ok(verified),
    }
}

impl Verified {
    fn take(&mut self, line: Line) -> Result<(), Flaw> {
        match line {
            Line { checkpoint: Some(checkpoint), .. } => self.checkpoint = Some(*checkpoint),
            Line { segment: Some(opening), .. } if opening.format > FORMAT => {
                return Err(Flaw::Newer(opening.format));
            }
            Line { cause: Some(cause), seq, .. } => return Err(Flaw::Alarm(seq, cause)),
            _ => {}
        }
        Ok(())
    }
}

/// Whether the journal has a line with this number and chain value. Reads one segment.
pub fn holds(source: &impl Source, position: Position) -> io::Result<bool> {
    if position == Position::START {
        return Ok(true);
    }
    let Some(&segment) = source.segments_from(position.seq)?.first() else { return Ok(false) };
    let mut lines = Lines::new(source.read(segment, 0)?);
    while let Some(text) = lines.whole()? {
        if Outline::of(text).is_some_and(|outline| outline.position == position) {
            return Ok(true);
        }
    }
    Ok(false)
}
