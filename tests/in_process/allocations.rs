//! Counts allocations, to hold the fast path to having none.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::conversation::words;
use super::rig::{Rig, config};
use crate::config::Durability;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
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
