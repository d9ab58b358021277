//! The stored types, apart from the in-memory ones. `docs/FORMAT.md` gives their bytes.

mod bloom;
mod change_type;
pub mod codec;
mod cursor;
mod group;
mod guard;
mod json;
mod op;
mod ops;
mod removal;
mod slots;

use serde::{Deserialize, Serialize};

pub use bloom::*;
pub use change_type::ChangeType;
pub use codec::DecodeError;
pub use cursor::Cursor;
pub use group::*;
pub use guard::*;
pub use json::*;
pub use op::*;
pub use ops::{OpBuffer, RawOp, ops};
pub use removal::RecordKind;
pub use slots::*;

/// The most that the ops of one record may take.
pub const RECORD_BYTES_MAX: usize = 1 << 30;
/// The most that a record takes on top of its ops: three integers.
pub const RECORD_HEADER_BYTES_MAX: usize = 27;

/// The number of partitions into which [`partition_of`] divides keys.
pub const PARTITIONS: usize = 256;

/// Returns the key's partition: the group of keys that it is stored and compacted with. This
/// ignores the database, so that `SWAPDB` moves no key to another partition.
#[inline]
pub fn partition_of(key: &[u8]) -> usize {
    (xxhash_rust::xxh3::xxh3_64(key) >> 56) as usize
}

/// One atomic write: a command, a transaction or a round of expiries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredRecord", into = "StoredRecord")]
pub struct Record<'a> {
    /// Counts a shard's records from 1, without gaps.
    pub sequence: u64,
    /// Unix microseconds by the wall clock, which can have been set back since the previous record.
    pub time_micros: u64,
    /// Whether the server restarted or was promoted since the previous record, or its clock jumped.
    /// The clock then did not run through the times in between.
    pub follows_clock_break: bool,
    /// Encoded ops, to be walked with [`ops`].
    pub ops: &'a [u8],
}

/// The bit of a stored time that holds `Record::follows_clock_break`.
const CLOCK_BREAK: u64 = 1 << 63;

/// A record's fields as they are stored.
#[derive(Serialize, Deserialize)]
struct StoredRecord<'a> {
    /// The sequence number, which counts a shard's records from 1, without gaps.
    sequence: u64,
    time: u64,
    #[serde(serialize_with = "codec::bytes")]
    ops: &'a [u8],
}

impl<'a> From<Record<'a>> for StoredRecord<'a> {
    #[inline]
    fn from(record: Record<'a>) -> Self {
        Self {
            sequence: record.sequence,
            time: record.time_micros | (u64::from(record.follows_clock_break) * CLOCK_BREAK),
            ops: record.ops,
        }
    }
}

impl<'a> From<StoredRecord<'a>> for Record<'a> {
    #[inline]
    fn from(stored: StoredRecord<'a>) -> Self {
        Self {
            sequence: stored.sequence,
            /// The wall-clock time in Unix microseconds. The clock can have been set back since the
            /// previous record.
            time_micros: stored.time & !CLOCK_BREAK,
            follows_clock_break: stored.time & CLOCK_BREAK != 0,
            /// The encoded ops, which [`ops`] iterates over.
            ops: stored.ops,
        }
    }
}

impl Record<'_> {
    /// Returns the record's slot edit, if it has one. Such an op always comes first in its record.
    pub fn slot_edit(&self) -> Option<SlotEdit> {
        let first = ops(self.ops).next()?.ok()?;
        first.envelope().ok().filter(Envelope::is_shard_wide)?;
        match first.decode().ok()?.change {
            Change::Shard(ShardEdit::Slots(edit)) => Some(edit),
            _ => None,
        }
    }
}

/// Iterates over consecutive encoded records.
pub fn records(bytes: &[u8]) -> impl Iterator<Item = Result<Record<'_>, DecodeError>> {
    encoded_records(bytes).map(|item| item.map(|(record, _)| record))
}

/// Iterates over consecutive encoded records, and yields each with its encoding.
#[inline]
pub fn encoded_records(
    bytes: &[u8],
) -> impl Iterator<Item = Result<(Record<'_>, &[u8]), DecodeError>> {
    codec::sequence(bytes, |bytes| {
        Some(Record::from(StoredRecord {
            sequence: codec::take_number(bytes)?,
            time: codec::take_number(bytes)?,
            ops: codec::take_bytes(bytes)?,
        }))
    })
}
