//! A small sorted set is packed in its entry: each member is followed by its score, in set order.
//!
//! A score is its big-endian bytes without the trailing zeros, so that 0 takes none and whole
//! numbers up to 8192 take at most three.

use std::ops::Range;

use super::order::{Scored, compare};
use crate::store::large::Entry;
use crate::store::packed;

const LEN_MAX: usize = 128;

/// A packed member is one member and its score, as they lie in the payload.
pub struct PackedMember<'a> {
    pub member: &'a [u8],
    score: &'a [u8],
    /// Where member and score lie in the payload.
    range: Range<usize>,
}

impl<'a> PackedMember<'a> {
    #[inline]
    pub fn score(&self) -> f64 {
        let bytes = self.score.iter().rev();
        f64::from_bits(bytes.fold(0, |bits, byte| bits >> 8 | u64::from(*byte) << 56))
    }

    #[inline]
    pub fn scored(self) -> Scored<'a> {
        (self.score(), self.member)
    }
}

#[inline]
pub fn elements(payload: &[u8]) -> impl Iterator<Item = PackedMember<'_>> {
    let mut items = packed::items(payload);
    std::iter::from_fn(move || {
        let (member, score) = (items.next()?, items.next()?);
        Some(PackedMember {
            member: member.bytes,
            score: score.bytes,
            range: member.range.start..score.range.end,
        })
    })
}

/// Returns the member with its rank.
#[inline]
pub fn find<'a>(payload: &'a [u8], member: &[u8]) -> Option<(usize, PackedMember<'a>)> {
    // Members tend to differ at the end, and that test is much cheaper than a call to `memcmp`.
    let is_wanted = |other: &[u8]| other.last() == member.last() && other == member;
    let mut ranked = elements(payload).enumerate();
    ranked.find(|(_, element)| is_wanted(element.member))
}

pub fn has_room_for(payload: &[u8], member: &[u8]) -> bool {
    // An element takes at least its two length bytes, so a short payload needs no counting.
    member.len() <= packed::ITEM_BYTES_MAX
        && (payload.len() < 2 * LEN_MAX || elements(payload).count() < LEN_MAX)
}

/// Inserts a member, which must be new. The caller has checked that there is room for it.
pub fn insert(entry: &mut Entry, score: f64, member: &[u8]) {
    let payload = entry.payload();
    let next = elements(payload)
        .find(|element| compare((element.score(), element.member), (score, member)).is_gt());
    let at = next.map_or(payload.len(), |element| element.range.start);
    let score_len = 8 - score.to_bits().trailing_zeros() as usize / 8;
    let score = &score.to_be_bytes()[..score_len];
    entry.splice(
        at..at,
        &[&[member.len() as u8], member, &[score_len as u8], score],
    );
}

/// Removes a member, and returns its score.
pub fn remove(entry: &mut Entry, member: &[u8]) -> Option<f64> {
    let (_, element) = find(entry.payload(), member)?;
    let score = element.score();
    let range = element.range;
    entry.splice(range, &[]);
    Some(score)
}
