//! `list`, `show`, `rotate` and `remove`.

use super::add::{self, SecretFiles};
use crate::client::vault;
use crate::failure::Outcome;
use crate::output::{self, Format, say};
use crate::passphrase::Passphrase;
use crate::prompt;
use os::home::Home;
use protocol::ids::CredentialName;
use protocol::messages::owner::{Edit, Put, Supply};
use serde_json::json;
use std::io::{self, IsTerminal};

pub fn list(home: &Home, format: Format) -> Outcome {
    let all = vault::list(home)?;
    if format.json {
        let entry = |(name, description)| json!({"name": name, "description": description});
        return output::json(&Vec::from_iter(all.into_iter().map(entry)));
    }
    if all.is_empty() {
        return say("No credentials yet. Try `postern presets`, then `postern add PRESET`.");
    }
    output::table(all.into_iter().map(|(name, description)| [name.to_string(), description]))
}

#[derive(clap::Args)]
#[command(after_help = "Example, to change a credential's rules:
  postern show github > github.toml
  $EDITOR github.toml
  postern add --replace github.toml")]
pub struct ShowArgs {
    name: CredentialName,
    #[command(flatten)]
    format: Format,
}

pub fn show(home: &Home, args: ShowArgs) -> Outcome {
    let (rules, key) = vault::show(home, &args.name)?;
    if let Some(key) = key {
        // Apart from the rules, which may be saved and added again with another key.
        output::remark(format!("# Public key: {key}"));
    }
    if args.format.json {
        return output::json(&rules.source.parse::<toml::Table>()?);
    }
    // In a comment or a "string", the escape means what the character did.
    let escaped = rules.source.trim_end().chars().map(|c| match c {
        '\n' | '\t' | '\r' => c.into(),
        c if output::hides(c) => format!("\\U{:08X}", u32::from(c)),
        c => String::from(c),
    });
    let escaped = String::from_iter(escaped);
    // In a 'literal string' it does not, and a file gets the rules as they are.
    let same = escaped.parse::<toml::Table>().ok() == rules.source.parse().ok();
    say(if same || io::stdout().is_terminal() { &escaped } else { rules.source.trim_end() })
}

#[derive(clap::Args)]
#[command(after_help = "Example:
  postern rotate github --secret-file <(op read op://work/github/token)")]
pub struct RotateArgs {
    name: CredentialName,
    #[command(flatten)]
    secret: SecretFiles,
    #[command(flatten)]
    passphrase: Passphrase,
}

pub fn rotate(home: &Home, args: RotateArgs) -> Outcome {
    let (rules, _) = vault::show(home, &args.name)?;
    let passwords_alone = args.secret.name_a_password() && !args.secret.name_the_secret();
    let supply =
        if passwords_alone { Supply::Keep } else { args.secret.supply(&rules, "New secret")? };
    let further = args.secret.further(&rules, &supply, Some(&rules))?;
    let next = if passwords_alone {
        "Its own secret stays as it was."
    } else if add::is_generated(&rules) {
        // A script has said what it wants by naming this command.
        add::confirm_loss(&rules, !prompt::at_terminal())?;
        "The old key is gone, so logins fail until you authorize the new one."
    } else {
        "The old secret works until you revoke it at the service."
    };
    let put = Put { rules, supply, further, replace: true };
    add::seal(home, &args.passphrase.keys(home)?, vec![put])?;
    say(format!("Rotated {}. {next}", args.name))
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    name: CredentialName,
    #[command(flatten)]
    passphrase: Passphrase,
}

pub fn remove(home: &Home, RemoveArgs { name, passphrase }: RemoveArgs) -> Outcome {
    vault::show(home, &name)?;
    vault::edit(home, &passphrase.keys(home)?, &Edit::Remove(name.clone()))?;
    say(format!("Removed {name}. Its secret works until you revoke it at the service."))
}
