//! No reply or diagnostic may show a password.

use crate::config::Durability;
use crate::tests::conversation::words;
use crate::tests::rig::{Rig, config};

#[test]
fn no_reply_slow_log_acl_log_or_monitor_shows_a_password() {
    let mut rig = Rig::new(config(Durability::Memory));
    let mut monitor = rig.connect();
    rig.call(&mut monitor, words("MONITOR").borrow());
    assert_eq!(rig.ask("CONFIG SET slowlog-log-slower-than 0"), "OK");
    let requests = r#"
        AUTH 31337
        AUTH 31337 default
        AUHT 31337
        "AUTH 31337"
        HELLO 31337
        HELLO 2 31337
        HELLO 2 AUTH 31337
        HELLO 2 AUTH nobody 31337
        HELO 2 31337
        COMMAND GETKEYS AUTH 31337
        COMMAND GETKEYS HELLO 2 31337
        COMMAND GETKEYS COMMAND GETKEYS AUTH 31337
        COMMAND GETKEYS "AUTH 31337"
        COMMAND INFO AUTH 31337
        ACL DRYRUN default AUTH 31337
        ACL DRYRUN default "AUTH 31337"
        ACL SETUSER app >31337
        ACL SETUSER app 31337
        ACL "SETUSER app >31337"
        ALC SETUSER app >31337
        ACL LIST
        CONFIG SET replication-password 31337
        CONFIG SET masterauth 31337
        ACL SETUSER app (<31337)
        CONFIG SET requirepass two 31337 words
        CONFIG SET "requirepass 31337" x
        CONFIG GET requirepass 31337
        CONFG SET requirepass 31337
        CONFIG GET *
        EVAL "return redis.call('AUTH','31337')" 0
        EVAL "return redis.call('AUTH',ARGV[1])" 0 31337
        EVAL "return redis.call(unpack(ARGV))" 0 CONFIG SET requirepass 31337
        EVAL "return redis.call(unpack(ARGV))" 0 COMMAND GETKEYS AUTH 31337
        SCRIPT LOAD "redis.call([[auth]],31337)"
        CLIENT LIST
        ACL LOG
        ECHO visible
        SLOWLOG GET -1"#;
    let mut last_reply = String::new();
    for request in requests.trim().lines().map(str::trim) {
        last_reply = rig.ask(request);
        assert!(!last_reply.contains("31337"), "{request}: {last_reply}");
    }
    rig.shard.fetch_messages(&mut monitor);
    let monitored = String::from_utf8_lossy(monitor.reply.bytes());
    assert!(!monitored.contains("31337"), "{monitored}");
    assert!(last_reply.contains("visible") && monitored.contains("visible"));
}

#[test]
fn other_words_are_still_quoted() {
    let mut rig = Rig::new(config(Durability::Memory));
    assert_eq!(
        rig.ask("NONSENSE a b c d e").trim_end(),
        "-ERR unknown command 'NONSENSE', with args beginning with: 'a' 'b' 'c' 'd'"
    );
    assert!(rig.ask("CONFIG SET masterauth x").ends_with("'masterauth'"));
}
