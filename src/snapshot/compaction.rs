//! Compaction makes the next snapshot from a snapshot and the log after it. It does not use the
//! live keyspace.

use std::collections::HashSet;

use xxhash_rust::xxh3::xxh3_64;

use super::apply::apply_stored;
use super::base::position_of;
use super::format::{SnapshotReader, SnapshotWriter};
use super::partitioned_log::PartitionedLog;
use crate::log::{NewFile, Position, Result, SnapshotFile, StorageDir, StoredShard};
use crate::record::{Cause, ConsumerEdit, Op, PARTITIONS, TokenEdit};
use crate::store::{Keyspace, apply};

/// Writes the snapshot at `target` into `output`, a new file in `into`, which is a directory of the
/// same history. The caller publishes the snapshot.
///
/// Also returns a keyspace that holds the snapshot's bookkeeping and no keys. The snapshot's floor
/// for fencing tokens is at least `token_floor`. `threads` is the number of threads that compress.
pub fn compact_log(
    log: StoredShard,
    base: Option<SnapshotFile>,
    target: Position,
    into: &StorageDir,
    output: NewFile,
    token_floor: u64,
    threads: usize,
) -> Result<(SnapshotFile, NewFile, Keyspace)> {
    let start = position_of(base);
    let mut base = base
        .map(|base| SnapshotReader::open(log, base))
        .transpose()?;
    let bookkeeping = base.as_ref().map(SnapshotReader::bookkeeping);
    let mut bookkeeping = bookkeeping.transpose()?.unwrap_or_default();
    let floor = Op::of_shard(b"", TokenEdit::RaiseFloor(token_floor));
    apply(&mut bookkeeping, &floor, None).expect("any floor fits");
    let mut ops = PartitionedLog::new(log, start, target.point, into, output.path.clone());
    let last_change = match ops.scan(|op| apply_stored(&mut bookkeeping, op))? {
        Some(sequence) => sequence,
        None => base.as_ref().map_or(Ok(0), SnapshotReader::last_change)?,
    };
    advance_consumers(&mut bookkeeping, last_change, target.point.sequence);
    let note = (last_change < target.point.sequence)
        .then(|| Op::of_shard(b"", ConsumerEdit::NoteLastChange(last_change)));

    let mut out = SnapshotWriter::over(output, into.identity, log.shard, target)?;
    out.threads = threads;
    out.set_bookkeeping(bookkeeping.describe_bookkeeping().chain(note));
    for partition in 0..PARTITIONS {
        out.begin_partition(partition)?;
        if !ops.is_empty(partition) {
            compact_partition(partition, base.as_mut(), &mut ops, &mut out)?;
        } else if let Some(base) = &mut base {
            out.copy_partition(base)?;
        }
    }
    let (snapshot, new) = out.finish()?;
    Ok((snapshot, new, bookkeeping))
}

/// Moves the consumers that have had the last change up to record `last`. An acknowledgement is a
/// record after the position that it stores, so even a consumer with no lag would otherwise need the
/// log from before the snapshot.
fn advance_consumers(bookkeeping: &mut Keyspace, last_change: u64, last: u64) {
    for (name, mut position) in bookkeeping.consumers().clone() {
        if (last_change..last).contains(&position.sequence) {
            position.sequence = last;
            let op = Op::of_shard(&name, ConsumerEdit::Set(position));
            apply(bookkeeping, &op, None).expect("any position fits");
        }
    }
}

/// Compacts one partition. Only the keys that the log touches are loaded, and the others are copied
/// as bytes.
fn compact_partition(
    partition: usize,
    base: Option<&mut SnapshotReader>,
    ops: &mut PartitionedLog,
    out: &mut SnapshotWriter,
) -> Result {
    let mut keyspace = Keyspace::default();
    if let Some(base) = base {
        // Two keys with one hash only cost the load of a key that could have been copied.
        let mut touched = HashSet::<_, foldhash::fast::RandomState>::default();
        ops.read(partition, |op| {
            touched.insert(xxh3_64(
                op.envelope().map_err(|error| error.to_string())?.key,
            ));
            Ok(())
        })?;
        let is_touched = |key| ops.has_shard_wide() || touched.contains(&key);
        base.read_partition(partition, |op| match op.envelope() {
            Ok(envelope) if !is_touched(xxh3_64(envelope.key)) => out.push_raw(op).map(Ok),
            _ => Ok(apply_stored(&mut keyspace, op)),
        })?;
    }
    ops.read(partition, |op| apply_stored(&mut keyspace, op))?;

    for (db, database) in keyspace.databases() {
        for entry in database.iter() {
            let mut result = Ok(());
            entry.describe(entry.value(), |change| {
                if result.is_ok() {
                    result = out.push(&Op {
                        cause: Cause::Command,
                        db,
                        key: entry.key(),
                        change,
                    });
                }
            });
            result?;
        }
    }
    Ok(())
}
