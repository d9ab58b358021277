//! In these tests, clients ask too much of a server whose memory is capped.

mod memory;

use std::net::TcpStream;

use super::*;
use crate::changes::info;
use crate::shards::expect;
use crate::support::ports::Ports;

/// Starts a server with capped memory. An allocation past the cap ends the process.
fn start_capped(flags: &str) -> Result<Server> {
    let limits = "--max-request-bytes 8mb --max-reply-bytes 8mb --maxmemory-clients 32mb";
    let script = format!(
        "ulimit -d {} && exec \"$0\" --address 127.0.0.1:0 --durability memory {limits} {flags}",
        400 << 10
    );
    Server::start("sh", ["-c", &script, RUVIO])
}

fn info_number(client: &mut Client, field: &str) -> Result<usize> {
    Ok(info(client, field)?.parse().unwrap())
}

fn await_info_number(client: &mut Client, field: &str, at_least: usize) -> Result<()> {
    poll(field, || {
        Ok((info_number(client, field)? >= at_least).then_some(()))
    })
}

#[test]
fn counts_and_repeats_cannot_blow_up_a_reply() -> Result<()> {
    let server = start_capped("")?;
    let mut client = server.connect()?;
    let big = "x".repeat(1 << 20);
    for command in [
        "SET string #",
        "SADD set #",
        "HSET hash f #",
        "ZADD zset 1 #",
        "XADD stream 1 f #",
        "JSON.SET json $ [\"#\"]",
    ] {
        ask(&mut client, &command.replace('#', &big))?;
    }
    for command in [
        "SRANDMEMBER set -16000000".into(),
        "HRANDFIELD hash -8000000 WITHVALUES".into(),
        "ZRANDMEMBER zset -8000000 WITHSCORES".into(),
        format!("MGET{}", " string".repeat(5000)),
        format!("HMGET hash{}", " f".repeat(5000)),
        format!("SORT set ALPHA{}", " GET #".repeat(5000)),
        format!(
            "XREAD STREAMS{}{}",
            " stream".repeat(5000),
            " 0".repeat(5000)
        ),
        format!("JSON.MGET{} $", " json".repeat(5000)),
        format!("JSON.GET json $[0{}]", ",0".repeat(5000)),
        format!("COMMAND INFO{}", " client".repeat(50_000)),
    ] {
        assert_error(
            ask(&mut client, &command)?,
            "ERR the reply would be larger than 8 MiB",
        );
    }
    expect(
        &mut client,
        "SRANDMEMBER set -9999999999 => ERR\nSETRANGE string 9999999999 x => ERR\nPING => PONG",
    );
    Ok(())
}

#[test]
fn requests_and_transactions_are_refused_at_their_limit() -> Result<()> {
    let server = start_capped("")?;
    for (input, error) in [
        (
            "*2\r\n$4\r\nECHO\r\n$9000000\r\n",
            "ERR Protocol error: request is larger than 8 MiB",
        ),
        (
            "*16777217\r\n",
            "ERR Protocol error: invalid multibulk length",
        ),
    ] {
        let mut client = server.connect()?;
        client.send_raw(input.as_bytes())?;
        assert_error(client.receive()?, error);
        assert_closed(&mut client);
    }
    let mut client = server.connect()?;
    let big = "x".repeat(1 << 20);
    ask(&mut client, "MULTI")?;
    let replies: Vec<_> = (0..500)
        .map(|_| client.call(&["SET", "a", &big]))
        .collect::<Result<_>>()?;
    assert_error(
        replies[7].clone(),
        "ERR the transaction is larger than 8 MiB",
    );
    expect(&mut client, "EXEC => EXECABORT\nDBSIZE => 0");
    Ok(())
}

