//! An export turns ops into commands for Redis. This file has what goes beyond each op's own effects,
//! and says what Redis cannot hold.

use std::collections::BTreeSet;

use ruvio::changes::EffectCommand;
use ruvio::record::{
    Change, ConsumerEdit, CoordinationEdit, CoordinationValue, Cursor, DefinitionEdit,
    DefinitionKind, GroupEdit, KeyEdit, Op, StreamEdit, StreamId, StringEdit,
};
use ruvio::store::stream::Stream;
use ruvio::store::{Entry, Value, in_batches};

use crate::history::Time;

/// Returns what the commands for `op` leave out, in words.
pub fn left_out_of(op: &Op, now: Time) -> Option<&'static str> {
    Some(match &op.change {
        Change::Bloom(_) => "a Bloom filter",
        Change::Coordination(CoordinationEdit::Set { value, .. }) => match value {
            CoordinationValue::Lease { .. } => "a lease",
            CoordinationValue::Once => "a ONCE key",
            CoordinationValue::Limiter(_) => "a rate limiter",
        },
        Change::Semaphore(_) => "a semaphore",
        Change::String(StringEdit::SetVersioned { .. }) => "the version of the string",
        Change::Stream(StreamEdit::Delay(delays))
            if delays.iter().any(|(_, due_ms)| *due_ms > now.0 / 1000) =>
        {
            "the delays of its entries"
        }
        Change::Stream(StreamEdit::Group {
            edit: GroupEdit::Defer(_),
            ..
        }) => "the delivery of the delayed entries that a group has read past",
        Change::Consumer(ConsumerEdit::Set(_)) => "a named consumer",
        Change::Definition(edit) => match edit.kind() {
            // Nothing that the tool prints has the hash of a password.
            DefinitionKind::User => "a user",
            DefinitionKind::Library if function_command(op).is_none() => {
                "a function that is not in a library"
            }
            DefinitionKind::Library | DefinitionKind::ClusterMap => return None,
        },
        _ => return None,
    })
}

/// Returns the command that makes the op's change to a function library, if it is such a change.
pub fn function_command<'a>(op: &Op<'a>) -> Option<EffectCommand<'a>> {
    let words: Vec<&'a [u8]> = match op.change {
        Change::Definition(DefinitionEdit::Set {
            kind: DefinitionKind::Library,
            body,
        }) if body.starts_with(b"#!") => vec![b"FUNCTION", b"LOAD", b"REPLACE", body],
        Change::Definition(DefinitionEdit::Delete(DefinitionKind::Library)) => {
            vec![b"FUNCTION", b"DELETE", op.key]
        }
        _ => return None,
    };
    Some(words.into_iter().map(Into::into).collect())
}

/// Emits the changes whose commands rebuild `entry` in a missing key.
pub fn describe(entry: &Entry, mut emit: impl FnMut(Change)) {
    let value = entry.value();
    match value {
        Value::Stream(stream) => {
            describe_stream(entry, stream, &mut emit);
            if let Some(deadline) = entry.deadline() {
                emit(KeyEdit::SetDeadline(Some(deadline)).into());
            }
        }
        // The expiry time of a key that is left out must not reach another key of its name.
        Value::Bloom(_) | Value::Coordination(_) | Value::Semaphore(_) => {
            entry.describe_untimed(value, emit);
        }
        _ => entry.describe(value, emit),
    }
}

/// `XCLAIM` makes only an existing entry pending. So each pending id whose entry is gone gets a
/// placeholder entry, which is removed again once the groups are complete.
fn describe_stream(entry: &Entry, stream: &Stream, emit: &mut impl FnMut(Change)) {
    let pending = stream
        .groups()
        .flat_map(|(_, group)| group.pending_from(StreamId::default()));
    let pending = pending.map(|(_, delivery)| delivery.id);
    let gone = BTreeSet::from_iter(pending.filter(|id| !stream.contains(*id)));
    if gone.is_empty() {
        return entry.describe_untimed(Value::Stream(stream), emit);
    }
    let counters = |entries_added| StreamEdit::SetCounters {
        last_id: stream.last_id(),
        entries_added,
        max_deleted_id: stream.max_deleted_id(),
    };
    let placeholder = |id| StreamEdit::Add(vec![(id, vec![(&b"deleted"[..], &b""[..])])]).into();
    let mut unadded = gone.iter().copied().peekable();
    entry.describe_untimed(Value::Stream(stream), |change| match change {
        Change::Stream(StreamEdit::Add(entries)) => {
            for item in entries {
                while let Some(id) = unadded.next_if(|id| *id < item.0) {
                    emit(placeholder(id));
                }
                emit(StreamEdit::Add(vec![item]).into());
            }
        }
        Change::Stream(StreamEdit::SetCounters { entries_added, .. }) => {
            unadded.by_ref().for_each(|id| emit(placeholder(id)));
            let len = (stream.len() + gone.len()) as u64;
            emit(counters(entries_added.max(len)).into());
        }
        change => emit(change),
    });
    // Trimming leaves the highest deleted id alone, which `XSETID` could not set back to 0-0.
    let first = stream.first().map(|item| item.id);
    let is_trimmed = |id: &StreamId| first.is_none_or(|first| *id < first);
    if let Some(through) = gone.iter().copied().take_while(is_trimmed).last() {
        emit(StreamEdit::Trim { through }.into());
    }
    let deleted = gone.iter().copied().skip_while(is_trimmed);
    in_batches(deleted, |_| 0, |ids| emit(StreamEdit::Remove(ids).into()));
    emit(counters(stream.entries_added()).into());
}

/// `RENAME`, `COPY` and `RESTORE` log a whole stream in one record: its entries, its counters, and
/// then its groups. This follows such a record through an export of the log.
#[derive(Default)]
pub struct CopiedStream {
    record: Option<Cursor>,
    key: Vec<u8>,
    /// The ids that the record has added, in ascending order.
    added: Vec<StreamId>,
    has_counters: bool,
}

impl CopiedStream {
    /// Takes the next op, and returns whether it makes an id pending that the copy has no entry for.
    pub fn loses_pending(&mut self, record: Cursor, op: &Op) -> bool {
        let Change::Stream(edit) = &op.change else {
            self.record = None;
            return false;
        };
        if self.record.replace(record) != Some(record) || self.key != op.key {
            op.key.clone_into(&mut self.key);
            self.added.clear();
            self.has_counters = false;
        }
        match edit {
            StreamEdit::Add(entries) => self.added.extend(entries.iter().map(|(id, _)| *id)),
            StreamEdit::SetCounters { .. } => self.has_counters = true,
            StreamEdit::Group {
                edit:
                    GroupEdit::Serve {
                        position: None,
                        deliveries,
                        ..
                    },
                ..
            } if self.has_counters => {
                let mut ids = deliveries.iter().map(|delivery| delivery.id);
                return ids.any(|id| self.added.binary_search(&id).is_err());
            }
            _ => {}
        }
        false
    }
}
