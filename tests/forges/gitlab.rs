//! glab and python-gitlab, with `repo` set and unset.

use crate::{Desk, binary, fixed, respond, with_cards};
use kit::{CANARY, Request, Response, Server, Shell, Value};
use std::os::unix::fs::PermissionsExt;

const ANSWERS: &str = include_str!("gitlab.json");
const PROJECT: &str = "/api/v4/projects/7";

struct Lab {
    desk: Desk,
    server: Server,
    shell: Shell,
}

impl Lab {
    fn start(sets: &[&str]) -> Self {
        let server = Server::tls(api);
        let preset = [&["gitlab", "--set", "host=gitlab.invalid"], sets].concat();
        let desk = Desk::start(&preset, &[("https://gitlab.invalid", &server)], &[&server]);
        let logins = "editor: ed\r\nhosts:\r\n    other.invalid:\r\n        token: their-own\r\n";
        for (name, text) in [("config.yml", logins), ("aliases.yml", "open: issue list\n")] {
            let file = desk.broker.file(&format!(".config/glab-cli/{name}"), text);
            std::fs::set_permissions(file, PermissionsExt::from_mode(0o600)).unwrap();
        }
        Self { shell: desk.shell("gitlab", true), desk, server }
    }

    fn both() -> [Self; 2] {
        [Self::start(&[]), Self::start(&["--set", "repo=acme/app"])]
    }

    #[track_caller]
    fn assert_uploaded(&self, method: &str, end: &str) {
        let mut requests = self.server.requests().into_iter();
        let seen = requests.find(|seen| seen.method == method && seen.path.ends_with(end)).unwrap();
        assert!(kit::contains(&seen.body, binary()));
        assert_eq!(seen.header("private-token"), Some(CANARY));
    }
}

/// acme/app has the number 7. Its merge requests are listed as if it had been renamed.
fn api(request: &Request) -> Response {
    let own = format!("https://{}", request.header("host").unwrap());
    let path = request.path.replace("acme%2Fapp", "7").replace("%2E", ".");
    match (&*request.method, path.strip_prefix(PROJECT).unwrap_or_default()) {
        ("GET", "/merge_requests") if path != request.path => Response::new(301, "")
            .header("location", own + &request.target.replace("acme%2Fapp", "7")),
        ("GET", "/packages/generic/app/1.0/app.bin" | "/jobs/3/artifacts") => {
            Response::new(200, binary()).header("content-type", "application/octet-stream")
        }
        (method, _) => match fixed(ANSWERS, &format!("{method} {path}")) {
            Some(Value::Array(items)) => page(request, &own, &items),
            answer => respond(answer),
        },
    }
}

/// One item a page. A keyset's link names the project by its number.
fn page(request: &Request, own: &str, items: &[Value]) -> Response {
    let second = request.target.contains("&page=2") || request.target.contains("page_token=");
    let index = usize::from(second);
    let mut response = Response::json(items[index..=index].into());
    let more = index + 1 < items.len();
    let next = if request.target.contains("pagination=keyset") {
        format!("{}?id=7&pagination=keyset&page_token=a", request.path.replace("acme%2Fapp", "7"))
    } else {
        response = response.header("x-page", index + 1).header("x-per-page", 1);
        response = response.header("x-next-page", if more { "2" } else { "" });
        response = response.header("x-total", items.len()).header("x-total-pages", items.len());
        format!("{}?id=acme%2Fapp&page=2&per_page=1", request.path)
    };
    if more { response.header("link", format!("<{own}{next}>; rel=\"next\"")) } else { response }
}

#[test]
fn glab_works_in_a_clone_with_no_change_and_each_write_asks() {
    for lab in Lab::both() {
        let remote = format!("git remote add origin {}/acme/app.git", lab.server.origin());
        let make = format!("git init -q work; cd work; git commit -qm one --allow-empty; {remote}");
        lab.shell.sh(&make).ok();
        for (command, cards, expected) in [
            ("auth status", 0, "as ann"),
            ("config get editor", 0, "ed"),
            ("open", 0, "First"),
            ("issue view 1", 0, "First"),
            ("api --paginate projects/:id/issues", 0, "Third"),
            ("issue create -t T -d D -y", 1, "issues/1"),
            ("issue note 1 -m Hello", 1, "note_5"),
            ("mr list", 0, "Second"),
            ("mr view 2", 0, "Second"),
            ("mr create -t T -d D -s fix/it -b main -y", 1, "merge_requests/2"),
            ("release upload v1 ../new.bin", 2, "succeeded"),
            ("api projects/:id/jobs/3/artifacts | cmp - ../new.bin", 0, ""),
        ] {
            let printed = with_cards(&lab.shell, &format!("cd work; glab {command}"), cards);
            assert!(printed.contains(expected), "{command}: {printed}");
        }
        lab.assert_uploaded("POST", "/uploads");
        lab.shell.sh("grep -r their-own $GLAB_CONFIG_DIR").fails(1, "");
    }
}

#[test]
fn python_gitlab_pages_both_ways_uploads_and_downloads() {
    let python = kit::installed("forges-python/bin/python");
    for lab in Lab::both() {
        let script = lab.desk.broker.file("client.py", include_str!("client.py"));
        with_cards(&lab.shell, &format!("{} -W error {script}", python.display()), 3);
        lab.assert_uploaded("POST", "/uploads");
        lab.assert_uploaded("PUT", "/app.bin");
        let cli = format!(
            "{} -m gitlab project-issue list --project-id acme/app --get-all",
            python.display()
        );
        assert!(lab.shell.sh(&cli).ok().stdout.contains("Third"));
    }
}

#[test]
fn no_parameter_or_header_changes_who_acts() {
    for lab in Lab::both() {
        let issues = "$POSTERN_URL/gitlab/api/v4/projects/acme%2Fapp/issues";
        for rest in [
            format!("{issues}?sudo=root"),
            format!("{issues}?private_token=other"),
            format!("{issues}?access_token=other"),
            format!("{issues}?job_token=other"),
            format!("{issues} -H 'Sudo: root'"),
            format!("{issues} -d title=T -d sudo=root"),
            format!("{issues} -F title=T -F sudo=root"),
            format!("{issues} -H 'Content-Type: application/json' -d '{{\"sudo\":\"root\"}}'"),
            format!("{issues} -X GET -d sudo=root"),
            "$POSTERN_URL/gitlab/api/v4/projects/acme%2Fapp?sudo=root".into(),
            "$POSTERN_URL/gitlab/api/v4/projects?sudo=root".into(),
        ] {
            let answer =
                lab.shell.sh(&format!("curl -sS -H \"Private-Token: $POSTERN_TOKEN\" {rest}"));
            assert_eq!(answer.json()["error"]["code"], "not_allowed", "{rest}");
        }
        assert!(lab.server.requests().is_empty());
    }
}

#[test]
fn with_repo_set_only_that_projects_number_is_taken_for_its_path() {
    let lab = Lab::start(&["--set", "repo=acme/app"]);
    lab.shell.sh("glab api projects/8/issues").fails(1, "403");
    lab.shell.sh("glab api projects/7/variables").fails(1, "403");
    lab.shell.sh("glab api projects/7/issues/1").ok();
    let paths = Vec::from_iter(lab.server.requests().into_iter().map(|seen| seen.path));
    assert_eq!(paths, ["/api/v4/projects/acme%2Fapp", "/api/v4/projects/acme%2Fapp/issues/1"]);
}
