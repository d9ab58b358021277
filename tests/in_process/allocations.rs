//! These tests count allocations. The fast path must have none, and the memory that the server
//! reports must be the memory that it holds.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::conversation::words;
use super::rig::{JobKind, Rig, config};
use crate::config::{Config, Durability};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    /// The current and the peak number of bytes that this thread has allocated and not freed.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

fn add_held_bytes(bytes: isize) {
    let (now, peak) = HELD.get();
    HELD.set((now + bytes, peak.max(now + bytes)));
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

// SAFETY: every call goes on to the system's allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        add_held_bytes(layout.size() as isize);
        // SAFETY: the caller keeps the contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        add_held_bytes(-(layout.size() as isize));
        // SAFETY: the caller keeps the contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn get_and_an_overwriting_set_allocate_nothing() {
    let mut rig = Rig::new(config(Durability::Always));
    let mut session = rig.connect();
    let mut count_allocations = |commands: [&str; 2]| {
        let requests = commands.map(words);
        let before = ALLOCATIONS.get();
        for request in &requests {
            rig.execute(&mut session, request.borrow());
        }
        let count = ALLOCATIONS.get() - before;
        session.reply.clear();
        rig.settle();
        count
    };
    assert!(count_allocations(["SET key old EX 60", "GET key"]) > 0);
    assert_eq!(count_allocations(["SET key new EX 60", "GET key"]), 0);
}

#[test]
fn a_transaction_does_not_keep_the_values_that_it_makes_and_replaces() {
    let string = "SETRANGE key 1000000 x";
    let filter = "BF.RESERVE key 0.01 700000";
    for round @ [_, removal] in [
        [string, "DEL key"],
        [string, "SET key short"],
        [string, "FLUSHDB"],
        [filter, "DEL key"],
    ] {
        let mut rig = Rig::new(config(Durability::Memory));
        let mut session = rig.connect();
        let rounds = round.repeat(50);
        HELD.set((0, 0));
        for command in [&["MULTI"], &rounds[..], &["EXEC"]].concat() {
            rig.call(&mut session, words(command).borrow());
        }
        assert_eq!(rig.shard.log().last_sequence(), 1);
        assert!(HELD.get().1 < 4_000_000, "{removal}: {:?}", HELD.get());
    }
}

#[test]
fn a_request_that_would_pass_the_budget_does_not_take_the_memory_first() {
    let pads = Vec::from_iter((0..150).map(|key| format!("SETRANGE {key} 999999 x")));
    let transaction = format!("MULTI;{};EXEC", pads.join(";"));
    for commands in [
        &transaction,
        "EVAL \"for i=1,150 do redis.call('SET','k',('v'):rep(5e5)) end\" 0",
        "BF.RESERVE filter 0.01 40000000",
    ] {
        let mut rig = Rig::new(Config {
            maxmemory: 4 << 20,
            max_value_bytes: 1 << 20,
            ..config(Durability::Memory)
        });
        let mut session = rig.connect();
        let mut reply = Vec::new();
        HELD.set((0, 0));
        for command in commands.split(';') {
            reply = rig.call(&mut session, words(command).borrow());
        }
        assert!(reply.starts_with(b"-OOM"), "{}", reply.escape_ascii());
        assert!(HELD.get().1 < 20 << 20, "{commands:.20}: {:?}", HELD.get());
    }
}

#[test]
fn values_that_are_made_and_deleted_in_one_iteration_do_not_pile_up() {
    let mut rig = Rig::new(config(Durability::Memory));
    let mut session = rig.connect();
    HELD.set((0, 0));
    for command in ["BF.RESERVE key 0.01 7000000", "DEL key"].repeat(100) {
        rig.execute(&mut session, words(command).borrow());
    }
    assert!(HELD.get().1 < 160 << 20, "{:?}", HELD.get());
    rig.end_iteration();
    assert_eq!(rig.shard.keyspace().garbage_bytes(), 0);
}

#[test]
fn tables_and_buffers_shrink_after_their_peak() {
    let mut rig = Rig::new(config(Durability::Memory));
    let mut long_lived = rig.connect();
    rig.call(&mut long_lived, words("WATCH key").borrow());
    HELD.set((0, 0));
    let mut sessions = Vec::new();
    for index in 0..2000 {
        for command in ["SUBSCRIBE #", "BLPOP # 0", "WATCH #"] {
            let mut session = rig.connect();
            let command = command.replace('#', &index.to_string());
            rig.execute(&mut session, words(&command).borrow());
            sessions.push(session);
        }
    }
    rig.ask("SETRANGE large 900000 x");
    rig.ask("RENAME large other");
    rig.ask("DEL other");
    for session in sessions {
        rig.shard.close_session(session);
    }
    assert!(HELD.get().0 > 2 << 20, "{:?}", HELD.get());
    rig.shard.release_spare_memory();
    assert!(HELD.get().0 < 64 << 10, "{:?}", HELD.get());
}

