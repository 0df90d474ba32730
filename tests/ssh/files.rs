//! Files under a root, over SFTP.

use crate::*;
use kit::Sshd;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

const SFTP: &str = if cfg!(target_os = "macos") {
    "/usr/libexec/sftp-server"
} else {
    "/usr/lib/openssh/sftp-server"
};

/// `web.files` may write under `root/`, and `web.view` may only look.
fn rooted(directives: &str) -> (Sshd, Broker, Agent) {
    let server = Sshd::start(directives);
    server.file("root/sub/inside", "inside");
    let root = server.dir().join("root");
    let rules = format!(
        "[capabilities.view]\neffect = \"read\"\nroot = {root:?}\n\
         [capabilities.files]\neffect = \"write\"\nroot = {root:?}\n"
    );
    let (broker, agent) = granted(&server, &[&rules]);
    (server, broker, agent)
}

fn look(agent: &mut Agent, action: &str, path: &str) -> Value {
    agent.call("ssh_file", json!({"capability": "web.view", "action": action, "path": path}))
}

#[test]
fn files_are_read_exactly_and_folders_listed() {
    let (server, _broker, mut agent) = rooted("");
    server.file("root/binary", b"\xff\xfe\0");
    server.file("root/empty é", "");
    let large = String::from_iter((0..500_000).map(|line| format!("{line}\n")));
    server.file("root/large", &large);
    assert_eq!(look(&mut agent, "read", "./sub//inside")["result"]["text"], "inside");
    assert_eq!(look(&mut agent, "read", "binary")["result"]["base64"], "//4A");
    assert_eq!(look(&mut agent, "read", "empty é")["result"]["text"], "");
    let whole =
        json!({"capability": "web.view", "action": "read", "path": "large", "max_bytes": 4 << 20});
    assert!(agent.call("ssh_file", whole)["result"]["text"] == *large);
    let listing = look(&mut agent, "list", "");
    let entries = listing["result"]["json"]["entries"].as_array().unwrap();
    let seen =
        entries.iter().map(|it| (it["name"].as_str().unwrap(), it["type"].as_str().unwrap()));
    let expected =
        [("binary", "file"), ("empty é", "file"), ("large", "file"), ("sub", "directory")];
    assert_eq!(Vec::from_iter(seen), expected);
    assert_eq!(entries[0]["size"], 3);
    assert_eq!(server.log().matches("subsystem 'sftp'").count(), 1, "the session is reused");
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_misstates_its_size_is_read_to_its_end() {
    let server = Sshd::start("");
    let (_broker, mut agent) =
        granted(&server, &["[capabilities.view]\neffect = 'read'\nroot = '/'\n"]);
    let version = fs::read_to_string("/proc/version").unwrap();
    assert_eq!(look(&mut agent, "read", "proc/version")["result"]["text"], version);
}

#[test]
fn what_is_missing_forbidden_or_not_a_file_is_named() {
    let (server, _broker, mut agent) = rooted("");
    kit::run(kit::command("mkfifo").arg(server.dir().join("root/pipe"))).ok();
    fs::set_permissions(server.file("root/closed", "x"), Permissions::from_mode(0o0)).unwrap();
    for (action, path, words) in [
        ("read", "none", "no such file"),
        ("list", "none/deeper", "no such file"),
        ("read", "sub", "not a regular file"),
        ("read", "pipe", "not a regular file"),
        ("list", "sub/inside", "not a folder"),
        ("read", "closed", "denies"),
    ] {
        let answer = look(&mut agent, action, path);
        assert!(answer["error"]["message"].as_str().unwrap().contains(words), "{answer}");
    }
    let mut by_reader = write("new", "x");
    by_reader["capability"] = json!("web.view");
    error(&agent.call("ssh_file", by_reader), "denied", "not_allowed");
}

#[test]
fn a_write_into_a_missing_folder_says_that_folders_are_not_created() {
    let (server, _broker, mut agent) = rooted("");
    let mut refused = |path| {
        let answer = agent.approved("ssh_file", write(path, "x"));
        assert_eq!(answer["error"]["code"], "invalid_request", "{answer}");
        assert!(answer["error"]["message"].as_str().unwrap().contains("folders are not created"));
    };
    ["none/new", "sub/none/deeper/new", "sub/inside/new"].into_iter().for_each(&mut refused);
    fs::remove_dir_all(server.dir().join("root")).unwrap();
    refused("new");
}

#[test]
fn a_greeting_before_sftp_is_named_as_the_cause() {
    for greeting in ["echo Welcome to web1", "echo", "printf '\\033[0m'"] {
        let (_server, _broker, mut agent) = rooted(&format!("ForceCommand {greeting}; {SFTP}"));
        let answer = look(&mut agent, "list", "");
        assert!(error(&answer, "failed", "bad_response").contains("~/.bashrc"), "{answer}");
    }
    let (_server, _broker, mut agent) = rooted(&format!("ForceCommand echo Welcome >&2; {SFTP}"));
    assert_eq!(look(&mut agent, "read", "sub/inside")["result"]["text"], "inside");
}

#[test]
fn handles_that_are_not_utf_8_are_repeated_exactly() {
    // It gives each handle of OpenSSH's a first byte of 0xff, and insists on it.
    let script = format!(
        r#"import subprocess, sys, threading
server = subprocess.Popen(["{SFTP}", "-P", "copy-data,fsync"], stdin=-1, stdout=-1)
def carry(source, to, kinds, old, new):
    while size := source.read(4):
        packet = bytearray(source.read(int.from_bytes(size, "big")))
        if packet[0] in kinds:
            packet[9] = new if packet[9] == old else 1
        to.write(size + packet)
        to.flush()
    to.close()
threading.Thread(target=carry, args=(server.stdout, sys.stdout.buffer, [102], 0, 255)).start()
carry(sys.stdin.buffer, server.stdin, [4, 5, 6, 8, 10, 12], 255, 0)
"#
    );
    let python = kit::python().display().to_string();
    let (server, _broker, mut agent) = rooted(&format!("ForceCommand {python} {{dir}}/odd.py"));
    server.file("odd.py", script);
    assert_eq!(look(&mut agent, "list", "sub")["result"]["json"]["entries"][0]["name"], "inside");
    assert_eq!(agent.approved("ssh_file", write("sub/inside", "new"))["read_back"]["text"], "new");
}

// P30
#[cfg(target_os = "linux")]
#[test]
fn a_write_keeps_acls_attributes_modes_and_other_links() {
    for directives in ["", "ForceCommand internal-sftp -P copy-data,fsync,posix-rename"] {
        let (server, _broker, mut agent) = rooted(directives);
        let sh = |script: &str| {
            let mut shell = kit::command("sh");
            kit::run(shell.args(["-ec", script]).current_dir(server.dir().join("root"))).ok().stdout
        };
        sh("mkdir shared closed; for f in acl linked read-only setuid shared/plain closed/file; do
            echo 'the old content' > $f; done
            setfacl -m user:65534:rw,group::---,mask::rw,other::--- acl
            setfattr -n user.origin -v kept acl
            ln linked twin; chmod 440 read-only; chmod 6755 setuid; chmod 555 closed
            chmod 640 shared/plain; setfacl -d -m user:65534:rw shared");
        let access = || sh("getfacl -nR . && getfattr -dR . && ls -iR");
        let before = access();
        for text in ["longer than the content that was there\n", "shorter\n", ""] {
            for path in ["acl", "linked", "read-only", "setuid", "shared/plain", "closed/file"] {
                let done = agent.approved("ssh_file", write(path, text));
                assert!(
                    done["state"] == "completed" && done["read_back"]["text"] == text,
                    "{done}"
                );
                assert_eq!(access(), before, "{path}");
            }
            assert_eq!(read(&server, "root/twin"), text);
        }
        let large = agent.approved("ssh_file", write("closed/file", &"x".repeat(40_000)));
        assert!(large["error"]["message"].as_str().unwrap().contains("create a file"), "{large}");
        agent.approved("ssh_file", write("shared/new", "x"));
        let acl = |name| sh(&format!("touch shared/touched; getfacl -cn shared/{name}"));
        assert_eq!(acl("new"), acl("touched"));
        sh("chmod 755 closed");
    }
}

#[test]
fn a_revision_is_keyed_so_that_it_tests_no_guess() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    server.file("root/pin", "1234");
    let revision = "revision = ['sh', '-c', 'cd; cat root/pin']";
    let rules = files(&server, "") + &sh("pin", "read", "cat root/pin", "");
    let revisions = ["web", "other"].map(|name| {
        server.add_to(&broker, name, &(sh("set", "write", "true", revision) + &rules));
        let file = json!({"capability": format!("{name}.files"), "action": "read", "path": "pin"});
        let command = json!({"capability": format!("{name}.pin")});
        [("ssh_file", file), ("ssh_command", command)].map(|(tool, call)| {
            let answer = broker.agent().approved(tool, call);
            answer["result"]["revision"].as_str().unwrap().to_owned()
        })
    });
    for (ours, theirs) in revisions[0].iter().zip(&revisions[1]) {
        assert_ne!(ours, theirs, "the same bytes under another key");
    }
}

#[test]
fn a_server_without_sftp_is_named_as_the_cause() {
    let (_server, _broker, mut agent) = rooted("ForceCommand true");
    let answer = look(&mut agent, "list", "");
    assert!(answer["error"]["message"].as_str().unwrap().contains("SFTP"), "{answer}");
}

// P15
#[test]
fn no_path_and_no_link_leads_out_of_the_root() {
    let (server, _broker, mut agent) = rooted("");
    let outside = server.file("root-sibling/secret", "outside");
    for (link, target) in [
        ("file", &*outside),
        ("folder", "../root-sibling"),
        ("up", ".."),
        ("dangling", "../root-sibling/new"),
        ("chain", "file"),
        ("loop", "loop"),
        ("good", "sub"),
    ] {
        symlink(target, server.dir().join("root").join(link)).unwrap();
    }
    let by_path = ["../root-sibling/secret", "sub/../../root-sibling/secret", &outside];
    let by_link = [
        "file",
        "folder/secret",
        "folder/none/x",
        "up/root-sibling/secret",
        "dangling",
        "chain",
        "loop",
    ];
    for path in by_path.into_iter().chain(by_link).chain(["folder"]) {
        for answer in [
            look(&mut agent, "read", path),
            look(&mut agent, "list", path),
            agent.call("ssh_file", write(path, "changed")),
        ] {
            assert_eq!(answer["error"]["code"], "not_allowed", "{path}: {answer}");
        }
    }
    assert_eq!(look(&mut agent, "read", "good/inside")["result"]["text"], "inside");

    let prepared = ready(&mut agent, "ssh_file", write("good/new", "changed"));
    fs::remove_file(server.dir().join("root/good")).unwrap();
    symlink("../root-sibling", server.dir().join("root/good")).unwrap();
    assert_eq!(agent.execute(&prepared)["error"]["code"], "not_allowed");
    assert_eq!(names(&server, "root-sibling"), ["secret"]);
    assert_eq!(read(&server, "root-sibling/secret"), "outside");
}

// P18
#[test]
fn a_write_shows_a_diff_replaces_the_file_whole_and_keeps_its_mode() {
    let (server, broker, mut agent) = rooted("");
    let path = server.file("root/sub/inside", "port = 80\nname = a\n");
    fs::set_permissions(&path, Permissions::from_mode(0o751)).unwrap();
    symlink("sub/inside", server.dir().join("root/link")).unwrap();
    let before = fs::metadata(&path).unwrap();
    let mut request = write("link", "port = 81\nname = a\n");
    request["if_revision"] = look(&mut agent, "read", "link")["result"]["revision"].take();
    let prepared = agent.call("ssh_file", request);
    let card = broker.wait_for_card("operation");
    let terminal = kit::Terminal::sized(
        broker.command().args(["approve", card["id"].as_str().unwrap()]),
        100,
        100,
    );
    terminal.wait_for("assphrase");
    terminal.enter(kit::PASSPHRASE);
    let screen = terminal.wait_for("[y/N]");
    let marked = |sign, text| screen.lines().any(|line| line.contains(sign) && line.contains(text));
    assert!(marked('-', "port = 80") && marked('+', "port = 81"), "{screen}");
    terminal.enter("y");
    let done = agent.execute(&prepared);
    assert_eq!(done["read_back"]["text"], "port = 81\nname = a\n", "{done}");
    assert_eq!(done["result"]["revision"], look(&mut agent, "read", "link")["result"]["revision"]);
    let after = fs::metadata(&path).unwrap();
    assert_eq!(after.mode(), before.mode());
    assert!(server.dir().join("root/link").is_symlink());
    assert_eq!(names(&server, "root/sub"), ["inside"]);
}

// P18
#[test]
fn a_write_is_bound_to_the_old_content_or_to_its_absence() {
    let (server, _broker, mut agent) = rooted("");
    for path in ["sub/inside", "sub/new"] {
        let prepared = ready(&mut agent, "ssh_file", write(path, "ours"));
        server.file(&format!("root/{path}"), "theirs");
        assert_eq!(agent.execute(&prepared)["error"]["code"], "stale_revision");
        assert_eq!(read(&server, &format!("root/{path}")), "theirs");
    }
    let large = "0123456789abcde\n".repeat(200_000);
    for text in [&*large, ""] {
        assert_eq!(agent.approved("ssh_file", write("sub/made", text))["state"], "completed");
        assert!(read(&server, "root/sub/made") == text);
    }
    assert_eq!(names(&server, "root/sub"), ["inside", "made", "new"]);
}

#[test]
fn a_write_that_the_server_refuses_fails_and_leaves_nothing_behind() {
    let (server, _broker, mut agent) =
        rooted("ForceCommand internal-sftp -P fsync,posix-rename,write");
    for path in ["sub/inside", "sub/new"] {
        let answer = agent.approved("ssh_file", write(path, "ours"));
        assert!(answer["state"] == "failed" || answer["state"] == "denied", "{answer}");
    }
    assert_eq!(read(&server, "root/sub/inside"), "inside");
    assert_eq!(names(&server, "root/sub"), ["inside"]);
}
