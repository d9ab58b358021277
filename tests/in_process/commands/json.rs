//! These tests cover JSON documents.

mod effects;
mod limits;
mod paths;

use crate::tests::conversation::{Conversation, converse};

#[test]
fn set_replaces_values_and_adds_members_at_the_end() {
    converse(
        r#"
        JSON.SET j $.a 1 => -ERR new objects must be created at the root (not logged)
        JSON.SET j $ 1 XX => nil (not logged)
        JSON.SET j $ '{"z": 1, "a": {"z": [1, 2]}}' NX => OK
        TYPE j => json
        JSON.SET j . 1 NX => nil (not logged)
        JSON.SET j $.b 2 XX => nil (not logged)
        JSON.SET j $.z 2 NX => nil (not logged)
        JSON.SET j $.z 1 => OK (not logged)
        JSON.SET j b 2.0 => OK
        JSON.SET j $.a.z[-1] null xx => OK
        JSON.GET j => "{\"z\":1,\"a\":{\"z\":[1,null]},\"b\":2.0}"
        JSON.SET j $..z 0 => OK
        JSON.GET j => "{\"z\":0,\"a\":{\"z\":0},\"b\":2.0}"
        JSON.SET j $..* [] => OK
        JSON.GET j => "{\"z\":[],\"a\":[],\"b\":[]}"
        JSON.SET j $ '{"b":[],"a":[],"z":[]}' => OK
        JSON.OBJKEYS j => ["b", "a", "z"]
        JSON.SET j $.x.y 1 => nil (not logged)
        JSON.SET j $.a.y 1 => nil (not logged)
        JSON.SET j $.a[0] 1 => -ERR array index out of range
        JSON.SET j $..y 1 => -ERR wrong static path
        JSON.SET j $ {bad => -ERR key must be a string at line 1 column 2 (not logged)
        JSON.SET j $ 1e999 => -ERR number out of range...
        JSON.SET j $ 1 NX XX => -ERR syntax error
    "#,
    );
}

#[test]
fn get_gives_matches_or_a_bare_value_in_any_layout() {
    converse(
        r#"
        JSON.GET j => nil
        JSON.SET j $ '{"a":[1,{"a":2},[]],"a b":"x","$c-d":{}}' => OK
        JSON.GET j $..a => "[[1,{\"a\":2},[]],2]"
        JSON.GET j .a[0] => "1"
        JSON.GET j a[1].a => "2"
        JSON.GET j '["a b"]' => "\"x\""
        JSON.GET j "$[ 'a b' ]" => "[\"x\"]"
        JSON.GET j $c-d => "{}"
        JSON.GET j noescape $.a.[0] => "[1]"
        JSON.GET j .a[*] => "1"
        JSON.GET j $.nothing => "[]"
        JSON.GET j nothing => -ERR Path '$.nothing' does not exist
        JSON.GET j .a[0] a[2] => "{\".a[0]\":1,\"a[2]\":[]}"
        JSON.GET j .a[0] $.x .a[0] => "{\".a[0]\":[1],\"$.x\":[]}"
        JSON.GET j .a[0] .x => -ERR Path '$.x' does not exist
        JSON.GET j INDENT - NEWLINE "\n" .a SPACE _ => "[\n-1,\n-{\n--\"a\":_2\n-},\n-[]\n]"
        JSON.GET j INDENT => -ERR syntax error
        JSON.GET j $. => -ERR invalid JSONPath: it ends too early
        JSON.GET j $.a] => -ERR invalid JSONPath: unexpected ']'
        JSON.GET j $[?@[-3]==1][0] => "[1]"
        JSON.GET j $[?value(@[-3:-2])==1][0] => "[1]"
        JSON.GET j $[?@==] => -ERR invalid JSONPath...
        JSON.GET j "\xff" => -ERR invalid JSONPath: it is not UTF-8
    "#,
    );
}

