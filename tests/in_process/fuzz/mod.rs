//! These functions are the bodies of the targets in `fuzz/`. Each one takes an input, and panics if
//! it finds a fault.

mod files;
mod requests;
pub mod seeds;

use bytes::BytesMut;

pub use self::files::{ExtraReader, log, manifest, snapshot};
pub use self::requests::{commands, resp, restore};
use super::rig::{Rig, config};
use crate::config::{Config, Durability};
use crate::log::LogPoint;
use crate::migration::MigrationMessage;
use crate::net::frame::decode_frame;
use crate::record::{self, codec};
use crate::replication::wire::{ToPrimary, ToReplica};
use crate::replication::{FullResync, LocalLog, YieldPolicy, apply_replicated};

/// These commands make a key of every type, and log most kinds of op.
const SAMPLE: &str = "SET string value PX 5000|APPEND string more|SETV versioned value|RPUSH list a b c|LPOP list\
    |LINSERT list BEFORE c d|LSET list 0 e|LREM list 1 d|HSET hash a 1 b 2 c 3|HPEXPIRE hash 100 FIELDS 1 a|HDEL hash b\
    |SADD set a b c|SREM set a|ZADD zset 1 a 2 b 3 c|ZREM zset a|XADD stream 1-1 f v|XADD stream 2-1 f v\
    |XADD stream 3-1 f v|XGROUP CREATE stream g 0|XREADGROUP GROUP g c COUNT 2 STREAMS stream >|XACK stream g 1-1\
    |XDEL stream 3-1|XTRIM stream MAXLEN 1|JSON.SET json $ '{\"a\":[1]}'|JSON.ARRAPPEND json $.a 2|BF.ADD bloom a\
    |PFADD hll a|LEASE lease 1000|SEMAPHORE semaphore 2 1000|LIMIT limit 5 1000|CHANGES CONSUMER CREATE c|PEXPIRE set 900\
    |SWAPDB 0 1|SWAPDB 0 1";

/// Returns settings with low limits, so that each input runs quickly.
fn small_config() -> Config {
    Config {
        max_value_bytes: 64 << 10,
        max_reply_bytes: 256 << 10,
        script_max_time_ms: 20,
        script_max_memory_bytes: 8 << 20,
        wal_segment_bytes: 4096,
        ..config(Durability::Everysec)
    }
}

fn with_sample() -> Rig {
    let mut rig = Rig::new(small_config());
    for command in SAMPLE.split('|') {
        let reply = rig.ask(command);
        assert!(!reply.starts_with('-'), "{command}: {reply}");
    }
    rig
}

/// Fuzzes the links between servers. The input is decoded as a whole frame, and also as a frame's
/// body, since a fuzzer would never find valid checksums.
pub fn link(input: &[u8]) {
    // The decoders may return errors. Only a panic is a fault.
    _ = decode_frame(&mut BytesMut::from(input), ToPrimary::BYTES_MAX);
    _ = codec::decode_owning::<ToPrimary>(input);
    _ = codec::decode_owning::<Option<MigrationMessage>>(input);
    let Ok(message) = codec::decode_owning(input) else {
        return;
    };
    let mut replica = Rig::new(small_config());
    let dir = replica.shard.log().data_dir().unwrap().clone();
    match message {
        // A real link checks the shard count before it plans.
        ToReplica::Handshake(handshake) if handshake.lineage.shard_count() == Some(1) => {
            let manifest = &dir.manifest();
            let log_ends = &[LogPoint {
                sequence: 7,
                checksum: 0,
            }];
            LocalLog { manifest, log_ends }.plan(&[handshake], YieldPolicy::Successors);
        }
        ToReplica::Records { records, .. } => {
            replica.settle();
            for record in record::records(records).map_while(Result::ok) {
                let before = replica.digest();
                if apply_replicated(&mut replica.shard, &record).is_err() {
                    assert!(replica.shard.needs_reload() || replica.digest() == before);
                    return;
                }
            }
            replica.settle();
            // The restart may be refused, for example if a record names a database that is not
            // configured.
            if let Ok(restarted) = replica.start_on(replica.disk.after_kill()) {
                assert_eq!(restarted.digest(), replica.digest());
            }
        }
        ToReplica::SnapshotPiece(piece) => {
            let mut resync = FullResync::new(dir.clone(), dir.manifest().lineage());
            _ = resync.add(piece).and_then(|()| resync.end_snapshot());
        }
        _ => {}
    }
}
