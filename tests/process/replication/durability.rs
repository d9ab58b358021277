//! These tests cover writes that wait for replicas, or are refused without them.

use super::*;
use crate::changes::next_but_heartbeats;

#[test]
fn replies_to_writes_wait_for_replicas_and_say_when_none_has_come() -> Result<()> {
    let primary = Node::start("--shards 2")?;
    primary.expect("CLIENT DURABILITY REPLICAS 1 => ERR CLIENT DURABILITY needs replication");
    let mut replica = primary.replica("--shards 2")?;
    let mut client = primary.server.connect()?;
    expect(&mut client, "CLIENT DURABILITY REPLICAS 1 TIMEOUT 0 => OK");
    for number in 1..=50 {
        expect(
            &mut client,
            &format!("INCR {{a}} => {number}\nINCR {{b}} => {number}"),
        );
        replica.expect(&format!("GET {{a}} => {number}\nGET {{b}} => {number}"));
    }
    expect(&mut client, "WAIT 1 0 => 1\nWAIT 2 30 => 1\nFLUSHALL => OK");
    replica.server.kill()?;
    expect(
        &mut client,
        "CLIENT DURABILITY REPLICAS 1 TIMEOUT 30 => OK
         SET {a} 1 => NOREPLICAS
         GET {a} => 1
         SET {b} 2 => NOREPLICAS
         GET {b} => 2
         GET {a} => 1
         SET {b} 3 NX => NOREPLICAS
         LPUSH {b} x => WRONGTYPE
         INCR {a} => NOREPLICAS
         MULTI => OK
         INCR {a} => QUEUED
         EXEC => NOREPLICAS
         WAIT 1 10 => 0
         CLIENT DURABILITY REPLICAS 0 => OK
         INCR {a} => 4
         MULTI => OK
         CLIENT DURABILITY REPLICAS 1 => ERR",
    );
    Ok(())
}

#[test]
fn too_few_replicas_stop_writes_and_committed_changes() -> Result<()> {
    let primary = Node::start("--replication-role primary")?;
    let mut consumer = primary.server.connect()?;
    let start = show(ask(&mut consumer, "CHANGES SUBSCRIBE COMMITTED")?);
    primary.expect(
        "SET a 1 => OK
         WAITAOF 1 0 0 => [1 0]
         CONFIG SET min-replicas-to-write 1 => OK",
    );
    primary.expect("SET a 2 => NOREPLICAS Not enough good replicas\nGET a => 1");
    assert_eq!(show(consumer.receive()?), format!("[cursor {start}]"));
    let replica = primary.replica("")?;
    assert_eq!(next_but_heartbeats(&mut consumer)?[4], "a");
    let mut consumer = replica.server.connect()?;
    ask(&mut consumer, "CHANGES SUBSCRIBE COMMITTED")?;
    primary.expect("SET b 2 => OK");
    assert_eq!(next_but_heartbeats(&mut consumer)?[4], "b");
    // Only the primary of a managed group has a lease.
    primary.expect("CONFIG SET primary-lease yes => OK\nSET b 3 => OK");
    Ok(())
}

#[test]
fn a_blocked_command_that_was_served_before_a_demotion_is_not_acknowledged() -> Result<()> {
    let primary = Node::start("--replication-role primary")?;
    let other = Node::start("")?;
    let mut client = primary.server.connect()?;
    expect(&mut client, "CLIENT DURABILITY REPLICAS 1 TIMEOUT 0 => OK");
    send(&mut client, "SET x 1\r\nBLMOVE source target LEFT RIGHT 0")?;
    let replies = std::thread::spawn(move || [(); 2].map(|()| client.receive().unwrap()));
    primary.await_info("blocked_clients", "1")?;
    primary.expect("RPUSH source job => 1");
    primary.follow(&other, "");
    for reply in replies.join().unwrap() {
        assert_error(reply, "NOREPLICAS");
    }
    Ok(())
}
