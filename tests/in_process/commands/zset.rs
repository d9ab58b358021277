//! These tests cover sorted sets.

use std::collections::BTreeSet;

use crate::tests::conversation::{Conversation, converse};

/// Returns two conversations in which `z` holds `a` to `e`, scored 1 to 5. The set is packed in the
/// first, and has the large layout in the second.
fn both_layouts() -> [Conversation; 2] {
    [1, 65].map(|member_len| {
        let mut conversation = Conversation::new();
        let passing = "x".repeat(member_len);
        conversation.run(&format!(
            "ZADD z 3 c 1 a 5 e 0 {passing} 2 b 4 d => 6
             ZREM z {passing} => 1"
        ));
        conversation
    })
}

fn converse_in_both_layouts(script: &str) {
    for mut conversation in both_layouts() {
        conversation.run(script).finish();
    }
}

#[test]
fn zadd_adds_and_moves_members() {
    converse_in_both_layouts(
        r#"
        ZADD z 6 f 0 e => 1
        ZADD z CH 7 f 1 a 2 bb => 2
        ZRANGE z 0 -1 => ["e", "a", "b", "bb", "c", "d", "f"]
        ZADD z 1 a => 0 (not logged)
        ZADD z 1 x 2 x 2 x => 1
        ZADD z CH 3 x 2 x => 2
        ZSCORE z x => "2"
        ZADD z -inf "" +inf top => 2
        ZMSCORE z "" top nobody => ["-inf", "inf", nil]
        ZCARD z => 10
        ZCARD missing => 0
        ZSCORE missing a => nil
        ZMSCORE missing a b => [nil, nil]
        "#,
    );
}

#[test]
fn zadd_obeys_its_conditions() {
    converse_in_both_layouts(
        r#"
        ZADD z NX 9 a => 0 (not logged)
        ZADD z NX 8 new 9 new => 1
        ZADD z XX 9 nobody => 0 (not logged)
        ZADD missing XX 1 a => 0 (not logged)
        ZADD z xx ch 1.5 a => 1
        ZADD z GT CH 1 b 2 b => 0 (not logged)
        ZADD z GT CH 7 b 6 b 0 other => 2
        ZADD z LT CH 4 c => 0 (not logged)
        ZADD z LT XX CH 0.5 c 1 nobody => 1
        ZMSCORE z a b c new => ["1.5", "7", "0.5", "8"]
        "#,
    );
}

#[test]
fn increments_reply_with_the_score_unless_a_condition_stops_them() {
    converse_in_both_layouts(
        r#"
        ZINCRBY z 0.5 a => "1.5"
        ZINCRBY z 0 a => "1.5" (not logged)
        ZINCRBY fresh -2 a => "-2"
        ZADD z INCR 10 b => "12"
        ZADD z NX INCR 1 b => nil (not logged)
        ZADD z GT INCR 0 b => nil (not logged)
        ZADD z LT INCR 1 b => nil (not logged)
        ZADD missing XX INCR 1 b => nil (not logged)
        ZINCRBY z inf a => "inf"
        ZINCRBY z -inf a => -ERR resulting score is not a number (NaN) (not logged)
        ZINCRBY z x a => -ERR value is not a valid float
        "#,
    );
}

#[test]
fn zadd_checks_everything_before_it_writes() {
    converse(
        "
        ZADD z 1 a 2 => -ERR syntax error
        ZADD z NX CH => -ERR syntax error
        ZADD z NX XX 1 a => -ERR XX and NX options at the same time are not compatible
        ZADD z NX GT 1 a => -ERR GT, LT, and/or NX options at the same time are not compatible
        ZADD z GT LT 1 a => -ERR GT, LT, and/or NX options at the same time are not compatible
        ZADD z INCR 1 a 2 b => -ERR INCR option supports a single increment-element pair
        ZADD z 1 a nan b => -ERR value is not a valid float (not logged)
        ZADD z 1e999 a => -ERR value is not a valid float
        ",
    );
}

#[test]
fn negative_zero_is_stored_as_zero() {
    converse_in_both_layouts(
        r#"
        ZINCRBY z -0 zero => "-0"
        ZSCORE z zero => "0"
        ZADD z CH 0 zero => 0 (not logged)
        ZADD z CH -0 zero => 0 (not logged)
        ZCOUNT z 0 -0 => 1
        "#,
    );
}

