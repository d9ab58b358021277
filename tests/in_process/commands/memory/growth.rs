//! These tests bound how far one command, transaction or script can exceed `maxmemory`.

use super::{charged, count};
use crate::config::{Config, Durability, Eviction};
use crate::resp::OwnedRequest;
use crate::tests::conversation::{render, words};
use crate::tests::rig::{Rig, config};

const MIB: usize = 1 << 20;
const BUDGET: usize = 8 * MIB;
const VALUE_BYTES_MAX: usize = MIB / 2;
/// The margin is twice `max-value-bytes`, plus 1 MiB.
const MARGIN: usize = 2 * MIB;
const REFUSAL: &str = "-OOM command not allowed when it would take used memory far past";

fn rig_under(policy: Eviction) -> Rig {
    Rig::new(Config {
        maxmemory: BUDGET,
        maxmemory_policy: policy,
        max_value_bytes: VALUE_BYTES_MAX,
        wal_segment_bytes: MIB as u64,
        ..config(Durability::Everysec)
    })
}

/// Returns a command that makes a string of about 256 KiB.
fn pad(key: impl std::fmt::Display) -> String {
    format!("SETRANGE {key} 260000 x")
}

fn transact(rig: &mut Rig, commands: impl IntoIterator<Item = String>) -> String {
    let mut session = rig.connect();
    for command in ["MULTI".into()].into_iter().chain(commands) {
        let reply = rig.call(&mut session, words(&command).borrow());
        assert!(reply.starts_with(b"+"), "{command}");
    }
    render(&rig.call(&mut session, words("EXEC").borrow()))
}

#[track_caller]
fn assert_undone(rig: &mut Rig, request: impl FnOnce(&mut Rig) -> String) {
    let before = (rig.digest(), rig.shard.log().last_sequence());
    let reply = request(rig);
    assert!(reply.starts_with(REFUSAL), "{reply:.200}");
    assert_eq!((rig.digest(), rig.shard.log().last_sequence()), before);
}

/// Adds strings until the data takes `bytes`.
fn fill_to(rig: &mut Rig, bytes: usize, options: &str) {
    for index in 0.. {
        if rig.shard.keyspace().memory_bytes(1) >= bytes {
            break;
        }
        rig.ask(&format!("SETRANGE old{index} 16000 x"));
        if !options.is_empty() {
            rig.ask(&format!("EXPIRE old{index} {options}"));
        }
    }
}

#[test]
fn a_transaction_may_pass_the_budget_by_the_margin_and_no_further() {
    let fitting = (BUDGET + MARGIN) / (256 << 10);
    let mut rig = rig_under(Eviction::Never);
    assert_undone(&mut rig, |rig| transact(rig, (0..fitting + 1).map(pad)));
    assert!(transact(&mut rig, (0..fitting - 1).map(pad)).starts_with("[260001"));
    assert!(charged(&mut rig) > BUDGET + MARGIN / 2);
    rig.check_replay();
}

#[test]
fn the_pending_record_and_the_undo_log_count() {
    let mut rig = rig_under(Eviction::Never);
    let members = String::from_iter((0..200).map(|member| format!(" {member:0250}")));
    rig.ask(&format!("SADD set{members}"));
    rig.ask(&pad("string"));
    rig.ask("RPUSH list first");
    for round in [
        &["COPY string copy", "DEL copy"][..],
        &["COPY string copy REPLACE"],
        &["SUNIONSTORE union set"],
        &["RENAME string other", "RENAME other string"],
        &["BF.RESERVE filter# 0.01 300000"],
    ] {
        let rounds = (0..300).flat_map(|index| {
            let commands = round.iter();
            commands.map(move |command| command.replace('#', &index.to_string()))
        });
        assert_undone(&mut rig, |rig| transact(rig, rounds));
    }
    for body in [
        "redis.call('SET','k',s) redis.call('DEL','k')",
        "redis.call('RPUSH','list',s) redis.call('RPOP','list')",
        "redis.call('SETRANGE','string',0,i..s)",
        "redis.pcall('SETRANGE',i,260000,'x')",
        "redis.call('SET',s,1,'KEEPTTL') redis.call('PEXPIRE',s,1e6+i)",
    ] {
        let script = format!("EVAL \"local s=('s'):rep(1e5) for i=1,200 do {body} end\" 0");
        assert_undone(&mut rig, |rig| rig.ask(&script));
        assert_undone(&mut rig, |rig| transact(rig, ["SET a 1".into(), script]));
    }
    // What a transaction makes and removes again, with little to log, holds no memory.
    let rounds = (0..300).flat_map(|_| [pad("brief"), "DEL brief".into()]);
    assert!(transact(&mut rig, rounds).starts_with("[260001, 1"));
    rig.check_replay();
}

