//! shim. Holds: no secret; one session, on one connection to the front.
//! Hears from: its agent (MCP on stdio, or a command line), the descendants of `postern run`, the front.
//! Parses: JSON-RPC, tool arguments, HTTP/1.1, git's ref commands, and the answers to gh's downloads.
//! If taken over: gives nothing that its agent lacked. It only translates: the rules are the front's.

mod call;
mod envelope;
mod json;
mod mcp;
mod run;
mod session;
mod tools;

pub use call::call;
pub use mcp::mcp;
pub use run::{RunError, run};
pub use tools::{Presets, Tool};

use std::io;

/// Runs `door` as a task: waking the main future instead would cost system calls each time.
fn block_on<T: Send + 'static>(door: impl Future<Output = T> + Send + 'static) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(runtime.spawn(door));
    runtime.shutdown_background();
    Ok(outcome?)
}