#[test]
fn ranks_count_from_either_end() {
    converse_in_both_layouts(
        r#"
        ZRANK z b => 1
        ZREVRANK z b => 3
        ZRANK z e WITHSCORE => [4, "5"]
        ZREVRANK z e withscore => [0, "5"]
        ZRANK z nobody => nil
        ZRANK missing a WITHSCORE => nil[]
        ZRANK z a WITHSCORES => -ERR syntax error
        ZREVRANK z a WITHSCORE x => -ERR wrong number of arguments for 'zrevrank' command
        "#,
    );
}

#[test]
fn ranges_by_rank_are_clamped() {
    converse_in_both_layouts(
        r#"
        ZRANGE z 1 -3 WITHSCORES => ["b", "2", "c", "3"]
        ZRANGE z 0 1 REV => ["e", "d"]
        ZREVRANGE z -2 100 WITHSCORES => ["b", "2", "a", "1"]
        ZRANGE z -9223372036854775808 9223372036854775807 => ["a", "b", "c", "d", "e"]
        ZRANGE z 3 1 => []
        ZRANGE z 5 9 => []
        ZRANGE z 0 -6 => []
        ZRANGE z 0 1 LIMIT 1 -1 => ["a", "b"]
        ZRANGE missing 0 -1 => []
        "#,
    );
}