#[test]
fn the_charged_bytes_are_those_that_the_data_holds() {
    let value = "v".repeat(40);
    for (setup, write) in [
        ("PING", "SET key:# $ EX 100"),
        ("PING", "RPUSH key $"),
        ("PING", "RPUSH key:# $ $ $"),
        ("PING", "HSET key field:# $"),
        (
            "PING",
            "HSET key field:# $ ; HEXPIRE key 100 FIELDS 1 field:#",
        ),
        ("PING", "SADD key $#"),
        ("PING", "ZADD key # $#"),
        ("PING", "XADD key * field $"),
        ("PING", "XADD key:# * field $"),
        (
            "XGROUP CREATE key g 0 MKSTREAM",
            "XADD key * f v ; XREADGROUP GROUP g c STREAMS key >",
        ),
        (
            "JSON.SET key . []",
            r#"JSON.ARRAPPEND key . '{"name":"$"}'"#,
        ),
        ("PING", "BF.ADD key:# $"),
        ("PING", "SEMAPHORE key 9999 #"),
        ("PING", "XADD key DELAY # * f v"),
    ] {
        let mut rig = Rig::new(config(Durability::Memory));
        let charged = |rig: &Rig| rig.shard.keyspace().memory_bytes(1) as f64;
        rig.ask(setup);
        rig.ask("SET first 1");
        HELD.set((0, 0));
        for index in 10_000..14_000 {
            for command in write
                .replace('#', &index.to_string())
                .replace('$', &value)
                .split(';')
            {
                assert!(!rig.ask(command).starts_with('-'), "{command}");
            }
        }
        let ratio = charged(&rig) / HELD.get().0 as f64;
        assert!((0.85..1.15).contains(&ratio), "{write}: {ratio}");
        for index in 10_000..14_000 {
            rig.ask(&format!("DEL key key:{index} first"));
        }
        assert_eq!(charged(&rig), 0.0, "{write}");
    }
}

#[test]
fn json_takes_a_small_multiple_of_its_text_and_is_charged_for_it() {
    let nested = "[".repeat(100) + "0" + &"]".repeat(100);
    let nested_objects = r#"{"":"#.repeat(100) + "0" + &"}".repeat(100);
    let members = String::from_iter((0..20).map(|name| format!(r#""{name}":0,"#)));
    let members = format!(r#"{{{members}"":0}}"#);
    for item in [
        &nested,
        &nested_objects,
        &members,
        "0",
        "[0]",
        "[]",
        r#"{"a":0}"#,
    ] {
        let text = format!("[{}0]", format!("{item},").repeat(25_000 / item.len()));
        let mut rig = Rig::new(config(Durability::Memory));
        let mut session = rig.connect();
        rig.ask("JSON.SET list $ []");
        let mut measure = |rig: &mut Rig, command: &str| {
            let request = words(&format!("{command} '{text}'"));
            HELD.set((0, 0));
            assert!(!rig.call(&mut session, request.borrow()).starts_with(b"-"));
            let (held, peak) = HELD.get();
            assert!(peak as usize <= 18 * text.len(), "{command} {item}: {peak}");
            held as f64
        };
        measure(&mut rig, "JSON.ARRINDEX list $");
        measure(&mut rig, "JSON.ARRAPPEND list $");
        let held = measure(&mut rig, "JSON.SET key $");
        let charged: f64 = rig.ask("MEMORY USAGE key").parse().unwrap();
        // The allocator hands out 32 bytes for an array of one item, which asks for 24.
        assert!(
            (0.9..1.35).contains(&(charged / held)),
            "{item}: {charged} for {held}"
        );
    }
}

#[test]
fn a_snapshot_of_huge_filters_takes_memory_for_one_and_stands_at_one_record() {
    let mut rig = Rig::new(config(Durability::Everysec));
    let add = |rig: &mut Rig, round: usize| {
        let items = String::from_iter((0..200).map(|item| format!(" {round}:{item}")));
        let mut session = rig.connect();
        for key in ["a", "b", "c"] {
            rig.execute(
                &mut session,
                words(&format!("BF.MADD {key}{items}")).borrow(),
            );
            assert!(session.reply.bytes().ends_with(b":1\r\n"));
        }
    };
    for key in ["a", "b", "c"] {
        assert_eq!(rig.ask(&format!("BF.RESERVE {key} 0.01 6000000")), "OK");
    }
    add(&mut rig, 0);
    assert_eq!(rig.ask("SAVE"), "OK");
    add(&mut rig, 1);
    let digest = rig.digest();
    let mut session = rig.connect();
    rig.execute(&mut session, words("BGSAVE").borrow());
    rig.end_iteration();
    while rig.run(JobKind::Sync) {
        rig.end_iteration();
    }
    add(&mut rig, 2);

    HELD.set((0, 0));
    assert!(rig.run(JobKind::Checkpoint));
    let filter_bytes = rig.shard.keyspace().memory_bytes(1) as isize / 3;
    assert!(
        HELD.get().1 < filter_bytes + (3 << 20),
        "{:?} beside {filter_bytes}",
        HELD.get()
    );

    // The last adds were never written to the log, so the restart loads only the snapshot.
    let mut loaded = rig.kill_and_restart();
    assert_eq!(
        (loaded.digest(), loaded.info("recovered_wal_records")),
        (digest, "0".into())
    );
    rig.check_replay();
}
