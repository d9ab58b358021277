//! Lists: one run of items in the entry while it is short, then a deque of chunks.

mod chunk;
mod edit;
mod large;
mod purge;
mod run;
#[cfg(test)]
mod tests;

use std::collections::vec_deque;
use std::ops::Range;

use self::chunk::Chunk;
pub(super) use self::edit::{Undo, apply, revert};
pub(super) use self::large::LargeList;
use self::run::Run;
use super::value::in_batches;
use crate::record::{End, ListEdit};

#[derive(Clone, Copy)]
pub struct List<'a>(Layout<'a>);

#[derive(Clone, Copy)]
enum Layout<'a> {
    Packed(Run<'a>),
    Large(&'a LargeList),
}

/// A packed list's payload is its run, then its length in two bytes. An empty list has no payload.
#[inline]
fn packed_run(payload: &[u8]) -> Run<'_> {
    payload
        .split_last_chunk()
        .map_or(Run::default(), |(bytes, len)| Run {
            bytes,
            len: u16::from_le_bytes(*len).into(),
        })
}

fn opposite(end: End) -> End {
    match end {
        End::Head => End::Tail,
        End::Tail => End::Head,
    }
}

impl<'a> List<'a> {
    #[inline]
    pub(super) fn packed(payload: &'a [u8]) -> Self {
        Self(Layout::Packed(packed_run(payload)))
    }

    #[inline]
    pub(super) fn large(large: &'a LargeList) -> Self {
        Self(Layout::Large(large))
    }

    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Layout::Packed(run) => run.len,
            Layout::Large(large) => large.len(),
        }
    }

    /// All items, starting at that end.
    #[inline]
    pub fn items(self, from: End) -> Items<'a> {
        let (run, chunks) = match self.0 {
            Layout::Packed(run) => (run, Default::default()),
            Layout::Large(large) => (Run::default(), large.chunks_from(0)),
        };
        Items {
            from,
            run,
            chunks,
            left: self.len(),
        }
    }

    /// The items at those of these indexes that the list has.
    pub fn range(self, indexes: Range<usize>) -> Items<'a> {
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
        Items {
            from: End::Head,
            run,
            chunks,
            left,
        }
    }

    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        self.range(index..self.len()).next()
    }

    pub(super) fn describe(self, mut emit: impl FnMut(ListEdit<'a>)) {
        let end = End::Tail;
        in_batches(
            self.items(End::Head),
            |item| item.len(),
            |items| emit(ListEdit::Push { end, items }),
        );
    }
}

pub struct Items<'a> {
    from: End,
    run: Run<'a>,
    /// Those that come after `run`.
    chunks: vec_deque::Iter<'a, Chunk>,
    left: usize,
}

impl<'a> Iterator for Items<'a> {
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

impl ExactSizeIterator for Items<'_> {}
