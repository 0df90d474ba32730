//! The broker's own protocol, with no command in between: for clients that misuse it, and for tests
//! that cannot spend a passphrase's worth of time on each approval. It leaves out the checks and
//! the second try of the command's own client, so that a test sees what the broker did.

#[path = "../../../src/passphrase/stretch.rs"]
mod stretch;

use crate::{Owner, PASSPHRASE, PATIENCE};
use protocol::approval::Approval;
use protocol::caller::{Claims, Coverage};
use protocol::clock::Moment;
use protocol::ids::CardId;
use protocol::keys::OwnerKeys;
use protocol::messages::agent::{Introduction, Welcome};
use protocol::messages::desk::{self, Challenge, Decision, Subject};
use protocol::messages::owner::{self, Announced, Edit, Greeting, Put, Supply};
use protocol::wire::{Blocking, Door, Hello, WireError};
use protocol::{rules::Credential, secret::Secret};
use std::os::unix::net::UnixStream;

type Result<T> = std::result::Result<T, WireError>;

/// A connection past its two `Hello`s.
pub fn connect(owner: &Owner, hello: &Hello) -> Result<Blocking> {
    let socket = if hello.door == Door::Vault { "run/owner.sock" } else { "run/agent.sock" };
    let mut link = Blocking(UnixStream::connect(owner.home().join(socket))?);
    link.0.set_read_timeout(Some(PATIENCE))?;
    link.send(hello)?;
    link.receive::<Hello>()?;
    Ok(link)
}

pub fn introduce(owner: &Owner) -> Result<(Blocking, Welcome)> {
    let mut link = connect(owner, &Hello::new(Door::Agent))?;
    link.send(&Introduction { coverage: Coverage::Process, claims: Claims::default() })?;
    let welcome = link.receive()?;
    Ok((link, welcome))
}

pub struct Desk(pub Blocking, pub Challenge);

impl Desk {
    pub fn open(owner: &Owner) -> Result<Self> {
        let mut link = connect(owner, &Hello::new(Door::Desk))?;
        let challenge = link.receive()?;
        Ok(Self(link, challenge))
    }

    pub fn ask(&mut self, ask: &desk::Ask) -> Result<desk::Answer> {
        self.0.send(ask)?;
        self.0.receive()
    }

    pub fn card(&mut self, id: CardId) -> Result<Option<desk::Card>> {
        let desk::Answer::Card(card) = self.ask(&desk::Ask::Card(id))? else { return Ok(None) };
        Ok(Some(*card))
    }
}

/// The owner, with the keys derived once.
pub struct Signing {
    owner: Owner,
    keys: OwnerKeys,
}

impl Signing {
    pub fn new(owner: &Owner) -> Self {
        let owner::Answer::State(state) = ask_vault(owner, &owner::Ask::State).unwrap() else {
            panic!("no vault")
        };
        let halves = stretch::stretch(PASSPHRASE, &state.salt.0).unwrap();
        Self { owner: owner.clone(), keys: OwnerKeys::from_derived(&halves) }
    }

    pub fn unlock(&self) -> Result<owner::Answer> {
        ask_vault(&self.owner, &owner::Ask::Unlock(Secret::new(self.keys.opening.reveal())))
    }

    /// Says whether the vault acknowledged it.
    pub fn add(&self, toml: &str, secret: &str) -> Result<bool> {
        let supply = Supply::given(Secret::new(secret.as_bytes()));
        let edit = Edit::Put(vec![Put {
            rules: Credential::parse(toml).unwrap(),
            supply,
            further: Default::default(),
            replace: true,
        }]);
        let mut link = connect(&self.owner, &Hello::new(Door::Vault))?;
        let announced = Announced { nonce: link.receive::<Greeting>()?.0, edit: edit.digest() };
        link.send(&owner::Ask::Edit(announced, self.keys.signer.sign(&announced)))?;
        link.send(&edit)?;
        Ok(matches!(link.receive()?, owner::Answer::Edited(_)))
    }

    /// A desk whose cards are whole.
    pub fn desk(&self) -> Result<Desk> {
        let mut desk = Desk::open(&self.owner)?;
        match desk.ask(&Decision::Reveal.signed(desk.1, &self.keys.signer))? {
            desk::Answer::Done => Ok(desk),
            _ => Err(WireError::OutOfTurn),
        }
    }

    /// Approves every grant and operation that waits.
    pub fn approve_all(&self) -> Result<()> {
        let mut desk = self.desk()?;
        let desk::Answer::Cards(cards) = desk.ask(&desk::Ask::Cards)? else {
            return Err(WireError::OutOfTurn);
        };
        for id in cards.iter().filter(|card| card.kind != desk::Kind::Settle).map(|card| card.id) {
            let Some(card) = desk.card(id)? else { continue };
            let signer = &self.keys.signer;
            desk.ask(&match &card.subject {
                Subject::Operation { intent, approval_ttl } => desk::Ask::Approve(
                    id,
                    Approval::sign(intent, Moment::now() + *approval_ttl, signer),
                ),
                _ => Decision::Grant { card: id, shown: card.digest(), keep: false }
                    .signed(desk.1, signer),
            })?;
        }
        Ok(())
    }
}

fn ask_vault(owner: &Owner, ask: &owner::Ask) -> Result<owner::Answer> {
    let mut link = connect(owner, &Hello::new(Door::Vault))?;
    link.receive::<Greeting>()?;
    link.send(ask)?;
    link.receive()
}
