//! Which ops and key prefixes fill a log.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::dump::commands;
use crate::stored::Stored;
use ruvio::log::{ReadEnd, ReadLimit, Result, Tail};
use ruvio::record::{self, Record};
use serde::Serialize;

const PREFIX_BYTES_MAX: usize = 64;
const COUNTED_NAMES_MAX: usize = 20_000;
const SHOWN_PREFIXES: usize = 20;

#[derive(Debug, Serialize)]
pub struct Stats {
    pub records: u64,
    /// By the Redis command that makes the same change, largest first.
    pub ops: Vec<Tally>,
    pub prefixes: Vec<Tally>,
    /// With too many prefixes to count them all, their figures are lower bounds.
    pub prefixes_are_exact: bool,
}

#[derive(Debug, Serialize)]
pub struct Tally {
    #[serde(serialize_with = "crate::serialize_bytes")]
    pub name: Vec<u8>,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Default)]
struct Counter {
    /// A count and bytes.
    counts: HashMap<Vec<u8>, (u64, u64), foldhash::fast::RandomState>,
    has_forgotten: bool,
}

impl Stats {
    pub(super) fn count(stored: &Stored, shard: usize) -> Result<Self> {
        let (mut records, mut ops, mut prefixes) = (0, Counter::default(), Counter::default());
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
        for span in stored.spans() {
            let log = stored.log(span, shard);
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
            prefixes_are_exact: !prefixes.has_forgotten,
            prefixes: prefixes.largest(SHOWN_PREFIXES),
        })
    }
}

/// Up to and with the first colon, or else up to the first digit.
fn prefix_of(key: &[u8]) -> &[u8] {
    let key = &key[..key.len().min(PREFIX_BYTES_MAX)];
    let after_colon = memchr::memchr(b':', key).map(|colon| colon + 1);
    let end = after_colon.or_else(|| key.iter().position(u8::is_ascii_digit));
    &key[..end.unwrap_or(key.len())]
}

impl Counter {
    fn add(&mut self, name: &[u8], len: usize) {
        if let Some((count, bytes)) = self.counts.get_mut(name) {
            (*count, *bytes) = (*count + 1, *bytes + len as u64);
            return;
        }
        if self.counts.len() == COUNTED_NAMES_MAX {
            let kept = std::mem::take(self).largest(COUNTED_NAMES_MAX / 2);
            let entry = |tally: Tally| (tally.name, (tally.count, tally.bytes));
            self.counts = kept.into_iter().map(entry).collect();
            self.has_forgotten = true;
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
        assert!(counter.has_forgotten);
        assert_eq!(counter.largest(1)[0].name, b"heavy");
    }
}
