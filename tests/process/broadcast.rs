//! These tests cover the published messages that travel between servers.

use std::net::SocketAddr;

use super::*;
use crate::changes::info;
use crate::shards::{expect, show};
use crate::support::ports::Ports;
use crate::support::proxy::{Network, Proxy};

fn logged(flags: &str) -> Result<Server> {
    start(&format!(
        "--durability everysec --wal-segment-bytes 64kb {flags}"
    ))
}

fn replica_of(primary: SocketAddr, flags: &str) -> Result<Server> {
    logged(&format!(
        "--replication-role replica --replication-primary {primary} {flags}"
    ))
}

fn await_info(client: &mut Client, field: &str, value: &str) -> Result<()> {
    poll(field, || Ok((info(client, field)? == value).then_some(())))
}

/// Waits until each server has its number of links for messages, and each replica has its data.
fn await_links(counts: &[(&Server, usize)]) -> Result<()> {
    for (server, count) in counts {
        let mut client = server.connect()?;
        if info(&mut client, "role")? == "slave" {
            await_info(&mut client, "master_link_status", "up")?;
        }
        await_info(&mut client, "pubsub_links", &count.to_string())?;
    }
    Ok(())
}

fn subscriber(mut client: Client, commands: &str) -> Result<Client> {
    for command in commands.lines() {
        assert!(show(ask(&mut client, command)?).contains("subscribe"));
    }
    Ok(client)
}

#[track_caller]
fn assert_next(subscriber: &mut Client, messages: &[&str]) {
    for message in messages {
        assert_eq!(show(subscriber.receive().unwrap()), format!("[{message}]"));
    }
}

/// Publishes on each server in turn, and checks that all subscribers get each message once.
fn assert_all_reach_all(servers: &[&Server]) -> Result<()> {
    let subscribe = |server: &&Server| subscriber(server.connect()?, "SUBSCRIBE news");
    let mut subscribers: Vec<_> = servers.iter().map(subscribe).collect::<Result<_>>()?;
    for (number, server) in servers.iter().chain(servers).enumerate() {
        ask(&mut server.connect()?, &format!("PUBLISH news {number}"))?;
        for subscriber in &mut subscribers {
            assert_next(subscriber, &[&format!("message news {number}")]);
        }
    }
    Ok(())
}

#[test]
fn messages_go_down_a_chain_and_notifications_stay() -> Result<()> {
    let primary = logged("--notify-keyspace-events KEA")?;
    let replica = replica_of(primary.address(), "")?;
    await_links(&[(&replica, 1)])?;
    let last = replica_of(replica.address(), "")?;
    await_links(&[(&primary, 1), (&replica, 2), (&last, 1)])?;
    let mut own = subscriber(primary.connect()?, "PSUBSCRIBE *")?;
    let subscribe = |server: &Server| subscriber(server.connect()?, "PSUBSCRIBE *\nSSUBSCRIBE s");
    let mut subscribers = [subscribe(&replica)?, subscribe(&last)?];
    // Outside a cluster, a replica's own messages go only to its replicas.
    expect(&mut replica.connect()?, "PUBLISH a 0 => 1");
    for subscriber in &mut subscribers {
        assert_next(subscriber, &["pmessage * a 0"]);
    }
    expect(
        &mut primary.connect()?,
        r#"PUBLISH a 1 => 1
           SET key value => OK
           SPUBLISH s 2 => 0
           EVAL "redis.call('PUBLISH', 'a', 'undone') error()" 0 => ERR
           EVAL "return redis.call('PUBLISH', 'a', 3)" 0 => 1
           MULTI => OK
           PUBLISH a 4 => QUEUED
           EXEC => [1]"#,
    );
    assert_next(
        &mut own,
        &["pmessage * a 1", "pmessage * __keyspace@0__:key set"],
    );
    for subscriber in &mut subscribers {
        let expected = [
            "pmessage * a 1",
            "smessage s 2",
            "pmessage * a 3",
            "pmessage * a 4",
        ];
        assert_next(subscriber, &expected);
    }
    let mut client = primary.connect()?;
    assert_eq!(info(&mut client, "connected_slaves")?, "1");
    assert_eq!(
        show(ask(&mut client, "CLIENT LIST TYPE replica")?)
            .lines()
            .count(),
        1
    );
    Ok(())
}

