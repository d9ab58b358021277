//! These tests cover `MULTI`, `EXEC` and `WATCH`.

use crate::tests::conversation::{Conversation, converse, render, words};

/// Runs `script`, which must add this many records to the log.
#[track_caller]
fn logs(conversation: &mut Conversation, records: u64, script: &str) {
    let before = conversation.rig.shard.log().last_sequence();
    conversation.run(script);
    assert_eq!(
        conversation.rig.shard.log().last_sequence() - before,
        records
    );
}

const EXEC_RUNS: &str = r#"
    MULTI => OK
    SET outcome ran => QUEUED
    EXEC => [OK]
"#;

const EXEC_ABORTS: &str = r#"
    MULTI => OK
    SET outcome ran => QUEUED
    EXEC => nil[] (not logged)
    GET outcome => nil
"#;

/// Watches `k` between `before` and `meanwhile`, then expects `outcome` of a transaction.
fn watch(before: &str, meanwhile: &str, outcome: &str) {
    converse(&[before, "WATCH k => OK", meanwhile, outcome].join("\n"));
}

#[test]
fn queued_commands_run_in_order_as_one_record() {
    let mut conversation = Conversation::new();
    let script = r#"
        MULTI => OK
        SET n 1 => QUEUED (not logged)
        INCRBY n 2 => QUEUED
        HSET h a 1 => QUEUED
        GET n => QUEUED
        2> GET n => nil
        EXEC => [OK, 3, 1, "3"]
        2> GET n => "3"
    "#;
    logs(&mut conversation, 1, script);
    conversation.finish();
}

#[test]
fn a_transaction_that_changes_nothing_logs_nothing() {
    converse(
        r#"
        MULTI => OK
        EXEC => [] (not logged)
        MULTI => OK
        GET k => QUEUED
        DEL k => QUEUED
        EXEC => [nil, 0] (not logged)
        "#,
    );
}

#[test]
fn discard_drops_the_queue() {
    converse(
        r#"
        MULTI => OK
        SET k 1 => QUEUED
        DISCARD => OK (not logged)
        GET k => nil
        EXEC => -ERR EXEC without MULTI
        DISCARD => -ERR DISCARD without MULTI
        "#,
    );
}

#[test]
fn a_misplaced_multi_or_watch_leaves_the_transaction_intact() {
    converse(
        r#"
        MULTI => OK
        SET k 1 => QUEUED
        MULTI => -ERR MULTI calls can not be nested
        WATCH k => -ERR WATCH inside MULTI is not allowed
        EXEC => [OK]
        "#,
    );
}

#[test]
fn an_error_while_queuing_aborts_the_transaction() {
    for mistake in [
        "NONSENSE => -ERR unknown command...",
        "GET => -ERR wrong number of arguments for 'get' command",
        "DISCARD now => -ERR wrong number of arguments for 'discard' command",
    ] {
        converse(&format!(
            r#"
            MULTI => OK
            SET a 1 => QUEUED
            {mistake}
            SET b 1 => QUEUED
            EXEC => -EXECABORT Transaction discarded because of previous errors. (not logged)
            EXISTS a b => 0
            {EXEC_RUNS}
            "#
        ));
    }
}

#[test]
fn an_error_while_running_spares_the_other_commands() {
    converse(
        r#"
        MULTI => OK
        SET a text => QUEUED
        INCRBY a 1 => QUEUED
        SET b 1 NONSENSE => QUEUED
        SET c 1 => QUEUED
        EXEC => [OK, -ERR value is not an integer or out of range, -ERR syntax error, OK]
        MGET a b c => ["text", nil, "1"]
        "#,
    );
}

#[test]
fn a_transaction_that_cannot_be_logged_leaves_no_trace() {
    let mut conversation = Conversation::new();
    conversation.run(
        r#"
        SET k old PX 500 => OK
        HSET h a 1 b 2 => 2
        HPEXPIRE h 100 FIELDS 1 a => [1]
        +100 ms
        "#,
    );
    let before = conversation.rig.shard.keyspace().digest();
    conversation.rig.refuse_writes(true);
    conversation.run(
        r#"
        MULTI => OK
        HINCRBY h a 1 => QUEUED
        RENAME k h => QUEUED
        SWAPDB 0 1 => QUEUED
        SELECT 1 => QUEUED
        FLUSHDB => QUEUED
        SET k new => QUEUED
        EXEC => -MISCONF... (not logged)
        MULTI => OK
        GET k => QUEUED
        HGETALL h => QUEUED
        EXEC => ["old", ["b", "2"]] (not logged)
        "#,
    );
    assert_eq!(conversation.rig.shard.keyspace().digest(), before);
    conversation.rig.refuse_writes(false);
    conversation.run(EXEC_RUNS).finish();
}

