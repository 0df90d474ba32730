use crate::run::{Run, assert_asks, assert_grant_lasts};
use crate::stand_in;
use kit::{Server, json};

fn start() -> (Run, Server) {
    let server = stand_in::serve(include_str!("answers/openai.toml"));
    (Run::new(&["openai"], &server.origin()), server)
}

#[test]
fn the_python_sdk_generates_streams_pages_uploads_and_downloads() {
    let (run, server) = start();
    let cards = run.python(include_str!("clients/openai.py"), "");
    let writes = ["files", "uploads", "uploads/upload_1/parts", "uploads/upload_1/complete"];
    assert_eq!(cards, writes.map(|path| format!("POST /v1/{path}")));
    assert_eq!(server.wait_for("POST").header("openai-project"), Some("proj_1"));
    let tries = server.requests().into_iter().filter(|seen| seen.path == "/v1/chat/completions");
    assert_eq!(tries.count(), 1, "the SDK was told not to try again");
}

#[test]
fn the_typescript_sdk_generates_streams_pages_uploads_and_downloads() {
    let (run, _server) = start();
    assert_eq!(run.node(include_str!("clients/openai.mjs")), ["POST /v1/files"]);
}

#[test]
fn the_codex_cli_answers_with_no_card_and_its_headers_arrive() {
    let (run, server) = start();
    let quiet = "check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        features.plugins = false";
    run.broker.file(".codex/config.toml", quiet);
    let (output, cards) = run.attended(
        "CODEX_API_KEY=$OPENAI_API_KEY node_modules/.bin/codex -c openai_base_url=$OPENAI_BASE_URL \
         exec --skip-git-repo-check Hi",
    );
    assert_eq!((output.stdout.trim(), cards.len()), ("Hello", 0));
    assert!(!output.stderr.contains("Reconnecting"), "{output:?}");
    let seen = server.wait_for("POST");
    for name in ["originator", "session-id", "thread-id", "version", "x-codex-turn-metadata"] {
        assert!(seen.header(name).is_some(), "no {name} in {:?}", seen.headers);
    }
}

#[test]
fn a_remote_tool_asks_wherever_it_is_named() {
    let (function, mcp) = (json!({"type": "function", "name": "mcp"}), json!({"type": "mcp"}));
    let plain =
        [json!({"input": "mcp", "tools": [function, {"type": "web_search"}], "prompt": null})];
    let remote = [
        json!({"tools": [function, {"type": "mcp", "connector_id": "connector_gmail"}]}),
        json!({"input": [{"type": "additional_tools", "tools": [mcp]}]}),
        json!({"input": [{"type": "configuration_update", "tools": {"add": [{"definition": mcp}]}}]}),
        json!({"input": [{"type": "configuration_update", "tools": {"replace": [{"definition": mcp}]}}]}),
        json!({"input": [{"type": "mcp_approval_response", "approve": true}]}),
        json!({"prompt": {"id": "pmpt_1"}}),
    ];
    assert_asks("openai", "/v1/responses", &plain, &remote);
    assert_asks("openai", "/v1/completions", &[json!({"prompt": "Hi"})], &[]);
    assert_asks("openai", "/v1/batches", &[], &[json!({"input_file_id": "file-1"})]);
}

#[test]
fn a_grant_pays_for_a_thousand_responses_or_a_hundred_images() {
    assert_grant_lasts("openai", "/v1/images/generations", 100);
    assert_grant_lasts("openai", "/v1/responses", 1000);
}
