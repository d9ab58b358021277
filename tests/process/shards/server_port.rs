//! The server port of several shards answers as one server, also while slots migrate.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::changes::{info, next_but_heartbeats};
use crate::support::dataset::contents;
use crate::support::server::{Background, FREE_PORT};

fn items(reply: Reply) -> Vec<Reply> {
    match reply {
        Reply::Array(items) => items,
        other => panic!("{other:?} is not an array"),
    }
}

fn fill(client: &mut Client, count: usize) -> Result<BTreeSet<String>> {
    let keys = BTreeSet::from_iter((0..count).map(|number| format!("page:{number}")));
    for key in &keys {
        send(client, &format!("SET {key} 1"))?;
    }
    for _ in &keys {
        assert_eq!(client.receive()?, Reply::ok());
    }
    Ok(keys)
}

fn scan(client: &mut Client) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    let mut cursor = 0_u64;
    loop {
        let mut page = items(ask(client, &format!("SCAN {cursor} COUNT 7"))?);
        keys.extend(items(page.remove(1)).into_iter().map(show));
        cursor = show(page.remove(0)).parse().unwrap();
        assert!(cursor < 1 << 53);
        if cursor == 0 {
            keys.sort();
            return Ok(keys);
        }
    }
}

/// Runs `work` while the first slots go from shard to shard. It is repeated until they have made
/// `moves` moves.
fn while_slots_move(
    server: &Server,
    shards: u16,
    moves: u16,
    mut work: impl FnMut() -> Result<()>,
) -> Result<()> {
    let is_over = AtomicBool::new(false);
    let mut mover = server.connect()?;
    std::thread::scope(|scope| {
        let moving = scope.spawn(|| {
            let mut targets = (1..=moves).map(|count| count % shards);
            let moved = targets.try_for_each(|to| move_slots(&mut mover, "0-3999", to).map(drop));
            is_over.store(true, Relaxed);
            moved
        });
        while !is_over.load(Relaxed) {
            work()?;
        }
        moving.join().unwrap()
    })
}

