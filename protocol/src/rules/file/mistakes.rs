//! What the TOML reader found wrong, in words for the file's author. None repeats a value.

use crate::messages::owner::CURLY_QUOTES;
use toml::{Table, de::Error};

pub fn offset(error: &Error) -> usize {
    error.span().map_or(0, |span| span.start)
}

pub fn line_at(source: &str, offset: usize) -> usize {
    1 + source.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

pub fn explain(source: &str, error: &Error) -> String {
    let (message, number) = (without_value(error.message()), line_at(source, offset(error)));
    let source = source.strip_prefix('\u{feff}').unwrap_or(source);
    let mut lines = Vec::from_iter(source.split('\n'));
    let Some(&line) = lines.get(number - 1) else { return message };
    let Some(mistake) = syntax_mistake(source) else {
        return match line.chars().find(|c| is_invisible(*c)) {
            Some(character) => format!("{message}; {}", advice(character)),
            None => message,
        };
    };
    if ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence)) {
        return "this line is a Markdown code fence; delete it, and the one at the other end"
            .into();
    }
    // In a string or a comment such a character does no harm, so see whether it is the cause.
    let retyped = String::from_iter(line.chars().filter_map(retype));
    lines.splice(number - 1..number, [retyped.as_str()]);
    match line.chars().find(|c| retype(*c) != Some(*c)) {
        Some(character) if syntax_mistake(&lines.join("\n")) != Some(mistake) => advice(character),
        _ => message,
    }
}

fn syntax_mistake(source: &str) -> Option<(usize, String)> {
    let error = source.parse::<Table>().err()?;
    Some((line_at(source, offset(&error)), error.message().into()))
}

fn is_invisible(c: char) -> bool {
    let has_no_width = matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}');
    has_no_width || c.is_whitespace() && !c.is_ascii()
}

/// What was meant by it.
fn retype(c: char) -> Option<char> {
    match c {
        '‘' | '’' => Some('\''),
        _ if CURLY_QUOTES.contains(&c) => Some('"'),
        _ if is_invisible(c) => c.is_whitespace().then_some(' '),
        _ => Some(c),
    }
}

fn advice(character: char) -> String {
    let code = u32::from(character);
    match character {
        '\u{a0}' | '\u{202f}' => {
            format!("this line has a no-break space (U+{code:04X}); type a plain space")
        }
        _ if is_invisible(character) => {
            format!("this line has an invisible character (U+{code:04X}); type the line again")
        }
        _ => format!("this line has a curly quote ({character}); type straight quotes (\")"),
    }
}

/// serde repeats a value that it did not expect, and that could be a secret typed in the wrong place.
fn without_value(message: &str) -> String {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, "no other"));
    let wordlike = |key: &str| {
        key.len() <= 20
            && key.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-".contains(&byte))
    };
    if let Some(key) = found.strip_prefix("unknown field `") {
        return match key.split('`').next().filter(|key| wordlike(key)) {
            Some(key) => format!("unknown key `{key}`, expected {expected}"),
            None => format!("unknown key, expected {expected}"),
        };
    }
    let repeats = ["invalid type", "invalid value", "invalid length", "unknown variant"];
    if repeats.iter().any(|start| found.starts_with(start)) {
        format!("expected {}", in_plain_words(expected))
    } else {
        message.into()
    }
}

/// serde names what it expected as Rust does.
fn in_plain_words(expected: &str) -> &str {
    match expected {
        "u16" => "a whole number from 0 to 65535",
        "u32" | "u64" | "usize" => "a whole number, 0 or more",
        "a nonzero u32" => "a whole number from 1 to 4294967295",
        "i64" => "a whole number",
        "a boolean" => "true or false",
        "a sequence" => "a list in [ ]",
        "a map" => "a table",
        "variant identifier" => "a word in quotes",
        _ if expected.contains("tagged enum ") => "a table such as { kind = \"…\" }",
        _ if expected.starts_with("struct ") => "a table",
        _ => expected,
    }
}
