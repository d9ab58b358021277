//! `DUMP` serializes a value and `RESTORE` recreates it. A payload is the ops that build the value,
//! between a magic number and a checksum.

use crate::commands::txn::RestoredUsage;
use crate::commands::{Args, CommandError, OpAllowance, Result, Txn};
use crate::record::{
    self, Cause, Change, CoordinationEdit, Expiry, HashEdit, KeyEdit, ListEdit, Op, OpBuffer,
    SemaphoreEdit, SetEdit, StreamEdit, StringEdit, ZsetEdit,
};
use crate::store::{Keyspace, apply};

/// The start of every payload. The last byte is the format's version.
const MAGIC: &[u8] = b"RUVIODMP\x01";
/// The most memory that a restored value may take. A few bytes of payload can describe a large
/// Bloom filter that is empty.
const RESTORED_BYTES_MAX: usize = 1 << 30;
/// A restored hash field must have a deadline below this.
const FIELD_DEADLINE_LIMIT: u64 = 1 << 48;
const BAD_FORMAT: CommandError = CommandError::fixed("ERR Bad data format");

pub fn dump(tx: &mut Txn, mut args: Args) -> Result {
    let Some(entry) = tx.entry(args.bytes()?) else {
        tx.reply.null();
        return Ok(());
    };
    let mut ops = OpBuffer::default();
    let limit = tx.config.max_value_bytes;
    entry.describe_untimed(entry.value_at(tx.now), |change| {
        if ops.len() <= limit {
            ops.push(&op_on_empty_key(change));
        }
    });
    let mut payload = [MAGIC, ops.bytes()].concat();
    payload.extend(crc32fast::hash(&payload).to_le_bytes());
    if payload.len() > limit {
        return Err(CommandError::new(format!(
            "ERR the payload would be too large for RESTORE (max-value-bytes is {limit})"
        )));
    }
    tx.reply.bulk(payload);
    Ok(())
}

fn op_on_empty_key(change: Change) -> Op {
    Op {
        cause: Cause::Command,
        db: 0,
        key: b"",
        change,
    }
}

#[derive(Default)]
struct RestoreOptions {
    may_replace: bool,
    is_absolute: bool,
    idle_seconds: Option<u64>,
    frequency: Option<u8>,
}

impl RestoreOptions {
    fn parse(mut args: Args) -> Result<Self> {
        let mut options = Self::default();
        while !args.is_empty() {
            if args.keyword("REPLACE") {
                options.may_replace = true;
            } else if args.keyword("ABSTTL") {
                options.is_absolute = true;
            } else if options.frequency.is_none() && args.keyword("IDLETIME") {
                let invalid = CommandError::fixed("ERR Invalid IDLETIME value, must be >= 0");
                options.idle_seconds = Some(args.i64()?.try_into().map_err(|_| invalid)?);
            } else if options.idle_seconds.is_none() && args.keyword("FREQ") {
                let invalid =
                    CommandError::fixed("ERR Invalid FREQ value, must be >= 0 and <= 255");
                options.frequency = Some(args.i64()?.try_into().map_err(|_| invalid)?);
            } else {
                return Err(CommandError::SYNTAX);
            }
        }
        Ok(options)
    }
}

