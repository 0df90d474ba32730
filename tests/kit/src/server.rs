//! An HTTP/1.1 server on loopback that records exact bytes, and misbehaves on request.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::{Certificate, Value, wait_for};

/// One thread a connection, with keep-alive. The handler may block.
pub struct Server {
    pub port: u16,
    certificate: Option<Certificate>,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
}

struct Shared {
    handler: Box<dyn Fn(&Request) -> Response + Send + Sync>,
    requests: Mutex<Vec<Request>>,
    connections: Mutex<Vec<TcpStream>>,
    stopping: AtomicBool,
}

impl Server {
    /// At `http://127.0.0.1:PORT`.
    pub fn plain(handler: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::new(None, handler)
    }

    /// At `https://localhost:PORT`, under a CA of its own.
    pub fn tls(handler: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::new(Some(Certificate::loopback()), handler)
    }

    pub fn new(
        certificate: Option<Certificate>,
        handler: impl Fn(&Request) -> Response + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let shared = Arc::new(Shared {
            handler: Box::new(handler),
            requests: Mutex::default(),
            connections: Mutex::default(),
            stopping: AtomicBool::new(false),
        });
        let (theirs, tls) = (shared.clone(), certificate.as_ref().map(|c| c.config.clone()));
        let acceptor = Some(thread::spawn(move || accept(&listener, tls, &theirs)));
        Self { port, certificate, shared, acceptor }
    }

    pub fn origin(&self) -> String {
        let site =
            if self.certificate.is_some() { "https://localhost" } else { "http://127.0.0.1" };
        format!("{site}:{}", self.port)
    }

    pub fn ca_file(&self) -> &str {
        &self.certificate.as_ref().expect("a TLS server").ca_file
    }

    /// The `origin` and `ca_file` lines of an `[http]` table.
    pub fn toml(&self) -> String {
        let ca = self.certificate.as_ref().map(|c| format!("\nca_file = {:?}", c.ca_file));
        format!("origin = {:?}{}", self.origin(), ca.unwrap_or_default())
    }

    /// A credential file with bearer auth: `NAME.read` may GET any path, and `NAME.write` may
    /// POST, PUT, PATCH and DELETE. More capabilities can be appended.
    pub fn credential(&self, name: &str) -> String {
        crate::credential(name, &self.toml())
    }

    /// Every whole request so far. One is recorded before its handler runs.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// How many requests had this method.
    pub fn count(&self, method: &str) -> usize {
        self.shared.requests.lock().unwrap().iter().filter(|r| r.method == method).count()
    }

    /// Waits for the first request with this method.
    #[track_caller]
    pub fn wait_for(&self, method: &str) -> Request {
        wait_for(method, || self.requests().into_iter().find(|r| r.method == method))
    }

    /// How many connections were ever accepted.
    pub fn connections(&self) -> usize {
        self.shared.connections.lock().unwrap().len()
    }

    /// Closes every open connection, and goes on listening.
    pub fn disconnect(&self) {
        for connection in self.shared.connections.lock().unwrap().iter() {
            connection.shutdown(Shutdown::Both).ok();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::SeqCst);
        if TcpStream::connect(("127.0.0.1", self.port)).is_ok() {
            self.acceptor.take().map(JoinHandle::join);
        }
        self.disconnect();
    }
}

fn accept(listener: &TcpListener, tls: Option<Arc<ServerConfig>>, shared: &Arc<Shared>) {
    for (number, tcp) in listener.incoming().flatten().enumerate() {
        if shared.stopping.load(Ordering::SeqCst) {
            return;
        }
        tcp.set_nodelay(true).ok();
        shared.connections.lock().unwrap().push(tcp.try_clone().unwrap());
        let socket = tcp.try_clone().unwrap();
        let stream: Box<dyn Stream> = match tls.clone() {
            Some(tls) => Box::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket)),
            None => Box::new(socket),
        };
        let (mut wire, shared) = (Wire { stream: BufReader::new(stream), tcp }, shared.clone());
        thread::spawn(move || converse(&mut wire, number, &shared).ok());
    }
}

fn converse(wire: &mut Wire, connection: usize, shared: &Shared) -> io::Result<()> {
    loop {
        let request = Request::read(&mut wire.stream, connection)?;
        shared.requests.lock().unwrap().push(request.clone());
        let Response { status, mut head, mut body, script } = (shared.handler)(&request);
        if let Some(script) = script {
            return script(wire);
        }
        if !matches!(status, 204 | 304) {
            head += &format!("content-length: {}\r\n", body.len());
        }
        if request.method == "HEAD" {
            body.clear();
        }
        wire.send([format!("HTTP/1.1 {status} Status\r\n{head}\r\n").into_bytes(), body].concat())?;
    }
}

