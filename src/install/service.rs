//! `postern service`: has systemd or launchd run the supervisor at login.
//!
//! There is no socket activation: the supervisor alone owns its sockets.

use super::{Error, at, run, tell, this_program};
use crate::client::Desk;
use crate::failure::Outcome;
use crate::files;
use crate::output::say;
use os::home::{Home, HomeError};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

const UNIT: &str = "postern.service";
const LABEL: &str = "dev.postern.broker";
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum Action {
    /// Start the broker now and at every login, locked
    Install {
        /// Show the service file, and change nothing
        #[arg(long)]
        print: bool,
        /// Whose file to show, if not this system's
        #[arg(long, value_name = "MANAGER", requires = "print")]
        r#for: Option<Manager>,
    },
    /// Stop the broker, and no longer start it at login. The vault stays
    Uninstall,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Manager {
    Systemd,
    Launchd,
}

pub const MANAGER: Manager =
    if cfg!(target_os = "macos") { Manager::Launchd } else { Manager::Systemd };

pub fn command(home: &Home, action: Action) -> Outcome {
    match action {
        Action::Install { print: false, .. } => Ok(install(home)?),
        Action::Install { r#for, .. } => {
            say(r#for.unwrap_or(MANAGER).text(&program_for(home)?, home.path())?.trim_end())
        }
        Action::Uninstall => Ok(uninstall()?),
    }
}

/// A plain copy of the program can be a client of the hardened home, but cannot serve it.
pub fn program_for(home: &Home) -> Result<PathBuf, Error> {
    if super::lacks_hardened_home(home) {
        return Err(Error::PlainHome(home.path().into()));
    }
    if home.is_behind_group() { Ok(os::hardened::PROGRAM.into()) } else { this_program() }
}

pub fn install(home: &Home) -> Result<(), Error> {
    let (file, text) = (MANAGER.file()?, MANAGER.text(&program_for(home)?, home.path())?);
    home.create()?;
    if file.exists() {
        MANAGER.stop();
    }
    if home.lock_holder().map_err(at(home.lock_file()))?.is_some() {
        return Err(Error::Serving(home.path().into()));
    }
    files::replace(&file, 0o644, text.as_bytes()).map_err(at(&file))?;
    MANAGER.start(&file).inspect_err(|_| drop(fs::remove_file(&file)))?;
    if !within_patience(|| Desk::open(home).is_ok()) {
        return Err(Error::Silent(MANAGER.log()));
    }
    tell(format!("The broker is running, locked, and will start at every login ({file:?})."));
    Ok(())
}

fn uninstall() -> Result<(), Error> {
    let file = MANAGER.file()?;
    if !file.exists() {
        tell("No service is installed.");
        return Ok(());
    }
    MANAGER.stop();
    if let Manager::Systemd = MANAGER {
        let _ = systemctl(&["disable", UNIT]);
    }
    fs::remove_file(&file).map_err(at(&file))?;
    tell(format!(
        "Stopped the broker and removed {file:?}. The vault and the journal are untouched."
    ));
    Ok(())
}

fn within_patience(mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        thread::sleep(Duration::from_millis(50));
    }
    true
}

impl Manager {
    pub fn file(self) -> Result<PathBuf, Error> {
        let home = env::home_dir().ok_or(HomeError::Unknown)?;
        let config =
            env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
        Ok(match self {
            Self::Systemd => config.unwrap_or(home.join(".config")).join("systemd/user").join(UNIT),
            Self::Launchd => home.join(format!("Library/LaunchAgents/{LABEL}.plist")),
        })
    }

    pub fn text(self, program: &Path, home: &Path) -> Result<String, Error> {
        // systemd refuses these in a program's path, however they are escaped.
        let plain = |path: &Path, banned: &str| match path.to_str() {
            Some(text) if !text.contains(|c: char| c.is_control() || banned.contains(c)) => {
                Ok(text.to_owned())
            }
            _ => Err(Error::OddPath(path.into())),
        };
        Ok(match self {
            Self::Systemd => unit(&plain(program, "\"'\\")?, &plain(home, "")?),
            Self::Launchd => plist(&plain(program, "")?, &plain(home, "")?),
        })
    }

    fn log(self) -> &'static str {
        match self {
            Self::Systemd => "`journalctl --user -u postern`",
            Self::Launchd => "run/log in the home",
        }
    }

    fn start(self, file: &Path) -> Result<(), Error> {
        match self {
            Self::Systemd => {
                systemctl(&["daemon-reload"])?;
                // Refused when there is nothing to reset.
                let _ = systemctl(&["reset-failed", UNIT]);
                systemctl(&["enable", "--now", UNIT])
            }
            Self::Launchd => {
                launchctl("enable", None)?;
                launchctl("bootstrap", Some(file))
            }
        }
    }

    /// Both refuse to stop what is not running, so the home's lock is the test of success.
    pub fn stop(self) {
        match self {
            Self::Systemd => drop(systemctl(&["stop", UNIT])),
            Self::Launchd => {
                let _ = launchctl("bootout", None);
                // It returns before the job has gone.
                within_patience(|| launchctl("print", None).is_err());
            }
        }
    }
}

fn systemctl(arguments: &[&str]) -> Result<(), Error> {
    let next = "without a systemd user session, start `postern serve` from your login instead";
    run(Command::new("systemctl").arg("--user").args(arguments), next)
}

fn launchctl(verb: &str, file: Option<&Path>) -> Result<(), Error> {
    let domain = format!("gui/{}", nix::unistd::getuid());
    let mut command = Command::new("/bin/launchctl");
    match file {
        Some(file) => command.args([verb, &domain]).arg(file),
        None => command.args([verb, &format!("{domain}/{LABEL}")]),
    };
    run(&mut command, "run this in a desktop session, and without sudo")
}

/// It has none of systemd's own sandboxing: in a user's service that implies `no_new_privs` or a
/// user namespace, which would cost the hardened install its group and hide who is calling.
fn unit(program: &str, home: &str) -> String {
    let program = program.replace('%', "%%");
    let home = home.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%").replace('$', "$$");
    format!(
        r#"[Unit]
Description=Postern, a secrets broker for AI agents

[Service]
Type=exec
ExecStart="{program}" --home "{home}" serve
Restart=on-failure
RestartSec=1
KillMode=mixed

[Install]
WantedBy=default.target
"#
    )
}

fn plist(program: &str, home: &str) -> String {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let (program, home) = (escape(program), escape(home));
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
  <key>Label</key><string>{LABEL}</string>
  <key>ProgramArguments</key>
  <array>
    <string>{program}</string>
    <string>--home</string><string>{home}</string>
    <string>serve</string>
  </array>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>LimitLoadToSessionType</key><string>Aqua</string>
  <key>ProcessType</key><string>Interactive</string>
  <key>Umask</key><integer>63</integer>
  <key>StandardErrorPath</key><string>{home}/run/log</string>
</dict>
</plist>
"#
    )
}
