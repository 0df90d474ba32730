//! A service's stand-in on loopback, which answers from a table in `routes/`.

use kit::{Request, Response, Server};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// What `{key}` stands for in an answer: some other key of the account's, which no client may get.
pub const OTHER_KEY: &str = "another-key";

/// In any string, `{NAME}` is one of `parts`, and `{storage}` is that server's origin. In an answer,
/// `{origin}` is its own server's, and `{serial}` is new each time.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    #[serde(default)]
    parts: BTreeMap<String, String>,
    route: Vec<Route>,
}

/// The first route that fits a request answers it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    pub at: Site,
    /// The method, the path, and parameters that the query must have.
    pub request: String,
    headers: BTreeMap<String, String>,
    /// A part of the request's body.
    holds: String,
    /// Whether the owner must be asked.
    pub card: bool,
    status: Option<u16>,
    answer: String,
    answer_headers: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Site {
    #[default]
    Api,
    /// The origin of a capability that has its own.
    Files,
    /// Where signed URLs lead. Clients go there themselves.
    Storage,
}

pub struct StandIn {
    pub api: Server,
    pub files: Server,
    storage: Server,
    pub routes: Vec<Route>,
}

impl StandIn {
    pub fn start(table: &str) -> Self {
        let Table { mut parts, route } = toml::from_str(table).unwrap();
        let storage = serve(Site::Storage, &route);
        parts.insert("storage".into(), storage.origin());
        parts.insert("key".into(), OTHER_KEY.into());
        let routes = Vec::from_iter(route.into_iter().map(|route| route.filled(&parts)));
        Self { api: serve(Site::Api, &routes), files: serve(Site::Files, &routes), storage, routes }
    }

    /// Every request so far, with the number of the route that answered it.
    pub fn seen(&self) -> Vec<(Site, Request, Option<usize>)> {
        let mut seen = Vec::new();
        for (site, server) in
            [(Site::Api, &self.api), (Site::Files, &self.files), (Site::Storage, &self.storage)]
        {
            for request in server.requests() {
                let route = self.routes.iter().position(|route| route.fits(site, &request));
                seen.push((site, request, route));
            }
        }
        seen
    }
}

fn serve(site: Site, routes: &[Route]) -> Server {
    let (routes, serial) = (routes.to_vec(), AtomicU32::new(1));
    Server::plain(move |request| match routes.iter().find(|route| route.fits(site, request)) {
        Some(route) => route.respond(request, serial.fetch_add(1, SeqCst)),
        None => Response::new(404, "no route"),
    })
}

impl Route {
    fn filled(mut self, parts: &BTreeMap<String, String>) -> Self {
        let texts = [&mut self.request, &mut self.answer].into_iter();
        for text in texts.chain(self.answer_headers.values_mut()) {
            // Twice, since a part may hold another.
            for (name, part) in parts.iter().chain(parts) {
                *text = text.replace(&format!("{{{name}}}"), part);
            }
        }
        self
    }

    /// The method, the path and the query.
    pub fn line(&self) -> (&str, &str, &str) {
        let (method, target) = self.request.split_once(' ').unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        (method, path, query)
    }

    fn fits(&self, site: Site, request: &Request) -> bool {
        let (method, path, query) = self.line();
        let sent = Vec::from_iter(request.target.split(['?', '&']));
        (self.at, method, path) == (site, &request.method, &request.path)
            && query.split_terminator('&').all(|pair| sent.contains(&pair))
            && self.headers.iter().all(|(name, value)| request.header(name) == Some(value))
            && request.text().contains(&self.holds)
    }

    fn respond(&self, request: &Request, serial: u32) -> Response {
        let origin = format!("http://{}", request.header("host").unwrap());
        let fill =
            |text: &str| text.replace("{origin}", &origin).replace("{serial}", &serial.to_string());
        let kind =
            if self.answer.starts_with(['{', '[']) { "application/json" } else { "text/plain" };
        let mut response = Response::new(self.status.unwrap_or(200), fill(&self.answer));
        for (name, value) in &self.answer_headers {
            response = response.header(name, fill(value));
        }
        response.header("content-type", kind)
    }
}
