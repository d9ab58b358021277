//! These tests cover leases, semaphores and `ONCE`. The first token of a fresh server follows the
//! time at which the server started.

use crate::tests::conversation::{Conversation, converse};

/// Runs a script in which `#1` to `#9` stand for the first nine tokens.
fn with_tokens(script: &str) {
    let numbered =
        |script: String, n| script.replace(&format!("#{n}"), &format!("180000000000000{n}"));
    converse(&(1..=9).fold(script.into(), numbered));
}

#[test]
fn a_lease_has_one_holder_until_it_ends() {
    with_tokens(
        r#"
        CHANGES START => 0
        LEASE l 100 => #1
        2> LEASE l 100 => nil (not logged)
        TYPE l => lease
        GET l => -WRONGTYPE...
        +99 ms
        RENEW l #2 500 => 0 (not logged)
        RELEASE l #2 => 0 (not logged)
        RENEW l #1 500 => 1
        RENEW l #1 20 => 1
        PTTL l => 20
        +20 ms
        EXISTS l => 0
        RENEW l #1 500 => 0 (not logged)
        LEASE l 100 => #2
        RELEASE l #1 => 0 (not logged)
        RELEASE l #2 => 1
        RELEASE l #2 => 0 (not logged)
        CHANGES 0 => [[1, "LEASE l"], [2, "LEASE l"], [3, "RELEASE l"]]
        LEASE l 100 => #3
        PERSIST l => 1
        RENAME l m => OK
        +100 ms
        LEASE m 100 => nil (not logged)
        SCAN 0 TYPE lease => ["0", ["m"]]
        "#,
    );
}

#[test]
fn each_holder_of_a_semaphore_lapses_by_itself() {
    with_tokens(
        "
        SEMAPHORE s 2 100 => #1
        SEMAPHORE s 1 100 => nil (not logged)
        SEMAPHORE s 2 300 => #2
        SEMAPHORE s 2 100 => nil (not logged)
        TYPE s => semaphore
        PTTL s => 300
        +100 ms
        RENEW s #1 100 => 0 (not logged)
        RELEASE s #1 => 0 (not logged)
        SEMAPHORE s 1 100 => nil (not logged)
        SEMAPHORE s 2 50 => #3
        PTTL s => 200
        RENEW s #2 10 => 1
        PTTL s => 50
        SEMAPHORE s 3 400 => #4
        RELEASE s #4 => 1
        PTTL s => 50
        +10 ms
        RELEASE s #3 => 1
        EXISTS s => 0
        SEMAPHORE s 1 10 => #5
        RENEW s #5 20 => 1
        PERSIST s => 1
        +20 ms
        SEMAPHORE s 1 10 => #6
        PTTL s => 10
        ",
    );
}

#[test]
fn once_lets_the_first_caller_through() {
    converse(
        "
        ONCE o 100 => 1
        +99 ms
        ONCE o 100 => 0 (not logged)
        TYPE o => once
        +1 ms
        ONCE o 100 => 1
        DEL o => 1
        ONCE o 100 => 1
        ",
    );
}

#[test]
fn bad_input_changes_nothing() {
    let mut conversation = Conversation::new();
    conversation.run("SET k v => OK \n ONCE o 100 => 1");
    for command in [
        "LEASE k 0",
        "LEASE k -1",
        "LEASE k x",
        "LEASE k 9223372036854775807",
        "ONCE k 9223372036854775807",
        "SEMAPHORE k 0 1",
        "SEMAPHORE k 4294967296 1",
        "SEMAPHORE k 1 9223372036854775807",
        "RENEW k 1 0",
        "RENEW k -1 1",
        "RELEASE k +1",
        "RELEASE k 18446744073709551616",
        "RELEASE k ''",
    ] {
        conversation.run(&format!("{command} => -ERR ... (not logged)"));
    }
    for command in [
        "LEASE k 1",
        "LEASE o 1",
        "ONCE k 1",
        "SEMAPHORE o 1 1",
        "RENEW o 1 1",
        "RELEASE k 18446744073709551615",
    ] {
        conversation.run(&format!("{command} => -WRONGTYPE ... (not logged)"));
    }
}

#[test]
fn a_script_gets_exact_tokens_and_one_that_fails_gets_none() {
    with_tokens(
        r#"
        EVAL "redis.call('LEASE',KEYS[1],9) error()" 1 l => -ERR ... (not logged)
        EVAL "local t=redis.call('LEASE',KEYS[1],9) return {t, redis.call('RELEASE',KEYS[1],t)}" 1 l => [#1, 1]
        "#,
    );
}
