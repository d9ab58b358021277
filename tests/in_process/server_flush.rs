//! A flush of several shards is all or nothing, whenever the server stops and whichever disk fails.

use super::conversation::words;
use super::migration::{RANGE, STEPS, Shards, Step, settings};
use crate::config::Durability;
use crate::record::{Op, OpBuffer, ServerFlushEdit};
use crate::shard::{Outcome, Session};

/// With three shards, each of these keys is on another one, in this order.
const KEYS: [&str; 3] = ["{b}", "{c}", "{a}"];

fn filled(durability: Durability) -> Shards {
    let mut shards = Shards::new(settings(durability, 3));
    for key in KEYS {
        assert_eq!(shards.ask(&format!("SET {key} old")), "OK");
    }
    if durability != Durability::Memory {
        shards.ask_all("SAVE");
    }
    shards
}

fn values(shards: &mut Shards) -> [String; 3] {
    KEYS.map(|key| shards.ask(&format!("GET {key}")).replace('"', ""))
}

fn try_on(shards: &mut Shards, shard: usize, command: &str) -> (Outcome, Session) {
    let rig = &mut shards.rigs[shard];
    let mut session = rig.connect();
    session.client.is_forwarded = true;
    let outcome = rig.execute(&mut session, words(command).borrow());
    (outcome, session)
}

/// Runs the flush on shard 0 alone, as for a client that then goes away.
fn begin_flush(shards: &mut Shards) {
    assert_eq!(try_on(shards, 0, "FLUSHALL").0, Outcome::Done);
}

fn finish_flush(shards: &mut Shards) {
    shards.run_until(|shards| !shards.rigs[0].shard.server().is_flushing());
}

#[test]
fn a_kill_or_a_power_cut_at_any_step_leaves_all_keys_or_none() {
    for durability in [Durability::Always, Durability::Everysec] {
        let mut outcomes = std::collections::BTreeSet::new();
        for seed in 0..10 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut shards = filled(durability);
            begin_flush(&mut shards);
            let mut has_changed = true;
            loop {
                let is_complete = !shards.rigs[0].shard.server().is_flushing();
                let disks = has_changed.then(|| {
                    [
                        shards.disk.after_kill(),
                        shards.disk.after_power_cut(&mut rng),
                    ]
                });
                for disk in disks.into_iter().flatten() {
                    let found = values(&mut shards.start_on(disk).unwrap());
                    assert!(found.iter().all(|value| *value == found[0]), "{found:?}");
                    assert!(!is_complete || found[0] == "nil");
                    outcomes.insert(found[0].clone());
                }
                if is_complete {
                    break;
                }
                let calls = shards.disk.state().calls;
                shards.step(rng.usize(..3), STEPS[rng.usize(..STEPS.len())]);
                has_changed = shards.disk.state().calls != calls;
            }
        }
        assert_eq!(Vec::from_iter(outcomes), ["nil", "old"]);
    }
}

#[test]
fn a_completed_flush_is_not_repeated_by_a_later_start() {
    let mut shards = filled(Durability::Always);
    begin_flush(&mut shards);
    shards.rigs[0].settle();
    // The flush must be known from a snapshot too.
    shards.rigs[0].shard.request_snapshot().unwrap();
    shards.rigs[0].settle();
    let mut shards = shards.kill_and_restart();
    assert_eq!(try_on(&mut shards, 2, "GET {a}").0, Outcome::Stalled);
    assert_eq!(values(&mut shards), ["nil"; 3]);
    for key in KEYS {
        shards.ask(&format!("SET {key} new"));
    }
    shards.rigs[1].shard.request_snapshot().unwrap();
    shards.settle();
    assert_eq!(values(&mut shards.kill_and_restart()), ["new"; 3]);
    shards.check_replay();
}

#[test]
fn a_flushed_shard_serves_no_data_until_all_shards_have_synced() {
    let mut shards = filled(Durability::Everysec);
    begin_flush(&mut shards);
    shards.rigs[0].settle();
    shards.rigs[1].settle();
    shards.step(2, Step::Iteration);
    assert_eq!(shards.rigs[2].shard.keyspace().flush_id(), 1);
    for (shard, key) in KEYS.iter().enumerate() {
        for command in [&format!("SET {key} new"), &format!("GET {key}"), "DBSIZE"] {
            assert_eq!(try_on(&mut shards, shard, command).0, Outcome::Stalled);
        }
        assert_eq!(try_on(&mut shards, shard, "PING").0, Outcome::Done);
    }
    shards.rigs[2].settle();
    assert_eq!(try_on(&mut shards, 0, "SET {b} new").0, Outcome::Done);
}

