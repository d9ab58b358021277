//! One small open-addressing table. An entry's tag gives its home slot, so growing, shrinking and
//! deleting never read the entries themselves.

use crate::store::entry::{self, Entry};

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

    /// The slot of the first entry with `tag` that `matches`, or else the free slot for one.
    #[inline]
    pub fn probe(&self, tag: u16, matches: impl Fn(&Entry) -> bool) -> usize {
        let mut index = self.home(tag);
        while let Some(entry) = &self.slots[index] {
            if entry.tag() == tag && matches(entry) {
                break;
            }
            index = self.after(index);
        }
        index
    }

    #[inline]
    pub fn prefetch_home(&self, tag: u16) {
        let home = self.slots.as_ptr().wrapping_add(self.home(tag));
        entry::prefetch(home);
        entry::prefetch(home.wrapping_add(6));
    }

    /// Lets `edit` fill, change or empty the slot that `probe` found for `tag`.
    #[inline]
    pub fn edit<R>(
        &mut self,
        index: usize,
        tag: u16,
        edit: impl FnOnce(&mut Option<Entry>) -> R,
    ) -> R {
        let slot = &mut self.slots[index];
        let was_filled = slot.is_some();
        let result = edit(slot);
        match slot {
            Some(entry) => {
                entry.set_tag(tag);
                self.earliest_deadline = self.earliest_deadline.min(entry.next_deadline());
                self.len += u32::from(!was_filled);
            }
            None if was_filled => self.close_gap(index),
            None => {}
        }
        result
    }

    /// Adds an entry whose key is not here, leaving `earliest_deadline` to the caller.
    #[inline]
    pub fn place(&mut self, mut entry: Entry, tag: u16) {
        entry.set_tag(tag);
        let index = self.probe(tag, |_| false);
        self.slots[index] = Some(entry);
        self.len += 1;
    }

    /// Moves later entries of the run back, so that no probe stops early at the gap.
    fn close_gap(&mut self, mut gap: usize) {
        self.len -= 1;
        let distance = |from: usize, to: usize, len: usize| {
            if from <= to {
                to - from
            } else {
                to + len - from
            }
        };
        let mut index = self.after(gap);
        while let Some(entry) = &self.slots[index] {
            let len = self.slots.len();
            if distance(self.home(entry.tag()), index, len) >= distance(gap, index, len) {
                self.slots.swap(gap, index);
                gap = index;
            }
            index = self.after(index);
        }
    }

    /// Probes get long above four fifths, and there must always be a free slot to stop one.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.len() * 5 > self.slots.len() * 4
    }

    #[inline]
    pub fn is_sparse(&self) -> bool {
        self.len() * 5 < self.slots.len() && self.slots.len() > SLOTS_MIN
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

/// Sizes go 4, 6, 8, 12, 16 and so on, which the allocator serves without waste.
fn empty_slots(len: usize) -> Box<[Option<Entry>]> {
    let wanted = (len * 4 / 3 + 1).max(SLOTS_MIN);
    let power = wanted.next_power_of_two();
    let count = if wanted <= power / 4 * 3 {
        power / 4 * 3
    } else {
        power
    };
    std::iter::repeat_with(|| None).take(count).collect()
}
