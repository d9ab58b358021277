//! These helpers start real server processes and talk to them. Each test target includes this file
//! with `#[path]`.
#![allow(dead_code, reason = "each target uses its own part")]

pub mod client;
pub mod dataset;
pub mod files;
pub mod migration;
pub mod minio;
pub mod ports;
pub mod proxy;
pub mod s3_proxy;
pub mod server;
pub mod threads;

/// Returns whether to run the tests of limits that take gigabytes or many seconds.
pub fn wants_large() -> bool {
    std::env::var_os("RUVIO_LARGE_LIMITS").is_some()
}
