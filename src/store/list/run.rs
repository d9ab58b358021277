//! A run is list items back to back. Each has its length on both sides, so that the run can be read
//! from either end.
//!
//! ```text
//! short:  length (1 byte) | item | length (1 byte)
//! long:   255 | length (4 bytes) | item | length (4 bytes) | 255
//! ```

use crate::record::End;

const LONG: u8 = u8::MAX;
const LONG_LENGTH_FIELD_BYTES: usize = 5;

/// A framed item is an item together with the length fields that surround it in a run.
pub struct FramedItem<'a> {
    item: &'a [u8],
    /// The length field before the item is a prefix of this array, and the one after it a suffix.
    length_fields: [u8; LONG_LENGTH_FIELD_BYTES + 1],
    length_field_bytes: usize,
}

impl<'a> FramedItem<'a> {
    #[inline]
    pub fn new(item: &'a [u8]) -> Self {
        let len = u32::try_from(item.len()).expect("items are no longer than strings");
        let (length_fields, length_field_bytes) = match len.to_le_bytes() {
            [short, 0, 0, 0] if short != LONG => ([short; _], 1),
            [a, b, c, d] => ([LONG, a, b, c, d, LONG], LONG_LENGTH_FIELD_BYTES),
        };
        Self {
            item,
            length_fields,
            length_field_bytes,
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.item.len() + 2 * self.length_field_bytes
    }

    #[inline]
    pub fn parts(&self) -> [&[u8]; 3] {
        let behind = &self.length_fields[self.length_fields.len() - self.length_field_bytes..];
        [
            &self.length_fields[..self.length_field_bytes],
            self.item,
            behind,
        ]
    }
}

/// An item run is `len` framed items, back to back in `bytes`.
#[derive(Clone, Copy, Default)]
pub struct ItemRun<'a> {
    pub bytes: &'a [u8],
    pub len: usize,
}

impl<'a> ItemRun<'a> {
    #[inline]
    pub fn pop(&mut self, end: End) -> Option<&'a [u8]> {
        self.len = self.len.checked_sub(1)?;
        let (item_bytes, length_field_bytes) = match (end, self.bytes) {
            (End::Head, &[LONG, a, b, c, d, ..]) | (End::Tail, &[.., a, b, c, d, LONG]) => (
                u32::from_le_bytes([a, b, c, d]) as usize,
                LONG_LENGTH_FIELD_BYTES,
            ),
            (End::Head, &[short, ..]) | (End::Tail, &[.., short]) => (short.into(), 1),
            (_, []) => unreachable!("a run holds as many items as it says"),
        };
        let size = item_bytes + 2 * length_field_bytes;
        let framed;
        match end {
            End::Head => (framed, self.bytes) = self.bytes.split_at(size),
            End::Tail => (self.bytes, framed) = self.bytes.split_at(self.bytes.len() - size),
        }
        Some(&framed[length_field_bytes..length_field_bytes + item_bytes])
    }

    /// Returns the first `index` items, and the others. It walks from the nearer end.
    #[inline]
    pub fn split_at(self, index: usize) -> (Self, Self) {
        let len = self.len - index;
        let mut rest = self;
        let offset = if index <= len {
            for _ in 0..index {
                rest.pop(End::Head);
            }
            self.bytes.len() - rest.bytes.len()
        } else {
            for _ in 0..len {
                rest.pop(End::Tail);
            }
            rest.bytes.len()
        };
        let (front, bytes) = self.bytes.split_at(offset);
        let front = Self {
            bytes: front,
            len: index,
        };
        (front, Self { bytes, len })
    }

    /// Returns what lies before and after the `count` items from `index` on.
    #[inline]
    pub fn around(self, index: usize, count: usize) -> (Self, Self) {
        let (before, rest) = self.split_at(index);
        (before, rest.split_at(count).1)
    }
}

pub fn opposite(end: End) -> End {
    match end {
        End::Head => End::Tail,
        End::Tail => End::Head,
    }
}
