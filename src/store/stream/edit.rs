//! Applying ops to a stream, and taking them back.

use std::ops::Range;

use super::{Chunk, Counters, Stream, group_edit};
use crate::record::{StreamEdit, StreamId};
use crate::store::apply::ApplyError;
use crate::store::entry::{Entry, Form};
use crate::store::value::Large;

/// Steps can name places in chunks, because reverting restores the chunks exactly.
pub(in crate::store) enum Undo {
    Counters(Counters),
    Appended,
    Removed {
        key: StreamId,
        index: usize,
        piece: Chunk,
    },
    Group(Box<[u8]>, Vec<group_edit::Undo>),
    Delay(StreamId, Option<u64>),
}

type Steps<'a> = Option<&'a mut Vec<Undo>>;

pub(in crate::store) fn empty(key: &[u8]) -> Entry {
    let mut entry = Entry::new(key, Form::String, b"", None);
    entry.set_large(Large::Stream(Stream::default()));
    entry
}

pub(in crate::store) fn apply(
    entry: &mut Entry,
    edit: &StreamEdit,
    mut undo: Steps,
) -> Result<(), ApplyError> {
    let Some(Large::Stream(stream)) = entry.large_mut() else {
        return Err(ApplyError::WrongType);
    };
    if let Some(steps) = &mut undo {
        steps.push(Undo::Counters(stream.counters));
    }
    match *edit {
        StreamEdit::Add(ref entries) => {
            for (id, pairs) in entries {
                stream.append(*id, pairs, &mut undo)?;
            }
        }
        StreamEdit::Trim { through } => stream.trim(through, &mut undo),
        StreamEdit::Remove(ref ids) => ids.iter().for_each(|id| stream.delete(*id, &mut undo)),
        StreamEdit::SetCounters {
            last_id,
            entries_added,
            max_deleted_id,
        } => {
            stream.set_counters(Counters {
                last_id,
                entries_added,
                max_deleted_id,
            })?;
        }
        StreamEdit::Delay(ref delays) => {
            for &(id, due) in delays {
                stream.find(id).ok_or(ApplyError::Missing)?;
                stream.set_delay(id, Some(due), &mut undo);
            }
        }
        StreamEdit::Group { name, ref edit } => match undo {
            Some(steps) => {
                let mut own_steps = Vec::new();
                stream.edit_group(name, edit, |step| own_steps.push(step))?;
                steps.push(Undo::Group(name.into(), own_steps));
            }
            None => stream.edit_group(name, edit, drop)?,
        },
    }
    Ok(())
}

pub(in crate::store) fn revert(entry: &mut Entry, step: Undo) {
    let Some(Large::Stream(stream)) = entry.large_mut() else {
        unreachable!("the step came from a stream");
    };
    match step {
        Undo::Counters(counters) => stream.counters = counters,
        Undo::Appended => {
            let (key, chunk) = stream.chunks.last_key_value().expect("it was appended to");
            stream.remove(*key, chunk.len() - 1..chunk.len(), &mut None);
        }
        Undo::Removed { key, index, piece } => {
            stream.len += piece.len();
            match stream.chunks.get_mut(&key) {
                Some(chunk) => measured(chunk, &mut stream.content_bytes, |chunk| {
                    chunk.restore(index, piece)
                }),
                None => {
                    stream.content_bytes += piece.memory_bytes();
                    stream.chunks.insert(key, piece);
                }
            }
        }
        Undo::Delay(id, due) => stream.set_delay(id, due, &mut None),
        Undo::Group(name, steps) => {
            (steps.into_iter().rev()).for_each(|step| stream.revert_group(&name, step));
        }
    }
}

/// Changes a chunk that is counted in `total_bytes`.
fn measured(chunk: &mut Chunk, total_bytes: &mut usize, change: impl FnOnce(&mut Chunk)) {
    *total_bytes -= chunk.memory_bytes();
    change(chunk);
    *total_bytes += chunk.memory_bytes();
}