#[test]
fn commands_on_all_keys_see_each_key_once_while_slots_move() -> Result<()> {
    for shards in [2, 4] {
        let server = start(&format!(
            "--shards {shards} --durability everysec --wal-segment-bytes 64kb"
        ))?;
        let mut client = server.connect()?;
        let keys = Vec::from_iter(fill(&mut client, 500)?);
        let one_shard = start("--durability memory")?;
        fill(&mut one_shard.connect()?, 500)?;
        let digest = show(ask(&mut one_shard.connect()?, "RUVIO DIGEST")?);
        while_slots_move(&server, shards, 12, || {
            assert_eq!(scan(&mut client)?, keys);
            assert_eq!(items(ask(&mut client, "KEYS *")?).len(), keys.len());
            expect(
                &mut client,
                &format!("DBSIZE => 500\nRUVIO DIGEST => {digest}"),
            );
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn connections_are_spread_and_each_gets_the_figures_of_the_whole_server() -> Result<()> {
    let (server, [mut first, mut second]) = two_shards("--maxmemory 100mb")?;
    let mut clients = [server.connect()?, server.connect()?];
    expect(&mut clients[0], "RANDOMKEY => nil\nSET {a} 1 EX 100 => OK");
    for client in &mut clients {
        expect(client, "RANDOMKEY => {a}");
    }
    expect(&mut clients[1], "SET {b} 1 => OK");
    for client in &mut clients {
        for (field, value) in [
            ("ruvio_shard_id", "all"),
            ("connected_clients", "4"),
            ("maxmemory", "104857600"),
            ("keys", "2"),
        ] {
            assert_eq!(info(client, field)?, value);
        }
        assert!(info(client, "db0")?.starts_with("keys=2,expires=1,avg_ttl="));
        let metrics = show(ask(client, "INFO prometheus")?);
        assert_eq!(metrics.matches("# TYPE ruvio_connected_clients").count(), 1);
        assert_eq!(metrics.matches("\nruvio_connected_clients{").count(), 2);
        assert!(matches!(ask(client, "LASTSAVE")?, Reply::Integer(1..)));
    }
    for (shard, client) in [&mut first, &mut second].into_iter().enumerate() {
        assert_eq!(info(client, "connected_clients")?, "2");
        assert_eq!(info(client, "ruvio_shard_id")?, shard.to_string());
        expect(client, "DBSIZE => 1");
    }
    Ok(())
}

#[test]
fn what_could_see_only_one_shard_is_refused_and_scripts_follow_their_first_key() -> Result<()> {
    let (server, _clients) = two_shards("")?;
    for mut client in [server.connect()?, server.connect()?] {
        expect(
            &mut client,
            r#"FLUSHALL => OK
               EVAL "return redis.call('INCR', '{a}')" 0 => 1
               EVAL "pcall(redis.call, 'INCR', '{b}') return redis.call('INCR', '{b}')" 0 => 2
               EVAL "redis.call('INCR', '{a}') redis.call('INCR', '{b}')" 0 => CROSSSLOT
               GET {a} => 1
               EVAL "return redis.call('KEYS', '*')" 0 => ERR 'keys' covers all shards
               CHANGES START => ERR 'changes|start' cannot cover all shards
               EVAL "return redis.call('SCAN', 0, 'SLOT', 15495)[2]" 0 => [{a}]
               MULTI => OK
               EVAL "return redis.call('INCR', '{b}')" 0 => QUEUED
               EXEC => [3]
               MULTI => OK
               DBSIZE => ERR 'dbsize' covers all shards
               CHANGES ACK name 0:0:0 => ERR 'changes|ack' covers all shards
               EXEC => EXECABORT
               CHANGES SUBSCRIBE FROM 0:1 => ERR change cursor needs a part for each of the 2 shards
               CHANGES SUBSCRIBE FROM 0:1,1:999 => ERR change cursor is ahead
               SSUBSCRIBE {a} => [ssubscribe {a} 1]
               SSUBSCRIBE {b} => [ssubscribe {b} 2]"#,
        );
        let mut publisher = server.connect()?;
        for channel in ["{a}", "{b}"] {
            ask(&mut publisher, &format!("SPUBLISH {channel} hello"))?;
            assert_eq!(
                show(client.receive()?),
                format!("[smessage {channel} hello]")
            );
        }
    }
    Ok(())
}

/// A consumer that knows nothing of shards. It applies changes when a `cursor` message closes them.
#[derive(Default)]
struct Mirror {
    values: BTreeMap<String, String>,
    cursor: Option<String>,
}

impl Mirror {
    fn subscribe(&self, server: &Server) -> Result<Client> {
        let mut feed = server.connect()?;
        let from = self.cursor.as_deref().unwrap_or("SNAPSHOT");
        let reply = ask(
            &mut feed,
            &format!("CHANGES SUBSCRIBE FROM {from} VALUES MARKS"),
        )?;
        assert!(matches!(reply, Reply::Bulk(_)), "{reply:?}");
        Ok(feed)
    }

    /// Reads up to the next `cursor` message. Every value is a counter, so it shows any change that
    /// is missing, repeated or out of order.
    fn advance(&mut self, feed: &mut Client) -> Result<()> {
        let is_from_snapshot = self.cursor.is_none();
        loop {
            let message = Vec::from_iter(items(feed.receive()?).into_iter().map(show));
            match &Vec::from_iter(message.iter().map(String::as_str))[..] {
                ["cursor", cursor] => {
                    self.cursor = Some(cursor.to_string());
                    return Ok(());
                }
                ["change", _, _, "flush", ..] => self.values.clear(),
                ["change", _, _, "put", key, value] => {
                    let old = self.values.insert(key.to_string(), value.to_string());
                    let expected = old
                        .as_ref()
                        .map_or(1, |old| old.parse::<u32>().unwrap() + 1);
                    let is_new = is_from_snapshot && old.is_none();
                    assert!(
                        is_new || *value == expected.to_string(),
                        "{message:?} after {old:?}"
                    );
                }
                other => panic!("{other:?}"),
            }
        }
    }

    fn catch_up(&mut self, server: &Server) -> Result<()> {
        let mut client = server.connect()?;
        let mut expected = BTreeMap::new();
        for key in scan(&mut client)? {
            let value = show(ask(&mut client, &format!("GET {key}"))?);
            expected.insert(key, value);
        }
        let now = show(ask(&mut client, "CHANGES SUBSCRIBE")?);
        let mut feed = self.subscribe(server)?;
        while self.cursor.as_ref() != Some(&now) {
            self.advance(&mut feed)?;
        }
        assert_eq!(self.values, expected);
        Ok(())
    }
}

#[test]
fn one_feed_keeps_each_keys_order_through_moves_flushes_and_kills() -> Result<()> {
    for shards in [2, 4] {
        let mut server = start(&format!(
            "--shards {shards} --durability always --wal-segment-bytes 64kb"
        ))?;
        let mut rng = fastrand::Rng::with_seed(shards.into());
        let mut live = Mirror::default();
        let mut from_snapshots = Vec::new();
        for _ in 0..3 {
            let mut writer = server.connect()?;
            let mut feed = live.subscribe(&server)?;
            while_slots_move(&server, shards, shards, || {
                for _ in 0..20 {
                    send(&mut writer, &format!("INCR key:{}", rng.u8(..30)))?;
                }
                (0..20).try_for_each(|_| writer.receive().map(drop))?;
                match rng.u8(..12) {
                    0 => expect(&mut writer, "FLUSHALL => OK"),
                    1 | 2 if from_snapshots.len() < 5 => {
                        let mut mirror = Mirror::default();
                        mirror.advance(&mut mirror.subscribe(&server)?)?;
                        from_snapshots.push(mirror);
                    }
                    _ => {}
                }
                live.advance(&mut feed)
            })?;
            expect(
                &mut writer,
                "FLUSHALL => OK\nINCR key:0 => 1\nINCR key:1 => 1",
            );
            server.restart()?;
        }
        let from_start = Mirror {
            cursor: Some("0:0:0".into()),
            ..Mirror::default()
        };
        for mut mirror in from_snapshots.into_iter().chain([live, from_start]) {
            mirror.catch_up(&server)?;
        }
    }
    Ok(())
}

#[test]
fn snapshots_on_either_side_of_a_flush_give_the_data_after_it() -> Result<()> {
    let (server, [mut first, _]) = two_shards("")?;
    let mut client = server.connect()?;
    expect(
        &mut client,
        "INCR {a} => 1\nINCR {b} => 1\nSAVE => OK\nFLUSHALL => OK",
    );
    expect(&mut client, "INCR {b}new => 1\nINCR {a}new => 1");
    // A migration from shard 0 makes that shard take a snapshot.
    move_slots(&mut first, "0-0", 1)?;
    Mirror::default().catch_up(&server)
}

#[test]
fn a_named_consumer_covers_the_server() -> Result<()> {
    let (server, [mut first, mut second]) = two_shards("")?;
    let mut client = server.connect()?;
    expect(
        &mut client,
        "CHANGES CONSUMER CREATE c FROM 0:0,1:9 => ERR change cursor is ahead
         CHANGES CONSUMER LIST => []",
    );
    let created = show(ask(&mut client, "CHANGES CONSUMER CREATE c")?);
    assert_eq!(created.split(',').count(), 2);
    expect(
        &mut client,
        "CHANGES CONSUMER CREATE c => ERR change consumer already exists\nSET {a} 1 => OK\nSET {b} 1 => OK",
    );
    assert!(info(&mut client, "cdc_consumer0")?.starts_with("name=c,lag_records=2,"));
    let mut feed = server.connect()?;
    expect(
        &mut feed,
        &format!("CHANGES SUBSCRIBE CONSUMER c => {created}"),
    );
    next_but_heartbeats(&mut feed)?;
    let cursor = next_but_heartbeats(&mut feed)?.remove(1);
    send(&mut feed, &format!("CHANGES ACK c {cursor}"))?;
    while feed.receive()? != Reply::ok() {}
    let listed = format!("[[name c cursor {cursor} lag_records 0");
    assert!(show(ask(&mut client, "CHANGES CONSUMER LIST")?).starts_with(&listed));

    // Only shard 1 has the next acknowledgement, as after a crash. Going on from there would give an
    // older value after a newer one, or flush what has been written since.
    for is_flush in [false, true] {
        let now = show(ask(&mut server.connect()?, "CHANGES SUBSCRIBE")?);
        expect(
            &mut client,
            &format!("CHANGES ACK c {now} => OK\nSET {{b}} 2 => OK"),
        );
        if is_flush {
            expect(&mut client, "FLUSHALL => OK");
        } else {
            move_slots(&mut first, RANGE, 1)?;
        }
        expect(&mut client, "SET {b} 3 => OK");
        let own = show(ask(&mut server.connect_to(1)?, "CHANGES SUBSCRIBE")?);
        expect(&mut second, &format!("CHANGES ACK c {own} => OK"));
        let mut feed = server.connect()?;
        ask(&mut feed, "CHANGES SUBSCRIBE CONSUMER c")?;
        assert_eq!(next_but_heartbeats(&mut feed)?[0], "resync");
    }
    // Shard 0 had no keys, and its acknowledgement must pass the flush all the same.
    expect(&mut client, "FLUSHALL => OK");
    let now = show(ask(&mut server.connect()?, "CHANGES SUBSCRIBE")?);
    expect(
        &mut client,
        &format!("CHANGES ACK c {now} => OK\nSET {{a}} 1 => OK\nFLUSHALL => OK"),
    );
    let now = show(ask(&mut server.connect()?, "CHANGES SUBSCRIBE")?);
    expect(
        &mut client,
        &format!("CHANGES ACK c {now} => OK\nSET last 1 => OK"),
    );
    let mut feed = server.connect()?;
    ask(&mut feed, "CHANGES SUBSCRIBE CONSUMER c")?;
    assert_eq!(next_but_heartbeats(&mut feed)?[4], "last");
    expect(&mut client, "CHANGES CONSUMER DELETE c => 1");
    expect(&mut first, "CHANGES CONSUMER LIST => []");
    Ok(())
}

#[test]
#[ignore = "needs redis-cli, redis-server and python3 with redis-py on PATH"]
fn the_usual_tools_and_mirrors_are_exact_through_moves_flushes_and_kills() -> Result<()> {
    const LIST: &str = "import sqlite3
for key, value in sqlite3.connect('mirror.db').execute('SELECT key, value FROM strings ORDER BY key'):
    print(key.decode(), value.decode())";
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/mirror_to_sqlite.py");
    let redis_args = ["--bind", "127.0.0.1", "--port", FREE_PORT, "--save", ""];
    for shards in [1, 2, 4] {
        let ports = Ports::reserve(5)?;
        let mut server = start(&format!(
            "--shards {shards} --durability always --wal-segment-bytes 64kb --address {}",
            ports.first
        ))?;
        let dir = server.dir().to_owned();
        let program = |name: &str, args: &[&str]| {
            let mut command = Command::new(name);
            command.args(args).current_dir(&dir).stderr(Stdio::null());
            command
        };
        let output = |name: &str, args: &[&str]| -> Result<String> {
            Ok(String::from_utf8_lossy(&program(name, args).output()?.stdout).into())
        };
        let port = ports.first.port().to_string();
        let url = format!("redis://{}", ports.first);
        let _mirror = Background::start(&mut program("python3", &[example, &url, "mirror.db"]))?;
        for _ in 0..2 {
            server.restart()?;
            let mut client = server.connect()?;
            expect(&mut client, "SET flushed 1 => OK\nFLUSHALL => OK");
            let keys = fill(&mut client, 300)?;
            let mut check = || {
                for number in 0..20 {
                    ask(&mut client, &format!("INCR page:{number}"))?;
                }
                let scanned = output("redis-cli", &["-p", &port, "--scan"])?;
                let mut scanned = Vec::from_iter(scanned.lines());
                scanned.sort_unstable();
                assert_eq!(scanned, Vec::from_iter(&keys));
                let sampled = output("redis-cli", &["-p", &port, "--bigkeys"])?;
                assert!(sampled.contains("Sampled 300 keys"), "{sampled}");
                Ok(())
            };
            match shards {
                1 => check()?,
                _ => while_slots_move(&server, shards, shards, check)?,
            }
        }
        let mut client = server.connect()?;
        let mut expected = String::new();
        for key in scan(&mut client)? {
            expected += &format!("{key} {}\n", show(ask(&mut client, &format!("GET {key}"))?));
        }
        poll("the mirror to catch up", || {
            Ok((output("python3", &["-c", LIST])? == expected).then_some(()))
        })?;

        let redis = Server::start("redis-server", redis_args)?;
        let mut mirror = redis.connect()?;
        let mut feed = server.connect()?;
        let end = show(ask(&mut server.connect()?, "CHANGES SUBSCRIBE")?);
        ask(&mut feed, "CHANGES SUBSCRIBE FROM 0:0:0 EFFECTS MARKS")?;
        loop {
            let mut message = items(feed.receive()?);
            match message.pop().unwrap() {
                Reply::Array(commands) => {
                    for command in commands {
                        mirror.call(&Vec::from_iter(items(command).into_iter().map(show)))?;
                    }
                }
                cursor if cursor.text() == Some(&end) => break,
                _ => {}
            }
        }
        // A server with several shards stays in database 0 when `contents` selects another.
        let mut expected = contents(&mut client)?;
        expected.retain(|(db, _), _| *db == 0);
        assert_eq!(contents(&mut mirror)?, expected);
    }
    Ok(())
}

#[test]
fn a_script_on_any_shard_can_be_killed_through_the_server_port() -> Result<()> {
    for shard in 0..2 {
        let server = start("--shards 2 --script-max-time-ms 100000")?;
        let mut client = Client::socket(server.address_of(shard))?;
        client.write_all(b"EVAL 'while true do end' 0\r\n")?;
        client.set_read_timeout(Some(std::time::Duration::from_millis(200)))?;
        // A connection that comes before the script has started finds nothing to kill, or is given
        // to the script's shard. So the test tries again until the script has ended.
        let mut killers = Vec::new();
        poll("the script to end", || {
            let mut killer = Client::socket(server.address())?;
            killer.write_all(b"SCRIPT KILL\r\n")?;
            killers.push(killer);
            Ok(client.peek(&mut [0]).ok())
        })?;
        client.set_read_timeout(None)?;
        let reply = Client::over(client.try_clone()?, client).receive()?;
        assert_error(reply, "ERR Script killed");
    }
    Ok(())
}

#[test]
fn no_count_sees_half_of_a_flush() -> Result<()> {
    let server = start("--shards 3 --durability always --wal-segment-bytes 64kb")?;
    let mut flusher = Client::socket(server.address())?;
    let mut writer = Client::over(flusher.try_clone()?, flusher.try_clone()?);
    let mut counter = server.connect()?;
    for _ in 0..40 {
        expect(
            &mut writer,
            "SET {a} 1 => OK\nSET {b} 1 => OK\nSET {c} 1 => OK",
        );
        // A `Client` would hold the request back until it reads the reply.
        flusher.write_all(b"FLUSHALL\r\n")?;
        let count = ask(&mut counter, "DBSIZE")?;
        assert!(matches!(count, Reply::Integer(0 | 3)), "{count:?}");
        assert_eq!(writer.receive()?, Reply::ok());
    }
    Ok(())
}

#[test]
fn a_user_who_deletes_itself_gets_the_reply_on_any_thread() -> Result<()> {
    let (_server, clients) = two_shards("")?;
    for mut client in clients {
        expect(
            &mut client,
            "ACL SETUSER u on nopass +@all => OK\nAUTH u any => OK\nACL DELUSER u => 1",
        );
        assert_closed(&mut client);
    }
    Ok(())
}