#[test]
fn deadlines_count_from_exec() {
    converse(
        r#"
        MULTI => OK
        SET k 1 PX 100 => QUEUED
        +500 ms
        PTTL k => QUEUED
        EXEC => [OK, 100]
        "#,
    );
}

#[test]
fn a_write_to_a_watched_key_aborts_exec() {
    for write in [
        "2> SET k 2 => OK",
        "2> SET k 1 => OK",
        "SET k 2 => OK",
        "2> DEL k => 1",
        "2> EXPIRE k 100 => 1",
        "2> RENAME k other => OK",
        "2> MOVE k 1 => 1",
        "2> MULTI => OK\n2> INCR k => QUEUED\n2> EXEC => [2]",
    ] {
        watch("SET k 1 => OK", write, EXEC_ABORTS);
    }
    watch("", "2> SET k 1 => OK\n2> DEL k => 1", EXEC_ABORTS);
}

#[test]
fn a_write_after_multi_counts_too() {
    converse(
        r#"
        WATCH a b => OK
        MULTI => OK
        UNWATCH => QUEUED
        2> SET b 1 => OK
        EXEC => nil[]
        "#,
    );
}

#[test]
fn what_leaves_a_watched_key_alone_lets_exec_run() {
    for harmless in [
        "2> GET k => \"text\"",
        "2> SET other 1 => OK",
        "2> SET k 2 NX => nil",
        "2> PERSIST k => 0",
        "2> INCR k => -ERR...",
        "2> HSET k a 1 => -WRONGTYPE...",
        "2> SELECT 1 => OK\n2> SET k 2 => OK",
        "2> MULTI => OK\n2> DEL k => QUEUED\n2> DISCARD => OK",
    ] {
        watch("SET k text => OK", harmless, EXEC_RUNS);
    }
}

#[test]
fn a_write_that_the_log_refused_lets_exec_run() {
    let mut conversation = Conversation::new();
    conversation.run("SET k 1 => OK\nWATCH k => OK");
    conversation.rig.refuse_writes(true);
    let mut writer = conversation.rig.connect();
    let reply = conversation.rig.call(&mut writer, words("DEL k").borrow());
    assert!(render(&reply).starts_with("-MISCONF"));
    conversation.run(
        r#"
        2> MULTI => OK
        2> FLUSHDB => QUEUED
        2> SET k 2 => QUEUED
        2> EXEC => -MISCONF...
        "#,
    );
    conversation.rig.refuse_writes(false);
    conversation.run(EXEC_RUNS).finish();
}

#[test]
fn unwatch_discard_and_exec_end_a_watch() {
    for ending in [
        "UNWATCH => OK",
        "MULTI => OK\nDISCARD => OK",
        "MULTI => OK\nEXEC => nil[]",
        "MULTI => OK\nGET => -ERR...\nEXEC => -EXECABORT...",
    ] {
        let meanwhile = format!("2> SET k 1 => OK\n{ending}\n2> SET k 2 => OK");
        watch("", &meanwhile, EXEC_RUNS);
    }
}

#[test]
fn watching_again_does_not_forget_a_write() {
    watch("", "2> SET k 1 => OK\nWATCH k => OK", EXEC_ABORTS);
}

#[test]
fn each_connection_has_its_own_watch() {
    let meanwhile = "2> WATCH k => OK\n2> UNWATCH => OK\n2> SET k 1 => OK";
    watch("", meanwhile, EXEC_ABORTS);
    watch("2> WATCH k => OK\n2> SET k 1 => OK", "", EXEC_RUNS);
}

#[test]
fn a_watch_stays_with_the_database_it_was_made_in() {
    watch("", "SELECT 1 => OK\nSET k 1 => OK", EXEC_RUNS);
    watch("", "SELECT 1 => OK\n2> SET k 1 => OK", EXEC_ABORTS);
}

#[test]
fn a_watched_key_changes_at_its_deadline_whenever_that_is_logged() {
    let set = "SET k 1 PX 100 => OK";
    watch(set, "+99 ms", EXEC_RUNS);
    watch(set, "+100 ms", EXEC_ABORTS);
    watch(set, "+100 ms\n2> GET k => nil", EXEC_ABORTS);
    watch(&format!("{set}\n+100 ms"), "2> DEL k => 0", EXEC_RUNS);
}

