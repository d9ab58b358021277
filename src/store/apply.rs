//! The only way in which stored data changes.

use std::collections::{BTreeMap, BTreeSet};

use super::database::Database;
use super::entry::{Entry, Form};
use super::keyspace::Keyspace;
use super::value::Value;
use super::{bloom, guard, hash, json, list, set, stream, string, zset};
use crate::record::{
    Cause, Change, ConsumerEdit, ConsumerPosition, Expiry, GuardEdit, KeyEdit, Op, ShardEdit,
    StreamEdit, StringEdit, TokenEdit,
};

/// Why an op does not fit the data. Handlers never emit such an op, so it came from foreign bytes,
/// and the keyspace, which it may have changed in part, must be dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misfit {
    #[error("it edits a key of another type")]
    WrongType,
    #[error("it edits a key or an element that is not there")]
    Missing,
    #[error("it holds a position, size, score or id that is out of range")]
    OutOfRange,
    #[error("it leaves a collection empty")]
    LeavesEmpty,
}

/// What applied ops displaced, so that a transaction that cannot be logged can be taken back.
#[derive(Default)]
pub struct UndoLog {
    steps: Vec<Step>,
    /// For each database that has been swapped, the number that its contents had at first.
    origins: BTreeMap<u8, u8>,
    /// What a step puts back whole, by original database. Later ops on it need no step, so the log
    /// never holds the values that a transaction both makes and replaces.
    replaced: BTreeMap<u8, Replaced>,
}

#[derive(Default)]
struct Replaced {
    is_flushed: bool,
    keys: BTreeSet<Box<[u8]>>,
}

enum Step {
    Key {
        db: u8,
        key: Box<[u8]>,
        undo: KeyUndo,
    },
    Flush {
        db: u8,
        database: Box<Database>,
    },
    Swap(u8, u8),
    Consumer(Box<[u8]>, Option<ConsumerPosition>),
}

enum KeyUndo {
    Entry(Option<Entry>),
    Deadline(Option<u64>),
    String(Vec<string::Undo>),
    List(Vec<list::Undo>),
    Hash(Vec<hash::Undo>),
    Set(Vec<set::Undo>),
    Zset(Vec<zset::Undo>),
    Stream(Vec<stream::Undo>),
    Json(Vec<json::Undo>),
    Bloom(Vec<bloom::Undo>),
    Semaphore(Vec<guard::Undo>),
}

impl Step {
    fn forget(self, keyspace: &mut Keyspace) {
        match self {
            Self::Key {
                undo: KeyUndo::Entry(Some(entry)),
                ..
            } => keyspace.discard(entry),
            Self::Flush { database, .. } => keyspace.discard_database(*database),
            Self::Key { .. } | Self::Swap(..) | Self::Consumer(..) => {}
        }
    }
}

impl UndoLog {
    /// Lets the applied ops stand.
    pub fn forget(self, keyspace: &mut Keyspace) {
        self.steps
            .into_iter()
            .for_each(|step| step.forget(keyspace));
    }

    /// A log for the ops that follow, which can be taken back without these.
    pub fn nested(&self) -> Self {
        Self {
            origins: self.origins.clone(),
            ..Self::default()
        }
    }

    /// Takes over a nested log, which must hold only ops on keys.
    pub fn absorb(&mut self, nested: Self, keyspace: &mut Keyspace) {
        if self.steps.is_empty() {
            *self = nested;
            return;
        }
        for step in nested.steps {
            let Step::Key { db, key, .. } = &step else {
                unreachable!("a script writes only keys");
            };
            match self.unless_replaced(*db, Some(key)) {
                Some(log) => log.push_key_step(step),
                None => step.forget(keyspace),
            }
        }
    }

    fn push_key_step(&mut self, step: Step) {
        if let Step::Key {
            db,
            key,
            undo: KeyUndo::Entry(_),
        } = &step
        {
            self.replaced_in(*db).keys.insert(key.clone());
        }
        self.steps.push(step);
    }

    /// The number that the database now called `db` had before the first of these ops.
    pub fn original_db(&self, db: u8) -> u8 {
        self.origins.get(&db).copied().unwrap_or(db)
    }

    fn replaced_in(&mut self, db: u8) -> &mut Replaced {
        let db = self.original_db(db);
        self.replaced.entry(db).or_default()
    }

    /// `None` if an earlier step already puts back `key`, or with no key the whole database.
    fn unless_replaced(&mut self, db: u8, key: Option<&[u8]>) -> Option<&mut Self> {
        let Replaced { is_flushed, keys } = self.replaced_in(db);
        let is_replaced = *is_flushed || key.is_some_and(|key| keys.contains(key));
        (!is_replaced).then_some(self)
    }
}

