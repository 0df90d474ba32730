//! Tells what a template has in place of a value from a value.

/// Parts of words that ask for a value.
const PLEAS: [&str; 14] = [
    "change",
    "dummy",
    "enter",
    "example",
    "fill",
    "fixme",
    "here",
    "insert",
    "paste",
    "placeholder",
    "redacted",
    "replace",
    "todo",
    "your",
];
/// Words that say what belongs there, or that nothing is.
const LABELS: [&str; 12] = [
    "apikey",
    "false",
    "key",
    "na",
    "nil",
    "none",
    "null",
    "password",
    "secret",
    "tbd",
    "token",
    "undefined",
];

/// A real key has a stretch that nobody would type, and a placeholder is made of words.
pub fn for_secret(text: &str) -> bool {
    let text = text.trim().to_lowercase();
    let words = Vec::from_iter(words(&text));
    let is_from_aws_manual = text.ends_with("examplekey");
    let is_prose = words.contains(&"your") || words.iter().any(|word| !word.is_ascii());
    if words.is_empty() || is_prose || is_elided(&text) || is_from_aws_manual {
        return true;
    }
    let asks = |word: &&str| is_filler(word) || PLEAS.iter().any(|plea| word.contains(plea));
    let is_label = words.last().is_some_and(|last| LABELS.contains(last));
    let is_prefix = text.len() < 20 && text.ends_with(['-', '_']);
    !words.iter().any(|word| looks_random(word))
        && (words.iter().any(asks) || is_label || is_prefix)
}

/// For a host, an account or a name, which are made of words too.
pub fn for_blank(text: &str) -> bool {
    let text = text.to_lowercase();
    let asks = ["your", "yourcompany", "yourdomain", "yourorg", "yoursite", "changeme"];
    is_elided(&text) || words(&text).any(|word| asks.contains(&word) || word.contains("xxxx"))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

fn is_elided(text: &str) -> bool {
    let brackets = [('<', '>'), ('[', ']'), ('{', '}')];
    let is_bracketed = |(open, close)| text.contains(open) && text.contains(close);
    ["...", "…", "***"].iter().any(|gap| text.contains(gap))
        || brackets.into_iter().any(is_bracketed)
}

fn is_filler(word: &str) -> bool {
    word.contains("xxx") || word.len() > 3 && word.chars().all(|c| word.starts_with(c))
}

fn looks_random(word: &str) -> bool {
    let has_digit = word.contains(|c: char| c.is_ascii_digit());
    word.len() >= 6
        && has_digit
        && !word.contains("xxxxxx")
        && !word.chars().all(|c| word.starts_with(c))
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_URL_SAFE, Engine};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_random_key_is_no_placeholder(prefix in "(sk-proj-|sk_test_|ghp_|xoxb-1-|)", bytes: [u8; 30]) {
            for body in [BASE64_URL_SAFE.encode(bytes), hex::encode(&bytes[..16])] {
                let key = format!("{prefix}{body}");
                prop_assert!(!super::for_secret(&key), "{key}");
            }
        }
    }
}
