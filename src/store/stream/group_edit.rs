//! These methods apply edits to a stream's consumer groups, and undo them.

use std::sync::Arc;

use super::group::{ConsumerGroup, GroupConsumer, MARKED_DUE, PendingEntry};
use super::state::Stream;
use crate::record::{ConsumerTimes, Delivery, GroupEdit, GroupPosition, StreamId};
use crate::store::error::ApplyError;
use crate::store::memory::allocation;

/// An undo step holds what a part of a group was before an edit, or `None` if it was not there.
pub(in crate::store) enum GroupUndo {
    Group(Option<Box<ConsumerGroup>>),
    Position(GroupPosition),
    Consumer(Arc<[u8]>, Option<ConsumerTimes>),
    Pending(StreamId, Option<PendingEntry>),
    Deferred((u64, StreamId), bool),
}

impl Stream {
    pub(super) fn edit_group(
        &mut self,
        name: &[u8],
        edit: &GroupEdit,
        mut keep: impl FnMut(GroupUndo),
    ) -> Result<(), ApplyError> {
        let group = match (edit, self.groups.contains_key(name)) {
            (GroupEdit::Create(position), false) => Some(Box::new(ConsumerGroup::new(*position))),
            (GroupEdit::Destroy, true) => None,
            (_, true) => return self.with_group(name, |group| group.apply(edit, keep)),
            (_, false) => return Err(ApplyError::Missing),
        };
        keep(GroupUndo::Group(self.replace_group(name, group)));
        Ok(())
    }

    pub(super) fn revert_group(&mut self, name: &[u8], step: GroupUndo) {
        match step {
            GroupUndo::Group(old) => {
                self.replace_group(name, old);
            }
            GroupUndo::Position(old) => self.with_group(name, |group| group.position = old),
            GroupUndo::Deferred(entry, old) => {
                self.with_group(name, |group| group.set_deferred(entry, old));
            }
            GroupUndo::Consumer(consumer, old) => {
                self.with_group(name, |group| group.replace_consumer(consumer, old));
            }
            GroupUndo::Pending(id, old) => {
                self.with_group(name, |group| group.replace_pending(id, old));
            }
        }
    }

    fn replace_group(
        &mut self,
        name: &[u8],
        new: Option<Box<ConsumerGroup>>,
    ) -> Option<Box<ConsumerGroup>> {
        let own_bytes = allocation(name.len()) + allocation(size_of::<ConsumerGroup>());
        let bytes = |group: &Option<Box<ConsumerGroup>>| {
            group
                .as_ref()
                .map_or(0, |group| own_bytes + group.memory_bytes())
        };
        self.content_bytes += bytes(&new);
        let old = match new {
            Some(group) => self.groups.insert(name.into(), group),
            None => self.groups.remove(name),
        };
        self.content_bytes -= bytes(&old);
        old
    }

    fn with_group<T>(&mut self, name: &[u8], change: impl FnOnce(&mut ConsumerGroup) -> T) -> T {
        let group = self.groups.get_mut(name).expect("the caller found it");
        self.content_bytes -= group.memory_bytes();
        let result = change(group);
        self.content_bytes += group.memory_bytes();
        result
    }
}

impl ConsumerGroup {
    fn new(position: GroupPosition) -> Self {
        Self {
            position,
            pending: Default::default(),
            consumers: Default::default(),
            deferred: Default::default(),
            consumer_bytes: 0,
        }
    }

