//! `postern setup`: the first run. Each step is skipped if it has been done, so it can be repeated.

use super::{Error, doctor, harden, service};
use crate::client::vault as client;
use crate::commands::vault;
use crate::connect::{self, Client, State};
use crate::failure::{Failure, Outcome};
use crate::output::say;
use crate::passphrase::{self, Passphrase};
use crate::prompt;
use clap::ValueEnum;
use os::hardened::PROGRAM;
use os::home::Home;
use protocol::messages::owner::{Answer, Ask, Refused};
use protocol::secret::Secret;
use std::os::unix::process::CommandExt;
use std::process::Command;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern setup
  postern setup --no-harden --connect claude-code --passphrase-file <(pass show postern)")]
pub struct Args {
    /// Stay with a plain install, which needs no sudo
    #[arg(long)]
    no_harden: bool,
    /// Register Postern with this client, instead of asking about each one that is found
    #[arg(long, value_name = "CLIENT", ignore_case = true)]
    connect: Vec<Client>,
    #[command(flatten)]
    passphrase: Passphrase,
}

pub fn run(home: &Home, args: Args) -> Outcome {
    // Before anything has been changed.
    prompt::can_enter(args.passphrase.passphrase_file.as_deref(), "--passphrase-file")?;
    let is_plain = !home.is_hardened() || super::lacks_hardened_home(home);
    if !args.no_harden && is_plain && wants_hardening(home)? {
        harden::command(home, harden::Args::default()).map_err(|error| {
            Failure::new(format!("{error}, or go without it: `postern setup --no-harden`"))
        })?;
        // The service and the clients must name the hardened program, and it the hardened home.
        let mut again = Command::new(PROGRAM);
        again.env_remove("POSTERN_HOME").args(["setup", "--no-harden"]);
        again.args(args.connect.iter().map(|client| format!("--connect={client}")));
        if let Some(file) = &args.passphrase.passphrase_file {
            again.arg("--passphrase-file").arg(file);
        }
        return Err(again.exec().into());
    }
    if home.lock_holder()?.is_none() {
        service::install(home).map_err(|error| match error {
            Error::Command { command, said, .. } => Failure::new(format!(
                "the broker cannot be made a service here, as `{command}` failed: {}; start `postern \
                 serve` in another terminal or from your login, then run `postern setup` again, \
                 which goes on from here",
                said.replace(';', ",")
            )),
            error => Failure::new(format!("{error}. `postern setup` can be run again")),
        })?;
    }
    match client::exchange(home, &Ask::State)? {
        Answer::Refused(Refused::NoVault) => create_and_unlock(home, args.passphrase)?,
        _ => vault::unlock(home, args.passphrase)?,
    }
    for client in if args.connect.is_empty() { chosen_clients(home)? } else { args.connect } {
        connect::run(home, connect::Args { client, print: false })?;
    }
    say(
        "Postern is ready. Store a credential with `postern add github`, or see `postern presets`.",
    )?;
    say("Then keep `postern console` open, to answer your agents when they ask.")
}

fn wants_hardening(home: &Home) -> Outcome<bool> {
    if Home::plain_default().as_deref() != Some(home.path()) || nix::unistd::getuid().is_root() {
        say(
            "This stays a plain install: the hardened one is for an ordinary account's default home.",
        )?;
        return Ok(false);
    }
    say(format!("Hardening puts Postern in {PROGRAM}, out of reach of your other programs."))?;
    if !prompt::at_terminal() {
        return Ok(true);
    }
    Ok(!prompt::line("Do that now, with sudo? [Y/n]")?.to_lowercase().starts_with('n'))
}

/// `init` and `unlock` on one entry of the passphrase, whose file may be a pipe.
fn create_and_unlock(home: &Home, Passphrase { passphrase_file }: Passphrase) -> Outcome {
    let access = passphrase::choose(passphrase_file.as_deref(), "--passphrase-file")?;
    let opening = Secret::new(access.opening.reveal());
    client::ask(home, &Ask::Create(access))?;
    client::ask(home, &Ask::Unlock(opening))?;
    say("Created and unlocked the vault. Nothing can recover its passphrase, so keep that safe.")
}

fn chosen_clients(home: &Home) -> Outcome<Vec<Client>> {
    let mut chosen = Vec::new();
    for &client in Client::value_variants() {
        if !doctor::is_installed(client) || matches!(client.state(home), Ok(State::Current)) {
            continue;
        }
        if prompt::at_terminal() && prompt::confirm(&format!("Connect {client} to Postern?"))? {
            chosen.push(client);
        } else {
            say(format!("To connect {client} later, run `postern connect {client}`."))?;
        }
    }
    Ok(chosen)
}
