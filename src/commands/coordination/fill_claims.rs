//! Who is filling which key, and which values are stale. None of this is stored, but it changes
//! with the open record, and is taken back with it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_128;

use crate::commands::Command;
use crate::record::RawOp;
use crate::resp::Request;
use crate::routing::{SlotRange, hash_slot};

/// For the claims, and again for the marks, so that many stale values cannot stop all filling.
const NOTES_MAX: usize = 1 << 16;

/// A database, and the slot and hash of a key, so that long keys take no more room.
type Name = (u8, u16, u128);

#[derive(Clone, Copy)]
enum Kind {
    Claim,
    StaleMark,
}

#[derive(Clone, Copy)]
pub struct Note {
    /// A claim's token, or when a value turns stale.
    pub number: u64,
    pub until: u64,
}

#[derive(Default)]
struct Notes {
    by_name: BTreeMap<Name, Note>,
    by_end: BTreeSet<(u64, Name)>,
}

#[derive(Default)]
pub struct FillClaims {
    /// By `Kind`.
    notes: [Notes; 2],
    last_token: u64,
    /// What the open record has displaced.
    undo: Vec<(Kind, Name, Option<Note>)>,
    /// Where claims have ended since the last `commit`: at a key, or in a whole database.
    ended: Vec<(u8, Option<Box<[u8]>>)>,
}

/// The claims and marks that go with their slots to another shard.
pub struct MigratedFillClaims(Vec<(Kind, Name, Note)>, u64);

fn name(db: u8, key: &[u8]) -> Name {
    (db, hash_slot(key), xxh3_128(key))
}

impl Notes {
    fn replace(&mut self, name: Name, new: Option<Note>) -> Option<Note> {
        let old = match new {
            Some(note) => self.by_name.insert(name, note),
            None => self.by_name.remove(&name),
        };
        if let Some(old) = old {
            self.by_end.remove(&(old.until, name));
        }
        self.by_end.extend(new.map(|note| (note.until, name)));
        old
    }
}

impl FillClaims {
    /// Gives back the capacity that a large transaction has left.
    pub fn shrink(&mut self) {
        self.undo.shrink_to_fit();
        self.ended.shrink_to_fit();
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.notes.iter().all(|notes| notes.by_name.is_empty())
    }

    fn live(&self, kind: Kind, db: u8, key: &[u8], now: u64) -> Option<Note> {
        let note = self.notes[kind as usize].by_name.get(&name(db, key));
        note.copied().filter(|note| note.until > now)
    }

    pub fn live_claim(&self, db: u8, key: &[u8], now: u64) -> Option<Note> {
        self.live(Kind::Claim, db, key, now)
    }

    pub(super) fn is_stale(&self, db: u8, key: &[u8], now: u64) -> bool {
        self.live(Kind::StaleMark, db, key, now)
            .is_some_and(|mark| mark.number <= now)
    }

    /// Gives a token, unless there is a live claim. If there is no room, it is one that holds nothing.
    pub(super) fn claim(&mut self, db: u8, key: &[u8], until: u64, now: u64) -> Option<u64> {
        if self.live_claim(db, key, now).is_some() {
            return None;
        }
        // Following the clock keeps a token from before a restart from fitting a new claim.
        self.last_token = (self.last_token + 1).max(now * 1000);
        let number = self.last_token;
        self.add(Kind::Claim, name(db, key), Note { number, until }, now);
        Some(number)
    }

    /// Whether `fill` could note when the key's value turns stale.
    pub(super) fn has_room_for_mark(&self, db: u8, key: &[u8], now: u64) -> bool {
        let marks = &self.notes[Kind::StaleMark as usize];
        marks.by_name.len() < NOTES_MAX
            || marks.by_name.contains_key(&name(db, key))
            || marks.by_end.first().is_some_and(|(until, _)| *until <= now)
    }

    /// Ends the claim with a value that is stale during `stale`.
    pub(super) fn fill(&mut self, db: u8, key: &[u8], stale: Range<u64>, now: u64) {
        self.cancel(db, key);
        if !stale.is_empty() {
            let mark = Note {
                number: stale.start,
                until: stale.end,
            };
            self.add(Kind::StaleMark, name(db, key), mark, now);
        }
    }

