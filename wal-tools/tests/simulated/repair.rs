//! `repair` keeps all that it can, and reports exactly what is lost.

use super::*;
use wal_tools::{Repair, RepairReport};

fn plan<'b>(fixture: &'b Fixture, other: Option<&str>) -> Repair<'b> {
    fixture
        .tools
        .plan_repair(DATA.as_ref(), other.map(Path::new))
        .unwrap()
}

type Sequences = (u64, Option<u64>);

/// Returns the lost records, the unreadable ones among them, and the records that are lost only as
/// history.
fn losses(report: &RepairReport) -> [Vec<Sequences>; 3] {
    let shard = &report.shards[0];
    let ranges = [
        shard.lost.as_slice(),
        &shard.unreadable,
        shard.lost_history.as_slice(),
    ];
    ranges.map(|ranges| {
        let ranges = ranges.iter();
        ranges
            .map(|range| (range.first.sequence, range.last.map(|last| last.sequence)))
            .collect()
    })
}

fn generations(fixture: &Fixture) -> usize {
    fixture
        .tools
        .inspect(DATA.as_ref(), false)
        .unwrap()
        .generations
        .len()
}

#[test]
fn a_lossy_repair_lists_the_loss_keeps_the_original_and_starts_a_generation() {
    let mut rig = with_retention();
    write(&mut rig, 0..30);
    let kept = rig.digest();
    write(&mut rig, 30..100);
    let lost_time = now(&rig);
    rig.clock.advance_ms(1000);
    let fixture = Fixture::after_stop(rig);
    fixture.damage_record(DATA, "item:30");
    fixture.damage_record(DATA, "item:90");
    let before = fixture.disk.files();
    let verified = fixture.tools.verify(DATA.as_ref(), true).unwrap();
    assert_eq!((verified.damage.len(), verified.unreadable.len()), (2, 2));

    let mut repair = plan(&fixture, None);
    let unreadable = vec![(31, Some(31)), (91, Some(91))];
    assert_eq!(
        losses(&repair.report),
        [vec![(31, Some(100))], unreadable, vec![]]
    );
    assert!(fixture.disk.files() == before);
    assert!(repair.apply(true).unwrap());
    let mut listed = Vec::new();
    let list = repair.lost_ops(|event| {
        listed.push(event.point.cursor.sequence);
        Ok(())
    });
    list.unwrap();
    assert_eq!(listed, Vec::from_iter((32..=90).chain(92..=100)));

    assert_eq!(
        (fixture.served(DATA).unwrap(), generations(&fixture)),
        (kept, 2)
    );
    assert_refused(
        fixture.restored(DATA, RecoveryTarget::Until(lost_time)),
        "was cut at",
    );
    let aside = repair.report.set_aside.clone().unwrap();
    let after = fixture.disk.files();
    for (path, bytes) in before {
        assert!(after[&Path::new(&aside).join(path.strip_prefix(DATA).unwrap())] == bytes);
    }
}

#[test]
fn damage_that_a_snapshot_covers_costs_only_history() {
    let mut rig = with_retention();
    write(&mut rig, 0..100);
    save(&mut rig);
    write(&mut rig, 100..110);
    let digest = rig.digest();
    let fixture = Fixture::after_stop(rig);
    fixture.damage_record(DATA, "item:30");
    assert_eq!(
        losses(&plan(&fixture, None).report),
        [vec![], vec![], vec![(1, Some(100))]]
    );
    assert!(!fixture.repair(None, false).unwrap() && fixture.repair(None, true).unwrap());
    assert_eq!(
        (fixture.served(DATA).unwrap(), generations(&fixture)),
        (digest, 1)
    );
}

#[test]
fn an_old_backup_mends_old_damage_and_the_newer_records_stay() {
    let mut rig = with_retention();
    write(&mut rig, 0..40);
    Fixture::beside(&rig).back_up().unwrap();
    write(&mut rig, 40..200);
    let digest = rig.digest();
    let fixture = Fixture::new(rig.disk.after_kill(), &rig.clock);
    fixture.damage_record(DATA, "item:30");
    let too_new = fixture.copy();
    too_new.damage_record(DATA, "item:150");
    assert_eq!(
        losses(&plan(&too_new, Some(BACKUP)).report)[0],
        [(151, Some(200))]
    );

    assert_eq!(
        plan(&fixture, Some(BACKUP)).report.shards[0].records_from_other,
        1
    );
    assert!(fixture.repair(Some(BACKUP), false).unwrap());
    assert_eq!(
        (fixture.served(DATA).unwrap(), generations(&fixture)),
        (digest, 1)
    );
    assert!(fixture.back_up().unwrap().gaps.is_empty());
}

#[test]
fn after_a_kill_nothing_can_prove_that_a_missing_last_segment_held_no_more() {
    let mut rig = with_retention();
    write(&mut rig, 0..10);
    Fixture::beside(&rig).back_up().unwrap();
    let digest = rig.digest();
    let fixture = Fixture::new(rig.disk.after_kill(), &rig.clock);
    fixture
        .disk
        .remove(&fixture.paths(DATA, ".wal")[0])
        .unwrap();
    assert_eq!(
        losses(&plan(&fixture, Some(BACKUP)).report)[0],
        [(11, None)]
    );
    assert!(fixture.repair(Some(BACKUP), true).unwrap());
    assert_eq!(
        (fixture.served(DATA).unwrap(), generations(&fixture)),
        (digest, 2)
    );
}

