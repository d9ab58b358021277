//! What an entry holds, whichever way it is laid out.

use super::bloom::BloomFilter;
use super::coordination::{self, Holders, Semaphore};
use super::entry::{Entry, Form};
use super::hash::{Hash, LargeHash};
use super::json::Document;
use super::list::{LargeList, List};
use super::memory::allocation;
use super::set::Set;
use super::stream::Stream;
use super::table::Table;
use super::zset::{LargeZset, Zset};
use crate::record::{
    Cause, Change, CoordinationEdit, CoordinationValue, Expiry, KeyEdit, Op, OpBuffer, StringEdit,
};

/// A collection that has outgrown its packed form, or a value of a type that has none.
pub(super) enum Large {
    List(LargeList),
    Hash(LargeHash),
    Set(Table),
    Zset(LargeZset),
    Stream(Stream),
    Json(Document),
    Bloom(BloomFilter),
    Semaphore(Holders),
}

impl Large {
    /// The one that finds its elements by name.
    #[inline]
    pub(super) fn table(&self) -> Option<&Table> {
        match self {
            Self::Hash(hash) => Some(hash.table()),
            Self::Set(table) => Some(table),
            Self::Zset(zset) => Some(zset.table()),
            _ => None,
        }
    }

    /// With its own box, and in constant time.
    pub(super) fn memory_bytes(&self) -> usize {
        let contents = match self {
            Self::List(list) => list.memory_bytes(),
            Self::Hash(hash) => hash.memory_bytes(),
            Self::Set(table) => table.memory_bytes(),
            Self::Zset(zset) => zset.memory_bytes(),
            Self::Stream(stream) => stream.memory_bytes(),
            Self::Json(document) => document.memory_bytes(),
            Self::Bloom(filter) => filter.memory_bytes(),
            Self::Semaphore(holders) => holders.memory_bytes(),
        };
        allocation(size_of::<Self>()) + contents
    }
}

/// A read-only view of a value.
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
    Guard(CoordinationValue),
    Semaphore(Semaphore<'a>),
}

impl Value<'_> {
    /// The name that `TYPE` gives.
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
            Self::Guard(CoordinationValue::Lease { .. }) => "lease",
            Self::Guard(CoordinationValue::Once) => "once",
            Self::Guard(CoordinationValue::Limiter(_)) => "limit",
            Self::Semaphore(_) => "semaphore",
        }
    }

    /// Gives the changes that rebuild it in a missing key.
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
            Self::Guard(guard) => emit(
                CoordinationEdit::Set {
                    value: guard,
                    deadline: None,
                }
                .into(),
            ),
            Self::Semaphore(semaphore) => semaphore.describe(|edit| emit(edit.into())),
        }
    }

    /// The number of elements; what is no collection is one.
    pub(super) fn len(&self) -> usize {
        match self {
            Self::String(_) | Self::Json(_) | Self::Guard(_) => 1,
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
    /// The value as it is stored, expired fields included.
    #[inline]
    pub fn value(&self) -> Value<'_> {
        match self.form() {
            Form::String => Value::String(self.payload()),
            Form::Versioned => Value::String(&self.payload()[8..]),
            Form::Guard => coordination::view(self.payload()),
            Form::List => Value::List(List::packed(self.payload())),
            Form::Hash => Value::Hash(Hash::packed(self.payload())),
            Form::Set => Value::Set(Set::packed(self.payload())),
            Form::Zset => Value::Zset(Zset::packed(self.payload())),
            Form::Large => match self.large().expect("the form says so") {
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

    /// That of a string which `SETV` has written.
    #[inline]
    pub fn version(&self) -> Option<u64> {
        let bytes = self
            .payload()
            .first_chunk()
            .filter(|_| self.form() == Form::Versioned)?;
        Some(u64::from_ne_bytes(*bytes))
    }

    /// Whether the value lies in the key's own allocation.
    pub fn is_packed(&self) -> bool {
        self.form() != Form::Large
    }

    /// The value without the fields that have expired by `now`.
    #[inline]
    pub fn value_at(&self, now: u64) -> Value<'_> {
        match self.value() {
            Value::Hash(hash) => Value::Hash(hash.at(now)),
            value => value,
        }
    }

    /// Gives the changes that rebuild a missing key into `value` with this entry's deadline.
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
        let (db, key) = (0, self.key());
        self.describe(self.value(), |change| {
            ops.push(&Op {
                cause,
                db,
                key,
                change,
            })
        });
    }

    /// As [`Self::describe`], without the key's deadline.
    pub fn describe_untimed(&self, value: Value, mut emit: impl FnMut(Change)) {
        match (value, self.version()) {
            (Value::String(value), Some(version)) => {
                emit(StringEdit::SetVersioned { value, version }.into())
            }
            _ => value.describe(emit),
        }
    }
}

/// Groups a collection's elements into ops of moderate size, so that no reader of a huge value has
/// to hold it in one piece.
pub fn in_batches<T>(
    elements: impl Iterator<Item = T>,
    size_of: impl Fn(&T) -> usize,
    mut emit: impl FnMut(Vec<T>),
) {
    const BATCH_BYTES: usize = 64 << 10;
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for element in elements {
        bytes += size_of(&element) + 16;
        batch.push(element);
        if bytes >= BATCH_BYTES {
            emit(std::mem::take(&mut batch));
            bytes = 0;
        }
    }
    if !batch.is_empty() {
        emit(batch);
    }
}
