//! Real server processes, and a client for them. A target includes this file by `#[path]`.
#![allow(dead_code, reason = "each target uses its own part")]

pub mod client;
pub mod dataset;
pub mod moves;
pub mod ports;
pub mod proxy;
pub mod server;
