//! These tests damage the files of a running shard, and expect the scrub and the log's other
//! readers to report that, and nothing else.

use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::log::{DataDir, Disk, Follower, FollowerKind};
use crate::snapshot::Scrub;
use crate::tests::rig::JobKind;

pub fn dir_of(rig: &Rig) -> Arc<DataDir> {
    rig.shard.log().data_dir().unwrap().clone()
}

/// Runs one pass, and returns the pause after each of its steps.
pub fn pass(dir: &DataDir) -> Vec<Duration> {
    let mut scrub = Scrub::default();
    let mut pauses = Vec::new();
    loop {
        let step = scrub.step(dir);
        pauses.push(step.pause);
        if step.ends_pass {
            return pauses;
        }
    }
}

fn damaged_path(dir: &DataDir) -> Option<PathBuf> {
    dir.first_damage().map(|error| error.path().into())
}

pub fn flip(disk: &SimDisk, text: &str) -> PathBuf {
    let (segment, offset) = find_in_log(disk, text);
    disk.edit(&segment, |bytes| bytes[offset] ^= 1);
    segment
}

/// Returns a shard with a snapshot, sealed segments and an open segment.
pub fn with_every_kind_of_file() -> Rig {
    let mut rig = Rig::new(Config {
        wal_segment_bytes: 4096,
        ..config(Durability::Always)
    });
    write_keys(&mut rig, 0..10);
    assert_eq!(rig.ask("SAVE"), "OK");
    write_keys(&mut rig, 10..130);
    rig
}

#[test]
fn a_bad_bit_or_a_missing_file_is_found_in_every_kind_of_file() {
    let sample = with_every_kind_of_file();
    let files = sample.disk.files();
    let is_used = |bytes: &Vec<u8>| bytes.len() < 4096 || end_of_data(bytes) > 512;
    assert!(sample.disk.paths(".wal").len() >= 3 && sample.disk.paths(".snap").len() == 1);
    for (path, bytes) in files.iter().filter(|(_, bytes)| is_used(bytes)) {
        let last_value = memchr::memmem::rfind(bytes, b"value:");
        let offsets = match path.extension() {
            Some(ending) if ending == "wal" => vec![20, 530, 645, last_value.unwrap()],
            _ => vec![0, 20, bytes.len() / 2, bytes.len() - 1],
        };
        for offset in offsets.into_iter().map(Some).chain([None]) {
            let rig = with_every_kind_of_file();
            let dir = dir_of(&rig);
            pass(&dir);
            assert_eq!(damaged_path(&dir), None);
            match offset {
                Some(offset) => rig.disk.edit(path, |bytes| bytes[offset] ^= 1),
                None => rig.disk.remove(path).unwrap(),
            }
            let before = rig.disk.files();
            pass(&dir);
            pass(&dir);
            assert_eq!(damaged_path(&dir).as_ref(), Some(path), "at {offset:?}");
            assert_eq!(dir.damage_status().damaged_files_found, 1);
            assert!(rig.disk.files() == before);
        }
    }
}

#[test]
fn a_pass_goes_on_after_damage_and_info_counts_each_file() {
    let mut rig = with_every_kind_of_file();
    assert_ne!(flip(&rig.disk, "value:11"), flip(&rig.disk, "value:129"));
    pass(&dir_of(&rig));
    assert_eq!(rig.info("damaged_files"), "2");
    assert_eq!(rig.info("scrub_passes"), "1");
}

#[test]
fn writes_and_checkpoints_between_steps_raise_no_alarm() {
    for (seed, durability) in (0..6).zip([Durability::Always, Durability::Everysec].repeat(3)) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new(Config {
            cdc_retain_bytes: 0,
            ..config(durability)
        });
        let dir = dir_of(&rig);
        let mut session = rig.connect();
        let mut scrub = Scrub::default();
        for _ in 0..600 {
            match rng.u8(..12) {
                0..=2 => {
                    let len = [10, 3000, 20_000, 300_000][rng.usize(..4)];
                    let command = format!(
                        "EVAL \"redis.call('SET', KEYS[1], ('v'):rep({len}))\" 1 {}",
                        rng.u8(..4)
                    );
                    send(&mut rig, &mut session, &command);
                }
                3 => drop(send(&mut rig, &mut session, "BGSAVE")),
                4 | 5 => drop(rig.run(JobKind::Sync)),
                6 | 7 => drop(rig.run(JobKind::Segment)),
                8 => drop(rig.run(JobKind::Checkpoint)),
                _ => drop(scrub.step(&dir)),
            }
            rig.clock.advance_ms(rng.i64(0..200));
            rig.end_iteration();
            assert_eq!(damaged_path(&dir), None, "seed {seed}");
        }
        assert!(dir.damage_status().scrub_passes > 10 && dir.files(0).retained_after > 0);
    }
}

