//! These tests pin the stored format.
//!
//! Once a release has written a directory in `tests/golden`, it is never made again. Until then,
//! `RUVIO_WRITE_GOLDEN=1 cargo test --lib written_byte_for_byte` makes it anew. The golden backups
//! are checked and written by `wal-tools/tests/simulated/format.rs`.

use super::*;
use crate::clock::TestClock;
use crate::record::{Cause, KeyEdit, Op, OpBuffer, TokenEdit};
use crate::resp::OwnedRequest;
use crate::tests::golden::{DIGEST, golden, open, write_golden};
use crate::tests::migration::{self, Shards};

/// These commands use every op of the basic types, in the snapshot and in the log after it.
pub const WRITES: &str = r#"
    SET flushed 1
    FLUSHDB
    SET plain "bytes \x00\xff"
    SET timed v PXAT 4102444800000
    SET timed w KEEPTTL
    SETRANGE plain 12 tail
    RPUSH list a b c d b
    LPUSH list z
    LPOP list
    LSET list 0 A
    LINSERT list AFTER c x
    LREM list -1 b
    PEXPIREAT list 4102444801000
    HSET hash f 1 g 2 h 3
    HDEL hash h
    HPEXPIREAT hash 4102444802000 FIELDS 2 f g
    HPERSIST hash FIELDS 1 g
    SADD set a b c
    SREM set b
    PEXPIREAT set 4102444803000
    PERSIST set
    ZADD zset 1.5 a -inf b 3 c
    ZREM zset c
    XADD draft 1-1 a 1
    XADD draft 1-2 b 2
    XADD draft 300-70000 c 3 c 4
    XADD draft MAXLEN 3 1800000000000-* d 5
    XDEL draft 1800000000000-0
    RENAME draft stream
    XADD drained MAXLEN 0 * f v
    SET deleted 1
    DEL deleted
    CHANGES CONSUMER CREATE gone
    CHANGES CONSUMER DELETE gone
    SET expired 1 PX 1
"#;
/// These commands use the ops of the further types, which only the `*-types` directories hold.
pub const TYPE_WRITES: &str = r#"
    XGROUP CREATE stream readers 0 MKSTREAM
    XGROUP CREATE stream gone $
    XGROUP DESTROY stream gone
    XADD stream 1-1 a 1
    XADD stream 2-1 b 2
    XADD stream 3-1 c 3
    XREADGROUP GROUP readers ann COUNT 2 STREAMS stream >
    XREADGROUP GROUP readers bob STREAMS stream >
    XACK stream readers 1-1
    XGROUP DELCONSUMER stream readers bob
    XGROUP SETID stream readers 2-1 ENTRIESREAD 2
    JSON.SET json $ '{"list":[1,2.5,null,true],"text":"a","gone":{}}'
    JSON.DEL json $.gone
    JSON.ARRINSERT json $.list 1 '"x"' 7
    JSON.ARRTRIM json $.list 0 4
    JSON.STRAPPEND json $.text '"b"'
    BF.RESERVE draft 0.01 2
    BF.MADD draft a b c
    RENAME draft filter
    PFADD sketch a b c
    SETV versioned a
    LEASE lease 4000000000000
    ONCE once 4000000000000
    LIMIT fixed 5 4000000000000
    LIMIT sliding 5 4000000000000 SLIDING
    LIMIT bucket 5 4000000000 TOKENS
    SEMAPHORE places 3 4000000000000
    SEMAPHORE places 3 1
    EVAL "redis.call('RELEASE', KEYS[1], redis.call('SEMAPHORE', KEYS[1], 3, 9))" 1 places
    IDEM request BEGIN f o 604800000
    IDEM request COMPLETE f o result
    XGROUP CREATE delayed readers 0 MKSTREAM
    XADD delayed DELAY 1 1-1 a 1
    XADD delayed DELAY 4000000000000 2-1 b 2
    XREADGROUP GROUP readers ann STREAMS delayed >
    +1 ms
    XREADGROUP GROUP readers ann STREAMS delayed >
"#;
const TYPES_DIGEST: &str = "975f7cb5210231574a81cb289d958a3c";
const SHARD_DIGESTS: [&str; 2] = [
    "1ded82a37e227a0a42fa92fc01908a27",
    "9c4d57e72214f07185818538286c8698",
];

fn write_sample(writes: &str) -> SimDisk {
    let mut rig = Rig::new(Config {
        cdc_max_pinned_bytes: 0,
        ..with_small_segments().shard.config().clone()
    });
    assert!(rig.ask("CHANGES CONSUMER CREATE kept").ends_with(":0:0\""));
    for ending in ["SAVE", "SWAPDB 0 1", "SAVE", "SWAPDB 0 2"]
        .chunks(2)
        .map(Some)
        .chain([None])
    {
        for command in writes.trim().lines() {
            match command.trim() {
                "+1 ms" => rig.clock.advance_ms(1),
                _ => assert!(!rig.ask(command).starts_with('-'), "{command}"),
            }
        }
        rig.clock.advance_ms(1);
        assert_eq!(rig.ask("GET expired"), "nil");
        for command in ending.into_iter().flatten() {
            assert_eq!(rig.ask(command), "OK");
        }
    }
    // This record spans two frames.
    let request: OwnedRequest = ["SET", "large", &"x".repeat(263_000)].into_iter().collect();
    let mut session = rig.connect();
    rig.call(&mut session, request.borrow());
    rig.stop().unwrap()
}

