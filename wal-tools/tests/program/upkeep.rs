//! A backup can be copied and mended, keeps every branch, and never hides a gap.

use super::network::{digests, restored, start_on_fixed_ports};
use super::*;

#[track_caller]
fn assert_fails(dir: &Path, args: &str, cause: &str) {
    let outcome = run(dir, args);
    let has_cause = outcome.out.contains(cause) || outcome.errors.contains(cause);
    assert!(outcome.status == 1 && has_cause, "{args}: {outcome:?}");
}

/// Returns the files of shard 0 or the root with this extension, oldest first.
fn paths(backup: &Path, extension: &str) -> Vec<PathBuf> {
    let is_wanted = |path: &PathBuf| {
        path.extension().is_some_and(|it| it == extension)
            && !path.starts_with(backup.join("shard-1"))
    };
    files(backup).into_keys().filter(is_wanted).collect()
}

fn flip(path: &Path) -> Result<()> {
    let mut bytes = std::fs::read(path)?;
    let offset = bytes.len() - 9;
    bytes[offset] ^= 1;
    std::fs::write(path, bytes)
}

/// Makes a backup in three runs, and returns the digests after each.
fn back_up_in_runs(server: &Server, shards: u16) -> Result<Vec<Vec<String>>> {
    let run = |round: u32| {
        write(&mut server.connect()?, round * 50..(round + 1) * 50)?;
        text(server.dir(), "backup data backup");
        digests(server, shards)
    };
    (0..3).map(run).collect()
}

#[test]
fn a_copy_of_a_backup_only_ever_gains() -> Result<()> {
    for shards in [1, 2] {
        let (server, _ports) = start_on_fixed_ports(shards, "")?;
        let dir = server.dir();
        write(&mut server.connect()?, 0..10)?;
        text(dir, "backup data old");
        ask(&mut server.connect()?, "SAVE")?;
        let latest = back_up_in_runs(&server, shards)?.remove(2);
        text(dir, "backup old vault");
        text(dir, "backup backup vault");
        let ranges = |backup: &str| {
            json(dir, &format!("inspect {backup}"))["shards"][0]["restorable"].clone()
        };
        assert_eq!(ranges("vault"), ranges("backup"));

        let before = files(&dir.join("vault"));
        assert_eq!(json(dir, "backup old vault")["copied_bytes"], 0);
        let (rebuilt, _ports) = start_on_fixed_ports(shards, "")?;
        text(
            dir,
            &format!("backup {}/data empty", rebuilt.dir().display()),
        );
        assert_fails(dir, "backup empty vault", "another history");
        assert!(files(&dir.join("vault")) == before);
        assert_eq!(restored(dir, "vault"), latest);
    }
    Ok(())
}

#[test]
fn a_gap_fails_every_check_until_it_is_filled_or_accepted() -> Result<()> {
    for shards in [1, 2] {
        let (server, _ports) = start_on_fixed_ports(shards, NO_RETENTION)?;
        let dir = server.dir();
        let mut client = server.connect()?;
        write(&mut client, 0..10)?;
        text(dir, "backup data backup");
        for round in 0..5 {
            write(&mut client, round * 1000..(round + 1) * 1000)?;
            text(dir, "backup data whole");
            ask(&mut client, "SAVE")?;
        }
        for args in [
            "backup data backup",
            "backup data backup",
            "verify backup",
            "repair backup --apply",
            "backup backup copy",
        ] {
            assert_fails(dir, args, "gap: the backup lacks the");
        }
        assert_eq!(restored(dir, "backup"), digests(&server, shards)?);

        text(dir, "repair copy --accept-loss");
        text(dir, "backup copy second-copy");
        text(dir, "backup whole backup");
        for backup in ["copy", "second-copy", "backup"] {
            text(dir, &format!("verify {backup}"));
            assert_eq!(restored(dir, backup), digests(&server, shards)?);
        }
        assert_eq!(
            restored(dir, "--to 0:300 backup"),
            restored(dir, "--to 0:300 whole")
        );
    }
    Ok(())
}

