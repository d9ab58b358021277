//! A large sorted set: a table from member to score, and a tree of the same members in order.
//!
//! A member's bytes are stored once, as the key of its entry in the table, and the tree points at
//! them. Everything here relies on one invariant: each place in the tree aliases an entry that is
//! in the table. It holds because an entry is never resized (its score is overwritten in place,
//! and the table moves only pointers), and leaves the tree before it is dropped.
#![allow(unsafe_code)]

use std::cmp::Ordering;
use std::ops::Range;

use super::tree::Tree;
use super::{Scored, compare};
use crate::store::entry::{Entry, Form, KeyAlias};
use crate::store::table::Table;

#[derive(Default)]
pub(in crate::store) struct LargeZset {
    scores: Table,
    order: Tree<Place>,
}

/// Never leaves this module, and is kept nowhere but in the tree.
#[derive(Clone, Copy)]
struct Place {
    score: f64,
    member: KeyAlias,
}

impl Place {
    #[inline]
    fn member(&self) -> &[u8] {
        // SAFETY: `self` is borrowed from the tree, so the entry is alive and stays as it is for
        // at least as long.
        unsafe { self.member.key() }
    }

    /// Reads the member, which is likely a cache miss, only if the scores tie.
    #[inline]
    fn compare(&self, (score, member): Scored) -> Ordering {
        if self.score == score {
            self.member().cmp(member)
        } else {
            compare((self.score, &[]), (score, &[]))
        }
    }
}

fn score_of(entry: &Entry) -> f64 {
    f64::from_ne_bytes(entry.payload().try_into().expect("a score is 8 bytes"))
}

impl LargeZset {
    pub(super) fn len(&self) -> usize {
        self.scores.len()
    }

    pub(in crate::store) fn table(&self) -> &Table {
        &self.scores
    }

    /// The tree's share is an average: its leaves have a little spare room, and branches above.
    pub(in crate::store) fn memory_bytes(&self) -> usize {
        self.scores.memory_bytes() + self.len() * (size_of::<Place>() + 3)
    }

    pub(super) fn score(&self, member: &[u8]) -> Option<f64> {
        self.scores.get(member).map(score_of)
    }

    pub(super) fn rank(&self, scored: Scored) -> usize {
        self.order
            .partition_point(|place| place.compare(scored).is_lt())
    }

    pub(super) fn count_by_score(&self, precedes: impl Fn(f64) -> bool) -> usize {
        self.order.partition_point(|place| precedes(place.score))
    }

    pub(super) fn count_by_member(&self, precedes: impl Fn(&[u8]) -> bool) -> usize {
        self.order.partition_point(|place| precedes(place.member()))
    }

    pub(super) fn range(&self, ranks: Range<usize>) -> impl DoubleEndedIterator<Item = Scored<'_>> {
        let places = self.order.runs(ranks).flatten();
        places.map(|place| (place.score, place.member()))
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

    /// Gives the member's previous score. `score` must not be NaN: the member's place could not
    /// be found again.
    pub(super) fn insert(&mut self, score: f64, member: &[u8]) -> Option<f64> {
        assert!(!score.is_nan());
        let payload = score.to_ne_bytes();
        let (old, alias) = self.scores.edit(member, |slot| {
            let old = slot.as_ref().map(score_of);
            let entry =
                slot.get_or_insert_with(|| Entry::new(member, Form::String, &payload, None));
            entry.payload_mut().copy_from_slice(&payload);
            (old, entry.alias())
        });
        if let Some(old) = old {
            self.remove_place((old, member));
        }
        let place = Place {
            score,
            member: alias,
        };
        self.order
            .insert(place, |other| other.compare((score, member)).is_lt());
        old
    }

    /// Gives the member's score.
    pub(super) fn remove(&mut self, member: &[u8]) -> Option<f64> {
        // The search reads this entry through its alias, so it is dropped only afterwards.
        let entry = self.scores.edit(member, Option::take)?;
        let score = score_of(&entry);
        self.remove_place((score, member));
        Some(score)
    }

    fn remove_place(&mut self, scored: Scored) {
        self.order.remove(|place| place.compare(scored).is_le());
    }
}
