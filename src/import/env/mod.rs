//! `postern import env`: one credential for each secret that a preset knows, in one signed change.

mod key;
mod placeholder;

use super::dotenv::{self, Dotenv, Variable};
use crate::card::{self, Page};
use crate::client::vault;
use crate::commands::add;
use crate::failure::{Failure, Outcome};
use crate::files;
use crate::output::{listed, say};
use crate::passphrase::Passphrase;
use crate::presets::Preset;
use key::{Flaw, Key};
use os::home::Home;
use protocol::ids::CredentialName;
use protocol::messages::owner::{CURLY_QUOTES, Put};
use protocol::text::{Inert, clip};
use std::{collections::BTreeSet, fmt, path::PathBuf};

const LONGEST_LIST: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern import env .env
  postern import env .env --only github,openai

What cannot be stored is named, and the rest is stored. The file is not changed.")]
pub struct Args {
    /// A file of NAME=VALUE lines
    file: PathBuf,
    /// Import for these presets only
    #[arg(long, value_name = "PRESET,…", value_delimiter = ',')]
    only: Vec<String>,
    #[command(flatten)]
    passphrase: Passphrase,
}

pub fn run(home: &Home, args: Args) -> Outcome {
    let taken = Vec::from_iter(vault::list(home)?.into_iter().map(|(name, _)| name));
    let presets = match &args.only[..] {
        [] => Preset::all()?,
        only => only.iter().map(|name| Preset::find(name)).collect::<Result<_, _>>()?,
    };
    os::process::hide()?;
    let (text, path) = (files::text(&args.file)?, args.file.display());
    let file = dotenv::parse(&text);
    let Plan { puts, page, originals, remaining } = plan(&presets, &file, &taken);
    page.print()?;
    if puts.is_empty() {
        return Err(Failure::new(format!(
            "{path} has no variable to import; `postern presets NAME` names those of each preset"
        )));
    }
    let names = listed(puts.iter().map(|put| &put.rules.name));
    add::seal(home, &args.passphrase.keys(home)?, puts)?;

    let lines = listed(originals);
    say(format!("\nAdded {names}. `postern show NAME` prints the rules."))?;
    say(format!("{} still holds these in plain text: {lines}.", Inert(path.to_string())))?;
    say("Delete those lines, and rotate any key that an agent may have read.")?;
    if !remaining.is_empty() {
        let lines = clip(&listed(remaining), LONGEST_LIST);
        say(format!("It also still holds these keys, which were not imported: {lines}."))?;
    }
    Ok(())
}

/// A name, and the line that gives it a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place<'a> {
    line: usize,
    name: &'a str,
}

impl<'a> Place<'a> {
    fn of(variable: &Variable<'a>) -> Self {
        Self { line: variable.line, name: variable.name }
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} (line {})", self.name, self.line)
    }
}

struct Plan<'a> {
    puts: Vec<Put>,
    /// Their description, for the owner.
    page: Page,
    /// The lines that hold their secrets.
    originals: BTreeSet<Place<'a>>,
    /// The lines that hold other keys, of which the file may have the only copy.
    remaining: BTreeSet<Place<'a>>,
}

fn plan<'a>(presets: &'a [Preset], file: &'a Dotenv, taken: &[CredentialName]) -> Plan<'a> {
    let (mut puts, mut page, mut left_out) = (Vec::new(), Page::to_print(), Vec::new());
    let (mut originals, mut keys, mut used) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for preset in presets {
        for (place, flaw) in malformed(preset, file) {
            keys.insert(place);
            left_out.push((place, flaw));
        }
        let (placeholders, real): (Vec<_>, Vec<_>) = key::named(file, &preset.variables)
            .partition(|one| !key::is_reference(one.text) && placeholder::for_secret(one.text));
        left_out.extend(placeholders.into_iter().map(|one| (Place::of(one), Flaw::Placeholder)));
        let secrets = real.iter().filter(|one| !key::is_reference(one.text));
        keys.extend(secrets.map(|one| Place::of(one)));
        let Some(key) = Key::among(&real, preset, file) else { continue };
        match key.credential(taken) {
            Ok(put) => {
                let from = key.variable.name;
                page.title(format!("{}, from {from}: {}", preset.name, preset.description()));
                let destinations = card::destinations(&put.rules);
                page.plain(format!("The secret is used only for {destinations}"));
                let copies = real.iter().filter(|one| one.text == key.variable.text);
                originals.extend(copies.map(|one| Place::of(one)));
                let blanks = preset.blanks.values();
                let blanks = blanks.flat_map(|blank| key::named(file, &blank.variables));
                used.extend(blanks.map(Place::of));
                puts.push(put);
            }
            Err(flaw) => left_out.push((Place::of(key.variable), flaw)),
        }
    }
    used.extend(&originals);
    describe_the_rest(&mut page, file, &used, &left_out);
    Plan { puts, page, remaining: &keys - &originals, originals }
}

/// The preset's keys on lines that are not one `NAME=VALUE`.
fn malformed<'a>(preset: &'a Preset, file: &Dotenv) -> Vec<(Place<'a>, Flaw)> {
    let mut found = Vec::new();
    for skipped in &file.skipped {
        let line = skipped.line;
        for name in preset.variables.iter().filter(|name| skipped.holds(name)) {
            let flaw = if skipped.ends_with(&[';']) {
                Flaw::Semicolon(line)
            } else if skipped.ends_with(&CURLY_QUOTES) {
                Flaw::Curly(line)
            } else {
                Flaw::Malformed
            };
            found.push((Place { line, name }, flaw));
        }
    }
    found
}

fn describe_the_rest(
    page: &mut Page,
    file: &Dotenv,
    used: &BTreeSet<Place>,
    left_out: &[(Place, Flaw)],
) {
    let (mut named, mut explained) = (BTreeSet::new(), BTreeSet::new());
    for (place, flaw) in left_out {
        named.insert(place.name.to_uppercase());
        explained.insert(place.line);
        if let Flaw::Elsewhere(aim, _) = flaw {
            named.insert(aim.to_uppercase());
        }
    }
    // A line such as `c2VjcmV0=` is more likely the end of a secret than a variable.
    let others = file.variables.iter().filter(|one| !one.is_empty()).map(Place::of);
    let others = others.filter(|one| !used.contains(one) && named.insert(one.name.to_uppercase()));
    let others = listed(others.map(|one| one.name));
    let skipped = file.skipped.iter().filter(|skipped| !explained.contains(&skipped.line));
    let skipped = listed(skipped.map(|skipped| format!("line {}", skipped.line)));
    if !(left_out.is_empty() && others.is_empty() && skipped.is_empty()) {
        page.heading("Not imported");
    }
    for (place, flaw) in left_out {
        page.caution(format!("{place} is left out: {flaw}."));
    }
    if !skipped.is_empty() {
        page.caution(format!("Skipped, as not one NAME=VALUE: {}", clip(&skipped, LONGEST_LIST)));
    }
    if !others.is_empty() {
        page.plain(format!("Other variables: {}", clip(&others, LONGEST_LIST)));
    }
}
