//! The table is an extendible hash table of entries, which grows and shrinks one small bucket at a
//! time.
//!
//! A directory maps the leading bits of a key's hash to its bucket. Buckets split and merge on
//! those bits, so a position in the order of hashes is a cursor that no resizing disturbs.

mod bucket;

use std::cell::Cell;
use std::hash::Hasher;

use arrayvec::ArrayVec;
use foldhash::SharedSeed;

use self::bucket::{Bucket, CELLS_MAX};
use super::entry::{self, LargeValue, NeverLarge, RawEntry};

/// A cursor consists of this many leading bits of a hash.
pub const CURSOR_BITS: u32 = 40;
/// The most keys that one call prefetches.
pub const PREFETCH_MAX: usize = 16;
/// A cursor must hold a prefix and a tag. Deeper buckets grow instead of splitting.
const DEPTH_MAX: u32 = CURSOR_BITS - 16;
/// Two halves merge when together they hold at most this many entries.
const MERGED_LEN_MAX: usize = CELLS_MAX / 4;

thread_local! {
    static TABLES_MADE: Cell<u64> = const { Cell::new(0) };
}

/// The table of the elements of a large hash, set or sorted set.
pub type ElementTable = Table<NeverLarge>;

/// A table finds entries by key. `L` is the type of large value that its entries can hold.
pub struct Table<L> {
    /// Indexes into `buckets`, one for each value of a hash's leading `depth` bits.
    directory: Vec<u32>,
    depth: u32,
    buckets: Vec<Bucket<L>>,
    len: usize,
    /// The memory of the buckets and the entries.
    memory_bytes: usize,
    /// The salt of the hash function. It differs between the tables of collections, since filling
    /// one table in the order of another would otherwise crowd its buckets one after the other.
    salt: u64,
}

