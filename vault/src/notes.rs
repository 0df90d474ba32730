//! The last checkpoint of the journal. Its file has two slots, written in turn, so a torn write
//! spares the one before. A slot is whole if its signature is good.

use protocol::ids::{Digest, PublicKey, Signature};
use protocol::keys::{Checkpoint, Position, Signer, Statement};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const NAME: &str = "checkpoint";
/// Each in a disk block of its own.
const OFFSETS: [u64; 2] = [0, 4096];
const SLOT: usize = 8 + 32 + 32 + 64 + 64;

/// Signed for the slot alone. Otherwise any checkpoint in the journal could be put back as the last.
struct Last(Position);

impl Statement for Last {
    const DOMAIN: &'static str = "postern last checkpoint 1";
    fn digest(&self) -> Digest {
        self.0.digest()
    }
}

struct Sealing;

impl Statement for Sealing {
    const DOMAIN: &'static str = "postern sealing key 1";
    fn digest(&self) -> Digest {
        Digest::ZERO
    }
}

pub struct Notes {
    directory: PathBuf,
    pub signer: Signer,
    /// With the offset of its slot.
    last: Option<(u64, Checkpoint)>,
}

/// The last checkpoint, by whatever key. Whoever knows the journal key should compare it.
pub fn remembered(directory: &Path) -> io::Result<Option<Checkpoint>> {
    Ok(slots(directory)?.into_iter().map(|(_, found)| found).max_by_key(|found| found.seq))
}

impl Notes {
    /// A file that cannot be read remembers nothing, and the front raises the alarm for that.
    pub fn load(directory: &Path, signer: Signer) -> Self {
        let slots = slots(directory).unwrap_or_default().into_iter();
        let last = slots
            .filter(|(_, found)| found.key == signer.public())
            .max_by_key(|(_, found)| found.seq);
        Self { directory: directory.into(), signer, last }
    }

    /// Forgets what an earlier vault noted here.
    pub fn anew(directory: &Path, signer: Signer) -> io::Result<Self> {
        open(directory, true)?;
        Ok(Self { directory: directory.into(), signer, last: None })
    }

    pub fn last(&self) -> Option<Checkpoint> {
        self.last.map(|(_, last)| last)
    }

    /// Ed25519 signs the same statement the same way each time, and this signature is shown to nobody.
    pub fn sealing_key(&self) -> Digest {
        Digest::of(&[&self.signer.sign(&Sealing).0])
    }

    /// Signs a position and has it on disk. The journal never goes back, or forks.
    pub fn note(&mut self, position: Position) -> io::Result<Checkpoint> {
        match self.last() {
            Some(last) if last.position() == position => return Ok(last),
            Some(last) if position.seq <= last.seq => return Err(ErrorKind::InvalidInput.into()),
            _ => {}
        }
        let checkpoint @ Checkpoint { seq, chain, key, signature } =
            Checkpoint::sign(position, &self.signer);
        let last = self.signer.sign(&Last(position));
        let slot = [&seq.to_be_bytes()[..], &chain.0, &key.0, &signature.0, &last.0].concat();
        let offset =
            OFFSETS[usize::from(self.last.is_some_and(|(offset, _)| offset == OFFSETS[0]))];
        let file = open(&self.directory, false)?;
        if self.last.is_none() {
            // Takes both blocks now, so that a full disk cannot stop a later note.
            file.write_all_at(&[0; OFFSETS[1] as usize + SLOT], 0)?;
            File::open(&self.directory)?.sync_all()?;
        }
        file.write_all_at(&slot, offset)?;
        file.sync_data()?;
        self.last = Some((offset, checkpoint));
        Ok(checkpoint)
    }
}

fn open(directory: &Path, emptied: bool) -> io::Result<File> {
    let path = directory.join(NAME);
    File::options().write(true).create(true).truncate(emptied).mode(0o600).open(path)
}

fn slots(directory: &Path) -> io::Result<Vec<(u64, Checkpoint)>> {
    let mut bytes = Vec::new();
    match File::open(directory.join(NAME)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        file => file?.take(2 * OFFSETS[1]).read_to_end(&mut bytes)?,
    };
    let slot = |offset| Some((offset, decode(bytes.get(offset as usize..)?)?));
    Ok(OFFSETS.into_iter().filter_map(slot).collect())
}

fn decode(slot: &[u8]) -> Option<Checkpoint> {
    let (seq, rest) = slot.split_first_chunk()?;
    let (chain, rest) = rest.split_first_chunk()?;
    let (key, rest) = rest.split_first_chunk()?;
    let (seq, chain, key) = (u64::from_be_bytes(*seq), Digest(*chain), PublicKey(*key));
    let (signature, rest) = rest.split_first_chunk()?;
    let checkpoint = Checkpoint { seq, chain, key, signature: Signature(*signature) };
    let is_last = key.signed(&Last(checkpoint.position()), &Signature(*rest.first_chunk()?));
    (is_last && checkpoint.is_by(&key)).then_some(checkpoint)
}
