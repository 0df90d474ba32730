//! Lines for a terminal or a dialog. All text is made inert and wrapped here, so that none of it can
//! reach the start of a line and pose as ours.

use crate::failure::Outcome;
use crate::output::{self, Style};
use protocol::text::{Inert, exact};
use std::io::{self, IsTerminal};

/// Past this, line ends are shown as escapes, so that a body of them does not take 50 times its size.
const MOST_LINES: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub style: Style,
    pub text: String,
}

pub struct Page {
    pub lines: Vec<Line>,
    width: usize,
    /// For a dialog, which has little room and no columns.
    pub brief: bool,
}

impl Page {
    pub fn new(width: usize) -> Self {
        Self { lines: Vec::new(), width, brief: false }
    }

    /// As wide as standard output.
    pub fn to_print() -> Self {
        Self::new(output::width())
    }

    pub fn print(&self) -> Outcome {
        let terminal = io::stdout().is_terminal();
        self.lines
            .iter()
            .try_for_each(|line| output::say(output::paint(line.style, &line.text, terminal)))
    }

    pub fn title(&mut self, text: impl AsRef<str>) {
        self.wrap(Style::Title, "", "  ", text.as_ref());
    }

    pub fn heading(&mut self, text: impl AsRef<str>) {
        self.wrap(Style::Plain, "", "", "");
        self.title(text);
    }

    pub fn plain(&mut self, text: impl AsRef<str>) {
        self.wrap(Style::Plain, "  ", "    ", text.as_ref());
    }

    /// A field that helps to trace a decision, not to make it. A brief page leaves it out.
    pub fn reference(&mut self, name: &str, value: impl AsRef<str>) {
        if !self.brief {
            self.field(name, value);
        }
    }

    pub fn field(&mut self, name: &str, value: impl AsRef<str>) {
        if self.brief {
            return self.wrap(Style::Plain, &format!("  {name}: "), "    ", value.as_ref());
        }
        self.wrap(Style::Plain, &format!("  {name:<10} "), &" ".repeat(13), value.as_ref());
    }

    pub fn caution(&mut self, text: impl AsRef<str>) {
        self.wrap(Style::Caution, "  ! ", "    ", text.as_ref());
    }

    /// Someone else's words, behind a gutter. A dotted gutter continues the line above.
    pub fn quote(&mut self, style: Style, mark: &str, line: impl AsRef<[u8]>) {
        if self.brief {
            return self.wrap(style, &format!("  {}│ ", mark.trim_end()), "  ┆ ", line);
        }
        self.wrap(style, &format!("  {mark}│ "), &format!("  {}┆ ", " ".repeat(mark.len())), line);
    }

    pub fn foreign(&mut self, text: impl AsRef<[u8]>) {
        let text = text.as_ref();
        let text = text.strip_suffix(b"\n").unwrap_or(text);
        for line in text.splitn(MOST_LINES, |byte| *byte == b'\n') {
            self.quote(Style::Foreign, "", exact(line));
        }
    }

    fn wrap(&mut self, style: Style, first: &str, later: &str, text: impl AsRef<[u8]>) {
        let text = Inert(text).to_string();
        let room = self.width.saturating_sub(first.chars().count().max(later.chars().count()));
        let (mut margin, mut rest) = (first, text.as_str());
        loop {
            let line;
            (line, rest) = rest.split_at(fitting(rest, room.max(2)));
            self.lines.push(Line { style, text: [margin, line].concat() });
            margin = later;
            if rest.is_empty() {
                return;
            }
        }
    }
}

/// How many bytes go on this line. Anything but ASCII may be two columns wide.
fn fitting(text: &str, room: usize) -> usize {
    let mut columns = 0;
    let overflow = text.char_indices().find(|(_, c)| {
        columns += if c.is_ascii() { 1 } else { 2 };
        columns > room
    });
    let Some((end, _)) = overflow else { return text.len() };
    text[..end].rfind(' ').filter(|space| *space > end / 2).map_or(end, |space| space + 1)
}
