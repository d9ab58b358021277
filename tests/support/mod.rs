//! Real server processes, and a client for them. A target includes this file by `#[path]`.
#![allow(dead_code, reason = "each target uses its own part")]

pub mod client;
pub mod dataset;
pub mod migration;
pub mod ports;
pub mod proxy;
pub mod server;

/// Whether the tests of limits that take gigabytes or many seconds are to run.
pub fn wants_large() -> bool {
    std::env::var_os("RUVIO_LARGE_LIMITS").is_some()
}
