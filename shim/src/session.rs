//! The connection to the front, and the calls that wait on it.

use os::home::{ConnectError, Home, Socket};
use os::parent::Parent;
use protocol::caller::{Claims, Coverage};
use protocol::ids::{Nonce, SessionId};
use protocol::lock;
use protocol::messages::agent::{Answer, Ask, Call, Introduction, Reply, Sequence, Welcome};
use protocol::refusal::{Code, Refusal};
use protocol::text::quoted;
use protocol::wire::{self, Door, Hello, Reader, Writer};
use std::collections::HashMap;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);

/// Opens a session when one is first needed, and a new one when that has ended.
pub struct Broker {
    home: Home,
    coverage: Coverage,
    claims: Claims,
    /// A run has none: it lasts as long as its command, whatever becomes of its parent.
    agent: Option<Parent>,
    current: tokio::sync::Mutex<Option<Arc<Session>>>,
}

pub struct Session {
    id: SessionId,
    nonce: Nonce,
    writer: Writer<Ask>,
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    sent: u64,
    waiting: HashMap<Sequence, UnboundedSender<Answer>>,
    ended: bool,
}

/// A call in flight. Dropping it before its last answer abandons it.
pub struct Pending {
    pub session: Arc<Session>,
    pub sequence: Sequence,
    answers: UnboundedReceiver<Answer>,
}

impl Broker {
    pub fn new(home: Home, coverage: Coverage, claims: Claims) -> Self {
        let agent = (coverage == Coverage::Process).then(Parent::original);
        Self { home, coverage, claims, agent, current: Default::default() }
    }

    /// `client` gives the name that a new session claims, where MCP has one.
    pub async fn session(
        &self,
        client: impl FnOnce() -> Option<String>,
    ) -> Result<Arc<Session>, Refusal> {
        let mut current = self.current.lock().await;
        if let Some(session) = current.as_ref().filter(|session| !lock(&session.calls).ended) {
            return Ok(session.clone());
        }
        let directory = std::env::current_dir().ok().map(|path| path.display().to_string());
        let client_name = client().or_else(|| self.claims.client_name.clone());
        let claims = Claims { client_name, directory, ..self.claims.clone() };
        let opened = tokio::time::timeout(HANDSHAKE_LIMIT, self.open(claims));
        let session = opened.await.map_err(|_| unanswered(io::ErrorKind::TimedOut))??;
        Ok(current.insert(session).clone())
    }

    /// Ends the session. Each waiting call learns that it will get no answer.
    pub async fn close(&self) {
        if let Some(session) = self.current.lock().await.take() {
            session.end();
        }
    }

    async fn open(&self, claims: Claims) -> Result<Arc<Session>, Refusal> {
        let socket = self.home.connect(Socket::Agent).map_err(unreachable)?;
        os::descriptors::widen(socket.as_fd());
        let (mut reader, writer) = wire::split::<Hello, Hello>(socket).map_err(unanswered)?;
        let ours = Hello::new(Door::Agent);
        writer.send(&ours);
        let theirs = reader.next().await.map_err(unanswered)?;
        if !ours.agree(&theirs) {
            return Err(Code::VersionMismatch.because(format!(
                "This is Postern {}, and the broker is {}. Restart whichever is older.",
                ours.version,
                quoted(&theirs.version)
            )));
        }
        // Only now has the broker looked at our parent, which must not have been an adopter.
        if self.agent.is_some_and(|agent| !agent.is_alive()) && !is_inside_a_run() {
            return Err(Code::Unavailable.because(
                "The process that started this one has exited, so there is nobody to ask a grant \
                 for. Start it from a process that waits for it, or under `postern run`.",
            ));
        }
        let (mut reader, writer) = (reader.retype::<Welcome>(), writer.retype());
        writer.send(&Introduction { coverage: self.coverage, claims });
        let (id, nonce) = match reader.next().await.map_err(unanswered)? {
            Welcome::Session(id, nonce) => (id, nonce),
            Welcome::Refused(refusal) => return Err(refusal),
        };
        // Not earlier: the supervisor cannot identify a process that is hidden.
        os::process::deny_debuggers().map_err(unanswered)?;
        let session =
            Arc::new(Session { id, nonce, writer: writer.retype(), calls: Mutex::default() });
        tokio::spawn(session.clone().listen(reader.retype()));
        Ok(session)
    }
}

/// A run covers its orphans, and its socket answers until it ends.
fn is_inside_a_run() -> bool {
    std::env::var_os("POSTERN_SOCKET").is_some_and(|socket| UnixStream::connect(socket).is_ok())
}

fn unreachable(error: ConnectError) -> Refusal {
    if let ConnectError::NotRunning | ConnectError::Forbidden = error {
        return Code::Unavailable.because(format!("{error}."));
    }
    // It names a local path, which no result may.
    writeln!(io::stderr(), "postern: {error}").ok();
    Code::Unavailable.because(
        "Postern's home or broker failed a safety check, so nothing was sent. Its owner can run \
         `postern doctor` for the cause.",
    )
}

fn unanswered(cause: impl std::fmt::Display) -> Refusal {
    Code::Unavailable.because(format!(
        "The Postern broker opened no session: {cause}. Try again, or have its owner run `postern doctor`."
    ))
}

impl Session {
    pub fn ask(self: Arc<Self>, call: Call) -> Pending {
        let (sender, answers) = unbounded_channel();
        let mut calls = lock(&self.calls);
        let sequence = self.send(&mut calls, call);
        if !calls.ended {
            calls.waiting.insert(sequence, sender);
        }
        drop(calls);
        Pending { session: self, sequence, answers }
    }

    /// For a call that gets no answer.
    pub fn tell(&self, call: Call) {
        self.send(&mut lock(&self.calls), call);
    }

    fn send(&self, calls: &mut Calls, call: Call) -> Sequence {
        calls.sent += 1;
        let sequence = Sequence(calls.sent);
        self.writer.pass(Ask { session: self.id, nonce: self.nonce, sequence, call });
        sequence
    }

    async fn listen(self: Arc<Self>, mut reader: Reader<Reply>) {
        while let Ok(Reply(sequence, answer)) = reader.next().await {
            let more = matches!(answer, Answer::Head(..) | Answer::Chunk(_) | Answer::Took(_));
            let waiting = &mut lock(&self.calls).waiting;
            waiting.get(&sequence).map(|caller| caller.send(answer));
            if !more {
                waiting.remove(&sequence);
            }
        }
        self.end();
    }

    fn end(&self) {
        self.writer.abort();
        let mut calls = lock(&self.calls);
        calls.ended = true;
        calls.waiting.clear();
    }
}

impl Pending {
    /// `None` when the session has ended.
    pub async fn next(&mut self) -> Option<Answer> {
        self.answers.recv().await
    }

    pub fn poll_next(&mut self, context: &mut Context) -> Poll<Option<Answer>> {
        self.answers.poll_recv(context)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let unanswered = lock(&self.session.calls).waiting.remove(&self.sequence).is_some();
        if unanswered {
            self.session.tell(Call::Abandon(self.sequence));
        }
    }
}
