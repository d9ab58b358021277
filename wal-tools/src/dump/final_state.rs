//! With `--base`, an export and a dump of several shards show each key once, as it is at the end of
//! the dump. Only that state tells what an export leaves out, and it does not depend on the order
//! between the shards' logs. One partition of one shard is in memory at a time.

use std::ops::Range;

use ruvio::log::{ReadLimit, VisitResult};
use ruvio::record::{self, Cause, Change, Op, OpBuffer, PARTITIONS, RawOp};
use ruvio::snapshot::{PartitionedOps, apply_stored};
use ruvio::store::{Entry, Keyspace, UndoLog, apply, finish_deferred, roll_back};

use super::deadlines::ops_in_temp_file;
use super::dumper::Dumper;
use super::export::describe;
use super::reader::ShardReader;
use crate::error::{Error, Result};
use crate::history::{KeyOwners, LogChain, RecoveryPoint, RecoveryTarget, StoredHistory};

impl Dumper<'_> {
    /// Shows the keys of `shards`, and returns readers for the records after the state shown.
    pub fn show_final_state(
        &mut self,
        history: &StoredHistory,
        shards: Range<usize>,
    ) -> Result<Vec<ShardReader>> {
        let target = self.options.end().unwrap_or(RecoveryTarget::Latest);
        let located = self.unless_damaged(history.locate(target))?;
        let mut owners = KeyOwners::default();
        if let Some((chain, ends)) = &located {
            let found = KeyOwners::at(history, chain, ends).map_err(Error::from);
            owners = self.unless_damaged(found)?.unwrap_or(owners);
        }
        if let Some(migration) = owners.unmatched {
            let reason = format!(
                "has only one half of the migration of slots {}. If a server is running there, try \
                 again. If not, start one first",
                migration.slots
            );
            return Err(Error::refusing(history.root(), reason));
        }
        let chain = located.as_ref().map_or(history.newest(), |found| found.0);
        let mut readers = Vec::new();
        for shard in shards {
            let last = located.as_ref().map(|(_, ends)| ends[shard].point.sequence);
            readers.push(self.show_shard(history, chain, shard, last, &owners)?);
        }
        Ok(readers)
    }

    /// Shows a shard's keys after record `last`, which is unknown only if the log is damaged.
    fn show_shard(
        &mut self,
        history: &StoredHistory,
        chain: &LogChain,
        shard: usize,
        last: Option<u64>,
        owners: &KeyOwners,
    ) -> Result<ShardReader> {
        let mut base = self.open_base(history, chain, shard, last)?;
        let stored = base.snapshot.as_ref().map(|base| base.bookkeeping());
        let mut bookkeeping = stored.transpose()?.unwrap_or_default();
        // Each partition needs the state of the slots, which says what keys are hidden.
        let mut slot_ops = OpBuffer::default();
        for op in bookkeeping.describe_bookkeeping() {
            if matches!(op.change, Change::Shard(_)) {
                slot_ops.push(&op);
            }
        }

        let mut reader = ShardReader::new(shard, base.position, 0, last.unwrap_or(u64::MAX));
        self.salvage_if_damaged(history, chain, &mut reader)?;
        let last = match last {
            Some(last) => last,
            None => reader.last_to_show(self.options, history, chain)?,
        };
        let mut logged = ops_in_temp_file()?;
        let limit = ReadLimit::through(last);
        reader.read(self.options, history, chain, limit, |_, record, _| {
            self.sort_ops(record.ops, &mut logged, &mut bookkeeping)
        })?;
        let end = reader.tail.position;
        let point = chain.recovery_point(shard, end);

        for partition in 0..PARTITIONS {
            let mut keyspace = Keyspace::default();
            for op in slot_ops.since(0) {
                apply_stored(&mut keyspace, op).expect("a keyspace has described the op");
            }
            if let Some(snapshot) = &mut base.snapshot {
                self.read_partition(snapshot, partition, |dump, op| dump.load(&mut keyspace, op))?;
            }
            let mut failure = None;
            let read = logged.read(partition, |op| {
                self.load(&mut keyspace, op)
                    .unwrap_or_else(|error| Err(failure.insert(error).to_string()))
            });
            failure.map_or(read.map_err(Error::from), Err)?;
            for (db, database) in keyspace.databases() {
                for entry in database.iter() {
                    if !keyspace.hides(entry) && owners.has(shard, entry.key()) {
                        self.show_entry(point, db, entry)?;
                    }
                }
            }
        }
        if self.options.for_replay && self.glob.is_none() {
            for op in bookkeeping.describe_bookkeeping() {
                self.emit(point, &op, true)?;
            }
        }
        Ok(ShardReader::new(shard, end, 0, u64::MAX))
    }

    /// Applies a record's bookkeeping, and adds its ops on the wanted keys to `logged`.
    fn sort_ops(
        &self,
        ops: &[u8],
        logged: &mut PartitionedOps,
        bookkeeping: &mut Keyspace,
    ) -> VisitResult<Error> {
        for op in record::ops(ops) {
            match op.and_then(|op| Ok((op, op.envelope()?))) {
                Err(error) => return Ok(Err(error.to_string())),
                Ok((op, envelope)) if envelope.is_bookkeeping() => {
                    if let Err(fault) = apply_stored(bookkeeping, op) {
                        return Ok(Err(fault));
                    }
                }
                Ok((op, envelope)) if envelope.is_shard_wide() || self.is_wanted(envelope.key) => {
                    logged.push(op, envelope)?;
                }
                Ok(_) => {}
            }
        }
        Ok(Ok(()))
    }

    fn is_wanted(&self, key: &[u8]) -> bool {
        self.glob.as_ref().is_none_or(|glob| glob.matches(key))
    }

    /// Applies an op. After skipped damage, an op may need data that is lost, and is then left out.
    fn load(&mut self, keyspace: &mut Keyspace, op: RawOp) -> VisitResult<Error> {
        if self.glob.is_some()
            && op
                .envelope()
                .is_ok_and(|op| !op.is_shard_wide() && !self.is_wanted(op.key))
        {
            return Ok(Ok(()));
        }
        if !self.options.skips_damage {
            return Ok(apply_stored(keyspace, op));
        }
        let op = match op.decode() {
            Ok(op) => op,
            Err(error) => return Ok(Err(error.to_string())),
        };
        let mut undo_log = UndoLog::default();
        if apply(keyspace, &op, Some(&mut undo_log)).is_err() {
            roll_back(keyspace, undo_log);
            self.leave_out(&op, "a change that does not fit what is left of the data")?;
        }
        finish_deferred(keyspace);
        drop(keyspace.take_garbage());
        Ok(Ok(()))
    }

    fn show_entry(&mut self, point: RecoveryPoint, db: u8, entry: &Entry) -> Result {
        let for_replay = self.options.for_replay;
        // The target would delete an expired key at once, so nothing of it counts as left out.
        if for_replay && entry.deadline().is_some_and(|ms| ms <= self.now.0 / 1000) {
            return Ok(());
        }
        let mut shown = Ok(());
        let show = |change: Change| {
            if shown.is_ok() {
                let op = Op {
                    cause: Cause::Command,
                    db,
                    key: entry.key(),
                    change,
                };
                shown = self.emit(point, &op, true);
            }
        };
        if for_replay {
            describe(entry, show);
        } else {
            entry.describe(entry.value(), show);
        }
        shown
    }
}
