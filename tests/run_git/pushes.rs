//! What a push carries beside its refs, and what becomes of one that meets trouble.

use crate::*;

/// Keeps the options of the last push in the file `options`, one a line.
const TAKE_OPTIONS: &str = r#"cd org/app.git; git config receive.advertisePushOptions true
cat >hooks/pre-receive <<'END'
#!/bin/sh
env | grep ^GIT_PUSH_OPTION_ | LC_ALL=C sort >../../options
END
chmod +x hooks/pre-receive"#;

fn over_both(test: impl Fn(&Broker, &Shell, &Path, &str)) {
    let forge = Forge::start("forge", "", |_| None);
    let shell = forge.broker.shell(&["forge"]);
    test(&forge.broker, &shell, forge.root.path(), &forge.url("app.git"));
    let (sshd, broker, url) = over_ssh("", "");
    let shell = broker.shell_by(broker.command().env("GIT_SSH_COMMAND", "false"), &["box"]);
    test(&broker, &shell, sshd.dir(), &url);
}

/// `settings` are sshd's, and `more` belongs to the push capability.
fn over_ssh(settings: &str, more: &str) -> (Sshd, Broker, String) {
    let (sshd, broker) = (Sshd::start(settings), Broker::start());
    make_repositories(sshd.dir());
    broker.file(".gitconfig", IDENTITY);
    let path = format!("{}/org/app.git", sshd.dir().display());
    sshd.add_to(&broker, "box", &(capabilities(&path, "") + more));
    (sshd, broker, format!("box:{path}"))
}

fn whole_card(broker: &Broker) -> String {
    broker.whole_text(&broker.wait_for_card("operation"))
}

// P18
#[test]
fn push_options_are_on_the_card_and_reach_the_server_and_not_the_journal() {
    over_both(|broker, shell, root, url| {
        there(root, TAKE_OPTIONS);
        shell.sh(&format!("git clone -q {url} work")).ok();
        let options = "-o ci.skip -o '' -o \"title=Café $(printf '\\033')[2J\"";
        let pushing = shell.start(&format!("cd work; git push {options} origin HEAD:agent/x"));
        assert!(!card_text(broker).contains("ci.skip"));
        let card = whole_card(broker);
        assert!(card.contains("option ci.skip") && card.contains(r"Café \u{1b}[2J"), "{card}");
        broker.approve(&broker.wait_for_card("operation"));
        pushing.finish().ok();
        let expected = "_0=ci.skip\n_1=\n_2=title=Café \x1b[2J\n_COUNT=3\n";
        assert_eq!(there(root, "cat options").replace("GIT_PUSH_OPTION", ""), expected);

        // With a pack that comes in chunks, and with none.
        let grow = "head -c 3000000 /dev/urandom >big; git add big; git commit -qm big";
        for push in [
            &format!("{grow}; git push -o ci.skip origin HEAD:agent/x"),
            "git push -o ci.skip origin :old",
        ] {
            there(root, "rm options");
            shell.attended(&format!("cd work; {push}")).0.ok();
            assert!(there(root, "cat options").contains("_0=ci.skip"));
        }
        assert!(!format!("{:?}", broker.journal()).contains("ci.skip"));

        let many = "git push $(seq -f -o%g 101) origin HEAD:agent/y";
        shell.sh(&format!("cd work; {many}")).fails(1, "up to 100 options");
    });
}

#[test]
fn a_shallow_clones_boundary_reaches_the_server() {
    over_both(|broker, shell, root, url| {
        // A history that the server has nothing of.
        there(
            root,
            "git init -q alien; cd alien; for n in a b c; do git commit -qm $n --allow-empty; done",
        );
        shell.sh(&format!("git clone -q --depth 1 file://{}/alien thin", root.display())).ok();
        let (push, head) = (
            format!("git -C thin push {url} HEAD:refs/heads/agent/x"),
            there(root, "git -C alien rev-parse HEAD"),
        );
        shell.attended(&push).0.fails(1, "shallow update not allowed");
        there(root, "git -C org/app.git config receive.shallowUpdate true");
        let pushing = shell.start(&push);
        assert!(whole_card(broker).contains(&format!("without history before {}", head.trim())));
        broker.approve(&broker.wait_for_card("operation"));
        pushing.finish().ok();
        assert_eq!(there(root, "git -C org/app.git rev-parse agent/x"), head);
    });
}

#[test]
fn a_signed_push_is_refused_by_name() {
    over_both(|_, shell, root, url| {
        there(root, "git -C org/app.git config receive.certNonceSeed seed");
        shell.sh(&format!("git clone -q {url} work; ssh-keygen -q -t ed25519 -N '' -f key")).ok();
        let sign = "-c gpg.format=ssh -c user.signingKey=$HOME/key";
        let pushed = shell.sh(&format!("cd work; git {sign} push --signed origin HEAD:agent/x"));
        assert!(
            pushed.code != 0 && pushed.stderr.contains("A signed push does not pass"),
            "{pushed:?}"
        );
        assert!(!pushed.stderr.contains("bad band"), "{pushed:?}");
    });
}

// P19, P20
#[test]
fn a_push_that_a_gateway_answers_is_indeterminate() {
    let gateways: [fn(&Request) -> Option<Response>; 2] = [
        |request| request.path.ends_with("/git-receive-pack").then(|| Response::new(502, "")),
        |request| request.path.ends_with("/git-receive-pack").then(|| Response::new(504, "")),
    ];
    for gateway in gateways {
        let forge = Forge::start("forge", "", gateway);
        let shell = forge.broker.shell(&["forge"]);
        shell.sh(&format!("git clone {} work", forge.url("app.git"))).ok();
        let push = "cd work; git push origin HEAD:agent/x";
        let lost = shell.attended(push).0.fails(1, "50");
        assert!(!lost.stderr.contains("rejected"), "{lost:?}");
        shell.attended(push).0.fails(1, "unsettled_write");
    }
}

// P18
#[test]
fn a_push_over_ssh_whose_approval_expires_before_the_server_greets_is_not_sent() {
    let scratch = Scratch::new();
    let slow = scratch.path().join("slow").display().to_string();
    let greet =
        format!("if rm {slow} 2>/dev/null; then sleep 8; fi; eval \"$SSH_ORIGINAL_COMMAND\"");
    let settings = format!("ForceCommand sh {}", scratch.file("greet", greet));
    let (sshd, broker, url) = over_ssh(&settings, "approval_ttl = '6s'\n");
    let shell = broker.shell_by(broker.command().env("GIT_SSH_COMMAND", "false"), &["box"]);
    shell.sh(&format!("git clone -q {url} work")).ok();
    let pushing = shell.start("cd work; git push origin HEAD:agent/x");
    let card = broker.wait_for_card("operation");
    scratch.file("slow", "");
    broker.approve(&card);
    pushing.finish().fails(1, "expired").fails(1, "rejected");
    assert!(!Path::new(&slow).exists());
    assert_eq!(there(sshd.dir(), "git -C org/app.git branch --list agent/x"), "");
}