#[test]
fn paths_match_what_the_jsonpath_crate_matches_with_the_whole_path() {
    let text =
        r#"{"max":2,"a":[{"n":1,"s":"ab]"},{"n":3,"s":"it's","a":[4,5]},[6,{"n":2}]],"é":0}"#;
    let mut conversation = Conversation::new();
    let document = serde_json::from_str(text).unwrap();
    conversation.ask_words(["JSON.SET", "j", "$", text]);
    for path in r#"
        $..*
        $..*..n
        $ .a [-1] [1]
        $.é
        $['\u00e9',"max",'max']
        $..[0,-1]
        $.a[::-1]
        $..[1:]
        $.a[?@.n > $.max].s
        $..[?(@.n <= $.max && !(@.s))]
        $.a[?@.a[?@ > $.max]].n
        $.a[?@.s == 'it\'s' || @.s == "ab]"].n
        $.a[?match(@.s, '[a-b]{2}.')].n
        $..[?search(@, "t'")]
        $.a[?count(@..*) > length($.a), 0]
        $..[?value(@..n) == 2]
    "#
    .trim()
    .lines()
    .map(str::trim)
    {
        let matches = serde_json_path::JsonPath::parse(path)
            .unwrap()
            .query(&document);
        assert!(!matches.is_empty(), "{path}");
        let expected = format!(
            "\"{}\"",
            serde_json::to_vec(&matches).unwrap().escape_ascii()
        );
        assert_eq!(
            conversation.ask_words(["JSON.GET", "j", path]),
            expected,
            "{path}"
        );
    }
}

#[test]
fn mset_is_all_or_nothing_and_each_triple_sees_those_before_it() {
    converse(
        r#"
        JSON.MSET a $ {} b $ [1] a $.x {} a $.x.y 1 => OK
        JSON.MSET a $.p 1 a $.q 2 a $.x.y 3 => OK
        JSON.MSET a $.x [0,0] a $.x[*] 5 a $.p 2 a $.p 1 => OK
        JSON.MSET b $ 2 a $.x 1 a $.x.y 1 => -ERR Path '$.x.y' does not exist (not logged)
        JSON.MSET b $ 2 c $.x 1 => -ERR new objects must be created at the root (not logged)
        JSON.MSET b $ 2 a $ => -ERR wrong number of arguments for 'json.mset' command
        SET s x => OK
        JSON.MSET b $ 2 s $ 1 => -WRONGTYPE... (not logged)
        JSON.MGET a b s none . => ["{\"x\":[5,5],\"p\":1,\"q\":2}", "[1]", nil, nil]
        JSON.MGET a b $.p => ["[1]", "[]"]
        JSON.MGET a b .p => ["1", nil]
    "#,
    );
}

#[test]
fn merge_follows_rfc_7396() {
    converse(
        r#"
        JSON.MERGE j $.a 1 => -ERR new objects must be created at the root
        JSON.MERGE j $ '{"a":{"b":1,"c":2},"d":[null],"e":null}' => OK
        JSON.MERGE j $ '{"a":{"b":1},"x":null}' => OK (not logged)
        JSON.MERGE j $ '{"f":{"g":null},"a":{"b":null,"h":3,"c":4},"d":{"i":5}}' => OK
        JSON.GET j => "{\"a\":{\"c\":4,\"h\":3},\"d\":{\"i\":5},\"f\":{}}"
        JSON.MERGE j $.k [1] => OK
        JSON.MERGE j $.k[0] null => OK
        JSON.MERGE j $.d null => OK
        JSON.MERGE j $.d null => OK (not logged)
        JSON.MERGE j $.x.y 1 => nil (not logged)
        JSON.GET j => "{\"a\":{\"c\":4,\"h\":3},\"f\":{},\"k\":[null]}"
        JSON.SET j $ '{"a":{"a":{"b":1}}}' => OK
        JSON.MERGE j $..a '{"b":null,"a":{"b":null,"c":1}}' => OK
        JSON.GET j => "{\"a\":{\"a\":{\"a\":{\"c\":1},\"c\":1}}}"
    "#,
    );
}

