//! These tests cover `CLIENT LIST`, `CLIENT PAUSE` and the limits on one connection.

use crate::config::Durability;
use crate::shard::Outcome::{Done, Stalled};
use crate::tests::conversation::{Conversation, converse, words};
use crate::tests::rig::{Rig, config};

#[test]
fn the_list_shows_what_each_connection_is_doing() {
    converse(
        r#"
        2> CLIENT SETNAME other => OK
        2> WATCH a b => OK
        2> MULTI => OK
        2> PING => QUEUED
        +3000 ms
        CLIENT LIST ID 2 9 => "id=2 addr=127.0.0.1:50000 laddr=127.0.0.1:6379 name=other age=3 idle=3 flags=x db=0 sub=0 psub=0 ssub=0 multi=1 watch=2 ...
        CLIENT LIST TYPE pubsub => ""
        CLIENT KILL MAXAGE 4 => 0
        CLIENT KILL ID 1 => 0
        CLIENT KILL TYPE normal USER default => 1
        CLIENT LIST ID 2 => ""
        "#,
    );
}

#[test]
fn a_pause_holds_writes_or_all_until_its_time_is_up() {
    let mut rig = Rig::new(config(Durability::Memory));
    let outcomes = |rig: &mut Rig| {
        [
            "SET a 1",
            "PUBLISH c m",
            "EVAL return 0",
            "GET a",
            "RUVIO REPORT",
        ]
        .map(|command| {
            let mut session = rig.connect();
            rig.execute(&mut session, words(command).borrow())
        })
    };
    rig.ask("SET brief 1 PX 1");
    rig.ask("CLIENT PAUSE 100 WRITE");
    rig.clock.advance_ms(99);
    rig.shard.sweep_expired();
    assert_eq!(rig.ask("DBSIZE"), "1");
    assert_eq!(outcomes(&mut rig), [Stalled, Stalled, Stalled, Done, Done]);
    rig.ask("CLIENT PAUSE 0");
    assert_eq!(
        outcomes(&mut rig),
        [Stalled, Stalled, Stalled, Stalled, Done]
    );
    rig.clock.advance_ms(1);
    assert_eq!(outcomes(&mut rig), [Done; 5]);
    rig.ask("CLIENT PAUSE 100");
    rig.ask("CLIENT UNPAUSE");
    assert_eq!(outcomes(&mut rig), [Done; 5]);
}

#[test]
fn a_write_whose_reply_is_past_the_limit_changes_nothing() {
    let mut conversation = Conversation::new();
    conversation.run(
        r#"
        CONFIG SET max-reply-bytes 1mb max-request-bytes 1mb => OK
        SETRANGE a 1048576 x => 1048577
        GETDEL a => -ERR the reply would be larger than 1 MiB (max-reply-bytes) (not logged)
        EVAL "redis.call('GET', KEYS[1])" 1 a => -ERR the reply would be larger than 1 MiB...
        MULTI => OK
        "#,
    );
    let set = ["SET", "b", &"x".repeat(600_000)];
    assert_eq!(conversation.ask_words(set), "QUEUED");
    assert_eq!(
        conversation.ask_words(set),
        "-ERR the transaction is larger than 1 MiB (max-request-bytes)"
    );
    conversation.run("EXEC => -EXECABORT...").finish();
}

#[test]
fn watches_and_subscriptions_are_bounded_and_waiting_messages_spoil_no_reply() {
    let mut conversation = Conversation::new();
    let name = "x".repeat(600_000);
    conversation
        .use_resp3()
        .run("CONFIG SET max-reply-bytes 1mb max-request-bytes 1mb => OK");
    for command in ["WATCH", "SUBSCRIBE"] {
        assert!(
            conversation
                .ask_words([command, &name])
                .ends_with("more than max-request-bytes")
        );
    }
    let mut subscriber = conversation.rig.connect();
    for command in ["HELLO 3", "SUBSCRIBE c"] {
        conversation
            .rig
            .call(&mut subscriber, words(command).borrow());
    }
    for _ in 0..3 {
        conversation.ask_words(["PUBLISH", "c", &name]);
    }
    assert!(
        conversation
            .rig
            .call(&mut subscriber, words("ECHO a").borrow())
            .ends_with(b"$1\r\na\r\n")
    );
}
