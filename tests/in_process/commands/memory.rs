//! These tests cover `maxmemory` and eviction.

mod buffers;
mod growth;

use crate::config::Durability;
use crate::shard::Outcome;
use crate::tests::conversation::{Conversation, converse, words};
use crate::tests::rig::{Rig, config};

fn charged(rig: &mut Rig) -> usize {
    rig.info("used_memory_dataset").parse().unwrap()
}

fn fill(rig: &mut Rig, prefix: &str, count: usize, options: &str) {
    for index in 0..count {
        assert_eq!(
            rig.ask(&format!("SET {prefix}{index:05} {:0100} {options}", 0)),
            "OK"
        );
    }
}

fn count(rig: &mut Rig, prefix: &str) -> usize {
    rig.ask(&format!("KEYS {prefix}*")).matches(prefix).count()
}

/// Sets the eviction policy, and a budget that the current data just fits.
fn limit(rig: &mut Rig, policy: &str) {
    let budget = charged(rig);
    assert_eq!(
        rig.ask(&format!(
            "CONFIG SET maxmemory {budget} maxmemory-policy {policy}"
        )),
        "OK"
    );
}

#[test]
fn over_the_budget_only_commands_that_can_add_data_are_refused() {
    converse(
        r##"
        RPUSH l a b c => 3
        2> MULTI => OK
        2> SET a 1 => QUEUED
        CONFIG SET maxmemory 1gb max-shard-bytes 1 => OK
        2> EXEC => -EXECABORT Transaction discarded because of: OOM command not allowed when used memory > 'maxmemory'. (not logged)
        SET a 1 => -OOM command not allowed when used memory > 'maxmemory'. (not logged)
        MULTI => OK
        SET a 1 => -OOM ...
        EXEC => -EXECABORT ...
        EVAL "return redis.call('RPUSH',KEYS[1],1)" 1 l => -OOM ... (not logged)
        EVAL "#!lua\nreturn 1" 0 => -OOM ...
        EVAL "#!lua flags=allow-oom\nreturn redis.call('RPUSH',KEYS[1],1)" 1 l => 4
        EVAL "return redis.call('RPUSH',KEYS[1],redis.call('LPOP',KEYS[1]))" 1 l => 4
        LPOP l => "b"
        CONFIG SET maxmemory-policy volatile-lru => OK
        SET a 1 => -OOM ...
        DEL l => 1
        SET a 1 => OK
        "##,
    );
}

#[test]
fn lru_and_lfu_keep_the_keys_that_are_used() {
    for policy in ["allkeys-lru", "allkeys-lfu", "volatile-lru"] {
        let mut rig = Rig::new(config(Durability::Everysec));
        assert_eq!(
            rig.ask(&format!("CONFIG SET maxmemory-policy {policy}")),
            "OK"
        );
        fill(&mut rig, "hot", 100, "EX 1000");
        fill(&mut rig, "old", 900, "EX 1000");
        rig.clock.advance_ms(5000);
        limit(&mut rig, policy);
        let budget = charged(&mut rig);
        for index in 0..100 {
            rig.ask(&format!("GET hot{index:05}"));
        }
        fill(&mut rig, "new", 500, "EX 1000");
        assert_eq!(count(&mut rig, "hot"), 100, "{policy}");
        assert!(charged(&mut rig) <= budget + 200);
        let left: usize = rig.ask("DBSIZE").parse().unwrap();
        assert_eq!(rig.info("evicted_keys"), (1500 - left).to_string());
        rig.check_replay();
    }
}

#[test]
fn volatile_ttl_takes_the_soonest_deadline_and_never_a_key_without_one() {
    let mut rig = Rig::new(config(Durability::Everysec));
    fill(&mut rig, "keep", 300, "");
    fill(&mut rig, "late", 50, "EX 2000");
    fill(&mut rig, "soon", 50, "EX 1000");
    limit(&mut rig, "volatile-ttl");
    fill(&mut rig, "more", 30, "");
    assert_eq!(count(&mut rig, "late"), 50);
    let mut replies = (0..200).map(|index| rig.ask(&format!("SET last{index:05} {:0100}", 0)));
    assert!(replies.any(|reply| reply.starts_with("-OOM")));
    assert_eq!([count(&mut rig, "keep"), count(&mut rig, "late")], [300, 0]);
    rig.check_replay();
}

#[test]
fn an_eviction_aborts_a_watch_and_is_not_made_unless_it_can_be_logged() {
    let mut conversation = Conversation::new();
    conversation.run("SET a 1 => OK \n WATCH a => OK \n CONFIG SET maxmemory 1 maxmemory-policy allkeys-lru => OK");
    conversation.rig.refuse_writes(true);
    conversation
        .run(r#"2> SET b 1 => -MISCONF full"#)
        .run(r#"GET a => "1""#);
    conversation.rig.refuse_writes(false);
    conversation
        .run("2> SET b 1 => OK \n MULTI => OK \n EXEC => nil[] \n EXISTS a => 0")
        .finish();
}

#[test]
fn a_much_lower_budget_is_reached_in_steps_while_writers_wait() {
    let mut rig = Rig::new(config(Durability::Memory));
    fill(&mut rig, "key", 4000, "");
    assert_eq!(
        rig.ask("CONFIG SET maxmemory 20000 maxmemory-policy allkeys-lru"),
        "OK"
    );
    let mut session = rig.connect();
    assert_eq!(
        rig.execute(&mut session, words("SET a 1").borrow()),
        Outcome::Stalled
    );
    assert!(count(&mut rig, "key") > 2900);
    while rig.shard.evict_excess() {}
    assert!((19_000..=20_000).contains(&charged(&mut rig)));
    assert_eq!(
        rig.execute(&mut session, words("SET a 1").borrow()),
        Outcome::Done
    );
}

#[test]
fn object_reports_access_statistics_without_counting_as_an_access() {
    converse(
        r#"
        SET a 1 => OK
        +3000 ms
        EXISTS a => 1
        TTL a => -1
        TYPE a => string
        MEMORY USAGE a SAMPLES 0 => 24
        OBJECT IDLETIME a => 3
        OBJECT FREQ a => -ERR An LFU maxmemory policy is not selected...
        TOUCH a => 1
        OBJECT IDLETIME a => 0
        OBJECT ENCODING a => "int"
        OBJECT REFCOUNT none => nil
        CONFIG SET maxmemory-policy allkeys-lfu => OK
        2> MULTI => OK
        2> SET b 1 => QUEUED
        2> OBJECT FREQ b => QUEUED
        2> GET b => QUEUED
        2> EXEC => [OK, 5, "1"]
        OBJECT FREQ b => 6
        +120000 ms
        OBJECT FREQ b => 4
        "#,
    );
}
