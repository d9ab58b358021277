//! The crash test runs the simulation with many seeds. `RUVIO_CRASH_SEEDS=500..90000` runs other
//! seeds, or a single one again.

mod model;
mod simulation;

use self::simulation::Simulation;
use super::chosen_seeds;

/// Runs one seed on a thread of its own, because the salts of hash tables count up per thread.
fn run(seed: u64, ignore_syncs_of: Option<&'static str>) -> Result<usize, String> {
    let thread = std::thread::spawn(move || Simulation::run(seed, ignore_syncs_of));
    thread.join().unwrap_or_else(|_| Err("it panicked".into()))
}

#[test]
fn every_crash_keeps_the_promise() {
    let check = |seed| run(seed, None).unwrap_or_else(|failure| panic!("seed {seed}: {failure}"));
    let crash_points: usize = chosen_seeds().unwrap_or(0..150).map(check).sum();
    println!("{crash_points} crash points");
    assert!(
        chosen_seeds().is_some() || crash_points > 3000,
        "only {crash_points} crash points"
    );
}

#[test]
fn a_missing_sync_is_caught_and_its_seed_replays() {
    // These stand for the log, new segments and snapshots, the manifest, and the two directories.
    for ending in [".wal", "0.tmp", "MANIFEST.tmp", "shard-0", "data"] {
        let caught = (0..150).find_map(|seed| Some((seed, run(seed, Some(ending)).err()?)));
        let (seed, failure) =
            caught.unwrap_or_else(|| panic!("nobody missed the syncs of {ending}"));
        assert_ne!(failure, "it panicked");
        assert_eq!(run(seed, Some(ending)), Err(failure));
    }
}
