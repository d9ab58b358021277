//! These tests cover the bitmap commands and `BITFIELD`.

use crate::tests::conversation::converse;

#[test]
fn bits_are_set_counted_and_found() {
    converse(
        r#"
        SETBIT b 9 1 => 0
        SETBIT b 9 1 => 1 (not logged)
        SETBIT b 23 0 => 0
        GET b => "\x00@\x00"
        GETBIT b 9 => 1
        GETBIT b 999 => 0
        SET ones "\xff\xff" PXAT 4102444800000 => OK
        SETBIT ones 15 0 => 1
        PEXPIRETIME ones => 4102444800000
        BITCOUNT ones => 15
        BITCOUNT ones 5 -3 BIT => 9
        BITPOS ones 0 => 15
        BITPOS b 1 2 => -1
        SETBIT ones 15 1 => 0
        BITPOS ones 0 => 16
        BITPOS ones 0 0 -1 => -1
        SETBIT b 134217728 1 => -ERR string exceeds maximum allowed size...
        SETBIT b -1 1 => -ERR bit offset is not an integer or out of range
        "#,
    );
}

#[test]
fn operations_pad_with_zeros_and_replace_the_destination() {
    converse(
        r#"
        MSET a "\x0f\xff" b "\x3c" => OK
        RPUSH out x => 1
        BITOP AND out a b => 2
        GET out => "\x0c\x00"
        BITOP XOR a a b => 2
        GET a => "3\xff"
        BITOP NOT out b => 1
        GET out => "\xc3"
        BITOP OR out missing => 0
        EXISTS out => 0
        "#,
    );
}

#[test]
fn fields_see_earlier_steps_and_overflow_as_told() {
    converse(
        r#"
        BITFIELD f SET u8 #1 250 INCRBY u8 8 10 GET u4 12 => [0, 4, 4]
        BITFIELD f OVERFLOW SAT INCRBY i8 8 200 OVERFLOW FAIL INCRBY i8 8 1 => [127, nil]
        BITFIELD f OVERFLOW FAIL INCRBY u2 30 9 => [nil]
        GET f => "\x00\x7f\x00\x00"
        BITFIELD f SET u8 8 127 => [127] (not logged)
        BITFIELD f SET i64 3 -9223372036854775808 INCRBY i64 3 -1 => [285978576338026496, 9223372036854775807]
        BITFIELD f SET u8 0 1 SET u8 134217728 1 => -ERR string exceeds maximum allowed size...
        BITFIELD_RO f GET u8 0 => [15]
        BITFIELD_RO f SET u8 0 1 => -ERR BITFIELD_RO only supports the GET subcommand
        "#,
    );
}
