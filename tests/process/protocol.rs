//! These tests cover the wire protocol and its size limits over TCP.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use super::*;

/// Sends `input`, closes the sending side, and returns all that comes back.
fn exchange(server: &Server, input: &[u8]) -> Result<String> {
    let mut stream = TcpStream::connect(server.address())?;
    stream.write_all(input)?;
    stream.shutdown(Shutdown::Write)?;
    let mut output = String::new();
    stream.read_to_string(&mut output)?;
    Ok(output)
}

#[test]
fn opening_commands_get_five_replies_in_order() -> Result<()> {
    let server = start("")?;
    for (hello, opening) in [
        ("HELLO 3", "%7"),
        ("HELLO 2", "*14"),
        ("HELLO", "*14"),
        ("HELLO 4", "-NOPROTO"),
    ] {
        let rest = "CLIENT SETNAME app\r\nCLIENT SETINFO LIB-NAME x\r\nCLIENT SETINFO LIB-VER 1\r\nPING\r\n";
        let output = exchange(&server, format!("{hello}\r\n{rest}").as_bytes())?;
        assert!(
            output.starts_with(opening) && output.ends_with("\r\n+OK\r\n+OK\r\n+OK\r\n+PONG\r\n"),
            "{output}"
        );
    }
    Ok(())
}

#[test]
fn a_malformed_request_closes_only_its_connection() -> Result<()> {
    let server = start("--durability always")?;
    let mut other = server.connect()?;
    let output = exchange(&server, b"SET a 1\r\n*2\r\n$3\r\nGET\r\n!\r\nSET a 2\r\n")?;
    assert_eq!(
        output,
        "+OK\r\n-ERR Protocol error: expected '$', got '!'\r\n"
    );
    assert_eq!(ask(&mut other, "GET a")?, Reply::bulk("1"));
    assert_eq!(exchange(&server, b"QUIT\r\nPING\r\n")?, "+OK\r\n");
    Ok(())
}

#[test]
fn sizes_past_the_limits_are_refused_and_the_connection_lives() -> Result<()> {
    let server = start("--durability everysec")?;
    let mut client = server.connect()?;
    let key = vec![b'k'; 1 << 20];
    let value = vec![b'v'; 16 << 20];
    assert_eq!(client.call(&[&b"SET"[..], &key, &value])?, Reply::ok());
    assert_error(
        client.call(&[&b"APPEND"[..], &key, b"v"])?,
        "ERR string exceeds",
    );
    assert_error(
        client.call(&[&b"GET"[..], &value[..=1 << 20]])?,
        "ERR key exceeds",
    );

    // The refusal comes before the value does.
    client.send_raw(b"*4\r\n$3\r\nSET\r\n$1\r\na\r\n$16777217\r\n")?;
    assert_error(client.receive()?, "ERR string exceeds");
    client.send_raw(&[&value[..], b"v\r\n$2\r\nNX\r\n"].concat())?;
    assert_eq!(ask(&mut client, "DBSIZE")?, Reply::Integer(1));
    assert_eq!(client.call(&[&b"GET"[..], &key])?, Reply::Bulk(value));
    Ok(())
}

#[test]
fn a_value_limit_below_the_key_limit_holds() -> Result<()> {
    let server = start("--max-value-bytes 1kb")?;
    let mut client = server.connect()?;
    let long = "x".repeat(1025);
    assert_eq!(client.call(&["SET", &long, "short"])?, Reply::ok());
    assert_error(client.call(&["SET", "short", &long])?, "ERR string exceeds");
    Ok(())
}

#[test]
fn a_pipeline_larger_than_the_socket_buffers_can_be_sent_before_any_reading() -> Result<()> {
    let server = start("--durability always")?;
    let mut client = server.connect()?;
    let text = |number: i64| format!("{number:01000}");
    for number in 1..=20_000 {
        client.send(&["ECHO", &text(number)])?;
        client.send(&["INCR", "n"])?;
    }
    for number in 1..=20_000 {
        assert_eq!(
            (client.receive()?, client.receive()?),
            (Reply::bulk(text(number)), Reply::Integer(number))
        );
    }
    Ok(())
}

