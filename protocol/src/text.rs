//! Foreign text, made safe to show.

use std::fmt::{self, Write};

/// Shows bytes on one line, with everything that is invisible, moves the cursor, changes the
/// direction or is not UTF-8 written as an escape.
pub struct Inert<T>(pub T);

impl<T: AsRef<[u8]>> fmt::Display for Inert<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for chunk in self.0.as_ref().utf8_chunks() {
            for c in chunk.valid().chars() {
                match c {
                    ' '..='~' => f.write_char(c)?,
                    // Hangul fillers count as letters, and draw nothing.
                    '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}' => {
                        write!(f, "{}", c.escape_unicode())?
                    }
                    _ => write!(f, "{}", c.escape_debug())?,
                }
            }
            write!(f, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

/// As [`Inert`], for bytes that are to be approved: no two sequences look alike. Every escape is
/// `\u{…}` or `\x…`, and a backslash that could pass for the start of one is itself escaped.
pub fn exact(bytes: &[u8]) -> String {
    let mut shown = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for (at, c) in chunk.valid().char_indices() {
            let after = &chunk.valid()[at + c.len_utf8()..];
            if c.is_control() || (c == '\\' && (after.starts_with("u{") || after.starts_with('x')))
            {
                shown.extend(c.escape_unicode());
            } else {
                shown.push(c);
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    Inert(shown).to_string()
}

/// At most `limit` bytes of `text`, and an ellipsis if there was more.
pub fn clip(text: &str, limit: usize) -> String {
    match text.get(..text.floor_char_boundary(limit)) {
        Some(start) if start.len() < text.len() => format!("{start}…"),
        _ => text.to_owned(),
    }
}

/// Foreign text as it may stand inside one of our messages.
pub fn quoted(text: &str) -> String {
    format!("`{}`", Inert(clip(text, 100)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_direction_and_invalid_bytes_become_escapes() {
        let shown = Inert("a\x1b[2J\r\n\u{202e}\u{9b}\u{200b}\u{3164}é\"日").to_string();
        assert_eq!(shown, r#"a\u{1b}[2J\r\n\u{202e}\u{9b}\u{200b}\u{3164}é"日"#);
        assert_eq!(Inert(b"\xff\x00").to_string(), r"\xff\0");
    }

    #[test]
    fn an_escape_and_its_look_alike_are_shown_differently() {
        assert_eq!(exact(b"\t\\t\xff"), r"\u{9}\t\xff");
        assert_eq!(exact(br"\u{9}\xff\n"), r"\u{5c}u{9}\u{5c}xff\n");
    }

    #[test]
    fn clipping_keeps_whole_characters() {
        assert_eq!(clip("aé", 2), "a…");
        assert_eq!(clip("aé", 3), "aé");
    }
}
