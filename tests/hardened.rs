//! The hardened install, and what only root can see of the broker's processes.
//!
//! Each install is made in a mount namespace of its own, over throwaway copies of `/etc`,
//! `/usr/local/bin`, `/var/lib` and `/run`.
#![cfg(test)]
#![cfg(target_os = "linux")]

use kit::{
    Agent, Broker, CANARY, Output, Process, Response, Server, Terminal, eventually, json, run,
};
use nix::unistd::Group;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const PROGRAM: &str = "/usr/local/bin/postern";

/// Runs the calling test again in a test root, where `test` is its body.
fn in_test_root(test: impl FnOnce(Machine)) {
    if env::var_os("POSTERN_TEST_ROOT").is_some() {
        assert!(fs::read_dir("/var/lib").unwrap().next().is_none(), "not in a test root");
        return test(Machine(Broker::new()));
    }
    let mounts =
        "for path in /run /usr/local/bin /var/lib; do mount -t tmpfs -o mode=755 none $path; done
        mkdir /run/etc /run/work
        mount -t overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work none /etc
        exec \"$@\"";
    let mut again = Command::new("unshare");
    again.args(["--mount", "--propagation", "private", "sh", "-ec", mounts, "sh"]);
    again.arg(env::current_exe().unwrap()).args(["--ignored", "--exact"]);
    let output =
        run(again.arg(std::thread::current().name().unwrap()).env("POSTERN_TEST_ROOT", "1"));
    assert!(output.ok().stdout.contains("1 passed"));
}

/// The kit's broker is the plain install. The other methods use the hardened one.
struct Machine(Broker);

impl Machine {
    fn as_root(&self, args: &[&str]) -> Output {
        let mut harden = Command::new(kit::binary());
        harden.arg("--home").arg(self.0.home()).args(["harden", "--user", &kit::user().name]);
        run(harden.args(args))
    }

    /// A plain install with one credential, hardened.
    fn with_credential(mut self) -> (Self, Server) {
        let server = Server::tls(|_| Response::json(json!({"id": 7})));
        self.0.init();
        self.0.restart();
        self.0.add(&server.credential("api"), CANARY);
        self.0.stop();
        self.as_root(&[]).ok();
        (self, server)
    }

    fn home(&self) -> PathBuf {
        format!("/var/lib/postern/{}", kit::user().uid).into()
    }

    fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.0.program(program);
        command.env_remove("POSTERN_HOME").env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command
    }

    fn cli(&self, args: &[&str]) -> Output {
        run(self.program(PROGRAM).args(args))
    }

    fn signed(&self, args: &[&str]) -> Output {
        self.cli(&[args, &["--passphrase-file", &self.0.passphrase_file()]].concat())
    }

    fn shell(&self, script: &str) -> Output {
        run(self.program("sh").args(["-c", script]).current_dir(self.home()))
    }

    /// As the user, beside the plain home.
    fn beside(&self, script: &str) {
        run(self.program("sh").args(["-ec", script])).ok();
    }

    fn serve(&self) -> Process {
        let serving = Process::spawn(self.program(PROGRAM).arg("serve"));
        eventually("the hardened broker", || self.cli(&["sessions"]).code == 0);
        serving
    }

    /// Reads through the hardened broker, and gives the agent and its card.
    fn read(&self) -> (Agent, kit::Value) {
        let stay = format!("{PROGRAM} mcp; :");
        let mut agent = Agent::spawn(&self.0, self.program("/bin/sh").args(["-c", &stay]));
        agent.initialize();
        let call = agent.start("http_request", json!({"capability": "api.read", "path": "/"}));
        let card =
            kit::wait_for("a card", || self.cli(&["pending", "--json"]).json().get(0).cloned());
        self.signed(&["approve", card["id"].as_str().unwrap()]).ok();
        assert_eq!(agent.finish(call)["result"]["json"]["id"], 7);
        (agent, card)
    }
}

fn root(script: &str) {
    run(Command::new("sh").args(["-ec", script])).ok();
}

fn install_sudo_and_systemctl() {
    let tools = "install -m 4755 /usr/bin/setpriv /run/become; cd /usr/local/bin
        printf '#!/bin/sh\\nexec /run/become --reuid 0 --regid 0 --clear-groups \"$@\"' > sudo
        printf %s \"$0\" > systemctl; chmod 755 sudo systemctl";
    run(Command::new("sh").args(["-ec", tools, include_str!("systemctl.sh")])).ok();
}

fn group() -> u32 {
    Group::from_name("_postern").unwrap().unwrap().gid.as_raw()
}

