//! `RENAME`, `MOVE` and `COPY` put a value under another name, or in another database.
//!
//! An op names one key and needs no other, so the whole value is logged at its new place.

use crate::commands::txn::parse_db;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::KeyEdit;
use crate::store::Entry;

const SAME_KEY: CommandError =
    CommandError::fixed("ERR source and destination objects are the same");

pub fn rename(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let new_key = args.bytes()?;
    let source = tx.entry(key).ok_or(CommandError::NO_SUCH_KEY)?;
    if key != new_key {
        tx.delete(new_key);
        relocate(tx, source, tx.db, new_key);
    }
    tx.reply.ok();
    Ok(())
}

pub fn renamenx(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let new_key = args.bytes()?;
    let source = tx.entry(key).ok_or(CommandError::NO_SUCH_KEY)?;
    let is_free = tx.entry(new_key).is_none();
    if is_free {
        relocate(tx, source, tx.db, new_key);
    }
    tx.reply.flag(is_free);
    Ok(())
}

pub fn move_to_db(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let db = parse_db(args.bytes()?, tx.config, "MOVE")?;
    if db == tx.db {
        return Err(SAME_KEY);
    }
    let source = tx.entry(key).filter(|_| tx.entry_in(db, key).is_none());
    if let Some(source) = source {
        relocate(tx, source, db, key);
    }
    tx.reply.flag(source.is_some());
    Ok(())
}

pub fn copy(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let new_key = args.bytes()?;
    let mut db = tx.db;
    let mut may_replace = false;
    while !args.is_empty() {
        if args.keyword("REPLACE") {
            may_replace = true;
        } else if args.keyword("DB") {
            db = parse_db(args.bytes()?, tx.config, "Copying to another database")?;
        } else {
            return Err(CommandError::SYNTAX);
        }
    }
    if (db, new_key) == (tx.db, key) {
        return Err(SAME_KEY);
    }
    let is_taken = tx.entry_in(db, new_key).is_some();
    let source = tx.entry(key).filter(|_| may_replace || !is_taken);
    if let Some(source) = source {
        if is_taken {
            tx.emit_in(db, new_key, KeyEdit::Delete);
        }
        recreate(tx, source, db, new_key);
    }
    tx.reply.flag(source.is_some());
    Ok(())
}

/// Moves `source` to `new_key`. The deletion comes first, so that the keyspace never holds the
/// value twice.
fn relocate(tx: &mut Txn, source: &Entry, db: u8, new_key: &[u8]) {
    tx.emit(source.key(), KeyEdit::Delete);
    recreate(tx, source, db, new_key);
}

/// Emits the value and deadline of `source` under `new_key`, which must be free by then.
fn recreate(tx: &mut Txn, source: &Entry, db: u8, new_key: &[u8]) {
    let value = source.value_at(tx.now);
    source.describe(value, |change| tx.emit_in(db, new_key, change));
}
