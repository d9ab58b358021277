//! A wrong path or argument gets a clear message, and changes nothing.

use std::fs;

use super::*;

#[test]
fn each_gets_one_line_that_names_the_cause_and_nothing_is_written() -> Result<()> {
    let server = start("--wal-segment-bytes 4kb")?;
    let mut stranger = start("--wal-segment-bytes 4kb")?;
    stranger.terminate()?;
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let dir = scratch.path();
    fs::rename(stranger.dir().join("data"), dir.join("stopped"))?;
    text(dir, "backup stopped backup");
    fs::create_dir(dir.join("empty"))?;
    fs::create_dir(dir.join("redis"))?;
    fs::write(dir.join("redis/dump.rdb"), b"REDIS0012\xfa\x09redis-ver")?;
    fs::write(
        dir.join("appendonly.aof"),
        "*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n",
    )?;
    let before = files(dir);
    // This lies outside `dir`, since the server goes on changing its files.
    std::os::unix::fs::symlink(server.dir().join("data"), stranger.dir().join("live"))?;
    let live = format!("../{}/live", stranger.dir().file_name().unwrap().display());

    let mut cases = vec![];
    for args in [
        "inspect @",
        "verify @",
        "dump @",
        "digest @",
        "repair @",
        "compact @",
        "backup @ new",
        "restore @ new",
    ] {
        for (path, cause) in [
            ("no\x1b[2J\nwhere", r"no\u{1b}[2J\nwhere: No such file"),
            ("empty", "empty is empty"),
            ("redis", "holds Redis's \"dump.rdb\""),
            ("redis/dump.rdb", "is a Redis RDB file"),
            ("appendonly.aof", "is a Redis AOF file"),
            ("stopped/MANIFEST", "Give the whole data directory"),
        ] {
            cases.push((args.replace('@', path), 2, cause));
        }
    }
    let others = [
        ("repair LIVE --accept-loss", 1, "is in use"),
        ("compact LIVE", 1, "is in use"),
        ("restore LIVE new", 1, "is in use"),
        ("restore backup redis", 1, "is not empty"),
        ("restore backup stopped", 1, "is not empty"),
        ("restore backup appendonly.aof", 2, "is a Redis AOF file"),
        ("restore backup backup/new", 1, "is within backup"),
        ("restore backup new --until 1h~ago", 1, "does not cover"),
        ("restore backup new --until teatime", 2, "expected RFC 3339"),
        ("restore backup new --to 17", 2, "expected a cursor"),
        ("restore backup new --to 3:0", 1, "has no shard 3"),
        ("backup LIVE backup", 1, "the backup of another history"),
        ("backup LIVE stopped", 1, "holds a data directory"),
        ("backup stopped redis", 1, "and no backup"),
        ("backup stopped stopped", 1, "is within stopped"),
        (
            "backup stopped new --follow --interval 99ms",
            2,
            "at least 100ms",
        ),
        ("verify redis://127.0.0.1:1", 2, "works only as the source"),
        ("backup stopped new --keep 7", 2, "expected a duration"),
        ("repair stopped --from LIVE", 1, "another history"),
        ("compact backup", 1, "is a backup"),
        ("dump stopped --from 0:5", 1, "does not cover"),
        ("dump stopped --to 7:0:0", 1, "does not cover"),
        ("dump stopped --shard 1", 1, "has no shard 1"),
    ];
    cases.extend(others.map(|(args, status, cause)| (args.replace("LIVE", &live), status, cause)));
    for (args, status, cause) in cases {
        let outcome = run(dir, &args);
        assert!(outcome.errors.contains(cause), "{args}: {outcome:?}");
        assert_eq!(
            (
                outcome.status,
                outcome.errors.lines().count(),
                &*outcome.out
            ),
            (status, 1, ""),
            "{args}"
        );
        let as_json: Value = serde_json::from_str(&run(dir, &format!("{args} --json")).out)?;
        assert!(as_json["error"].is_string());
    }
    assert!(files(dir) == before);
    Ok(())
}

#[test]
fn reading_changes_nothing_in_the_source() -> Result<()> {
    let mut server = start("--wal-segment-bytes 4kb")?;
    write(&mut server.connect()?, 0..100)?;
    server.kill()?;
    let before = files(&server.dir().join("data"));
    for args in [
        "inspect data --stats",
        "verify data",
        "dump data",
        "digest data",
        "backup data backup",
        "repair data",
        "restore data new",
    ] {
        text(server.dir(), args);
    }
    assert!(files(&server.dir().join("data")) == before);
    Ok(())
}

#[test]
fn a_server_refuses_a_backup_as_its_data_directory() -> Result<()> {
    let server = start("")?;
    text(server.dir(), "backup data backup");
    let refusal = served(&server.dir().join("backup")).unwrap_err();
    assert!(refusal.to_string().contains("wal-tools restore"));
    Ok(())
}

#[test]
fn only_the_last_directory_of_a_destination_is_created() -> Result<()> {
    let server = start("")?;
    write(&mut server.connect()?, 0..3)?;
    let url = format!("redis://{}", server.address());
    text(server.dir(), "backup data backup");
    for source in ["backup data", "restore backup", &format!("import {url}")] {
        let outcome = run(server.dir(), &format!("{source} volume/copy"));
        assert_ne!(outcome.status, 0);
        let is_explained = outcome.errors.contains("volume does not exist");
        assert!(is_explained, "{outcome:?}");
        assert!(!server.dir().join("volume").exists());
    }
    Ok(())
}

#[test]
fn no_message_has_the_password_of_a_url() -> Result<()> {
    let dir = tempfile::tempdir()?;
    for args in [
        "URL",
        "verify URL",
        "backup URL copy",
        "import data URL",
        "import a b URL",
        "import URL data",
    ] {
        let outcome = run(
            dir.path(),
            &args.replace("URL", "redis://app:31337@127.0.0.1:1"),
        );
        assert_ne!(outcome.status, 0);
        assert!(!format!("{outcome:?}").contains("31337"), "{outcome:?}");
    }
    Ok(())
}
