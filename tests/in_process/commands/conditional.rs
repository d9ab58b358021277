//! These tests cover conditional writes, bounded counters and versioned strings.

use crate::tests::conversation::{Conversation, converse};

#[test]
fn set_and_delex_can_depend_on_the_value() {
    converse(
        r#"
        SET k a IFEQ a => nil (not logged)
        SET k 5 IFGT PX 100 => OK
        SET k 5 IFGT => nil (not logged)
        SET k 6 IFLT => nil (not logged)
        SET k -1 KEEPTTL IFLT => OK
        PTTL k => 100
        SET k x IFGT => -ERR value is not an integer... (not logged)
        SET k b IFEQ 5 => nil (not logged)
        SET k b IFEQ -1 => OK
        PTTL k => -1
        SET k 1 IFGT => -ERR value is not an integer... (not logged)
        SET k c IFEQ b NX => -ERR syntax error
        SET k c GET IFEQ b => -ERR syntax error
        SET k c IFEQ b IFEQ b => -ERR syntax error
        DELEX k IFEQ a => 0 (not logged)
        DELEX k IFGT b => -ERR syntax error
        DELEX k IFEQ b => 1
        RPUSH l a => 1
        SET l 1 IFGT => -WRONGTYPE... (not logged)
        DELEX l IFEQ a => -WRONGTYPE... (not logged)
        "#,
    );
}

#[test]
fn counters_keep_within_their_bounds() {
    converse(
        r#"
        INCRBY a 11 MAX 10 => nil (not logged)
        TAKE a 1 => nil (not logged)
        INCRBY a 10 MAX 10 => 10
        PEXPIRE a 100 => 1
        INCRBY a -1 MAX 5 => nil (not logged)
        INCRBY a 9223372036854775807 MAX 5 => -ERR increment or decrement would overflow
        INCRBY a 1 MIN 5 => -ERR syntax error
        MULTI => OK
        INCRBY a 1 2 => -ERR wrong number of arguments...
        EXEC => -EXECABORT...
        TAKE a 11 => nil (not logged)
        TAKE a 0 => -ERR ...
        TAKE a 3 => 7
        TRANSFER a b 8 => nil (not logged)
        TRANSFER a b 5 MAX 4 => nil (not logged)
        TRANSFER a a 1 => -ERR ...
        SET full 9223372036854775807 => OK
        TRANSFER a full 1 => nil (not logged)
        TRANSFER a b 7 MAX 7 => [0, 7]
        GET a => "0"
        PTTL a => 100
        PTTL b => -1
        SET text x => OK
        RPUSH l a => 1
        TRANSFER text l 1 => -WRONGTYPE... (not logged)
        TRANSFER b text 1 => -ERR value is not an integer... (not logged)
        "#,
    );
}

#[test]
fn a_version_counts_the_writes_of_setv() {
    converse(
        r#"
        CHANGES START => 0
        SETV k a 0 => -ERR version mismatch (not logged)
        SETV k a => 1
        SETV k b => -ERR version mismatch (not logged)
        SETV k b 2 => -ERR version mismatch (not logged)
        PEXPIRE k 100 => 1
        RENAME k m => OK
        PTTL m => 100
        SETV m bb 1 => 2
        CHANGES 2 => [[3, "SETV m 2"]]
        PTTL m => -1
        MGET m => ["bb"]
        STRLEN m => 2
        TYPE m => string
        SET m c => OK
        SETV m d 2 => -WRONGTYPE... (not logged)
        SETV m d => 1
        "#,
    );
}

#[test]
fn no_edit_in_place_touches_a_versioned_string() {
    let mut conversation = Conversation::new();
    conversation.run("SETV k 1 => 1 \n SET n 5 => OK");
    for command in [
        "INCR k",
        "INCRBY k 0",
        "INCRBYFLOAT k 1",
        "TAKE k 1",
        "TRANSFER n k 1",
        "APPEND k ''",
        "SETRANGE k 0 1",
        "SETBIT k 0 1",
        "SETBIT k 0 0",
        "BITFIELD k SET u8 0 7",
        "BITFIELD k INCRBY u8 0 0",
        "PFADD k a",
    ] {
        conversation.run(&format!("{command} => -WRONGTYPE... (not logged)"));
    }
    conversation
        .run("GETBIT k 7 => 1 \n BITFIELD k GET u8 0 => [49] \n SETV k 2 1 => 2")
        .finish();
}
