//! A read or a claim collects its changes to a consumer group, and logs them once at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::{group, id, progress};
use crate::commands::Txn;
use crate::record::{ConsumerTimes, Delivery, GroupEdit, GroupPosition, StreamId};
use crate::store::stream::{ConsumerGroup, Stream, StreamItem};

/// The changes that one request makes to a group on behalf of one consumer.
///
/// A handler does not see its own ops, but a request can name a key or an id twice. So this type
/// shows the group as the request has left it so far.
pub struct GroupUpdate<'a> {
    pub stream: &'a Stream,
    group: &'a ConsumerGroup,
    consumer: &'a [u8],
    pub position: GroupPosition,
    delivered: BTreeMap<StreamId, Delivery>,
    /// Whether the consumer has been assigned an entry, as opposed to reading one of its pending
    /// entries again.
    is_active: bool,
    /// The delayed entries that the group's position has moved past, each with the time when it is
    /// due.
    skipped: Vec<(StreamId, u64)>,
    /// The delayed entries that the group had skipped earlier, and that this request has delivered.
    delivered_late: BTreeSet<StreamId>,
}

/// Increments a delivery count, up to the most that a reply or `RETRYCOUNT` can hold.
pub fn next_delivery_count(count: u64) -> u64 {
    count.min(i64::MAX as u64 - 1) + 1
}

impl<'a> GroupUpdate<'a> {
    pub fn new(stream: &'a Stream, group: &'a ConsumerGroup, consumer: &'a [u8]) -> Self {
        Self {
            stream,
            group,
            consumer,
            position: group.position(),
            delivered: BTreeMap::new(),
            is_active: false,
            skipped: Vec::new(),
            delivered_late: BTreeSet::new(),
        }
    }

    pub fn pending(&self, id: StreamId) -> Option<Delivery> {
        let stored = || Some(self.group.pending(id)?.1);
        self.delivered.get(&id).copied().or_else(stored)
    }

    /// Makes an entry pending for the consumer.
    pub fn assign(&mut self, delivery: Delivery) {
        self.delivered.insert(delivery.id, delivery);
        self.is_active = true;
    }

    /// Takes up to `count` entries that the group has not delivered yet. Skipped entries whose
    /// delay has ended come first.
    pub fn take_new(&mut self, count: usize, now: u64) -> Vec<StreamItem<'a>> {
        let stream = self.stream;
        let group = self.group;
        let last_id = self.position.last_id;
        let due = group
            .due(now)
            .take_while(|id| *id <= last_id)
            .filter(|id| self.delivered_late.insert(*id));
        let mut items = Vec::from_iter(due.filter_map(|id| stream.get(id)).take(count));
        let first = id::after(last_id).filter(|_| stream.has_entry_after(last_id));
        let mut following = first
            .into_iter()
            .flat_map(|first| stream.range(first, id::MAX));
        while items.len() < count
            && let Some(item) = following.next()
        {
            self.position = progress::advance(stream, self.position, item.id);
            match stream.delay_of(item.id) {
                // The group skipped this entry before, and its position has since been set back.
                Some(due) if group.has_deferred(item.id, due) => {
                    items.extend(
                        (due <= now && self.delivered_late.insert(item.id)).then_some(item),
                    );
                }
                Some(due) if due > now => self.skipped.push((item.id, due)),
                _ => items.push(item),
            }
        }
        items
    }

    /// Delivers the consumer's first `count` pending entries after `after` again, and returns their
    /// ids. Entries that have been deleted from the stream are returned too, but their deliveries
    /// stay unchanged.
    pub fn redeliver(&mut self, after: StreamId, count: usize, now: u64) -> Vec<StreamId> {
        let start = Bound::Excluded(after);
        let consumer = self.group.consumer(self.consumer).into_iter();
        let stored = consumer.flat_map(|consumer| self.group.pending_for(consumer, start));
        let fresh = self.delivered.range((start, Bound::Unbounded));
        let mut deliveries = BTreeMap::from_iter(stored.take(count).map(|own| (own.id, own)));
        deliveries.extend(fresh.take(count));
        let again = |Delivery { id, count, .. }| {
            if self.stream.contains(id) {
                let time = now;
                let count = next_delivery_count(count);
                self.delivered.insert(id, Delivery { id, time, count });
            }
            id
        };
        deliveries.into_values().take(count).map(again).collect()
    }

    /// Emits the changes. Nothing is logged for a known consumer that received nothing.
    pub fn finish(self, tx: &mut Txn, key: &[u8], group_name: &[u8]) {
        if !self.delivered_late.is_empty() {
            if self.group.newly_due(tx.now).next().is_some() {
                group::emit(tx, key, group_name, GroupEdit::MarkDue { through: tx.now });
            }
            group::emit(
                tx,
                key,
                group_name,
                GroupEdit::RemoveDue(Vec::from_iter(self.delivered_late)),
            );
        }
        if !self.skipped.is_empty() {
            group::emit(tx, key, group_name, GroupEdit::Defer(self.skipped));
        }
        let known = self.group.consumer(self.consumer);
        let position = Some(self.position).filter(|new| *new != self.group.position());
        if let Some(consumer) = known
            && self.delivered.is_empty()
            && position.is_none()
        {
            return consumer.note_poll(tx.now);
        }
        let active = if self.is_active {
            Some(tx.now)
        } else {
            known.and_then(|consumer| consumer.times().active)
        };
        let edit = GroupEdit::Serve {
            consumer: self.consumer,
            times: ConsumerTimes {
                seen: tx.now,
                active,
            },
            position,
            deliveries: self.delivered.into_values().collect(),
        };
        group::emit(tx, key, group_name, edit);
    }
}
