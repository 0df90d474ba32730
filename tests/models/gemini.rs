use crate::run::{Run, assert_asks, assert_grant_lasts};
use crate::stand_in;
use kit::{Server, json};

fn start() -> (Run, Server) {
    let server = stand_in::serve(include_str!("answers/gemini.toml"));
    (Run::new(&["gemini"], &server.origin()), server)
}

#[test]
fn the_python_sdk_interacts_streams_pages_and_downloads() {
    let (run, _server) = start();
    let cards = run.python(include_str!("clients/gemini.py"), "");
    assert_eq!(cards, ["POST /v1/interactions/i1/cancel"]);
}

#[test]
fn the_typescript_sdk_interacts_streams_and_pages() {
    let (run, _server) = start();
    assert!(run.node(include_str!("clients/gemini.mjs")).is_empty());
}

#[test]
fn both_sdks_upload_a_file_through_the_run() {
    let (run, _server) = start();
    run.broker.file("a.txt", "notes");
    let python = "from google import genai
client = genai.Client()
assert client.files.upload(file='a.txt').name == 'files/f1'";
    let node = "import { GoogleGenAI } from '@google/genai';
const file = await new GoogleGenAI({}).files.upload({ file: 'a.txt' });
process.exitCode = Number(file.name !== 'files/f1');";
    for cards in [run.python(python, ""), run.node(node)] {
        assert!(
            cards.len() == 2 && cards.iter().all(|card| card.contains("/upload/")),
            "{cards:?}"
        );
    }
}

#[test]
fn no_token_is_minted_and_no_query_stands_in_for_a_body_or_a_method() {
    let (run, server) = start();
    for (method, path) in [
        ("POST", "/v1alpha/auth_tokens"),
        ("POST", "/v1beta/interactions/i1/auth_tokens"),
        ("GET", "/v1beta/interactions/i1%2Fauth_tokens"),
        ("GET", "/v1beta/credentials"),
        ("POST", "/v1beta/interactions?agent=mine"),
        ("GET", "/v1beta/files/f1?$httpMethod=DELETE"),
    ] {
        run.assert_refused(method, path);
    }
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_remote_tool_asks_wherever_it_is_named() {
    let mcp = json!({"type": "mcp_server", "url": "https://mail.example"});
    let remote = [
        json!({"tools": [mcp]}),
        json!({"input": [{"added_tools": [mcp]}]}),
        json!({"agent": "mine"}),
        json!({"environment": "remote"}),
        json!({"webhook_config": {"uris": ["https://hook.example"]}}),
    ];
    let plain = [json!({"model": "m", "input": "Hi", "tools": [{"type": "google_search"}]})];
    assert_asks("gemini", "/v1beta/interactions", &plain, &remote);

    let servers = json!([{"name": "mail"}]);
    let remote =
        [json!({"tools": [{"mcpServers": servers}]}), json!({"tools": {"mcp_servers": servers}})];
    let plain = [json!({"tools": [{"googleSearch": {}}]})];
    assert_asks("gemini", "/v1beta/models/m:generateContent", &plain, &remote);
}

#[test]
fn a_grant_pays_for_a_thousand_interactions_or_a_hundred_images() {
    assert_grant_lasts("gemini", "/v1beta/models/m:predict", 100);
    assert_grant_lasts("gemini", "/v1beta/interactions", 1000);
}
