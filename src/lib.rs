//! Ruvio: a Redis-protocol key-value server whose write-ahead log is the source of truth.
//!
//! Each module imports only those declared before it. `docs/ARCHITECTURE.md` is the map.
//!
//! The hidden public modules are those that the `wal-tools` crate uses. They are not a stable API.

#[doc(hidden)]
pub mod clock;

#[doc(hidden)]
pub mod routing;

#[doc(hidden)]
pub mod glob;

#[doc(hidden)]
pub mod config;

mod resp;

#[doc(hidden)]
pub mod record;

#[doc(hidden)]
pub mod log;

#[doc(hidden)]
pub mod store;

#[doc(hidden)]
pub mod snapshot;

mod cluster;

mod pubsub;

mod commands;

mod acl;

mod script;

mod shard;

mod net;

mod process;

mod runtime;

#[doc(hidden)]
pub mod changes;

mod broadcast;

mod migration;

mod replication;

#[doc(hidden)]
pub mod backup;

mod admin;

mod server;

mod coordinator;

/// Runs the `ruvio` program, with this process's arguments and environment.
pub fn run() -> std::process::ExitCode {
    match std::env::args_os().nth(1) {
        Some(word) if word == "coordinator" => coordinator::run(),
        _ => server::run(),
    }
}

#[cfg(any(test, feature = "testing"))]
#[path = "../tests/in_process/mod.rs"]
mod tests;

/// The parts of the test harness that the fuzzers and the tests of `wal-tools` use.
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing {
    pub use crate::replication::rewind;
    pub use crate::shard::Outcome;
    pub use crate::tests::*;
}
