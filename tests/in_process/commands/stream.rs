//! These tests cover streams. Consumer groups are tested in `group`.

use super::blocking::{Waiting, always};
use crate::tests::conversation::{Conversation, converse};

const FIVE_ENTRIES: &str = r#"
    XADD s 1-0 a 1 => "1-0"
    XADD s 1-1 b 2 => "1-1"
    XADD s 2-0 c 3 => "2-0"
    XADD s 3-0 d 4 => "3-0"
    XADD s 3-1 e 5 => "3-1"
"#;

pub fn with_five_entries(script: &str) {
    Conversation::new().run(FIVE_ENTRIES).run(script).finish();
}

#[test]
fn new_ids_follow_the_clock_and_never_go_back() {
    converse(
        r#"
        XADD s 0-* f v => "0-1"
        XADD s 5 f v => "5-0"
        XADD s 5-* f v => "5-1"
        XADD s +06-* f v => "6-0"
        XADD s 5-* f v => -ERR The ID specified in XADD is equal or smaller... (not logged)
        XADD s 6-0 f v => -ERR The ID specified in XADD is equal or smaller...
        XADD s * f v => "1800000000000-0"
        XADD s * f v => "1800000000000-1"
        +2 ms
        XADD s * f v => "1800000000002-0"
        XADD s 1900000000000-18446744073709551615 f v => "1900000000000-18446744073709551615"
        XADD s 1900000000000-* f v => -ERR The ID specified in XADD is equal or smaller...
        XADD s * f v => "1900000000001-0"
        XADD s 18446744073709551615-18446744073709551615 f v => "18446744073709551615-18446744073709551615"
        XADD s * f v => -ERR The stream has exhausted the last possible ID...
        XLEN s => 10
        "#,
    );
}

