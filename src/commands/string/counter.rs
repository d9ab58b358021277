//! Strings that hold numbers.

use super::whole::store;
use crate::commands::float::Float;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::Expiry;
use crate::resp::parse_i64;

pub fn incr(tx: &mut Txn, mut args: Args) -> Result {
    add(tx, args.bytes()?, 1)
}

pub fn decr(tx: &mut Txn, mut args: Args) -> Result {
    add(tx, args.bytes()?, -1)
}

pub fn incrby(tx: &mut Txn, mut args: Args) -> Result {
    add(tx, args.bytes()?, args.i64()?)
}

pub fn decrby(tx: &mut Txn, mut args: Args) -> Result {
    let (key, step) = (args.bytes()?, args.i64()?.checked_neg());
    let step = step.ok_or(CommandError::fixed("ERR decrement would overflow"))?;
    add(tx, key, step)
}

pub fn incrbyfloat(tx: &mut Txn, mut args: Args) -> Result {
    let (key, step) = (args.bytes()?, args.bytes()?);
    let old = tx.string(key)?;
    let (number, step) = old
        .map_or(Some(Float::ZERO), Float::parse)
        .zip(Float::parse(step))
        .ok_or(CommandError::NOT_A_FLOAT)?;
    let sum = number.add_to_text(step).ok_or(CommandError::NOT_FINITE)?;
    tx.reply.bulk(&sum);
    store_sum(tx, key, old, &sum)
}

fn add(tx: &mut Txn, key: &[u8], step: i64) -> Result {
    let old = tx.string(key)?;
    let number = old
        .map_or(Some(0), parse_i64)
        .ok_or(CommandError::NOT_AN_INTEGER)?;
    let sum = number.checked_add(step).ok_or(CommandError::OVERFLOW)?;
    tx.reply.integer(sum);
    store_sum(tx, key, old, itoa::Buffer::new().format(sum))
}

/// Logging the sum keeps replay independent of the previous value, and of any arithmetic.
fn store_sum(tx: &mut Txn, key: &[u8], old: Option<&[u8]>, sum: &str) -> Result {
    if old == Some(sum.as_bytes()) {
        return Ok(());
    }
    store(tx, key, sum.as_bytes(), Expiry::Keep)
}
