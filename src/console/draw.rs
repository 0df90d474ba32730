//! The screen. Foreign text is made inert, and comes last on its row, where it can displace nothing.

use super::actions::{Action, Proof};
use super::board::{Board, Prompt, Tab};
use super::rows::Rows;
use crate::card;
use crate::commands::sessions::{caller, grants};
use crate::output::{Style, roughly, spelled};
use jiff::Timestamp;
use protocol::caller::Claims;
use protocol::clock::Moment;
use protocol::messages::desk::{Kind, Session, Summary};
use protocol::text::{Inert, clip};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph};

pub fn all(frame: &mut Frame, board: &mut Board) {
    let warnings = warnings(board);
    let heights = [Length(1), Length(warnings.len() as u16), Fill(1), Length(2)];
    let [top, below_top, body, bottom] = Layout::vertical(heights).areas(frame.area());
    header(frame, top, board);
    frame.render_widget(Paragraph::new(warnings), below_top);
    // Marks may have been set by another hand, so the owner sees each card that a code would cover.
    let marked = board.prompt.as_ref().map(|prompt| prompt.action.cards()).unwrap_or_default();
    let on_screen = board.shown.as_ref().map(|shown| shown.card.summary.id);
    match board.tab {
        _ if marked.iter().any(|card| Some(card.id) != on_screen) => review(frame, body, &marked),
        Tab::Cards => cards(frame, body, board),
        Tab::Sessions => sessions(frame, body, &board.sessions),
        Tab::Activity => activity(frame, body, board),
    }
    footer(frame, bottom, board);
}

fn header(frame: &mut Frame, area: Rect, board: &Board) {
    let tab = |tab, name: String| if board.tab == tab { name.reversed() } else { name.into() };
    let tabs = [
        " Postern  ".bold(),
        tab(Tab::Cards, format!(" Cards {} ", board.cards.count())),
        tab(Tab::Sessions, format!(" Sessions {} ", board.sessions.count())),
        tab(Tab::Activity, " Activity ".into()),
    ];
    let state = match board.status.locks_at {
        Some(moment) => format!("locks in {} ", roughly(moment.since(Moment::now()))).green(),
        None => "locked ".yellow().bold(),
    };
    frame.render_widget(Line::from(state).right_aligned(), area);
    frame.render_widget(Line::from_iter(tabs), area);
}

fn warnings(board: &Board) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    if let Some(alarm) = &board.status.alarm {
        lines.push(
            " The journal failed verification. See `postern log verify`.".red().bold().into(),
        );
        lines.push(format!(" {}", Inert(alarm)).red().into());
    }
    if board.status.unlock_wanted {
        lines.push(" An agent is waiting for the vault. Press u to unlock it.".yellow().into());
    }
    lines
}

fn cards(frame: &mut Frame, area: Rect, board: &mut Board) {
    // It depends on the terminal alone, so that an arrival shifts nothing.
    let list = Length((area.height / 8).clamp(4, 9));
    let [list, rest] = Layout::vertical([list, Fill(1)]).areas(area);
    let list = section(frame, list, "Waiting", position(&board.cards));
    rows(frame, list, &board.cards, "No card is waiting. A new one rings the bell.", |card| {
        card_row(card, board.is_marked(card.id))
    });
    let Some(shown) = &mut board.shown else { return activity(frame, rest, board) };

    shown.fit(rest.width.saturating_sub(2).into(), rest.height.saturating_sub(1).into());
    let (all, below) = (shown.page.lines.len(), shown.lines_below());
    // Activity gets only what the card leaves.
    let spare = shown.height.checked_sub(all + 1).filter(|spare| *spare >= 3).unwrap_or(0);
    let [page, strip] = Layout::vertical([Fill(1), Length(spare as u16)]).areas(rest);
    let place = format!("lines {}-{} of {all}", shown.top + 1, all - below);
    let title = if board.cards.gone { "No longer waiting" } else { "Card" };
    let page = section(frame, page, title, place);
    let lines = paragraph(shown.page.lines.iter().skip(shown.top).take(shown.height));
    frame.render_widget(if board.cards.gone { lines.dim() } else { lines }, page);
    activity(frame, strip, board);
}

