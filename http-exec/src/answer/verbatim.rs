//! The server's own bytes, for `postern run`, with their length and their coding.
//!
//! The head promises those, so it waits while the start of the body is searched. An echo there makes
//! the answer a scrubbed one. A later echo cannot be replaced within the promise: it cuts the answer
//! off, and the next answer from that place is scrubbed from the start.

use super::{REDACTED, Relay};
use crate::{Timer, body::Body, headers::Form, out::Out};
use bytes::Bytes;
use encoding_rs::Decoder;
use protocol::outcome::Ending;
use protocol::refusal::{Code, Refusal};
use protocol::scrub::{Scrubber, Secrets};
use protocol::{KIB, MIB, lock};
use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;

const HOLD: usize = 8 * MIB;
/// Of a body that is known to be longer than that, so that downloads take little memory.
const HOLD_OF_LONGER: usize = MIB;
const PATIENCE: Duration = Duration::from_secs(2);
/// Without a length, it may be a stream that someone is watching.
const PATIENCE_WITHOUT_LENGTH: Duration = Duration::from_millis(500);
/// Coded bytes leave this far behind the decoder, which gives nothing of a block until it is whole.
/// zstd's blocks are the largest, at 128 KiB.
const LAG: usize = 512 * KIB;
const REMEMBERED: usize = 256;

/// The places whose last answer was cut off for a late echo.
#[derive(Default)]
pub struct Echoing(Mutex<VecDeque<Place>>);

/// The hash of a URL, which may itself hold the secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place(u64);

/// Searches a body as it was sent, decoded, and as text.
struct Lookout {
    raw: Scrubber,
    decoded: Scrubber,
    text: Option<(Decoder, Scrubber)>,
    /// The server's bytes that may leave, and those that may not yet.
    cleared: Vec<Bytes>,
    waiting: VecDeque<Bytes>,
    waiting_length: usize,
    /// Of all that has come, as sent or decoded, whichever is more.
    read: usize,
    over: bool,
}

impl Echoing {
    pub(super) fn place(response: &reqwest::Response, streamed: bool) -> Place {
        let mut hasher = DefaultHasher::new();
        streamed.then(|| response.url()).hash(&mut hasher);
        Place(hasher.finish())
    }

    fn remember(&self, place: Place) {
        let mut places = lock(&self.0);
        places.truncate(REMEMBERED - 1);
        places.push_front(place);
    }

    fn holds(&self, place: Place) -> bool {
        lock(&self.0).contains(&place)
    }

    fn forget(&self, place: Place) {
        lock(&self.0).retain(|known| *known != place);
    }
}

/// Searches a whole answer, and keeps none of it.
pub async fn is_free_of_echoes(
    response: reqwest::Response,
    secrets: &Secrets,
    timer: &mut Timer,
) -> Result<bool, Refusal> {
    let mut lookout = Lookout::new(secrets, &Form::of(response.headers(), secrets));
    let mut body = Body::open(response, secrets, timer).await;
    while !lookout.over && !lookout.has_found() {
        let piece = body.next(timer).await;
        lookout.search(piece, &mut body);
        lookout.cleared.clear();
    }
    body.cut.map_or(Ok(!lookout.has_found()), Err)
}

