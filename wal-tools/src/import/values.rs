//! From Redis's replies to the ops that build the same values.

use std::collections::HashMap;

use redis::{FromRedisValue, Value};

use super::source::parse;
use crate::{Error, Result};
use ruvio::record::{
    Change, ConsumerTimes, Delivery, End, Expiry, GroupEdit, GroupPosition, HashEdit, ListEdit,
    SetEdit, StreamEdit, StreamId, StringEdit, ZsetEdit,
};
use ruvio::store::in_batches;

/// What `HPEXPIRETIME` says of a field that is not there.
pub const GONE: i64 = -2;

type Bytes = Vec<u8>;
type Pairs = Vec<(Bytes, Bytes)>;

/// One of the types that can be copied.
pub struct Kind {
    /// As `TYPE` has it.
    pub name: &'static str,
    pub measure: &'static str,
    /// Up to this length it is read along with other keys.
    pub small_len: u64,
    /// The words before the key and after it, of the command that reads all of it.
    pub read: [&'static str; 2],
    pub parse: fn(Value) -> Result<Contents>,
}

pub const KINDS: &[Kind] = &[
    Kind {
        name: "string",
        measure: "STRLEN",
        small_len: 64 << 10,
        read: ["GET", ""],
        parse: |it| parse(it).map(Contents::String),
    },
    Kind {
        name: "list",
        measure: "LLEN",
        small_len: 128,
        read: ["LRANGE", "0 -1"],
        parse: |it| parse(it).map(Contents::List),
    },
    Kind {
        name: "set",
        measure: "SCARD",
        small_len: 128,
        read: ["SMEMBERS", ""],
        parse: |it| parse(it).map(Contents::Set),
    },
    Kind {
        name: "zset",
        measure: "ZCARD",
        small_len: 128,
        read: ["ZRANGE", "0 -1 WITHSCORES"],
        parse: |it| parse(it).map(Contents::Zset),
    },
    Kind {
        name: "hash",
        measure: "HLEN",
        small_len: 128,
        read: ["HGETALL", ""],
        parse: |it| Ok(Contents::Hash(parse(it)?, Vec::new())),
    },
    Kind {
        name: "stream",
        measure: "XLEN",
        small_len: 128,
        read: ["XINFO STREAM", "FULL COUNT 0"],
        parse: |it| Stream::parse(it).map(Contents::Stream),
    },
];

pub enum Contents {
    String(Bytes),
    List(Vec<Bytes>),
    Set(Vec<Bytes>),
    Zset(Vec<(Bytes, f64)>),
    /// With what `HPEXPIRETIME` says of each field, if the source has that.
    Hash(Pairs, Vec<i64>),
    Stream(Stream),
}

fn borrow((field, value): &(Bytes, Bytes)) -> (&[u8], &[u8]) {
    (field, value)
}

impl Contents {
    /// That of the longest string or element.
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

    /// Nothing, if all its fields have gone since it was read.
    pub fn describe(&self, mut emit: impl FnMut(Change)) {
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
                    |it| it.1.len(),
                    |it| emit(ZsetEdit::Add(it).into()),
                );
            }
            Self::Hash(pairs, deadlines) => {
                let is_there = |(index, _): &(usize, _)| deadlines.get(*index) != Some(&GONE);
                let there = pairs
                    .iter()
                    .enumerate()
                    .filter(is_there)
                    .map(|(_, pair)| borrow(pair));
                in_batches(
                    there,
                    |(a, b)| a.len() + b.len(),
                    |it| emit(HashEdit::Set(it).into()),
                );
                for ((field, _), deadline) in
                    pairs.iter().zip(deadlines).filter(|(_, it)| **it >= 0)
                {
                    let (deadline, fields) = (Some(deadline.cast_unsigned()), vec![&field[..]]);
                    emit(HashEdit::SetDeadline { deadline, fields }.into());
                }
            }
            Self::Stream(stream) => stream.describe(|edit| emit(edit.into())),
        }
    }
}

pub struct Stream {
    entries: Vec<(StreamId, Pairs)>,
    counters: StreamEdit<'static>,
    groups: Vec<(Bytes, GroupPosition, Vec<Consumer>)>,
}

struct Consumer {
    name: Bytes,
    times: ConsumerTimes,
    pending: Vec<Delivery>,
}

/// A map in the reply to `XINFO`.
struct Fields(HashMap<String, Value>);

impl Fields {
    /// One that Redis 6 lacks must be taken as an `Option`.
    fn take<T: FromRedisValue>(&mut self, name: &str) -> Result<T> {
        parse(self.0.remove(name).unwrap_or(Value::Nil))
    }