#[test]
fn a_large_record_is_checked_in_steps_at_a_bounded_rate() {
    let mut rig = always();
    let script = "return redis.call('SET', KEYS[1], ('v'):rep(4 * 2^20) .. 'end')";
    assert_eq!(rig.ask(&format!("EVAL \"{script}\" 1 large")), "OK");
    let dir = dir_of(&rig);
    let mut pauses = pass(&dir);
    assert!(pauses.pop().unwrap() >= Duration::from_secs(4));
    assert!(pauses.len() >= 8 && pauses.iter().sum::<Duration>() >= Duration::from_millis(450));
    let segment = flip(&rig.disk, "vend");
    pass(&dir);
    assert_eq!(damaged_path(&dir), Some(segment));
}

#[test]
fn a_failed_call_is_not_damage_and_its_pass_does_not_count() {
    let rig = with_every_kind_of_file();
    let dir = dir_of(&rig);
    let before = rig.disk.state().calls;
    pass(&dir);
    let calls = rig.disk.state().calls - before;
    for call in 1..=calls {
        let now = rig.disk.state().calls;
        rig.disk.state().faults.fail_call = Some(now + call);
        pass(&dir);
    }
    assert_eq!(damaged_path(&dir), None);
    assert_eq!(dir.damage_status().scrub_passes, 1);
}

#[test]
fn damage_ends_when_its_file_is_replaced() {
    let mut rig = with_every_kind_of_file();
    let dir = dir_of(&rig);
    for path in [&rig.disk.paths(".snap")[0], &dir.listing_path] {
        rig.disk.edit(path, |bytes| bytes[20] ^= 1);
    }
    pass(&dir);
    assert_eq!(rig.info("damaged_files"), "2");
    assert_eq!(rig.ask("SAVE"), "OK");
    pass(&dir);
    assert_eq!(damaged_path(&dir), None);
    assert_eq!(
        dir.successor().unwrap().damage_status().damaged_files_found,
        2
    );
}

#[test]
fn a_file_that_is_not_listed_or_is_in_a_retired_directory_is_not_reported() {
    let rig = with_every_kind_of_file();
    let dir = dir_of(&rig);
    let removed = dir.path(0, crate::log::FileKind::Segment, 999);
    dir.note_damage(&dir.open_file(&removed).err().unwrap());
    dir.retire();
    flip(&rig.disk, "value:11");
    pass(&dir);
    assert_eq!(damaged_path(&dir), None);
}

#[test]
fn a_follower_reports_damage_but_not_a_position_past_the_end() {
    let rig = with_every_kind_of_file();
    let dir = dir_of(&rig);
    let after = |sequence| Follower::after(dir.clone(), 0, sequence, FollowerKind::Replica);
    assert!(after(1000).point().is_err());
    let refuse = after(0).read(130, 1 << 20, |_| Ok(Err("an unknown op".into())));
    assert!(refuse.is_err());
    assert_eq!(damaged_path(&dir), None);
    let segment = flip(&rig.disk, "value:70");
    assert!(after(0).read(130, 1 << 20, |_| Ok(Ok(()))).is_err());
    assert_eq!(damaged_path(&dir), Some(segment));
}

#[test]
fn a_checkpoint_reports_damage() {
    let mut rig = with_every_kind_of_file();
    flip(&rig.disk, "value:70");
    assert_eq!(rig.ask("SAVE"), "OK");
    assert_eq!(rig.info("damaged_files_found"), "1");
}