#[test]
fn del_and_clear_count_the_outermost_matches() {
    converse(
        r#"
        JSON.DEL j => 0 (not logged)
        JSON.CLEAR j => -ERR could not perform this operation on a key that doesn't exist
        JSON.SET j $ '{"a":{"a":1},"b":[0,[1,2],2,[3,4],4],"c":{"a":2,"d":1.5},"e":"s"}' => OK
        JSON.DEL j $..a => 2
        JSON.DEL j .nothing => 0 (not logged)
        JSON.DEL j $.b[4,2,-1] => 2
        JSON.FORGET j $..[0] => 3
        JSON.GET j => "{\"b\":[[2],[4]],\"c\":{\"d\":1.5},\"e\":\"s\"}"
        JSON.CLEAR j $.c.d => 1
        JSON.GET j .c => "{\"d\":0}"
        JSON.CLEAR j $..* => 2
        JSON.CLEAR j $.* => 0 (not logged)
        JSON.GET j => "{\"b\":[],\"c\":{},\"e\":\"s\"}"
        JSON.CLEAR j => 1
        JSON.GET j => "{}"
        JSON.DEL j $ extra => -ERR syntax error
        JSON.DEL j $ => 1
        EXISTS j => 0
    "#,
    );
}

#[test]
fn types_lengths_and_names() {
    converse(
        r#"
        JSON.TYPE j => nil
        JSON.STRLEN j => nil
        JSON.ARRLEN j => nil
        JSON.OBJLEN j => nil
        JSON.OBJKEYS j => nil
        JSON.OBJLEN j $ => -ERR could not perform...
        JSON.SET j $ '{"s":"é","a":[1,1.0,true,null],"o":{"y":1,"x":2}}' => OK
        JSON.TYPE j => "object"
        JSON.TYPE j $.* => ["string", "array", "object"]
        JSON.TYPE j $.a.* => ["integer", "number", "boolean", "null"]
        JSON.TYPE j .x => nil
        JSON.STRLEN j $.* => [2, nil, nil]
        JSON.STRLEN j s => 2
        JSON.STRLEN j => -WRONGTYPE wrong type of path value - expected string but found object
        JSON.ARRLEN j $.* => [nil, 4, nil]
        JSON.ARRLEN j a => 4
        JSON.ARRLEN j x => -ERR Path '$.x' does not exist
        JSON.OBJLEN j $.* => [nil, nil, 2]
        JSON.OBJLEN j => 3
        JSON.OBJLEN j x => nil
        JSON.OBJKEYS j $.* => [nil, nil, ["y", "x"]]
        JSON.OBJKEYS j $.x => []
    "#,
    );
}

#[test]
fn booleans_numbers_and_strings_change_in_place() {
    converse(
        r#"
        JSON.TOGGLE j => -ERR could not perform...
        JSON.SET j $ '[true,1,0.1,"a"]' => OK
        JSON.TOGGLE j $[0,0,1] => [0, 0, nil]
        JSON.TOGGLE j [0] => "true"
        JSON.TOGGLE j [1] => -ERR Path '$[1]' does not exist or not a bool
        JSON.NUMINCRBY j $.* 2 => "[null,3,2.1,null]"
        JSON.NUMINCRBY j [1] 0 => "3" (not logged)
        JSON.NUMMULTBY j .* 2 => "4.2"
        JSON.NUMMULTBY j [1] 0.5 => "3.0"
        JSON.NUMINCRBY j $.x 1 => "[]" (not logged)
        JSON.NUMINCRBY j [0] 1 => -ERR Path '$[0]' does not exist or does not contains a number
        JSON.STRAPPEND j $.* '"\n"' => [nil, nil, nil, 2]
        JSON.STRAPPEND j [3] '""' => 2 (not logged)
        JSON.STRAPPEND j [3] 1 => -WRONGTYPE wrong type of path value - expected string but found integer
        JSON.STRAPPEND j '"b"' => -ERR Path '$' does not exist or not a string
        JSON.GET j => "[true,3.0,4.2,\"a\\n\"]"
        JSON.SET j $ [9223372036854775807,1,1e308,0.0] => OK
        JSON.NUMINCRBY j $[0,1] 1 => -ERR numeric overflow (not logged)
        JSON.NUMMULTBY j [0] -2 => -ERR numeric overflow
        JSON.NUMMULTBY j [2] 10 => -ERR result is not a number
        JSON.NUMINCRBY j [1] nan => -ERR expected...
        JSON.NUMINCRBY j [1] true => -ERR bad input number
        JSON.NUMINCRBY j [0] -1 => "9223372036854775806"
        JSON.NUMMULTBY j [3] -1 => "-0.0"
        JSON.GET j [3] => "-0.0"
    "#,
    );
}

