//! Functions, users and flushes belong to the whole server, and reach a replica through its logs.

use super::*;
use crate::support::proxy::{Network, Proxy};

const LOAD: &str =
    r##"FUNCTION LOAD "#!lua name=lib\nredis.register_function('one', function() return 1 end)""##;

#[test]
fn a_promoted_replica_has_the_functions_and_users_of_its_primary() -> Result<()> {
    let flags = format!("--shards 2 {NO_RETENTION}");
    let primary = Node::start(&flags)?;
    let follower = primary.replica(&flags)?;
    primary.expect(&format!(
        "{LOAD} => lib
         ACL SETUSER kept on >first allkeys +@all => OK
         ACL SETUSER gone on >second allkeys +@all => OK
         ACL DELUSER gone => 1
         WAIT 1 0 => 1"
    ));
    for _ in 0..4 {
        primary.write(0..1000)?;
        primary.expect("SAVE => OK");
    }
    let resynced = primary.replica(&flags)?;
    assert!(resynced.has_resynced()?);
    for replica in [follower, resynced] {
        replica.await_same_data(&primary)?;
        let offset = primary.info("wal_last_sequence")?;
        let port = primary.ports.first.port();
        replica.expect(&format!(
            "ROLE => [slave 127.0.0.1 {port} connected {offset}]"
        ));
        let listed = format!("[127.0.0.1 {} {offset}]", replica.ports.first.port());
        poll("the replica's confirmation", || {
            let role = show(ask(&mut primary.server.connect()?, "ROLE")?);
            Ok(role.contains(&listed).then_some(()))
        })?;
        replica.expect(&format!(
            "ACL SETUSER other on => READONLY
             FUNCTION DELETE lib => READONLY
             REPLICAOF NO ONE => OK
             AUTH gone second => WRONGPASS
             AUTH kept first => OK
             FCALL one 1 {{a}} => 1
             FCALL one 1 {{b}} => 1
             {LOAD} => lib"
        ));
    }
    Ok(())
}

#[test]
fn a_promotion_completes_a_flush_that_has_reached_only_one_shard() -> Result<()> {
    let primary = Node::start("--shards 2")?;
    let network = Network::default();
    let proxy = Proxy::start(&network, "primary", primary.ports.first, 2)?;
    let mut replica = Node::start(&format!(
        "--shards 2 --replication-role replica --replication-primary {}",
        proxy.address()
    ))?;
    replica.await_info("master_link_status", "up")?;
    primary.expect("SET {b} old => OK\nSET {a} old => OK\nWAIT 1 0 => 1");
    network.hold_from("held-up");
    primary.expect("SET {a}2 held-up => OK");
    poll("shard 1's link to be held", || {
        Ok(network.has_held().then_some(()))
    })?;
    primary.expect("FLUSHALL => OK\nSET {b} new => OK");
    let mut client = replica.server.connect()?;
    poll("shard 0's records", || {
        Ok((show(ask(&mut client, "GET {b}")?) == "new").then_some(()))
    })?;
    replica.expect(
        "GET {a} => old
         REPLICAOF NO ONE => OK
         GET {a} => nil
         SET {a} new => OK
         WAITAOF 1 0 0 => [1 0]",
    );
    replica.server.restart()?;
    replica.expect("GET {a} => new\nGET {b} => new");
    Ok(())
}