#[test]
fn a_command_that_multiplies_data_is_refused_before_it_is_applied() {
    let mut rig = rig_under(Eviction::Never);
    rig.ask("BF.RESERVE sparse 0.01 4000000");
    let mut session = rig.connect();
    let dump = rig.call(&mut session, words("DUMP sparse").borrow());
    let payload = &dump[dump.iter().position(|byte| *byte == b'\n').unwrap() + 1..dump.len() - 2];
    rig.ask("DEL sparse");
    let adds = "for i=1,50 do redis.call('SADD','set',('m'):rep(1e5)..i) end";
    rig.ask(&format!("EVAL \"{}\" 0", adds.replace("50", "25")));
    rig.ask(&format!("EVAL \"{}\" 0", adds.replace("1,50", "26,50")));
    assert_eq!(rig.ask("SCARD set"), "50");
    for command in [
        "COPY set copy",
        "SUNIONSTORE copy set",
        "ZUNIONSTORE copy 1 set",
        "SORT set ALPHA STORE copy",
        "BF.RESERVE filter 0.01 40000000",
        "BF.INSERT filter CAPACITY 40000000 ITEMS a",
    ] {
        assert_undone(&mut rig, |rig| rig.ask(command));
    }
    rig.ask(&pad("more"));
    rig.ask(&pad("and-more"));
    let restore = [b"RESTORE", &b"filter"[..], b"0", payload];
    let restore: OwnedRequest = restore.into_iter().collect();
    assert_undone(&mut rig, |rig| {
        render(&rig.call(&mut session, restore.borrow()))
    });
    assert_eq!(rig.ask("BF.RESERVE set 0.01 40000000"), "-ERR item exists");
    assert_eq!(rig.ask("RENAME set renamed"), "OK");
    assert_eq!(transact(&mut rig, ["RENAME renamed set".into()]), "[OK]");
    rig.ask("DEL set");
    assert_eq!(render(&rig.call(&mut session, restore.borrow())), "OK");
    rig.check_replay();
}

#[test]
fn a_full_server_takes_a_request_for_its_own_size_and_a_value_of_the_largest() {
    for is_transaction in [false, true] {
        let mut rig = rig_under(Eviction::Never);
        fill_to(&mut rig, BUDGET - (32 << 10), "");
        let pairs = (0..2000).map(|index| format!(" {index} {index}"));
        let add = format!("ZADD zset{}", String::from_iter(pairs));
        let largest = format!("SETRANGE largest {} x", VALUE_BYTES_MAX - 1);
        if is_transaction {
            assert_eq!(transact(&mut rig, [add, largest]), "[2000, 524288]");
        } else {
            assert_eq!(rig.ask(&add), "2000");
        }
    }
}

