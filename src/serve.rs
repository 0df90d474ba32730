//! `postern serve`: hands the supervisor each role's entry point.

use os::home::Home;
use profiles::{Confined, Role};
use std::error::Error;
use std::os::unix::net::UnixStream;
use supervisor::role::{Entry, Order};

/// Must be called before any thread starts.
pub fn run(home: Home) -> Result<(), supervisor::Error> {
    // The roles inherit this. A terminal that has gone must not take the broker with it.
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    log.log_internal_errors(false).init();
    supervisor::run(home, Roles)
}

struct Roles;

impl Entry for Roles {
    fn prepare(&self, role: Role) {
        match role {
            Role::Front | Role::Vault => {}
            Role::HttpExec => http_exec::prepare(),
            Role::SshExec => ssh_exec::prepare(),
        }
    }

    async fn serve(
        &self,
        Order { role, grants }: Order,
        confined: Confined,
        control: UnixStream,
    ) -> Result<(), Box<dyn Error>> {
        let directory = grants.directory.unwrap_or_default();
        match role {
            Role::Front => front::serve(confined, control, directory).await?,
            Role::Vault => vault::serve(confined, control, directory).await?,
            Role::HttpExec => http_exec::serve(confined, control).await?,
            Role::SshExec => ssh_exec::serve(confined, control).await?,
        }
        Ok(())
    }
}
