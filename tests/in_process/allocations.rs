//! Counts allocations, to hold the fast path to having none, and transactions to little memory.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::conversation::words;
use super::rig::{Rig, config};
use crate::config::Durability;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    /// Bytes that this thread allocated less those that it freed, now and at the most.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

fn hold(bytes: isize) {
    let (now, peak) = HELD.get();
    HELD.set((now + bytes, peak.max(now + bytes)));
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        hold(layout.size() as isize);
        // SAFETY: the caller keeps the contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        hold(-(layout.size() as isize));
        // SAFETY: the caller keeps the contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn get_and_an_overwriting_set_allocate_nothing() {
    let mut rig = Rig::new(config(Durability::Always));
    let mut session = rig.connect();
    let mut count_turn = |commands: [&str; 2]| {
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
    assert!(count_turn(["SET key old EX 60", "GET key"]) > 0);
    assert_eq!(count_turn(["SET key new EX 60", "GET key"]), 0);
}

#[test]
fn a_transaction_does_not_keep_the_values_that_it_makes_and_replaces() {
    for removal in ["DEL key", "SET key short", "FLUSHDB"] {
        let mut rig = Rig::new(config(Durability::Memory));
        let mut session = rig.connect();
        let rounds = ["SETRANGE key 1000000 x", removal].repeat(50);
        HELD.set((0, 0));
        for command in [&["MULTI"], &rounds[..], &["EXEC"]].concat() {
            rig.call(&mut session, words(command).borrow());
        }
        assert_eq!(rig.shard.last_sequence(), 1);
        assert!(HELD.get().1 < 4_000_000, "{removal}: {:?}", HELD.get());
    }
}
