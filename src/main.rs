//! The `postern` command: its arguments, and the way to each subcommand.

mod card;
mod check;
mod client;
mod commands;
mod connect;
mod console;
mod demo;
mod dialog;
mod doors;
mod draft;
mod failure;
mod files;
mod import;
mod install;
mod log;
mod manual;
mod output;
mod passphrase;
mod presets;
mod prompt;
mod provide;
mod sandbox;
mod serve;
mod ssh;
mod upgrade;

use clap::{CommandFactory, Parser, Subcommand};
use commands::{add, cards, credentials, sessions, status};
use failure::Outcome;
use os::home::Home;
use output::Format;
use passphrase::Passphrase;
use std::path::PathBuf;
use std::process::ExitCode;

/// Postern keeps API and SSH credentials, and uses them for the AI agents that you approve.
/// An agent gets the result, and never the secret.
#[derive(Parser)]
#[command(name = "postern", version)]
#[command(after_help = "To begin:
  postern demo                       see it work, in a throwaway home
  postern setup                      create the vault, and start the broker
  postern add github                 store a credential
  postern console                    answer agents as they ask

Exit codes: 0 done, 1 refused or failed, 2 usage, 3 broker unavailable, 4 locked, 5 indeterminate")]
struct Cli {
    /// Postern's home [default: $POSTERN_HOME, else the hardened install's, else ~/.postern]
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    home: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// See it work, in a throwaway home
    Demo,
    /// Harden, start the broker, create the vault and connect your agents
    Setup(install::setup::Args),
    /// Put the broker out of reach of your other programs (asks for sudo)
    Harden(install::harden::Args),
    /// Have systemd or launchd run the broker at login
    #[command(subcommand)]
    Service(install::service::Action),
    /// Run the broker in the foreground, locked
    Serve,
    /// Register Postern with an MCP client
    Connect(connect::Args),
    /// Check the install, and name each fix
    Doctor(Format),
    /// Use Touch ID to unlock and to answer dialogs (macOS)
    #[command(subcommand, hide = !cfg!(target_os = "macos"))]
    TouchId(dialog::touch_id::Command),
    /// Print the completions for a shell
    Completions(manual::CompletionsArgs),
    /// Print the man page
    #[command(after_help = "Example:\n  postern man > ~/.local/share/man/man1/postern.1")]
    Man,
    /// Create the vault
    Init(Passphrase),
    /// Open the vault
    Unlock(Passphrase),
    /// End every session, and every process that holds a secret
    Lock,
    /// Change the passphrase
    Passwd(commands::vault::PasswdArgs),
    /// Show the broker's state and its processes
    Status(Format),
    /// Show or change the time limits
    Settings(commands::vault::SettingsArgs),
    /// List the ready credential files, or print one
    Presets(presets::Args),
    /// Store a credential, from a file or a preset
    Add(add::Args),
    /// Store credentials that you keep in plain files
    #[command(subcommand)]
    Import(import::Import),
    /// List the credentials
    List(Format),
    /// Print a credential's rules, as TOML that `add` accepts
    Show(credentials::ShowArgs),
    /// Give credentials that came from presets the rules of this release
    Upgrade(upgrade::Args),
    /// Give a credential a new secret
    Rotate(credentials::RotateArgs),
    /// Delete a credential
    Remove(credentials::RemoveArgs),
    /// Say whether a request would be allowed, and by which rule
    Check(check::Args),
    /// Answer cards as they come, and watch sessions and activity
    Console(Passphrase),
    /// Show the cards that wait for you
    Pending(cards::PendingArgs),
    /// Show cards, and approve them
    Approve(cards::ApproveArgs),
    /// Refuse a card
    Deny(cards::DenyArgs),
    /// Say whether a write that got no answer took effect
    Settle(cards::SettleArgs),
    /// List the connected agents, and their grants
    Sessions(Format),
    /// End a session
    Revoke(sessions::RevokeArgs),
    #[command(hide = true)]
    Dialog,
    /// Serve the tools to an MCP client, on stdio
    Mcp,
    /// Make one tool call, and print its answer
    Call(doors::CallArgs),
    /// Run a command whose curl, SDKs, git and gh go through the broker
    Run(doors::RunArgs),
    /// Read or verify the journal
    Log(log::Args),
    /// Read the roles' sandbox profiles, or try to break out of them
    #[command(subcommand)]
    Sandbox(sandbox::Command),
}

fn main() -> ExitCode {
    // Before anything that waits, during which the parent could exit.
    os::parent::Parent::original();
    os::memory::keep_spare_pages();
    run(Cli::parse()).map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}

fn run(cli: Cli) -> Outcome {
    // Before any file is touched. Only `serve` may keep the hardened install's group.
    if !matches!(cli.command, Command::Serve) {
        os::hardened::drop_group()?;
    }
    let home = &Home::locate(cli.home)?;
    match cli.command {
        Command::Demo => demo::run(),
        Command::Setup(args) => install::setup::run(home, args),
        Command::Harden(args) => Ok(install::harden::command(home, args)?),
        Command::Service(action) => install::service::command(home, action),
        Command::Serve => Ok(serve::run(home.clone())?),
        Command::Connect(args) => connect::run(home, args),
        Command::Doctor(args) => install::doctor::run(home, args),
        Command::TouchId(command) => dialog::touch_id::run(home, command),
        Command::Completions(args) => Ok(manual::completions(Cli::command(), &args)?),
        Command::Man => Ok(manual::man(Cli::command())?),
        Command::Init(args) => commands::vault::init(home, args),
        Command::Unlock(args) => commands::vault::unlock(home, args),
        Command::Lock => commands::vault::lock(home),
        Command::Passwd(args) => commands::vault::passwd(home, args),
        Command::Status(args) => status::run(home, args),
        Command::Settings(args) => commands::vault::settings(home, args),
        Command::Presets(args) => presets::run(args),
        Command::Add(args) => add::run(home, args),
        Command::Import(args) => import::run(home, args),
        Command::List(args) => credentials::list(home, args),
        Command::Show(args) => credentials::show(home, args),
        Command::Upgrade(args) => upgrade::run(home, args),
        Command::Rotate(args) => credentials::rotate(home, args),
        Command::Remove(args) => credentials::remove(home, args),
        Command::Check(args) => check::run(home, args),
        Command::Console(args) => console::run(home, args),
        Command::Pending(args) => cards::pending(home, args),
        Command::Approve(args) => cards::approve(home, args),
        Command::Deny(args) => cards::deny(home, args),
        Command::Settle(args) => cards::settle(home, args),
        Command::Sessions(args) => sessions::list(home, args),
        Command::Revoke(args) => sessions::revoke(home, args),
        Command::Dialog => dialog::run(home),
        Command::Mcp => doors::mcp(home),
        Command::Call(args) => doors::call(home, args),
        Command::Run(args) => doors::run(home, args),
        Command::Log(args) => log::run(home, args),
        Command::Sandbox(command) => sandbox::run(home, command),
    }
}
