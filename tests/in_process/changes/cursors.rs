//! These tests cover where a change feed starts, and which requests for one are refused.

use super::*;
use crate::resp::OwnedRequest;
use crate::shard::Outcome;

#[test]
fn a_feed_starts_exactly_after_any_record_of_a_large_segment() {
    let mut rig = Rig::new(Config {
        wal_segment_bytes: 2 << 20,
        ..config(Durability::Always)
    });
    let mut session = rig.connect();
    for number in 1..=400 {
        // Most frames hold several records, and some records take several frames.
        let len = if number % 97 == 0 { 600_000 } else { 5000 };
        let request: OwnedRequest = ["SET", "k", &"x".repeat(len)].into_iter().collect();
        while rig.execute(&mut session, request.borrow()) != Outcome::Done {
            rig.settle();
        }
        if number % 3 == 0 || number == 400 {
            rig.settle();
        }
    }
    for after in 0..400 {
        let mut subscriber = Subscriber::new(&mut rig, &format!("FROM 0:{after}"));
        let calls = rig.disk.state().calls;
        let first = (0..10).find_map(|_| {
            subscriber
                .step(&rig)
                .into_iter()
                .find(|message| message.starts_with('['))
        });
        assert_eq!(
            first.unwrap(),
            format!("[change, G:0:{}, 0, put, k, nil]", after + 1)
        );
        assert!(rig.disk.state().calls - calls < 100);
    }
}

#[test]
fn a_position_before_the_retained_log_gets_resync() {
    let mut rig = rig_keeping(0, 0);
    let mut slow = Subscriber::new(&mut rig, "");
    write(&mut rig, 0..300);
    let resync = "[resync, the log after this position is no longer kept]";
    assert_eq!(slow.drain(&rig), ["G:0:0", resync]);
    assert!(slow.feed.has_ended());
    assert_eq!(feed(&mut rig, "FROM G:0:7"), ["G:0:7", resync]);
    assert_eq!(
        values(&feed(&mut rig, "FROM G:0:250 VALUES")),
        Vec::from_iter(250..300)
    );
}

#[test]
fn each_wrong_request_gets_its_error_and_changes_nothing() {
    converse(
        r#"
        SET a 1 => OK
        CHANGES SUBSCRIBE FROM 7 => -ERR invalid change cursor
        CHANGES SUBSCRIBE FROM 1:2:x => -ERR invalid change cursor
        CHANGES SUBSCRIBE FROM "\xff" => -ERR invalid change cursor
        CHANGES SUBSCRIBE FROM 0:99999999999999999999 => -ERR invalid change cursor
        CHANGES SUBSCRIBE TYPES put,moved => -ERR unknown change type 'moved'
        CHANGES SUBSCRIBE TYPES put, => -ERR unknown change type ''
        CHANGES SUBSCRIBE FROM 1:0 => -ERR change cursor belongs to another shard
        CHANGES SUBSCRIBE FROM 0:2 => -ERR change cursor is ahead of this server
        CHANGES SUBSCRIBE FROM 1800000000001:0:0 => -ERR change cursor generation is newer than this server
        CHANGES SUBSCRIBE FROM 17:0:1 => -ERR change cursor generation is unknown to this server
        CHANGES SUBSCRIBE FROM 0:0:1 => -ERR change cursor generation is unknown to this server
        CHANGES SUBSCRIBE COMMITTED => -ERR CHANGES SUBSCRIBE COMMITTED needs replication on this server
        CHANGES SUBSCRIBE CONSUMER nobody => -ERR no such change consumer 'nobody'
        CHANGES SUBSCRIBE FROM => -ERR syntax error
        CHANGES SUBSCRIBE MATCH => -ERR syntax error
        CHANGES SUBSCRIBE VALUES EFFECTS => -ERR syntax error
        CHANGES SUBSCRIBE NOW FROM SNAPSHOT => -ERR syntax error
        CHANGES SUBSCRIBE SOON => -ERR syntax error
        MULTI => OK
        CHANGES SUBSCRIBE => -ERR Command not allowed inside a transaction
        DISCARD => OK
        CHANGES UNSUBSCRIBE => OK
        GET a => "1"
        "#,
    );
    let mut rig = Rig::new(config(Durability::Memory));
    for command in ["SUBSCRIBE", "CONSUMER CREATE c", "ACK c 0:0"] {
        let name = command.split(' ').next().unwrap();
        let reply = rig.ask(&format!("CHANGES {command}"));
        assert!(reply.starts_with(&format!("-ERR CHANGES {name} needs a write-ahead log")));
    }
}