#[test]
fn a_directory_of_each_version_opens_whole() {
    for name in ["v1", "v2"] {
        check_basic_types(name);
    }
    for name in ["v1-types", "v2-types"] {
        check_further_types(name);
    }
}

fn check_basic_types(name: &str) {
    let mut rig = open(golden(name)).unwrap();
    assert_eq!(rig.digest(), DIGEST);
    for (command, reply) in [
        ("STRLEN large", "263000"),
        ("SWAPDB 0 1", "OK"),
        ("GET plain", r#""bytes \x00\xff\x00\x00\x00\x00tail""#),
        ("PEXPIRETIME timed", "4102444800000"),
        ("LRANGE list 0 -1", r#"["A", "b", "c", "x", "d"]"#),
        (
            "HPEXPIRETIME hash FIELDS 3 f g h",
            "[4102444802000, -1, -2]",
        ),
        ("SMEMBERS set", r#"["a", "c"]"#),
        (
            "ZRANGE zset 0 -1 WITHSCORES",
            r#"["b", "-inf", "a", "1.5"]"#,
        ),
        (
            "XRANGE stream - +",
            r#"[["1-2", ["b", "2"]], ["300-70000", ["c", "3", "c", "4"]]]"#,
        ),
        ("XLEN drained", "0"),
        ("TYPE drained", "stream"),
        ("DBSIZE", "8"),
        ("CHANGES CONSUMER DELETE gone", "0"),
        ("CHANGES CONSUMER DELETE kept", "1"),
        ("XADD stream 1800000000000-* e 6", r#""1800000000000-1""#),
    ] {
        assert_eq!(rig.ask(command), reply, "{command}");
    }
    rig.check_replay();
}

fn check_further_types(name: &str) {
    let mut rig = open(golden(name)).unwrap();
    assert_eq!(rig.digest(), TYPES_DIGEST);
    for (command, reply) in [
        ("SWAPDB 0 1", "OK"),
        ("XPENDING stream readers - + 9", r#"[["2-1", "ann", 0, 1]]"#),
        (
            "XREADGROUP GROUP readers ann STREAMS stream >",
            r#"[["stream", [["3-1", ["c", "3"]]]]]"#,
        ),
        (
            "JSON.GET json",
            r#""{\"list\":[1,\"x\",7,2.5,null],\"text\":\"ab\"}""#,
        ),
        ("BF.MEXISTS filter a b c d", "[1, 1, 1, 0]"),
        ("PFADD sketch a b c", "0"),
        ("SETV versioned b 1", "2"),
        ("RENEW lease 1800000000000001 1", "1"),
        ("RELEASE places 1800000000000002", "1"),
        ("LEASE new 1", "1800000000100002"),
        ("ONCE once 1", "0"),
        ("LIMIT fixed 5 1", "3"),
        ("LIMIT sliding 5 4000000000000 SLIDING", "3"),
        ("LIMIT bucket 5 4000000000 TOKENS", "3"),
        ("IDEM request BEGIN f p 1", r#"["completed", "result"]"#),
        ("XREADGROUP GROUP readers ann STREAMS delayed >", "nil[]"),
    ] {
        assert_eq!(rig.ask(command), reply, "{command}");
    }
    rig.check_replay();
}

/// The directory has two finished migrations, a third that was aborted, and a fourth that a kill
/// has cut short.
#[test]
fn a_version_1_directory_with_migrated_slots_opens_whole() {
    let config = migration::settings(Durability::Always, 2);
    let mut shards = Shards::open(&config, golden("v1-shards"), &TestClock::new()).unwrap();
    assert_eq!(shards.digests(), SHARD_DIGESTS);
    for (key, owner) in [("{b}", 1), ("{f}", 0), ("{c}", 0), ("{a}", 1)] {
        assert_eq!(shards.owner(key), owner);
        let items = shards.ask(&format!("LRANGE {key} 0 -1"));
        assert_eq!(items, r#"["0", "1", "2", "3"]"#);
    }
    shards.check_replay();
}

/// Snapshots and unused space are not compared, because the format leaves their bytes open.
#[test]
fn the_log_is_written_byte_for_byte_as_version_2() {
    let samples = [("v2", WRITES), ("v2-types", TYPE_WRITES)];
    for (name, writes) in samples {
        let written = write_sample(writes);
        if std::env::var_os("RUVIO_WRITE_GOLDEN").is_some() {
            write_golden(name, &written, "/srv/data");
        }
        assert_same_log(written, golden(name));
    }
}

#[test]
fn the_ops_that_no_golden_log_holds_keep_their_bytes() {
    let eviction = Op {
        cause: Cause::Eviction,
        ..Op::of_shard(b"k", KeyEdit::Delete)
    };
    let mut ops = OpBuffer::default();
    ops.push(&eviction);
    ops.push(&Op::of_shard(b"", TokenEdit::RaiseFloor(7)));
    assert_eq!(ops.bytes(), [6, 2, 0, 1, b'k', 1, 0, 6, 0, 0, 0, 13, 0, 7]);
}

fn assert_same_log(written: SimDisk, golden: SimDisk) {
    assert_eq!(written.paths(".wal"), golden.paths(".wal"));
    for segment in golden.paths(".wal") {
        let [ours, theirs] = [&written, &golden].map(|disk| {
            let mut bytes = disk.files().remove(&segment).unwrap();
            bytes.truncate(end_of_data(&bytes));
            bytes
        });
        assert!(ours == theirs, "{segment:?} differs");
    }
}
