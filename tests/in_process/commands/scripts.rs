//! These tests cover Lua scripts and functions.

use crate::config::{Config, Durability};
use crate::tests::conversation::{Conversation, converse};
use crate::tests::rig::config;

#[test]
fn a_script_is_one_record_and_sees_its_own_writes() {
    let mut conversation = Conversation::new();
    conversation.run(
        r#"
        EVAL "redis.call('SET',KEYS[1],ARGV[1]) redis.call('RPUSH',KEYS[2],1.5) return ruvio.call('INCR',KEYS[1])" 2 a l 5 => 6
        LRANGE l 0 -1 => ["1.5"]
        EVAL_RO "return redis.call('GET',KEYS[1])" 1 a => "6" (not logged)
        EVAL_RO "return redis.call('DEL',KEYS[1])" 1 a => -ERR Write commands are not allowed from read-only scripts...
        EVAL_RO "return redis.call('PUBLISH','c','m')" 0 => -ERR Write commands are not allowed from read-only scripts...
        EVAL "return redis.call('TIME')" 0 => ["1800000000", "0"] (not logged)
        EVAL "return redis.call('BLPOP',KEYS[1],0)" 1 none => nil
        "#,
    );
    assert_eq!(conversation.rig.shard.log().last_sequence(), 1);
    conversation.finish();
}

#[test]
fn a_raised_error_undoes_all_writes_and_a_returned_one_does_not() {
    converse(
        r#"
        SET a old PX 60000 => OK
        HSET h f 1 => 1
        EVAL "redis.call('SET',KEYS[1],'new') redis.call('HSET',KEYS[2],'g',2) error('boom')" 2 a h => -ERR user_script:1: boom script: ... (not logged)
        EVAL "redis.call('DEL',KEYS[1]) redis.call('INCR',KEYS[2])" 2 a h => -WRONGTYPE ... (not logged)
        EVAL "redis.call('DEL',KEYS[1]) local t={} t[1]=t return t" 1 a => -ERR the script's reply is nested more than 200 deep (not logged)
        GET a => "old"
        PTTL a => 60000
        HGETALL h => ["f", "1"]
        EVAL "redis.call('SET',KEYS[1],'new') return redis.pcall('INCR',KEYS[2])" 2 a h => -WRONGTYPE ...
        GET a => "new"
        "#,
    );
}

#[test]
fn a_failed_script_rolls_back_the_expiries_that_it_met() {
    converse(
        r#"
        SET a old PX 10 => OK
        +10 ms
        EVAL "redis.call('RPUSH',KEYS[1],'x') error('boom')" 1 a => -ERR ... (not logged)
        EVAL "return redis.call('RPUSH',KEYS[1],'x')" 1 a => 1
        "#,
    );
}

