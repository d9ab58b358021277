//! These tests cover the `CONFIG` command.

use crate::config::{Config, Durability};
use crate::tests::conversation::{Conversation, converse};
use crate::tests::rig::config;

#[test]
fn config_get_gives_each_match_once() {
    converse(
        r#"
        CONFIG GET databases => ["databases", "16"] (not logged)
        CONFIG GET DATABASES datab* => ["DATABASES", "16"]
        CONFIG GET MAX-*-bytes => ["max-key-bytes", "1048576", "max-value-bytes", "16777216", "max-request-bytes", "1073741824", "max-reply-bytes", "1073741824", "max-shard-bytes", "0"]
        CONFIG GET strict-slots durability => ["strict-slots", "no", "durability", "everysec"]
        CONFIG GET nothing => []
        HELLO 3 => {...
        CONFIG GET databases => {"databases": "16"}
        "#,
    );
}

#[test]
fn config_get_translates_the_profile_for_redis_tools() {
    for (durability, snapshot_interval_ms, [save, appendonly, appendfsync]) in [
        (Durability::Memory, 60_000, ["", "no", "no"]),
        (Durability::Snapshot, 60_000, ["60 1", "yes", "no"]),
        (Durability::Snapshot, 0, ["", "yes", "no"]),
        (Durability::Everysec, 60_000, ["", "yes", "everysec"]),
        (Durability::Always, 60_000, ["", "yes", "always"]),
    ] {
        let config = Config {
            durability,
            snapshot_interval_ms,
            ..config(Durability::Memory)
        };
        Conversation::with_config(config).run(&format!(
            r#"
            CONFIG GET save => ["save", "{save}"]
            CONFIG GET append* => ["appendonly", "{appendonly}", "appendfsync", "{appendfsync}"]
            "#
        ));
    }
}

#[test]
fn config_set_changes_all_or_nothing() {
    converse(
        r#"
        CONFIG SET MAX-connections 5 => OK (not logged)
        CONFIG SET max-connections 6 nope 1 => -ERR Unknown option or number of arguments for CONFIG SET - 'nope'
        CONFIG SET max-connections x databases 2 => -ERR CONFIG SET failed (possibly related to argument 'databases') - can't set immutable config
        CONFIG SET appendonly yes => -ERR CONFIG SET failed (possibly related to argument 'appendonly') - can't set immutable config
        CONFIG SET max-connections 6 MAX-CONNECTIONS 7 => -ERR CONFIG SET failed (possibly related to argument 'MAX-CONNECTIONS') - duplicate parameter
        CONFIG SET requirepass x max-connections 0 => -ERR CONFIG SET failed (possibly related to argument 'max-connections') - invalid value '0': expected an integer from 1 to 4294967295
        CONFIG SET requirepass "\xff" => -ERR CONFIG SET failed (possibly related to argument 'requirepass') - the value is not UTF-8
        CONFIG SET max-connections 6 requirepass => -ERR syntax error
        2> CONFIG GET max-connections requirepass => ["max-connections", "5", "requirepass", ""]
        "#,
    );
}

#[test]
fn a_new_password_is_hidden_and_spares_open_connections() {
    converse(
        r#"
        CONFIG SET requirepass sesame => OK
        CONFIG GET requirepass => ["requirepass", "********"]
        2> PING => PONG
        2> RESET => RESET
        2> PING => -NOAUTH ...
        2> AUTH sesame => OK
        2> RESET => RESET
        CONFIG SET requirepass "" => OK
        2> PING => PONG
        2> HELLO => ["server", ...
        "#,
    );
}

#[test]
fn a_server_on_the_network_keeps_its_password() {
    let config = Config {
        address: ([0, 0, 0, 0], 6379).into(),
        requirepass: Some("sesame".into()),
        ..config(Durability::Memory)
    };
    Conversation::with_config(config).run(
        r#"
        AUTH sesame => OK
        CONFIG SET requirepass "" => -ERR CONFIG SET failed (possibly related to argument 'requirepass') - 0.0.0.0:6379 is not a loopback address, so it needs a password (requirepass)
        2> PING => -NOAUTH ...
        CONFIG SET requirepass other => OK
        2> AUTH sesame => -WRONGPASS ...
        2> AUTH other => OK
        "#,
    );
}

#[test]
fn rewrite_and_resetstat_reach_the_server() {
    converse(
        "
        CONFIG REWRITE => -ERR The server is running without a config file
        CONFIG RESETSTAT => OK (not logged)
        ",
    );
}
