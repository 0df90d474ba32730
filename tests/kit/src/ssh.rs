//! Real SSH servers on loopback, which log in the test account only.

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use crate::{CANARY, Owner, Process, Scratch, command, eventually, free_port, run, user};

const SSHD: &str = "/usr/sbin/sshd";

/// OpenSSH with its default `MaxSessions`. It has every method of [`SshServer`].
pub struct Sshd(SshServer);

/// Dropbear, on Linux. It has every method of [`SshServer`].
pub struct Dropbear(SshServer);

/// Commands have [`Self::dir`] as `HOME`, but may start elsewhere: `cd` first. The key in [`Self::key_file`] is authorized.
pub struct SshServer {
    pub port: u16,
    /// The Ed25519 host key, as a `host_keys` entry.
    pub host_key: String,
    /// An unencrypted Ed25519 private key.
    pub key_file: String,
    process: Option<Process>,
    launch: Command,
    folder: Scratch,
}

impl Sshd {
    /// `directives` come first in its configuration, so they win. `{dir}` stands for its folder.
    #[track_caller]
    pub fn start(directives: &str) -> Self {
        Self::launch(SshServer::new(SSHD), directives, None)
    }

    /// On Linux: with this login shell, [`SshServer::dir`] as the home, and [`CANARY`] as the password.
    /// It can give terminals, which it otherwise could not hand to the group `tty`.
    #[track_caller]
    pub fn with_account(shell: &str, directives: &str) -> Self {
        Self::launch(SshServer::new(SSHD), directives, Some(shell))
    }

    /// On Linux, as root: with real sudo, these `sudoers`, and [`CANARY`] as the account's password.
    /// Only this server sees them, in a mount namespace with a throwaway `/etc`.
    #[track_caller]
    pub fn with_sudo(sudoers: &str) -> Self {
        let script = r#"for path in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 none $path; done
            mkdir /run/etc /run/work
            mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work none /etc
            printf '%s\n' "Defaults !fqdn, !syslog" "$1" > /etc/sudoers
            usermod --append --groups tty --password "$2" "$0"
            shift 2
            exec setpriv --reuid "$0" --regid "$0" --init-groups "$@""#;
        let (mut server, name) = (SshServer::new(SSHD), user().name);
        server.launch = Command::new("unshare");
        server.launch.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        server.launch.args(["--mount", "--propagation", "private", "sh", "-ec", script, &name]);
        server.launch.args([&sudoers.replace("{user}", &name), &password_hash(), SSHD]);
        Self::launch(server, "", None)
    }

    #[track_caller]
    fn launch(mut server: SshServer, directives: &str, shell: Option<&str>) -> Self {
        let (dir, port) = (server.dir().display().to_string(), server.port);
        let config = format!(
            "{}\nListenAddress 127.0.0.1:{port}\nHostKey {dir}/host_key\nPidFile none\n\
             AuthorizedKeysFile {dir}/.ssh/authorized_keys\nStrictModes no\nUsePAM no\n\
             PermitUserRC no\nLogLevel VERBOSE\nSetEnv HOME={dir}\nSubsystem sftp internal-sftp\n",
            directives.replace("{dir}", &dir)
        );
        let config = server.file("sshd_config", config);
        server.launch.args(["-D", "-e", "-f", &config]);
        if let Some(shell) = shell {
            server.replace_account(shell);
        }
        server.start();
        Self(server)
    }
}

impl Dropbear {
    /// With [`CANARY`] as the account's password.
    #[track_caller]
    pub fn start() -> Self {
        let mut server = SshServer::new("dropbear");
        let [from, key, pid] = ["host_key", "dropbear_key", "pid"].map(|n| server.dir().join(n));
        run(command("dropbearconvert").args(["openssh", "dropbear"]).arg(from).arg(&key)).ok();
        let address = format!("127.0.0.1:{}", server.port);
        server.launch.args(["-F", "-E", "-p", &address, "-r"]).arg(key).arg("-P").arg(pid);
        server.replace_account("/bin/sh");
        server.start();
        Self(server)
    }
}