#[test]
fn a_backup_gives_back_a_last_write_whose_damage_looks_like_a_torn_tail() {
    let mut rig = with_retention();
    write(&mut rig, 0..10);
    Fixture::beside(&rig).back_up().unwrap();
    let fixture = Fixture::new(rig.disk.after_kill(), &rig.clock);
    fixture.damage_record(DATA, "item:9");
    assert!(!plan(&fixture, None).is_needed());
    assert!(fixture.repair(Some(BACKUP), false).unwrap());
    assert_eq!(fixture.served(DATA).unwrap(), rig.digest());
}

#[test]
fn an_old_manifest_is_noticed_and_mended() {
    let mut rig = with_retention();
    write(&mut rig, 0..10);
    let manifest = Path::new(DATA).join("MANIFEST");
    let old = rig.disk.files().remove(&manifest).unwrap();
    write(&mut rig, 10..300);
    let digest = rig.digest();
    let fixture = Fixture::after_stop(rig);
    fixture.disk.edit(&manifest, |bytes| *bytes = old);
    assert!(!fixture.tools.verify(DATA.as_ref(), true).unwrap().loads);
    assert_refused(
        fixture.restored(DATA, RecoveryTarget::Latest),
        "older than the log",
    );
    assert!(fixture.repair(None, false).unwrap());
    assert_eq!(fixture.served(DATA).unwrap(), digest);
}

#[test]
fn another_history_is_never_mixed_in() {
    let mut rig = with_retention();
    write(&mut rig, 0..10);
    let mut twin = rig.kill_and_restart();
    let stranger = SimDisk::default();
    stranger.state().calls = 9;
    let mut stranger = rig.start_on(stranger).unwrap();
    write(&mut rig, 10..60);
    let start = Fixture::after_stop(rig);
    start.damage_record(DATA, "item:10");
    for other in [&mut twin, &mut stranger] {
        write(other, 100..200);
        let fixture = start.copy();
        for (path, bytes) in other.disk.files() {
            let place = Path::new(BACKUP).join(path.strip_prefix(DATA).unwrap());
            fixture.disk.edit(&place, |copy| *copy = bytes);
        }
        assert_refused(fixture.repair(Some(BACKUP), true), "holds another history");
    }
}

#[test]
fn a_restored_directory_takes_no_records_from_the_history_that_it_left() {
    let mut rig = with_retention();
    write(&mut rig, 0..100);
    let fixture = Fixture::after_stop(rig);
    fixture.back_up().unwrap();
    fixture.remove_all(DATA);
    let target = RecoveryTarget::To(record(50));
    fixture
        .tools
        .restore(BACKUP.as_ref(), DATA.as_ref(), target)
        .unwrap();
    let mut rig = fixture.start_in(DATA).unwrap();
    write(&mut rig, 500..510);
    let digest = rig.digest();
    let fixture = Fixture::after_stop(rig);

    let without_base = fixture.copy();
    without_base
        .disk
        .remove(&fixture.paths(DATA, ".snap")[0])
        .unwrap();
    assert_refused(without_base.repair(None, true), "no intact snapshot");
    assert!(without_base.repair(Some(BACKUP), false).unwrap());
    assert_eq!(without_base.served(DATA).unwrap(), digest);

    fixture.damage_record(DATA, "item:500");
    assert_eq!(
        losses(&plan(&fixture, Some(BACKUP)).report)[0],
        [(51, Some(60))]
    );
}

/// Returns a killed server's directory, none of whose segments is known to be synced, and an early
/// manifest.
fn killed_before_any_sync() -> (Fixture, Vec<u8>) {
    let mut rig = Rig::new(Config {
        durability: Durability::Snapshot,
        ..settings(1 << 30)
    });
    write(&mut rig, 0..1);
    let early_manifest = rig.disk.files().remove(&Path::new(DATA).join("MANIFEST"));
    write(&mut rig, 1..190);
    (
        Fixture::new(rig.disk.after_kill(), &rig.clock),
        early_manifest.unwrap(),
    )
}

#[test]
fn records_past_a_missing_segment_are_a_loss_although_nothing_shows_them_as_synced() {
    let (fixture, _) = killed_before_any_sync();
    fixture
        .disk
        .remove(&fixture.paths(DATA, ".wal")[1])
        .unwrap();
    assert_eq!(losses(&plan(&fixture, None).report)[0][0].1, Some(190));
    assert!(!fixture.repair(None, false).unwrap());
}

#[test]
fn an_old_manifest_is_noticed_although_no_synced_position_shows_it() {
    let (fixture, early_manifest) = killed_before_any_sync();
    let digest = fixture.served(DATA).unwrap();
    fixture
        .disk
        .edit(&Path::new(DATA).join("MANIFEST"), |bytes| {
            *bytes = early_manifest
        });
    assert!(
        fixture
            .served(DATA)
            .unwrap_err()
            .to_string()
            .contains("older than the log")
    );
    assert!(fixture.repair(None, false).unwrap());
    assert_eq!(fixture.served(DATA).unwrap(), digest);
}

#[test]
fn a_directory_that_a_server_has_set_aside_can_be_repaired() {
    let mut rig = with_retention();
    write(&mut rig, 0..100);
    save(&mut rig);
    write(&mut rig, 100..120);
    let digest = rig.digest();
    let fixture = Fixture::after_stop(rig);
    let manifest = Path::new(DATA).join("MANIFEST");
    fixture.disk.edit(&manifest, |bytes| bytes[20] ^= 1);
    let disk = Arc::new(fixture.disk.clone());
    let aside = ruvio::log::set_aside_damaged(disk, DATA.as_ref(), 1, 5, 77).unwrap();
    let mut repair = fixture.tools.plan_repair(&aside, None).unwrap();
    assert!(repair.report.rebuilds_manifest && repair.apply(true).unwrap());
    assert_eq!(fixture.served(aside.to_str().unwrap()).unwrap(), digest);
}
