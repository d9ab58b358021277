//! An entry keeps a key, its deadline and its value in one allocation, and is itself one word.
//!
//! ```text
//! header (8 bytes) | length of a long key (8 bytes) | deadline (8 bytes, if any) | key | payload
//! ```
//!
//! The payload is a string, a packed collection, or a pointer to a large value. Large hashes,
//! sets and sorted sets use entries for their own elements too.
//!
//! Everything here relies on one invariant: the pointer owns an allocation of
//! `capacity(header.size())` bytes, of which the first `header.size()` are initialised.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::{self, NonNull};

use super::memory::allocation;

const _: () = assert!(
    usize::BITS == 64,
    "entries keep a tag in a pointer's spare bits"
);

/// The greatest length of a key or a payload.
pub const LEN_MAX: usize = (1 << 30) - 1;
const WORD: usize = 8;
const NO_DEADLINE: u64 = u64::MAX;
/// A key of at least this length has its length in a word of its own, after the header.
const LONG_KEY: usize = 255;
pub const USAGE_STAMP_BITS: u32 = 22;
const TAG_SHIFT: u32 = 48;
const ADDRESS_MASK: usize = (1 << TAG_SHIFT) - 1;
/// An entry up to this size is moved in order to free the room of a deadline that is removed.
const MOVED_BYTES_MAX: usize = 1024;
pub const CACHE_LINE_BYTES: usize = 64;
/// The length of the version that starts a payload of `Encoding::Versioned`.
pub const VERSION_BYTES: usize = size_of::<u64>();

/// The encoding says how an entry's payload is to be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    String,
    List,
    Hash,
    Set,
    Zset,
    /// The payload is a pointer to a large value.
    Large,
    /// The payload is a version of eight bytes, followed by a string.
    Versioned,
    /// The payload is an encoded `PackedCoordination`.
    Coordination,
}

/// The first word of an entry's allocation. From the lowest bit, it holds the encoding (3 bits),
/// whether there is a deadline (1), the key's length or `LONG_KEY` (8), the payload's length (30),
/// and the usage stamp (22).
#[derive(Clone, Copy)]
struct Header {
    bits: u64,
    key_len: usize,
}

impl Header {
    #[inline]
    fn new(encoding: Encoding, has_deadline: bool, key_len: usize, payload_len: usize) -> Self {
        assert!(key_len <= LEN_MAX && payload_len <= LEN_MAX);
        let lengths = (key_len.min(LONG_KEY) as u64) << 4 | (payload_len as u64) << 12;
        let bits = encoding as u64 | u64::from(has_deadline) << 3 | lengths;
        Self { bits, key_len }
    }

    #[inline]
    fn encoding(self) -> Encoding {
        match self.bits & 7 {
            0 => Encoding::String,
            1 => Encoding::List,
            2 => Encoding::Hash,
            3 => Encoding::Set,
            4 => Encoding::Zset,
            5 => Encoding::Large,
            6 => Encoding::Versioned,
            _ => Encoding::Coordination,
        }
    }

    #[inline]
    fn has_deadline(self) -> bool {
        self.bits & 8 != 0
    }

    #[inline]
    fn key(self) -> Range<usize> {
        let words = 1 + usize::from(self.key_len >= LONG_KEY) + usize::from(self.has_deadline());
        words * WORD..words * WORD + self.key_len
    }

    #[inline]
    fn payload(self) -> Range<usize> {
        let start = self.key().end;
        start..start + ((self.bits >> 12) as usize & LEN_MAX)
    }

    #[inline]
    fn size(self) -> usize {
        self.payload().end
    }
}

/// Returns the layout of the allocation for an entry of `size` bytes.
///
/// The size is rounded up in four steps per doubling, as the allocator would do anyway. A growing
/// value therefore moves only occasionally, and no capacity has to be stored.
#[inline]
fn capacity(size: usize) -> Layout {
    let step = 1 << (size | 32).ilog2().saturating_sub(2);
    Layout::from_size_align((size + step - 1) & !(step - 1), WORD).expect("lengths are bounded")
}

#[inline]
fn checked(address: *mut u8, layout: Layout) -> NonNull<u8> {
    assert!(address.addr() <= ADDRESS_MASK, "heap addresses fit 48 bits");
    NonNull::new(address).unwrap_or_else(|| alloc::handle_alloc_error(layout))
}

/// A value that an entry keeps in an allocation of its own, and points to.
pub trait LargeValue {
    /// Returns the value's heap memory, including its own box, in constant time.
    fn memory_bytes(&self) -> usize;

