//! Ruvio: a Redis-protocol key-value server whose write-ahead log is the source of truth.
//!
//! Each module imports only those declared before it. `docs/ARCHITECTURE.md` is the map.
#![allow(dead_code, unused_imports)]

mod clock;

mod config;

mod routing;

mod resp;

mod record;

mod store;

mod commands;

mod shard;

#[cfg(test)]
#[path = "../tests/in_process/mod.rs"]
mod tests;
