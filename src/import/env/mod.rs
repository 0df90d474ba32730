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
use key::Key;
use os::home::Home;
use protocol::ids::CredentialName;
use protocol::messages::owner::Put;
use protocol::text::{Inert, clip};
use std::{collections::BTreeSet, path::PathBuf};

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
    let Plan { puts, page, originals } = plan(&presets, &file, &taken);
    page.print()?;
    if puts.is_empty() {
        return Err(Failure::new(format!(
            "{path} has no variable to import; `postern presets NAME` names those of each preset"
        )));
    }
    let names = listed(puts.iter().map(|put| &put.rules.name));
    add::seal(home, &args.passphrase.keys(home)?, puts)?;

    let lines = listed(originals.into_iter().map(located));
    say(format!("\nAdded {names}. `postern show NAME` prints the rules."))?;
    say(format!("{} still holds these in plain text: {lines}.", Inert(path.to_string())))?;
    say("Delete those lines, and rotate any key that an agent may have read.")
}

struct Plan<'a> {
    puts: Vec<Put>,
    /// Their description, for the owner.
    page: Page,
    /// The lines that hold their secrets.
    originals: Vec<&'a Variable<'a>>,
}

fn plan<'a>(presets: &'a [Preset], file: &'a Dotenv, taken: &[CredentialName]) -> Plan<'a> {
    let (mut puts, mut page, mut originals) = (Vec::new(), Page::to_print(), Vec::new());
    let (mut left_out, mut accounted) = (Vec::new(), BTreeSet::new());
    for preset in presets {
        let (placeholders, real): (Vec<_>, Vec<_>) =
            key::named(file, &preset.variables).partition(|one| placeholder::for_secret(one.text));
        accounted.extend(placeholders.iter().map(|one| one.line));
        left_out.extend(placeholders.into_iter().map(|one| (one, key::Flaw::Placeholder)));
        let Some(key) = Key::among(&real, preset, file) else { continue };
        accounted.insert(key.variable.line);
        match key.credential(taken) {
            Ok(put) => {
                let from = key.variable.name;
                page.title(format!("{}, from {from}: {}", preset.name, preset.description()));
                let destinations = card::destinations(&put.rules);
                page.plain(format!("The secret is used only for {destinations}"));
                originals.extend(real.iter().filter(|one| one.text == key.variable.text));
                let blanks = preset.blanks.values();
                let blanks = blanks.flat_map(|blank| key::named(file, &blank.variables));
                accounted.extend(blanks.map(|one| one.line));
                puts.push(put);
            }
            Err(flaw) => left_out.push((key.variable, flaw)),
        }
    }
    accounted.extend(originals.iter().map(|one: &&Variable| one.line));
    // A line such as `c2VjcmV0=` is more likely the end of a secret than a variable.
    let others = file.variables.iter().filter(|one| !one.is_empty());
    let others = listed(others.filter(|one| !accounted.contains(&one.line)).map(|one| one.name));
    let skipped = listed(file.skipped.iter().map(|skipped| format!("line {}", skipped.line)));
    if !(left_out.is_empty() && others.is_empty() && skipped.is_empty()) {
        page.heading("Not imported");
    }
    for (variable, flaw) in left_out {
        page.caution(format!("{} is left out: {flaw}.", located(variable)));
    }
    if !skipped.is_empty() {
        page.caution(format!("Skipped, as not one NAME=VALUE: {}", clip(&skipped, LONGEST_LIST)));
    }
    if !others.is_empty() {
        page.plain(clip(&others, LONGEST_LIST));
    }
    Plan { puts, page, originals }
}

fn located(variable: &Variable) -> String {
    format!("{} (line {})", variable.name, variable.line)
}
