//! Standard output: text, tables and JSON.

use crate::failure::{Exit, Failure, Outcome};
use protocol::text::Inert;
use ratatui::crossterm::{style::Stylize, terminal};
use serde::Serialize;
use serde_json::{Value, json};
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// What a line means. Its text says the same without colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Plain,
    Title,
    Caution,
    /// Someone else's words.
    Foreign,
    Added,
    Removed,
}

/// Prints a line. When the reader has gone, the command ends without a word.
pub fn say(line: impl Display) -> Outcome {
    writeln!(io::stdout(), "{line}").map_err(unwritable)
}

/// Prints a line to standard error. There is nowhere left to report a failure of that.
pub fn remark(line: impl Display) {
    writeln!(io::stderr(), "{line}").ok();
}

pub fn unwritable(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Exit::Failed.silently(),
        _ => Failure::new(format!("cannot write to standard output: {error}")),
    }
}

pub fn paint(style: Style, text: &str, terminal: bool) -> String {
    if !terminal || std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        return text.into();
    }
    match style {
        Style::Plain => text.stylize(),
        Style::Title => text.bold(),
        Style::Caution => text.dark_yellow(),
        Style::Foreign => text.dark_cyan(),
        Style::Added => text.dark_green(),
        Style::Removed => text.dark_red(),
    }
    .to_string()
}

/// The terminal's width. Elsewhere lines are left whole.
pub fn width() -> usize {
    let columns = || terminal::size().ok().map(|(columns, _)| columns).filter(|count| *count > 0);
    if io::stdout().is_terminal() { columns().unwrap_or(80).into() } else { usize::MAX }
}

pub fn json(value: &impl Serialize) -> Outcome {
    say(inert_json(&serde_json::to_string(value)?))
}

/// Leaves out the members that are null.
pub fn present(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// Compact JSON, in which whatever [`Inert`] would escape is a `\u` escape.
pub fn inert_json(json: &str) -> String {
    let mut line = String::with_capacity(json.len());
    for c in json.chars() {
        if hides(c) {
            line.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            line.push(c);
        }
    }
    line
}

/// Whether a terminal would act on this character, or draw nothing for it.
pub fn hides(c: char) -> bool {
    !matches!(c, ' '..='~') && Inert(c.encode_utf8(&mut [0; 4])).to_string().starts_with('\\')
}

/// Aligned columns of inert text.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Outcome {
    let rows = Vec::from_iter(rows.into_iter().map(|row| row.map(|cell| Inert(cell).to_string())));
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count().min(64)).max().unwrap_or(0) + 2
    });
    rows.iter().try_for_each(|row| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| format!("{:width$}", format!("{cell}  ")));
        say(String::from_iter(cells).trim_end())
    })
}

/// Such as `a, b, c`.
pub fn listed(items: impl IntoIterator<Item: Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

pub fn word(value: &Option<impl Display>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

/// An enum's variant, as JSON spells it.
pub fn spelled(variant: impl Serialize) -> String {
    json!(variant).as_str().unwrap_or_default().into()
}

/// Such as `40s`, `5m` or `11h 59m`.
pub fn roughly(span: Duration) -> String {
    let minutes = (span.as_secs() + 30) / 60;
    match (minutes / 60, minutes % 60) {
        _ if span.as_secs() < 60 => format!("{}s", span.as_secs()),
        (0, minutes) => format!("{minutes}m"),
        (hours, 0) => format!("{hours}h"),
        (hours, minutes) => format!("{hours}h {minutes}m"),
    }
}
