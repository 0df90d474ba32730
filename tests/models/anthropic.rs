use crate::run::{Run, assert_asks, assert_grant_lasts};
use crate::stand_in;
use kit::{Server, json};

fn start() -> (Run, Server) {
    let server = stand_in::serve(include_str!("answers/anthropic.toml"));
    (Run::new(&["anthropic"], &server.origin()), server)
}

#[test]
fn the_python_sdk_generates_streams_pages_uploads_and_downloads() {
    let (run, server) = start();
    let cards = run.python(include_str!("clients/anthropic.py"), "");
    assert_eq!(cards, ["POST /v1/files", "POST /v1/messages/batches"]);
    let seen = server.wait_for("POST");
    assert_eq!(seen.header("anthropic-beta").unwrap().split(',').next(), Some("b-1"));
    assert_eq!(seen.header("anthropic-user-profile-id"), Some("uprof_1"));
    let tries = server.requests().into_iter().filter(|seen| seen.path.ends_with("count_tokens"));
    assert_eq!(tries.count(), 1, "the SDK was told not to try again");
}

#[test]
fn the_typescript_sdk_generates_streams_pages_uploads_and_downloads() {
    let (run, _server) = start();
    assert_eq!(run.node(include_str!("clients/anthropic.mjs")), ["POST /v1/files"]);
}

#[test]
fn claude_code_answers_with_no_card_and_its_headers_arrive() {
    let (run, server) = start();
    let (output, cards) = run.attended(
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 \
         node node_modules/@anthropic-ai/claude-code/cli-wrapper.cjs -p Hi",
    );
    assert_eq!((output.stdout.trim(), cards.len()), ("Hello", 0));
    assert!(server.wait_for("POST").header("x-claude-code-session-id").is_some());
}

#[test]
fn a_remote_tool_asks_wherever_it_is_named() {
    let toolset = json!({"type": "mcp_toolset", "mcp_server_name": "mail"});
    let plain = [json!({"tools": [{"name": "mcp__mail__send"}], "mcp_servers": []})];
    let remote = [
        json!({"mcp_servers": [{"type": "url", "name": "mail", "url": "https://mail.example"}]}),
        json!({"tools": [toolset]}),
        json!({"messages": [{"content": [{"type": "tool_addition", "tool": {"definition": toolset}}]}]}),
    ];
    assert_asks("anthropic", "/v1/messages", &plain, &remote);
}

#[test]
fn a_grant_pays_for_a_thousand_messages() {
    assert_grant_lasts("anthropic", "/v1/messages", 1000);
}
