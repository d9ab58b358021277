//! These tests run migrations between groups, without injected faults.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::*;
use crate::changes::next_but_heartbeats;

#[test]
fn no_write_is_lost_tokens_grow_and_a_consumer_misses_nothing() -> Result<()> {
    let cluster = Deployment::start_cluster(3, NO_TIMEOUTS)?;
    let stop = AtomicBool::new(false);
    let mut feed = cluster.members[0].server.connect()?;
    ask(&mut feed, "CHANGES SUBSCRIBE VALUES MATCH {b}count")?;
    let mut writer = ClusterClient::new(&cluster.members[0]);
    let count = std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            let mut count = 0;
            let mut last_token = 0_u64;
            while !stop.load(Relaxed) {
                count += 1;
                assert_eq!(writer.ask("INCR {b}count")?, Reply::Integer(count));
                let token = show(writer.ask(&format!("LEASE {{b}}{count} 100"))?)
                    .parse()
                    .unwrap();
                assert!(std::mem::replace(&mut last_token, token) < token);
            }
            Ok(count)
        });
        let moved = ["b 1", "b 0", "a 1", "a 0", "b 1"]
            .map(|to| cluster.move_slots(&format!("{RANGE} {to}")));
        stop.store(true, Relaxed);
        moved
            .into_iter()
            .collect::<Result<()>>()
            .and(writing.join().unwrap())
    })?;
    writer.ask("INCR {b}count")?;

    let mut server = cluster.members[0].server.address();
    let mut migrations = 0;
    for expected in 1..=count + 1 {
        let mut message = next_but_heartbeats(&mut feed)?;
        while message[3] == "moved" {
            assert_eq!(message[4], "3000-3999");
            let (address, cursor) = message[5].split_once('/').unwrap_or(("", &message[5]));
            let shard: u16 = cursor.split(':').nth(1).unwrap().parse().unwrap();
            if let Ok(address) = address.parse::<SocketAddr>() {
                server = (address.ip(), address.port() - 1 - shard).into();
            }
            feed = Client::connect((server.ip(), server.port() + 1 + shard).into())?;
            ask(
                &mut feed,
                &format!("CHANGES SUBSCRIBE FROM {cursor} VALUES MATCH {{b}}count"),
            )?;
            message = next_but_heartbeats(&mut feed)?;
            migrations += 1;
        }
        assert_eq!(message[5], expected.to_string());
    }
    assert_eq!(migrations, 5);
    Ok(())
}

#[test]
fn every_type_arrives_on_the_target_and_its_replicas_and_outlives_restarts() -> Result<()> {
    let mut cluster = Deployment::start_cluster(2, NO_TIMEOUTS)?;
    let mut client = cluster.members[0].server.connect()?;
    let writes = "SET {b}s v PXAT 4102444800000 => OK\nHSET {b}h f v => 1\nSADD {b}set m => 1\n\
                  HPEXPIREAT {b}h 4102444800000 FIELDS 1 f => [1]\nZADD {b}z 1.5 m => 1\n\
                  XADD {b}x 1-1 f v => 1-1\nXGROUP CREATE {b}x g 0 => OK\nBF.ADD {b}f x => 1\n\
                  JSON.SET {b}j $ [1] => OK\nSETRANGE {b}large 3000000 x => 3000001";
    expect(&mut client, writes);
    for round in 1..=50 {
        let pushed = ask(
            &mut client,
            &format!("RPUSH {{b}}list{}", " item".repeat(1000)),
        )?;
        assert_eq!(pushed, Reply::Integer(round * 1000));
    }
    let digest = |member: &Process| ask(&mut member.server.connect()?, "RUVIO DIGEST");
    let full = digest(&cluster.members[0])?;
    let empty = digest(&cluster.members[2])?;
    cluster.move_slots(&format!("{RANGE} b 0"))?;
    expect(&mut client, "DBSIZE => 0");
    expect(&mut cluster.members[2].server.connect()?, "DBSIZE => 9");
    for _ in 0..2 {
        for (member, due) in cluster.members.iter().zip([&empty, &empty, &full, &full]) {
            poll("the digest", || Ok((digest(member)? == *due).then_some(())))?;
        }
        for member in &cluster.members {
            member.expect("SAVE => OK");
        }
        for member in &mut cluster.members {
            member.server.restart()?;
        }
        cluster.await_convergence()?;
    }
    Ok(())
}