fn card_row(card: &Summary, marked: bool) -> Line<'static> {
    let age = roughly(Moment::now().since(card.raised));
    let (mark, kind) = (if marked { '*' } else { ' ' }, spelled(card.kind));
    let ours = format!("{mark} {age:>3}  {kind:<10} {:<12} {}  ", card.credential, card.session);
    Line::from_iter([ours.into(), styled(Style::Foreign, foreign(&card.action))])
}

fn review(frame: &mut Frame, area: Rect, cards: &[&Summary]) {
    let unseen = cards.len().saturating_sub(area.height.saturating_sub(1).into());
    let note = if unseen > 0 { format!("and {unseen} more") } else { String::new() };
    let area = section(frame, area, "Marked", note);
    let lines = Vec::from_iter(cards.iter().map(|card| card_row(card, true)));
    frame.render_widget(Paragraph::new(lines), area);
}

fn sessions(frame: &mut Frame, area: Rect, sessions: &Rows<Session>) {
    let [list, detail] = Layout::vertical([Fill(1), Length(8)]).areas(area);
    let list = section(frame, list, "Sessions", position(sessions));
    rows(frame, list, sessions, "No agent is connected.", |session| {
        let grants = grants(session).unwrap_or("no grant".into());
        let age = roughly(Moment::now().since(session.opened));
        let caller = caller(&session.who.verified);
        format!("{age:>7}  {}  {grants:<16} {}", session.id, Inert(caller)).into()
    });
    let Some(session) = sessions.selected() else { return };
    let mut page = card::Page::new(detail.width.saturating_sub(2).into());
    page.field("verified", caller(&session.who.verified));
    let Claims { client_name, directory, command, arguments, .. } = &session.who.claimed;
    for claim in [client_name, command, arguments, directory].into_iter().flatten() {
        page.quote(Style::Foreign, "claimed    ", claim);
    }
    let title = if sessions.gone { "Ended" } else { "Caller" };
    let detail = section(frame, detail, title, String::new());
    frame.render_widget(paragraph(page.lines.iter()), detail);
}

fn activity(frame: &mut Frame, area: Rect, board: &Board) {
    let area = section(frame, area, "Activity", String::new());
    let lines = board.activity.iter().take(area.height.into()).map(|entry| {
        let age = Timestamp::now().duration_since(entry.time).try_into().unwrap_or_default();
        let age = format!(" {:>7}  ", roughly(age)).dim();
        let what = styled(entry.style, format!("{:<18} ", entry.what));
        Line::from_iter([age, what, foreign(&entry.detail).into()])
    });
    frame.render_widget(Paragraph::new(Vec::from_iter(lines)), area);
}

fn footer(frame: &mut Frame, area: Rect, board: &Board) {
    let asked = board.prompt.as_ref().map(|prompt| {
        let (verb, _, object) = prompt.action.words();
        (Style::Title, format!("{verb} {object}?"))
    });
    let mut rule =
        Block::new().borders(Borders::TOP).border_style(ratatui::style::Style::new().dim());
    if let Some((style, text)) = board.notice.clone().or(asked) {
        rule = rule.title(styled(style, format!(" {text} ")).not_dim());
    }
    let row = rule.inner(area);
    frame.render_widget(rule, area);
    let below = board.card().and(board.shown.as_ref()).map_or(0, |shown| shown.lines_below());
    if below > 0 {
        let more = format!(" → {below} more {} ", if below == 1 { "line" } else { "lines" });
        frame.render_widget(Line::from(more.yellow().not_dim()).right_aligned(), area);
    }
    match &board.prompt {
        Some(prompt) => entry(frame, row, prompt),
        None if board.is_paused() => {
            let pause =
                " Paused until keys rest for 3 s. Not your Esc? Something else is typing here.";
            frame.render_widget(pause.yellow(), row);
        }
        None if board.mark_lost && board.tab == Tab::Cards => {
            frame.render_widget(" A marked card has ended. Esc unmarks all.".yellow(), row);
        }
        None => frame.render_widget(hints(&offered(board)), row),
    }
}