/// Its real, effective, saved and file system groups.
fn groups_of(pid: u64) -> Vec<u32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("Gid:")).unwrap();
    line.split_whitespace().map(|gid| gid.parse().unwrap()).collect()
}

fn files(directory: &Path) -> BTreeMap<std::ffi::OsString, Vec<u8>> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn a_home_is_moved_upgraded_and_moved_back_without_loss() {
    in_test_root(|machine| {
        let (mut machine, _server) = machine.with_credential();
        assert!(!machine.0.home().exists());
        let serving = machine.serve();
        machine.signed(&["unlock"]).ok();
        assert_eq!(machine.cli(&["status", "--json"]).json()["hardened"], true);
        let (_agent, card) = machine.read();
        assert_eq!(card["verified"]["executable"], json!(fs::canonicalize("/bin/sh").unwrap()));
        machine.cli(&["log", "verify"]).ok();
        let journal = machine.cli(&["log", "--json"]).ok().stdout;
        assert!(journal.contains("api.read") && journal.contains(PROGRAM), "{journal}");

        let before = fs::metadata(PROGRAM).unwrap().ino();
        machine.as_root(&[]).ok();
        let after = fs::metadata(PROGRAM).unwrap();
        assert_ne!(after.ino(), before);
        assert_eq!((after.uid(), after.gid(), after.mode() & 0o7777), (0, group(), 0o2755));

        machine.as_root(&["--undo"]).fails(1, "stop it");
        drop(serving);
        let kept = |home: PathBuf| ["vault", "journal"].map(|name| files(&home.join(name)));
        let hardened = kept(machine.home().join("private"));
        machine.as_root(&["--undo"]).ok();
        assert_eq!(kept(machine.0.home()), hardened);
        assert_eq!(fs::metadata(PROGRAM).unwrap().mode() & 0o7777, 0o755);
        assert!(!Path::new("/var/lib/postern").exists());
        assert!(Group::from_name("_postern").unwrap().is_none());
        machine.0.restart();
        machine.0.cli(&["show", "api"]).ok();
    });
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn setup_hardens_through_sudo_and_takes_the_service_along() {
    in_test_root(|machine| {
        install_sudo_and_systemctl();
        let plain = |args: &[&str]| run(machine.program(kit::binary()).args(args));
        plain(&["service", "install"]).ok();
        plain(&["setup", "--passphrase-file", &machine.0.passphrase_file()]).ok();
        let status = machine.cli(&["status", "--json"]).json();
        assert_eq!((&status["state"], &status["hardened"]), (&json!("unlocked"), &json!(true)));
        assert!(!files(&machine.home().join("private/vault")).is_empty());
        let report = machine.cli(&["doctor", "--json"]).ok().json();
        for check in ["install", "service"] {
            let found = report.as_array().unwrap().iter().find(|it| it["check"] == check);
            assert_eq!(found.unwrap()["verdict"], "ok", "{report}");
        }
        machine.cli(&["harden", "--undo"]).ok();
        machine.signed(&["unlock"]).ok();
        assert_eq!(machine.cli(&["status", "--json"]).json()["hardened"], false);
        machine.cli(&["service", "uninstall"]).ok();
    });
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn doctor_and_status_name_what_is_wrong_with_a_disk_that_they_cannot_look_at() {
    in_test_root(|machine| {
        root("mount -o remount,size=4m,nr_inodes=200 /var/lib");
        let (machine, _server) = machine.with_credential();
        let _serving = machine.serve();
        let vault = machine.home().join("private/vault").display().to_string();
        for (harm, mend, cause) in [
            ("! cat /dev/zero >/var/lib/f", "rm /var/lib/f", "the disk is full"),
            ("cd /var/lib; ! touch $(seq -f f%g 200)", "rm /var/lib/f*", "the disk has no inodes"),
            (&*format!("chmod u-w {vault}"), &*format!("chmod u+w {vault}"), "its permissions"),
            (
                &format!("mount -o bind,ro {vault} {vault}"),
                &format!("umount {vault}"),
                "the disk is read-only",
            ),
        ] {
            root(harm);
            let cause = format!("cannot be written, because {cause}");
            assert!(machine.cli(&["doctor"]).fails(1, "").stdout.contains(&cause), "{cause}");
            assert!(machine.cli(&["status"]).stdout.contains(&cause), "{cause}");
            root(mend);
            assert!(machine.cli(&["status", "--json"]).json()["storage"].is_null());
        }
    });
}

// P22
#[test]
#[ignore = "needs root: use scripts/test"]
fn the_user_cannot_read_the_vault_change_the_journal_or_replace_a_socket() {
    in_test_root(|machine| {
        let (machine, _server) = machine.with_credential();
        let _serving = machine.serve();
        let first = |name| {
            let directory = Path::new("private").join(name);
            directory.join(files(&machine.home().join(&directory)).pop_first().unwrap().0)
        };
        let attempts = [
            format!("cat {:?}", first("vault")),
            format!("echo >> {:?}", first("journal")),
            format!("echo >> {PROGRAM}"),
            "chmod 777 private/vault".into(),
            "chmod 777 private".into(),
            "mv private other".into(),
            "mv run other".into(),
            "rm run/owner.sock".into(),
            "rm run/lock".into(),
            "mv run/agent.sock run/other".into(),
        ];
        for attempt in attempts {
            let said = machine.shell(&attempt).stderr;
            assert!(said.contains("denied") || said.contains("not permitted"), "{attempt}: {said}");
        }
    });
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn files_of_the_users_own_in_the_old_home_stay() {
    in_test_root(|machine| {
        let own = ["home/notes", "home/run/notes"].map(|name| machine.0.file(name, "mine"));
        machine.as_root(&[]).ok();
        assert!(own.iter().all(|file| fs::read(file).unwrap() == b"mine"));
    });
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn a_folder_that_is_no_home_is_left_alone() {
    in_test_root(|machine| {
        for name in ["vault/notes", "vault/secrets", "vault/checkpoint/x", "journal/2026.jsonl"] {
            let file = machine.0.file(&format!("home/{name}"), "my own words");
            machine.as_root(&[]).fails(1, "not a file of Postern's");
            assert!(Path::new(&file).exists() && !machine.0.home().join("run").exists());
            assert!(!machine.home().exists());
            machine.beside("rm -r home");
        }
    });
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn no_link_in_the_plain_home_is_followed() {
    in_test_root(|machine| {
        machine.beside("mkdir -m 700 home other; touch other/lock; ln -s ../other home/run");
        machine.as_root(&[]).fails(1, "symbolic link");
        machine.beside("test -e other/lock; rm -r home");

        let (machine, _server) = machine.with_credential();
        let vault = files(&machine.home().join("private/vault"));
        machine.beside(&format!("ln -s {:?} home", machine.home().join("run")));
        machine.as_root(&["--undo"]).fails(1, "symbolic link");
        // Through a link above the home, it is the lack of the group that stops it.
        let mut undo = Command::new(kit::binary());
        undo.arg("--home").arg(machine.0.home().join("inner"));
        run(undo.args(["harden", "--undo", "--user", &kit::user().name])).fails(1, "denied");
        assert_eq!(files(&machine.home().join("private/vault")), vault);
    });
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn hardening_again_finishes_a_move_and_loses_no_vault() {
    in_test_root(|mut machine| {
        machine.as_root(&[]).ok();
        let serving = machine.serve();
        machine.0.init();
        machine.0.restart();
        machine.0.stop();
        machine.beside("cp -a home backup");
        machine.as_root(&[]).fails(1, "stop it");
        drop(serving);
        let (plain, hardened) = (machine.0.home(), machine.home().join("private"));
        let (vault, displaced) = (files(&plain.join("vault")), files(&hardened.join("journal")));
        machine.as_root(&[]).ok();
        assert_eq!(files(&hardened.join("vault")), vault);
        let left: Vec<_> = plain.read_dir().unwrap().map(|it| files(&it.unwrap().path())).collect();
        assert_eq!(left, [displaced]);

        // As an interruption leaves it.
        machine.beside("rm -r home; mv backup home");
        machine.as_root(&[]).ok();
        assert!(!plain.exists());

        machine.0.init();
        let second = files(&plain.join("vault"));
        machine.as_root(&[]).fails(1, "Both were kept");
        assert_eq!([&plain, &hardened].map(|it| files(&it.join("vault"))), [second, vault]);
    });
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn a_second_account_can_set_up_and_go_back_while_the_first_stays() {
    in_test_root(|machine| {
        install_sudo_and_systemctl();
        machine.as_root(&[]).ok();
        fs::rename(machine.home(), "/var/lib/postern/1").unwrap();
        machine.cli(&["service", "install"]).fails(1, "run `postern harden`");
        machine.signed(&["setup"]).ok();
        assert!(machine.home().join("private/vault/secrets").exists());
        machine.cli(&["harden", "--undo"]).ok();
        let copy = || machine.program(machine.0.dir().join(".postern/postern"));
        run(copy().args(["unlock", "--passphrase-file", &machine.0.passphrase_file()])).ok();
        run(copy().args(["service", "uninstall"])).ok();
        assert_eq!(fs::metadata(PROGRAM).unwrap().mode() & 0o7777, 0o2755);
    });
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn a_connection_of_another_account_is_refused_without_a_scan() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let local = listener.local_addr().unwrap();
    let script = format!("exec 3<>/dev/tcp/127.0.0.1/{}; read <&3", local.port());
    let _theirs = Process::spawn(kit::command("bash").args(["-c", &script]));
    let (_accepted, peer) = listener.accept().unwrap();
    assert!(os::peer::tcp_descent_test(local, peer).is_none());
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn no_library_is_preloaded_into_the_hardened_program() {
    in_test_root(|machine| {
        machine.as_root(&[]).ok();
        let source =
            "#include <unistd.h>\n__attribute__((constructor)) void run(void) { _exit(42); }";
        let (source, library) = (machine.0.file("it.c", source), machine.0.dir().join("it.so"));
        run(machine.program("cc").args(["-shared", "-fPIC", &source, "-o"]).arg(&library)).ok();
        let code = |program: &Path| {
            run(machine.program(program).env("LD_PRELOAD", &library).arg("--version")).code
        };
        assert_eq!((code(&kit::binary()), code(Path::new(PROGRAM))), (42, 0));
    });
}

// P22
#[test]
#[ignore = "needs root: use scripts/test"]
fn a_broker_without_the_group_is_refused_before_the_passphrase_is_asked_for() {
    in_test_root(|mut machine| {
        machine.as_root(&[]).ok();
        machine.0.init();
        machine.0.serve();
        let terminal = Terminal::start(machine.0.program(PROGRAM).arg("unlock"));
        assert_eq!(terminal.exit_code(), 3);
        let screen = terminal.history();
        assert!(screen.contains("not the hardened install's program"), "{screen}");
        assert!(!screen.to_lowercase().contains("passphrase"), "{screen}");
        // The bit can be kept from taking effect. The check cannot.
        let muted = run(machine.0.program("setpriv").args(["--no-new-privs", PROGRAM, "sessions"]));
        muted.fails(3, "not the hardened install's program");
    });
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn no_command_lends_the_group() {
    in_test_root(|machine| {
        let (machine, _server) = machine.with_credential();
        let elsewhere = machine.0.dir().join("elsewhere");
        machine
            .cli(&["--home", elsewhere.to_str().unwrap(), "serve"])
            .fails(1, "its own home only");
        assert!(!elsewhere.exists());
        run(machine.program(kit::binary()).arg("serve")).fails(1, "/usr/local/bin/postern serve");

        let _serving = machine.serve();
        let vault = machine.home().join("private/vault");
        let vault = vault.join(files(&vault).pop_first().unwrap().0);
        machine.cli(&["unlock", "--passphrase-file", vault.to_str().unwrap()]).fails(1, "denied");
        machine.signed(&["unlock"]).ok();
        let own = kit::user().gid.as_raw();
        let child = machine.cli(&["run", "--", "grep", "Gid:", "/proc/self/status"]).ok().stdout;
        assert_eq!(child, format!("Gid:\t{own}\t{own}\t{own}\t{own}\n"));
        let mut echo = machine.program(PROGRAM);
        echo.env("TMPDIR", "/tmp/.").args(["run", "--", "printenv", "TMPDIR"]);
        assert_eq!(run(&mut echo).ok().stdout, "/tmp/.\n");
        let (agent, _) = machine.read();
        assert_eq!(groups_of(kit::family(agent.process.pid())[0].into()), [own; 4]);
        let facts = machine.cli(&["sandbox", "verify", "http-exec"]).ok().stdout;
        assert!(facts.contains("use the install's group"), "{facts}");
        for process in machine.cli(&["status", "--json"]).json()["processes"].as_array().unwrap() {
            let kept = if process["role"] == "http-exec" { own } else { group() };
            assert_eq!(
                groups_of(process["pid"].as_u64().unwrap()),
                [own, kept, kept, kept],
                "{process}"
            );
        }
    });
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn root_copies_nothing_that_the_user_could_not_read() {
    in_test_root(|mut machine| {
        machine.0.init();
        machine.0.serve();
        machine.as_root(&[]).fails(1, "stop it");
        machine.0.stop();
        let vault = files(&machine.0.home().join("vault"));
        let roots = machine.0.home().join("journal/000000000099.jsonl");
        root(&format!("umask 77; echo x > {roots:?}"));
        machine.as_root(&[]).fails(1, "denied");
        assert!(!machine.home().exists() && !Path::new(PROGRAM).exists());
        assert_eq!(files(&machine.0.home().join("vault")), vault);
        assert!(roots.exists());
    });
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn nothing_is_installed_where_it_would_protect_nothing() {
    in_test_root(|machine| {
        root("chmod 777 /usr/local/bin");
        machine.as_root(&[]).fails(1, "other than root");
        root("chmod 755 /usr/local/bin; mount -o remount,nosuid /usr/local/bin");
        machine.as_root(&[]).fails(1, "nosuid");
        root("mount -o remount,suid /usr/local/bin; echo _postern:x:61234:daemon >> /etc/group");
        machine.as_root(&[]).fails(1, "has members");
        assert!(!Path::new(PROGRAM).exists());
    });
}

#[test]
#[ignore = "needs root: use scripts/test"]
fn a_service_learns_of_a_desktop_that_starts_after_it() {
    in_test_root(|Machine(mut broker)| {
        let systemctl =
            "printf '#!/bin/sh\\necho HOME=$HOME; cat $HOME/session' > /usr/local/bin/it
            chmod 755 /usr/local/bin/it; mount --bind /usr/local/bin/it /bin/systemctl";
        run(Command::new("sh").args(["-ec", systemctl])).ok();
        broker.file("session", "");
        broker.serve_with(
            broker.program("sh").args(["-c", "SYSTEMD_EXEC_PID=$$ exec $POSTERN serve"]),
        );
        let has_desktop = || broker.cli(&["doctor"]).stdout.contains("cards appear on the desktop");
        assert!(!has_desktop());
        broker.file("session", format!("WAYLAND_DISPLAY={}/none\n", broker.dir().display()));
        eventually("the desktop", has_desktop);
    });
}

// P22
#[test]
#[ignore = "needs root: use scripts/test"]
fn neither_side_deals_with_another_account() {
    let mut broker = Broker::new();
    broker.serve();
    // Root passes the file modes, which leaves the check of the peer.
    let ours = std::os::unix::net::UnixStream::connect(broker.home().join("run/agent.sock"));
    let mut ours = protocol::wire::Blocking(ours.unwrap());
    let hello = protocol::wire::Hello::new(protocol::wire::Door::Desk);
    assert!(ours.send(&hello).and_then(|()| ours.receive::<protocol::wire::Hello>()).is_err());
    run(broker.command().uid(0).arg("sessions")).fails(1, "belongs to another account");

    let socket = broker.home().join("run/agent.sock");
    fs::remove_file(&socket).unwrap();
    let _roots = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    std::os::unix::fs::chown(&socket, Some(kit::user().uid.as_raw()), None).unwrap();
    broker.cli(&["sessions"]).fails(3, "not your Postern broker: it belongs to another account");
}

// P24
#[test]
#[ignore = "needs root: use scripts/test"]
fn each_role_has_its_own_descriptors_and_no_environment() {
    let (mut broker, server) = (Broker::new(), Server::tls(|_| Response::json(json!({}))));
    broker.init();
    broker.serve_with(broker.command().env("SOME_TOKEN", "in-the-environment").arg("serve"));
    broker.unlock();
    let mut agent = broker.agent();
    for name in ["one", "two"] {
        broker.add(&server.credential(name), CANARY);
        agent.grant(name);
        assert_eq!(agent.get(&format!("{name}.read"), "/")["state"], "completed");
    }
    let processes = broker.status()["processes"].take();
    eventually("each socket having one holder", || {
        let mut holders = BTreeMap::new();
        processes.as_array().unwrap().iter().all(|process| {
            let (pid, role) = (&process["pid"], process["role"].as_str().unwrap());
            assert!(
                fs::read(format!("/proc/{pid}/environ")).unwrap().iter().all(|&byte| byte == 0)
            );
            let open = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
            open.filter_map(|fd| Some((fd.file_name(), fd.path().read_link().ok()?))).all(
                |(fd, to)| {
                    let to = to.to_str().unwrap();
                    let expected = match (role, fd.to_str().unwrap()) {
                        _ if to.starts_with("socket:") => {
                            return holders.insert(to.to_owned(), pid).is_none_or(|it| it == pid);
                        }
                        ("supervisor", _) => true,
                        (_, "0" | "1") => to == "/dev/null",
                        (_, "2") => to.starts_with("pipe:"),
                        _ if to.starts_with("anon_inode:[event") => true,
                        ("front", _) => Path::new(to).starts_with(broker.home().join("journal")),
                        ("vault", _) => Path::new(to).starts_with(broker.home().join("vault")),
                        _ => false,
                    };
                    assert!(expected, "the {role} has {to} as {fd:?}");
                    true
                },
            )
        })
    });
}
