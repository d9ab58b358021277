//! A conditional write depends on what a string holds, or on its version.

use std::cmp::Ordering;

use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::{KeyEdit, StringEdit};
use crate::resp::parse_i64;
use crate::store::Value;

/// The `IFEQ`, `IFGT` or `IFLT` option of `SET`.
#[derive(Clone, Copy)]
pub enum SetCondition<'a> {
    Equals(&'a [u8]),
    /// The new integer must compare in this way with the stored integer, if the key exists.
    Compares(Ordering),
}

impl<'a> SetCondition<'a> {
    /// Takes the next option if it is a condition.
    pub fn take(args: &mut Args<'a>) -> Result<Option<Self>> {
        if args.keyword("IFEQ") {
            return Ok(Some(Self::Equals(args.bytes()?)));
        }
        let order = args.one_of(&[("IFGT", Ordering::Greater), ("IFLT", Ordering::Less)]);
        Ok(order.map(Self::Compares))
    }

    pub fn allows(self, tx: &mut Txn, key: &[u8], value: &[u8]) -> Result<bool> {
        let integer = |text| parse_i64(text).ok_or(CommandError::NOT_AN_INTEGER);
        match self {
            Self::Equals(expected) => Ok(tx.string(key)? == Some(expected)),
            Self::Compares(order) => {
                let new = integer(value)?;
                let stored = tx.string(key)?.map(integer).transpose()?;
                Ok(stored.is_none_or(|stored| new.cmp(&stored) == order))
            }
        }
    }
}

pub fn delex(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let Some(SetCondition::Equals(expected)) = SetCondition::take(&mut args)? else {
        return Err(CommandError::SYNTAX);
    };
    let is_equal = tx.string(key)? == Some(expected);
    if is_equal {
        tx.emit(key, KeyEdit::Delete);
    }
    tx.reply.flag(is_equal);
    Ok(())
}

pub fn setv(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let value = args.bytes()?;
    let expected = args.optional_count(Args::u64)?;
    let stored = match tx.entry(key).map(|entry| (entry.value(), entry.version())) {
        None => None,
        Some((Value::String(_), stored)) if stored.is_some() || expected.is_none() => stored,
        Some(_) => return Err(CommandError::WRONG_TYPE),
    };
    if stored != expected {
        return Err(CommandError::fixed("ERR version mismatch"));
    }
    let version = stored.unwrap_or(0).saturating_add(1);
    tx.reply
        .integer(version.try_into().map_err(|_| CommandError::OVERFLOW)?);
    tx.emit(key, StringEdit::SetVersioned { value, version });
    Ok(())
}
