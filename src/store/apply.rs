//! [`apply`] carries out one op on a keyspace. It is the only way in which stored data changes.

use super::database::Database;
use super::entry::{Encoding, VERSION_BYTES};
use super::error::ApplyError;
use super::footprint::Footprint;
use super::keyspace::Keyspace;
use super::large::Entry;
use super::limits::STRING_BYTES_MAX;
use super::undo::{KeyUndo, UndoLog, UndoStep};
use super::value::Value;
use super::{bloom, coordination, hash, json, list, set, stream, string, zset};
use crate::record::{
    Cause, Change, ConsumerEdit, CoordinationEdit, DefinitionEdit, Expiry, KeyEdit, Op,
    ServerFlushEdit, ShardEdit, StreamEdit, StringEdit, TokenEdit,
};

/// Applies `op`, and adds to `undo_log`, if there is one, what it takes to undo the op.
///
/// The stored data depends on no clock, randomness or setting. Only the key's usage stamp does.
#[inline]
pub fn apply(
    keyspace: &mut Keyspace,
    op: &Op,
    undo_log: Option<&mut UndoLog>,
) -> Result<(), ApplyError> {
    let Op { db, key, .. } = *op;
    if let Change::Shard(edit) = op.change {
        return apply_to_shard(keyspace, db, key, edit, undo_log);
    }
    // Raising the floor is a record of its own, so it is never undone.
    if let Change::Tokens(TokenEdit::RaiseFloor(floor)) = op.change {
        keyspace.token_floor = keyspace.token_floor.max(floor);
        return Ok(());
    }
    // A server-wide flush is never part of a transaction, so it is never undone either.
    if let Change::ServerFlush(ServerFlushEdit::SetId(id)) = op.change {
        keyspace.flush_id = id;
        return Ok(());
    }
    if let Change::Consumer(edit) = op.change {
        let old = match edit {
            ConsumerEdit::Set(position) => keyspace.consumers.insert(key.into(), position),
            ConsumerEdit::Delete => keyspace.consumers.remove(key),
            // This describes the snapshot that holds it, and is no part of the data.
            ConsumerEdit::NoteLastChange(_) => return Ok(()),
        };
        if let Some(log) = undo_log {
            log.push(UndoStep::Consumer(key.into(), old), 0);
        }
        return Ok(());
    }
    if let Change::Definition(edit) = op.change {
        apply_to_definition(keyspace, key, edit, undo_log);
        return Ok(());
    }
    apply_data_op(keyspace, op, undo_log)
}

#[cold]
fn apply_to_definition(
    keyspace: &mut Keyspace,
    name: &[u8],
    edit: DefinitionEdit,
    undo_log: Option<&mut UndoLog>,
) {
    let body = match edit {
        DefinitionEdit::Set { body, .. } => Some(body.into()),
        DefinitionEdit::Delete(_) => None,
    };
    let old = keyspace.definitions.set(edit.kind(), name, body);
    if let Some(log) = undo_log {
        let held_bytes = old.as_ref().map_or(0, |body| body.len());
        log.push(
            UndoStep::Definition(edit.kind(), name.into(), old),
            held_bytes,
        );
    }
}

/// Takes the next step of an op that [`apply`] has begun, and returns whether more steps remain.
///
/// A slot op that removes keys only hides them, since deleting all of them at once would stall the
/// shard. Each step looks at about `keys_max` keys, and deletes those of the removed slots. Nothing
/// is logged for these deletes: the slot op in the log stands for all of them.
pub fn apply_deferred(keyspace: &mut Keyspace, keys_max: usize) -> bool {
    let Some((slots, cursor)) = keyspace.slots.removed else {
        return false;
    };
    let counts_before = keyspace.database(0).key_counts();
    let mut keys = Vec::<Box<[u8]>>::new();
    let next_cursor = keyspace.database(0).scan(cursor, keys_max, |entry| {
        if slots.has_key(entry.key()) {
            keys.push(entry.key().into());
        }
    });
    for key in &keys {
        let op = Op {
            cause: Cause::Command,
            db: 0,
            key,
            change: KeyEdit::Delete.into(),
        };
        apply_data_op(keyspace, &op, None).expect("a stored key can be deleted");
    }
    let deleted = counts_before - keyspace.database(0).key_counts();
    keyspace.slots.hidden = keyspace.slots.hidden - deleted;
    keyspace.slots.removed = (next_cursor != 0).then_some((slots, next_cursor));
    next_cursor != 0
}

/// Takes all remaining steps of an op that [`apply`] has begun. See [`apply_deferred`].
#[inline]
pub fn finish_deferred(keyspace: &mut Keyspace) {
    const KEYS_PER_STEP: usize = 1 << 16;
    while keyspace.has_deferred_deletes() {
        apply_deferred(keyspace, KEYS_PER_STEP);
    }
}

