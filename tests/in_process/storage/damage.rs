//! These tests damage stored files, and expect either the right data or a refusal to start.

use std::path::Path;

use super::*;
use crate::clock::TestClock;
use crate::log::Disk;

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

#[test]
fn a_bad_bit_mid_log_is_never_a_torn_tail() {
    let mut rig = Rig::new(Config {
        wal_segment_bytes: 1 << 20,
        ..config(Durability::Always)
    });
    write_keys(&mut rig, 0..10_000);
    let killed = rig.disk.after_kill();
    let stopped = rig.stop().unwrap();
    for disk in [killed, stopped] {
        let (segment, body) = find_in_log(&disk, "key:17");
        let frame = memchr::memmem::rfind(&disk.files()[&segment][..body], b"\xf7RF").unwrap() - 4;
        let frame_length = frame + 8;
        let op_length = body - 4;
        for offset in [body, frame_length, op_length] {
            let disk = disk.after_kill();
            disk.edit(&segment, |bytes| bytes[offset] ^= 4);
            let message = refusal(&rig, &disk);
            assert!(
                message.contains(&format!(
                    "{} is damaged at offset {frame}",
                    segment.display()
                )),
                "{message}"
            );
        }
    }
}

#[test]
fn an_idle_moment_makes_damage_to_the_last_record_corruption() {
    let mut rig = always();
    write_keys(&mut rig, 0..3);
    rig.clock.advance_ms(25);
    rig.settle();
    let (segment, offset) = find_in_log(&rig.disk, "value:2");
    let disk = rig.disk.after_power_cut(&mut fastrand::Rng::with_seed(0));
    disk.edit(&segment, |bytes| bytes[offset] ^= 1);
    assert!(refusal(&rig, &disk).ends_with("the log was synced up to record 3"));
}

#[test]
fn a_flipped_bit_anywhere_gives_the_right_data_or_a_refusal() {
    let mut rig = with_small_segments();
    for numbers in [0..3, 3..6] {
        write_keys(&mut rig, numbers);
        assert_eq!(rig.ask("SAVE"), "OK");
    }
    assert_eq!(rig.ask(&format!("SET filler {}", "f".repeat(3000))), "OK");
    write_keys(&mut rig, 6..9);
    let digest = rig.digest();
    let stopped = rig.stop().unwrap();
    assert_eq!(
        (stopped.paths(".wal").len(), stopped.paths(".snap").len()),
        (2, 2)
    );

    let mut refusals = 0;
    for (path, bytes) in stopped.files() {
        let is_padding = |offset: usize| {
            bytes[offset..]
                .iter()
                .take(32)
                .all(|byte| *byte == bytes[offset])
        };
        for offset in (0..bytes.len()).filter(|offset| !is_padding(*offset) || offset % 97 == 0) {
            let disk = stopped.after_kill();
            disk.edit(&path, |bytes| bytes[offset] ^= 1 << (offset % 8));
            match rig.start_on(disk) {
                Ok(restarted) => assert_eq!(restarted.digest(), digest, "{path:?} at {offset}"),
                Err(error) => {
                    assert!(
                        error.is_damage_in(name(&path)),
                        "{path:?} at {offset}: {error}"
                    );
                    refusals += 1;
                }
            }
        }
    }
    assert!(refusals > 500);
}

