//! `postern console`: cards, sessions and activity, live in a terminal.
//!
//! An agent with a shell may be able to type here, and to read the screen. So no key alone gives
//! authority: that takes a code that is never shown.

mod actions;
mod activity;
mod board;
mod code;
mod draw;
mod keys;
mod rows;

use crate::client::{Desk, vault};
use crate::failure::{Exit, Outcome};
use crate::output::Style;
use crate::passphrase::Passphrase;
use crate::prompt;
use board::Board;
use code::Code;
use os::home::Home;
use protocol::keys::OwnerKeys;
use protocol::messages::desk::Decision;
use protocol::secret::Secret;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

struct Console<'a> {
    home: &'a Home,
    desk: Desk,
    keys: OwnerKeys,
    code: Code,
    terminal: DefaultTerminal,
    board: Board,
    open: bool,
}

/// What the console sleeps for.
enum Wake {
    Changed,
    /// No more is read from the terminal until the sender is dropped, so that a prompt can have it.
    Input(Event, SyncSender<()>),
}

pub fn run(home: &Home, passphrase: Passphrase) -> Outcome {
    let mut desk = Desk::open(home)?;
    if !prompt::at_terminal() || !io::stdout().is_terminal() {
        return Err(Exit::Usage
            .because("the console needs a terminal; use `postern pending` and `postern approve`"));
    }
    let keys = unlock(home, &passphrase)?;
    let code = Code::choose()?;
    desk.decide(Decision::Attend, &keys)?;
    let board = Board::new(desk.status()?);
    let terminal = ratatui::try_init()?;
    let ended = Console { home, desk, keys, code, terminal, board, open: true }.serve();
    ratatui::restore();
    ended
}

/// Gives keys that sign, but cannot open the vault again: after a lock, that takes the passphrase.
fn unlock(home: &Home, passphrase: &Passphrase) -> Outcome<OwnerKeys> {
    let keys = passphrase.keys(home)?;
    vault::unlock(home, &keys)?;
    Ok(OwnerKeys { opening: Secret::new(&[]), ..keys })
}

impl Console<'_> {
    fn serve(mut self) -> Outcome {
        let (wake, wakes) = mpsc::sync_channel(0);
        let (watcher, changes) = (Desk::open(self.home)?, wake.clone());
        thread::spawn(move || watch(watcher, &changes).map_err(|lost| changes.send(Err(lost))));
        thread::spawn(move || listen(&wake).map_err(|lost| wake.send(Err(lost))));
        let mut changed = Instant::now();
        while self.open {
            self.board.fetch_selected(&mut self.desk)?;
            self.terminal.draw(|frame| draw::all(frame, &mut self.board))?;
            // Ages count in seconds for a minute, and then in minutes.
            let tick = if changed.elapsed().as_secs() <= 60 { 1 } else { 60 };
            match wakes.recv_timeout(Duration::from_secs(tick)).ok().transpose()? {
                Some(Wake::Changed) => self.refresh()?,
                Some(Wake::Input(Event::Key(key), _turn)) => self.press(key)?,
                _ => continue,
            }
            changed = Instant::now();
        }
        Ok(())
    }

    fn refresh(&mut self) -> Outcome {
        if self.board.refresh(&mut self.desk)? {
            self.board.notice = None;
            self.terminal.backend_mut().write_all(b"\x07")?;
        }
        Ok(())
    }

    /// Leaves the full screen for a while, for the questions that other commands ask too.
    fn outside<T>(&mut self, ask: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        ratatui::try_restore()?;
        self.terminal.show_cursor()?;
        let answer = ask(self);
        self.terminal = ratatui::try_init()?;
        answer
    }

    fn tell(&mut self, style: Style, text: impl ToString) {
        self.board.notice = Some((style, text.to_string()));
    }
}

fn watch(mut desk: Desk, wake: &SyncSender<Outcome<Wake>>) -> Outcome {
    desk.watch(u64::MAX)?;
    loop {
        desk.changed()?;
        if wake.send(Ok(Wake::Changed)).is_err() {
            return Ok(());
        }
    }
}

fn listen(wake: &SyncSender<Outcome<Wake>>) -> Outcome {
    loop {
        let (turn, over) = mpsc::sync_channel(0);
        if wake.send(Ok(Wake::Input(event::read()?, turn))).is_err() {
            return Ok(());
        }
        over.recv().ok();
    }
}
