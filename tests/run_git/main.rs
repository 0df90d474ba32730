//! Real git and gh under `postern run`, against `git http-backend` and OpenSSH.
#![cfg(test)]

mod pushes;
mod redirects;

use kit::{Broker, CANARY, Output, Request, Response, Scratch, Server, Shell, Sshd, json};
use std::path::Path;
use std::process::Stdio;

const IDENTITY: &str =
    "[user]\nname = T\nemail = t@example.invalid\n[init]\ndefaultBranch = main\n";
/// `printf "x-access-token:$CANARY" | base64` starts so.
const BASIC: &str = "Basic eC1hY2Nlc3MtdG9rZW46Y2FuYXJ5";

/// Runs a script on the server's side.
#[track_caller]
fn there(root: &Path, script: &str) -> String {
    kit::run(kit::command("sh").args(["-ec", script]).current_dir(root).env("HOME", root))
        .ok()
        .stdout
}

fn make_repositories(root: &Path) {
    std::fs::write(root.join(".gitconfig"), IDENTITY).unwrap();
    there(
        root,
        "git init -q seed; cd seed; echo one >file; git add file; git commit -qm one
        for n in $(seq 60); do git commit -qm $n --allow-empty; git tag t$n; done; git branch old
        for name in app app-other app.github.io; do git clone -q --bare . ../org/$name.git; done",
    );
}

fn backend(root: &Path, request: &Request) -> Response {
    let mut git = kit::command("git");
    git.arg("http-backend").env("GIT_PROJECT_ROOT", root).env("GIT_HTTP_EXPORT_ALL", "1");
    git.env("REQUEST_METHOD", &request.method)
        .env("PATH_INFO", &request.path)
        .env("REMOTE_USER", "u");
    git.env("QUERY_STRING", request.target.split_once('?').unwrap_or_default().1);
    for (header, variable) in [
        ("content-type", "CONTENT_TYPE"),
        ("git-protocol", "GIT_PROTOCOL"),
        ("content-encoding", "HTTP_CONTENT_ENCODING"),
    ] {
        git.envs(request.header(header).map(|value| (variable, value)));
    }
    let scratch = Scratch::new();
    let body = std::fs::File::open(scratch.file("body", &request.body)).unwrap();
    let output = git.stdin(body).stderr(Stdio::null()).output().unwrap().stdout;
    let end = memchr::memmem::find(&output, b"\r\n\r\n").unwrap();
    let head =
        str::from_utf8(&output[..end]).unwrap().lines().filter_map(|line| line.split_once(": "));
    head.fold(Response::new(200, &output[end + 4..]), |response, (name, value)| match name {
        "Status" => response.status(value[..3].parse().unwrap()),
        _ => response.header(name, value),
    })
}

fn capabilities(repository: &str, auth: &str) -> String {
    format!(
        "[capabilities.fetch]\neffect = 'read'\ngit = ['{repository}']\n{auth}\n\
         [capabilities.push]\neffect = 'write'\ngit = ['{repository}']\n{auth}\n\
         refs = ['refs/heads/agent/*', 'refs/heads/old']\n"
    )
}

struct Forge {
    broker: Broker,
    server: Server,
    root: Scratch,
}

impl Forge {
    /// The API takes a bearer token and git takes Basic, with one secret.
    fn start(name: &str, more: &str, meddle: fn(&Request) -> Option<Response>) -> Self {
        let root = Scratch::new();
        let path = root.path().to_owned();
        make_repositories(&path);
        let server =
            Server::tls(move |request| meddle(request).unwrap_or_else(|| backend(&path, request)));
        let (broker, auth) =
            (Broker::start(), "auth = { kind = 'basic', user = 'x-access-token' }");
        broker.file(".gitconfig", IDENTITY);
        broker.add(&(server.credential(name) + &capabilities("org/app", auth) + more), CANARY);
        Self { broker, server, root }
    }

    fn url(&self, repository: &str) -> String {
        format!("{}/org/{repository}", self.server.origin())
    }
}

/// What the owner sees of the one card that waits.
fn card_text(broker: &Broker) -> String {
    let card = broker.wait_for_card("operation");
    broker.cli(&["pending", card["id"].as_str().unwrap()]).ok().stdout.split_whitespace().collect()
}

