//! How many entries a group has read, and how many it has yet to. Nothing is counted: both follow
//! from the stream's counters, by Redis's rules, and a deleted entry can leave them unknown.

use super::id;
use crate::record::{GroupPosition, StreamId};
use crate::store::stream::Stream;

/// 0-0 if the stream is empty.
pub fn first_id(stream: &Stream) -> StreamId {
    stream.first().map_or(id::MIN, |item| item.id)
}

/// Where a group stands once it has been given the entry `id`, the next after `position`.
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

/// It is negative if a client has set the counters so.
pub fn lag(stream: &Stream, position: GroupPosition) -> Option<i64> {
    let first = first_id(stream);
    if stream.len() == 0 || position.last_id.max(stream.max_deleted_id()) < first {
        return Some(stream.len() as i64);
    }
    let read = trusted_count(stream, position).or_else(|| added_through(stream, position.last_id));
    Some(stream.entries_added().wrapping_sub(read?) as i64)
}

/// The group's own count, unless an entry from its position on may have been deleted.
fn trusted_count(stream: &Stream, position: GroupPosition) -> Option<u64> {
    let deleted = stream.max_deleted_id();
    (position.entries_read).filter(|_| deleted == id::MIN || deleted < position.last_id)
}

/// How many entries had been added up to `id`. That is known only at the ends of a stream, which
/// must not be empty.
fn added_through(stream: &Stream, id: StreamId) -> Option<u64> {
    if id == stream.last_id() {
        return Some(stream.entries_added());
    }
    let (first, deleted) = (first_id(stream), stream.max_deleted_id());
    let gone = stream.entries_added() - stream.len() as u64;
    (id <= first && deleted < first).then_some(gone + u64::from(id == first))
}
