//! These tests cover the limits of single commands.

use super::{Client, assert_starts, wants_large};
use crate::config::{Config, Durability};
use crate::record::LayerShape;
use crate::store::bloom::Extent;
use crate::tests::rig::config;

/// Checks that `command` works with `fill(limit)` in place of its `#`, and gets `error` with
/// `fill(limit + 1)`.
#[track_caller]
fn check(client: &mut Client, command: &str, limit: usize, fill: fn(usize) -> String, error: &str) {
    let mut send = |number| client.call(command.replace('#', &fill(number)).split(' '));
    assert_starts(send(limit + 1), error);
    let reply = send(limit);
    assert!(!reply.starts_with(b"-"), "{}", reply.escape_ascii());
}

fn number(value: usize) -> String {
    value.to_string()
}

fn letters(len: usize) -> String {
    "x".repeat(len)
}

fn distinct_words(count: usize) -> String {
    Vec::from_iter((0..count).map(number)).join(" ")
}

#[test]
fn the_building_blocks_take_their_greatest_arguments() {
    let client = &mut Client::new();
    check(client, "SEMAPHORE s # 1000", (1 << 32) - 1, number, "-ERR");
    check(
        client,
        "LIMIT a # 1000 SLIDING",
        (1 << 31) - 1,
        number,
        "-ERR",
    );
    check(client, "LIMIT b # 1000 TOKENS", 1_000_000, number, "-ERR");
    check(client, "LIMIT c 1 # TOKENS", (1 << 32) - 1, number, "-ERR");
    check(client, "IDEM d BEGIN # o 1000", 128, letters, "-ERR");
    check(client, "IDEM e BEGIN f # 1000", 128, letters, "-ERR");
    check(
        client,
        "IDEM f BEGIN f o #",
        7 * 24 * 3_600_000,
        number,
        "-ERR",
    );
    check(client, "IDEM f COMPLETE f o #", 4 << 20, letters, "-ERR");
    let stored = client.run("IDEM f BEGIN f o 1");
    assert_eq!(stored, format!("[\"completed\", \"{}\"]", letters(4 << 20)));
}

#[test]
fn a_shard_marks_65_536_values_as_stale() {
    if !wants_large() {
        return;
    }
    let mut client = Client::new();
    for key in 0..=65_536 {
        let claim = client.run(&format!("FILLGET {key} 100"));
        let token = claim.rsplit('"').nth(1).unwrap();
        assert_eq!(
            client.run(&format!("FILLSET {key} v 60000 {token} SWR 600000")),
            "1"
        );
    }
    client.rig.clock.advance_ms(60_001);
    assert_starts(client.run("FILLGET 65535 100"), "[\"STALE\"");
    assert_starts(client.run("FILLGET 65536 100"), "[\"HIT\"");
}

#[test]
fn strings_grow_to_the_value_limit() {
    let client = &mut Client::new();
    let too_long = "-ERR string exceeds maximum allowed size";
    check(client, "SETRANGE a # x", (16 << 20) - 1, number, too_long);
    check(client, "SETBIT a # 1", (128 << 20) - 1, number, too_long);
    check(
        client,
        "BITFIELD a SET u8 # 1",
        (128 << 20) - 8,
        number,
        too_long,
    );
}

#[test]
fn a_consumer_of_a_stream_has_a_name_of_up_to_4096_bytes() {
    for command in [
        "XGROUP CREATECONSUMER s g #",
        "XREADGROUP GROUP g # STREAMS s >",
        "XCLAIM s g # 0 1",
        "XAUTOCLAIM s g # 0 0",
    ] {
        let client = &mut Client::new();
        client.run("XGROUP CREATE s g 0 MKSTREAM");
        let error = "-ERR a consumer's name can have at most 4096 bytes";
        check(client, command, 4096, letters, error);
    }
}

#[test]
fn a_dump_is_as_long_as_a_value_can_be() {
    let client = &mut Client::with_config(Config {
        max_value_bytes: 1024,
        ..config(Durability::Memory)
    });
    client.ask(["SET", "a", &letters(900)]);
    let mut last = Vec::new();
    let refusal = loop {
        client.run("APPEND a x");
        match client.call(["DUMP", "a"]) {
            reply if reply.starts_with(b"-") => break reply,
            reply => last = reply,
        }
    };
    assert_starts(refusal, "-ERR the payload would be too large for RESTORE");
    let payload = &last.strip_prefix(b"$1024\r\n").unwrap()[..1024];
    assert_eq!(client.ask([&b"RESTORE"[..], b"b", b"0", payload]), "OK");
}

#[test]
fn there_can_be_256_databases() {
    let client = &mut Client::with_config(Config {
        databases: 256,
        ..config(Durability::Everysec)
    });
    check(
        client,
        "SELECT #",
        255,
        number,
        "-ERR DB index is out of range",
    );
    client.run("SET a 1");
    client.rig.check_replay();
}

