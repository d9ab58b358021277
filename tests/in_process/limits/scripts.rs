//! These tests cover the limits on scripts and functions.

use super::{Client, assert_starts, wants_large};

const TOO_MANY: &str = "ERR at most 100000 scripts, and as many functions, can be loaded";
const TOO_LONG: &str = "-ERR Script ran for too long, and was undone (script-max-time-ms is 100)";

/// Checks that Lua's stack has room for a call's arguments, whatever else the engine holds.
fn assert_runs_a_call_of_7900_strings(client: &mut Client) {
    let script =
        "local t = {} for i = 1, 7899 do t[i] = 'k' .. i end return redis.call('ECHO', unpack(t))";
    assert_starts(client.eval(script), "-ERR Wrong number of args");
}

fn load_scripts(client: &mut Client, count: usize) -> Vec<String> {
    let load = |number| {
        let reply = client.ask(["SCRIPT", "LOAD", &format!("return {number}")]);
        assert_starts(&reply, "\"");
        reply.replace('"', "")
    };
    (0..count).map(load).collect()
}

fn load_library(client: &mut Client, name: &str, function_count: usize) -> String {
    let code = format!(
        "#!lua name={name}
        for i = 1, {function_count} do
            redis.register_function{{function_name = '{name}_' .. i, description = 'is ' .. i,
                callback = function() return i end}}
        end"
    );
    client.ask(["FUNCTION", "LOAD", "REPLACE", &code])
}

#[test]
fn a_hundred_thousand_scripts_can_be_loaded() {
    let mut client = Client::new();
    let names = load_scripts(&mut client, 100_000);
    let one_more = ["SCRIPT", "LOAD", "return 'more'"];
    assert_eq!(client.ask(one_more), format!("-{TOO_MANY}"));
    assert_eq!(load_scripts(&mut client, 1), names[..1]);
    for number in [0, 8000, 99_999] {
        let reply = client.ask(["EVALSHA", &names[number], "0"]);
        assert_eq!(reply, number.to_string());
    }
    assert_eq!(client.eval("return 'more'"), "\"more\"");
    assert_runs_a_call_of_7900_strings(&mut client);
    client.run("SCRIPT FLUSH");
    assert_starts(client.ask(one_more), "\"");
}

#[test]
fn one_library_can_have_a_hundred_thousand_functions() {
    let mut client = Client::new();
    client.run("CONFIG SET script-max-time-ms 600000");
    assert_eq!(load_library(&mut client, "a", 100_000), "\"a\"");
    assert_eq!(load_library(&mut client, "b", 1), format!("-{TOO_MANY}"));
    assert_eq!(client.run("FCALL a_100000 0"), "100000");
    assert_runs_a_call_of_7900_strings(&mut client);
    client.run("FUNCTION DELETE a");
    assert_eq!(load_library(&mut client, "b", 1), "\"b\"");
}

#[test]
fn many_libraries_fit_beside_as_many_scripts() {
    let mut client = Client::new();
    let count = if wants_large() { 100_000 } else { 8100 };
    load_scripts(&mut client, count);
    for number in 0..count {
        let name = format!("l{number}");
        assert_eq!(load_library(&mut client, &name, 1), format!("\"{name}\""));
    }
    assert_eq!(client.run("FCALL l8099_1 0"), "1");
    assert!(
        client
            .run("FUNCTION LIST LIBRARYNAME l8099 WITHCODE")
            .contains("is 1")
    );
    assert_runs_a_call_of_7900_strings(&mut client);
    if wants_large() {
        assert_eq!(load_library(&mut client, "more", 1), format!("-{TOO_MANY}"));
        client.run("FUNCTION FLUSH");
        client.run("CONFIG SET script-max-time-ms 600000");
        assert!(load_library(&mut client, "all", 100_001).contains(TOO_MANY));
    }
}

#[test]
fn loaded_programs_leave_a_quarter_of_the_memory_to_run_in() {
    for load in [&["SCRIPT", "LOAD"][..], &["FUNCTION", "LOAD", "NAME"]] {
        let mut client = Client::new();
        client.run("CONFIG SET script-max-memory-bytes 4mb");
        let mut load_next = |number: usize| {
            let words = load
                .iter()
                .map(|word| word.replace("NAME", &format!("f{number}")));
            client.ask(words.chain([format!("return '{number:050000}'")]))
        };
        let replies = Vec::from_iter((0..100).map(&mut load_next));
        assert_starts(&replies[20], "\"");
        for reply in &replies[70..] {
            assert_starts(
                reply,
                "-ERR loaded scripts and functions can take at most three",
            );
        }
        assert_eq!(client.eval("return #('x'):rep(900000)"), "900000");
    }
}

