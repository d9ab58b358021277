//! A data command's handler gets a `Txn`: a read-only view of the keyspace, and a record to emit
//! ops into.

use super::{BlockedOn, CommandError, FencingTokens, FillClaims, OpAllowance, Result};
use crate::config::Config;
use crate::pubsub::Message;
use crate::record::{Cause, Change, KeyEdit, Op, OpBuffer, RECORD_BYTES_MAX, StringEdit};
use crate::resp::{Reply, parse_i64};
use crate::routing::{hash_slot, hash_tag};
use crate::store::bloom::BloomFilter;
use crate::store::hash::Hash;
use crate::store::json::Document;
use crate::store::list::List;
use crate::store::set::Set;
use crate::store::stream::Stream;
use crate::store::zset::Zset;
use crate::store::{Database, DueKey, Entry, Keyspace, Value};

/// The ops and other effects that handlers leave for the shard to commit.
#[derive(Default)]
pub struct PendingRecord {
    pub ops: OpBuffer,
    /// The limit on the ops, while a command runs that can add data under a memory budget.
    pub allowance: Option<OpAllowance>,
    /// The keys that a lookup found expired, or with expired fields.
    pub due: Vec<DueKey>,
    /// What the command waits for, if it blocks.
    pub block: Option<Box<BlockedOn>>,
    /// These pub/sub messages are sent only if the command or transaction succeeds.
    pub messages: Vec<Message>,
    /// Whether a handler has read keys that its request does not name.
    pub has_unnamed_keys: bool,
    /// Whether a script is running that may touch only the keys that it has declared.
    pub forbids_unnamed_keys: bool,
    pub restored: Vec<RestoredUsage>,
    /// The number of lookups that found their key.
    pub hits: u64,
    /// The number of lookups that did not find their key.
    pub misses: u64,
}

impl PendingRecord {
    /// Frees the spare capacity of the record's buffers.
    pub fn shrink(&mut self) {
        self.ops.shrink_to_fit();
        self.due.shrink_to_fit();
        self.messages.shrink_to_fit();
        self.restored.shrink_to_fit();
    }
}

/// The idle time or access frequency that `RESTORE` gives a key, once its ops have been applied.
pub struct RestoredUsage {
    pub db: u8,
    pub key: Box<[u8]>,
    pub idle_seconds: Option<u64>,
    pub frequency: Option<u8>,
}

/// The context in which a data command's handler reads the keyspace, replies and emits ops.
///
/// Ops take effect after the handler has returned, so a handler never sees its own ops. If it
/// returns an error, its ops and whatever it has replied are dropped.
///
/// Expired keys and fields are invisible here, and their expiry is logged ahead of any op on them.
pub struct Txn<'k> {
    pub keyspace: &'k Keyspace,
    pub config: &'k Config,
    /// The time in Unix milliseconds, which stands still during a command or transaction.
    pub now: u64,
    pub shard: usize,
    pub db: u8,
    pub reply: &'k mut Reply,
    pub rng: &'k mut fastrand::Rng,
    pub pending: &'k mut PendingRecord,
    pub tokens: &'k mut FencingTokens,
    pub fills: &'k mut FillClaims,
    /// Whether the command may block. This is false inside a transaction or a script.
    pub may_wait: bool,
}

/// Defines a lookup for each type, which fails with `WRONGTYPE` if the key holds another type.
macro_rules! typed_lookups {
    ($($name:ident: $variant:ident => $view:ty,)*) => {$(
        #[inline]
        pub fn $name(&mut self, key: &[u8]) -> Result<Option<$view>> {
            match self.value(key) {
                None => Ok(None),
                Some(Value::$variant(view)) => Ok(Some(view)),
                Some(_) => Err(CommandError::WRONG_TYPE),
            }
        }
    )*};
}