#[test]
fn a_restore_that_is_tried_in_place_and_swapped_back_leaves_both_branches() -> Result<()> {
    for shards in [1, 2] {
        let (mut server, _ports) = start_on_fixed_ports(shards, "")?;
        let dir = &server.dir().to_owned();
        back_up_in_runs(&server, shards)?;
        server.terminate()?;
        std::fs::rename(dir.join("data"), dir.join("original"))?;
        text(dir, "restore backup data --to 0:5");
        server.restart()?;
        write(&mut server.connect()?, 500..520)?;
        let trial = (jiff::Timestamp::now(), digests(&server, shards)?);
        text(dir, "backup data backup");
        assert!(text(dir, "backup original backup").contains("another branch by default"));
        assert_eq!(restored(dir, "backup"), trial.1);

        server.terminate()?;
        std::fs::rename(dir.join("data"), dir.join("trial"))?;
        std::fs::rename(dir.join("original"), dir.join("data"))?;
        server.restart()?;
        write(&mut server.connect()?, 600..620)?;
        assert_eq!(json(dir, "backup data backup")["copied_records"], 20);
        text(dir, "backup trial backup");
        text(dir, "backup backup copy");
        for backup in ["backup", "copy"] {
            text(dir, &format!("verify {backup}"));
            assert_eq!(restored(dir, backup), digests(&server, shards)?);
            assert_eq!(
                restored(dir, &format!("--until {} {backup}", trial.0)),
                trial.1
            );
        }
    }
    Ok(())
}

#[test]
fn a_backup_does_without_its_newest_catalog_and_without_any() -> Result<()> {
    for (shards, damaged) in [(1, 1), (2, 1), (1, 2), (2, 2)] {
        let (server, _ports) = start_on_fixed_ports(shards, "")?;
        let dir = server.dir();
        let latest = back_up_in_runs(&server, shards)?.remove(2);
        for mend in ["repair backup --apply", "backup data backup"] {
            for path in paths(&dir.join("backup"), "catalog")
                .iter()
                .rev()
                .take(damaged)
            {
                flip(path)?;
            }
            assert_eq!(restored(dir, "backup"), latest);
            assert_fails(
                dir,
                "verify backup",
                "The latest data can still be restored",
            );
            text(dir, mend);
            text(dir, "verify backup");
            assert_eq!(restored(dir, "backup"), latest);
        }
    }
    Ok(())
}

#[test]
fn a_copy_that_was_cut_short_gives_what_it_has_and_says_what_it_lacks() -> Result<()> {
    let (server, _ports) = start_on_fixed_ports(1, "")?;
    let dir = server.dir();
    let states = back_up_in_runs(&server, 1)?;
    std::fs::remove_file(paths(&dir.join("backup"), "wal").pop().unwrap())?;
    for args in ["restore backup out", "dump backup", "backup data backup"] {
        assert_fails(dir, args, "is incomplete");
    }
    assert_fails(dir, "backup backup copy", "is missing");
    assert_eq!(restored(dir, "--to 0:100 backup"), states[1]);
    assert_fails(dir, "repair backup --apply", "lose: the 50 records");
    text(dir, "repair backup --accept-loss");
    assert_eq!(restored(dir, "backup"), states[1]);
    assert_eq!(json(dir, "backup data backup")["copied_records"], 50);
    assert_eq!(restored(dir, "backup"), states[2]);
    Ok(())
}

#[test]
fn a_backup_is_mended_from_a_directory_a_server_or_a_copy() -> Result<()> {
    for shards in [1, 2] {
        let (server, _ports) = start_on_fixed_ports(shards, "")?;
        let dir = server.dir();
        let latest = back_up_in_runs(&server, shards)?.remove(2);
        text(dir, "backup backup copy");
        for source in [
            "data".into(),
            format!("redis://{}", server.address()),
            "copy".into(),
        ] {
            for is_removed in [false, true] {
                let path = paths(&dir.join("backup"), "wal").pop().unwrap();
                if is_removed {
                    std::fs::remove_file(path)?;
                } else {
                    flip(&path)?;
                }
                assert_fails(dir, "verify backup", "wal-tools repair");
                let repaired = text(dir, &format!("repair backup --from {source}"));
                assert!(repaired.ends_with("repaired with no loss\n"), "{repaired}");
                text(dir, "verify backup");
                assert_eq!(restored(dir, "backup"), latest);
            }
        }
    }
    Ok(())
}
