//! ssh-exec: one credential's SSH.
//!
//! Holds: logged-in connections to one host, and the password if the credential is one. Never a
//! private key: the vault signs each login.
//! Hears from: the front, the vault and the supervisor, which hands it connected sockets.
//! Parses: SSH, SFTP and git's packet lines from the server, which may be hostile.
//! If taken over: acts as that user on that host while it lives, and sees the encrypted bytes of
//! credentials that jump through it.

mod command;
mod files;
mod git;
mod late;
mod limit;
mod login;
mod output;
mod pool;
mod process;
mod sftp;
mod tunnel;

use limit::Limit;
use login::Login;
use output::Output;
use pool::Pool;
use profiles::Confined;
use protocol::executor::{self, Backend, Links, Sink, Tunnels};
use protocol::messages::job::Snapshot;
use protocol::messages::loan::{Lent, Loan};
use protocol::outcome::{Ending, Head, Revision};
use protocol::refusal::Refusal;
use protocol::request::FileAction;
use protocol::rules::{Cleared, Plan};
use protocol::scrub::Secrets;
use protocol::wire::WireError;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

/// What libraries do on first use, with system calls that the sandbox forbids.
pub fn prepare() {
    // aws-lc gathers entropy. A failure would show again at the first key exchange.
    aws_lc_rs::rand::fill(&mut [0; 1]).ok();
    // russh-sftp's maps count the processors.
    drop(dashmap::DashMap::<(), ()>::new());
}

pub async fn serve(_: Confined, control: UnixStream) -> Result<(), WireError> {
    executor::serve(control, Host::new).await
}

struct Host {
    pool: Arc<Pool>,
    /// Absent for a key: then there is nothing that a server could echo.
    secrets: Option<Secrets>,
    idle_sftp: Mutex<Option<sftp::Sftp>>,
}

impl Host {
    fn new(Loan { listed, lent, .. }: Loan, links: Links, tunnels: Tunnels) -> Self {
        let secrets = match &lent {
            Lent::Secret(password) => Some(Secrets::new([password.reveal()])),
            _ => None,
        };
        let pool = Pool::new(Login { credential: listed.credential, lent, links });
        tokio::spawn(tunnel::carry(pool.clone(), tunnels));
        Self { pool, secrets, idle_sftp: Mutex::default() }
    }

    fn output<'a>(&self, head: Head, sink: &'a mut Sink) -> Output<'a> {
        Output::new(self.secrets.as_ref(), Some((head, sink)))
    }

    /// Gives a revision, and sends nothing to the front.
    fn measure(&self) -> Output<'static> {
        Output::new(self.secrets.as_ref(), None).hashed()
    }
}

impl Backend for Host {
    async fn inspect(&self, write: &Cleared<'_>) -> Result<Snapshot, Refusal> {
        match write.plan() {
            Plan::Command(plan) => match &plan.revision {
                Some(line) => self.command_revision(line, Limit::new(write, None)).await,
                None => Ok(Snapshot::default()),
            },
            Plan::File { root, path, action: FileAction::Write(_) } => {
                self.file_snapshot(root, path).await
            }
            // A push names the commits that it replaces, and the server compares them.
            Plan::File { .. } | Plan::Git(_) | Plan::Http(_) => Ok(Snapshot::default()),
        }
    }

    async fn perform(
        &self,
        cleared: &Cleared<'_>,
        revision: Option<&Revision>,
        sink: &mut Sink,
    ) -> Ending {
        let limit = Limit::new(cleared, Some(sink.stop()));
        // The rarer paths are boxed, so that a command does not allocate room for them.
        let ending = match cleared.plan() {
            Plan::Command(plan) => self.command(cleared, plan, limit, sink).await,
            Plan::File { root, path, action } => {
                let output = self.output(Head::File, sink);
                Box::pin(self.file(root, path, action, revision, limit, output)).await
            }
            Plan::Git(plan) => Box::pin(self.git(plan.request, limit, sink)).await,
            Plan::Http(_) => Err(login::not_ssh()),
        };
        ending.unwrap_or_else(Ending::NotSent)
    }

    async fn read_back(&self, write: &Cleared<'_>, sink: &mut Sink) -> Option<Ending> {
        let limit = Limit::new(write, None);
        let ending = match write.plan() {
            Plan::Command(plan) => self.read_command(plan.read_back.as_ref()?, limit, sink).await,
            Plan::File { root, path, action: FileAction::Write(_) } => {
                let output = self.output(Head::File, sink);
                self.file(root, path, &FileAction::Read, None, limit, output).await
            }
            Plan::Git(plan) => self.pushed_refs(plan.request, limit, sink).await?,
            Plan::File { .. } | Plan::Http(_) => return None,
        };
        Some(ending.unwrap_or_else(Ending::NotSent))
    }
}
