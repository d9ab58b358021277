//! A shard's log as commands see it, and what a client's cursor means there.

use crate::commands::{CommandError, Control, Result, Wait};
use crate::record::Cursor;

pub trait History {
    /// In the current generation.
    fn cursor(&self, sequence: u64) -> Cursor;

    fn last_sequence(&self) -> u64;

    /// The last record of a generation that is still part of this history, if it is an ancestor.
    fn kept_of(&self, generation: u64) -> Option<u64>;

    /// How far behind someone is who has everything up to a record.
    fn lag(&self, sequence: u64) -> Lag;

    /// Keeps the log after a record for a consumer that is about to be made, unless it is too late.
    fn hold(&self, sequence: u64) -> bool;
}

#[derive(Clone, Copy)]
pub struct Lag {
    /// Leaves out the records that only move consumers.
    pub records: u64,
    /// An estimate, which can be off by a segment.
    pub bytes: u64,
    pub bytes_min: u64,
    /// Whether the log after it is gone.
    pub is_dropped: bool,
}

/// Where a cursor leads.
pub struct Located {
    pub sequence: u64,
    /// Whether the cursor lies further on, in a history that was abandoned.
    pub is_rewound: bool,
}

pub fn history<'c>(cx: &'c Control, command: &str) -> Result<&'c dyn History> {
    cx.host.history().ok_or_else(|| {
        CommandError::new(format!(
            "ERR CHANGES {command} needs a write-ahead log, and durability is memory"
        ))
    })
}

pub fn parse_cursor(word: &[u8]) -> Result<Cursor> {
    let cursor = str::from_utf8(word).ok().and_then(|text| text.parse().ok());
    cursor.ok_or(CommandError::fixed("ERR invalid change cursor"))
}

pub fn locate(history: &dyn History, cursor: Cursor) -> Result<Located> {
    let refuse = |text| Err(CommandError::fixed(text));
    let here = history.cursor(history.last_sequence());
    if cursor.shard != here.shard {
        return refuse("ERR change cursor belongs to another shard");
    }
    let kept = match cursor.generation.filter(|_| !cursor.is_beginning()) {
        None => u64::MAX,
        generation if generation > here.generation => {
            return refuse("ERR change cursor generation is newer than this server");
        }
        Some(generation) => match history.kept_of(generation) {
            Some(kept) => kept,
            None => return refuse("ERR change cursor generation is unknown to this server"),
        },
    };
    let sequence = cursor.sequence.min(kept);
    if sequence > here.sequence {
        return refuse("ERR change cursor is ahead of this server");
    }
    Ok(Located {
        sequence,
        is_rewound: cursor.sequence > kept,
    })
}

/// The record that was given when the command first ran, or `None` while it must wait for that to be
/// synced. A cursor that a power cut could take back would later stand for other records.
pub fn once_synced(cx: &mut Control, sequence: u64) -> Result<Option<u64>> {
    let sequence = match cx.client.waiting.take() {
        Some(Wait::Sync(sequence)) => sequence,
        _ => sequence,
    };
    let is_synced = cx.host.sync(sequence)?;
    cx.client.waiting = (!is_synced).then_some(Wait::Sync(sequence));
    Ok(is_synced.then_some(sequence))
}
