//! These tests cover the commands that describe the server, such as `COMMAND` and `TIME`.

use crate::tests::conversation::{Conversation, converse};

#[test]
fn time_is_the_servers_clock() {
    converse(
        r#"
        +1500 ms
        TIME => ["1800000001", "500000"]
        "#,
    );
}

#[test]
fn cluster_knows_only_slots() {
    converse(
        "
        CLUSTER KEYSLOT foo => 12182
        cluster keyslot {foo}bar => 12182
        CLUSTER KEYSLOT => -ERR wrong number of arguments for 'cluster|keyslot' command
        CLUSTER KEYSLOT a b => -ERR wrong number of arguments for 'cluster|keyslot' command
        CLUSTER SLOTS => -ERR cluster mode is disabled
        CLUSTER INFO => -ERR cluster mode is disabled
        ",
    );
}

#[test]
fn command_info_has_the_shape_of_redis_7() {
    converse(
        r#"
        COMMAND INFO GET nope => [["get", 2, [readonly, fast], 1, 1, 1, [@read, @string, @fast], [], [["flags", [RO], "begin_search", ["type", "index", "spec", ["index", 1]], "find_keys", ["type", "range", "spec", ["lastkey", 0, "keystep", 1, "limit", 0]]]], []], nil]
        COMMAND INFO config|GET config|nope command| get|get => [["config|get", -3, [admin], 0, 0, 0, [@admin, @slow, @dangerous], [], [], []], nil, nil, nil]
        COMMAND INFO command => [["command", -1, [], 0, 0, 0, [@slow, @connection], [], [], [["command|count", 2, ...
        HELLO 3 => {...
        COMMAND INFO watch => [["watch", -2, ~[fast], 1, -1, 1, ~[@fast, @transaction], ~[], ~[{"flags": ~[RO], "begin_search": {"type": "index", "spec": {"index": 1}}, "find_keys": {"type": "range", "spec": {"lastkey": -1, "keystep": 1, "limit": 0}}}], ~[]]]
        "#,
    );
}

#[test]
fn without_names_all_commands_are_described() {
    let mut conversation = Conversation::new();
    let all = conversation.ask("COMMAND");
    assert_eq!(all, conversation.ask("COMMAND INFO"));

    let names = conversation.ask("COMMAND LIST");
    let docs = conversation.ask("COMMAND DOCS");
    let names: Vec<_> = names.trim_matches(['[', ']']).split(", ").collect();
    for name in &names {
        assert!(all.contains(&format!("[{name}, ")), "{name}");
        assert!(docs.contains(&format!(r#"{name}, ["summary""#)), "{name}");
    }
    let top_level = names.iter().filter(|name| !name.contains('|'));
    assert_eq!(
        conversation.ask("COMMAND COUNT"),
        top_level.count().to_string()
    );
}

#[test]
fn command_docs_gives_summaries_and_skips_unknown_names() {
    converse(
        r#"
        COMMAND DOCS nope ECHO => ["echo", ["summary", "Replies with the message given.", "group", "connection"]]
        HELLO 3 => {...
        COMMAND DOCS nope => {}
        COMMAND DOCS client => {"client": {"summary": "Describes, labels, pauses or closes connections.", "group": "connection", "subcommands": {"client|id": {"summary": ...
        "#,
    );
}

#[test]
fn command_list_filters_names() {
    converse(
        r#"
        COMMAND LIST FILTERBY PATTERN CONFIG* => any order ["config", "config|get", "config|set", "config|rewrite", "config|resetstat", "config|help"]
        COMMAND LIST FILTERBY ACLCAT Transaction => any order ["multi", "exec", "discard", "watch", "unwatch"]
        COMMAND LIST FILTERBY ACLCAT nope => []
        COMMAND LIST FILTERBY MODULE json => []
        COMMAND LIST FILTERBY COLOUR red => -ERR syntax error
        COMMAND LIST FILTERBY PATTERN => -ERR syntax error
        COMMAND LIST FILTERBY PATTERN a b => -ERR syntax error
        COMMAND LIST all => -ERR syntax error
        "#,
    );
}

#[test]
fn command_getkeys_finds_keys_or_says_why_not() {
    converse(
        r#"
        COMMAND GETKEYS SET a 1 => ["a"] (not logged)
        COMMAND GETKEYS WATCH a b => ["a", "b"]
        COMMAND GETKEYS GET a b => -ERR Invalid number of arguments specified for command
        COMMAND GETKEYS PING a b => -ERR The command has no key arguments
        COMMAND GETKEYS CONFIG GET => -ERR The command has no key arguments
        COMMAND GETKEYS CONFIG NOPE => -ERR Invalid command specified
        COMMAND GETKEYS NOPE a => -ERR Invalid command specified
        "#,
    );
}

#[test]
fn help_lists_subcommands_with_their_summaries() {
    converse(
        "
        CLIENT HELP => [CLIENT <subcommand> [<arg> [value] [opt] ...]. Subcommands are:, ID,     Returns the connection's number., GETNAME, ...
        CONFIG HELP => [CONFIG <subcommand> [<arg> [value] [opt] ...]. Subcommands are:, GET, ...
        COMMAND HELP => [COMMAND <subcommand> [<arg> [value] [opt] ...]. Subcommands are:, (no subcommand), ...
        ",
    );
}
