//! Bounds the work of a command that reads one large value many times.
//!
//! `SUNION k k k ...` reads all of `k` for every few bytes of its request, and its reply does not
//! grow with that. So no other limit would keep it from holding a shard for hours.

use std::ptr;

use foldhash::HashSet;

use crate::commands::{Args, CommandError, Result, Txn};

/// How much more a command may read again than it reads for the first time.
const EXCESS_BYTES_MAX: usize = 256 << 20;

/// Adds up the values that one command reads.
#[derive(Default)]
pub struct Repeats {
    addresses: HashSet<usize>,
    distinct_bytes: usize,
    repeated_bytes: usize,
}

impl Repeats {
    /// Counts one reading of a stored value, which its address identifies.
    pub fn add<T: ?Sized>(&mut self, value: &T, bytes: usize) {
        if self.addresses.insert(ptr::from_ref(value).addr()) {
            self.distinct_bytes += bytes;
        } else {
            self.repeated_bytes += bytes;
        }
    }

    pub fn check(&self) -> Result {
        if self.repeated_bytes > self.distinct_bytes + EXCESS_BYTES_MAX {
            return Err(CommandError::fixed(
                "ERR the command would read the same values over again, for more than 256 MiB",
            ));
        }
        Ok(())
    }
}

/// For a command that reads the whole value of each of `keys`.
pub fn check_repeats(tx: &Txn, keys: &Args) -> Result {
    // Two keys cannot pass the limit, and most calls have no more.
    if keys.len() <= 2 {
        return Ok(());
    }
    let mut repeats = Repeats::default();
    for entry in keys.clone().filter_map(|key| tx.database().get(key)) {
        repeats.add(entry, entry.memory_bytes());
    }
    repeats.check()
}

/// How many short members can be read in the time that it takes to look this one up. A difference
/// weighs that, or it would hash one long member again for each of many small sets.
pub fn lookup_cost(member: &[u8]) -> usize {
    1 + member.len() / 256
}
