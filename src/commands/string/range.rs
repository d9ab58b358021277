//! These commands read and write parts of a string.

use crate::commands::args::index_range;
use crate::commands::{Args, CommandError, Result, Txn};

pub fn strlen(tx: &mut Txn, mut args: Args) -> Result {
    let value = tx.string(args.bytes()?)?.unwrap_or_default();
    tx.reply.count(value.len());
    Ok(())
}

pub fn getrange(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let start = args.i64()?;
    let stop = args.i64()?;
    let value = tx.string(key)?.unwrap_or_default();
    let range = if stop < start && start < 0 {
        0..0
    } else {
        // Unlike in a list, a stop before the start of the string means the first byte.
        index_range(start, stop.max(-(value.len() as i64)), value.len())
    };
    tx.reply.bulk(&value[range]);
    Ok(())
}

pub fn append(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let bytes = args.bytes()?;
    let old = tx.editable_string(key)?;
    let old_len = old.unwrap_or_default().len();
    // Appending nothing still creates the key.
    if old.is_none() || !bytes.is_empty() {
        tx.write_string(key, old_len, bytes)?;
    }
    tx.reply.count(old_len + bytes.len());
    Ok(())
}

pub fn setrange(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let offset = args.i64()?;
    let bytes = args.bytes()?;
    let offset =
        usize::try_from(offset).map_err(|_| CommandError::fixed("ERR offset is out of range"))?;
    let old = tx.editable_string(key)?.unwrap_or_default();
    let end = offset + bytes.len();
    if bytes.is_empty() || old.get(offset..end) == Some(bytes) {
        tx.reply.count(old.len());
        return Ok(());
    }
    tx.reply.count(old.len().max(end));
    tx.write_string(key, offset, bytes)
}