#[test]
fn the_code_of_all_libraries_is_as_long_as_the_memory_limit() {
    let mut client = Client::new();
    client.run("CONFIG SET script-max-memory-bytes 1mb");
    let half = " ".repeat(512 << 10);
    assert_eq!(client.ask(["FUNCTION", "LOAD", "a", &half]), "\"a\"");
    assert_eq!(client.ask(["FUNCTION", "LOAD", "b", &half]), "\"b\"");
    let one_more = ["FUNCTION", "LOAD", "c", " "];
    assert_starts(client.ask(one_more), "-ERR the libraries' code would be");
    client.run("FUNCTION DELETE a");
    assert_eq!(client.ask(one_more), "\"c\"");
}

#[test]
fn a_deleted_library_gives_its_memory_back() {
    let mut client = Client::new();
    client.run("CONFIG SET script-max-memory-bytes 4mb");
    let code = "#!lua name=l\nlocal big = ('x'):rep(2e6) \
        redis.register_function('f', function() return #big end)";
    for _ in 0..3 {
        assert_eq!(client.ask(["FUNCTION", "LOAD", code]), "\"l\"");
        client.run("FUNCTION DELETE l");
        assert_eq!(client.eval("return #('y'):rep(3e6)"), "3000000");
    }
}

#[test]
fn the_last_500_scripts_of_eval_stay_cached() {
    let mut client = Client::new();
    let exists = "SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db";
    for (others, reply) in [(499, "[1]"), (500, "[0]")] {
        client.eval("return 1");
        for number in 0..others {
            client.eval(&format!("return {others}, {number}"));
        }
        assert_eq!(client.run(exists), reply);
    }
}

#[test]
fn a_name_has_up_to_1024_characters() {
    let mut client = Client::new();
    let mut load = |len| client.ask(["FUNCTION", "LOAD", &"f".repeat(len), "return 1"]);
    assert_starts(load(1024), "\"fff");
    assert_starts(load(1025), "-ERR Library names can be at most 1024");
}

#[test]
fn a_reply_of_any_kind_nests_200_deep() {
    let mut client = Client::new();
    for wrap in ["{t}", "{map = {key = t}}", "{set = {[t] = true}}"] {
        let mut nest = |depth| {
            client.eval(&format!(
                "local t = 7 for i = 1, {depth} do t = {wrap} end return t"
            ))
        };
        assert_eq!(nest(200).matches('[').count(), 200, "{wrap}");
        assert_eq!(
            nest(201),
            "-ERR the script's reply is nested more than 200 deep"
        );
    }
}

#[test]
fn a_call_takes_7900_values_and_more_are_an_error() {
    let mut client = Client::new();
    let list = |count| format!("local t = {{}} for i = 1, {count} do t[i] = tostring(i) end");
    let push = |count| {
        format!(
            "{} return redis.call('RPUSH', KEYS[1], unpack(t))",
            list(count)
        )
    };
    assert_eq!(client.ask(["EVAL", &push(7898), "1", "list"]), "7898");
    assert_starts(client.ask(["EVAL", &push(8000), "1", "list"]), "-ERR");
    // In between, a function may run out of stack at any point, and must not end the process.
    for count in (7940..8000).step_by(if wants_large() { 1 } else { 20 }) {
        for function in [
            "redis.call",
            "cmsgpack.pack",
            "string.gsub",
            "math.max",
            "string.format",
        ] {
            let script = format!("{} pcall({function}, unpack(t)) return 1", list(count));
            assert_eq!(client.eval(&script), "1", "{function} {count}");
        }
    }
}

#[test]
fn keys_arguments_and_replies_are_not_limited_to_7900() {
    let mut client = Client::new();
    let script = "for i = 1, #ARGV do redis.call('RPUSH', KEYS[1], ARGV[i]) end
        local all = redis.call('LRANGE', KEYS[1], 0, -1)
        return cmsgpack.unpack(cmsgpack.pack(cjson.decode(cjson.encode(all))))";
    let numbers = (0..9000).map(|number| number.to_string());
    let words = ["EVAL", script, "1", "list"].map(String::from).into_iter();
    assert_starts(client.call(words.chain(numbers)), "*9000\r\n$1\r\n0\r\n");
}

