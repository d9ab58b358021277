//! These tests run the real program, over TCP and on the real disk.

mod blocking;
mod broadcast;
mod changes;
mod connections;
mod coordination;
mod defaults;
mod failover;
mod lifecycle;
mod like_redis;
mod limits;
mod monitoring;
mod protocol;
mod pubsub;
mod replication;
mod scrub;
mod shards;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod users;

use std::io::{Result, Write};

use support::client::{Client, Reply};
use support::server::{Server, poll};

const RUVIO: &str = env!("CARGO_BIN_EXE_ruvio");

/// A server with many shards uses this address. On 127.0.0.1, the clients of other tests leave no
/// long run of free ports.
const QUIET_ADDRESS: &str = "--address 127.0.0.2:0";

/// Starts a server, which stores nothing unless `flags` name another durability profile.
fn start(flags: &str) -> Result<Server> {
    Server::start(
        RUVIO,
        format!("--address 127.0.0.1:0 --durability memory {flags}").split_whitespace(),
    )
}

fn ask(client: &mut Client, command: &str) -> Result<Reply> {
    client.call(&command.split(' ').collect::<Vec<_>>())
}

#[track_caller]
fn assert_error(reply: Reply, start: &str) {
    assert!(
        matches!(&reply, Reply::Error(text) if text.starts_with(start)),
        "{reply:?}"
    );
}

#[track_caller]
fn assert_closed(client: &mut Client) {
    use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
    assert!(matches!(
        client.receive().map_err(|error| error.kind()),
        Err(UnexpectedEof | ConnectionReset)
    ));
}
