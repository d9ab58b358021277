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

/// Parses a cursor. On the server port it has a part for each shard, and this returns the shard's own.
pub fn parse_cursor(cx: &Control, word: &[u8]) -> Result<Cursor> {
    const INVALID: CommandError = CommandError::fixed("ERR invalid change cursor");
    let text = str::from_utf8(word).map_err(|_| INVALID)?;
    if !cx.client.is_on_server_port {
        return text.parse().map_err(|_| INVALID);
    }
    let shard = cx.shard.index();
    let shard_count = cx.shard.config().shards;
    let parts = text
        .split(',')
        .take(shard_count + 1)
        .map(str::parse::<Cursor>);
    let parts: Vec<_> = parts
        .collect::<std::result::Result<_, _>>()
        .map_err(|_| INVALID)?;
    match parts[..] {
        [only] if only.is_beginning() && only.shard == 0 => Ok(Cursor { shard, ..only }),
        _ if parts.iter().map(|part| part.shard).eq(0..shard_count) => Ok(parts[shard]),
        _ => Err(CommandError::new(format!(
            "ERR change cursor needs a part for each of the {shard_count} shards on this port, in \
             order and joined by commas. Start FROM SNAPSHOT, or use a shard's port"
        ))),
    }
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
