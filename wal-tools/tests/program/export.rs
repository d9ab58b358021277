//! `dump --base --format resp` reproduces the data in a real Redis or in Ruvio, and lists what it
//! leaves out.

use super::*;
use crate::support::dataset::{contents, write_at_random};
use crate::support::server::FREE_PORT;

const LIBRARY: &str = "#!lua name=lib\nredis.register_function('one', function() return 1 end)";
/// These streams have pending ids whose entries were trimmed or deleted, or have no entries at all.
const STREAMS: &str = "
    XADD {s}trimmed 1-0 f a|XADD {s}trimmed 2-0 f b|XADD {s}trimmed 3-0 f c|XGROUP CREATE {s}trimmed g 0
    XREADGROUP GROUP g ann STREAMS {s}trimmed >|XTRIM {s}trimmed MAXLEN 1
    XADD {s}mixed 1-0 f a|XADD {s}mixed 2-0 f b|XADD {s}mixed 3-0 f c|XADD {s}mixed 4-0 f d|XADD {s}mixed 5-0 f e
    XGROUP CREATE {s}mixed g 0|XGROUP CREATE {s}mixed h 0|XGROUP CREATECONSUMER {s}mixed h idle
    XREADGROUP GROUP g ann COUNT 2 STREAMS {s}mixed >|XREADGROUP GROUP g bob STREAMS {s}mixed >
    XREADGROUP GROUP h cat COUNT 3 STREAMS {s}mixed >|XCLAIM {s}mixed g ann 0 3-0 RETRYCOUNT 7
    XTRIM {s}mixed MINID 2|XDEL {s}mixed 3-0 5-0|PEXPIREAT {s}mixed 4102444800000
    XADD {s}emptied 1-0 f a|XGROUP CREATE {s}emptied g 0|XREADGROUP GROUP g ann STREAMS {s}emptied >
    XTRIM {s}emptied MAXLEN 0|XGROUP CREATE {s}empty g $ MKSTREAM|SAVE|COPY {s}mixed {s}copied";

fn ask_all(client: &mut Client, commands: &str) -> Result<()> {
    let mut commands = commands.trim().split(['|', '\n']);
    commands.try_for_each(|command| ask(client, command.trim()).map(drop))
}

/// Runs the commands of an export, and returns the errors among the replies.
pub fn replay(commands: &str, target: &Server) -> Result<Vec<String>> {
    let mut client = target.connect()?;
    client.send_raw(commands.as_bytes())?;
    client.send(&["ECHO", "the end"])?;
    let mut errors = Vec::new();
    loop {
        match client.receive()? {
            Reply::Error(text) => errors.push(text),
            reply if reply.text() == Some("the end") => return Ok(errors),
            _ => {}
        }
    }
}

/// Returns a reply of `XINFO STREAM FULL` without the consumers' times, which no command sets, and
/// without the fields that describe a server's own structures.
fn comparable(reply: Reply) -> Reply {
    const IGNORED: [&str; 7] = [
        "radix-", "idmp-", "pids-", "iids-", "nacked-", "seen-", "active-",
    ];
    let Reply::Array(items) = reply else {
        return reply;
    };
    let mut items = items.into_iter();
    let mut kept = Vec::new();
    while let Some(item) = items.next() {
        let name = item.text().unwrap_or_default();
        if IGNORED.iter().any(|prefix| name.starts_with(prefix)) {
            items.next();
        } else {
            kept.push(comparable(item));
        }
    }
    Reply::Array(kept)
}

fn check_streams_and_functions(target: &Server) -> Result<()> {
    for shards in [1, 2] {
        let server = start(&format!("--shards {shards}"))?;
        let mut client = server.connect()?;
        ask_all(&mut client, STREAMS)?;
        client.call(&["FUNCTION", "LOAD", LIBRARY])?;
        let mut copy = target.connect()?;
        ask_all(&mut copy, "FLUSHALL|FUNCTION FLUSH")?;
        let commands = text(server.dir(), "dump data --base --format resp");
        assert_eq!(replay(&commands, target)?, [""; 0]);
        for key in ["trimmed", "mixed", "emptied", "empty", "copied"] {
            for command in ["XINFO STREAM {s}@ FULL", "PEXPIRETIME {s}@"] {
                let command = command.replace('@', key);
                let expected = comparable(ask(&mut client, &command)?);
                assert_eq!(comparable(ask(&mut copy, &command)?), expected, "{command}");
            }
        }
        assert_eq!(ask(&mut copy, "FCALL one 0")?, Reply::Integer(1));

        let of_log = run(server.dir(), "dump data --format resp");
        let listed = "left out: db0 {s}copied, its pending ids whose entries were deleted\n";
        assert_eq!((of_log.status, &*of_log.errors), (1, listed));
    }
    Ok(())
}

