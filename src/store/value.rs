//! A `Value` is what an entry holds, seen without regard to its layout.

use super::bloom::BloomFilter;
use super::coordination::{PackedCoordination, Semaphore};
use super::entry::{Encoding, VERSION_BYTES};
use super::hash::Hash;
use super::json::Document;
use super::large::{Entry, Large};
use super::list::List;
use super::set::Set;
use super::stream::Stream;
use super::zset::Zset;
use crate::record::{
    Cause, Change, CoordinationEdit, CoordinationValue, Expiry, KeyEdit, Op, OpBuffer, StringEdit,
};

/// A value is a read-only view of what a key holds.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    String(&'a [u8]),
    List(List<'a>),
    Hash(Hash<'a>),
    Set(Set<'a>),
    Zset(Zset<'a>),
    Stream(&'a Stream),
    Json(&'a Document),
    Bloom(&'a BloomFilter),
    Coordination(CoordinationValue),
    Semaphore(Semaphore<'a>),
}

impl Value<'_> {
    /// Returns the name that `TYPE` replies with.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::String(_) => "string",
            Self::List(_) => "list",
            Self::Hash(_) => "hash",
            Self::Set(_) => "set",
            Self::Zset(_) => "zset",
            Self::Stream(_) => "stream",
            Self::Json(_) => "json",
            Self::Bloom(_) => "bloomfilter",
            Self::Coordination(CoordinationValue::Lease { .. }) => "lease",
            Self::Coordination(CoordinationValue::Once) => "once",
            Self::Coordination(CoordinationValue::Limiter(_)) => "limit",
            Self::Semaphore(_) => "semaphore",
        }
    }

    /// Emits the changes that rebuild the value in a missing key.
    fn describe(self, mut emit: impl FnMut(Change)) {
        match self {
            Self::String(value) => {
                let expiry = Expiry::Never;
                emit(StringEdit::Set { value, expiry }.into());
            }
            Self::List(list) => list.describe(|edit| emit(edit.into())),
            Self::Hash(hash) => hash.describe(|edit| emit(edit.into())),
            Self::Set(set) => set.describe(|edit| emit(edit.into())),
            Self::Zset(zset) => zset.describe(|edit| emit(edit.into())),
            Self::Stream(stream) => stream.describe(|edit| emit(edit.into())),
            Self::Json(document) => document.describe(|edit| emit(edit.into())),
            Self::Bloom(filter) => filter.describe(|edit| emit(edit.into())),
            Self::Coordination(value) => emit(
                CoordinationEdit::Set {
                    value,
                    deadline: None,
                }
                .into(),
            ),
            Self::Semaphore(semaphore) => semaphore.describe(|edit| emit(edit.into())),
        }
    }

    /// Returns the number of elements, or 1 for a value that is not a collection.
    pub(super) fn len(&self) -> usize {
        match self {
            Self::String(_) | Self::Json(_) | Self::Coordination(_) => 1,
            Self::Semaphore(semaphore) => semaphore.len(),
            Self::Bloom(filter) => filter.layer_count(),
            Self::List(list) => list.len(),
            Self::Hash(hash) => hash.len(),
            Self::Set(set) => set.len(),
            Self::Zset(zset) => zset.len(),
            Self::Stream(stream) => stream.len(),
        }
    }
}

impl Entry {
    /// Returns the value as it is stored, expired fields included.
    #[inline]
    pub fn value(&self) -> Value<'_> {
        match self.encoding() {
            Encoding::String => Value::String(self.payload()),
            Encoding::Versioned => Value::String(&self.payload()[VERSION_BYTES..]),
            Encoding::Coordination => match PackedCoordination::decode(self.payload()) {
                PackedCoordination::Value(value) => Value::Coordination(value),
                PackedCoordination::OnlyHolder(holder) => Value::Semaphore(Semaphore::One(holder)),
            },
            Encoding::List => Value::List(List::packed(self.payload())),
            Encoding::Hash => Value::Hash(Hash::packed(self.payload())),
            Encoding::Set => Value::Set(Set::packed(self.payload())),
            Encoding::Zset => Value::Zset(Zset::packed(self.payload())),
            Encoding::Large => match self
                .large()
                .expect("an entry with this encoding has a large value")
            {
                Large::List(list) => Value::List(List::large(list)),
                Large::Hash(hash) => Value::Hash(Hash::large(hash)),
                Large::Set(table) => Value::Set(Set::large(table)),
                Large::Zset(zset) => Value::Zset(Zset::large(zset)),
                Large::Stream(stream) => Value::Stream(stream),
                Large::Json(document) => Value::Json(document),
                Large::Bloom(filter) => Value::Bloom(filter),
                Large::Semaphore(holders) => Value::Semaphore(Semaphore::Many(holders)),
            },
        }
    }

    /// Returns the version of a string that `SETV` has written.
    #[inline]
    pub fn version(&self) -> Option<u64> {
        let bytes = self
            .payload()
            .first_chunk()
            .filter(|_| self.encoding() == Encoding::Versioned)?;
        Some(u64::from_ne_bytes(*bytes))
    }

    /// Returns whether the value lies in the key's own allocation.
    pub fn is_packed(&self) -> bool {
        self.encoding() != Encoding::Large
    }

    /// Returns the value without the fields that have expired by `now`.
    #[inline]
    pub fn value_at(&self, now: u64) -> Value<'_> {
        match self.value() {
            Value::Hash(hash) => Value::Hash(hash.at(now)),
            value => value,
        }
    }

    /// Emits the changes that rebuild `value` in a missing key, with this entry's deadline.
    pub fn describe(&self, value: Value, mut emit: impl FnMut(Change)) {
        if let (Value::String(value), None) = (value, self.version()) {
            let expiry = self.deadline().map_or(Expiry::Never, Expiry::At);
            return emit(StringEdit::Set { value, expiry }.into());
        }
        self.describe_untimed(value, &mut emit);
        if let Some(deadline) = self.deadline() {
            emit(KeyEdit::SetDeadline(Some(deadline)).into());
        }
    }

    /// Adds the ops that rebuild this entry in database 0.
    pub fn push_ops(&self, cause: Cause, ops: &mut OpBuffer) {
        let db = 0;
        let key = self.key();
        self.describe(self.value(), |change| {
            ops.push(&Op {
                cause,
                db,
                key,
                change,
            })
        });
    }

    /// Emits the changes that rebuild `value` in a missing key, without a deadline.
    pub fn describe_untimed(&self, value: Value, mut emit: impl FnMut(Change)) {
        match (value, self.version()) {
            (Value::String(value), Some(version)) => {
                emit(StringEdit::SetVersioned { value, version }.into())
            }
            _ => value.describe(emit),
        }
    }
}
