//! A vendor's API as a table of answers, whose shapes come from the vendor's SDK.

use kit::{CANARY, Request, Response, Server, Value};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Deserialize)]
struct Table {
    answer: Vec<Answer>,
}

/// In headers and `json`, `{origin}` is the API, and `{storage}` another host that needs no key.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    /// A method and a path, which may have one `*`. After a `?`, a part of the query.
    to: String,
    /// A part of the body.
    #[serde(default)]
    holding: String,
    status: Option<u16>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    json: Option<String>,
    events: Option<Vec<String>>,
    #[serde(default)]
    text: String,
}

/// Gives the first answer that fits, to a request that has the real key.
pub fn serve(table: &str) -> Server {
    let Table { answer: answers } = toml::from_str(table).unwrap();
    Server::plain(move |request| {
        let is_storage = request.header("host").unwrap().starts_with("localhost");
        if kit::contains(&request.raw, CANARY) == is_storage {
            return Response::text("The key is missing, or at the wrong host").status(401);
        }
        match answers.iter().find(|answer| answer.fits(request)) {
            Some(answer) => answer.response(request),
            None => Response::text("The stand-in has no such answer").status(404),
        }
    })
}

impl Answer {
    fn fits(&self, request: &Request) -> bool {
        let (wanted, query) = self.to.split_once('?').unwrap_or((&self.to, ""));
        let line = format!("{} {}", request.method.replace("HEAD", "GET"), request.path);
        let same = match wanted.split_once('*') {
            Some((start, end)) => line.starts_with(start) && line.ends_with(end),
            None => line == wanted,
        };
        same && request.target.contains(query)
            && request.text().replace(' ', "").contains(&self.holding)
    }

    fn response(&self, request: &Request) -> Response {
        let origin = format!("http://{}", request.header("host").unwrap());
        let storage = origin.replace("127.0.0.1", "localhost");
        let fill = |text: &str| text.replace("{origin}", &origin).replace("{storage}", &storage);
        let (kind, body) = match (&self.events, &self.json) {
            (Some(_), _) => ("text/event-stream", String::new()),
            (_, Some(json)) => ("application/json", fill(json)),
            _ => ("application/octet-stream", self.text.clone()),
        };
        let response = match (self.status, request.header("range")) {
            (None, Some(range)) => part(&body, range),
            (status, _) => Response::new(status.unwrap_or(200), body),
        };
        let mut response = response.header("content-type", kind);
        for (name, value) in &self.headers {
            response = response.header(name, fill(value));
        }
        match &self.events {
            Some(events) => {
                response.drip(Vec::from_iter(events.iter().map(|data| event(data))), Duration::ZERO)
            }
            None => response,
        }
    }
}

fn part(body: &str, range: &str) -> Response {
    let (first, last) = range.trim_start_matches("bytes=").split_once('-').unwrap();
    let first: usize = first.parse().unwrap();
    let last = last.parse().unwrap_or(usize::MAX).min(body.len() - 1);
    Response::new(206, &body[first..=last])
        .header("content-range", format!("bytes {first}-{last}/{}", body.len()))
}

fn event(data: &str) -> String {
    let json: Value = serde_json::from_str(data).unwrap_or_default();
    let name = json["type"].as_str().map(|name| format!("event: {name}\n"));
    format!("{}data: {data}\n\n", name.unwrap_or_default())
}
