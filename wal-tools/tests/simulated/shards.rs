//! The tools work on a directory with several shards, between which slots migrate.

use super::interrupted::interrupt_every;
use super::*;
use ruvio::testing::conversation::words;
use ruvio::testing::migration::{RANGE, Shards};

fn several(count: usize) -> Config {
    Config {
        cdc_retain_bytes: 1 << 30,
        ..ruvio::testing::migration::settings(Durability::Always, count)
    }
}

/// Writes to keys that migrate and to keys that stay, unless their slots are paused.
fn write_all(shards: &mut Shards) {
    for tag in ["b", "c", "a"] {
        shards.clock.advance_ms(1);
        let command = format!("RPUSH {{{tag}}} {}", shards.clock.now_ms());
        shards.try_call(words(&command).borrow());
    }
}

fn beside(shards: &Shards) -> Fixture {
    Fixture::new(shards.disk.clone(), &shards.clock)
}

fn served(fixture: &Fixture, dir: &str, count: usize) -> ruvio::log::Result<Shards> {
    let config = Config {
        data_dir: dir.into(),
        ..several(count)
    };
    Shards::open(&config, fixture.disk.after_kill(), &fixture.clock)
}

/// Returns a server on the restored directory, after checking that it has the digests that the
/// restore reported.
fn restored(fixture: &Fixture, source: &str, target: RecoveryTarget) -> Result<Shards> {
    let copy = fixture.copy();
    let report = copy
        .tools
        .restore(source.as_ref(), RESTORED.as_ref(), target)?;
    copy.assert_healthy(RESTORED);
    let shards = served(&copy, RESTORED, 2)?;
    let reported = Vec::from_iter(report.shards.into_iter().map(|shard| shard.digest));
    assert_eq!(shards.digests(), reported);
    Ok(shards)
}

#[test]
fn a_backup_at_any_step_of_a_migration_restores_every_key_once() {
    let mut shards = Shards::new(several(2));
    let fixture = beside(&shards);
    for to in [1, 0] {
        shards.start_migration(RANGE, to);
        shards.run_until(|shards| {
            write_all(shards);
            fixture.back_up().unwrap();
            let after = restored(&fixture, BACKUP, RecoveryTarget::Latest).unwrap();
            assert_eq!(after.digest(), shards.digest());
            shards.migration_has_ended()
        });
    }
    fixture.assert_healthy(BACKUP);
}

#[test]
fn any_moment_of_a_migration_can_be_restored() {
    let mut shards = Shards::new(several(2));
    let mut moments = Vec::new();
    for to in [1, 0] {
        shards.start_migration(RANGE, to);
        shards.run_until(|shards| {
            write_all(shards);
            moments.push((Time(shards.clock.now_micros()), shards.digest()));
            shards.migration_has_ended()
        });
    }
    write_all(&mut shards);
    let fixture = beside(&shards);
    fixture.back_up().unwrap();
    for (time, digest) in moments {
        let mut after = restored(&fixture, BACKUP, RecoveryTarget::Until(time)).unwrap();
        assert_eq!(after.digest(), digest);
        after.move_slots(RANGE, 1 - after.owner("{b}"));
        assert_eq!(after.digest(), digest);
    }
}

#[test]
fn a_restore_to_any_record_of_a_migration_has_the_moved_keys() {
    let mut shards = Shards::new(several(2));
    write_all(&mut shards);
    shards.clock.advance_ms(1);
    let digest = shards.digest();
    let firsts = Vec::from_iter(
        shards
            .rigs
            .iter()
            .map(|rig| rig.shard.log().last_sequence() + 1),
    );
    for to in [1, 0] {
        shards.move_slots(RANGE, to);
        // With the clock set back, only the order of the records can tell the shards where to stop.
        shards.clock.advance_ms(-1000);
    }
    let fixture = beside(&shards);
    for (shard, rig) in shards.rigs.iter().enumerate() {
        for sequence in firsts[shard]..=rig.shard.log().last_sequence() {
            let cursor = format!("{shard}:{sequence}").parse().unwrap();
            for target in [RecoveryTarget::To(cursor), RecoveryTarget::Before(cursor)] {
                let after = restored(&fixture, DATA, target).unwrap();
                assert_eq!(after.digest(), digest, "{cursor}");
            }
        }
    }
}

