//! These tests cover migrations that are refused, start again or fail.

use super::*;
use crate::config::Eviction;
use crate::resp::OwnedRequest;

/// Starts shards that hold 40 keys for each of the tags `{a}`, `{b}` and `{c}`.
fn filled(config: Config) -> Shards {
    let mut shards = Shards::new(config);
    let mut rng = fastrand::Rng::with_seed(0);
    for number in 0..40 {
        for tag in ["a", "b", "c"] {
            // A checkpoint must not be able to make room by compressing the values.
            let value = String::from_iter(std::iter::repeat_with(|| rng.alphanumeric()).take(200));
            let command = format!("SET {{{tag}}}{number} {value}");
            assert_eq!(shards.ask(&command), "OK");
        }
    }
    shards
}

#[test]
fn an_invalid_migration_is_refused_with_its_reason_and_changes_nothing() {
    let mut shards = filled(settings(Durability::Always, 2));
    let files = shards.disk.files();
    for (arguments, reason) in [
        ("5-4 1", "invalid slot range '5-4'"),
        ("0-16384 1", "invalid slot range"),
        ("7 1", "invalid slot range"),
        ("8000-9000 1", "those of shard 0 end at 8191"),
        ("0-9 2", "there is no shard '2'"),
        ("0-9 -1", "there is no shard '-1'"),
        ("0-9 0", "already on that shard"),
        ("0-9", "takes STATUS, or"),
        ("0-9 1 1", "takes STATUS, or"),
    ] {
        let reply = shards.ask(&format!("RUVIO MOVESLOTS {arguments}"));
        assert!(
            reply.starts_with("-ERR") && reply.contains(reason),
            "{reply}"
        );
    }
    let script = r#"EVAL "return redis.call('RUVIO', 'MOVESLOTS', '0-9', 1)" 0"#;
    assert!(shards.ask(script).contains("not allowed from script"));
    let rig = &mut shards.rigs[0];
    let mut session = rig.connect();
    let replies = ["MULTI", "RUVIO MOVESLOTS 0-9 1", "EXEC"]
        .map(|command| render(&rig.call(&mut session, words(command).borrow())));
    assert!(replies[2].contains("inside a transaction"), "{replies:?}");
    assert_eq!(shards.ask("RUVIO MOVESLOTS STATUS"), r#"["state", "none"]"#);
    assert!(shards.disk.files() == files);

    shards.start_migration(RANGE, 1);
    assert_eq!(
        shards.ask("RUVIO MOVESLOTS 0-9 1"),
        "-ERR a migration of slots 3000-3999 is running"
    );
    assert_eq!(shards.finish_migration(), None);
    let status = shards.rigs[1]
        .ask("RUVIO MOVESLOTS STATUS")
        .replace('"', "");
    let start = "[state, done, first, 3000, last, 3999, from, 0, to, 1, keys, 40, rounds, ";
    assert!(
        status.starts_with(start) && status.contains("freeze_ms"),
        "{status}"
    );
}

#[test]
fn a_flush_at_any_step_leaves_only_what_came_after_it() {
    for durability in [Durability::Everysec, Durability::Memory] {
        for steps in 0.. {
            let mut shards = filled(settings(durability, 2));
            shards.start_migration(RANGE, 1);
            let mut countdown = (0..steps).rev();
            shards.run_until(|_| countdown.next().is_none());
            let was_over = shards.migration_has_ended();
            shards.ask_all("FLUSHALL");
            assert_eq!(shards.ask("SET {b}new 1"), "OK");
            assert_eq!(shards.finish_migration(), None);
            assert_eq!(shards.key_counts(), ["0", "1"], "after {steps} steps");
            assert_eq!(shards.rigs[1].ask("KEYS *"), r#"["{b}new"]"#);
            if durability != Durability::Memory {
                shards.check_replay();
            }
            if was_over {
                break;
            }
        }
    }
}

#[test]
fn a_migration_that_does_not_fit_the_targets_budget_is_cancelled() {
    let mut shards = Shards::new(Config {
        maxmemory: 2 << 20,
        ..settings(Durability::Everysec, 2)
    });
    for number in 0..60 {
        for tag in ["a", "b"] {
            let command = format!("SETRANGE {{{tag}}}{number} 9999 x");
            assert_eq!(shards.ask(&command), "10000");
        }
    }
    let digests = shards.digests();
    shards.start_migration(RANGE, 1);
    assert_eq!(
        shards.finish_migration().unwrap(),
        "shard 1: the keys do not fit into the memory budget"
    );
    assert_eq!(shards.migration_state(), MigrationState::Cancelled);
    assert_eq!(shards.digests(), digests);
    assert_eq!(shards.rigs[1].shard.keyspace().database(0).len(), 60);
    assert_eq!(shards.ask("APPEND {b}0 y"), "10001");
    shards.check_replay();
}

#[test]
fn a_migration_evicts_at_most_half_of_the_target() {
    let mut shards = Shards::new(Config {
        maxmemory: 2 << 20,
        maxmemory_policy: Eviction::AllKeysLru,
        ..settings(Durability::Memory, 2)
    });
    for number in 0..200 {
        shards.ask(&format!("SETRANGE {{a}}{number} 9999 x"));
        shards.ask(&format!("SETRANGE {{b}}{number} 9999 x"));
    }
    shards.start_migration(RANGE, 1);
    assert!(shards.finish_migration().unwrap().contains("memory budget"));
    assert!(shards.key_counts()[1].parse::<u32>().unwrap() > 40);
}

#[test]
fn writers_go_on_while_a_migration_waits_for_a_server_wide_command() {
    let mut shards = filled(settings(Durability::Memory, 2));
    let all_shards_lock = shards.rigs[0].shard.server().try_lock_all_shards();
    shards.start_migration(RANGE, 1);
    // Together these writes are more than the change capture holds.
    let write = OwnedRequest::from_iter(["SET", "{b}", &"x".repeat(1 << 20)]);
    for _ in 0..200 {
        assert_eq!(shards.call(write.borrow()), "OK");
        let mut steps = 0..1000;
        shards.run_until(|_| steps.next().is_none());
    }
    drop(all_shards_lock);
    assert_eq!(shards.finish_migration(), None);
}

#[test]
fn a_full_disk_cancels_a_migration_and_another_can_follow() {
    let mut cancelled = 0;
    for free in (0..).step_by(1000) {
        let mut shards = filled(settings(Durability::Always, 2));
        let digest = shards.digest();
        let used = shards.disk.state().used_bytes();
        shards.disk.state().faults.capacity = Some(used + free);
        shards.start_migration(RANGE, 1);
        let error = shards.finish_migration();
        assert_eq!(shards.digest(), digest);
        assert_eq!(shards.owner("{b}"), usize::from(error.is_none()));
        shards.disk.state().faults.capacity = None;
        assert_eq!(shards.kill_and_restart().digests(), shards.digests());
        if error.is_none() {
            break;
        }
        cancelled += 1;
        shards.clock.advance_ms(60_000);
        shards.settle();
        shards.move_slots(RANGE, 1);
        assert_eq!(shards.digest(), digest);
        shards.check_replay();
    }
    assert!(cancelled > 5);
}

#[test]
fn whichever_disk_call_of_a_migration_fails_no_write_is_lost() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut in_doubt = 0;
    for call in 1.. {
        let mut shards = filled(settings(Durability::Always, 2));
        let failing_call = shards.disk.state().calls + call;
        shards.disk.state().faults.fail_call = Some(failing_call);
        shards.start_migration(RANGE, 1);
        let error = shards.finish_migration().unwrap_or_default();
        if shards.disk.state().calls < failing_call {
            break;
        }
        if error.contains("A restart decides") {
            in_doubt += 1;
            assert!(shards.ask("RUVIO MOVESLOTS 0-9 1").contains("restart"));
        }
        let is_written = shards.ask("SET {b}0 new") == "OK";
        for disk in [
            shards.disk.after_kill(),
            shards.disk.after_power_cut(&mut rng),
        ] {
            let mut after = shards.start_on(disk).unwrap();
            assert_eq!(
                after.ask("GET {b}0") == r#""new""#,
                is_written,
                "{call}: {error}"
            );
            let counts = [["80", "40"], ["40", "80"]][after.owner("{b}")];
            assert_eq!(after.key_counts(), counts, "{call}: {error}");
        }
    }
    assert!(in_doubt > 0);
}

#[test]
fn a_directory_of_another_shard_count_names_the_way_out() {
    let shards = filled(settings(Durability::Always, 2));
    for count in [1, 3] {
        let disk = shards.disk.after_kill();
        let refused = Shards::open(
            &settings(Durability::Always, count),
            disk.clone(),
            &shards.clock,
        );
        let message = refused.err().unwrap().to_string();
        assert!(message.contains("--shards 2"), "{message}");
        assert!(message.contains("wal-tools compact"), "{message}");
        assert!(disk.files() == shards.disk.files());
    }
}
