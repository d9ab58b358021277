//! `wal-tools inspect --stats` counts which ops and key prefixes fill a log.

use std::cmp::Reverse;
use std::collections::HashMap;

use ruvio::log::{ReadEnd, ReadLimit, Result, Tail};
use ruvio::record::{self, Record};
use serde::Serialize;

use crate::event::commands;
use crate::history::StoredHistory;
use crate::json::serialize_bytes;

const PREFIX_BYTES_MAX: usize = 64;
const COUNTED_NAMES_MAX: usize = 20_000;
const SHOWN_PREFIXES: usize = 20;

/// The statistics cover all retained records of one shard.
#[derive(Debug, Serialize)]
pub struct LogStats {
    pub records: u64,
    /// The ops, grouped by the Redis command that makes the same change, largest group first.
    pub ops: Vec<Tally>,
    pub prefixes: Vec<Tally>,
    /// This is false if there were too many prefixes to count them all. Their figures are then
    /// lower bounds.
    pub prefixes_are_exact: bool,
}

/// A tally counts the ops of one command or one key prefix, and their bytes.
#[derive(Debug, Serialize)]
pub struct Tally {
    #[serde(serialize_with = "serialize_bytes")]
    pub name: Vec<u8>,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Default)]
struct Counter {
    /// The number of ops and their bytes, by name.
    counts: HashMap<Vec<u8>, (u64, u64), foldhash::fast::RandomState>,
    has_dropped_names: bool,
}

impl LogStats {
    pub(super) fn count(history: &StoredHistory, shard: usize) -> Result<Self> {
        let mut records = 0;
        let mut ops = Counter::default();
        let mut prefixes = Counter::default();
        let mut count = |record: Record| {
            records += 1;
            record::ops(record.ops).try_for_each(|raw| {
                let (op, len) = raw.and_then(|raw| Ok((raw.decode()?, raw.bytes().len())))?;
                if let Some(command) = commands(&op, shard).last() {
                    ops.add(&command[0], len);
                }
                if let Some((_, Some(key))) = op.as_event() {
                    prefixes.add(prefix_of(key), len);
                }
                Ok::<_, record::DecodeError>(())
            })
        };
        for chain in history.chains() {
            let log = history.log(chain, shard);
            let visit =
                |record: Record| Result::Ok(count(record).map_err(|error| error.to_string()));
            let mut tail = Tail::after(log.files.oldest());
            if let ReadEnd::Diverged(fault) = tail.read_all(log, ReadLimit::NONE, visit)? {
                return Err(fault);
            }
        }
        Ok(Self {
            records,
            ops: ops.largest(usize::MAX),
            prefixes_are_exact: !prefixes.has_dropped_names,
            prefixes: prefixes.largest(SHOWN_PREFIXES),
        })
    }
}

/// Returns the key up to and including its first colon, or else up to its first digit.
fn prefix_of(key: &[u8]) -> &[u8] {
    let key = &key[..key.len().min(PREFIX_BYTES_MAX)];
    let after_colon = memchr::memchr(b':', key).map(|colon| colon + 1);
    let end = after_colon.or_else(|| key.iter().position(u8::is_ascii_digit));
    &key[..end.unwrap_or(key.len())]
}

impl Counter {
    fn add(&mut self, name: &[u8], len: usize) {
        if let Some((count, bytes)) = self.counts.get_mut(name) {
            *count += 1;
            *bytes += len as u64;
            return;
        }
        if self.counts.len() == COUNTED_NAMES_MAX {
            let kept = std::mem::take(self).largest(COUNTED_NAMES_MAX / 2);
            let entry = |tally: Tally| (tally.name, (tally.count, tally.bytes));
            self.counts = kept.into_iter().map(entry).collect();
            self.has_dropped_names = true;
        }
        self.counts.insert(name.into(), (1, len as u64));
    }

    fn largest(self, most: usize) -> Vec<Tally> {
        let tally = |(name, (count, bytes))| Tally { name, count, bytes };
        let mut all = Vec::from_iter(self.counts.into_iter().map(tally));
        all.sort_unstable_by(|a, b| (Reverse(a.bytes), &a.name).cmp(&(Reverse(b.bytes), &b.name)));
        all.truncate(most);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heavy_prefix_shows_among_any_number_of_light_ones() {
        let mut counter = Counter::default();
        for number in 0..5 * COUNTED_NAMES_MAX {
            counter.add(prefix_of(format!("{number}:light").as_bytes()), 10);
            if number >= 3 * COUNTED_NAMES_MAX {
                counter.add(prefix_of(format!("heavy{number}").as_bytes()), 10);
            }
            assert!(counter.counts.len() <= COUNTED_NAMES_MAX);
        }
        assert!(counter.has_dropped_names);
        assert_eq!(counter.largest(1)[0].name, b"heavy");
    }
}
