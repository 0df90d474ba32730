//! Answers that are streamed, under `postern run`.

use crate::reader;
use kit::{Broker, CANARY, MARKER, Process, Response, Server, contains};
use std::{fs, iter, time::Duration};

/// Runs `script` with the credential, and gives a way to read the files that it wrote.
fn inside(rules: &str, script: &str) -> impl Fn(&str) -> Vec<u8> + use<> {
    let broker = Broker::start();
    broker.add(rules, CANARY);
    let script = format!(
        r#"get() {{ path=$1; shift; curl -sS -H "Authorization: Bearer $POSTERN_TOKEN" "$@" "$POSTERN_URL/api/$path" >"$path"; }}
        {script}"#
    );
    let mut run =
        Process::spawn(broker.command().args(["run", "--with", "api", "--", "sh", "-ec", &script]));
    broker.approve(&broker.wait_for_card("grant"));
    assert_eq!(run.wait(), 0);
    move |name| fs::read(broker.dir().join(name)).unwrap()
}

// P2
#[test]
fn a_stream_keeps_its_bytes_and_its_length_but_not_an_echo() {
    let server = Server::plain(|request| match &*request.path {
        "/latin" => Response::new(200, [b"\xe9 ", CANARY.as_bytes()].concat())
            .header("content-type", "text/plain; charset=latin1"),
        "/slow" => Response::text("").drip(iter::repeat_n("x", 40), Duration::from_millis(100)),
        _ => Response::text(vec![b'-'; 5000]).status(422),
    });
    let rules = server
        .credential("api")
        .replace("allow = [\"GET /**\"]", "allow = [\"/**\"]\ntimeout = \"3s\"");
    let file = inside(&rules, "get latin; get slow; get error; get head --head");
    assert_eq!(file("latin"), [b"\xe9 ", MARKER.as_bytes()].concat());
    assert_eq!((file("slow").len(), file("error").len()), (40, 5000));
    assert!(contains(file("head"), "content-length: 5000\r\n"));
}

#[test]
fn a_download_comes_from_a_server_that_speaks_only_http_2() {
    let server = crate::http_2_server(|_| true);
    assert_eq!(inside(&server.credential("api"), "get file")("file"), b"ok");
}

// P5
#[test]
fn fields_apply_to_a_stream_and_a_withheld_body_is_an_error() {
    let server = Server::plain(|request| match &*request.path {
        "/page" => Response::text("private"),
        _ => Response::text(r#"{"id":7,"card":"private"}"#),
    });
    let rules = server.credential("api").replace("GET /**", "GET /other")
        + &reader("lean", "fields = [\"id\"]");
    let file = inside(&rules, "get object; get page --include");
    assert_eq!(file("object"), br#"{"id":7}"#);
    assert!(file("page").starts_with(b"HTTP/1.1 502") && !contains(file("page"), "private"));
}

// P2
#[test]
fn a_git_answer_that_holds_the_secret_is_cut_off() {
    let server = Server::plain(|request| {
        let name = if request.path.starts_with("/a/echo") { CANARY } else { "main" };
        let line = format!("{} refs/heads/{name}\0\n", "1".repeat(40));
        // git would accept it if the secret were only replaced.
        let length = line.replace(CANARY, MARKER).len() + 4;
        Response::new(200, format!("001e# service=git-upload-pack\n0000{length:04x}{line}0000"))
            .header("content-type", "application/x-git-upload-pack-advertisement")
    });
    let rules =
        server.credential("api") + "[capabilities.fetch]\neffect = \"read\"\ngit = [\"a/*\"]";
    let script = format!(
        "git ls-remote {0}/a/clean.git >clean; ! git ls-remote {0}/a/echo.git >echo 2>&1",
        server.origin()
    );
    let file = inside(&rules, &script);
    assert!(contains(file("clean"), "refs/heads/main"));
    assert!(!contains(file("echo"), "7Qx") && !contains(file("echo"), MARKER));
    assert_eq!(server.wait_for("GET").header("authorization"), Some(&*format!("Bearer {CANARY}")));
}
