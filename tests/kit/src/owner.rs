//! The person at the command line.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use crate::{Agent, Output, PASSPHRASE, Scratch, Value, binary, command, run, wait_for};

/// Runs `postern` with a throwaway `HOME` and `POSTERN_HOME`. Clones share them.
#[derive(Clone)]
pub struct Owner(Arc<Scratch>);

impl Owner {
    pub(crate) fn new() -> Self {
        let scratch = Scratch::new();
        scratch.file("passphrase", PASSPHRASE);
        Self(Arc::new(scratch))
    }

    /// The folder that commands start in, and their `HOME`.
    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    /// `POSTERN_HOME`.
    pub fn home(&self) -> PathBuf {
        self.dir().join("home")
    }

    /// Writes a file under [`Self::dir`], and gives its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        self.0.file(name, content)
    }

    pub fn passphrase_file(&self) -> String {
        format!("{}/passphrase", self.dir().display())
    }

    /// `postern`, ready for arguments. Finish it with [`run`] or [`crate::Process::spawn`].
    pub fn command(&self) -> Command {
        self.program(binary())
    }

    /// Any program in the same surroundings. `$POSTERN` names the binary.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = command(program);
        command.current_dir(self.dir()).env("HOME", self.dir());
        command.env("POSTERN_HOME", self.home()).env("POSTERN", binary());
        // Never the machine's own bus, whose screen lock would end the test's sessions.
        command
            .env("DBUS_SYSTEM_BUS_ADDRESS", format!("unix:path={}/no-bus", self.dir().display()));
        command
    }

    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Output {
        run(self.command().args(args))
    }

    /// [`Self::cli`] with `--passphrase-file`.
    #[track_caller]
    pub fn signed(&self, args: &[&str]) -> Output {
        run(self.command().args(args).args(["--passphrase-file", &self.passphrase_file()]))
    }

    #[track_caller]
    pub fn init(&self) {
        self.signed(&["init"]).ok();
    }

    #[track_caller]
    pub fn unlock(&self) {
        self.signed(&["unlock"]).ok();
    }

    /// Adds a credential file. Its relative paths start at [`Self::dir`].
    #[track_caller]
    pub fn add(&self, toml: &str, secret: impl AsRef<[u8]>) {
        self.try_add(toml, secret).ok();
    }

    /// [`Self::add`], where it may fail. The secret's file is removed afterwards.
    #[track_caller]
    pub fn try_add(&self, toml: &str, secret: impl AsRef<[u8]>) -> Output {
        let (rules, secret) = (self.file("credential.toml", toml), self.file("secret", secret));
        let output = self.signed(&["add", &rules, "--secret-file", &secret]);
        std::fs::remove_file(secret).unwrap();
        output
    }

    /// A new `postern mcp`, past its handshake.
    #[track_caller]
    pub fn agent(&self) -> Agent {
        let mut agent = Agent::spawn(self, self.command().arg("mcp"));
        agent.initialize();
        agent
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.cli(&["status", "--json"]).json()
    }

    /// The first process with this role in `status`, such as `front` or `http-exec`.
    #[track_caller]
    pub fn pid_of(&self, role: &str) -> u32 {
        let status = self.status();
        let found = status["processes"].as_array().unwrap().iter().find(|p| p["role"] == role);
        found.unwrap_or_else(|| panic!("no {role} in {status}"))["pid"].as_u64().unwrap() as u32
    }

    /// The cards as any process sees them.
    #[track_caller]
    pub fn pending(&self) -> Vec<Value> {
        serde_json::from_value(self.cli(&["pending", "--json"]).ok().json()).unwrap()
    }

    /// [`Self::pending`] with the passphrase: bodies, queries, diffs and a run's arguments too.
    #[track_caller]
    pub fn whole(&self) -> Vec<Value> {
        serde_json::from_value(self.signed(&["pending", "--whole", "--json"]).ok().json()).unwrap()
    }

    /// One card from [`Self::pending`], as `pending --whole` prints it for a person.
    #[track_caller]
    pub fn whole_text(&self, card: &Value) -> String {
        self.signed(&["pending", "--whole", card["id"].as_str().unwrap()]).ok().stdout
    }

    #[track_caller]
    pub fn sessions(&self) -> Vec<Value> {
        serde_json::from_value(self.cli(&["sessions", "--json"]).ok().json()).unwrap()
    }

    /// Waits for a card of this kind: `grant`, `operation`, `credential` or `settle`.
    #[track_caller]
    pub fn wait_for_card(&self, kind: &str) -> Value {
        wait_for(&format!("a card of kind {kind}"), || {
            self.pending().into_iter().find(|card| card["kind"] == kind)
        })
    }

    /// Approves a card from [`Self::pending`].
    #[track_caller]
    pub fn approve(&self, card: &Value) {
        self.signed(&["approve", card["id"].as_str().unwrap()]).ok();
    }

    #[track_caller]
    pub fn deny(&self, card: &Value) {
        self.cli(&["deny", card["id"].as_str().unwrap()]).ok();
    }

    /// Every line of `postern log --json`.
    #[track_caller]
    pub fn journal(&self) -> Vec<Value> {
        let log = self.cli(&["log", "--json"]).ok().stdout;
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