#[test]
fn a_migration_restores_every_key_once_whenever_the_clock_jumps_in_it() {
    for (jump_ms, period) in [(YEAR_MS, 1), (-YEAR_MS, 2), (-700, 3)] {
        let mut shards = Shards::new(several(2));
        write_all(&mut shards);
        shards.clock.advance_ms(1000);
        let digest = shards.digest();
        let mut moments = Vec::new();
        let mut sign = 1;
        let firsts = Vec::from_iter(
            shards
                .rigs
                .iter()
                .map(|rig| rig.shard.log().last_sequence() + 1),
        );
        for to in [1, 0] {
            shards.start_migration(RANGE, to);
            shards.run_until(|shards| {
                moments.push(Time(shards.clock.now_micros()));
                shards.clock.advance_ms(1);
                if moments.len() % period == 0 {
                    shards.clock.jump_ms(sign * jump_ms);
                    sign = -sign;
                }
                shards.migration_has_ended()
            });
        }
        shards.clock.jump_ms(2 * YEAR_MS);
        let fixture = beside(&shards);
        let mut targets = Vec::from_iter(moments.into_iter().map(RecoveryTarget::Until));
        targets.retain(
            |target| matches!(target, RecoveryTarget::Until(time) if time.0 / 1000 > TestClock::START_MS),
        );
        for (shard, rig) in shards.rigs.iter().enumerate() {
            for sequence in firsts[shard]..=rig.shard.log().last_sequence() {
                let cursor = format!("{shard}:{sequence}").parse().unwrap();
                targets.extend([RecoveryTarget::To(cursor), RecoveryTarget::Before(cursor)]);
            }
        }
        for target in targets {
            match restored(&fixture, DATA, target) {
                Ok(after) => assert_eq!(after.digest(), digest, "{jump_ms} {target:?}"),
                refused => {
                    assert!(
                        matches!(target, RecoveryTarget::Until(_)) && jump_ms == -700,
                        "{target:?}"
                    );
                    assert_refused(refused, "more than one moment");
                }
            }
        }
    }
}

#[test]
fn a_cursor_stops_the_other_shard_in_the_same_pass_of_the_clock() {
    // With each jump the clock goes wrong or is put right. Only some shards write in between.
    let both: &[&str] = &["a", "b"];
    for rounds in [
        [(0, both), (0, both), (-2500, both), (0, both), (0, both)],
        [
            (0, both),
            (YEAR_MS, both),
            (0, both),
            (-YEAR_MS, both),
            (0, both),
        ],
        [
            (0, both),
            (YEAR_MS, &["a"]),
            (-YEAR_MS, both),
            (0, both),
            (0, both),
        ],
        [
            (0, both),
            (0, both),
            (-YEAR_MS, &["b"]),
            (YEAR_MS, both),
            (0, both),
        ],
    ] {
        let mut shards = Shards::new(several(2));
        let mut history = Vec::new();
        assert_ne!(shards.owner("{a}"), shards.owner("{b}"));
        for (round, (jump_ms, tags)) in rounds.into_iter().enumerate() {
            shards.clock.advance_ms(1000);
            shards.clock.jump_ms(jump_ms);
            for tag in tags {
                shards.clock.advance_ms(1);
                shards.ask(&format!("RPUSH {{{tag}}} {round}"));
            }
            let shard = shards.owner(&format!("{{{}}}", tags[tags.len() - 1]));
            let sequence = shards.rigs[shard].shard.log().last_sequence();
            history.push((format!("{shard}:{sequence}"), shards.digest()));
        }
        for (cursor, digest) in history {
            let after = restored(
                &beside(&shards),
                DATA,
                RecoveryTarget::To(cursor.parse().unwrap()),
            );
            assert_eq!(after.unwrap().digest(), digest, "{rounds:?} {cursor}");
        }
    }
}

fn after_a_migration() -> Shards {
    let mut shards = Shards::new(several(2));
    for number in 0..30 {
        shards.ask(&format!("SET key:{number} {number} PX 100000"));
    }
    write_all(&mut shards);
    shards.move_slots(RANGE, 1);
    write_all(&mut shards);
    shards
}

