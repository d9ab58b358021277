//! These tests cover the rate limiters (`LIMIT`).

use crate::tests::conversation::{Conversation, converse};

#[test]
fn a_fixed_window_opens_with_the_first_call() {
    converse(
        "
        LIMIT k 2 1000 => 1
        +400 ms
        LIMIT k 2 5 WITHRETRY => [0, 0]
        LIMIT k 2 1000 => nil (not logged)
        LIMIT k 2 1000 WITHRETRY => [-1, 600] (not logged)
        LIMIT k 4 1000 => 1
        TYPE k => limit
        PTTL k => 600
        PERSIST k => 1
        +600 ms
        LIMIT k 2 1000 => 1
        PTTL k => 1000
        ",
    );
}

#[test]
fn a_sliding_window_weighs_the_one_before() {
    converse(
        "
        LIMIT k 2 1000 SLIDING => 1
        LIMIT k 2 1000 SLIDING => 0
        PTTL k => 2000
        LIMIT k 2 1000 SLIDING WITHRETRY => [-1, 1500] (not logged)
        +1499 ms
        LIMIT k 2 1000 WITHRETRY SLIDING => [-1, 1] (not logged)
        +1 ms
        LIMIT k 2 1000 SLIDING => 0
        PTTL k => 1500
        LIMIT k 10 1000 SLIDING => 7
        +1500 ms
        LIMIT k 2 1000 SLIDING => 1
        ",
    );
}

#[test]
fn a_bucket_refills_steadily() {
    converse(
        "
        LIMIT k 10 1000 TOKENS COST 8 => 2
        PTTL k => 800
        LIMIT k 10 1000 TOKENS COST 3 WITHRETRY => [-1, 100] (not logged)
        +150 ms
        LIMIT k 10 1000 COST 3 TOKENS => 0
        LIMIT k 10 2000 TOKENS WITHRETRY => [-1, 100] (not logged)
        +900 ms
        LIMIT k 3 1000 TOKENS => 2
        -60000 ms
        LIMIT k 3 1000 TOKENS COST 3 WITHRETRY => [-1, 60334]
        LIMIT k 3 1000 TOKENS => 1
        LIMIT big 1000000 4294967295 TOKENS COST 1000000 => 0
        PTTL big => 4294967295
        ",
    );
}

#[test]
fn the_retry_time_is_the_first_at_which_the_same_call_passes() {
    let mut conversation = Conversation::new();
    let mut rng = fastrand::Rng::with_seed(1);
    for (key, mode) in ["", "SLIDING", "TOKENS", "TOKENS COST 3"]
        .into_iter()
        .enumerate()
    {
        let call = format!("LIMIT {key} 7 103 {mode} WITHRETRY");
        let mut refusals = 0;
        for _ in 0..150 {
            conversation.rig.clock.advance_ms(rng.i64(0..8));
            if let Some(wait) = conversation.ask(&call).strip_prefix("[-1, ") {
                conversation
                    .rig
                    .clock
                    .advance_ms(wait.trim_end_matches(']').parse::<i64>().unwrap() - 1);
                conversation.run(&format!("{call} => [-1, 1] (not logged) \n +1 ms"));
                assert!(conversation.ask(&call).ends_with(", 0]"), "{call}");
                refusals += 1;
            }
        }
        assert!(refusals > 10, "{call}");
    }
    conversation.finish();
}

#[test]
fn a_limiter_that_was_used_up_under_a_clock_that_was_ahead_recovers() {
    const YEAR_MS: i64 = 365 * 86_400_000;
    for (mode, wait) in [("TOKENS", 100), ("SLIDING", 200)] {
        let mut conversation = Conversation::new();
        let call = format!("LIMIT k 1 100 {mode} WITHRETRY");
        conversation.rig.clock.jump_ms(YEAR_MS);
        conversation.run(&format!("{call} => [0, 0]"));
        conversation.rig.clock.jump_ms(-YEAR_MS);
        assert_eq!(conversation.ask(&call), format!("[-1, {wait}]"));
        conversation.run(&format!(
            "{call} => [-1, {wait}] (not logged) \n +{wait} ms \n {call} => [0, 0]"
        ));
        conversation.finish();
    }
}

#[test]
fn bad_input_changes_nothing() {
    let mut conversation = Conversation::new();
    conversation.run("LIMIT k 5 100 => 4 \n SET s v => OK \n LIMIT s 1 1 => -WRONGTYPE ...");
    for rest in [
        "k 5 100 SLIDING",
        "k 5 100 TOKENS",
        "n 0 1",
        "n 1 0",
        "n 1 9223372036854775807",
        "n 2147483648 1 SLIDING",
        "n 1 5000000000000000000 SLIDING",
        "n 1000001 1 TOKENS",
        "n 1 4294967296 TOKENS",
        "n 5 1 TOKENS COST 6",
        "n 5 1 TOKENS COST 0",
        "n 5 1 COST 1",
        "n 5 1 TOKENS SLIDING",
        "n 5 1 WITHRETRY WITHRETRY",
        "n 5 1 TOKENS COST",
    ] {
        conversation.run(&format!("LIMIT {rest} => -ERR ... (not logged)"));
    }
}
