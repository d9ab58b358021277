//! These tests cover primaries and replicas whose roles are set by hand, without coordinators.

mod durability;
mod links;
mod promotion;
mod resync;
mod whole_server;

use super::*;
use crate::changes::info;
use crate::shards::{expect, send, show};
use crate::support::migration::move_slots;
use crate::support::ports::Ports;

const SMALL: &str = "--durability everysec --wal-segment-bytes 64kb";
const NO_RETENTION: &str = "--wal-segment-bytes 16kb --cdc-retain-bytes 0 --cdc-max-pinned-bytes 0";

/// A node is a server that keeps its ports when it is restarted.
struct Node {
    server: Server,
    ports: Ports,
}

impl Node {
    fn start(flags: &str) -> Result<Self> {
        let ports = Ports::reserve(3)?;
        let server = start(&format!("{SMALL} --address {} {flags}", ports.first))?;
        Ok(Self { server, ports })
    }

    /// Starts a replica of this node, and waits until its link is up.
    fn replica(&self, flags: &str) -> Result<Self> {
        let primary = self.ports.first;
        let replica = Self::start(&format!(
            "--replication-role replica --replication-primary {primary} {flags}"
        ))?;
        replica.await_info("master_link_status", "up")?;
        Ok(replica)
    }

    #[track_caller]
    fn expect(&self, script: &str) {
        expect(&mut self.server.connect().unwrap(), script);
    }

    fn follow(&self, primary: &Self, option: &str) {
        let port = primary.ports.first.port();
        self.expect(&format!("REPLICAOF 127.0.0.1 {port} {option} => OK"));
    }

    fn info(&self, field: &str) -> Result<String> {
        info(&mut self.server.connect()?, field)
    }

    fn await_info(&self, field: &str, part: &str) -> Result<()> {
        let mut client = self.server.connect()?;
        poll(&format!("{field} to have {part}"), || {
            let text = show(ask(&mut client, "INFO")?);
            let is_match =
                |line: &str| line.starts_with(&format!("{field}:")) && line.contains(part);
            Ok(text.lines().any(is_match).then_some(()))
        })
    }

    /// Writes one record for each number, spread over all shards.
    fn write(&self, numbers: std::ops::Range<u32>) -> Result<()> {
        let mut client = self.server.connect()?;
        for number in numbers.clone() {
            send(
                &mut client,
                &format!("RPUSH list:{} {number:0100}", number % 7),
            )?;
        }
        for _ in numbers {
            assert!(matches!(client.receive()?, Reply::Integer(_)));
        }
        Ok(())
    }

    fn digests(&self) -> Result<Vec<String>> {
        let shards: u16 = self.info("ruvio_shard_count")?.parse().unwrap();
        let digest = |shard| {
            Ok(show(ask(
                &mut self.server.connect_to(shard)?,
                "RUVIO DIGEST",
            )?))
        };
        (0..shards).map(digest).collect()
    }

    fn await_same_data(&self, primary: &Self) -> Result<()> {
        self.await_info("master_link_status", "up")?;
        poll("the same data", || {
            Ok((self.digests()? == primary.digests()?).then_some(()))
        })
    }

    fn has_resynced(&self) -> Result<bool> {
        Ok(self.server.log()?.contains("starting a full resync"))
    }
}

