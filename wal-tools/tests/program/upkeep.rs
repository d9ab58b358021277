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

/// Starts the server on the directory `other`, and keeps its own directory under that name.
fn swap(server: &mut Server) -> Result<()> {
    server.terminate()?;
    for (from, to) in [("data", "spare"), ("other", "data"), ("spare", "other")] {
        std::fs::rename(server.dir().join(from), server.dir().join(to))?;
    }
    server.restart()
}

#[test]
fn the_branch_that_is_served_is_the_default_and_each_time_gives_the_branch_of_then() -> Result<()> {
    for shards in [1, 2] {
        let (mut server, _ports) = start_on_fixed_ports(shards, "")?;
        let dir = &server.dir().to_owned();
        back_up_in_runs(&server, shards)?;
        text(dir, "restore backup other --to 0:5");
        let (mut served, mut unclear) = (Vec::new(), Vec::new());
        for round in 0..5 {
            // The first round and the last two are idle.
            if (1..3).contains(&round) {
                write(&mut server.connect()?, round * 100..round * 100 + 20)?;
            }
            text(dir, "backup data backup");
            served.push((jiff::Timestamp::now(), digests(&server, shards)?));
            text(dir, "backup data backup");
            assert_eq!(restored(dir, "backup"), digests(&server, shards)?);
            if round < 4 {
                swap(&mut server)?;
                unclear.push(jiff::Timestamp::now());
            }
        }
        text(dir, "backup backup copy");
        for backup in ["backup", "copy"] {
            assert_eq!(restored(dir, backup), digests(&server, shards)?);
            for (time, expected) in &served {
                assert_eq!(
                    &restored(dir, &format!("--until {time} {backup}")),
                    expected
                );
            }
            for time in &unclear {
                assert_fails(
                    dir,
                    &format!("restore {backup} out --until {time}"),
                    "which branch",
                );
            }
        }
    }
    Ok(())
}

#[test]
fn a_rebuilt_catalog_does_not_bring_back_a_dropped_branch() -> Result<()> {
    let (mut server, _ports) = start_on_fixed_ports(1, "")?;
    let dir = &server.dir().to_owned();
    back_up_in_runs(&server, 1)?;
    text(dir, "restore backup other --to 0:5");
    for _ in 0..2 {
        swap(&mut server)?;
        write(&mut server.connect()?, 0..10)?;
        text(dir, "backup data backup");
    }
    let before = files(&dir.join("backup/shard-0"));
    poll("the trial to be dropped", || {
        text(dir, "backup data backup --keep 1s");
        Ok((text(dir, "inspect backup").matches("restorable").count() == 1).then_some(()))
    })?;
    text(dir, "backup data backup");
    // A follower that is killed leaves the files that it has not removed yet.
    for (path, bytes) in before {
        std::fs::write(path, bytes)?;
    }
    flip(paths(&dir.join("backup"), "catalog").last().unwrap())?;
    assert_eq!(restored(dir, "backup"), digests(&server, 1)?);
    Ok(())
}

#[test]
fn a_copy_refuses_a_shorter_backup_that_has_diverged() -> Result<()> {
    let (mut server, _ports) = start_on_fixed_ports(1, "")?;
    let dir = &server.dir().to_owned();
    server.terminate()?;
    support::files::copy_dir(&dir.join("data"), &dir.join("other"))?;
    server.restart()?;
    back_up_in_runs(&server, 1)?;
    swap(&mut server)?;
    write(&mut server.connect()?, 500..520)?;
    text(dir, "backup data second");
    assert_fails(dir, "backup second backup", "has another record 20");
    Ok(())
}

#[test]
fn a_gap_shows_whichever_side_of_it_was_copied_first_and_after_a_rebuild() -> Result<()> {
    let (mut server, _ports) = start_on_fixed_ports(1, "")?;
    let dir = &server.dir().to_owned();
    back_up_in_runs(&server, 1)?;
    write(&mut server.connect()?, 0..10)?;
    server.terminate()?;
    text(dir, "compact data");
    text(dir, "backup data new");
    assert_fails(dir, "backup backup new", "gap:");
    assert_fails(dir, "verify new", "lacks the 10 records");
    paths(&dir.join("new"), "catalog")
        .iter()
        .try_for_each(|path| flip(path))?;
    run(dir, "repair new --apply");
    assert_fails(dir, "verify new", "lacks the 10 records");
    Ok(())
}

#[test]
fn a_backup_with_one_half_of_a_migration_is_restored_only_to_before_it() -> Result<()> {
    let (server, _ports) = start_on_fixed_ports(2, "")?;
    let dir = server.dir();
    let stages = back_up_in_runs(&server, 2)?;
    support::migration::move_slots(&mut server.connect_to(0)?, "0-8000", 1)?;
    let before = files(&dir.join("backup/shard-1"));
    poll("both halves to be copied", || {
        text(dir, "backup data backup");
        Ok(text(dir, "dump backup --shard 0")
            .contains("pass from shard")
            .then_some(()))
    })?;
    for (path, mut bytes) in files(&dir.join("backup/shard-1")) {
        if !before.contains_key(&path) {
            bytes.fill(0);
            std::fs::write(path, bytes)?;
        }
    }
    text(dir, "repair backup --accept-loss");
    assert_fails(dir, "verify backup", "gap:");
    let refusal = run(dir, "restore backup out").errors;
    let (_, target) = refusal.trim().split_once("use ").expect(&refusal);
    assert_eq!(restored(dir, &format!("{target} backup"))[1], stages[2][1]);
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
fn a_copy_of_a_damaged_backup_knows_that_it_ends_early() -> Result<()> {
    for shards in [1, 2] {
        let (server, _ports) = start_on_fixed_ports(shards, "")?;
        let dir = server.dir();
        back_up_in_runs(&server, shards)?;
        flip(paths(&dir.join("backup"), "wal").last().unwrap())?;
        assert_fails(dir, "backup backup copy", "is damaged");
        assert_fails(dir, "backup copy second", "gap:");
        for copy in ["copy", "second"] {
            assert_fails(dir, &format!("verify {copy}"), "gap:");
            assert_fails(dir, &format!("restore {copy} out"), "--to or --until");
        }
        text(dir, "repair second --accept-loss");
        text(dir, "verify second");
        write(&mut server.connect()?, 0..10)?;
        text(dir, "backup data copy");
        text(dir, "verify copy");
        assert_ne!(restored(dir, "second"), restored(dir, "copy"));
        assert_eq!(restored(dir, "copy"), digests(&server, shards)?);
    }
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
