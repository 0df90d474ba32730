//! An answer that is read to its end before any of it leaves: to be filtered, or to be made text.

use super::Relay;
use crate::body::past;
use crate::{Timer, fields, out::Out, withhold};
use bytes::Bytes;
use protocol::outcome::{Ending, KEPT_LIMIT};
use protocol::refusal::{Code, Refusal};
use protocol::rules::{Effect, fields::Fields};
use protocol::{KIB, MARKER, MIB};

/// Of an error's body, in a result.
const ERROR_LIMIT: usize = 4 * KIB;
/// Of an error's body that is read, to find its listed fields.
const ERROR_READ_LIMIT: usize = MIB;

impl Relay<'_> {
    pub(super) async fn whole(mut self, timer: &mut Timer, out: &mut impl Out) -> Ending {
        let limit = match self.filter.fields {
            _ if self.is_success() || self.streamed => KEPT_LIMIT,
            Fields::Only { .. } => ERROR_READ_LIMIT,
            Fields::All => ERROR_LIMIT,
        };
        let decoded = self.body.collect(limit, timer).await;
        let redactions = self.tail.redactions;
        let (bytes, converted) = match self.filtered(&decoded) {
            Ok(filtered) => filtered,
            // A stream's reader would take an empty body for the real one.
            Err(why)
                if self.streamed && self.is_success() && self.filter.effect == Effect::Read =>
            {
                return Ending::Unanswered(why, self.tail);
            }
            Err(why) => {
                self.note(&why.message);
                (Bytes::new(), false)
            }
        };
        if self.streamed {
            let untouched = self.tail.redactions == redactions && self.tail.note.is_none();
            if untouched && let Some(raw) = self.as_sent(decoded) {
                self.head_as_sent(Some(raw.len() as u64), out);
                self.pass(raw, out).await;
                return self.end();
            }
            if let Some(cut) = self.body.cut.clone() {
                self.note(&cut.message);
            }
            if self.form.coding.is_some() || converted {
                self.note("The body is decoded.");
            }
        }
        if converted {
            self.declare_utf_8();
        }
        // The start of an error's body counts as all of it, or the client would lose the status.
        let complete = self.body.cut.is_none() || !self.is_success();
        self.head((self.streamed && complete).then_some(bytes.len() as u64), out);
        self.pass(bytes, out).await;
        self.end()
    }

    fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The bytes that came, if all did, and if no part of them that decoding skips holds an echo.
    fn as_sent(&mut self, decoded: Bytes) -> Option<Bytes> {
        if self.body.cut.is_some() {
            return None;
        }
        let Some(raw) = self.body.take_raw() else { return Some(decoded) };
        let (raw, echoes) = self.scrub(raw.concat().into());
        (echoes == 0).then_some(raw)
    }

    /// What may leave, and whether it was converted to UTF-8. Fails with why it is withheld.
    fn filtered(&mut self, decoded: &Bytes) -> Result<(Bytes, bool), Refusal> {
        let (bytes, echoes, converted) = self.readable(decoded)?;
        self.revision.whole(&bytes);
        let (mut bytes, withheld) = withhold::replace(bytes, self.filter.withhold);
        let mut redactions = echoes + withheld;
        if let Fields::Only { tree, of_error, .. } = self.filter.fields
            && !bytes.is_empty()
        {
            if let Some(cut) = &self.body.cut {
                return Err(cut
                    .code
                    .because(format!("{cut} It is withheld, because `fields` needs all of it.")));
            }
            let selection = if self.is_success() { tree } else { of_error };
            let (kept, _) = self.scrub(fields::project(&bytes, selection)?.into());
            // What was left out does not count.
            redactions = redactions.min(memchr::memmem::find_iter(&kept, MARKER).count() as u64);
            if self.streamed && kept != decoded {
                self.note("The body is cut down to this capability's `fields`.");
            }
            bytes = kept;
        }
        if !self.is_success()
            && !self.streamed
            && (self.body.cut.is_some() || bytes.len() > ERROR_LIMIT)
        {
            self.body.cut.get_or_insert_with(|| past(ERROR_LIMIT));
            bytes.truncate(ERROR_LIMIT);
            // Half a character would turn the whole text into base64.
            if let Err(error) = str::from_utf8(&bytes)
                && error.error_len().is_none()
            {
                bytes.truncate(error.valid_up_to());
            }
        }
        self.tail.redactions += redactions;
        Ok((bytes, converted))
    }

    /// Scrubs the bytes as they came and as text in their charset. The text leaves if it is well
    /// formed, else the bytes, but neither if the other showed an echo that it would hide.
    /// Also gives the number of echoes, and whether it is the text.
    fn readable(&self, decoded: &Bytes) -> Result<(Bytes, u64, bool), Refusal> {
        let (bytes, in_bytes) = self.scrub(decoded.clone());
        let Some(charset) = self.form.charset else { return Ok((bytes, in_bytes, false)) };
        let (text, _, malformed) = charset.decode(decoded);
        let (text, in_text) = self.scrub(text.into_owned().into());
        if !malformed && in_text >= in_bytes {
            return Ok((text, in_text, true));
        }
        if in_bytes >= in_text {
            return Ok((bytes, in_bytes, false));
        }
        Err(Code::BadResponse
            .because("The body is withheld: it echoes the secret in malformed text."))
    }

    fn declare_utf_8(&mut self) {
        for (_, value) in self.headers.iter_mut().filter(|(name, _)| name == "content-type") {
            *value = format!("{}; charset=utf-8", value.split(';').next().unwrap_or_default());
        }
    }

    fn scrub(&self, bytes: Bytes) -> (Bytes, u64) {
        let mut scrubber = self.secrets.scrubber();
        let bytes =
            if self.body.cut.is_some() { scrubber.push(bytes) } else { scrubber.finish(bytes) };
        (bytes, scrubber.redactions())
    }
}
