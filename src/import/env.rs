//! `postern import env`: one credential for each secret that a preset knows, in one signed change.

use super::dotenv::{self, Variable};
use crate::card::{self, Page};
use crate::client::vault;
use crate::commands::add;
use crate::failure::{Failure, Outcome};
use crate::files::{self, mistake};
use crate::output::{listed, say};
use crate::passphrase::Passphrase;
use crate::presets::Preset;
use os::home::Home;
use protocol::messages::owner::{Put, Supply, check_secret};
use protocol::secret::Secret;
use protocol::text::{Inert, clip};
use std::{collections::BTreeSet, path::PathBuf};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern import env .env
  postern import env .env --only github,openai

All are stored or none. The file is not changed.")]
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
    let taken = vault::list(home)?;
    let presets = match &args.only[..] {
        [] => Preset::all()?,
        only => only.iter().map(|name| Preset::find(name)).collect::<Result<_, _>>()?,
    };
    os::process::hide()?;
    let (text, file) = (files::text(&args.file)?, args.file.display());
    let variables = dotenv::parse(&text).map_err(|error| mistake(&args.file, error))?;
    let Plan { puts, page, originals } =
        plan(&presets, &variables).map_err(|failure| mistake(&args.file, failure))?;
    page.print()?;
    if puts.is_empty() {
        return Err(Failure::new(format!(
            "{file} has no variable to import; `postern presets NAME` names those of each preset"
        )));
    }
    if let Some((name, _)) =
        taken.iter().find(|(name, _)| puts.iter().any(|put| put.rules.name == *name))
    {
        return Err(Failure::new(format!(
            "{name} is in the vault already, so nothing was imported; name the others with --only, \
             or run `postern remove {name}`"
        )));
    }
    let names = listed(puts.iter().map(|put| &put.rules.name));
    add::seal(home, &args.passphrase.keys(home)?, puts)?;

    let lines =
        listed(originals.iter().map(|found| format!("{} (line {})", found.name, found.line)));
    say(format!("\nAdded {names}. `postern show NAME` prints the rules."))?;
    say(format!("{} still holds these in plain text: {lines}.", Inert(file.to_string())))?;
    say("Delete those lines, and rotate any key that an agent may have read.")
}

struct Plan<'a> {
    puts: Vec<Put>,
    /// Their description, for the owner.
    page: Page,
    /// The lines that hold their secrets.
    originals: Vec<&'a Variable<'a>>,
}

fn plan<'a>(presets: &'a [Preset], variables: &'a [Variable]) -> Outcome<Plan<'a>> {
    let (mut puts, mut page) = (Vec::new(), Page::to_print());
    let (mut originals, mut blanks) = (Vec::new(), Vec::new());
    for preset in presets {
        let Some(found) = only_value(variables, &preset.variables)? else { continue };
        let put = credential(preset, found, variables);
        let origins = match &put {
            Ok(put) => Vec::from_iter(put.rules.endpoints().map(|to| to.origin.as_str())),
            Err(_) => Vec::from_iter(preset.origin()),
        };
        if let Some(aim) =
            named(variables, &preset.origin_variables).find(|aim| !is_among(&origins, aim))
        {
            page.caution(format!(
                "{} is left out: {} aims it at another server. Edit `postern presets {}`, and add that.",
                found.name, aim.name, preset.name
            ));
            continue;
        }
        let put = put?;
        page.title(format!("{}, from {}: {}", preset.name, found.name, preset.description()));
        page.plain(format!("The secret is used only for {}", card::destinations(&put.rules)));
        let same = |one: &&Variable| one.value().ok() == found.value().ok();
        originals.extend(named(variables, &preset.variables).filter(same));
        blanks.extend(preset.blanks.values().flat_map(|blank| named(variables, &blank.variables)));
        puts.push(put);
    }
    let used = BTreeSet::from_iter(originals.iter().chain(&blanks).map(|one| one.line));
    // A line such as `c2VjcmV0=` is more likely the end of a secret than a variable.
    let others = variables.iter().filter(|one| !one.is_empty() && !used.contains(&one.line));
    let others = listed(others.map(|other| other.name));
    if !others.is_empty() {
        page.heading("Not imported");
        page.plain(clip(&others, 1000));
    }
    Ok(Plan { puts, page, originals })
}

fn credential(preset: &Preset, found: &Variable, variables: &[Variable]) -> Outcome<Put> {
    let mut sets = Vec::new();
    for (name, blank) in &preset.blanks {
        match (only_value(variables, &blank.variables)?, &blank.default, blank.variables.first()) {
            (Some(given), ..) => {
                let value = given.value()?.trim_start_matches("https://").trim_end_matches('/');
                blank.check(name, value).map_err(|unfit| at(given, unfit))?;
                sets.push((name.clone(), value.into()));
            }
            (None, None, Some(missing)) => {
                return Err(at(found, format!("it needs {missing} too; add that, or use --only")));
            }
            _ => {}
        }
    }
    let rules = preset.credential(&sets)?;
    let secret = found.value()?;
    if secret.contains("://") || secret.starts_with("encrypted:") {
        return Err(at(found, "it only stands for a secret; use `postern add --secret-file`"));
    }
    check_secret(&rules, secret.as_bytes()).map_err(|flaw| at(found, format!("it {flaw}")))?;
    Ok(Put {
        rules,
        supply: Supply::given(Secret::new(secret.as_bytes())),
        further: Default::default(),
        replace: false,
    })
}

fn named<'a>(all: &'a [Variable], names: &'a [String]) -> impl Iterator<Item = &'a Variable<'a>> {
    all.iter().filter(|one| !one.is_empty() && names.iter().any(|name| one.is(name)))
}

/// The first of `names` that is set. Tools differ on which of one name's two values counts, so we
/// take neither.
fn only_value<'a>(all: &'a [Variable], names: &'a [String]) -> Outcome<Option<&'a Variable<'a>>> {
    let mut found = names.chunks(1).flat_map(|name| named(all, name));
    let Some(first) = found.next() else { return Ok(None) };
    for other in found.filter(|other| other.is(first.name)) {
        if other.value()? != first.value()? {
            return Err(Failure::new(format!(
                "{} has two values, on lines {} and {}; put # before one of them",
                first.name, first.line, other.line
            )));
        }
    }
    Ok(Some(first))
}

/// `aim` is a URL or a bare host.
fn is_among(origins: &[&str], aim: &Variable) -> bool {
    let host =
        |url: &str| url.trim_start_matches("https://").split('/').next().map(str::to_lowercase);
    aim.value().is_ok_and(|aim| origins.iter().any(|origin| host(origin) == host(aim)))
}

fn at(variable: &Variable, flaw: impl std::fmt::Display) -> Failure {
    Failure::new(format!("line {}, {}: {flaw}", variable.line, variable.name))
}
