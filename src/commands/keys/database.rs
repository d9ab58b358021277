//! These commands count, swap and empty whole databases.

use crate::commands::txn::parse_db;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::{ServerFlushEdit, ShardEdit};
use crate::resp::parse_i64;

/// As in Redis, an expired key counts until it has been removed.
pub fn dbsize(tx: &mut Txn, _: Args) -> Result {
    let len = tx.keyspace.key_counts(tx.db).keys;
    tx.reply.count(len);
    Ok(())
}

pub fn swapdb(tx: &mut Txn, mut args: Args) -> Result {
    let first = args.bytes()?;
    let second = args.bytes()?;
    for (word, error) in [
        (first, "ERR invalid first DB index"),
        (second, "ERR invalid second DB index"),
    ] {
        let number = parse_i64(word).and_then(|number| i32::try_from(number).ok());
        number.ok_or(CommandError::fixed(error))?;
    }
    let db = parse_db(first, tx.config, "SWAPDB")?;
    let with = parse_db(second, tx.config, "SWAPDB")?;
    if db != with && (has_keys(tx, db) || has_keys(tx, with)) {
        tx.emit_in(db, b"", ShardEdit::Swap { with });
    }
    tx.reply.ok();
    Ok(())
}

pub fn flushdb(tx: &mut Txn, args: Args) -> Result {
    flush(tx, args, tx.db..=tx.db)
}

pub fn flushall(tx: &mut Txn, args: Args) -> Result {
    flush(tx, args, 0..=u8::MAX)
}

fn flush(tx: &mut Txn, mut args: Args, dbs: impl Iterator<Item = u8>) -> Result {
    // With either option the keys are removed at once, and their memory is freed off the serving
    // thread.
    args.one_of(&[("ASYNC", ()), ("SYNC", ())]);
    args.finish()?;
    tx.reply.ok();
    if tx.config.has_several_shards() {
        // Shard 0 decides on the flush. The other shards log it when they see its id.
        if tx.shard != 0 {
            return Ok(());
        }
        tx.emit_in(0, b"", ServerFlushEdit::SetId(tx.keyspace.flush_id() + 1));
    }
    for db in dbs {
        if has_keys(tx, db) {
            tx.emit_in(db, b"", ShardEdit::Flush);
        }
    }
    Ok(())
}

fn has_keys(tx: &Txn, db: u8) -> bool {
    tx.keyspace.database(db).len() > 0
}
