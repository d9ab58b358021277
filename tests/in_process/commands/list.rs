//! These tests cover lists.

use crate::tests::conversation::{Conversation, converse};

#[test]
fn pushes_add_one_item_after_the_other() {
    converse(
        r#"
        LPUSHX l a => 0 (not logged)
        RPUSHX l a => 0 (not logged)
        LLEN l => 0
        LPUSH l c b => 2
        RPUSH l d "" => 4
        LPUSHX l a z => 6
        RPUSHX l e => 7
        LRANGE l 0 -1 => ["z", "a", "b", "c", "d", "", "e"]
        LLEN l => 7
        "#,
    );
}

#[test]
fn pops_take_from_either_end_and_the_last_deletes_the_key() {
    converse(
        r#"
        RPUSH l a b c d e f g => 7
        LPOP l => "a"
        RPOP l => "g"
        LPOP l 0 => [] (not logged)
        RPOP l 2 => ["f", "e"]
        LPOP l 1 => ["b"]
        LPOP l 9223372036854775807 => ["c", "d"]
        EXISTS l => 0
        LPOP l => nil (not logged)
        RPOP l 0 => nil[] (not logged)
        LPOP l -1 => -ERR value is out of range, must be positive
        LPOP l x => -ERR value is out of range, must be positive
        RPOP l 1 2 => -ERR wrong number of arguments for 'rpop' command
        "#,
    );
}

#[test]
fn lmpop_takes_from_the_first_list_that_exists() {
    converse(
        r#"
        RPUSH b 1 2 3 => 3
        SET text x => OK
        LMPOP 3 a b text LEFT => ["b", ["1"]]
        LMPOP 2 a b right COUNT 5 => ["b", ["3", "2"]]
        LMPOP 2 a b LEFT => nil[] (not logged)
        LMPOP 0 a LEFT => -ERR numkeys should be greater than 0
        LMPOP 2 a LEFT => -ERR syntax error
        LMPOP 1 a UP => -ERR syntax error
        LMPOP 1 a LEFT COUNT 0 => -ERR count should be greater than 0
        LMPOP 1 a LEFT COUNT 1 COUNT 2 => -ERR syntax error
        "#,
    );
}

#[test]
fn lmove_carries_one_item_between_lists() {
    converse(
        r#"
        RPUSH a 1 2 3 4 => 4
        LMOVE a b LEFT LEFT => "1"
        LMOVE a b LEFT RIGHT => "2"
        RPOPLPUSH a b => "4"
        LMOVE a b right right => "3"
        LRANGE b 0 -1 => ["4", "1", "2", "3"]
        EXISTS a => 0
        RPOPLPUSH a b => nil (not logged)
        LMOVE a b LEFT UP => -ERR syntax error
        LMOVE a b UP LEFT => -ERR syntax error
        "#,
    );
}

#[test]
fn lmove_within_one_list_rotates_it_and_keeps_its_deadline() {
    converse(
        r#"
        RPUSH l a => 1
        EXPIRE l 100 => 1
        RPOPLPUSH l l => "a" (not logged)
        RPUSH l b c => 3
        LMOVE l l LEFT LEFT => "a" (not logged)
        LMOVE l l LEFT RIGHT => "a"
        LRANGE l 0 -1 => ["b", "c", "a"]
        TTL l => 100
        "#,
    );
}

#[test]
fn an_expired_list_is_not_added_to() {
    converse(
        r#"
        RPUSH l old => 1
        PEXPIRE l 10 => 1
        +20 ms
        RPUSH l new => 1
        LRANGE l 0 -1 => ["new"]
        TTL l => -1
        "#,
    );
}

#[test]
fn indexes_count_from_either_end() {
    converse(
        r#"
        RPUSH l a b c => 3
        LINDEX l 0 => "a"
        LINDEX l -1 => "c"
        LINDEX l 3 => nil
        LINDEX l -4 => nil
        LINDEX l -9223372036854775808 => nil
        LINDEX l 9223372036854775807 => nil
        LINDEX l x => -ERR value is not an integer or out of range
        LINDEX missing x => nil
        LRANGE l -2 100 => ["b", "c"]
        LRANGE l 2 1 => []
        LRANGE l 0 -4 => []
        LRANGE l 3 5 => []
        LRANGE l -9223372036854775808 9223372036854775807 => ["a", "b", "c"]
        LRANGE missing 0 -1 => []
        LRANGE missing 0 x => -ERR value is not an integer or out of range
        "#,
    );
}

#[test]
fn lset_replaces_an_item_that_exists() {
    converse(
        r#"
        LSET l x a => -ERR no such key
        RPUSH l a b c => 3
        LSET l 0 first => OK
        LSET l -1 "" => OK
        LSET l 1 b => OK (not logged)
        LSET l 3 d => -ERR index out of range
        LSET l -4 d => -ERR index out of range
        LSET l x d => -ERR value is not an integer or out of range
        LRANGE l 0 -1 => ["first", "b", ""]
        "#,
    );
}

#[test]
fn ltrim_keeps_a_range() {
    converse(
        r#"
        LTRIM l 0 1 => OK (not logged)
        LTRIM l 0 x => -ERR value is not an integer or out of range
        RPUSH l a b c d e => 5
        LTRIM l -100 100 => OK (not logged)
        LTRIM l 1 -2 => OK
        LRANGE l 0 -1 => ["b", "c", "d"]
        LTRIM l 2 1 => OK
        EXISTS l => 0
        "#,
    );
}

