//! Under `postern run` an answer is the server's own bytes, or says why it is not.

use crate::{CURL, compressed, granted, in_run, with_keys};
use kit::{Broker, CANARY, MARKER, Nginx, Response, Server, Shell, contains, json};
use std::{fs, time::Duration};

const MIB: usize = 1 << 20;
const CODINGS: [&str; 4] = ["gzip", "deflate", "br", "zstd"];

struct Got {
    code: i32,
    head: String,
    body: Vec<u8>,
}

impl Got {
    fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    #[track_caller]
    fn is_exactly(&self, body: &[u8], coding: Option<&str>) {
        assert!(
            self.code == 0 && self.body == body,
            "exit {}, {} bytes\n{}",
            self.code,
            self.body.len(),
            self.head
        );
        assert_eq!(self.header("content-length"), Some(&*body.len().to_string()));
        assert_eq!((self.header("content-encoding"), self.header("postern-note")), (coding, None));
    }

    #[track_caller]
    fn is_redacted(&self) {
        assert!(
            self.code == 0 && contains(&self.body, MARKER) && !contains(&self.body, "7Qx"),
            "{}",
            self.head
        );
        assert!(
            self.header("postern-note").unwrap().contains(MARKER)
                && self.header("content-encoding").is_none()
        );
    }
}

fn get((broker, shell): &(Broker, Shell), path: &str) -> Got {
    let output = shell.sh(&format!(": >body; {CURL} -D - -o body $POSTERN_URL/api{path}"));
    Got {
        code: output.code,
        head: output.stdout,
        body: fs::read(broker.dir().join("body")).unwrap(),
    }
}

/// Bytes that do not compress.
fn noise(length: usize) -> Vec<u8> {
    let mut state = 0x2545_f491_4f6c_dd1d_u64;
    let words = std::iter::repeat_with(|| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state.to_le_bytes()
    });
    words.take(length / 8).flatten().collect()
}

fn utf_16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_body_keeps_its_length_its_coding_and_its_charset() {
    let text = br#"{"id": 7, "name": "a name that repeats, a name that repeats"}"#;
    let server = Server::plain(|request| match &request.path[1..] {
        "csv" => Response::new(200, utf_16("\u{feff}é;ü\r\n"))
            .header("content-type", "text/csv; charset=utf-16"),
        "lines" => Response::new(200, *text).header("content-type", "application/x-ndjson"),
        "error" => Response::new(409, vec![b'-'; 9000]),
        coding => Response::new(200, compressed(coding, text)).header("content-encoding", coding),
    });
    for keys in ["", "withhold = ['password']"] {
        let run = in_run(&with_keys(&server, "read", keys).replace("GET /**", "/**"));
        for coding in CODINGS {
            get(&run, &format!("/{coding}")).is_exactly(&compressed(coding, text), Some(coding));
        }
        let csv = get(&run, "/csv");
        csv.is_exactly(&utf_16("\u{feff}é;ü\r\n"), None);
        assert_eq!(csv.header("content-type"), Some("text/csv; charset=utf-16"));
        get(&run, "/lines").is_exactly(text, None);
        get(&run, "/error").is_exactly(&[b'-'; 9000], None);
        assert_eq!(get(&run, "/gzip --head").header("content-encoding"), Some("gzip"));
        let ended = run.0.journal().into_iter().filter(|line| line["event"] == "ended");
        assert!(ended.map(|line| line["state"].clone()).all(|state| state == "completed"));
    }
}

