//! These commands manage named consumers. A consumer's position is stored in the log itself, and the
//! log after that position is retained.

use super::cursors::{history, locate, parse_cursor};
use crate::commands::{Args, CommandError, Result};
use crate::config::Config;
use crate::record::{ConsumerEdit, ConsumerPosition, Cursor, Op};
use crate::resp::{Reply, ReplyReader, excerpt};
use crate::shard::{ConsumerLag, Control, History, Shard};

const CONSUMERS_MAX: usize = 1024;
const NAME_BYTES_MAX: usize = 128;

/// The position and lag of a named consumer, as commands and metrics report them.
pub struct ConsumerState {
    pub cursor: Cursor,
    pub lag: ConsumerLag,
    /// Whether the log that the consumer needs has been dropped, or may be dropped at any time.
    pub is_lost: bool,
}

impl ConsumerState {
    /// A consumer counts as lost as soon as it is too far behind, even if no checkpoint has dropped
    /// its log yet.
    pub(super) fn of(config: &Config, log: History, position: ConsumerPosition) -> Self {
        let lag = log.lag(position.sequence);
        let retained_bytes_max = config.cdc_max_pinned_bytes.max(config.cdc_retain_bytes);
        Self {
            cursor: log.cursor(position.sequence),
            lag,
            is_lost: lag.is_dropped || (lag.records > 0 && lag.bytes_min > retained_bytes_max),
        }
    }

    /// Returns the name and state of each consumer of the shard, ordered by name.
    pub fn all(shard: &Shard) -> Vec<(String, Self)> {
        let consumers = shard.keyspace().consumers().iter();
        let states = consumers.filter_map(|(name, position)| {
            let state = Self::of(shard.config(), shard.log().history()?, *position);
            Some((String::from_utf8_lossy(name).into(), state))
        });
        states.collect()
    }

    /// Returns the state as replies and `INFO` spell it.
    pub fn label(&self) -> &'static str {
        state_label(self.is_lost)
    }
}

/// Returns the stored position of the consumer called `name`.
pub fn position(cx: &Control, name: &[u8]) -> Result<ConsumerPosition> {
    let position = cx.shard.keyspace().consumers().get(name).copied();
    position.ok_or_else(|| {
        let advice = if cx.client.is_on_server_port {
            ". If only some shards have it, delete it and create it again"
        } else {
            ""
        };
        CommandError::new(format!(
            "ERR no such change consumer '{}'{advice}",
            excerpt(name)
        ))
    })
}

fn position_at(log: History, sequence: u64) -> ConsumerPosition {
    let generation = log.cursor(sequence).generation.unwrap_or_default();
    ConsumerPosition {
        generation,
        sequence,
    }
}

fn sequence_of(log: History, cursor: Cursor) -> Result<u64> {
    let located = locate(log, cursor)?;
    if located.is_rewound {
        let text = "ERR change cursor is in a history that was abandoned";
        return Err(CommandError::fixed(text));
    }
    Ok(located.sequence)
}

/// Returns whether a consumer may have this name, which appears in `INFO` without quoting.
pub fn is_consumer_name(name: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b",=".contains(byte);
    (1..=NAME_BYTES_MAX).contains(&name.len()) && name.iter().all(is_plain)
}

pub fn create(cx: &mut Control, mut args: Args) -> Result {
    let name = args.bytes()?;
    let from = args.keyword("FROM").then(|| args.bytes()).transpose()?;
    args.finish()?;
    if !is_consumer_name(name) {
        return Err(CommandError::new(format!(
            "ERR a change consumer's name is 1 to {NAME_BYTES_MAX} ASCII characters, with no space, comma or equals sign"
        )));
    }
    let log = history(cx, "CONSUMER")?;
    let consumers = cx.shard.keyspace().consumers();
    if consumers.contains_key(name) {
        return Err(CommandError::fixed("ERR change consumer already exists"));
    }
    if consumers.len() >= CONSUMERS_MAX {
        let text = format!("ERR there can be at most {CONSUMERS_MAX} change consumers");
        return Err(CommandError::new(text));
    }
    let sequence = match from.filter(|from| !from.eq_ignore_ascii_case(b"NOW")) {
        Some(word) => sequence_of(log, parse_cursor(cx, word)?)?,
        None => log.last_sequence(),
    };
    // The record must be synced first. If a power cut lost it, its cursor would later name another
    // record.
    let Some(sequence) = cx.await_sync(sequence)? else {
        return Ok(());
    };
    let log = history(cx, "CONSUMER")?;
    if !log.pin(sequence) {
        let text = "ERR change cursor is older than the retained log";
        return Err(CommandError::fixed(text));
    }
    let cursor = log.cursor(sequence);
    let position = position_at(log, sequence);
    cx.emit(&Op::of_shard(name, ConsumerEdit::Set(position)));
    cx.reply.bulk(cursor.to_string());
    Ok(())
}