fn clone_fetch_and_push(broker: &Broker, shell: &Shell, root: &Path, url: &str) {
    let id = |name: &str| {
        there(root, &format!("git -C org/app.git rev-parse -q --verify {name} || :"))
            .trim()
            .to_owned()
    };
    shell.sh(&format!("git clone {url} work && git -c protocol.version=0 clone {url} v0 && git clone --depth 1 {url} thin")).ok();
    assert_eq!(
        shell.sh("cd work; git config remote.origin.url; cat file").ok().stdout,
        format!("{url}\none\n")
    );
    there(root, "cd seed; git commit -qm new --allow-empty; git push -q ../org/app.git main");
    for (clone, version) in [("work", 2), ("v0", 0)] {
        let pulled = shell.sh(&format!(
            "cd {clone}; git -c protocol.version={version} pull -q && git rev-parse HEAD"
        ));
        assert_eq!(pulled.ok().stdout.trim(), id("main"));
    }

    // Past git's buffer and our window, so that it comes in chunks.
    let grow = "cd work; head -c 5000000 /dev/urandom >big; git add big; git commit -qm big; git rev-parse HEAD";
    let (new, old) = (shell.sh(grow).ok().stdout.trim().to_owned(), id("old"));
    shell
        .sh("cd work; git push origin main")
        .fails(1, "may not push `refs/heads/main`")
        .fails(1, "rejected");
    let push = "cd work; git push origin HEAD:agent/x :old";
    let denied = shell.start(push);
    let card = card_text(broker);
    assert!(
        card.contains("org/app")
            && card.contains(&new)
            && card.contains(&format!("DELETErefs/heads/old{old}")),
        "{card}"
    );
    broker.deny(&broker.wait_for_card("operation"));
    denied.finish().fails(1, "owner_denied");
    assert_eq!((id("agent/x"), id("old")), (String::new(), old));

    // git is gone long before its card is answered, with most of its pack not yet taken.
    let leaving = shell.start("cd work; git push origin HEAD:agent/x & echo $!; wait");
    broker.wait_for_card("operation");
    let git = kit::wait_for("git's pid", || leaving.stdout().trim().parse().ok());
    kit::family(git).into_iter().rev().for_each(kit::kill);
    kit::eventually("the card to go", || broker.pending().is_empty());

    let (output, cards) = shell.attended(push);
    output.fails(0, "[new branch]").fails(0, "[deleted]");
    assert_eq!((cards.len(), id("agent/x"), id("old")), (1, new, String::new()));
    shell
        .attended("cd thin; git commit -qm thin --allow-empty; git push origin HEAD:agent/thin")
        .0
        .ok();
    shell.attended("cd work; git push origin :agent/thin").0.fails(0, "[deleted]");
    shell.sh(&format!("git clone {url} again && cd again && git fsck && git show origin/agent/x:big | cmp - ../work/big")).ok();

    there(
        root,
        "cd org/app.git; printf '#!/bin/sh\\necho frozen; exit 1' >hooks/pre-receive; chmod +x hooks/pre-receive",
    );
    shell
        .attended("cd work; git push origin HEAD:agent/y")
        .0
        .fails(1, "remote: frozen")
        .fails(1, "hook declined");
    let applied =
        || Vec::from_iter(broker.journal().iter().filter_map(|line| line["applied"].as_bool()));
    kit::eventually("each push's read-back", || applied() == [true, true, true, false]);
}

// P18
#[test]
fn git_clones_fetches_and_pushes_over_https() {
    let forge = Forge::start("forge", "", |request| {
        (request.path == "/user").then(|| Response::text("me"))
    });
    let shell = forge.broker.shell(&["forge"]);
    clone_fetch_and_push(&forge.broker, &shell, forge.root.path(), &forge.url("app.git"));
    for seen in forge.server.requests() {
        assert!(
            seen.header("authorization").unwrap().starts_with(BASIC)
                && !kit::contains(&seen.raw[..300.min(seen.raw.len())], "postern_")
        );
    }
    assert_eq!(shell.sh("curl -sS -u $POSTERN_TOKEN: $POSTERN_URL/forge/user").stdout, "me");
    assert_eq!(
        forge.server.requests().pop().unwrap().header("authorization"),
        Some(&*format!("Bearer {CANARY}"))
    );
    assert_eq!(std::fs::read_to_string(forge.broker.dir().join(".gitconfig")).unwrap(), IDENTITY);
}

// P18
#[test]
fn git_clones_fetches_and_pushes_over_ssh() {
    let (sshd, broker) = (Sshd::start("AcceptEnv GIT_PROTOCOL"), Broker::start());
    make_repositories(sshd.dir());
    broker.file(".gitconfig", IDENTITY);
    let path = format!("{}/org/app.git", sshd.dir().display());
    sshd.add_to(&broker, "box", &capabilities(&path, ""));
    // Were a URL not rewritten, git would fail here instead of running ssh.
    let shell = broker.shell_by(broker.command().env("GIT_SSH_COMMAND", "false"), &["box"]);
    let login = format!("{}@127.0.0.1", kit::user().name);
    clone_fetch_and_push(
        &broker,
        &shell,
        sshd.dir(),
        &format!("ssh://{login}:{}{path}", sshd.port),
    );
    for url in [format!("{login}:{path}"), format!("box:{path}")] {
        assert!(shell.sh(&format!("git ls-remote {url}")).ok().stdout.contains("refs/heads/main"));
    }
}

