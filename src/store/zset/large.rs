//! A large sorted set is a table from member to score, and a tree of the same members in order.
//!
//! A member's bytes are stored once, as the key of its entry in the table, and the tree points at
//! them. Everything here relies on one invariant: each item of the tree aliases an entry that is in
//! the table. It holds because an entry is never resized (its score is overwritten in place, and
//! the table moves only pointers), and leaves the tree before it is dropped.
#![allow(unsafe_code)]

use std::cmp::Ordering;
use std::ops::Range;

use super::order::{Scored, compare};
use super::tree::Tree;
use crate::store::entry::{ElementEntry, Encoding, KeyAlias};
use crate::store::table::ElementTable;

/// What the tree takes for each member on average, besides the item itself.
const TREE_OVERHEAD_BYTES: usize = 3;

/// This is the layout of a sorted set that is too big to pack.
#[derive(Default)]
pub struct LargeZset {
    scores: ElementTable,
    order: Tree<TreeItem>,
}

/// One member in the tree. An item never leaves this module, and is kept nowhere but in the tree.
#[derive(Clone, Copy)]
struct TreeItem {
    score: f64,
    member: KeyAlias,
}

impl TreeItem {
    #[inline]
    fn member(&self) -> &[u8] {
        // SAFETY: `self` is borrowed from the tree, so the entry is alive and stays as it is for
        // at least as long.
        unsafe { self.member.key() }
    }

    /// Compares with another member. The bytes are read only if the scores tie, since reading them
    /// is likely a cache miss.
    #[inline]
    fn compare(&self, (score, member): Scored) -> Ordering {
        if self.score == score {
            self.member().cmp(member)
        } else {
            compare((self.score, &[]), (score, &[]))
        }
    }
}

fn score_of(entry: &ElementEntry) -> f64 {
    f64::from_ne_bytes(entry.payload().try_into().expect("a score is 8 bytes"))
}

impl LargeZset {
    pub(super) fn len(&self) -> usize {
        self.scores.len()
    }

    pub(in crate::store) fn table(&self) -> &ElementTable {
        &self.scores
    }

    /// Returns the heap memory. The tree's share is an average, which allows for the spare room in
    /// its leaves and for the branches above them.
    pub(in crate::store) fn memory_bytes(&self) -> usize {
        self.scores.memory_bytes() + self.len() * (size_of::<TreeItem>() + TREE_OVERHEAD_BYTES)
    }

    pub(super) fn score(&self, member: &[u8]) -> Option<f64> {
        self.scores.get(member).map(score_of)
    }

    pub(super) fn rank(&self, scored: Scored) -> usize {
        self.order
            .partition_point(|item| item.compare(scored).is_lt())
    }

    pub(super) fn count_by_score(&self, precedes: impl Fn(f64) -> bool) -> usize {
        self.order.partition_point(|item| precedes(item.score))
    }

    pub(super) fn count_by_member(&self, precedes: impl Fn(&[u8]) -> bool) -> usize {
        self.order.partition_point(|item| precedes(item.member()))
    }

    pub(super) fn range(&self, ranks: Range<usize>) -> impl DoubleEndedIterator<Item = Scored<'_>> {
        let items = self.order.runs(ranks).flatten();
        items.map(|item| (item.score, item.member()))
    }

    pub(super) fn scan<'z>(
        &'z self,
        cursor: u64,
        count: usize,
        mut visit: impl FnMut(Scored<'z>),
    ) -> u64 {
        self.scores
            .scan(cursor, count, |entry| visit((score_of(entry), entry.key())))
    }

    /// Adds a member or changes its score, and returns the previous score. `score` must not be NaN,
    /// or the member could not be found in the tree again.
    pub(super) fn insert(&mut self, score: f64, member: &[u8]) -> Option<f64> {
        assert!(!score.is_nan());
        let payload = score.to_ne_bytes();
        let (old, alias) = self.scores.edit(member, |cell| {
            let old = cell.as_ref().map(score_of);
            let entry = cell
                .get_or_insert_with(|| ElementEntry::new(member, Encoding::String, &payload, None));
            entry.payload_mut().copy_from_slice(&payload);
            (old, entry.alias())
        });
        if let Some(old) = old {
            self.remove_from_tree((old, member));
        }
        let item = TreeItem {
            score,
            member: alias,
        };
        self.order
            .insert(item, |other| other.compare((score, member)).is_lt());
        old
    }

    /// Removes a member, and returns its score.
    pub(super) fn remove(&mut self, member: &[u8]) -> Option<f64> {
        // The search reads this entry through its alias, so it is dropped only afterwards.
        let entry = self.scores.edit(member, Option::take)?;
        let score = score_of(&entry);
        self.remove_from_tree((score, member));
        Some(score)
    }

    fn remove_from_tree(&mut self, scored: Scored) {
        self.order.remove(|item| item.compare(scored).is_le());
    }
}
