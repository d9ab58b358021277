//! These tests cover `DUMP` and `RESTORE`.

use crate::record::{Cause, Change, Op, OpBuffer, SetEdit, ShardEdit, StringEdit, ZsetEdit};
use crate::tests::conversation::{Conversation, words};

const VALUES: &[&str] = &[
    "SET k text",
    "RPUSH k a b a",
    "HSET k f 1 g 2 ; HPEXPIRE k 5000 FIELDS 1 f",
    "SADD k a b",
    "ZADD k 1.5 a -inf b",
    "XADD k 1-1 f v ; XADD k 2-1 f v ; XGROUP CREATE k g 0 ; XREADGROUP GROUP g c STREAMS k > ; XDEL k 1-1",
    r#"JSON.SET k $ '{"a":[1,2.5,null],"b":"c"}'"#,
    "BF.RESERVE k 0.1 2 ; BF.MADD k a b c d",
    "SETV k a ; SETV k b 1",
    "LEASE k 10 ; PERSIST k",
    "LIMIT k 5 100 TOKENS ; PERSIST k",
    "SEMAPHORE k 2 10 ; SEMAPHORE k 2 20 ; PERSIST k",
    "XADD k DELAY 5 1 f v ; XGROUP CREATE k g 0 ; XREADGROUP GROUP g c STREAMS k >",
];

fn dump(conversation: &mut Conversation) -> Vec<u8> {
    let mut session = conversation.rig.connect();
    let reply = conversation
        .rig
        .call(&mut session, words("DUMP k").borrow());
    let start = reply.iter().position(|byte| *byte == b'\n').unwrap() + 1;
    reply[start..reply.len() - 2].into()
}

fn restore(conversation: &mut Conversation, payload: &[u8], ttl_and_options: &str) -> String {
    let mut rest = ttl_and_options.split(' ').map(str::as_bytes);
    let front = [b"RESTORE", &b"k"[..], rest.next().unwrap(), payload];
    conversation.ask_words(front.into_iter().chain(rest))
}

fn with_checksum(body: &[u8]) -> Vec<u8> {
    [body, &crc32fast::hash(body).to_le_bytes()].concat()
}

fn with(writes: &str) -> Conversation {
    let mut conversation = Conversation::new();
    for write in writes.split(" ; ") {
        assert!(!conversation.ask(write).starts_with('-'), "{write}");
    }
    conversation
}

#[test]
fn every_type_comes_back_whole() {
    for writes in VALUES {
        let mut source = with(writes);
        let mut target = with("RPUSH k other");
        let payload = dump(&mut source);
        assert!(restore(&mut target, &payload, "0").starts_with("-BUSYKEY"));
        assert_eq!(restore(&mut target, &payload, "0 REPLACE"), "OK");
        assert_eq!(target.rig.digest(), source.rig.digest(), "{writes}");
        target.finish();
    }
}

#[test]
fn a_payload_of_version_1_is_read_and_its_options_take_effect() {
    let payload = with_checksum(b"RUVIODMP\x01\x08\0\0\0\x02\0\x01v\0");
    let mut conversation = with("SET k v EX 5");
    assert_eq!(dump(&mut conversation), payload);
    for (options, check) in [
        (
            "1500 REPLACE IDLETIME 70",
            "OBJECT IDLETIME k => 70 \n PTTL k => 1500",
        ),
        (
            "1800000000007 REPLACE ABSTTL",
            "PTTL k => 7 \n CONFIG SET maxmemory-policy allkeys-lfu => OK",
        ),
        ("0 REPLACE FREQ 99", "OBJECT FREQ k => 99 \n PTTL k => -1"),
        ("1 REPLACE ABSTTL", "DUMP k => nil"),
    ] {
        assert_eq!(restore(&mut conversation, &payload, options), "OK");
        conversation.run(check);
    }
    conversation.finish();
}

#[test]
fn a_grant_skips_the_token_of_a_restored_holder() {
    let payload = dump(&mut with("SEMAPHORE k 1 1"));
    let mut target = Conversation::new();
    assert_eq!(restore(&mut target, &payload, "0"), "OK");
    target
        .run("+1 ms \n SEMAPHORE k 1 10 => 1800000000000002")
        .finish();
}

#[test]
fn a_forged_payload_is_refused() {
    let mut conversation = Conversation::new();
    let offset = 500 << 20;
    let bytes = &b"x"[..];
    for (key, change) in [
        ("", Change::from(ShardEdit::Flush)),
        ("other", SetEdit::Add(vec![bytes]).into()),
        ("", SetEdit::Add(vec![]).into()),
        ("", StringEdit::Write { offset, bytes }.into()),
        ("", ZsetEdit::Add(vec![(f64::NAN, bytes)]).into()),
    ] {
        let mut ops = OpBuffer::default();
        ops.push(&Op {
            cause: Cause::Command,
            db: 0,
            key: key.as_bytes(),
            change,
        });
        let payload = with_checksum(&[b"RUVIODMP\x01", ops.bytes()].concat());
        assert_eq!(
            restore(&mut conversation, &payload, "0"),
            "-ERR Bad data format"
        );
    }
    // This payload has an array and then an insert. Many such inserts would take quadratic time.
    let edited =
        with_checksum(b"RUVIODMP\x01\x09\0\0\0\x09\0\0\x02[]\x0b\0\0\0\x09\x02\0\0\x03[0]");
    assert_eq!(
        restore(&mut conversation, &edited, "0"),
        "-ERR Bad data format"
    );
    assert_eq!(conversation.rig.shard.log().last_sequence(), 0);
    assert_eq!(
        restore(&mut conversation, &with_checksum(&edited[..19]), "0"),
        "OK"
    );
}

#[test]
fn a_changed_byte_fails_the_checksum_and_with_a_new_checksum_does_no_harm() {
    for writes in VALUES {
        let mut conversation = with(writes);
        let payload = dump(&mut conversation);
        for (at, step) in (0..payload.len() - 4).flat_map(|at| [(at, 1), (at, 0xfb)]) {
            let mut changed = payload.clone();
            changed[at] = changed[at].wrapping_add(step);
            let reply = restore(&mut conversation, &changed, "0 REPLACE");
            assert_eq!(reply, "-ERR DUMP payload version or checksum are wrong");
            restore(
                &mut conversation,
                &with_checksum(&changed[..changed.len() - 4]),
                "0 REPLACE",
            );
        }
        conversation.finish();
    }
}
