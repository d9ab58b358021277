//! These tests cover sets.

use std::collections::BTreeSet;

use crate::tests::conversation::{Conversation, converse};

#[test]
fn only_members_that_come_or_go_are_counted() {
    converse(
        r#"
        SREM s a => 0 (not logged)
        SCARD s => 0
        SMEMBERS s => []
        SADD s b a b "" => 3
        SADD s a c => 1
        SADD s a c => 0 (not logged)
        SCARD s => 4
        SMEMBERS s => ["", "a", "b", "c"]
        SREM s z => 0 (not logged)
        SREM s a a a a => 1
        SREM s b c z "" => 3
        EXISTS s => 0
        "#,
    );
}

#[test]
fn membership_is_asked_singly_or_in_bulk() {
    converse(
        r#"
        SISMEMBER s a => 0
        SMISMEMBER s a b => [0, 0]
        SADD s a => 1
        SISMEMBER s a => 1
        SMISMEMBER s a b a => [1, 0, 1]
        "#,
    );
}

#[test]
fn smove_carries_one_member_between_sets() {
    converse(
        r#"
        SMOVE a b 1 => 0 (not logged)
        SADD a 1 2 => 2
        SMOVE a b 3 => 0 (not logged)
        SMOVE a b 1 => 1
        SMEMBERS a => ["2"]
        SADD b 2 => 1
        SMOVE a b 2 => 1
        SMEMBERS b => ["1", "2"]
        EXISTS a => 0
        "#,
    );
}

#[test]
fn smove_within_one_set_changes_nothing() {
    converse(
        r#"
        SADD s a => 1
        EXPIRE s 100 => 1
        SMOVE s s a => 1 (not logged)
        SMOVE s s b => 0 (not logged)
        TTL s => 100
        "#,
    );
}

#[test]
fn spop_deletes_the_key_with_its_last_member() {
    converse(
        r#"
        SPOP s => nil (not logged)
        SPOP s 1 => [] (not logged)
        SADD s a => 1
        SPOP s 0 => [] (not logged)
        SPOP s => "a"
        SADD s a b c => 3
        SPOP s 9223372036854775807 => any order ["a", "b", "c"]
        EXISTS s => 0
        SPOP s -1 => -ERR value is out of range, must be positive
        SPOP s x => -ERR value is out of range, must be positive
        SPOP s x 2 => -ERR syntax error
        "#,
    );
}

#[test]
fn srandmember_repeats_only_for_a_negative_count() {
    converse(
        r#"
        SRANDMEMBER s => nil
        SRANDMEMBER s -3 => []
        SADD s a => 1
        SRANDMEMBER s => "a" (not logged)
        SRANDMEMBER s 0 => []
        SRANDMEMBER s -3 => ["a", "a", "a"]
        SADD s b => 1
        SRANDMEMBER s 9223372036854775807 => any order ["a", "b"]
        SRANDMEMBER s -9223372036854775808 => -ERR value is out of range, value must between...
        SRANDMEMBER s x => -ERR value is not an integer or out of range
        SRANDMEMBER s 1 2 => -ERR syntax error
        "#,
    );
}

#[test]
fn sets_combine_in_the_order_of_bytes() {
    converse(
        r#"
        SADD a 9 10 x y z w => 6
        SADD b x 9 10 q => 4
        SADD c z => 1
        SINTER a b => ["10", "9", "x"]
        SINTER a b c => []
        SINTER a missing => []
        SUNION c missing b b => ["10", "9", "q", "x", "z"]
        SDIFF a c missing b => ["w", "y"]
        SDIFF a a => []
        SDIFF missing a => []
        "#,
    );
}

#[test]
fn sintercard_stops_at_its_limit() {
    converse(
        r#"
        SADD a 1 2 3 4 => 4
        SADD b 2 3 4 5 => 4
        SINTERCARD 2 a b => 3
        SINTERCARD 2 a b LIMIT 2 => 2
        SINTERCARD 2 a b LIMIT 1 limit 0 => 3
        SINTERCARD 2 a missing => 0
        SINTERCARD 0 a => -ERR numkeys should be greater than 0
        SINTERCARD 3 a b => -ERR Number of keys can't be greater than number of args
        SINTERCARD 1 a LIMIT -1 => -ERR LIMIT can't be negative
        SINTERCARD 1 a LIMIT => -ERR syntax error
        SINTERCARD 1 a b => -ERR syntax error
        "#,
    );
}

#[test]
fn a_stored_result_replaces_the_target_and_its_deadline() {
    converse(
        r#"
        SADD a 1 2 3 => 3
        SADD b 3 4 => 2
        SET target text => OK
        EXPIRE target 100 => 1
        SUNIONSTORE target a b => 4
        TTL target => -1
        SDIFFSTORE target target a => 1
        SMEMBERS target => ["4"]
        SINTERSTORE a a b => 1
        SMEMBERS a => ["3"]
        SINTERSTORE target a missing => 0
        EXISTS target => 0
        SINTERSTORE target a missing => 0 (not logged)
        "#,
    );
}

