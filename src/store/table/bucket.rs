//! A bucket is a small open-addressing table. An entry's tag determines its home cell, so growing,
//! shrinking and deleting never read the entries themselves.
//!
//! The entries lie in order of tag, each at its home or in the run of filled cells after it. A search
//! therefore compares only tags and stops early, which is what allows a bucket to be nearly full.

use crate::store::entry::{self, LargeValue, RawEntry};
use crate::store::memory::allocation;

/// A bucket with this many cells splits instead of growing.
pub const CELLS_MAX: usize = 1024;
const CELLS_MIN: usize = 4;
/// An estimate of what one bucket takes of its table's directory and spare capacity.
const TABLE_SHARE_BYTES: usize = 16;
/// While entries are read in order, the one this many cells ahead is prefetched.
const PREFETCH_DISTANCE: usize = 16;

/// A bucket holds the entries of a table whose hashes start with the same bits.
pub struct Bucket<L> {
    cells: Box<[Option<RawEntry<L>>]>,
    len: u32,
    /// The number of leading cells that are some tag's home. The other cells take the end of the
    /// last run.
    homes: u32,
    /// How many leading bits of their hashes all keys here share.
    pub depth: u32,
    /// The shared leading bits, in their place in a hash.
    pub prefix: u64,
    /// Nothing in the bucket expires before this time. The bound may be too early, but never too
    /// late.
    pub earliest_deadline: u64,
}

