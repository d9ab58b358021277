//! `dump` and `inspect` show what a real server has written.

use serde_json::json;

use super::*;

/// Returns the lines of a dump without their times and cursors.
fn ops(dir: &Path, args: &str) -> Vec<String> {
    let rest = |line: &str| line.splitn(3, ' ').nth(2).unwrap().into();
    text(dir, args).lines().map(rest).collect()
}

#[test]
fn a_keys_history_has_its_changes_with_their_times() -> Result<()> {
    let server = start("")?;
    let dir = server.dir();
    let mut client = server.connect()?;
    let start = jiff::Timestamp::now();
    for command in [
        "SET k 1",
        "SET other 1",
        "INCR k",
        "PEXPIREAT k 4102444800000",
        "FLUSHDB",
        "SELECT 3",
        "MSET k a j b",
        "DEL k",
    ] {
        ask(&mut client, command)?;
    }
    let history = [
        "db0 put SET k 1",
        "db0 put SET k 2 KEEPTTL",
        "db0 expire PEXPIREAT k 4102444800000",
        "db0 flush FLUSHDB",
        "db3 put SET k a",
        "db3 del DEL k",
    ];
    assert_eq!(ops(dir, "dump data --match k"), history);

    let events = json_lines(dir, "dump data --match k");
    let field = |index: usize, name: &str| events[index][name].as_str().unwrap().to_owned();
    let times = Vec::from_iter(
        (0..6).map(|index| field(index, "time").parse::<jiff::Timestamp>().unwrap()),
    );
    assert!(times.is_sorted() && start.as_microsecond() <= times[0].as_microsecond());
    assert!(times[5] <= jiff::Timestamp::now());
    assert_eq!(
        (&events[3]["type"], &events[3]["key"]),
        (&json!("flush"), &json!(null))
    );
    assert_eq!(
        (&events[4]["db"], &events[4]["commands"]),
        (&json!(3), &json!([["SET", "k", "a"]]))
    );

    let from = field(1, "cursor");
    let to = field(3, "cursor");
    assert_eq!(
        ops(dir, &format!("dump data --match k --from {from} --to {to}")),
        history[2..4]
    );
    let since = times[1];
    let until = times[3];
    assert_eq!(
        ops(
            dir,
            &format!("dump data --match k --since {since} --until {until}")
        ),
        history[1..4]
    );
    assert_eq!(ops(dir, "dump data --from 0:0:0 --shard 0").len(), 8);

    ask(&mut client, "SAVE")?;
    ask(&mut client, "SET brief 1 PX 1")?;
    poll("the expiry", || {
        Ok((ask(&mut client, "GET brief")? == Reply::Null).then_some(()))
    })?;
    let based = ops(dir, "dump data --base");
    assert_eq!(
        [&*based[0], &*based[2]],
        ["db3 put (snapshot) SET j b", "db3 del (expiry) DEL brief"]
    );
    Ok(())
}

#[test]
fn no_key_disturbs_the_terminal_or_the_json() -> Result<()> {
    let server = start("")?;
    let dir = server.dir();
    let mut client = server.connect()?;
    let text_key = "\x1b]0;x\x07\r\n\u{9b}\u{202e}\x7f\"";
    let binary_key = b"\xff\x00\x1b[2J";
    client.call(&["SET", text_key, text_key])?;
    client.call(&[&b"SADD"[..], binary_key, binary_key])?;
    for args in [
        "dump data",
        "dump data --json",
        "inspect data --stats",
        "inspect data --stats --json",
    ] {
        let out = text(dir, args);
        assert!(
            out.bytes()
                .all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)),
            "{out}"
        );
    }
    let events = json_lines(dir, "dump data");
    assert_eq!(
        [&events[0]["key"], &events[1]["key"]],
        [&json!(text_key), &json!({"base64": "/wAbWzJK"})]
    );
    Ok(())
}

#[test]
fn following_shows_each_record_once_and_ends_with_its_pipe() -> Result<()> {
    let mut server = start("--wal-segment-bytes 4kb")?;
    write(&mut server.connect()?, 0..100)?;
    let mut following = command(server.dir(), "dump data --follow");
    let mut follower = Background::start(following.stderr(Stdio::piped()))?;
    let mut lines = follower.lines();
    for round in 0..4 {
        for number in round * 100..(round + 1) * 100 {
            assert!(lines.next().unwrap().ends_with(&format!(" item:{number}")));
        }
        server.restart()?;
        write(&mut server.connect()?, (round + 1) * 100..(round + 2) * 100)?;
    }
    drop(lines);
    assert!(follower.wait()?.success());
    assert_eq!(
        std::io::read_to_string(follower.0.stderr.take().unwrap())?,
        ""
    );
    assert_eq!(
        text(server.dir(), "dump data --follow --to 0:7")
            .lines()
            .count(),
        7
    );
    Ok(())
}

#[test]
fn inspect_tells_what_is_there_and_what_fills_the_log() -> Result<()> {
    let server = start("")?;
    let dir = server.dir();
    let mut client = server.connect()?;
    write(&mut client, 0..10)?;
    ask(&mut client, "SAVE")?;
    ask(
        &mut client,
        &format!("SET session:1:data {}", "x".repeat(5000)),
    )?;
    let report = json(dir, "inspect data --stats");
    let shard = &report["shards"][0];
    let generation = &report["generations"][0]["number"];
    assert_eq!(
        (&report["kind"], &report["format_version"]),
        (&json!("data"), &json!(2))
    );
    assert_eq!(
        shard["restorable"][0]["from"]["cursor"],
        format!("{generation}:0:0")
    );
    assert_eq!(
        shard["restorable"][0]["to"]["cursor"],
        format!("{generation}:0:11")
    );
    assert_eq!(
        shard["snapshots"][0]["cursor"],
        format!("{generation}:0:10")
    );
    let tallies = |name: &str| {
        let all = shard["stats"][name].as_array().unwrap().iter();
        Value::from_iter(all.map(|tally| json!([tally["name"], tally["count"]])))
    };
    assert_eq!(tallies("ops"), json!([["SET", 1], ["RPUSH", 10]]));
    assert_eq!(tallies("prefixes"), json!([["session:", 1], ["list:", 10]]));
    Ok(())
}

#[test]
fn what_redis_has_no_command_for_is_shown_in_words_and_missing_from_an_export_of_the_log()
-> Result<()> {
    let server = start("")?;
    let dir = server.dir();
    let mut client = server.connect()?;
    let Reply::Integer(token) = ask(&mut client, "LEASE k 600000")? else {
        panic!("the lease is free");
    };
    ask(&mut client, &format!("RELEASE k {token}"))?;
    let history = [
        format!("db0 other k # lease with token {token}"),
        "db0 del (release) DEL k".into(),
    ];
    assert_eq!(ops(dir, "dump data --match k"), history);
    let export = run(dir, "dump data --format resp");
    assert_eq!(
        (export.status, &*export.errors),
        (1, "left out: db0 k, a lease\n")
    );
    // The lease has been released, so the data has nothing that Redis cannot hold.
    assert_eq!(text(dir, "dump data --base --format resp"), "");
    Ok(())
}
