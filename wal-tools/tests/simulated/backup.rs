//! Every backup restores to what the server had, across gaps, damage, restores and pruning.

use std::collections::BTreeMap;
use std::time::Duration;

use super::*;

/// Runs writes, compactions, crashes and backups in a random order.
fn run_seed(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut rig = Rig::new(Config {
        durability: [Durability::Always, Durability::Everysec][rng.usize(..2)],
        ..settings([0, 6000, 1 << 30][rng.usize(..3)])
    });
    let keep_ms = rng.bool().then(|| rng.u64(50..400));
    let mut history = BTreeMap::from([(0, (rig.digest(), now(&rig)))]);
    let last = |rig: &mut Rig| rig.info("wal_last_sequence").parse::<u64>().unwrap();
    for _ in 0..60 {
        match rng.u32(..10) {
            0..5 => {
                for number in 0..rng.u32(1..40) {
                    write(&mut rig, number..number + 1);
                    history.insert(last(&mut rig), (rig.digest(), now(&rig)));
                }
            }
            5 => save(&mut rig),
            6 => rig = rig.kill_and_restart(),
            7 => {
                rig = rig.start_on(rig.disk.after_power_cut(&mut rng)).unwrap();
                history.split_off(&(last(&mut rig) + 1));
            }
            _ => {
                let fixture = Fixture::beside(&rig);
                let report = fixture.back_up_from(DATA, keep_ms).unwrap();
                assert_eq!(report.shards[0].cursor.sequence, last(&mut rig));
                fixture.assert_healthy(BACKUP);
                assert_eq!(
                    fixture.restored(BACKUP, RecoveryTarget::Latest).unwrap(),
                    rig.digest()
                );
                let range = report.restorable[rng.usize(..report.restorable.len())];
                let sequence = rng.u64(range.from.cursor.sequence..=range.to.cursor.sequence);
                let (digest, time) = &history[&sequence];
                for target in [
                    RecoveryTarget::To(record(sequence)),
                    RecoveryTarget::Until(*time),
                ] {
                    assert_eq!(
                        &fixture.restored(BACKUP, target).unwrap(),
                        digest,
                        "{target:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn every_backup_restores_to_what_the_server_had() {
    for seed in 0..40 {
        println!("seed {seed}");
        run_seed(seed);
    }
}

#[test]
fn a_second_run_copies_only_what_is_new_and_rewrites_no_file() {
    let mut rig = with_retention();
    let fixture = Fixture::beside(&rig);
    write(&mut rig, 0..200);
    assert_eq!(fixture.back_up().unwrap().copied_records, 200);
    let first = fixture.disk.files();
    assert_eq!(fixture.back_up().unwrap().copied_bytes, 0);
    assert!(fixture.disk.files() == first);

    write(&mut rig, 200..203);
    let report = fixture.back_up().unwrap();
    assert_eq!(report.copied_records, 3);
    assert!(report.copied_bytes < 1000);
    for (path, bytes) in fixture.disk.files() {
        let was = first.get(&path).filter(|_| path.starts_with(BACKUP));
        assert!(was.is_none_or(|was| *was == bytes), "{path:?}");
    }
}

#[test]
fn log_that_the_server_dropped_between_runs_is_a_gap() {
    let mut rig = without_retention();
    let fixture = Fixture::beside(&rig);
    write(&mut rig, 0..10);
    let early = rig.digest();
    fixture.back_up().unwrap();
    let mut in_the_gap = now(&rig);
    for round in 0..3 {
        write(&mut rig, 0..100);
        if round == 0 {
            in_the_gap = now(&rig);
        }
        save(&mut rig);
    }
    let report = fixture.back_up().unwrap();
    assert_eq!(report.gaps[0].after.cursor.sequence, 10);
    assert_eq!(report.restorable.len(), 2);
    assert_eq!(
        fixture.restored(BACKUP, RecoveryTarget::Latest).unwrap(),
        rig.digest()
    );
    assert_eq!(
        fixture
            .restored(BACKUP, RecoveryTarget::To(record(10)))
            .unwrap(),
        early
    );
    for target in [
        RecoveryTarget::To(record(11)),
        RecoveryTarget::Until(in_the_gap),
    ] {
        let ranges = format!(
            "covers {} and {}",
            report.restorable[0], report.restorable[1]
        );
        assert_refused(fixture.restored(BACKUP, target), &ranges);
    }
}

#[test]
fn following_stays_within_a_bounded_number_of_files_and_keeps_its_window() {
    let mut rig = without_retention();
    let fixture = Fixture::beside(&rig);
    let keep = Some(Duration::from_secs(20));
    let mut backup = fixture
        .tools
        .open_backup(DATA.as_ref(), BACKUP.as_ref(), keep, true)
        .unwrap();
    backup.waits_for_threads = true;
    let mut history = Vec::new();
    for round in 0..400 {
        write(&mut rig, round..round + 3);
        if round % 25 == 0 {
            save(&mut rig);
        }
        rig.clock.advance_ms(497);
        history.push((now(&rig), rig.digest()));
        assert!(backup.run().unwrap().gaps.is_empty());
        assert!(fixture.paths(BACKUP, "").len() < 200);
    }
    backup.stop_following();
    backup.run().unwrap();
    backup.close().unwrap();
    assert!(fixture.paths(BACKUP, "").len() < 45);
    fixture.assert_healthy(BACKUP);
    for (time, digest) in &history[359..] {
        assert_eq!(
            &fixture
                .restored(BACKUP, RecoveryTarget::Until(*time))
                .unwrap(),
            digest
        );
    }
    assert_refused(
        fixture.restored(BACKUP, RecoveryTarget::Until(history[250].0)),
        "does not cover",
    );
}

#[test]
fn following_gets_the_last_writes_of_a_directory_that_is_deleted() {
    let mut rig = with_retention();
    let fixture = Fixture::beside(&rig);
    let mut backup = fixture
        .tools
        .open_backup(DATA.as_ref(), BACKUP.as_ref(), None, true)
        .unwrap();
    backup.run().unwrap();
    write(&mut rig, 0..20);
    fixture.remove_all(DATA);
    assert_refused(backup.run(), "is empty");
    backup.close().unwrap();
    assert_eq!(
        fixture.restored(BACKUP, RecoveryTarget::Latest).unwrap(),
        rig.digest()
    );
}

#[test]
fn damage_in_the_source_is_reported_and_passed_by_way_of_a_snapshot() {
    let mut rig = with_retention();
    let fixture = Fixture::beside(&rig);
    write(&mut rig, 0..100);
    fixture.damage_record(DATA, "item:50");
    let report = fixture.back_up().unwrap();
    assert_eq!((report.damage.len(), report.copied_records), (1, 50));
    assert_eq!(report.missing[0].first.sequence, 51);
    assert_refused(fixture.restored(BACKUP, RecoveryTarget::Latest), "--to");
    fixture
        .restored(BACKUP, RecoveryTarget::To(record(50)))
        .unwrap();

    fixture.damage_record(DATA, "htem:50");
    write(&mut rig, 100..200);
    save(&mut rig);
    write(&mut rig, 200..300);
    fixture.damage_record(DATA, "item:50");
    let report = fixture.back_up().unwrap();
    assert_eq!((report.damage.len(), report.gaps.len()), (1, 1));
    assert_eq!(
        fixture.restored(BACKUP, RecoveryTarget::Latest).unwrap(),
        rig.digest()
    );
    assert!(fixture.back_up().unwrap().damage.is_empty());
}

#[test]
fn a_backup_goes_on_across_a_restore_and_keeps_the_abandoned_history() {
    const NEXT: &str = "/srv/next";
    let mut rig = with_retention();
    write(&mut rig, 0..200);
    let abandoned = rig.digest();
    let then = now(&rig);
    let fixture = Fixture::after_stop(rig);
    let old_end = fixture.back_up().unwrap().shards[0].cursor;
    let target = RecoveryTarget::To(record(100));
    fixture
        .tools
        .restore(BACKUP.as_ref(), NEXT.as_ref(), target)
        .unwrap();
    let mut rig = fixture.start_in(NEXT).unwrap();
    write(&mut rig, 500..650);

    assert_eq!(fixture.back_up_from(NEXT, None).unwrap().gaps.len(), 1);
    fixture.assert_healthy(BACKUP);
    for (target, digest) in [
        (RecoveryTarget::Latest, &rig.digest()),
        (RecoveryTarget::To(record(250)), &rig.digest()),
        (RecoveryTarget::To(old_end), &abandoned),
        (RecoveryTarget::Until(then), &abandoned),
    ] {
        assert_eq!(
            &fixture.restored(BACKUP, target).unwrap(),
            digest,
            "{target:?}"
        );
    }
    let shared = fixture
        .restored(DATA, RecoveryTarget::To(record(50)))
        .unwrap();
    assert_eq!(
        fixture
            .restored(BACKUP, RecoveryTarget::To(record(50)))
            .unwrap(),
        shared
    );
    assert!(!fixture.back_up().unwrap().source_is_default);
    assert_eq!(
        fixture.restored(BACKUP, RecoveryTarget::Latest).unwrap(),
        rig.digest()
    );
}

#[test]
fn a_directory_that_was_copied_by_hand_and_went_its_own_way_is_refused() {
    let mut rig = with_retention();
    write(&mut rig, 0..10);
    let mut twin = rig.kill_and_restart();
    write(&mut rig, 10..20);
    Fixture::beside(&rig).back_up().unwrap();
    let fixture = Fixture::beside(&twin);
    for (path, bytes) in rig
        .disk
        .files()
        .into_iter()
        .filter(|(path, _)| path.starts_with(BACKUP))
    {
        fixture.disk.edit(&path, |copy| *copy = bytes);
    }
    for numbers in [100..105, 105..110, 110..120] {
        write(&mut twin, numbers);
        let before = fixture.disk.files();
        assert_refused(fixture.back_up(), "does not go on from record 20");
        assert!(fixture.disk.files() == before);
    }
}

#[test]
fn a_backup_that_has_lost_a_file_is_not_added_to() {
    let mut rig = with_retention();
    let fixture = Fixture::beside(&rig);
    write(&mut rig, 0..10);
    fixture.back_up().unwrap();
    fixture
        .disk
        .remove(&fixture.paths(BACKUP, ".wal")[1])
        .unwrap();
    assert_refused(fixture.back_up(), "the file is missing");
}

#[test]
fn keep_spares_the_older_files_while_the_next_base_is_damaged() {
    let mut rig = with_retention();
    let fixture = Fixture::beside(&rig);
    write(&mut rig, 0..300);
    save(&mut rig);
    fixture.back_up().unwrap();
    fixture
        .disk
        .edit(&fixture.paths(BACKUP, ".snap")[0], |bytes| bytes[20] ^= 1);
    rig.clock.advance_ms(10_000);
    assert_eq!(
        fixture.back_up_from(DATA, Some(1000)).unwrap().damage.len(),
        1
    );
    assert_eq!(
        fixture.restored(BACKUP, RecoveryTarget::Latest).unwrap(),
        rig.digest()
    );
}

#[test]
fn a_time_is_never_answered_from_a_generation_that_was_not_live_then() {
    const NEXT: &str = "/srv/next";
    let an_hour_later = |fixture: &Fixture| {
        fixture.clock.advance_ms(3_600_000);
        Time(fixture.clock.now_micros())
    };
    for is_old_directory_followed in [false, true] {
        let mut rig = with_retention();
        write(&mut rig, 0..10);
        let old = rig.digest();
        let fixture = Fixture::after_stop(rig);
        fixture.back_up().unwrap();
        let before_restore = an_hour_later(&fixture);
        an_hour_later(&fixture);
        fixture
            .tools
            .restore(BACKUP.as_ref(), NEXT.as_ref(), RecoveryTarget::Latest)
            .unwrap();
        let mut rig = fixture.start_in(NEXT).unwrap();
        write(&mut rig, 10..20);
        let after_restore = an_hour_later(&fixture);
        an_hour_later(&fixture);
        if is_old_directory_followed {
            fixture.back_up().unwrap();
        }
        fixture.back_up_from(NEXT, None).unwrap();

        let at = |source, time| fixture.restored(source, RecoveryTarget::Until(time));
        assert_eq!(at(BACKUP, after_restore).unwrap(), rig.digest());
        assert_refused(at(NEXT, before_restore), "does not cover");
        if is_old_directory_followed {
            assert_eq!(at(BACKUP, before_restore).unwrap(), old)
        } else {
            assert_refused(at(BACKUP, before_restore), "does not cover")
        }
    }
}
