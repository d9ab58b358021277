//! These tests cover keyspace notifications and `CLIENT REPLY`.

use crate::config::Durability;
use crate::shard::Session;
use crate::tests::commands::blocking::Waiting;
use crate::tests::conversation::{render_next, words};
use crate::tests::rig::{Rig, config};

fn subscribed(classes: &str, subscription: &str) -> (Rig, Session) {
    let mut rig = Rig::new(config(Durability::Always));
    assert_eq!(
        rig.ask(&format!("CONFIG SET notify-keyspace-events {classes}")),
        "OK"
    );
    let mut subscriber = rig.connect();
    rig.call(&mut subscriber, words(subscription).borrow());
    (rig, subscriber)
}

/// Returns the channel and payload of each message that has arrived.
fn received(rig: &mut Rig, subscriber: &mut Session) -> Vec<String> {
    rig.shard.fetch_messages(subscriber);
    let mut bytes = subscriber.reply.bytes();
    let mut messages = Vec::new();
    while !bytes.is_empty() {
        let message = render_next(&mut bytes);
        let words: Vec<_> = message.split('"').rev().collect();
        messages.push(format!("{} {}", words[3], words[1]));
    }
    subscriber.reply.clear();
    messages
}

#[test]
fn expiries_and_evictions_are_announced_ahead_of_the_write_that_causes_them() {
    let (mut rig, mut subscriber) = subscribed("Exe$", "PSUBSCRIBE *");
    rig.ask("SET a 1 PX 5");
    rig.ask("SET b 1 PX 5");
    rig.clock.advance_ms(5);
    rig.ask("INCR a");
    rig.shard.sweep_expired();
    rig.ask("CONFIG SET maxmemory 1 maxmemory-policy allkeys-lru");
    rig.ask("SET c 1");
    let events = [
        "set a",
        "set b",
        "expired a",
        "incrby a",
        "expired b",
        "evicted a",
        "set c",
    ];
    assert_eq!(
        received(&mut rig, &mut subscriber),
        events.map(|event| format!("__keyevent@0__:{event}"))
    );
}

#[test]
fn the_last_field_to_expire_takes_its_hash_along_and_a_reader_that_waits_has_missed() {
    let (mut rig, mut subscriber) = subscribed("EAm", "PSUBSCRIBE *");
    for command in [
        "HSET h f 1 g 2",
        "HPEXPIRE h 1 FIELDS 1 f",
        "HPEXPIRE h 2 FIELDS 1 g",
    ] {
        rig.ask(command);
    }
    received(&mut rig, &mut subscriber);
    for _ in 0..2 {
        rig.clock.advance_ms(1);
        rig.shard.sweep_expired();
    }
    Waiting::on(&mut rig, "XREAD BLOCK 0 STREAMS s $");
    let events = ["hexpired h", "hexpired h", "del h", "keymiss s"];
    assert_eq!(
        received(&mut rig, &mut subscriber),
        events.map(|event| format!("__keyevent@0__:{event}"))
    );
}

#[test]
fn what_is_undone_or_refused_is_not_announced() {
    let (mut rig, mut subscriber) = subscribed("KA", "SSUBSCRIBE __keyspace@0__:a");
    rig.ask(r#"EVAL "redis.call('SET',KEYS[1],1) redis.call('SPUBLISH',ARGV[1],1) error()" 1 a __keyspace@0__:a"#);
    rig.refuse_writes(true);
    rig.ask("SET a 1");
    rig.refuse_writes(false);
    rig.ask(r#"EVAL "redis.call('RPUSH',KEYS[1],1) redis.call('LPOP',KEYS[1])" 1 a"#);
    rig.ask("JSON.SET a $ 1");
    let events = ["rpush", "lpop", "del", "json.set"];
    assert_eq!(
        received(&mut rig, &mut subscriber),
        events.map(|event| format!("__keyspace@0__:a {event}"))
    );
}

#[test]
fn client_reply_mutes_replies_but_not_their_writes() {
    let mut rig = Rig::new(config(Durability::Always));
    let mut session = rig.connect();
    let commands = "CLIENT REPLY OFF|INCR n|NOPE|CLIENT REPLY SKIP|BLPOP l 0.002|CLIENT REPLY ON|CLIENT REPLY SKIP|BLPOP l 0.002|INCR n|CLIENT REPLY OFF|RESET|INCR n";
    let replies = commands
        .split('|')
        .flat_map(|command| rig.call(&mut session, words(command).borrow()));
    assert_eq!(Vec::from_iter(replies), b"+OK\r\n:2\r\n+RESET\r\n:3\r\n");
}
