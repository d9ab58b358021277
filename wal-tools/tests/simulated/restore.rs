//! `restore` and `compact` give exactly the data that was asked for, or refuse.

use super::*;

#[test]
fn every_record_and_moment_of_a_data_directory_can_be_restored() {
    let mut rig = with_retention();
    let mut history = vec![(now(&rig), rig.digest())];
    for number in 0..150 {
        write(&mut rig, number..number + 1);
        history.push((now(&rig), rig.digest()));
        match number % 60 {
            20 => save(&mut rig),
            50 => rig = rig.kill_and_restart(),
            _ => {}
        }
    }
    rig.clock.advance_ms(1);
    let fixture = Fixture::after_stop(rig);
    for (sequence, (time, digest)) in (0..).zip(&history) {
        let targets = [
            RecoveryTarget::To(record(sequence)),
            RecoveryTarget::Until(*time),
            RecoveryTarget::Until(Time(time.0 + 999)),
            RecoveryTarget::Before(record(sequence + 1)),
        ];
        for target in &targets[..if sequence < 150 { 4 } else { 3 }] {
            let found = fixture
                .tools
                .digest(DATA.as_ref(), *target)
                .unwrap()
                .remove(0);
            assert_eq!(
                (&found.digest, found.point.time),
                (digest, *time),
                "{target:?}"
            );
        }
        assert_eq!(&fixture.restored(DATA, targets[0]).unwrap(), digest);
    }
}

#[test]
fn a_target_that_is_not_covered_is_refused_and_nothing_is_written() {
    let mut rig = without_retention();
    let start = now(&rig);
    for _ in 0..3 {
        write(&mut rig, 0..100);
        save(&mut rig);
    }
    let future = Time(now(&rig).0 + 1);
    let fixture = Fixture::after_stop(rig);
    let before = fixture.disk.files();
    for target in [
        RecoveryTarget::Until(start),
        RecoveryTarget::Until(future),
        RecoveryTarget::To(record(5)),
        RecoveryTarget::To(record(301)),
        RecoveryTarget::To("0:0:0".parse().unwrap()),
        RecoveryTarget::To("7:0:300".parse().unwrap()),
        RecoveryTarget::Before(record(0)),
        RecoveryTarget::Before(record(301)),
    ] {
        let restored = fixture
            .tools
            .restore(DATA.as_ref(), RESTORED.as_ref(), target);
        assert_refused(restored, "It covers 1800000000000:0:");
    }
    assert!(fixture.disk.files() == before && fixture.disk.list(RESTORED.as_ref()).is_err());
}

#[test]
fn a_restore_stops_before_damage_but_never_passes_it() {
    let mut rig = with_retention();
    write(&mut rig, 0..50);
    let digest = rig.digest();
    write(&mut rig, 50..100);
    let fixture = Fixture::after_stop(rig);
    fixture.damage_record(DATA, "item:50");
    assert_eq!(
        fixture
            .restored(DATA, RecoveryTarget::Before(record(51)))
            .unwrap(),
        digest
    );
    for target in [RecoveryTarget::Latest, RecoveryTarget::To(record(51))] {
        assert_refused(fixture.restored(DATA, target), "is damaged at offset");
    }
}

#[test]
fn each_restore_is_a_later_generation_although_the_clock_is_set_back() {
    let mut rig = with_retention();
    write(&mut rig, 0..5);
    let fixture = Fixture::after_stop(rig);
    fixture.clock.advance_ms(-3_600_000);
    let target = RecoveryTarget::To(record(3));
    fixture
        .tools
        .restore(DATA.as_ref(), RESTORED.as_ref(), target)
        .unwrap();
    let generations = fixture
        .tools
        .inspect(RESTORED.as_ref(), false)
        .unwrap()
        .generations;
    assert!(generations[1].number > generations[0].number);
    assert_eq!(generations[1].forks, [3]);
}

#[test]
fn compaction_keeps_the_data_the_cursor_and_a_torn_tail() {
    let mut rig = with_retention();
    write(&mut rig, 0..300);
    let fixture = Fixture::new(rig.disk.after_kill(), &rig.clock);
    let spare = fixture.paths(DATA, ".wal").pop().unwrap();
    fixture.disk.edit(&spare, |bytes| bytes[4000] = 7);
    let before = fixture
        .tools
        .digest(DATA.as_ref(), RecoveryTarget::Latest)
        .unwrap();

    let report = fixture.tools.compact(DATA.as_ref()).unwrap();
    assert_eq!(report.shards, before);
    assert!(report.bytes_after < report.bytes_before / 3);
    let counts = [".wal", ".snap", ".torn"].map(|ending| fixture.paths(DATA, ending).len());
    assert_eq!(counts, [1, 1, 1]);
    fixture.assert_healthy(DATA);
    let mut restarted = fixture.start_in(DATA).unwrap();
    assert_eq!(restarted.digest(), rig.digest());
    write(&mut restarted, 0..300);
    restarted.check_replay();
}

#[test]
fn a_damaged_directory_is_not_compacted() {
    let mut rig = with_retention();
    write(&mut rig, 0..100);
    let fixture = Fixture::after_stop(rig);
    fixture.damage_record(DATA, "item:50");
    let before = fixture.disk.files();
    assert_refused(fixture.tools.compact(DATA.as_ref()), "is damaged");
    assert!(fixture.disk.files() == before);
}
