//! A record is the unit of the log: the ops of one atomic write, with a sequence number and a time.

use serde::{Deserialize, Serialize};

use super::codec::{self, DecodeError};
use super::migration::SlotEdit;
use super::op::{Change, Envelope, ShardEdit};
use super::ops::ops;
use super::server_flush::ServerFlushEdit;

/// `Record` is one atomic write: a command, a transaction or a round of expiries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredRecord", into = "StoredRecord")]
pub struct Record<'a> {
    /// The sequence number, which counts a shard's records from 1, without gaps.
    pub sequence: u64,
    /// The wall-clock time in Unix microseconds. The clock can have been set back since the
    /// previous record.
    pub time_micros: u64,
    /// Whether the server restarted or was promoted since the previous record, or its clock jumped.
    /// The clock then did not run through the times in between.
    pub follows_clock_break: bool,
    /// The encoded ops, which [`ops`] iterates over.
    pub ops: &'a [u8],
}

/// The bit of a stored time that holds `Record::follows_clock_break`.
const CLOCK_BREAK: u64 = 1 << 63;

/// A record's fields as they are stored.
#[derive(Serialize, Deserialize)]
struct StoredRecord<'a> {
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
            time_micros: stored.time & !CLOCK_BREAK,
            follows_clock_break: stored.time & CLOCK_BREAK != 0,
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

    /// Returns the id of the server-wide flush that this record is a part of, if any.
    pub fn flush_id(&self) -> Option<u64> {
        let first = ops(self.ops).next()?.ok()?;
        first.envelope().ok().filter(Envelope::is_bookkeeping)?;
        match first.decode().ok()?.change {
            Change::ServerFlush(ServerFlushEdit::SetId(id)) => Some(id),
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
