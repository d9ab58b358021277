//! These tests cover `FILLGET` and `FILLSET`, which let one caller fill a cache entry.

use crate::config::Durability;
use crate::tests::commands::blocking::{Waiting, always};
use crate::tests::conversation::Conversation;
use crate::tests::rig::{Rig, config};

/// Runs `FILLGET`, and returns the token of its `FILL` or `STALE` reply.
fn claim(rig: &mut Rig, key: &str) -> String {
    token_in(&rig.ask(&format!("FILLGET {key} 100")))
}

fn token_in(reply: &str) -> String {
    assert!(reply.ends_with("\"]") && !reply.contains("HIT"), "{reply}");
    reply.rsplit('"').nth(1).unwrap().into()
}

#[test]
fn one_caller_fills_a_missing_or_stale_value() {
    let mut conversation = Conversation::new();
    let first = claim(&mut conversation.rig, "k");
    conversation.run(
        r#"
        FILLGET k 100 => ["BUSY", nil] (not logged)
        DBSIZE => 0
        FILLSET k v 50 1 => 0 (not logged)
        +100 ms
        "#,
    );
    conversation.run(&format!("FILLSET k v 50 {first} => 0 (not logged)"));
    let second = claim(&mut conversation.rig, "k");
    conversation.run(&format!(
        r#"
        FILLSET k v 50 {second} SWR 500 => 1
        FILLSET k w 50 {second} => 0 (not logged)
        PTTL k => 550
        +49 ms
        FILLGET k 100 => ["HIT", "v"] (not logged)
        +1 ms
        "#
    ));
    assert_eq!(
        conversation.rig.kill_and_restart().ask("FILLGET k 1"),
        r#"["HIT", "v"]"#
    );
    let third = claim(&mut conversation.rig, "k");
    conversation.run(&format!(
        r#"
        FILLGET k 100 => ["STALE", "v", nil] (not logged)
        GET k => "v"
        FILLSET k w 9223372036854775807 {third} => -ERR ... (not logged)
        FILLSET k w 5000000000000000000 {third} SWR 5000000000000000000 => -ERR ... (not logged)
        FILLSET k w 50 {third} => 1
        FILLGET k 100 => ["HIT", "w"]
        "#
    ));
    conversation.finish();
}

#[test]
fn a_slow_filler_cannot_undo_an_invalidation() {
    for write in [
        "DEL k",
        "UNLINK k",
        "SET k new",
        "APPEND k a",
        "SET k gone PXAT 1",
        "SUNIONSTORE k none",
        "GETDEL k",
        "FLUSHDB",
        "FLUSHALL",
        "SWAPDB 1 0",
        r#"EVAL "redis.call('DEL',KEYS[1])" 1 k"#,
    ] {
        let mut rig = always();
        let token = claim(&mut rig, "k");
        rig.ask(write);
        assert_eq!(
            rig.ask(&format!("FILLSET k old 50 {token}")),
            "0",
            "{write}"
        );
    }
}

#[test]
fn a_rollback_keeps_older_claims_and_drops_its_own() {
    let mut rig = always();
    let token = claim(&mut rig, "k");
    rig.ask(
        r#"EVAL "redis.call('DEL',KEYS[1]) redis.call('FILLGET',KEYS[2],100) error()" 2 k other"#,
    );
    claim(&mut rig, "other");
    rig.refuse_writes(true);
    for write in ["SET k new".into(), format!("FILLSET k v 50 {token}")] {
        assert_eq!(rig.ask(&write), "-MISCONF full");
    }
    rig.refuse_writes(false);
    assert_eq!(rig.ask(&format!("FILLSET k v 50 {token}")), "1");
}

#[test]
fn waiters_get_the_value_or_one_of_them_the_claim() {
    const WAIT: &str = "FILLGET k 100 WAIT 0";
    let mut rig = always();
    claim(&mut rig, "k");
    let [mut first, mut second, mut third] = [(); 3].map(|()| Waiting::on(&mut rig, WAIT));
    let mut hurried = Waiting::on(&mut rig, "FILLGET k 100 WAIT 20");
    rig.clock.advance_ms(99);
    rig.end_iteration();
    assert_eq!(hurried.reply(&mut rig).unwrap(), r#"["BUSY", nil]"#);
    assert_eq!(first.reply(&mut rig), None);

    rig.clock.advance_ms(1);
    rig.end_iteration();
    token_in(&first.reply(&mut rig).unwrap());
    assert_eq!(second.reply(&mut rig), None);
    rig.ask("DEL k");
    let token = token_in(&second.reply(&mut rig).unwrap());
    assert_eq!(third.reply(&mut rig), None);
    rig.ask(&format!("FILLSET k v 50 {token}"));
    assert_eq!(third.reply(&mut rig).unwrap(), r#"["HIT", "v"]"#);

    Conversation::new()
        .run("MULTI => OK \n FILLGET k 1 WAIT 1 => QUEUED \n EXEC => [-ERR FILLGET cannot WAIT...");
}

#[test]
fn past_the_limit_a_claim_holds_nothing_until_others_have_lapsed() {
    let mut rig = Rig::new(config(Durability::Memory));
    for key in 0..1 << 16 {
        claim(&mut rig, &key.to_string());
    }
    for outcome in ["0", "1"] {
        let token = claim(&mut rig, "k");
        assert_eq!(rig.ask(&format!("FILLSET k v 50 {token}")), outcome);
        rig.clock.advance_ms(100);
    }
}

#[test]
#[ignore = "takes ten seconds in a debug build"]
fn past_the_limit_a_value_expires_when_it_would_turn_stale() {
    let mut rig = Rig::new(config(Durability::Memory));
    for key in 0..=1 << 16 {
        let token = claim(&mut rig, &key.to_string());
        assert_eq!(rig.ask(&format!("FILLSET {key} v 50 {token} SWR 500")), "1");
    }
    rig.clock.advance_ms(100);
    assert!(rig.ask("FILLGET 65535 100").starts_with(r#"["STALE""#));
    assert!(rig.ask("FILLGET 65536 100").starts_with(r#"["FILL""#));
}
