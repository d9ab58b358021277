//! These tests cover the slow log and `MONITOR`.

use crate::config::Durability;
use crate::shard::ReplyState;
use crate::tests::conversation::{Conversation, words};
use crate::tests::rig::{Rig, config};

#[test]
fn the_slow_log_keeps_the_latest_and_shortens_them() {
    let mut talk = Conversation::new();
    talk.run(
        r#"
        PING => PONG
        SLOWLOG LEN => 0
        CLIENT SETNAME me => OK
        CONFIG SET slowlog-log-slower-than 0 slowlog-max-len 2 => OK
        ECHO a => "a"
        ECHO b => "b"
        SLOWLOG GET -1 => [[2, 1800000000, 0, ["ECHO", "b"], "127.0.0.1:50000", "me"], [1, 1800000000, 0, ["ECHO", "a"], "127.0.0.1:50000", "me"]]
        "#,
    );
    talk.ask(&format!("EXISTS {}{}", "x".repeat(130), " k".repeat(40)));
    let entry = talk.ask("SLOWLOG GET 1");
    assert!(
        entry.contains(r#"x... (2 more bytes)", "k""#)
            && entry.contains(r#""... (11 more arguments)"]"#)
    );
    talk.run("CONFIG SET slowlog-log-slower-than -1 => OK\nSLOWLOG RESET => OK\nSLOWLOG LEN => 0");
}

#[test]
fn a_monitor_sees_what_has_run_once_it_is_durable() {
    let mut rig = Rig::new(config(Durability::Always));
    let mut monitor = rig.connect();
    let mut client = rig.connect();
    assert_eq!(
        rig.call(&mut monitor, words("MONITOR").borrow()),
        b"+OK\r\n"
    );
    for command in [
        r#"SET "it's" "\"\r\n\xff""#,
        "AUTH default secret",
        "CONFIG GET save",
        "MULTI",
        "INCR n",
        "EXEC",
        r#"EVAL "redis.call('INCR','n')" 1 n"#,
        r#"EVAL "redis.call('INCR','n') error()" 1 n"#,
        "BLPOP list 0.005",
    ] {
        rig.call(&mut client, words(command).borrow());
    }
    rig.execute(&mut client, words("DEL n").borrow());
    rig.shard.fetch_messages(&mut monitor);
    assert_eq!(rig.shard.reply_state(&monitor), ReplyState::Held);
    let text = str::from_utf8(monitor.reply.bytes()).unwrap();
    assert!(text.starts_with("+1800000000.000000 [0 127.0.0.1:50000] \"SET\""));
    let lines = text.lines().map(|line| {
        line.split_once(" [0 ")
            .unwrap()
            .1
            .replace("127.0.0.1:50000] ", "")
    });
    assert_eq!(
        Vec::from_iter(lines),
        [
            r#""SET" "it's" "\"\r\n\xff""#,
            r#""AUTH" "(redacted)" "(redacted)""#,
            r#""MULTI""#,
            r#""INCR" "n""#,
            r#""EXEC""#,
            r#""EVAL" "redis.call('INCR','n')" "1" "n""#,
            r#"lua] "INCR" "n""#,
            r#""EVAL" "redis.call('INCR','n') error()" "1" "n""#,
            r#""BLPOP" "list" "0.005""#,
            r#""DEL" "n""#,
        ]
    );
}
