//! The layout of small collections: items back to back in the entry, each behind a length byte.

use std::ops::Range;

use super::entry::Entry;

/// A collection with a longer element is not packed.
pub const ITEM_BYTES_MAX: usize = 64;

#[derive(Clone)]
pub struct Item<'a> {
    pub bytes: &'a [u8],
    /// Where it lies in the payload, with its length byte.
    pub range: Range<usize>,
}

#[inline]
pub fn items(payload: &[u8]) -> impl Iterator<Item = Item<'_>> + Clone {
    let mut start = 0;
    std::iter::from_fn(move || {
        let range = start..start + 1 + usize::from(*payload.get(start)?);
        start = range.end;
        Some(Item {
            bytes: &payload[range.start + 1..range.end],
            range,
        })
    })
}

/// Puts one item in the place of `range`, which may be empty.
#[inline]
pub fn put(entry: &mut Entry, range: Range<usize>, item: &[u8]) {
    entry.splice(range, &[&len_byte(item), item]);
}

#[inline]
pub fn len_byte(item: &[u8]) -> [u8; 1] {
    [u8::try_from(item.len()).expect("only short items are packed")]
}

#[inline]
pub fn push(entry: &mut Entry, item: &[u8]) {
    let end = entry.payload().len();
    put(entry, end..end, item);
}