#[test]
fn clients_that_hold_too_much_together_are_closed() -> Result<()> {
    let server = start_capped("")?;
    let mut admin = server.connect()?;
    expect(&mut admin, "SETRANGE big 7000000 x => 7000001");
    let unfinished = [&b"*2\r\n$4\r\nECHO\r\n$7000000\r\n"[..], &[b'x'; 6_000_000]].concat();
    // Clients that ask for replies wait for memory, and are evicted a few at a time when they do
    // not read.
    for (input, evicted) in [(&b"GET big\r\n".repeat(9), 4), (&unfinished, 70)] {
        let before = info_number(&mut admin, "evicted_clients")?;
        let hog = |_| {
            let mut stream = TcpStream::connect(server.address())?;
            // The server may close the connection before the write is done.
            _ = stream.write_all(input);
            Ok(stream)
        };
        let _hogs: Vec<_> = (0..80).map(hog).collect::<Result<_>>()?;
        await_info_number(&mut admin, "evicted_clients", before + evicted)?;
    }
    let subscriber = |_| {
        let mut client = server.connect()?;
        ask(&mut client, "SUBSCRIBE c").map(|_| client)
    };
    let _subscribers: Vec<_> = (0..80).map(subscriber).collect::<Result<_>>()?;
    let before = info_number(&mut admin, "evicted_clients")?;
    admin.call(&["PUBLISH", "c", &"x".repeat(7_000_000)])?;
    await_info_number(&mut admin, "evicted_clients", before + 70)
}

#[test]
fn an_unauthenticated_client_makes_the_server_hold_a_few_kib() -> Result<()> {
    const UNAUTHENTICATED_CLIENTS: usize = 500;
    let server = start_capped("--requirepass sesame")?;
    let mut admin = server.connect()?;
    expect(&mut admin, "AUTH sesame => OK");
    let before = info_number(&mut admin, "used_memory")?;
    let word = format!("$16000\r\n{}\r\n", "x".repeat(16_000));
    let connect_unauthenticated = |_| {
        let mut client = server.connect()?;
        client.send_raw(
            format!(
                "{}*9\r\n{}*2\r\n$3999\r\n{:03999}",
                "x\n".repeat(1000),
                word.repeat(9),
                0
            )
            .as_bytes(),
        )?;
        for _ in 0..1000 {
            client.receive()?;
        }
        assert_error(client.receive()?, "NOAUTH");
        Ok(client)
    };
    let _unauthenticated: Vec<_> = (0..UNAUTHENTICATED_CLIENTS)
        .map(connect_unauthenticated)
        .collect::<Result<_>>()?;
    let each =
        info_number(&mut admin, "used_memory")?.saturating_sub(before) / UNAUTHENTICATED_CLIENTS;
    assert!(each < 24 << 10, "{each} bytes");
    Ok(())
}

#[test]
fn ten_thousand_connections_are_served_and_no_more() -> Result<()> {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit)?;
    let server = start_capped("--durability always --wal-segment-bytes 64kb")?;
    let mut first = server.connect()?;
    let mut streams = Vec::new();
    for _ in 1..10_000 {
        let mut stream = Client::socket(server.address())?;
        stream.write_all(b"RPUSH list x\r\n")?;
        streams.push(stream);
    }
    for stream in &mut streams {
        let mut sign = [0];
        std::io::Read::read_exact(stream, &mut sign)?;
        assert_eq!(&sign, b":");
    }
    assert_error(server.connect()?.receive()?, "ERR max number of clients");
    expect(&mut first, "LLEN list => 9999");
    Ok(())
}

#[test]
fn a_coordinator_limits_its_connections_too() -> Result<()> {
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    let ports = Ports::reserve(1)?;
    let text = format!(
        "id = 1\nlisten = '{}'\ndata_dir = 'state'\njoin = true\nmax_connections = 1",
        ports.first
    );
    std::fs::write(&file, text)?;
    let coordinator = Server::start(
        RUVIO,
        ["coordinator", "--config", file.path().to_str().unwrap()],
    )?;
    let mut first = coordinator.connect()?;
    expect(&mut first, "PING => PONG");
    assert_error(
        coordinator.connect()?.receive()?,
        "ERR max number of clients",
    );
    Ok(())
}
