//! `pending`, `approve`, `deny` and `settle`.

use super::add;
use super::sessions::caller;
use crate::card;
use crate::client::{Desk, vault};
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{self, Format, roughly, say, spelled};
use crate::passphrase::Passphrase;
use crate::{presets, prompt, provide};
use os::home::Home;
use protocol::clock::Moment;
use protocol::ids::{CardId, OperationId};
use protocol::keys::OwnerKeys;
use protocol::messages::desk::{Ask, Card, Decision, Kind, Refused, Subject, Summary, Verdict};
use protocol::text::clip;
use std::str::FromStr;

const SCREENFUL: usize = 50;

/// A card, by its own ID or by its operation's.
#[derive(Clone, Copy)]
enum Id {
    Card(CardId),
    Operation(OperationId),
}

impl FromStr for Id {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        (text.parse().map(Self::Card).or_else(|_| text.parse().map(Self::Operation))).map_err(
            |_| "expected a card's ID (c_…) or an operation's (op_…), as in `postern pending`",
        )
    }
}

impl Id {
    fn find(self, cards: &[Summary]) -> Result<&Summary, Refused> {
        let found = cards.iter().find(|card| match self {
            Self::Card(id) => card.id == id,
            Self::Operation(id) => card.operation == Some(id),
        });
        found.ok_or(Refused::NoCard)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern pending
  postern pending --whole c_1a2b3c4d
  postern pending --whole --json")]
pub struct PendingArgs {
    /// Show only these cards
    #[arg(value_name = "ID")]
    ids: Vec<Id>,
    /// Also show bodies, queries, commands and diffs, which takes the passphrase
    #[arg(long)]
    whole: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    passphrase: Passphrase,
}

pub fn pending(home: &Home, args: PendingArgs) -> Outcome {
    if !args.whole && args.passphrase.passphrase_file.is_some() {
        return Err(Exit::Usage.because("--passphrase-file is for --whole; add that"));
    }
    let mut desk = Desk::open(home)?;
    if args.whole {
        vault::unlocked(home)?;
        desk.decide(Decision::Reveal, &args.passphrase.keys(home)?)?;
    }
    let listed = if args.ids.is_empty() { desk.cards()? } else { find(&mut desk, &args.ids)? };
    let (mut shown, mut entries) = (Vec::new(), Vec::new());
    for summary in listed {
        let card = match desk.card(summary.id) {
            // It was answered or withdrawn a moment ago.
            Err(gone) if gone.exit == Exit::Failed && args.ids.is_empty() => continue,
            card => card?,
        };
        if args.format.json {
            entries.push(card::json(&card));
        } else {
            show(&card)?;
        }
        shown.push(card.summary);
    }
    match &shown[..] {
        _ if args.format.json => output::json(&entries),
        _ if !args.ids.is_empty() => Ok(()),
        [] => say("No card is waiting."),
        [Summary { id, kind: Kind::Settle, .. }] => {
            say(format!("Next: `postern settle {id} applied`, or `not-applied`."))
        }
        [Summary { id, .. }] => {
            say(format!("Next: `postern approve {id}`, or `postern deny {id}`."))
        }
        several => summarize(several),
    }
}

fn summarize(cards: &[Summary]) -> Outcome {
    let heads =
        ["CARD", "KIND", "CREDENTIAL", "AGE", "VERIFIED CALLER", "REQUEST"].map(String::from);
    output::table([heads].into_iter().chain(cards.iter().map(|card| {
        [
            card.id.to_string(),
            spelled(card.kind),
            card.credential.to_string(),
            roughly(Moment::now().since(card.raised)),
            caller(&card.who.verified),
            clip(&card.action, 60),
        ]
    })))?;
    say("\nNext: `postern approve CARD…`, `postern deny CARD` or `postern settle CARD`.")
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern approve c_1a2b3c4d
  postern approve --keep c_1a2b3c4d
  postern approve c_1a2b3c4d c_5e6f7a8b    one passphrase for both")]
pub struct ApproveArgs {
    /// Cards or operations, from `postern pending`
    #[arg(value_name = "ID", required = true)]
    ids: Vec<Id>,
    /// Let a grant outlast a screen lock or sleep
    #[arg(long)]
    keep: bool,
    /// For a requested credential: fill one of its preset's blanks
    #[arg(long, value_name = "BLANK=VALUE", value_parser = presets::setting)]
    set: Vec<(String, String)>,
    #[command(flatten)]
    secret: add::SecretFiles,
    #[command(flatten)]
    passphrase: Passphrase,
}

pub fn approve(home: &Home, args: ApproveArgs) -> Outcome {
    vault::unlocked(home)?;
    let mut desk = Desk::open(home)?;
    let named = find(&mut desk, &args.ids)?;
    if let Some(summary) = named.iter().find(|card| card.kind == Kind::Settle) {
        return Err(Failure::new(format!(
            "{0} is a write whose outcome is unknown; run `postern settle {0} applied`, or `not-applied`",
            summary.id
        )));
    }
    // Otherwise one service's secret would be sealed to another's origin as well.
    let requested = named.iter().filter(|card| card.kind == Kind::Credential).count();
    if requested != 1 && (args.secret.secret_file.is_some() || !args.set.is_empty()) {
        return Err(Exit::Usage.because(
            "--secret-file and --set are for one requested credential; approve its card alone",
        ));
    }
    let (cards, keys) = review(home, &mut desk, &named, &args.passphrase)?;
    for card in &cards {
        match &card.subject {
            Subject::Credential { preset } => {
                provide::at_terminal(home, &keys, preset, &args.set, &args.secret)?
            }
            _ => desk.approve(card, &keys, args.keep)?,
        }
        say(format!("Approved {}.", card::title(card)))?;
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct DenyArgs {
    /// A card or an operation, from `postern pending`
    id: Id,
    /// Tell the agent why
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub fn deny(home: &Home, args: DenyArgs) -> Outcome {
    let mut desk = Desk::open(home)?;
    let id = args.id.find(&desk.cards()?)?.id;
    desk.tell(&Ask::Deny(id, args.reason.map(|reason| clip(&reason, 4 * protocol::KIB))))?;
    say(format!("Denied {id}."))
}

#[derive(clap::Args)]
#[command(after_help = "Example:
  postern settle op_0123456789abcdef0123 not-applied")]
pub struct SettleArgs {
    /// The operation, or its card
    #[arg(value_name = "OPERATION_ID")]
    id: Id,
    /// What you found on the server
    #[arg(value_parser = ["applied", "not-applied"])]
    verdict: String,
    #[command(flatten)]
    passphrase: Passphrase,
}

pub fn settle(home: &Home, args: SettleArgs) -> Outcome {
    vault::unlocked(home)?;
    let mut desk = Desk::open(home)?;
    let waiting = desk.cards()?;
    let Ok(card @ &Summary { kind: Kind::Settle, operation: Some(operation), .. }) =
        args.id.find(&waiting)
    else {
        return Err(Refused::NotUnsettled.into());
    };
    let (_, keys) = review(home, &mut desk, std::slice::from_ref(card), &args.passphrase)?;
    let verdict = serde_json::from_value::<Verdict>(args.verdict.as_str().into())?;
    desk.decide(Decision::Settle(operation, verdict), &keys)?;
    say(format!("Settled {operation} as {}.", args.verdict))
}

fn find(desk: &mut Desk, ids: &[Id]) -> Outcome<Vec<Summary>> {
    let (waiting, mut found) = (desk.cards()?, Vec::<Summary>::new());
    for id in ids {
        let card = id.find(&waiting)?;
        if found.iter().all(|earlier| earlier.id != card.id) {
            found.push(card.clone());
        }
    }
    Ok(found)
}

fn show(card: &Card) -> Outcome {
    let mut page = card::page(card, output::width());
    let count = page.lines.len();
    if count > SCREENFUL {
        // Padding could push what matters out of the terminal's history.
        page.heading(card::title(card));
        page.caution(format!(
            "This card has {count} lines. Read them all, here or in `postern console`."
        ));
    }
    page.print()?;
    say("")
}

/// Gets the keys, and gives the whole cards as they were shown. A person sees all that is open before
/// the passphrase. If it then shows more, they must still say yes.
fn review(
    home: &Home,
    desk: &mut Desk,
    named: &[Summary],
    passphrase: &Passphrase,
) -> Outcome<(Vec<Card>, OwnerKeys)> {
    let fetch =
        |desk: &mut Desk| named.iter().map(|card| desk.card(card.id)).collect::<Outcome<Vec<_>>>();
    let by_person = passphrase.passphrase_file.is_none();
    let open = if by_person { fetch(desk)? } else { Vec::new() };
    open.iter().try_for_each(show)?;
    let keys = passphrase.keys(home)?;
    desk.decide(Decision::Reveal, &keys)?;
    let cards = fetch(desk)?;
    let lines = |card| card::page(card, output::width()).lines;
    let mut more = false;
    for (index, card) in cards.iter().enumerate() {
        if open.get(index).is_none_or(|seen| lines(seen) != lines(card)) {
            show(card)?;
            more = true;
        }
    }
    if by_person && more && !prompt::confirm("Go ahead?")? {
        return Err(Failure::new("nothing was decided; the card is still waiting"));
    }
    Ok((cards, keys))
}
