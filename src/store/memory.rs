//! These functions estimate the memory that stored data is charged against the memory budget.

/// Returns the memory that a heap block of `bytes` takes. The allocator rounds sizes up in four
/// steps to each doubling, and the largest sizes to a multiple of 64 KiB.
#[inline]
pub fn allocation(bytes: usize) -> usize {
    let step = 1 << ((bytes | 64).ilog2() - 2).min(16);
    (bytes + step - 1) & !(step - 1)
}

/// Returns the memory that `len` items of type `T` take in a B-tree of the standard library.
pub fn b_tree<T>(len: usize) -> usize {
    const NODE_CAPACITY: usize = 11;
    /// A node holds about this many items if the tree is filled in order.
    const NODE_LEN_TYPICAL: usize = 6;
    const NODE_HEADER_BYTES: usize = 16;
    let nodes = if len <= NODE_CAPACITY {
        len.min(1)
    } else {
        len.div_ceil(NODE_LEN_TYPICAL)
    };
    allocation(NODE_CAPACITY * size_of::<T>() + NODE_HEADER_BYTES) * nodes
}