impl Relay<'_> {
    pub(super) async fn verbatim(
        mut self,
        place: Place,
        timer: &mut Timer,
        out: &mut impl Out,
    ) -> Ending {
        let plain = !self.body.is_coded() && self.form.charset.is_none();
        if self.form.live {
            return self.scrubbed(timer, out).await;
        }
        let mut lookout = Lookout::new(self.secrets, &self.form);
        let held = self.search_start(&mut lookout, timer).await;
        let broken_error = self.body.cut.is_some() && !(200..300).contains(&self.status);
        if lookout.over && (lookout.has_found() || broken_error) {
            self.body.unread(held, lookout.into_raw());
            return Box::pin(self.whole(timer, out)).await;
        }
        // A slow stream in a coding would stall behind the decoder.
        let trickles = self.form.charset.is_none() && lookout.read < LAG;
        let promises_nothing = (plain || trickles) && self.form.length.is_none() && !lookout.over;
        let echoed = lookout.has_found() || (!lookout.over && self.filter.echoing.holds(place));
        if echoed || promises_nothing {
            self.body.unread(held, Vec::new());
            if echoed {
                self.note(REDACTED);
                self.filter.echoing.forget(place);
            }
            let (echoing, ending) = (self.filter.echoing, self.scrubbed(timer, out).await);
            if echoed && matches!(&ending, Ending::Answered(tail) if tail.redactions > 0) {
                echoing.remember(place);
            }
            return ending;
        }
        drop(held);
        self.pass_searched(lookout, place, timer, out).await;
        self.end()
    }

    /// Gives the decoded pieces that it read.
    async fn search_start(&mut self, lookout: &mut Lookout, timer: &mut Timer) -> Vec<Bytes> {
        let patience = if self.form.length.is_some() { PATIENCE } else { PATIENCE_WITHOUT_LENGTH };
        let mut tired = pin!(tokio::time::sleep(patience));
        let longer = self.form.length.is_some_and(|length| length > HOLD as u64);
        let hold = if longer { HOLD_OF_LONGER } else { HOLD };
        let mut held = Vec::new();
        while !lookout.over && lookout.read <= hold {
            tokio::select! {
                biased;
                piece = self.body.next(timer) => {
                    held.extend(piece.clone());
                    lookout.search(piece, &mut self.body);
                }
                () = &mut tired => break,
            }
        }
        held
    }

    async fn scrubbed(mut self, timer: &mut Timer, out: &mut impl Out) -> Ending {
        if self.form.charset.is_some() {
            return Box::pin(self.whole(timer, out)).await;
        }
        if self.body.is_coded() {
            self.note("The body is decoded, so that it can be scrubbed as it comes.");
        }
        self.head(None, out);
        self.flow(timer, out).await;
        self.end()
    }

    async fn pass_searched(
        &mut self,
        mut lookout: Lookout,
        place: Place,
        timer: &mut Timer,
        out: &mut impl Out,
    ) {
        let whole = lookout.over && self.body.cut.is_none();
        let counted = || lookout.cleared.iter().map(|bytes| bytes.len() as u64).sum();
        self.head_as_sent(whole.then(counted).or(self.form.length), out);
        loop {
            for bytes in std::mem::take(&mut lookout.cleared) {
                if !self.pass(bytes, out).await {
                    return;
                }
            }
            if lookout.over {
                return;
            }
            let piece = self.body.next(timer).await;
            lookout.search(piece, &mut self.body);
            if lookout.has_found() {
                self.filter.echoing.remember(place);
                self.tail.redactions += 1;
                self.body.cut = Some(Code::BadResponse.because(
                    "The body holds the secret far from its start, so it was cut off. Read it again \
                     to have it with [postern:redacted] in that place.",
                ));
                return;
            }
        }
    }
}

impl Lookout {
    fn new(secrets: &Secrets, form: &Form) -> Self {
        let scrubber = || secrets.scrubber();
        Self {
            raw: scrubber(),
            decoded: scrubber(),
            text: form.charset.map(|charset| (charset.new_decoder(), scrubber())),
            cleared: Vec::new(),
            waiting: VecDeque::new(),
            waiting_length: 0,
            read: 0,
            over: false,
        }
    }

    fn has_found(&self) -> bool {
        let in_text = self.text.as_ref().map_or(0, |(_, scrubber)| scrubber.redactions());
        self.raw.redactions() + self.decoded.redactions() + in_text > 0
    }

    /// `piece` is what `body` has just given.
    fn search(&mut self, piece: Option<Bytes>, body: &mut Body) {
        self.over = piece.is_none();
        let (piece, ended) = (piece.unwrap_or_default(), self.over && body.cut.is_none());
        let feed = |scrubber: &mut Scrubber, bytes| {
            if ended { scrubber.finish(bytes) } else { scrubber.push(bytes) }
        };
        if let Some((decoder, scrubber)) = &mut self.text {
            let mut text = String::with_capacity(
                decoder.max_utf8_buffer_length(piece.len()).unwrap_or_default(),
            );
            // With that much room it takes all.
            let _ = decoder.decode_to_string(&piece, &mut text, ended);
            feed(scrubber, text.into());
        }
        let decided = feed(&mut self.decoded, piece.clone());
        let sent = match body.take_raw() {
            Some(raw) => {
                raw.iter().for_each(|bytes| drop(self.raw.push(bytes.clone())));
                feed(&mut self.raw, Bytes::new());
                raw
            }
            None if self.text.is_some() => vec![piece.clone()],
            None => {
                self.read += piece.len();
                return self.cleared.push(decided);
            }
        };
        let length: usize = sent.iter().map(Bytes::len).sum();
        self.read += length.max(piece.len());
        self.waiting_length += length;
        self.waiting.extend(sent);
        // The decoder may not have begun on the newest chunk.
        let behind = LAG + self.waiting.back().map_or(0, Bytes::len);
        while let Some(oldest) = self
            .waiting
            .pop_front_if(|oldest| ended || self.waiting_length >= oldest.len() + behind)
        {
            self.waiting_length -= oldest.len();
            self.cleared.push(oldest);
        }
    }

    /// Of a coded body, all that has come.
    fn into_raw(self) -> Vec<Bytes> {
        self.cleared.into_iter().chain(self.waiting).collect()
    }
}
