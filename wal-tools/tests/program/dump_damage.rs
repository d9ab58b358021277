//! `dump --skip-damage` names what cannot be read, and shows all the rest.

use super::export::replay;
use super::*;

/// Flips a bit in the data directory, at the first of its files in which `find` returns an offset.
fn damage(server: &Server, find: impl Fn(&Path, &[u8]) -> Option<usize>) -> Result<()> {
    let found = files(&server.dir().join("data"))
        .into_iter()
        .find_map(|(path, bytes)| Some((find(&path, &bytes)?, path, bytes)));
    let (offset, path, mut bytes) = found.unwrap();
    bytes[offset] ^= 1;
    std::fs::write(path, bytes)
}

/// Returns a stopped server that has written 400 keys, each in a frame of its own. The records of
/// `key:100` and `key:300` are damaged.
fn with_two_damaged_records(shards: usize) -> Result<Server> {
    let flags = format!("--shards {shards} --wal-segment-bytes 256kb");
    let mut server = start(&flags)?;
    let mut client = server.connect()?;
    let padding = "x".repeat(2000);
    for number in 0..400 {
        ask(&mut client, &format!("SET key:{number} {number}.{padding}"))?;
    }
    server.terminate()?;
    for key in ["key:100", "key:300"] {
        damage(&server, |_, bytes| {
            memchr::memmem::find(bytes, key.as_bytes())
        })?;
    }
    Ok(server)
}

fn count(lines: &str, part: &str) -> usize {
    lines.lines().filter(|line| line.contains(part)).count()
}

#[test]
fn every_format_goes_on_after_the_damage() -> Result<()> {
    for shards in [1, 2] {
        let server = with_two_damaged_records(shards)?;
        let dir = server.dir();
        for args in ["dump data", "dump data --base --format resp"] {
            let plain = run(dir, args);
            assert!(plain.status == 1 && plain.errors.contains("--skip-damage"));
        }
        for base in ["", " --base"] {
            for format in ["text", "json", "resp"] {
                let dump = run(
                    dir,
                    &format!("dump data --skip-damage --format {format}{base}"),
                );
                let unreadable = count(&dump.errors, "unreadable: record ");
                let found = (dump.status, unreadable, count(&dump.out, "key:"));
                assert_eq!(found, (1, 2, 398), "{format}{base}: {}", dump.errors);
            }
        }
        let events = run(dir, "dump data --skip-damage --json").out;
        let time_of = |key: &str| {
            let line = events.lines().find(|line| line.contains(key)).unwrap();
            let event: Value = serde_json::from_str(line).unwrap();
            event["time"].as_str().unwrap().to_owned()
        };
        let (since, until) = (time_of("key:200"), time_of("key:350"));
        for (range, unreadable, shown) in [
            (format!("--since {since} --until {until}"), 1, 150),
            (format!("--base --until {since}"), 1, 200),
        ] {
            let dump = run(dir, &format!("dump data --skip-damage {range}"));
            let found = (count(&dump.errors, "unreadable"), count(&dump.out, "key:"));
            assert_eq!(found, (unreadable, shown), "{range}: {}", dump.errors);
        }
    }
    Ok(())
}

#[test]
fn the_records_after_the_damage_are_replayed_after_a_repair_with_loss() -> Result<()> {
    for shards in [1, 2] {
        let mut server = with_two_damaged_records(shards)?;
        let report = text(server.dir(), "repair data --accept-loss");
        server.restart()?;
        let notes = report
            .lines()
            .filter_map(|line| line.strip_prefix("note: `wal-tools "));
        for note in notes {
            let (args, _) = note.split_once('`').unwrap();
            assert!(args.contains("set-aside-"), "{args}");
            let export = run(server.dir(), &format!("{args} --format resp"));
            assert!(export.status == 1 && export.errors.contains("unreadable: "));
            assert_eq!(replay(&export.out, &server)?, [""; 0]);
        }
        assert_eq!(ask(&mut server.connect()?, "DBSIZE")?, Reply::Integer(398));
    }
    Ok(())
}

#[test]
fn an_export_lists_the_changes_that_need_a_lost_record() -> Result<()> {
    let mut server = start("")?;
    let mut client = server.connect()?;
    for command in ["RPUSH list doomed", "LSET list 0 new", "SET after 1"] {
        ask(&mut client, command)?;
    }
    server.terminate()?;
    assert_eq!(
        text(server.dir(), "dump data --skip-damage")
            .lines()
            .count(),
        3
    );
    damage(&server, |_, bytes| memchr::memmem::find(bytes, b"doomed"))?;
    let export = run(server.dir(), "dump data --skip-damage --base --format resp");
    assert!(
        export
            .errors
            .contains("left out: db0 list, a change that does not fit")
    );
    let target = start("")?;
    assert_eq!(replay(&export.out, &target)?, [""; 0]);
    let keys = ask(&mut target.connect()?, "KEYS *")?;
    assert_eq!(keys, Reply::Array(vec![Reply::bulk("after")]));
    Ok(())
}

#[test]
fn the_intact_chunks_of_the_only_snapshot_are_shown() -> Result<()> {
    let mut server = start("")?;
    write(&mut server.connect()?, 0..7)?;
    server.terminate()?;
    text(server.dir(), "compact data");
    server.restart()?;
    ask(&mut server.connect()?, "RPUSH list:later 1")?;
    server.terminate()?;
    let is_snapshot = |bytes: &[u8]| bytes.starts_with(b"RUVIOSNP");
    // The first flip is in the first chunk, which has one key. The second is in the index.
    for (in_index, shown) in [(false, 7), (true, 1)] {
        damage(&server, |_, bytes| {
            is_snapshot(bytes).then(|| if in_index { bytes.len() - 10 } else { 12 })
        })?;
        for format in ["text", "resp"] {
            let args = format!("dump data --base --skip-damage --format {format}");
            let dump = run(server.dir(), &args);
            assert_eq!(
                (dump.status, count(&dump.out, "list:")),
                (1, shown),
                "{dump:?}"
            );
            assert_eq!(count(&dump.errors, "missing: "), 1, "{dump:?}");
        }
    }
    Ok(())
}