#[test]
fn one_connections_messages_keep_their_order_across_shards() -> Result<()> {
    let primary = logged("--shards 2 --durability always")?;
    let replica = replica_of(primary.address(), "--shards 2")?;
    await_links(&[(&primary, 1), (&replica, 1)])?;
    let subscribe = |shard| subscriber(replica.connect_to(shard)?, "SUBSCRIBE news");
    let mut subscribers = [subscribe(0)?, subscribe(1)?];
    let mut client = primary.connect()?;
    let script = "redis.call('INCR', KEYS[1]) redis.call('PUBLISH', 'news', ARGV[1])";
    for number in 0..150 {
        let text = &number.to_string();
        match ["a", "b", ""][number % 3] {
            "" => client.call(&["PUBLISH", "news", text])?,
            key => client.call(&["EVAL", script, "1", key, text])?,
        };
    }
    for subscriber in &mut subscribers {
        for number in 0..150 {
            assert_next(subscriber, &[&format!("message news {number}")]);
        }
    }
    Ok(())
}

#[test]
fn a_subscriber_on_a_replica_can_read_the_write_before_a_message() -> Result<()> {
    let primary = logged("--shards 2")?;
    let replica = replica_of(primary.address(), "--shards 2")?;
    await_links(&[(&primary, 1), (&replica, 1)])?;
    let mut subscriber = subscriber(replica.connect()?, "SUBSCRIBE news")?;
    let [mut writer, mut reader] = [primary.connect()?, replica.connect()?];
    for number in 0..30 {
        let key = ["a", "b"][number % 2];
        expect(&mut writer, &format!("SET {key} {number} => OK"));
        expect(&mut writer, "PUBLISH news changed => 0");
        assert_next(&mut subscriber, &["message news changed"]);
        expect(&mut reader, &format!("GET {key} => {number}"));
    }
    Ok(())
}

#[test]
fn messages_arrive_although_the_writes_before_them_do_not() -> Result<()> {
    let network = Network::default();
    let primary = logged("")?;
    let proxy = Proxy::start(&network, "primary", primary.address(), 1)?;
    let replica = replica_of(proxy.address(), "")?;
    await_links(&[(&primary, 1), (&replica, 1)])?;
    let mut subscriber = subscriber(replica.connect()?, "SUBSCRIBE news")?;
    network.hold_from("withheld");
    expect(
        &mut primary.connect()?,
        "SET a withheld => OK\nPUBLISH news 1 => 0",
    );
    assert_next(&mut subscriber, &["message news 1"]);
    expect(&mut replica.connect()?, "GET a => nil");
    Ok(())
}

#[test]
fn links_follow_changes_of_role() -> Result<()> {
    let [first, second] = [logged("")?, logged("")?];
    let follow = |replica: &Server, primary: &Server| {
        let command = format!("REPLICAOF 127.0.0.1 {} => OK", primary.address().port());
        replica
            .connect()
            .map(|mut client| expect(&mut client, &command))
    };
    let mut subscribers = [
        subscriber(first.connect()?, "SUBSCRIBE news")?,
        subscriber(second.connect()?, "SUBSCRIBE news")?,
    ];
    follow(&second, &first)?;
    await_links(&[(&second, 1), (&first, 1)])?;
    expect(&mut first.connect()?, "PUBLISH news 1 => 1");
    assert_next(&mut subscribers[1], &["message news 1"]);

    expect(&mut second.connect()?, "REPLICAOF NO ONE => OK");
    await_links(&[(&second, 0), (&first, 0)])?;
    expect(&mut first.connect()?, "PUBLISH news 2 => 1");
    follow(&first, &second)?;
    await_links(&[(&first, 1), (&second, 1)])?;
    expect(&mut second.connect()?, "PUBLISH news 3 => 1");
    let expected = ["message news 1", "message news 2", "message news 3"];
    assert_next(&mut subscribers[0], &expected);
    assert_next(&mut subscribers[1], &["message news 3"]);
    Ok(())
}

/// A cluster of the groups a, b and c, whose map comes from a topology file.
struct Cluster {
    file: tempfile::NamedTempFile,
    ports: Vec<Ports>,
}

