//! ssh-exec: one credential's SSH.
//!
//! Holds: logged-in connections to one host, the password if the credential is one, and sudo's.
//! Never a private key: the vault signs each login.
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
mod session;
mod sftp;
mod sudo;
mod tunnel;
mod write;

use aws_lc_rs::hmac;
use files::Target;
use limit::Limit;
use login::Login;
use output::Output;
use pool::Pool;
use profiles::Confined;
use protocol::executor::{self, Backend, Links, Sink, Tunnels};
use protocol::messages::job::Snapshot;
use protocol::messages::loan::{Lent, Loan};
use protocol::outcome::{Ending, Head, Revision};
use protocol::refusal::{Code, Refusal};
use protocol::request::FileAction;
use protocol::rules::{Cleared, Plan};
use protocol::scrub::Secrets;
use protocol::secret::Secret;
use protocol::slots::Slot;
use protocol::wire::WireError;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

/// What libraries do on first use, with system calls that the sandbox forbids.
pub fn prepare() {
    // aws-lc gathers entropy. A failure would show again at the first key exchange.
    aws_lc_rs::rand::fill(&mut [0; 1]).ok();
}

pub async fn serve(_: Confined, control: UnixStream) -> Result<(), WireError> {
    executor::serve(control, Host::new).await
}

struct Host {
    pool: Arc<Pool>,
    /// Absent without a password: then there is nothing that a server could echo.
    secrets: Option<Secrets>,
    sudo_password: Option<Secret>,
    revision_key: hmac::Key,
    idle_sftp: Mutex<Option<session::Sftp>>,
}

/// Unless it is given a result that shows otherwise, the server may have fallen silent.
struct Watch<'a>(Option<&'a Arc<Pool>>);

impl Watch<'_> {
    fn ended(mut self, cause: Option<&Refusal>) {
        let silent = [Code::Timeout, Code::ConnectionLost, Code::Cancelled, Code::Expired];
        self.0.take_if(|_| !cause.is_some_and(|cause| silent.contains(&cause.code)));
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(Pool::doubt);
    }
}

impl Host {
    fn new(loan: Loan, links: Links, tunnels: Tunnels) -> Self {
        let Loan { listed, lent, mut further, revision_key, .. } = loan;
        let sudo_password = further.take(Slot::Sudo);
        let mut passwords = Vec::from_iter(sudo_password.as_ref().map(Secret::reveal));
        if let Lent::Secret(password) = &lent {
            passwords.push(password.reveal());
        }
        let secrets = (!passwords.is_empty()).then(|| Secrets::new(passwords));
        let revision_key = hmac::Key::new(hmac::HMAC_SHA256, &revision_key.0);
        let pool = Pool::new(Login { credential: listed.credential, lent, links });
        tokio::spawn(tunnel::carry(pool.clone(), tunnels));
        Self { pool, secrets, sudo_password, revision_key, idle_sftp: Mutex::default() }
    }

    fn output<'a>(&self, head: Head, sink: &'a mut Sink) -> Output<'a> {
        Output::new(self.secrets.as_ref(), Some((head, sink)))
    }

    /// Gives a revision, and sends nothing to the front.
    fn measure(&self) -> Output<'static> {
        Output::new(self.secrets.as_ref(), None).hashed(&self.revision_key)
    }

    /// A failure that may be the connection's must not be the next job's too.
    fn end(&self, ending: Result<Ending, Refusal>) -> Ending {
        let ending = ending.unwrap_or_else(Ending::NotSent);
        if let Ending::NotSent(cause) | Ending::Unanswered(cause, _) = &ending {
            Watch(Some(&self.pool)).ended(Some(cause));
        }
        ending
    }
}

impl Backend for Host {
    async fn inspect(&self, write: &Cleared<'_>) -> Result<Snapshot, Refusal> {
        // At its time-out this future is dropped.
        let watch = Watch(Some(&self.pool));
        let snapshot = match write.plan() {
            Plan::Command(plan) => match &plan.revision {
                Some(line) => self.command_revision(write, line).await,
                None => Ok(Snapshot::default()),
            },
            Plan::File { root, path, action: FileAction::Write(_) } => {
                self.file_snapshot(Target { root, path }).await
            }
            // A push names the commits that it replaces, and the server compares them.
            Plan::File { .. } | Plan::Git(_) | Plan::Http(_) => Ok(Snapshot::default()),
        };
        watch.ended(snapshot.as_ref().err());
        snapshot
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
                let (target, output) = (Target { root, path }, self.output(Head::File, sink));
                match action {
                    FileAction::Read => Box::pin(self.read_file(target, limit, output)).await,
                    FileAction::List => Box::pin(self.list_folder(target, limit, output)).await,
                    FileAction::Write(content) => {
                        Box::pin(self.write_file(target, content, revision, limit, output)).await
                    }
                }
            }
            Plan::Git(plan) => Box::pin(self.git(plan.request, limit, sink)).await,
            Plan::Http(_) => Err(login::not_ssh()),
        };
        self.end(ending)
    }

    async fn read_back(&self, write: &Cleared<'_>, sink: &mut Sink) -> Option<Ending> {
        let limit = Limit::new(write, None);
        let ending = match write.plan() {
            Plan::Command(plan) => self.read_command(write, plan.read_back.as_ref()?, sink).await,
            Plan::File { root, path, action: FileAction::Write(_) } => {
                let output = self.output(Head::File, sink);
                self.read_file(Target { root, path }, limit, output).await
            }
            Plan::Git(plan) => self.pushed_refs(plan.request, limit, sink).await?,
            Plan::File { .. } | Plan::Http(_) => return None,
        };
        Some(self.end(ending))
    }
}