#[test]
fn other_remotes_and_the_users_own_settings_work_as_before() {
    let wildcard = "[capabilities.team]\neffect = 'read'\ngit = ['team/*', 'org/app2']\n";
    let forge = Forge::start("forge", wildcard, |_| None);
    let (broker, origin, mirror) =
        (&forge.broker, forge.server.origin(), forge.root.path().display());
    let rewrites = format!(
        "[url \"file://{mirror}/\"]\ninsteadOf = {origin}/\n[url \"/team/\"]\ninsteadOf = {origin}/team/\n\
         [url \"/pushes/\"]\npushInsteadOf = {origin}/\n"
    );
    broker.file(".gitconfig", format!("{IDENTITY}{rewrites}"));
    let theirs =
        [("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "my.key"), ("GIT_CONFIG_VALUE_0", "kept")];
    let shell = broker.shell_by(broker.command().envs(theirs), &["forge"]);
    assert_eq!(shell.sh("git config my.key").stdout, "kept\n");

    let urls = |path: &str| {
        format!(
            "cd $(mktemp -d ./r.XXXX); git init -q; git remote add r {origin}/{path}; git remote -v"
        )
    };
    for path in [
        "org/app-other.git",
        "org/app.github.io",
        "org/app.gitx",
        "org/app22",
        "org/apple",
        "teams/x",
    ] {
        let outside: Output = kit::run(broker.program("sh").args(["-c", &urls(path)]));
        assert_eq!(shell.sh(&urls(path)).ok().stdout, outside.stdout);
    }
    for path in ["org/app", "org/app.git", "org/app/", "org/app2.git", "team/x.git"] {
        let listed = shell.sh(&urls(path)).ok().stdout;
        assert_eq!(listed.matches("http://127.0.0.1:").count(), 2, "{listed}");
    }
    shell.sh(&format!("git clone {}", forge.url("app-other.git"))).ok();
    assert!(forge.server.requests().is_empty());
    shell.sh(&format!("git ls-remote {}", forge.url("app"))).ok();
    assert_eq!(forge.server.wait_for("GET").path, "/org/app/info/refs");
}

#[test]
fn a_refusal_reaches_git_as_words_and_never_as_a_prompt() {
    let gone =
        "[capabilities.gone]\neffect = 'read'\ngit = ['org/gone', 'org/private', 'org/*-other']\n";
    let forge = Forge::start("forge", gone, |request| match request.path.split('/').nth(2) {
        Some("gone") => Some(Response::text("Not \x1b[2Jfound").status(404)),
        Some("private") => Some(Response::text("").status(401)),
        _ => None,
    });
    let shell = forge.broker.shell(&["forge"]);
    let list = |repository| shell.sh(&format!("git ls-remote {}", forge.url(repository)));
    list("gone").fails(128, "The server answered 404").fails(128, r"Not \u{1b}[2Jfound");
    list("private").fails(128, "auth_failed");
    list("app.github.io").fails(128, "remote: postern: not_allowed");
    shell
        .sh(&format!(
            "git clone {} w; cd w; git push origin HEAD:agent/x",
            forge.url("app-other.git")
        ))
        .fails(128, "not_allowed");
}

// P19, P20
#[test]
fn a_push_whose_answer_is_lost_is_not_called_rejected_and_blocks_the_next() {
    let forge = Forge::start("forge", "", |request| {
        request.path.ends_with("/git-receive-pack").then(Response::hang_up)
    });
    let shell = forge.broker.shell(&["forge"]);
    shell.sh(&format!("git clone {} work", forge.url("app.git"))).ok();
    let push = "cd work; git push origin HEAD:agent/x";
    let lost = shell.attended(push).0.fails(1, "connection_lost");
    assert!(!lost.stderr.contains("rejected"), "{lost:?}");
    shell.sh(push).fails(1, "unsettled_write");
    let read_back = || forge.broker.journal().into_iter().find(|line| line["event"] == "read_back");
    assert_eq!(kit::wait_for("the read-back", read_back)["applied"], false);
    assert_eq!(
        forge
            .server
            .requests()
            .iter()
            .filter(|seen| seen.path.ends_with("/git-receive-pack"))
            .count(),
        1
    );
}

const GRAPHQL: &str = "[capabilities.graphql]\neffect = 'read'\nallow = ['POST /graphql', 'POST /api/graphql']\ngraphql = 'query'\nfields = 'all'\n";

fn github(request: &Request) -> Option<Response> {
    let next = format!("<https://{}/items?page=2>; rel=\"next\"", request.header("host")?);
    let issues = json!({"totalCount": 1, "nodes": [{"number": 7, "title": "First"}], "pageInfo": {"hasNextPage": false}});
    match &*request.target {
        _ if kit::contains(&request.body, "__type") => Some(Response::json(json!({"data": {}}))),
        "/graphql" | "/api/graphql" => Some(Response::json(
            json!({"data": {"repository": {"hasIssuesEnabled": true, "issues": issues}}}),
        )),
        "/items?page=2" => Some(Response::json(json!([2]))),
        target if target.starts_with("/items") => {
            Some(Response::json(json!([1])).header("link", next))
        }
        _ => None,
    }
}

/// Whatever missed the run would go to `trap`, and not out.
fn gh_shell(forge: &Forge, trap: &Server, name: &str) -> Shell {
    let mut postern = forge.broker.command();
    postern.envs(["https_proxy", "http_proxy"].map(|name| (name, trap.origin())));
    forge.broker.shell_by(postern.env("GITHUB_TOKEN", "left-over"), &[name])
}

#[test]
fn gh_reads_pages_and_queries_at_once_and_mutates_by_a_card() {
    let (forge, trap) =
        (Forge::start("github", GRAPHQL, github), Server::plain(|_| Response::hang_up()));
    let config = "aliases:\n    items: api items --paginate --jq .[]\nhttp_unix_socket:\n";
    forge.broker.file(".config/gh/config.yml", config);
    let shell = gh_shell(&forge, &trap, "github");
    assert_eq!(shell.sh("gh items").ok().stdout, "1\n2\n");
    assert_eq!(
        shell.sh("gh issue list -R org/app --json title --jq '.[].title'").ok().stdout,
        "First\n"
    );
    let (output, cards) =
        shell.attended("gh api graphql -f query='mutation { closeIssue { id } }'");
    assert_eq!((output.code, cards.len()), (0, 1));
    let bearer = format!("Bearer {CANARY}");
    assert!(
        forge.server.requests().iter().all(|seen| seen.header("authorization") == Some(&bearer))
    );
    assert!(
        shell.sh("gh api --hostname other.invalid user").fails(1, "403").stdout.contains("--with")
    );
    assert_eq!(shell.variable("GITHUB_TOKEN"), "");
    assert_eq!(
        std::fs::read_to_string(forge.broker.dir().join(".config/gh/config.yml")).unwrap(),
        config
    );
    assert!(trap.requests().is_empty());
}

#[test]
fn gh_finds_its_repository_in_a_clone_whose_remote_goes_through_the_run() {
    let forge = Forge::start("corp", &format!("{GRAPHQL}[env]\nGH_HOST = 'hub.invalid'\n"), github);
    let trap = Server::plain(|_| Response::hang_up());
    let shell = gh_shell(&forge, &trap, "corp");
    let script = format!(
        "git clone -q {} work; cd work; gh issue list --json number --jq '.[].number'",
        forge.url("app.git")
    );
    assert_eq!(shell.sh(&script).ok().stdout, "7\n");
    let asked = forge.server.requests().pop().unwrap().json();
    assert_eq!(
        (&asked["variables"]["owner"], &asked["variables"]["repo"]),
        (&json!("org"), &json!("app"))
    );
    shell.attended("cd work; head -c 3000000 /dev/urandom >big; git add big; git commit -qm big; git push origin HEAD:agent/x").0.ok();
    assert!(trap.requests().is_empty());
}

#[test]
fn a_push_needs_no_room_for_its_pack() {
    let (forge, full) = (Forge::start("forge", "", |_| None), Scratch::new());
    let broker = &forge.broker;
    let shell = broker.shell_by(broker.command().env("TMPDIR", full.path()), &["forge"]);
    let grow = "cd work; head -c 9000000 /dev/urandom >big; git add big; git commit -qm big";
    shell.sh(&format!("git clone -q {} work; {grow}; chmod 500 $TMPDIR", forge.url("app"))).ok();
    let pushing = shell.start("cd work; git push -q origin HEAD:agent/x && git rev-parse HEAD");
    let card = broker.wait_for_card("operation");
    // Long enough for git to send more than is kept in memory.
    std::thread::sleep(std::time::Duration::from_secs(1));
    broker.approve(&card);
    let pushed = pushing.finish();
    shell.sh("chmod 700 $TMPDIR").ok();
    assert_eq!(
        pushed.ok().stdout,
        there(forge.root.path(), "git -C org/app.git rev-parse agent/x")
    );
}
