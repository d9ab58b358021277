//! A run of list items in a buffer of its own, which may have room at either end.

use std::ops::Range;

use super::run::{Framed, Run};
use crate::record::End;
use crate::store::memory::allocation;

/// Only a chunk of one item is larger.
pub const CHUNK_BYTES: usize = 4096;

pub struct Chunk {
    buffer: Box<[u8]>,
    used: Range<usize>,
    len: usize,
}

impl Chunk {
    /// A chunk of `len` items without room.
    fn from_parts(parts: &[&[u8]], len: usize) -> Self {
        let buffer = parts.concat().into_boxed_slice();
        let used = 0..buffer.len();
        Self { buffer, used, len }
    }

    pub fn of_run(run: Run) -> Self {
        Self::from_parts(&[run.bytes], run.len)
    }

    pub fn of_item(item: &Framed) -> Self {
        Self::from_parts(&item.parts(), 1)
    }

    pub fn joined(before: Run, item: Option<&Framed>, behind: Run) -> Self {
        let [a, b, c] = item.map(Framed::parts).unwrap_or_default();
        let len = before.len + usize::from(item.is_some()) + behind.len;
        Self::from_parts(&[before.bytes, a, b, c, behind.bytes], len)
    }

    /// An empty chunk with all its room at `end`.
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
    pub fn run(&self) -> Run<'_> {
        Run {
            bytes: &self.buffer[self.used.clone()],
            len: self.len,
        }
    }

    /// Pushes `item` if there is room, and says whether there was.
    #[inline]
    pub fn try_push(&mut self, end: End, item: &Framed) -> bool {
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

    /// Gives back the room, if there is enough to be worth a copy.
    pub fn trim(&mut self) {
        if self.buffer.len() - self.size() > CHUNK_BYTES / 8 {
            *self = Self::of_run(self.run());
        }
    }
}