    fn add(&mut self, kind: Kind, name: Name, note: Note, now: u64) {
        if let Some(&(until, lapsed)) = self.notes[kind as usize].by_end.first()
            && until <= now
        {
            self.set(kind, lapsed, None);
        }
        if self.notes[kind as usize].by_name.len() < NOTES_MAX {
            self.set(kind, name, Some(note));
        }
    }

    /// Says whether there was a note.
    fn set(&mut self, kind: Kind, name: Name, new: Option<Note>) -> bool {
        let old = self.notes[kind as usize].replace(name, new);
        if old.is_some() || new.is_some() {
            self.undo.push((kind, name, old));
        }
        old.is_some()
    }

    pub fn cancel(&mut self, db: u8, key: &[u8]) {
        let name = name(db, key);
        self.set(Kind::StaleMark, name, None);
        if self.set(Kind::Claim, name, None) {
            self.ended.push((db, Some(key.into())));
        }
    }

    fn cancel_database(&mut self, db: u8) {
        for kind in [Kind::Claim, Kind::StaleMark] {
            let names = self.notes[kind as usize]
                .by_name
                .range((db, 0, 0)..=(db, u16::MAX, u128::MAX));
            for name in Vec::from_iter(names.map(|(name, _)| *name)) {
                self.set(kind, name, None);
            }
        }
        self.ended.push((db, None));
    }

    /// Cancels what a command's writes have outdated. An invalidation counts even if it finds
    /// nothing to remove, and so logs nothing: the value may be on its way.
    pub fn cancel_outdated<'a>(
        &mut self,
        db: u8,
        command: &Command,
        request: Request,
        ops: impl Iterator<Item = RawOp<'a>>,
    ) {
        match command.name {
            "fillset" => {}
            "flushdb" => self.cancel_database(db),
            "flushall" => (0..=u8::MAX).for_each(|db| self.cancel_database(db)),
            "swapdb" => {
                let numbers = request
                    .words()
                    .filter_map(|word| str::from_utf8(word).ok()?.parse().ok());
                numbers.for_each(|db| self.cancel_database(db));
            }
            "getdel" => command
                .keys
                .of(request)
                .for_each(|key| self.cancel(db, key)),
            _ => {
                let envelopes = ops.map(|op| op.envelope().expect("it was just encoded"));
                (envelopes.filter(|envelope| !envelope.is_bookkeeping()))
                    .for_each(|envelope| self.cancel(envelope.db, envelope.key));
            }
        }
    }

    /// Only between two records.
    pub fn take_slots(&mut self, slots: SlotRange) -> MigratedFillClaims {
        let mut taken = Vec::new();
        for kind in [Kind::Claim, Kind::StaleMark] {
            let names = (0, slots.first, 0)..=(0, slots.last, u128::MAX);
            let notes = self.notes[kind as usize].by_name.range(names);
            taken.extend(notes.map(|(name, note)| (kind, *name, *note)));
        }
        for (kind, name, _) in &taken {
            self.notes[*kind as usize].replace(*name, None);
        }
        MigratedFillClaims(taken, self.last_token)
    }

    /// Only between two records.
    pub fn adopt(&mut self, MigratedFillClaims(notes, last_token): MigratedFillClaims, now: u64) {
        self.last_token = self.last_token.max(last_token);
        for (kind, name, note) in notes {
            self.add(kind, name, note, now);
        }
        self.undo.clear();
    }

    /// How many changes can be taken back.
    #[inline]
    pub fn savepoint(&self) -> usize {
        self.undo.len()
    }

    pub fn roll_back(&mut self, savepoint: usize) {
        for (kind, name, old) in self.undo.drain(savepoint..).rev() {
            self.notes[kind as usize].replace(name, old);
        }
    }

    /// Lets the changes stand, and says where claims may have ended.
    pub fn commit(&mut self) -> Vec<(u8, Option<Box<[u8]>>)> {
        self.undo = Vec::new();
        std::mem::take(&mut self.ended)
    }

    #[inline]
    pub fn is_committed(&self) -> bool {
        self.undo.is_empty() && self.ended.is_empty()
    }
}