#[test]
fn clients_that_block_watch_or_subscribe_are_told_that_their_slot_has_left() -> Result<()> {
    let cluster = Deployment::start_cluster(1, "")?;
    let connect = || cluster.members[0].server.connect();
    let [mut blocked, mut watcher, mut queued, mut subscriber] =
        [connect()?, connect()?, connect()?, connect()?];
    expect(&mut watcher, "WATCH {b} => OK");
    expect(&mut queued, "MULTI => OK\nSET {b} 1 => QUEUED");
    expect(&mut subscriber, "SSUBSCRIBE {b} => [ssubscribe {b} 1]");
    crate::shards::block(&mut blocked, "BLPOP {b}list 0", &mut connect()?)?;
    cluster.move_slots(&format!("{RANGE} b 1"))?;
    let moved = format!(
        "MOVED 3300 127.0.0.1:{}",
        cluster.members[1].proxy.address().port() + 2
    );
    let reply = show(blocked.receive()?);
    assert!(reply == moved || reply.starts_with("TRYAGAIN"), "{reply}");
    expect(
        &mut watcher,
        &format!("MULTI => OK\nEXEC => {moved}\nEXEC => ERR EXEC without"),
    );
    expect(&mut queued, &format!("EXEC => {moved}\nPING => PONG"));
    assert_eq!(show(subscriber.receive()?), "[sunsubscribe {b} 0]");
    expect(
        &mut subscriber,
        &format!("SSUBSCRIBE {{b}} => {moved}\nSPUBLISH {{b}} x => {moved}\nGET {{c}} => nil"),
    );
    Ok(())
}

#[test]
fn an_invalid_or_second_migration_is_refused_and_a_cancelled_one_changes_nothing() -> Result<()> {
    let mut cluster = Deployment::start_cluster(2, "")?;
    let mut client = cluster.members[0].server.connect()?;
    expect(
        &mut client,
        "SET {b} held-up => OK\nWAIT 1 0 => 1\nRUVIO MOVESLOTS 0-9 1 => ERR in a cluster",
    );
    let refuses = |cluster: &Deployment, command: &str, reason: &str| {
        let reply = show(cluster.ask_leader(command).unwrap());
        assert!(
            reply.starts_with("ERR") && reply.contains(reason),
            "{command}: {reply}"
        );
    };
    for (command, reason) in [
        ("MOVE 9 8 b 0", "must be in order"),
        ("MOVE 0 16384 b 0", "from 0 to 16383"),
        ("MOVE 0 9 c 0", "no such group"),
        ("MOVE 0 9 b 2", "there is no shard 2"),
        ("MOVE 0 9 b x", "a shard is a number"),
        ("MOVE 4000 4096 b 0", "those of shard 0 of a end at 4095"),
        ("MOVE 0 9 a 0", "already on that shard"),
        ("REBALANCE WITHOUT a b", "no group would be left"),
        ("REBALANCE WITHOUT c", "no such group"),
        ("REBALANCE NOW", "REBALANCE takes"),
        ("FORGET a", "it has 8192 slots"),
    ] {
        refuses(&cluster, command, reason);
    }
    assert_eq!(
        show(cluster.ask_leader("STATUS")?),
        "[state none rebalance none]"
    );

    cluster.network.hold_from("held-up");
    assert_eq!(cluster.begin_migration(&format!("{RANGE} b 0"))?, "1");
    poll("the copy", || Ok(cluster.network.has_held().then_some(())))?;
    refuses(
        &cluster,
        "MOVE 9000 9001 a 0",
        "migration 1, of slots 3000-3999, is running",
    );
    refuses(&cluster, "REBALANCE", "is running");
    assert_eq!(cluster.ask_leader("CANCEL")?, Reply::ok());
    cluster.heal()?;
    let status = "[state cancelled id 1 first 3000 last 3999 from a to b shard 0 error an operator has cancelled it rebalance none]";
    assert_eq!(show(cluster.ask_leader("STATUS")?), status);
    expect(&mut client, "GET {b} => held-up");
    cluster.move_slots(&format!("{RANGE} b 0"))?;

    cluster.members[1].server.kill()?;
    poll("the replica to be missed", || {
        Ok(cluster
            .info(cluster.leader()?, "group_a")?
            .contains("1/2")
            .then_some(()))
    })?;
    refuses(
        &cluster,
        "MOVE 0 9 b 0",
        "has 0 replicas that follow, and a migration needs 1",
    );
    Ok(())
}

