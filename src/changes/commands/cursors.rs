//! A client's cursor names a record, possibly of an earlier generation. This file finds it in the log.

use crate::commands::{CommandError, Result};
use crate::record::Cursor;
use crate::shard::{Control, History};

/// Where a cursor leads.
pub struct Located {
    pub sequence: u64,
    /// Whether the cursor lies further on, in a history that was abandoned.
    pub is_rewound: bool,
}

pub fn history<'c>(cx: &'c Control, command: &str) -> Result<History<'c>> {
    cx.shard.log().history().ok_or_else(|| {
        CommandError::new(format!(
            "ERR CHANGES {command} needs a write-ahead log, and durability is memory"
        ))
    })
}

pub fn parse_cursor(word: &[u8]) -> Result<Cursor> {
    let cursor = str::from_utf8(word).ok().and_then(|text| text.parse().ok());
    cursor.ok_or(CommandError::fixed("ERR invalid change cursor"))
}

pub fn locate(history: History, cursor: Cursor) -> Result<Located> {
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
        Some(generation) => match history.last_kept_of(generation) {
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
