//! Which runs of a value are an echo of it. Honest answers hold the public parts of a token and the
//! words of a password, and a false match alters a file or cuts a clone. So a run must be long, and
//! must hold enough that could have come from nowhere else.

use base64::prelude::{BASE64_STANDARD, Engine};
use std::ops::Range;
use zeroize::Zeroizing;

/// Longer than what services show of a key to tell it from others, and too long to occur by chance
/// even in hex.
const LONG: usize = 16;
/// A shorter value is found only whole.
const SHORTEST_VALUE: usize = 10;

/// What a character weighs. A run needs eight random ones, or three times as many in words.
const PUBLIC: u8 = 0;
const WORD: u8 = 1;
const RANDOM: u8 = 3;
const ENOUGH: u32 = 8 * RANDOM as u32;
const LONGEST_WORD: usize = 13;

/// Tokens whose start looks random, but is shared with an ID or with other tokens, and its length.
const SHARED_STARTS: [(&str, usize); 6] = [
    ("sk_live_5", 25),
    ("sk_test_5", 25),
    ("rk_live_5", 25),
    ("rk_test_5", 25),
    ("github_pat_", 21),
    ("ATATT3xFfGF0", 12),
];

pub(super) struct Runs {
    /// The weight of all that comes before each byte, and before the end.
    before: Zeroizing<Vec<u32>>,
    pub shortest: usize,
    /// A run of this length is nearly all of the value, whatever it weighs.
    nearly_all: usize,
}

impl Runs {
    pub fn of(value: &[u8]) -> Option<Self> {
        let length = Some(value.len()).filter(|length| *length >= SHORTEST_VALUE)?;
        let mut before = Zeroizing::new(vec![0; length + 1]);
        let (public, weights) = weigh_pair(value).unwrap_or_else(|| weigh(value));
        for (at, weight) in weights.iter().enumerate() {
            before[at + 1] = before[at] + u32::from(*weight);
        }
        let private = length - public;
        // Not where that would be one common word, or a row of zeros.
        let varied = value.windows(2).filter(|two| two[0] != two[1]).count() >= 8;
        let nearly_all = match private >= SHORTEST_VALUE && varied {
            true => (length - (private / 8).max(2)).max(12),
            false => usize::MAX,
        };
        Some(Self { before, shortest: (3 * length).div_ceil(4).min(LONG), nearly_all })
    }

    pub fn is_echo(&self, run: Range<usize>) -> bool {
        let weight = self.before[run.end] - self.before[run.start];
        run.len() >= self.shortest && (weight >= ENOUGH || run.len() >= self.nearly_all)
    }
}

/// How many bytes at the start are public, and the weight of each byte.
type Weights = (usize, Zeroizing<Vec<u8>>);

/// Of the base64 of `user:secret`, or of `secret:`.
fn weigh_pair(value: &[u8]) -> Option<Weights> {
    let pair = Zeroizing::new(BASE64_STANDARD.decode(value).ok()?);
    let text = str::from_utf8(&pair).ok().filter(|text| !text.contains(char::is_control))?;
    let (user, secret) = text.split_once(':')?;
    let start = if secret.is_empty() { 0 } else { user.len() + 1 };
    let (public, weights) = weigh(&pair[start..]);
    let weight = |at: usize| weights.get((3 * at / 4).checked_sub(start)?).copied();
    let weights = Vec::from_iter((0..value.len()).map(|at| weight(at).unwrap_or(PUBLIC)));
    Some((4 * (start + public) / 3, weights.into()))
}

fn weigh(value: &[u8]) -> Weights {
    let fields = || value.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric());
    let words = |fields: &mut dyn Iterator<Item = &[u8]>| {
        let words = fields.take_while(|field| is_words(field));
        words.map(|field| field.len() + 1).sum::<usize>().min(value.len())
    };
    let (lead, trail) = (words(&mut fields()), words(&mut fields().rev()));
    // Before a long random part, words and numbers are a label: `sk-ant-api03-`, `xoxb-TEAM-BOT-`.
    let label = if lead + LONG + trail <= value.len() { lead } else { 0 };
    let public = label.max(identifier(value));
    let weight = |at: usize| match value[..=at] {
        _ if at < public => PUBLIC,
        // As in `0000` and `abcd`.
        [.., a, b, c] if b.wrapping_sub(a) <= 1 && c.wrapping_sub(b) <= 1 => PUBLIC,
        _ if at < lead || at >= value.len() - trail => WORD,
        _ => RANDOM,
    };
    (public, Vec::from_iter((0..value.len()).map(weight)).into())
}

/// The length of a start that says whose token this is: a JWT's header and claims, the ID in
/// `ID.SECRET` or `ID:SECRET`, or one of [`SHARED_STARTS`].
fn identifier(value: &[u8]) -> usize {
    let shared = SHARED_STARTS.iter().find(|(start, _)| value.starts_with(start.as_bytes()));
    if let Some(&(_, length)) = shared.filter(|(_, length)| length + LONG <= value.len()) {
        return length;
    }
    let is_token = value.iter().all(|it| it.is_ascii_alphanumeric() || b"+/=-_.:".contains(it));
    let last = value.iter().rposition(|byte| b".:".contains(byte)).map_or(0, |at| at + 1);
    let is_jwt = value.starts_with(b"eyJ");
    if is_token && (is_jwt || last + 20 <= value.len()) { last } else { 0 }
}

/// Such as `api03`, `2024`, `STAGING` or `OurDatabase7`.
fn is_words(field: &[u8]) -> bool {
    let digits = field.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let letters = &field[..field.len() - digits];
    let all = |case: fn(&u8) -> bool| letters.len() <= LONGEST_WORD && letters.iter().all(case);
    let mut joined = letters.chunk_by(|_, next| next.is_ascii_lowercase());
    let is_word = |it: &[u8]| it[0].is_ascii_alphabetic() && (3..=LONGEST_WORD).contains(&it.len());
    digits <= LONG
        && (all(u8::is_ascii_lowercase) || all(u8::is_ascii_uppercase) || joined.all(is_word))
}
