//! Each script in `clients/` runs under `postern run`, against the table of the same name in `routes/`.

use crate::add_aimed_at;
use crate::stand_in::{OTHER_KEY, Site, StandIn};
use base64::prelude::{BASE64_STANDARD, Engine};
use kit::{Broker, CANARY, Request};
use std::os::unix::fs::symlink;

const CLOUD_ID: &str = "11111111-2222-3333-4444-555555555555";

macro_rules! drive {
    ($preset:literal . $language:literal) => {
        drive(
            &[$preset],
            ($language, include_str!(concat!("clients/", $preset, ".", $language))),
            include_str!(concat!("routes/", $preset, ".toml")),
        )
    };
}

/// The script must succeed, and use every route. Those marked `card` each raise one, and no other does.
fn drive(preset: &[&str], (language, script): (&str, &str), table: &str) {
    let (stand_in, broker) = (StandIn::start(table), Broker::start());
    add_aimed_at(&broker, preset, &stand_in.api, &stand_in.files);
    let script = broker.file(&format!("client.{language}"), script);
    let modules = kit::installed("services-node/node_modules");
    symlink(modules, broker.dir().join("node_modules")).unwrap();

    let mut run = broker.command();
    run.args(["run", "--with", preset[0], "--"]);
    let guard = broker.file("loopback.mjs", include_str!("clients/loopback.mjs"));
    match language {
        "py" => run.arg(kit::installed("services-python/bin/python")),
        "sh" => run.arg("sh").env("CLIENTS", kit::installed("services-python/bin")),
        _ => run.args(["node", "--import", &guard]),
    };
    let (output, cards) = broker.attend(run.arg(script));
    let printed = output.ok().stdout;
    assert!(!printed.contains(OTHER_KEY) && !printed.contains(CANARY), "{printed}");

    let seen = stand_in.seen();
    let approved = Vec::from_iter(stand_in.routes.iter().filter(|route| route.card));
    for (site, request, route) in &seen {
        let written = approved.iter().any(|route| route.line().1 == request.path);
        // The broker reads what it writes. If the table has that object, the read must find it.
        let listed = stand_in.routes.iter().any(|it| it.request == format!("GET {}", request.path));
        let may_miss = request.method == "GET" && written && !listed;
        assert!(route.is_some() || may_miss, "no route for {}", request.target);
        assert_eq!(has_secret(request), *site != Site::Storage, "{}", request.target);
    }
    for (number, route) in stand_in.routes.iter().enumerate() {
        let uses = seen.iter().filter(|(.., used)| *used == Some(number)).count();
        assert!(if route.card { uses == 1 } else { uses > 0 }, "{uses} uses of {route:?}");
    }
    let operations = cards.iter().filter(|card| card["kind"] == "operation");
    assert_eq!(operations.count(), approved.len(), "{cards:#?}");
}

fn has_secret(request: &Request) -> bool {
    let auth = request.header("authorization").unwrap_or_default();
    let pair = auth.strip_prefix("Basic ").map(|pair| BASE64_STANDARD.decode(pair).unwrap());
    kit::contains(pair.unwrap_or(auth.into()), CANARY)
}

#[test]
fn cloudflares_sdk_pages_writes_and_imports_and_exports_a_zone() {
    drive!("cloudflare"."py");
}

#[test]
fn datadogs_sdk_pages_and_edits_a_monitor_whose_state_moves() {
    drive!("datadog"."py");
}

// P5
#[test]
fn pydo_pages_and_writes_and_gets_no_user_data() {
    drive!("digitalocean"."py");
}

#[test]
fn a_jira_client_pages_writes_and_attaches_on_a_site_and_under_a_cloud_id() {
    let (script, table) = (include_str!("clients/jira.py"), include_str!("routes/jira.toml"));
    drive(&["jira"], ("py", script), &table.replace("{prefix}", ""));
    let scoped = table.replace("{prefix}", &format!("/ex/jira/{CLOUD_ID}"));
    drive(&["jira", "--set", &format!("cloud_id={CLOUD_ID}")], ("py", script), &scoped);
}

#[test]
fn linears_sdk_pages_writes_uploads_and_downloads_and_sends_no_test_notification() {
    drive!("linear"."mjs");
}

#[test]
fn notions_sdk_pages_uploads_and_edits_a_page_whose_file_urls_are_new_at_each_read() {
    drive!("notion"."mjs");
}

#[test]
fn sendgrids_sdk_sends_an_attachment_pages_and_acts_for_a_subuser() {
    drive!("sendgrid"."py");
}

#[test]
fn sentry_cli_pages_resolves_an_issue_and_records_a_release() {
    let script = include_str!("clients/sentry-cli.sh");
    drive(&["sentry"], ("sh", script), include_str!("routes/sentry-cli.toml"));
}

#[test]
fn sentrys_sdk_pages_writes_uploads_and_downloads() {
    drive!("sentry"."mjs");
}

#[test]
fn slacks_sdk_pages_posts_uploads_and_downloads() {
    drive!("slack"."py");
}

// P5
#[test]
fn stripes_sdk_pages_acts_for_a_connected_account_and_gets_no_url_that_is_a_key() {
    drive!("stripe"."py");
}

#[test]
fn twilios_sdk_sends_pages_and_downloads() {
    drive!("twilio"."py");
}

// P5
#[test]
fn vercels_sdk_takes_each_shape_of_project_list_and_deploys_and_gets_no_other_key() {
    drive!("vercel"."mjs");
}
