//! The group simulation runs the real servers and the coordinators' real controllers through faults,
//! on one thread, and checks what clients have seen. A seed replays exactly.
//!
//! | Part | Files |
//! |---|---|
//! | Time, tasks and links | `executor`, `network` |
//! | What a seed chooses, and what its run shares | `scenario`, `world` |
//! | A member | `server`, `event_loop`, `connection`, `replication`, `migration_link`, `member` |
//! | A coordinator | `consensus`, which models Raft, `coordinator`, `cluster_tasks` |
//! | What is done to them | `deployment`, `clients`, `operator`, `faults` |
//! | The verdict | `history`, `checks`, `run` |
//!
//! `RUVIO_GROUP_SEEDS=0..100000` chooses other seeds. `RUVIO_GROUP_LOG=info` prints what the processes
//! log, and `debug` adds each request.

mod checks;
mod clients;
mod cluster_tasks;
mod connection;
mod consensus;
mod coordinator;
mod deployment;
mod event_loop;
mod executor;
mod faults;
mod history;
mod member;
mod migration_link;
mod network;
mod operator;
mod replication;
mod run;
mod scenario;
mod server;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;

use self::checks::Broken;
use self::run::{run, with_log};
use self::scenario::{Layout, Safeguard};
use self::world::{Coverage, Event};
use super::seeds_in;

/// A long run stops after this many seeds have failed.
const FAILURES_MAX: usize = 20;

/// Runs the seeds, and unless others were asked for, checks that they reach each of `expected`.
fn check_seeds(test: &str, layout: Layout, usual: Range<u64>, expected: &[Event]) {
    let chosen = seeds_in("RUVIO_GROUP_SEEDS");
    let level = std::env::var("RUVIO_GROUP_LOG").ok();
    let level = level.map(|level| level.parse().expect("RUVIO_GROUP_LOG is info or debug"));
    let mut coverage = Coverage::new();
    let mut failed = Vec::new();
    for seed in chosen.clone().unwrap_or(usual) {
        let verdict = catch_unwind(|| match level {
            Some(level) => with_log(level, || run(seed, layout, None)),
            None => run(seed, layout, None),
        });
        if let Ok(verdict) = &verdict {
            for (event, count) in &verdict.coverage {
                *coverage.entry(*event).or_default() += count;
            }
            for violation in &verdict.violations {
                println!("{:?}: {}", violation.0, violation.1);
            }
        }
        if !verdict.is_ok_and(|verdict| verdict.violations.is_empty()) {
            println!(
                "Seed {seed} has failed. Replay it with: RUVIO_GROUP_SEEDS={seed}..{} \
                 RUVIO_GROUP_LOG=debug cargo test --lib {test}",
                seed + 1
            );
            failed.push(seed);
        }
        if failed.len() == FAILURES_MAX {
            break;
        }
    }
    println!("The seeds have reached {coverage:?}");
    assert!(failed.is_empty(), "the seeds {failed:?} have failed");
    let missed = Vec::from_iter(expected.iter().filter(|it| !coverage.contains_key(it)));
    assert!(
        chosen.is_some() || missed.is_empty(),
        "no seed has reached {missed:?}"
    );
}

#[test]
fn a_group_keeps_its_promises_through_faults() {
    use Event::*;
    let expected = [
        Failover,
        Switchover,
        Rediscovery,
        CatchUp,
        InSyncShrink,
        InSyncGrowth,
        PrimaryAlone,
        LeaseGrant,
        NewIdentity,
        MovedIdentity,
        StaleAssignment,
        StaleProposal,
        Rewind,
        FullResync,
        Checkpoint,
        DamageFound,
        DamageSetAside,
        CrashInJob,
        CleanStop,
        UntoldRollback,
        AcknowledgedWrite,
        RefusedWrite,
        UnknownWrite,
        PrimaryRead,
        ReplicaRead,
        FeedChange,
        LeaseToken,
    ];
    check_seeds(
        "a_group_keeps_its_promises",
        Layout::Group,
        0..170,
        &expected,
    );
}

#[test]
fn a_cluster_keeps_its_promises_while_slots_move() {
    use Event::*;
    let expected = [
        CommittedMove,
        CancelledMove,
        Failover,
        Switchover,
        Rewind,
        FullResync,
        AcknowledgedWrite,
        PrimaryRead,
        ReplicaRead,
        FeedChange,
        LeaseToken,
    ];
    check_seeds(
        "a_cluster_keeps_its_promises",
        Layout::Cluster,
        0..30,
        &expected,
    );
}

#[test]
fn a_seed_replays_exactly() {
    for layout in [Layout::Group, Layout::Cluster] {
        for seed in seeds_in("RUVIO_GROUP_SEEDS").unwrap_or(0..3) {
            assert!(
                run(seed, layout, None) == run(seed, layout, None),
                "seed {seed} of {layout:?}"
            );
        }
    }
}

/// Checks that some seed breaks this promise without the safeguard, and none with it.
fn check_is_caught(removed: Safeguard, promise: Broken) {
    let is_caught = |seed: &u64| {
        let violations = run(*seed, Layout::Group, Some(removed)).violations;
        violations.iter().any(|violation| violation.0 == promise)
    };
    let seed = (0..200).find(is_caught).expect("some seed notices");
    println!("Seed {seed} has noticed");
    assert_eq!(run(seed, Layout::Group, None).violations, []);
}

#[test]
fn without_the_lease_a_stale_read_is_caught() {
    check_is_caught(Safeguard::Lease, Broken::NotLinearizable);
}

#[test]
fn without_the_fence_a_lost_write_is_caught() {
    check_is_caught(Safeguard::Fence, Broken::AcknowledgedWriteIsLost);
}

#[test]
fn without_the_wait_of_reads_a_write_that_is_taken_back_is_caught() {
    check_is_caught(Safeguard::ReadWait, Broken::ShownWriteIsTakenBack);
}
