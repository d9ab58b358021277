//! A sketch has 16384 registers. Each element hashes to one register, which keeps the highest rank
//! that it has seen.

/// The seed with which Redis hashes elements.
const HASH_SEED: u64 = 0xadc8_3b19;
const INDEX_BITS: u32 = 14;

pub const REGISTERS: usize = 1 << INDEX_BITS;

/// The bits of a hash that are left for the rank once the index has been taken.
pub const RANK_BITS: u32 = 64 - INDEX_BITS;

/// The highest rank that each register has seen.
pub type Ranks = [u8; REGISTERS];

/// A register's index with a rank, which is the position of the lowest set bit in an element's
/// hash.
#[derive(Clone, Copy)]
pub struct Register {
    pub index: u16,
    pub rank: u8,
}

impl Register {
    /// Hashes an element to its register and its rank.
    pub fn of(element: &[u8]) -> Self {
        let hash = murmur2::murmur64a(element, HASH_SEED);
        Self {
            index: (hash % REGISTERS as u64) as u16,
            rank: (hash >> INDEX_BITS).trailing_zeros().min(RANK_BITS) as u8 + 1,
        }
    }
}