#[test]
fn a_repair_that_cuts_only_the_targets_record_of_a_migration_keeps_its_keys() {
    let mut shards = Shards::new(several(2));
    write_all(&mut shards);
    shards.move_slots(RANGE, 1);
    for rig in &mut shards.rigs {
        drop(rig.stop());
    }
    let fixture = beside(&shards).copy();
    let files = fixture.disk.files();
    let paths = fixture.paths("/srv/data/shard-1", ".wal");
    // The op's type and kind, `Acquire`, and the first slot.
    let acquire = [0, 2, 2, 251, 0xb8, 0x0b];
    let offset = memchr::memmem::find(&files[&paths[0]], &acquire).unwrap();
    fixture.disk.edit(&paths[0], |bytes| bytes[offset] ^= 1);
    assert!(fixture.repair(None, true).unwrap());
    let mut after = served(&fixture, DATA, 2).unwrap();
    assert_eq!(after.digests(), shards.digests());
    after.check_replay();
}

#[test]
fn compacting_distributes_the_keys_to_any_number_of_shards() {
    let mut shards = after_a_migration();
    let token: u64 = shards.ask("LEASE {b}lock 1000").parse().unwrap();
    // The server stops in the middle of another migration.
    shards.start_migration(RANGE, 0);
    shards.run_until(|shards| shards.rigs[0].shard.keyspace().hidden_key_counts().keys > 0);
    for rig in &mut shards.rigs {
        rig.settle();
    }
    let fixture = beside(&shards).copy();
    fixture.clock.advance_ms(-10_000);
    for count in [5, 1, 3, 2] {
        fixture
            .tools
            .compact_and_reshard(DATA.as_ref(), Some(count))
            .unwrap();
        fixture.assert_healthy(DATA);
        let mut after = served(&fixture, DATA, count).unwrap();
        assert_eq!(after.digest(), shards.digest());
        for number in 0..30 {
            assert_eq!(after.ask(&format!("EXISTS key:{number}")), "1");
        }
        assert!(after.ask("LEASE other 1").parse::<u64>().unwrap() > token);
        assert_eq!(after.owner("{b}"), 3300 * count / 16384);
        assert_eq!(
            fixture.paths(&format!("{DATA}/shard-{count}"), ""),
            [""; 0].map(PathBuf::from)
        );
    }
}

#[test]
fn an_interrupted_reshard_leaves_the_old_shards_or_the_new() {
    let shards = after_a_migration();
    for count in [1, 3] {
        let reshard = |fixture: &Fixture| {
            fixture
                .tools
                .compact_and_reshard(DATA.as_ref(), Some(count))
                .map(drop)
        };
        interrupt_every(11, &beside(&shards), reshard, |fixture, is_done| {
            let after = served(fixture, DATA, count).or_else(|error| {
                assert!(!is_done, "{error}");
                served(fixture, DATA, 2)
            });
            assert_eq!(after.unwrap().digest(), shards.digest());
        });
    }
}

#[test]
fn several_shards_cannot_take_other_databases() {
    let mut rig = without_retention();
    rig.ask("SET a 1");
    rig.ask("MOVE a 3");
    let digest = rig.digest();
    let fixture = Fixture::after_stop(rig);
    assert_refused(
        fixture.tools.compact_and_reshard(DATA.as_ref(), Some(2)),
        "database 3",
    );
    assert_eq!(fixture.served(DATA).unwrap(), digest);
    fixture.assert_healthy(DATA);
}

#[test]
fn a_replay_stops_at_a_migration_and_an_export_has_each_key_once() {
    let fixture = beside(&after_a_migration());
    let dump = |with_base| {
        let options = DumpOptions {
            with_base,
            for_replay: true,
            ..DumpOptions::default()
        };
        dump_cursors(&fixture.tools, DATA, &options).map(|cursors| cursors.len())
    };
    assert_refused(dump(false), "stopped at the migration");
    assert_eq!(dump(true).unwrap(), 33);
}

/// Begins a flush that only shard 0 has logged so far.
fn flush_first_shard(shards: &mut Shards) {
    shards.clock.advance_ms(1);
    let rig = &mut shards.rigs[0];
    let mut session = rig.connect();
    session.client.is_forwarded = true;
    rig.call(&mut session, words("FLUSHALL").borrow());
}

