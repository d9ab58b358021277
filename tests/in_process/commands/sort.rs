//! These tests cover the `SORT` command.

use std::iter::repeat_n;

use crate::tests::conversation::{Conversation, converse};

#[test]
fn elements_sort_as_numbers_or_as_bytes() {
    converse(
        r#"
        SORT missing => []
        RPUSH l 10 9 -inf 1e1 0 -0 => 6
        SORT l => ["-inf", "-0", "0", "9", "10", "1e1"] (not logged)
        SORT_RO l ALPHA => ["-0", "-inf", "0", "10", "1e1", "9"]
        sort l asc desc limit 1 2 => ["10", "9"]
        SORT l LIMIT -5 1 => ["-inf"]
        SORT l LIMIT 4 -1 => ["10", "1e1"]
        SORT l LIMIT 9223372036854775807 9223372036854775807 => []
        SADD s b 1 a => 3
        SORT s => -ERR One or more scores can't be converted into double
        SORT s ALPHA DESC => ["b", "a", "1"]
        ZADD z 1 30 2 10 3 20 => 3
        SORT z => ["10", "20", "30"]
        # Without a star in BY, the collection's own order stays.
        SORT z BY nosort DESC LIMIT 0 2 => ["20", "10"]
        SORT l BY nosort DESC LIMIT 1 2 => ["0", "1e1"]
        SORT s BY nosort => ["1", "a", "b"]
        "#,
    );
}

#[test]
fn patterns_read_strings_and_fields_that_have_not_expired() {
    converse(
        r#"
        RPUSH l d c b a => 4
        MSET w:a 2 w:b -1 w:a-> arrow => OK
        HSET w:c f 5 => 1
        SORT l BY w:* => ["b", "c", "d", "a"]
        SORT l BY w:* ALPHA => ["d", "c", "b", "a"]
        SORT l BY w:*->f DESC LIMIT 0 2 GET # GET w:*->f GET w:* => ["c", "5", nil, "d", nil, nil]
        SORT l ALPHA LIMIT 0 1 GET w:*-> GET w:a => ["arrow", nil]
        SORT l BY w:*-> => -ERR One or more scores can't be converted into double
        PEXPIRE w:a 10 => 1
        HSET w:c g 1 => 1
        HPEXPIRE w:c 10 FIELDS 1 f => [1]
        +10 ms
        SORT l ALPHA LIMIT 0 3 GET w:* GET w:*->f STORE w:a => 6
        LRANGE w:a 0 -1 => ["", "", "-1", "", "", ""]
        "#,
    );
}

#[test]
fn store_replaces_its_target_with_a_list() {
    converse(
        r#"
        SADD s 3 1 2 => 3
        SET t x PX 100 => OK
        SORT s STORE ignored DESC STORE t => 3
        LRANGE t 0 -1 => ["3", "2", "1"]
        PTTL t => -1
        SORT s STORE s => 3
        LRANGE s 0 -1 => ["1", "2", "3"]
        SORT s LIMIT 0 0 STORE t => 0
        SORT missing STORE t => 0 (not logged)
        EXISTS t ignored => 0
        COMMAND GETKEYS SORT s STORE store STORE t => ["s", "t"]
        COMMAND GETKEYS SORT s GET store ALPHA BY store DESC => ["s"]
        COMMAND GETKEYS SORT s BY store STORE t GET store ALPHA => ["s", "t"]
        COMMAND GETKEYS SORT s GET get STORE by STORE t => ["s", "t"]
        "#,
    );
}

#[test]
fn bad_arguments_change_nothing() {
    converse(
        "
        SET t x => OK
        SORT t STORE t => -WRONGTYPE... (not logged)
        SORT t LIMIT 1 => -ERR syntax error
        SORT t LIMIT 1 x => -ERR value is not an integer or out of range
        SORT t BY => -ERR syntax error
        SORT_RO l STORE t => -ERR syntax error
        RPUSH l 1 nan => 2
        SORT l STORE t => -ERR One or more scores... (not logged)
        ",
    );
}

#[test]
fn patterns_cannot_blow_a_result_up_past_the_limits() {
    let mut conversation = Conversation::new();
    let zeros = |key, count| ["RPUSH", key].into_iter().chain(repeat_n("0", count));
    conversation.ask_words(zeros("few", 1000));
    conversation.ask_words(zeros("many", 40_000));
    conversation.run("SETRANGE v0 2000000 x => 2000001");
    // Each result would be a thousand times the limit in bytes: one from many patterns, and one
    // from many elements.
    for (key, gets) in [("few", 500), ("many", 12)] {
        let sort = format!("SORT {key}{}", " GET v*".repeat(gets));
        let reply = conversation.ask_words(sort.split(' '));
        assert_eq!(
            reply,
            "-ERR the reply would be larger than 1 GiB (max-reply-bytes)"
        );
        let reply = conversation.ask_words(sort.split(' ').chain(["STORE", "v0"]));
        assert_eq!(reply, "-ERR the write would be larger than 1 GiB");
    }
    conversation
        .run("SORT many STORE out => 40000\nLLEN out => 40000\nTYPE v0 => string")
        .finish();
}
