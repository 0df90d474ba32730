//! What crosses a boundary between Postern's processes: the messages of each direction, their
//! framing, and the checks that both sides of a boundary make with the same function.

pub mod address;
pub mod approval;
pub mod caller;
pub mod cause;
pub mod clock;
pub mod coding;
pub mod executor;
pub mod ids;
pub mod keys;
pub mod messages;
pub mod outcome;
pub mod pktline;
pub mod refusal;
pub mod request;
pub mod rules;
pub mod scrub;
pub mod secret;
pub mod settings;
pub mod slots;
pub mod text;
pub mod wire;

/// What stands in a result where a server echoed a secret.
pub const MARKER: &str = "[postern:redacted]";

/// The release, for people. What programs must agree on is [`wire::Hello`].
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Panics abort, so a lock is never found poisoned.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
