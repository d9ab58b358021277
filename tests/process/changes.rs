//! These tests cover `CHANGES SUBSCRIBE` over TCP.

use std::process::{Command, Stdio};

use super::*;
use crate::support::dataset::{contents, write_at_random};
use crate::support::server::{Background, FREE_PORT};

/// Returns the words of the next message. A nil becomes an empty word, and a list of commands is
/// left out.
fn next_message(client: &mut Client) -> Result<Vec<String>> {
    let word = |item: &Reply| match item {
        Reply::Integer(number) => number.to_string(),
        item => item.text().unwrap_or_default().into(),
    };
    Ok(match client.receive()? {
        Reply::Array(items) => items.iter().map(word).collect(),
        reply => vec![word(&reply)],
    })
}

pub fn next_but_heartbeats(client: &mut Client) -> Result<Vec<String>> {
    loop {
        let message = next_message(client)?;
        if message[0] != "cursor" {
            return Ok(message);
        }
    }
}

pub fn info(client: &mut Client, field: &str) -> Result<String> {
    let text = ask(client, "INFO")?;
    let mut lines = text.text().unwrap().lines();
    Ok(lines
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))
        .unwrap()
        .into())
}

#[test]
fn a_subscribed_connection_gets_changes_and_heartbeats_and_takes_only_a_few_commands() -> Result<()>
{
    // With these settings, only the subscriber's request for a sync makes the log sync.
    let server = start("--durability snapshot --snapshot-interval-ms 0")?;
    let mut writer = server.connect()?;
    let mut client = server.connect()?;
    ask(&mut writer, "CHANGES CONSUMER CREATE c")?;
    assert_error(
        ask(&mut client, "CHANGES SUBSCRIBE FROM 0:7")?,
        "ERR change cursor is ahead",
    );
    client.send_raw(b"CHANGES SUBSCRIBE VALUES\r\nPING\r\nGET a\r\n")?;
    let start = next_message(&mut client)?.remove(0);
    let cursor = |sequence: u64| format!("{}{sequence}", start.strip_suffix('1').unwrap());
    assert_eq!(next_but_heartbeats(&mut client)?, ["PONG"]);
    assert!(next_but_heartbeats(&mut client)?[0].starts_with("ERR Can't execute 'get'"));

    ask(&mut writer, "SET a 1")?;
    assert_eq!(
        next_but_heartbeats(&mut client)?,
        ["change", &cursor(2), "0", "put", "a", "1"]
    );
    assert_eq!(next_message(&mut client)?, ["cursor", &cursor(2)]);
    assert_eq!(info(&mut writer, "cdc_subscribers")?, "1");
    client.send(&["CHANGES", "ACK", "c", &cursor(2)])?;
    client.send_raw(b"CHANGES UNSUBSCRIBE\r\nGET a\r\nCHANGES SUBSCRIBE CONSUMER c\r\nQUIT\r\n")?;
    for expected in ["OK", "OK", "1", &cursor(2), "OK"] {
        assert_eq!(next_but_heartbeats(&mut client)?, [expected]);
    }
    assert_closed(&mut client);
    poll("the subscription to end", || {
        Ok((info(&mut writer, "cdc_subscribers")? == "0").then_some(()))
    })
}

#[test]
fn a_subscriber_that_stops_reading_holds_up_neither_writers_nor_a_stop() -> Result<()> {
    let limits = "--wal-segment-bytes 1mb --cdc-retain-bytes 0 --cdc-max-pinned-bytes 2mb";
    let mut server = start(&format!("--durability everysec {limits}"))?;
    let [mut writer, mut slow, mut stalled] =
        [server.connect()?, server.connect()?, server.connect()?];
    for client in [&mut slow, &mut stalled] {
        ask(client, "CHANGES SUBSCRIBE VALUES")?;
    }
    let value = "x".repeat(100_000);
    for number in 0..600 {
        assert_eq!(writer.call(&["SET", "k", &value])?, Reply::ok());
        if number % 100 == 99 {
            ask(&mut writer, "SAVE")?;
        }
    }
    for sequence in 1.. {
        let message = next_but_heartbeats(&mut slow)?;
        if message[0] == "resync" {
            break;
        }
        assert!(message[1].ends_with(&format!(":0:{sequence}")) && sequence < 600);
    }
    assert_closed(&mut slow);
    assert!(server.terminate()?.success());
    Ok(())
}

/// A mirror applies whole records to Redis, and remembers the cursor of the last one.
struct Mirror {
    redis: Client,
    cursor: Option<String>,
    /// The commands of the record, or the snapshot, that may not be complete yet.
    pending: (String, Vec<Vec<Vec<u8>>>),
}

impl Mirror {
    fn subscribe(&mut self, server: &Server) -> Result<Client> {
        let mut client = server.connect()?;
        let from = self.cursor.as_deref().unwrap_or("SNAPSHOT");
        let start = ask(
            &mut client,
            &format!("CHANGES SUBSCRIBE EFFECTS FROM {from}"),
        )?;
        self.pending = (start.text().unwrap().into(), Vec::new());
        Ok(client)
    }

