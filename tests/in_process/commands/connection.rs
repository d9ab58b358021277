//! These tests cover the commands that set up a connection, such as `HELLO`, `AUTH` and `SELECT`.

use crate::config::{Config, Durability};
use crate::tests::conversation::{Conversation, converse};
use crate::tests::rig::config;

const HELLO_2: &str = r#"["server", "redis", "version", "7.4.0", "proto", 2, "id", 1, "mode", "standalone", "role", "master", "modules", []]"#;
const HELLO_3: &str = r#"{"server": "redis", "version": "7.4.0", "proto": 3, "id": 1, "mode": "standalone", "role": "master", "modules": []}"#;

fn converse_with_password(script: &str) {
    let config = Config {
        requirepass: Some("sesame".into()),
        ..config(Durability::Everysec)
    };
    Conversation::with_config(config).run(script).finish();
}

#[test]
fn ping_and_echo_return_their_message() {
    converse(
        r#"
        PING => PONG (not logged)
        PING "a b" => "a b"
        PING a b => -ERR wrong number of arguments for 'ping' command
        ECHO "\x00\xff" => "\x00\xff"
        ECHO "" => ""
        "#,
    );
}

#[test]
fn select_switches_only_its_own_connection() {
    converse(
        r#"
        SELECT 15 => OK (not logged)
        SET a 1 => OK
        2> GET a => nil
        SELECT 16 => -ERR DB index is out of range
        SELECT -1 => -ERR DB index is out of range
        SELECT one => -ERR value is not an integer or out of range
        GET a => "1"
        "#,
    );
}

#[test]
fn a_password_is_required_for_everything_but_logging_in() {
    converse_with_password(
        r#"
        PING => -NOAUTH Authentication required.
        CONFIG GET requirepass => -NOAUTH Authentication required.
        AUTH sesam => -WRONGPASS invalid username-password pair or user is disabled.
        AUTH sesame! => -WRONGPASS ...
        AUTH "" => -WRONGPASS ...
        AUTH admin sesame => -WRONGPASS ...
        AUTH DEFAULT sesame => -WRONGPASS ...
        AUTH default sesame more => -ERR syntax error
        PING => -NOAUTH ...
        AUTH sesame => OK
        PING => PONG
        2> PING => -NOAUTH ...
        2> AUTH default sesame => OK
        2> PING => PONG
        "#,
    );
}

#[test]
fn a_login_outlasts_a_wrong_password_but_not_reset() {
    converse_with_password(
        r#"
        AUTH sesame => OK
        AUTH wrong => -WRONGPASS ...
        PING => PONG
        RESET => RESET
        PING => -NOAUTH ...
        "#,
    );
}

#[test]
fn without_a_password_the_default_user_takes_any() {
    converse(
        r#"
        AUTH x => -ERR AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?
        AUTH default x => OK
        AUTH admin x => -WRONGPASS ...
        "#,
    );
}

#[test]
fn the_opening_commands_of_client_libraries_succeed() {
    for (hello, reply) in [
        ("HELLO 3", HELLO_3),
        ("HELLO 2", HELLO_2),
        ("HELLO", HELLO_2),
    ] {
        converse(&format!(
            "
            {hello} => {reply}
            CLIENT SETNAME app => OK
            CLIENT SETINFO LIB-NAME x => OK
            CLIENT SETINFO LIB-VER 1 => OK
            PING => PONG
            "
        ));
    }
}

#[test]
fn a_client_can_fall_back_from_an_unknown_protocol() {
    converse(&format!(
        "
        HELLO 4 => -NOPROTO unsupported protocol version
        HELLO 1 => -NOPROTO unsupported protocol version
        HELLO three => -ERR Protocol version is not an integer or out of range
        HELLO 3 => {HELLO_3}
        HELLO => {HELLO_3}
        HELLO 2 => {HELLO_2}
        "
    ));
}

#[test]
fn hello_logs_in_and_names_the_connection() {
    converse_with_password(&format!(
        r#"
        HELLO 3 => -NOAUTH HELLO must be called with the client already authenticated, ...
        HELLO 3 setname app auth default sesame => {HELLO_3}
        CLIENT GETNAME => "app"
        "#
    ));
}

#[test]
fn a_refused_hello_changes_nothing() {
    converse_with_password(&format!(
        r#"
        HELLO 3 SETNAME app AUTH default wrong => -WRONGPASS ...
        HELLO 3 AUTH default sesame SETNAME "a b" => -ERR Client names cannot contain spaces, newlines or special characters.
        HELLO 3 AUTH default sesame fast => -ERR Syntax error in HELLO option '(redacted)'
        HELLO 3 AUTH sesame => -ERR Syntax error in HELLO option 'AUTH'
        HELLO 3 SETNAME => -ERR Syntax error in HELLO option 'SETNAME'
        PING => -NOAUTH ...
        AUTH sesame => OK
        HELLO => {HELLO_2}
        CLIENT GETNAME => nil
        "#
    ));
}

#[test]
fn connections_have_their_own_ids_and_names() {
    converse(
        r#"
        CLIENT ID => 1
        2> CLIENT ID => 2
        CLIENT SETNAME app => OK
        2> CLIENT GETNAME => nil
        CLIENT SETNAME "a\nb" => -ERR Client names cannot contain spaces, newlines or special characters.
        CLIENT SETNAME "caf\xc3\xa9" => -ERR Client names cannot ...
        CLIENT GETNAME => "app"
        CLIENT SETNAME "" => OK
        CLIENT GETNAME => nil
        CLIENT => -ERR wrong number of arguments for 'client' command
        CLIENT NOPE => -ERR unknown subcommand 'NOPE'. Try CLIENT HELP.
        "#,
    );
}

#[test]
fn client_info_shows_what_was_set() {
    converse(
        r#"
        CLIENT SETINFO lib-name mine => OK
        CLIENT SETINFO LIB-VER 1.2 => OK
        CLIENT SETINFO lib-ver "1 3" => -ERR lib-ver cannot contain spaces, newlines or special characters.
        CLIENT SETINFO colour red => -ERR Unrecognized option 'colour'
        SELECT 3 => OK
        +2500 ms
        CLIENT INFO => "id=1 addr=127.0.0.1:50000 laddr=127.0.0.1:6379 name= age=2 idle=0 flags=N db=3 sub=0 psub=0 ssub=0 multi=-1 watch=0 qbuf=0 multi-mem=0 omem=0 tot-mem=7 cmd=client|info user=default resp=2 lib-name=mine lib-ver=1.2\n"
        HELLO 3 SETNAME app => {...
        # The clock is set back to before the connection opened.
        -9000 ms
        CLIENT INFO => ="id=1 addr=127.0.0.1:50000 laddr=127.0.0.1:6379 name=app age=0 idle=0 flags=N db=3 sub=0 psub=0 ssub=0 multi=-1 watch=0 qbuf=0 multi-mem=0 omem=0 tot-mem=10 cmd=client|info user=default resp=3 ...
        "#,
    );
}
