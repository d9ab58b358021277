//! These commands set, clear and read a key's deadline.

use crate::commands::deadline::{ExpireCondition, TimeForm};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::KeyEdit;
use crate::resp::{excerpt, parse_i64};
use crate::store::Entry;

const REPLY_NO_KEY: i64 = -2;
const REPLY_NO_DEADLINE: i64 = -1;

/// Runs `EXPIRE`, `PEXPIRE`, `EXPIREAT` or `PEXPIREAT`.
pub fn expire(tx: &mut Txn, mut args: Args, form: TimeForm, command: &str) -> Result {
    let key = args.bytes()?;
    let amount = args.bytes()?;
    let conditions = parse_conditions(args)?;
    let amount = parse_i64(amount).ok_or(CommandError::NOT_AN_INTEGER)?;
    let deadline = form.deadline(amount, tx.now, command)?;
    let entry = tx.entry(key).filter(|entry| {
        let mut conditions = conditions.iter().flatten();
        conditions.all(|condition| condition.allows(entry.deadline(), deadline))
    });
    if let Some(entry) = entry {
        change_deadline(tx, entry, Some(deadline.try_into().unwrap_or(0)));
    }
    tx.reply.flag(entry.is_some());
    Ok(())
}

/// Parses `NX`, `XX`, `GT` and `LT`. Each condition has its own index in the result, so that
/// repeating a condition changes nothing.
fn parse_conditions(mut args: Args) -> Result<[Option<ExpireCondition>; 4]> {
    let mut given = [None; 4];
    while let Some(condition) = args.one_of(ExpireCondition::KEYWORDS) {
        given[condition as usize] = Some(condition);
    }
    let has = |condition| given.contains(&Some(condition));
    if let Some(unknown) = args.next() {
        let text = format!("ERR Unsupported option {}", excerpt(unknown));
        Err(CommandError::new(text))
    } else if has(ExpireCondition::Nx) && given.iter().flatten().count() > 1 {
        Err(CommandError::fixed(
            "ERR NX and XX, GT or LT options at the same time are not compatible",
        ))
    } else if has(ExpireCondition::Gt) && has(ExpireCondition::Lt) {
        Err(CommandError::fixed(
            "ERR GT and LT options at the same time are not compatible",
        ))
    } else {
        Ok(given)
    }
}

pub fn persist(tx: &mut Txn, mut args: Args) -> Result {
    let entry = tx.entry(args.bytes()?);
    if let Some(entry) = entry {
        change_deadline(tx, entry, None);
    }
    tx.reply.flag(entry.and_then(Entry::deadline).is_some());
    Ok(())
}

/// Sets the deadline of a key in the selected database, or deletes the key if the deadline has
/// passed.
pub fn change_deadline(tx: &mut Txn, entry: &Entry, deadline: Option<u64>) {
    if deadline.is_some_and(|deadline| deadline <= tx.now) {
        tx.emit(entry.key(), KeyEdit::Delete);
    } else if deadline != entry.deadline() {
        tx.emit(entry.key(), KeyEdit::SetDeadline(deadline));
    }
}

/// Runs `TTL`, `PTTL`, `EXPIRETIME` or `PEXPIRETIME`.
pub fn report_deadline(tx: &mut Txn, mut args: Args, form: TimeForm) -> Result {
    let nearest_second = |millis: u64| millis.saturating_add(500) / 1000;
    let answer = match tx.peek(args.bytes()?).map(Entry::deadline) {
        None => REPLY_NO_KEY,
        Some(None) => REPLY_NO_DEADLINE,
        Some(Some(deadline)) => {
            let amount = match form {
                TimeForm::Seconds => nearest_second(deadline - tx.now),
                TimeForm::Millis => deadline - tx.now,
                TimeForm::UnixSeconds => nearest_second(deadline),
                TimeForm::UnixMillis => deadline,
            };
            amount.try_into().unwrap_or(i64::MAX)
        }
    };
    tx.reply.integer(answer);
    Ok(())
}
