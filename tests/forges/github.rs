//! gh, both a current one and the system's, with `repo` set and unset.

use crate::{Desk, binary, fixed, respond, with_cards};
use kit::{CANARY, Request, Response, Scratch, Server, Shell, json};

const ANSWERS: &str = include_str!("github.json");
const SIGNATURE: &str = "?sig=a%2Fb%3D";

struct Hub {
    desk: Desk,
    api: Server,
    uploads: Server,
    storage: Server,
}

impl Hub {
    fn start(sets: &[&str]) -> Self {
        Self::with_storage(sets, true)
    }

    fn with_storage(sets: &[&str], trusted: bool) -> Self {
        let (storage, uploads) =
            (Server::tls(storage()), Server::tls(|_| Response::json(json!({})).status(201)));
        let stored = storage.origin();
        let api = Server::tls(move |request| api(request, &stored));
        let origins = [
            ("https://api.github.com", &api),
            ("https://github.com", &api),
            ("https://uploads.github.com", &uploads),
        ];
        let cas = [&api, &uploads, if trusted { &storage } else { &api }];
        let desk = Desk::start(&[&["github"], sets].concat(), &origins, &cas);
        Self { desk, api, uploads, storage }
    }

    fn shell(&self, current: bool) -> Shell {
        self.desk.shell("github", current)
    }
}

/// Each of the two versions of gh, under each of the two forms of the preset.
fn each_way(test: impl Fn(&Hub, &Shell)) {
    for sets in [&[][..], &["--set", "repo=acme/app"]] {
        for current in [true, false] {
            println!("{sets:?}, current: {current}");
            let hub = Hub::start(sets);
            test(&hub, &hub.shell(current));
        }
    }
}

/// acme/app has the number 42. Its labels are asked for as if it had been renamed.
fn api(request: &Request, storage: &str) -> Response {
    let own = format!("https://{}", request.header("host").unwrap());
    let redirect =
        |status, to: String| Response::json(json!({})).status(status).header("location", to);
    let stored = |path: &str| redirect(302, format!("{storage}{path}{SIGNATURE}"));
    let path = request.path.strip_prefix("/repos/acme/app").unwrap_or(&request.path);
    match (&*request.method, path) {
        ("GET", "/issues" | "/labels" | "/repositories/42/issues" | "/repositories/42/labels")
            if path != "/labels" && request.target.contains("&page=2") =>
        {
            Response::json(json!([{"id": 2}]))
        }
        ("GET", "/issues" | "/repositories/42/labels") => {
            let kind = path.rsplit('/').next().unwrap();
            let next = format!("<{own}/repositories/42/{kind}?per_page=1&page=2>; rel=\"next\"");
            Response::json(json!([{"id": 1}])).header("link", next)
        }
        ("GET", "/labels") => {
            redirect(301, own + &request.target.replace("/repos/acme/app", "/repositories/42"))
        }
        ("POST", "/issues") => redirect(307, own + "/repositories/42/issues"),
        ("GET", "/actions/artifacts/9/zip" | "/actions/runs/5/logs") => stored("/run.zip"),
        ("GET", "/releases/assets/3") => stored("/app.bin"),
        ("GET", "/zipball/v1") => stored("/acme/app/legacy.zip/refs/tags/v1"),
        ("POST", "/graphql") => {
            let query = request.json()["query"].as_str().unwrap().to_owned();
            let start = query.find("mutation ").or_else(|| query.find("query ")).unwrap();
            let operation = query[start..].split(['(', '{']).next().unwrap().trim();
            let draft = json!({"repository": {"release": {"databaseId": 2, "isDraft": true}}});
            let draft = (request.json()["variables"]["tagName"] == "v2").then_some(draft);
            Response::json(
                json!({"data": fixed(ANSWERS, operation).or(draft).unwrap_or(json!({}))}),
            )
        }
        (method, _) => respond(fixed(ANSWERS, &format!("{method} {}", request.path)))
            .header("x-oauth-scopes", "read:org, repo"),
    }
}

