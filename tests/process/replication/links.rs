//! These tests cover replication links that cannot be made, or that fail.

use super::*;
use crate::support::proxy::{Network, Proxy};

#[test]
fn a_wrong_password_or_shard_count_is_named_and_harms_nothing() -> Result<()> {
    let primary = Node::start("--requirepass right")?;
    let replica = Node::start("")?;
    replica.follow(&primary, "");
    replica.await_info("replication_error", "NOAUTH")?;
    replica.expect("CONFIG SET replication-password wrong => OK");
    replica.await_info("replication_error", "WRONGPASS")?;
    replica.expect("CONFIG SET replication-password right => OK");
    replica.await_info("master_link_status", "up")?;
    assert!(replica.server.log()?.contains("cannot follow 127.0.0.1"));
    primary.expect("AUTH right => OK\nRUVIO FOLLOW 1 1 => ERR the replica has link version 1 and format version 1");

    replica.expect("REPLICAOF a 0 => ERR 'a' and '0' are not\nREPLICAOF a 1 x => ERR syntax error");
    let sharded = Node::start("--shards 2")?;
    replica.follow(&sharded, "");
    replica.await_info(
        "replication_error",
        "the replica has 1 shards, and its primary 2",
    )?;
    assert_eq!(sharded.info("replication_role")?, "off");
    replica.follow(&replica, "");
    replica.await_info("replication_error", "cannot follow itself")
}

#[test]
fn ports_of_their_own_serve_only_replicas() -> Result<()> {
    let ports = Ports::reserve(3)?;
    let primary = Node::start(&format!("--shards 2 --replication-listen {}", ports.first))?;
    let replica = Node::start("--shards 2")?;
    replica.expect(&format!("REPLICAOF 127.0.0.1 {} => OK", ports.first.port()));
    primary.write(0..20)?;
    replica.await_same_data(&primary)?;
    assert_eq!(
        replica.info("master_port")?,
        primary.ports.first.port().to_string()
    );
    expect(
        &mut Client::connect(ports.first)?,
        "GET a => ERR Can't execute 'get'",
    );
    Ok(())
}

#[test]
fn a_damaged_frame_ends_the_link_and_is_sent_again() -> Result<()> {
    let primary = Node::start("")?;
    let network = Network::default();
    let proxy = Proxy::start(&network, "primary", primary.ports.first, 1)?;
    let replica = Node::start("")?;
    replica.expect(&format!(
        "REPLICAOF 127.0.0.1 {} => OK",
        proxy.address().port()
    ));
    replica.await_info("master_link_status", "up")?;
    network.damage_next("0000000042");
    primary.write(0..100)?;
    replica.await_same_data(&primary)?;
    assert!(
        replica
            .server
            .log()?
            .contains("a frame on the link is damaged")
    );
    Ok(())
}

#[test]
fn a_replica_in_an_unfinished_resync_serves_no_reads_and_is_promoted_only_by_force() -> Result<()> {
    let primary = Node::start("")?;
    let network = Network::default();
    let proxy = Proxy::start(&network, "primary", primary.ports.first, 1)?;
    primary.write(0..100)?;
    network.hold_from("0000000042");
    let mut replica = Node::start("")?;
    replica.expect(&format!(
        "REPLICAOF 127.0.0.1 {} => OK",
        proxy.address().port()
    ));
    primary.await_info("connected_slaves", "1")?;
    for _ in 0..2 {
        assert_eq!(replica.info("master_sync_in_progress")?, "1");
        replica.expect(
            "GET a => LOADING\nPING => PONG\nREPLICAOF NO ONE => ERR a full resync is unfinished",
        );
        replica.server.restart()?;
    }
    replica.expect("REPLICAOF NO ONE FORCE => OK\nSET a 1 => OK");
    Ok(())
}

#[test]
fn a_stalled_replica_holds_up_no_writer_and_is_dropped() -> Result<()> {
    let primary = Node::start("--wal-segment-bytes 4mb")?;
    let replica = primary.replica("--wal-segment-bytes 4mb")?;
    replica.server.pause(true)?;
    let mut client = primary.server.connect()?;
    for _ in 0..300 {
        assert_eq!(
            client.call(&["SET", "k", &"x".repeat(100_000)])?,
            Reply::ok()
        );
    }
    assert_ne!(primary.info("replication_send_lag")?, "0");
    primary.await_info("connected_slaves", "0")?;
    assert!(primary.server.log()?.contains("it has been silent for 10s"));
    replica.server.pause(false)?;
    replica.await_same_data(&primary)
}