/// Applies `op`, using no clock, randomness or setting for anything but the key's mark.
#[inline]
pub fn apply(
    keyspace: &mut Keyspace,
    op: &Op,
    undo_log: Option<&mut UndoLog>,
) -> Result<(), Misfit> {
    let Op { db, key, .. } = *op;
    if let Change::Shard(edit) = op.change {
        apply_to_shard(keyspace, db, edit, undo_log);
        return Ok(());
    }
    // It is a record of its own, so it is never taken back.
    if let Change::Tokens(TokenEdit::RaiseFloor(floor)) = op.change {
        keyspace.token_floor = keyspace.token_floor.max(floor);
        return Ok(());
    }
    if let Change::Consumer(edit) = op.change {
        let old = match edit {
            ConsumerEdit::Set(position) => keyspace.consumers.insert(key.into(), position),
            ConsumerEdit::Delete => keyspace.consumers.remove(key),
        };
        if let Some(log) = undo_log {
            log.steps.push(Step::Consumer(key.into(), old));
        }
        return Ok(());
    }
    if key.len() > string::STRING_BYTES_MAX {
        return Err(Misfit::OutOfRange);
    }
    let is_step = undo_log.is_some();
    let undo_log = undo_log.and_then(|log| log.unless_replaced(db, Some(key)));
    let undoable = undo_log.is_some();
    let is_use = op.cause == Cause::Command;
    let undo = keyspace.edit(db, key, is_use, |slot| apply_to_key(slot, op, undoable))?;
    match (undo_log, undo) {
        (Some(log), undo) => {
            let key = key.into();
            log.push_key_step(Step::Key { db, key, undo });
        }
        // What a transaction has made itself is freed at once, or it could pile up without limit.
        (None, KeyUndo::Entry(Some(displaced))) if !is_step => keyspace.discard(displaced),
        (None, _) => {}
    }
    Ok(())
}

fn apply_to_shard(
    keyspace: &mut Keyspace,
    db: u8,
    edit: ShardEdit,
    undo_log: Option<&mut UndoLog>,
) {
    match edit {
        ShardEdit::Flush => {
            let database = std::mem::replace(keyspace.database_mut(db), Database::new());
            match undo_log.map(|log| log.unless_replaced(db, None)) {
                Some(None) => drop(database),
                Some(Some(log)) => {
                    log.replaced_in(db).is_flushed = true;
                    let database = Box::new(database);
                    log.steps.push(Step::Flush { db, database });
                }
                None => keyspace.discard_database(database),
            }
        }
        ShardEdit::Swap { with } => {
            keyspace.databases.swap(db.into(), with.into());
            if let Some(log) = undo_log {
                log.steps.push(Step::Swap(db, with));
                let origins = [(db, log.original_db(with)), (with, log.original_db(db))];
                log.origins.extend(origins);
            }
        }
    }
}

