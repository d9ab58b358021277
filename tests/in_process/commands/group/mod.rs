//! These tests cover the consumer groups of streams.

mod mirror;
mod waiting;

use super::stream::with_five_entries;
use crate::tests::conversation::{Conversation, converse};

/// Runs `script` after Ann has held 1-0 and 1-1 for 100 ms, and Bob has just received 2-0.
fn with_three_pending(script: &str) {
    with_five_entries(&format!(
        r#"
        XGROUP CREATE s g 0 => OK
        XREADGROUP GROUP g ann COUNT 2 STREAMS s > => [["s", [["1-0", ["a", "1"]], ["1-1", ["b", "2"]]]]]
        +100 ms
        XREADGROUP GROUP g bob COUNT 1 STREAMS s > => [["s", [["2-0", ["c", "3"]]]]]
        {script}
        "#
    ));
}

#[test]
fn groups_and_consumers_come_and_go() {
    converse(
        r#"
        XGROUP CREATE s g $ => -ERR The XGROUP subcommand requires the key to exist...
        XGROUP CREATE s g bad MKSTREAM => -ERR Invalid stream ID... (not logged)
        XGROUP CREATE s g $ MKSTREAM => OK
        XGROUP CREATE s g 0 => -BUSYGROUP Consumer Group name already exists (not logged)
        XGROUP SETID s g 0 => OK (not logged)
        XGROUP SETID s other 0 => -NOGROUP No such consumer group 'other' for key name 's'
        XGROUP CREATECONSUMER s g ann => 1
        XGROUP CREATECONSUMER s g ann => 0 (not logged)
        XADD s 1 f v => "1-0"
        XREADGROUP GROUP g ann STREAMS s > => [["s", [["1-0", ["f", "v"]]]]]
        RENAME s t => OK
        XGROUP DELCONSUMER t g ann => 1
        XGROUP DELCONSUMER t g ann => 0 (not logged)
        XPENDING t g => [0, nil, nil, nil[]]
        XGROUP DESTROY t g => 1
        XGROUP DESTROY t g => 0 (not logged)
        XPENDING t g => -NOGROUP No such key 't' or consumer group 'g'
        XACK t g 1 => 0 (not logged)
        XGROUP HELP => [XGROUP <subcommand>...
        XINFO HELP => [XINFO <subcommand>...
        COMMAND GETKEYS XREADGROUP GROUP STREAMS c STREAMS a > => ["a"]
        "#,
    );
}

#[test]
fn entries_are_pending_until_they_are_acknowledged() {
    with_three_pending(
        r#"
        XPENDING s g => [3, "1-0", "2-0", [["ann", "2"], ["bob", "1"]]]
        XPENDING s g IDLE 100 (1-0 + 9 => [["1-1", "ann", 100, 1]]
        XPENDING s g - + 9 bob => [["2-0", "bob", 0, 1]]
        XDEL s 1-0 => 1
        XREADGROUP GROUP g ann STREAMS s 0 => [["s", [["1-0", nil[]], ["1-1", ["b", "2"]]]]]
        XPENDING s g - + 2 => [["1-0", "ann", 100, 1], ["1-1", "ann", 0, 2]]
        XACK s g 1-1 bad => -ERR Invalid stream ID... (not logged)
        XACK s g 1-1 1-1 2 9 => 2
        XACK s g 1-1 => 0 (not logged)
        XREADGROUP GROUP g bob NOACK STREAMS s > => [["s", [["3-0", ["d", "4"]], ["3-1", ["e", "5"]]]]]
        XREADGROUP GROUP g bob STREAMS s 0 => [["s", []]] (not logged)
        XGROUP SETID s g 0 => OK
        XREADGROUP GROUP g new STREAMS s none > > => -NOGROUP No such key 'none'... (not logged)
        "#,
    );
}

#[test]
fn a_key_or_id_that_is_named_twice_is_served_twice() {
    with_three_pending(
        r#"
        XREADGROUP GROUP g cy COUNT 1 STREAMS s s s > > 0 => [["s", [["3-0", ["d", "4"]]]], ["s", [["3-1", ["e", "5"]]]], ["s", [["3-0", ["d", "4"]]]]]
        XCLAIM s g cy 0 2 2 => [["2-0", ["c", "3"]], ["2-0", ["c", "3"]]]
        XCLAIM s g cy 50 1 1 JUSTID => ["1-0"]
        XPENDING s g - + 9 cy => [["1-0", "cy", 0, 1], ["2-0", "cy", 0, 3], ["3-0", "cy", 0, 2], ["3-1", "cy", 0, 1]]
        "#,
    );
}

#[test]
fn claims_take_idle_entries_and_drop_deleted_ones() {
    with_three_pending(
        r#"
        XCLAIM s g bob 101 1 3 => [] (not logged)
        XCLAIM s g bob 100 1 IDLE 7 RETRYCOUNT 5 => [["1-0", ["a", "1"]]]
        XCLAIM s g bob 0 3 9 FORCE JUSTID TIME 9999999999999 LASTID 3 => ["3-0"]
        XPENDING s g - + 9 bob => [["1-0", "bob", 7, 5], ["2-0", "bob", 0, 1], ["3-0", "bob", 0, 1]]
        XREADGROUP GROUP g bob STREAMS s > => [["s", [["3-1", ["e", "5"]]]]]
        XDEL s 2 3-1 => 2
        XAUTOCLAIM s g cy 50 - COUNT 2 => ["3-0", [["1-1", ["b", "2"]]], ["2-0"]]
        XCLAIM s g cy 0 3-1 3-1 => []
        XAUTOCLAIM s g cy 50 3-0 JUSTID => ["0-0", [], []] (not logged)
        XPENDING s g => [3, "1-0", "3-0", [["bob", "2"], ["cy", "1"]]]
        XCLAIM s g cy 0 1 TIME => -ERR Unrecognized XCLAIM option 'TIME'
        XAUTOCLAIM s g cy 0 0 COUNT 0 => -ERR COUNT must be > 0
        "#,
    );
}

#[test]
fn xautoclaim_looks_at_ten_entries_for_each_that_it_may_claim() {
    let mut conversation = Conversation::new();
    conversation.ask("XGROUP CREATE s g 0 MKSTREAM");
    for _ in 0..12 {
        conversation.ask("XADD s 1-* f v");
    }
    conversation.ask("XREADGROUP GROUP g ann STREAMS s >");
    conversation
        .run(r#"XAUTOCLAIM s g ann 5 0 COUNT 1 => ["1-10", [], []]"#)
        .finish();
}

#[test]
fn lag_is_unknown_while_a_deleted_entry_lies_ahead() {
    let group = r#"XINFO GROUPS s => [["name", "g", "consumers", 2, "pending""#;
    with_three_pending(&format!(
        r#"
        {group}, 3, "last-delivered-id", "2-0", "entries-read", 3, "lag", 2]]
        XDEL s 3-0 => 1
        {group}, 3, "last-delivered-id", "2-0", "entries-read", 3, "lag", nil]]
        XREADGROUP GROUP g bob STREAMS s > => [["s", [["3-1", ["e", "5"]]]]]
        {group}, 4, "last-delivered-id", "3-1", "entries-read", 5, "lag", 0]]
        XGROUP SETID s g 0 => OK
        XTRIM s MAXLEN 1 => 3
        {group}, 4, "last-delivered-id", "0-0", "entries-read", nil, "lag", 1]]
        "#
    ));
}

