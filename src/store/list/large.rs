//! A list that has outgrown its entry uses the large layout.

use std::collections::{VecDeque, vec_deque};

use super::chunk::{CHUNK_BYTES, ListChunk};
use super::remover::ItemRemover;
use super::run::{FramedItem, ItemRun};
use crate::record::End;

/// A large list is a deque of chunks.
#[derive(Default)]
pub struct LargeList {
    /// No chunk is empty.
    chunks: VecDeque<ListChunk>,
    len: usize,
    chunk_bytes: usize,
}

impl LargeList {
    pub(super) fn new(run: ItemRun) -> Self {
        let mut list = Self::default();
        list.attach(End::Tail, ListChunk::of_run(run));
        list.len = run.len;
        list
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub fn memory_bytes(&self) -> usize {
        self.chunk_bytes + self.chunks.capacity() * size_of::<ListChunk>()
    }

    #[inline]
    pub(super) fn chunks_from(&self, first: usize) -> vec_deque::Iter<'_, ListChunk> {
        self.chunks.range(first..)
    }

    /// Returns all items, if they are in one chunk.
    #[inline]
    pub(super) fn only_run(&self) -> Option<ItemRun<'_>> {
        (self.chunks.len() == 1).then(|| self.chunks[0].run())
    }

    /// Returns the index of the chunk that holds item `index`, and the item's index in that chunk.
    pub(super) fn locate(&self, index: usize) -> (usize, usize) {
        let mut lens = self.chunks.iter().map(ListChunk::len).enumerate();
        let found = if index < self.len / 2 {
            let mut end = 0;
            lens.find_map(|(at, len)| {
                end += len;
                (index < end).then(|| (at, index + len - end))
            })
        } else {
            let mut start = self.len;
            lens.rev().find_map(|(at, len)| {
                start -= len;
                (index >= start).then(|| (at, index - start))
            })
        };
        found.expect("the index is in range")
    }

    #[inline]
    pub(super) fn push(&mut self, end: End, item: &FramedItem) {
        self.len += 1;
        if self
            .outer(end)
            .is_some_and(|outer| outer.try_push(end, item))
        {
            return;
        }
        if let Some(mut outer) = self.detach(end) {
            outer.trim();
            self.attach(end, outer);
        }
        // Room beside a large item would mostly be trimmed away again.
        let room = match item.size() {
            size if size > CHUNK_BYTES / 4 => size,
            _ => CHUNK_BYTES,
        };
        let mut chunk = ListChunk::with_room(end, room);
        let fits = chunk.try_push(end, item);
        assert!(fits, "the chunk was made for the item");
        self.attach(end, chunk);
    }

    #[inline]
    pub(super) fn pop(&mut self, end: End, mut count: usize) {
        self.len -= count;
        while let Some(outer) = self.outer(end) {
            if count < outer.len() {
                return outer.pop(end, count);
            }
            count -= outer.len();
            self.detach(end);
            self.shrink();
        }
    }

    /// Puts `item` in the place of `count` items from `index` on, which lie in one chunk.
    pub(super) fn splice(&mut self, index: usize, count: usize, item: Option<&FramedItem>) {
        let (at, index) = self.locate(index);
        self.len = self.len + usize::from(item.is_some()) - count;
        let (before, behind) = self.chunks[at].run().around(index, count);
        let size = before.bytes.len() + item.map_or(0, FramedItem::size) + behind.bytes.len();
        let mut last = at;
        if size == 0 {
            self.remove(at);
        } else if let Some(item) = item.filter(|_| size > CHUNK_BYTES) {
            let [before, behind] = [before, behind].map(ListChunk::of_run);
            self.replace(at, ListChunk::of_item(item));
            for (at, side) in [(at + 1, behind), (at, before)] {
                if side.len() > 0 {
                    self.insert(at, side);
                    last += 1;
                }
            }
        } else {
            self.replace(at, ListChunk::joined(before, item, behind));
        }
        for at in (at.saturating_sub(1)..=last).rev() {
            self.merge_with_next(at);
        }
    }

    pub(super) fn remove_occurrences(&mut self, remover: &mut ItemRemover) {
        let mut visited = Vec::new();
        while remover.wanted > 0
            && let Some(old) = self.detach(remover.from)
        {
            let old_len = old.len();
            let new = remover.filter(old.run()).unwrap_or(old);
            self.len -= old_len - new.len();
            visited.push(new);
        }
        for chunk in visited.into_iter().rev() {
            self.attach(remover.from, chunk);
            self.merge_with_next(match remover.from {
                End::Head => 0,
                End::Tail => self.chunks.len().saturating_sub(2),
            });
        }
        self.shrink();
    }

    /// Merges chunk `at` with the next if the two fit in one, so that edits in the middle do not
    /// leave ever smaller chunks behind.
    fn merge_with_next(&mut self, at: usize) {
        if let (Some(first), Some(second)) = (self.chunks.get(at), self.chunks.get(at + 1))
            && first.size() + second.size() <= CHUNK_BYTES
        {
            self.replace(at, ListChunk::joined(first.run(), None, second.run()));
            self.remove(at + 1);
        }
    }

    fn shrink(&mut self) {
        let capacity = (2 * self.chunks.len()).max(8);
        if self.chunks.capacity() > 2 * capacity {
            self.chunks.shrink_to(capacity);
        }
    }

    #[inline]
    fn outer(&mut self, end: End) -> Option<&mut ListChunk> {
        match end {
            End::Head => self.chunks.front_mut(),
            End::Tail => self.chunks.back_mut(),
        }
    }

    fn attach(&mut self, end: End, chunk: ListChunk) {
        match end {
            _ if chunk.len() == 0 => {}
            End::Head => self.insert(0, chunk),
            End::Tail => self.insert(self.chunks.len(), chunk),
        }
    }

    fn detach(&mut self, end: End) -> Option<ListChunk> {
        match end {
            End::Head => self.remove(0),
            End::Tail => self.remove(self.chunks.len().checked_sub(1)?),
        }
    }

    fn insert(&mut self, at: usize, chunk: ListChunk) {
        self.chunk_bytes += chunk.memory_bytes();
        self.chunks.insert(at, chunk);
    }

    fn remove(&mut self, at: usize) -> Option<ListChunk> {
        let chunk = self.chunks.remove(at)?;
        self.chunk_bytes -= chunk.memory_bytes();
        Some(chunk)
    }

    fn replace(&mut self, at: usize, chunk: ListChunk) {
        self.chunk_bytes += chunk.memory_bytes();
        self.chunk_bytes -= std::mem::replace(&mut self.chunks[at], chunk).memory_bytes();
    }
}
