//! An `Omission` is a part of what a dump was asked for that its output lacks.

use crate::damage::Damage;
use crate::record_range::RecordRange;

/// A dump reports each omission and goes on. Its output is whole only if there was none.
pub enum Omission<'a> {
    /// The source does not hold this range of records or times.
    NotCovered(String),
    Damage(Damage),
    Unreadable(RecordRange),
    /// The output lacks a key, a definition or a consumer, or a part of a key.
    LeftOut {
        /// The database, if `name` is that of a key.
        db: Option<u8>,
        name: &'a [u8],
        what: &'static str,
    },
}
