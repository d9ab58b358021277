//! These tests cover Bloom filters.

use std::ops::Range;

use super::hyperloglog::logged_bytes;
use crate::resp::Protocol;
use crate::tests::conversation::{Conversation, converse, words};

#[test]
fn a_filter_remembers_its_items_and_keeps_its_deadline() {
    converse(
        r#"
        BF.EXISTS f a => 0
        BF.MEXISTS f a b => [0, 0]
        BF.CARD f => 0
        BF.INFO f => -ERR not found
        BF.INSERT f NOCREATE ITEMS a => -ERR not found (not logged)
        BF.ADD f a => 1
        TYPE f => bloomfilter
        PEXPIRE f 1000 => 1
        BF.ADD f a => 0 (not logged)
        BF.MADD f b a "" b => [1, 0, 1, 0]
        BF.MADD f b a => [0, 0] (not logged)
        bf.insert f capacity 5 nonscaling nocreate items ITEMS a => [1, 0]
        BF.MEXISTS f a z ITEMS => [1, 0, 1]
        BF.CARD f => 4
        BF.INFO f => ["Capacity", 100, "Size", 144, "Number of filters", 1, "Number of items inserted", 4, "Expansion rate", 2]
        BF.INFO f items => [4]
        COPY f g => 1
        BF.ADD g z => 1
        BF.EXISTS f z => 0
        PTTL g => 1000
        +1000 ms
        BF.ADD f a => 1
        PTTL f => -1
        "#,
    );
}

#[test]
fn one_batch_can_fill_several_layers() {
    converse(
        r#"
        BF.INSERT f ERROR 1e-9 CAPACITY 1 EXPANSION 3 ITEMS a a b c a d b => [1, 0, 1, 1, 0, 1, 0]
        BF.INFO f FILTERS => [2]
        BF.ADD f a => 0 (not logged)
        BF.MADD f e f e => [1, 1, 0]
        BF.INFO f CAPACITY => [13]
        RENAME f g => OK
        BF.MEXISTS g a b c d e f g => [1, 1, 1, 1, 1, 1, 0]
        BF.CARD g => 6
        "#,
    );
}

#[test]
fn a_filter_that_cannot_grow_refuses_only_new_items() {
    converse(
        r#"
        BF.RESERVE f 1e-300 2 NONSCALING => OK
        BF.MADD f a b c a c => [1, 1, -ERR non scaling filter is full, 0, -ERR non scaling filter is full]
        BF.ADD f c => -ERR non scaling filter is full (not logged)
        BF.MADD f c => [-ERR non scaling filter is full] (not logged)
        BF.INFO f EXPANSION => [nil]
        BF.RESERVE g 0.001 2 EXPANSION 9223372036854775807 => OK
        BF.MADD g a b c b => [1, 1, -ERR a layer of the filter would be larger than 64 MiB, 0]
        BF.ADD g c => -ERR a layer of the filter would be larger than 64 MiB (not logged)
        BF.CARD g => 2
        "#,
    );
    let mut conversation = Conversation::new();
    conversation.run("BF.RESERVE f 1e-9 1 EXPANSION 1 => OK");
    let reply = batch(&mut conversation, "BF.MADD", 0..1025);
    assert!(reply.ends_with("1, -ERR the filter would have more than 1024 layers or 512 MiB]"));
    conversation.run("BF.CARD f => 1024").finish();
}

