//! List items back to back, each with its length on both sides so that either end can be read.
//!
//! ```text
//! short:  length (1 byte) | item | length (1 byte)
//! long:   255 | length (4 bytes) | item | length (4 bytes) | 255
//! ```

use crate::record::End;

const LONG: u8 = u8::MAX;
const LONG_MARK_BYTES: usize = 5;

/// One item as it is to be stored.
pub struct Framed<'a> {
    item: &'a [u8],
    /// The mark before the item is a prefix of this, and the mark behind it a suffix.
    marks: [u8; LONG_MARK_BYTES + 1],
    mark_bytes: usize,
}

impl<'a> Framed<'a> {
    #[inline]
    pub fn new(item: &'a [u8]) -> Self {
        let len = u32::try_from(item.len()).expect("items are no longer than strings");
        let (marks, mark_bytes) = match len.to_le_bytes() {
            [short, 0, 0, 0] if short != LONG => ([short; _], 1),
            [a, b, c, d] => ([LONG, a, b, c, d, LONG], LONG_MARK_BYTES),
        };
        Self {
            item,
            marks,
            mark_bytes,
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.item.len() + 2 * self.mark_bytes
    }

    #[inline]
    pub fn parts(&self) -> [&[u8]; 3] {
        let behind = &self.marks[self.marks.len() - self.mark_bytes..];
        [&self.marks[..self.mark_bytes], self.item, behind]
    }
}

/// `len` framed items.
#[derive(Clone, Copy, Default)]
pub struct Run<'a> {
    pub bytes: &'a [u8],
    pub len: usize,
}

impl<'a> Run<'a> {
    #[inline]
    pub fn pop(&mut self, end: End) -> Option<&'a [u8]> {
        self.len = self.len.checked_sub(1)?;
        let (item_bytes, mark_bytes) = match (end, self.bytes) {
            (End::Head, &[LONG, a, b, c, d, ..]) | (End::Tail, &[.., a, b, c, d, LONG]) => {
                (u32::from_le_bytes([a, b, c, d]) as usize, LONG_MARK_BYTES)
            }
            (End::Head, &[short, ..]) | (End::Tail, &[.., short]) => (short.into(), 1),
            (_, []) => unreachable!("a run holds as many items as it says"),
        };
        let size = item_bytes + 2 * mark_bytes;
        let framed;
        match end {
            End::Head => (framed, self.bytes) = self.bytes.split_at(size),
            End::Tail => (self.bytes, framed) = self.bytes.split_at(self.bytes.len() - size),
        }
        Some(&framed[mark_bytes..mark_bytes + item_bytes])
    }

    /// The first `index` items, and the others. It walks from the nearer end.
    #[inline]
    pub fn split_at(self, index: usize) -> (Self, Self) {
        let len = self.len - index;
        let mut rest = self;
        let offset = if index <= len {
            (0..index).for_each(|_| _ = rest.pop(End::Head));
            self.bytes.len() - rest.bytes.len()
        } else {
            (0..len).for_each(|_| _ = rest.pop(End::Tail));
            rest.bytes.len()
        };
        let (front, bytes) = self.bytes.split_at(offset);
        let front = Self {
            bytes: front,
            len: index,
        };
        (front, Self { bytes, len })
    }

    /// What lies before and behind the `count` items from `index` on.
    #[inline]
    pub fn around(self, index: usize, count: usize) -> (Self, Self) {
        let (before, rest) = self.split_at(index);
        (before, rest.split_at(count).1)
    }
}
