//! Ruvio: a Redis-protocol key-value server whose write-ahead log is the source of truth.
//!
//! Each module imports only those declared before it. `docs/ARCHITECTURE.md` is the map.

mod clock;

mod routing;

mod glob;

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

mod replication;

mod handover;

#[doc(hidden)]
pub mod tools;

mod server;

mod coordinator;

/// Runs the `ruvio` program, with this process's arguments and environment.
pub fn run() -> std::process::ExitCode {
    match std::env::args_os().nth(1) {
        Some(word) if word == "coordinator" => coordinator::run(),
        _ => server::run(),
    }
}

#[cfg(any(test, feature = "fuzzing"))]
#[cfg_attr(not(test), allow(dead_code))]
#[path = "../tests/in_process/mod.rs"]
mod tests;

#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use tests::fuzz;