#[test]
fn bad_arguments_change_nothing() {
    let mut conversation = Conversation::new();
    for (commands, error) in [
        (
            "RESERVE f 0 9|RESERVE f 1 9|RESERVE f nan 9|INSERT f ERROR -1 ITEMS a",
            "error rate",
        ),
        (
            "RESERVE f .1 0|RESERVE f .1 x|INSERT f CAPACITY -1 ITEMS a",
            "capacity",
        ),
        (
            "RESERVE f .1 9 EXPANSION 0|INSERT f EXPANSION 1.5 ITEMS a",
            "expansion",
        ),
        (
            "RESERVE f .1 9 NONSCALING EXPANSION 2|INSERT f EXPANSION 2 NONSCALING ITEMS a",
            "a non-scaling",
        ),
        (
            "RESERVE f .01 50000000|INSERT f CAPACITY 9223372036854775807 ITEMS a",
            "a layer",
        ),
        (
            "RESERVE f .1 9 EXPANSION|RESERVE f .1 9 NOCREATE|INSERT f CAPACITY 9",
            "syntax",
        ),
        (
            "RESERVE f .1 9 NONSCALING NONSCALING|INSERT f ERROR .1 ERROR .1 ITEMS a",
            "syntax",
        ),
        ("INFO f COLOUR|INFO f SIZE ITEMS", "syntax"),
        ("INSERT f NOCREATE ITEMS", "wrong number"),
    ] {
        for command in commands.split('|') {
            conversation.run(&format!("BF.{command} => -ERR {error}... (not logged)"));
        }
    }
    conversation.run("SET s x => OK\nBF.RESERVE s .1 9 => -ERR item exists (not logged)");
    for command in
        "ADD s a|MADD s a|INSERT s ITEMS a|EXISTS s a|MEXISTS s a|CARD s|INFO s".split('|')
    {
        conversation.run(&format!("BF.{command} => -WRONGTYPE... (not logged)"));
    }
    conversation.finish();
}

#[test]
fn resp3_has_booleans_and_maps() {
    let mut conversation = Conversation::new();
    let mut session = conversation.rig.connect();
    session.reply.protocol = Protocol::Resp3;
    for (command, reply) in [
        ("BF.INSERT f NONSCALING ITEMS a a", "*2\r\n#t\r\n#f\r\n"),
        ("BF.ADD f b", "#t\r\n"),
        ("BF.EXISTS f c", "#f\r\n"),
    ] {
        let got = conversation.rig.call(&mut session, words(command).borrow());
        assert_eq!(got, reply.as_bytes());
    }
    let script = r#"
        BF.INFO f => {"Capacity": 100, "Size": 128, "Number of filters": 1, "Number of items inserted": 2, "Expansion rate": nil}
        BF.INFO f CAPACITY => {"Capacity": 100}"#;
    conversation.use_resp3().run(script).finish();
}

fn batch(conversation: &mut Conversation, command: &str, items: Range<u32>) -> String {
    let head = [command, "f"].map(String::from).into_iter();
    conversation.ask_words(head.chain(items.map(|item| item.to_string())))
}

#[test]
fn false_positives_stay_near_the_rate_asked_for() {
    const TRIALS: u32 = 40_000;
    for (rate, options, items, layers) in [
        (0.01, "10000 NONSCALING", 10_000, 1),
        (0.002, "5000 NONSCALING", 5000, 1),
        (0.3, "3000 NONSCALING", 3000, 1),
        (0.01, "500", 15_000, 5),
        (0.01, "500 EXPANSION 1", 6000, 12),
        (1e-7, "10 NONSCALING", 10, 1),
    ] {
        let mut conversation = Conversation::new();
        conversation.run(&format!("BF.RESERVE f {rate} {options} => OK"));
        batch(&mut conversation, "BF.MADD", 0..items);
        assert!(!batch(&mut conversation, "BF.MEXISTS", 0..items).contains('0'));
        let replies_for_absent_items =
            batch(&mut conversation, "BF.MEXISTS", items..items + TRIALS);
        let found = replies_for_absent_items.matches('1').count();
        let expected = rate * f64::from(TRIALS);
        let allowed = (0.6 * expected).floor()..=expected + 3.0 * expected.sqrt();
        assert!(
            allowed.contains(&(found as f64)),
            "{rate} {options}: {found}"
        );
        conversation
            .run(&format!("BF.INFO f FILTERS => [{layers}]"))
            .finish();
    }
}

#[test]
fn an_add_logs_the_hash_and_not_the_item() {
    let mut conversation = Conversation::new();
    conversation.run("BF.RESERVE f 0.01 1000000 => OK");
    let item = "x".repeat(10_000);
    let bytes = logged_bytes(&mut conversation, &format!("BF.ADD f {item}"));
    assert!((16..80).contains(&bytes), "{bytes}");
    conversation.finish();
}
