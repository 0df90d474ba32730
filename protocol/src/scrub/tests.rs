use super::*;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

const SECRET: &str = "sk/Live+9 \"é😀\\%41?>~zQ7";

fn scrub(secrets: &[&[u8]], text: &[u8], chunk: usize) -> Vec<u8> {
    let mut scrubber = Secrets::new(secrets.iter().copied()).scrubber();
    let mut out = Vec::new();
    text.chunks(chunk).for_each(|part| out.extend(scrubber.push(Bytes::copy_from_slice(part))));
    out.extend(scrubber.finish(Bytes::new()));
    out
}

fn scrubbed(text: &str) -> String {
    let [whole, bytewise] =
        [usize::MAX, 1].map(|n| scrub(&[SECRET.as_bytes()], text.as_bytes(), n));
    assert_eq!(whole, bytewise);
    String::from_utf8(whole).unwrap()
}

fn json(text: &str) -> String {
    let quoted = serde_json::to_string(text).unwrap();
    quoted[1..quoted.len() - 1].into()
}

fn form(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// Spells each character that is no letter or digit.
fn html(text: &str, entity: impl Fn(u32) -> String) -> String {
    let spell = |c: char| if c.is_ascii_alphanumeric() { c.into() } else { entity(c.into()) };
    text.chars().map(spell).collect()
}

fn decimal(text: &str) -> String {
    html(text, |code| format!("&#{code};"))
}

// P2
#[test]
fn html_entities_become_one_marker_also_twice_and_among_other_escapes() {
    let named = "sk&sol;Live&plus;9 &quot;&eacute;😀&bsol;&percnt;41&quest;&gt;~zQ7";
    let all = |text: &str| String::from_iter(text.chars().map(|c| format!("&#{};", u32::from(c))));
    let forms = [
        named.into(),
        decimal(SECRET),
        html(SECRET, |code| format!("&#x{code:X};")),
        html(SECRET, |code| format!("&#X{code:08x};")),
        html(SECRET, |code| format!("&#{code:07};")),
        named.replace("&sol;", "&#47"),
        named.replace('&', "&amp;"),
        decimal(SECRET).replace('&', "&amp;amp;"),
        decimal(&decimal(SECRET)),
        all(&all(SECRET)),
        json(&named.replace('&', "&amp;")).replace('&', "\\u0026"),
        form(&decimal(SECRET)),
        decimal(&form(SECRET)),
        decimal(&json(SECRET).replace('/', "\\/")),
        json(SECRET).replace('"', "&quot;"),
        form(&json(&decimal(SECRET).replace('&', "\\u0026"))),
        decimal(&BASE64_STANDARD.encode(SECRET)),
    ];
    for form in forms {
        assert_eq!(scrubbed(&format!("<{form}>")), format!("<{MARKER}>"), "{form}");
    }
    let honest = "&amp; &#; &#x; &#99999999999; &#xd800; &nothing; AT&T &";
    assert_eq!(scrubbed(honest), honest);
}

const RANDOM: &str = "Xq7Lw2Zr9Tk4Vb8Nm3Hd6Fs1Jp5Gc0YtRe2Ua7Oi4Kx9";

fn once(secret: &str, text: &str) -> String {
    Secrets::new([secret.as_bytes()]).text(text, &mut 0)
}

// P2
#[test]
fn every_long_run_becomes_one_marker_and_no_shorter_one() {
    for (length, long) in [(44, 16), (20, 15), (12, 9), (10, 8), (9, 9)] {
        let secrets = Secrets::new([&RANDOM.as_bytes()[..length]]);
        for (start, end) in
            (0..length).flat_map(|start| (start..=length).map(move |end| (start, end)))
        {
            let run = &RANDOM[start..end];
            let wide = Vec::from_iter(run.chars().map(String::from)).join("\0");
            for form in [run.into(), wide, hex::encode_upper(run)] {
                let wanted = if run.len() >= long { MARKER } else { &form };
                assert_eq!(secrets.text(&format!("<{form}>"), &mut 0), format!("<{wanted}>"));
            }
        }
    }
}

/// Made-up secrets in the shapes of real ones: the part that honest answers hold, and the rest.
fn shapes() -> Vec<(String, String)> {
    let url = |text| BASE64_URL_SAFE_NO_PAD.encode(text);
    let claims = format!(r#"{{"sub":"4Tz8Qw1Er5Yu9Io3","scope":"{}"}}"#, "read:items ".repeat(150));
    let jwt = format!("{}.{}.", url(r#"{"alg":"HS256","typ":"JWT"}"#), url(&claims));
    let sid = "AC3f9a1c7e5b2d8f4a6c0e9b1d7f3a5c82";
    let tokens = [
        "sk-ant-api03-R2D".into(),
        "github_pat_11AQ7ZK3I0".into(),
        "xoxb-2048163264128-4096819216384-".into(),
        "sk_live_51Hq8ZtKw3Rv7YpLm".into(),
        "SG.n4Vq8Lz2Rt6Yw1Kp9Xc3Bd.".into(),
        "7204815163:".into(),
        format!("{sid}:"),
        jwt,
    ];
    let mut all = Vec::from_iter(tokens.map(|public: String| (public, RANDOM.into())));
    for user in [sid, "a.long.name.of.someone@example.com"] {
        let pair = BASE64_STANDARD.encode(format!("{user}:{RANDOM}"));
        let (public, rest) = pair.split_at(BASE64_STANDARD.encode(format!("{user}:")).len());
        all.push((public.into(), rest.into()));
    }
    let passwords = [
        ("correct horse battery", " staple"),
        ("acme-production-db", "-Winter2024!"),
        ("ProductionDatabase", "Password2024"),
        ("abcdefghijklmnopqrstuvwxyz", "135790"),
        ("0000000000000000000000000000000000000000", "k7Qz9Xw2Lp"),
    ];
    all.extend(passwords.map(|(words, rest)| (words.into(), rest.into())));
    all
}

#[test]
fn the_public_part_of_a_token_and_the_words_of_a_password_pass_in_every_encoding() {
    for (public, rest) in shapes() {
        let forms = [hex::encode(&public), BASE64_STANDARD.encode(&public), decimal(&public)];
        let honest = format!("<{public}> {public}...igAA <{}>", forms.join("> <"));
        assert_eq!(once(&(public + &rest), &honest), honest);
    }
    for (secret, honest) in [("password12", "password"), ("00000000000000000001", &"0".repeat(40))]
    {
        assert_eq!(once(secret, honest), honest);
    }
}

// P2
#[test]
fn a_secret_of_any_shape_is_found_without_its_last_or_first_two_characters() {
    for (public, rest) in shapes() {
        let secret = public + &rest;
        for run in [&secret[..secret.len() - 2], &secret[2..]] {
            assert_eq!(once(&secret, &format!("<{run}>")), format!("<{MARKER}>"));
        }
        if rest.len() > 24 {
            assert_eq!(once(&secret, &rest[2..18]), MARKER, "{secret}");
        }
    }
}

#[test]
fn a_word_a_line_and_an_event_are_not_delayed_by_the_runs_that_they_could_begin() {
    let mut scrubber = Secrets::new([RANDOM.as_bytes()]).scrubber();
    let event = format!("data: {}\n\n", &BASE64_STANDARD.encode(RANDOM)[8..20]);
    for chunk in ["tick", " 4Vb", " ready\n", "a &amp; b", &event] {
        assert_eq!(scrubber.push(Bytes::copy_from_slice(chunk.as_bytes())), chunk);
    }
    assert_eq!(scrubber.push(RANDOM[9..15].into()), "");
    assert_eq!(scrubber.push(RANDOM[15..30].into()), "");
    assert_eq!(scrubber.push(".".into()), format!("{MARKER}."));
}

#[test]
fn an_echo_is_found_across_the_blocks_of_a_long_text() {
    for before in (1 << 16) - 20..(1 << 16) + 2 {
        let before = ".".repeat(before);
        for run in [RANDOM[5..21].into(), RANDOM[5..21].replace('V', "&#86;")] {
            assert!(once(RANDOM, &format!("{before}{run}{}", ".".repeat(40))).contains(MARKER));
        }
    }
}

// P2
#[test]
fn every_common_encoding_becomes_one_marker() {
    let base64 = BASE64_STANDARD.encode(SECRET);
    let forms = [
        SECRET.into(),
        json(SECRET),
        json(SECRET).replace('/', "\\/"),
        json(&json(SECRET).replace('/', "\\/")),
        SECRET.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect(),
        SECRET.bytes().map(|byte| format!("\\u{byte:04x}")).collect(),
        SECRET.bytes().map(|byte| format!("%{byte:02x}")).collect(),
        form(SECRET),
        form(&form(SECRET)),
        hex::encode(SECRET),
        hex::encode_upper(SECRET),
        BASE64_URL_SAFE_NO_PAD.encode(SECRET),
        form(&base64),
        format!("{}\r\n{}\\n{}", &base64[..3], &base64[3..9], &base64[9..]),
        format!("{}\n{}", &base64[..1], &base64[1..]),
        base64,
    ];
    for form in forms {
        assert_eq!(scrubbed(&format!("<{form}>")), format!("<{MARKER}>"), "{form}");
        assert_eq!(scrubbed(&form), MARKER, "{form}");
    }
}

// P2
#[test]
fn base64_at_any_alignment_keeps_no_whole_byte_of_the_secret() {
    for (before, after) in (0..4).flat_map(|before| (0..4).map(move |after| (before, after))) {
        let text = format!("{}{SECRET}{}", "x".repeat(before), "y".repeat(after));
        let out = scrubbed(&BASE64_STANDARD.encode(text));
        let (left, right) = out.trim_end_matches('=').split_once(MARKER).unwrap();
        assert!(6 * left.len() <= 8 * before + 4 && 6 * right.len() <= 8 * after + 8, "{out}");
    }
}

#[test]
fn overlapping_matches_leave_nothing_between_them() {
    for chunk in [1, 3, 99] {
        let out = scrub(&[b"abcab", b"b-xyz"], b"<abcabcab-xyz>abcababcab", chunk);
        assert_eq!(out, format!("<{MARKER}>{MARKER}{MARKER}").as_bytes());
    }
}

#[test]
fn only_what_could_begin_a_match_is_held_back() {
    let mut scrubber = Secrets::new([SECRET.as_bytes()]).scrubber();
    let event = Bytes::from("data: 100% \\ s\n\n");
    let passed = scrubber.push(event.clone());
    assert_eq!((passed.as_ptr(), passed.len()), (event.as_ptr(), event.len()));
    assert_eq!(scrubber.push("key sk/Li".into()), "key ");
    assert_eq!(scrubber.push("on!".into()), "sk/Lion!");
}

#[test]
fn a_secret_of_escape_characters_does_not_make_the_search_explode() {
    let secret = [b'\\'; 40];
    assert_eq!(scrub(&[&secret], &[b'\\'; 400], 400), MARKER.as_bytes());
}

/// Tries every character of every needle at every place of the whole text.
fn naive(secret: &[u8], text: &[u8]) -> Vec<u8> {
    let (needles, mut threads) = (Vec::from_iter(Needle::all(secret)), Threads::default());
    let (mut out, mut covered) = (Vec::new(), 0);
    for start in 0..text.len() {
        for (number, needle) in needles.iter().enumerate() {
            let places = (0..needle.required().len()).filter(|at| needle.may_begin(*at));
            places.for_each(|at| threads.begin(start, search::Place { needle: number, at }));
        }
        threads.advance(&needles, Text { bytes: text, offset: 0, last: true }, usize::MAX);
        let end = threads.echoes.remove(&start);
        match end {
            _ if start < covered => {}
            None => out.push(text[start]),
            Some(_) => out.extend(MARKER.bytes()),
        }
        covered = covered.max(end.unwrap_or(0));
    }
    out
}

fn spelled(bytes: &[u8], ways: &[u8]) -> Vec<u8> {
    let spell = |(byte, way): (&u8, &u8)| match way {
        0 => format!("%{byte:02X}").into_bytes(),
        1 => format!("\\u{byte:04x}").into_bytes(),
        2 => format!("&#{byte};").into_bytes(),
        3 => format!("\\u0026amp;#x{byte:03x}%3B").into_bytes(),
        _ => vec![*byte],
    };
    bytes.iter().zip(ways.iter().cycle()).flat_map(spell).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default()
    })]

    // P2
    #[test]
    fn chunks_and_the_fast_search_change_nothing(
        secret in vec(select(&b"ab%\\&+ 6/\n"[..]), 1..7),
        parts in vec((0..5, 0..12usize, vec(0..10u8, 1..5), vec(select(&b"ab%\\&#;u0256\r\n="[..]), 0..5)), 0..8),
        chunk in 1..40usize,
    ) {
        let mut text = Vec::new();
        for (encoding, cut, ways, noise) in parts {
            let mut form = match encoding {
                0 => hex::encode_upper(&secret).into_bytes(),
                1 => BASE64_STANDARD.encode([&noise[..], &secret].concat()).into_bytes(),
                _ => secret.clone(),
            };
            form.truncate(cut);
            text.extend(spelled(&form, &ways).into_iter().chain(noise));
        }
        let out = scrub(&[&secret], &text, chunk);
        prop_assert_eq!(&out, &naive(&secret, &text));
        let kept = String::from_utf8(out).unwrap().replace(MARKER, "\0");
        prop_assert!(!kept.contains(str::from_utf8(&secret).unwrap()));
    }

    // P2
    #[test]
    fn any_mix_of_spellings_is_found(secret in vec(any::<u8>(), 8..40), ways in vec(0..7u8, 1..9), chunk in 1..40usize) {
        for form in [secret.clone(), hex::encode(&secret).into(), BASE64_STANDARD.encode(&secret).into()] {
            let out = scrub(&[&secret], &[b"<", &spelled(&form, &ways)[..], b">"].concat(), chunk);
            prop_assert_eq!(out, format!("<{MARKER}>").into_bytes());
        }
    }

    // P2
    #[test]
    fn a_run_is_found_in_any_spelling_and_chunks_leave_five_characters_at_most(
        start in 0..28usize, more in 0..16usize, encoding in 0..5, wrap in 1..30usize,
        ways in vec(0..16u8, 1..20), before in 0..12usize, chunk in 1..40usize,
    ) {
        let run = &RANDOM[start..RANDOM.len().min(start + 16 + more)];
        let mut form = match encoding {
            0 => hex::encode(run),
            1 => BASE64_URL_SAFE_NO_PAD.encode(run),
            _ => run.into(),
        };
        if encoding < 2 && wrap < form.len() - 1 {
            form.insert_str(wrap, if wrap % 2 == 0 { "\r\n" } else { "\n" });
        }
        let text = [&[b'.'; 12][..before], &spelled(form.as_bytes(), &ways), &[b'.'; 20]].concat();
        let whole = scrub(&[RANDOM.as_bytes()], &text, usize::MAX);
        // One case in ten, since it is slow.
        if chunk % 10 == 0 {
            prop_assert_eq!(&whole, &naive(RANDOM.as_bytes(), &text));
        }
        for (out, most) in [(whole, 0), (scrub(&[RANDOM.as_bytes()], &text, chunk), 5)] {
            let out = String::from_utf8(out).unwrap();
            let (left, right) = out.split_once(MARKER).unwrap();
            // A line break is no character.
            let most = if encoding < 2 && wrap <= most { most + 2 } else { most };
            prop_assert!(left.len() <= before + spelled(&form.as_bytes()[..most], &ways).len());
            prop_assert!(encoding == 1 || right == ".".repeat(20), "{}", out);
        }
    }
}
