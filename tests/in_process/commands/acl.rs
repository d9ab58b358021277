//! These tests cover users and their permissions.

use crate::acl::Users;
use crate::admin::commands;
use crate::config::{Config, Durability};
use crate::shard::Outcome;
use crate::tests::conversation::{Conversation, converse, render, words};
use crate::tests::rig::{Rig, config};

#[test]
fn a_user_has_only_the_commands_keys_and_channels_given() {
    converse(
        r#"
        ACL SETUSER app on >secret ~app:* &news +@all -@dangerous -incr => OK
        2> AUTH app wrong => -WRONGPASS...
        2> AUTH app secret => OK
        2> ACL WHOAMI => "app"
        2> SET app:1 x => OK
        2> MSET app:2 x other x => -NOPERM No permissions to access a key (not logged)
        2> INCR app:3 => -NOPERM User app has no permissions to run the 'incr' command
        2> FLUSHALL => -NOPERM...
        2> CONFIG GET * => -NOPERM User app has no permissions to run the 'config|get' command
        2> CHANGES SUBSCRIBE => -NOPERM...
        2> PUBLISH news x => 0
        2> PUBLISH gossip x => -NOPERM No permissions to access a channel
        2> PSUBSCRIBE new* => -NOPERM No permissions to access a channel
        2> RESET => RESET
        2> ACL WHOAMI => "default"
        "#,
    );
}

#[test]
fn read_and_write_permissions_are_separate() {
    converse(
        r#"
        ACL SETUSER u on nopass %R~in* %W~out* +@all => OK
        SADD in a => 1
        2> AUTH u any => OK
        2> SET out 1 EX 100 NX => OK
        2> SET out 2 GET => -NOPERM...
        2> SET out 2 IFEQ 1 => -NOPERM...
        2> ZADD out:z 1 a => 1
        2> ZADD out:z XX INCR 0 a => -NOPERM...
        2> ZADD out:z CH CH CH CH CH CH CH incr 0 a => -NOPERM...
        2> ZADD out:z 1 INCR => 1
        2> FILLGET in:new 100 => -NOPERM...
        2> INCR out => -NOPERM...
        2> GET out => -NOPERM...
        2> DEL in => -NOPERM...
        2> SUNIONSTORE out in => 1
        2> SUNIONSTORE in out => -NOPERM...
        2> COPY in out2 => 1
        2> RENAME in out3 => -NOPERM...
        2> SORT in ALPHA STORE out4 => 1
        2> SORT in BY out* => -NOPERM...
        2> SORT_RO in ALPHA GET out* => -NOPERM...
        2> RUVIO DIGEST => -NOPERM...
        2> RUVIO FOLLOW 1 1 1 => -NOPERM...
        2> MONITOR => -NOPERM...
        "#,
    );
}

#[test]
fn one_selector_must_allow_all_of_a_request() {
    converse(
        r#"
        ACL SETUSER u on nopass ~a* +mget (~b* +mget +set) => OK
        2> AUTH u any => OK
        2> MGET a1 a2 => [nil, nil]
        2> SET b 1 => OK
        2> SET a 1 => -NOPERM No permissions to access a key
        2> MGET a b => -NOPERM No permissions to access a key
        ACL SETUSER u +sort (%R~* +exists) => OK
        2> SORT a GET secret* => -NOPERM...
        ACL SETUSER u "(~f(x) +get)" => -ERR Error in ACL SETUSER modifier '(~f(x) +get)': In a selector...
        "#,
    );
}

