//! These tests cover HyperLogLog values and their encoding.

use std::ops::Range;

use crate::tests::conversation::{Conversation, converse};

const INVALID: &str = "-WRONGTYPE Key is not a valid HyperLogLog string value.";
const CORRUPT: &str = "-INVALIDOBJ Corrupted HLL object detected";

/// Returns the bytes that a command adds to the log, including about 45 bytes of framing.
pub fn logged_bytes(conversation: &mut Conversation, command: &str) -> usize {
    assert_eq!(conversation.ask("SAVE"), "OK");
    conversation.ask(command);
    conversation.rig.info("wal_unsynced_bytes").parse().unwrap()
}

fn add(conversation: &mut Conversation, key: &str, elements: Range<u32>) {
    let head = ["PFADD", key].map(String::from).into_iter();
    let reply = conversation.ask_words(head.chain(elements.map(|element| element.to_string())));
    assert_eq!(reply, "1");
}

/// Sets `h` to a header with a stale count, followed by `body`.
fn forge(conversation: &mut Conversation, form: u8, body: &[u8]) {
    let value = [b"HYLL", &[form][..], &[0; 10], &[0x80], body].concat();
    assert_eq!(conversation.ask_words([b"SET", &b"h"[..], &value]), "OK");
}

#[test]
fn a_sketch_is_the_string_that_redis_makes() {
    converse(
        r#"
        PFCOUNT h => 0
        PFADD h => 1
        PFADD h => 0 (not logged)
        GET h => "HYLL\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x80\x7f\xff"
        PEXPIRE h 500 => 1
        PFADD h a b c a => 1
        PFADD h c => 0 (not logged)
        PFCOUNT h => 3 (not logged)
        GET h => "HYLL\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x80`\xf3\x80P\xb1\x84K\xfb\x80BZ"
        PFADD g c d => 1
        PFCOUNT h g missing => 4
        PFMERGE h g missing => OK
        PFMERGE h g => OK (not logged)
        PFCOUNT h => 4
        PTTL h => 500
        PFMERGE empty => OK
        STRLEN empty => 18
        +500 ms
        PFADD h a => 1
        PTTL h => -1
        "#,
    );
}

#[test]
fn a_cached_count_is_used_until_the_next_write() {
    converse(
        r#"
        SET h "HYLL\x01\x00\x00\x00\x07\x00\x00\x00\x00\x00\x00\x00\x7f\xff" => OK
        COPY h g => 1
        PFCOUNT h => 7
        PFADD h a => 1
        PFCOUNT h => 1
        PFMERGE g => OK
        PFCOUNT g => 0
        "#,
    );
}

#[test]
fn a_large_sketch_is_dense_and_logs_only_what_changes() {
    let mut conversation = Conversation::new();
    add(&mut conversation, "h", 0..1000);
    conversation.run("PEXPIRE h 500 => 1\nSTRLEN h => 1923\nPFCOUNT h => 1001");
    add(&mut conversation, "h", 1000..20_000);
    add(&mut conversation, "g", 19_900..20_100);
    conversation.run("STRLEN h => 12304\nPFCOUNT h => 19891\nPFCOUNT h g => 20002");
    conversation.run("COPY h copy => 1");
    let sizes = (0..20).map(|n| logged_bytes(&mut conversation, &format!("PFADD copy new-{n}")));
    assert!((1..100).contains(&sizes.max().unwrap()));
    assert!((1..1500).contains(&logged_bytes(&mut conversation, "PFMERGE copy g")));
    let script = "
        PFADD h 5 19999 => 0 (not logged)
        PFMERGE g h => OK
        STRLEN g => 12304
        PFMERGE h g => OK
        PFCOUNT h => 20002
        PTTL h => 500";
    conversation.run(script).finish();
}

#[test]
fn a_sparse_sketch_that_gets_shorter_keeps_its_deadline() {
    let mut conversation = Conversation::new();
    // The gap between the two runs of rank 1 is the register that `c` raises to 1.
    forge(&mut conversation, 1, b"\x60\xf2\x80\x00\x80\x5f\x09");
    let script = r#"
        PEXPIRE h 500 => 1
        PFADD h c => 1
        GETRANGE h 16 -1 => "`\xf2\x82_\t"
        PTTL h => 500"#;
    conversation.run(script).finish();
}

#[test]
fn other_values_are_refused() {
    let mut conversation = Conversation::new();
    let refuses = |conversation: &mut Conversation, error| {
        for command in "PFADD h a|PFCOUNT h|PFCOUNT g h|PFMERGE h g|PFMERGE g h".split('|') {
            conversation.run(&format!("{command} => {error} (not logged)"));
        }
    };
    refuses(
        conversation.run("RPUSH h a => 1"),
        "-WRONGTYPE Operation...",
    );
    refuses(conversation.run(r#"SET h "HYLL\x01" => OK"#), INVALID);
    refuses(conversation.run("SET h 0123456789abcdefgh => OK"), INVALID);
    for (form, body, error) in [
        (2, &b"\x7f\xff"[..], INVALID),
        (0, &[0; 12287], INVALID),
        (0, &[0; 12289], INVALID),
        (1, b"", CORRUPT),
        (1, b"\x7f", CORRUPT),
        (1, b"\x7f\xfe", CORRUPT),
        (1, b"\x7f\xfe\x83", CORRUPT),
        (1, &[0x7f; 600_000], CORRUPT),
    ] {
        forge(&mut conversation, form, body);
        refuses(&mut conversation, error);
    }
    conversation.finish();
}

#[test]
fn ranks_that_no_element_has_are_harmless() {
    let mut conversation = Conversation::new();
    forge(&mut conversation, 0, &[0xff; 12288]);
    let script = "
        PFADD h a => 0
        PFMERGE g h => OK
        PFCOUNT g => 9223372036854775807
        PFCOUNT g h => 9223372036854775807";
    conversation.run(script).finish();
}