    /// Handles one message, and returns whether it was a change.
    fn advance(&mut self, client: &mut Client) -> Result<bool> {
        let items = |reply| match reply {
            Reply::Array(items) => items,
            other => panic!("{other:?}"),
        };
        let mut message = items(client.receive()?);
        let kind = message[0].text().unwrap();
        let cursor = message[1].text().unwrap().to_owned();
        assert!(["change", "cursor"].contains(&kind), "{message:?}");
        let sequence = |cursor: &str| cursor.rsplit(':').next().unwrap().parse::<u64>().unwrap();
        if kind == "cursor" || cursor != self.pending.0 {
            let (done, commands) =
                std::mem::replace(&mut self.pending, (cursor.clone(), Vec::new()));
            for command in commands {
                let reply = self.redis.call(&command)?;
                assert!(!matches!(reply, Reply::Error(_)), "{command:?}: {reply:?}");
            }
            self.cursor = Some(done);
        }
        let is_change = kind == "change";
        if let Reply::Integer(db) = *message.get(2).unwrap_or(&Reply::Null) {
            assert!(self.cursor.as_deref().map(sequence) < Some(sequence(&cursor)));
            self.pending
                .1
                .push(vec![b"SELECT".into(), db.to_string().into()]);
            let bytes = |word| match word {
                Reply::Bulk(bytes) => bytes,
                other => panic!("{other:?}"),
            };
            let commands = items(message.pop().unwrap()).into_iter();
            self.pending
                .1
                .extend(commands.map(|command| items(command).into_iter().map(bytes).collect()));
        }
        Ok(is_change)
    }
}

#[test]
#[ignore = "needs redis-server, 7.4 or later, on PATH"]
fn effects_mirror_the_data_into_redis_across_kills_and_checkpoints() -> Result<()> {
    let redis = Server::start(
        "redis-server",
        ["--bind", "127.0.0.1", "--port", FREE_PORT, "--save", ""],
    )?;
    for seed in 0..3 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut server =
            start("--durability everysec --wal-segment-bytes 4kb --cdc-retain-bytes 0")?;
        write_at_random(&mut server.connect()?, &mut rng, 2000)?;
        ask(&mut server.connect()?, "CHANGES CONSUMER CREATE mirror")?;
        ask(&mut server.connect()?, "SAVE")?;
        let mut mirror = Mirror {
            redis: redis.connect()?,
            cursor: None,
            pending: Default::default(),
        };
        ask(&mut mirror.redis, "FLUSHALL")?;
        for round in 0..10 {
            let mut feed = mirror.subscribe(&server)?;
            let mut writer = server.connect()?;
            write_at_random(&mut writer, &mut rng, 1000)?;
            ask(&mut writer, ["BGSAVE", "SET brief 1 PX 1"][round % 2])?;
            for _ in 0..rng.u32(..1000) {
                if !mirror.advance(&mut feed)? {
                    break;
                }
            }
            if let Some(cursor) = &mirror.cursor {
                ask(&mut writer, &format!("CHANGES ACK mirror {cursor}"))?;
            }
            server.restart()?;
        }
        let mut feed = mirror.subscribe(&server)?;
        let mut client = server.connect()?;
        let expected = contents(&mut client)?;
        while !mirror.cursor.as_ref().is_some_and(|cursor| {
            cursor.ends_with(&format!(
                ":{}",
                info(&mut client, "wal_last_sequence").unwrap()
            ))
        }) {
            mirror.advance(&mut feed)?;
        }
        assert!(
            expected.len() > 50 && !server.dir().join("data/shard-0/000000000001.wal").exists()
        );
        assert_eq!(contents(&mut mirror.redis)?, expected, "seed {seed}");
    }
    Ok(())
}

#[test]
#[ignore = "needs python3 with redis-py on PATH"]
fn the_example_mirrors_strings_into_sqlite_although_it_is_killed() -> Result<()> {
    const LIST: &str = "import sqlite3
for db, key, value in sqlite3.connect('mirror.db').execute('SELECT * FROM strings ORDER BY db, key'):
    print(db, list(key), list(value))";
    let limits = "--wal-segment-bytes 16kb --cdc-retain-bytes 0";
    let server = start(&format!("--durability everysec {limits}"))?;
    let mut client = server.connect()?;
    let mut rng = fastrand::Rng::with_seed(1);
    let python = |args: &[&str]| {
        let mut command = Command::new("python3");
        command.args(args).current_dir(server.dir());
        command
    };
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/mirror_to_sqlite.py");
    // The example first starts from a snapshot, then resumes from its cursor, and finally falls so
    // far behind that it reloads.
    for checkpoints in [1, 0, 4] {
        for _ in 0..checkpoints {
            write_at_random(&mut client, &mut rng, 1500)?;
            ask(&mut client, "SAVE")?;
        }
        write_at_random(&mut client, &mut rng, 100)?;
        let url = format!("redis://{}", server.address());
        let _mirror = Background::start(&mut python(&[example, &url, "mirror.db"]))?;
        write_at_random(&mut client, &mut rng, 300)?;

        let mut expected = String::new();
        for (db, key) in contents(&mut client)?.into_keys() {
            ask(&mut client, &format!("SELECT {db}"))?;
            if let Reply::Bulk(value) = client.call(&[b"GET", &key[..]])? {
                expected += &format!("{db} {key:?} {value:?}\n");
            }
        }
        assert!(expected.lines().count() > 10);
        poll("the mirror to catch up", || {
            let listed = python(&["-c", LIST]).stderr(Stdio::null()).output()?;
            Ok((listed.stdout == expected.as_bytes()).then_some(()))
        })?;
    }
    Ok(())
}
