//! A consumer group: how far it has read, and which consumer has yet to acknowledge what.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use crate::record::{ConsumerTimes, Delivery, GroupEdit, GroupPosition, StreamId};
use crate::store::in_batches;
use crate::store::memory::{allocation, b_tree};

pub struct ConsumerGroup {
    pub(super) position: GroupPosition,
    pub(super) pending: BTreeMap<StreamId, Pending>,
    pub(super) consumers: BTreeMap<Arc<[u8]>, Consumer>,
    /// The delayed entries that it has passed over, by when they are due. Those that a read has found
    /// due have the time 0, which keeps them in the order of their ids.
    pub(super) owed: BTreeSet<(u64, StreamId)>,
    /// The sum of the consumers' `memory_bytes`.
    pub(super) consumer_bytes: usize,
}

pub(in crate::store) struct Pending {
    pub(super) owner: Arc<[u8]>,
    pub(super) time: u64,
    pub(super) count: u64,
}

pub struct Consumer {
    pub(super) name: Arc<[u8]>,
    pub(super) times: ConsumerTimes,
    /// When it last asked and got nothing. Idle consumers would fill the log with that, so it is
    /// not stored data.
    pub(super) polled: Cell<u64>,
    /// Its share of the group's pending entries.
    pub(super) pending: BTreeSet<StreamId>,
}

impl Pending {
    /// The owner's name, and the delivery.
    fn view(&self, id: StreamId) -> (&[u8], Delivery) {
        let Self { time, count, .. } = *self;
        (&self.owner, Delivery { id, time, count })
    }
}

impl Consumer {
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// They count its polls too.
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

    pub fn consumer(&self, name: &[u8]) -> Option<&Consumer> {
        self.consumers.get(name)
    }

    /// In the order of their names.
    pub fn consumers(&self) -> impl ExactSizeIterator<Item = &Consumer> + Clone {
        self.consumers.values()
    }

    pub fn pending_len(&self) -> usize {
        self.pending.len()
    }

    pub fn deferred_len(&self) -> usize {
        self.owed.len()
    }

    /// `due` is the entry's own time.
    pub fn has_deferred(&self, id: StreamId, due: u64) -> bool {
        self.owed.contains(&(due, id)) || self.owed.contains(&(0, id))
    }

    /// When the first of the entries that it is owed is due.
    pub fn next_due(&self) -> Option<u64> {
        self.owed.first().map(|(due, _)| *due)
    }

    /// The entries that it is owed and that no read has found due, as far as they are by `now`.
    pub fn newly_due(&self, now: u64) -> impl Iterator<Item = (u64, StreamId)> {
        let unripe = self.owed.range((1, StreamId::default())..).copied();
        unripe.take_while(move |(due, _)| *due <= now)
    }

    /// The entries that it is owed by `now`, in the order of their ids.
    pub fn due(&self, now: u64) -> impl Iterator<Item = StreamId> {
        let mut ripening = Vec::from_iter(self.newly_due(now).map(|(_, id)| id));
        ripening.sort_unstable_by(|a, b| b.cmp(a));
        let mut ripe = self
            .owed
            .iter()
            .map_while(|&(due, id)| (due == 0).then_some(id))
            .peekable();
        std::iter::from_fn(move || {
            ripe.next_if(|id| ripening.last().is_none_or(|other| id < other))
                .or_else(|| ripening.pop())
        })
    }

    /// The owner of a pending entry, and its delivery.
    pub fn pending(&self, id: StreamId) -> Option<(&[u8], Delivery)> {
        Some(self.pending.get(&id)?.view(id))
    }

    /// The same, for each pending entry from `first` on.
    pub fn pending_from(
        &self,
        first: StreamId,
    ) -> impl DoubleEndedIterator<Item = (&[u8], Delivery)> + Clone {
        (self.pending.range(first..)).map(|(id, pending)| pending.view(*id))
    }

    /// What is pending for one consumer of this group, from `start` on.
    pub fn pending_for<'a>(
        &'a self,
        consumer: &'a Consumer,
        start: Bound<StreamId>,
    ) -> impl Iterator<Item = Delivery> + Clone {
        let ids = consumer.pending.range((start, Bound::Unbounded));
        ids.map(|id| self.pending[id].view(*id).1)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        b_tree::<(StreamId, Pending)>(self.pending.len())
            + b_tree::<(Arc<[u8]>, Consumer)>(self.consumers.len())
            + b_tree::<(u64, StreamId)>(self.owed.len())
            + self.consumer_bytes
    }

    pub(super) fn describe<'a>(&'a self, mut emit: impl FnMut(GroupEdit<'a>)) {
        emit(GroupEdit::Create(self.position));
        let owed = self.owed.iter().map(|&(due, id)| (id, due));
        in_batches(owed, |_| 8, |owed| emit(GroupEdit::Defer(owed)));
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

    /// Gives its facts for the digest, each as a letter and what follows the group's name.
    pub(super) fn facts(&self, mut add: impl FnMut(u8, &[u8])) {
        let mut add = |letter, numbers: &[u64], consumer: &[u8]| {
            let numbers = numbers.iter().flat_map(|number| number.to_le_bytes());
            add(letter, &Vec::from_iter(numbers.chain(consumer.to_vec())));
        };
        let (last, read) = (self.position.last_id, self.position.entries_read);
        add(b'g', &[last.ms, last.seq, read.unwrap_or(u64::MAX)], b"");
        for Consumer { name, times, .. } in self.consumers() {
            add(b'u', &[times.seen, times.active.unwrap_or(u64::MAX)], name);
        }
        for (due, id) in &self.owed {
            add(b'o', &[id.ms, id.seq, *due], b"");
        }
        for (id, Pending { owner, time, count }) in &self.pending {
            add(b'p', &[id.ms, id.seq, *time, *count], owner);
        }
    }
}
