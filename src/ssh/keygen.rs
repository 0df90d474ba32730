//! Has `ssh-keygen` open a key that the library cannot.
//!
//! `ssh-keygen` gives a private key out only by rewriting its file. So it gets a copy, and encrypts
//! that under a random passphrase, in the one form that the library surely reads. Both passphrases
//! go through a pipe.

use nix::sys::stat::Mode;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{mkfifo, setsid};
use protocol::ids::random;
use russh::keys::PrivateKey;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use zeroize::Zeroizing;

/// `ssh-keygen` reads no more.
const LONGEST_PASSPHRASE: usize = 1023;
const NOT_RUN: u8 = 127;

pub enum Unopened {
    WrongPassphrase,
    Unreadable,
    NotInstalled,
    System(io::Error),
}

/// `passphrase` is absent if `text` is not encrypted.
pub fn open(text: &str, passphrase: Option<&[u8]>) -> Result<PrivateKey, Unopened> {
    let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    let copy = folder.path().join("key");
    let new = Zeroizing::new(hex::encode(random::<32>()));
    let (answers, mut typing) = io::pipe()?;
    if let Some(old) = passphrase {
        // What follows a line end would be taken as the new passphrase, and an empty one as none.
        if old.len() > LONGEST_PASSPHRASE || old.iter().any(|byte| b"\r\n".contains(byte)) {
            return Err(Unopened::WrongPassphrase);
        }
        typing.write_all(old)?;
        typing.write_all(b"\n")?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&copy)?;
        file.write_all(text.as_bytes())?;
    } else {
        mkfifo(&copy, Mode::S_IRUSR | Mode::S_IWUSR).map_err(io::Error::from)?;
    }
    writeln!(typing, "{0}\n{0}", *new)?;
    drop(typing);

    let (mut complaints, complaining) = io::pipe()?;
    let mut keygen = Command::new("ssh-keygen");
    keygen.args(["-p", "-a", "1", "-f"]).arg(&copy);
    keygen.env("SSH_ASKPASS_REQUIRE", "never").env_remove("DISPLAY").env_remove("WAYLAND_DISPLAY");
    keygen.stdin(answers).stdout(Stdio::null()).stderr(complaining);
    // With a terminal in its session, it would ask there. The fork takes no lock before `exec`.
    let child = os::process::fork(move || setsid().map(|_| keygen.exec()).map_or(1, |_| NOT_RUN))?;
    if passphrase.is_none() {
        let (pipe, text) = (copy.clone(), Zeroizing::new(text.to_owned()));
        std::thread::spawn(move || feed(&pipe, &text));
    }
    let mut said = Vec::new();
    complaints.read_to_end(&mut said)?;
    match waitpid(child, None).map_err(io::Error::from)? {
        WaitStatus::Exited(_, 0) => PrivateKey::read_openssh_file(&copy)
            .and_then(|key| key.decrypt(&*new))
            .map_err(|_| Unopened::Unreadable),
        WaitStatus::Exited(_, code) if code == i32::from(NOT_RUN) => Err(Unopened::NotInstalled),
        _ if String::from_utf8_lossy(&said).contains("incorrect passphrase") => {
            Err(Unopened::WrongPassphrase)
        }
        _ => Err(Unopened::Unreadable),
    }
}

/// A key in the clear never touches the disk. The pipe's name is then free for the encrypted copy.
fn feed(pipe: &Path, text: &str) -> io::Result<()> {
    let mut reader = File::options().write(true).open(pipe)?;
    fs::remove_file(pipe)?;
    reader.write_all(text.as_bytes())
}

impl From<io::Error> for Unopened {
    fn from(error: io::Error) -> Self {
        Self::System(error)
    }
}
