//! These tests check when checkpoints run, what they keep, and how they hold up writers.

use super::*;
use crate::shard::ReplyState;
use crate::tests::rig::JobKind;

#[test]
fn overwriting_for_ever_keeps_the_disk_bounded() {
    let mut rig = Rig::new(Config {
        wal_segment_bytes: 4096,
        cdc_retain_bytes: 16 << 10,
        ..config(Durability::Everysec)
    });
    for round in 0..3000 {
        assert_eq!(
            rig.ask(&format!("SET key:{} {round:0200}", round % 10)),
            "OK"
        );
        assert!(rig.disk.stored_bytes() < 80 << 10);
        assert!(rig.disk.state().used_bytes() < 120 << 10);
    }
    rig.check_replay();
}

#[test]
fn a_slow_compaction_slows_writers_and_neither_syncs_nor_reads() {
    let mut rig = with_small_segments();
    write_keys(&mut rig, 0..1);
    let mut writer = rig.connect();
    let mut reader = rig.connect();
    let mut accepted = 0;
    for _ in 0..2000 {
        let reply = send(&mut rig, &mut writer, &format!("SET hot {:0500}", 0));
        accepted += usize::from(reply.is_some());
        rig.end_iteration();
        assert_eq!(
            send(&mut rig, &mut reader, "GET key:0").unwrap(),
            r#""value:0""#
        );
        assert_eq!(rig.shard.reply_state(&reader), ReplyState::Released);
        while rig.run(JobKind::Sync) | rig.run(JobKind::Segment) {}
        assert_eq!(rig.shard.reply_state(&writer), ReplyState::Released);
        rig.clock.advance_ms(5);
    }
    assert!((100..300).contains(&accepted), "{accepted}");
    assert_eq!(send(&mut rig, &mut writer, "SET hot 1"), None);

    assert!(rig.run(JobKind::Checkpoint));
    assert_eq!(rig.ask("SET hot 1"), "OK");
    rig.check_replay();
}

#[test]
fn a_snapshot_is_exactly_at_its_record_while_writes_go_on() {
    let mut rig = always();
    write_keys(&mut rig, 0..10);
    let mut session = rig.connect();
    assert_eq!(
        send(&mut rig, &mut session, "BGSAVE").unwrap(),
        "Background saving started"
    );
    rig.end_iteration();
    assert_eq!(
        send(&mut rig, &mut session, "BGSAVE").unwrap(),
        "-ERR Background save already in progress"
    );
    assert!(
        send(&mut rig, &mut session, "INFO persistence")
            .unwrap()
            .contains("rdb_bgsave_in_progress:1")
    );
    for _ in 0..5 {
        send(&mut rig, &mut session, "RPUSH list x");
    }
    rig.clock.advance_ms(7000);
    rig.settle();
    assert_eq!(
        (rig.info("rdb_bgsave_in_progress"), rig.ask("LASTSAVE")),
        ("0".into(), "1800000007".into())
    );
    let mut restarted = rig.kill_and_restart();
    assert_eq!(
        (
            restarted.info("recovered_wal_records"),
            restarted.ask("LLEN list")
        ),
        ("5".into(), "5".into())
    );
}

#[test]
fn the_snapshot_profile_checkpoints_on_its_interval() {
    for (snapshot_interval_ms, snapshots) in [(60_000, 1), (0, 0)] {
        let mut rig = Rig::new(Config {
            snapshot_interval_ms,
            ..config(Durability::Snapshot)
        });
        write_keys(&mut rig, 0..10);
        rig.clock.advance_ms(59_999);
        rig.settle();
        assert_eq!(rig.info("wal_durable_sequence"), "0");
        rig.clock.advance_ms(1);
        rig.settle();
        assert_eq!(rig.disk.paths(".snap").len(), snapshots);
    }
}