impl<L: LargeValue> Bucket<L> {
    pub fn new(prefix: u64, depth: u32, expected_len: usize) -> Self {
        let cells = empty_cells(expected_len);
        Self {
            homes: usual_homes(cells.len()),
            cells,
            len: 0,
            depth,
            prefix,
            earliest_deadline: u64::MAX,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub fn cells(&self) -> &[Option<RawEntry<L>>] {
        &self.cells
    }

    /// Returns the bucket's memory without its entries, but with its share of the table's lists.
    pub fn memory_bytes(&self) -> usize {
        allocation(size_of_val(&*self.cells)) + size_of::<Self>() + TABLE_SHARE_BYTES
    }

    pub fn entries(&self) -> impl Iterator<Item = &RawEntry<L>> {
        self.cells.iter().flatten()
    }

    /// Returns the entries, for a caller that will read each one. Prefetching makes their loads
    /// overlap.
    pub fn entries_prefetched(&self) -> impl Iterator<Item = &RawEntry<L>> {
        self.cells.iter().enumerate().filter_map(|(index, cell)| {
            if let Some(Some(ahead)) = self.cells.get(index + PREFETCH_DISTANCE) {
                ahead.prefetch();
            }
            cell.as_ref()
        })
    }

    /// Empties the bucket, and returns its entries in order of tag.
    pub fn take_entries(&mut self) -> Vec<RawEntry<L>> {
        let mut entries = Vec::with_capacity(std::mem::take(&mut self.len) as usize + 1);
        entries.extend(self.cells.iter_mut().filter_map(Option::take));
        entries
    }

    /// Returns the 16 bits of `hash` that follow the prefix.
    #[inline]
    pub fn tag(&self, hash: u64) -> u16 {
        (hash << self.depth >> 48) as u16
    }

    #[inline]
    fn home(&self, tag: u16) -> usize {
        (usize::from(tag) * self.homes as usize) >> 16
    }

    /// Returns the cell of the first entry with `tag` that `matches`. The error is the cell where
    /// such an entry belongs, which can be one past the last.
    #[inline]
    fn probe(&self, tag: u16, matches: impl Fn(&RawEntry<L>) -> bool) -> Result<usize, usize> {
        let mut index = self.home(tag);
        while let Some(Some(entry)) = self.cells.get(index) {
            if entry.tag() >= tag {
                if entry.tag() > tag {
                    break;
                }
                if matches(entry) {
                    return Ok(index);
                }
            }
            index += 1;
        }
        Err(index)
    }

    #[inline]
    pub fn find(&self, tag: u16, matches: impl Fn(&RawEntry<L>) -> bool) -> Option<&RawEntry<L>> {
        self.cells[self.probe(tag, matches).ok()?].as_ref()
    }

    #[inline]
    pub fn prefetch_home(&self, tag: u16) {
        let home = self.cells.as_ptr().wrapping_add(self.home(tag));
        entry::prefetch(home);
        entry::prefetch(home.wrapping_add(6));
    }

    /// Lets `edit` make, change or remove the entry for `key`.
    #[inline]
    pub fn edit<R>(
        &mut self,
        tag: u16,
        key: &[u8],
        edit: impl FnOnce(&mut Option<RawEntry<L>>) -> R,
    ) -> R {
        let place = self.probe(tag, |entry| entry.key() == key);
        let mut cell = place.ok().and_then(|index| self.cells[index].take());
        let result = edit(&mut cell);
        if let Some(entry) = &mut cell {
            entry.set_tag(tag);
            self.earliest_deadline = self.earliest_deadline.min(entry.next_deadline());
        }
        match (place, cell) {
            (Ok(index), None) => self.close_gap(index),
            (Ok(index), cell) => self.cells[index] = cell,
            (Err(index), Some(entry)) => self.insert_at(index, entry),
            (Err(_), None) => {}
        }
        result
    }

    /// Adds an entry whose key is not here, leaving `earliest_deadline` to the caller.
    #[inline]
    pub fn place(&mut self, mut entry: RawEntry<L>, tag: u16) {
        entry.set_tag(tag);
        let (Ok(index) | Err(index)) = self.probe(tag, |_| false);
        self.insert_at(index, entry);
    }

    /// Inserts an entry at `index`, and moves the rest of the run up by one cell.
    #[inline]
    fn insert_at(&mut self, index: usize, mut carried: RawEntry<L>) {
        self.len += 1;
        for cell in &mut self.cells[index..] {
            match cell.replace(carried) {
                Some(next) => carried = next,
                None => return,
            }
        }
        self.handle_overflow(carried);
    }

    /// Lays the bucket out anew, after a run has reached the last cell and pushed `last` out.
    #[cold]
    fn handle_overflow(&mut self, last: RawEntry<L>) {
        let mut entries = self.take_entries();
        entries.push(last);
        self.lay_out(entries);
    }

    /// Fills an empty bucket with entries that are in order of tag.
    fn lay_out(&mut self, entries: Vec<RawEntry<L>>) {
        assert!(
            entries.len() <= self.cells.len(),
            "a bucket grows before it is full"
        );
        let spare = self.cells.len() - entries.len();
        self.homes = usual_homes(self.cells.len());
        while entries
            .iter()
            .enumerate()
            .any(|(rank, entry)| self.home(entry.tag()) > rank + spare)
        {
            self.homes -= self.homes.div_ceil(32);
        }
        self.len = entries.len() as u32;
        let mut next = 0;
        for entry in entries {
            let index = next.max(self.home(entry.tag()));
            self.cells[index] = Some(entry);
            next = index + 1;
        }
    }

    /// Fills the cell of a removed entry, by moving back the following entries that are not at
    /// their home.
    fn close_gap(&mut self, mut gap: usize) {
        self.len -= 1;
        while let Some(Some(next)) = self.cells.get(gap + 1)
            && self.home(next.tag()) <= gap
        {
            self.cells.swap(gap, gap + 1);
            gap += 1;
        }
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.len() * 8 > self.cells.len() * 7
    }

    #[inline]
    pub fn is_sparse(&self) -> bool {
        self.len() * 3 < self.cells.len() && self.cells.len() > CELLS_MIN
    }

    /// Resizes the bucket to suit its length.
    pub fn refit(&mut self) {
        let entries = self.take_entries();
        self.cells = empty_cells(entries.len());
        self.lay_out(entries);
    }
}

fn usual_homes(cell_count: usize) -> u32 {
    (cell_count - cell_count.div_ceil(64)) as u32
}

/// Allocates cells for `len` entries. Sizes go up in four steps to each doubling, which the
/// allocator serves without waste.
fn empty_cells<L>(len: usize) -> Box<[Option<RawEntry<L>>]> {
    let wanted = (len * 8 / 7 + 1).max(CELLS_MIN);
    let step = 1 << (wanted.ilog2() - 2).max(1);
    std::iter::repeat_with(|| None)
        .take(wanted.next_multiple_of(step))
        .collect()
}
