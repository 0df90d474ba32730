//! The demo's billing service, on loopback. It wants a key, and is careless enough to echo it.

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode, header, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::json;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub struct Service {
    pub origin: String,
    pub key: String,
    paths: Mutex<Vec<String>>,
}

impl Service {
    /// It lasts as long as the process.
    pub fn start(key: String) -> io::Result<Arc<Self>> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let origin = format!("http://{}", listener.local_addr()?);
        let service = Arc::new(Self { origin, key, paths: Mutex::default() });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let serving = service.clone().serve(listener);
        std::thread::spawn(move || runtime.block_on(serving));
        Ok(service)
    }

    /// How many requests for this path have arrived.
    pub fn saw(&self, path: &str) -> usize {
        self.paths().iter().filter(|seen| *seen == path).count()
    }

    fn paths(&self) -> MutexGuard<'_, Vec<String>> {
        self.paths.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) -> io::Result<()> {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        loop {
            let (socket, service) = (TokioIo::new(listener.accept().await?.0), self.clone());
            let answer = service_fn(move |request| service.clone().answer(request));
            tokio::spawn(http1::Builder::new().serve_connection(socket, answer));
        }
    }

    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> hyper::http::Result<Response<String>> {
        let (head, body) = request.into_parts();
        body.collect().await.ok();
        let path = head.uri.path();
        self.paths().push(path.into());
        let given = head.headers.get(header::AUTHORIZATION);
        let (status, body) = match path {
            _ if given.is_none_or(|given| *given != format!("Bearer {}", self.key)) => {
                (StatusCode::UNAUTHORIZED, json!({"error": "wrong key"}))
            }
            "/v1/invoices/7" => {
                (StatusCode::OK, json!({"id": 7, "total": 4200, "card": "4242 4242"}))
            }
            "/v1/whoami" => (StatusCode::OK, json!({"key": self.key})),
            "/v1/refunds" => (StatusCode::CREATED, json!({"refund": self.saw(path)})),
            _ => (StatusCode::NOT_FOUND, json!({"error": "no such path"})),
        };
        let response = Response::builder().header(header::CONTENT_TYPE, "application/json");
        response.status(status).body(body.to_string())
    }
}
