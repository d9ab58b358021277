//! A consumer that has had every change goes on when the log before a snapshot is gone.

use super::*;

/// Returns the kinds of a feed's messages and the keys of its changes, up to its first change or its
/// end. Heartbeats are skipped.
fn first_messages(server: &Server, start: &str) -> Result<Vec<String>> {
    let mut client = server.connect()?;
    ask(&mut client, &format!("CHANGES SUBSCRIBE {start}"))?;
    let mut messages = Vec::new();
    loop {
        let Reply::Array(message) = client.receive()? else {
            panic!("a message is an array");
        };
        match message[0].text().unwrap() {
            "cursor" => continue,
            "change" => messages.push(message[4].text().unwrap().into()),
            kind => messages.push(kind.into()),
        }
        if messages.last().is_some_and(|last| last != "rewound") {
            return Ok(messages);
        }
    }
}

/// Returns a server with the consumers `current` and `behind`, and the cursors of both.
fn with_consumers(shards: usize) -> Result<(Server, [String; 2])> {
    let server = start(&format!("--shards {shards} {NO_RETENTION}"))?;
    let mut client = server.connect()?;
    let now = || -> Result<String> {
        let cursor = ask(&mut server.connect()?, "CHANGES SUBSCRIBE")?;
        Ok(cursor.text().unwrap().into())
    };
    ask(&mut client, "CHANGES CONSUMER CREATE current")?;
    ask(&mut client, "CHANGES CONSUMER CREATE behind")?;
    write(&mut client, 0..20)?;
    let behind = now()?;
    write(&mut client, 20..21)?;
    let current = now()?;
    ask(&mut client, &format!("CHANGES ACK current {current}"))?;
    ask(&mut client, &format!("CHANGES ACK behind {behind}"))?;
    Ok((server, [current, behind]))
}

#[test]
fn a_consumer_with_no_lag_goes_on_after_a_compaction_and_a_restore() -> Result<()> {
    for (shards, restores) in [(1, false), (1, true), (2, false), (2, true)] {
        let (mut server, [current, behind]) = with_consumers(shards)?;
        server.terminate()?;
        let dir = server.dir();
        if restores {
            text(dir, "backup data backup");
            std::fs::remove_dir_all(dir.join("data"))?;
            text(dir, "restore backup data");
        } else {
            text(dir, "compact data");
            text(dir, "compact data");
        }
        server.restart()?;
        ask(&mut server.connect()?, "SET next 1")?;
        ask(&mut server.connect()?, "SAVE")?;
        server.restart()?;
        let expected = &["rewound", "next"][usize::from(!restores)..];
        assert_eq!(first_messages(&server, "CONSUMER current")?, expected);
        assert_eq!(
            first_messages(&server, &format!("FROM {current}"))?,
            ["next"]
        );
        assert_eq!(first_messages(&server, "CONSUMER behind")?, ["resync"]);
        assert_eq!(
            first_messages(&server, &format!("FROM {behind}"))?,
            ["resync"]
        );
    }
    Ok(())
}

#[test]
fn a_consumer_with_no_lag_goes_on_on_a_replica_after_its_full_resync() -> Result<()> {
    for shards in [1, 2] {
        let (mut primary, [current, _]) = with_consumers(shards)?;
        primary.terminate()?;
        text(primary.dir(), "compact data");
        primary.restart()?;
        let replica = start(&format!(
            "--shards {shards} --replication-role replica --replication-primary {}",
            primary.address()
        ))?;
        replica.await_log("the link to the primary is up")?;
        assert!(replica.log()?.contains("full resync"));
        ask(&mut primary.connect()?, "SET next 1")?;
        for start in ["CONSUMER current", &format!("FROM {current}")] {
            assert_eq!(first_messages(&replica, start)?, ["next"]);
        }
        assert_eq!(first_messages(&replica, "CONSUMER behind")?, ["resync"]);
    }
    Ok(())
}

#[test]
fn a_consumer_that_has_missed_a_flush_of_empty_shards_is_lost() -> Result<()> {
    let mut server = start("--shards 2")?;
    ask(&mut server.connect()?, "CHANGES CONSUMER CREATE c")?;
    ask(&mut server.connect()?, "FLUSHALL")?;
    server.terminate()?;
    text(server.dir(), "compact data");
    server.restart()?;
    assert_eq!(first_messages(&server, "CONSUMER c")?, ["resync"]);
    Ok(())
}

#[test]
fn a_cursor_goes_on_when_checkpoints_have_dropped_only_bookkeeping_after_it() -> Result<()> {
    let server = start(NO_RETENTION)?;
    let mut client = server.connect()?;
    for command in [
        "SET first 1",
        "CHANGES CONSUMER CREATE brief",
        "CHANGES CONSUMER DELETE brief",
        "SAVE",
        "SET next 1",
        "SAVE",
    ] {
        ask(&mut client, command)?;
    }
    let dump = run(server.dir(), "dump data --from 0:1");
    assert!(dump.errors.contains("missing: the 2 records"), "{dump:?}");
    assert_eq!(first_messages(&server, "FROM 0:1")?, ["next"]);
    assert_eq!(first_messages(&server, "FROM 0:0")?, ["resync"]);
    Ok(())
}
