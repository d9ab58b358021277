//! These tests cover hashes and the expiry of their fields.

use std::collections::BTreeSet;

use crate::tests::conversation::{Conversation, converse};

/// Runs `script` with `h` holding `a` = 1 and `b` = 2, first packed and then as a table.
fn in_both_layouts(script: &str) {
    for padding in ["short".into(), "long".repeat(20)] {
        Conversation::new()
            .run(&format!("HSET h a 1 b 2 padding {padding} => 3"))
            .run("HDEL h padding => 1")
            .run(script)
            .finish();
    }
}

fn names(numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("f{number}")).collect()
}

/// Returns a conversation in which `h` has fields from `f0` on, all with the value `v`.
fn with_fields(len: usize) -> Conversation {
    let mut conversation = Conversation::new();
    conversation.run(&format!("HSET h {} v => {len}", names(0..len).join(" v ")));
    conversation
}

/// Returns the bulk strings in a reply.
fn strings(reply: &str) -> Vec<String> {
    reply
        .split('"')
        .skip(1)
        .step_by(2)
        .map(Into::into)
        .collect()
}

fn set_of(names: Vec<String>) -> BTreeSet<String> {
    names.into_iter().collect()
}

/// Returns the names from a whole `HSCAN` of `h`, and runs `between` after each page.
fn scan_all(conversation: &mut Conversation, between: &str) -> BTreeSet<String> {
    let mut cursor = String::from("0");
    let mut seen = BTreeSet::new();
    loop {
        let mut page = strings(&conversation.ask(&format!("HSCAN h {cursor} COUNT 5 NOVALUES")));
        cursor = page.remove(0);
        seen.extend(page);
        if cursor == "0" {
            return seen;
        }
        conversation.run(between);
    }
}

#[test]
fn hset_counts_new_fields_once_and_the_last_value_wins() {
    in_both_layouts(
        r#"
        HSET h a 10 c 3 c 30 => 1
        HMGET h a b c d => ["10", "2", "30", nil]
        HMSET h b "" "" empty => OK
        HGET h b => ""
        HGET h "" => "empty"
        HLEN h => 4
        HSET h a 1 b => -ERR wrong number of arguments for 'hset' command (not logged)
        HMSET h a 1 b => -ERR wrong number of arguments for 'hmset' command (not logged)
        "#,
    );
}

#[test]
fn hsetnx_never_overwrites() {
    in_both_layouts(
        r#"
        HSETNX h a other => 0 (not logged)
        HSETNX h c three => 1
        HSETNX new c 3 => 1
        HMGET h a c => ["1", "three"]
        "#,
    );
}

#[test]
fn fields_are_read_one_by_one_or_all_together() {
    in_both_layouts(
        r#"
        HSET h c three => 1
        HEXISTS h c => 1
        HEXISTS h three => 0
        HSTRLEN h c => 5
        HSTRLEN h d => 0
        HKEYS h => any order ["a", "b", "c"]
        HVALS h => any order ["1", "2", "three"]
        HGETALL h => any order ["a", "1", "b", "2", "c", "three"]
        "#,
    );
}

#[test]
fn a_packed_hash_keeps_the_order_of_insertion() {
    converse(
        r#"
        HSET h z 1 a 2 m 3 => 3
        HSET h z longer => 0
        HGETALL h => ["z", "longer", "a", "2", "m", "3"]
        "#,
    );
}

#[test]
fn a_missing_key_is_an_empty_hash() {
    converse(
        r#"
        HGET h a => nil
        HMGET h a b => [nil, nil]
        HEXISTS h a => 0
        HSTRLEN h a => 0
        HLEN h => 0
        HKEYS h => []
        HVALS h => []
        HGETALL h => []
        HRANDFIELD h => nil
        HRANDFIELD h -3 WITHVALUES => []
        HSCAN h 7 NONSENSE => ["0", []]
        HTTL h FIELDS 2 a b => [-2, -2]
        HDEL h a => 0 (not logged)
        HEXPIRE h 0 FIELDS 2 a b => [-2, -2] (not logged)
        HPERSIST h FIELDS 1 a => [-2] (not logged)
        "#,
    );
}

