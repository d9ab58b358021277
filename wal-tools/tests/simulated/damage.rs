//! Whatever is damaged, `verify` and the server agree, and a backup mends it.

use super::*;
use ruvio::log::{DataDir, FileKind};
use ruvio::snapshot::SnapshotWriter;

/// Returns a stopped directory with two snapshots and the log from the older snapshot on, with its
/// backup and its digest.
fn sample(identity_seed: u64) -> (Fixture, String) {
    let disk = SimDisk::default();
    disk.state().calls = identity_seed;
    let mut rig = Rig::open(settings(0), disk, TestClock::new()).unwrap();
    for numbers in [0..3, 3..6, 6..9] {
        if numbers.start > 0 {
            save(&mut rig);
        }
        write(&mut rig, numbers);
        assert_eq!(rig.ask(&format!("SET filler {}", "f".repeat(2000))), "OK");
        Fixture::beside(&rig).back_up().unwrap();
    }
    let digest = rig.digest();
    (Fixture::after_stop(rig), digest)
}

/// Checks that `verify`, the server and `repair` agree about the damage. Returns whether the server
/// refuses the directory.
fn check_outcome(fixture: &Fixture, digest: &str, culprits: &[&Path]) -> bool {
    let report = fixture.tools.verify(DATA.as_ref(), true).unwrap();
    let is_culprit = |path: &Path| culprits.contains(&path);
    assert!(
        report
            .damage
            .iter()
            .all(|damage| is_culprit(damage.file.as_ref())),
        "{report:?}"
    );
    let quick = fixture.tools.verify(DATA.as_ref(), false).unwrap();
    assert_eq!((&quick.damage, quick.loads), (&report.damage, report.loads));
    let served = fixture.served(DATA);
    match &served {
        Ok(served) => {
            assert_eq!(served, digest);
            assert_eq!(report.shards[0].digest.as_deref(), Some(digest));
        }
        Err(error) => {
            assert!(!report.loads && is_culprit(error.path()), "{error}");
            assert!(
                report
                    .damage
                    .iter()
                    .any(|damage| damage.to_string() == error.to_string()),
                "{error} {report:?}"
            );
        }
    }
    if let Ok(found) = fixture.tools.digest(DATA.as_ref(), RecoveryTarget::Latest) {
        assert_eq!(found[0].digest, digest);
    }
    if !report.damage.is_empty() {
        let alone = fixture.copy();
        if alone.repair(None, false).unwrap_or(false) {
            assert_eq!(alone.served(DATA).unwrap(), digest);
        }
        assert!(fixture.repair(Some(BACKUP), false).unwrap(), "{report:?}");
        assert_eq!(fixture.served(DATA).unwrap(), digest);
        fixture.assert_healthy(DATA);
    }
    served.is_err()
}

/// Returns whether a byte is among the zeros after a segment's label, its opening or its last
/// frame.
fn is_unused(path: &Path, bytes: &[u8], offset: usize) -> bool {
    let part_end = [512, 640].into_iter().find(|end| offset < *end);
    let rest = &bytes[offset..part_end.unwrap_or(usize::MAX).min(bytes.len())];
    path.extension().is_some_and(|ending| ending == "wal") && rest.iter().all(|byte| *byte == 0)
}

/// Returns every offset, except that long runs of one byte are only sampled.
fn offsets(bytes: &[u8]) -> impl Iterator<Item = usize> {
    let is_dull = |at: usize| bytes[at..].iter().take(32).all(|byte| *byte == bytes[at]);
    let takes_all = std::env::var_os("RUVIO_CRASH_SEEDS").is_some();
    (0..bytes.len()).filter(move |at| takes_all || !is_dull(*at) || at % 61 == 0)
}

#[test]
fn a_flipped_bit_in_a_data_directory() {
    let (start, digest) = sample(0);
    let files = start.disk.files();
    let mut refusals = 0;
    assert_eq!(start.paths(DATA, ".snap").len(), 2);
    for path in start.paths(DATA, "") {
        for offset in offsets(&files[&path]) {
            println!("{path:?} at {offset}");
            let fixture = start.copy();
            fixture
                .disk
                .edit(&path, |bytes| bytes[offset] ^= 1 << (offset % 8));
            let report = fixture.tools.verify(DATA.as_ref(), false).unwrap();
            let is_noticed = !report.damage.is_empty() || !report.torn_tails.is_empty();
            assert!(is_noticed || is_unused(&path, &files[&path], offset));
            refusals += u32::from(check_outcome(&fixture, &digest, &[&path]));
        }
    }
    assert!(refusals > 500);
}

