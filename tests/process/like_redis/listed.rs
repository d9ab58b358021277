//! The commands listed here are compared one by one, and a test checks that no command is left out.

use super::*;

/// The replies to these commands must be the same bytes.
const SAME: &str = r##"
    EVAL "return {1, 2.7, -2.7, 'a', true, false, nil, 5}" 0
    EVAL "return {{double=1.5}, {map={a=1}}, {set={a=true}}, {big_number='12'}, {ok='a\\nb'}, {err='X y'}, type}" 0
    EVAL "return {verbatim_string={format='md', string='hi'}}" 0
    EVAL "redis.setresp(3) return {true, false, type(redis.call('GET', KEYS[1]))}" 1 none
    EVAL "redis.call('HSET', KEYS[1], 'f', 1e17) redis.call('ZADD', KEYS[2], 0.1, 1e-7) redis.call('SADD', KEYS[3], -0)" 3 h z s
    EVAL "return {redis.call('HGETALL', KEYS[1]), redis.call('ZRANGE', KEYS[2], 0, -1, 'WITHSCORES'), redis.call('SMEMBERS', KEYS[3])}" 3 h z s
    EVAL "redis.setresp(3) return {redis.call('HGETALL', KEYS[1]), redis.call('ZRANGE', KEYS[2], 0, -1, 'WITHSCORES'), redis.call('SMEMBERS', KEYS[3])}" 3 h z s
    EVAL "return {redis.call('PING'), redis.call('BLPOP', KEYS[1], 0), redis.pcall('INCR', KEYS[2]), redis.pcall()}" 2 none h
    EVAL "local ok, cause = pcall(redis.call, 'INCR', KEYS[1]) return {type(cause), cause}" 1 h
    EVAL "return select(2, xpcall(function() redis.call('INCR', KEYS[1]) end, function(cause) return cause end))" 1 h
    EVAL "return {redis.error_reply('x'), redis.error_reply('-X y'), redis.status_reply('fine'), redis.status_reply(), redis.sha1hex(1)}" 0
    EVAL "return {cjson.encode(cjson.decode(ARGV[1])), cmsgpack.pack({1, 'a'}), struct.pack('>I2', 258), bit.tohex(-1)}" 0 [1,null,0.1]
    EVAL "local a = 1\nreturn redis.call('NOPE')" 0
    EVAL "return redis.call('GET')" 0
    EVAL "return redis.call('GET', {})" 0
    EVAL "return redis.call('MULTI')" 0
    EVAL "error('boom')" 0
    EVAL "error({err='MINE x'})" 0
    EVAL "error({})" 0
    EVAL "return x" 0
    EVAL "x = 1" 0
    EVAL "return +" 0
    EVAL "redis.setresp(4)" 0
    EVAL "redis.log(9, 'a')" 0
    EVAL "return 1" -1
    EVAL "return 1" 2 a
    EVAL "#!js\nreturn 1" 0
    EVAL "#!lua flags=x\nreturn 1" 0
    EVAL "#!lua flags=no-writes\nreturn redis.call('DEL', KEYS[1])" 1 h
    EVAL_RO "#!lua\nreturn 1" 0
    SCRIPT LOAD "return 1"
    EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0
    EVALSHA_RO e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0
    SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db a
    SCRIPT FLUSH ASYNC
    EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0
    SCRIPT KILL
    FUNCTION LOAD "#!lua name=l\nredis.register_function{function_name='f', callback=function(k, a) return {k, a} end, flags={'no-writes'}, description='d'}"
    FUNCTION LOAD "#!lua name=l\nredis.register_function('g', function() end)"
    FUNCTION LOAD "#!lua name=m\nredis.register_function('F', function() end)"
    FUNCTION LOAD "#!lua name=m\nreturn 1"
    FUNCTION LOAD "#!lua name=m\nredis.register_function('g', 1)"
    FUNCTION LOAD "#!lua\nreturn 1"
    FUNCTION LOAD "return 1"
    FCALL f 1 k a
    FCALL_RO F 0
    FCALL f x
    FUNCTION LIST WITHCODE LIBRARYNAME L*
    FUNCTION STATS
    FUNCTION KILL
    FUNCTION DELETE l
    FUNCTION DELETE l
    FUNCTION FLUSH
    PUBLISH c m ; SPUBLISH c m ; PUBSUB CHANNELS ; PUBSUB SHARDCHANNELS
    CLIENT GETNAME ; CLIENT SETNAME me ; CLIENT GETNAME ; CLIENT SETINFO LIB-VER 1 ; CLIENT UNBLOCK 999
    CLIENT REPLY SKIP ; PING ; CLIENT REPLY OFF ; PING ; CLIENT REPLY ON
    AUTH default any ; AUTH any ; SHUTDOWN ABORT
    CONFIG SET maxmemory-policy volatile-ttl maxmemory 1gb lua-time-limit 4000 notify-keyspace-events mKgxAE
    CONFIG GET maxmemory ; CONFIG GET maxmemory-policy ; CONFIG GET lua-time-limit ; CONFIG GET notify-keyspace-events
    CONFIG RESETSTAT ; CONFIG REWRITE
    COMMAND GETKEYS XREADGROUP GROUP STREAMS c STREAMS a b 0 0 ; COMMAND GETKEYS EVAL s 1 a b
    OBJECT ENCODING h ; OBJECT REFCOUNT h ; OBJECT FREQ h
    SLOWLOG RESET ; SLOWLOG LEN ; SLOWLOG GET ; SLOWLOG GET -2
    CLIENT LIST TYPE x ; CLIENT LIST ID x ; CLIENT LIST x ; CLIENT LIST TYPE replica
    CLIENT KILL 127.0.0.1:1 ; CLIENT KILL ID 0 ; CLIENT KILL ID 999 ; CLIENT KILL USER x ; CLIENT KILL MAXAGE 0 ; CLIENT KILL TYPE normal
    CLIENT PAUSE x ; CLIENT PAUSE -1 ; CLIENT PAUSE 1 x ; CLIENT PAUSE 1000 WRITE ; CLIENT UNPAUSE
    ACL SETUSER a on >p %R~r* %W~w* ~x* &c* +@read -get +config|get +publish (+set ~s*) ; ACL USERS ; ACL WHOAMI ; ACL GETUSER b
    ACL SETUSER a +nope ; ACL SETUSER a (+get ; ACL SETUSER a %X~a ; ACL SETUSER a allkeys ~a ; ACL SETUSER a allchannels &a
    ACL DRYRUN a GET r ; ACL DRYRUN a MGET r w ; ACL DRYRUN a SET s 1 ; ACL DRYRUN a SET s 1 GET ; ACL DRYRUN a PUBLISH z 1
    ACL DRYRUN a GET ; ACL DRYRUN a NOPE ; ACL DRYRUN b PING ; ACL DELUSER default ; ACL CAT nope ; ACL GENPASS 0
    AUTH a q ; AUTH a p ; MGET r z ; PING ; PUBLISH z 1 ; AUTH default any ; ACL DELUSER a b ; ACL LOG RESET ; ACL LOG
    SAVE ; FLUSHALL ; RESET
"##;

/// These commands describe the server itself, so only the type of their replies must be the same.
const SAME_TYPE: &str = "SET k v EX 100|TTL k|PTTL k|DUMP k|OBJECT IDLETIME k|MEMORY USAGE k|TIME|INFO|LASTSAVE|HELLO
    |CLIENT ID|CLIENT INFO|COMMAND|COMMAND COUNT|COMMAND INFO get|COMMAND DOCS get|COMMAND LIST|WAITAOF 0 0 0|BGSAVE SCHEDULE
    |CLUSTER INFO|CLIENT HELP|COMMAND HELP|CONFIG HELP|FUNCTION HELP|MEMORY HELP|OBJECT HELP|PUBSUB HELP|SCRIPT HELP
    |XGROUP HELP|XINFO HELP|ROLE|WAIT 0 0|ACL HELP|ACL LIST|ACL GETUSER default|ACL GENPASS|ACL SAVE|ACL LOAD|SLOWLOG HELP";

/// `QUIT` and `MONITOR` end the exchange of requests and replies. Redis 7.4 has `JSON.` and `BF.`
/// only as modules, and most of the rest not at all. The last four commands depend on a replica or
/// a cluster.
const NOT_COMPARED: &str =
    "QUIT MONITOR JSON. BF. CHANGES RUVIO LEASE SEMAPHORE RENEW RELEASE ONCE LIMIT IDEM FILL
    TAKE TRANSFER DELEX SETV LPUSHCAP RPUSHCAP ZPOPBYSCORE ZMOVEDUE CLIENT|DURABILITY REPLICAOF SLAVEOF READONLY READWRITE";

#[test]
#[ignore = "needs redis-server, 8.8, on PATH"]
fn replies_are_those_of_redis() -> Result<()> {
    for protocol in ["HELLO 2", "HELLO 3"] {
        let servers = [start("--durability everysec")?, start_redis()?];
        let mut clients = [connect(&servers[0])?, connect(&servers[1])?];
        let mut replies = |command: &str| -> Result<[String; 2]> {
            let [ours, theirs] = clients.each_mut().map(|client| raw_reply(client, command));
            Ok([ours?, theirs?])
        };
        replies(protocol)?;
        for command in SAME.trim().lines() {
            let [got, expected] = replies(command)?;
            assert_eq!(got, expected, "{protocol}: {command}");
        }
        replies(protocol)?;
        for command in SAME_TYPE.split('|') {
            let [got, expected] = replies(command.trim())?;
            assert_eq!(got[..1], expected[..1], "{protocol}: {command}");
        }
    }
    Ok(())
}

/// Rules that were written for Redis must allow and deny the same commands.
#[test]
#[ignore = "needs redis-server, 8.8, on PATH"]
fn acl_categories_are_those_of_redis() -> Result<()> {
    let servers = [start("")?, start_redis()?];
    let both = |command: &str| {
        servers.each_ref().map(|server| {
            let names = crate::shards::show(ask(&mut server.connect().unwrap(), command).unwrap());
            std::collections::BTreeSet::from_iter(names.split([' ', '[', ']']).map(String::from))
        })
    };
    let common = |[ours, theirs]: [std::collections::BTreeSet<String>; 2]| &ours & &theirs;
    // Ruvio lists only what can be run, and so no container command.
    let [slow, _] = both("ACL CAT slow");
    let [fast, _] = both("ACL CAT fast");
    let runnable = &slow | &fast;
    let mut commands = &common(both("COMMAND LIST")) & &runnable;
    commands.retain(|name| !name.ends_with("|help"));
    assert!(commands.len() > 250);
    for category in common(both("ACL CAT"))
        .iter()
        .filter(|name| !name.is_empty())
    {
        let [ours, theirs] = both(&format!("ACL CAT {category}")).map(|names| &names & &commands);
        assert_eq!(Vec::from_iter(&ours ^ &theirs), [""; 0], "{category}");
    }
    Ok(())
}

#[test]
fn every_command_is_compared() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut sent = format!("{SAME}|{SAME_TYPE}");
    for (templates, pools) in FAMILIES {
        for template in templates.split('|').flat_map(|template| [template; 100]) {
            sent = sent + "|" + &fill_in(template, pools, &mut rng);
        }
    }
    let mut names = std::collections::HashSet::new();
    for command in sent.split(['|', ';', '\n']) {
        let words = Vec::from_iter(command.split_whitespace().take(2));
        names.extend([words.join("|"), words[..words.len().min(1)].concat()]);
    }
    let server = start("")?;
    let Reply::Array(all) = ask(&mut server.connect()?, "COMMAND LIST")? else {
        panic!("it gives a list");
    };
    let all = all.iter().map(|name| name.text().unwrap().to_uppercase());
    let is_exempt = |name: &String| {
        NOT_COMPARED
            .split_whitespace()
            .any(|start| name.starts_with(start))
    };
    let left_out = all.filter(|name| !names.contains(name) && !is_exempt(name));
    assert_eq!(Vec::from_iter(left_out), [""; 0]);
    Ok(())
}
