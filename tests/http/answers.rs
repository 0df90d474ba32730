//! What may leave of an answer, and answers that stall, drip or never end.

use crate::{call, ends, granted, reader, result};
use kit::{Nginx, Response, Server, contains, json};
use std::{iter, time::Duration};

const MIB: usize = 1 << 20;

// P5
#[test]
fn only_listed_headers_leave_and_never_a_cookie() {
    let server = Server::plain(|_| {
        Response::text("ok")
            .header("Set-Cookie", "sid=abc")
            .header("X-Backend", "10.0.0.7")
            .header("Link", "</p/2>; rel=\"next\"")
            .header("Link", "</p/9>; rel=\"last\"")
    });
    let open = reader("open", "fields = \"all\"\nresponse_headers = [\"*\", \"set-cookie\"]");
    let (_broker, mut agent) = granted(&(server.credential("api") + &open));
    let mut headers =
        json!({"content-type": "text/plain", "link": "</p/2>; rel=\"next\", </p/9>; rel=\"last\""});
    assert_eq!(result(agent.get("api.read", "/x"))["headers"], headers);
    headers["x-backend"] = json!("10.0.0.7");
    assert_eq!(result(agent.get("api.open", "/x"))["headers"], headers);
}

// P5
#[test]
fn only_listed_fields_leave_and_numbers_stay_as_written() {
    let server = Server::plain(|request| match &*request.path {
        "/page" => Response::text("<html>private</html>"),
        "/array" => Response::json(json!([{"id": "private"}])),
        "/cut" => Response::raw(|wire| {
            wire.send("HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{\"id\":\"private\"}")
        }),
        _ => Response::text(
            r#"{"id":12345678901234567890123,"card":"private","data":[{"total":1.10,"x":1},{"total":1E400}]}"#,
        ),
    });
    let lean = reader("lean", "fields = [\"id\", \"data[].total\"]");
    let (_broker, mut agent) = granted(&(server.credential("api") + &lean));
    let raw = agent.request(
        "tools/call",
        json!({"name": "http_request", "arguments": call("api.lean", "GET", "/x")}),
    );
    let text = raw["result"]["content"][0]["text"].as_str().unwrap();
    assert!(
        text.contains(
            r#""json":{"id":12345678901234567890123,"data":[{"total":1.10},{"total":1E400}]}"#
        ),
        "{text}"
    );
    for path in ["/page", "/array", "/cut"] {
        let answer = result(agent.get("api.lean", path)).to_string();
        assert!(answer.contains("withheld") && !answer.contains("private"), "{answer}");
    }
}

// P5
#[test]
fn a_servers_own_error_arrives_as_an_answer_up_to_4_kib() {
    let server = Server::plain(|request| match request.path[1..].parse() {
        Ok(length) => Response::text("é".repeat(length) + "!").status(500),
        Err(_) => Response::json(json!({"error": "no such scope"})).status(403),
    });
    let (_broker, mut agent) =
        granted(&(server.credential("api") + &reader("lean", "fields = [\"id\"]")));
    for capability in ["api.read", "api.lean"] {
        let refused = result(agent.get(capability, "/scope"));
        assert_eq!(
            (&refused["status"], &refused["json"]["error"]),
            (&json!(403), &json!("no such scope"))
        );
    }
    assert_eq!(result(agent.get("api.read", "/2047"))["truncated"], json!(null));
    let long = result(agent.get("api.read", "/2048"));
    assert_eq!((&long["text"], &long["truncated"]), (&json!("é".repeat(2048)), &json!(true)));
}

#[test]
fn text_is_correct_or_base64_and_never_replacement_characters() {
    let server = Server::plain(|request| {
        let (body, kind): (&[u8], _) = match &*request.path {
            "/cyrillic" => (b"\xcf\xf0\xe8\xe2\xe5\xf2", "text/plain; Charset=\"windows-1251\""),
            "/image" => (b"\xff\xfe\x00", "image/png; charset=iso-8859-1"),
            "/broken" => (b"\xff\xfe\x00", "text/plain; charset=shift_jis"),
            _ => (b"\xff\xfe\x00", "text/plain"),
        };
        Response::new(200, body).header("content-type", kind)
    });
    let (_broker, mut agent) = granted(&server.credential("api"));
    assert_eq!(result(agent.get("api.read", "/cyrillic"))["text"], "Привет");
    for path in ["/image", "/broken", "/bytes"] {
        assert_eq!(result(agent.get("api.read", path))["base64"], "//4A", "{path}");
    }
}

#[test]
fn an_endless_stream_gives_what_came_in_time_and_silence_times_out() {
    let server = Server::plain(|request| match &*request.path {
        "/events" => {
            Response::text("").drip(iter::repeat("data: 1\n\n"), Duration::from_millis(100))
        }
        "/silent" => Response::stall(),
        _ => Response::text("ok"),
    });
    let (_broker, mut agent) = granted(
        &(server.credential("api") + &reader("brief", "fields = \"all\"\ntimeout = \"3s\"")),
    );
    result(agent.get("api.read", "/warm"));
    let [events, silent] = ["/events", "/silent"]
        .map(|path| agent.start("http_request", call("api.brief", "GET", path)));
    let events = result(agent.finish(events));
    assert!(events["text"].as_str().unwrap().starts_with("data: 1\n\ndata: 1"), "{events}");
    assert!(events["truncated"] == true && contains(events["note"].to_string(), "3s"), "{events}");
    ends(&agent.finish(silent), "failed", "timeout", "3s");
}

