//! A consumer group knows how far it has read, and which consumer has yet to acknowledge what.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use crate::record::{ConsumerTimes, Delivery, GroupEdit, GroupPosition, StreamId};
use crate::store::batches::in_batches;
use crate::store::memory::{allocation, b_tree};

/// The time under which a deferred entry is kept once a read has found it due.
pub(super) const MARKED_DUE: u64 = 0;

/// A consumer group shares the entries of a stream among its consumers.
pub struct ConsumerGroup {
    pub(super) position: GroupPosition,
    pub(super) pending: BTreeMap<StreamId, PendingEntry>,
    pub(super) consumers: BTreeMap<Arc<[u8]>, GroupConsumer>,
    /// The delayed entries that the group has read past and has yet to deliver, by when they are
    /// due. An entry that a read has found due has the time `MARKED_DUE`, which keeps such entries
    /// in the order of their ids.
    pub(super) deferred: BTreeSet<(u64, StreamId)>,
    /// The sum of the consumers' `memory_bytes`.
    pub(super) consumer_bytes: usize,
}

/// A pending entry has been delivered to a consumer, and has not been acknowledged.
pub(in crate::store) struct PendingEntry {
    pub(super) owner: Arc<[u8]>,
    pub(super) time: u64,
    pub(super) count: u64,
}

/// A consumer is one named reader in a consumer group.
pub struct GroupConsumer {
    pub(super) name: Arc<[u8]>,
    pub(super) times: ConsumerTimes,
    /// When the consumer last asked and got nothing. Idle consumers would fill the log with this
    /// time, so it is not stored data.
    pub(super) polled: Cell<u64>,
    /// The consumer's share of the group's pending entries.
    pub(super) pending: BTreeSet<StreamId>,
}

impl PendingEntry {
    /// Returns the owner's name, and the delivery.
    fn view(&self, id: StreamId) -> (&[u8], Delivery) {
        let Self { time, count, .. } = *self;
        (&self.owner, Delivery { id, time, count })
    }
}

impl GroupConsumer {
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// Returns the consumer's times, in which a poll that got nothing counts as being seen.
    pub fn times(&self) -> ConsumerTimes {
        let seen = self.times.seen.max(self.polled.get());
        ConsumerTimes { seen, ..self.times }
    }

    pub fn note_poll(&self, now: u64) {
        self.polled.set(now);
    }

    pub fn pending_len(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn memory_bytes(&self) -> usize {
        const ARC_COUNT_BYTES: usize = 16;
        allocation(ARC_COUNT_BYTES + self.name.len()) + b_tree::<StreamId>(self.pending.len())
    }
}

impl ConsumerGroup {
    pub fn position(&self) -> GroupPosition {
        self.position
    }

    pub fn consumer(&self, name: &[u8]) -> Option<&GroupConsumer> {
        self.consumers.get(name)
    }

    /// Returns the consumers, in the order of their names.
    pub fn consumers(&self) -> impl ExactSizeIterator<Item = &GroupConsumer> + Clone {
        self.consumers.values()
    }

    pub fn pending_len(&self) -> usize {
        self.pending.len()
    }

    pub fn deferred_len(&self) -> usize {
        self.deferred.len()
    }

    /// Returns whether the group has yet to deliver a delayed entry that it has read past. `due` is
    /// the time at which the entry's delay ends.
    pub fn has_deferred(&self, id: StreamId, due: u64) -> bool {
        self.deferred.contains(&(due, id)) || self.deferred.contains(&(MARKED_DUE, id))
    }

    /// Returns when the first deferred entry is due.
    pub fn next_due(&self) -> Option<u64> {
        self.deferred.first().map(|(due, _)| *due)
    }

    /// Returns the deferred entries that are due by `now`, but that no read has marked as due yet.
    pub fn newly_due(&self, now: u64) -> impl Iterator<Item = (u64, StreamId)> {
        let unmarked = self
            .deferred
            .range((MARKED_DUE + 1, StreamId::default())..)
            .copied();
        unmarked.take_while(move |(due, _)| *due <= now)
    }

