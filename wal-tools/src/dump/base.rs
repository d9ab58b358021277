//! With `--base`, a dump starts with the whole data set.

use std::ops::Range;

use ruvio::log::{ReadLimit, SnapshotFile, StoredShard, Tail, VisitResult};
use ruvio::record::{Cause, OpBuffer, PARTITIONS};
use ruvio::snapshot::{Replay, SnapshotReader, check_base, position_of, with_newest_intact};

use super::dumper::Dumper;
use super::reader::ShardReader;
use crate::error::{Error, Result};
use crate::history::{KeyOwners, RecoveryTarget, StoredHistory};

impl Dumper<'_> {
    /// Shows the newest intact snapshot of a directory's only shard, and the log after the
    /// snapshot.
    pub fn show_base_and_log(
        &mut self,
        history: &StoredHistory,
        shard: usize,
        cores: usize,
    ) -> Result<ShardReader> {
        let (chain, last) = match self.options.end() {
            Some(target) => {
                let (chain, positions) = history.locate(target)?;
                (chain, positions[shard].point.sequence)
            }
            None => (history.newest(), u64::MAX),
        };
        let log = history.log(chain, shard);
        // Nothing can be taken back once it is shown, so the snapshot is checked first.
        let (base, _) =
            with_newest_intact(log.files, last, |base| check_base(log, base).map(|()| base))?;
        if self.options.for_replay && has_migration(log, base, ReadLimit::through(last))? {
            return Ok(self
                .show_final_state(history, shard..shard + 1, cores)?
                .remove(0));
        }
        if let Some(base) = base {
            let point = chain.recovery_point(shard, base.position);
            let mut snapshot = SnapshotReader::open(log, base)?;
            for partition in 0..PARTITIONS {
                snapshot.read_partition(partition, |op| self.show(point, op, true))?;
            }
        }
        let mut reader = ShardReader::new(shard, position_of(base), 0, last);
        self.show_new_records(history, chain, &mut reader)?;
        Ok(reader)
    }

    /// Shows each key once, as it is at the end of the dump. This takes the place of snapshot and
    /// log where the order between several shards' logs would matter. One shard is loaded at a
    /// time.
    pub fn show_final_state(
        &mut self,
        history: &StoredHistory,
        shards: Range<usize>,
        cores: usize,
    ) -> Result<Vec<ShardReader>> {
        let (chain, ends) = history.locate(self.options.end().unwrap_or(RecoveryTarget::Latest))?;
        let owners = KeyOwners::at(history, chain, &ends)?;
        if let Some(migration) = owners.unmatched {
            let reason = format!(
                "has only one half of the migration of slots {}. If a server is running there, try \
                 again. If not, start one first",
                migration.slots
            );
            return Err(Error::refusing(history.root(), reason));
        }
        for shard in shards.clone() {
            let log = history.log(chain, shard);
            let end = ends[shard];
            let (keyspace, _) = with_newest_intact(log.files, end.point.sequence, |base| {
                let mut replay = Replay::load(log, base, cores)?;
                replay
                    .advance_to(end.point)
                    .map(|()| replay.into_keyspace())
            })?;
            let mut ops = OpBuffer::default();
            for entry in keyspace.database(0).iter() {
                if keyspace.hides(entry) || !owners.has(shard, entry.key()) {
                    continue;
                }
                ops.clear();
                entry.push_ops(Cause::Command, &mut ops);
                for op in ops.since(0) {
                    let shown = self.show(chain.recovery_point(shard, end), op, true)?;
                    shown.expect("the op was just encoded");
                }
            }
        }
        Ok(shards
            .map(|shard| ShardReader::new(shard, ends[shard], 0, u64::MAX))
            .collect())
    }
}

/// Returns whether slots are being imported in the base, or migrate in the log after the base.
fn has_migration(log: StoredShard, base: Option<SnapshotFile>, limit: ReadLimit) -> Result<bool> {
    let bookkeeping = base.map(|base| SnapshotReader::open(log, base)?.bookkeeping());
    let mut has_met = bookkeeping
        .transpose()?
        .is_some_and(|keyspace| keyspace.importing_slots().is_some());
    let read = Tail::after(position_of(base)).read_all(log, limit, |record| -> VisitResult {
        has_met |= record.slot_edit().is_some();
        Ok(Ok(()))
    });
    match read {
        // The dump shows what comes before the damage, and then reports it.
        Err(error) if !error.is_stored_damage() => Err(error.into()),
        _ => Ok(has_met),
    }
}
