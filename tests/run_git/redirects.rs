//! Where git's requests go, and what it says about that.

use crate::*;

const MORE: &str = "[capabilities.more]\neffect = 'read'\ngit = ['org/was-*']\n\
                    [capabilities.also]\neffect = 'write'\ngit = ['org/was-*']\n";

/// Like GitLab, it serves a repository only under its name with `.git`.
fn redirect(request: &Request) -> Option<Response> {
    let own = format!("https://{}", request.header("host")?);
    let (name, step) = request.target.strip_prefix("/org/")?.split_once('/')?;
    let location = match name {
        _ if name.ends_with(".git") => return None,
        _ if !step.starts_with("info/refs") => return Some(Response::new(404, "")),
        "was-app" => format!("/org/app/{step}"),
        "was-other" => format!("{own}/org/app-other.git/{step}"),
        "was-away" => format!("https://elsewhere.invalid/org/app.git/{step}"),
        "was-private" => format!("{own}/users/sign_in"),
        "was-itself" => request.target.clone(),
        _ => format!("{own}/org/{name}.git/{step}"),
    };
    Some(Response::new(301, "").header("location", location))
}

// P18
#[test]
fn a_redirect_that_the_rules_allow_is_followed_by_every_step_and_named_on_the_card() {
    let forge = Forge::start("forge", MORE, redirect);
    let shell = forge.broker.shell(&["forge"]);
    for name in ["app", "was-app"] {
        let cloned = shell.sh(&format!("git clone -q {} {name}; cat {name}/file", forge.url(name)));
        assert_eq!((&*cloned.stdout, &*cloned.stderr), ("one\n", ""));
        let pushing = shell.start(&format!("git -C {name} push origin HEAD:agent/{name}"));
        let card = card_text(&forge.broker);
        assert!(card.contains(&format!("gitpush{}", forge.url("app.git"))), "{card}");
        forge.broker.approve(&forge.broker.wait_for_card("operation"));
        pushing.finish().ok();
        there(forge.root.path(), &format!("git -C org/app.git rev-parse agent/{name}"));
    }
    // The target's refs are the ones that count.
    shell.sh("git -C was-app push origin HEAD:refs/heads/new").fails(1, "may not push");
}

// P3
#[test]
fn any_other_redirect_is_refused_and_its_target_named() {
    let forge = Forge::start("forge", MORE, redirect);
    let shell = forge.broker.shell(&["forge"]);
    let list = |name| shell.sh(&format!("git ls-remote {}", forge.url(name)));
    list("was-other").fails(128, "/org/app-other.git`, which forge does not cover");
    list("was-away").fails(128, "`https://elsewhere.invalid/org/app.git`, which is another server");
    list("was-private").fails(128, "/users/sign_in`, which is no repository");
    list("was-itself").fails(128, "keeps redirecting");
    assert!(forge.server.requests().iter().all(|seen| seen.path.starts_with("/org/was-")));
}

#[test]
fn a_repository_that_only_starts_as_a_pattern_does_is_told_why_it_came() {
    let pattern = "[capabilities.tools]\neffect = 'read'\ngit = ['tools/*-api']\n";
    let forge = Forge::start("forge", pattern, |_| None);
    let list = format!("git ls-remote {}/tools/web", forge.server.origin());
    let refused = forge.broker.shell(&["forge"]).sh(&list);
    refused.fails(128, "tools/*-api, and so not `tools/web`").fails(128, "outside `postern run`");
}

#[test]
fn a_current_git_prints_no_warning() {
    let git = kit::installed("forges-conda/bin/git").display().to_string();
    // gh's remotes keep their host, and the others do not.
    for env in ["", "[env]\nGH_HOST = 'hub.invalid'\n"] {
        let forge = Forge::start("forge", env, redirect);
        let script = format!(
            "{git} clone {} work && cd work && {git} fetch && {git} push origin HEAD:agent/x",
            forge.url("app.git")
        );
        let printed = forge.broker.shell(&["forge"]).attended(&script).0.ok().stderr;
        assert!(!printed.contains("warning") && printed.contains("[new branch]"), "{printed}");
    }
}
