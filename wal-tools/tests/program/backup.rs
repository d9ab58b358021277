//! Backups of a running server restore to the data that it had.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

#[test]
fn backups_during_writes_and_checkpoints_restore_to_the_digest_at_their_cursor() -> Result<()> {
    let server = start(NO_RETENTION)?;
    let dir = server.dir();
    let mut client = server.connect()?;
    let is_done = AtomicBool::new(false);
    let (digests, backups) = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut digests = vec![digest(&mut client)?];
            while !is_done.load(Ordering::Relaxed) {
                let number = digests.len();
                let value = "v".repeat(number % 900);
                ask(
                    &mut client,
                    &format!("SET key:{} {number}{value}", number % 31),
                )?;
                digests.push(digest(&mut client)?);
                if number % 100 == 0 {
                    ask(&mut client, "SAVE")?;
                }
            }
            Result::Ok(digests)
        });
        let taken = std::panic::catch_unwind(AssertUnwindSafe(|| {
            let mut backups = Vec::new();
            let is_log_dropped = || !dir.join("data/shard-0/000000000001.wal").exists();
            while (backups.len() < 25 || !is_log_dropped()) && !writer.is_finished() {
                // Most runs add to one backup, and some start a new backup.
                let backup = format!("backup{}", backups.len() / 10);
                // The server may have dropped log since the last run, which gives status 1.
                let taken = run(dir, &format!("backup data {backup} --json")).out;
                let taken: Value = serde_json::from_str(&taken).unwrap();
                text(dir, &format!("repair {backup} --accept-loss"));
                assert_eq!(taken["damage"], Value::Array(Vec::new()));
                text(dir, &format!("verify {backup}"));
                text(dir, "verify data");
                let restored = json(dir, &format!("restore {backup} restored{}", backups.len()));
                assert_eq!(
                    restored["shards"][0]["cursor"],
                    taken["shards"][0]["cursor"]
                );
                backups.push(restored["shards"][0].clone());
            }
            backups
        }));
        is_done.store(true, Ordering::Relaxed);
        (writer.join().unwrap(), taken.unwrap())
    });
    let digests = digests?;
    for (index, backup) in backups.iter().enumerate() {
        let (_, sequence) = backup["cursor"].as_str().unwrap().rsplit_once(':').unwrap();
        let expected = &digests[sequence.parse::<usize>().unwrap()];
        assert_eq!(&backup["digest"], expected);
        if index % 8 == 0 {
            assert_eq!(&served(&dir.join(format!("restored{index}")))?, expected);
        }
    }
    Ok(())
}

#[test]
fn a_flush_is_undone_from_a_continuous_backup_after_the_directory_is_gone() -> Result<()> {
    let server = start("")?;
    let dir = server.dir();
    let mut client = server.connect()?;
    let mut follower = Background::start(&mut command(dir, "backup data backup --follow --json"))?;
    let mut reports = follower.lines();
    reports.next().unwrap();
    write(&mut client, 0..100)?;
    let earlier = digest(&mut client)?;
    let then = jiff::Timestamp::now();
    ask(&mut client, "FLUSHALL")?;
    write(&mut client, 100..110)?;
    let latest = digest(&mut client)?;
    std::fs::remove_dir_all(dir.join("data"))?;
    assert!(!follower.wait()?.success());

    let dump = text(dir, "dump backup --since 10m~ago");
    let flush = dump.lines().find(|line| line.contains("flush")).unwrap();
    let cursor = flush.split(' ').nth(1).unwrap();
    let local = then.to_zoned(jiff::tz::offset(1).to_time_zone()).datetime();
    for (name, target, expected) in [
        ("a", format!("--before {cursor}"), &earlier),
        ("b", format!("--until {then}"), &earlier),
        (
            "c",
            format!("--until {}~{}", local.date(), local.time()),
            &earlier,
        ),
        ("d", "--json".into(), &latest),
    ] {
        text(dir, &format!("restore backup {name} {target}"));
        assert_eq!(&served(&dir.join(name))?, expected, "{target}");
    }
    Ok(())
}

#[test]
fn following_goes_on_across_restarts_and_copies_the_last_writes_when_told_to_stop() -> Result<()> {
    let mut server = start("--wal-segment-bytes 16kb")?;
    let dir = server.dir().to_owned();
    let mut follower = Background::start(&mut command(&dir, "backup data backup --follow --json"))?;
    let mut reports = follower.lines();
    reports.next().unwrap();
    for round in 0..3 {
        server.restart()?;
        write(&mut server.connect()?, round * 300..(round + 1) * 300)?;
        let expected = digest(&mut server.connect()?)?;
        if round == 2 {
            assert!(follower.terminate()?.success());
        }
        poll("the backup to catch up", || {
            Ok(text(&dir, "digest backup")
                .trim()
                .ends_with(&expected)
                .then_some(()))
        })?;
    }
    let last: Value = serde_json::from_str(&reports.last().unwrap())?;
    assert_eq!(last["copied_records"], 900);
    assert_eq!(last["restorable"].as_array().unwrap().len(), 1);
    assert_eq!(json(&dir, "backup data backup")["copied_bytes"], 0);
    Ok(())
}

#[test]
fn the_server_starts_from_a_compacted_directory_with_the_same_digest() -> Result<()> {
    let mut server = start("")?;
    write(&mut server.connect()?, 0..500)?;
    let expected = digest(&mut server.connect()?)?;
    server.kill()?;
    let before = json(server.dir(), "digest data");
    let report = json(server.dir(), "compact data");
    assert_eq!(report["shards"], before["shards"]);
    assert_eq!(report["shards"][0]["digest"], expected);
    assert!(report["bytes_after"].as_u64().unwrap() < 10_000);
    server.restart()?;
    assert_eq!(digest(&mut server.connect()?)?, expected);
    Ok(())
}

#[test]
fn following_takes_the_servers_snapshots_and_drops_what_they_replace() -> Result<()> {
    let server = start("")?;
    let dir = server.dir();
    let mut client = server.connect()?;
    let args = "backup data backup --follow --keep 0s";
    let mut follower = Background::start(&mut command(dir, args))?;
    let mut reports = follower.lines();
    reports.next().unwrap();
    for last in [100, 200] {
        write(&mut client, last - 100..last)?;
        ask(&mut client, "SAVE")?;
        poll("the backup to start at the snapshot", || {
            let oldest = &json(dir, "inspect backup")["shards"][0]["restorable"][0]["from"];
            let cursor = oldest["cursor"].as_str().unwrap();
            Ok(cursor.ends_with(&format!(":0:{last}")).then_some(()))
        })?;
    }
    assert!(follower.terminate()?.success());
    assert_eq!(
        json(dir, "verify backup")["shards"][0]["digest"],
        digest(&mut client)?
    );
    Ok(())
}
