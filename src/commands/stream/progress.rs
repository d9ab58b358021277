//! A group's progress is how many entries it has read, and how many it has yet to read (its lag).
//!
//! No entries are counted. Both numbers follow from the stream's counters by Redis's rules, and a
//! deleted entry can leave them unknown.

use super::id;
use crate::record::{GroupPosition, StreamId};
use crate::store::stream::Stream;

/// Returns the id of the first entry, or 0-0 if the stream is empty.
pub fn first_id(stream: &Stream) -> StreamId {
    stream.first().map_or(id::MIN, |item| item.id)
}

/// Returns a group's position after the delivery of the entry `id`, which is the next entry after
/// `position`.
pub fn advance(stream: &Stream, position: GroupPosition, id: StreamId) -> GroupPosition {
    let entries_read = match trusted_count(stream, position) {
        Some(count) if position.last_id >= first_id(stream) => Some(count.saturating_add(1)),
        _ => added_through(stream, id),
    };
    GroupPosition {
        last_id: id,
        entries_read,
    }
}

/// Returns how many entries the group has yet to read, if that is known. A client can set the
/// counters so that the lag is negative.
pub fn lag(stream: &Stream, position: GroupPosition) -> Option<i64> {
    let first = first_id(stream);
    if stream.len() == 0 || position.last_id.max(stream.max_deleted_id()) < first {
        return Some(stream.len() as i64);
    }
    let read = trusted_count(stream, position).or_else(|| added_through(stream, position.last_id));
    Some(stream.entries_added().wrapping_sub(read?) as i64)
}

/// Returns the group's own count of entries read, unless an entry from its position on may have
/// been deleted.
fn trusted_count(stream: &Stream, position: GroupPosition) -> Option<u64> {
    let deleted = stream.max_deleted_id();
    position
        .entries_read
        .filter(|_| deleted == id::MIN || deleted < position.last_id)
}

/// Returns how many entries had been added up to `id`. The number is known only at the ends of the
/// stream, which must not be empty.
fn added_through(stream: &Stream, id: StreamId) -> Option<u64> {
    if id == stream.last_id() {
        return Some(stream.entries_added());
    }
    let first = first_id(stream);
    let deleted = stream.max_deleted_id();
    let gone = stream.entries_added() - stream.len() as u64;
    (id <= first && deleted < first).then_some(gone + u64::from(id == first))
}