    fn take_id(&mut self, name: &str) -> Result<StreamId> {
        let id: Option<String> = self.take(name)?;
        id.map_or(Ok(StreamId::default()), |id| parse_id(&id))
    }

    /// Redis gives -1 or nothing for one that is not known.
    fn take_count(&mut self, name: &str) -> Result<Option<u64>> {
        Ok(self
            .take::<Option<i64>>(name)?
            .and_then(|it| it.try_into().ok()))
    }

    fn take_each<T>(&mut self, name: &str, read: fn(Self) -> Result<T>) -> Result<Vec<T>> {
        (self.take::<Vec<_>>(name)?.into_iter().map(Self).map(read)).collect()
    }
}

fn parse_id(text: &str) -> Result<StreamId> {
    let parts = text.split_once('-');
    let id = parts.and_then(|(ms, seq)| {
        Some(StreamId {
            ms: ms.parse().ok()?,
            seq: seq.parse().ok()?,
        })
    });
    id.ok_or_else(|| Error::Refused(format!("the source has sent {text:.64?} for a stream id")))
}

impl Stream {
    fn parse(reply: Value) -> Result<Self> {
        let mut info = Fields(parse(reply)?);
        let entries = info.take::<Vec<(String, Pairs)>>("entries")?.into_iter();
        let entries: Vec<_> =
            (entries.map(|(id, pairs)| Ok((parse_id(&id)?, pairs)))).collect::<Result<_>>()?;
        let group = |mut group: Fields| {
            let position = GroupPosition {
                last_id: group.take_id("last-delivered-id")?,
                entries_read: group.take_count("entries-read")?,
            };
            let mut consumers = group.take_each("consumers", Consumer::parse)?;
            consumers.extend(Consumer::of_unowned(&mut group)?);
            Ok((group.take("name")?, position, consumers))
        };
        Ok(Self {
            counters: StreamEdit::SetCounters {
                last_id: info.take_id("last-generated-id")?,
                entries_added: info
                    .take_count("entries-added")?
                    .unwrap_or(entries.len() as u64),
                max_deleted_id: info.take_id("max-deleted-entry-id")?,
            },
            groups: info.take_each("groups", group)?,
            entries,
        })
    }

    fn describe<'a>(&'a self, mut emit: impl FnMut(StreamEdit<'a>)) {
        let entries = (self.entries.iter())
            .map(|(id, pairs)| (*id, Vec::from_iter(pairs.iter().map(borrow))));
        let size = |(_, pairs): &(_, Vec<(&[u8], &[u8])>)| {
            pairs.iter().map(|(a, b)| a.len() + b.len()).sum()
        };
        in_batches(entries, size, |entries| emit(StreamEdit::Add(entries)));
        emit(self.counters.clone());
        for (name, position, consumers) in &self.groups {
            let mut emit = |edit| emit(StreamEdit::Group { name, edit });
            emit(GroupEdit::Create(*position));
            for Consumer {
                name,
                times,
                pending,
            } in consumers
            {
                let mut serve = |deliveries| {
                    emit(GroupEdit::Serve {
                        consumer: name,
                        times: *times,
                        position: None,
                        deliveries,
                    })
                };
                serve(Vec::new());
                in_batches(pending.iter().copied(), |_| 16, serve);
            }
        }
    }
}

impl Consumer {
    /// `XNACK` leaves entries pending with no consumer. Redis lists them under an empty name.
    fn of_unowned(group: &mut Fields) -> Result<Option<Self>> {
        let mut pending = Vec::new();
        for (id, name, time, count) in
            group.take::<Vec<(String, Option<Bytes>, _, _)>>("pending")?
        {
            if name.is_none_or(|name| name.is_empty()) {
                let id = parse_id(&id)?;
                pending.push(Delivery { id, time, count });
            }
        }
        Ok((!pending.is_empty()).then(|| Self {
            name: Bytes::new(),
            times: ConsumerTimes {
                seen: 0,
                active: None,
            },
            pending,
        }))
    }

    fn parse(mut info: Fields) -> Result<Self> {
        let pending = info.take::<Vec<(String, u64, u64)>>("pending")?.into_iter();
        let delivery = |(id, time, count): (String, _, _)| {
            Ok(Delivery {
                id: parse_id(&id)?,
                time,
                count,
            })
        };
        Ok(Self {
            name: info.take("name")?,
            times: ConsumerTimes {
                seen: info.take("seen-time")?,
                active: info.take_count("active-time")?,
            },
            pending: pending.map(delivery).collect::<Result<_>>()?,
        })
    }
}
