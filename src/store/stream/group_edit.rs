//! Applying ops to a stream's consumer groups, and taking them back.

use std::sync::Arc;

use super::Stream;
use super::group::{Consumer, ConsumerGroup, Pending};
use crate::record::{ConsumerTimes, Delivery, GroupEdit, GroupPosition, StreamId};
use crate::store::apply::ApplyError;
use crate::store::memory::allocation;

/// What a part of the group was before. `None` if it was not there.
pub(in crate::store) enum Undo {
    Group(Option<Box<ConsumerGroup>>),
    Position(GroupPosition),
    Consumer(Arc<[u8]>, Option<ConsumerTimes>),
    Pending(StreamId, Option<Pending>),
    Owed((u64, StreamId), bool),
}

impl Stream {
    pub(super) fn edit_group(
        &mut self,
        name: &[u8],
        edit: &GroupEdit,
        mut keep: impl FnMut(Undo),
    ) -> Result<(), ApplyError> {
        let group = match (edit, self.groups.contains_key(name)) {
            (GroupEdit::Create(position), false) => Some(Box::new(ConsumerGroup::new(*position))),
            (GroupEdit::Destroy, true) => None,
            (_, true) => return self.with_group(name, |group| group.apply(edit, keep)),
            (_, false) => return Err(ApplyError::Missing),
        };
        keep(Undo::Group(self.replace_group(name, group)));
        Ok(())
    }

    pub(super) fn revert_group(&mut self, name: &[u8], step: Undo) {
        match step {
            Undo::Group(old) => _ = self.replace_group(name, old),
            Undo::Position(old) => self.with_group(name, |group| group.position = old),
            Undo::Owed(entry, old) => _ = self.with_group(name, |group| group.set_owed(entry, old)),
            Undo::Consumer(consumer, old) => {
                self.with_group(name, |group| group.replace_consumer(consumer, old));
            }
            Undo::Pending(id, old) => {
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
            (group.as_ref()).map_or(0, |group| own_bytes + group.memory_bytes())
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
            owed: Default::default(),
            consumer_bytes: 0,
        }
    }

    fn apply(&mut self, edit: &GroupEdit, mut keep: impl FnMut(Undo)) -> Result<(), ApplyError> {
        match *edit {
            GroupEdit::Create(_) => return Err(ApplyError::OutOfRange),
            GroupEdit::Destroy => unreachable!("the stream does that"),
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
                keep(Undo::Consumer(name.clone(), old));
                if let Some(position) = position {
                    keep(self.move_to(position));
                }
                for &Delivery { id, time, count } in deliveries {
                    let owner = name.clone();
                    let old = self.replace_pending(id, Some(Pending { owner, time, count }));
                    keep(Undo::Pending(id, old));
                }
            }
            GroupEdit::RemoveConsumer(name) => {
                let name = self.consumer(name).ok_or(ApplyError::Missing)?.name.clone();
                while let Some(&id) = self.consumers[&name].pending.last() {
                    keep(Undo::Pending(id, self.replace_pending(id, None)));
                }
                let old = self.replace_consumer(name.clone(), None);
                keep(Undo::Consumer(name, old));
            }
            GroupEdit::Defer(ref entries) => {
                entries
                    .iter()
                    .for_each(|&(id, due)| keep(self.set_owed((due, id), true)));
            }
            GroupEdit::MarkDue { through } => {
                for (due, id) in Vec::from_iter(self.newly_due(through)) {
                    keep(self.set_owed((due, id), false));
                    keep(self.set_owed((0, id), true));
                }
            }
            GroupEdit::RemoveDue(ref ids) => ids
                .iter()
                .for_each(|&id| keep(self.set_owed((0, id), false))),
            GroupEdit::Acknowledge(ref ids) => {
                for &id in ids {
                    let old = self.replace_pending(id, None).ok_or(ApplyError::Missing)?;
                    keep(Undo::Pending(id, Some(old)));
                }
            }
        }
        Ok(())
    }

    pub(super) fn set_owed(&mut self, entry: (u64, StreamId), is_owed: bool) -> Undo {
        let was_owed = match is_owed {
            true => !self.owed.insert(entry),
            false => self.owed.remove(&entry),
        };
        Undo::Owed(entry, was_owed)
    }

    fn move_to(&mut self, position: GroupPosition) -> Undo {
        Undo::Position(std::mem::replace(&mut self.position, position))
    }

    /// A consumer that goes must have nothing pending.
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
        let consumer = Consumer {
            name: name.clone(),
            times,
            polled: Default::default(),
            pending: Default::default(),
        };
        self.consumer_bytes += consumer.memory_bytes();
        self.consumers.insert(name, consumer);
        None
    }

    fn replace_pending(&mut self, id: StreamId, new: Option<Pending>) -> Option<Pending> {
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
