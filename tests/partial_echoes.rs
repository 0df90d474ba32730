//! Error pages that send back part of the secret, or all of it as HTML, and honest answers that
//! share its public part.
#![cfg(test)]

use base64::prelude::{BASE64_STANDARD, Engine};
use kit::{Broker, CANARY, MARKER, Response, Server, json};
use std::time::Duration;

// P2
#[test]
fn an_error_page_with_the_secret_as_html_or_a_long_run_of_it_gives_the_marker() {
    let html = CANARY.replace('+', "&#43;").replace('/', "&#x2F;").replace('=', "&equals;");
    let forms = [
        html.replace('&', "&amp;"),
        html.replace('&', "\\u0026"),
        html,
        CANARY[..CANARY.len() - 2].into(),
        CANARY[..16].into(),
        CANARY[12..28].replace('+', "&plus;"),
        CANARY[20..].into(),
        hex::encode(&CANARY[9..30]),
    ];
    let page = format!("<p>{}</p>", forms.join(", "));
    let server = Server::tls(move |request| {
        let response = Response::text(&*page).header("x-request-id", &page).status(401);
        match &*request.path {
            "/split" => response.drip(
                Vec::from_iter(page.as_bytes().chunks(7).map(Vec::from)),
                Duration::from_millis(1),
            ),
            _ => response,
        }
    });
    let broker = Broker::start();
    broker.add(&server.credential("api"), CANARY);
    let mut agent = broker.agent();
    agent.grant("api");
    let wanted = format!("<p>{}</p>", vec![MARKER; forms.len()].join(", "));
    let whole = &agent.get("api.read", "/whole")["result"];
    assert_eq!(
        (&whole["text"], &whole["headers"]["x-request-id"]),
        (&json!(wanted), &json!(wanted))
    );

    let split = &agent.get("api.read", "/split")["result"];
    assert_eq!(split["redactions"], 2 * forms.len());
    let text = split["text"].as_str().unwrap();
    assert!(!CANARY.as_bytes().windows(6).any(|six| kit::contains(text, six)), "{text}");
}

#[test]
fn an_answer_that_holds_only_the_public_parts_of_a_credential_is_not_altered() {
    let (user, team) = ("AC3f9a1c7e5b2d8f4a6c0e9b1d7f3a5c82", "xoxb-2048163264128-4096819216384-");
    let other = BASE64_STANDARD.encode(format!("{user}:{team}another"));
    let honest = format!("{user} {team}... Basic {other} &amp; 100%");
    let body = honest.clone();
    let server = Server::tls(move |_| Response::text(&*body));
    let broker = Broker::start();
    let rules =
        server.credential("api").replace("\"bearer\"", &format!("\"basic\", user = {user:?}"));
    broker.add(&rules, format!("{team}Xq7Lw2Zr9Tk4Vb8Nm3Hd6Fs1"));
    let call = json!({"capability": "api.read", "path": "/"});
    let answer = &broker.agent().approved("http_request", call)["result"];
    assert_eq!((&answer["text"], &answer["redactions"]), (&json!(honest), &json!(0)));
}
