//! What stored data is charged against the memory budget.

/// The memory that a heap block of `bytes` takes. The allocator rounds sizes up in four steps to
/// each doubling, and the largest to a multiple of 64 KiB.
#[inline]
pub fn allocation(bytes: usize) -> usize {
    let step = 1 << ((bytes | 64).ilog2() - 2).min(16);
    (bytes + step - 1) & !(step - 1)
}

/// The memory that `len` items of type `T` take in one of the standard B-trees, whose nodes have
/// room for eleven and hold about six when filled in order.
pub fn b_tree<T>(len: usize) -> usize {
    let nodes = if len <= 11 {
        len.min(1)
    } else {
        len.div_ceil(6)
    };
    allocation(11 * size_of::<T>() + 16) * nodes
}
