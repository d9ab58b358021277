//! These tests compare JSON paths with another implementation of RFC 9535.

use serde_json::json;
use serde_json_path::JsonPath;

use crate::tests::conversation::Conversation;

/// In this grammar, `%` followed by a letter expands to one of that letter's rules.
const GRAMMAR: &[(char, &[&str])] = &[
    (
        'P',
        &[
            "$%S",
            "$%S%S",
            "$%S [%E]%S",
            "$..[%E]",
            "$.*[?%T]",
            "$..[?%T]",
        ],
    ),
    (
        'S',
        &[
            ".a",
            ".list",
            ".*",
            "..a",
            "..*",
            "[%E]",
            "[ %E , %E ]",
            "..[%E]",
            "[?%T]",
        ],
    ),
    (
        'E',
        &["'a'", "\"b\"", "*", "%I", "%B:%B", "%B : %B:%B", "? %T"],
    ),
    ('I', &["0", "1", "2", "-1", "-2", "9", "-9"]),
    ('B', &["", "%I", "%I"]),
    (
        'T',
        &[
            "%Q",
            "!%Q",
            "%V%C%V",
            "%V %C %V",
            "@%C%L",
            "@.a%C%L",
            "(%T)",
            "! (%T)",
            "%T && %T",
            "%T||%T",
            "match(%V, %R)",
            "!search(@,%R)",
        ],
    ),
    (
        'Q',
        &[
            "@",
            "@.a",
            "@[0]",
            "@.*",
            "@..a",
            "@[1:]",
            "$.list[*]",
            "@[?@>1]",
            "$.none",
        ],
    ),
    (
        'V',
        &[
            "@",
            "@.a",
            "@['b']",
            "@[1]",
            "$.list[1]",
            "$.none",
            "%L",
            "length(@)",
            "length( %V )",
            "count(%Q)",
            "value(%Q)",
        ],
    ),
    // The reference crate departs from the RFC in the remaining comparisons, which have a test of
    // their own.
    ('C', &["==", "!=", "<"]),
    (
        'L',
        &[
            "1",
            "2.0",
            "-1e0",
            "'ab'",
            "\"\\u00e9\"",
            "true",
            "false",
            "null",
        ],
    ),
    ('R', &["'a'", "'a.*'", "'b|é'", "'('", "'.'"]),
];

fn expand(rule: &str, rng: &mut fastrand::Rng) -> String {
    let mut parts = rule.split('%');
    let mut text = String::from(parts.next().unwrap());
    for part in parts {
        let (_, rules) = GRAMMAR
            .iter()
            .find(|(name, _)| part.starts_with(*name))
            .unwrap();
        text += &expand(rng.choice(*rules).unwrap(), rng);
        text += &part[1..];
    }
    text
}

#[test]
fn paths_match_what_the_jsonpath_crate_matches() {
    let document = json!({
        "a": {"a": 1, "b": [true, false, null, {"a": "ab"}]},
        "list": [1, 2, 2.0, -1, "ab", "é", [1, 2], [], {"a": 2, "b": 2}, {"b": 2, "a": 2}],
        "b": true,
    });
    let mut conversation = Conversation::new();
    let mut rng = fastrand::Rng::with_seed(1);
    conversation.ask_words(["JSON.SET", "j", "$", &document.to_string()]);
    let mut nonempty = 0;
    for round in 0..2500 {
        let mut path = expand("%P", &mut rng);
        // The reference parser doubles its time with each nested filter.
        if path.len() > 70 {
            continue;
        }
        let is_mangled = round % 5 == 0 && path.is_ascii() && path.ends_with(']');
        if is_mangled {
            path.remove(rng.usize(path.rfind('[').unwrap()..path.len()));
        }
        let ours = conversation.ask_words(["JSON.GET", "j", &path]);
        match JsonPath::parse(&path) {
            // The reference crate finds no negative index in a filter.
            Ok(_) if is_mangled && path.contains("[-") => {}
            Ok(query) => {
                let theirs = json!(query.query(&document).all()).to_string();
                conversation.ask_words(["SET", "expected", &theirs]);
                assert_eq!(ours, conversation.ask("GET expected"), "{path}");
                nonempty += usize::from(theirs != "[]");
            }
            Err(_) if !path.contains(['?', ':', ',']) => {}
            Err(_) => assert!(ours.starts_with("-ERR invalid JSONPath"), "{path}"),
        }
    }
    assert!(nonempty > 500, "{nonempty}");
}

#[test]
fn only_numbers_and_strings_have_an_order() {
    let mut conversation = Conversation::new();
    conversation.ask(r#"JSON.SET j $ '[1,2,3,"a","b",true,false,null,[1]]'"#);
    for (filter, expected) in [
        ("@>2", "[3]"),
        ("@>=2", "[2,3]"),
        ("@<=2", "[1,2]"),
        ("@>'a'", r#"["b"]"#),
        ("@>true", "[]"),
        ("@>=true", "[true]"),
        ("@<=null", "[null]"),
        ("@[0]>=$.none", r#"[1,2,3,"a","b",true,false,null]"#),
    ] {
        conversation.ask_words(["SET", "expected", expected]);
        let found = conversation.ask_words(["JSON.GET", "j", &format!("$[?{filter}]")]);
        assert_eq!(found, conversation.ask("GET expected"), "{filter}");
    }
}
