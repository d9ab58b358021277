//! A stream is parsed from the reply to `XINFO STREAM ... FULL`, with its groups, consumers and
//! pending entries.

use std::collections::HashMap;

use redis::{FromRedisValue, Value};
use ruvio::record::{ConsumerTimes, Delivery, GroupEdit, GroupPosition, StreamEdit, StreamId};
use ruvio::store::in_batches;

use super::connection::parse;
use super::pairs::{Bytes, Pairs, borrow_pair};
use crate::error::{Error, Result};

/// The size that a pending entry counts for when entries are split into ops.
const DELIVERY_BYTES: usize = 16;

/// A stream is held with its entries, its counters and its consumer groups.
pub struct ImportedStream {
    pub entries: Vec<(StreamId, Pairs)>,
    counters: StreamEdit<'static>,
    groups: Vec<(Bytes, GroupPosition, Vec<Consumer>)>,
}

struct Consumer {
    name: Bytes,
    times: ConsumerTimes,
    pending: Vec<Delivery>,
}

/// `Fields` is one of the maps in the reply to `XINFO`.
struct Fields(HashMap<String, Value>);

impl Fields {
    /// Removes and converts a field. A field that Redis 6 lacks must be taken as an `Option`.
    fn take<T: FromRedisValue>(&mut self, name: &str) -> Result<T> {
        parse(self.0.remove(name).unwrap_or(Value::Nil))
    }

    fn take_id(&mut self, name: &str) -> Result<StreamId> {
        let id: Option<String> = self.take(name)?;
        id.map_or(Ok(StreamId::default()), |id| parse_id(&id))
    }

    /// Removes a count. Redis returns -1 or nothing for a count that it does not know.
    fn take_count(&mut self, name: &str) -> Result<Option<u64>> {
        Ok(self
            .take::<Option<i64>>(name)?
            .and_then(|count| count.try_into().ok()))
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

impl ImportedStream {
    pub fn parse(reply: Value) -> Result<Self> {
        let mut info = Fields(parse(reply)?);
        let entries = info.take::<Vec<(String, Pairs)>>("entries")?.into_iter();
        let entries: Vec<_> = entries
            .map(|(id, pairs)| Ok((parse_id(&id)?, pairs)))
            .collect::<Result<_>>()?;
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

    pub fn emit_changes<'a>(&'a self, mut emit: impl FnMut(StreamEdit<'a>)) {
        let entries = self
            .entries
            .iter()
            .map(|(id, pairs)| (*id, Vec::from_iter(pairs.iter().map(borrow_pair))));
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
                in_batches(pending.iter().copied(), |_| DELIVERY_BYTES, serve);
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