#[test]
fn what_only_deletes_or_shrinks_goes_through_however_much_it_has_to_log() {
    let mut rig = rig_under(Eviction::Never);
    rig.ask("CONFIG SET maxmemory 0");
    let each = |call: &str| format!("EVAL \"for i=1,40 do redis.call({call}) end\" 0");
    rig.ask(&each("'SADD','set',('m'):rep(2e5)..i"));
    rig.ask(&each("'RPUSH','list',('m'):rep(2e5)"));
    rig.ask(&each("'SETRANGE',i,2e5,'x'"));
    rig.ask("CONFIG SET maxmemory 1");
    let pops = (0..39).flat_map(|_| ["SPOP set".into(), "LTRIM list 1 -1".into()]);
    assert!(transact(&mut rig, pops).starts_with("[\"mmm"));
    let shrink = "redis.call('DEL','set') for i=1,40 do redis.call('SET',i,'short') end";
    assert_eq!(rig.ask(&format!("EVAL \"{shrink}\" 0")), "nil");
    assert!(charged(&mut rig) < MIB);
    assert_eq!(transact(&mut rig, ["FLUSHALL".into()]), "[OK]");
    rig.check_replay();
}

#[test]
fn eviction_makes_room_first_for_what_fits_the_budget() {
    let script = "EVAL \"for i=0,23 do redis.call('SETRANGE','new'..i,260000,'x') end\" 0";
    let requests: [&dyn Fn(&mut Rig) -> String; 3] = [
        &|rig| transact(rig, (0..24).map(|index| pad(format!("new{index}")))),
        &|rig| rig.ask(script),
        &|rig| rig.ask("BF.RESERVE new 0.01 4500000"),
    ];
    for (request, keys) in requests.into_iter().zip([24, 24, 1]) {
        let mut rig = rig_under(Eviction::AllKeysLru);
        fill_to(&mut rig, BUDGET - (32 << 10), "");
        let reply = request(&mut rig);
        assert!(!reply.starts_with('-'), "{reply}");
        assert_eq!(count(&mut rig, "new"), keys);
        assert!(count(&mut rig, "old") > 50);
        assert!(charged(&mut rig) <= BUDGET + MARGIN);
        rig.check_replay();
    }
}

#[test]
fn eviction_gives_up_on_what_cannot_fit() {
    let mut rig = rig_under(Eviction::VolatileLru);
    fill_to(&mut rig, BUDGET / 2, "1000");
    assert_undone(&mut rig, |rig| rig.ask("BF.RESERVE new 0.01 40000000"));
    for index in 0..14 {
        rig.ask(&pad(format!("kept{index}")));
    }
    let reply = transact(&mut rig, (0..30).map(|index| pad(format!("new{index}"))));
    assert!(reply.starts_with(REFUSAL), "{reply}");
    assert_eq!([count(&mut rig, "kept"), count(&mut rig, "new")], [14, 0]);
    rig.check_replay();
}

#[test]
fn removals_that_log_far_more_than_they_free_are_counted() {
    let mut rig = rig_under(Eviction::Never);
    let with_long_key = |body: &str| format!(r#"EVAL "local key = ('k'):rep(1e5) {body}" 0"#);
    let add =
        "local all = {} for i = 1, 201 do all[i] = i end redis.call('SADD', key, unpack(all))";
    assert_eq!(rig.ask(&with_long_key(add)), "nil");
    let remove = with_long_key("for i = 1, 200 do redis.call('SREM', key, i) end");
    assert_undone(&mut rig, |rig| rig.ask(&remove));
}

#[test]
fn json_is_charged_as_the_tree_that_it_becomes() {
    let mut rig = rig_under(Eviction::Never);
    let ones = "1,".repeat(99);
    let nested = "[[[[]]]],".repeat(400);
    for key in ["a", "b", "c"] {
        assert_eq!(rig.ask(&format!("JSON.SET {key} $ [{ones}1]")), "OK");
    }
    let triples = ["a", "b", "c"].map(|key| format!("{key} $[*] [{nested}1]"));
    assert_undone(&mut rig, |rig| {
        rig.ask(&format!("JSON.MSET {}", triples.join(" ")))
    });
    let text = format!(r#"JSON.SET a $ '"{}"'"#, "[,:".repeat(20_000));
    assert_eq!(rig.ask(&text), "OK");
}
