//! This module parses and formats entry ids, and chooses the id of a new entry.

use arrayvec::ArrayString;

use crate::commands::{CommandError, Result};
use crate::record::StreamId;
use crate::resp::Reply;

pub const MIN: StreamId = StreamId { ms: 0, seq: 0 };
pub const MAX: StreamId = StreamId {
    ms: u64::MAX,
    seq: u64::MAX,
};
const TEXT_BYTES_MAX: usize = 127;
/// The longest formatted id: two numbers of 20 digits, and a dash.
const FORMATTED_BYTES_MAX: usize = 41;
const INVALID: CommandError =
    CommandError::fixed("ERR Invalid stream ID specified as stream command argument");

/// Parses one half of an id. Like C's `strtoull`, it allows leading space, a plus sign and leading
/// zeros.
fn number(text: &str) -> Result<u64> {
    let digits = text.trim_start_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
    digits.parse().map_err(|_| INVALID)
}

/// Returns the milliseconds, and the text after the dash if there is a dash.
fn split(word: &[u8]) -> Result<(u64, Option<&str>)> {
    let text = str::from_utf8(word).ok();
    let text = text
        .filter(|text| text.len() <= TEXT_BYTES_MAX)
        .ok_or(INVALID)?;
    match text.split_once('-') {
        Some((ms, seq)) => Ok((number(ms)?, Some(seq))),
        None => Ok((number(text)?, None)),
    }
}

fn parse_or(word: &[u8], missing_seq: u64) -> Result<StreamId> {
    let (ms, seq) = split(word)?;
    let seq = seq.map_or(Ok(missing_seq), number)?;
    Ok(StreamId { ms, seq })
}

pub fn parse(word: &[u8]) -> Result<StreamId> {
    parse_or(word, 0)
}

/// Returns the id that lies `step` ids from `id`, or `None` if that is out of range.
fn offset(id: StreamId, step: i128) -> Option<StreamId> {
    let number = (u128::from(id.ms) << 64 | u128::from(id.seq)).checked_add_signed(step)?;
    Some(StreamId {
        ms: (number >> 64) as u64,
        seq: number as u64,
    })
}

/// Parses an end of a range, and makes it inclusive by stepping in the direction `inward`. Returns
/// `None` if no id lies in that direction.
fn bound(word: &[u8], missing_seq: u64, inward: i128) -> Result<Option<StreamId>> {
    Ok(match word {
        b"-" => Some(MIN),
        b"+" => Some(MAX),
        [b'(', excluded @ ..] => offset(parse_or(excluded, missing_seq)?, inward),
        _ => Some(parse_or(word, missing_seq)?),
    })
}

pub fn after(id: StreamId) -> Option<StreamId> {
    offset(id, 1)
}

pub fn before(id: StreamId) -> Option<StreamId> {
    offset(id, -1)
}

/// Parses an id, `-` or `+`.
pub fn parse_or_extreme(word: &[u8]) -> Result<StreamId> {
    match word {
        b"-" => Ok(MIN),
        b"+" => Ok(MAX),
        _ => parse(word),
    }
}

pub fn range_start(word: &[u8]) -> Result<StreamId> {
    bound(word, 0, 1)?.ok_or(CommandError::fixed("ERR invalid start ID for the interval"))
}

pub fn range_end(word: &[u8]) -> Result<StreamId> {
    bound(word, u64::MAX, -1)?.ok_or(CommandError::fixed("ERR invalid end ID for the interval"))
}

pub fn write(id: StreamId, reply: &mut Reply) {
    let mut text = ArrayString::<FORMATTED_BYTES_MAX>::new();
    text.push_str(itoa::Buffer::new().format(id.ms));
    text.push('-');
    text.push_str(itoa::Buffer::new().format(id.seq));
    reply.bulk(text.as_bytes());
}

/// The id that `XADD` asks for.
#[derive(Clone, Copy, PartialEq)]
pub enum NewId {
    FromClock,
    NextIn { ms: u64 },
    Exactly(StreamId),
}

impl NewId {
    pub fn parse(word: &[u8]) -> Result<Self> {
        if word == b"*" {
            return Ok(Self::FromClock);
        }
        match split(word)? {
            (ms, Some("*")) => Ok(Self::NextIn { ms }),
            _ => parse(word).map(Self::Exactly),
        }
    }

    /// Returns the id for the entry that follows `last`.
    pub fn after(self, last: StreamId, now: u64) -> Result<StreamId> {
        let next = offset(last, 1).ok_or(CommandError::fixed(
            "ERR The stream has exhausted the last possible ID, unable to add more items",
        ))?;
        match self {
            Self::FromClock => Ok(next.max(StreamId { ms: now, seq: 0 })),
            Self::NextIn { ms } if ms >= next.ms => Ok(next.max(StreamId { ms, seq: 0 })),
            Self::Exactly(id) if id >= next => Ok(id),
            _ => Err(CommandError::fixed(
                "ERR The ID specified in XADD is equal or smaller than the target stream top item",
            )),
        }
    }
}
