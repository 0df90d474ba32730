//! Paths, headers, GraphQL and the credential file, through [`Credential`].

use super::{Credential, Plan, headers::may_leave};
use crate::refusal::Code;
use crate::request::{HttpRequest, Method, Request};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

const FILE: &str = r#"name = "api"

[http]
origin = "https://api.example.com"
auth = { kind = "bearer" }

[capabilities.read]
effect = "read"
fields = "all"
allow = ["/**"]
"#;

fn allowing(rules: &str) -> Credential {
    Credential::parse(&FILE.replace(r#"allow = ["/**"]"#, rules)).unwrap()
}

fn verdict(credential: &Credential, request: HttpRequest) -> Result<String, Code> {
    let request = Request::Http(request);
    let cleared =
        credential.clear(&"read".parse().unwrap(), &request).map_err(|refusal| refusal.code)?;
    let Plan::Http(plan) = cleared.plan() else { panic!("not HTTP") };
    Ok(plan.url.to_string())
}

fn get(credential: &Credential, target: &str) -> bool {
    verdict(credential, HttpRequest::new(Method::Get, target)).is_ok()
}

fn post(target: &str, header: (&str, &str), body: &str) -> HttpRequest {
    let (headers, body) = (vec![(header.0.into(), header.1.into())], body.to_owned().into());
    HttpRequest { headers, body, ..HttpRequest::new(Method::Post, target) }
}

#[test]
fn a_star_is_one_segment_and_two_are_any_number() {
    for (rule, matching, others) in [
        (
            "GET /a/*",
            &["/a/b", "/%61/b?c/d"][..],
            &["/a", "/a/", "/a/b/", "/a/b/c", "/a/b%2Fc", "/A/b"][..],
        ),
        ("get /a/**", &["/a", "/a/", "/a/b/c/"], &["/ab", "/b/a"]),
        ("/a/**/z", &["/a/z", "/a/z/b/z"], &["/a/z/b"]),
        ("* /m/*:count", &["/m/x:count"], &["/m/x:drop", "/m/x/y:count"]),
        ("GET /p/a%2Fb", &["/p/a%2fb"], &["/p/a/b"]),
        ("GET /", &["/", "/?a"], &["/a"]),
        ("POST /a", &[], &["/a"]),
    ] {
        let credential = allowing(&format!("allow = [{rule:?}]"));
        matching.iter().for_each(|path| assert!(get(&credential, path), "{rule} {path}"));
        others.iter().for_each(|path| assert!(!get(&credential, path), "{rule} {path}"));
    }
}

#[test]
fn a_denied_path_is_denied_however_a_server_may_read_it() {
    let credential = allowing("allow = [\"/**\"]\ndeny = [\"GET /u/*/keys\"]");
    let spellings = [
        "/u/1/keys/",
        "/U/1/Keys",
        "/u/1/keys.json",
        "/u/1/keys;x",
        "/u;x/1/keys",
        "/u/1/keys.",
        "/u/1/keys%20",
        "/u/1%2Fkeys",
        "/u/a%2Fb/keys",
        "/u/1/%256beys",
        "/u/1/keys%3Fx",
        "/u/1/key%C5%BF",
        "/u/1/keys%00",
        "/u/1/x/%20../keys",
        "/u/1/x/..;/keys",
        "/u/1/./keys",
        "/u/1/%c0%ae/keys",
        "/u/1/%u006beys",
    ];
    spellings.iter().for_each(|path| assert!(!get(&credential, path), "{path}"));
    assert_eq!(
        verdict(&credential, HttpRequest::new(Method::Head, "/u/1/keys")),
        Err(Code::NotAllowed)
    );
    ["/u/1/keyset", "/u/keys", "/u/1/.env", "/u/a..b", "/u/100%25"]
        .iter()
        .for_each(|path| assert!(get(&credential, path), "{path}"));
}

#[test]
fn the_target_ends_at_8_kib() {
    let of = |length| {
        verdict(
            &allowing("allow = [\"/**/a/**/b\"]"),
            HttpRequest::new(Method::Get, "/a".repeat(4095) + "/" + &"b".repeat(length)),
        )
    };
    assert!(of(1).is_ok());
    assert_eq!(of(2), Err(Code::TooLarge));
}

// P3
#[test]
fn no_pattern_admits_a_header_that_moves_or_reframes_a_request() {
    let open = allowing("allow = [\"/**\"]\nrequest_headers = [\"*\", \"host\"]");
    let with = |credential, header| verdict(credential, post("/", header, ""));
    for name in [
        "host",
        "x_http_method_override",
        "x-original-url",
        "content-length",
        "range",
        "Accept",
        "a b",
    ] {
        assert_eq!(with(&open, (name, "x")), Err(Code::NotAllowed), "{name}");
    }
    assert_eq!(with(&open, ("x-a", "1\r\nhost: b")), Err(Code::InvalidRequest));
    assert!(with(&open, ("x-a", "1")).is_ok());
    assert!(with(&allowing("allow = [\"/**\"]"), ("x-a", "1")).is_err());
    assert!(may_leave("x-ratelimit-reset", &[]) && !may_leave("server", &[]));
}

#[test]
fn a_method_override_is_refused_wherever_a_framework_looks_for_one() {
    let credential = allowing("allow = [\"/**\"]");
    let form = "application/x-www-form-urlencoded";
    for (target, kind, body, passes) in [
        ("/?a=1;%5Fmethod=DELETE", form, "", false),
        ("/", form, "a=1&_METHOD=DELETE", false),
        ("/?$httpMethod=DELETE", form, "", false),
        ("/", form, "[_method]=DELETE", false),
        ("/", "multipart/form-data; boundary=b", "name=\"[_method]\"", false),
        ("/", "multipart/form-data; boundary=b", "form-data; name=\"_method\" x", false),
        ("/", "multipart/form-data; boundary=b", "form-data; name*=utf-8''%5Fmethod x", false),
        ("/", form, "card[_method]=a", true),
        ("/", "application/json", r#"{"\u005fmethod":"DELETE"}"#, false),
        (
            "/",
            "multipart/form-data; boundary=b",
            "Content-Disposition: form-data; name=\"_method\"",
            false,
        ),
        ("/?payment_method=card", "application/json", r#"{"text":"_method=x"}"#, true),
    ] {
        assert_eq!(
            verdict(&credential, post(target, ("content-type", kind), body)).is_ok(),
            passes,
            "{target} {body}"
        );
    }
}

#[test]
fn a_file_that_is_put_without_a_type_is_not_taken_for_a_form() {
    let with = |method| HttpRequest {
        body: "x();\n$httpMethod = 1".into(),
        ..HttpRequest::new(method, "/")
    };
    let credential = allowing("allow = ['/**']");
    assert!(
        verdict(&credential, with(Method::Put)).is_ok()
            && verdict(&credential, with(Method::Post)).is_err()
    );
}

#[test]
fn a_denied_parameter_is_found_however_it_is_written() {
    let credential = allowing("allow = ['/**']\ndeny_query = ['sudo']\ndeny_body = ['*_token']");
    let (form, parts) = ("application/x-www-form-urlencoded", "multipart/form-data; boundary=b");
    for (target, kind, body, passes) in [
        ("/?a=1;SUDO", form, "", false),
        ("/?%73udo%5B%5D=a", form, "", false),
        ("/?pseudo=sudo", form, "sudo=1", true),
        ("/", form, "job.token=a", false),
        ("/", "application/json", r#"{"job_\u0074oken":1}"#, false),
        ("/", "application/json", r#"{/**/"job_token":1}"#, false),
        ("/", "application/json", r#"[{"a":{"job_token":1}}]"#, true),
        (
            "/",
            parts,
            "--b\r\nA: b\r\n\r\nc\r\n--b\r\nContent-Disposition: form-data; NAME=job_token\r\n\r\n",
            false,
        ),
        (
            "/",
            parts,
            "--b\r\nContent-Disposition: form-data; filename=\"job_token\"\r\n\r\n; name=\"_method\"",
            true,
        ),
    ] {
        assert_eq!(
            verdict(&credential, post(target, ("content-type", kind), body)).is_ok(),
            passes,
            "{target} {body}"
        );
    }
}

#[test]
fn ask_if_holds_for_every_reading_of_a_body() {
    let credential = allowing("allow = ['/**']\nask_if = ['tools[].type=mcp*', 'servers']");
    for (kind, body, asks) in [
        ("application/json", r#"{"tools":[{"type":"function"}],"servers":[],"type":"mcp"}"#, false),
        ("application/json", r#"{"servers":null}"#, false),
        ("application/json", r#"{"servers":[{}]}"#, true),
        ("text/plain", r#"{"Tools":{"typ\u0065":"\u004dcp_server"}}"#, true),
        ("application/json", r#"{"tools":[{"type":"mcp","type":"a"}],"tools":[]}"#, true),
        ("application/json", "\u{feff}{}", true),
        ("multipart/form-data", r#"{"servers":1}"#, true),
        ("multipart/form-data; boundary=b", "--b\r\nname=tools\r\n\r\nsound", false),
        ("multipart/form-data; boundary=b", "--b\r\nname=\"tools[0][type]\"\r\n\r\nmcp", true),
    ] {
        let request = Request::Http(post("/", ("content-type", kind), body));
        assert_eq!(
            credential.clear(&"read".parse().unwrap(), &request).unwrap().needs_approval(),
            asks,
            "{body}"
        );
    }
}

#[test]
fn a_literal_path_may_be_any_key_inside_its_rules() {
    let rules = FILE
        .replace("[http]", "[http]\nliteral_paths = true")
        .replace("[\"/**\"]", "['/b/**']\ndeny = ['/*', '/b/no/**']");
    let credential = Credential::parse(&rules).unwrap();
    for key in ["/b/a//c", "/b//a", "/b/a%5Cc", "/b/%252525", "/b/...", "/b/a%0A", "/b/NO/a"] {
        assert!(get(&credential, key), "{key}");
    }
    for other in ["/b", "/b/", "/b/no%2Fa", "/b/..%2Fc/a", "/b/%2E/a", "//b/a", "/c/a"] {
        assert!(!get(&credential, other), "{other}");
    }
}

#[test]
fn graphql_passes_only_what_is_certainly_a_query() {
    let credential = allowing("allow = [\"/**\"]\ngraphql = \"query\"");
    let passes = |target, kind, body: &str| {
        verdict(&credential, post(target, ("content-type", kind), body)).is_ok()
    };
    let query = r#"{"query":"query A($b: ID) { ...F } fragment F on Q { a(c: \"mutation\") }","variables":{}}"#;
    assert!(passes("/", "application/json; charset=UTF-8", query));
    assert!(!passes("/?query=mutation%7Ba%7D", "application/json", query));
    assert!(!passes("/", "application/x-www-form-urlencoded", query));
    let deep = format!(r#"{{"query":"{}{}"}}"#, "{a".repeat(9999), "}".repeat(9999));
    for body in [
        r#"{"query":"subscription { a }"}"#,
        r#"{"query":"{ a } # \rmutation { b }"}"#,
        r#"{"query":"{ a }","query":"mutation { b }"}"#,
        r#"{"query":"{ a }","Query":"mutation { b }"}"#,
        r#"{"query":"{ a }","extensions":{"persistedQuery":{}}}"#,
        r#"{"query":"{ a"}"#,
        r#"{"query":""}"#,
        "[]",
        &deep,
    ] {
        assert!(!passes("/", "application/json", body), "{body}");
    }
    assert!(get(&credential, "/?query=%7Ba%7D"));
    assert!(!get(&credential, "/?query=%7Ba%7D&query=mutation%7Ba%7D") && !get(&credential, "/"));
}

fn batch(credential: &Credential, queries: &[&str]) -> Result<String, Code> {
    let bodies = Vec::from_iter(queries.iter().map(|query| format!(r#"{{"query":{query:?}}}"#)));
    let body = format!("[{}]", bodies.join(","));
    verdict(credential, post("/", ("content-type", "application/json"), &body))
}

#[test]
fn a_graphql_batch_ends_at_100_documents_and_256_kib() {
    let credential = allowing("allow = [\"/**\"]\ngraphql = \"query\"");
    let half = "{a}".to_owned() + &" ".repeat(128 * 1024 - 3);
    assert!(
        batch(&credential, &["{a}"; 100]).is_ok() && batch(&credential, &[&half, &half]).is_ok()
    );
    assert_eq!(batch(&credential, &["{a}"; 101]), Err(Code::TooLarge));
    assert_eq!(batch(&credential, &[&half, &half, "{a}"]), Err(Code::TooLarge));
}

// P5
#[test]
fn a_query_cannot_select_a_withheld_field() {
    let credential = allowing("allow = [\"/**\"]\ngraphql = \"query\"\nwithhold = [\"secret\"]");
    for query in
        ["{ a { secret } }", "{ b: secret(c: 1) }", "{ ...F } fragment F on Q { ... { secret } }"]
    {
        assert_eq!(batch(&credential, &["{a}", query]), Err(Code::NotAllowed), "{query}");
    }
    assert!(batch(&credential, &[r#"{ secrets(secret: "secret") }"#]).is_ok());
}

// P5
#[test]
fn a_mutation_cannot_rename_a_withheld_field() {
    let rules = FILE.replace(
        "effect = \"read\"",
        "effect = 'write'\ngraphql = 'mutation'\nwithhold = ['secret']",
    );
    let credential = Credential::parse(&rules).unwrap();
    for refused in ["mutation { a { b: secret } }", "{ secret }", "subscription { a }"] {
        assert_eq!(batch(&credential, &[refused]), Err(Code::NotAllowed), "{refused}");
    }
    assert!(batch(&credential, &["mutation { b: a { secret } }"]).is_ok());
    assert!(Credential::parse(&rules.replace("'write'", "'read'")).is_err());
}

#[test]
fn the_checks_of_a_body_go_by_the_sealed_content_type() {
    let passes = |kind: &str, keys: &str, body: &'static str| {
        let sealed = format!("[http]\nheaders = {{ Content-Type = {kind:?} }}");
        let credential = Credential::parse(&(FILE.replace("[http]", &sealed) + keys)).unwrap();
        verdict(
            &credential,
            HttpRequest { body: body.into(), ..HttpRequest::new(Method::Post, "/") },
        )
        .is_ok()
    };
    assert!(!passes("application/json", "", r#"{"_method":"DELETE"}"#));
    assert!(passes("application/json", "graphql = 'query'", r#"{"query":"{a}"}"#));
    assert!(!passes("application/graphql", "graphql = 'query'", r#"{"query":"{a}"}"#));
}

#[test]
fn a_file_reads_the_same_with_a_bom_crlf_or_capitals_in_a_host_or_method() {
    let typed = FILE
        .replace("https://api.example.com", "HTTPS://API.Example.com:443/")
        .replace("/**", "get /**");
    let credential =
        Credential::parse(&format!("\u{feff}\r\n{}", typed.replace('\n', "\r\n"))).unwrap();
    assert_eq!(
        verdict(&credential, HttpRequest::new(Method::Get, "/a")).unwrap(),
        "https://api.example.com/a"
    );
}

// P3
#[test]
fn a_mistake_names_its_line_and_never_repeats_what_may_be_a_secret() {
    for (from, to, line, cause) in [
        ("fields =", "feilds =", 9, "unknown key `feilds`"),
        ("fields = \"all\"", "", 7, "`fields` is required"),
        ("\"all\"", "[\"a..b\"]", 9, "`fields` is"),
        ("\"read\"", "\"Read\"", 8, "`read` or `write`"),
        ("\"read\"", "\"sk_9zQ, expected 9zQ\"", 8, "`read` or `write`"),
        ("\"bearer\"", "\"sk_9zQ\"", 5, "`bearer`"),
        ("{ kind = \"bearer\" }", "\"sk_9zQ\"", 5, "expected"),
        ("\"bearer\"", "\"bearer\", token = \"sk_9zQ\"", 5, "unknown key `token`"),
        ("\"bearer\"", "\"header\", name = \"x\", format = \"sk_9zQ\"", 7, "{secret}"),
        ("\"bearer\"", "\"header\", name = \"Host\"", 7, "routes or frames"),
        ("[http]", "[http]\nsk_9zQ = 1", 4, "unknown key"),
        ("[http]", "[http]\nsk_9zQ", 4, "`=`"),
        ("[http]", "[http]\nheaders = { Authorization = \"sk_9zQ\" }", 3, "cannot hold auth"),
        ("[http]", "[http]\nheaders = { A = \"1\", a = \"2\" }", 3, "twice"),
        ("https://", "https://u:sk_9zQ@", 4, "user or password"),
        ("https://", "http://", 4, "loopback only"),
        ("example.com", "example.com/v1", 4, "no path"),
        ("api.example.com", "169.254.0.1", 4, "link-local"),
        ("/**", "GET /a?key=sk_9zQ", 10, "no query"),
        ("/**", "GET /a/{id}", 10, "placeholders"),
        ("fields =", "timeout = \"3601s\"\nfields =", 7, "at most 1h"),
        ("fields =", "timeout = 30\nfields =", 9, "expected"),
        ("fields =", "rate = \"often\"\nfields =", 9, "60/1m"),
        ("fields =", "withhold = [\"a.b\"]\nfields =", 9, "bare names"),
        ("fields =", "git = [\"a/b\"]\nrefs = [\"refs/a\"]\nfields =", 7, "pushes only"),
        ("fields =", "root = \"/srv\"\nfields =", 7, "does not belong"),
    ] {
        let clean = FILE.replace(from, to);
        for source in [format!("\u{feff}{}", clean.replace('\n', "\r\n")), clean] {
            let error = Credential::parse(&source).unwrap_err();
            assert!(error.line == line && error.message.contains(cause), "{to}: {error}");
            assert!(!error.message.contains("9zQ"), "{error}");
        }
    }
}

/// A server that decodes, splits and resolves as far as it can.
fn as_served(path: &str) -> Vec<String> {
    let decode =
        |text: String| percent_encoding::percent_decode_str(&text).decode_utf8_lossy().into();
    let decoded: String = decode(decode(path.into()));
    let mut segments = Vec::new();
    for segment in decoded.to_lowercase().split(['/', '\\']) {
        match segment.split(';').next().unwrap() {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name.to_owned()),
        }
    }
    segments
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default()
    })]

    // P3
    #[test]
    fn what_passes_is_sent_as_written_and_is_served_inside_the_rules(
        parts in vec(select(&["/", "/", "/", "no", "N%6f", "a", ".", "..", "%2e", "%2F", "%252f", "%5c", ";", "@", "%", "\t"][..]), 0..7),
    ) {
        static RULES: std::sync::LazyLock<Credential> =
            std::sync::LazyLock::new(|| allowing("allow = [\"/ok/**\"]\ndeny = [\"/ok/no/**\"]"));
        let path = format!("/ok/{}", parts.concat());
        if let Ok(url) = verdict(&RULES, HttpRequest::new(Method::Get, &path)) {
            prop_assert_eq!(url, format!("https://api.example.com{path}"));
            let served = as_served(&path);
            prop_assert!(served[0] == "ok" && served.get(1).is_none_or(|next| next != "no"));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_denied_key_is_refused_among_any_others_and_in_a_coding(
        others in vec("[a-r\\[\\]%.=\"]{0,6}", 0..4), place in 0..4_usize, json: bool, coded: bool,
    ) {
        let credential = allowing("allow = ['/**']\ndeny_body = ['sudo']");
        let send = |keys: &[String]| {
            let members = Vec::from_iter(keys.iter().map(|key| format!("{key:?}:1")));
            let (kind, body) = if json { ("application/json", format!("{{{}}}", members.join(","))) } else { ("", keys.join("&")) };
            let mut request = post("/", ("content-type", kind), &body);
            if coded {
                request.headers.push(("content-encoding".into(), "zstd".into()));
                request.body = zstd::encode_all(body.as_bytes(), 1).unwrap().into();
            }
            verdict(&credential, request)
        };
        let mut keys = others;
        prop_assert!(send(&keys).is_ok());
        keys.insert(place.min(keys.len()), "sudo".into());
        prop_assert_eq!(send(&keys), Err(Code::NotAllowed));
    }
}