#[test]
fn an_empty_poll_shows_in_xinfo_but_is_not_stored() {
    let mut conversation = Conversation::new();
    conversation.use_resp3().run(
        r#"
        XGROUP CREATE s g 0 MKSTREAM => OK
        XREADGROUP GROUP g ann STREAMS s > => nil
        +30 ms
        XREADGROUP GROUP g ann STREAMS s > => nil (not logged)
        +5 ms
        XINFO CONSUMERS s g => [{"name": "ann", "pending": 0, "idle": 5, "inactive": -1}]
        COPY s copy => 1
        XINFO CONSUMERS copy g => [{"name": "ann", "pending": 0, "idle": 35, "inactive": -1}]
        XADD s 1 f v => "1-0"
        XREADGROUP GROUP g ann STREAMS s > => {"s": [["1-0", ["f", "v"]]]}
        +2 ms
        XREADGROUP GROUP g ann STREAMS s > => nil (not logged)
        XINFO CONSUMERS s g => [{"name": "ann", "pending": 1, "idle": 0, "inactive": 2}]
        "#,
    );
    conversation.finish();
}

#[test]
fn the_digest_covers_all_of_a_group() {
    let mut conversation = Conversation::new();
    let mut digests = std::collections::BTreeSet::new();
    conversation.ask("XADD s 1 f v");
    let without_groups = conversation.rig.digest();
    for command in [
        "XGROUP CREATE s g 0",
        "XGROUP SETID s g 0 ENTRIESREAD 0",
        "XGROUP SETID s g 1 ENTRIESREAD 0",
        "XGROUP CREATECONSUMER s g ann",
        "XCLAIM s g ann 0 1 FORCE",
        "XCLAIM s g bob 0 1 JUSTID",
        "XCLAIM s g ann 0 1 JUSTID",
        "XCLAIM s g ann 0 1",
        "XCLAIM s g ann 0 1 JUSTID TIME 5",
        "XACK s g 1",
    ] {
        conversation.ask(command);
        assert!(digests.insert(conversation.rig.digest()), "{command}");
    }
    conversation.ask("XGROUP DESTROY s g");
    assert_eq!(conversation.rig.digest(), without_groups);
    conversation.finish();
}