#[test]
fn compacting_onto_a_snapshot_keeps_large_and_untouched_values() {
    let mut rig = Rig::new(Config {
        wal_segment_bytes: 4 << 20,
        ..config(Durability::Everysec)
    });
    write_keys(&mut rig, 0..600);
    for batch in 0..30 {
        let words = |form: fn(u32) -> String| {
            (batch * 1000..batch * 1000 + 1000)
                .map(form)
                .collect::<String>()
        };
        rig.ask(&format!("RPUSH list {}", words(|n| format!("item-{n} "))));
        rig.ask(&format!(
            "ZADD zset {}",
            words(|n| format!("{n} member-{n} "))
        ));
    }
    for command in [
        "SAVE",
        "LPOP list",
        "DEL key:1",
        "SAVE",
        "SWAPDB 0 3",
        "SET key:2 other",
        "SAVE",
    ] {
        assert!(!rig.ask(command).starts_with('-'));
        assert_eq!(
            rig.kill_and_restart().digest(),
            rig.digest(),
            "after {command}"
        );
    }
}

#[test]
fn costly_writes_never_leave_more_than_five_seconds_to_replay() {
    const APPLY_MS: u64 = 10;
    for compaction_ms in [100, 2000, 30_000] {
        let mut rig = Rig::new(Config {
            wal_segment_bytes: 1 << 20,
            ..config(Durability::Always)
        });
        rig.clock.set_cost_of_work_ms(APPLY_MS);
        let mut session = rig.connect();
        let mut compaction_left_ms = None;
        for _ in 0..6000 {
            send(&mut rig, &mut session, "INCR counter");
            rig.clock.advance_ms(APPLY_MS as i64);
            rig.end_iteration();
            while rig.run(JobKind::Sync) | rig.run(JobKind::Segment) {}
            if rig.has_checkpoint_job() {
                let left_ms = compaction_left_ms.get_or_insert(compaction_ms);
                *left_ms -= APPLY_MS;
                if compaction_left_ms
                    .take_if(|left_ms| *left_ms == 0)
                    .is_some()
                {
                    rig.run(JobKind::Checkpoint);
                }
            }
            let compacted = rig
                .shard
                .log()
                .data_dir()
                .unwrap()
                .files(0)
                .compacted_through();
            // The write that reaches the bound, and one during a checkpoint's sync, can pass it.
            assert!(
                (rig.shard.log().last_sequence() - compacted) * APPLY_MS <= 5000 + 2 * APPLY_MS
            );
        }
        // Compaction that keeps up does not slow writers at all, and slow compaction does not stop
        // them.
        let written = rig.shard.log().last_sequence();
        assert!(
            written >= if compaction_ms == 100 { 6000 } else { 500 },
            "{written}"
        );
    }
}

#[test]
fn time_spent_on_undone_writes_holds_no_writer() {
    let mut rig = always();
    rig.clock.set_cost_of_work_ms(1000);
    for _ in 0..10 {
        let failing = r#"EVAL "redis.call('SET', KEYS[1], 1) error('no')" 1 a"#;
        assert!(rig.ask(failing).starts_with("-ERR"));
    }
    assert_eq!(rig.ask("SET a 1"), "OK");
}

#[test]
fn a_transaction_that_alone_passes_the_bound_on_replay_is_logged_and_compacted() {
    let mut rig = always();
    write_keys(&mut rig, 0..1);
    rig.clock.set_cost_of_work_ms(2000);
    let mut session = rig.connect();
    for command in ["MULTI", "INCR a", "INCR a", "INCR a", "INCR a"] {
        send(&mut rig, &mut session, command);
    }
    assert_eq!(
        send(&mut rig, &mut session, "EXEC").unwrap(),
        "[1, 2, 3, 4]"
    );
    assert_eq!(send(&mut rig, &mut session, "INCR a"), None);
    rig.settle();
    assert_eq!(rig.kill_and_restart().info("recovered_wal_records"), "0");
    assert_eq!(rig.ask("INCR a"), "5");
}