#[test]
fn a_request_that_arrives_while_a_large_reply_is_being_sent_is_answered() -> Result<()> {
    let server = start("")?;
    ask(&mut server.connect()?, "SETRANGE large 15999999 x")?;
    let mut stream = std::net::TcpStream::connect(server.address())?;
    stream.write_all(b"GET large\r\n")?;
    stream.peek(&mut [0])?;
    stream.write_all(b"PING\r\n")?;
    // Two round trips take two iterations of the server, so it has seen the request before the
    // reply can go on.
    for _ in 0..2 {
        ask(&mut server.connect()?, "PING")?;
    }
    stream.shutdown(std::net::Shutdown::Write)?;
    assert!(std::io::read_to_string(stream)?.ends_with("x\r\n+PONG\r\n"));
    Ok(())
}

#[test]
fn a_password_is_required_for_commands_and_large_requests() -> Result<()> {
    let server = start("--requirepass sesame")?;
    let mut client = server.connect()?;
    assert_error(ask(&mut client, "GET a")?, "NOAUTH");
    client.send_raw(b"*1\r\n$100000\r\n")?;
    assert_error(client.receive()?, "ERR Protocol error");
    assert_closed(&mut client);

    let mut client = server.connect()?;
    client.send(&["AUTH", "sesame"])?;
    assert_eq!(
        client.call(&["SET", "a", &"x".repeat(100_000)])?,
        Reply::ok()
    );
    assert_eq!(client.receive()?, Reply::ok());
    assert!(!server.log()?.contains("sesame"));
    Ok(())
}

#[test]
fn connections_past_the_limit_are_refused_until_one_closes() -> Result<()> {
    let server = start("--max-connections 1")?;
    let mut first = server.connect()?;
    first.send_raw(b"PING\r\nWAITAOF 0 1 0\r\n")?;
    first.receive()?;
    assert_error(
        server.connect()?.receive()?,
        "ERR max number of clients reached",
    );
    drop(first);
    let is_served =
        |reply: Result<Reply>| reply.is_ok_and(|reply| reply == Reply::Simple("PONG".into()));
    poll("the place to be freed", || {
        Ok(is_served(ask(&mut server.connect()?, "PING")).then_some(()))
    })
}

#[test]
fn the_largest_settings_for_keys_and_values_work() -> Result<()> {
    if !support::wants_large() {
        return Ok(());
    }
    let mut server = start("--durability everysec --max-key-bytes 512mb --max-value-bytes 512mb")?;
    let mut client = server.connect()?;
    let longest = "x".repeat(512 << 20);
    assert_eq!(client.call(&["SET", "value", &longest])?, Reply::ok());
    assert_error(ask(&mut client, "APPEND value x")?, "ERR string exceeds");
    assert_eq!(client.call(&["SET", &longest, "key"])?, Reply::ok());
    server.restart()?;
    let mut client = server.connect()?;
    assert_eq!(ask(&mut client, "STRLEN value")?, Reply::Integer(512 << 20));
    assert_eq!(client.call(&["GET", &longest])?, Reply::bulk("key"));
    Ok(())
}

#[test]
fn one_command_logs_up_to_1_gib() -> Result<()> {
    if !support::wants_large() {
        return Ok(());
    }
    let mut server = start("--durability everysec")?;
    // The 64 bytes that each element lacks leave room for the ops around them.
    let mut client = server.connect()?;
    let element = "x".repeat((16 << 20) - 64);
    for _ in 0..64 {
        client.call(&["RPUSH", "list", &element])?;
    }
    assert_eq!(ask(&mut client, "RENAME list moved")?, Reply::ok());
    client.call(&["RPUSH", "moved", &element[..64 * 64]])?;
    let refusal = ask(&mut client, "RENAME moved list")?;
    assert_error(refusal, "ERR the write would be larger than 1 GiB");
    server.restart()?;
    assert_eq!(
        ask(&mut server.connect()?, "LLEN moved")?,
        Reply::Integer(65)
    );
    Ok(())
}
