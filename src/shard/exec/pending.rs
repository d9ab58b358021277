//! The pending record holds what a request has emitted. It is committed or discarded here.

use super::group_rules::check_can_be_shown;
use super::growth::Growth;
use crate::shard::db::WriteError;
use crate::shard::origin::Origin;
use crate::shard::sessions::Session;
use crate::shard::state::Shard;

/// Commits the pending record of a single command, after the expiries that it has met. Returns
/// whether the command wrote.
#[inline]
pub fn commit_command(shard: &mut Shard) -> Result<bool, WriteError> {
    let pending = &mut shard.exec.pending;
    if pending.ops.is_empty() && pending.due.is_empty() && pending.messages.is_empty() {
        return Ok(false);
    }
    let now = shard.context.now_ms();
    let mut expired_keys = 0;
    for due in shard.db.take_due(pending, 0, now) {
        expired_keys += u64::from(shard.db.stage_expiry(&due.key, due.fields_max, now));
    }
    commit_pending(shard, Origin::Command, expired_keys).or_else(|error| fail(shard, error))
}

/// Commits the pending record, and then sends its messages. Returns whether it had any ops. After
/// an error the caller must call `fail`.
#[inline]
pub fn commit_pending(
    shard: &mut Shard,
    origin: Origin,
    expired_keys: u64,
) -> Result<bool, WriteError> {
    let pending = &mut shard.exec.pending;
    let ops = pending.ops.bytes();
    shard
        .db
        .commit(origin, ops, &mut shard.observers, &mut shard.context)?;
    shard.context.stats.expired_on_access += expired_keys;
    let wrote = !pending.ops.is_empty();
    pending.ops.clear();
    if !pending.restored.is_empty() {
        restore_usage(shard);
    }
    publish_pending(shard);
    Ok(wrote)
}

/// Gives the keys of `RESTORE` the idle time or the frequency that the command asked for.
#[cold]
fn restore_usage(shard: &mut Shard) {
    let keyspace = shard.db.keyspace();
    for restored in shard.exec.pending.restored.drain(..) {
        if let Some(entry) = keyspace.database(restored.db).get(&restored.key) {
            let usage = &keyspace.usage;
            usage.restore(entry, restored.idle_seconds, restored.frequency);
        }
    }
}

/// Sends the messages of a command or transaction that has succeeded.
#[inline]
pub fn publish_pending(shard: &mut Shard) {
    if !shard.exec.pending.messages.is_empty() {
        let messages = std::mem::take(&mut shard.exec.pending.messages);
        let depends_on = shard.log().needed_for_messages();
        shard
            .observers
            .publish(messages, depends_on, &mut shard.context);
    }
}

/// Cleans up after a commit that found no room. A read does not fail for that: the keys that it
/// found expired merely stay hidden.
pub fn fail(shard: &mut Shard, error: WriteError) -> Result<bool, WriteError> {
    if shard.exec.pending.ops.is_empty() {
        shard.db.discard(&mut shard.observers, &mut shard.context);
        return Ok(false);
    }
    discard_pending(shard);
    Err(error)
}

/// Discards a request that has found no memory for its data or its reply, and returns what becomes
/// of it. `is_partial` tells that the request was stopped before its end.
#[cold]
pub fn fail_for_memory(
    shard: &mut Shard,
    session: &mut Session,
    growth: Option<Growth>,
    is_partial: bool,
) -> WriteError {
    discard_pending(shard);
    match growth {
        Some(growth) => growth.refusal(session, is_partial),
        None => WriteError::Backpressure,
    }
}

fn discard_pending(shard: &mut Shard) {
    let pending = &mut shard.exec.pending;
    pending.ops.clear();
    pending.due.clear();
    pending.messages.clear();
    pending.restored.clear();
    shard.db.discard(&mut shard.observers, &mut shard.context);
    shard.db.fills_mut().roll_back(0);
}

/// Makes a request's changes to cache-fill claims final, and wakes those who waited for a claim.
#[inline]
pub fn settle_fills(shard: &mut Shard) {
    if !shard.db.fills().is_committed() {
        for (db, key) in shard.db.fills_mut().commit() {
            shard.observers.blocked.mark_ready(db, key);
        }
    }
}

/// Makes the session's reply wait for record `reflected`, which is the last that it can reflect.
#[inline]
pub fn hold_reply(
    shard: &Shard,
    session: &mut Session,
    reflected: u64,
    wrote: bool,
) -> Result<(), WriteError> {
    let needed = shard.log().needed_to_show(reflected)?;
    if session.client.skips_replicas {
        session.hold.until_logged(needed, &shard.context);
    } else {
        if !wrote {
            check_can_be_shown(shard, needed)?;
        }
        session.hold.until_committed(needed, &shard.context);
    }
    if wrote {
        session.client.last_write = reflected;
    }
    Ok(())
}

/// Makes the session's reply wait for all records so far.
#[inline]
pub fn hold_reply_for_all(
    shard: &Shard,
    session: &mut Session,
    wrote: bool,
) -> Result<(), WriteError> {
    hold_reply(shard, session, shard.log().last_sequence(), wrote)
}
