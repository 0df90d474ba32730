//! Clients that speak the broker's own protocol, and misuse it.
#![cfg(test)]

use kit::direct::{Desk, Signing, connect, introduce};
use kit::{Broker, CANARY, Response, Server, json};
use protocol::approval::Approval;
use protocol::caller::{Claims, Coverage};
use protocol::clock::Moment;
use protocol::ids::{Nonce, SessionId};
use protocol::keys::Signer;
use protocol::messages::agent::{Ask, Call, Introduction, Reply, Sequence, Welcome};
use protocol::messages::desk::{self, Challenge, Decision, Refused, Subject};
use protocol::wire::{Blocking, Door, Hello, WireError};
use std::io::Write;
use std::os::unix::net::UnixStream;

fn session(broker: &Broker) -> (Blocking, SessionId, Nonce) {
    let (link, Welcome::Session(session, nonce)) = introduce(broker).unwrap() else {
        panic!("refused")
    };
    (link, session, nonce)
}

fn list(
    link: &mut Blocking,
    session: SessionId,
    nonce: Nonce,
    sequence: u64,
) -> Result<Reply, WireError> {
    link.send(&Ask { session, nonce, sequence: Sequence(sequence), call: Call::List(None) })?;
    link.receive()
}

fn card(broker: &Broker, kind: &str) -> desk::Card {
    let id = broker.wait_for_card(kind)["id"].as_str().unwrap().parse().unwrap();
    Signing::new(broker).desk().unwrap().card(id).unwrap().unwrap()
}

// P6, P10
#[test]
fn a_wrong_session_nonce_or_sequence_closes_that_connection_and_no_other() {
    let broker = Broker::start();
    let (mut honest, honest_session, honest_nonce) = session(&broker);
    let misuses =
        [(true, true, 2), (true, false, 2), (false, true, 2), (false, false, 1), (false, false, 3)];
    for (turn, (stolen_session, stolen_nonce, sequence)) in (1..).zip(misuses) {
        let (mut link, session, nonce) = session(&broker);
        list(&mut link, session, nonce, 1).unwrap();
        let session = if stolen_session { honest_session } else { session };
        let nonce = if stolen_nonce { honest_nonce } else { nonce };
        assert!(
            matches!(list(&mut link, session, nonce, sequence), Err(WireError::Closed)),
            "{turn}"
        );
        list(&mut honest, honest_session, honest_nonce, turn).unwrap();
    }
}

// P10
#[test]
fn a_malformed_or_oversized_frame_closes_that_connection_and_no_other() {
    let broker = Broker::start();
    let front = broker.pid_of("front");
    let (mut honest, id, nonce) = session(&broker);
    let frames: [&[u8]; 4] =
        [b"\xff\xff\xff\xff", b"\0\0\0\0", b"\x03\0\0\0abc", b"GET / HTTP/1.1\r\n\r\n"];
    for frame in frames {
        let bare = Blocking(UnixStream::connect(broker.home().join("run/agent.sock")).unwrap());
        for mut link in [bare, session(&broker).0, Desk::open(&broker).unwrap().0] {
            link.0.write_all(frame).unwrap();
            assert!(matches!(link.receive::<Reply>(), Err(WireError::Closed)), "{frame:?}");
        }
    }
    list(&mut honest, id, nonce, 1).unwrap();
    assert_eq!(broker.pid_of("front"), front);
}

// P12
#[test]
fn versions_are_agreed_before_there_is_a_session_and_the_journal_names_the_shim() {
    let broker = Broker::start();
    let mut link =
        connect(&broker, &Hello { protocol: u32::MAX, ..Hello::new(Door::Agent) }).unwrap();
    link.send(&Introduction { coverage: Coverage::Process, claims: Claims::default() }).ok();
    assert!(matches!(link.receive::<Welcome>(), Err(WireError::Closed)));
    assert!(broker.journal().iter().all(|line| line["event"] != "session_opened"));

    let mut agent = broker.agent();
    agent.call("list_capabilities", json!({}));
    let opened =
        broker.journal().into_iter().find(|line| line["event"] == "session_opened").unwrap();
    assert_eq!(opened["shim"]["claimed_version"], protocol::VERSION);
    assert_eq!(opened["shim"]["verified"]["pid"], agent.process.pid());
    assert_eq!(
        opened["shim"]["verified"]["executable"]["path"],
        json!(kit::binary().canonicalize().unwrap())
    );
}

// P10, P17
#[test]
fn a_signature_by_another_key_approves_nothing_and_closes_the_connection() {
    let server = Server::tls(|_| Response::json(json!({"private": "balance"})));
    let broker = Broker::start();
    broker.add(&server.credential("api"), CANARY);
    let mut agent = broker.agent();
    let put = json!({"capability": "api.write", "method": "PUT", "path": "/a", "wait_s": 0});
    let held = agent.call("http_request", put);
    let forger = Signer::from_seed(&[9; 32]);
    let refused = |forge: &dyn Fn(Challenge) -> desk::Ask| {
        let mut desk = Desk::open(&broker).unwrap();
        assert!(matches!(
            desk.ask(&forge(desk.1)).unwrap(),
            desk::Answer::Refused(Refused::WrongKey)
        ));
        assert!(matches!(desk.0.receive::<desk::Answer>(), Err(WireError::Closed)));
    };
    let grant = card(&broker, "grant");
    refused(&|challenge| {
        Decision::Grant { card: grant.summary.id, shown: grant.digest(), keep: false }
            .signed(challenge, &forger)
    });
    refused(&|challenge| Decision::Reveal.signed(challenge, &forger));
    broker.approve(&broker.wait_for_card("grant"));

    let write = card(&broker, "operation");
    let Subject::Operation { intent, approval_ttl } = write.subject else { panic!() };
    refused(&|_| {
        desk::Ask::Approve(
            write.summary.id,
            Approval::sign(&intent, Moment::now() + approval_ttl, &forger),
        )
    });
    let execute = json!({"operation_id": held["operation_id"], "wait_s": 0});
    assert_eq!(agent.call("execute", execute)["waiting_for"], "approval");
    assert_eq!(server.count("PUT"), 0);
}
