//! A small collection is packed: its items lie back to back in the entry, each after a length byte.

use std::ops::Range;

use super::entry::RawEntry;

/// A collection with a longer element is not packed.
pub const ITEM_BYTES_MAX: usize = 64;

/// A packed item is one byte string in a packed payload.
#[derive(Clone)]
pub struct PackedItem<'a> {
    pub bytes: &'a [u8],
    /// Where the item lies in the payload, including its length byte.
    pub range: Range<usize>,
}

#[inline]
pub fn items(payload: &[u8]) -> impl Iterator<Item = PackedItem<'_>> + Clone {
    let mut start = 0;
    std::iter::from_fn(move || {
        let range = start..start + 1 + usize::from(*payload.get(start)?);
        start = range.end;
        Some(PackedItem {
            bytes: &payload[range.start + 1..range.end],
            range,
        })
    })
}

/// Puts one item in the place of `range`, which may be empty.
#[inline]
pub fn put<L>(entry: &mut RawEntry<L>, range: Range<usize>, item: &[u8]) {
    entry.splice(range, &[&len_byte(item), item]);
}

#[inline]
pub fn len_byte(item: &[u8]) -> [u8; 1] {
    [u8::try_from(item.len()).expect("only short items are packed")]
}

#[inline]
pub fn push<L>(entry: &mut RawEntry<L>, item: &[u8]) {
    let end = entry.payload().len();
    put(entry, end..end, item);
}
