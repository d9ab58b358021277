//! These tests cover servers with several shards. With two shards, `{b}` and `{c}` start on shard
//! 0, and `{a}` starts on shard 1.

mod forwarding;
mod migration;
mod server_port;
mod whole_server;

use super::*;
use crate::support::migration::move_slots;
use crate::support::ports::Ports;

/// This range has the slot of `{b}`, but not the slot of `{c}`.
const RANGE: &str = "0-4999";

/// Starts a server with two shards, and connects a client to each port.
fn two_shards(flags: &str) -> Result<(Server, [Client; 2])> {
    let server = start(&format!("--shards 2 --durability everysec {flags}"))?;
    let clients = [server.connect_to(0)?, server.connect_to(1)?];
    Ok((server, clients))
}

pub fn show(reply: Reply) -> String {
    match reply {
        Reply::Array(items) => format!(
            "[{}]",
            Vec::from_iter(items.into_iter().map(show)).join(" ")
        ),
        Reply::Integer(number) => number.to_string(),
        Reply::Null => "nil".into(),
        reply => reply.text().unwrap().into(),
    }
}

/// Sends all lines at once, and checks the replies. Each line has an inline command, ` => `, and
/// the start of its reply.
#[track_caller]
pub fn expect(client: &mut Client, script: &str) {
    let steps = Vec::from_iter(
        script
            .lines()
            .map(|line| line.trim().split_once(" => ").unwrap()),
    );
    for (command, _) in &steps {
        send(client, command).unwrap();
    }
    for (command, start) in steps {
        let reply = show(client.receive().unwrap());
        let is_error = start.starts_with(|it: char| it.is_ascii_uppercase());
        assert!(
            reply == start || is_error && reply.starts_with(start),
            "{command}: {reply}"
        );
    }
}

pub fn send(client: &mut Client, command: &str) -> Result<()> {
    client.send_raw(format!("{command}\r\n").as_bytes())
}

/// Sends a command, and waits until it blocks on the shard that `observer` is connected to.
pub fn block(client: &mut Client, command: &str, observer: &mut Client) -> Result<()> {
    send(client, &format!("PING\r\n{command}"))?;
    client.receive()?;
    await_blocked(observer, 1)
}

fn await_blocked(observer: &mut Client, count: usize) -> Result<()> {
    poll("clients to block", || {
        let info = show(ask(observer, "INFO clients")?);
        Ok(info
            .contains(&format!("blocked_clients:{count}\r"))
            .then_some(()))
    })
}

#[test]
fn a_port_in_use_stops_the_start_and_names_the_remedy() -> Result<()> {
    let first = Ports::reserve(3)?;
    let _taken = std::net::TcpListener::bind((first.first.ip(), first.first.port() + 2))?;
    let flags = format!("--shards 2 --address {}", first.first);
    let failure = start(&flags).err().unwrap().to_string();
    assert!(failure.contains("the port of shard 1"), "{failure}");
    assert!(
        failure.contains("choose another with --address"),
        "{failure}"
    );
    Ok(())
}

#[test]
fn a_server_can_have_128_shards() -> Result<()> {
    if !support::wants_large() {
        return Ok(());
    }
    let mut server = start(&format!(
        "{QUIET_ADDRESS} --shards 128 --durability everysec --wal-segment-bytes 64kb"
    ))?;
    let mut client = server.connect_to(127)?;
    for key in 0..2000 {
        assert_eq!(ask(&mut client, &format!("SET {key} {key}"))?, Reply::ok());
    }
    server.restart()?;
    let mut client = server.connect()?;
    for key in 0..2000 {
        assert_eq!(
            show(ask(&mut client, &format!("GET {key}"))?),
            key.to_string()
        );
    }
    Ok(())
}
