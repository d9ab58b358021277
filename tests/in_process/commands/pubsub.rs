//! These tests cover publish and subscribe on one shard.

use crate::config::Durability;
use crate::shard::{ReplyState, Session};
use crate::tests::conversation::{converse, render, render_next, words};
use crate::tests::rig::{Rig, config};

fn received(rig: &mut Rig, session: &mut Session) -> Vec<String> {
    rig.shard.fetch_messages(session);
    let mut bytes = session.reply.bytes();
    let mut messages = Vec::new();
    while !bytes.is_empty() {
        messages.push(render_next(&mut bytes).replace('"', ""));
    }
    session.reply.clear();
    messages
}

fn subscriber(rig: &mut Rig, commands: &[&str]) -> Session {
    let mut session = rig.connect();
    for command in commands {
        rig.call(&mut session, words(command).borrow());
    }
    session
}

#[test]
fn a_resp2_subscriber_is_limited_to_a_few_commands_until_it_unsubscribes() {
    converse(
        r#"
        SUBSCRIBE news => ["subscribe", "news", 1]
        PSUBSCRIBE n* => ["psubscribe", "n*", 2]
        SSUBSCRIBE news => ["ssubscribe", "news", 1]
        GET a => -ERR Can't execute 'get': only (P|S)SUBSCRIBE...
        PING => ["pong", ""]
        2> PUBSUB CHANNELS n?ws => ["news"]
        2> PUBSUB NUMSUB news other => ["news", 1, "other", 0]
        2> PUBSUB NUMPAT => 1
        UNSUBSCRIBE => ["unsubscribe", "news", 1]
        UNSUBSCRIBE => ["unsubscribe", nil, 1]
        RESET => RESET
        PING => PONG
        PUBLISH news x => 0 (not logged)
        PUBSUB SHARDCHANNELS => []
        "#,
    );
}

#[test]
fn each_subscription_gets_its_copy_in_its_protocol() {
    let mut rig = Rig::new(config(Durability::Memory));
    let mut old = subscriber(&mut rig, &["SUBSCRIBE news", "PSUBSCRIBE n* x*"]);
    let mut new = subscriber(
        &mut rig,
        &[
            "SSUBSCRIBE news",
            "UNSUBSCRIBE",
            "RESET",
            "HELLO 3",
            "SSUBSCRIBE news",
        ],
    );
    assert_eq!(
        [rig.ask("PUBLISH news a"), rig.ask("SPUBLISH news b")],
        ["2", "1"]
    );
    assert_eq!(
        received(&mut rig, &mut old),
        ["[message, news, a]", "[pmessage, n*, news, a]"]
    );
    assert_eq!(received(&mut rig, &mut new), [">[smessage, news, b]"]);
    assert_eq!(render(&rig.call(&mut new, words("GET a").borrow())), "nil");
    rig.shard.close_session(old);
    assert_eq!(rig.ask("PUBLISH news a"), "0");
}

#[test]
fn a_message_follows_the_fate_of_its_transaction_and_waits_for_its_sync() {
    let mut rig = Rig::new(config(Durability::Always));
    let mut session = subscriber(&mut rig, &["SUBSCRIBE news"]);
    let mut writer = rig.connect();
    for is_refused in [true, false] {
        rig.refuse_writes(is_refused);
        for command in ["MULTI", "PUBLISH news stored", "SET k v", "EXEC"] {
            rig.execute(&mut writer, words(command).borrow());
        }
        assert_eq!(
            received(&mut rig, &mut session).len(),
            usize::from(!is_refused)
        );
    }
    assert_eq!(rig.shard.reply_state(&session), ReplyState::Held);
    rig.settle();
    assert_eq!(rig.shard.reply_state(&session), ReplyState::Released);
}

#[test]
fn a_message_about_a_write_whose_sync_failed_is_never_shown() {
    let mut rig = Rig::new(config(Durability::Always));
    let mut session = subscriber(&mut rig, &["SUBSCRIBE news"]);
    let mut writer = rig.connect();
    rig.disk.state().faults.fail_sync_of = Some(".wal");
    for command in ["SET k v", "PUBLISH news stored"] {
        rig.execute(&mut writer, words(command).borrow());
    }
    rig.settle();
    assert_eq!(rig.ask("PUBLISH news later"), "1");
    rig.shard.fetch_messages(&mut session);
    assert_eq!(rig.shard.reply_state(&session), ReplyState::Lost);
}
