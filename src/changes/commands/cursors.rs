//! A client's cursor names a record, possibly of an earlier generation. These functions find that
//! record in the log.

use crate::commands::{CommandError, Result};
use crate::record::Cursor;
use crate::shard::{Control, History};

/// The position in the current history at which a client's cursor resumes.
pub struct CursorLocation {
    pub sequence: u64,
    /// Whether the cursor names a later record, which a restore or failover has discarded.
    pub is_rewound: bool,
}

/// Returns the shard's log, or the error for `CHANGES <command>` on a shard that has none.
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

/// Finds `cursor` in the shard's history. A cursor in a discarded part of the history resumes at
/// the last record that was kept.
pub fn locate(history: History, cursor: Cursor) -> Result<CursorLocation> {
    let refuse = |text| Err(CommandError::fixed(text));
    let log_end = history.cursor(history.last_sequence());
    if cursor.shard != log_end.shard {
        return refuse("ERR change cursor belongs to another shard");
    }
    let last_kept = match cursor.generation.filter(|_| !cursor.is_beginning()) {
        None => u64::MAX,
        generation if generation > log_end.generation => {
            return refuse("ERR change cursor generation is newer than this server");
        }
        Some(generation) => match history.last_kept_of(generation) {
            Some(last_kept) => last_kept,
            None => return refuse("ERR change cursor generation is unknown to this server"),
        },
    };
    let sequence = cursor.sequence.min(last_kept);
    if sequence > log_end.sequence {
        return refuse("ERR change cursor is ahead of this server");
    }
    Ok(CursorLocation {
        sequence,
        is_rewound: cursor.sequence > last_kept,
    })
}
