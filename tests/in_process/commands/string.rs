//! These tests cover strings and counters.

use crate::config::{Config, Durability};
use crate::tests::conversation::{Conversation, converse};
use crate::tests::rig::config;

#[test]
fn set_replaces_any_value_and_its_deadline() {
    converse(
        r#"
        GET k => nil
        SET k "a\x00b" EX 100 => OK
        GET k => "a\x00b"
        SET k "" => OK
        GET k => ""
        TTL k => -1
        SADD s a => 1
        SET s text => OK
        GET s => "text"
        "#,
    );
}

#[test]
fn nx_and_xx_make_set_depend_on_the_key() {
    converse(
        r#"
        SET k 1 XX => nil (not logged)
        SET k 2 NX => OK
        SET k 3 nx => nil (not logged)
        SETNX k 4 => 0 (not logged)
        GET k => "2"
        SET k 5 XX XX => OK
        SETNX other 6 => 1
        MGET k other => ["5", "6"]
        "#,
    );
}

#[test]
fn set_can_return_the_old_value_whether_or_not_it_stores() {
    converse(
        r#"
        SET k 1 XX GET => nil (not logged)
        SET k 2 GET NX => nil
        SET k 3 NX GET => "2" (not logged)
        SET k 4 XX GET => "2"
        SET k 5 GET EX 100 => "4"
        GETSET k 6 => "5"
        TTL k => -1
        GETSET new 7 => nil
        MGET k new => ["6", "7"]
        "#,
    );
}

#[test]
fn set_takes_a_deadline_in_four_forms_or_keeps_the_old_one() {
    converse(
        r#"
        SET k v EX 1 EX 100 => OK
        TTL k => 100
        SET k v PX 200000 => OK
        TTL k => 200
        SETEX k 300 v => OK
        TTL k => 300
        PSETEX k 400000 v => OK
        TTL k => 400
        SET k v EXAT 1900000000 => OK
        PEXPIRETIME k => 1900000000000
        SET k v PXAT 1900000000123 => OK
        SET k w KEEPTTL => OK
        PEXPIRETIME k => 1900000000123
        SET new v KEEPTTL => OK
        TTL new => -1
        "#,
    );
}

#[test]
fn a_deadline_that_has_passed_deletes_the_string() {
    converse(
        r#"
        SET k v PXAT 1 => OK (not logged)
        SET k v => OK
        SET k w PXAT 1800000000000 GET => "v"
        DBSIZE => 0
        SET k v => OK
        GETEX k EXAT 1 => "v"
        DBSIZE => 0
        "#,
    );
}

#[test]
fn an_expired_string_leaves_nothing_to_its_successor() {
    converse(
        r#"
        PSETEX kept 10 old => OK
        PSETEX counted 10 41 => OK
        PSETEX appended 10 old => OK
        PSETEX claimed 10 old => OK
        +10 ms
        SET kept new KEEPTTL => OK
        INCR counted => 1
        APPEND appended new => 3
        SETNX claimed new => 1
        MGET kept counted appended claimed => ["new", "1", "new", "new"]
        TTL kept => -1
        TTL counted => -1
        "#,
    );
}

#[test]
fn set_refuses_conflicting_options_and_bad_times() {
    converse(
        r#"
        SET k v NX XX => -ERR syntax error (not logged)
        SET k v EX 1 PX 1 => -ERR syntax error
        SET k v KEEPTTL EX 1 => -ERR syntax error
        SET k v EX 1 KEEPTTL => -ERR syntax error
        SET k v PERSIST => -ERR syntax error
        SET k v EX => -ERR syntax error
        SET k v EX soon BOGUS => -ERR syntax error
        SET k v EX soon => -ERR value is not an integer or out of range
        SET k v EX 0 => -ERR invalid expire time in 'set' command
        SET k v PXAT -1 => -ERR invalid expire time in 'set' command
        SET k v EXAT 9223372036854775807 => -ERR invalid expire time in 'set' command
        SET k v PX 9223372036854775807 => -ERR invalid expire time in 'set' command
        SETEX k 0 v => -ERR invalid expire time in 'setex' command
        PSETEX k -1 v => -ERR invalid expire time in 'psetex' command
        SETEX k 1.5 v => -ERR value is not an integer or out of range
        EXISTS k => 0
        "#,
    );
}