#[test]
fn ranges_by_score_have_open_and_closed_ends() {
    converse_in_both_layouts(
        r#"
        ZRANGE z (1 3 BYSCORE => ["b", "c"]
        ZRANGE z (4 2 BYSCORE REV => ["c", "b"]
        ZRANGEBYSCORE z 4 +inf WITHSCORES => ["d", "4", "e", "5"]
        ZREVRANGEBYSCORE z +inf -inf LIMIT 1 2 => ["d", "c"]
        ZRANGEBYSCORE z -inf +inf LIMIT 3 -5 => ["d", "e"]
        ZRANGEBYSCORE z -inf +inf LIMIT -1 2 => []
        ZRANGEBYSCORE z -inf +inf LIMIT 0 0 => []
        ZRANGEBYSCORE z 2 4 LIMIT 9223372036854775807 9223372036854775807 => []
        ZRANGEBYSCORE z 4 2 => []
        ZCOUNT z 2 (4 => 2
        ZCOUNT z (3 (3 => 0
        ZCOUNT z "" 1e999 => 5
        ZCOUNT z " 2" 0x3 => 2
        ZCOUNT missing -inf +inf => 0
        "#,
    );
}

#[test]
fn ranges_by_member_compare_bytes() {
    converse_in_both_layouts(
        r#"
        ZADD z 0 a 0 b 0 c 0 d 0 e 0 bb => 1
        ZRANGE z [b (c BYLEX => ["b", "bb"]
        ZRANGE z + (c BYLEX REV => ["e", "d"]
        ZRANGEBYLEX z - + LIMIT 1 2 => ["b", "bb"]
        ZREVRANGEBYLEX z [c - LIMIT 1 2 => ["bb", "b"]
        ZRANGEBYLEX z + - => []
        ZLEXCOUNT z (b [d => 3
        ZLEXCOUNT z [ + => 6
        ZLEXCOUNT z - - => 0
        ZREMRANGEBYLEX z (e + => 0 (not logged)
        ZREMRANGEBYLEX z (a [c => 3
        ZRANGE z 0 -1 => ["a", "d", "e"]
        "#,
    );
}

#[test]
fn malformed_ranges_are_refused_even_for_a_missing_key() {
    converse(
        "
        ZRANGE z 0 x => -ERR value is not an integer or out of range
        ZRANGE z 0 1 LIMIT 0 1 => -ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX
        ZRANGE z - + BYLEX WITHSCORES => -ERR syntax error, WITHSCORES not supported in combination with BYLEX
        ZRANGE z 0 1 BYSCORE LIMIT 0 => -ERR syntax error
        ZRANGE z 0 1 BYSCORE LIMIT 0 x => -ERR value is not an integer or out of range
        ZRANGE z 0 1 BYSCORE BYLEX => -ERR syntax error
        ZRANGE z 0 1 REV REV => -ERR syntax error
        ZRANGEBYSCORE z 0 1 REV => -ERR syntax error
        ZCOUNT z nan 1 => -ERR min or max is not a float
        ZREMRANGEBYSCORE z 0 [1 => -ERR min or max is not a float
        ZLEXCOUNT z a + => -ERR min or max not valid string range item
        ZRANGESTORE out z 0 1 WITHSCORES => -ERR syntax error
        ",
    );
}

#[test]
fn zrangestore_replaces_its_destination() {
    converse_in_both_layouts(
        r#"
        SET out text => OK
        ZRANGESTORE out z 4 -inf BYSCORE REV LIMIT 0 2 => 2
        ZRANGE out 0 -1 WITHSCORES => ["c", "3", "d", "4"]
        ZRANGESTORE z z 0 1 => 2
        ZRANGE z 0 -1 => ["a", "b"]
        ZRANGESTORE out missing 0 -1 => 0
        EXISTS out => 0
        ZRANGESTORE out z 5 9 => 0 (not logged)
        "#,
    );
}

#[test]
fn removing_the_last_member_deletes_the_key() {
    converse_in_both_layouts(
        "
        ZREM z nobody => 0 (not logged)
        ZREM missing a => 0 (not logged)
        ZREM z a a nobody => 1
        ZREMRANGEBYRANK z 7 9 => 0 (not logged)
        ZREMRANGEBYRANK z -1 -1 => 1
        ZREMRANGEBYSCORE z (4 +inf => 0 (not logged)
        ZREMRANGEBYSCORE z -inf (3 => 1
        ZREM z c c => 1
        ZREM z d d => 1
        EXISTS z => 0
        ",
    );
}

#[test]
fn pops_take_from_either_end() {
    converse_in_both_layouts(
        r#"
        ZPOPMIN z => ["a", "1"]
        ZPOPMAX z 2 => ["e", "5", "d", "4"]
        ZPOPMIN z 0 => [] (not logged)
        ZPOPMIN z -1 => -ERR value is out of range, must be positive
        ZPOPMIN z 1 2 => -ERR syntax error
        ZPOPMIN z 9223372036854775807 => ["b", "2", "c", "3"]
        ZPOPMAX z => [] (not logged)
        EXISTS z => 0
        "#,
    );
}

#[test]
fn zmpop_takes_from_the_first_key_that_exists() {
    converse_in_both_layouts(
        r#"
        ZMPOP 2 missing z MIN => ["z", [["a", "1"]]]
        ZMPOP 1 z MAX COUNT 2 => ["z", [["e", "5"], ["d", "4"]]]
        ZMPOP 1 z LEFT => -ERR syntax error
        ZMPOP 0 z MIN => -ERR numkeys should be greater than 0
        ZMPOP 1 z MIN COUNT 0 => -ERR count should be greater than 0
        ZMPOP 1 z MIN COUNT 9 => ["z", [["b", "2"], ["c", "3"]]]
        ZMPOP 1 z MIN => nil[] (not logged)
        "#,
    );
}

#[test]
fn random_members_repeat_only_for_a_negative_count() {
    converse_in_both_layouts(
        r#"
        ZRANDMEMBER z 9 => any order ["a", "b", "c", "d", "e"]
        ZRANDMEMBER z 0 => []
        ZREM z b c d e => 4
        ZRANDMEMBER z => "a"
        ZRANDMEMBER z -2 WITHSCORES => ["a", "1", "a", "1"]
        ZRANDMEMBER missing => nil
        ZRANDMEMBER missing -3 => []
        ZRANDMEMBER z 1 x => -ERR syntax error
        ZRANDMEMBER z -9223372036854775808 => -ERR value is out of range, value must between -9223372036854775807 and 9223372036854775807
        ZRANDMEMBER z 9223372036854775807 WITHSCORES => -ERR value is out of range
        "#,
    );
}

#[test]
fn zscan_filters_by_pattern() {
    converse_in_both_layouts(
        r#"
        ZSCAN z 0 MATCH b COUNT 100 => ["0", ["b", "2"]]
        ZSCAN missing 0 => ["0", []]
        ZSCAN z x => -ERR invalid cursor
        ZSCAN z 0 COUNT 0 => -ERR syntax error
        ZSCAN z 0 NOVALUES => -ERR NOVALUES option can only be used in HSCAN
        "#,
    );
}

#[test]
fn combinations_weigh_and_aggregate() {
    converse_in_both_layouts(
        r#"
        ZADD y 10 b 1 d 7 x => 3
        ZUNION 3 z y missing => ["a", "c", "d", "e", "x", "b"]
        ZINTER 2 z y WITHSCORES => ["d", "5", "b", "12"]
        ZINTER 2 z y WEIGHTS 2 0.5 WITHSCORES => ["d", "8.5", "b", "9"]
        ZINTER 2 z y AGGREGATE MIN WITHSCORES => ["d", "1", "b", "2"]
        ZINTER 2 z missing => []
        ZDIFF 2 z y WITHSCORES => ["a", "1", "c", "3", "e", "5"]
        ZDIFF 2 z z => []
        ZINTERCARD 2 z y => 2
        ZINTERCARD 2 z y LIMIT 1 => 1
        ZINTERCARD 1 z LIMIT 0 => 5
        ZUNIONSTORE y 2 z y AGGREGATE MAX => 6
        ZMSCORE y b d x => ["10", "4", "7"]
        ZDIFFSTORE out 2 y z => 1
        ZDIFF 2 y out => ["a", "c", "d", "e", "b"]
        ZINTERSTORE out 2 out z => 0
        ZINTERSTORE out 2 out z => 0 (not logged)
        "#,
    );
}

#[test]
fn members_of_a_plain_set_score_one() {
    converse_in_both_layouts(
        r#"
        SADD s x e a => 3
        ZINTER 2 z s WEIGHTS 1 10 WITHSCORES => ["a", "11", "e", "15"]
        ZUNION 1 s WITHSCORES => ["a", "1", "e", "1", "x", "1"]
        ZDIFF 2 s z WITHSCORES => ["x", "1"]
        ZDIFF 2 z s => ["b", "c", "d"]
        "#,
    );
}

#[test]
fn undefined_sums_and_products_count_as_zero() {
    converse(
        r#"
        ZADD up inf m => 1
        ZADD down -inf m => 1
        ZADD five 5 m => 1
        ZUNION 2 up down WITHSCORES => ["m", "0"]
        ZINTER 2 up down WITHSCORES => ["m", "0"]
        ZUNION 2 five up WEIGHTS 1 0 WITHSCORES => ["m", "5"]
        ZINTER 2 five up WEIGHTS 1 0 WITHSCORES => ["m", "0"]
        ZINTER 2 five up WEIGHTS 1 0 AGGREGATE MIN WITHSCORES => ["m", "5"]
        ZINTERSTORE out 1 up WEIGHTS 0 => 1
        ZSCORE out m => "0"
        "#,
    );
}

#[test]
fn malformed_combinations_are_refused() {
    converse(
        "
        ZUNION 0 z => -ERR at least 1 input key is needed for 'zunion' command
        ZDIFFSTORE out -1 z => -ERR at least 1 input key is needed for 'zdiffstore' command
        ZINTERCARD 0 z => -ERR at least 1 input key is needed for 'zintercard' command
        ZINTER x z => -ERR value is not an integer or out of range
        ZUNION 9223372036854775807 z => -ERR syntax error
        ZUNION 2 y z WEIGHTS x => -ERR syntax error
        ZUNION 1 z WEIGHTS nan => -ERR weight value is not a float
        ZUNION 1 z AGGREGATE AVG => -ERR syntax error
        ZDIFF 1 z WEIGHTS 1 => -ERR syntax error
        ZUNIONSTORE out 1 z WITHSCORES => -ERR syntax error
        ZINTERCARD 1 z WITHSCORES => -ERR syntax error
        ZINTERCARD 1 z LIMIT -1 => -ERR LIMIT can't be negative
        ",
    );
}

#[test]
fn edits_keep_a_deadline_and_stores_drop_it() {
    converse_in_both_layouts(
        r#"
        PEXPIREAT z 4102444800000 => 1
        ZADD z 9 f => 1
        ZPOPMIN z => ["a", "1"]
        PEXPIRETIME z => 4102444800000
        ZUNIONSTORE z 1 z => 5
        PEXPIRETIME z => -1
        "#,
    );
}

#[test]
fn resp3_has_doubles_and_nested_pairs() {
    let script = r#"
        ZSCORE z a => ,1
        ZMSCORE z b nobody => [,2, nil]
        ZINCRBY z 0.5 a => ,1.5
        ZRANK z a WITHSCORE => [0, ,1.5]
        ZRANGE z 0 1 WITHSCORES => [["a", ,1.5], ["b", ,2]]
        ZSCAN z 0 MATCH a COUNT 100 => ["0", ["a", "1.5"]]
        ZPOPMIN z => ["a", ,1.5]
        ZPOPMAX z 1 => [["e", ,5]]
        ZMPOP 1 z MIN COUNT 2 => ["z", [["b", ,2], ["c", ,3]]]
        ZUNION 1 z WITHSCORES => [["d", ,4]]
        ZRANDMEMBER z 1 WITHSCORES => [["d", ,4]]
        ZPOPMIN missing => []
        ZMPOP 1 missing MIN => nil
        "#;
    for mut conversation in both_layouts() {
        conversation.use_resp3().run(script).finish();
    }
}

#[test]
fn other_types_are_refused() {
    let commands = "ZADD s 1 a, ZINCRBY s 1 a, ZCARD s, ZSCORE s a, ZMSCORE s a, ZRANK s a, \
        ZCOUNT s 0 1, ZRANGE s 0 1, ZRANGESTORE out s 0 1, ZRANDMEMBER s, ZRANDMEMBER s 0, \
        ZSCAN s 0, ZREM s a, ZREMRANGEBYRANK s 0 1, ZPOPMIN s 0, ZMPOP 2 missing s MIN, \
        ZUNION 1 s x, ZINTERSTORE out 2 missing s, ZDIFF 2 missing s, ZINTERCARD 1 s";
    let mut conversation = Conversation::new();
    conversation.run("SET s text => OK");
    for command in commands.split(", ") {
        conversation.run(&format!("{command} => -WRONGTYPE ... (not logged)"));
    }
    conversation.finish();
}

/// Returns a conversation in which `z` holds `m0` to `m2999`, each scored by its number.
fn with_3000_members() -> Conversation {
    let mut conversation = Conversation::new();
    let numbers = (0..3000).map(|index| index * 7 % 3000);
    let pairs: String = numbers.map(|n| format!(" {n} m{n}")).collect();
    conversation.run(&format!("ZADD z{pairs} => 3000"));
    conversation
}

#[test]
fn thousands_of_members_are_ranked_stored_and_removed() {
    let script = r#"
        ZRANK z m2345 => 2345
        ZREVRANGEBYSCORE z (2000 -inf LIMIT 1000 2 => ["m999", "m998"]
        ZRANGESTORE out z 100 -1 => 2900
        ZREMRANGEBYSCORE out 101 2998 => 2898
        ZRANGE out 0 -1 => ["m100", "m2999"]
        ZINTERCARD 2 z out => 2
        "#;
    with_3000_members().run(script).finish();
}

fn members_in(reply: &str) -> impl Iterator<Item = String> {
    let members = reply.split('"').filter(|word| word.starts_with('m'));
    members.map(String::from)
}

#[test]
fn a_scan_of_a_large_sorted_set_comes_in_pages() {
    let mut conversation = with_3000_members();
    let mut seen = BTreeSet::new();
    let mut cursor = String::from("0");
    while seen.is_empty() || cursor != "0" {
        let page = conversation.ask(&format!("ZSCAN z {cursor} COUNT 100"));
        assert!(members_in(&page).count() < 400);
        seen.extend(members_in(&page));
        cursor = page.split('"').nth(1).unwrap().into();
    }
    assert_eq!(seen.len(), 3000);
    conversation.finish();
}

#[test]
fn a_small_sample_has_no_repeats() {
    let mut conversation = with_3000_members();
    let sample = conversation.ask("ZRANDMEMBER z 500");
    assert_eq!(BTreeSet::from_iter(members_in(&sample)).len(), 500);
    conversation.finish();
}