#[test]
fn bad_arguments_and_missing_keys_change_nothing() {
    converse(
        r#"
        XADD s NOMKSTREAM * f v => nil (not logged)
        XADD s 0-0 f v => -ERR The ID specified in XADD must be greater than 0-0
        XADD s 1-x f v => -ERR Invalid stream ID...
        XADD s + f v => -ERR Invalid stream ID...
        XADD s * f v g => -ERR wrong number of arguments for 'xadd' command
        XADD s MAXLEN 1 * => -ERR wrong number of arguments for 'xadd' command
        XADD s MAXLEN -1 * f v => -ERR The MAXLEN argument must be >= 0.
        XTRIM s MAXLEN ~ => -ERR value is not an integer or out of range
        XTRIM s MAXLEN ~ 1 LIMIT -1 => -ERR The LIMIT argument must be >= 0.
        XTRIM s MAXLEN 1 MINID 1 => -ERR syntax error, MAXLEN and MINID options...
        XTRIM s MAXLEN 1 LIMIT 1 => -ERR syntax error, LIMIT cannot be used without the special ~ option
        XTRIM s LIMIT 1 => -ERR syntax error, LIMIT cannot be used without specifying a trimming strategy
        XTRIM s LIMIT 0 => -ERR syntax error, XTRIM must be called with a trimming strategy
        XTRIM s MAXLEN 1 NOMKSTREAM => -ERR syntax error
        XRANGE s - + COUNT => -ERR syntax error
        XRANGE s (- + => -ERR Invalid stream ID...
        XRANGE s - (0-0 => -ERR invalid end ID for the interval
        XRANGE s (18446744073709551615-18446744073709551615 + => -ERR invalid start ID for the interval
        XTRIM s MAXLEN 0 => 0 (not logged)
        XDEL s bad => 0 (not logged)
        XRANGE s - + COUNT 0 => []
        XLEN s => 0
        EXISTS s => 0
        SET s "" => OK
        XADD s * f v => -WRONGTYPE...
        XDEL s 1 => -WRONGTYPE...
        XTRIM s MAXLEN 0 => -WRONGTYPE...
        XRANGE s - + => -WRONGTYPE...
        XLEN s => -WRONGTYPE...
        "#,
    );
}

#[test]
fn ranges_take_partial_and_exclusive_bounds() {
    with_five_entries(
        r#"
        XRANGE s 1 1 => [["1-0", ["a", "1"]], ["1-1", ["b", "2"]]]
        XRANGE s (1 (3-0 => [["1-1", ["b", "2"]], ["2-0", ["c", "3"]]]
        XRANGE s - + COUNT 1 => [["1-0", ["a", "1"]]]
        XREVRANGE s + - COUNT 2 => [["3-1", ["e", "5"]], ["3-0", ["d", "4"]]]
        XREVRANGE s (3-0 (1-1 => [["2-0", ["c", "3"]]]
        XRANGE s + - => []
        XRANGE s - + COUNT -1 => nil[]
        "#,
    );
}

#[test]
fn pairs_stay_a_flat_array_in_resp3() {
    let script = r#"
        XADD s 1 f 1 f 2 => "1-0"
        XRANGE s - + => [["1-0", ["f", "1", "f", "2"]]]
        XRANGE s - + COUNT 0 => nil
    "#;
    Conversation::new().use_resp3().run(script).finish();
}

#[test]
fn xdel_counts_each_entry_once_and_keeps_the_last_id() {
    with_five_entries(
        r#"
        XDEL s 1 bad => -ERR Invalid stream ID... (not logged)
        XDEL s 9 => 0 (not logged)
        XDEL s 3-1 2 2-0 9 => 2
        XRANGE s 2 + => [["3-0", ["d", "4"]]]
        XADD s 3-* f v => "3-2"
        "#,
    );
}

#[test]
fn trimming_is_exact_up_to_the_limit() {
    with_five_entries(
        r#"
        XTRIM s MAXLEN 5 => 0 (not logged)
        XTRIM s MINID 1 => 0 (not logged)
        XTRIM s MAXLEN ~ 0 LIMIT 1 => 1
        XTRIM s MINID = 2 => 1
        XTRIM s MAXLEN ~ 2 LIMIT 0 => 1
        XADD s NOMKSTREAM MAXLEN 2 4 f v => "4-0"
        XRANGE s - + => [["3-1", ["e", "5"]], ["4-0", ["f", "v"]]]
        XADD s MINID ~ 9 LIMIT 2 5 f v => "5-0"
        XRANGE s - + => [["5-0", ["f", "v"]]]
        XADD s MINID 9 6 f v => "6-0"
        XLEN s => 0
        "#,
    );
}

#[test]
fn streams_are_copied_renamed_and_expired_with_their_counters() {
    for len in [3, 0] {
        with_five_entries(&format!(
            r#"
            XDEL s 3-1 => 1
            XTRIM s MAXLEN {len} => ...
            PEXPIRE s 100 => 1
            COPY s copy => 1
            RENAME s renamed => OK
            TYPE renamed => stream
            LLEN renamed => -WRONGTYPE...
            XLEN renamed => {len}
            PTTL renamed => 100
            XADD copy 3-* f v => "3-2"
            PERSIST renamed => 1
            +100 ms
            TYPE copy => none
            XADD copy 1 f v => "1-0"
            PEXPIRE renamed 1 => 1
            +1 ms
            EXISTS renamed => 0
            "#
        ));
    }
}

#[test]
fn the_digest_covers_every_counter() {
    let digest_after = |commands: &[&str]| {
        let mut conversation = Conversation::new();
        for command in commands.iter().chain(&["RENAME s t"]) {
            assert!(!conversation.ask(command).starts_with('-'), "{command}");
        }
        conversation.finish();
        conversation.rig.digest()
    };
    let digests = std::collections::BTreeSet::from([
        digest_after(&["XADD s MAXLEN 0 2 f v"]),
        digest_after(&["XADD s MAXLEN 0 3 f v"]),
        digest_after(&["XADD s 1 f v", "XADD s MAXLEN 0 2 f v"]),
        digest_after(&["XADD s 2 f v", "XDEL s 2"]),
    ]);
    assert_eq!(digests.len(), 4);
}

#[test]
fn xread_gives_what_follows_each_id() {
    with_five_entries(
        r#"
        XADD t 7 f v => "7-0"
        XREAD COUNT 1 STREAMS s none t 1-0 0 0 => [["s", [["1-1", ["b", "2"]]]], ["t", [["7-0", ["f", "v"]]]]] (not logged)
        XREAD STREAMS s t + $ => [["s", [["3-1", ["e", "5"]]]]]
        XDEL s 3-1 => 1
        XREAD STREAMS s + => [["s", [["3-0", ["d", "4"]]]]]
        XREAD STREAMS s 3-0 => nil[]
        XREAD BLOCK 5 STREAMS s $ => nil[] (not logged)
        XREAD STREAMS s t 0 => -ERR Unbalanced 'xread' list of streams...
        XREAD STREAMS s > => -ERR The > ID can be specified only when calling XREADGROUP...
        XREAD BLOCK 0.5 STREAMS s 0 => -ERR timeout is not an integer or out of range
        COMMAND GETKEYS XREAD COUNT 1 STREAMS a b 0 0 => ["a", "b"]
        "#,
    );
}

#[test]
fn a_waiting_xread_keeps_its_place_and_outlasts_its_key() {
    let mut rig = always();
    rig.ask("XADD s 5 f old");
    let commands = [
        "XREAD BLOCK 0 STREAMS s $",
        "XREAD BLOCK 0 STREAMS none s + 6",
    ];
    let [mut first, mut second] = commands.map(|command| Waiting::on(&mut rig, command));
    for command in ["SET s text", "FLUSHALL", "XADD s 4 f low"] {
        rig.ask(command);
        assert_eq!(first.reply(&mut rig), None);
    }
    rig.ask("XADD s 6 f v");
    assert_eq!(
        first.reply(&mut rig).unwrap(),
        r#"[["s", [["6-0", ["f", "v"]]]]]"#
    );
    assert_eq!(second.reply(&mut rig), None);
    rig.ask("XADD none 1 f v");
    assert_eq!(
        second.reply(&mut rig).unwrap(),
        r#"[["none", [["1-0", ["f", "v"]]]]]"#
    );
}

#[test]
fn xsetid_never_lowers_the_last_id() {
    with_five_entries(
        r#"
        XSETID none 1 => -ERR no such key
        XSETID s 3-1 => OK (not logged)
        XSETID s 9 ENTRIESADDED 4 => -ERR The entries_added specified in XSETID is smaller...
        XSETID s 9 MAXDELETEDID 10 => -ERR The ID specified in XSETID is smaller than the provided...
        XSETID s 9 ENTRIESADDED 20 MAXDELETEDID 4 => OK
        XSETID s 8 => -ERR The ID specified in XSETID is smaller than the target stream top item (not logged)
        XADD s 9-* f v => "9-1"
        XINFO STREAM s => ["length", 6, "radix-tree-keys", 1, "radix-tree-nodes", 1, "last-generated-id", "9-1", "max-deleted-entry-id", "4-0", "entries-added", 21, "recorded-first-entry-id", "1-0", "groups", 0, "first-entry", ["1-0", ["a", "1"]], "last-entry", ["9-1", ["f", "v"]]]
        XSETID s 9-1 ENTRIESADDED 9223372036854775807 => OK
        XADD s * f v => -ERR The stream's count of added entries would overflow
        "#,
    );
}