impl<L: LargeValue> Default for Table<L> {
    fn default() -> Self {
        TABLES_MADE.set(TABLES_MADE.get() + 1);
        Self::with_salt(TABLES_MADE.get().wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }
}

#[inline]
fn hash_with_salt(salt: u64, key: &[u8]) -> u64 {
    // Tests need a seed to replay exactly; a server needs hashes that clients cannot predict.
    let seed = if cfg!(any(test, feature = "fuzzing")) {
        SharedSeed::global_fixed()
    } else {
        SharedSeed::global_random()
    };
    let mut hasher = foldhash::quality::FoldHasher::with_seed(salt, seed);
    hasher.write(key);
    hasher.finish()
}

/// Returns the place of `key` in the order of a scan, for any table with this salt.
pub fn scan_position(salt: u64, key: &[u8]) -> u64 {
    hash_with_salt(salt, key) >> (64 - CURSOR_BITS)
}

impl<L: LargeValue> Table<L> {
    pub(super) fn with_salt(salt: u64) -> Self {
        let bucket = Bucket::new(0, 0, 0);
        Self {
            directory: vec![0],
            depth: 0,
            memory_bytes: bucket.memory_bytes(),
            buckets: vec![bucket],
            len: 0,
            salt,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u64 {
        hash_with_salt(self.salt, key)
    }

    #[inline]
    fn directory_index(&self, hash: u64) -> usize {
        (hash >> 32 >> (32 - self.depth)) as usize
    }

    #[inline]
    fn bucket_index(&self, hash: u64) -> usize {
        self.directory[self.directory_index(hash)] as usize
    }

    #[inline]
    fn bucket(&self, hash: u64) -> &Bucket<L> {
        &self.buckets[self.bucket_index(hash)]
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<&RawEntry<L>> {
        let hash = self.hash(key);
        let bucket = self.bucket(hash);
        bucket.find(bucket.tag(hash), |entry| entry.key() == key)
    }

    /// Brings up to `PREFETCH_MAX` keys into the CPU cache. Each lookup is a chain of four cache
    /// misses, so this takes one link at a time for all keys, and their waits overlap.
    ///
    /// `found` gets what is most likely each key's entry, with the context that the caller passed
    /// along with the key.
    #[inline]
    pub(super) fn prefetch<'t, 'k, T: Copy>(
        keys: impl Iterator<Item = (&'t Self, &'k [u8], T)>,
        mut found: impl FnMut(&'t RawEntry<L>, T),
    ) where
        L: 't,
    {
        let mut hashes = ArrayVec::<_, PREFETCH_MAX>::new();
        for (table, key, context) in keys.take(PREFETCH_MAX) {
            let hash = table.hash(key);
            entry::prefetch(&table.directory[table.directory_index(hash)]);
            hashes.push((table, hash, context));
        }
        let mut buckets = ArrayVec::<_, PREFETCH_MAX>::new();
        for &(table, hash, context) in &hashes {
            let bucket = table.bucket(hash);
            entry::prefetch(bucket);
            buckets.push((bucket, hash, context));
        }
        for &(bucket, hash, _) in &buckets {
            bucket.prefetch_home(bucket.tag(hash));
        }
        for &(bucket, hash, context) in &buckets {
            if let Some(entry) = bucket.find(bucket.tag(hash), |_| true) {
                entry.prefetch();
                found(entry, context);
            }
        }
    }

    /// Lets `edit` insert, change or remove the entry of `key`. An entry that `edit` leaves in the
    /// cell must have that key.
    #[inline]
    pub(super) fn edit<R>(
        &mut self,
        key: &[u8],
        edit: impl FnOnce(&mut Option<RawEntry<L>>) -> R,
    ) -> R {
        let hash = self.hash(key);
        let index = self.bucket_index(hash);
        let bucket = &mut self.buckets[index];
        let tag = bucket.tag(hash);
        let len_before = bucket.len();
        let result = bucket.edit(tag, key, |cell| {
            self.memory_bytes -= cell.as_ref().map_or(0, RawEntry::memory_bytes);
            let result = edit(cell);
            self.memory_bytes += cell.as_ref().map_or(0, RawEntry::memory_bytes);
            result
        });
        if bucket.len() > len_before {
            self.len += 1;
            if bucket.is_crowded() {
                self.grow(index);
            }
        } else if bucket.len() < len_before {
            self.len -= 1;
            self.shrink(index);
        }
        result
    }

    /// Visits every entry, in no useful order.
    pub fn iter(&self) -> impl Iterator<Item = &RawEntry<L>> {
        self.buckets.iter().flat_map(Bucket::entries_prefetched)
    }

    /// Visits about `count` entries from `cursor` on, and returns the next cursor, or 0 at the end.
    /// An entry that is there from the first call to the last is visited at least once.
    pub fn scan<'t>(
        &'t self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(&'t RawEntry<L>),
    ) -> u64 {
        let mut position = cursor << (64 - CURSOR_BITS);
        let mut wanted = count.max(1);
        loop {
            let bucket = self.bucket(position);
            let first = usize::from(bucket.tag(position));
            let width = (wanted.min(1 << 16) << 16).div_ceil(bucket.len().max(1));
            let tags = first..(first + width).min(1 << 16);
            for entry in bucket
                .entries()
                .filter(|entry| tags.contains(&entry.tag().into()))
            {
                wanted = wanted.saturating_sub(1);
                visit(entry);
            }
            // Past the last bucket this wraps to 0.
            position = bucket
                .prefix
                .wrapping_add((tags.end as u64) << (48 - bucket.depth));
            if position == 0 || wanted == 0 {
                return position >> (64 - CURSOR_BITS);
            }
        }
    }

    /// Picks an entry, each with the same chance.
    pub fn random(&self, rng: &mut fastrand::Rng) -> Option<&RawEntry<L>> {
        if self.len == 0 {
            return None;
        }
        let cells_max = match &self.buckets[..] {
            [only] => only.cells().len(),
            _ => CELLS_MAX,
        };
        loop {
            let cells = self.buckets[rng.usize(..self.buckets.len())].cells();
            if let Some(Some(entry)) = cells.get(rng.usize(..cells_max.max(cells.len()))) {
                return Some(entry);
            }
        }
    }

    pub(super) fn bucket_count(&self) -> usize {
        self.buckets.len()
    }

    /// Returns the entries of one bucket. With `wants_deadlines`, it returns nothing for a bucket
    /// that is known to have no deadlines.
    pub(super) fn entries_of(
        &self,
        index: usize,
        wants_deadlines: bool,
    ) -> impl Iterator<Item = &RawEntry<L>> {
        let bucket = Some(&self.buckets[index]);
        let wanted =
            bucket.filter(|bucket| !wants_deadlines || bucket.earliest_deadline < u64::MAX);
        wanted.into_iter().flat_map(Bucket::entries_prefetched)
    }

    /// Returns a time before which nothing in the table expires.
    pub(super) fn earliest_deadline(&self) -> u64 {
        let deadlines = self.buckets.iter().map(|bucket| bucket.earliest_deadline);
        deadlines.min().unwrap_or(u64::MAX)
    }

    /// Passes to `found` the entries of one bucket that have something to expire, and refreshes the
    /// bucket's earliest deadline. Returns how many entries it looked at.
    pub(super) fn find_due(
        &mut self,
        index: usize,
        now: u64,
        mut found: impl FnMut(&RawEntry<L>),
    ) -> usize {
        let bucket = &mut self.buckets[index];
        if bucket.earliest_deadline > now {
            return 0;
        }
        // Due entries count too, in case their expiry cannot be logged at once.
        let mut earliest = u64::MAX;
        for entry in bucket.entries_prefetched() {
            earliest = earliest.min(entry.next_deadline());
            if entry.next_deadline() <= now {
                found(entry);
            }
        }
        bucket.earliest_deadline = earliest;
        bucket.len()
    }

    #[cold]
    fn grow(&mut self, index: usize) {
        let bucket = &mut self.buckets[index];
        if bucket.cells().len() < CELLS_MAX || bucket.depth == DEPTH_MAX {
            return self.refit(index);
        }
        let prefix = bucket.prefix;
        let depth = bucket.depth + 1;
        let entries = bucket.take_entries();
        if depth > self.depth {
            self.directory = self
                .directory
                .iter()
                .flat_map(|&bucket| [bucket; 2])
                .collect();
            self.depth = depth;
        }
        // The split is on the bit that leads each tag.
        let upper_len = entries
            .iter()
            .filter(|entry| entry.tag() >> 15 == 1)
            .count();
        self.replace(index, Bucket::new(prefix, depth, entries.len() - upper_len));
        let upper = Bucket::new(prefix | 1 << (64 - depth), depth, upper_len);
        self.memory_bytes += upper.memory_bytes();
        self.buckets.push(upper);
        self.point_directory_at(self.buckets.len() - 1);
        self.place_all(entries);
    }

    fn shrink(&mut self, mut index: usize) {
        while let Some(other) = self.mergeable_half(index) {
            let (kept, removed) = (index.min(other), index.max(other));
            let mut entries = self.buckets[kept].take_entries();
            let mut gone = self.buckets.swap_remove(removed);
            entries.append(&mut gone.take_entries());
            if removed < self.buckets.len() {
                self.point_directory_at(removed);
            }
            let prefix = gone.prefix.min(self.buckets[kept].prefix);
            self.memory_bytes -= gone.memory_bytes();
            self.replace(kept, Bucket::new(prefix, gone.depth - 1, entries.len()));
            if self.buckets.len() == 1 {
                self.directory = vec![0];
                self.depth = 0;
                self.buckets.shrink_to_fit();
            }
            self.point_directory_at(kept);
            self.place_all(entries);
            index = kept;
        }
        if self.buckets[index].is_sparse() {
            self.refit(index);
        }
    }

    fn refit(&mut self, index: usize) {
        self.memory_bytes -= self.buckets[index].memory_bytes();
        self.buckets[index].refit();
        self.memory_bytes += self.buckets[index].memory_bytes();
    }

    fn replace(&mut self, index: usize, bucket: Bucket<L>) {
        self.memory_bytes += bucket.memory_bytes();
        self.memory_bytes -= std::mem::replace(&mut self.buckets[index], bucket).memory_bytes();
    }

    /// Returns the sibling of a bucket, whose prefix differs in the last bit, if the two are small
    /// enough to merge.
    fn mergeable_half(&self, index: usize) -> Option<usize> {
        let bucket = &self.buckets[index];
        if bucket.depth == 0 || bucket.len() > MERGED_LEN_MAX {
            return None;
        }
        let other = self.bucket_index(bucket.prefix ^ 1 << (64 - bucket.depth));
        let half = &self.buckets[other];
        (half.depth == bucket.depth && half.len() + bucket.len() <= MERGED_LEN_MAX).then_some(other)
    }

    fn point_directory_at(&mut self, index: usize) {
        let bucket = &self.buckets[index];
        let first = self.directory_index(bucket.prefix);
        self.directory[first..first + (1 << (self.depth - bucket.depth))].fill(index as u32);
    }

    /// Puts back entries that were taken out, into buckets that have room for them.
    fn place_all(&mut self, entries: Vec<RawEntry<L>>) {
        const PREFETCH_DISTANCE: usize = 12;
        let mut entries = entries.into_iter();
        while let Some(entry) = entries.next() {
            if let Some(ahead) = entries.as_slice().get(PREFETCH_DISTANCE) {
                ahead.prefetch();
            }
            let hash = self.hash(entry.key());
            let index = self.bucket_index(hash);
            let bucket = &mut self.buckets[index];
            bucket.earliest_deadline = bucket.earliest_deadline.min(entry.next_deadline());
            bucket.place(entry, bucket.tag(hash));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::store::entry::{ElementEntry, Encoding};

    fn insert(table: &mut ElementTable, number: u32) {
        let key = number.to_le_bytes();
        table.edit(&key, |cell| {
            *cell = Some(ElementEntry::new(&key, Encoding::String, b"", None))
        });
    }

    fn remove(table: &mut ElementTable, number: u32) -> bool {
        table.edit(&number.to_le_bytes(), Option::take).is_some()
    }

    fn number(entry: &ElementEntry) -> u32 {
        u32::from_le_bytes(entry.key().try_into().unwrap())
    }

    #[test]
    fn a_table_matches_a_plain_set_as_it_grows_and_shrinks() {
        let mut table = ElementTable::default();
        let mut model = HashSet::new();
        let mut rng = fastrand::Rng::with_seed(1);
        for percent_inserts in [90, 1, 60, 0] {
            for _ in 0..120_000 {
                let key = rng.u32(..20_000);
                assert_eq!(
                    table.get(&key.to_le_bytes()).is_some(),
                    model.contains(&key)
                );
                if rng.u32(..100) < percent_inserts {
                    insert(&mut table, key);
                    model.insert(key);
                } else {
                    assert_eq!(remove(&mut table, key), model.remove(&key));
                }
            }
            assert_eq!(table.len(), model.len());
            assert_eq!(table.iter().map(number).collect::<HashSet<_>>(), model);
        }
        assert_eq!(table.bucket_count(), 1);
        let entry_bytes: usize = table.iter().map(ElementEntry::memory_bytes).sum();
        assert_eq!(
            table.memory_bytes,
            entry_bytes + table.buckets[0].memory_bytes()
        );
    }

    #[test]
    fn a_scan_misses_nothing_while_the_table_grows_and_shrinks() {
        let mut table = ElementTable::default();
        for key in 0..2000 {
            insert(&mut table, key);
        }
        let mut seen = HashSet::new();
        let mut cursor = 0;
        for page in 0.. {
            cursor = table.scan(cursor, 40, |entry| {
                seen.insert(number(entry));
            });
            if cursor == 0 {
                break;
            }
            assert!(cursor < 1 << CURSOR_BITS);
            for key in 10_000..18_000 {
                match page % 8 {
                    1 => insert(&mut table, key),
                    4 => {
                        remove(&mut table, key);
                    }
                    _ => break,
                }
            }
        }
        assert!((0..2000).all(|key| seen.contains(&key)));
    }

    #[test]
    fn random_picks_are_even() {
        let mut table = ElementTable::default();
        for key in 0..3000 {
            insert(&mut table, key);
        }
        let mut rng = fastrand::Rng::with_seed(2);
        let mut picks = [0; 3000];
        for _ in 0..300_000 {
            picks[number(table.random(&mut rng).unwrap()) as usize] += 1;
        }
        assert!(picks.iter().all(|count| (55..150).contains(count)));
    }
}