/// Applies an op that names a key.
#[inline]
fn apply_data_op(
    keyspace: &mut Keyspace,
    op: &Op,
    undo_log: Option<&mut UndoLog>,
) -> Result<(), ApplyError> {
    let Op { db, key, .. } = *op;
    if key.len() > STRING_BYTES_MAX {
        return Err(ApplyError::OutOfRange);
    }
    let is_in_transaction = undo_log.is_some();
    let undo_log = undo_log.and_then(|log| log.unless_replaced(db, Some(key)));
    let undo_log = undo_log.map(|log| (log, keyspace.database(db).memory_bytes()));
    let undoable = undo_log.is_some();
    let is_use = op.cause == Cause::Command;
    let undo = keyspace.edit(db, key, is_use, |cell| apply_to_key(cell, op, undoable))?;
    match (undo_log, undo) {
        (Some((log, bytes_before)), undo) => {
            // Bytes that the op has written without making the data larger have displaced as many
            // old bytes, which the undo step holds.
            let written_bytes =
                Footprint::of(&op.change).map_or(0, |footprint| footprint.payload_bytes);
            let displaced_bytes =
                (bytes_before + written_bytes).saturating_sub(keyspace.database(db).memory_bytes());
            let key = key.into();
            log.push(UndoStep::Key { db, key, undo }, displaced_bytes);
        }
        // A value that a transaction has itself made is freed at once instead, or such values could
        // pile up without limit.
        (None, KeyUndo::Entry(Some(displaced))) if !is_in_transaction => {
            keyspace.discard(displaced)
        }
        (None, _) => {}
    }
    Ok(())
}

/// Applies an op that concerns a whole database, or hash slots.
fn apply_to_shard(
    keyspace: &mut Keyspace,
    db: u8,
    key: &[u8],
    edit: ShardEdit,
    undo_log: Option<&mut UndoLog>,
) -> Result<(), ApplyError> {
    match edit {
        ShardEdit::Slots(edit) if !edit.slots().is_valid() => return Err(ApplyError::OutOfRange),
        // A slot op is a record of its own, so it is never undone.
        ShardEdit::Slots(edit) => {
            finish_deferred(keyspace);
            keyspace.slots.edit(edit, key);
        }
        ShardEdit::Flush => {
            // This part of a flush needs no undo: where slots can migrate, no transaction may hold
            // a flush.
            keyspace.slots.forget_keys();
            let database = std::mem::replace(keyspace.database_mut(db), Database::new());
            match undo_log.map(|log| log.unless_replaced(db, None)) {
                Some(None) => drop(database),
                Some(Some(log)) => {
                    let database = Box::new(database);
                    log.push(UndoStep::Flush { db, database }, 0);
                }
                None => keyspace.discard_database(database),
            }
        }
        ShardEdit::Swap { with } => {
            keyspace.databases.swap(db.into(), with.into());
            if let Some(log) = undo_log {
                log.push(UndoStep::Swap(db, with), 0);
            }
        }
    }
    Ok(())
}