#[test]
fn getex_sets_or_clears_the_deadline() {
    converse(
        r#"
        GETEX k EX 100 => nil (not logged)
        SET k v => OK
        GETEX k PERSIST => "v" (not logged)
        GETEX k EX 100 => "v"
        GETEX k => "v" (not logged)
        TTL k => 100
        GETEX k PX 200000 => "v"
        TTL k => 200
        GETEX k EXAT 1900000000 => "v"
        GETEX k PXAT 1900000000000 => "v" (not logged)
        EXPIRETIME k => 1900000000
        GETEX k PERSIST => "v"
        TTL k => -1
        "#,
    );
}

#[test]
fn getex_checks_syntax_then_the_key_then_the_time() {
    converse(
        r#"
        GETEX k KEEPTTL => -ERR syntax error
        GETEX k EX 1 PERSIST => -ERR syntax error
        GETEX k NX => -ERR syntax error
        GETEX k EX 0 => nil
        SET k v => OK
        GETEX k EX 0 => -ERR invalid expire time in 'getex' command (not logged)
        GETEX k PX soon => -ERR value is not an integer or out of range
        "#,
    );
}

#[test]
fn getdel_returns_a_string_once() {
    converse(
        r#"
        SET k v => OK
        GETDEL k => "v"
        GETDEL k => nil (not logged)
        "#,
    );
}

#[test]
fn several_strings_are_stored_all_or_none() {
    converse(
        r#"
        MSET a 1 b 2 a 3 => OK
        MSETNX c 4 b 5 => 0 (not logged)
        MGET a b c => ["3", "2", nil]
        MSETNX c 6 d 7 c 8 => 1
        MGET c d c => ["8", "7", "8"]
        MSET a 1 b => -ERR wrong number of arguments for 'mset' command (not logged)
        MSETNX x 1 y => -ERR wrong number of arguments for 'msetnx' command (not logged)
        "#,
    );
}

#[test]
fn append_creates_or_extends_and_keeps_the_deadline() {
    converse(
        r#"
        STRLEN k => 0
        APPEND k "" => 0
        EXISTS k => 1
        EXPIRE k 100 => 1
        APPEND k one => 3
        APPEND k two => 6
        APPEND k "" => 6 (not logged)
        GET k => "onetwo"
        STRLEN k => 6
        TTL k => 100
        "#,
    );
}

#[test]
fn setrange_overwrites_and_pads_with_zeros() {
    converse(
        r#"
        SETRANGE k 9223372036854775807 "" => 0 (not logged)
        SETRANGE k 2 abc => 5
        GET k => "\x00\x00abc"
        EXPIRE k 100 => 1
        SETRANGE k 0 xy => 5
        SETRANGE k 4 long => 8
        SETRANGE k 1 yab => 8 (not logged)
        SETRANGE k 20 "" => 8 (not logged)
        GET k => "xyablong"
        TTL k => 100
        SETRANGE k -1 x => -ERR offset is out of range
        SETRANGE k first x => -ERR value is not an integer or out of range
        "#,
    );
}

#[test]
fn getrange_clamps_its_positions() {
    converse(
        r#"
        GETRANGE k 0 -1 => ""
        SET k hello => OK
        GETRANGE k 0 -1 => "hello"
        SUBSTR k 1 3 => "ell"
        GETRANGE k -3 100 => "llo"
        GETRANGE k 3 1 => ""
        GETRANGE k -1 1 => ""
        GETRANGE k -4 2 => "el"
        GETRANGE k 5 9 => ""
        GETRANGE k 0 -100 => "h"
        GETRANGE k -100 -200 => ""
        GETRANGE k -9223372036854775808 9223372036854775807 => "hello"
        GETRANGE k 0 last => -ERR value is not an integer or out of range
        "#,
    );
}

#[test]
fn a_string_cannot_pass_the_size_limit() {
    let config = Config {
        max_value_bytes: 8,
        ..config(Durability::Everysec)
    };
    let script = r#"
        APPEND k 12345678 => 8
        APPEND k 9 => -ERR string exceeds maximum allowed size (max-value-bytes is 8) (not logged)
        SETRANGE k 7 ab => -ERR string exceeds... (not logged)
        SETRANGE new 9223372036854775807 a => -ERR string exceeds... (not logged)
        MSET a 1 b 123456789 => -ERR string exceeds... (not logged)
        MGET k a => ["12345678", nil]
        "#;
    Conversation::with_config(config).run(script).finish();
}

