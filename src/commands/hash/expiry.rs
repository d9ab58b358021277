//! These commands set, read and clear the deadlines of hash fields. Each replies with one number
//! per field.

use std::collections::HashSet;

use super::fields::{field_of, remove_fields};
use crate::commands::deadline::{ExpireCondition, TimeForm, invalid_expire_time};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::HashEdit;
use crate::resp::excerpt;

/// The latest deadline that Redis accepts for a field.
const DEADLINE_MAX: i64 = (1 << 46) - 1;

// The replies for a single field.
const NO_FIELD: i64 = -2;
const NO_DEADLINE: i64 = -1;
const CONDITION_UNMET: i64 = 0;
const CHANGED: i64 = 1;
const DELETED: i64 = 2;

pub fn hexpire(tx: &mut Txn, args: Args) -> Result {
    expire(tx, args, TimeForm::Seconds, "hexpire")
}

pub fn hpexpire(tx: &mut Txn, args: Args) -> Result {
    expire(tx, args, TimeForm::Millis, "hpexpire")
}

pub fn hexpireat(tx: &mut Txn, args: Args) -> Result {
    expire(tx, args, TimeForm::UnixSeconds, "hexpireat")
}

pub fn hpexpireat(tx: &mut Txn, args: Args) -> Result {
    expire(tx, args, TimeForm::UnixMillis, "hpexpireat")
}

fn expire(tx: &mut Txn, mut args: Args, form: TimeForm, command: &str) -> Result {
    let key = args.bytes()?;
    let hash = tx.hash(key)?;
    let amount = args.i64()?;
    if amount < 0 {
        return Err(CommandError::fixed("ERR invalid expire time, must be >= 0"));
    }
    let deadline = form.deadline(amount, tx.now, command)?;
    if deadline > DEADLINE_MAX {
        return Err(invalid_expire_time(command));
    }
    let (condition, names) = expire_options(args)?;
    // `future` is `None` if the deadline has passed, in which case the fields are deleted at once.
    let future = Some(deadline as u64).filter(|deadline| *deadline > tx.now);

    let mut changed = Vec::new();
    let mut seen = HashSet::new();
    tx.reply.array(names.len());
    for name in names {
        // A field that is named twice has the deadline that its first mention gave it.
        let current = if seen.contains(name) {
            future.map(Some)
        } else {
            field_of(hash, name).map(|field| field.deadline)
        };
        let Some(current) = current else {
            tx.reply.integer(NO_FIELD);
            continue;
        };
        if condition.is_some_and(|condition| !condition.allows(current, deadline)) {
            tx.reply.integer(CONDITION_UNMET);
            continue;
        }
        if seen.insert(name) {
            changed.push(name);
        }
        tx.reply.integer(future.map_or(DELETED, |_| CHANGED));
    }
    match future {
        Some(_) => set_deadlines(tx, key, future, changed),
        None => remove_fields(tx, key, hash, changed),
    }
    Ok(())
}

/// Takes a condition and `FIELDS numfields field [field ...]`, in either order.
fn expire_options(mut args: Args) -> Result<(Option<ExpireCondition>, Args)> {
    let refuse = |text| Err(CommandError::fixed(text));
    let mut condition = None;
    let mut names = None;
    while !args.is_empty() {
        if let Some(given) = args.one_of(ExpireCondition::KEYWORDS) {
            if *condition.get_or_insert(given) != given {
                return refuse("ERR Multiple condition flags specified");
            }
        } else if !args.keyword("FIELDS") {
            let word = excerpt(args.bytes()?);
            return Err(CommandError::new(format!("ERR unknown argument: {word}")));
        } else if names.is_some() {
            return refuse("ERR FIELDS keyword specified multiple times");
        } else {
            names = Some(counted_names(&mut args)?);
        }
    }
    let names = names.ok_or(CommandError::fixed("ERR missing FIELDS argument"))?;
    Ok((condition, names))
}

/// Takes `numfields` and that many names.
fn counted_names<'a>(args: &mut Args<'a>) -> Result<Args<'a>> {
    const BAD_COUNT: CommandError =
        CommandError::fixed("ERR Parameter `numFields` should be greater than 0");
    if args.len() < 2 {
        return Err(CommandError::fixed(
            "ERR FIELDS requires at least numfields and one field argument",
        ));
    }
    let count = args.at_least(1, BAD_COUNT)?;
    if count > i32::MAX as usize {
        return Err(BAD_COUNT);
    }
    let names = args.split_off(count);
    names.ok_or(CommandError::fixed("ERR wrong number of arguments"))
}

pub fn hpersist(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let hash = tx.hash(key)?;
    let names = final_names(args)?;
    let mut changed = Vec::new();
    let mut seen = HashSet::new();
    tx.reply.array(names.len());
    for name in names {
        tx.reply.integer(match field_of(hash, name) {
            None => NO_FIELD,
            Some(field) if field.deadline.is_some() && seen.insert(name) => {
                changed.push(name);
                CHANGED
            }
            Some(_) => NO_DEADLINE,
        });
    }
    set_deadlines(tx, key, None, changed);
    Ok(())
}

fn set_deadlines(tx: &mut Txn, key: &[u8], deadline: Option<u64>, fields: Vec<&[u8]>) {
    if !fields.is_empty() {
        tx.emit(key, HashEdit::SetDeadline { deadline, fields });
    }
}

pub fn httl(tx: &mut Txn, args: Args) -> Result {
    show_deadlines(tx, args, tx.now, 1000)
}

pub fn hpttl(tx: &mut Txn, args: Args) -> Result {
    show_deadlines(tx, args, tx.now, 1)
}

pub fn hexpiretime(tx: &mut Txn, args: Args) -> Result {
    show_deadlines(tx, args, 0, 1000)
}

pub fn hpexpiretime(tx: &mut Txn, args: Args) -> Result {
    show_deadlines(tx, args, 0, 1)
}

/// Replies with each field's deadline, in units of `unit_ms` since `origin_ms`. Unlike `TTL`, these
/// commands round up.
fn show_deadlines(tx: &mut Txn, mut args: Args, origin_ms: u64, unit_ms: u64) -> Result {
    let hash = tx.hash(args.bytes()?)?;
    let names = final_names(args)?;
    tx.reply.array(names.len());
    for name in names {
        let deadline = field_of(hash, name).map(|field| field.deadline);
        tx.reply.integer(match deadline {
            None => NO_FIELD,
            Some(None) => NO_DEADLINE,
            Some(Some(deadline)) => (deadline - origin_ms).div_ceil(unit_ms) as i64,
        });
    }
    Ok(())
}

/// Takes `FIELDS numfields field [field ...]` where nothing else may stand. Redis words these
/// errors differently from those of `HEXPIRE`.
fn final_names(mut args: Args) -> Result<Args> {
    if !args.keyword("FIELDS") {
        return Err(CommandError::fixed(
            "ERR Mandatory argument FIELDS is missing or not at the right position",
        ));
    }
    let bad_count = CommandError::fixed("ERR Number of fields must be a positive integer");
    if args.at_least(1, bad_count)? != args.len() {
        return Err(CommandError::fixed(
            "ERR The `numfields` parameter must match the number of arguments",
        ));
    }
    Ok(args)
}
