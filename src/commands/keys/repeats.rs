//! A limit on repeated reads bounds the work of a command that reads one large value many times.
//!
//! `SUNION k k k ...` reads all of `k` for every few bytes of its request, and its reply does not
//! grow with that. So no other limit would keep it from holding a shard for hours.

use std::ptr;

use foldhash::HashSet;

use crate::commands::{Args, CommandError, Result, Txn};

/// The most by which a command's repeated reads may exceed its first reads.
const EXCESS_BYTES_MAX: usize = 256 << 20;

/// A tally of the bytes that one command reads for the first time, and of the bytes that it reads
/// again.
#[derive(Default)]
pub struct RepeatedReads {
    addresses: HashSet<usize>,
    distinct_bytes: usize,
    repeated_bytes: usize,
}

impl RepeatedReads {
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

/// Checks the limit for a command that reads the whole value of each of `keys`.
pub fn check_repeats(tx: &Txn, keys: &Args) -> Result {
    // Two keys cannot pass the limit, and most calls have no more.
    if keys.len() <= 2 {
        return Ok(());
    }
    let mut repeats = RepeatedReads::default();
    for entry in keys.clone().filter_map(|key| tx.database().get(key)) {
        repeats.add(entry, entry.memory_bytes());
    }
    repeats.check()
}

/// Returns how many short members can be read in the time that it takes to look up `member`.
/// `SDIFF` and `ZDIFF` weigh this cost, so that they do not hash one long member again for each of
/// many small sets.
pub fn lookup_cost(member: &[u8]) -> usize {
    1 + member.len() / 256
}