#[test]
fn other_types_are_refused() {
    let mut conversation = Conversation::new();
    conversation.run("SET s text => OK");
    let commands = "HSET s a 1, HMSET s a 1, HSETNX s a 1, HINCRBY s a 1, HINCRBYFLOAT s a 1, \
        HDEL s a, HGET s a, HMGET s a, HEXISTS s a, HSTRLEN s a, HLEN s, HKEYS s, HVALS s, \
        HGETALL s, HRANDFIELD s, HRANDFIELD s 0, HSCAN s 0, HEXPIRE s soon FIELDS 1 a, \
        HPERSIST s FIELDS 0 a, HTTL s FIELDS 0 a";
    for command in commands.split(", ") {
        conversation.run(&format!("{command} => -WRONGTYPE... (not logged)"));
    }
    conversation.finish();
}

#[test]
fn the_key_goes_with_its_last_field() {
    in_both_layouts(
        r#"
        HDEL h c => 0 (not logged)
        HDEL h a a c => 1
        HGETALL h => ["b", "2"]
        HDEL h b b => 1
        GET h => nil
        "#,
    );
}

#[test]
fn integer_counters_start_at_zero_and_do_not_overflow() {
    in_both_layouts(
        r#"
        HINCRBY h a 9 => 10
        HINCRBY new n -5 => -5
        HINCRBY h a 9223372036854775807 => -ERR increment or decrement would overflow (not logged)
        HINCRBY h a 1.5 => -ERR value is not an integer or out of range
        HSET h b " 2" => 0
        HINCRBY h b 1 => -ERR hash value is not an integer (not logged)
        HGET h a => "10"
        "#,
    );
}

#[test]
fn float_counters_stay_finite() {
    in_both_layouts(
        r#"
        HINCRBYFLOAT h a 0.5 => "1.5"
        HINCRBYFLOAT h a 1.5e1 => "16.5"
        HINCRBYFLOAT new n -3 => "-3"
        HINCRBYFLOAT h a x => -ERR value is not a valid float
        HINCRBYFLOAT h a inf => -ERR value is NaN or Infinity (not logged)
        HSET h b text c inf => 1
        HINCRBYFLOAT h b 1 => -ERR hash value is not a float (not logged)
        HINCRBYFLOAT h c 1 => -ERR increment would produce NaN or Infinity (not logged)
        "#,
    );
}

#[test]
fn counters_keep_their_deadline_and_hset_clears_it() {
    in_both_layouts(
        r#"
        HSET h f 1.5 => 1
        HEXPIRE h 600 FIELDS 2 f a => [1, 1]
        +1000 ms
        HINCRBYFLOAT h f 0.1 => "1.6"
        HINCRBY h a 1 => 2
        HPEXPIRETIME h FIELDS 2 f a => [1800000600000, 1800000600000]
        HSET h a 2 => 0
        HTTL h FIELDS 2 f a => [599, -1]
        "#,
    );
}

#[test]
fn deadlines_are_set_and_read_in_four_forms() {
    in_both_layouts(
        r#"
        HEXPIRE h 100 FIELDS 2 a c => [1, -2]
        HPTTL h FIELDS 3 a b c => [100000, -1, -2]
        HPEXPIRE h 1200 FIELDS 1 a => [1]
        HTTL h FIELDS 1 a => [2]
        HEXPIREAT h 4000000000 FIELDS 1 a => [1]
        HPEXPIRETIME h FIELDS 3 a b c => [4000000000000, -1, -2]
        HPEXPIREAT h 4000000000001 FIELDS 1 a => [1]
        HEXPIRETIME h FIELDS 1 a => [4000000001]
        HPERSIST h FIELDS 4 a a b c => [1, -1, -1, -2]
        HPERSIST h FIELDS 1 a => [-1] (not logged)
        HGETALL h => any order ["a", "1", "b", "2"]
        "#,
    );
}