#[test]
fn arrays_grow_and_shrink_also_inside_one_another() {
    converse(
        r#"
        JSON.SET j $ '{"a":[[1],2],"n":0}' => OK
        JSON.ARRINSERT j $..* 0 7 8 => [4, nil, 3, nil, nil]
        JSON.ARRAPPEND j a '"x"' {} => 6
        JSON.ARRINSERT j a -1 9 => 7
        JSON.GET j a => "[7,8,[7,8,1],2,\"x\",9,{}]"
        JSON.ARRINSERT j $..* 4 0 => -ERR index out of bounds (not logged)
        JSON.ARRINSERT j a -8 0 => -ERR index out of bounds
        JSON.ARRAPPEND j n 1 => -ERR Path '$.n' does not exist or not an array
        JSON.ARRAPPEND j a 1 2,3 => -ERR trailing characters... (not logged)
        JSON.ARRINDEX j $.* [7,8,1] => [2, nil]
        JSON.ARRINDEX j a 9 -2 => 5
        JSON.ARRINDEX j a 9 0 5 => -1
        JSON.ARRINDEX j a 9 0 -1 => 5
        JSON.ARRINDEX j a 7 1 0 => -1
        JSON.ARRINDEX none . 1 => -ERR could not perform...
        JSON.ARRPOP j a => "{}"
        JSON.ARRPOP j a 99 => "9"
        JSON.ARRPOP j $.* -99 => ["7", nil]
        JSON.ARRTRIM j a 0 99 => 4 (not logged)
        JSON.ARRTRIM j $..[?@[0]] 1 -2 => [2, 1]
        JSON.GET j a => "[[8],2]"
        JSON.ARRTRIM j a[0] 1 1 => 0
        JSON.ARRPOP j a[0] => nil (not logged)
        JSON.ARRTRIM j a 1 0 => 0
        JSON.ARRINDEX j a 1 => -1
        JSON.GET j => "{\"a\":[],\"n\":0}"
    "#,
    );
}

#[test]
fn resp3_has_numbers_and_nests_types() {
    Conversation::new()
        .use_resp3()
        .run(
            r#"
        JSON.TYPE j => [nil]
        JSON.SET j $ [1,1.5,true] => OK
        JSON.TYPE j => ["array"]
        JSON.TYPE j $[:2] => [["integer", "number"]]
        JSON.NUMINCRBY j $.* 1 => [2, ,2.5, nil]
        JSON.NUMMULTBY j [0] 2 => [4]
        JSON.TOGGLE j $.* => [nil, nil, 0]
        JSON.ARRPOP j $ => ["false"]
        JSON.GET j => "[4,2.5]"
    "#,
        )
        .finish();
}

#[test]
fn a_document_is_a_key_like_any_other() {
    converse(
        r#"
        JSON.SET j $ [] => OK
        PEXPIRE j 100 => 1
        JSON.SET j $ [1] => OK
        JSON.MSET j $ [2] j $[0] 3 => OK
        JSON.ARRAPPEND j . 4 => 2
        RENAME j k => OK
        PTTL k => 100
        JSON.GET k => "[3,4]"
        GET k => -WRONGTYPE...
        +100 ms
        JSON.SET k $ 1 NX => OK
        PTTL k => -1
        SET k x => OK
        JSON.SET k $ 1 => -WRONGTYPE...
        JSON.GET k => -WRONGTYPE...
        JSON.DEL k => -WRONGTYPE...
    "#,
    );
}