impl<'k> Txn<'k> {
    /// Returns the selected database. Unlike the lookups of a `Txn`, it shows expired and hidden
    /// keys.
    pub fn database(&self) -> &'k Database {
        self.keyspace.database(self.db)
    }

    #[inline]
    pub fn entry_in(&mut self, db: u8, key: &[u8]) -> Option<&'k Entry> {
        let usage = &self.keyspace.usage;
        self.peek_in(db, key).inspect(|entry| usage.note_use(entry))
    }

    /// Looks up a key, without eviction counting that as a use of the key.
    pub fn peek(&mut self, key: &[u8]) -> Option<&'k Entry> {
        self.peek_in(self.db, key)
    }

    #[inline]
    fn peek_in(&mut self, db: u8, key: &[u8]) -> Option<&'k Entry> {
        let mut found = self.keyspace.database(db).get(key);
        if let Some(entry) = found
            && entry.next_deadline() <= self.now
        {
            self.pending.due.push(DueKey {
                db,
                key: key.into(),
            });
            found.take_if(|entry| entry.is_expired(self.now));
        }
        self.pending.hits += u64::from(found.is_some());
        self.pending.misses += u64::from(found.is_none());
        found
    }

    #[inline]
    pub fn entry(&mut self, key: &[u8]) -> Option<&'k Entry> {
        self.entry_in(self.db, key)
    }

    #[inline]
    pub fn value(&mut self, key: &[u8]) -> Option<Value<'k>> {
        self.entry(key).map(|entry| entry.value_at(self.now))
    }

    /// Checks that the command may read keys that its request does not name, such as the keys that
    /// `SORT` builds from `pattern`. A handler must call this before it looks up such a key.
    pub fn allow_unnamed_keys(&mut self, named_key: &[u8], pattern: &[u8]) -> Result {
        if self.pending.forbids_unnamed_keys {
            return Err(CommandError::undeclared_key(pattern));
        }
        let fixed_part = pattern
            .split(|byte| *byte == b'*')
            .next()
            .unwrap_or_default();
        if self.config.has_one_slot_rule()
            && hash_tag(fixed_part).map(hash_slot) != Some(hash_slot(named_key))
        {
            return Err(CommandError::CROSS_SLOT);
        }
        self.pending.has_unnamed_keys = true;
        Ok(())
    }

    /// Looks up a string for an edit in place. A versioned string allows no such edit, and fails
    /// with `WRONGTYPE`.
    #[inline]
    pub fn editable_string(&mut self, key: &[u8]) -> Result<Option<&'k [u8]>> {
        match self
            .entry(key)
            .map(|entry| (entry.value(), entry.version()))
        {
            None => Ok(None),
            Some((Value::String(value), None)) => Ok(Some(value)),
            Some(_) => Err(CommandError::WRONG_TYPE),
        }
    }

    typed_lookups! {
        string: String => &'k [u8],
        list: List => List<'k>,
        hash: Hash => Hash<'k>,
        set: Set => Set<'k>,
        zset: Zset => Zset<'k>,
        stream: Stream => &'k Stream,
        json: Json => &'k Document,
        bloom: Bloom => &'k BloomFilter,
    }

    #[inline]
    pub fn emit_in<'e>(&mut self, db: u8, key: &'e [u8], change: impl Into<Change<'e>>) {
        self.emit_op(&Op {
            cause: Cause::Command,
            db,
            key,
            change: change.into(),
        });
    }

    #[inline]
    pub fn emit_op(&mut self, op: &Op) {
        // The shard refuses a record that has passed either limit, so it need not grow any further.
        let is_allowed = self
            .pending
            .allowance
            .as_mut()
            .is_none_or(|allowance| allowance.admit(op));
        if is_allowed && self.pending.ops.len() <= RECORD_BYTES_MAX {
            self.pending.ops.push(op);
        }
    }

    #[inline]
    pub fn emit<'e>(&mut self, key: &'e [u8], change: impl Into<Change<'e>>) {
        self.emit_in(self.db, key, change);
    }

    /// Emits the key's deletion if it exists, and returns whether it exists.
    pub fn delete(&mut self, key: &[u8]) -> bool {
        // A deletion cancels a cache fill even if the key is missing, because a client may still be
        // computing the value.
        if !self.fills.is_empty() {
            self.fills.cancel(self.db, key);
        }
        let exists = self.entry(key).is_some();
        if exists {
            self.emit(key, KeyEdit::Delete);
        }
        exists
    }

    /// Emits the removal of `count` of a collection's `len` elements. Removing none emits nothing.
    /// Removing all emits the key's deletion, since only a stream may be left empty.
    #[inline]
    pub fn emit_removal<'e>(
        &mut self,
        key: &'e [u8],
        count: usize,
        len: usize,
        edit: impl Into<Change<'e>>,
    ) {
        match count {
            0 => {}
            _ if count >= len => self.emit(key, KeyEdit::Delete),
            _ => self.emit(key, edit),
        }
    }

    /// Emits a write into a string, unless that would grow it past the limit.
    pub fn write_string(&mut self, key: &[u8], offset: usize, bytes: &[u8]) -> Result {
        let offset = offset as u64;
        if self
            .peek(key)
            .is_some_and(|entry| entry.version().is_some())
        {
            return Err(CommandError::WRONG_TYPE);
        }
        self.check_value_len(offset + bytes.len() as u64)?;
        self.emit(key, StringEdit::Write { offset, bytes });
        Ok(())
    }

    /// Refuses to grow a string to `len` bytes if that is past the limit.
    pub fn check_value_len(&self, len: u64) -> Result {
        let limit = self.config.max_value_bytes;
        if len > limit as u64 {
            Err(CommandError::value_too_large(limit))
        } else {
            Ok(())
        }
    }
}

/// Reads the number of one of the configured databases. In cluster mode there is only database 0,
/// and the error for any other names `action`.
pub fn parse_db(word: &[u8], config: &Config, action: &str) -> Result<u8> {
    let number = parse_i64(word).ok_or(CommandError::NOT_AN_INTEGER)?;
    if i32::try_from(number).is_err() {
        return Err(CommandError::not_between(i32::MIN.into(), i32::MAX.into()));
    }
    if number != 0 && config.is_cluster() {
        let text = format!("ERR {action} is not allowed in cluster mode");
        return Err(CommandError::new(text));
    }
    let db = u8::try_from(number)
        .ok()
        .filter(|db| usize::from(*db) < config.databases);
    db.ok_or(CommandError::fixed("ERR DB index is out of range"))
}
