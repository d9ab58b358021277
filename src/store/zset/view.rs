//! A `Zset` reads a sorted set in either layout.

use std::ops::Range;

use super::large::LargeZset;
use super::order::{Direction, Scored};
use super::small::{self, PackedMember};
use crate::record::ZsetEdit;
use crate::store::batches::in_batches;

/// A sorted set is a read-only view of distinct members in the order of their scores.
#[derive(Clone, Copy)]
pub struct Zset<'a>(Layout<'a>);

#[derive(Clone, Copy)]
enum Layout<'a> {
    Packed(&'a [u8]),
    Large(&'a LargeZset),
}

impl<'a> Zset<'a> {
    /// The empty set, which is how a missing key reads.
    pub const EMPTY: Self = Self(Layout::Packed(&[]));

    pub(in crate::store) fn packed(payload: &'a [u8]) -> Self {
        Self(Layout::Packed(payload))
    }

    pub(in crate::store) fn large(large: &'a LargeZset) -> Self {
        Self(Layout::Large(large))
    }

    pub fn len(self) -> usize {
        match self.0 {
            Layout::Packed(payload) => small::elements(payload).count(),
            Layout::Large(large) => large.len(),
        }
    }

    #[inline]
    pub fn score(self, member: &[u8]) -> Option<f64> {
        match self.0 {
            Layout::Packed(payload) => small::find(payload, member).map(|(_, found)| found.score()),
            Layout::Large(large) => large.score(member),
        }
    }

    /// Returns the number of members before `member`, and its score.
    pub fn rank(self, member: &[u8]) -> Option<(usize, f64)> {
        match self.0 {
            Layout::Packed(payload) => {
                small::find(payload, member).map(|(rank, found)| (rank, found.score()))
            }
            Layout::Large(large) => {
                let score = large.score(member)?;
                Some((large.rank((score, member)), score))
            }
        }
    }

    /// Returns the number of leading members whose score passes `precedes`.
    pub fn count_by_score(self, precedes: impl Fn(f64) -> bool) -> usize {
        match self.0 {
            Layout::Packed(payload) => small::elements(payload)
                .take_while(|element| precedes(element.score()))
                .count(),
            Layout::Large(large) => large.count_by_score(precedes),
        }
    }

    /// Returns the number of leading members that pass `precedes`. If a later member passes too, as
    /// it may when scores differ, the result is some rank up to `len()`.
    pub fn count_by_member(self, precedes: impl Fn(&[u8]) -> bool) -> usize {
        match self.0 {
            Layout::Packed(payload) => small::elements(payload)
                .take_while(|element| precedes(element.member))
                .count(),
            Layout::Large(large) => large.count_by_member(precedes),
        }
    }

    /// Returns the member at `rank`, which must be less than `len()`.
    pub fn at(self, rank: usize) -> Scored<'a> {
        let found = match self.0 {
            Layout::Packed(payload) => small::elements(payload).nth(rank).map(PackedMember::scored),
            Layout::Large(large) => large.range(rank..rank + 1).next(),
        };
        found.expect("the rank is in range")
    }

    /// Returns the members at `ranks`, which must end by `len()`. Ranks count from the lowest
    /// member in either direction.
    pub fn range(
        self,
        ranks: Range<usize>,
        direction: Direction,
    ) -> Box<dyn Iterator<Item = Scored<'a>> + 'a> {
        match (self.0, direction) {
            (Layout::Packed(payload), _) => {
                let elements = small::elements(payload).take(ranks.end).skip(ranks.start);
                let members = elements.map(PackedMember::scored);
                match direction {
                    Direction::Ascending => Box::new(members),
                    Direction::Descending => Box::new(Vec::from_iter(members).into_iter().rev()),
                }
            }
            (Layout::Large(large), Direction::Ascending) => Box::new(large.range(ranks)),
            (Layout::Large(large), Direction::Descending) => Box::new(large.range(ranks).rev()),
        }
    }

    pub fn members(self) -> Box<dyn Iterator<Item = Scored<'a>> + 'a> {
        self.range(0..self.len(), Direction::Ascending)
    }

    /// Visits about `count` members from `cursor` on, or all if they are packed. Returns the next
    /// cursor, or 0 at the end.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(Scored<'a>)) -> u64 {
        match self.0 {
            Layout::Packed(_) => {
                for member in self.members() {
                    visit(member);
                }
                0
            }
            Layout::Large(large) => large.scan(cursor, count, visit),
        }
    }

    pub(in crate::store) fn describe(self, mut emit: impl FnMut(ZsetEdit<'a>)) {
        in_batches(
            self.members(),
            |(_, member)| member.len(),
            |members| emit(ZsetEdit::Add(members)),
        );
    }
}
