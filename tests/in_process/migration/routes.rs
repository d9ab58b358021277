//! These tests check which requests a server with several shards accepts, and how it describes its
//! shards.

use super::*;
use crate::tests::conversation::{Conversation, converse};

const CROSSSLOT: &str = "-CROSSSLOT Keys in request do not hash to the same slot";

#[test]
fn one_shard_is_standalone_unless_slots_are_strict() {
    converse(
        "CLUSTER KEYSLOT {b}x => 3300
         CLUSTER SLOTS => -ERR cluster mode is disabled
         CLUSTER INFO => -ERR cluster mode is disabled
         MSET a 1 b 2 => OK
         RUVIO MOVESLOTS 0-9 0 => -ERR slots 0-9 are already on that shard",
    );
    let strict = Config {
        strict_slots: true,
        ..config(Durability::Everysec)
    };
    let script = format!("MSET a 1 b 2 => {CROSSSLOT} (not logged)\nMSET {{b}}1 1 b 2 => OK");
    Conversation::with_config(strict).run(&script).finish();
}

#[test]
fn keys_of_different_slots_are_refused_even_on_one_shard() {
    let mut conversation = Conversation::with_config(settings(Durability::Everysec, 2));
    conversation.run(&format!(
        "MSET b 1 f 2 => {CROSSSLOT} (not logged)
         BRPOP b f 0 => {CROSSSLOT}
         EVAL 'return 1' 2 b f => {CROSSSLOT}
         EVAL \"#!lua flags=no-cluster\\nreturn 1\" 0 => -ERR Can not run script on cluster...
         WATCH b f => {CROSSSLOT}
         MULTI => OK
         SET b 1 => QUEUED
         SET f 1 => QUEUED
         EXEC => {CROSSSLOT} (not logged)
         MULTI => OK
         FLUSHALL => -ERR 'flushall' acts on all shards...
         EXEC => -EXECABORT...
         SELECT 0 => OK
         SELECT 1 => -ERR SELECT is not allowed in cluster mode"
    ));
}

#[test]
fn a_script_may_build_keys_on_its_own_shard_only() {
    let mut shards = Shards::new(Config {
        script_undeclared_keys: true,
        ..settings(Durability::Everysec, 2)
    });
    let script = |prefix: &str| {
        format!(
            r#"EVAL "local id = redis.call('INCR', KEYS[1]) return redis.call('HSET', '{prefix}:job:' .. id, 'f', 1)" 1 {{b}}:id"#
        )
    };
    assert_eq!(shards.ask(&script("{b}")), "1");
    assert_eq!(shards.rigs[0].shard.log().last_sequence(), 1);
    assert!(shards.ask(&script("{a}")).starts_with(CROSSSLOT));
    let keyless = |key: &str| format!(r#"EVAL "return redis.call('INCR', '{key}')" 0"#);
    let refusal = shards.ask(&keyless("{a}"));
    assert!(refusal.contains("another shard"), "{refusal}");
    let scan = r#"EVAL "return redis.call('SCAN', 0, 'SLOT', 15495)" 0"#;
    assert!(shards.ask(scan).contains("another shard"));
    assert_eq!(shards.key_counts(), ["2", "0"]);
    assert_eq!(shards.ask("GET {b}:id"), r#""1""#);

    // During the cutover, a key counts as being on another shard.
    shards.start_migration(RANGE, 1);
    shards.run_until(|shards| shards.try_call(words("GET {f}").borrow()).is_none());
    assert!(shards.ask(&keyless("{f}")).contains("another shard"));
}

#[test]
fn scan_finds_one_slot_from_any_shard() {
    let mut shards = Shards::new(settings(Durability::Memory, 2));
    for number in 0..100 {
        shards.ask(&format!("SET {{a}}{number} 1"));
        shards.ask(&format!("SET {number} 1"));
    }
    let mut cursor = "0".to_string();
    let mut found = 0;
    loop {
        let reply = shards.ask(&format!("SCAN {cursor} SLOT 15495"));
        let mut texts = reply.split('"').skip(1).step_by(2);
        cursor = texts.next().unwrap().into();
        found += texts.inspect(|key| assert!(key.starts_with("{a}"))).count();
        assert!(cursor.parse::<u64>().unwrap() < 1 << 48);
        if cursor == "0" {
            break;
        }
    }
    assert_eq!(found, 100);
    assert!(shards.ask("SCAN 0 SLOT 16384").starts_with("-ERR"));
}

#[test]
fn cluster_describes_each_shard_as_a_node() {
    let mut shards = Shards::new(settings(Durability::Memory, 2));
    shards.move_slots("7-7", 1);
    let ids = [0, 1].map(|index| shards.rigs[index].ask("CLUSTER MYID").replace('"', ""));
    assert!(ids[0] != ids[1] && ids.iter().all(|id| id.len() == 40));
    let mut ask = |command| {
        let reply = shards.rigs[1].ask(command).replace('"', "");
        reply.replace(&ids[0], "A").replace(&ids[1], "B")
    };
    let a = "[127.0.0.1, 6380, A]";
    let b = "[127.0.0.1, 6381, B]";
    assert_eq!(
        ask("CLUSTER SLOTS"),
        format!("[[0, 6, {a}], [7, 7, {b}], [8, 8191, {a}], [8192, 16383, {b}]]")
    );
    assert_eq!(
        ask("CLUSTER NODES"),
        "A 127.0.0.1:6380@16380 master - 0 0 2 connected 0-6 8-8191\\n\
         B 127.0.0.1:6381@16381 myself,master - 0 0 2 connected 7 8192-16383\\n"
    );
    let first = "[[slots, [0, 6, 8, 8191], nodes, [[id, A, port, 6380, ip, 127.0.0.1, \
                 endpoint, 127.0.0.1, role, master, replication-offset, ";
    assert!(ask("CLUSTER SHARDS").starts_with(first));
    assert!(ask("CLUSTER INFO").contains("cluster_known_nodes:2\\r\\ncluster_size:2\\r\\n"));
    assert!(ask("INFO cluster").contains("cluster_enabled:1"));
}