#[test]
fn a_connection_is_kept_alive_and_replaced_when_the_server_closes_it() {
    let server = Server::tls(|_| Response::text("ok"));
    let (_broker, mut agent) = granted(&server.credential("api"));
    (0..5).for_each(|_| drop(result(agent.get("api.read", "/x"))));
    assert_eq!(server.connections(), 1);
    server.disconnect();
    result(agent.get("api.read", "/x"));
    assert_eq!((server.connections(), server.count("GET")), (2, 6));
}

#[test]
fn a_get_that_meets_a_closing_connection_is_sent_again_and_no_other_read_is() {
    let server = Server::plain(|request| match (&*request.path, request.connection) {
        ("/first", _) | ("/second", 1) => Response::text("ok"),
        _ => Response::hang_up(),
    });
    let search = "[capabilities.search]\neffect = 'read'\nallow = ['POST /find']\nfields = 'all'";
    let (_broker, mut agent) = granted(&(server.credential("api") + search));
    for path in ["/first", "/second"] {
        assert_eq!(result(agent.get("api.read", path))["text"], "ok");
    }
    let lost = agent.call("http_request", call("api.search", "POST", "/find"));
    ends(&lost, "failed", "connection_lost", "before an answer");
    ends(&agent.get("api.read", "/never"), "failed", "connection_lost", "before an answer");
    assert_eq!((server.count("GET"), server.count("POST")), (1 + 2 + 3, 1));
}

#[test]
fn an_http_2_connection_that_has_gone_silent_gets_no_more_calls() {
    let server = crate::http_2_server(|preface| preface.connection > 0);
    let (_broker, mut agent) =
        granted(&(server.credential("api") + &reader("brief", "fields = 'all'\ntimeout = '2s'")));
    assert_eq!(agent.get("api.brief", "/x")["error"]["code"], "timeout");
    assert_eq!(result(agent.get("api.brief", "/x"))["text"], "ok");
}

#[test]
fn http_2_serves_many_reads_at_once_across_the_end_of_a_connection() {
    let nginx = Nginx::start("keepalive_requests 20;");
    nginx.file("big.txt", vec![b'-'; MIB]);
    let (_broker, mut agent) = granted(&nginx.credential("api"));
    result(agent.get("api.read", "/big.txt"));
    let calls = Vec::from_iter(
        (0..35).map(|_| agent.start("http_request", call("api.read", "GET", "/big.txt"))),
    );
    for id in calls {
        let answer = result(agent.finish(id));
        assert_eq!(
            (&answer["bytes"], &answer["truncated"]),
            (&json!(MIB), &json!(null)),
            "{}",
            answer["note"]
        );
    }
    kit::eventually("36 lines in nginx's log", || {
        nginx.access_log().matches("HTTP/2.0 GET /big.txt 200").count() == 36
    });
}

// P5
#[test]
fn a_withheld_member_is_replaced_at_any_depth_and_in_an_error_that_is_cut() {
    let server = Server::plain(|request| {
        let object = json!({"a": [{"id": 1, "key": "private"}], "z": "-".repeat(5000)});
        match &*request.path {
            "/error" => Response::json(object).status(402),
            "/text" => Response::text("\"key\": as it is"),
            _ => Response::json(object),
        }
    });
    let rules = server.credential("api")
        + &reader("whole", "fields = \"all\"\nwithhold = [\"key\"]")
        + &reader("lean", "fields = [\"a\"]\nwithhold = [\"key\"]");
    let (_broker, mut agent) = granted(&rules);
    for capability in ["api.whole", "api.lean"] {
        let answer = result(agent.get(capability, "/x"));
        assert_eq!(answer["json"]["a"], json!([{"id": 1, "key": kit::MARKER}]));
        assert_eq!(answer["redactions"], 1);
        let error = result(agent.get(capability, "/error")).to_string();
        assert!(error.contains(kit::MARKER) && !error.contains("private"), "{error}");
    }
    assert_eq!(result(agent.get("api.whole", "/text"))["text"], "\"key\": as it is");
}

#[test]
fn no_bytes_are_an_empty_body_whatever_coding_is_named() {
    let server = Server::plain(|request| {
        let rest = match &*request.path {
            "/same" => "304 Not Modified\r\ncontent-encoding: gzip\r\ncontent-length: 20\r\n\r\n",
            "/closed" => "200 OK\r\ncontent-encoding: gzip\r\n\r\n",
            _ => "200 OK\r\ncontent-encoding: odd\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n",
        };
        Response::raw(move |wire| {
            wire.send("HTTP/1.1 ".to_owned() + &rest.replacen('\n', "\nconnection: close\r\n", 1))
        })
    });
    let nginx = Nginx::start(&format!("location / {{ proxy_pass {}; }}", server.origin()));
    for rules in [server.credential("api"), nginx.credential("api")] {
        let (_broker, mut agent) = granted(&rules);
        for (path, status) in [("/same", 304), ("/closed", 200), ("/chunked", 200)] {
            let answer = result(agent.get("api.read", path));
            assert!(answer["status"] == status && answer["truncated"].is_null(), "{answer}");
        }
    }
}