#[test]
fn a_json_path_has_256_segments_10_levels_and_64_kib_in_brackets() {
    let client = &mut Client::new();
    client.run("JSON.SET j $ [1]");
    let mut check_path = |limit, fill, reason| {
        let error = format!("-ERR invalid JSONPath: {reason}");
        check(client, "JSON.GET j $#", limit, fill, &error);
    };
    check_path(256, |count| ".a".repeat(count), "more than 256 segments");
    let filters = |depth| "[?@".repeat(depth) + &"]".repeat(depth);
    check_path(10, filters, "nested more than 10 deep");
    let comparison = |len| format!("[?@=='{}']", letters(len - "?@==''".len()));
    check_path(64 << 10, comparison, "more than 65536 bytes in brackets");
}

#[test]
fn a_bloom_filter_has_layers_of_64_mib_and_512_mib_in_all() {
    let layer = |bytes: u64| LayerShape {
        capacity: 1,
        words: bytes / 8,
        probes: 1,
    };
    assert_eq!(Extent::default().with(layer((64 << 20) + 8)), None);
    let full = (0..8).try_fold(Extent::default(), |extent, _| extent.with(layer(64 << 20)));
    assert_eq!(full.unwrap().with(layer(8)), None);

    // At this rate the capacities differ by less than a word, so one of them fills the layer.
    let client = &mut Client::new();
    let too_large = "-ERR a layer of the filter would be larger than 64 MiB";
    check(
        client,
        "BF.RESERVE f 0.5 # NONSCALING",
        248_087_038,
        number,
        too_large,
    );
    assert_eq!(client.run("BF.INFO f SIZE"), "[67108864]");
}

#[test]
fn there_can_be_1024_consumers_with_names_of_128_characters() {
    let client = &mut Client::with_config(config(Durability::Everysec));
    let create = "CHANGES CONSUMER CREATE #";
    check(
        client,
        create,
        128,
        letters,
        "-ERR a change consumer's name is 1 to 128",
    );
    for name in 2..=1024 {
        assert_starts(client.run(&create.replace('#', &number(name))), "\"");
    }
    assert_eq!(
        client.run(create),
        "-ERR there can be at most 1024 change consumers"
    );
    client.rig.check_replay();
}

#[test]
fn a_connection_has_1_048_576_watches_or_subscriptions() {
    if !wants_large() {
        return;
    }
    for (command, error) in [
        ("WATCH", "-ERR a connection can watch at most 1048576 keys"),
        (
            "SUBSCRIBE",
            "-ERR a connection can have at most 1048576 subscriptions",
        ),
        (
            "PSUBSCRIBE",
            "-ERR a connection can have at most 1048576 subscriptions",
        ),
    ] {
        let client = &mut Client::new();
        check(
            client,
            &format!("{command} #"),
            1 << 20,
            distinct_words,
            error,
        );
        assert_eq!(client.ask([command, "more"]), error);
    }
}

#[test]
fn the_acl_log_keeps_128_entries() {
    let mut client = Client::new();
    client.run("ACL SETUSER reader on nopass +get");
    client.run("AUTH reader any");
    for (keys, oldest_is_kept) in [(0..128, true), (128..129, false)] {
        for key in keys {
            assert_starts(client.run(&format!("GET key{key}.")), "-NOPERM");
        }
        let log = client.rig.ask("ACL LOG 1000");
        assert_eq!(log.matches("\"reason\"").count(), 128);
        assert_eq!(log.contains("key0."), oldest_is_kept);
    }
}

#[test]
fn a_line_of_monitor_is_cut_at_64_kib() {
    let mut client = Client::new();
    client.run("MONITOR");
    let mut monitor = std::mem::replace(&mut client.session, client.rig.connect());
    // Each word counts with its two quotes and a space.
    let whole = (64 << 10) - " \"ECHO\" \"\"".len();
    for (len, shown) in [(whole, whole), (1 << 20, whole + 3)] {
        client.ask(["ECHO", &letters(len)]);
        client.rig.shard.fetch_messages(&mut monitor);
        let line = monitor.reply.bytes();
        assert_eq!(line.iter().filter(|byte| **byte == b'x').count(), shown);
        assert_eq!(line.ends_with(b"x\"\r\n"), len == whole);
        monitor.reply.clear();
    }
}

#[test]
fn collections_are_compact_up_to_their_stated_sizes() {
    for (add, item, count) in [
        ("HSET", "# v", 64),
        ("SADD", "#", 128),
        ("ZADD", "1 #", 128),
    ] {
        let encoding = |count: usize, len: usize| {
            let mut client = Client::new();
            let items = (0..count).map(|index| item.replace('#', &format!("{index:x>len$}")));
            client.run(&format!("{add} k {}", Vec::from_iter(items).join(" ")));
            client.run("OBJECT ENCODING k")
        };
        let compact = encoding(1, 4);
        assert_eq!(encoding(count, 64), compact, "{add}");
        assert_ne!(encoding(count + 1, 64), compact, "{add}");
        assert_ne!(encoding(1, 65), compact, "{add}");
    }
}
