//! These tests set a damaged data directory aside, with a crash at every call of the disk.

use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::log::{Disk, Result, StorageError, set_aside_damaged};

const ROOT: &str = "/srv/data";

fn set_aside(disk: &SimDisk) -> Result<PathBuf> {
    set_aside_damaged(Arc::new(disk.clone()), ROOT.as_ref(), 1, 5, 77)
}

/// Returns a rig, and copies of its disk with different kinds of damage.
fn damaged_disks() -> (Rig, [SimDisk; 4]) {
    let mut rig = Rig::new(Config {
        wal_segment_bytes: 4096,
        ..config(Durability::Always)
    });
    let manifest = &Path::new(ROOT).join("MANIFEST");
    write_keys(&mut rig, 0..10);
    assert_eq!(rig.ask("SAVE"), "OK");
    let outdated = rig.disk.files()[manifest].clone();
    write_keys(&mut rig, 10..200);
    for name in ["ROLE", "SLOTS"] {
        let path = Path::new(ROOT).join(name);
        rig.disk.edit(&path, |bytes| bytes.extend(name.bytes()));
    }
    let disks = [(); 4].map(|()| rig.disk.after_kill());
    let (segment, offset) = find_in_log(&rig.disk, "value:70");
    disks[0].edit(&segment, |bytes| bytes[offset] ^= 1);
    disks[1].edit(manifest, |bytes| bytes[20] ^= 1);
    disks[2].remove_all(manifest);
    // This directory would open, with old data, if its newest segments were the first to go.
    disks[3].edit(manifest, |bytes| *bytes = outdated);
    (rig, disks)
}

/// Checks that one `set-aside-*` directory has all the data files of `original`, and that the data
/// directory is a new database with the same `ROLE`.
fn assert_is_set_aside(rig: &Rig, original: &SimDisk, disk: &SimDisk) {
    let mut restarted = rig.start_on(disk.clone()).unwrap();
    assert_eq!(restarted.shard.log().last_sequence(), 0);
    assert_eq!(restarted.ask("SET new 1"), "OK");
    let files = disk.files();
    let snapshots = disk.paths(".snap");
    assert_eq!(snapshots.len(), 1);
    let aside = snapshots[0].ancestors().nth(2).unwrap();
    assert_eq!(aside.parent(), Some(ROOT.as_ref()));
    for (path, bytes) in original.files() {
        let name = path.strip_prefix(ROOT).unwrap();
        let kept_in = if name == "ROLE" { ROOT.as_ref() } else { aside };
        assert!(files.get(&kept_in.join(name)) == Some(&bytes), "{path:?}");
    }
}

#[test]
fn a_crash_at_any_call_leaves_damage_or_an_empty_database_and_loses_no_file() {
    let (rig, disks) = damaged_disks();
    let mut rng = fastrand::Rng::with_seed(1);
    for original in &disks {
        assert!(refusal(&rig, original).contains("damaged"));
        for call in 1.. {
            let disk = original.after_kill();
            let now = disk.state().calls;
            disk.state().faults.fail_from_call = Some(now + call);
            let is_done = set_aside(&disk).is_ok();
            let power_cuts = [(); 6].map(|()| disk.after_power_cut(&mut rng));
            for mut disk in power_cuts.into_iter().chain([disk.after_kill()]) {
                if let Err(error) = rig.start_on(disk.after_kill()) {
                    assert!(matches!(error, StorageError::Damaged { .. }), "{error}");
                    assert!(!is_done);
                    set_aside(&disk).unwrap();
                    disk = disk.after_power_cut(&mut rng);
                }
                assert_is_set_aside(&rig, original, &disk);
            }
            if is_done {
                assert!(call > 20);
                break;
            }
        }
    }
}

#[test]
fn files_that_are_set_aside_are_a_data_directory() {
    let (rig, [disk, ..]) = damaged_disks();
    let data_dir = set_aside(&disk).unwrap();
    assert_eq!(data_dir, Path::new(ROOT).join("set-aside-77"));
    let (segment, offset) = find_in_log(&rig.disk, "value:70");
    let moved = data_dir.join(segment.strip_prefix(ROOT).unwrap());
    disk.edit(&moved, |bytes| bytes[offset] ^= 1);
    let config = Config {
        data_dir,
        ..rig.shard.config().clone()
    };
    let mended = Rig::open(config, disk, rig.clock.clone()).unwrap();
    assert_eq!(mended.digest(), rig.digest());
}

#[test]
fn a_directory_that_is_not_a_database_is_left_alone() {
    let disk = SimDisk::default();
    disk.edit(&Path::new(ROOT).join("notes"), |bytes| bytes.push(1));
    assert!(set_aside(&disk).is_err());
    assert_eq!(disk.list(ROOT.as_ref()).unwrap(), ["notes"]);
}
