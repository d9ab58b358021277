//! `dump` shows what it has of the range that it is asked for, and says what is missing.

use jiff::Timestamp;

use super::*;

/// Checks how many ops a dump shows, and that it fails exactly if it names something as missing.
#[track_caller]
fn check(dir: &Path, args: &str, shown: usize, missing: Option<&str>) {
    let outcome = run(dir, &format!("dump {args}"));
    let found = (outcome.out.lines().count(), outcome.status);
    assert_eq!(
        found,
        (shown, missing.is_some().into()),
        "{args}: {outcome:?}"
    );
    let is_named = missing.map_or(outcome.errors.is_empty(), |text| {
        outcome.errors.starts_with("missing: ") && outcome.errors.contains(text)
    });
    assert!(is_named, "{args}: {outcome:?}");
}

#[test]
fn each_part_of_a_range_that_is_not_held_is_named() -> Result<()> {
    for shards in [1, 2] {
        let mut server = start(&format!("--shards {shards}"))?;
        let dir = &server.dir().to_owned();
        // The key belongs to shard 0.
        let set = |server: &Server, count| {
            (0..count).try_for_each(|_| ask(&mut server.connect()?, "SET {b} 1").map(drop))
        };
        set(&server, 3)?;
        check(dir, "data --since 1h~ago", 3, None);
        let early = Timestamp::now();
        text(dir, "backup data backup");
        check(dir, "backup --since 1h~ago", 3, None);
        check(dir, &format!("backup --until {early}"), 3, None);
        check(dir, "backup --until now", 3, Some("known to be complete"));
        check(dir, "backup --since now", 0, Some("known to be complete"));
        check(dir, "backup --to 0:5", 3, Some("the 2 records"));
        set(&server, 1)?;
        let in_gap = Timestamp::now();
        set(&server, 3)?;
        server.terminate()?;
        text(dir, "compact data");
        server.restart()?;
        let late = Timestamp::now();
        set(&server, 2)?;
        run(dir, "backup data backup");

        check(dir, "data", 2, None);
        check(dir, &format!("data --since {late} --until now"), 2, None);
        check(dir, "data --from 0:7", 2, None);
        check(dir, "data --since 1h~ago", 2, Some("where the log starts"));
        check(
            dir,
            &format!("data --until {early}"),
            0,
            Some("where the log starts"),
        );
        check(dir, "data --to 0:7", 0, Some("where the log starts"));
        check(dir, "data --from 0:2", 2, Some("the 5 records"));

        check(dir, &format!("backup --until {early}"), 3, None);
        check(dir, &format!("backup --since {late}"), 2, None);
        check(dir, "backup --to 0:3", 3, None);
        check(dir, "backup --from 0:7", 2, None);
        check(dir, "backup", 5, Some("the 4 records"));
        check(dir, "backup --from 0:1", 4, Some("the 4 records"));
        check(dir, "backup --to 0:5", 3, Some("the 2 records"));
        check(
            dir,
            &format!("backup --since {in_gap}"),
            2,
            Some("the 4 records"),
        );
        check(
            dir,
            &format!("backup --until {in_gap}"),
            3,
            Some("the 4 records"),
        );

        // An export is refused before it has sent anything that would not fit.
        let refused = run(dir, "dump backup --format resp");
        assert_eq!((refused.status, &*refused.out), (1, ""));
        text(dir, &format!("dump backup --format resp --since {late}"));
        let partial = run(dir, "dump data --format resp");
        assert!(partial.status == 1 && partial.errors.contains("--base"));
    }
    Ok(())
}

#[test]
fn the_time_between_a_backup_and_a_restore_of_it_is_not_held() -> Result<()> {
    let mut server = start("")?;
    let dir = &server.dir().to_owned();
    write(&mut server.connect()?, 0..3)?;
    text(dir, "backup data backup");
    let before_loss = Timestamp::now();
    write(&mut server.connect()?, 3..5)?;
    server.kill()?;
    std::fs::remove_dir_all(dir.join("data"))?;
    text(dir, "restore backup data");
    server.restart()?;
    write(&mut server.connect()?, 5..6)?;
    text(dir, "backup data backup");
    check(dir, "backup --match list:*", 4, None);
    let since = format!("backup --match list:* --since {before_loss}");
    check(dir, &since, 1, Some("the changes between"));
    Ok(())
}
