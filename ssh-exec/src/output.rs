//! The way out for all that a server says: scrubbed, then hashed, then sent to the front.

use aws_lc_rs::hmac;
use bytes::Bytes;
use protocol::executor::{Full, Sink};
use protocol::ids::Digest;
use protocol::messages::job::Snapshot;
use protocol::outcome::{Head, Revision, Stream, Tail};
use protocol::scrub::{Scrubber, Secrets};

pub struct Output<'a> {
    /// It goes with the first chunk, so that the front wakes once for both.
    head: Option<Head>,
    sink: Option<&'a mut Sink>,
    scrubbers: Option<[Scrubber; 2]>,
    /// Of scrubbed bytes: a hash of the real ones would let an agent test guesses at a password.
    hash: Option<hmac::Context>,
    /// Without a sink: standard output, until it is past [`Snapshot::LIMIT`].
    pub kept: Vec<u8>,
    full: bool,
}

impl<'a> Output<'a> {
    pub fn new(secrets: Option<&Secrets>, to: Option<(Head, &'a mut Sink)>) -> Self {
        let (head, sink) = to.unzip();
        let scrubbers = secrets.map(|secrets| [secrets.scrubber(), secrets.scrubber()]);
        Self { head, sink, scrubbers, hash: None, kept: Vec::new(), full: false }
    }

    /// The tail will have the keyed hash of standard output as its revision.
    pub fn hashed(self, key: &hmac::Key) -> Self {
        Self { hash: Some(hmac::Context::with_key(key)), ..self }
    }

    pub fn has_begun(&self) -> bool {
        self.head.is_none()
    }

    pub async fn push(&mut self, stream: Stream, bytes: Bytes) -> Result<(), Full> {
        if !self.full {
            let bytes = match &mut self.scrubbers {
                Some(scrubbers) => scrubbers[stream as usize].push(bytes),
                None => bytes,
            };
            self.send(stream, bytes).await;
        }
        if self.full { Err(Full) } else { Ok(()) }
    }

    /// For output that came to its proper end.
    pub async fn finish(&mut self) -> Tail {
        self.finish_with(Some(0)).await
    }

    /// The exit code is part of the revision. Without one there is no revision.
    pub async fn finish_with(&mut self, code: Option<u32>) -> Tail {
        for stream in [Stream::Stdout, Stream::Stderr] {
            if let (Some(scrubbers), false) = (&mut self.scrubbers, self.full) {
                let rest = scrubbers[stream as usize].finish(Bytes::new());
                self.send(stream, rest).await;
            }
        }
        let hash = self.hash.take().filter(|_| !self.full);
        let revision = hash.zip(code).and_then(|(mut hash, code)| {
            hash.update(&code.to_be_bytes());
            Some(Revision::Hash(Digest(hash.sign().as_ref().try_into().ok()?)))
        });
        Tail { truncated: self.full, revision, ..self.cut() }
    }

    /// What the scrubbers still hold could be the start of a secret, so it stays here.
    pub fn cut(&mut self) -> Tail {
        self.begin();
        let redactions = self.scrubbers.iter().flatten().map(Scrubber::redactions).sum();
        let note = self.full.then(|| "The output is past 64 MiB, and the rest was dropped.".into());
        Tail { redactions, truncated: true, note, ..Tail::default() }
    }

    fn begin(&mut self) {
        if let (Some(head), Some(sink)) = (self.head.take(), &self.sink) {
            sink.head(head);
        }
    }

    async fn send(&mut self, stream: Stream, bytes: Bytes) {
        self.begin();
        if let (Some(hash), Stream::Stdout) = (&mut self.hash, stream) {
            hash.update(&bytes);
        }
        match &mut self.sink {
            Some(sink) => self.full = sink.chunk(stream, bytes).await.is_err(),
            None if stream == Stream::Stdout && self.kept.len() <= Snapshot::LIMIT => {
                self.kept.extend_from_slice(&bytes);
            }
            None => {}
        }
    }
}
