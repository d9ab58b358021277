//! A `List` reads a list in either layout.

use std::collections::vec_deque;
use std::ops::Range;

use super::chunk::ListChunk;
use super::large::LargeList;
use super::run::ItemRun;
use crate::record::{End, ListEdit};
use crate::store::batches::in_batches;

/// A list is a read-only view of items in order.
#[derive(Clone, Copy)]
pub struct List<'a>(pub(super) Layout<'a>);

/// A list is laid out in one of two ways.
#[derive(Clone, Copy)]
pub(super) enum Layout<'a> {
    Packed(ItemRun<'a>),
    Large(&'a LargeList),
}

/// Returns the items of a packed list. The payload is the run, followed by the number of items in
/// two bytes. An empty list has no payload.
#[inline]
pub(super) fn packed_run(payload: &[u8]) -> ItemRun<'_> {
    payload
        .split_last_chunk()
        .map_or(ItemRun::default(), |(bytes, len)| ItemRun {
            bytes,
            len: u16::from_le_bytes(*len).into(),
        })
}

impl<'a> List<'a> {
    #[inline]
    pub(in crate::store) fn packed(payload: &'a [u8]) -> Self {
        Self(Layout::Packed(packed_run(payload)))
    }

    #[inline]
    pub(in crate::store) fn large(large: &'a LargeList) -> Self {
        Self(Layout::Large(large))
    }

    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Layout::Packed(run) => run.len,
            Layout::Large(large) => large.len(),
        }
    }

    /// Returns all items, starting at the end `from`.
    #[inline]
    pub fn items(self, from: End) -> ListItems<'a> {
        let (run, chunks) = match self.0 {
            Layout::Packed(run) => (run, Default::default()),
            Layout::Large(large) => (ItemRun::default(), large.chunks_from(0)),
        };
        ListItems {
            from,
            run,
            chunks,
            left: self.len(),
        }
    }

    /// Returns the items at `indexes`. Indexes beyond the end of the list are ignored.
    pub fn range(self, indexes: Range<usize>) -> ListItems<'a> {
        let left = (indexes.start..indexes.end.min(self.len())).len();
        let (run, chunks) = match self.0 {
            _ if left == 0 => Default::default(),
            Layout::Packed(run) => (run.split_at(indexes.start).1, Default::default()),
            Layout::Large(large) => {
                let (at, index) = large.locate(indexes.start);
                let mut chunks = large.chunks_from(at);
                let first = chunks.next().expect("the chunk was just found");
                (first.run().split_at(index).1, chunks)
            }
        };
        ListItems {
            from: End::Head,
            run,
            chunks,
            left,
        }
    }

    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        self.range(index..self.len()).next()
    }

    pub(in crate::store) fn describe(self, mut emit: impl FnMut(ListEdit<'a>)) {
        let end = End::Tail;
        in_batches(
            self.items(End::Head),
            |item| item.len(),
            |items| emit(ListEdit::Push { end, items }),
        );
    }
}

/// This iterator yields consecutive items of a list, in either direction.
pub struct ListItems<'a> {
    from: End,
    run: ItemRun<'a>,
    /// The chunks that come after `run`.
    chunks: vec_deque::Iter<'a, ListChunk>,
    left: usize,
}

impl<'a> Iterator for ListItems<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        self.left = self.left.checked_sub(1)?;
        if self.run.len == 0 {
            self.run = match self.from {
                End::Head => self.chunks.next()?.run(),
                End::Tail => self.chunks.next_back()?.run(),
            };
        }
        self.run.pop(self.from)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for ListItems<'_> {}