impl Cluster {
    fn new() -> Result<Self> {
        let ports: Vec<_> = (0..3).map(|_| Ports::reserve(3)).collect::<Result<_>>()?;
        let mut text = "version = 1\n".to_string();
        let groups = [
            ("a", 2, "0-8191"),
            ("b", 1, "8192-16000"),
            ("c", 1, "16001-16383"),
        ];
        for ((name, shards, slots), Ports { first, .. }) in groups.into_iter().zip(&ports) {
            text += &format!(
                "[[groups]]\nname = '{name}'\naddress = '{first}'\nshards = {shards}\nslots = ['{slots}']\n"
            );
        }
        let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;
        std::fs::write(&file, text)?;
        Ok(Self { file, ports })
    }

    fn flags(&self, group: usize) -> String {
        let name = ["a --shards 2", "b", "c"][group];
        format!(
            "--cluster-topology {} --cluster-group {name}",
            self.file.path().display()
        )
    }

    fn primary(&self, group: usize, flags: &str) -> Result<Server> {
        let address = self.ports[group].first;
        logged(&format!(
            "--address {address} {} {flags}",
            self.flags(group)
        ))
    }
}

#[test]
fn in_a_cluster_publish_reaches_every_server_and_spublish_the_slots_group() -> Result<()> {
    let cluster = Cluster::new()?;
    let [a, b] = [cluster.primary(0, "")?, cluster.primary(1, "")?];
    let mut c = cluster.primary(2, "--durability memory")?;
    let a_replica = replica_of(a.address(), &cluster.flags(0))?;
    let b_replica = replica_of(b.address(), &cluster.flags(1))?;
    await_links(&[(&a_replica, 1), (&b_replica, 1), (&a, 5), (&b, 5), (&c, 4)])?;
    assert_all_reach_all(&[&a, &a_replica, &b, &b_replica, &c])?;

    // The channel b is in the slot 3300.
    let commands = "SSUBSCRIBE b\nSUBSCRIBE b";
    let mut near = subscriber(a_replica.connect()?, commands)?;
    let mut far = subscriber(b_replica.connect()?, "SUBSCRIBE b")?;
    expect(&mut a.connect()?, "SPUBLISH b 1 => 0\nPUBLISH b 2 => 0");
    assert_next(&mut near, &["smessage b 1", "message b 2"]);
    assert_next(&mut far, &["message b 2"]);

    c.restart()?;
    await_links(&[(&c, 4), (&a, 5), (&b, 5)])?;
    assert_all_reach_all(&[&c, &a_replica, &b])
}

#[test]
fn a_replication_user_needs_no_further_rights_and_others_get_no_link() -> Result<()> {
    let users = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;
    let rules = "user default on nopass ~* &* +@all -ruvio|follow\n\
                 user replica on >secret %R~* +ruvio|follow +client|setname\n";
    std::fs::write(&users, rules)?;
    let primary = logged(&format!("--aclfile {}", users.path().display()))?;
    let replica = replica_of(primary.address(), "")?;
    replica.await_log("no pub/sub messages can come")?;
    expect(
        &mut replica.connect()?,
        "CONFIG SET replication-user replica replication-password secret => OK",
    );
    await_links(&[(&replica, 1), (&primary, 1)])?;
    let mut subscriber = subscriber(replica.connect()?, "SUBSCRIBE news")?;
    expect(&mut primary.connect()?, "PUBLISH news 1 => 0");
    assert_next(&mut subscriber, &["message news 1"]);
    Ok(())
}

#[test]
fn a_stalled_peer_loses_its_link_and_holds_up_nobody() -> Result<()> {
    let primary = logged("")?;
    let [stalled, healthy] = [
        replica_of(primary.address(), "")?,
        replica_of(primary.address(), "")?,
    ];
    await_links(&[(&stalled, 1), (&healthy, 1), (&primary, 2)])?;
    let mut late = subscriber(stalled.connect()?, "SUBSCRIBE news")?;
    let mut prompt = subscriber(healthy.connect()?, "SUBSCRIBE flood")?;
    stalled.pause(true)?;
    let mut client = primary.connect()?;
    let payload = "x".repeat(1 << 20);
    for _ in 0..150 {
        client.call(&["PUBLISH", "flood", &payload])?;
        assert!(show(prompt.receive()?).len() > payload.len());
    }
    stalled.pause(false)?;
    primary.await_log("the link for pub/sub messages from")?;
    stalled.await_log("no pub/sub messages can come")?;
    await_links(&[(&stalled, 1), (&primary, 2)])?;
    expect(&mut client, "PUBLISH news back => 0");
    assert_next(&mut late, &["message news back"]);
    Ok(())
}
