//! One small open-addressing table. An entry's tag gives its home slot, so growing, shrinking and
//! deleting never read the entries themselves.
//!
//! The entries lie in order of tag, each at its home or in the run of filled slots after it. A search
//! therefore compares only tags and stops early, which is what allows a bucket to be nearly full.

use crate::store::entry::{self, Entry};
use crate::store::memory::allocation;

/// A bucket with this many slots splits instead of growing.
pub const SLOTS_MAX: usize = 1024;
const SLOTS_MIN: usize = 4;

pub struct Bucket {
    slots: Box<[Option<Entry>]>,
    len: u32,
    /// The leading slots that are some tag's home. The others take the end of the last run.
    homes: u32,
    /// How many leading bits of their hashes all keys here share.
    pub depth: u32,
    /// Those bits, in place.
    pub prefix: u64,
    /// Nothing here expires before this. It may be too early, never too late.
    pub earliest_deadline: u64,
}

impl Bucket {
    pub fn new(prefix: u64, depth: u32, expected_len: usize) -> Self {
        let slots = empty_slots(expected_len);
        Self {
            homes: usual_homes(slots.len()),
            slots,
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
    pub fn slots(&self) -> &[Option<Entry>] {
        &self.slots
    }

    /// Without the entries, and with its share of the table's lists.
    pub fn memory_bytes(&self) -> usize {
        allocation(size_of_val(&*self.slots)) + size_of::<Self>() + 16
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.slots.iter().flatten()
    }

    /// Like `entries`, for a caller that will read each one: their loads overlap.
    pub fn entries_prefetched(&self) -> impl Iterator<Item = &Entry> {
        self.slots.iter().enumerate().filter_map(|(index, slot)| {
            if let Some(Some(ahead)) = self.slots.get(index + 16) {
                ahead.prefetch();
            }
            slot.as_ref()
        })
    }

    /// In order of tag.
    pub fn take_entries(&mut self) -> Vec<Entry> {
        let mut entries = Vec::with_capacity(std::mem::take(&mut self.len) as usize + 1);
        entries.extend(self.slots.iter_mut().filter_map(Option::take));
        entries
    }

    /// The 16 bits of `hash` that follow the prefix.
    #[inline]
    pub fn tag(&self, hash: u64) -> u16 {
        (hash << self.depth >> 48) as u16
    }

    #[inline]
    fn home(&self, tag: u16) -> usize {
        (usize::from(tag) * self.homes as usize) >> 16
    }

    /// The slot of the first entry with `tag` that `matches`, or else the slot where one belongs,
    /// which can be the one past the last.
    #[inline]
    fn probe(&self, tag: u16, matches: impl Fn(&Entry) -> bool) -> Result<usize, usize> {
        let mut index = self.home(tag);
        while let Some(Some(entry)) = self.slots.get(index) {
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
    pub fn find(&self, tag: u16, matches: impl Fn(&Entry) -> bool) -> Option<&Entry> {
        self.slots[self.probe(tag, matches).ok()?].as_ref()
    }

    #[inline]
    pub fn prefetch_home(&self, tag: u16) {
        let home = self.slots.as_ptr().wrapping_add(self.home(tag));
        entry::prefetch(home);
        entry::prefetch(home.wrapping_add(6));
    }

    /// Lets `edit` make, change or remove the entry for `key`.
    #[inline]
    pub fn edit<R>(
        &mut self,
        tag: u16,
        key: &[u8],
        edit: impl FnOnce(&mut Option<Entry>) -> R,
    ) -> R {
        let place = self.probe(tag, |entry| entry.key() == key);
        let mut slot = place.ok().and_then(|index| self.slots[index].take());
        let result = edit(&mut slot);
        if let Some(entry) = &mut slot {
            entry.set_tag(tag);
            self.earliest_deadline = self.earliest_deadline.min(entry.next_deadline());
        }
        match (place, slot) {
            (Ok(index), None) => self.close_gap(index),
            (Ok(index), slot) => self.slots[index] = slot,
            (Err(index), Some(entry)) => self.insert_at(index, entry),
            (Err(_), None) => {}
        }
        result
    }

    /// Adds an entry whose key is not here, leaving `earliest_deadline` to the caller.
    #[inline]
    pub fn place(&mut self, mut entry: Entry, tag: u16) {
        entry.set_tag(tag);
        let (Ok(index) | Err(index)) = self.probe(tag, |_| false);
        self.insert_at(index, entry);
    }

    /// Moves the rest of the run up by one.
    #[inline]
    fn insert_at(&mut self, index: usize, mut carried: Entry) {
        self.len += 1;
        for slot in &mut self.slots[index..] {
            match slot.replace(carried) {
                Some(next) => carried = next,
                None => return,
            }
        }
        self.take_overflow(carried);
    }

    /// The run has reached the last slot, and pushed this entry out.
    #[cold]
    fn take_overflow(&mut self, last: Entry) {
        let mut entries = self.take_entries();
        entries.push(last);
        self.lay_out(entries);
    }

    /// Fills an empty bucket with entries that are in order of tag.
    fn lay_out(&mut self, entries: Vec<Entry>) {
        assert!(
            entries.len() <= self.slots.len(),
            "it grows before it is full"
        );
        let spare = self.slots.len() - entries.len();
        self.homes = usual_homes(self.slots.len());
        while (entries.iter().enumerate()).any(|(rank, it)| self.home(it.tag()) > rank + spare) {
            self.homes -= self.homes.div_ceil(32);
        }
        self.len = entries.len() as u32;
        let mut next = 0;
        for entry in entries {
            let index = next.max(self.home(entry.tag()));
            self.slots[index] = Some(entry);
            next = index + 1;
        }
    }

    /// Moves the rest of the run back by one, as far as that is displaced.
    fn close_gap(&mut self, mut gap: usize) {
        self.len -= 1;
        while let Some(Some(next)) = self.slots.get(gap + 1)
            && self.home(next.tag()) <= gap
        {
            self.slots.swap(gap, gap + 1);
            gap += 1;
        }
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.len() * 8 > self.slots.len() * 7
    }

    #[inline]
    pub fn is_sparse(&self) -> bool {
        self.len() * 3 < self.slots.len() && self.slots.len() > SLOTS_MIN
    }

    /// Resizes the bucket to suit its length.
    pub fn refit(&mut self) {
        let entries = self.take_entries();
        self.slots = empty_slots(entries.len());
        self.lay_out(entries);
    }
}

fn usual_homes(slot_count: usize) -> u32 {
    (slot_count - slot_count.div_ceil(64)) as u32
}

/// Sizes go up in four steps to each doubling, which the allocator serves without waste.
fn empty_slots(len: usize) -> Box<[Option<Entry>]> {
    let wanted = (len * 8 / 7 + 1).max(SLOTS_MIN);
    let step = 1 << (wanted.ilog2() - 2).max(1);
    std::iter::repeat_with(|| None)
        .take(wanted.next_multiple_of(step))
        .collect()
}
