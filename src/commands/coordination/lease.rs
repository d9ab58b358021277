//! Leases, semaphores and `ONCE`.

use crate::commands::{Args, CommandError, Result, Txn};
use crate::record::{
    Cause, Change, CoordinationEdit, CoordinationValue, KeyEdit, Op, SemaphoreEdit, SemaphoreHolder,
};
use crate::store::Value;
use crate::store::coordination::Semaphore;

pub fn put(tx: &mut Txn, key: &[u8], guard: CoordinationValue, deadline: u64) {
    let deadline = Some(deadline);
    tx.emit(
        key,
        CoordinationEdit::Set {
            value: guard,
            deadline,
        },
    );
}

pub fn lease(tx: &mut Txn, mut args: Args) -> Result {
    let (key, deadline) = (args.bytes()?, args.deadline_after(1, tx.now)?);
    match tx.value(key) {
        None => {
            let token = tx.tokens.draw();
            put(tx, key, CoordinationValue::Lease { token }, deadline);
            tx.reply.integer(token as i64);
        }
        Some(Value::Guard(CoordinationValue::Lease { .. })) => tx.reply.null(),
        Some(_) => return Err(CommandError::WRONG_TYPE),
    }
    Ok(())
}

pub fn once(tx: &mut Txn, mut args: Args) -> Result {
    let (key, deadline) = (args.bytes()?, args.deadline_after(1, tx.now)?);
    let found = tx.value(key);
    match found {
        None => put(tx, key, CoordinationValue::Once, deadline),
        Some(Value::Guard(CoordinationValue::Once)) => {}
        Some(_) => return Err(CommandError::WRONG_TYPE),
    }
    tx.reply.flag(found.is_none());
    Ok(())
}

pub fn semaphore(tx: &mut Txn, mut args: Args) -> Result {
    let (key, max) = (args.bytes()?, args.within("max", 1..=u32::MAX.into())?);
    let deadline = args.deadline_after(1, tx.now)?;
    let found = match tx.value(key) {
        None => None,
        Some(Value::Semaphore(semaphore)) => Some(semaphore),
        Some(_) => return Err(CommandError::WRONG_TYPE),
    };
    // There is room if all but `max - 1` holders have lapsed.
    let surplus = found.and_then(|found| found.len().checked_sub(max as usize));
    if let (Some(found), Some(surplus)) = (found, surplus)
        && lapsed(found, tx.now).nth(surplus).is_none()
    {
        tx.reply.null();
        return Ok(());
    }
    // `RESTORE` can bring holders with any tokens.
    let is_free = |token: &u64| found.is_none_or(|found| found.deadline_of(*token).is_none());
    let token = std::iter::repeat_with(|| tx.tokens.draw())
        .find(is_free)
        .expect("the holders are finite");
    hold(tx, key, found, SemaphoreHolder { token, deadline });
    tx.reply.integer(token as i64);
    Ok(())
}

fn lapsed(semaphore: Semaphore, now: u64) -> impl Iterator<Item = u64> {
    (semaphore.holders()).map_while(move |holder| (holder.deadline <= now).then_some(holder.token))
}

/// The latest deadline of a holder other than `token`.
fn latest_besides(semaphore: Semaphore, token: u64) -> Option<u64> {
    Some(
        semaphore
            .holders()
            .rfind(|holder| holder.token != token)?
            .deadline,
    )
}

fn hold(tx: &mut Txn, key: &[u8], semaphore: Option<Semaphore>, holder: SemaphoreHolder) {
    tx.emit(key, SemaphoreEdit::Hold(vec![holder]));
    let lapsed = Vec::from_iter(
        semaphore
            .into_iter()
            .flat_map(|found| lapsed(found, tx.now)),
    );
    if !lapsed.is_empty() {
        tx.emit(key, SemaphoreEdit::Remove(lapsed));
    }
    let others = semaphore.and_then(|found| latest_besides(found, holder.token));
    end_at(tx, key, holder.deadline.max(others.unwrap_or(0)));
}

fn end_at(tx: &mut Txn, key: &[u8], deadline: u64) {
    if tx.peek(key).and_then(|entry| entry.deadline()) != Some(deadline) {
        tx.emit(key, KeyEdit::SetDeadline(Some(deadline)));
    }
}

enum Held<'k> {
    Nothing,
    Lease,
    Place(Semaphore<'k>),
}

/// Replies whether `token` holds anything.
fn find_held<'k>(tx: &mut Txn<'k>, key: &[u8], token: u64) -> Result<Held<'k>> {
    let held = match tx.value(key) {
        Some(Value::Guard(CoordinationValue::Lease { token: own })) if own == token => Held::Lease,
        Some(Value::Semaphore(semaphore)) if semaphore.deadline_of(token) > Some(tx.now) => {
            Held::Place(semaphore)
        }
        None | Some(Value::Guard(CoordinationValue::Lease { .. }) | Value::Semaphore(_)) => {
            Held::Nothing
        }
        Some(_) => return Err(CommandError::WRONG_TYPE),
    };
    tx.reply.flag(!matches!(held, Held::Nothing));
    Ok(held)
}

pub fn renew(tx: &mut Txn, mut args: Args) -> Result {
    let (key, token, deadline) = (args.bytes()?, args.u64()?, args.deadline_after(1, tx.now)?);
    match find_held(tx, key, token)? {
        Held::Nothing => {}
        Held::Lease => end_at(tx, key, deadline),
        Held::Place(semaphore) => hold(
            tx,
            key,
            Some(semaphore),
            SemaphoreHolder { token, deadline },
        ),
    }
    Ok(())
}

pub fn release(tx: &mut Txn, mut args: Args) -> Result {
    let (key, token) = (args.bytes()?, args.u64()?);
    let others = match find_held(tx, key, token)? {
        Held::Nothing => return Ok(()),
        Held::Lease => None,
        Held::Place(semaphore) => {
            latest_besides(semaphore, token).filter(|deadline| *deadline > tx.now)
        }
    };
    let change: Change = match others {
        Some(_) => SemaphoreEdit::Remove(vec![token]).into(),
        None => KeyEdit::Delete.into(),
    };
    tx.emit_op(&Op {
        cause: Cause::Release,
        db: tx.db,
        key,
        change,
    });
    others
        .into_iter()
        .for_each(|deadline| end_at(tx, key, deadline));
    Ok(())
}
