//! The real processes, in a throwaway home: the broker, and a shim with the demo as its agent.

use crate::client::{Desk, vault};
use crate::failure::{Failure, Outcome};
use crate::passphrase;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use os::home::Home;
use protocol::ids::random;
use protocol::keys::OwnerKeys;
use protocol::messages::desk::Decision;
use serde_json::{Value, json};
use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::{fs::PermissionsExt, net::UnixStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use tempfile::TempDir;

const SIGNED: [&str; 2] = ["--passphrase-file", "passphrase"];

/// Fields are dropped in order: the processes end before their folder goes.
pub struct Stage {
    pub desk: Desk,
    pub keys: OwnerKeys,
    shim: BufReader<UnixStream>,
    requests: u64,
    _processes: [Process; 2],
    pub folder: Folder,
}

pub struct Folder(pub TempDir);

struct Process(Child);

impl Stage {
    /// An unlocked broker that holds one credential.
    pub fn set(rules: &str, secret: &str) -> Outcome<Self> {
        let folder = Folder::new()?;
        let path = |name| folder.0.path().join(name);
        let passphrase = hex::encode(random::<16>());
        fs::write(path("passphrase"), &passphrase)?;
        fs::write(path("billing.toml"), rules)?;
        folder.run(&[&["init"][..], &SIGNED].concat())?;
        let home = Home::locate(Some(path("home")))?;
        let broker = folder.serve(&home)?;
        // Not through the prompt, which would hide this process, and it also plays the agent.
        let keys = passphrase::keys(passphrase.as_bytes(), vault::state(&home)?.salt)?;
        vault::unlock(&home, &keys)?;
        fs::write(path("secret"), secret)?;
        folder.run(&[&["add", "billing.toml", "--secret-file", "secret"][..], &SIGNED].concat())?;
        fs::remove_file(path("secret"))?;

        let mut desk = Desk::open(&home)?;
        // As a console does, so that no dialog opens.
        desk.decide(Decision::Attend, &keys)?;
        let (ours, theirs) = UnixStream::pair()?;
        let theirs = OwnedFd::from(theirs);
        let shim =
            folder.postern()?.arg("mcp").stdin(theirs.try_clone()?).stdout(theirs).spawn()?;
        let _processes = [Process(shim), broker];
        Ok(Self { desk, keys, shim: BufReader::new(ours), requests: 0, _processes, folder })
    }

    /// Calls a tool over MCP, and gives its envelope.
    pub fn call(&mut self, tool: &str, arguments: &Value) -> Outcome<Value> {
        self.requests += 1;
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": {"name": "demo-agent", "version": "1"},
        });
        let params = json!({"name": tool, "arguments": arguments, "_meta": meta});
        let call = json!({"jsonrpc": "2.0", "id": self.requests, "method": "tools/call", "params": params});
        self.shim.get_mut().write_all(format!("{call}\n").as_bytes())?;
        let mut line = String::new();
        self.shim.read_line(&mut line)?;
        let answer: Value = serde_json::from_str(&line)?;
        let text = answer["result"]["content"][0]["text"].as_str();
        Ok(serde_json::from_str(text.ok_or_else(|| super::surprise(&answer))?)?)
    }
}

impl Folder {
    /// In /tmp, since `TMPDIR` may be too long for a socket's path.
    pub fn new() -> io::Result<Self> {
        let mut folder = tempfile::Builder::new();
        folder.prefix("postern-demo-").permissions(Permissions::from_mode(0o700));
        folder.tempdir_in(fs::canonicalize("/tmp")?).map(Self)
    }

    /// Runs a command of the owner's, and gives what it printed.
    pub fn run(&self, args: &[&str]) -> Outcome<String> {
        let output = self.postern()?.args(args).stderr(Stdio::inherit()).output()?;
        if !output.status.success() {
            return Err(Failure::new(format!("the demo's `postern {}` failed", args.join(" "))));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    fn postern(&self) -> io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.env_clear().current_dir(self.0.path()).stdin(Stdio::null());
        command.arg("--home").arg(self.0.path().join("home"));
        Ok(command)
    }

    fn serve(&self, home: &Home) -> Outcome<Process> {
        let log = self.0.path().join("serve.log");
        let serve = self.postern()?.arg("serve").stderr(fs::File::create(&log)?).spawn()?;
        let mut broker = Process(serve);
        while vault::state(home).is_err() {
            if broker.0.try_wait()?.is_some() {
                io::copy(&mut fs::File::open(log)?, &mut io::stderr())?;
                return Err(Failure::new("the demo's broker did not start"));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(broker)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            kill(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGTERM).ok();
            self.0.wait().ok();
        }
    }
}
