//! `postern dialog`, which the supervisor runs when something waits and no console is open.
//! A button alone approves nothing. Only the one that the supervisor started is given whole cards.

mod screen;
pub mod touch_id;

use crate::card;
use crate::client::{Desk, vault};
use crate::commands::add;
use crate::failure::Outcome;
use crate::output::listed;
use crate::passphrase;
use crate::presets::Preset;
use os::dialog::{Question, fits};
use os::home::Home;
use protocol::ids::CardId;
use protocol::keys::OwnerKeys;
use protocol::messages::desk::{Ask, Card, Decision, Subject};
use protocol::messages::owner::{Put, Supply};
use protocol::rules::{Credential, Effect};
use protocol::secret::Secret;
use screen::{Matter, Screen};

const OUTLINE_ONLY: &str = "The broker did not open this dialog, so it cannot show the card.";

/// Asks about each matter once, oldest first, and returns when none waits.
pub fn run(home: &Home) -> Outcome {
    os::process::hide()?;
    let mut screen = Screen::open(home)?;
    while let Some(matter) = screen.next()? {
        let asked = match matter {
            Matter::Unlock => unlock(home, &mut screen),
            Matter::Card(id) => answer(home, &mut screen, id),
        };
        // A card may go at any moment, and that is no failure.
        if asked.is_err() && screen.still_waits()? {
            return asked;
        }
    }
    Ok(())
}

fn unlock(home: &Home, screen: &mut Screen) -> Outcome {
    let text =
        "An agent is waiting for Postern, which is locked.\n\nUnlocking grants it nothing yet.";
    let question = Question { text, field: None, complaint: None, yes: "Unlock", no: "Not now" };
    with_keys(home, screen, question, "unlock its vault", |keys| vault::unlock(home, keys))
        .map(drop)
}

fn answer(home: &Home, screen: &mut Screen, id: CardId) -> Outcome {
    let card = Desk::open(home)?.card(id)?;
    let text = card::brief(&card);
    let question =
        Question { text: &text, field: None, complaint: None, yes: "Approve", no: "Deny" };
    let purpose = format!("approve {}", card::title(&card));
    let answered = match &card.subject {
        Subject::Settle { .. } => return refer(screen, &card, "You must find out what happened."),
        Subject::Outline(_) => return refer(screen, &card, OUTLINE_ONLY),
        _ if !card.whole => return refer(screen, &card, OUTLINE_ONLY),
        _ if !fits(&text) => return refer(screen, &card, "It is too long to show whole here."),
        Subject::Grant { .. } | Subject::Operation { .. } => {
            let approve = |keys: &_| Desk::open(home)?.approve(&card, keys, false);
            with_keys(home, screen, question, &purpose, approve)?
        }
        Subject::Credential { preset } => {
            let preset = Preset::find(preset.as_str())?;
            if preset.blanks.values().any(|blank| blank.default.is_none()) {
                return refer(screen, &card, "Its preset has blanks for you to fill.");
            }
            let rules = preset.credential(&[])?;
            let terms = terms(&preset, &rules);
            if !fits(&terms) {
                return refer(screen, &card, "Its rules are too long to show here.");
            }
            // Proves the passphrase before the secret is typed.
            let prove = |keys: &_| Desk::open(home)?.decide(Decision::Reveal, keys);
            match with_keys(home, screen, question, &purpose, prove)? {
                Some(keys) => provide(home, screen, &terms, &rules, &keys)?.map(|()| keys),
                None => None,
            }
        }
    };
    match answered {
        Some(_) => Ok(()),
        None => Desk::open(home)?.tell(&Ask::Deny(id, None)),
    }
}

/// Where the secret will go, and every capability that is sealed with it.
fn terms(preset: &Preset, rules: &Credential) -> String {
    let with = |effect| {
        let all = rules.capabilities.iter().filter(|one| one.effect == effect);
        let names = listed(all.map(|one| &one.name));
        if names.is_empty() { "none".into() } else { names }
    };
    format!(
        "{} for {name}.\n\nIt will be used only for {}, under the rules that `postern presets {name}` prints.\n\nReads: {}\nWrites: {}",
        preset.secret,
        card::destinations(rules),
        with(Effect::Read),
        with(Effect::Write),
        name = rules.name,
    )
}

/// Takes the secret of a requested credential. `None` is the owner's no.
fn provide(
    home: &Home,
    screen: &mut Screen,
    text: &str,
    rules: &Credential,
    keys: &OwnerKeys,
) -> Outcome<Option<()>> {
    let field = Some("Secret:");
    let question = Question { text, field, complaint: None, yes: "Add", no: "Deny" };
    screen.insist(question, |typed| {
        let secret = Secret::new(typed);
        add::check(rules, "secret", &secret)?;
        let put = Put {
            rules: rules.clone(),
            supply: Supply::given(secret),
            further: Default::default(),
            replace: false,
        };
        add::seal(home, keys, vec![put])
    })
}

/// Asks for the passphrase until `act` accepts its keys. `None` is the owner's no.
fn with_keys(
    home: &Home,
    screen: &mut Screen,
    question: Question,
    purpose: &str,
    act: impl Fn(&OwnerKeys) -> Outcome,
) -> Outcome<Option<OwnerKeys>> {
    let by_touch = touch_id::is_enabled(home);
    let field = if by_touch { "Passphrase, or nothing for Touch ID:" } else { "Passphrase:" };
    screen.insist(Question { field: Some(field), ..question }, |typed| {
        let keys = match typed {
            [] if by_touch => touch_id::keys(home, purpose)?,
            _ => passphrase::keys(typed, vault::state(home)?.salt)?,
        };
        act(&keys).map(|()| keys)
    })
}

/// Says that a card waits for the console. Nothing here can approve it.
fn refer(screen: &mut Screen, card: &Card, why: &str) -> Outcome {
    let text =
        format!("{}\n\n{why}\nAnswer it in a terminal, with `postern console`.", card::title(card));
    let question = Question { text: &text, field: None, complaint: None, yes: "OK", no: "Close" };
    screen.ask(&question).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_terms_of_a_requested_credential_name_each_capability_under_its_effect() {
        let preset = Preset::find("github").unwrap();
        let rules = preset.credential(&[]).unwrap();
        let terms = terms(&preset, &rules);
        for one in &rules.capabilities {
            let head = if one.effect == Effect::Write { "Writes: " } else { "Reads: " };
            let line = terms.lines().find_map(|line| line.strip_prefix(head)).unwrap();
            assert!(line.split(", ").any(|name| name == one.name.as_str()), "{terms}");
        }
    }
}