fn storage() -> impl Fn(&Request) -> Response {
    let folder = Scratch::new();
    folder.file("build/1_Test.txt", "boom\n");
    let mut zip = kit::command(kit::python());
    kit::run(zip.args(["-m", "zipfile", "-c", "run.zip", "build"]).current_dir(folder.path())).ok();
    let zip = std::fs::read(folder.path().join("run.zip")).unwrap();
    move |request| match request.target.strip_suffix(SIGNATURE) {
        Some("/run.zip") => Response::new(200, zip.clone()),
        Some("/app.bin") => Response::new(302, "").header("location", format!("/blob{SIGNATURE}")),
        Some("/blob") => Response::new(200, binary()),
        Some("/acme/app/zip/refs/tags/v1") => Response::new(200, binary())
            .header("content-disposition", "attachment; filename=app-v1.zip"),
        _ => Response::new(403, ""),
    }
}

#[test]
fn gh_knows_its_user_and_pages_by_number_also_after_a_rename() {
    each_way(|hub, shell| {
        let status = with_cards(shell, "gh auth status", 0);
        assert!(status.contains("Logged in") && status.contains(" ann "), "{status}");
        let head = shell.sh("gh api -i /").ok().stdout;
        assert!(head.contains("X-Oauth-Scopes: read:org, repo"), "{head}");
        for list in ["issues", "labels"] {
            let pages = format!("gh api --paginate repos/acme/app/{list} --jq '.[].id'");
            assert_eq!(shell.sh(&pages).ok().stdout, "1\n2\n", "{list}");
        }
        shell.sh("TZ=Europe/Oslo gh api user --cache 1m").ok();
        let seen = hub.api.requests().pop().unwrap();
        assert_eq!(seen.header("authorization"), Some(&*format!("Bearer {CANARY}")));
        assert_eq!(
            (seen.header("time-zone"), seen.header("x-gh-cache-ttl")),
            (Some("Europe/Oslo"), None)
        );
    });
}

#[test]
fn with_repo_set_no_number_and_no_query_reaches_another_repository() {
    let hub = Hub::start(&["--set", "repo=acme/app"]);
    let shell = hub.shell(true);
    shell.sh("gh api --paginate repos/acme/app/issues").ok();
    let before = hub.api.requests().len();
    for command in [
        "api repositories/42/issues",
        "api repositories/43/issues",
        "api repositories/43/issues -f title=T",
        "api https://uploads.github.com/repos/acme/other/releases/1/assets?name=a --input new.bin",
        "api graphql -f query='query UserCurrent{viewer{login,email}}'",
        "api notifications",
        "release download v2 -R acme/other",
    ] {
        shell.sh(&format!("gh {command}")).fails(1, "403");
    }
    assert_eq!((hub.api.requests().len(), hub.uploads.requests().len()), (before, 0));
}

#[test]
fn gh_prints_why_it_was_refused() {
    for current in [true, false] {
        let hub = Hub::start(&["--set", "repo=acme/app"]);
        let shell = hub.shell(current);
        shell.sh("gh run list -R acme/other").fails(1, "No capability of github allows this");
        shell.sh("gh issue list -R acme/app").fails(1, "needs GraphQL");
    }
}

#[test]
fn gh_reads_a_runs_log_and_artifacts_and_reruns_a_job() {
    each_way(|hub, shell| {
        assert!(shell.sh("gh run list -R acme/app").ok().stdout.contains("failure"));
        let fetched = shell.sh("gh run download 5 -R acme/app && cat out/build/1_Test.txt");
        assert_eq!(fetched.ok().stdout, "boom\n");
        assert_eq!(shell.sh("gh run view 5 --log -R acme/app").ok().stdout, "build\tTest\tboom\n");
        with_cards(shell, "gh run rerun --job 6 -R acme/app", 1);
        assert_eq!(hub.api.wait_for("POST").path, "/repos/acme/app/actions/jobs/6/rerun");
    });
}

