//! Taking applied ops back.

use std::collections::{BTreeMap, BTreeSet};

use super::database::Database;
use super::entry::Entry;
use super::keyspace::Keyspace;
use super::{bloom, coordination, hash, json, list, set, stream, string, zset};
use crate::record::ConsumerPosition;

/// What applied ops displaced, so that a transaction that cannot be logged can be taken back.
#[derive(Default)]
pub struct UndoLog {
    steps: Vec<Step>,
    /// For each database that has been swapped, the number that its contents had at first.
    origins: BTreeMap<u8, u8>,
    /// What a step puts back whole, by original database. Later ops on it need no step, so the log
    /// never holds the values that a transaction both makes and replaces.
    replaced: BTreeMap<u8, Replaced>,
    /// An estimate of the memory that the steps hold.
    held_bytes: usize,
}

#[derive(Default)]
struct Replaced {
    is_flushed: bool,
    keys: BTreeSet<Box<[u8]>>,
}

pub(super) enum Step {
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

pub(super) enum KeyUndo {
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
    Semaphore(Vec<coordination::Undo>),
}

impl UndoLog {
    /// Lets the applied ops stand.
    pub fn forget(self, keyspace: &mut Keyspace) {
        let bytes = self.held_bytes;
        keyspace.discard_sized(self, bytes);
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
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
        // A step that is forgotten here still counts, since it may not be freed for a while.
        self.held_bytes += nested.held_bytes;
        for step in nested.steps {
            let Step::Key { db, key, .. } = &step else {
                unreachable!("a script writes only keys");
            };
            match self.unless_replaced(*db, Some(key)) {
                Some(log) => log.keep(step),
                None => {
                    if let Step::Key {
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

    /// `displaced_bytes` is what an edit in place has removed or overwritten.
    pub(super) fn push(&mut self, step: Step, displaced_bytes: usize) {
        let own_bytes = match &step {
            Step::Key { key, undo, .. } => match undo {
                KeyUndo::Entry(old) => 2 * key.len() + old.as_ref().map_or(0, Entry::memory_bytes),
                _ => key.len() + displaced_bytes,
            },
            Step::Flush { database, .. } => database.memory_bytes(),
            Step::Swap(..) | Step::Consumer(..) => 0,
        };
        // The second share stands for the step's small allocations and the spare capacity.
        self.held_bytes += 2 * size_of::<Step>() + own_bytes;
        self.keep(step);
    }

    fn keep(&mut self, step: Step) {
        match step {
            Step::Key {
                db,
                ref key,
                undo: KeyUndo::Entry(_),
            } => _ = self.replaced_in(db).keys.insert(key.clone()),
            Step::Flush { db, .. } => self.replaced_in(db).is_flushed = true,
            Step::Swap(a, b) => self
                .origins
                .extend([(a, self.original_db(b)), (b, self.original_db(a))]),
            Step::Key { .. } | Step::Consumer(..) => {}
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
    pub(super) fn unless_replaced(&mut self, db: u8, key: Option<&[u8]>) -> Option<&mut Self> {
        let Replaced { is_flushed, keys } = self.replaced_in(db);
        let is_replaced = *is_flushed || key.is_some_and(|key| keys.contains(key));
        (!is_replaced).then_some(self)
    }
}

/// Takes back the ops that `log` was passed with, last first.
pub fn roll_back(keyspace: &mut Keyspace, log: UndoLog) {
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
        (KeyUndo::Semaphore(steps), Some(entry)) => each(entry, steps, coordination::revert),
    }
}