#[test]
fn linsert_goes_beside_the_first_pivot() {
    converse(
        r#"
        LINSERT l BEFORE a x => 0 (not logged)
        LINSERT l BESIDE a x => -ERR syntax error
        RPUSH l a a b => 3
        LINSERT l BEFORE a x => 4
        LINSERT l after a y => 5
        LINSERT l AFTER b z => 6
        LINSERT l AFTER q z => -1 (not logged)
        LRANGE l 0 -1 => ["x", "a", "y", "a", "b", "z"]
        "#,
    );
}

#[test]
fn lrem_removes_from_the_end_that_the_sign_names() {
    converse(
        r#"
        LREM l 0 a => 0 (not logged)
        LREM l x a => -ERR value is not an integer or out of range
        LREM l -9223372036854775808 a => -ERR value is out of range, value must between...
        RPUSH l a b a c a b a => 7
        LREM l 1 a => 1
        LREM l -2 a => 2
        LREM l 0 z => 0 (not logged)
        LRANGE l 0 -1 => ["b", "a", "c", "b"]
        LREM l 0 b => 2
        LREM l 5 a => 1
        LREM l -5 c => 1
        EXISTS l => 0
        "#,
    );
}

#[test]
fn lpos_finds_occurrences_by_rank_count_and_reach() {
    converse(
        r#"
        LPOS l a => nil
        LPOS l a COUNT 0 => []
        RPUSH l a b a c a => 5
        LPOS l a => 0
        LPOS l z => nil
        LPOS l a RANK 2 => 2
        LPOS l a RANK -1 => 4
        LPOS l a RANK 9223372036854775807 => nil
        LPOS l a COUNT 0 => [0, 2, 4]
        LPOS l a RANK -2 COUNT 5 => [2, 0]
        LPOS l a COUNT 1 count 2 MAXLEN 0 => [0, 2]
        LPOS l a COUNT 0 MAXLEN 2 => [0]
        LPOS l a RANK -1 COUNT 0 MAXLEN 3 => [4, 2]
        LPOS l a RANK 0 => -ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use negative to start from the end of the list
        LPOS l a RANK -9223372036854775808 => -ERR value is out of range, value must between...
        LPOS l a RANK x => -ERR value is not an integer or out of range
        LPOS l a COUNT -1 => -ERR COUNT can't be negative
        LPOS l a MAXLEN x => -ERR MAXLEN can't be negative
        LPOS l a COUNT => -ERR syntax error
        LPOS l a FIRST 1 => -ERR syntax error
        "#,
    );
}

#[test]
fn other_types_are_refused() {
    converse(
        r#"
        SET text x => OK
        RPUSH l a => 1
        LPUSH text a => -WRONGTYPE...
        RPUSHX text a => -WRONGTYPE...
        LPOP text 0 => -WRONGTYPE...
        LMPOP 2 text l LEFT => -WRONGTYPE...
        RPOPLPUSH text l => -WRONGTYPE...
        LTRIM text 0 1 => -WRONGTYPE...
        LLEN text => -WRONGTYPE...
        LINDEX text x => -WRONGTYPE...
        LRANGE text 0 1 => -WRONGTYPE...
        LPOS text a => -WRONGTYPE...
        LSET text 0 a => -WRONGTYPE...
        LINSERT text AFTER a b => -WRONGTYPE...
        LREM text 0 a => -WRONGTYPE...
        RPOPLPUSH l text => -WRONGTYPE... (not logged)
        RPOPLPUSH missing text => nil
        "#,
    );
}

#[test]
fn resp3_has_one_null() {
    let script = r#"
        LPOP l 1 => nil
        LMPOP 1 l LEFT => nil
        RPUSH l a => 1
        LMPOP 1 l LEFT => ["l", ["a"]]
        "#;
    Conversation::new().use_resp3().run(script).finish();
}

#[test]
fn a_list_of_many_chunks_answers_like_a_short_one() {
    let mut conversation = Conversation::new();
    let items: Vec<_> = (0..3000).map(|number| number.to_string()).collect();
    assert_eq!(
        conversation.ask(&format!("RPUSH l {}", items.join(" "))),
        "3000"
    );
    let script = r#"
        EXPIRE l 100 => 1
        LINDEX l 1000 => "1000"
        LRANGE l -1001 -999 => ["1999", "2000", "2001"]
        LSET l 1500 x => OK
        LINSERT l BEFORE 700 x => 3001
        LPUSH l x => 3002
        RPOPLPUSH l l => "2999"
        LPOS l x RANK -1 COUNT 0 => [1503, 702, 1]
        LREM l -2 x => 2
        LPOP l 3 => ["2999", "x", "0"]
        RPOP l 2 => ["2998", "2997"]
        LTRIM l 1497 1500 => OK
        LRANGE l 0 -1 => ["1498", "1499", "1501", "1502"]
        TTL l => 100
        "#;
    conversation.run(script).finish();
}

#[test]
fn an_item_may_be_larger_than_a_chunk() {
    let mut conversation = Conversation::new();
    let long = "x".repeat(70_000);
    conversation.run("RPUSH l a b => 2");
    assert_eq!(
        conversation.ask_words(["LINSERT", "l", "AFTER", "a", &long]),
        "3"
    );
    assert_eq!(conversation.ask("RPOP l 2"), format!(r#"["b", "{long}"]"#));
    conversation.run(r#"LRANGE l 0 -1 => ["a"]"#).finish();
}
