//! A large list keeps its items in chunks.

use std::ops::Range;

use super::run::{FramedItem, ItemRun};
use crate::record::End;
use crate::store::memory::allocation;

/// The size limit of a chunk. Only a chunk of a single item may be larger.
pub const CHUNK_BYTES: usize = 4096;

/// A chunk is a run of list items in a buffer of its own, which may have room at either end.
pub struct ListChunk {
    buffer: Box<[u8]>,
    used: Range<usize>,
    len: usize,
}

impl ListChunk {
    /// Creates a chunk of `len` items, with no spare room.
    fn from_parts(parts: &[&[u8]], len: usize) -> Self {
        let buffer = parts.concat().into_boxed_slice();
        let used = 0..buffer.len();
        Self { buffer, used, len }
    }

    pub fn of_run(run: ItemRun) -> Self {
        Self::from_parts(&[run.bytes], run.len)
    }

    pub fn of_item(item: &FramedItem) -> Self {
        Self::from_parts(&item.parts(), 1)
    }

    pub fn joined(before: ItemRun, item: Option<&FramedItem>, behind: ItemRun) -> Self {
        let [a, b, c] = item.map(FramedItem::parts).unwrap_or_default();
        let len = before.len + usize::from(item.is_some()) + behind.len;
        Self::from_parts(&[before.bytes, a, b, c, behind.bytes], len)
    }

    /// Creates an empty chunk with all its room at `end`.
    pub fn with_room(end: End, bytes: usize) -> Self {
        let start = if end == End::Head { bytes } else { 0 };
        Self {
            buffer: vec![0; bytes].into(),
            used: start..start,
            len: 0,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.used.len()
    }

    pub fn memory_bytes(&self) -> usize {
        allocation(self.buffer.len())
    }

    #[inline]
    pub fn run(&self) -> ItemRun<'_> {
        ItemRun {
            bytes: &self.buffer[self.used.clone()],
            len: self.len,
        }
    }

    /// Pushes `item` if there is room, and returns whether there was.
    #[inline]
    pub fn try_push(&mut self, end: End, item: &FramedItem) -> bool {
        let size = item.size();
        let mut at = match end {
            End::Head if size <= self.used.start => {
                self.used.start -= size;
                self.used.start
            }
            End::Tail if size <= self.buffer.len() - self.used.end => {
                self.used.end += size;
                self.used.end - size
            }
            _ => return false,
        };
        for part in item.parts() {
            self.buffer[at..at + part.len()].copy_from_slice(part);
            at += part.len();
        }
        self.len += 1;
        true
    }

    #[inline]
    pub fn pop(&mut self, end: End, count: usize) {
        let run = self.run();
        match end {
            End::Head => self.used.start += run.split_at(count).0.bytes.len(),
            End::Tail => self.used.end -= run.split_at(run.len - count).1.bytes.len(),
        }
        self.len -= count;
    }

    /// Frees the spare room, if there is enough of it to be worth a copy.
    pub fn trim(&mut self) {
        if self.buffer.len() - self.size() > CHUNK_BYTES / 8 {
            *self = Self::of_run(self.run());
        }
    }
}
