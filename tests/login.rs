//! The broker at login: its service, `setup`, `doctor`, and the screen lock.
#![cfg(test)]

use kit::{Broker, json, run};

/// Everything that a unit or a plist gives a meaning to.
const ODD: &str = "a b%h$HOME&<\"q\\";

#[test]
fn the_plist_parses_and_names_its_paths_exactly() {
    let broker = Broker::new();
    let home = broker.dir().join(ODD);
    let print = ["service", "install", "--print", "--for", "launchd"];
    let plist = run(broker.command().arg("--home").arg(&home).args(print)).ok().stdout;
    let parse =
        "import json, plistlib, sys; print(json.dumps(plistlib.load(open(sys.argv[1], 'rb'))))";
    let file = broker.file("job.plist", plist);
    let job = run(broker.program(kit::python()).args(["-c", parse, &file])).ok().json();
    assert_eq!(job["ProgramArguments"], json!([kit::binary(), "--home", home, "serve"]));
    assert_eq!((&job["RunAtLoad"], &job["Umask"]), (&json!(true), &json!(0o77)));
}

#[test]
fn a_path_cannot_add_a_line_to_a_service_file() {
    let install = ["--home", "x\nExecStartPre=/bin/false", "service", "install", "--print"];
    Broker::new().cli(&install).fails(1, "choose a plainer path");
}

#[cfg(target_os = "linux")]
mod systemd {
    use super::*;
    use kit::Output;
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    const SYSTEMCTL: &str = include_str!("systemctl.sh");

    struct Login(Broker);

    impl Login {
        fn new(systemctl: &str) -> Self {
            let broker = Broker::new();
            let script = broker.file("bin/systemctl.text", systemctl);
            // Copied by another process: a descriptor open for writing here could reach a fork.
            run(broker.program("cp").args([&script, "bin/systemctl"])).ok();
            let mode = fs::Permissions::from_mode(0o755);
            fs::set_permissions(broker.dir().join("bin/systemctl"), mode).unwrap();
            Self(broker)
        }

        fn cli(&self, args: &[&str]) -> Output {
            let path = format!("{}/bin:/usr/bin:/bin", self.0.dir().display());
            run(self.0.command().env("PATH", path).args(args))
        }

        fn has_unit(&self) -> bool {
            self.0.dir().join(".config/systemd/user/postern.service").exists()
        }

        fn check(&self, name: &str) -> kit::Value {
            let report = self.cli(&["doctor", "--json"]).json();
            let found = report.as_array().unwrap().iter().find(|it| it["check"] == name);
            found.unwrap_or_else(|| panic!("no {name} in {report}")).clone()
        }
    }

    impl Drop for Login {
        fn drop(&mut self) {
            self.cli(&["service", "uninstall"]);
        }
    }