#[test]
fn scripts_and_transactions_do_not_bypass_permissions() {
    converse(
        r#"
        CONFIG SET script-undeclared-keys yes => OK
        ACL SETUSER u on nopass ~mine +@all -incr => OK
        2> AUTH u any => OK
        2> EVAL "return 1" 1 other => -NOPERM...
        2> EVAL "redis.call('SET', 'mine', 1) redis.call('SET', 'other', 1)" 0 => -ERR ACL failure in script: No permissions to access a key... (not logged)
        2> EVAL "return redis.call('INCR', 'mine')" 0 => -ERR ACL failure in script: User u has no...
        2> EVAL "return redis.call('PUBLISH', 'c', 1)" 0 => -ERR ACL failure in script: No permissions to access a channel...
        2> MULTI => OK
        2> SET other 1 => -NOPERM...
        2> EXEC => -EXECABORT...
        2> MULTI => OK
        2> SET mine 1 => QUEUED
        ACL SETUSER u -set => OK
        2> EXEC => -NOPERM... (not logged)
        ACL LOG 1 => [["count", 1, "reason", "command", "context", "multi", "object", "set", "username", "u", ...
        ACL DELUSER u nobody => 1
        ACL SETUSER u on nopass ~* +@all => OK
        2> GET mine => -NOAUTH...
        "#,
    );
}

#[test]
fn a_blocked_command_is_checked_again_when_it_is_served() {
    let mut rig = Rig::new(config(Durability::Memory));
    let mut session = rig.connect();
    let pop = words("BLPOP list 0");
    assert_eq!(rig.ask("ACL SETUSER u on nopass ~list +@all"), "OK");
    rig.call(&mut session, words("AUTH u any").borrow());
    assert_eq!(rig.execute(&mut session, pop.borrow()), Outcome::Blocked);
    rig.ask("ACL SETUSER u resetkeys");
    rig.ask("RPUSH list a");
    assert!(render(&rig.call(&mut session, pop.borrow())).starts_with("-NOPERM"));
    assert_eq!(rig.ask("LLEN list"), "1");
}

#[test]
fn a_refusal_ends_a_wait() {
    let mut rig = Rig::new(config(Durability::Everysec));
    let mut session = rig.connect();
    let wait = words("WAIT 1 0");
    assert_eq!(rig.execute(&mut session, wait.borrow()), Outcome::Blocked);
    rig.ask("ACL SETUSER default -wait");
    assert!(
        rig.call(&mut session, wait.borrow())
            .starts_with(b"-NOPERM")
    );
    assert_eq!(rig.call(&mut session, words("PING").borrow()), b"+PONG\r\n");
}

#[test]
fn a_login_cannot_pass_a_subscription_to_a_user_who_may_not_have_it() {
    Conversation::new().use_resp3().run(
        r#"
        ACL SETUSER u on nopass +@all => OK
        SUBSCRIBE c => >["subscribe", "c", 1]
        AUTH u any => -NOPERM...
        "#,
    );
}

#[test]
fn a_transaction_that_fails_leaves_the_default_user_its_passwords() {
    let mut conversation = Conversation::new();
    conversation.run("ACL SETUSER default >old => OK\nMULTI => OK\nCONFIG SET requirepass new => QUEUED\nSET a 1 => QUEUED");
    conversation.rig.refuse_writes(true);
    conversation.run("EXEC => -MISCONF...\nAUTH new => -WRONGPASS...\nAUTH old => OK");
}

#[test]
fn following_the_log_is_a_permission_of_its_own_and_keeps_to_the_keys() {
    converse(
        r#"
        ACL SETUSER u on nopass ~a* +@read +@write +@slow +@fast +@admin +@keyspace => OK
        ACL DRYRUN u CHANGES SUBSCRIBE => "User u has no permissions to run the \'changes|subscribe\' command"
        ACL DRYRUN u CHANGES 0 => "User u has no permissions to run the \'changes\' command"
        ACL DRYRUN u CHANGES CONSUMER LIST => "User u has no...
        ACL SETUSER u +@changes => OK
        2> AUTH u any => OK
        2> CHANGES START => 0
        MSET b 1 a 2 => OK
        2> CHANGES 0 => [[2, "SET a"]]
        "#,
    );
}

#[test]
fn no_error_or_log_quotes_a_password() {
    let mut conversation = Conversation::new();
    conversation.run("CONFIG SET slowlog-log-slower-than 0 => OK\nACL SETUSER u on >x31337 => OK");
    let mut shown = String::new();
    for command in [
        "ACL SETUSER u x31337",
        "ACL SETUSER u <y31337",
        "ACL SETUSER u #31337",
        "ACL SETUSER u (>31337)",
        "AUTH x31337 u",
        "AUTH u y31337",
        "AUTH 31337",
        "HELLO 2 AUTH u x 31337",
        "HELLO 2 AUTH u y31337",
        "CONFIG SET replication-password 31337 maxmemory 0",
        "CONFIG SET requirpass 31337",
        "CONFIG SET maxmemory requirepass 31337",
        "CONFIG GET *",
        "ACL LIST",
        "ACL LOG",
        "SLOWLOG GET -1",
    ] {
        shown += &conversation.ask(command);
    }
    assert!(shown.contains(r#""replication-password", "(redacted)", "maxmemory", "0""#));
    assert!(!shown.contains("31337"), "{shown}");
}

#[test]
fn a_server_on_the_network_cannot_be_opened_to_everyone() {
    let config = Config {
        address: ([0, 0, 0, 0], 6379).into(),
        requirepass: Some("sesame".into()),
        ..config(Durability::Everysec)
    };
    Conversation::with_config(config).run(
        r#"
        AUTH sesame => OK
        ACL SETUSER default nopass => -ERR 0.0.0.0:6379 is not a loopback address...
        2> PING => -NOAUTH...
        ACL SETUSER default off nopass => OK
        ACL SETUSER default on => -ERR 0.0.0.0:6379 is not a loopback address...
        2> AUTH default any => -WRONGPASS...
        "#,
    );
}

#[test]
fn a_file_names_the_line_of_its_fault() {
    let config = Config::default();
    for (text, fault) in [
        (
            "# Staging\r\n\r\nusr a on",
            "line 3: it must start with `user` and a name",
        ),
        ("user a\nuser a", "line 2: the user a is there twice"),
        ("# Mac\ruser a\ruser a", "line 3: the user a is there twice"),
        (
            "user a +gte",
            "line 1, word 3: Error in ACL SETUSER modifier '+gte': Unknown command or category name in ACL",
        ),
        (
            "user a on sesame",
            "line 1, word 4: Error in ACL SETUSER modifier '(redacted)': Syntax error",
        ),
    ] {
        assert_eq!(
            Users::new(&config, &commands().table)
                .reread(text, &config)
                .err()
                .unwrap(),
            fault
        );
    }
    let example = include_str!("../../../docs/SECURITY.md")
        .split("```")
        .find(|block| block.contains("users.acl"));
    assert!(
        !Users::new(&config, &commands().table)
            .reread(example.unwrap(), &config)
            .unwrap()
            .is_open()
    );
}
