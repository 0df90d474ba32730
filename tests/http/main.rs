//! The HTTP executor, through the real broker and against servers on loopback.
#![cfg(test)]

mod answers;
mod auth;
mod destinations;
mod echoes;
mod meaning;
mod oauth;
mod reach;
mod states;
mod streams;
mod verbatim;
mod writes;

use async_compression::tokio::bufread::{BrotliEncoder, GzipEncoder, ZlibEncoder, ZstdEncoder};
use kit::{Agent, Broker, CANARY, Certificate, Response, Server, Shell, Value, json};
use tokio::io::AsyncReadExt;

/// A broker with these rules and the canary, and an agent that is granted them.
fn granted(rules: &str) -> (Broker, Agent) {
    let broker = Broker::start();
    broker.add(rules, CANARY);
    let mut agent = broker.agent();
    agent.grant("api");
    (broker, agent)
}

const CURL: &str = r#"curl -sS -H "Authorization: Bearer $POSTERN_TOKEN""#;

/// A broker with these rules and the canary, and a shell in a run that is granted them.
fn in_run(rules: &str) -> (Broker, Shell) {
    let broker = Broker::start();
    broker.add(rules, CANARY);
    let shell = broker.shell(&["api"]);
    (broker, shell)
}

/// The server's credential, with more keys in its `read` or `write` capability.
fn with_keys(server: &Server, effect: &str, keys: &str) -> String {
    let line = format!("effect = \"{effect}\"");
    server.credential("api").replace(&line, &format!("{line}\n{keys}"))
}

/// A read capability for every path, to append to a credential file.
fn reader(name: &str, keys: &str) -> String {
    format!("\n[capabilities.{name}]\neffect = \"read\"\nallow = [\"GET /**\"]\n{keys}\n")
}

fn call(capability: &str, method: &str, path: &str) -> Value {
    json!({"capability": capability, "method": method, "path": path})
}

#[track_caller]
fn result(envelope: Value) -> Value {
    assert_eq!(envelope["state"], "completed", "{envelope}");
    envelope["result"].clone()
}

#[track_caller]
fn ends(envelope: &Value, state: &str, code: &str, message: &str) {
    let error = &envelope["error"];
    assert!(envelope["state"] == state && error["code"] == code, "{envelope}");
    assert!(error["message"].as_str().unwrap().contains(message), "{envelope}");
}

/// Speaks HTTP/2 alone, and answers a connection's first request if `answers` says so.
fn http_2_server(answers: fn(&kit::Request) -> bool) -> Server {
    // The kit takes the first line of the preface for a request.
    Server::new(Some(Certificate::loopback().speaking_only("h2")), move |preface| {
        if !answers(preface) {
            return Response::stall();
        }
        Response::raw(|wire| {
            wire.receive("SM\r\n\r\n".len())?;
            wire.send(b"\0\0\0\x04\0\0\0\0\0")?;
            while let [_, high, low, kind, ..] = wire.receive(9)?[..]
                && kind != 1
            {
                wire.receive(u16::from_be_bytes([high, low]).into())?;
            }
            // HEADERS with status 200, then DATA, on stream 1.
            wire.send(b"\0\0\x01\x01\x04\0\0\0\x01\x88\0\0\x02\0\x01\0\0\0\x01ok")?;
            wire.stall()
        })
    })
}

fn compressed(coding: &str, bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    let encode = async {
        match coding {
            "gzip" => GzipEncoder::new(bytes).read_to_end(&mut out).await,
            "deflate" => ZlibEncoder::new(bytes).read_to_end(&mut out).await,
            "br" => BrotliEncoder::new(bytes).read_to_end(&mut out).await,
            _ => ZstdEncoder::new(bytes).read_to_end(&mut out).await,
        }
    };
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(encode).unwrap();
    out
}
