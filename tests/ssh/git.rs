//! What is particular to git over SSH. tests/run_git/ has the rest.

use crate::*;
use kit::Sshd;

// Without `AcceptEnv`, sshd drops the request for version 2.
#[test]
fn a_server_that_speaks_only_protocol_0_serves_long_negotiations_and_shallow_clones() {
    let (server, broker) = (Sshd::start(""), Broker::start());
    let dir = server.dir().display();
    let rules = format!("[capabilities.fetch]\neffect = 'read'\ngit = ['{dir}/*']\n");
    server.add_to(&broker, "box", &rules);
    broker.file(".gitconfig", "[user]\nname = A\nemail = a@example.com\n");
    let shell = broker.shell_by(broker.command().env("GIT_SSH_COMMAND", "false"), &["box"]);
    let commits = |folder: &str, count| {
        let commit = format!("git -C {folder} commit -q --allow-empty -m {folder}-$n");
        shell.sh(&format!("for n in $(seq {count}); do {commit}; done")).ok();
    };
    let count = |folder| shell.sh(&format!("git -C {folder} rev-list --count @{{u}}")).ok().stdout;
    let origin = format!("{dir}/app");
    shell.sh(&format!("git init -q {origin} && git clone box:{origin} empty")).ok();
    commits(&origin, 40);
    shell.sh(&format!("git clone box:{origin} work && git clone --depth 1 box:{origin} thin")).ok();
    // Commits that the server lacks make git ask in several rounds.
    commits("work", 100);
    commits("thin", 40);
    commits(&origin, 2);
    shell.sh("git -C work fetch && git -C thin fetch --depth 5").ok();
    assert_eq!([count("work"), count("thin")], ["42\n", "5\n"]);
    shell.sh(&format!("git ls-remote box:{dir}/none")).fails(128, "does not appear to be a git");
}
