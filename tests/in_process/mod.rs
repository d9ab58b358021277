//! Tests that drive a real shard on a simulated disk and clock. They need the crate's private
//! modules, so `src/lib.rs` includes them.

mod allocations;
mod changes;
mod commands;
mod conversation;
mod crash;
mod moves;
mod replication;
pub mod rig;
mod sim_disk;
mod storage;
mod tools;
