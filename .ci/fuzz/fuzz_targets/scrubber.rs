//! Clean text passes as it is, and a naive search finds no echo in the output: of a short secret,
//! for which chunks change nothing, or of a long run of a token.
#![no_main]

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use protocol::{MARKER, scrub::Secrets};

const TOKEN: &[u8] = b"Xq7L/2Zr9Tk4+b8Nm3Hd6Fs1Jp5Gc0Yt";

/// Undoes decimal entities of ASCII.
fn from_html(mut text: &[u8]) -> Vec<u8> {
    let entity = |text: &[u8]| {
        let end = text.iter().take(8).position(|byte| *byte == b';')?;
        let digits =
            text[..end].strip_prefix(b"&#").filter(|it| it.iter().all(u8::is_ascii_digit))?;
        Some((str::from_utf8(digits).ok()?.parse().ok().filter(u8::is_ascii)?, end + 1))
    };
    let mut plain = Vec::new();
    while let Some(&first) = text.first() {
        let (byte, length) = entity(text).unwrap_or((first, 1));
        plain.push(byte);
        text = &text[length..];
    }
    plain
}

fn naive(secret: &[u8], text: &[u8]) -> bool {
    let holds = |text: &[u8], form: &[u8]| text.windows(form.len()).any(|window| window == form);
    let unescaped = [b"\"", text, b"\""].concat();
    let readings = [
        text.to_vec(),
        percent_encoding::percent_decode(text).collect(),
        serde_json::from_slice::<String>(&unescaped).unwrap_or_default().into_bytes(),
        from_html(text),
    ];
    readings.iter().any(|text| {
        let in_base64 = |shift: usize| {
            let encoded = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..shift], secret].concat());
            holds(text, &encoded.as_bytes()[[0, 2, 3][shift]..(shift + secret.len()) * 4 / 3])
        };
        holds(text, secret)
            || holds(&text.to_ascii_lowercase(), hex::encode(secret).as_bytes())
            || (0..3).any(in_base64)
    })
}

/// The output and its count of markers, once no run of this length is seen to be left in it.
fn scrubbed(secret: &[u8], run: usize, text: &[u8], size: usize) -> (Vec<u8>, u64) {
    let (mut scrubber, mut out) = (Secrets::new([secret]).scrubber(), Vec::new());
    for chunk in text.chunks(size) {
        out.extend(scrubber.push(chunk.to_vec().into()));
    }
    out.extend(scrubber.finish(Default::default()));
    assert!(scrubber.redactions() > 0 || out == text);
    for (index, kept) in out.split(|byte| *byte == b'[').enumerate() {
        let kept = &kept[if index == 0 { 0 } else { MARKER.len() - 1 }..];
        assert!(!secret.windows(run).any(|run| naive(run, kept)));
    }
    (out, scrubber.redactions())
}

/// Each high byte becomes the token's next character in some spelling, so that runs are within reach.
fn with_runs(text: &[u8], first: u8) -> Vec<u8> {
    let mut token = TOKEN.iter().cycle().skip(first.into());
    let spell = |&byte: &u8| match (byte, (byte >= 0x80).then(|| token.next()).flatten()) {
        (_, None) => vec![byte],
        (0x80..0x90, Some(next)) => format!("&#{next};").into_bytes(),
        (0x90..0xa0, Some(next)) => format!("%{next:02x}").into_bytes(),
        (0xa0..0xb0, Some(next)) => format!("\\u{next:04x}").into_bytes(),
        (_, Some(next)) => vec![*next],
    };
    text.iter().flat_map(spell).collect()
}

libfuzzer_sys::fuzz_target!(|input: ([u8; 3], u8, &[u8])| {
    let (secret, size, text) = input;
    // Bytes that are not UTF-8 and the marker's own have no place in what follows.
    if !secret.is_ascii() || text.contains(&b'[') || secret.contains(&b'[') {
        return;
    }
    let size = usize::from(size) + 1;
    assert_eq!(scrubbed(&secret, 3, text, usize::MAX), scrubbed(&secret, 3, text, size));
    scrubbed(TOKEN, 16, &with_runs(text, secret[0]), size);
});
