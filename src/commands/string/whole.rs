//! These commands read and replace whole strings.

use super::options::{ExpiryOption, SetOptions, parse_deadline};
use crate::commands::deadline::TimeForm;
use crate::commands::keys::change_deadline;
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::{Expiry, KeyEdit, StringEdit};
use crate::store::Value;

pub fn get(tx: &mut Txn, mut args: Args) -> Result {
    reply_with_string(tx, args.bytes()?)?;
    Ok(())
}

pub fn mget(tx: &mut Txn, keys: Args) -> Result {
    tx.reply.array(keys.len());
    for key in keys {
        let value = tx.string(key).unwrap_or(None);
        tx.reply.bulk_or_null(value);
    }
    Ok(())
}

pub fn getdel(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    if reply_with_string(tx, key)? {
        tx.emit(key, KeyEdit::Delete);
    }
    Ok(())
}

pub fn getex(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let mut expiry_option = None;
    while !args.is_empty() {
        expiry_option = Some(ExpiryOption::take(&mut args, "PERSIST", expiry_option)?);
    }
    let Some(entry) = tx.entry(key) else {
        tx.reply.null();
        return Ok(());
    };
    let Value::String(value) = entry.value() else {
        return Err(CommandError::WRONG_TYPE);
    };
    let deadline = match expiry_option {
        None => entry.deadline(),
        Some(ExpiryOption::Untimed) => None,
        Some(ExpiryOption::Timed(form, amount)) => {
            Some(parse_deadline(form, amount, tx.now, "getex")?)
        }
    };
    change_deadline(tx, entry, deadline);
    tx.reply.bulk(value);
    Ok(())
}

pub fn set(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let value = args.bytes()?;
    if args.is_empty() {
        tx.reply.ok();
        return store(tx, key, value, Expiry::Never);
    }
    let options = SetOptions::parse(args)?;
    let expiry = options.expiry(tx.now)?;
    let is_allowed = if options.returns_old {
        let exists = reply_with_string(tx, key)?;
        options.must_exist.is_none_or(|wanted| wanted == exists)
    } else {
        let is_allowed = match options.condition {
            Some(condition) => condition.allows(tx, key, value)?,
            None => options
                .must_exist
                .is_none_or(|wanted| wanted == tx.entry(key).is_some()),
        };
        if is_allowed {
            tx.reply.ok()
        } else {
            tx.reply.null()
        }
        is_allowed
    };
    if is_allowed {
        store(tx, key, value, expiry)?;
    }
    Ok(())
}

pub fn setnx(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let value = args.bytes()?;
    let is_new = tx.entry(key).is_none();
    if is_new {
        store(tx, key, value, Expiry::Never)?;
    }
    tx.reply.flag(is_new);
    Ok(())
}

/// Runs `SETEX` or `PSETEX`.
pub fn set_expiring(tx: &mut Txn, mut args: Args, form: TimeForm, command: &str) -> Result {
    let key = args.bytes()?;
    let amount = args.bytes()?;
    let value = args.bytes()?;
    let deadline = parse_deadline(form, amount, tx.now, command)?;
    tx.reply.ok();
    store(tx, key, value, Expiry::At(deadline))
}

pub fn getset(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let value = args.bytes()?;
    reply_with_string(tx, key)?;
    store(tx, key, value, Expiry::Never)
}

pub fn mset(tx: &mut Txn, args: Args) -> Result {
    let pairs = args
        .pairs()
        .ok_or_else(|| CommandError::wrong_arity("mset"))?;
    tx.reply.ok();
    store_all(tx, pairs)
}

pub fn msetnx(tx: &mut Txn, args: Args) -> Result {
    let pairs = args
        .pairs()
        .ok_or_else(|| CommandError::wrong_arity("msetnx"))?;
    let are_new = pairs.clone().all(|(key, _)| tx.entry(key).is_none());
    if are_new {
        store_all(tx, pairs)?;
    }
    tx.reply.flag(are_new);
    Ok(())
}

/// Replies as `GET` does, and returns whether the key exists.
#[inline]
fn reply_with_string(tx: &mut Txn, key: &[u8]) -> Result<bool> {
    let value = tx.string(key)?;
    tx.reply.bulk_or_null(value);
    Ok(value.is_some())
}

/// Replaces whatever `key` holds. It looks the key up only if the deadline has already passed.
#[inline]
pub fn store(tx: &mut Txn, key: &[u8], value: &[u8], expiry: Expiry) -> Result {
    tx.check_value_len(value.len() as u64)?;
    match expiry {
        Expiry::At(deadline) if deadline <= tx.now => {
            tx.delete(key);
        }
        _ => tx.emit(key, StringEdit::Set { value, expiry }),
    }
    Ok(())
}

fn store_all<'a>(tx: &mut Txn, pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Result {
    for (key, value) in pairs {
        store(tx, key, value, Expiry::Never)?;
    }
    Ok(())
}
