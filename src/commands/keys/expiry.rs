//! Setting, clearing and reading a key's deadline.

use crate::commands::deadline::{Condition, TimeForm};
use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::KeyEdit;
use crate::resp::{excerpt, parse_i64};
use crate::store::Entry;

const REPLY_NO_KEY: i64 = -2;
const REPLY_NO_DEADLINE: i64 = -1;

/// `EXPIRE`, `PEXPIRE`, `EXPIREAT` and `PEXPIREAT`.
pub fn expire(tx: &mut Txn, mut args: Args, form: TimeForm, command: &str) -> Result {
    let (key, amount) = (args.bytes()?, args.bytes()?);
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

/// Each condition has its own place in the result, so that repeating one changes nothing.
fn parse_conditions(mut args: Args) -> Result<[Option<Condition>; 4]> {
    let mut given = [None; 4];
    while let Some(condition) = args.one_of(Condition::KEYWORDS) {
        given[condition as usize] = Some(condition);
    }
    let has = |condition| given.contains(&Some(condition));
    if let Some(unknown) = args.next() {
        let text = format!("ERR Unsupported option {}", excerpt(unknown));
        Err(CommandError::new(text))
    } else if has(Condition::Nx) && given.iter().flatten().count() > 1 {
        Err(CommandError::fixed(
            "ERR NX and XX, GT or LT options at the same time are not compatible",
        ))
    } else if has(Condition::Gt) && has(Condition::Lt) {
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

/// Gives a key of the selected database this deadline, or deletes it if that has passed.
pub fn change_deadline(tx: &mut Txn, entry: &Entry, deadline: Option<u64>) {
    if deadline.is_some_and(|deadline| deadline <= tx.now) {
        tx.emit(entry.key(), KeyEdit::Delete);
    } else if deadline != entry.deadline() {
        tx.emit(entry.key(), KeyEdit::SetDeadline(deadline));
    }
}

/// `TTL`, `PTTL`, `EXPIRETIME` and `PEXPIRETIME`.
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
