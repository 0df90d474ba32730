use crate::run::{Run, assert_asks, assert_grant_lasts};
use crate::stand_in;
use kit::{Server, json};

fn start() -> (Run, Server) {
    let server = stand_in::serve(include_str!("answers/openrouter.toml"));
    (Run::new(&["openrouter"], &server.origin()), server)
}

#[test]
fn the_python_sdk_generates_streams_pages_uploads_and_downloads() {
    let (run, server) = start();
    assert_eq!(run.python(include_str!("clients/openrouter.py"), ""), ["POST /api/v1/files"]);
    assert_eq!(server.wait_for("POST").header("x-openrouter-title"), Some("App"));
}

#[test]
fn the_typescript_sdk_generates_streams_and_lists() {
    let (run, _server) = start();
    assert!(run.node(include_str!("clients/openrouter.mjs")).is_empty());
}

#[test]
fn a_remote_tool_asks_wherever_it_is_named() {
    let mcp = json!({"type": "openrouter:mcp"});
    let subagent = json!({"type": "openrouter:subagent", "parameters": {"tools": [mcp]}});
    let plain = [json!({"model": "a/m", "tools": [{"type": "openrouter:web_search"}]})];
    let remote = [
        json!({"tools": [{"type": "mcp"}]}),
        json!({"tools": [subagent]}),
        json!({"input": [{"type": "additional_tools", "tools": [mcp]}]}),
        json!({"plugins": [{"id": "fusion", "tools": [mcp]}]}),
        json!({"model": "@preset/mail"}),
        json!({"models": ["a/m@preset/mail"]}),
        json!({"preset": "mail"}),
    ];
    assert_asks("openrouter", "/api/v1/responses", &plain, &remote);
}

#[test]
fn a_grant_pays_for_a_thousand_completions_or_a_hundred_images() {
    assert_grant_lasts("openrouter", "/api/v1/images", 100);
    assert_grant_lasts("openrouter", "/api/v1/chat/completions", 1000);
}
