//! These tests check that the target of a migration gets exactly the source's data.

use super::*;
use crate::admin::commands;
use crate::resp::OwnedRequest;
use crate::tests::storage::format::{TYPE_WRITES, WRITES};

const PROFILES: [Durability; 4] = [
    Durability::Always,
    Durability::Everysec,
    Durability::Snapshot,
    Durability::Memory,
];

/// Returns commands that between them use every op on keys. Each key gets the tag `{b}` and
/// `number`.
fn writes_of_every_kind(number: usize) -> impl Iterator<Item = OwnedRequest> {
    let lines = WRITES.trim().lines().chain(TYPE_WRITES.trim().lines());
    lines.enumerate().filter_map(move |(line_number, line)| {
        let request = words(line.trim());
        let (command, _) = commands().table.lookup(request.borrow()).ok()?;
        let keys = Vec::from_iter(command.keys.of(request.borrow()));
        let is_of_types = line_number >= WRITES.trim().lines().count();
        let prefix = format!("{{b}}{number}:{is_of_types}:");
        let tagged = |word: &[u8]| {
            if keys.iter().any(|key| std::ptr::eq(*key, word)) {
                [prefix.as_bytes(), word].concat()
            } else {
                word.into()
            }
        };
        (!keys.is_empty()).then(|| request.borrow().words().map(tagged).collect())
    })
}

#[test]
fn every_type_arrives_whole_whenever_it_was_written() {
    for durability in PROFILES {
        let config = Config {
            wal_segment_bytes: 256 << 10,
            ..settings(durability, 2)
        };
        // The twin gets the same writes, and never migrates.
        let mut shards = Shards::new(config.clone());
        let mut twin = Shards::new(config);
        let mut writes = (0..).flat_map(writes_of_every_kind);
        let mut write = |shards: &mut Shards, twin: &mut Shards, count: usize| {
            for request in writes.by_ref().take(count) {
                let reply = shards.call(request.borrow());
                assert!(!reply.starts_with('-'), "{reply}");
                assert_eq!(reply, twin.call(request.borrow()));
            }
        };
        // These are enough keys for the walk under `memory` to take several steps.
        write(&mut shards, &mut twin, 8000);
        for to in [1, 0, 1] {
            shards.start_migration(RANGE, to);
            shards.run_until(|shards| {
                write(shards, &mut twin, 3);
                shards.migration_has_ended()
            });
            assert_eq!(shards.finish_migration(), None);
            assert_eq!(twin.digest(), shards.digests()[to]);
            assert_eq!(shards.rigs[1 - to].shard.keyspace().database(0).len(), 0);
        }
        if durability != Durability::Memory {
            shards.check_replay();
        }
    }
}

#[test]
fn collections_of_a_million_elements_arrive_whole() {
    for (durability, command) in [
        (Durability::Everysec, "ZADD"),
        (Durability::Memory, "RPUSH"),
    ] {
        let mut shards = Shards::new(Config {
            wal_segment_bytes: 4 << 20,
            ..settings(durability, 2)
        });
        let repeats = if command == "ZADD" { 2 } else { 1 };
        for first in (0..1_000_000).step_by(10_000) {
            let elements =
                (first..first + 10_000).flat_map(|element| vec![element.to_string(); repeats]);
            let words = [command.into(), "{b}".into()].into_iter().chain(elements);
            shards.call(OwnedRequest::from_iter(words).borrow());
        }
        assert_eq!(shards.ask("PEXPIRE {b} 5000"), "1");
        let digest = shards.digest();
        shards.move_slots(RANGE, 1);
        assert_eq!(shards.digests()[1], digest);
        assert_eq!(shards.rigs[1].ask("PTTL {b}"), "5000");
        let count = if command == "ZADD" { "ZCARD" } else { "LLEN" };
        assert_eq!(shards.rigs[1].ask(&format!("{count} {{b}}")), "1000000");
    }
}

#[test]
fn tokens_keep_growing_although_the_clock_is_set_back() {
    for durability in PROFILES {
        let mut shards = Shards::new(settings(durability, 2));
        let mut last = 0;
        for to in [1, 0, 1] {
            shards.clock.advance_ms(60_000);
            for migrates in [true, false] {
                let token: u64 = shards.ask("LEASE {b} 1000000").parse().unwrap();
                assert!(token > last, "{durability:?}");
                last = token;
                if migrates {
                    shards.clock.advance_ms(-30_000);
                    shards.move_slots(RANGE, to);
                }
                assert_eq!(shards.ask(&format!("RELEASE {{b}} {token}")), "1");
            }
        }
    }
}

#[test]
fn keys_count_on_one_shard_at_a_time_and_expire_only_there() {
    for durability in [Durability::Everysec, Durability::Memory] {
        let mut shards = Shards::new(settings(durability, 2));
        for command in ["SET {b} 1", "SET {f} 2 PX 10", "SET {a} 3"] {
            assert_eq!(shards.ask(command), "OK");
        }
        shards.start_migration(RANGE, 1);
        shards.run_until(|shards| shards.rigs[1].shard.keyspace().hidden_key_counts().keys == 2);
        assert_eq!(shards.key_counts(), ["2", "1"]);
        let target = &mut shards.rigs[1];
        assert_eq!(target.ask("KEYS *"), r#"["{a}"]"#);
        assert_eq!(target.ask("SCAN 0"), r#"["0", ["{a}"]]"#);
        for _ in 0..20 {
            assert_eq!(target.ask("RANDOMKEY"), r#""{a}""#);
        }
        shards.clock.advance_ms(20);
        let sequence = target.shard.log().last_sequence();
        target.shard.sweep_expired();
        assert_eq!(target.shard.log().last_sequence(), sequence);

        assert_eq!(shards.finish_migration(), None);
        assert_eq!(shards.ask("GET {f}"), "nil");
        assert_eq!(shards.key_counts(), ["0", "2"]);
    }
}

#[test]
fn the_slots_file_lists_what_has_migrated() {
    let mut shards = Shards::new(settings(Durability::Everysec, 3));
    shards.move_slots(RANGE, 1);
    shards.move_slots("3500-3999", 0);
    shards.move_slots("16383-16383", 0);
    let text = shards
        .disk
        .files()
        .remove(std::path::Path::new("/srv/data/SLOTS"));
    let text = String::from_utf8(text.unwrap()).unwrap();
    assert_eq!(
        Vec::from_iter(text.lines().skip(1)),
        ["epoch 3", "3000-3499 shard 1", "16383-16383 shard 0"]
    );
    shards.check_replay();
}
