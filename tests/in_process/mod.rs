//! Tests that drive a real shard on a simulated disk and clock. They need the crate's private
//! modules, so `src/lib.rs` includes them. The fuzzers use their tools too.

#[cfg(test)]
mod allocations;
#[cfg(test)]
mod changes;
#[cfg(test)]
mod commands;
mod conversation;
#[cfg(test)]
mod crash;
pub mod fuzz;
#[cfg(test)]
mod limits;
#[cfg(test)]
mod moves;
#[cfg(test)]
mod replication;
pub mod rig;
mod sim_disk;
#[cfg(test)]
mod storage;
#[cfg(test)]
mod tools;
