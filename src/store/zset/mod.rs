//! Sorted sets: packed in order while members are few and short, then a table and a counted tree.
//!
//! A stored score is never NaN, and never -0, which is stored as 0.

mod large;
mod small;
#[cfg(test)]
mod tests;
mod tree;

use std::cmp::Ordering;
use std::ops::Range;

pub(super) use self::large::LargeZset;
use self::small::Element;
use super::apply::ApplyError;
use super::entry::Entry;
use super::string::STRING_BYTES_MAX;
use super::value::{Large, Value, in_batches};
use crate::record::ZsetEdit;

/// A member behind its score.
pub type Scored<'a> = (f64, &'a [u8]);

/// The order of a sorted set: by score, then by the member's bytes.
#[inline]
pub fn compare(a: Scored, b: Scored) -> Ordering {
    a.partial_cmp(&b).expect("scores are not NaN")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Ascending,
    Descending,
}

#[derive(Clone, Copy)]
pub struct Zset<'a>(Layout<'a>);

#[derive(Clone, Copy)]
enum Layout<'a> {
    Packed(&'a [u8]),
    Large(&'a LargeZset),
}

impl<'a> Zset<'a> {
    /// What a missing key reads as.
    pub const EMPTY: Self = Self(Layout::Packed(&[]));

    pub(super) fn packed(payload: &'a [u8]) -> Self {
        Self(Layout::Packed(payload))
    }

    pub(super) fn large(large: &'a LargeZset) -> Self {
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

    /// The number of members before this one, and its score.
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

    /// The number of leading members whose score passes `precedes`.
    pub fn count_by_score(self, precedes: impl Fn(f64) -> bool) -> usize {
        match self.0 {
            Layout::Packed(payload) => small::elements(payload)
                .take_while(|element| precedes(element.score()))
                .count(),
            Layout::Large(large) => large.count_by_score(precedes),
        }
    }

    /// The number of leading members that pass `precedes`. If a later one passes it too, as it may
    /// when scores differ, the result is some rank up to `len()`.
    pub fn count_by_member(self, precedes: impl Fn(&[u8]) -> bool) -> usize {
        match self.0 {
            Layout::Packed(payload) => small::elements(payload)
                .take_while(|element| precedes(element.member))
                .count(),
            Layout::Large(large) => large.count_by_member(precedes),
        }
    }

    /// `rank` must be less than `len()`.
    pub fn at(self, rank: usize) -> Scored<'a> {
        let found = match self.0 {
            Layout::Packed(payload) => small::elements(payload).nth(rank).map(Element::scored),
            Layout::Large(large) => large.range(rank..rank + 1).next(),
        };
        found.expect("the rank is in range")
    }

    /// The members at `ranks`, which must end by `len()`, and count from the lowest either way.
    pub fn range(
        self,
        ranks: Range<usize>,
        direction: Direction,
    ) -> Box<dyn Iterator<Item = Scored<'a>> + 'a> {
        match (self.0, direction) {
            (Layout::Packed(payload), _) => {
                let elements = small::elements(payload).take(ranks.end).skip(ranks.start);
                let members = elements.map(Element::scored);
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
    pub fn scan(self, cursor: u64, count: usize, visit: impl FnMut(Scored<'a>)) -> u64 {
        match self.0 {
            Layout::Packed(_) => {
                self.members().for_each(visit);
                0
            }
            Layout::Large(large) => large.scan(cursor, count, visit),
        }
    }

    pub(super) fn describe(self, mut emit: impl FnMut(ZsetEdit<'a>)) {
        in_batches(
            self.members(),
            |(_, member)| member.len(),
            |members| emit(ZsetEdit::Add(members)),
        );
    }
}

/// The score that a member had, if it was there.
pub(super) struct Undo {
    member: Box<[u8]>,
    score: Option<f64>,
}

pub(super) fn apply(
    entry: &mut Entry,
    edit: &ZsetEdit,
    mut undo: Option<&mut Vec<Undo>>,
) -> Result<(), ApplyError> {
    if !matches!(entry.value(), Value::Zset(_)) {
        return Err(ApplyError::WrongType);
    }
    let mut remember = |member: &[u8], score| {
        if let Some(undo) = &mut undo {
            let member = member.into();
            undo.push(Undo { member, score });
        }
    };
    match edit {
        ZsetEdit::Add(members) => {
            for &(score, member) in members {
                if score.is_nan() || member.len() > STRING_BYTES_MAX {
                    return Err(ApplyError::OutOfRange);
                }
                // Adding 0 turns -0 into 0, and changes no other number.
                remember(member, insert(entry, score + 0.0, member));
            }
        }
        ZsetEdit::Remove(members) => {
            for &member in members {
                remember(member, remove(entry, member));
            }
        }
    }
    Ok(())
}

pub(super) fn revert(entry: &mut Entry, Undo { member, score }: Undo) {
    match score {
        Some(score) => insert(entry, score, &member),
        None => remove(entry, &member),
    };
}

/// Gives the member's previous score.
fn insert(entry: &mut Entry, score: f64, member: &[u8]) -> Option<f64> {
    if let Some(Large::Zset(large)) = entry.large_mut() {
        return large.insert(score, member);
    }
    let old = small::remove(entry, member);
    if old.is_some() || small::has_room_for(entry.payload(), member) {
        small::insert(entry, score, member);
    } else {
        let mut large = LargeZset::default();
        let packed = Zset::packed(entry.payload()).members();
        for (score, member) in packed.chain([(score, member)]) {
            large.insert(score, member);
        }
        entry.set_large(Large::Zset(large));
    }
    old
}

/// Gives the member's score.
fn remove(entry: &mut Entry, member: &[u8]) -> Option<f64> {
    match entry.large_mut() {
        Some(Large::Zset(large)) => large.remove(member),
        _ => small::remove(entry, member),
    }
}
