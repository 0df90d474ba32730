//! A body that passes, in any coding, has no denied parameter, and one that does not ask names no
//! remote tool.
#![no_main]

use protocol::request::{HttpRequest, Method, Request};
use protocol::rules::Credential;
use serde_json::Value;
use std::sync::LazyLock;

static RULES: LazyLock<Credential> = LazyLock::new(|| {
    let file = r#"name = "api"
        http = { origin = "https://api.test", auth.kind = "bearer" }
        [capabilities.read]
        effect = "read"
        fields = "all"
        allow = ["/**"]
        deny_body = ["sudo"]
        ask_if = ["tools[].type=mcp"]"#;
    Credential::parse(file).unwrap()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [kind, coding, body @ ..] = input else { return };
    let kinds = ["application/json", "application/x-www-form-urlencoded", "multipart/form-data"];
    let codings = ["identity", "gzip", "deflate", "br", "zstd"];
    let (kind, coding) = (kinds[usize::from(*kind) % 3], codings[usize::from(*coding) % 5]);
    let mut http = HttpRequest::new(Method::Post, "/");
    http.headers =
        vec![("content-type".into(), kind.into()), ("content-encoding".into(), coding.into())];
    http.body = body.to_vec().into();
    let request = Request::Http(http.clone());
    let Ok(cleared) = RULES.clear(&"read".parse().unwrap(), &request) else { return };
    let Ok(json) = serde_json::from_slice::<Value>(&http.decoded().unwrap()) else { return };
    assert!(kind != "application/json" || json.get("sudo").is_none());
    let remote =
        json["tools"].as_array().is_some_and(|tools| tools.iter().any(|it| it["type"] == "mcp"));
    assert!(cleared.needs_approval() || !remote);
});