/// The result takes the op back only if `undoable` is set.
#[inline]
fn apply_to_key(slot: &mut Option<Entry>, op: &Op, undoable: bool) -> Result<KeyUndo, Misfit> {
    let target = Target {
        slot,
        key: op.key,
        undoable,
    };
    match &op.change {
        Change::Shard(_) | Change::Consumer(_) | Change::Tokens(_) => {
            unreachable!("these name no key")
        }
        Change::Key(KeyEdit::Delete) => Ok(KeyUndo::Entry(slot.take())),
        Change::Key(KeyEdit::SetDeadline(deadline)) => {
            let entry = slot.as_mut().ok_or(Misfit::Missing)?;
            let old = entry.deadline();
            entry.set_deadline(*deadline);
            Ok(KeyUndo::Deadline(old))
        }
        Change::String(StringEdit::Set { value, .. } | StringEdit::SetVersioned { value, .. })
            if value.len() > string::STRING_BYTES_MAX =>
        {
            Err(Misfit::OutOfRange)
        }
        Change::String(StringEdit::Set { value, expiry }) => {
            let deadline = match *expiry {
                Expiry::Never => None,
                Expiry::Keep => slot.as_ref().and_then(Entry::deadline),
                Expiry::At(deadline) => Some(deadline),
            };
            Ok(KeyUndo::Entry(string::set(
                slot, op.key, value, deadline, !undoable,
            )))
        }
        Change::String(StringEdit::Write { offset, bytes }) => {
            target.edit(Form::String, KeyUndo::String, |entry, undo| {
                string::write(entry, *offset, bytes, undo)
            })
        }
        Change::String(StringEdit::SetVersioned { value, version }) => {
            let mut entry = Entry::new(op.key, Form::Versioned, &version.to_ne_bytes(), None);
            entry.splice(8..8, &[value]);
            Ok(KeyUndo::Entry(slot.replace(entry)))
        }
        Change::Guard(GuardEdit::Set { guard, deadline }) => Ok(KeyUndo::Entry(
            slot.replace(guard::entry(op.key, *guard, *deadline)),
        )),
        Change::Semaphore(edit) => target.edit(Form::Guard, KeyUndo::Semaphore, |entry, undo| {
            guard::apply(entry, edit, undo)
        }),
        Change::List(edit) => target.edit(Form::List, KeyUndo::List, |entry, undo| {
            list::apply(entry, edit, undo)
        }),
        Change::Hash(edit) => target.edit(Form::Hash, KeyUndo::Hash, |entry, undo| {
            hash::apply(entry, edit, undo)
        }),
        Change::Set(edit) => target.edit(Form::Set, KeyUndo::Set, |entry, undo| {
            set::apply(entry, edit, undo)
        }),
        Change::Zset(edit) => target.edit(Form::Zset, KeyUndo::Zset, |entry, undo| {
            zset::apply(entry, edit, undo)
        }),
        Change::Stream(
            StreamEdit::Trim { .. }
            | StreamEdit::Remove(_)
            | StreamEdit::Group { .. }
            | StreamEdit::Delay(_),
        ) if target.slot.is_none() => Err(Misfit::Missing),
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

/// The key that an edit in place goes to.
struct Target<'a> {
    slot: &'a mut Option<Entry>,
    key: &'a [u8],
    undoable: bool,
}

impl Target<'_> {
    /// Runs `edit`, on an empty value of `form` if the key is missing.
    fn edit<U>(
        self,
        form: Form,
        wrap: impl FnOnce(Vec<U>) -> KeyUndo,
        edit: impl FnOnce(&mut Entry, Option<&mut Vec<U>>) -> Result<(), Misfit>,
    ) -> Result<KeyUndo, Misfit> {
        self.edit_or_create(|key| Entry::new(key, form, b"", None), wrap, edit)
    }

    fn edit_or_create<U>(
        self,
        create: impl FnOnce(&[u8]) -> Entry,
        wrap: impl FnOnce(Vec<U>) -> KeyUndo,
        edit: impl FnOnce(&mut Entry, Option<&mut Vec<U>>) -> Result<(), Misfit>,
    ) -> Result<KeyUndo, Misfit> {
        let existed = self.slot.is_some();
        let entry = self.slot.get_or_insert_with(|| create(self.key));
        let mut steps = Vec::new();
        edit(entry, (self.undoable && existed).then_some(&mut steps))?;
        let must_not_stay = match entry.form() {
            Form::String => false,
            Form::Large => match entry.value() {
                // An empty stream still has its counters.
                Value::Stream(_) => false,
                value => value.len() == 0,
            },
            _ => entry.payload().is_empty(),
        };
        match (must_not_stay, existed) {
            (true, _) => Err(Misfit::LeavesEmpty),
            (false, true) => Ok(wrap(steps)),
            (false, false) => Ok(KeyUndo::Entry(None)),
        }
    }
}

/// Takes back the ops that `log` was passed with, last first.
pub fn unwind(keyspace: &mut Keyspace, log: UndoLog) {
    for step in log.steps.into_iter().rev() {
        match step {
            Step::Flush { db, database } => *keyspace.database_mut(db) = *database,
            Step::Swap(a, b) => keyspace.databases.swap(a.into(), b.into()),
            Step::Consumer(name, Some(old)) => _ = keyspace.consumers.insert(name, old),
            Step::Consumer(name, None) => _ = keyspace.consumers.remove(&name),
            Step::Key { db, key, undo } => {
                keyspace.edit(db, &key, false, |slot| revert(slot, undo))
            }
        }
    }
}

fn revert(slot: &mut Option<Entry>, undo: KeyUndo) {
    fn each<U>(entry: &mut Entry, steps: Vec<U>, revert: fn(&mut Entry, U)) {
        steps.into_iter().rev().for_each(|step| revert(entry, step));
    }
    match (undo, slot) {
        (KeyUndo::Entry(old), slot) => *slot = old,
        (_, None) => unreachable!("an edit in place leaves its key"),
        (KeyUndo::Deadline(old), Some(entry)) => entry.set_deadline(old),
        (KeyUndo::String(steps), Some(entry)) => each(entry, steps, string::revert),
        (KeyUndo::List(steps), Some(entry)) => each(entry, steps, list::revert),
        (KeyUndo::Hash(steps), Some(entry)) => each(entry, steps, hash::revert),
        (KeyUndo::Set(steps), Some(entry)) => each(entry, steps, set::revert),
        (KeyUndo::Zset(steps), Some(entry)) => each(entry, steps, zset::revert),
        (KeyUndo::Stream(steps), Some(entry)) => each(entry, steps, stream::revert),
        (KeyUndo::Json(steps), Some(entry)) => each(entry, steps, json::revert),
        (KeyUndo::Bloom(steps), Some(entry)) => each(entry, steps, bloom::revert),
        (KeyUndo::Semaphore(steps), Some(entry)) => each(entry, steps, guard::revert),
    }
}