#[test]
fn counters_start_at_zero_and_keep_their_deadline() {
    converse(
        r#"
        INCRBY n 0 => 0
        EXPIRE n 100 => 1
        INCR n => 1
        INCRBY n 10 => 11
        DECRBY n 20 => -9
        DECR n => -10
        INCRBY n 0 => -10 (not logged)
        GET n => "-10"
        TTL n => 100
        "#,
    );
}

#[test]
fn counters_refuse_text_and_overflow() {
    converse(
        r#"
        MSET text five padded 007 top 9223372036854775807 bottom -9223372036854775808 => OK
        INCR text => -ERR value is not an integer or out of range (not logged)
        DECR padded => -ERR value is not an integer or out of range
        INCRBY n 1.5 => -ERR value is not an integer or out of range
        INCR top => -ERR increment or decrement would overflow (not logged)
        DECR bottom => -ERR increment or decrement would overflow
        DECRBY n -9223372036854775808 => -ERR decrement would overflow
        INCRBY top -9223372036854775808 => -1
        "#,
    );
}

#[test]
fn incrbyfloat_logs_its_sum_and_keeps_the_deadline() {
    converse(
        r#"
        SET f 1.5 PXAT 1900000000123 => OK
        +250 ms
        INCRBYFLOAT f 0.1 => "1.6"
        INCRBYFLOAT f 0 => "1.6" (not logged)
        GET f => "1.6"
        PEXPIRETIME f => 1900000000123
        "#,
    );
}

#[test]
fn incrbyfloat_adds_finite_numbers_only() {
    converse(
        r#"
        INCRBYFLOAT f 0.1 => "0.1"
        INCRBYFLOAT f 0.2 => "0.3"
        INCRBYFLOAT f 27e-1 => "3"
        INCR f => 4
        INCRBYFLOAT f inf => -ERR increment would produce NaN or Infinity (not logged)
        INCRBYFLOAT f nan => -ERR value is not a valid float
        SET f " 1" => OK
        INCRBYFLOAT f 1 => -ERR value is not a valid float (not logged)
        "#,
    );
}

#[test]
fn other_types_are_not_strings() {
    converse(
        r#"
        SADD s a => 1
        GET s => -WRONGTYPE...
        STRLEN s => -WRONGTYPE...
        GETRANGE s 0 1 => -WRONGTYPE...
        GETDEL s => -WRONGTYPE... (not logged)
        GETEX s EX 0 => -WRONGTYPE... (not logged)
        GETSET s v => -WRONGTYPE... (not logged)
        SET s v GET => -WRONGTYPE... (not logged)
        APPEND s v => -WRONGTYPE... (not logged)
        SETRANGE s 0 "" => -WRONGTYPE... (not logged)
        INCR s => -WRONGTYPE... (not logged)
        INCRBYFLOAT s text => -WRONGTYPE... (not logged)
        MGET s => [nil]
        SETNX s v => 0 (not logged)
        MSETNX s v => 0 (not logged)
        SET s v NX => nil (not logged)
        SET s v XX => OK
        "#,
    );
}

#[test]
fn resp3_gives_floats_as_strings_too() {
    let script = r#"
        INCRBYFLOAT f 1.5 => "1.5"
        MGET f missing => ["1.5", nil]
        "#;
    Conversation::new().use_resp3().run(script).finish();
}

#[test]
fn the_longest_common_subsequence_comes_as_text_length_or_runs() {
    converse(
        r#"
        MSET a logbook b bookkeeping => OK
        LCS a b => "book"
        LCS a missing LEN => 0
        LCS a b IDX WITHMATCHLEN => ["matches", [[[6, 6], [4, 4], 1], [[3, 5], [0, 2], 3]], "len", 4]
        LCS a b IDX MINMATCHLEN 2 => ["matches", [[[3, 5], [0, 2]]], "len", 4]
        SETRANGE long 20000 x => 20001
        LCS long long => -ERR Insufficient memory...
        "#,
    );
}