    #[test]
    fn the_unit_passes_systemd_analyze() {
        let broker = Broker::new();
        run(broker.program("cp").arg(kit::binary()).arg("p %h & q")).ok();
        let print = ["--home", ODD, "service", "install", "--print"];
        let unit = run(broker.program(broker.dir().join("p %h & q")).args(print)).ok().stdout;
        assert!(unit.contains(r#"/a b%%h$$HOME&<\"q\\" serve"#), "{unit}");
        let file = broker.file("postern.service", unit);
        let mut verify = broker.program("systemd-analyze");
        verify.env("XDG_RUNTIME_DIR", broker.dir()).env("SYSTEMD_OFFLINE", "1");
        let said = run(verify.args(["--user", "verify", &file])).ok().stderr;
        assert!(!said.contains("postern.service"), "{said}");
    }

    #[test]
    fn the_service_is_installed_restarted_and_removed() {
        let login = Login::new(SYSTEMCTL);
        login.cli(&["service", "install"]).ok();
        let first = login.0.pid_of("supervisor");
        login.cli(&["service", "install"]).ok();
        assert_ne!(login.0.pid_of("supervisor"), first);
        login.cli(&["service", "uninstall"]).ok();
        login.cli(&["sessions"]).fails(3, "not running");
        assert!(!login.has_unit() && login.0.home().exists());
        let calls = fs::read_to_string(login.0.dir().join("calls")).unwrap();
        assert!(calls.contains("--user disable postern.service"), "{calls}");
        login.cli(&["service", "uninstall"]).ok();
    }

    // P23
    #[test]
    fn no_service_is_installed_beside_a_broker_that_runs() {
        let mut login = Login::new(SYSTEMCTL);
        login.0.serve();
        login.cli(&["service", "install"]).fails(1, "stop it");
        assert!(!login.has_unit());
    }

    #[test]
    fn without_systemd_the_refusal_names_another_way_and_leaves_no_unit() {
        let login = Login::new("#!/bin/sh\necho 'Failed to connect to bus' >&2; exit 1");
        let refusal = login.cli(&["service", "install"]).fails(1, "Failed to connect to bus");
        assert!(refusal.stderr.contains("postern serve") && !login.has_unit());
    }

    #[test]
    fn setup_without_systemd_says_how_to_go_on_and_ends_by_naming_the_console() {
        let mut login = Login::new("#!/bin/sh\necho 'Failed to connect to bus' >&2; exit 1");
        let passphrase = login.0.passphrase_file();
        let setup = ["setup", "--no-harden", "--passphrase-file", &passphrase];
        login.cli(&setup).fails(1, "`postern serve`").fails(1, "run `postern setup` again");
        login.0.serve();
        let said = login.cli(&setup).ok().stdout;
        assert!(said.lines().last().unwrap().contains("`postern console`"), "{said}");
        assert_eq!(login.0.status()["state"], "unlocked");
    }

    #[test]
    fn setup_ends_with_an_unlocked_broker_and_a_connected_client_and_can_be_repeated() {
        let login = Login::new(SYSTEMCTL);
        login.0.file(".cursor/mcp.json", "{}");
        let passphrase = login.0.passphrase_file();
        for _ in 0..2 {
            let setup =
                ["setup", "--no-harden", "--connect", "cursor", "--passphrase-file", &passphrase];
            login.cli(&setup).ok();
            assert_eq!(login.0.status()["state"], "unlocked");
        }
        for name in ["home", "broker", "service", "cursor"] {
            assert_eq!(login.check(name)["verdict"], "ok", "{}", login.check(name));
        }
        login.cli(&["doctor"]).ok();
    }

    #[test]
    fn doctor_names_the_fix_for_each_fault() {
        let login = Login::new(SYSTEMCTL);
        let fix = |name| login.check(name)["detail"].as_str().unwrap().to_owned();
        assert!(fix("broker").contains("postern serve"));
        assert!(fix("service").contains("postern service install"));
        assert!(fix("install").contains("postern harden"));
        login.0.file(".cursor/mcp.json", r#"{"mcpServers": {"postern": {"command": "/gone"}}}"#);
        assert!(fix("cursor").contains("postern connect cursor"));
        login.0.init();
        fs::set_permissions(login.0.home(), fs::Permissions::from_mode(0o777)).unwrap();
        assert!(fix("home").contains("chmod go-w"));
        assert_eq!(login.cli(&["doctor"]).code, 1);
    }
}

#[cfg(target_os = "linux")]
mod screen {
    use super::*;
    use kit::{CANARY, Process, Response, Server, eventually};
    use nix::sys::signal::{Signal, kill};
    use std::io::Write;
    use std::process::Stdio;

    /// An unlocked broker that takes a private bus for the system's.
    struct Desk {
        logind: Process,
        broker: Broker,
        bus: Process,
    }

    impl Desk {
        fn new() -> Self {
            let mut broker = Broker::new();
            let (bus, logind) = Self::bus_and_logind(&broker);
            broker.init();
            let address = Self::address(&broker);
            broker
                .serve_with(broker.command().env("DBUS_SYSTEM_BUS_ADDRESS", address).arg("serve"));
            let mut desk = Self { logind, broker, bus };
            desk.settle();
            desk.broker.unlock();
            desk
        }

        fn address(broker: &Broker) -> String {
            format!("unix:path={}/bus", broker.dir().display())
        }

        fn bus_and_logind(broker: &Broker) -> (Process, Process) {
            let address = Self::address(broker);
            let config = format!(
                r#"<busconfig><listen>{address}</listen><policy context="default"><allow own="*"/>
                <allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"#
            );
            let config = format!("--config-file={}", broker.file("bus.conf", config));
            let bus =
                Process::spawn(broker.program("dbus-daemon").args([&config, "--print-address"]));
            eventually("the bus", || bus.log().contains("guid="));
            let script = broker.file("logind.py", include_str!("logind.py"));
            let logind = Process::spawn(
                broker.program(kit::python()).args([&script, &address]).stdin(Stdio::piped()),
            );
            eventually("logind", || logind.log().contains("ready"));
            (bus, logind)
        }

        fn send(&mut self, signal: &str) {
            let input = self.logind.child.stdin.as_mut().unwrap();
            input.write_all(format!("{signal}\n").as_bytes()).unwrap();
        }

        /// Returns when the broker has dealt with all that was sent, and listens.
        fn settle(&mut self) {
            let asked = |desk: &Self| desk.logind.log().matches("asked about 2").count();
            let before = asked(self);
            eventually("a question about the other account's session", || {
                self.send("Lock 2");
                self.broker.status();
                asked(self) > before + 1
            });
        }

        fn assert_locked_by(&mut self, cause: impl FnOnce(&mut Self)) {
            self.broker.unlock();
            let vault = self.broker.pid_of("vault");
            cause(self);
            eventually("the end of the unlocked vault", || !kit::alive(vault));
            assert_eq!(self.broker.status()["state"], "locked");
        }

        fn said(&self, start: &str) -> Vec<String> {
            self.logind
                .log()
                .lines()
                .filter_map(|it| Some(it.strip_prefix(start)?.into()))
                .collect()
        }

        fn wait_for_inhibitor(&self) {
            eventually("a delay lock", || {
                self.said("inhibited sleep delay").len() == self.said("released").len() + 1
            });
        }

        /// Announces a sleep. Gives those of `pids` that still existed when it was let go ahead.
        fn sleep(&mut self, pids: &[u32]) -> Vec<u32> {
            self.wait_for_inhibitor();
            let before = self.said("released").len();
            self.send(&format!(
                "watch {}",
                String::from_iter(pids.iter().map(|pid| format!("{pid} ")))
            ));
            self.send("sleep");
            let left =
                kit::wait_for("the release", || self.said("released with").get(before).cloned());
            serde_json::from_str(&left).unwrap()
        }

        /// With a read made, so that an executor runs.
        fn agent_at_work(&self, server: &Server, approve: &[&str]) -> kit::Agent {
            self.broker.add(&server.credential("api"), CANARY);
            let mut agent = self.broker.agent();
            let read = agent.start("http_request", json!({"capability": "api.read", "path": "/"}));
            let card = self.broker.wait_for_card("grant");
            self.broker.signed(&[approve, &[card["id"].as_str().unwrap()]].concat()).ok();
            assert_eq!(agent.finish(read)["state"], "completed");
            agent
        }

        fn holders(&self) -> [u32; 2] {
            ["vault", "http-exec"].map(|role| self.broker.pid_of(role))
        }
    }

    // P11
    #[test]
    fn the_machine_sleeps_only_when_the_vault_and_the_executors_are_gone_each_time() {
        let (mut desk, server) = (Desk::new(), Server::plain(|_| Response::text("ok")));
        for _ in 0..2 {
            desk.broker.unlock();
            let _agent = desk.agent_at_work(&server, &["approve"]);
            assert_eq!(desk.sleep(&desk.holders()), [0; 0]);
            assert_eq!(desk.broker.status()["state"], "locked");
            desk.send("wake");
            desk.broker.unlock();
            desk.broker.signed(&["remove", "api"]).ok();
        }
    }

    // P11
    #[test]
    fn a_role_that_is_stuck_cannot_keep_the_vault_open_over_a_sleep() {
        for role in ["front", "vault"] {
            let (mut desk, server) = (Desk::new(), Server::plain(|_| Response::text("ok")));
            let _agent = desk.agent_at_work(&server, &["approve"]);
            let (holders, stuck) = (desk.holders(), desk.broker.pid_of(role));
            kill(nix::unistd::Pid::from_raw(stuck.cast_signed()), Signal::SIGSTOP).unwrap();
            assert_eq!(desk.sleep(&holders), [0; 0], "{role}");
        }
    }

    #[test]
    fn a_locked_vault_holds_up_no_sleep_and_opens_afterwards() {
        let mut desk = Desk::new();
        desk.broker.cli(&["lock"]).ok();
        desk.sleep(&[]);
        desk.send("wake");
        desk.broker.unlock();
        assert_eq!(desk.broker.status()["state"], "unlocked");
    }

    #[test]
    fn a_grant_approved_with_keep_holds_up_no_sleep_and_outlasts_it() {
        let (mut desk, server) = (Desk::new(), Server::plain(|_| Response::text("ok")));
        let mut agent = desk.agent_at_work(&server, &["approve", "--keep"]);
        let holders = desk.holders();
        assert_eq!(desk.sleep(&holders), holders);
        desk.send("wake");
        assert_eq!(agent.get("api.read", "/")["state"], "completed");
    }

    #[test]
    fn a_delay_lock_whose_holder_is_killed_is_taken_again() {
        let mut desk = Desk::new();
        desk.wait_for_inhibitor();
        let supervisor = desk.broker.supervisor().pid().to_string();
        let found = run(kit::command("pgrep").args(["-P", &supervisor, "-f", "inhibit"]));
        kit::kill(found.ok().stdout.trim().parse().unwrap());
        eventually("a second lock", || desk.said("inhibited sleep delay").len() == 2);
    }

    #[test]
    fn a_screen_lock_or_sleep_locks_the_vault() {
        let mut desk = Desk::new();
        for signal in ["Lock", "LockedHint", "sleep"] {
            desk.assert_locked_by(|desk| desk.send(signal));
        }
    }

    #[test]
    fn other_signals_and_another_accounts_lock_do_not() {
        let mut desk = Desk::new();
        for signal in ["Unlock", "wake", "IdleHint", "LockedHint 2"] {
            desk.send(signal);
        }
        desk.settle();
        assert_eq!(desk.broker.status()["state"], "unlocked");
    }

    #[test]
    fn killing_or_stopping_the_listener_locks_and_it_comes_back() {
        let mut desk = Desk::new();
        let supervisor = desk.broker.supervisor().pid().to_string();
        for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
            let found = run(kit::command("pgrep").args(["-P", &supervisor, "-f", "gdbus monitor"]));
            let listener = nix::unistd::Pid::from_raw(found.ok().stdout.trim().parse().unwrap());
            desk.assert_locked_by(|_| kill(listener, signal).unwrap());
            desk.settle();
        }
    }

    #[test]
    fn locks_are_heard_again_once_the_bus_is_back() {
        let mut desk = Desk::new();
        desk.assert_locked_by(|desk| kit::kill(desk.bus.pid()));
        let socket = desk.broker.dir().join("bus");
        std::fs::remove_file(&socket).unwrap();
        let broken = std::os::unix::net::UnixListener::bind(&socket).unwrap();
        broken.set_nonblocking(true).unwrap();
        eventually("an attempt that fails", || broken.accept().is_ok());
        drop(broken);
        // The screen may be locked from here on, unheard.
        desk.broker.unlock();
        let vault = desk.broker.pid_of("vault");
        std::fs::remove_file(&socket).unwrap();
        (desk.bus, desk.logind) = Desk::bus_and_logind(&desk.broker);
        desk.settle();
        eventually("a lock, for the time that went unheard", || !kit::alive(vault));
        desk.assert_locked_by(|desk| desk.send("Lock"));
    }

    #[test]
    fn only_a_session_approved_with_keep_outlasts_a_screen_lock() {
        let (mut desk, server) = (Desk::new(), Server::tls(|_| Response::json(json!({}))));
        desk.broker.add(&server.credential("api"), CANARY);
        let (mut kept, mut other) = (desk.broker.agent(), desk.broker.agent());
        other.grant("api");
        let read = json!({"capability": "api.read", "path": "/", "wait_s": 0});
        kept.call("http_request", read.clone());
        let card = desk.broker.wait_for_card("grant");
        desk.broker.signed(&["approve", "--keep", card["id"].as_str().unwrap()]).ok();
        desk.send("Lock");
        let granted = |session: &&kit::Value| session["grants"] != json!([]);
        eventually("the end of one session", || {
            desk.broker.sessions().iter().filter(granted).count() == 1
        });
        assert_eq!(kept.get("api.read", "/")["state"], "completed");
        assert_eq!(other.call("http_request", read)["waiting_for"], "grant");
    }
}