#[test]
fn a_library_function_builds_256_mib() {
    if !wants_large() {
        return;
    }
    let mut client = Client::new();
    client.run("CONFIG SET script-max-memory-bytes 1gb script-max-time-ms 600000");
    assert_eq!(client.eval("return #('x'):rep(2^28)"), "268435456");
    assert!(
        client
            .eval("return #('x'):rep(2^28 + 1)")
            .contains("resulting string too large")
    );
}

/// Left to run, most of these would take minutes or hours, and the others seconds. The time is not
/// measured: the error shows that the script was ended.
#[test]
fn no_slow_step_outlasts_the_limit() {
    let mut client = Client::new();
    client.run("CONFIG SET script-max-time-ms 100");
    let digits = "local s = ('0'):rep(2e7) .. 1 local t = {} for i = 1, 7000 do t[i] = s end";
    // Lua's hash skips the last bytes but one of a long string, so these strings all collide.
    let colliding =
        "local function name(i, len) return ('x'):rep(len - 7) .. 100000 + i .. 'x' end";
    let quoted = (100_000..160_000).map(|number| format!("'{number:0230}x',"));
    let constants = format!("return {{{}}}", String::from_iter(quoted));
    for script in [
        &format!("{digits} return math.max(unpack(t))"),
        &format!("{digits} return math.min(unpack(t))"),
        &format!("{digits} return string.char(unpack(t))"),
        &format!("{digits} return ('%d'):rep(7000):format(unpack(t))"),
        &format!("{digits} return bit.band(unpack(t))"),
        &format!("{digits} return struct.pack(('b'):rep(7000), unpack(t))"),
        &format!("{digits} while true do local n = s + s end"),
        &format!("{digits} coroutine.wrap(function() while true do local n = -s end end)()"),
        &format!("{digits} while true do tonumber(s) end"),
        &format!("{digits} while true do redis.sha1hex(s) end"),
        &format!("{digits} table.foreach(t, function(i, s) math.floor(s) end)"),
        &format!("{digits} table.sort(t)"),
        &format!(
            "{digits} local o = setmetatable({{}}, {{__concat = select}}) return {}o",
            "s .. ".repeat(150)
        ),
        r"local s = ('\0'):rep(5e7) while s <= s do end",
        "local s = ('x'):rep(2e7) while true do local longer = s .. 'y' end",
        "local t = {} for i = 1, 1e5 do t[i] = {} end while true do collectgarbage() end",
        &format!("{colliding} local t = {{}} for i = 1, 1e5 do t[i] = name(i, 300) end"),
        &constants,
        &format!("return {}1", "a or ".repeat(60_000)),
        "loadstring('return ' .. ('a or '):rep(6e4) .. 1)",
    ] {
        let reply = client.eval(script);
        assert!(reply.starts_with(TOO_LONG), "{script:.200}: {reply}");
        client.run("SCRIPT FLUSH");
    }
    let arguments = (100_000..200_000).map(|number| format!("{number:0230}x"));
    let words = ["EVAL", "return 1", "0"].map(String::from).into_iter();
    assert_starts(client.ask(words.chain(arguments)), TOO_LONG);
}

#[test]
fn a_script_that_is_stopped_leaves_nothing_for_the_next() {
    let mut client = Client::new();
    client.run("CONFIG SET script-max-time-ms 100");
    let script = "table.insert(math, 'left') while true do end";
    assert_starts(client.ask(["EVAL", script, "0", "secret"]), TOO_LONG);
    client.run("CONFIG SET script-max-time-ms 600000");
    let code = "#!lua name=l\nredis.register_function('look', function()
        return {math[1] == nil, rawget(_G, 'ARGV') == nil, 'a' < 'b'} end)";
    client.ask(["FUNCTION", "LOAD", code]);
    assert_eq!(client.run("FCALL look 0"), "[1, 1, 1]");
}

#[test]
fn a_long_chain_of_conditions_compiles() {
    let mut client = Client::new();
    let script = format!(
        "local a, n = false, 0 {} return n",
        "n = a or n + 1 ".repeat(25_000)
    );
    assert_eq!(client.eval(&script), "25000");
}
