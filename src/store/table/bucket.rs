//! One small open-addressing table. An entry's tag gives its home slot, so growing, shrinking and
//! deleting never read the entries themselves.
//!
//! Each run of filled slots is in order of home slot. A search for a missing key can therefore stop
//! early, which is what allows a bucket to be nearly full.

use crate::store::entry::{self, Entry};
use crate::store::memory::allocation;

/// A bucket with this many slots splits instead of growing.
pub const SLOTS_MAX: usize = 1024;
const SLOTS_MIN: usize = 4;

pub struct Bucket {
    slots: Box<[Option<Entry>]>,
    len: u32,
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

    pub fn take_entries(&mut self) -> Vec<Entry> {
        self.len = 0;
        self.slots.iter_mut().filter_map(Option::take).collect()
    }

    /// The 16 bits of `hash` that follow the prefix.
    #[inline]
    pub fn tag(&self, hash: u64) -> u16 {
        (hash << self.depth >> 48) as u16
    }

    #[inline]
    fn home(&self, tag: u16) -> usize {
        (usize::from(tag) * self.slots.len()) >> 16
    }

    #[inline]
    fn after(&self, index: usize) -> usize {
        if index + 1 == self.slots.len() {
            0
        } else {
            index + 1
        }
    }

    /// How far `entry`, which is in slot `index`, lies past its home.
    #[inline]
    fn displacement(&self, index: usize, entry: &Entry) -> usize {
        let home = self.home(entry.tag());
        if home <= index {
            index - home
        } else {
            index + self.slots.len() - home
        }
    }

    /// The slot of the first entry with `tag` that `matches`, or else the slot where one belongs.
    #[inline]
    fn probe(&self, tag: u16, matches: impl Fn(&Entry) -> bool) -> Result<usize, usize> {
        let (mut index, mut distance) = (self.home(tag), 0);
        while let Some(entry) = &self.slots[index] {
            if entry.tag() == tag && matches(entry) {
                return Ok(index);
            }
            if self.displacement(index, entry) < distance {
                break;
            }
            (index, distance) = (self.after(index), distance + 1);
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
    fn insert_at(&mut self, index: usize, entry: Entry) {
        self.len += 1;
        let (front, back) = self.slots.split_at_mut(index);
        let mut carried = entry;
        for slot in back.iter_mut().chain(front) {
            match slot.replace(carried) {
                Some(next) => carried = next,
                None => return,
            }
        }
        unreachable!("a bucket grows before it is full");
    }

    /// Moves the rest of the run back by one, as far as that is displaced.
    fn close_gap(&mut self, mut gap: usize) {
        self.len -= 1;
        let mut index = self.after(gap);
        while self.slots[index]
            .as_ref()
            .is_some_and(|entry| self.displacement(index, entry) > 0)
        {
            self.slots.swap(gap, index);
            (gap, index) = (index, self.after(index));
        }
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.len() * 16 > self.slots.len() * 15
    }

    #[inline]
    pub fn is_sparse(&self) -> bool {
        self.len() * 3 < self.slots.len() && self.slots.len() > SLOTS_MIN
    }

    /// Resizes the bucket to suit its length.
    pub fn refit(&mut self) {
        let slots = empty_slots(self.len());
        self.len = 0;
        for entry in std::mem::replace(&mut self.slots, slots)
            .into_iter()
            .flatten()
        {
            let tag = entry.tag();
            self.place(entry, tag);
        }
    }
}

/// Sizes go up in four steps to each doubling, which the allocator serves without waste.
fn empty_slots(len: usize) -> Box<[Option<Entry>]> {
    let wanted = (len * 16 / 15 + 1).max(SLOTS_MIN);
    let step = 1 << (wanted.ilog2() - 2).max(1);
    std::iter::repeat_with(|| None)
        .take(wanted.next_multiple_of(step))
        .collect()
}
