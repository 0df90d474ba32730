//! This program plays the supervisor, the vault and a hostile front to a real, confined executor.
//! It has no test harness, because the zygote must be forked before any thread starts.
#![cfg(test)]

use kit::{CANARY, Response, Server};
use profiles::{Confined, Grants, Role};
use protocol::approval::{Approval, Intent};
use protocol::clock::Moment;
use protocol::ids::{CredentialVersion, Digest, Instance, OperationId, random};
use protocol::keys::Signer;
use protocol::messages::control::{FromExecutor, ToExecutor};
use protocol::messages::job::{Job, Order, Progress, Report};
use protocol::messages::keeper::Listed;
use protocol::messages::loan::{Lent, Loan};
use protocol::outcome::{Delivery, Ending};
use protocol::refusal::Code;
use protocol::request::{HttpRequest, Method, Request};
use protocol::rules::{Credential, Effect};
use protocol::secret::Secret;
use protocol::wire::{self, Blocking};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use supervisor::role::{self, Entry, Ready};
use supervisor::zygote::Zygote;

struct HttpExec;

impl Entry for HttpExec {
    fn prepare(&self, _: Role) {
        http_exec::prepare();
    }

    async fn serve(
        &self,
        _: role::Order,
        confined: Confined,
        control: UnixStream,
    ) -> Result<(), Box<dyn std::error::Error>> {
        Ok(http_exec::serve(confined, control).await?)
    }
}

fn main() {
    let zygote = Zygote::fork(|order, socket| role::enter(&HttpExec, order, socket)).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(an_executor_makes_no_write_without_the_owners_live_signature_for_those_bytes(
        &zygote,
    ));
    println!("1 passed, 0 failed");
}

// P18
async fn an_executor_makes_no_write_without_the_owners_live_signature_for_those_bytes(
    zygote: &Zygote<role::Order>,
) {
    let server = Server::plain(|_| Response::text("done"));
    let (owner, forger) = (Signer::from_seed(&[1; 32]), Signer::from_seed(&[2; 32]));
    let credential = Credential::parse(&server.credential("api")).unwrap();
    let listed = Listed { credential: credential.clone(), version: CredentialVersion(random()) };

    let grants = Grants { directory: None, ports: vec![credential.destinations()[0].port] };
    let mut control =
        Blocking(zygote.start(role::Order { role: Role::HttpExec, grants }).unwrap().1);
    control.receive::<Ready>().unwrap().0.unwrap();
    let (_needs, supervisor) = wire::split::<FromExecutor, ToExecutor>(control.0).unwrap();
    let [mut vault, mut front] = [ToExecutor::Vault, ToExecutor::Front].map(|link| {
        let (ours, theirs) = UnixStream::pair().unwrap();
        supervisor.send_with(&link, theirs);
        ours.set_read_timeout(Some(kit::PATIENCE)).unwrap();
        Blocking(ours)
    });
    supervisor.drained_to(0).await;
    let lent = Lent::Secret(Secret::new(CANARY.as_bytes()));
    vault
        .send(&Loan {
            listed: listed.clone(),
            owner: owner.public(),
            revision_key: Digest::ZERO,
            lent,
            further: Default::default(),
        })
        .unwrap();

    let post = |body: &'static str| {
        Request::Http(HttpRequest { body: body.into(), ..HttpRequest::new(Method::Post, "/pay") })
    };
    let name = || "write".parse().unwrap();
    let mut order = |order| {
        front.send(&Job(OperationId(random()), order)).unwrap();
        loop {
            match front.receive::<Report>().unwrap().1 {
                Progress::End(Ending::NotSent(refusal)) => return Err(refusal.code),
                Progress::Prepared(prepared) => {
                    return Ok(Some(prepared.map(|it| (it.instance, it.seal)).unwrap()));
                }
                Progress::ReadBack(_) => return Ok(None),
                _ => {}
            }
        }
    };
    let (instance, seal) = order(Order::Prepare(name(), post("10"))).unwrap().unwrap();
    let intent = Intent {
        operation: OperationId(random()),
        capability: "api.write".parse().unwrap(),
        version: listed.version,
        request: post("10"),
        lines: credential.clear(&name(), &post("10")).unwrap().lines(),
        effect: Effect::Write,
        revision: None,
        current: None,
        seal,
        instance,
    };
    assert_eq!(
        order(Order::Read(name(), post("10"), Delivery::Kept)),
        Err(Code::NotAllowed),
        "no signature"
    );

    let mut execute = |intent: &Intent, approval| {
        order(Order::Execute(intent.clone().into(), approval, Delivery::Kept))
    };
    let soon = Moment::now() + Duration::from_secs(200);
    let approval = Approval::sign(&intent, soon, &owner);
    assert_eq!(
        execute(&intent, Approval::sign(&intent, soon, &forger)),
        Err(Code::NotAllowed),
        "another key"
    );
    assert_eq!(
        execute(&intent, Approval::sign(&intent, Moment::now(), &owner)),
        Err(Code::Expired)
    );
    assert_eq!(
        execute(&Intent { request: post("99"), ..intent.clone() }, approval),
        Err(Code::NotAllowed),
        "other bytes"
    );
    let misleading = [
        Intent { instance: Instance(random()), ..intent.clone() },
        Intent { version: CredentialVersion(random()), ..intent.clone() },
        Intent { lines: vec!["POST https://sandbox.example/pay".into()], ..intent.clone() },
        Intent { effect: Effect::Read, ..intent.clone() },
        Intent { current: Some("10".into()), ..intent.clone() },
    ];
    for shown in misleading {
        assert_eq!(
            execute(&shown, Approval::sign(&shown, soon, &owner)),
            Err(Code::NotAllowed),
            "{shown:?}"
        );
    }
    let too_long = Approval::sign(&intent, soon + Duration::from_secs(3600), &owner);
    assert_eq!(
        execute(&intent, too_long),
        Err(Code::NotAllowed),
        "a longer life than the rules give"
    );
    assert_eq!(server.count("POST"), 0);

    assert_eq!(execute(&intent, approval), Ok(None));
    assert_eq!(execute(&intent, approval), Err(Code::NotAllowed), "replayed");
    assert_eq!(server.count("POST"), 1);
}
