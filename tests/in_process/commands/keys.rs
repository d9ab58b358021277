//! These tests cover the commands that work on keys of any type, and on whole databases.

use std::collections::BTreeSet;

use crate::tests::conversation::{Conversation, converse};

#[test]
fn del_counts_each_key_once_and_exists_each_mention() {
    converse(
        r#"
        MSET a 1 b 2 c 3 => OK
        SADD s member => 1
        EXISTS a a missing s => 3
        TOUCH a b missing => 2 (not logged)
        DEL a a missing s a => 2
        UNLINK b b => 1
        DEL a missing => 0 (not logged)
        KEYS * => ["c"]
        "#,
    );
}

#[test]
fn type_names_the_value() {
    converse(
        r#"
        SET k v => OK
        SADD s member => 1
        TYPE k => string
        TYPE s => set
        TYPE missing => none
        "#,
    );
}

#[test]
fn an_expired_key_is_missing_for_every_command() {
    for step in [
        "EXISTS k => 0",
        "DEL k => 0",
        "TYPE k => none",
        "KEYS * => []",
        r#"SCAN 0 => ["0", []]"#,
        "RANDOMKEY => nil",
        "TTL k => -2",
        "PERSIST k => 0",
        "EXPIRE k 100 => 0",
        "RENAME k new => -ERR no such key",
        "COPY k new => 0",
        "MOVE k 1 => 0",
    ] {
        let before = "PSETEX k 10 v => OK\n+9 ms\nPTTL k => 1\n+1 ms";
        Conversation::new().run(before).run(step).finish();
    }
}

#[test]
fn keys_filters_by_pattern() {
    converse(
        r#"
        KEYS * => []
        MSET hat 1 hot 2 heat 3 "" 4 => OK
        KEYS h?t => any order ["hat", "hot"]
        KEYS h[^o]*t => any order ["hat", "heat"]
        KEYS "" => [""]
        DBSIZE => 4
        "#,
    );
}

