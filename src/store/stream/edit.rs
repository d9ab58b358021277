//! These functions apply edits to a stream, and undo them.

use std::ops::Range;

use super::chunk::StreamChunk;
use super::group::MARKED_DUE;
use super::group_edit::GroupUndo;
use super::state::{Stream, StreamCounters};
use crate::record::{StreamEdit, StreamId};
use crate::store::entry::Encoding;
use crate::store::error::ApplyError;
use crate::store::large::{Entry, Large};

/// An undo step reverses one change to a stream. Steps can name positions in chunks, because
/// undoing restores the chunks exactly.
pub(in crate::store) enum StreamUndo {
    Counters(StreamCounters),
    Appended,
    Removed {
        key: StreamId,
        index: usize,
        piece: StreamChunk,
    },
    Group(Box<[u8]>, Vec<GroupUndo>),
    Delay(StreamId, Option<u64>),
}

type UndoSteps<'a> = Option<&'a mut Vec<StreamUndo>>;

pub(in crate::store) fn empty(key: &[u8]) -> Entry {
    let mut entry = Entry::new(key, Encoding::String, b"", None);
    entry.set_large(Large::Stream(Stream::default()));
    entry
}

pub(in crate::store) fn apply(
    entry: &mut Entry,
    edit: &StreamEdit,
    mut undo: UndoSteps,
) -> Result<(), ApplyError> {
    let Some(Large::Stream(stream)) = entry.large_mut() else {
        return Err(ApplyError::WrongType);
    };
    if let Some(steps) = &mut undo {
        steps.push(StreamUndo::Counters(stream.counters));
    }
    match *edit {
        StreamEdit::Add(ref entries) => {
            for (id, pairs) in entries {
                stream.append(*id, pairs, &mut undo)?;
            }
        }
        StreamEdit::Trim { through } => stream.trim(through, &mut undo),
        StreamEdit::Remove(ref ids) => {
            for id in ids {
                stream.delete(*id, &mut undo);
            }
        }
        StreamEdit::SetCounters {
            last_id,
            entries_added,
            max_deleted_id,
        } => {
            stream.set_counters(StreamCounters {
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
                steps.push(StreamUndo::Group(name.into(), own_steps));
            }
            None => stream.edit_group(name, edit, drop)?,
        },
    }
    Ok(())
}

pub(in crate::store) fn revert(entry: &mut Entry, step: StreamUndo) {
    let Some(Large::Stream(stream)) = entry.large_mut() else {
        unreachable!("the step came from a stream");
    };
    match step {
        StreamUndo::Counters(counters) => stream.counters = counters,
        StreamUndo::Appended => {
            let (key, chunk) = stream
                .chunks
                .last_key_value()
                .expect("an entry was appended");
            stream.remove(*key, chunk.len() - 1..chunk.len(), &mut None);
        }
        StreamUndo::Removed { key, index, piece } => {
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
        StreamUndo::Delay(id, due) => stream.set_delay(id, due, &mut None),
        StreamUndo::Group(name, steps) => {
            for step in steps.into_iter().rev() {
                stream.revert_group(&name, step);
            }
        }
    }
}

/// Changes a chunk, and updates `total_bytes`, in which the chunk's memory is counted.
fn measured(
    chunk: &mut StreamChunk,
    total_bytes: &mut usize,
    change: impl FnOnce(&mut StreamChunk),
) {
    *total_bytes -= chunk.memory_bytes();
    change(chunk);
    *total_bytes += chunk.memory_bytes();
}

impl Stream {
    fn append(
        &mut self,
        id: StreamId,
        pairs: &[(&[u8], &[u8])],
        undo: &mut UndoSteps,
    ) -> Result<(), ApplyError> {
        if id <= self.last_id() || pairs.is_empty() || self.counters.entries_added == u64::MAX {
            return Err(ApplyError::OutOfRange);
        }
        let chunk = match self.chunks.last_entry().map(|last| last.into_mut()) {
            Some(last) if last.has_room_for(pairs) => last,
            full => {
                if let Some(full) = full {
                    measured(full, &mut self.content_bytes, StreamChunk::shrink_to_fit);
                }
                self.chunks.entry(id).or_insert(StreamChunk::new(id.ms))
            }
        };
        measured(chunk, &mut self.content_bytes, |chunk| {
            chunk.push(id, pairs)
        });
        self.len += 1;
        self.counters.last_id = id;
        self.counters.entries_added += 1;
        if let Some(steps) = undo {
            steps.push(StreamUndo::Appended);
        }
        Ok(())
    }

    fn trim(&mut self, through: StreamId, undo: &mut UndoSteps) {
        while let Some((key, chunk)) = self.chunks.first_key_value()
            && chunk.get(0).id <= through
        {
            self.remove(*key, 0..chunk.count_while(|id| id <= through), undo);
        }
        while let Some((&id, _)) = self.delays.range(..=through).next() {
            self.end_delay(id, undo);
        }
    }

    /// Drops the delay of an entry that has been removed, and takes the entry off every group's
    /// deferred entries.
    fn end_delay(&mut self, id: StreamId, undo: &mut UndoSteps) {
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
            let own_steps = [due, MARKED_DUE].map(|time| group.set_deferred((time, id), false));
            self.content_bytes += group.memory_bytes();
            if let Some(steps) = undo {
                steps.push(StreamUndo::Group(name.clone(), own_steps.into()));
            }
        }
    }

    fn set_delay(&mut self, id: StreamId, due: Option<u64>, undo: &mut UndoSteps) {
        let old = match due {
            Some(due) => self.delays.insert(id, due),
            None => self.delays.remove(&id),
        };
        if let Some(steps) = undo.as_mut().filter(|_| old != due) {
            steps.push(StreamUndo::Delay(id, old));
        }
    }

    fn delete(&mut self, id: StreamId, undo: &mut UndoSteps) {
        if let Some((key, index)) = self.find(id) {
            self.remove(key, index..index + 1, undo);
            self.end_delay(id, undo);
            self.counters.max_deleted_id = self.counters.max_deleted_id.max(id);
        }
    }

    /// Removes some or all of the entries of the chunk under `key`.
    fn remove(&mut self, key: StreamId, indexes: Range<usize>, undo: &mut UndoSteps) {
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
            steps.push(StreamUndo::Removed { key, index, piece });
        }
    }

    fn set_counters(&mut self, counters: StreamCounters) -> Result<(), ApplyError> {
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
