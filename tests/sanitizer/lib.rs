//! This crate compiles `src/store/entry.rs` apart from the server, so that `tests/sanitizer/run`
//! can run that file's unit tests under AddressSanitizer in seconds.
#![cfg(test)]
// Most of the two files' callers are in the server.
#![allow(dead_code)]

#[path = "../../src/store/entry.rs"]
mod entry;
#[path = "../../src/store/memory.rs"]
mod memory;

/// This negative control shows that the sanitizer is active.
#[test]
#[ignore = "reads out of bounds, which `run` expects the sanitizer to report"]
fn reading_past_an_allocation_is_caught() {
    let bytes = std::hint::black_box(vec![0_u8; 16]);
    // This read is deliberately unsound.
    std::hint::black_box(unsafe { bytes.as_ptr().add(bytes.len()).read() });
}
