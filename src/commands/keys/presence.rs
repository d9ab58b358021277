//! These commands test whether keys exist, and delete them.

use std::collections::HashSet;

use crate::commands::{Args, Result, Txn};

/// Serves `UNLINK` too: large values are always freed off the serving thread.
pub fn del(tx: &mut Txn, mut keys: Args) -> Result {
    // A handler does not see its own ops, so a key that is named twice still seems to exist the
    // second time.
    let mut deleted = HashSet::new();
    let mut count = 0;
    while let Some(key) = keys.next() {
        if !deleted.contains(key) && tx.delete(key) {
            count += 1;
            // The last key is not remembered, which saves an allocation in the usual call with one
            // key.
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
