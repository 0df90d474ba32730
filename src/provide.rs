//! The owner's side of `request_credential`. The agent names only a preset: the rules are this
//! program's own, and the secret goes from here to the vault. Its arrival there closes the card.

use crate::commands::add::{self, SecretFiles};
use crate::draft::Draft;
use crate::failure::Outcome;
use crate::output::say;
use crate::presets::Preset;
use crate::{prompt, ssh};
use os::home::Home;
use protocol::ids::PresetName;
use protocol::keys::OwnerKeys;
use protocol::messages::owner::Put;

pub fn at_terminal(
    home: &Home,
    keys: &OwnerKeys,
    preset: &PresetName,
    sets: &[(String, String)],
    files: &SecretFiles,
) -> Outcome {
    let (preset, mut sets) = (Preset::find(preset.as_str())?, sets.to_vec());
    if files.secret_file.is_none() && prompt::at_terminal() {
        ask_for_blanks(&preset, &mut sets)?;
    }
    let mut draft = Draft::preset(&preset.render(&sets)?)?;
    ssh::pins::settle(&mut draft, None)?;
    let rules = draft.rules()?;
    add::review(&rules).print()?;
    say("")?;
    let supply = files.supply(&rules, &preset.secret)?;
    let further = files.further(&rules, &supply, None)?;
    add::seal(home, keys, vec![Put { rules, supply, further, replace: false }])
}

fn ask_for_blanks(preset: &Preset, sets: &mut Vec<(String, String)>) -> Outcome {
    let mut blanks = Vec::from_iter(&preset.blanks);
    // First those whose answer can spare another question.
    blanks.sort_by_key(|(_, blank)| blank.sets.is_empty());
    for (name, blank) in blanks {
        let default = match blank.default.as_deref() {
            None => String::new(),
            Some("") => " [none]".into(),
            Some(value) => format!(" [{value}]"),
        };
        while sets.iter().all(|(set, _)| set != name) && !preset.is_implied(name, sets) {
            let value = prompt::line(&format!("Name {}{default}:", blank.about))?;
            match blank.check(name, &value) {
                Ok(()) => sets.push((name.clone(), value)),
                Err(_) if value.is_empty() => break,
                Err(unfit) => say(unfit)?,
            }
        }
    }
    Ok(())
}