    /// Returns when a part of the value next expires, or `u64::MAX` if none does.
    fn next_deadline(&self) -> u64;
}

/// The large value of an entry that never has one.
pub enum NeverLarge {}

impl LargeValue for NeverLarge {
    fn memory_bytes(&self) -> usize {
        match *self {}
    }

    fn next_deadline(&self) -> u64 {
        match *self {}
    }
}

/// An entry for one element of a large hash, set or sorted set.
pub type ElementEntry = RawEntry<NeverLarge>;

/// An entry owns a key, a deadline and a payload, which may be a pointer to a large value `L`.
///
/// The top 16 bits of the entry's own pointer hold a tag for the table that owns the entry.
pub struct RawEntry<L>(NonNull<u8>, PhantomData<Box<L>>);

// SAFETY: an entry owns its allocation, and any `L` in it, as a `Box` would.
unsafe impl<L: Send> Send for RawEntry<L> {}

impl<L> RawEntry<L> {
    /// Creates an entry. `encoding` must not be `Encoding::Large`.
    #[inline]
    pub(super) fn new(
        key: &[u8],
        encoding: Encoding,
        payload: &[u8],
        deadline: Option<u64>,
    ) -> Self {
        assert_ne!(encoding, Encoding::Large);
        let header = Header::new(encoding, deadline.is_some(), key.len(), payload.len());
        let layout = capacity(header.size());
        // SAFETY: the layout is not empty and has room for all that the header describes, and
        // each described byte is written here.
        unsafe {
            let base = checked(alloc::alloc(layout), layout);
            base.cast().write(header.bits);
            if key.len() >= LONG_KEY {
                base.add(WORD).cast().write(key.len());
            }
            if let Some(deadline) = deadline {
                base.add(header.key().start - WORD).cast().write(deadline);
            }
            for (bytes, at) in [(key, header.key().start), (payload, header.payload().start)] {
                ptr::copy_nonoverlapping(bytes.as_ptr(), base.add(at).as_ptr(), bytes.len());
            }
            Self(base, PhantomData)
        }
    }

    #[inline]
    fn base(&self) -> *mut u8 {
        self.0.as_ptr().map_addr(|address| address & ADDRESS_MASK)
    }

    #[inline]
    fn header(&self) -> Header {
        // SAFETY: the allocation is aligned, and starts with a header and a long key's length.
        unsafe {
            let bits = self.base().cast::<u64>().read();
            let key_len = match (bits >> 4) as usize & LONG_KEY {
                LONG_KEY => self.base().add(WORD).cast::<usize>().read(),
                short => short,
            };
            Header { bits, key_len }
        }
    }

    /// Returns what eviction knows about the use of the key. The stamp is not stored data, and an
    /// edit may clear it.
    #[inline]
    pub(super) fn usage_stamp(&self) -> u32 {
        (self.header().bits >> (64 - USAGE_STAMP_BITS)) as u32
    }

    #[inline]
    pub(super) fn set_usage_stamp(&self, stamp: u32) {
        let bits = self.header().bits & u64::MAX >> USAGE_STAMP_BITS
            | u64::from(stamp) << (64 - USAGE_STAMP_BITS);
        // SAFETY: no reference to the header is ever made, and an entry is not `Sync`.
        unsafe { self.base().cast::<u64>().write(bits) };
    }

    #[inline]
    pub(super) fn tag(&self) -> u16 {
        (self.0.addr().get() >> TAG_SHIFT) as u16
    }

    #[inline]
    pub(super) fn set_tag(&mut self, tag: u16) {
        let tagged = self
            .base()
            .map_addr(|address| address | usize::from(tag) << TAG_SHIFT);
        self.0 = NonNull::new(tagged).expect("the address is not null");
    }

    /// Starts loading the key and a short value into the cache.
    #[inline]
    pub(super) fn prefetch(&self) {
        prefetch(self.base());
        prefetch(self.base().wrapping_add(CACHE_LINE_BYTES));
    }

    #[inline]
    pub(super) fn encoding(&self) -> Encoding {
        self.header().encoding()
    }

    #[inline]
    pub fn key(&self) -> &[u8] {
        let key = self.header().key();
        // SAFETY: the header's ranges are initialised.
        unsafe { std::slice::from_raw_parts(self.base().add(key.start), key.len()) }
    }