#[test]
fn a_missing_shortened_zeroed_swapped_or_foreign_segment_is_refused() {
    let stopped_log = |seed_calls| {
        let disk = SimDisk::default();
        disk.state().calls = seed_calls;
        let config = Config {
            wal_segment_bytes: 4096,
            ..config(Durability::Always)
        };
        let mut rig = Rig::open(config, disk, TestClock::new()).unwrap();
        write_keys(&mut rig, 0..130);
        let stopped = rig.stop().unwrap();
        (rig, stopped)
    };
    let (rig, ours) = stopped_log(0);
    let (_, theirs) = stopped_log(9);
    let segments = ours.paths(".wal");
    assert_eq!(segments.len(), 3);
    for (index, segment) in segments.iter().enumerate() {
        let replaced = |bytes: Vec<u8>| {
            let disk = ours.after_kill();
            disk.edit(segment, |old| *old = bytes);
            disk
        };
        let bytes = &ours.files()[segment];
        let missing = ours.after_kill();
        missing.remove(segment).unwrap();
        for (disk, cause) in [
            (missing, "missing"),
            (replaced(bytes[..4095].to_vec()), "should have 4096 bytes"),
            (
                replaced([&bytes[..700], &[0; 3396]].concat()),
                "damaged at offset 640",
            ),
            (
                replaced(ours.files()[&segments[(index + 1) % 3]].clone()),
                "it is segment",
            ),
            (
                replaced(theirs.files()[segment].clone()),
                "another data directory",
            ),
        ] {
            let message = refusal(&rig, &disk);
            assert!(
                message.contains(name(segment)) && message.contains(cause),
                "{message}"
            );
        }
    }
}

#[test]
fn a_damaged_snapshot_never_leaves_only_the_log_after_it() {
    let mut rig = with_small_segments();
    for numbers in [0..200, 200..300] {
        write_keys(&mut rig, numbers);
        assert_eq!(rig.ask("SAVE"), "OK");
    }
    write_keys(&mut rig, 300..310);
    let disk = rig.stop().unwrap();
    assert!(
        !disk
            .files()
            .contains_key(Path::new("/srv/data/shard-0/000000000001.wal"))
    );
    let [older, newest] = &disk.paths(".snap")[..] else {
        panic!("two are kept")
    };

    disk.edit(newest, |bytes| bytes[100] ^= 1);
    let mut restarted = rig.start_on(disk.after_kill()).unwrap();
    assert_eq!(restarted.ask("DBSIZE"), "310");
    assert!(
        !restarted.disk.paths(".snap").contains(newest),
        "it is replaced by itself"
    );
    restarted.check_replay();

    disk.edit(older, |bytes| bytes[100] ^= 1);
    assert!(refusal(&rig, &disk).contains(name(newest)));
}

#[test]
fn a_missing_or_stale_manifest_is_refused() {
    let manifest = Path::new("/srv/data/MANIFEST");
    let mut rig = Rig::new(Config {
        wal_segment_bytes: 4096,
        ..config(Durability::Always)
    });
    write_keys(&mut rig, 0..10);
    let stale = rig.disk.files()[manifest].clone();
    write_keys(&mut rig, 10..150);
    let disk = rig.stop().unwrap();

    disk.edit(manifest, |bytes| *bytes = stale);
    assert!(refusal(&rig, &disk).contains("it is older than the log"));
    disk.remove(manifest).unwrap();
    assert!(refusal(&rig, &disk).contains("MANIFEST is damaged at offset 0: the file is missing"));
}

#[test]
fn a_foreign_or_newer_directory_is_refused() {
    let mut rig = always();
    let disk = SimDisk::default();
    disk.edit(Path::new("/srv/data/dump.rdb"), |bytes| {
        bytes.extend(b"REDIS0012")
    });
    assert!(refusal(&rig, &disk).contains(r#"not a Ruvio data directory: it holds "dump.rdb""#));

    let disk = rig.stop().unwrap();
    disk.edit(Path::new("/srv/data/MANIFEST"), |bytes| {
        bytes[8] = 3;
        bytes.truncate(bytes.len() - 4);
        bytes.extend(crc32fast::hash(bytes).to_le_bytes());
    });
    assert!(refusal(&rig, &disk).contains("has format version 3"));
}

#[test]
fn keys_in_a_database_that_is_not_configured_are_refused() {
    let mut rig = always();
    assert_eq!(
        (rig.ask("SET a 1"), rig.ask("MOVE a 9")),
        ("OK".into(), "1".into())
    );
    let narrow = Rig::new(Config {
        databases: 4,
        ..config(Durability::Always)
    });
    assert!(refusal(&narrow, &rig.stop().unwrap()).ends_with("Start with --databases 10"));
}
