//! The counter commands do arithmetic on strings that hold numbers.

use super::whole::store;
use crate::commands::float::Float;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::Expiry;
use crate::resp::parse_i64;

pub fn incr(tx: &mut Txn, mut args: Args) -> Result {
    add(tx, args.bytes()?, 1, i64::MAX)
}

pub fn decr(tx: &mut Txn, mut args: Args) -> Result {
    add(tx, args.bytes()?, -1, i64::MAX)
}

pub fn incrby(tx: &mut Txn, mut args: Args) -> Result {
    add(tx, args.bytes()?, args.i64()?, ceiling(args)?)
}

/// Parses the `[MAX limit]` that ends a command.
fn ceiling(mut args: Args) -> Result<i64> {
    let limit = if args.keyword("MAX") {
        args.i64()?
    } else {
        i64::MAX
    };
    args.finish().map(|()| limit)
}

fn amount(args: &mut Args) -> Result<i64> {
    Ok(args.within("the amount", 1..=i64::MAX as u64)? as i64)
}

fn integer(stored: Option<&[u8]>) -> Result<i64> {
    stored
        .map_or(Some(0), parse_i64)
        .ok_or(CommandError::NOT_AN_INTEGER)
}

fn store_integer(tx: &mut Txn, key: &[u8], number: i64) -> Result {
    tx.reply.integer(number);
    store(
        tx,
        key,
        itoa::Buffer::new().format(number).as_bytes(),
        Expiry::Keep,
    )
}

pub fn take(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let amount = amount(&mut args)?;
    match integer(tx.editable_string(key)?)? {
        held if held >= amount => store_integer(tx, key, held - amount)?,
        _ => tx.reply.null(),
    }
    Ok(())
}

pub fn transfer(tx: &mut Txn, mut args: Args) -> Result {
    let source = args.bytes()?;
    let target = args.bytes()?;
    let amount = amount(&mut args)?;
    let limit = ceiling(args)?;
    if source == target {
        return Err(CommandError::fixed(
            "ERR source and destination are the same key",
        ));
    }
    let held = tx.editable_string(source)?;
    let received = tx.editable_string(target)?;
    match (integer(held)?, integer(received)?.checked_add(amount)) {
        (held, Some(sum)) if held >= amount && sum <= limit => {
            tx.reply.array(2);
            store_integer(tx, source, held - amount)?;
            store_integer(tx, target, sum)?;
        }
        _ => tx.reply.null(),
    }
    Ok(())
}

pub fn decrby(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let step = args.i64()?.checked_neg();
    let step = step.ok_or(CommandError::fixed("ERR decrement would overflow"))?;
    add(tx, key, step, i64::MAX)
}

pub fn incrbyfloat(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let step = args.bytes()?;
    let old = tx.editable_string(key)?;
    let (number, step) = old
        .map_or(Some(Float::ZERO), Float::parse)
        .zip(Float::parse(step))
        .ok_or(CommandError::NOT_A_FLOAT)?;
    let sum = number.add_to_text(step).ok_or(CommandError::NOT_FINITE)?;
    tx.reply.bulk(&sum);
    store_sum(tx, key, old, &sum)
}

fn add(tx: &mut Txn, key: &[u8], step: i64, limit: i64) -> Result {
    let old = tx.editable_string(key)?;
    let sum = integer(old)?
        .checked_add(step)
        .ok_or(CommandError::OVERFLOW)?;
    if sum > limit {
        tx.reply.null();
        return Ok(());
    }
    tx.reply.integer(sum);
    store_sum(tx, key, old, itoa::Buffer::new().format(sum))
}

/// Stores a counter's new value. Logging the sum keeps replay independent of the previous value,
/// and of any arithmetic.
fn store_sum(tx: &mut Txn, key: &[u8], old: Option<&[u8]>, sum: &str) -> Result {
    if old == Some(sum.as_bytes()) {
        return Ok(());
    }
    store(tx, key, sum.as_bytes(), Expiry::Keep)
}