#[test]
fn a_flipped_bit_in_a_backup() {
    let (start, digest) = sample(0);
    let files = start.disk.files();
    let mut refusals = 0;
    for path in start.paths(BACKUP, "") {
        for offset in offsets(&files[&path]) {
            let fixture = start.copy();
            fixture
                .disk
                .edit(&path, |bytes| bytes[offset] ^= 1 << (offset % 8));
            let report = fixture.tools.verify(BACKUP.as_ref(), true).unwrap();
            assert!(!report.damage.is_empty() || is_unused(&path, &files[&path], offset));
            match fixture
                .tools
                .digest(BACKUP.as_ref(), RecoveryTarget::Latest)
            {
                Ok(found) => assert_eq!(found[0].digest, digest),
                Err(error) => {
                    assert!(!report.loads && error.to_string().contains(path.to_str().unwrap()));
                    refusals += 1;
                }
            }
            assert!(
                report
                    .damage
                    .iter()
                    .all(|damage| Path::new(&damage.file) == path)
            );
        }
    }
    assert!(refusals > 200);
}

#[test]
fn a_missing_truncated_swapped_or_foreign_file() {
    let (start, digest) = sample(0);
    let (stranger, _) = sample(9);
    let ours = start.disk.files();
    let theirs = stranger.disk.files();
    let paths = [".wal", ".snap"]
        .map(|ending| start.paths(DATA, ending))
        .concat();
    for path in &paths {
        let bytes = &ours[path];
        let cuts = [0, 100, 600, 700, bytes.len() / 2, bytes.len() - 1];
        let cuts = cuts.into_iter().filter(|len| *len < bytes.len());
        let others = [theirs[path].clone(), vec![0; bytes.len()]];
        for replacement in cuts.map(|len| bytes[..len].to_vec()).chain(others) {
            println!("{path:?} with {} bytes", replacement.len());
            let fixture = start.copy();
            fixture.disk.edit(path, |bytes| *bytes = replacement);
            let is_refused = check_outcome(&fixture, &digest, &[path]);
            assert_eq!(is_refused, path.extension().unwrap() == "wal");
        }
        for other in paths.iter().filter(|other| *other < path) {
            println!("{path:?} swapped with {other:?}");
            let fixture = start.copy();
            fixture
                .disk
                .edit(path, |bytes| bytes.clone_from(&ours[other]));
            fixture
                .disk
                .edit(other, |bytes| bytes.clone_from(&ours[path]));
            assert!(check_outcome(&fixture, &digest, &[path, other]));
        }
    }
    for path in &start.paths(DATA, "") {
        println!("{path:?} missing");
        let fixture = start.copy();
        fixture.disk.remove(path).unwrap();
        check_outcome(&fixture, &digest, &[path]);
    }
}

#[test]
fn a_snapshot_with_good_checksums_and_wrong_data_is_found() {
    let mut rig = with_retention();
    write(&mut rig, 0..10);
    save(&mut rig);
    let digest = rig.digest();
    let fixture = Fixture::after_stop(rig);
    let dir = DataDir::open(Arc::new(fixture.disk.clone()), DATA.as_ref(), 1, 0, 0).unwrap();
    let position = dir.files(0).snapshots[0].position;
    let (empty, new) = SnapshotWriter::create(&dir, 0, position)
        .unwrap()
        .finish()
        .unwrap();
    let added = Some((FileKind::Snapshot, new));
    dir.update(0, added, |files| files.snapshots = vec![empty])
        .unwrap();

    let report = fixture.tools.verify(DATA.as_ref(), true).unwrap();
    assert!(report.loads_wrong_data && !report.loads, "{report:?}");
    assert!(fixture.repair(None, false).unwrap());
    assert_eq!(fixture.served(DATA).unwrap(), digest);
}