#[test]
fn conditions_treat_no_deadline_as_the_latest() {
    in_both_layouts(
        r#"
        HEXPIRE h 100 XX FIELDS 1 a => [0] (not logged)
        HEXPIRE h 100 GT FIELDS 1 a => [0] (not logged)
        HEXPIRE h 100 NX FIELDS 2 a a => [1, 0]
        HEXPIRE h 200 gt FIELDS 3 a a b => [1, 0, 0]
        HEXPIRE h 300 LT FIELDS 2 a b => [0, 1]
        HEXPIRE h 50 XX FIELDS 2 a a XX => [1, 1]
        HEXPIRE h 0 FIELDS 1 a GT => [0] (not logged)
        HTTL h FIELDS 2 a b => [50, 300]
        "#,
    );
}

#[test]
fn a_deadline_that_has_passed_deletes() {
    in_both_layouts(
        r#"
        HEXPIRE h 0 FIELDS 2 a a => [2, -2]
        HKEYS h => ["b"]
        HPEXPIREAT h 1 LT FIELDS 1 b => [2]
        GET h => nil
        "#,
    );
}

#[test]
fn malformed_deadline_commands_are_refused() {
    converse(
        r#"
        HEXPIRE h x FIELDS 1 a => -ERR value is not an integer or out of range
        HEXPIRE h -1 FIELDS 1 a => -ERR invalid expire time, must be >= 0
        HEXPIRE h 9223372036854775807 FIELDS 1 a => -ERR invalid expire time in 'hexpire' command
        HPEXPIREAT h 70368744177664 FIELDS 1 a => -ERR invalid expire time in 'hpexpireat' command
        HPEXPIREAT h 70368744177663 FIELDS 1 a => [-2]
        HEXPIRE h 1 NX XX FIELDS 1 a => -ERR Multiple condition flags specified
        HEXPIRE h 1 NX NX NX => -ERR missing FIELDS argument
        HEXPIRE h 1 NX FIELDS 1 => -ERR FIELDS requires at least numfields and one field argument
        HEXPIRE h 1 FIELDS 0 a => -ERR Parameter `numFields` should be greater than 0
        HEXPIRE h 1 FIELDS 2147483648 a => -ERR Parameter `numFields` should be greater than 0
        HEXPIRE h 1 FIELDS 2147483647 a => -ERR wrong number of arguments
        HEXPIRE h 1 FIELDS 1 a b => -ERR unknown argument: b
        HEXPIRE h 1 FIELDS 1 a FIELDS 1 b => -ERR FIELDS keyword specified multiple times
        HTTL h NAMES 1 a => -ERR Mandatory argument FIELDS is missing or not at the right position
        HTTL h FIELDS 0 a => -ERR Number of fields must be a positive integer
        HPERSIST h FIELDS 1 a b => -ERR The `numfields` parameter must match the number of arguments
        "#,
    );
}

#[test]
fn a_field_is_gone_from_its_deadline_on_and_the_key_with_the_last() {
    in_both_layouts(
        r#"
        HPEXPIRE h 100 FIELDS 1 a => [1]
        HPEXPIRE h 200 FIELDS 1 b => [1]
        +99 ms
        HGET h a => "1" (not logged)
        +1 ms
        HGET h a => nil
        HLEN h => 1 (not logged)
        +100 ms
        GET h => nil
        "#,
    );
}

