//! The members of a sorted set are ordered by score, and then by their bytes.

use std::cmp::Ordering;

/// A scored member is a score and the member that has it.
pub type Scored<'a> = (f64, &'a [u8]);

/// Compares two members in the order of a sorted set.
#[inline]
pub fn compare(a: Scored, b: Scored) -> Ordering {
    a.partial_cmp(&b).expect("scores are not NaN")
}

/// The direction says whether a range is read from its lowest member or from its highest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Ascending,
    Descending,
}