#[test]
fn a_restore_before_any_record_of_a_flush_has_everything_from_before_it() {
    for clock_step_ms in [1, -1000] {
        let mut shards = Shards::new(several(2));
        shards.ask_all("FLUSHALL");
        write_all(&mut shards);
        let first_shard = shards.digests()[0].clone();
        flush_first_shard(&mut shards);
        // Shard 1 takes one more write before it learns of the flush.
        shards.clock.advance_ms(1);
        let mut session = shards.rigs[1].connect();
        shards.rigs[1].execute(&mut session, words("SET {a}late 1").borrow());
        let before = [first_shard, shards.digests()[1].clone()];
        shards.clock.advance_ms(clock_step_ms);
        shards.settle();
        let flushed = shards.digests();
        let last = |shard: usize| shards.rigs[shard].shard.log().last_sequence();
        let cursors = [0, 1].map(|shard| format!("{shard}:{}", last(shard)).parse().unwrap());
        write_all(&mut shards);
        shards.ask_all("SAVE");
        let fixture = beside(&shards);
        fixture.back_up().unwrap();
        for cursor in cursors {
            let after = restored(&fixture, BACKUP, RecoveryTarget::Before(cursor)).unwrap();
            assert_eq!(after.digests(), before);
            let after = restored(&fixture, BACKUP, RecoveryTarget::To(cursor)).unwrap();
            assert_eq!(after.digests(), flushed);
        }
    }
}

#[test]
fn a_restore_to_a_time_within_a_flush_leaves_the_flush_out() {
    let mut shards = Shards::new(several(2));
    write_all(&mut shards);
    let digest = shards.digest();
    flush_first_shard(&mut shards);
    let within = Time(shards.clock.now_micros());
    shards.clock.advance_ms(1);
    shards.settle();
    write_all(&mut shards);
    let fixture = beside(&shards);
    fixture.back_up().unwrap();
    let after = restored(&fixture, BACKUP, RecoveryTarget::Until(within)).unwrap();
    assert_eq!(after.digest(), digest);
}

#[test]
fn the_tools_count_an_interrupted_flush_as_complete() {
    let mut shards = Shards::new(several(2));
    let empty = shards.digests();
    write_all(&mut shards);
    flush_first_shard(&mut shards);
    let fixture = beside(&shards).copy();
    let tools = &fixture.tools;
    let latest = RecoveryTarget::Latest;
    let digests = tools.digest(DATA.as_ref(), latest).unwrap();
    let report = tools.restore(DATA.as_ref(), RESTORED.as_ref(), latest);
    for digests in [digests, report.unwrap().shards] {
        assert_eq!(Vec::from_iter(digests.into_iter().map(|d| d.digest)), empty);
    }
    assert_eq!(served(&fixture, RESTORED, 2).unwrap().ask("LLEN {a}"), "0");
    tools.compact_and_reshard(DATA.as_ref(), Some(3)).unwrap();
    assert_eq!(served(&fixture, DATA, 3).unwrap().ask("LLEN {a}"), "0");
}

#[test]
fn a_dump_merges_the_shards_by_time_but_keeps_the_order_of_migrations_and_flushes() {
    let mut shards = Shards::new(several(2));
    let mut expected = Vec::new();
    let mut write = |shards: &mut Shards, key: &str, clock_step_ms| {
        shards.clock.advance_ms(clock_step_ms);
        shards.ask(&format!("INCR {key}"));
        let shard = shards.owner(key);
        expected.push((shard, shards.rigs[shard].shard.log().last_sequence()));
    };
    for key in ["{a}", "{b}", "{a}", "{a}", "{b}"] {
        write(&mut shards, key, 1);
    }
    // From here on each step is timed before the one that it follows.
    shards.clock.advance_ms(-1000);
    shards.move_slots(RANGE, 1);
    write(&mut shards, "{b}", -1000);
    write(&mut shards, "{b}", 10_000);
    shards.clock.advance_ms(-20_000);
    shards.ask_all("FLUSHALL");
    write(&mut shards, "{c}", -1000);

    let fixture = beside(&shards);
    let cursors = dump_cursors(&fixture.tools, DATA, &DumpOptions::default()).unwrap();
    let mut shown = Vec::from_iter(cursors.iter().map(|cursor| (cursor.shard, cursor.sequence)));
    shown.retain(|record| expected.contains(record));
    assert_eq!(shown, expected);
}
