use crate::run::{Run, assert_asks, assert_grant_lasts};
use crate::stand_in;
use kit::{MARKER, Server, json};

fn start() -> (Run, Server) {
    let server = stand_in::serve(include_str!("answers/huggingface.toml"));
    (Run::new(&["huggingface"], &server.origin()), server)
}

#[test]
fn the_python_sdk_pages_downloads_uploads_and_generates() {
    let (run, server) = start();
    let writes = [
        "POST /api/repos/create",
        "POST /api/models/acme/tiny/commit/refs%2Fpr%2F1",
        "POST /acme/big.git/info/lfs/objects/batch",
        "POST /api/models/acme/big/commit/main",
    ];
    assert_eq!(run.python(include_str!("clients/huggingface.py"), ""), writes);
    assert_eq!(server.requests().last().unwrap().header("x-hf-bill-to"), Some("acme"));
}

#[test]
fn the_typescript_sdk_pages_downloads_and_uploads() {
    let (run, _server) = start();
    let cards = run.node(include_str!("clients/huggingface.mjs"));
    assert_eq!(cards, ["POST /api/models/acme/tiny/commit/refs%2Fpr%2F1"]);
}

#[test]
fn the_cli_knows_its_user_and_downloads_and_uploads() {
    let (run, _server) = start();
    run.broker.file("README.md", "notes");
    let (output, cards) = run.attended(
        "set -e; $BIN/hf auth whoami
        $BIN/hf download gpt2 config.json --local-dir .; cat config.json
        $BIN/hf upload acme/tiny README.md --revision refs/pr/1",
    );
    assert!(output.stdout.contains("ann") && output.stdout.contains("settings"), "{output:?}");
    assert_eq!(
        cards,
        ["POST /api/repos/create", "POST /api/models/acme/tiny/commit/refs%2Fpr%2F1"]
    );
}

#[test]
fn no_token_leaves_and_no_write_passes_as_a_read() {
    let (run, server) = start();
    for (method, path) in [
        ("GET", "/api/models/gpt2/xet-read-token/main"),
        ("GET", "/api/models/acme/tiny/xet-write-token/refs%2Fpr%2F1"),
        ("GET", "/api/spaces/acme/demo/jwt"),
        ("GET", "/api/spaces/acme%2Fdemo/jwt"),
        ("GET", "/api/spaces/acme/demo/secrets"),
        ("POST", "/api/models/acme/paths-info/duplicate"),
        ("POST", "/api/spaces/acme/paths-info/restart"),
    ] {
        run.assert_refused(method, path);
    }
    assert_eq!(server.connections(), 0);

    let (batch, _) = run.attended(
        "curl -sSf -u :$HF_TOKEN --json {} $HF_ENDPOINT/acme/big.git/info/lfs/objects/batch",
    );
    assert!(batch.stdout.contains(MARKER) && !batch.stdout.contains("minted"), "{batch:?}");
}

#[test]
fn a_remote_tool_asks() {
    let [plain, remote] = ["function", "mcp"].map(|kind| json!({"tools": [{"type": kind}]}));
    assert_asks("huggingface", "/v1/responses", &[plain], &[remote]);
}

#[test]
fn a_grant_pays_for_a_thousand_completions() {
    assert_grant_lasts("huggingface", "/v1/chat/completions", 1000);
}