// P2
#[test]
fn an_answer_that_was_changed_says_so_and_no_coding_hides_the_secret() {
    let echo = format!(r#"{{"id": 7, "echo": "{CANARY}", "password": "private"}}"#);
    let server = Server::plain(move |request| match &request.path[1..] {
        "plain" => Response::text(&*echo),
        "split" => Response::text("")
            .drip([echo[..30].to_owned(), echo[30..].into()], Duration::from_millis(20)),
        "wide" => {
            Response::new(200, utf_16(&echo)).header("content-type", "text/plain; charset=utf-16")
        }
        "comment" => {
            let mut gzip = compressed("gzip", b"clean");
            gzip[3] = 16;
            gzip.splice(10..10, CANARY.bytes().chain([0]));
            Response::new(200, gzip).header("content-encoding", "gzip")
        }
        "member" => Response::json(json!({"id": 7, "password": "private"})),
        coding => Response::new(200, compressed(coding, echo.as_bytes()))
            .header("content-encoding", coding),
    });
    for keys in ["", "withhold = ['password']"] {
        let run = in_run(&with_keys(&server, "read", keys));
        for path in CODINGS.into_iter().chain(["plain", "split", "wide"]) {
            get(&run, &format!("/{path}")).is_redacted();
        }
        let comment = get(&run, "/comment");
        assert!(
            comment.body == b"clean" && comment.header("postern-note").is_some(),
            "{}",
            comment.head
        );
        assert_eq!(get(&run, "/member").header("postern-note").is_some(), !keys.is_empty());
    }
    let lean = get(&in_run(&server.credential("api").replacen("\"all\"", "['id']", 1)), "/gzip");
    assert!(
        lean.body == br#"{"id":7}"# && lean.header("postern-note").unwrap().contains("`fields`")
    );
}

// P2
#[test]
fn a_large_body_passes_whole_and_a_late_echo_cuts_it_off_until_it_is_read_again() {
    let clean = noise(11 * MIB);
    let echoing = [&clean, CANARY.as_bytes(), &noise(MIB)].concat();
    let bodies = [("/clean", clean), ("/echo", echoing)]
        .map(|(path, body)| (path, compressed("zstd", &body), body));
    let served = bodies.clone();
    let server = Server::plain(move |request| {
        let (_, coded, plain) = served.iter().find(|(path, ..)| *path == request.path).unwrap();
        match request.target.ends_with("?zstd") {
            true => Response::new(200, &coded[..]).header("content-encoding", "zstd"),
            false => Response::new(200, &plain[..]),
        }
    });
    let run = in_run(&server.credential("api"));
    get(&run, "/clean").is_exactly(&bodies[0].2, None);
    get(&run, "/clean?zstd").is_exactly(&bodies[0].1, Some("zstd"));
    for path in ["/echo", "/echo?zstd"] {
        let cut = get(&run, path);
        assert!(
            cut.code != 0 && cut.body.len() <= 11 * MIB + 1024 && !contains(&cut.body, "canary"),
            "{}",
            cut.head
        );
        let again = get(&run, path);
        again.is_redacted();
        assert_eq!(again.body.len(), 12 * MIB + MARKER.len());
    }
}

// P2
#[test]
fn a_range_is_the_servers_own_and_cannot_take_the_secret_in_pieces() {
    let nginx = Nginx::start("");
    let object = [&noise(20_000), CANARY.as_bytes(), &noise(20_000)].concat();
    nginx.file("object.bin", &object);
    nginx.file("keys", r#"{"id": 7, "password": "private"}"#);
    let rules = nginx
        .credential("api")
        .replace("effect = \"read\"", "effect = \"read\"\nrequest_headers = ['range']");
    let run = in_run(&rules);
    let part = get(&run, "/object.bin -r 5000-5999");
    part.is_exactly(&object[5000..6000], None);
    assert_eq!(part.header("content-range"), Some(&*format!("bytes 5000-5999/{}", object.len())));
    get(&run, "/object.bin -r -100").is_exactly(&object[object.len() - 100..], None);
    for range in ["20007-20009", "0-20009", "20030-", "20007-20009,1-2"] {
        let piece = get(&run, &format!("/object.bin -f -r {range}"));
        assert!(
            piece.code != 0 && !contains(&piece.body, "7Qx") && !contains(&piece.body, "Hd0="),
            "{range}"
        );
    }
    get(&run, "/object.bin -r 0-").is_redacted();

    let (_broker, mut agent) =
        granted(&rules.replace("['range']", "['range']\nwithhold = ['password']"));
    let tail =
        json!({"capability": "api.read", "path": "/keys", "headers": {"range": "bytes=20-"}});
    crate::ends(&agent.call("http_request", tail), "failed", "bad_response", "without `Range`");
}

// P2
#[test]
fn a_part_that_no_range_header_asked_for_is_withheld() {
    let server = Server::plain(|_| {
        Response::text(&CANARY[7..11]).status(206).header("content-range", "bytes 7-10/36")
    });
    let (_broker, mut agent) = granted(&server.credential("api"));
    crate::ends(&agent.get("api.read", "/x?range=7-10"), "failed", "bad_response", "`Range`");
}

#[test]
fn a_slow_compressed_stream_arrives_as_it_comes() {
    let server = Server::plain(|_| {
        Response::raw(|wire| {
            wire.send(
                "HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ntransfer-encoding: chunked\r\n\r\n",
            )?;
            wire.chunk(compressed("gzip", b"step 1\n\n"))?;
            wire.stall()
        })
    });
    let (_broker, shell) = in_run(&with_keys(&server, "read", "timeout = '10m'"));
    let job = shell.start(&format!("{CURL} -Ni $POSTERN_URL/api/progress"));
    kit::eventually("the first step", || job.stdout().contains("step 1"));
    assert!(job.stdout().contains("postern-note: The body is decoded"));
}

// P2
#[test]
fn parts_of_a_compressed_object_pass_once_the_whole_has_been_searched() {
    let nginx = Nginx::start("add_header Content-Encoding gzip always;");
    let clean = compressed("gzip", &noise(40_000));
    nginx.file("clean.bin", &clean);
    nginx.file("echo.bin", compressed("gzip", format!("{}{CANARY}", "-".repeat(9999)).as_bytes()));
    let run = in_run(
        &nginx
            .credential("api")
            .replace("effect = \"read\"", "effect = 'read'\nrequest_headers = ['range']"),
    );
    get(&run, "/clean.bin -r 0-999").is_exactly(&clean[..1000], Some("gzip"));
    get(&run, "/clean.bin -r 1000-").is_exactly(&clean[1000..], Some("gzip"));
    assert!(contains(get(&run, "/echo.bin -r 10-").body, "the object holds the secret"));
    assert_eq!(nginx.access_log().matches("/clean.bin 200").count(), 1);
}

// P2
#[test]
fn a_coding_that_is_none_and_a_change_of_case_hide_nothing() {
    let server = Server::plain(|request| {
        let body = if request.path == "/echo" { CANARY.to_uppercase() } else { "text".into() };
        Response::text(body).header("content-encoding", "UTF-8")
    });
    let run = in_run(&server.credential("api"));
    get(&run, "/text").is_exactly(b"text", Some("UTF-8"));
    assert_eq!(get(&run, "/echo").body, MARKER.as_bytes());
}