#[test]
fn in_a_transaction_a_script_fails_alone_and_is_rolled_back_with_the_rest() {
    let transaction = r#"
        MULTI => OK
        DEL l => QUEUED
        RPUSH l a => QUEUED
        SWAPDB 0 1 => QUEUED
        SWAPDB 0 1 => QUEUED
        EVAL "redis.call('RPUSH',KEYS[1],'b') redis.call('SADD',KEYS[2],'b')" 2 l s => QUEUED
        EVAL "redis.call('RPUSH',KEYS[1],'c') redis.call('DEL',KEYS[2]) error({err='NO way'})" 2 l s => QUEUED
        SCARD s => QUEUED
        SET l string => QUEUED
        SET s string => QUEUED
        "#;
    let mut conversation = Conversation::new();
    conversation.run("RPUSH l old => 1 \n SADD s old => 1");
    let before = conversation.rig.digest();
    conversation.rig.refuse_writes(true);
    conversation.run(transaction).run("EXEC => -MISCONF full");
    conversation.run(r#"EVAL "return redis.call('DEL',KEYS[1])" 1 l => -MISCONF full"#);
    assert_eq!(conversation.rig.digest(), before);
    conversation.rig.refuse_writes(false);
    let reply = conversation.run(transaction).ask("EXEC");
    assert!(reply.starts_with("[1, 1, OK, OK, nil, -NO way"), "{reply}");
    assert!(reply.ends_with(", 2, OK, OK]"), "{reply}");
    conversation.finish();
}

#[test]
fn keys_built_inside_a_script_can_be_forbidden() {
    let script = r#"EVAL "local id=redis.call('INCR',KEYS[1]) redis.call('HSET',ARGV[1]..id,'n',id) return id" 1 {q}:id"#;
    let mut conversation = Conversation::with_config(Config {
        strict_slots: true,
        script_undeclared_keys: false,
        ..config(Durability::Always)
    });
    conversation.run(&format!(
        r#"
        {script} {{q}}:job: => -ERR Script used the undeclared key '{{q}}:job:1': pass it in KEYS, or turn on script-undeclared-keys... (not logged)
        CONFIG SET script-undeclared-keys yes => OK
        {script} {{other}}:job: => -CROSSSLOT ... (not logged)
        {script} {{q}}:job: => 1
        HGET {{q}}:job:1 n => "1"
        "#
    ));
    assert_eq!(conversation.rig.shard.log().last_sequence(), 1);
    conversation.finish();
}

#[test]
fn some_commands_are_not_for_scripts() {
    let mut conversation = Conversation::new();
    for words in [
        "'MULTI'",
        "'FLUSHALL'",
        "'SWAPDB',0,1",
        "'SELECT',1",
        "'EVAL','',0",
        "'SCRIPT','FLUSH'",
        "'SUBSCRIBE','c'",
        "'CHANGES','START'",
        "'CONFIG','GET','*'",
        "'SAVE'",
        "'HELLO',3",
    ] {
        conversation.run(&format!(
            r#"EVAL "redis.call({words})" 0 => -ERR This Redis command is not allowed from script..."#
        ));
    }
    conversation.run(
        r#"EVAL "redis.call('SET',KEYS[1],('x'):rep(2^24+1))" 1 a => -ERR string exceeds maximum allowed size..."#,
    );
}

#[test]
fn no_script_can_outlast_its_time() {
    let mut conversation = Conversation::new();
    conversation.run("CONFIG SET lua-time-limit 20 => OK");
    conversation.run(r#"CONFIG GET script-max-time-ms => ["script-max-time-ms", "20"]"#);
    for body in [
        "spin()",
        "while true do pcall(spin) end",
        "pcall(spin)",
        "while true do xpcall(spin, spin) end",
        "while true do xpcall(error, spin) end",
        "while true do coroutine.resume(coroutine.create(spin)) end",
        "coroutine.wrap(spin)()",
        "local function f(n) if n>0 then coroutine.wrap(f)(n-1) coroutine.wrap(f)(n-1) end end f(60)",
        "local t={} for i=1,100 do t={t,t} end return t",
        "table.sort({3,2,1}, spin)",
        "load(function() return ' ' end)",
        "string.find(('a'):rep(60), ('a*'):rep(30)..'b')",
    ] {
        conversation.run(&format!(
            r#"EVAL "local function spin() while true do end end redis.call('SET',KEYS[1],1) {body}" 1 a => -ERR Script ran for too long, and was undone (script-max-time-ms is 20)... (not logged)"#
        ));
    }
    conversation.run(r##"FUNCTION LOAD "#!lua name=l\nwhile true do end" => -ERR Error registering functions: ERR Script ran for too long..."##);
    conversation.run("EXISTS a => 0").finish();
}

#[test]
fn running_out_of_memory_or_stack_is_an_error_and_the_next_script_runs() {
    let mut conversation = Conversation::new();
    conversation.run("CONFIG SET script-max-memory-bytes 4mb script-max-time-ms 600000 => OK");
    let out_of_memory = "Script ran out of memory (script-max-memory-bytes is 4194304)";
    for (body, error) in [
        ("return ('x'):rep(2^26)", out_of_memory),
        ("local t={} for i=1,1e9 do t[i]={} end", out_of_memory),
        (
            "local t={} for i=1,1e9 do t[i]=redis.call('ECHO',i) end",
            out_of_memory,
        ),
        (
            "local function f() return 1+f() end f()",
            "user_script:1: stack overflow",
        ),
        ("local function f() ('x'):gsub('x',f) end f()", ""),
        ("local function f() coroutine.wrap(f)() end f()", ""),
    ] {
        conversation.run(&format!(
            r#"
            EVAL "redis.call('SET',KEYS[1],1) {body}" 1 a => -ERR {error}... (not logged)
            EVAL "return #('y'):rep(500000)" 0 => 500000
            "#
        ));
    }
    conversation.finish();
}

#[test]
fn a_script_cannot_add_data_or_work_without_end() {
    converse(
        r#"
        CONFIG SET script-undeclared-keys yes script-max-time-ms 600000 => OK
        EVAL "for i=1,1e9 do redis.call('BF.RESERVE',i,0.01,40000000) redis.call('DEL',i-5) end" 0 => -ERR the script has added more than 1 GiB of data... (not logged)
        DBSIZE => 0
        EVAL "local s=('x'):rep(1e7) while true do redis.call('PUBLISH','c',s) end" 0 => -ERR the script has published more than 128 MiB...
        "#,
    );
}

#[test]
fn a_script_leaves_nothing_for_the_next_and_reaches_nothing_outside() {
    converse(
        r#"
        EVAL "x = 1" 0 => -ERR user_script:1: Attempt to modify a readonly table...
        EVAL "string.len = nil" 0 => -ERR user_script:1: Attempt to modify a readonly table...
        EVAL "rawset(redis, 'call', 1)" 0 => -ERR Attempt to modify a readonly table...
        EVAL "loadstring('x = 1')()" 0 => -ERR [string "x = 1"]:1: Attempt to modify a readonly table...
        EVAL "return {getmetatable('') == false, getmetatable(_G) == false}" 0 => [1, 1]
        EVAL "local _, globals = pairs(_G) globals.x = 1" 0 => -ERR user_script:1: Attempt to modify a readonly table...
        EVAL "for name, value in pairs(redis) do if value == redis.call then return name end end" 0 => "call"
        EVAL "table.insert(math, 'left') return math[1]" 0 => "left"
        EVAL "return math[1]" 0 => nil
        EVAL "table.insert(math, 5, 'left')" 0 => -ERR ...
        EVAL "cjson.encode_number_precision(2) return cjson.encode(1.234)" 0 => "1.2"
        EVAL "return cjson.encode(1.234)" 0 => "1.234"
        EVAL "return select(2, loadstring(string.dump(function() end)))" 0 => "attempt to load a binary chunk"
        EVAL "\x1bLua" 0 => -ERR Error compiling script (new function): attempt to load a binary chunk...
        EVAL "for _, name in ipairs(ARGV) do if rawget(_G, name) then return name end end" 0 os io dofile loadfile require setfenv getfenv newproxy debug print => nil
        "#,
    );
}

#[test]
fn only_loaded_scripts_stay_cached_for_good() {
    let mut conversation = Conversation::new();
    conversation.run(
        r#"
        SCRIPT LOAD "return 1" => "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
        EVAL "return 2" 0 => 2
        EVALSHA_RO 7F923F79FE76194C868D7E1D0820DE36700EB649 0 => 2
        "#,
    );
    for number in 3..503 {
        conversation.run(&format!(r#"EVAL "return {number}" 0 => {number}"#));
    }
    conversation.run(
        "
        SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db 7f923f79fe76194c868d7e1d0820de36700eb649 => [1, 0]
        SCRIPT FLUSH => OK
        EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0 => -NOSCRIPT ...
        ",
    );
}

#[test]
fn large_scripts_are_evicted_for_new_ones() {
    let mut conversation = Conversation::new();
    conversation.run("CONFIG SET script-max-memory-bytes 4mb => OK");
    for number in 10..99 {
        let script = format!("return #'{}{number}'", "x".repeat(100_000));
        assert_eq!(conversation.ask_words(["EVAL", &script, "0"]), "100002");
    }
}

#[test]
fn a_transaction_that_is_not_logged_leaves_the_functions_as_they_were() {
    let mut conversation = Conversation::new();
    conversation
        .run("FUNCTION LOAD old 'return 1' => \"old\"")
        .rig
        .refuse_writes(true);
    conversation.run(
        "
        MULTI => OK
        FUNCTION FLUSH => QUEUED
        FUNCTION LOAD new 'return 2' => QUEUED
        SET a 1 => QUEUED
        EXEC => -MISCONF full
        FCALL old 0 => 1
        FCALL new 0 => -ERR Function not found
        ",
    );
}

#[test]
fn functions_come_in_libraries_or_alone() {
    converse(
        r##"
        FUNCTION LOAD "#!lua name=l\nlocal call = redis.call redis.register_function('add', function(keys, args) return call('INCRBY', keys[1], args[1]) end)" => "l"
        FCALL ADD 1 n 5 => 5
        FCALL_RO add 1 n 5 => -ERR Can not execute a script with write flag using *_ro command.
        FUNCTION LOAD add "return 1" => -ERR Function add already exists
        FUNCTION LOAD REPLACE "#!lua name=l\nerror('x')" => -ERR Error registering functions: ERR user_function:2: x
        FUNCTION LOAD REPLACE "#!lua name=l\nredis.call('PING')" => -ERR Error registering functions: ERR commands cannot be run while a library is being loaded
        FCALL add 1 n 1 => 6
        FUNCTION LOAD l "return redis.call('GET', KEYS[1])" => "l"
        FCALL add 0 => -ERR Function not found
        FCALL_RO l 1 n => "6"
        FUNCTION LIST WITHCODE => [["library_name", "l", "engine", "LUA", "functions", [["name", "l", "description", nil, "flags", []]], "library_code", "return redis.call(\'GET\', KEYS[1])"]]
        FUNCTION DELETE l => OK
        FUNCTION STATS => ["running_script", nil, "engines", ["LUA", ["libraries_count", 0, "functions_count", 0]]]
        "##,
    );
}
