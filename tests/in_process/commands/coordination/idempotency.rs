//! These tests cover idempotency keys (`IDEM`).

use crate::tests::conversation::{Conversation, converse};

#[test]
fn one_caller_acquires_and_the_others_learn_the_result() {
    converse(
        r#"
        IDEM k COMPLETE f ann r => 0 (not logged)
        IDEM k BEGIN f ann 1000 => ["acquired"]
        +100 ms
        IDEM k BEGIN f bob 5000 => ["pending"] (not logged)
        IDEM k BEGIN g ann 1000 => ["conflict"] (not logged)
        IDEM k COMPLETE f bob r => 0 (not logged)
        IDEM k ABORT f bob => 0 (not logged)
        IDEM k COMPLETE f ann "" => 1
        IDEM k COMPLETE f ann "" => 1 (not logged)
        IDEM k COMPLETE f ann other => 0 (not logged)
        IDEM k ABORT f ann => 0 (not logged)
        IDEM k BEGIN f bob 1 => ["completed", ""] (not logged)
        IDEM k BEGIN g bob 1 => ["conflict"] (not logged)
        GET k => "RUVIDEM\x01\x01\x01\x03fann"
        PTTL k => 900
        +900 ms
        IDEM k BEGIN g bob 10 => ["acquired"]
        IDEM k ABORT g bob => 1
        EXISTS k => 0
        "#,
    );
}

#[test]
fn a_key_without_a_valid_record_is_never_acquired() {
    let mut conversation = Conversation::new();
    conversation.run(
        r#"
        SET text v PX 100 => OK
        IDEM kept BEGIN f o 100 => ["acquired"]
        COPY kept longer => 1
        APPEND longer x => 14
        PERSIST kept => 1
        RPUSH list a => 1
        "#,
    );
    for (key, error) in [
        ("text", "ERR"),
        ("kept", "ERR"),
        ("longer", "ERR"),
        ("list", "WRONGTYPE"),
    ] {
        for action in ["BEGIN f o 1", "COMPLETE f o r", "ABORT f o"] {
            conversation.run(&format!("IDEM {key} {action} => -{error} ... (not logged)"));
        }
    }
    let long = format!("BEGIN {} o 1", "f".repeat(129));
    for action in [
        &long,
        "BEGIN f '' 1",
        "BEGIN f o 0",
        "BEGIN f o 604800001",
        "BEGIN f o",
        "ABORT f o x",
        "END f o",
    ] {
        conversation.run(&format!("IDEM new {action} => -ERR ... (not logged)"));
    }
    let result = "r".repeat((4 << 20) + 1);
    assert!(
        conversation
            .ask_words(["IDEM", "new", "COMPLETE", "f", "o", &result])
            .starts_with("-ERR")
    );
}