#[test]
fn a_small_set_is_scanned_in_one_page() {
    converse(
        r#"
        SSCAN s 0 NONSENSE => ["0", []]
        SSCAN s x => -ERR invalid cursor
        SADD s ab ac b => 3
        SSCAN s 0 COUNT 1 => ["0", ["ab", "ac", "b"]]
        SSCAN s 5 MATCH a* => ["0", ["ab", "ac"]]
        SSCAN s 0 COUNT 0 => -ERR syntax error
        SSCAN s 0 TYPE set => -ERR syntax error
        SSCAN s 0 NOVALUES => -ERR NOVALUES option can only be used in HSCAN
        "#,
    );
}

#[test]
fn other_types_are_refused() {
    converse(
        r#"
        SET text x => OK
        SADD s a => 1
        SADD text a => -WRONGTYPE...
        SREM text a => -WRONGTYPE...
        SPOP text 0 => -WRONGTYPE...
        SRANDMEMBER text 0 => -WRONGTYPE...
        SCARD text => -WRONGTYPE...
        SISMEMBER text a => -WRONGTYPE...
        SMISMEMBER text a => -WRONGTYPE...
        SMEMBERS text => -WRONGTYPE...
        SSCAN text 0 => -WRONGTYPE...
        SINTER missing text => -WRONGTYPE...
        SUNION s text => -WRONGTYPE...
        SDIFF missing text => -WRONGTYPE...
        SINTERCARD 2 missing text => -WRONGTYPE...
        SMOVE text s a => -WRONGTYPE...
        SUNIONSTORE s text => -WRONGTYPE... (not logged)
        SMOVE s text z => -WRONGTYPE... (not logged)
        SMOVE missing text a => 0
        "#,
    );
}

#[test]
fn resp3_marks_replies_without_repeats_as_sets() {
    let script = r#"
        SMEMBERS s => ~[]
        SPOP s 1 => ~[]
        SADD s a => 1
        SINTER s s => ~["a"]
        SUNION s => ~["a"]
        SDIFF s => ~["a"]
        SRANDMEMBER s 1 => ["a"]
        SPOP s 1 => ~["a"]
        "#;
    Conversation::new().use_resp3().run(script).finish();
}

/// Returns a conversation in which the set `s` holds the numbers below `len`.
fn with_numbers(len: usize) -> Conversation {
    let mut conversation = Conversation::new();
    let members: Vec<_> = (0..len).map(|number| number.to_string()).collect();
    conversation.run(&format!("SADD s {} => {len}", members.join(" ")));
    conversation
}

fn numbers(reply: &str) -> Vec<usize> {
    reply
        .split('"')
        .filter_map(|part| part.parse().ok())
        .collect()
}

#[test]
fn a_large_set_answers_like_a_small_one() {
    let script = r#"
        SADD s 5 x x => 1
        SREM s 7 7 y => 1
        SADD few 7 8 9 => 3
        SMOVE s few 9 => 1
        SMISMEMBER s 7 8 9 x => [0, 1, 0, 1]
        SINTER s few => ["8"]
        SDIFF few s => ["7", "9"]
        SDIFFSTORE rest s few => 298
        SUNIONSTORE s s few => 301
        SINTERCARD 2 s rest => 298
        "#;
    with_numbers(300).run(script).finish();
}

#[test]
fn popping_gives_every_member_exactly_once() {
    for len in [100, 300] {
        let mut conversation = with_numbers(len);
        let replies: Vec<_> = ["SPOP s", "SPOP s 10", "SPOP s 80", "SPOP s 1000"]
            .iter()
            .map(|command| numbers(&conversation.ask(command)))
            .collect();
        assert!(replies.iter().map(Vec::len).eq([1, 10, 80, len - 91]));
        let mut popped = replies.concat();
        popped.sort_unstable();
        assert!(popped.into_iter().eq(0..len));
        conversation.run("EXISTS s => 0").finish();
    }
}

#[test]
fn single_picks_reach_every_member() {
    for len in [10, 130] {
        let mut conversation = with_numbers(len);
        let picks = (0..20 * len).flat_map(|_| numbers(&conversation.ask("SRANDMEMBER s")));
        assert_eq!(picks.collect::<BTreeSet<_>>(), (0..len).collect());
    }
}

#[test]
fn more_repeats_than_can_be_replied_are_refused() {
    with_numbers(1)
        .run("SRANDMEMBER s -9223372036854775807 => -ERR value is out of range...")
        .finish();
}

#[test]
fn a_large_set_is_scanned_page_by_page() {
    let mut conversation = with_numbers(500);
    let mut seen = BTreeSet::new();
    let mut cursor = 0;
    loop {
        let page = numbers(&conversation.ask(&format!("SSCAN s {cursor} COUNT 20")));
        assert!(page.len() < 100);
        seen.extend(page[1..].iter().copied());
        cursor = page[0];
        if cursor == 0 {
            break;
        }
    }
    assert_eq!(seen, (0..500).collect());
}
