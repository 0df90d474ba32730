//! The roles that are running, and the links between them.

use crate::Error;
use crate::desktop::Desktop;
use crate::executor::Executor;
use crate::network::Roots;
use crate::role::{self, Child, Order};
use crate::sleep::Sleep;
use crate::zygote::Zygote;
use os::home::Home;
use profiles::{Grants, Role};
use protocol::ids::CredentialName;
use protocol::messages::control::{Facts, ProcessRole, Running, ToFront, ToVault};
use protocol::wire::{Message, Reader, Writer};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

pub struct Broker {
    pub home: Home,
    pub desktop: Desktop,
    pub roots: Roots,
    pub sleep: Sleep,
    pub executors: RefCell<BTreeMap<CredentialName, Executor>>,
    pub front: Slot<ToFront>,
    pub vault: Slot<ToVault>,
    pub zygote: Rc<Zygote<Order>>,
    hardened: bool,
    unwritable: RefCell<Option<String>>,
}

/// The front's or the vault's place, which is empty while it restarts.
pub struct Slot<To: Message>(RefCell<Option<Child<To>>>);

impl Broker {
    pub fn new(home: Home, zygote: Zygote<Order>, desktop: Desktop) -> Self {
        Self {
            hardened: home.is_hardened(),
            unwritable: RefCell::default(),
            home,
            desktop,
            roots: Roots::default(),
            sleep: Sleep::default(),
            executors: RefCell::default(),
            front: Slot(RefCell::default()),
            vault: Slot(RefCell::default()),
            zygote: Rc::new(zygote),
        }
    }

    /// Starts the front or the vault, and links the two if the other is up.
    pub async fn start<To: Message, In: Message>(
        &self,
        slot: &Slot<To>,
        role: Role,
        directory: PathBuf,
    ) -> Result<(Reader<In>, Writer<To>), Error> {
        let failed = |cause: String| Error::Role { role, cause };
        let system = |error: std::io::Error| failed(error.to_string());
        let order = Order { role, grants: Grants { directory: Some(directory), ports: vec![] } };
        let (fronts, vaults) = UnixStream::pair().map_err(system)?;
        let (child, reader) = Child::start(&self.zygote, order).map_err(system)?;
        let (reader, writer) =
            (role::confined(reader).await.map_err(failed)?, child.control.clone());
        slot.0.replace(Some(child));
        self.announce();
        if let (Some(front), Some(vault)) = (self.front.control(), self.vault.control()) {
            front.send_with(&ToFront::Vault, fronts);
            vault.send_with(&ToVault::Front, vaults);
        }
        Ok((reader, writer))
    }

    /// Ends every executor, then the front or the vault.
    pub async fn end<To: Message>(&self, slot: &Slot<To>) {
        let child = slot.0.take();
        self.executors.take();
        self.roots.forget();
        if let Some(child) = child {
            child.stop().await;
        }
        self.announce();
    }

    /// The front goes first, because its last checkpoint needs the vault.
    pub async fn shut_down(&self) {
        self.end(&self.front).await;
        self.end(&self.vault).await;
    }

    /// Tells the front what is running.
    pub fn announce(&self) {
        let Some(front) = self.front.control() else { return };
        let own = [
            (ProcessRole::Supervisor, Some(std::process::id())),
            (ProcessRole::Zygote, Some(self.zygote.pid())),
            (ProcessRole::Front, self.front.pid()),
            (ProcessRole::Vault, self.vault.pid()),
        ];
        let own = own
            .into_iter()
            .filter_map(|(role, pid)| Some(Running { role, pid: pid?, credential: None }));
        let executors = self.executors.borrow();
        let processes = own.chain(executors.values().map(Executor::running)).collect();
        let (hardened, desktop) = (self.hardened, self.desktop.is_present());
        let unwritable = self.unwritable.borrow().clone();
        front.send(&ToFront::Facts(Facts { hardened, desktop, unwritable, processes }));
    }

    /// For `status` and `doctor`, which cannot look into a hardened home.
    pub async fn look_at_storage(&self) {
        let home = self.home.clone();
        let look = tokio::task::spawn_blocking(move || home.check_storage());
        // A disk that stalls must not hold up a lock.
        let Ok(Ok(found)) = tokio::time::timeout(Duration::from_secs(1), look).await else {
            return;
        };
        let unwritable = found.err().map(|why| why.to_string());
        if self.unwritable.replace(unwritable.clone()) != unwritable {
            self.announce();
        }
    }
}

impl<To: Message> Slot<To> {
    pub fn control(&self) -> Option<Writer<To>> {
        self.0.borrow().as_ref().map(|child| child.control.clone())
    }

    fn pid(&self) -> Option<u32> {
        self.0.borrow().as_ref().map(|child| child.pid)
    }
}