    /// Returns all deferred entries that are due by `now`, in the order of their ids.
    pub fn due(&self, now: u64) -> impl Iterator<Item = StreamId> {
        let mut newly_due = Vec::from_iter(self.newly_due(now).map(|(_, id)| id));
        newly_due.sort_unstable_by(|a, b| b.cmp(a));
        let mut marked_due = self
            .deferred
            .iter()
            .map_while(|&(due, id)| (due == MARKED_DUE).then_some(id))
            .peekable();
        std::iter::from_fn(move || {
            marked_due
                .next_if(|id| newly_due.last().is_none_or(|other| id < other))
                .or_else(|| newly_due.pop())
        })
    }

    /// Returns the owner of a pending entry, and its delivery.
    pub fn pending(&self, id: StreamId) -> Option<(&[u8], Delivery)> {
        Some(self.pending.get(&id)?.view(id))
    }

    /// Returns the owner and the delivery of each pending entry from `first` on.
    pub fn pending_from(
        &self,
        first: StreamId,
    ) -> impl DoubleEndedIterator<Item = (&[u8], Delivery)> + Clone {
        self.pending
            .range(first..)
            .map(|(id, pending)| pending.view(*id))
    }

    /// Returns what is pending for one consumer of this group, from `start` on.
    pub fn pending_for<'a>(
        &'a self,
        consumer: &'a GroupConsumer,
        start: Bound<StreamId>,
    ) -> impl Iterator<Item = Delivery> + Clone {
        let ids = consumer.pending.range((start, Bound::Unbounded));
        ids.map(|id| self.pending[id].view(*id).1)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        b_tree::<(StreamId, PendingEntry)>(self.pending.len())
            + b_tree::<(Arc<[u8]>, GroupConsumer)>(self.consumers.len())
            + b_tree::<(u64, StreamId)>(self.deferred.len())
            + self.consumer_bytes
    }

    pub(super) fn describe<'a>(&'a self, mut emit: impl FnMut(GroupEdit<'a>)) {
        emit(GroupEdit::Create(self.position));
        let deferred = self.deferred.iter().map(|&(due, id)| (id, due));
        in_batches(deferred, |_| 8, |deferred| emit(GroupEdit::Defer(deferred)));
        for consumer in self.consumers() {
            let mut serve = |deliveries| {
                emit(GroupEdit::Serve {
                    consumer: &consumer.name,
                    times: consumer.times,
                    position: None,
                    deliveries,
                })
            };
            if consumer.pending.is_empty() {
                serve(Vec::new());
            }
            in_batches(self.pending_for(consumer, Bound::Unbounded), |_| 8, serve);
        }
    }

    /// Passes the group's facts for the digest to `add`, each as a letter and what follows the
    /// group's name.
    pub(super) fn facts(&self, mut add: impl FnMut(u8, &[u8])) {
        let mut add = |letter, numbers: &[u64], consumer: &[u8]| {
            let numbers = numbers.iter().flat_map(|number| number.to_le_bytes());
            add(letter, &Vec::from_iter(numbers.chain(consumer.to_vec())));
        };
        let last = self.position.last_id;
        let read = self.position.entries_read;
        add(b'g', &[last.ms, last.seq, read.unwrap_or(u64::MAX)], b"");
        for GroupConsumer { name, times, .. } in self.consumers() {
            add(b'u', &[times.seen, times.active.unwrap_or(u64::MAX)], name);
        }
        for (due, id) in &self.deferred {
            add(b'o', &[id.ms, id.seq, *due], b"");
        }
        for (id, PendingEntry { owner, time, count }) in &self.pending {
            add(b'p', &[id.ms, id.seq, *time, *count], owner);
        }
    }
}