/// Applies `op` to the table cell of its key. The result can undo the op only if `undoable` is set.
#[inline]
fn apply_to_key(cell: &mut Option<Entry>, op: &Op, undoable: bool) -> Result<KeyUndo, ApplyError> {
    let target = EditTarget {
        cell,
        key: op.key,
        undoable,
    };
    match &op.change {
        Change::Shard(_)
        | Change::Consumer(_)
        | Change::ServerFlush(_)
        | Change::Tokens(_)
        | Change::Definition(_) => {
            unreachable!("these name no key")
        }
        Change::Key(KeyEdit::Delete) => Ok(KeyUndo::Entry(cell.take())),
        Change::Key(KeyEdit::SetDeadline(deadline)) => {
            let entry = cell.as_mut().ok_or(ApplyError::Missing)?;
            let old = entry.deadline();
            entry.set_deadline(*deadline);
            Ok(KeyUndo::Deadline(old))
        }
        Change::String(StringEdit::Set { value, .. } | StringEdit::SetVersioned { value, .. })
            if value.len() > STRING_BYTES_MAX =>
        {
            Err(ApplyError::OutOfRange)
        }
        Change::String(StringEdit::Set { value, expiry }) => {
            let deadline = match *expiry {
                Expiry::Never => None,
                Expiry::Keep => cell.as_ref().and_then(Entry::deadline),
                Expiry::At(deadline) => Some(deadline),
            };
            Ok(KeyUndo::Entry(string::set(
                cell, op.key, value, deadline, !undoable,
            )))
        }
        Change::String(StringEdit::Write { offset, bytes }) => {
            target.edit(Encoding::String, KeyUndo::String, |entry, undo| {
                string::write(entry, *offset, bytes, undo)
            })
        }
        Change::String(StringEdit::SetVersioned { value, version }) => {
            let mut entry = Entry::new(op.key, Encoding::Versioned, &version.to_ne_bytes(), None);
            entry.splice(VERSION_BYTES..VERSION_BYTES, &[value]);
            Ok(KeyUndo::Entry(cell.replace(entry)))
        }
        Change::Coordination(CoordinationEdit::Set { value, deadline }) => Ok(KeyUndo::Entry(
            cell.replace(coordination::entry(op.key, *value, *deadline)),
        )),
        Change::Semaphore(edit) => {
            target.edit(Encoding::Coordination, KeyUndo::Semaphore, |entry, undo| {
                coordination::apply(entry, edit, undo)
            })
        }
        Change::List(edit) => target.edit(Encoding::List, KeyUndo::List, |entry, undo| {
            list::apply(entry, edit, undo)
        }),
        Change::Hash(edit) => target.edit(Encoding::Hash, KeyUndo::Hash, |entry, undo| {
            hash::apply(entry, edit, undo)
        }),
        Change::Set(edit) => target.edit(Encoding::Set, KeyUndo::Set, |entry, undo| {
            set::apply(entry, edit, undo)
        }),
        Change::Zset(edit) => target.edit(Encoding::Zset, KeyUndo::Zset, |entry, undo| {
            zset::apply(entry, edit, undo)
        }),
        Change::Stream(
            StreamEdit::Trim { .. }
            | StreamEdit::Remove(_)
            | StreamEdit::Group { .. }
            | StreamEdit::Delay(_),
        ) if target.cell.is_none() => Err(ApplyError::Missing),
        Change::Stream(edit) => {
            target.edit_or_create(stream::empty, KeyUndo::Stream, |entry, undo| {
                stream::apply(entry, edit, undo)
            })
        }
        Change::Json(edit) => target.edit_or_create(json::empty, KeyUndo::Json, |entry, undo| {
            json::apply(entry, edit, undo)
        }),
        Change::Bloom(edit) => {
            target.edit_or_create(bloom::empty, KeyUndo::Bloom, |entry, undo| {
                bloom::apply(entry, edit, undo)
            })
        }
    }
}

/// The key that an in-place edit applies to.
struct EditTarget<'a> {
    cell: &'a mut Option<Entry>,
    key: &'a [u8],
    undoable: bool,
}

impl EditTarget<'_> {
    /// Runs `edit` on the key's entry. A missing key is first created as an empty value of
    /// `encoding`.
    fn edit<U>(
        self,
        encoding: Encoding,
        wrap: impl FnOnce(Vec<U>) -> KeyUndo,
        edit: impl FnOnce(&mut Entry, Option<&mut Vec<U>>) -> Result<(), ApplyError>,
    ) -> Result<KeyUndo, ApplyError> {
        self.edit_or_create(|key| Entry::new(key, encoding, b"", None), wrap, edit)
    }

    /// Runs `edit` on the key's entry, which `create` makes if the key is missing. `wrap` turns the
    /// undo steps of the value's type into a `KeyUndo`.
    fn edit_or_create<U>(
        self,
        create: impl FnOnce(&[u8]) -> Entry,
        wrap: impl FnOnce(Vec<U>) -> KeyUndo,
        edit: impl FnOnce(&mut Entry, Option<&mut Vec<U>>) -> Result<(), ApplyError>,
    ) -> Result<KeyUndo, ApplyError> {
        let existed = self.cell.is_some();
        let entry = self.cell.get_or_insert_with(|| create(self.key));
        let mut steps = Vec::new();
        edit(entry, (self.undoable && existed).then_some(&mut steps))?;
        let is_left_empty = match entry.encoding() {
            Encoding::String => false,
            Encoding::Large => match entry.value() {
                // An empty stream still has its counters.
                Value::Stream(_) => false,
                value => value.len() == 0,
            },
            _ => entry.payload().is_empty(),
        };
        if is_left_empty {
            Err(ApplyError::LeavesEmpty)
        } else if existed {
            Ok(wrap(steps))
        } else {
            Ok(KeyUndo::Entry(None))
        }
    }
}

/// Applies `changes` to one key of an empty keyspace, and stops at the first that fails.
#[cfg(test)]
pub(super) fn apply_to_new_key(changes: Vec<Change>) -> Result<(), ApplyError> {
    let mut keyspace = Keyspace::default();
    changes.into_iter().try_for_each(|change| {
        let op = Op {
            cause: crate::record::Cause::Command,
            db: 0,
            key: b"key",
            change,
        };
        apply(&mut keyspace, &op, None)
    })
}
