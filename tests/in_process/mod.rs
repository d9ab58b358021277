//! These tests drive a real shard on a simulated disk and clock. They need the crate's private
//! modules, so `src/lib.rs` includes them. The public modules are the harness, which the `testing`
//! feature also gives to the fuzzers and to the tests of `wal-tools`.

#[cfg(test)]
mod allocations;
pub mod changes;
#[cfg(test)]
mod commands;
pub mod conversation;
#[cfg(test)]
mod crash;
#[cfg(test)]
mod definitions;
pub mod fuzz;
pub mod golden;
#[cfg(test)]
mod group_simulation;
#[cfg(test)]
mod limits;
pub mod migration;
#[cfg(test)]
mod replication;
pub mod rig;
#[cfg(test)]
mod server_flush;
pub mod sim_disk;
pub mod small_volume;
#[cfg(test)]
mod storage;

/// Returns the seeds that `RUVIO_CRASH_SEEDS` asks for, if it is set.
pub fn chosen_seeds() -> Option<std::ops::Range<u64>> {
    seeds_in("RUVIO_CRASH_SEEDS")
}

/// Returns the seeds that an environment variable asks for, if it is set.
fn seeds_in(variable: &str) -> Option<std::ops::Range<u64>> {
    let text = std::env::var(variable).ok()?;
    let (first, end) = text
        .split_once("..")
        .unwrap_or_else(|| panic!("{variable} is like 7..8"));
    Some(first.parse().unwrap()..end.parse().unwrap())
}
