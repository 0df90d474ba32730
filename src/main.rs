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
    /// Harden, start the broker, create the vault and connect your agents
    Setup(install::setup::Args),
    /// Check the install, and name each fix
    Doctor(Format),
    /// See it work, in a throwaway home
    Demo,
    /// Run the broker in the foreground, locked
    Serve,
    /// Have systemd or launchd run the broker at login
    #[command(subcommand)]
    Service(install::service::Action),
    /// Put the broker out of reach of your other programs (asks for sudo)
    Harden(install::harden::Args),
    /// Create the vault
    Init(Passphrase),
    /// Change the passphrase
    Passwd(commands::vault::PasswdArgs),
    /// Open the vault
    Unlock(Passphrase),
    /// End every session, and every process that holds a secret
    Lock,
    /// Show the broker's state and its processes
    Status(Format),
    /// Store a credential, from a file or a preset
    Add(add::Args),
    /// Give a credential a new secret
    Rotate(credentials::RotateArgs),
    /// Delete a credential
    Remove(credentials::RemoveArgs),
    /// List the credentials
    List(Format),
    /// Print a credential's rules, as TOML that `add` accepts
    Show(credentials::ShowArgs),
    /// List the ready credential files, or print one
    Presets(presets::Args),
    /// Store credentials that you keep in plain files
    #[command(subcommand)]
    Import(import::Import),
    /// Say whether a request would be allowed, and by which rule
    Check(check::Args),
    /// Register Postern with an MCP client
    Connect(connect::Args),
    /// Serve the tools to an MCP client, on stdio
    Mcp,
    /// Make one tool call, and print its answer
    Call(doors::CallArgs),
    /// Run a command whose curl, SDKs, git and gh go through the broker
    Run(doors::RunArgs),
    /// Read the roles' sandbox profiles, or try to break out of them
    #[command(subcommand)]
    Sandbox(sandbox::Command),
    /// Use Touch ID to unlock and to answer dialogs (macOS)
    #[command(subcommand, hide = !cfg!(target_os = "macos"))]
    TouchId(dialog::touch_id::Command),
    #[command(hide = true)]
    Dialog,
    /// Print the completions for a shell
    Completions(manual::CompletionsArgs),
    /// Print the man page
    #[command(after_help = "Example:\n  postern man > ~/.local/share/man/man1/postern.1")]
    Man,
    /// Show or change the time limits
    Settings(commands::vault::SettingsArgs),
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
    /// Read or verify the journal
    Log(log::Args),
}

fn main() -> ExitCode {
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
        Command::Serve => Ok(serve::run(home.clone())?),
        Command::Setup(args) => install::setup::run(home, args),
        Command::Doctor(args) => install::doctor::run(home, args),
        Command::Service(action) => install::service::command(home, action),
        Command::Harden(args) => Ok(install::harden::command(home, args)?),
        Command::Init(args) => commands::vault::init(home, args),
        Command::Passwd(args) => commands::vault::passwd(home, args),
        Command::Unlock(args) => commands::vault::unlock(home, args),
        Command::Lock => commands::vault::lock(home),
        Command::Status(args) => status::run(home, args),
        Command::Add(args) => add::run(home, args),
        Command::Rotate(args) => credentials::rotate(home, args),
        Command::Remove(args) => credentials::remove(home, args),
        Command::List(args) => credentials::list(home, args),
        Command::Show(args) => credentials::show(home, args),
        Command::Presets(args) => presets::run(args),
        Command::Import(args) => import::run(home, args),
        Command::Check(args) => check::run(home, args),
        Command::Connect(args) => connect::run(home, args),
        Command::Mcp => doors::mcp(home),
        Command::Call(args) => doors::call(home, args),
        Command::Run(args) => doors::run(home, args),
        Command::Sandbox(command) => sandbox::run(home, command),
        Command::TouchId(command) => dialog::touch_id::run(home, command),
        Command::Dialog => dialog::run(home),
        Command::Completions(args) => Ok(manual::completions(Cli::command(), &args)?),
        Command::Man => Ok(manual::man(Cli::command())?),
        Command::Settings(args) => commands::vault::settings(home, args),
        Command::Demo => demo::run(),
        Command::Console(args) => console::run(home, args),
        Command::Pending(args) => cards::pending(home, args),
        Command::Approve(args) => cards::approve(home, args),
        Command::Deny(args) => cards::deny(home, args),
        Command::Settle(args) => cards::settle(home, args),
        Command::Sessions(args) => sessions::list(home, args),
        Command::Revoke(args) => sessions::revoke(home, args),
        Command::Log(args) => log::run(home, args),
    }
}