#[test]
fn scan_options_combine_in_any_order() {
    converse(
        r#"
        MSET foo 1 {foo}a 2 bar 3 => OK
        SADD {foo}s member => 1
        SCAN 0 MATCH b* => ["0", ["bar"]]
        SCAN 0 TYPE SET => ["0", ["{foo}s"]]
        SCAN 0 TYPE none => ["0", []]
        SCAN 0 TYPE bogus => ["0", []]
        SCAN 0 SLOT 12182 => any order ["0", ["foo", "{foo}a", "{foo}s"]]
        SCAN 0 SLOT 16383 => ["0", []]
        SCAN 0 TYPE string slot 12182 COUNT 9223372036854775807 MATCH {* => ["0", ["{foo}a"]]
        SCAN 18446744073709551615 => ["0", []]
        "#,
    );
}

#[test]
fn scan_refuses_bad_arguments() {
    converse(
        r#"
        SCAN start => -ERR invalid cursor
        SCAN 0 COUNT 0 => -ERR syntax error
        SCAN 0 COUNT many => -ERR value is not an integer or out of range
        SCAN 0 TYPE => -ERR syntax error
        SCAN 0 NOVALUES => -ERR NOVALUES option can only be used in HSCAN
        SCAN 0 SLOT 16384 => -ERR Invalid or out of range slot
        SCAN 0 SLOT -1 => -ERR Invalid or out of range slot
        SCAN 0 SLOT 1 SLOT 2 => -ERR syntax error
        "#,
    );
}

#[test]
fn a_full_scan_gives_every_key_in_small_pages() {
    let mut conversation = Conversation::new();
    let keys: BTreeSet<_> = (0..500).map(|number| format!("k{number}")).collect();
    let pairs = keys.iter().flat_map(|key| [key.as_str(), "v"]);
    let reply = conversation.ask_words(["MSET"].into_iter().chain(pairs));
    assert_eq!(reply, "OK");

    let mut seen = BTreeSet::new();
    let mut cursor = "0".to_owned();
    loop {
        let page = conversation.ask(&format!("SCAN {cursor} COUNT 20"));
        let mut quoted = page.split('"').skip(1).step_by(2).map(str::to_owned);
        cursor = quoted.next().unwrap();
        assert!(quoted.clone().count() <= 60, "{page}");
        seen.extend(quoted);
        if cursor == "0" {
            break;
        }
    }
    assert_eq!(seen, keys);
    conversation.finish();
}

#[test]
fn randomkey_reaches_every_key() {
    let mut conversation = Conversation::new();
    conversation.run("RANDOMKEY => nil\nMSET a 1 b 2 c 3 => OK");
    let picked: BTreeSet<_> = (0..50).map(|_| conversation.ask("RANDOMKEY")).collect();
    assert_eq!(Vec::from_iter(picked), [r#""a""#, r#""b""#, r#""c""#]);
    conversation.finish();
}

#[test]
fn randomkey_finds_a_live_key_among_many_expired_ones() {
    let mut conversation = Conversation::new();
    conversation.run("SET live v => OK\nMULTI => OK");
    for number in 0..50_000 {
        conversation.run(&format!("PSETEX k{number} 10 v => QUEUED"));
    }
    conversation.run("EXEC => [OK, ...\n+10 ms");
    for _ in 0..5 {
        conversation.run(r#"RANDOMKEY => "live""#);
    }
    conversation.finish();
}

#[test]
fn rename_takes_the_deadline_along_and_replaces_the_target() {
    converse(
        r#"
        RENAME a a => -ERR no such key
        SET a 1 EX 100 => OK
        RENAME a a => OK (not logged)
        RENAME a b => OK
        MGET a b => [nil, "1"]
        TTL b => 100
        SADD s member => 1
        RENAME s b => OK
        SMEMBERS b => ["member"]
        TTL b => -1
        SADD t other => 1
        RENAME t b => OK
        SMEMBERS b => ["other"]
        DBSIZE => 1
        "#,
    );
}

#[test]
fn renamenx_needs_a_free_name() {
    converse(
        r#"
        RENAMENX a b => -ERR no such key
        SADD a member => 1
        PSETEX b 10 v => OK
        RENAMENX a a => 0 (not logged)
        RENAMENX a b => 0 (not logged)
        +10 ms
        RENAMENX a b => 1
        SMEMBERS b => ["member"]
        TTL b => -1
        "#,
    );
}

#[test]
fn a_copy_is_independent_and_replaces_only_if_told_to() {
    converse(
        r#"
        COPY a b => 0 (not logged)
        SADD a one => 1
        EXPIRE a 100 => 1
        COPY a b => 1
        TTL b => 100
        SADD b two => 1
        SCARD a => 1
        COPY a b => 0 (not logged)
        COPY missing b REPLACE => 0 (not logged)
        COPY a b REPLACE => 1
        SMEMBERS b => ["one"]
        "#,
    );
}

#[test]
fn copy_can_go_to_another_database() {
    converse(
        r#"
        2> SELECT 1 => OK
        2> SET k theirs => OK
        SADD k ours => 1
        COPY k k DB 1 => 0 (not logged)
        COPY k k REPLACE DB 1 => 1
        2> SMEMBERS k => ["ours"]
        SMEMBERS k => ["ours"]
        COPY k k => -ERR source and destination objects are the same
        COPY k new DB 16 => -ERR DB index is out of range
        COPY k new DB one => -ERR value is not an integer or out of range
        COPY k new DB => -ERR syntax error
        COPY k new BOGUS => -ERR syntax error
        "#,
    );
}

#[test]
fn move_needs_the_name_to_be_free_in_another_database() {
    converse(
        r#"
        2> SELECT 1 => OK
        MOVE k 1 => 0 (not logged)
        SET k first EX 100 => OK
        MOVE k 1 => 1
        EXISTS k => 0
        2> TTL k => 100
        SET k second => OK
        MOVE k 1 => 0 (not logged)
        2> GET k => "first"
        MOVE k 0 => -ERR source and destination objects are the same
        MOVE k 2147483647 => -ERR DB index is out of range
        MOVE k 2147483648 => -ERR value is out of range, value must between -2147483648 and 2147483647
        MOVE k -1 => -ERR DB index is out of range
        MOVE k one => -ERR value is not an integer or out of range
        +100000 ms
        MOVE k 1 => 1
        2> GET k => "second"
        "#,
    );
}

#[test]
fn a_value_that_takes_several_ops_is_transferred_whole() {
    let mut conversation = Conversation::new();
    let members = (0..1000).map(|number| format!("{number:0100}"));
    let reply = conversation.ask_words(["SADD".into(), "a".into()].into_iter().chain(members));
    assert_eq!(reply, "1000");
    let script = r#"
        EXPIRE a 100 => 1
        RENAME a b => OK
        COPY b c => 1
        MOVE c 1 => 1
        KEYS * => ["b"]
        SELECT 1 => OK
        SCARD c => 1000
        TTL c => 100
        "#;
    conversation.run(script).finish();
}

#[test]
fn a_renamed_hash_keeps_field_deadlines_and_drops_expired_fields() {
    converse(
        r#"
        HSET h gone 1 timed 2 plain 3 => 3
        HPEXPIRE h 10 FIELDS 1 gone => [1]
        HPEXPIREAT h 1900000000000 FIELDS 1 timed => [1]
        +10 ms
        RENAME h new => OK
        HPEXPIRETIME new FIELDS 3 gone timed plain => [-2, 1900000000000, -1]
        "#,
    );
}

#[test]
fn swapdb_changes_what_connections_see() {
    converse(
        r#"
        2> SELECT 3 => OK
        SWAPDB 0 3 => OK (not logged)
        SET k v EX 100 => OK
        SWAPDB 0 0 => OK (not logged)
        SWAPDB 3 0 => OK
        DBSIZE => 0
        2> TTL k => 100
        SWAPDB one 0 => -ERR invalid first DB index
        SWAPDB 16 two => -ERR invalid second DB index
        SWAPDB 0 16 => -ERR DB index is out of range
        "#,
    );
}

#[test]
fn flushdb_empties_one_database_and_flushall_every_one() {
    converse(
        r#"
        FLUSHALL => OK (not logged)
        2> SELECT 15 => OK
        2> SET k v => OK
        FLUSHDB => OK (not logged)
        SET k v => OK
        FLUSHDB BOGUS => -ERR syntax error (not logged)
        FLUSHALL SYNC ASYNC => -ERR syntax error (not logged)
        FLUSHDB async => OK
        DBSIZE => 0
        2> DBSIZE => 1
        SET k v => OK
        FLUSHALL SYNC => OK
        DBSIZE => 0
        2> DBSIZE => 0
        "#,
    );
}

#[test]
fn a_deadline_is_set_and_read_in_four_forms() {
    converse(
        r#"
        EXPIRE k 100 => 0 (not logged)
        PEXPIRETIME k => -2
        SET k v => OK
        PTTL k => -1
        EXPIRETIME k => -1
        EXPIRE k 100 => 1
        PTTL k => 100000
        PEXPIRE k 2500 => 1
        TTL k => 3
        +1 ms
        TTL k => 2
        EXPIREAT k 1900000000 => 1
        PEXPIREAT k 1900000000000 => 1 (not logged)
        PEXPIREAT k 1900000000500 => 1
        EXPIRETIME k => 1900000001
        PEXPIREAT k 9223372036854775807 => 1
        PEXPIRETIME k => 9223372036854775807
        EXPIRETIME k => 9223372036854776
        "#,
    );
}

#[test]
fn a_deadline_that_has_passed_deletes_the_key() {
    converse(
        r#"
        MSET a 1 b 2 c 3 d 4 => OK
        EXPIRE a 0 => 1
        PEXPIRE b -1 => 1
        EXPIREAT c 1800000000 => 1
        EXPIRE d -1 GT => 0 (not logged)
        PEXPIREAT d -9223372036854775808 LT => 1
        DBSIZE => 0
        "#,
    );
}

#[test]
fn conditions_compare_with_the_current_deadline() {
    converse(
        r#"
        SET k v => OK
        EXPIRE k 100 XX => 0 (not logged)
        EXPIRE k 100 GT => 0 (not logged)
        EXPIRE k 100 LT XX => 0 (not logged)
        EXPIRE k 100 NX nx => 1
        EXPIRE k 200 NX => 0 (not logged)
        EXPIRE k 50 GT => 0 (not logged)
        EXPIRE k 200 XX GT => 1
        EXPIRE k 300 LT => 0 (not logged)
        EXPIRE k 150 LT => 1
        TTL k => 150
        EXPIREAT k 1900000000 XX => 1
        EXPIREAT k 1900000000 GT => 0 (not logged)
        EXPIREAT k 1900000000 LT => 0 (not logged)
        "#,
    );
}

#[test]
fn expire_checks_options_before_the_time() {
    converse(
        r#"
        EXPIRE k soon NX XX bogus => -ERR Unsupported option bogus
        EXPIRE k soon NX GT => -ERR NX and XX, GT or LT options at the same time are not compatible
        EXPIRE k soon GT LT => -ERR GT and LT options at the same time are not compatible
        EXPIRE k soon => -ERR value is not an integer or out of range
        EXPIRE k -9223372036854775808 => -ERR invalid expire time in 'expire' command
        PEXPIRE k 9223372036854775807 => -ERR invalid expire time in 'pexpire' command
        EXPIREAT k 9223372036854775807 => -ERR invalid expire time in 'expireat' command
        "#,
    );
}

#[test]
fn persist_clears_the_deadline() {
    converse(
        r#"
        PERSIST k => 0 (not logged)
        SET k v PX 1000 => OK
        PERSIST k => 1
        PERSIST k => 0 (not logged)
        +1000 ms
        GET k => "v"
        "#,
    );
}

#[test]
fn commands_on_whole_databases_are_in_the_server_group() {
    let mut conversation = Conversation::new();
    for name in ["dbsize", "swapdb", "flushdb", "flushall"] {
        let docs = conversation.ask(&format!("COMMAND DOCS {name}"));
        assert!(docs.contains(r#""group", "server""#), "{docs}");
    }
}
