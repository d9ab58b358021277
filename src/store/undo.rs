//! An undo log records what applied ops have displaced, so that they can be rolled back.

use std::collections::{BTreeMap, BTreeSet};

use super::database::Database;
use super::definitions::DefinitionBody;
use super::keyspace::Keyspace;
use super::large::Entry;
use super::{bloom, coordination, hash, json, list, set, stream, string, zset};
use crate::record::ConsumerPosition;
use crate::record::DefinitionKind;

/// The undo log of a transaction or script allows a rollback if it fails or cannot be logged.
#[derive(Default)]
pub struct UndoLog {
    steps: Vec<UndoStep>,
    /// For each database that has been swapped, the number that its contents had at first.
    origins: BTreeMap<u8, u8>,
    /// The keys and databases that some step restores whole, by original database. Later ops on
    /// them need no step, so the log never holds the values that a transaction both makes and
    /// replaces.
    replaced: BTreeMap<u8, Replaced>,
    /// An estimate of the memory that the steps hold.
    held_bytes: usize,
}

/// What the undo log restores whole in one database.
#[derive(Default)]
struct Replaced {
    is_flushed: bool,
    keys: BTreeSet<Box<[u8]>>,
}

/// An undo step reverses one op.
pub(super) enum UndoStep {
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
    Definition(DefinitionKind, Box<[u8]>, Option<DefinitionBody>),
}

/// A key undo reverses one op on a key. It holds either the whole old entry, or what an in-place
/// edit has changed.
pub(super) enum KeyUndo {
    Entry(Option<Entry>),
    Deadline(Option<u64>),
    String(Vec<string::StringUndo>),
    List(Vec<list::ListUndo>),
    Hash(Vec<hash::HashUndo>),
    Set(Vec<set::SetUndo>),
    Zset(Vec<zset::ZsetUndo>),
    Stream(Vec<stream::StreamUndo>),
    Json(Vec<json::JsonUndo>),
    Bloom(Vec<bloom::BloomUndo>),
    Semaphore(Vec<coordination::SemaphoreUndo>),
}

impl UndoLog {
    /// Keeps the applied ops, and frees what they have displaced.
    pub fn forget(self, keyspace: &mut Keyspace) {
        let bytes = self.held_bytes;
        keyspace.discard_sized(self, bytes);
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Returns an empty log for the ops that follow, which can be rolled back without the ops in
    /// this log.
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
        // A step that is dropped here still counts, since it may not be freed for a while.
        self.held_bytes += nested.held_bytes;
        for step in nested.steps {
            let UndoStep::Key { db, key, .. } = &step else {
                unreachable!("a script writes only keys");
            };
            match self.unless_replaced(*db, Some(key)) {
                Some(log) => log.keep(step),
                None => {
                    if let UndoStep::Key {
                        undo: KeyUndo::Entry(Some(entry)),
                        ..
                    } = step
                    {
                        keyspace.discard(entry);
                    }
                }
            }
        }
    }

    /// Adds a step. `displaced_bytes` is what an in-place edit has removed or overwritten.
    pub(super) fn push(&mut self, step: UndoStep, displaced_bytes: usize) {
        let own_bytes = match &step {
            UndoStep::Key { key, undo, .. } => match undo {
                KeyUndo::Entry(old) => 2 * key.len() + old.as_ref().map_or(0, Entry::memory_bytes),
                _ => key.len() + displaced_bytes,
            },
            UndoStep::Flush { database, .. } => database.memory_bytes(),
            UndoStep::Definition(_, name, _) => name.len() + displaced_bytes,
            UndoStep::Swap(..) | UndoStep::Consumer(..) => 0,
        };
        // The size is doubled to allow for the step's small allocations and the vector's spare
        // capacity.
        self.held_bytes += 2 * size_of::<UndoStep>() + own_bytes;
        self.keep(step);
    }

    fn keep(&mut self, step: UndoStep) {
        match step {
            UndoStep::Key {
                db,
                ref key,
                undo: KeyUndo::Entry(_),
            } => {
                self.replaced_in(db).keys.insert(key.clone());
            }
            UndoStep::Flush { db, .. } => self.replaced_in(db).is_flushed = true,
            UndoStep::Swap(a, b) => self
                .origins
                .extend([(a, self.original_db(b)), (b, self.original_db(a))]),
            UndoStep::Key { .. } | UndoStep::Consumer(..) | UndoStep::Definition(..) => {}
        }
        self.steps.push(step);
    }

    /// Returns the number that the database `db` had before the first op in this log.
    pub fn original_db(&self, db: u8) -> u8 {
        self.origins.get(&db).copied().unwrap_or(db)
    }

    fn replaced_in(&mut self, db: u8) -> &mut Replaced {
        let db = self.original_db(db);
        self.replaced.entry(db).or_default()
    }

    /// Returns this log, or `None` if an earlier step already restores `key` whole. Without a key,
    /// the question is about the whole database.
    pub(super) fn unless_replaced(&mut self, db: u8, key: Option<&[u8]>) -> Option<&mut Self> {
        let Replaced { is_flushed, keys } = self.replaced_in(db);
        let is_replaced = *is_flushed || key.is_some_and(|key| keys.contains(key));
        (!is_replaced).then_some(self)
    }
}

/// Undoes the ops that `log` has recorded, the last one first.
pub fn roll_back(keyspace: &mut Keyspace, log: UndoLog) {
    for step in log.steps.into_iter().rev() {
        match step {
            UndoStep::Flush { db, database } => *keyspace.database_mut(db) = *database,
            UndoStep::Swap(a, b) => keyspace.databases.swap(a.into(), b.into()),
            UndoStep::Consumer(name, Some(old)) => {
                keyspace.consumers.insert(name, old);
            }
            UndoStep::Consumer(name, None) => {
                keyspace.consumers.remove(&name);
            }
            UndoStep::Definition(kind, name, old) => {
                keyspace.definitions.set(kind, &name, old);
            }
            UndoStep::Key { db, key, undo } => {
                keyspace.edit(db, &key, false, |cell| revert(cell, undo))
            }
        }
    }
}

fn revert(cell: &mut Option<Entry>, undo: KeyUndo) {
    fn each<U>(entry: &mut Entry, steps: Vec<U>, revert: fn(&mut Entry, U)) {
        for step in steps.into_iter().rev() {
            revert(entry, step);
        }
    }
    match (undo, cell) {
        (KeyUndo::Entry(old), cell) => *cell = old,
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
        (KeyUndo::Semaphore(steps), Some(entry)) => each(entry, steps, coordination::revert),
    }
}