pub fn restore(tx: &mut Txn, mut args: Args) -> Result {
    let key = args.bytes()?;
    let mut ttl = args.split_off(1).ok_or(CommandError::SYNTAX)?;
    let payload = args.bytes()?;
    let RestoreOptions {
        may_replace,
        is_absolute,
        idle_seconds,
        frequency,
    } = RestoreOptions::parse(args)?;
    if tx.delete(key) && !may_replace {
        return Err(CommandError::fixed(
            "BUSYKEY Target key name already exists.",
        ));
    }
    let deadline = match ttl.i64()? {
        ..0 => return Err(CommandError::fixed("ERR Invalid TTL value, must be >= 0")),
        0 => None,
        at if is_absolute => Some(at as u64),
        ms => Some(ms.checked_add_unsigned(tx.now).ok_or(CommandError::fixed(
            "ERR invalid expire time in 'restore' command",
        ))? as u64),
    };
    let scratch = rebuild(payload, &mut tx.pending.allowance)?;
    let entry = scratch.database(0).get(b"").ok_or(BAD_FORMAT)?;
    tx.reply.ok();
    if entry.is_expired(tx.now) || deadline.is_some_and(|deadline| deadline <= tx.now) {
        return Ok(());
    }
    // What is logged is our own description of the value, never the client's ops.
    entry.describe_untimed(entry.value_at(tx.now), |change| tx.emit(key, change));
    if deadline.is_some() {
        tx.emit(key, KeyEdit::SetDeadline(deadline));
    }
    if idle_seconds.is_some() || frequency.is_some() {
        let db = tx.db;
        let key = key.into();
        tx.pending.restored.push(RestoredUsage {
            db,
            key,
            idle_seconds,
            frequency,
        });
    }
    Ok(())
}

/// Builds the value under the empty key of a scratch keyspace, where no op can do harm. If the
/// value exceeds the allowance, `allowance` is left holding how much the value needs.
fn rebuild(payload: &[u8], allowance: &mut Option<OpAllowance>) -> Result<Keyspace> {
    let checked = payload
        .split_last_chunk()
        .filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum);
    let ops = checked.and_then(|(body, _)| body.strip_prefix(MAGIC));
    let ops = ops.ok_or(CommandError::fixed(
        "ERR DUMP payload version or checksum are wrong",
    ))?;
    // The scratch copy is gone before the command's own ops are applied, so each counts by itself.
    let mut scratch = Keyspace::default();
    let mut scratch_allowance = *allowance;
    for op in record::ops(ops) {
        let op = op.and_then(|op| op.decode()).map_err(|_| BAD_FORMAT)?;
        if (op.cause, op.db, op.key) != (Cause::Command, 0, b"") || !can_be_dumped(&op.change) {
            return Err(BAD_FORMAT);
        }
        if scratch_allowance
            .as_mut()
            .is_none_or(|allowance| allowance.admit(&op))
        {
            apply(&mut scratch, &op, None).map_err(|_| BAD_FORMAT)?;
        }
        if scratch.memory_bytes(1) > RESTORED_BYTES_MAX {
            return Err(BAD_FORMAT);
        }
    }
    if scratch_allowance.is_some_and(|allowance| allowance.is_exceeded()) {
        *allowance = scratch_allowance;
        return Err(OpAllowance::EXCEEDED);
    }
    Ok(scratch)
}

/// Returns whether `DUMP` can produce this change. Other changes could take long to apply, or pad a
/// string to any length.
fn can_be_dumped(change: &Change) -> bool {
    match change {
        Change::String(StringEdit::Set { expiry, .. }) => *expiry == Expiry::Never,
        Change::Hash(HashEdit::SetDeadline { deadline, .. }) => {
            deadline.is_some_and(|deadline| deadline < FIELD_DEADLINE_LIMIT)
        }
        Change::Json(edit) => edit.whole_document().is_some(),
        Change::Coordination(CoordinationEdit::Set { deadline, .. }) => deadline.is_none(),
        Change::String(StringEdit::SetVersioned { .. })
        | Change::Semaphore(SemaphoreEdit::Hold(_))
        | Change::Stream(StreamEdit::Delay(_))
        | Change::List(ListEdit::Push { .. })
        | Change::Hash(HashEdit::Set(_))
        | Change::Set(SetEdit::Add(_))
        | Change::Zset(ZsetEdit::Add(_))
        | Change::Stream(
            StreamEdit::Add(_) | StreamEdit::SetCounters { .. } | StreamEdit::Group { .. },
        )
        | Change::Bloom(_) => true,
        _ => false,
    }
}