impl Stream {
    fn append(
        &mut self,
        id: StreamId,
        pairs: &[(&[u8], &[u8])],
        undo: &mut Steps,
    ) -> Result<(), ApplyError> {
        if id <= self.last_id() || pairs.is_empty() || self.counters.entries_added == u64::MAX {
            return Err(ApplyError::OutOfRange);
        }
        let chunk = match self.chunks.last_entry().map(|last| last.into_mut()) {
            Some(last) if last.has_room_for(pairs) => last,
            full => {
                if let Some(full) = full {
                    measured(full, &mut self.content_bytes, Chunk::shrink_to_fit);
                }
                self.chunks.entry(id).or_insert(Chunk::new(id.ms))
            }
        };
        measured(chunk, &mut self.content_bytes, |chunk| {
            chunk.push(id, pairs)
        });
        self.len += 1;
        self.counters.last_id = id;
        self.counters.entries_added += 1;
        if let Some(steps) = undo {
            steps.push(Undo::Appended);
        }
        Ok(())
    }

    fn trim(&mut self, through: StreamId, undo: &mut Steps) {
        while let Some((key, chunk)) = self.chunks.first_key_value()
            && chunk.get(0).id <= through
        {
            self.remove(*key, 0..chunk.count_while(|id| id <= through), undo);
        }
        while let Some((&id, _)) = self.delays.range(..=through).next() {
            self.end_delay(id, undo);
        }
    }

    /// For an entry that has gone. No group is owed it any longer.
    fn end_delay(&mut self, id: StreamId, undo: &mut Steps) {
        let Some(due) = self.delay_of(id) else {
            return;
        };
        self.set_delay(id, None, undo);
        for (name, group) in self
            .groups
            .iter_mut()
            .filter(|(_, group)| group.has_deferred(id, due))
        {
            self.content_bytes -= group.memory_bytes();
            let own_steps = [due, 0].map(|time| group.set_owed((time, id), false));
            self.content_bytes += group.memory_bytes();
            if let Some(steps) = undo {
                steps.push(Undo::Group(name.clone(), own_steps.into()));
            }
        }
    }

    fn set_delay(&mut self, id: StreamId, due: Option<u64>, undo: &mut Steps) {
        let old = match due {
            Some(due) => self.delays.insert(id, due),
            None => self.delays.remove(&id),
        };
        if let Some(steps) = undo.as_mut().filter(|_| old != due) {
            steps.push(Undo::Delay(id, old));
        }
    }

    fn delete(&mut self, id: StreamId, undo: &mut Steps) {
        if let Some((key, index)) = self.find(id) {
            self.remove(key, index..index + 1, undo);
            self.end_delay(id, undo);
            self.counters.max_deleted_id = self.counters.max_deleted_id.max(id);
        }
    }

    /// Removes some or all of the entries of the chunk under `key`.
    fn remove(&mut self, key: StreamId, indexes: Range<usize>, undo: &mut Steps) {
        self.len -= indexes.len();
        let index = indexes.start;
        let chunk = self.chunks.get_mut(&key).expect("the caller found it");
        let piece = if indexes.len() == chunk.len() {
            self.content_bytes -= chunk.memory_bytes();
            self.chunks.remove(&key)
        } else {
            let piece = undo.is_some().then(|| chunk.copy(indexes.clone()));
            measured(chunk, &mut self.content_bytes, |chunk| {
                chunk.remove(indexes)
            });
            piece
        };
        if let (Some(steps), Some(piece)) = (undo, piece) {
            steps.push(Undo::Removed { key, index, piece });
        }
    }

    fn set_counters(&mut self, counters: Counters) -> Result<(), ApplyError> {
        if self.last().is_some_and(|top| top.id > counters.last_id)
            || counters.max_deleted_id > counters.last_id
            || counters.entries_added < self.len as u64
        {
            return Err(ApplyError::OutOfRange);
        }
        self.counters = counters;
        Ok(())
    }
}