    #[inline]
    pub(super) fn payload(&self) -> &[u8] {
        let payload = self.header().payload();
        // SAFETY: the header's ranges are initialised.
        unsafe { std::slice::from_raw_parts(self.base().add(payload.start), payload.len()) }
    }

    #[inline]
    pub(super) fn payload_mut(&mut self) -> &mut [u8] {
        assert_ne!(self.encoding(), Encoding::Large);
        let payload = self.header().payload();
        // SAFETY: the header's ranges are initialised, and these bytes hold no pointer.
        unsafe { std::slice::from_raw_parts_mut(self.base().add(payload.start), payload.len()) }
    }

    /// Returns the key's own deadline, in Unix milliseconds.
    #[inline]
    pub fn deadline(&self) -> Option<u64> {
        let header = self.header();
        // SAFETY: the flag says that an aligned deadline comes before the key.
        header
            .has_deadline()
            .then(|| unsafe {
                self.base()
                    .add(header.key().start - WORD)
                    .cast::<u64>()
                    .read()
            })
            .filter(|deadline| *deadline != NO_DEADLINE)
    }

    #[inline]
    pub(super) fn set_deadline(&mut self, mut deadline: Option<u64>) {
        let old = self.header();
        // A long entry keeps the room for a deadline. Otherwise each `EXPIRE` and `PERSIST` would
        // move the whole value.
        if old.has_deadline() && old.size() > MOVED_BYTES_MAX {
            deadline.get_or_insert(NO_DEADLINE);
        }
        if old.has_deadline() != deadline.is_some() {
            let (key_len, payload_len) = (old.key().len(), old.payload().len());
            let new = Header::new(old.encoding(), deadline.is_some(), key_len, payload_len);
            // SAFETY: key and payload move together, and a new deadline is written below.
            unsafe { self.reshape(new, old.key().start, new.key().start) };
        }
        if let Some(deadline) = deadline {
            let at = self.header().key().start - WORD;
            // SAFETY: the header now has the flag, so there is room.
            unsafe { self.base().add(at).cast::<u64>().write(deadline) };
        }
    }

    /// Replaces `range` of the payload with `parts`, one after the other.
    #[inline]
    pub(super) fn splice(&mut self, range: Range<usize>, parts: &[&[u8]]) {
        let old = self.header();
        assert!(
            old.encoding() != Encoding::Large
                && range.start <= range.end
                && range.end <= old.payload().len()
        );
        let added: usize = parts.iter().map(|part| part.len()).sum();
        let payload_len = old.payload().len() - range.len() + added;
        let new = Header::new(
            old.encoding(),
            old.has_deadline(),
            old.key().len(),
            payload_len,
        );
        let mut at = old.payload().start + range.start;
        // SAFETY: the range was checked, and the parts fill the gap that `reshape` leaves.
        unsafe {
            if added != range.len() {
                self.reshape(new, at + range.len(), at + added);
            }
            for part in parts {
                ptr::copy_nonoverlapping(part.as_ptr(), self.base().add(at), part.len());
                at += part.len();
            }
        }
    }

    /// Makes `new` the header, and moves all bytes from offset `from` on to offset `to`.
    ///
    /// # Safety
    /// `from` is at most the old size, `new.size() - to` equals the old size minus `from`, and the
    /// caller initialises `from..to`.
    unsafe fn reshape(&mut self, new: Header, from: usize, to: usize) {
        let old_size = self.header().size();
        let tag = self.tag();
        let (old_layout, new_layout) = (capacity(old_size), capacity(new.size()));
        let mut base = self.base();
        // SAFETY: bytes move down before the allocation shrinks, and up after it grows.
        unsafe {
            if to < from {
                ptr::copy(base.add(from), base.add(to), old_size - from);
            }
            if new_layout != old_layout {
                self.0 = checked(
                    alloc::realloc(base, old_layout, new_layout.size()),
                    new_layout,
                );
                base = self.0.as_ptr();
                self.set_tag(tag);
            }
            if to > from {
                ptr::copy(base.add(from), base.add(to), old_size - from);
            }
            base.cast::<u64>().write(new.bits);
        }
    }

    #[inline]
    fn large_pointer(&self) -> Option<*mut L> {
        // SAFETY: only `set_large` gives an entry this encoding, and it stores a pointer as payload.
        (self.encoding() == Encoding::Large)
            .then(|| unsafe { self.payload().as_ptr().cast::<*mut L>().read_unaligned() })
    }

