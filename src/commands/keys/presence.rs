//! Whether keys exist, and their deletion.

use std::collections::HashSet;

use crate::commands::{Args, Result, Txn};

/// Serves `UNLINK` too: large values are always freed off the serving thread.
pub fn del(tx: &mut Txn, mut keys: Args) -> Result {
    // A key that is named twice still seems to exist the second time.
    let mut deleted = HashSet::new();
    let mut count = 0;
    while let Some(key) = keys.next() {
        if !deleted.contains(key) && tx.delete(key) {
            count += 1;
            // Leaving out the last key spares the usual call, which has only one, an allocation.
            if !keys.is_empty() {
                deleted.insert(key);
            }
        }
    }
    tx.reply.count(count);
    Ok(())
}

pub fn exists(tx: &mut Txn, keys: Args) -> Result {
    let count = keys.filter(|key| tx.peek(key).is_some()).count();
    tx.reply.count(count);
    Ok(())
}

pub fn touch(tx: &mut Txn, keys: Args) -> Result {
    let count = keys.filter(|key| tx.entry(key).is_some()).count();
    tx.reply.count(count);
    Ok(())
}

pub fn type_name(tx: &mut Txn, mut args: Args) -> Result {
    let value = tx.peek(args.bytes()?).map(|entry| entry.value());
    tx.reply
        .simple(value.map_or("none", |value| value.type_name()));
    Ok(())
}
