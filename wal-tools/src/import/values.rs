//! Redis's replies are parsed into values, and the values turned into the ops that build them.

use redis::Value;
use ruvio::record::{Change, End, Expiry, HashEdit, ListEdit, SetEdit, StringEdit, ZsetEdit};
use ruvio::store::in_batches;

use super::connection::parse;
use super::pairs::{Bytes, Pairs, borrow_pair};
use super::stream::ImportedStream;
use crate::error::Result;

/// `HPEXPIRETIME` returns this for a field that does not exist.
pub const FIELD_MISSING: i64 = -2;

/// A `RedisType` says how to measure, read and parse the keys of one type that can be imported.
pub struct RedisType {
    /// The name that `TYPE` returns.
    pub name: &'static str,
    pub len_command: &'static str,
    /// A key up to this length is read in one batch with other keys.
    pub small_len: u64,
    /// The command that reads the whole value: its words before the key, and its words after the
    /// key.
    pub read: [&'static str; 2],
    pub parse: fn(Value) -> Result<KeyValue>,
}

pub const REDIS_TYPES: &[RedisType] = &[
    RedisType {
        name: "string",
        len_command: "STRLEN",
        small_len: 64 << 10,
        read: ["GET", ""],
        parse: |reply| parse(reply).map(KeyValue::String),
    },
    RedisType {
        name: "list",
        len_command: "LLEN",
        small_len: 128,
        read: ["LRANGE", "0 -1"],
        parse: |reply| parse(reply).map(KeyValue::List),
    },
    RedisType {
        name: "set",
        len_command: "SCARD",
        small_len: 128,
        read: ["SMEMBERS", ""],
        parse: |reply| parse(reply).map(KeyValue::Set),
    },
    RedisType {
        name: "zset",
        len_command: "ZCARD",
        small_len: 128,
        read: ["ZRANGE", "0 -1 WITHSCORES"],
        parse: |reply| parse(reply).map(KeyValue::Zset),
    },
    RedisType {
        name: "hash",
        len_command: "HLEN",
        small_len: 128,
        read: ["HGETALL", ""],
        parse: |reply| Ok(KeyValue::Hash(parse(reply)?, Vec::new())),
    },
    RedisType {
        name: "stream",
        len_command: "XLEN",
        small_len: 128,
        read: ["XINFO STREAM", "FULL COUNT 0"],
        parse: |reply| ImportedStream::parse(reply).map(KeyValue::Stream),
    },
];

/// A key's whole value is held in memory between reading and writing.
pub enum KeyValue {
    String(Bytes),
    List(Vec<Bytes>),
    Set(Vec<Bytes>),
    Zset(Vec<(Bytes, f64)>),
    /// The numbers are the replies of `HPEXPIRETIME` for each field, if the source has that
    /// command.
    Hash(Pairs, Vec<i64>),
    Stream(ImportedStream),
}

impl KeyValue {
    /// Returns the length of the longest string or element.
    pub fn longest(&self) -> usize {
        let of_pairs = |pairs: &Pairs| pairs.iter().map(|(a, b)| a.len().max(b.len())).max();
        let longest = match self {
            Self::String(value) => Some(value.len()),
            Self::List(items) | Self::Set(items) => items.iter().map(Vec::len).max(),
            Self::Zset(members) => members.iter().map(|(member, _)| member.len()).max(),
            Self::Hash(pairs, _) => of_pairs(pairs),
            Self::Stream(stream) => stream
                .entries
                .iter()
                .filter_map(|(_, pairs)| of_pairs(pairs))
                .max(),
        };
        longest.unwrap_or(0)
    }

    /// Emits the changes that build the value. A hash whose fields have all gone since it was read
    /// emits nothing.
    pub fn emit_changes(&self, mut emit: impl FnMut(Change)) {
        let len = |item: &&[u8]| item.len();
        match self {
            Self::String(value) => emit(
                StringEdit::Set {
                    value,
                    expiry: Expiry::Never,
                }
                .into(),
            ),
            Self::List(items) => in_batches(items.iter().map(Vec::as_slice), len, |items| {
                emit(
                    ListEdit::Push {
                        end: End::Tail,
                        items,
                    }
                    .into(),
                );
            }),
            Self::Set(members) => in_batches(members.iter().map(Vec::as_slice), len, |members| {
                emit(SetEdit::Add(members).into());
            }),
            Self::Zset(members) => {
                // Adding zero turns -0 into 0, as `ZADD` does.
                let members = members
                    .iter()
                    .map(|(member, score)| (score + 0.0, &member[..]));
                in_batches(
                    members,
                    |(_, member)| member.len(),
                    |batch| emit(ZsetEdit::Add(batch).into()),
                );
            }
            Self::Hash(pairs, deadlines) => {
                let is_there =
                    |(index, _): &(usize, _)| deadlines.get(*index) != Some(&FIELD_MISSING);
                let there = pairs
                    .iter()
                    .enumerate()
                    .filter(is_there)
                    .map(|(_, pair)| borrow_pair(pair));
                in_batches(
                    there,
                    |(a, b)| a.len() + b.len(),
                    |batch| emit(HashEdit::Set(batch).into()),
                );
                for ((field, _), deadline) in pairs
                    .iter()
                    .zip(deadlines)
                    .filter(|(_, deadline)| **deadline >= 0)
                {
                    let deadline = Some(deadline.cast_unsigned());
                    let fields = vec![&field[..]];
                    emit(HashEdit::SetDeadline { deadline, fields }.into());
                }
            }
            Self::Stream(stream) => stream.emit_changes(|edit| emit(edit.into())),
        }
    }
}
