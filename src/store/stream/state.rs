//! A `Stream` holds the entries, counters and consumer groups of one key, and answers reads.

use std::collections::BTreeMap;

use super::chunk::{StreamChunk, StreamItem};
use super::group::ConsumerGroup;
use crate::record::{StreamEdit, StreamId};
use crate::store::batches::in_batches;
use crate::store::memory::b_tree;

/// The counters are what a stream remembers about entries that may be gone.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::store) struct StreamCounters {
    pub(super) last_id: StreamId,
    pub(super) entries_added: u64,
    /// The highest id that has been deleted. As in Redis, trimming does not raise it.
    pub(super) max_deleted_id: StreamId,
}

/// A stream is an append-only sequence of entries, from which entries can also be deleted.
#[derive(Default)]
pub struct Stream {
    /// Each chunk is kept under the id that it began with, even if that entry is gone. No chunk is
    /// empty.
    pub(super) chunks: BTreeMap<StreamId, StreamChunk>,
    pub(super) len: usize,
    pub(super) counters: StreamCounters,
    pub(super) groups: BTreeMap<Box<[u8]>, Box<ConsumerGroup>>,
    /// When each delayed entry is due.
    pub(super) delays: BTreeMap<StreamId, u64>,
    /// The memory of the chunks and groups, without that of the trees.
    pub(super) content_bytes: usize,
}

impl Stream {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Returns the id that new ids must be above, whether or not its entry is still there.
    pub fn last_id(&self) -> StreamId {
        self.counters.last_id
    }

    pub fn entries_added(&self) -> u64 {
        self.counters.entries_added
    }

    /// Returns the highest id that has been deleted, or 0-0 if none has.
    pub fn max_deleted_id(&self) -> StreamId {
        self.counters.max_deleted_id
    }

    pub fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    pub fn group(&self, name: &[u8]) -> Option<&ConsumerGroup> {
        self.groups.get(name).map(|group| &**group)
    }

    /// Returns the consumer groups, in the order of their names.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = (&[u8], &ConsumerGroup)> {
        self.groups.iter().map(|(name, group)| (&**name, &**group))
    }

    pub fn first(&self) -> Option<StreamItem<'_>> {
        Some(self.chunks.first_key_value()?.1.get(0))
    }

    pub fn last(&self) -> Option<StreamItem<'_>> {
        let (_, chunk) = self.chunks.last_key_value()?;
        Some(chunk.get(chunk.len() - 1))
    }

    /// Returns the time before which no group gets the entry, if it was added with a delay.
    pub fn delay_of(&self, id: StreamId) -> Option<u64> {
        self.delays.get(&id).copied()
    }

    pub fn has_entry_after(&self, id: StreamId) -> bool {
        self.last().is_some_and(|last| last.id > id)
    }

    /// Returns the only chunk that can hold `id`, with its key.
    fn chunk_for(&self, id: StreamId) -> Option<(StreamId, &StreamChunk)> {
        let (key, chunk) = self.chunks.range(..=id).next_back()?;
        Some((*key, chunk))
    }

    /// Returns the key of an entry's chunk, and the entry's index in that chunk.
    pub(super) fn find(&self, id: StreamId) -> Option<(StreamId, usize)> {
        let (key, chunk) = self.chunk_for(id)?;
        let index = chunk.count_while(|other| other < id);
        (index < chunk.len() && chunk.get(index).id == id).then_some((key, index))
    }

    pub fn get(&self, id: StreamId) -> Option<StreamItem<'_>> {
        self.find(id)
            .map(|(key, index)| self.chunks[&key].get(index))
    }

    pub fn contains(&self, id: StreamId) -> bool {
        self.find(id).is_some()
    }

    /// Returns the entries from `first` to `last` inclusive.
    pub fn range(
        &self,
        first: StreamId,
        last: StreamId,
    ) -> impl DoubleEndedIterator<Item = StreamItem<'_>> + Clone {
        let from = self.chunk_for(first).map_or(first, |(key, _)| key);
        let chunks = self.chunks.range(from.min(last)..=last);
        chunks.flat_map(move |(_, chunk)| {
            let indexes = chunk.count_while(|id| id < first)..chunk.count_while(|id| id <= last);
            indexes.map(|index| chunk.get(index))
        })
    }

    /// Counts up to `limit` of the oldest entries whose ids pass `test`, and returns their number
    /// and the last of their ids. Once `test` has failed for an id, it must fail for all later ids.
    pub fn oldest(
        &self,
        limit: usize,
        test: impl Fn(StreamId) -> bool,
    ) -> (usize, Option<StreamId>) {
        let mut count = 0;
        let mut last = None;
        for chunk in self.chunks.values() {
            let taken = chunk.count_while(&test).min(limit - count);
            count += taken;
            if taken > 0 {
                last = Some(chunk.get(taken - 1).id);
            }
            if taken < chunk.len() {
                break;
            }
        }
        (count, last)
    }

    pub(in crate::store) fn describe<'a>(&'a self, mut emit: impl FnMut(StreamEdit<'a>)) {
        let items = self.range(StreamId::default(), self.last_id());
        in_batches(items, StreamItem::size, |batch| {
            let entries = batch.iter().map(|item| (item.id, item.pairs().collect()));
            emit(StreamEdit::Add(entries.collect()));
        });
        emit(StreamEdit::SetCounters {
            last_id: self.counters.last_id,
            entries_added: self.counters.entries_added,
            max_deleted_id: self.counters.max_deleted_id,
        });
        let delays = self.delays.iter().map(|(id, due)| (*id, *due));
        in_batches(delays, |_| 8, |delays| emit(StreamEdit::Delay(delays)));
        for (name, group) in self.groups() {
            group.describe(|edit| emit(StreamEdit::Group { name, edit }));
        }
    }

    /// Returns the stream's heap memory, in constant time.
    pub(in crate::store) fn memory_bytes(&self) -> usize {
        b_tree::<(StreamId, StreamChunk)>(self.chunks.len())
            + b_tree::<(Box<[u8]>, Box<ConsumerGroup>)>(self.groups.len())
            + b_tree::<(StreamId, u64)>(self.delays.len())
            + self.content_bytes
    }

    /// Passes the stream's facts for the digest to `add`, each as a letter and two parts.
    pub(in crate::store) fn facts(&self, mut add: impl FnMut(u8, &[u8], &[u8])) {
        for item in self.range(StreamId::default(), self.last_id()) {
            for (index, (field, value)) in (0..).zip(item.pairs()) {
                let place = [item.id.ms, item.id.seq, index].map(u64::to_le_bytes);
                add(b'x', &[place.as_flattened(), field].concat(), value);
            }
        }
        let StreamCounters {
            last_id: last,
            entries_added,
            max_deleted_id: deleted,
        } = self.counters;
        let numbers = [last.ms, last.seq, entries_added, deleted.ms, deleted.seq];
        add(b'c', numbers.map(u64::to_le_bytes).as_flattened(), b"");
        for (id, due) in &self.delays {
            add(
                b'y',
                [id.ms, id.seq, *due].map(u64::to_le_bytes).as_flattened(),
                b"",
            );
        }
        for (name, group) in self.groups() {
            group.facts(|letter, fact| add(letter, name, fact));
        }
    }
}