#[test]
fn expired_fields_are_hidden_even_if_their_removal_cannot_be_logged() {
    let mut conversation = with_fields(100);
    let doomed = names(1..100).join(" ");
    conversation.run(&format!("HPEXPIRE h 5 FIELDS 99 {doomed} => [1, 1, ..."));
    conversation.rig.refuse_writes(true);
    conversation.run(
        r#"
        +5 ms
        HLEN h => 1 (not logged)
        HMGET h f0 f1 => ["v", nil]
        HGETALL h => ["f0", "v"]
        HRANDFIELD h => "f0"
        HRANDFIELD h 5 => ["f0"]
        HSCAN h 0 COUNT 1000 => ["0", ["f0", "v"]]
        HTTL h FIELDS 1 f1 => [-2]
        "#,
    );
    conversation.rig.refuse_writes(false);
    conversation.run("HDEL h f0 f1 => 1\nGET h => nil").finish();
}

#[test]
fn a_write_to_an_expired_field_starts_afresh() {
    in_both_layouts(
        r#"
        HPEXPIRE h 100 FIELDS 1 a => [1]
        +100 ms
        HINCRBY h a 5 => 5
        HTTL h FIELDS 1 a => [-1]
        HPEXPIRE h 100 FIELDS 2 a b => [1, 1]
        +100 ms
        HSET h b 7 => 1
        HGETALL h => ["b", "7"]
        "#,
    );
}

#[test]
fn hrandfield_repeats_fields_only_for_a_negative_count() {
    in_both_layouts(
        r#"
        HRANDFIELD h 0 => []
        HRANDFIELD h 9223372036854775807 => any order ["a", "b"]
        HDEL h b => 1
        HRANDFIELD h => "a"
        HRANDFIELD h -3 => ["a", "a", "a"]
        HRANDFIELD h -2 WITHVALUES => ["a", "1", "a", "1"]
        HRANDFIELD h x => -ERR value is not an integer or out of range
        HRANDFIELD h 1 WITHSCORES => -ERR syntax error
        HRANDFIELD h -9223372036854775808 => -ERR value is out of range, value must between...
        HRANDFIELD h 4611686018427387904 WITHVALUES => -ERR value is out of range
        "#,
    );
}

#[test]
fn hrandfield_reaches_every_field() {
    for len in [30, 90] {
        let mut conversation = with_fields(len);
        let mut seen = BTreeSet::new();
        for _ in 0..200 {
            let picks = set_of(strings(&conversation.ask("HRANDFIELD h 10")));
            assert_eq!(picks.len(), 10);
            seen.extend(picks);
        }
        assert_eq!(seen, set_of(names(0..len)));
        conversation.finish();
    }
}

#[test]
fn hscan_filters_by_name() {
    in_both_layouts(
        r#"
        HSCAN h 0 MATCH a* => ["0", ["a", "1"]]
        HSCAN h 0 NOVALUES COUNT 100 MATCH [b1] => ["0", ["b"]]
        HSCAN h x => -ERR invalid cursor
        HSCAN h 0 COUNT 0 => -ERR syntax error
        HSCAN h 0 TYPE hash => -ERR syntax error
        "#,
    );
}

#[test]
fn hscan_misses_nothing_while_deadlines_come_and_go() {
    let toggle = "HPERSIST h FIELDS 1 f0 => [1]\nHEXPIRE h 100 FIELDS 1 f0 => [1]";
    for len in [64, 300] {
        let mut conversation = with_fields(len);
        conversation.run("HEXPIRE h 100 FIELDS 1 f0 => [1]");
        assert_eq!(scan_all(&mut conversation, toggle), set_of(names(0..len)));
        conversation.finish();
    }
}

#[test]
fn resp3_has_maps_and_pairs() {
    let script = r#"
        HSET h a 1 => 1
        HGETALL h => {"a": "1"}
        HGETALL missing => {}
        HKEYS h => ["a"]
        HRANDFIELD h -2 WITHVALUES => [["a", "1"], ["a", "1"]]
        HSCAN h 0 => ["0", ["a", "1"]]
        HINCRBYFLOAT h a 0.5 => "1.5"
    "#;
    Conversation::new().use_resp3().run(script).finish();
}
