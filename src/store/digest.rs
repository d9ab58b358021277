//! A digest is a fingerprint of keys, values and deadlines. It depends neither on their order nor
//! on their layout in memory.

use std::fmt;

use xxhash_rust::xxh3::xxh3_128;

use super::keyspace::Keyspace;
use super::large::Entry;
use super::value::Value;
use crate::record::{
    Change, CoordinationEdit, Expiry, HashEdit, KeyEdit, ListEdit, SemaphoreEdit, SemaphoreHolder,
    SetEdit, StringEdit, ZsetEdit, codec,
};

/// A digest is the sum of the hashes of all facts, such as "this set has that member".
///
/// `docs/FORMAT.md` lists the facts. They must not change, since users compare digests across
/// versions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest(u128);

/// The sum is the digest of several keyspaces together, provided that they have no key in common.
impl std::iter::Sum for Digest {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        Self(parts.fold(0, |sum, part| sum.wrapping_add(part.0)))
    }
}

impl std::str::FromStr for Digest {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// The running sum of the facts that have been seen so far.
#[derive(Default)]
struct Facts {
    sum: u128,
    /// The hash of the current database and key.
    subject: u128,
    list_index: u64,
    scratch: Vec<u8>,
}

impl Facts {
    fn hash(&mut self, kind: u8, first: &[u8], second: &[u8]) -> u128 {
        let len = (first.len() as u64).to_le_bytes();
        self.scratch.clear();
        for part in [
            &self.subject.to_le_bytes()[..],
            &[kind],
            &len,
            first,
            second,
        ] {
            self.scratch.extend_from_slice(part);
        }
        xxh3_128(&self.scratch)
    }

    fn add(&mut self, kind: u8, first: &[u8], second: &[u8]) {
        self.sum = self.sum.wrapping_add(self.hash(kind, first, second));
    }

    fn add_entry(&mut self, entry: &Entry) {
        let add = |kind, first: &[u8], second: &[u8]| self.add(kind, first, second);
        match entry.value() {
            Value::Stream(stream) => stream.facts(add),
            Value::Json(document) => document.facts(add),
            Value::Bloom(filter) => filter.facts(add),
            value => return entry.describe(value, |change| self.add_all(change)),
        }
        if let Some(deadline) = entry.deadline() {
            self.add_all(KeyEdit::SetDeadline(Some(deadline)).into());
        }
    }

    /// Adds the facts that one change of a value's description states.
    fn add_all(&mut self, change: Change) {
        match change {
            Change::Key(KeyEdit::SetDeadline(Some(at))) => self.add(b'd', &at.to_le_bytes(), b""),
            Change::String(StringEdit::Set { value, expiry }) => {
                self.add(b's', value, b"");
                if let Expiry::At(at) = expiry {
                    self.add_all(KeyEdit::SetDeadline(Some(at)).into());
                }
            }
            Change::String(StringEdit::SetVersioned { value, version }) => {
                self.add(b'v', &version.to_le_bytes(), value);
            }
            Change::Coordination(CoordinationEdit::Set { value, .. }) => {
                let mut encoded = Vec::new();
                codec::encode(&value, &mut encoded);
                self.add(b'G', &encoded, b"");
            }
            Change::Semaphore(SemaphoreEdit::Hold(holders)) => {
                for SemaphoreHolder { token, deadline } in holders {
                    self.add(b'H', &token.to_le_bytes(), &deadline.to_le_bytes());
                }
            }
            Change::List(ListEdit::Push { items, .. }) => {
                for item in items {
                    self.add(b'l', &self.list_index.to_le_bytes(), item);
                    self.list_index += 1;
                }
            }
            Change::Hash(HashEdit::Set(fields)) => {
                for (field, value) in fields {
                    self.add(b'h', field, value);
                }
            }
            Change::Hash(HashEdit::SetDeadline {
                deadline: Some(at),
                fields,
            }) => {
                for field in fields {
                    self.add(b'f', &at.to_le_bytes(), field);
                }
            }
            Change::Set(SetEdit::Add(members)) => {
                for member in members {
                    self.add(b'm', member, b"");
                }
            }
            Change::Zset(ZsetEdit::Add(members)) => {
                for (score, member) in members {
                    self.add(b'z', &score.to_le_bytes(), member);
                }
            }
            other => unreachable!("{other:?} is not part of a description"),
        }
    }
}

impl Keyspace {
    /// Returns the digest of what is stored. An expired key counts until its expiry is logged.
    pub fn digest(&self) -> Digest {
        self.digest_of(|_| true)
    }

    /// Returns the digest of the keys for which `is_covered` holds.
    pub fn digest_of(&self, is_covered: impl Fn(&[u8]) -> bool) -> Digest {
        let mut facts = Facts::default();
        for (db, database) in self.databases() {
            let shown = database.iter().filter(|entry| !self.hides(entry));
            for entry in shown.filter(|entry| is_covered(entry.key())) {
                facts.subject = 0;
                facts.list_index = 0;
                facts.subject = facts.hash(b'k', &[db], entry.key());
                facts.add_entry(entry);
            }
        }
        Digest(facts.sum)
    }
}
