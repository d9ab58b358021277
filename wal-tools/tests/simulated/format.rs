//! The tools read the golden directories of every format version. Until a release has written
//! `v2-backup`, running these tests with `RUVIO_WRITE_GOLDEN=1` makes it anew from `v2`.

use ruvio::testing::golden::{DIGEST, golden, open, write_golden};

use super::*;

fn format_version(disk: &SimDisk, root: &str) -> u32 {
    let inspection = tools_on(disk, &TestClock::new())
        .inspect(Path::new(root), false)
        .unwrap();
    inspection.format_version
}

fn back_up(disk: &SimDisk, source: &str, backup: &str) {
    let tools = tools_on(disk, &TestClock::new());
    let mut backup = tools
        .open_backup(Path::new(source), Path::new(backup), None, false)
        .unwrap();
    backup.run().unwrap();
    backup.close().unwrap();
}

#[test]
fn a_version_1_directory_is_migrated_by_its_first_start_wherever_that_is_cut_short() {
    assert_eq!(format_version(&golden("v1"), "/srv/data"), 1);
    let mut rng = fastrand::Rng::with_seed(0);
    for calls in (1..).step_by(3) {
        let disk = golden("v1");
        disk.state().faults.fail_from_call = Some(calls);
        let has_started = open(disk.clone()).is_ok();
        let mut rig = open(disk.after_power_cut(&mut rng)).unwrap();
        assert_eq!(rig.digest(), DIGEST, "cut at call {calls}");
        assert_eq!(format_version(&rig.disk, "/srv/data"), 2);
        if has_started {
            assert_eq!(rig.ask("SET migrated 1"), "OK");
            let verified =
                tools_on(&rig.disk, &TestClock::new()).verify(Path::new("/srv/data"), true);
            assert_eq!(verified.unwrap().damage, []);
            return rig.check_replay();
        }
    }
}

#[test]
fn a_backup_of_each_version_restores_whole_and_can_be_added_to() {
    if std::env::var_os("RUVIO_WRITE_GOLDEN").is_some() {
        let disk = golden("v2");
        back_up(&disk, "/srv/data", "/srv/backup");
        write_golden("v2-backup", &disk, "/srv/backup");
    }
    for (name, version) in [("v1-backup", 1), ("v2-backup", 2)] {
        let disk = golden(name);
        let tools = tools_on(&disk, &TestClock::new());
        let backup = Path::new("/srv/data");
        assert_eq!(format_version(&disk, "/srv/data"), version);
        assert_eq!(tools.verify(backup, true).unwrap().damage, []);
        let restore = |into: &str| {
            let report = tools.restore(backup, Path::new(into), RecoveryTarget::Latest);
            report.unwrap().shards.remove(0).digest
        };
        assert_eq!(restore("/srv/restored"), DIGEST);

        let config = Config {
            data_dir: "/srv/restored".into(),
            ..config(Durability::Always)
        };
        let mut rig = Rig::open(config, disk.clone(), TestClock::new()).unwrap();
        assert_eq!(rig.ask("SET later 1"), "OK");
        back_up(&disk, "/srv/restored", "/srv/data");
        assert_eq!(format_version(&disk, "/srv/data"), 2);
        assert_eq!(tools.verify(backup, true).unwrap().damage, []);
        assert_eq!(restore("/srv/again"), rig.digest());
    }
}