    fn apply(
        &mut self,
        edit: &GroupEdit,
        mut keep: impl FnMut(GroupUndo),
    ) -> Result<(), ApplyError> {
        match *edit {
            GroupEdit::Create(_) => return Err(ApplyError::OutOfRange),
            GroupEdit::Destroy => unreachable!("`Stream::edit_group` destroys groups"),
            GroupEdit::SetPosition(position) => keep(self.move_to(position)),
            GroupEdit::Serve {
                consumer,
                times,
                position,
                ref deliveries,
            } => {
                let known = self.consumer(consumer);
                let name = known.map_or_else(|| consumer.into(), |known| known.name.clone());
                let old = self.replace_consumer(name.clone(), Some(times));
                keep(GroupUndo::Consumer(name.clone(), old));
                if let Some(position) = position {
                    keep(self.move_to(position));
                }
                for &Delivery { id, time, count } in deliveries {
                    let owner = name.clone();
                    let old = self.replace_pending(id, Some(PendingEntry { owner, time, count }));
                    keep(GroupUndo::Pending(id, old));
                }
            }
            GroupEdit::RemoveConsumer(name) => {
                let name = self.consumer(name).ok_or(ApplyError::Missing)?.name.clone();
                while let Some(&id) = self.consumers[&name].pending.last() {
                    keep(GroupUndo::Pending(id, self.replace_pending(id, None)));
                }
                let old = self.replace_consumer(name.clone(), None);
                keep(GroupUndo::Consumer(name, old));
            }
            GroupEdit::Defer(ref entries) => {
                for &(id, due) in entries {
                    keep(self.set_deferred((due, id), true));
                }
            }
            GroupEdit::MarkDue { through } => {
                for (due, id) in Vec::from_iter(self.newly_due(through)) {
                    keep(self.set_deferred((due, id), false));
                    keep(self.set_deferred((MARKED_DUE, id), true));
                }
            }
            GroupEdit::RemoveDue(ref ids) => {
                for &id in ids {
                    keep(self.set_deferred((MARKED_DUE, id), false));
                }
            }
            GroupEdit::Acknowledge(ref ids) => {
                for &id in ids {
                    let old = self.replace_pending(id, None).ok_or(ApplyError::Missing)?;
                    keep(GroupUndo::Pending(id, Some(old)));
                }
            }
        }
        Ok(())
    }

    pub(super) fn set_deferred(&mut self, entry: (u64, StreamId), is_deferred: bool) -> GroupUndo {
        let was_deferred = if is_deferred {
            !self.deferred.insert(entry)
        } else {
            self.deferred.remove(&entry)
        };
        GroupUndo::Deferred(entry, was_deferred)
    }

    fn move_to(&mut self, position: GroupPosition) -> GroupUndo {
        GroupUndo::Position(std::mem::replace(&mut self.position, position))
    }

    /// Sets a consumer's times, creating it if need be, and returns its old times. With `None`, the
    /// consumer is removed, and must have nothing pending.
    fn replace_consumer(
        &mut self,
        name: Arc<[u8]>,
        new: Option<ConsumerTimes>,
    ) -> Option<ConsumerTimes> {
        let Some(times) = new else {
            let old = self.consumers.remove(&name)?;
            self.consumer_bytes -= old.memory_bytes();
            return Some(old.times);
        };
        if let Some(consumer) = self.consumers.get_mut(&name) {
            return Some(std::mem::replace(&mut consumer.times, times));
        }
        let consumer = GroupConsumer {
            name: name.clone(),
            times,
            polled: Default::default(),
            pending: Default::default(),
        };
        self.consumer_bytes += consumer.memory_bytes();
        self.consumers.insert(name, consumer);
        None
    }

    fn replace_pending(&mut self, id: StreamId, new: Option<PendingEntry>) -> Option<PendingEntry> {
        let owner = new.as_ref().map(|new| new.owner.clone());
        let old = match new {
            Some(new) => self.pending.insert(id, new),
            None => self.pending.remove(&id),
        };
        if let Some(old) = &old {
            self.set_owns(&old.owner, id, false);
        }
        if let Some(owner) = owner {
            self.set_owns(&owner, id, true);
        }
        // An emptied tree keeps its root, which would be much of what an idle group takes.
        if self.pending.is_empty() {
            self.pending.clear();
        }
        old
    }

    fn set_owns(&mut self, name: &[u8], id: StreamId, owns: bool) {
        let consumer = self.consumers.get_mut(name).expect("an owner exists");
        self.consumer_bytes -= consumer.memory_bytes();
        if owns {
            consumer.pending.insert(id);
        } else if consumer.pending.remove(&id) && consumer.pending.is_empty() {
            consumer.pending.clear();
        }
        self.consumer_bytes += consumer.memory_bytes();
    }
}