pub fn ack(cx: &mut Control, mut args: Args) -> Result {
    let name = args.bytes()?;
    let log = history(cx, "ACK")?;
    let cursor = parse_cursor(cx, args.bytes()?)?;
    let sequence = sequence_of(log, cursor)?;
    let old = position(cx, name)?;
    let mut new = position_at(log, sequence.max(old.sequence));
    // Only a cursor of this generation shows that the consumer has been told of the fork.
    if cursor
        .generation
        .is_some_and(|generation| generation != new.generation)
    {
        new.generation = old.generation;
    }
    // Each acknowledgement is itself a record. An acknowledgement that passes only such records is
    // not logged, because it would keep an idle log growing.
    let before = log.lag(old.sequence);
    let after = log.lag(new.sequence);
    let has_advanced = after.records < before.records
        || (before.is_dropped && !after.is_dropped)
        || (new.generation != old.generation && sequence >= old.sequence);
    if has_advanced {
        cx.emit(&Op::of_shard(name, ConsumerEdit::Set(new)));
    }
    cx.reply.ok();
    Ok(())
}

pub fn delete(cx: &mut Control, mut args: Args) -> Result {
    let name = args.bytes()?;
    let exists = cx.shard.keyspace().consumers().contains_key(name);
    if exists {
        cx.emit(&Op::of_shard(name, ConsumerEdit::Delete));
    }
    cx.reply.flag(exists);
    Ok(())
}

fn state_label(is_lost: bool) -> &'static str {
    if is_lost { "lost" } else { "ok" }
}

/// One entry in the reply to `CHANGES CONSUMER LIST`.
pub struct ListedConsumer {
    pub name: String,
    pub cursor: String,
    pub lag_records: u64,
    pub lag_bytes: u64,
    pub is_lost: bool,
}

impl ListedConsumer {
    /// Reads an entry that `write_list` has written.
    pub fn read(reader: &mut ReplyReader) -> Self {
        fn value<'a, 'r>(reader: &'a mut ReplyReader<'r>) -> &'a mut ReplyReader<'r> {
            reader.text();
            reader
        }
        reader.count();
        Self {
            name: value(reader).text().into(),
            cursor: value(reader).text().into(),
            lag_records: value(reader).count(),
            lag_bytes: value(reader).count(),
            is_lost: value(reader).text() == state_label(true),
        }
    }
}

pub fn write_list(consumers: Vec<ListedConsumer>, reply: &mut Reply) {
    reply.array(consumers.len());
    for consumer in consumers {
        reply.map(5);
        for (field, text) in [("name", consumer.name), ("cursor", consumer.cursor)] {
            reply.bulk(field);
            reply.bulk(text);
        }
        for (field, number) in [
            ("lag_records", consumer.lag_records),
            ("lag_bytes", consumer.lag_bytes),
        ] {
            reply.bulk(field);
            reply.count(number as usize);
        }
        reply.bulk("state");
        reply.bulk(state_label(consumer.is_lost));
    }
}

pub fn list(cx: &mut Control, _: Args) -> Result {
    let listed = |(name, state): (String, ConsumerState)| ListedConsumer {
        name,
        cursor: state.cursor.to_string(),
        lag_records: state.lag.records,
        lag_bytes: state.lag.bytes,
        is_lost: state.is_lost,
    };
    let all = ConsumerState::all(cx.shard).into_iter();
    write_list(all.map(listed).collect(), cx.reply);
    Ok(())
}