#[derive(Debug, Clone, Default)]
pub struct Request {
    pub method: String,
    /// The path and query, as sent.
    pub target: String,
    /// The target up to its `?`.
    pub path: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    /// Without chunk framing.
    pub body: Vec<u8>,
    /// Every byte as it came.
    pub raw: Vec<u8>,
    /// Which connection it came on, from 0.
    pub connection: usize,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    fn read(stream: &mut impl BufRead, connection: usize) -> io::Result<Self> {
        let mut request = Self { connection, ..Self::default() };
        let first = request.line(stream)?;
        let mut words = first.split(' ').map(String::from);
        request.method = words.next().unwrap_or_default();
        request.target = words.next().unwrap_or_default();
        request.path = request.target.split('?').next().unwrap_or_default().into();
        while let Some((name, value)) = request.line(stream)?.split_once(':') {
            request.headers.push((name.to_lowercase(), value.trim().into()));
        }
        if let Some(length) = request.header("content-length") {
            request.take(stream, length.parse().map_err(io::Error::other)?)?;
        } else if request.header("transfer-encoding").is_some() {
            let mut size = 1;
            while size > 0 {
                size =
                    usize::from_str_radix(&request.line(stream)?, 16).map_err(io::Error::other)?;
                request.take(stream, size)?;
                request.line(stream)?;
            }
        }
        Ok(request)
    }

    fn line(&mut self, stream: &mut impl BufRead) -> io::Result<String> {
        let start = self.raw.len();
        match stream.read_until(b'\n', &mut self.raw)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(String::from_utf8_lossy(&self.raw[start..]).trim_end().into()),
        }
    }

    fn take(&mut self, stream: &mut impl BufRead, length: usize) -> io::Result<()> {
        let mut bytes = vec![0; length];
        stream.read_exact(&mut bytes)?;
        self.raw.extend(&bytes);
        self.body.extend(bytes);
        Ok(())
    }
}

type Script = Box<dyn FnOnce(&mut Wire) -> io::Result<()>>;

pub struct Response {
    status: u16,
    head: String,
    body: Vec<u8>,
    script: Option<Script>,
}

impl Response {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, head: String::new(), body: body.into(), script: None }
    }

    pub fn json(value: Value) -> Self {
        Self::new(200, value.to_string()).header("content-type", "application/json")
    }

    pub fn text(text: impl Into<Vec<u8>>) -> Self {
        Self::new(200, text).header("content-type", "text/plain")
    }

    pub fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn header(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.head += &format!("{name}: {value}\r\n");
        self
    }

    /// Hands the connection to `script`, which writes all of the answer, and then closes it.
    pub fn raw(script: impl FnOnce(&mut Wire) -> io::Result<()> + 'static) -> Self {
        Self { script: Some(Box::new(script)), ..Self::new(0, "") }
    }

    /// Closes the connection without an answer.
    pub fn hang_up() -> Self {
        Self::raw(|_| Ok(()))
    }

    /// Never answers.
    pub fn stall() -> Self {
        Self::raw(Wire::stall)
    }

    /// Sends this status and these headers, then each part as a chunk, with a pause after each.
    pub fn drip<P: AsRef<[u8]>>(
        self,
        parts: impl IntoIterator<Item = P> + 'static,
        pause: Duration,
    ) -> Self {
        let Self { status, head, .. } = self;
        Self::raw(move |wire| {
            let framing = "transfer-encoding: chunked\r\nconnection: close";
            wire.send(format!("HTTP/1.1 {status} Status\r\n{head}{framing}\r\n\r\n"))?;
            for part in parts.into_iter().filter(|part| !part.as_ref().is_empty()) {
                wire.chunk(part)?;
                thread::sleep(pause);
            }
            wire.chunk("")
        })
    }
}

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

/// One connection, inside TLS where there is any.
pub struct Wire {
    stream: BufReader<Box<dyn Stream>>,
    /// The socket underneath, for a tunnel.
    pub tcp: TcpStream,
}

impl Wire {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes.as_ref())?;
        self.stream.get_mut().flush()
    }

    /// One chunk of a chunked body. An empty one ends it.
    pub fn chunk(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        let bytes = bytes.as_ref();
        self.send([format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
    }

    pub fn receive(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes).map(|()| bytes)
    }

    /// Waits until the client goes away.
    pub fn stall(&mut self) -> io::Result<()> {
        io::copy(&mut self.stream, &mut io::sink()).map(drop)
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.tcp.shutdown(Shutdown::Both).ok();
    }
}