#[test]
fn an_export_into_ruvio_keeps_pending_ids_without_entries_and_functions() -> Result<()> {
    check_streams_and_functions(&start("")?)
}

#[test]
#[ignore = "needs redis-server, 7.4 or later, on PATH"]
fn an_export_into_redis_keeps_pending_ids_without_entries_and_functions() -> Result<()> {
    let args = ["--bind", "127.0.0.1", "--port", FREE_PORT, "--save", ""];
    check_streams_and_functions(&Server::start("redis-server", args)?)
}

#[test]
fn an_export_lists_each_thing_that_it_leaves_out_once() -> Result<()> {
    for shards in [1, 2] {
        let server = start(&format!("--shards {shards}"))?;
        let mut client = server.connect()?;
        ask_all(
            &mut client,
            "BF.ADD bloom\x1b a|BF.ADD deleted a|SAVE|BF.ADD bloom\x1b b|DEL deleted|LEASE lease 600000
            SETV versioned v|XADD delayed DELAY 600000 1-0 f v|XGROUP CREATE delayed g 0
            XREADGROUP GROUP g ann STREAMS delayed >|CHANGES CONSUMER CREATE mirror
            ACL SETUSER app on|SET plain 1",
        )?;
        let export = run(server.dir(), "dump data --base --format resp");
        let mut listed = Vec::from_iter(export.errors.lines());
        listed.sort_unstable();
        let expected = [
            "left out: app, a user",
            r#"left out: db0 "bloom\x1b", a Bloom filter"#,
            "left out: db0 delayed, the delays of its entries",
            "left out: db0 delayed, the delivery of the delayed entries that a group has read past",
            "left out: db0 lease, a lease",
            "left out: db0 versioned, the version of the string",
            "left out: mirror, a named consumer",
        ];
        assert_eq!((export.status, &listed[..]), (1, &expected[..]));
        let target = start("")?;
        assert_eq!(replay(&export.out, &target)?, [""; 0]);
        assert_eq!(ask(&mut target.connect()?, "DBSIZE")?, Reply::Integer(3));
        let selected = text(server.dir(), "dump data --base --format resp --match p*");
        assert!(selected.contains("plain") && !selected.contains("versioned"));
    }
    Ok(())
}

#[test]
#[ignore = "needs redis-server and redis-cli, 7.4 or later, on PATH"]
fn an_export_reproduces_the_data_in_redis() -> Result<()> {
    let redis = Server::start(
        "redis-server",
        ["--bind", "127.0.0.1", "--port", FREE_PORT, "--save", ""],
    )?;
    for seed in 0..8 {
        let server = start("")?;
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut client = server.connect()?;
        write_at_random(&mut client, &mut rng, 2000)?;
        // These deadlines are lifted in time, and have passed by the time of the export.
        let lifted = "SAVE|SELECT 1|FLUSHDB|MULTI|SET lifted 1 PX 1|INCR lifted|PERSIST lifted\
            |HSET fields f 1|HPEXPIRE fields 1 FIELDS 1 f|HPERSIST fields FIELDS 1 f|EXEC";
        for command in lifted.split('|') {
            ask(&mut client, command)?;
        }
        assert_eq!(ask(&mut client, "EXISTS lifted fields")?, Reply::Integer(2));
        std::thread::sleep(std::time::Duration::from_millis(2));
        write_at_random(&mut client, &mut rng, 1000)?;

        ask(&mut redis.connect()?, "FLUSHALL")?;
        let mut dump =
            Background::start(&mut command(server.dir(), "dump data --base --format resp"))?;
        let mut pipe = Command::new("redis-cli");
        pipe.args([
            "-h",
            "127.0.0.1",
            "-p",
            &redis.address().port().to_string(),
            "--pipe",
        ]);
        let piped = Outcome::of(pipe.stdin(dump.0.stdout.take().unwrap()));
        assert!(
            piped.out.contains("errors: 0,") && dump.wait()?.success(),
            "seed {seed}: {piped:?}"
        );
        let expected = contents(&mut client)?;
        assert!(expected.len() > 50);
        assert_eq!(contents(&mut redis.connect()?)?, expected, "seed {seed}");
    }
    Ok(())
}