#[test]
fn a_flush_at_either_end_starts_the_copy_again() -> Result<()> {
    let cluster = Deployment::start_cluster(1, "")?;
    for (flushed, to, kept) in [(1, "b", "held-up"), (1, "a", "nil")] {
        expect(
            &mut cluster.owner("{b}")?.server.connect()?,
            "SET {b} held-up => OK",
        );
        cluster.network.hold_from("held-up");
        cluster.begin_migration(&format!("{RANGE} {to} 0"))?;
        poll("the copy", || Ok(cluster.network.has_held().then_some(())))?;
        expect(
            &mut cluster.members[flushed].server.connect()?,
            "FLUSHALL => OK",
        );
        cluster.network.heal();
        assert_eq!(cluster.await_idle()?["state"], "done");
        expect(
            &mut cluster.owner("{b}")?.server.connect()?,
            &format!("GET {{b}} => {kept}"),
        );
    }
    Ok(())
}

#[test]
fn a_target_without_room_cancels_the_migration() -> Result<()> {
    let cluster = Deployment::start_cluster(1, "")?;
    let [mut source, mut target] =
        [0, 1].map(|index| cluster.members[index].server.connect().unwrap());
    expect(&mut source, "SETRANGE {b} 3000000 x => 3000001");
    expect(&mut target, "CONFIG SET maxmemory 2mb => OK");
    cluster.begin_migration(&format!("{RANGE} b 0"))?;
    assert_eq!(
        cluster.await_idle()?["error"],
        "shard 0 of b: the keys do not fit into the memory budget"
    );
    expect(&mut source, "STRLEN {b} => 3000001");
    expect(&mut target, "DBSIZE => 0\nKEYS * => []");
    Ok(())
}

#[test]
fn a_target_that_does_not_keep_up_cancels_the_migration_and_frees_the_writers() -> Result<()> {
    let cluster = Deployment::start_cluster(1, "")?;
    let mut source = cluster.members[0].server.connect()?;
    expect(&mut source, "SET {b} held-up => OK");
    cluster.network.hold_from("held-up");
    cluster.begin_migration(&format!("{RANGE} b 0"))?;
    poll("the last rounds", || {
        let status = show(ask(&mut source, "RUVIO MOVESLOTS STATUS")?);
        Ok(status.contains("rounds 4").then_some(()))
    })?;
    for _ in 0..10 {
        assert_eq!(
            source.call(&["SET", "{b}", &"x".repeat(8 << 20)])?,
            Reply::ok()
        );
    }
    assert_eq!(
        cluster.await_idle()?["error"],
        "the target or a replica does not keep up with the copy"
    );
    Ok(())
}

#[test]
fn a_rebalance_that_cannot_begin_its_next_migration_says_why() -> Result<()> {
    let mut cluster = Deployment::start_cluster(2, "")?;
    cluster.members[3].server.kill()?;
    poll("the replica to be missed", || {
        let line = cluster.info(cluster.leader()?, "group_b")?;
        Ok(line.contains("1/2").then_some(()))
    })?;
    cluster.ask_leader("REBALANCE WITHOUT a")?;
    let status = cluster.await_idle()?;
    assert_eq!(status["rebalance"], "stopped");
    assert!(
        status["rebalance_error"].contains("the group"),
        "{status:?}"
    );
    Ok(())
}
