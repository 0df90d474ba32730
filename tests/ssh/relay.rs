//! A loopback relay in front of an SSH server, which cuts, holds or freezes what it carries.

use crate::HELLO;
use kit::{Agent, Broker, SshServer, eventually};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{thread, time::Duration};

pub struct Relay<'a> {
    server: &'a SshServer,
    port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Mishap {
    Cut,
    /// A cut, after which no connection is taken.
    Outage,
    /// Nothing more reaches the server until [`Relay::mend`].
    Hold,
}

#[derive(Default)]
struct State {
    connections: usize,
    /// Connections with a lower number carry nothing.
    frozen: usize,
    /// How many bytes the client had sent at the end of each piece.
    sent: Vec<usize>,
    planned: Option<(usize, Mishap)>,
    happened: Option<Mishap>,
}

impl<'a> Relay<'a> {
    pub fn to(server: &'a SshServer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let (state, target) = (Arc::<Mutex<State>>::default(), server.port);
        let relay = Self { server, port, state: state.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut now = state.lock().unwrap();
                if now.happened == Some(Mishap::Outage) {
                    continue;
                }
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { return };
                let number = now.connections;
                now.connections += 1;
                for (from, to, upward) in [(&client, &server, true), (&server, &client, false)] {
                    let ends = [from, to].map(|end| end.try_clone().unwrap());
                    let state = state.clone();
                    thread::spawn(move || carry(ends, upward, number, &state));
                }
            }
        });
        relay
    }

    pub fn credential(&self, name: &str, rest: &str) -> String {
        let [from, to] = [self.server.port, self.port].map(|port| format!("port = {port}"));
        self.server.credential(name, rest).replace(&from, &to)
    }

    /// A broker that has the server, through this relay, as `web`, and an agent with the grant.
    pub fn granted(&self, capabilities: &str) -> (Broker, Agent) {
        let broker = Broker::start();
        broker.add(&self.credential("web", &format!("{HELLO}{capabilities}")), self.server.key());
        let mut agent = broker.agent();
        agent.grant("web");
        (broker, agent)
    }

    /// For when the client has sent `bytes` more.
    pub fn plan(&self, bytes: usize, mishap: Mishap) {
        let mut state = self.state();
        (state.planned, state.happened, state.sent) = (Some((bytes, mishap)), None, Vec::new());
    }

    pub fn wait_until_held(&self) {
        eventually("the relay to hold", || self.state().happened == Some(Mishap::Hold));
    }

    /// Gives the ends of the pieces that the client has sent since [`Self::plan`].
    pub fn mend(&self) -> Vec<usize> {
        let mut state = self.state();
        (state.planned, state.happened) = (None, None);
        state.sent.clone()
    }

    /// The connections that exist stay open, and fall silent for ever.
    pub fn freeze(&self) {
        let mut state = self.state();
        state.frozen = state.connections;
    }

    pub fn connections(&self) -> usize {
        self.state().connections
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    /// How much of a piece from the client passes before the mishap, if that comes in it.
    fn count(&mut self, length: usize) -> Option<(usize, Mishap)> {
        let before = self.sent.last().copied().unwrap_or_default();
        self.sent.push(before + length);
        let (at, mishap) = self.planned.take_if(|(at, _)| *at <= before + length)?;
        self.happened = Some(mishap);
        Some((at - before, mishap))
    }
}

fn carry([mut from, mut to]: [TcpStream; 2], upward: bool, number: usize, state: &Mutex<State>) {
    to.set_nodelay(true).ok();
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let mut piece = &buffer[..length];
        if number < state.lock().unwrap().frozen {
            continue;
        }
        let mishap = upward.then(|| state.lock().unwrap().count(length)).flatten();
        if let Some((passing, mishap)) = mishap {
            to.write_all(&piece[..passing]).ok();
            piece = &piece[passing..];
            if mishap != Mishap::Hold {
                break;
            }
        }
        while upward && state.lock().unwrap().happened == Some(Mishap::Hold) {
            thread::sleep(Duration::from_millis(10));
        }
        to.write_all(piece).ok();
    }
    for end in [to, from] {
        end.shutdown(Shutdown::Both).ok();
    }
}