#[test]
fn a_watched_hash_changes_at_the_deadline_of_a_field() {
    let set = "HSET k a 1 b 2 => 2\nHPEXPIRE k 100 FIELDS 1 a => [1]";
    watch(set, "+99 ms", EXEC_RUNS);
    watch(set, "+100 ms", EXEC_ABORTS);
    watch(set, "+100 ms\n2> HGET k a => nil", EXEC_ABORTS);
    watch(&format!("{set}\n+100 ms"), "2> HGET k a => nil", EXEC_RUNS);
}

#[test]
fn a_flush_changes_only_watched_keys_that_existed() {
    for flush in ["2> FLUSHDB => OK", "2> FLUSHALL => OK"] {
        watch("SET k 1 => OK", flush, EXEC_ABORTS);
        watch("SET other 1 => OK", flush, EXEC_RUNS);
    }
    let elsewhere = "2> SELECT 1 => OK\n2> SET k 1 => OK\n2> FLUSHDB => OK";
    watch("SET k 1 => OK", elsewhere, EXEC_RUNS);
}

#[test]
fn a_swap_changes_watched_keys_that_exist_on_either_side() {
    for swap in ["2> SWAPDB 0 1 => OK", "2> SWAPDB 1 0 => OK"] {
        watch("SET k 1 => OK", swap, EXEC_ABORTS);
        watch("2> SELECT 1 => OK\n2> SET k 1 => OK", swap, EXEC_ABORTS);
        watch("SET other 1 => OK", swap, EXEC_RUNS);
    }
    watch("SET k 1 => OK", "2> SWAPDB 1 2 => OK", EXEC_RUNS);
}

#[test]
fn resp3_reports_a_failed_watch_as_null() {
    let script = r#"
        WATCH k => OK
        2> SET k 1 => OK
        MULTI => OK
        EXEC => nil
    "#;
    Conversation::new().use_resp3().run(script).finish();
}

/// Returns a conversation in which the key `k` and the field `a` of `h` have expired unnoticed.
fn after_deadlines() -> Conversation {
    let mut conversation = Conversation::new();
    conversation.run(
        r#"
        SET k 10 PX 100 => OK
        HSET h a 10 b 20 => 2
        HPEXPIRE h 100 FIELDS 1 a => [1]
        +100 ms
        "#,
    );
    conversation
}

#[test]
fn an_expiry_is_its_own_record_ahead_of_a_write() {
    let mut conversation = after_deadlines();
    logs(&mut conversation, 2, "INCR k => 1");
    logs(&mut conversation, 2, "HINCRBY h a 1 => 1");
    conversation.finish();
}

#[test]
fn the_expiries_that_a_transaction_meets_share_one_record_ahead_of_it() {
    let mut conversation = after_deadlines();
    let script = r#"
        MULTI => OK
        SET first 1 => QUEUED
        INCR k => QUEUED
        HINCRBY h a 1 => QUEUED
        INCR k => QUEUED
        EXEC => [OK, 1, 1, 2]
    "#;
    logs(&mut conversation, 2, script);
    conversation.finish();
}

#[test]
fn a_transaction_of_reads_logs_only_expiries() {
    let mut conversation = after_deadlines();
    let script = r#"
        MULTI => OK
        GET k => QUEUED
        HKEYS h => QUEUED
        EXEC => [nil, ["b"]]
    "#;
    logs(&mut conversation, 1, script);
    logs(&mut conversation, 0, script);
    conversation.finish();
}

/// The expiries are replayed before the swaps: under the new number they would hit the bystander.
#[test]
fn an_expiry_met_after_swaps_is_logged_under_the_database_it_was_in() {
    let mut conversation = after_deadlines();
    conversation.run("SELECT 2 => OK\nSET k bystander => OK");
    let script = r#"
        MULTI => OK
        SWAPDB 0 1 => QUEUED
        SWAPDB 1 2 => QUEUED
        INCR k => QUEUED
        HINCRBY h a 1 => QUEUED
        EXEC => [OK, OK, 1, 1]
        HMGET h a b => ["1", "20"]
        SELECT 1 => OK
        GET k => "bystander"
    "#;
    logs(&mut conversation, 2, script);
    conversation.finish();
}