#[test]
fn a_replica_has_the_same_data_and_serves_only_reads() -> Result<()> {
    use crate::support::dataset::write_at_random;
    let primary = Node::start("")?;
    let mut client = primary.server.connect()?;
    let mut rng = fastrand::Rng::with_seed(1);
    write_at_random(&mut client, &mut rng, 500)?;
    assert_eq!(primary.info("replication_role")?, "off");
    let mut replica = primary.replica("--durability always")?;
    write_at_random(&mut client, &mut rng, 2000)?;
    expect(
        &mut client,
        "SELECT 0 => OK\nSET a 1 => OK\nWAIT 1 0 => 1\nWAITAOF 1 1 0 => [1 1]",
    );
    assert_eq!(replica.digests()?, primary.digests()?);
    let last = primary.info("wal_last_sequence")?;
    let port = replica.ports.first.port();
    primary.expect(&format!(
        "ROLE => [master {last} [[127.0.0.1 {port} {last}]]]"
    ));
    assert_eq!(
        primary.info("slave0")?,
        format!("ip=127.0.0.1,port={port},state=online,offset={last},lag=0")
    );
    assert_eq!(primary.info("replication_committed_sequence")?, last);
    let port = primary.ports.first.port();
    replica.expect(&format!(
        "ROLE => [slave 127.0.0.1 {port} connected {last}]
         READONLY => OK
         GET a => 1
         DEL nothing => READONLY
         FLUSHALL => READONLY
         CHANGES CONSUMER CREATE c => READONLY
         EVAL \"return redis.call('GET', KEYS[1])\" 1 a => 1
         EVAL \"return redis.call('DEL', KEYS[1])\" 1 a => READONLY
         WAIT 1 1 => ERR WAIT cannot be used with replica instances
         CLIENT DURABILITY REPLICAS 1 => OK
         GET a => 1"
    ));

    // The replica hides expired keys, and leaves their deletion to the primary.
    let mut reader = replica.server.connect()?;
    send(&mut reader, "PING\r\nXREAD BLOCK 0 STREAMS events 0")?;
    reader.receive()?;
    expect(
        &mut client,
        "XADD events 1-1 f v => 1-1\nSET brief 1 PX 300 => OK\nWAIT 1 0 => 1",
    );
    assert_eq!(show(reader.receive()?), "[[events [[1-1 [f v]]]]]");
    let mut primary = primary;
    primary.server.kill()?;
    let last = replica.info("wal_last_sequence")?;
    poll("the expiry", || {
        Ok((ask(&mut reader, "GET brief")? == Reply::Null).then_some(()))
    })?;
    replica.server.restart()?;
    assert_eq!(replica.info("wal_last_sequence")?, last);
    assert_eq!(replica.info("master_last_io_seconds_ago")?, "-1");
    Ok(())
}

#[test]
fn migrated_slots_replicate_and_further_migrations_are_refused() -> Result<()> {
    for saves in ["PING => PONG", "SAVE => OK"] {
        let primary = Node::start(&format!("--shards 2 {NO_RETENTION}"))?;
        for to in [1, 0, 1] {
            primary.write(0..200)?;
            move_slots(&mut primary.server.connect()?, "0-6000", to)?;
            primary.expect(saves);
        }
        let replica = primary.replica("--shards 2")?;
        replica.await_same_data(&primary)?;
        primary
            .expect("RUVIO MOVESLOTS 0-9 0 => ERR slots cannot be moved while replication is on");
        let ports = [&primary, &replica].map(|node| node.ports.first.port() + 2);
        for node in [&primary, &replica] {
            let slots = show(ask(&mut node.server.connect()?, "CLUSTER SLOTS")?);
            let words = Vec::from_iter(slots.split(' '));
            assert_eq!(
                [words[1], words[3], words[6]],
                [6000, ports[0], ports[1]].map(|number| number.to_string())
            );
        }
        replica.expect("REPLICAOF NO ONE => OK\nRPUSH list:0 x => 88\nRPUSH list:1 x => 88\nRPUSH list:2 x => 88");
    }
    Ok(())
}

#[test]
fn replication_needs_a_log() -> Result<()> {
    expect(
        &mut start("")?.connect()?,
        "REPLICAOF 127.0.0.1 1 => ERR replication needs\nREPLICAOF NO ONE => ERR",
    );
    let failure = start("--replication-role primary")
        .err()
        .unwrap()
        .to_string();
    assert!(failure.contains("replication needs a log"), "{failure}");
    Ok(())
}
