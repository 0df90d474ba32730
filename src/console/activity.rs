//! The journal's last lines, as far as a person watching wants them.

use super::board::unless_refused;
use crate::client::Desk;
use crate::failure::Outcome;
use crate::output::{Style, word};
use front::journal::{Event, Line};
use jiff::Timestamp;
use protocol::messages::desk::{Answer, Ask};
use protocol::outcome::State;

pub struct Entry {
    pub time: Timestamp,
    pub style: Style,
    pub what: String,
    /// It holds the agent's words.
    pub detail: String,
}

/// Newest first.
pub fn recent(desk: &mut Desk) -> Outcome<Vec<Entry>> {
    let Some(Answer::Journal(text)) = unless_refused(desk.ask(&Ask::Recent))? else {
        return Ok(Vec::new());
    };
    let lines = text.rsplit(|byte| *byte == b'\n');
    Ok(lines.filter_map(|line| entry(serde_json::from_slice(line).ok()?)).collect())
}

fn entry(line: Line) -> Option<Entry> {
    let (style, what) = match (line.event, line.state) {
        (Event::Segment | Event::Checkpoint | Event::Requested | Event::Started, _) => return None,
        (Event::Ended, Some(state)) => {
            let style = if state == State::Completed { Style::Plain } else { Style::Caution };
            let answer = word(&line.status).or(line.exit_code.map(|code| format!("exit {code}")));
            (style, format!("{state} {}", answer.unwrap_or_default()))
        }
        (event @ (Event::Alarm | Event::ProofRefused), _) => (Style::Removed, event.to_string()),
        (event @ (Event::Granted | Event::Approved), _) => (Style::Added, event.to_string()),
        (event, _) => (Style::Plain, event.to_string()),
    };
    let subject = word(&line.capability).or(word(&line.credential));
    let detail = [word(&line.session), subject, line.action, line.cause].into_iter().flatten();
    let (what, detail) = (what.replace('_', " "), Vec::from_iter(detail).join("  "));
    Some(Entry { time: line.time, style, what, detail })
}
