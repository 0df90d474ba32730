//! `upgrade`: gives each credential that is still an earlier preset that preset's present rules, in
//! one signed change.

mod comments;
mod lineage;
#[cfg(test)]
mod tests;

use crate::card::{self, Page};
use crate::client::vault;
use crate::commands::add;
use crate::failure::{Exit, Failure, Outcome};
use crate::output::{listed, say};
use crate::passphrase::Passphrase;
use crate::presets::Preset;
use crate::prompt;
use lineage::{Lineage, Standing};
use os::home::Home;
use protocol::ids::CredentialName;
use protocol::messages::owner::{Put, Supply};
use protocol::rules::Credential;
use protocol::slots::Further;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern upgrade
  postern upgrade github --secret-file <(op read op://work/github/token)

Names and blanks are kept. Rules that you edited are never changed.")]
pub struct Args {
    /// Only these credentials
    #[arg(value_name = "NAME")]
    names: Vec<CredentialName>,
    /// For one credential whose secret would go somewhere new: read it from this file or pipe
    #[arg(long, value_name = "PATH", requires = "names")]
    secret_file: Option<PathBuf>,
    #[command(flatten)]
    passphrase: Passphrase,
}

struct Upgrade {
    preset: Box<Preset>,
    old: Credential,
    new: Credential,
}

pub fn run(home: &Home, args: Args) -> Outcome {
    if args.secret_file.is_some() && args.names.len() > 1 {
        return Err(Exit::Usage.because("--secret-file holds one secret; name one credential"));
    }
    let (upgrades, mut left) = plan(survey(home, &args.names)?);
    let (mut puts, mut shown) = (Vec::new(), Vec::new());
    for upgrade in &upgrades {
        let name = &upgrade.old.name;
        upgrade.describe()?;
        match upgrade.supply(args.secret_file.as_deref())? {
            Some(supply) => {
                let (rules, further) = (upgrade.new.clone(), Further::default());
                puts.push(Put { rules, supply, further, replace: true });
                shown.push(&upgrade.old);
            }
            None => left.push(format!(
                "Skipped {name}, which needs its secret again:\n  \
                 postern upgrade {name} --secret-file PATH"
            )),
        }
    }
    if !puts.is_empty() {
        let keys = args.passphrase.keys(home)?;
        // A prompt can wait for a long time.
        shown.iter().try_for_each(|old| unchanged(home, old))?;
        add::seal(home, &keys, puts)?;
        say(format!("\nUpgraded {}.", listed(shown.iter().map(|old| &old.name))))?;
    } else if upgrades.is_empty() {
        say("Nothing to upgrade.")?;
    }
    left.iter().try_for_each(|note| say(format!("\n{note}")))
}

/// The credentials that are still an earlier preset.
pub fn behind(home: &Home) -> Outcome<Vec<CredentialName>> {
    let mut all = survey(home, &[])?;
    all.retain(|(_, standing)| matches!(standing, Standing::Behind(..) | Standing::Stuck(..)));
    Ok(all.into_iter().map(|(rules, _)| rules.name.clone()).collect())
}

/// Of these credentials, or else of all.
fn survey(home: &Home, only: &[CredentialName]) -> Outcome<Vec<(Credential, Standing)>> {
    let mut names = only.to_vec();
    if names.is_empty() {
        names.extend(vault::list(home)?.into_iter().map(|(name, _)| name));
    }
    names.sort();
    names.dedup();
    let (lineage, mut all) = (Lineage::new()?, Vec::new());
    for name in names {
        let (rules, _) = vault::show(home, &name)?;
        all.push((rules.clone(), lineage.standing(&rules)?));
    }
    Ok(all)
}

/// What can be upgraded, and a note on each that is left to the owner.
fn plan(all: Vec<(Credential, Standing)>) -> (Vec<Upgrade>, Vec<String>) {
    let (mut upgrades, mut left) = (Vec::new(), Vec::new());
    for (old, standing) in all {
        let name = &old.name;
        match standing {
            Standing::Current => {}
            Standing::Behind(preset, new) => upgrades.push(Upgrade { preset, old, new }),
            Standing::Stuck(preset, cause) => left.push(format!(
                "Skipped {name}: {cause}. To give its blanks again:\n  \
                 postern add {preset} --replace --name {name} --set BLANK=VALUE"
            )),
            Standing::Edited(preset) => left.push(format!(
                "Left {name} as it is, since its rules were edited. To compare:\n  \
                 diff <(postern show {name}) <(postern presets {preset})"
            )),
        }
    }
    (upgrades, left)
}

impl Upgrade {
    /// It ends with where the secret will go, since the prompt for that comes next.
    fn describe(&self) -> Outcome {
        let (mut page, name) = (Page::to_print(), &self.old.name);
        page.heading(format!("{name}, from the preset {}", self.preset.name));
        let (old, new) = (comments::strip(&self.old.source)?, comments::strip(&self.new.source)?);
        card::differences(&mut page, &old, &new);
        if !self.new.may_keep_secret_of(&self.old) {
            page.caution(format!(
                "{name} needs its secret again, since its destination, trust or auth changes. The \
                 secret will be used only for {}",
                card::destinations(&self.new)
            ));
        }
        page.print()
    }

    /// Nothing, if it needs the secret and the owner does not give it.
    fn supply(&self, file: Option<&Path>) -> Outcome<Option<Supply>> {
        let name = &self.old.name;
        let secret = match (self.new.may_keep_secret_of(&self.old), file) {
            (true, None) => return Ok(Some(Supply::Keep)),
            (true, Some(_)) => {
                return Err(Exit::Usage.because(format!(
                    "{name} keeps its secret; leave out --secret-file, and use `postern rotate` to \
                     change it"
                )));
            }
            (false, Some(file)) => prompt::read(file)?,
            (false, None) if !prompt::at_terminal() => return Ok(None),
            (false, None) => {
                let question = &self.preset.secret;
                match prompt::typed(&format!("{question} for {name} (not shown, Enter skips it)"))?
                {
                    typed if typed.reveal().is_empty() => return Ok(None),
                    typed => typed,
                }
            }
        };
        add::check(&self.new, "secret", &secret)?;
        Ok(Some(Supply::given(secret)))
    }
}

fn unchanged(home: &Home, shown: &Credential) -> Outcome {
    match vault::find(home, &shown.name)? {
        Some(now) if now.source == shown.source => Ok(()),
        _ => Err(Failure::new(format!(
            "{} was changed or removed meanwhile, so nothing was upgraded; run this again",
            shown.name
        ))),
    }
}
