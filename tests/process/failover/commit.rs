//! These tests cover what a managed group shows while its replicas cannot confirm a write.

use std::thread::{JoinHandle, spawn};

use super::*;
use crate::changes::{info, next_but_heartbeats};

impl Deployment {
    /// Lets the replicas of member 0 get its records, but holds their confirmations back.
    fn cut_confirmations(&self) {
        for replica in 1..self.members.len() {
            self.cut_members(replica, 0);
        }
    }
}

/// Sends a command from another thread, which ends with the reply.
fn ask_later(mut client: Client, command: &'static str) -> JoinHandle<Result<String>> {
    spawn(move || {
        send(&mut client, command)?;
        client.receive().map(show)
    })
}

#[test]
fn a_write_and_all_that_shows_it_wait_for_a_replica_unless_the_client_opts_out() -> Result<()> {
    let group = Deployment::start_small(NO_TIMEOUTS)?;
    let [primary, replica] = [0, 1].map(|index| &group.members[index].server);
    group.members[0].expect("SET {b}clean 1 => OK\nSET {b}key old => OK");
    group.members[1].await_reply("GET {b}key", "old")?;
    let mut waiting = Vec::new();
    for server in [primary, replica] {
        let mut subscriber = server.connect_to(0)?;
        poll("the link for messages", || {
            Ok((info(&mut subscriber, "pubsub_links")? != "0").then_some(()))
        })?;
        expect(&mut subscriber, "SUBSCRIBE news => [subscribe news 1]");
        let message = spawn(move || subscriber.receive().map(show));
        waiting.push((message, "[message news changed]"));
        let mut feed = server.connect_to(0)?;
        ask(&mut feed, "CHANGES SUBSCRIBE VALUES MATCH {b}key")?;
        let change = spawn(move || Ok(next_but_heartbeats(&mut feed)?.swap_remove(5)));
        waiting.push((change, "new"));
    }

    let mut observer = replica.connect_to(0)?;
    let last = info(&mut observer, "wal_last_sequence")?;
    group.cut_confirmations();
    let write = r#"EVAL "redis.call('SET', KEYS[1], 'new') return redis.call('PUBLISH', 'news', 'changed')" 1 {b}key"#;
    waiting.push((ask_later(primary.connect_to(0)?, write), "1"));
    poll("the replica to have the record", || {
        Ok((info(&mut observer, "wal_last_sequence")? != last).then_some(()))
    })?;
    waiting.push((ask_later(primary.connect()?, "SET {a}plain 1"), "OK"));
    for server in [primary, replica] {
        waiting.push((ask_later(server.connect_to(0)?, "GET {b}key"), "new"));
        expect(&mut server.connect_to(0)?, "GET {b}clean => 1");
    }
    let mut client = primary.connect_to(0)?;
    expect(
        &mut client,
        "CLIENT DURABILITY REPLICAS 0 => OK\nSET {b}quick 1 => OK",
    );
    // This timeout is also the time in which anything that does not wait would arrive.
    expect(
        &mut primary.connect_to(0)?,
        "CLIENT DURABILITY REPLICAS 1 TIMEOUT 500 => OK\nSET {b}timed 1 => NOREPLICAS",
    );
    for (index, (thread, reply)) in waiting.iter().enumerate() {
        assert!(!thread.is_finished(), "{index}: {reply} has not waited");
    }

    group.network.heal();
    for (thread, reply) in waiting {
        assert_eq!(thread.join().unwrap()?, reply);
    }
    Ok(())
}

#[test]
fn a_group_that_acknowledges_on_the_primary_waits_for_no_replica() -> Result<()> {
    let mut group = Deployment::empty()?;
    group.add_members("main", 3, "")?;
    group.group_tables += "acknowledge = 'primary'\n";
    group.start_coordinators(1, NO_TIMEOUTS)?;
    assert_eq!(group.await_health()?, 0);
    group.cut_confirmations();
    group.members[0].expect("SET key 1 => OK\nWAIT 1 50 => 0");
    group.members[0].expect("GET key => 1");
    group.members[1].await_reply("GET key", "1")
}

#[test]
fn without_replicas_an_applied_write_loses_its_connection_and_a_new_one_is_refused() -> Result<()> {
    let mut group = Deployment::start_small(&format!("{NO_TIMEOUTS}\nprimary_lease_ms = 2000"))?;
    let mut client = group.members[0].server.connect_to(0)?;
    group.cut_confirmations();
    assert_eq!(reply_or_closed(&mut client, "SET {b}applied 1")?, CLOSED);
    expect(
        &mut group.members[0].server.connect_to(0)?,
        "SET {b}refused 1 => NOREPLICAS Not enough good replicas
         GET {b}applied => NOREPLICAS The reply would show a write
         GET {b}probe => 1",
    );
    group.await_state(&["state=degraded", "too few replicas"])?;
    group.heal()?;
    group.members[group.await_health()?].expect("GET {b}applied => 1\nGET {b}refused => nil");
    Ok(())
}

#[test]
fn once_held_messages_fill_their_queue_a_publisher_is_refused_and_not_stalled() -> Result<()> {
    let group = Deployment::start_small(&format!("{NO_TIMEOUTS}\nprimary_lease_ms = 0"))?;
    let primary = &group.members[0].server;
    let mut client = primary.connect_to(0)?;
    poll("the link for messages", || {
        Ok((info(&mut client, "pubsub_links")? != "0").then_some(()))
    })?;
    group.cut_confirmations();
    let flood = "redis.call('SET', KEYS[1], 1) local message = string.rep('x', 2^20)
                 for _ = 1, 65 do redis.call('PUBLISH', 'news', message) end";
    let write = ask_later(
        client,
        format!("EVAL \"{flood}\" 1 {{b}}key")
            .replace('\n', " ")
            .leak(),
    );
    for shard in 0..SHARDS {
        poll("a refusal", || {
            let reply = reply_or_closed(&mut primary.connect_to(shard)?, "PUBLISH news more")?;
            Ok(reply
                .starts_with("NOREPLICAS Too many messages")
                .then_some(()))
        })?;
    }
    assert!(write.join().unwrap().is_err());
    Ok(())
}