#[test]
fn the_other_shards_follow_without_the_client_and_abort_its_watches() {
    let mut shards = filled(Durability::Memory);
    let mut watcher = shards.rigs[2].connect();
    for command in ["WATCH {a}", "MULTI", "SET {a} new"] {
        shards.rigs[2].call(&mut watcher, words(command).borrow());
    }
    begin_flush(&mut shards);
    finish_flush(&mut shards);
    let reply = shards.rigs[2].call(&mut watcher, words("EXEC").borrow());
    assert_eq!(reply, b"*-1\r\n");
    assert_eq!(values(&mut shards), ["nil"; 3]);
}

#[test]
fn a_flush_that_shard_0_refuses_empties_no_shard() {
    let mut shards = filled(Durability::Always);
    shards.rigs[0].refuse_writes(true);
    for shard in 0..3 {
        let (_, session) = try_on(&mut shards, shard, "FLUSHALL");
        assert_eq!(session.reply.bytes().starts_with(b"-MISCONF"), shard == 0);
    }
    assert_eq!(values(&mut shards), ["old"; 3]);
}

#[test]
fn a_shard_without_room_holds_up_writes_and_follows_once_it_has_room() {
    let mut shards = filled(Durability::Always);
    shards.rigs[2].refuse_writes(true);
    begin_flush(&mut shards);
    shards.settle();
    assert_eq!(shards.ask("GET {b}"), "nil");
    for command in ["SET {b} new", "GET {a}"] {
        let reply = shards.ask(command);
        assert!(reply.contains("shard 2 cannot write its log"), "{reply}");
    }
    shards.rigs[2].refuse_writes(false);
    finish_flush(&mut shards);
    assert_eq!(values(&mut shards), ["nil"; 3]);
}

/// Shard 0's record may be on disk although its sync has failed, so a write that another shard took
/// afterwards would be flushed by the next start.
#[test]
fn no_write_is_acknowledged_after_the_first_record_has_failed_to_sync() {
    let mut shards = filled(Durability::Always);
    begin_flush(&mut shards);
    shards.disk.state().faults.fail_sync_of = Some(".wal");
    shards.rigs[0].settle();
    shards.settle();
    assert!(shards.ask("SET {a} new").starts_with("-MISCONF"));
    assert_eq!(values(&mut shards.kill_and_restart()), ["nil"; 3]);
}

#[test]
fn no_flush_begins_while_a_log_has_failed() {
    let mut shards = filled(Durability::Always);
    shards.disk.state().faults.fail_sync_of = Some(".wal");
    try_on(&mut shards, 2, "SET {a}2 lost");
    shards.settle();
    let (_, session) = try_on(&mut shards, 0, "FLUSHALL");
    assert!(session.reply.bytes().ends_with(b"Nothing was flushed\r\n"));
    assert_eq!(values(&mut shards.kill_and_restart()), ["old"; 3]);
}

#[test]
fn a_flush_at_any_step_of_a_migration_leaves_no_key() {
    for steps in 0.. {
        let mut shards = filled(Durability::Always);
        shards.start_migration(RANGE, 2);
        let mut remaining = 0..steps * STEPS.len();
        shards.run_until(|_| remaining.next().is_none());
        let was_over = shards.migration_has_ended();
        let server = shards.rigs[0].shard.server().clone();
        shards.run_until(|_| server.try_lock_all_shards().is_some());
        begin_flush(&mut shards);
        assert_eq!(shards.finish_migration(), None);
        assert_eq!(values(&mut shards), ["nil"; 3], "after {steps} steps");
        if was_over {
            break;
        }
    }
}

#[test]
fn the_op_of_a_flush_id_keeps_its_bytes() {
    let mut ops = OpBuffer::default();
    ops.push(&Op::of_shard(b"", ServerFlushEdit::SetId(7)));
    assert_eq!(ops.bytes(), [6, 0, 0, 0, 15, 0, 7]);
}