impl SshServer {
    fn new(program: &str) -> Self {
        let mut server = Self {
            port: free_port(),
            host_key: String::new(),
            key_file: String::new(),
            process: None,
            launch: command(program),
            folder: Scratch::new(),
        };
        server.host_key = public_key(&server.keygen("host_key", &["-t", "ed25519"]));
        server.key_file = server.keygen("user_key", &["-t", "ed25519"]);
        server.file(".ssh/authorized_keys", public_key(&server.key_file) + "\n");
        server
    }

    /// nss_wrapper shows this one server an account file of our own.
    fn replace_account(&mut self, shell: &str) {
        let hash = password_hash();
        let (user, dir) = (user(), self.dir().display());
        let (name, uid, gid) = (user.name, user.uid, user.gid);
        let passwd = self.file("passwd", format!("{name}:{hash}:{uid}:{gid}::{dir}:{shell}\n"));
        let group = self.file("group", format!("{name}:x:{gid}:\n"));
        self.launch.env("LD_PRELOAD", "libnss_wrapper.so");
        self.launch.env("NSS_WRAPPER_PASSWD", passwd).env("NSS_WRAPPER_GROUP", group);
    }

    #[track_caller]
    fn start(&mut self) {
        let process = self.process.insert(Process::spawn(&mut self.launch));
        eventually("the SSH server's greeting", || {
            assert!(process.running(), "the SSH server exited");
            TcpStream::connect(("127.0.0.1", self.port))
                .is_ok_and(|mut to| to.read(&mut [0]).is_ok())
        });
    }

    pub fn dir(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file under [`Self::dir`], and gives its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        self.folder.file(name, content)
    }

    /// Runs ssh-keygen with these arguments, and gives the private key's path.
    #[track_caller]
    pub fn keygen(&self, name: &str, args: &[&str]) -> String {
        let path = format!("{}/{name}", self.dir().display());
        run(command("ssh-keygen").args(["-q", "-N", "", "-C", "", "-f", &path]).args(args)).ok();
        path
    }

    /// Adds a line to `authorized_keys`.
    pub fn authorize(&self, line: &str) {
        let before = fs::read_to_string(self.dir().join(".ssh/authorized_keys")).unwrap();
        self.file(".ssh/authorized_keys", format!("{before}{line}\n"));
    }

    /// The content of [`Self::key_file`].
    pub fn key(&self) -> Vec<u8> {
        fs::read(&self.key_file).unwrap()
    }

    /// A credential file with `auth = { kind = "key" }`. `rest` follows the `[ssh]` table's last key.
    pub fn credential(&self, name: &str, rest: &str) -> String {
        format!(
            "name = {name:?}\n\n[ssh]\nhost = \"127.0.0.1\"\nport = {}\nuser = {:?}\n\
             host_keys = [{:?}]\nauth = {{ kind = \"key\" }}\n{rest}\n",
            self.port,
            user().name,
            self.host_key
        )
    }

    /// Adds [`Self::credential`] with [`Self::key`].
    #[track_caller]
    pub fn add_to(&self, owner: &Owner, name: &str, rest: &str) {
        owner.add(&self.credential(name, rest), self.key());
    }

    /// The listening process. Each connection is a descendant.
    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the server runs").pid()
    }

    pub fn log(&self) -> String {
        self.process.as_ref().expect("the server runs").log()
    }
}

fn password_hash() -> String {
    run(command("openssl").args(["passwd", "-5", CANARY])).ok().stdout.trim().into()
}

/// The type and the base64 in the `.pub` file beside a private key.
pub fn public_key(private_file: &str) -> String {
    fs::read_to_string(format!("{private_file}.pub")).unwrap().trim().into()
}

impl Deref for Sshd {
    type Target = SshServer;

    fn deref(&self) -> &SshServer {
        &self.0
    }
}

impl Deref for Dropbear {
    type Target = SshServer;

    fn deref(&self) -> &SshServer {
        &self.0
    }
}
