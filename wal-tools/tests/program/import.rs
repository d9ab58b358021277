//! `import` copies the data of a real Redis.

use super::*;
use crate::support::dataset::{contents, write_at_random};
use crate::support::server::FREE_PORT;

fn start_redis(flags: &str) -> Result<(Server, String)> {
    let usual = ["--bind", "127.0.0.1", "--port", FREE_PORT, "--save", ""];
    let redis = Server::start(
        "redis-server",
        usual.into_iter().chain(flags.split_whitespace()),
    )?;
    let url = format!("redis://{}", redis.address());
    Ok((redis, url))
}

fn ask_all(client: &mut Client, commands: &str) -> Result<Vec<Reply>> {
    commands
        .split('|')
        .map(|command| ask(client, command.trim()))
        .collect()
}

fn serve(redis: &Server, flags: &str) -> Result<Server> {
    start(&format!(
        "--data-dir {} {flags}",
        redis.dir().join("new").display()
    ))
}

/// Returns the reply without the fields that describe Redis's memory layout, or that Redis added
/// after 7.4.
fn stream_facts(reply: Reply) -> Reply {
    let Reply::Array(items) = reply else {
        return reply;
    };
    let is_foreign = |name: &str| {
        ["radix", "idmp", "pids", "iids", "nacked"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    };
    let kept = items
        .chunks(2)
        .filter(|pair| !pair[0].text().is_some_and(is_foreign));
    Reply::Array(kept.flatten().cloned().map(stream_facts).collect())
}

#[test]
#[ignore = "needs redis-server, 7.4 or later, on PATH"]
fn every_type_comes_over_with_its_deadlines_and_groups() -> Result<()> {
    let (redis, url) = start_redis("")?;
    let mut source = redis.connect()?;
    write_at_random(&mut source, &mut fastrand::Rng::with_seed(1), 3000)?;
    ask(&mut source, "SELECT 0")?;
    for number in 1..3000 {
        let commands = "RPUSH list #|SADD set #|ZADD zset 0.# #|HSET hash # #|XADD stream #-1 f #|PFADD hll #|SET key:# #";
        ask_all(&mut source, &commands.replace('#', &number.to_string()))?;
    }
    ask_all(
        &mut source,
        "HPEXPIREAT hash 4102444800000 FIELDS 2 7 2500|XGROUP CREATE stream busy 0|XGROUP CREATE stream idle $
        |XGROUP CREATECONSUMER stream idle nobody|XREADGROUP GROUP busy ada COUNT 2500 STREAMS stream >
        |XCLAIM stream busy bob 0 3-1 4-1|XACK stream busy 5-1|XDEL stream 6-1|XGROUP CREATE empty g 7 MKSTREAM",
    )?;
    let report = json(redis.dir(), &format!("import {url} new"));
    assert_eq!(
        (&report["left_out"], &report["source_may_have_changed"]),
        (&Value::Array(vec![]), &false.into())
    );

    let server = serve(&redis, "")?;
    let mut copy = server.connect()?;
    // This comes before `PFCOUNT`, which in Redis writes its result into the value.
    let expected = contents(&mut source)?;
    assert!(contents(&mut copy)? == expected);
    ask_all(&mut source, "SELECT 0")?;
    ask_all(&mut copy, "SELECT 0")?;
    let questions = "XINFO STREAM stream FULL COUNT 0|XINFO STREAM empty FULL|PFCOUNT hll";
    let facts = |client| {
        ask_all(client, questions).map(|all| Vec::from_iter(all.into_iter().map(stream_facts)))
    };
    assert!(facts(&mut copy)? == facts(&mut source)?);
    assert_eq!(
        (&report["keys"], &report["digest"]),
        (&expected.len().into(), &digest(&mut copy)?.into())
    );
    text(redis.dir(), "verify new");
    Ok(())
}

#[test]
#[ignore = "needs redis-server, 8.8, on PATH"]
fn what_cannot_be_taken_is_listed_and_the_rest_is_served() -> Result<()> {
    let (redis, url) = start_redis("--databases 300")?;
    let mut source = redis.connect()?;
    source.call(&[
        "FUNCTION",
        "LOAD",
        "#!lua name=lib\nredis.register_function('f', function() end)",
    ])?;
    ask_all(
        &mut source,
        "VADD open:vectors VALUES 2 1 0 a|SET secret 1|SETRANGE open:long 17000000 x|SELECT 20|SET open:far 1
        |SELECT 299|SET open:too-far 1|ACL SETUSER mover on >sesame +@all ~open:*",
    )?;
    let url = url.replace("//", "//mover@");
    let outcome = Outcome::of(
        command(redis.dir(), &format!("import {url} new")).env("REDISCLI_AUTH", "sesame"),
    );
    let flags = "--databases 21 --max-value-bytes 17000001";
    for part in [
        "left out: lib, since it is a library",
        "left out: db0 open:vectors, since its type is vectorset",
        "left out: db0 secret, since the user may not read it",
        "left out: \"database 299\", since",
        "copied 2 keys",
        flags,
    ] {
        assert!(
            outcome.status == 1 && outcome.out.contains(part),
            "{part}: {outcome:?}"
        );
    }
    let replies = ask_all(
        &mut serve(&redis, flags)?.connect()?,
        "STRLEN open:long|SELECT 20|GET open:far",
    )?;
    assert_eq!(
        replies,
        [Reply::Integer(17_000_001), Reply::ok(), Reply::bulk("1")]
    );
    Ok(())
}

#[test]
#[ignore = "needs redis-server, 8.8 or later, on PATH"]
fn pending_entries_without_a_consumer_can_still_be_claimed() -> Result<()> {
    let (redis, url) = start_redis("")?;
    let mut source = redis.connect()?;
    ask_all(
        &mut source,
        "XADD s 1-1 a b|XGROUP CREATE s g 0|XREADGROUP GROUP g c STREAMS s >|XNACK s g FAIL IDS 1 1-1",
    )?;
    text(redis.dir(), &format!("import {url} new"));
    let copy = serve(&redis, "")?;
    let questions = "XAUTOCLAIM s g next 1000 0 JUSTID|XPENDING s g";
    assert_eq!(
        ask_all(&mut copy.connect()?, questions)?,
        ask_all(&mut source, questions)?
    );
    Ok(())
}

#[test]
fn a_refusal_changes_nothing_and_shows_no_password() -> Result<()> {
    let source = start("--requirepass right")?;
    let dir = source.dir();
    let address = source.address();
    for (url, into, status, cause) in [
        ("redis://:31337@ADDRESS", "new", 1, "cannot connect"),
        ("redis://ADDRESS", "new", 1, "NOAUTH"),
        ("http://:31337@ADDRESS", "new", 2, "the URL is not"),
        ("redis://:right@ADDRESS/3", "new", 2, "all databases"),
        ("redis://:right@ADDRESS", "data", 1, "is not empty"),
    ] {
        let outcome = run(
            dir,
            &format!(
                "import {} {into}",
                url.replace("ADDRESS", &address.to_string())
            ),
        );
        assert!(
            outcome.status == status && outcome.errors.contains(cause),
            "{outcome:?}"
        );
        assert!(!outcome.errors.contains("31337") && !dir.join("new").exists());
    }
    let stale = start(&format!(
        "--replication-role replica --replication-primary {address}"
    ))?;
    assert!(
        run(dir, &format!("import redis://{} new", stale.address()))
            .errors
            .contains("link to its primary is down")
    );
    assert!(text(dir, &format!("import redis://:right@{address} new")).contains("copied 0 keys"));
    assert_eq!(
        ask(&mut serve(&source, "")?.connect()?, "SET a 1")?,
        Reply::ok()
    );
    Ok(())
}
