//! These functions decide the capacity of the buffers in a JSON document, and measure them.

use crate::store::memory::allocation;

/// Returns the memory that a buffer of `bytes` takes. An empty buffer is not allocated.
pub fn buffer_bytes(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { allocation(bytes) }
}

/// Returns the capacity for a buffer that must hold `len` elements. A buffer grows by only a
/// quarter, since all of its spare room is charged to the memory budget.
pub fn grown_capacity(len: usize, capacity: usize) -> usize {
    if len <= capacity {
        capacity
    } else {
        len.max(capacity + capacity / 4)
    }
}

/// Returns the capacity for a buffer that has lost elements. The capacity either stays or falls
/// below half, because the allocator keeps a block of which half is still in use.
pub fn shrunk_capacity(len: usize, capacity: usize) -> usize {
    if len < capacity / 3 {
        len + len / 4
    } else {
        capacity
    }
}

/// Moves the elements to a block of their exact size, unless they are in one.
pub fn into_exact_box<T>(mut elements: Vec<T>) -> Box<[T]> {
    if elements.capacity() == elements.len() {
        return elements.into();
    }
    let mut moved = Vec::with_capacity(elements.len());
    moved.append(&mut elements);
    moved.into()
}