    #[inline]
    pub(super) fn large(&self) -> Option<&L> {
        // SAFETY: the entry owns the pointee.
        self.large_pointer().map(|large| unsafe { &*large })
    }

    #[inline]
    pub(super) fn large_mut(&mut self) -> Option<&mut L> {
        // SAFETY: the entry owns the pointee, and is borrowed exclusively.
        self.large_pointer().map(|large| unsafe { &mut *large })
    }

    /// Replaces the value, keeping key and deadline.
    pub(super) fn set_large(&mut self, large: L) {
        self.set_payload(Encoding::String, &[0; WORD]);
        let header = self.header();
        let pointer = Box::into_raw(Box::new(large));
        // SAFETY: the payload is one word, and the header changes only in its encoding.
        unsafe {
            self.base()
                .add(header.payload().start)
                .cast::<*mut L>()
                .write_unaligned(pointer);
            self.base()
                .cast::<u64>()
                .write(header.bits | Encoding::Large as u64);
        }
    }

    /// Replaces the value, keeping key and deadline. `encoding` must not be `Encoding::Large`.
    pub(super) fn set_payload(&mut self, encoding: Encoding, payload: &[u8]) {
        let tag = self.tag();
        *self = Self::new(self.key(), encoding, payload, self.deadline());
        self.set_tag(tag);
    }
}

impl<L: LargeValue> RawEntry<L> {
    /// Returns all the heap memory that the entry owns.
    #[inline]
    pub fn memory_bytes(&self) -> usize {
        allocation(self.header().size()) + self.large().map_or(0, L::memory_bytes)
    }

    /// Returns when the key or one of its fields next expires, or `u64::MAX` if none does.
    #[inline]
    pub fn next_deadline(&self) -> u64 {
        let own = self.deadline().unwrap_or(u64::MAX);
        self.large()
            .map_or(own, |large| own.min(large.next_deadline()))
    }
}

impl ElementEntry {
    /// Returns a second way to reach the key, for an index beside the table that owns the entry.
    pub(super) fn alias(&self) -> KeyAlias {
        KeyAlias(self.0)
    }
}

impl<L> Drop for RawEntry<L> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the entry owns both allocations, and `capacity` gives the layout it was made with.
        unsafe {
            if let Some(large) = self.large_pointer() {
                drop(Box::from_raw(large));
            }
            alloc::dealloc(self.base(), capacity(self.header().size()));
        }
    }
}

/// A key alias points at an entry's key without owning it.
#[derive(Clone, Copy)]
pub(super) struct KeyAlias(NonNull<u8>);

// SAFETY: an alias allows no access by itself. The caller of `key` guarantees that the entry is
// valid.
unsafe impl Send for KeyAlias {}

impl KeyAlias {
    /// # Safety
    /// From `RawEntry::alias` until the end of `'a` the entry is neither dropped nor resized.
    #[inline]
    pub(super) unsafe fn key<'a>(self) -> &'a [u8] {
        let entry = std::mem::ManuallyDrop::new(RawEntry::<NeverLarge>(self.0, PhantomData));
        // SAFETY: the bytes are in the allocation, which the caller keeps in place.
        unsafe { &*ptr::from_ref(entry.key()) }
    }
}

/// Hints that `address` will be read soon.
#[inline]
pub(super) fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch never faults, whatever the address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    // Other architectures get no hint.
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn an_entry_behaves_like_its_parts(
            key in vec(any::<u8>(), 0..300),
            steps in vec((any::<(usize, usize, Option<u64>)>(), vec(any::<u8>(), 0..900)), 0..30),
        ) {
            let mut entry = ElementEntry::new(&key, Encoding::Set, b"", None);
            entry.set_tag(0xbeef);
            let mut payload = vec![];
            for ((start, len, deadline), bytes) in steps {
                let start = start % (payload.len() + 1);
                let range = start..start + len % (payload.len() - start + 1);
                entry.splice(range.clone(), &[&bytes, b"!"]);
                entry.set_deadline(deadline);
                entry.set_usage_stamp(len as u32 >> 10);
                prop_assert_eq!(entry.usage_stamp(), len as u32 >> 10);
                payload.splice(range, bytes.into_iter().chain(*b"!"));
                prop_assert_eq!((entry.key(), entry.payload()), (&key[..], &payload[..]));
                prop_assert_eq!((entry.deadline(), entry.encoding(), entry.tag()), (deadline, Encoding::Set, 0xbeef));
            }
        }
    }
}
