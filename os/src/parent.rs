//! The process that started this one, as against one that adopts it when that has exited.

use crate::pinned::Pinned;
use nix::unistd::{Pid, getpid, getppid, getsid};
use std::sync::OnceLock;
use std::time::Duration;

/// Where the exit cannot be watched, or has been announced before the adoption.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Parent(Option<Pid>);

impl Parent {
    /// As of the first call, so make that early.
    pub fn original() -> Self {
        static ORIGINAL: OnceLock<Parent> = OnceLock::new();
        *ORIGINAL.get_or_init(|| {
            let parent = getppid();
            Self((!has_adopted(parent, getpid())).then_some(parent))
        })
    }

    pub fn is_alive(self) -> bool {
        self.0 == Some(getppid())
    }

    pub async fn exited(self) {
        while self.is_alive() {
            // Had it exited before it was pinned, we would have another parent by now.
            if let Ok(parent) = Pinned::unreaped(getppid().as_raw().cast_unsigned())
                && self.is_alive()
            {
                parent.exited().await;
            }
            if self.is_alive() {
                tokio::time::sleep(LOOK_AGAIN).await;
            }
        }
    }
}

/// Whether `parent` plainly did not start `child`. A child is in its parent's session, unless it has
/// begun one of its own.
pub fn has_adopted(parent: Pid, child: Pid) -> bool {
    match (getsid(Some(parent)), getsid(Some(child))) {
        (Ok(parents), Ok(childs)) => parents != childs && childs != child,
        _ => false,
    }
}