#[test]
fn gh_creates_a_release_and_moves_its_files_byte_for_byte() {
    each_way(|hub, shell| {
        with_cards(shell, "gh release create v2 new.bin --notes N -R acme/app", 3);
        with_cards(shell, "gh release upload v1 new.bin -R acme/app", 1);
        // A draft, which has no path by its tag.
        with_cards(shell, "gh release upload v2 new.bin -R acme/app", 1);
        let uploads = hub.uploads.requests();
        let releases = uploads.iter().map(|seen| seen.path.split('/').nth(5).unwrap());
        assert_eq!(Vec::from_iter(releases), ["2", "1", "2"]);
        for seen in uploads {
            assert!(seen.body == binary() && seen.target.contains("name=new.bin"));
            assert_eq!(seen.header("authorization"), Some(&*format!("Bearer {CANARY}")));
        }
        shell.sh("gh release download v1 -R acme/app && cmp app.bin new.bin").ok();
        shell.sh("gh release download v1 -A zip -R acme/app && cmp app-v1.zip new.bin").ok();
    });
}

// P3
#[test]
fn the_run_fetches_only_what_a_redirect_named_and_sends_no_credential_there() {
    let hub = Hub::start(&[]);
    let shell = hub.shell(true);
    let curl = |options: &str, target: &str| {
        let socket = "--noproxy '*' --unix-socket $POSTERN_SOCKET -H \"Authorization: token $POSTERN_TOKEN\"";
        let url = format!("http://localhost:{}{target}", hub.storage.port);
        shell
            .sh(&format!("curl -s -o /dev/null -w '%{{http_code}}' {socket} {options} '{url}'"))
            .stdout
    };
    let named = format!("/run.zip{SIGNATURE}");
    assert_eq!(curl("", &named), "403");
    shell.sh("gh run download 5 -R acme/app").ok();
    for (options, target) in
        [("-d x", &*named), ("", "/run.zip"), ("", &format!("/blob{SIGNATURE}"))]
    {
        assert_eq!(curl(options, target), "403");
    }
    assert_eq!(hub.storage.requests().len(), 1);
    assert_eq!([curl("", &named), curl("--head", &named)], ["200", "200"]);
    for seen in hub.storage.requests() {
        assert_eq!((seen.header("authorization"), seen.header("referer")), (None, None));
        assert!(!kit::contains(&seen.raw, "postern_") && !kit::contains(&seen.raw, CANARY));
    }
}

#[test]
fn a_download_from_an_untrusted_server_is_refused_by_its_cause() {
    let hub = Hub::with_storage(&[], false);
    let output = hub.shell(true).sh("gh api repos/acme/app/releases/assets/3").fails(1, "403");
    assert!(output.stdout.contains("`localhost`, which has no certificate"), "{output:?}");
    assert!(hub.storage.requests().is_empty());
}

#[test]
fn gh_works_with_issues_and_pull_requests_and_each_change_asks() {
    for current in [true, false] {
        let hub = Hub::start(&[]);
        let shell = hub.shell(current);
        let remote = format!("git remote add origin {}/acme/app", hub.api.origin());
        shell
            .sh(&format!("git init -q work; cd work; git commit -qm one --allow-empty; {remote}"))
            .ok();
        for (command, cards, expected) in [
            ("status", 0, "Look, @ann"),
            ("issue list", 0, "First"),
            ("issue view 7", 0, "First"),
            ("issue create -t T -b B", 1, "issues/9"),
            ("issue comment 7 -b B", 1, "issuecomment-1"),
            ("issue close 7", 1, "Closed"),
            ("pr list", 0, "Second"),
            ("pr view 8", 0, "Second"),
            ("pr diff 8", 0, "diff --git"),
            ("pr create -t T -b B -H fix/it -B main", 1, "pull/9"),
            ("pr merge 8 --squash", 1, ""),
            // The first is answered by a rename's redirect, and the second goes by number.
            ("api repos/acme/app/issues -f title=T", 2, "9"),
        ] {
            let printed = with_cards(&shell, &format!("cd work; gh {command}"), cards);
            assert!(printed.contains(expected), "{command}: {printed}");
        }
    }
}
