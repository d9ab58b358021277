//! Ruvio: a Redis-protocol key-value server whose write-ahead log is the source of truth.
//!
//! Each module imports only those declared before it. `docs/ARCHITECTURE.md` is the map.

mod clock;

mod routing;

mod config;

mod resp;

mod record;

mod log;

mod store;

mod snapshot;

mod commands;

mod script;

mod shard;

mod changes;

mod handover;

#[doc(hidden)]
pub mod tools;

mod server;

pub use server::run;

#[cfg(test)]
#[path = "../tests/in_process/mod.rs"]
mod tests;
