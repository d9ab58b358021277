//! These commands change the fields and values of a hash.

use super::fields::{field_of, remove_fields};
use crate::commands::args::distinct;
use crate::commands::float::Float;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::HashEdit;
use crate::resp::parse_i64;
use crate::store::hash::HashField;

pub fn hset(tx: &mut Txn, args: Args) -> Result {
    let added = set_fields(tx, args, "hset")?;
    tx.reply.count(added);
    Ok(())
}

pub fn hmset(tx: &mut Txn, args: Args) -> Result {
    set_fields(tx, args, "hmset")?;
    tx.reply.ok();
    Ok(())
}

/// Sets fields, and returns how many are new. As with `SET`, storing the same value again is a
/// write.
fn set_fields(tx: &mut Txn, mut args: Args, command: &str) -> Result<usize> {
    let key = args.bytes()?;
    let pairs = args.pairs();
    let pairs = pairs.ok_or_else(|| CommandError::wrong_arity(command))?;
    let hash = tx.hash(key)?;
    let names = pairs.clone().map(|(name, _)| name);
    let added = distinct(names.filter(|name| field_of(hash, name).is_none())).len();
    tx.emit(key, HashEdit::Set(pairs.collect()));
    Ok(added)
}

pub fn hsetnx(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    let value = args.bytes()?;
    let is_new = field_of(tx.hash(key)?, name).is_none();
    if is_new {
        tx.emit(key, HashEdit::Set(vec![(name, value)]));
    }
    tx.reply.flag(is_new);
    Ok(())
}

pub fn hdel(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let hash = tx.hash(key)?;
    let names = distinct(args.filter(|name| field_of(hash, name).is_some()));
    tx.reply.count(names.len());
    remove_fields(tx, key, hash, names);
    Ok(())
}

pub fn hincrby(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    let step = args.i64()?;
    let old = field_of(tx.hash(key)?, name);
    let sum = old
        .map_or(Some(0), |old| parse_i64(old.value))
        .ok_or(CommandError::fixed("ERR hash value is not an integer"))?
        .checked_add(step)
        .ok_or(CommandError::OVERFLOW)?;
    store_sum(tx, key, name, old, itoa::Buffer::new().format(sum));
    tx.reply.integer(sum);
    Ok(())
}

pub fn hincrbyfloat(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let name = args.bytes()?;
    let step = Float::parse(args.bytes()?).ok_or(CommandError::NOT_A_FLOAT)?;
    if !step.is_finite() {
        return Err(CommandError::fixed("ERR value is NaN or Infinity"));
    }
    let old = field_of(tx.hash(key)?, name);
    let sum = old
        .map_or(Some(Float::ZERO), |old| Float::parse(old.value))
        .ok_or(CommandError::fixed("ERR hash value is not a float"))?
        .add_to_text(step)
        .ok_or(CommandError::NOT_FINITE)?;
    store_sum(tx, key, name, old, &sum);
    tx.reply.bulk(sum);
    Ok(())
}

/// Stores a counter's new value. Setting a field clears its deadline, so a second op restores the
/// deadline.
fn store_sum(tx: &mut Txn, key: &[u8], name: &[u8], old: Option<HashField>, sum: &str) {
    tx.emit(key, HashEdit::Set(vec![(name, sum.as_bytes())]));
    if let deadline @ Some(_) = old.and_then(|old| old.deadline) {
        let fields = vec![name];
        tx.emit(key, HashEdit::SetDeadline { deadline, fields });
    }
}
