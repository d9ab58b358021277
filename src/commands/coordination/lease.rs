//! `LEASE` and `SEMAPHORE` hand out locks that expire, and `ONCE` lets only its first caller go
//! ahead.

use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::{
    Cause, Change, CoordinationEdit, CoordinationValue, KeyEdit, Op, SemaphoreEdit, SemaphoreHolder,
};
use crate::store::Value;
use crate::store::coordination::Semaphore;

/// Replaces the value of `key` with a lease, a `ONCE` marker or a rate limiter that expires at
/// `deadline`.
pub fn store_with_deadline(tx: &mut Txn, key: &[u8], value: CoordinationValue, deadline: u64) {
    let deadline = Some(deadline);
    tx.emit(key, CoordinationEdit::Set { value, deadline });
}

pub fn lease(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let deadline = args.deadline_after(1, tx.now)?;
    match tx.value(key) {
        None => {
            let token = tx.tokens.draw();
            store_with_deadline(tx, key, CoordinationValue::Lease { token }, deadline);
            tx.reply.integer(token as i64);
        }
        Some(Value::Coordination(CoordinationValue::Lease { .. })) => tx.reply.null(),
        Some(_) => return Err(CommandError::WRONG_TYPE),
    }
    Ok(())
}

pub fn once(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let deadline = args.deadline_after(1, tx.now)?;
    let found = tx.value(key);
    match found {
        None => store_with_deadline(tx, key, CoordinationValue::Once, deadline),
        Some(Value::Coordination(CoordinationValue::Once)) => {}
        Some(_) => return Err(CommandError::WRONG_TYPE),
    }
    tx.reply.flag(found.is_none());
    Ok(())
}

pub fn semaphore(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let max = args.within("max", 1..=u32::MAX.into())?;
    let deadline = args.deadline_after(1, tx.now)?;
    let found = match tx.value(key) {
        None => None,
        Some(Value::Semaphore(semaphore)) => Some(semaphore),
        Some(_) => return Err(CommandError::WRONG_TYPE),
    };
    // There is room if at most `max - 1` holders have not expired.
    let surplus = found.and_then(|found| found.len().checked_sub(max as usize));
    if let (Some(found), Some(surplus)) = (found, surplus)
        && expired_tokens(found, tx.now).nth(surplus).is_none()
    {
        tx.reply.null();
        return Ok(());
    }
    // `RESTORE` can bring holders with any tokens.
    let is_free = |token: &u64| found.is_none_or(|found| found.deadline_of(*token).is_none());
    let token = std::iter::repeat_with(|| tx.tokens.draw())
        .find(is_free)
        .expect("the holders are finite");
    set_holder(tx, key, found, SemaphoreHolder { token, deadline });
    tx.reply.integer(token as i64);
    Ok(())
}

/// Returns the tokens of the holders that have expired.
fn expired_tokens(semaphore: Semaphore, now: u64) -> impl Iterator<Item = u64> {
    semaphore
        .holders()
        .map_while(move |holder| (holder.deadline <= now).then_some(holder.token))
}

/// Returns the latest deadline of a holder other than `token`.
fn latest_besides(semaphore: Semaphore, token: u64) -> Option<u64> {
    let latest = semaphore.holders().rfind(|holder| holder.token != token)?;
    Some(latest.deadline)
}

/// Adds or renews a holder, removes the expired holders, and makes the key expire with its last
/// holder.
fn set_holder(tx: &mut Txn, key: &[u8], semaphore: Option<Semaphore>, holder: SemaphoreHolder) {
    tx.emit(key, SemaphoreEdit::Hold(vec![holder]));
    let expired_tokens = Vec::from_iter(
        semaphore
            .into_iter()
            .flat_map(|found| expired_tokens(found, tx.now)),
    );
    if !expired_tokens.is_empty() {
        tx.emit(key, SemaphoreEdit::Remove(expired_tokens));
    }
    let others_deadline = semaphore.and_then(|found| latest_besides(found, holder.token));
    set_deadline(tx, key, holder.deadline.max(others_deadline.unwrap_or(0)));
}

fn set_deadline(tx: &mut Txn, key: &[u8], deadline: u64) {
    if tx.peek(key).and_then(|entry| entry.deadline()) != Some(deadline) {
        tx.emit(key, KeyEdit::SetDeadline(Some(deadline)));
    }
}

/// What a fencing token holds at a key.
enum Held<'k> {
    Nothing,
    Lease,
    Permit(Semaphore<'k>),
}

/// Returns what `token` holds at `key`, and replies with whether it holds anything.
fn find_held<'k>(tx: &mut Txn<'k>, key: &[u8], token: u64) -> Result<Held<'k>> {
    let held = match tx.value(key) {
        Some(Value::Coordination(CoordinationValue::Lease { token: own })) if own == token => {
            Held::Lease
        }
        Some(Value::Semaphore(semaphore)) if semaphore.deadline_of(token) > Some(tx.now) => {
            Held::Permit(semaphore)
        }
        None | Some(Value::Coordination(CoordinationValue::Lease { .. }) | Value::Semaphore(_)) => {
            Held::Nothing
        }
        Some(_) => return Err(CommandError::WRONG_TYPE),
    };
    tx.reply.flag(!matches!(held, Held::Nothing));
    Ok(held)
}

pub fn renew(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let token = args.u64()?;
    let deadline = args.deadline_after(1, tx.now)?;
    match find_held(tx, key, token)? {
        Held::Nothing => {}
        Held::Lease => set_deadline(tx, key, deadline),
        Held::Permit(semaphore) => set_holder(
            tx,
            key,
            Some(semaphore),
            SemaphoreHolder { token, deadline },
        ),
    }
    Ok(())
}

pub fn release(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let token = args.u64()?;
    let others_deadline = match find_held(tx, key, token)? {
        Held::Nothing => return Ok(()),
        Held::Lease => None,
        Held::Permit(semaphore) => {
            latest_besides(semaphore, token).filter(|deadline| *deadline > tx.now)
        }
    };
    let change: Change = match others_deadline {
        Some(_) => SemaphoreEdit::Remove(vec![token]).into(),
        None => KeyEdit::Delete.into(),
    };
    tx.emit_op(&Op {
        cause: Cause::Release,
        db: tx.db,
        key,
        change,
    });
    if let Some(deadline) = others_deadline {
        set_deadline(tx, key, deadline);
    }
    Ok(())
}
