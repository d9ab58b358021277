//! These tests cover documents and paths that are too large, too deep or too costly.

use crate::config::{Config, Durability};
use crate::tests::conversation::Conversation;
use crate::tests::rig::config;

const TOO_COSTLY: &str = "-ERR the path takes too much work to evaluate";

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

fn zeros(count: usize) -> String {
    format!("[{}0]", "0,".repeat(count - 1))
}

#[test]
fn a_document_has_128_levels_however_it_is_built() {
    let too_deep = "-ERR a JSON document can be nested at most 128 levels deep (not logged)";
    let [d64, d65, d127, d128, d129, huge] = [64, 65, 127, 128, 129, 20_000].map(nested);
    let middle = "[0]".repeat(63);
    let bottom = "[0]".repeat(127);
    Conversation::new()
        .run(&format!(
            r#"JSON.SET j $ {d129} => {too_deep}
            JSON.SET j $ {huge} => {too_deep}
            JSON.SET j $ {d128} => OK
            JSON.ARRAPPEND j ${bottom} [] => {too_deep}
            JSON.ARRAPPEND j ${bottom} 1 => [1]
            JSON.SET j ${bottom}[0] {{}} => {too_deep}
            JSON.MERGE j ${bottom} '{{"a":{{}}}}' => {too_deep}
            JSON.ARRAPPEND j $ {d128} => {too_deep}
            JSON.ARRAPPEND j $ {d127} => [2]
            JSON.SET k $ {d64} => OK
            JSON.ARRAPPEND k {middle} {d65} => {too_deep}
            JSON.ARRAPPEND k {middle} {d64} => 1
            COPY k copy => 1
            JSON.GET copy => "{d128}""#
        ))
        .finish();
}

#[test]
fn a_document_can_reach_the_value_limit_exactly() {
    let too_large =
        "-ERR document exceeds maximum allowed size (max-value-bytes is 1024) (not logged)";
    let mut conversation = Conversation::with_config(Config {
        max_value_bytes: 1024,
        ..config(Durability::Everysec)
    });
    for (command, growth) in [
        ("JSON.SET j $.o.a 1", 5),
        ("JSON.SET j $.a[*] 100", 4),
        ("JSON.MSET j $.o.a 1 j $.o.b 1", 11),
        ("JSON.MSET j $.o.a 1 j $.o.a 22", 6),
        (r#"JSON.MERGE j $.p '{"x":null,"abc":1,"b":1}'"#, 8),
        ("JSON.ARRAPPEND j $..* 1 2", 7),
        (r#"JSON.STRAPPEND j s '"\n"'"#, 2),
        ("JSON.NUMMULTBY j $.a[*] 0.5", 4),
        ("JSON.TOGGLE j t", 1),
    ] {
        for excess in [1, 0] {
            let text = r#"{"o":{},"p":{"x":1},"a":[1,1],"e":[],"t":true,"s":"S"}"#;
            let padding = "x".repeat(1024 + excess - growth - (text.len() - 1));
            conversation.run(&format!(
                "JSON.SET j $ '{}' => OK",
                text.replace('S', &padding)
            ));
            match excess {
                0 => assert!(!conversation.ask(command).starts_with('-'), "{command}"),
                _ => _ = conversation.run(&format!("{command} => {too_large}")),
            }
        }
        assert_eq!(
            conversation
                .ask("JSON.GET j")
                .replace("\\\"", "'")
                .replace("\\\\", "/")
                .len(),
            1026
        );
    }
    conversation.finish();
}

#[test]
fn a_write_is_refused_before_its_matches_or_its_ops_take_too_much_memory() {
    const TOO_LARGE: &str = "-ERR the path takes too much memory to evaluate";
    let mut conversation = Conversation::new();
    let long_key = "k".repeat(1 << 20);
    conversation.ask_words(["JSON.SET", &long_key, "$", &zeros(200)]);
    assert_eq!(
        conversation.ask_words(["JSON.SET", &long_key, "$[*]", "1"]),
        TOO_LARGE
    );
    let deep = "[".repeat(120) + &zeros(1000) + &"]".repeat(120);
    conversation.ask_words(["JSON.SET", "j", "$", &deep]);
    let path = format!("${}[{}*]", "[0]".repeat(120), "*,".repeat(100));
    assert_eq!(conversation.ask_words(["JSON.DEL", "j", &path]), TOO_LARGE);
}

#[test]
fn costly_paths_are_refused() {
    let mut conversation = Conversation::new();
    let text = format!(
        r#"{{"deep":{},"wide":{},"s":["x"]}}"#,
        nested(100),
        zeros(3000)
    );
    conversation.ask_words(["JSON.SET", "j", "$", &text]);
    let filters = |depth| format!("${}{}", "[?@".repeat(depth), "]".repeat(depth));
    let invalid = |reason| format!("-ERR invalid JSONPath: {reason}");
    for (path, error) in [
        (format!("$.deep{}", "..*".repeat(8)), TOO_COSTLY.into()),
        (format!("$.wide[{}*]", "*,".repeat(3000)), TOO_COSTLY.into()),
        ("$.wide[?$.wide[*]]".into(), TOO_COSTLY.into()),
        (
            "$.s[?match(@,'((a{100}){100}){100}')]".into(),
            TOO_COSTLY.into(),
        ),
        (r"$.s[?search(@,'\\w{2000}')]".into(), TOO_COSTLY.into()),
        (
            format!("$.deep{0}[?$.deep{0}[?$.deep{0}]]", "[0]".repeat(95)),
            TOO_COSTLY.into(),
        ),
        (
            "$.s[?match(@,@)]".into(),
            invalid("a regular expression must be a string literal"),
        ),
        (filters(10_000), invalid("nested more than 10 deep")),
        (
            format!("$[?{}", "(".repeat(10_000)),
            invalid("nested more than 10 deep"),
        ),
        (".a".repeat(10_000), invalid("more than 256 segments")),
        (
            format!("$[{}0]", "0,".repeat(40_000)),
            invalid("more than 65536 bytes in brackets"),
        ),
    ] {
        assert_eq!(
            conversation.ask_words(["JSON.GET", "j", &path]),
            error,
            "{path:.60}"
        );
    }
    assert!(conversation.ask_words(["JSON.TYPE", "j", &filters(10)]) == r#"["array"]"#);
}