fn entry(frame: &mut Frame, area: Rect, Prompt { action, typed }: &Prompt) {
    let line = Line::from(match action.proof() {
        // Not even its length is shown.
        Proof::Code => " Code (Esc goes back): ".into(),
        Proof::Reason => {
            format!(" Reason, for the agent (Esc goes back): {}", Inert(typed.as_str()))
        }
        Proof::Enter if matches!(action, Action::Deny(_)) => {
            " Enter confirms. Tab adds a reason. Any other key goes back. ".into()
        }
        Proof::Enter => " Enter confirms. Any other key goes back. ".into(),
    });
    let width = line.width() as u16;
    let hidden = width.saturating_sub(area.width.saturating_sub(1));
    frame.render_widget(Paragraph::new(line).scroll((0, hidden)), area);
    frame.set_cursor_position((area.x + width - hidden, area.y));
}

/// The keys that do something now.
fn offered(board: &Board) -> Vec<(&'static str, &'static str)> {
    let (approve, deny, mark) = (("a", "approve"), ("d", "deny"), ("space", "mark"));
    let mut keys = match (board.tab, board.card().map(|card| card.summary.kind)) {
        (Tab::Cards, _) if !board.marked.is_empty() => {
            return vec![
                ("a", "approve marked"),
                ("d", "deny marked"),
                mark,
                ("esc", "unmark all"),
            ];
        }
        (_, Some(Kind::Grant)) => vec![approve, ("A", "keep"), deny, mark, ("r", "revoke")],
        (_, Some(Kind::Operation)) => vec![approve, deny, mark, ("r", "revoke")],
        (_, Some(Kind::Credential)) => vec![approve, deny, ("r", "revoke")],
        (_, Some(Kind::Settle)) => vec![("y", "it took effect"), ("n", "it did not")],
        (Tab::Cards, None) if board.cards.gone => vec![("↓", "move on")],
        (Tab::Sessions, _) if board.sessions.gone => vec![("↓", "move on")],
        (Tab::Sessions, _) if board.sessions.count() > 0 => vec![("↑↓", "select"), ("r", "revoke")],
        _ => Vec::new(),
    };
    let lock = if board.status.locks_at.is_some() { ("L", "lock") } else { ("u", "unlock") };
    keys.extend([("tab", "view"), lock, ("q", "quit")]);
    keys
}

fn hints(keys: &[(&'static str, &'static str)]) -> Line<'static> {
    keys.iter()
        .flat_map(|(key, does)| [format!(" {key}").bold(), format!(" {does} ").dim()])
        .collect()
}

/// Draws a titled rule, and gives the area under it.
fn section(frame: &mut Frame, area: Rect, title: &str, note: String) -> Rect {
    let mut block = Block::new().borders(Borders::TOP).title(format!("─ {title} "));
    if !note.is_empty() {
        block = block.title(Line::from(format!(" {note} ─")).right_aligned());
    }
    let inner = block.inner(area);
    frame.render_widget(block.border_style(ratatui::style::Style::new().dim()), area);
    inner
}

fn position<T>(rows: &Rows<T>) -> String {
    if rows.all.len() < 2 {
        String::new()
    } else {
        format!("↑↓ {} of {}", rows.at + 1, rows.all.len())
    }
}

fn rows<T>(
    frame: &mut Frame,
    area: Rect,
    rows: &Rows<T>,
    none: &str,
    row: impl Fn(&T) -> Line<'static>,
) {
    if rows.all.is_empty() {
        return frame.render_widget(format!(" {none}").dim(), area);
    }
    // The selection stays in the middle, whatever arrives below it.
    let first = rows.at.saturating_sub(usize::from(area.height / 2));
    for ((index, item), area) in rows.all.iter().enumerate().skip(first).zip(area.rows()) {
        let mut line = row(item);
        line.spans.insert(0, if index == rows.at { ">" } else { " " }.into());
        let line = match (index == rows.at, rows.gone) {
            (true, true) => line.dim().crossed_out(),
            (true, false) => line.bold(),
            (false, _) => line,
        };
        frame.render_widget(line, area);
    }
}

fn paragraph<'a>(lines: impl Iterator<Item = &'a card::Line>) -> Paragraph<'static> {
    let lines = lines.map(|line| Line::from(styled(line.style, format!(" {}", line.text))));
    Paragraph::new(Vec::from_iter(lines))
}

fn foreign(text: &str) -> String {
    Inert(clip(text, 400)).to_string()
}

fn styled(style: Style, text: String) -> Span<'static> {
    match style {
        Style::Plain => text.into(),
        Style::Title => text.bold(),
        Style::Caution => text.yellow(),
        Style::Foreign => text.cyan(),
        Style::Added => text.green(),
        Style::Removed => text.red(),
    }
}
