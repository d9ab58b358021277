//! A flush of several shards is one record in each shard's log. These functions keep the positions
//! at which the shards stop on one side of those records.

use ruvio::log::{self, Position, ReadLimit, StorageError, StoredShard, Tail, VisitResult};
use ruvio::snapshot::position_of;

use super::chain::LogChain;
use super::open::StoredHistory;
use super::seek::position_after;
use super::shard_state::shard_state_at;

impl StoredHistory {
    /// Adjusts the other shards' positions to the flushes that shard `named` includes. If
    /// `is_before_next` and that shard's next record is a flush, all shards stop just before that
    /// flush.
    pub(super) fn align_flushes_with_shard(
        &self,
        chain: &LogChain,
        positions: &mut [Position],
        named: usize,
        is_before_next: bool,
    ) -> log::Result {
        let ids = self.flush_ids(chain, positions)?;
        let id = ids[named];
        let next = positions[named].point.sequence + 1;
        let is_before_flush = is_before_next
            && next_flush(self.log(chain, named), positions[named], next, id)?.is_some();
        for shard in self.shards().filter(|shard| *shard != named) {
            let log = self.log(chain, shard);
            let position = &mut positions[shard];
            if ids[shard] > id {
                *position = self.before_flush(chain, shard, *position, id)?;
                continue;
            }
            // If this log ends before the record that is sought, the shard stays behind, and
            // `KeyOwners` counts it as flushed.
            let last = if is_before_flush {
                next_flush(log, *position, u64::MAX, id)?.map(|sequence| sequence - 1)
            } else if ids[shard] < id {
                next_flush(log, *position, u64::MAX, id - 1)?
            } else {
                None
            };
            if let Some(last) = last
                && let Some(found) = position_after(log, last)?
            {
                *position = found;
            }
        }
        Ok(())
    }

    /// Moves positions that were chosen by time back to before a flush that was still running at
    /// that time. A shard takes no write while a flush runs, so nothing else is left out.
    pub(super) fn leave_out_running_flush(
        &self,
        chain: &LogChain,
        positions: &mut [Position],
    ) -> log::Result {
        if positions.len() == 1 {
            return Ok(());
        }
        let ids = self.flush_ids(chain, positions)?;
        let lowest = ids.iter().copied().min().unwrap_or(0);
        let mut earlier = positions.to_vec();
        for shard in self.shards().filter(|shard| ids[*shard] > lowest) {
            let end = positions[shard];
            let log = self.log(chain, shard);
            if shard_state_at(log, log.files.oldest())?.flush_id > lowest {
                return Ok(());
            }
            earlier[shard] = self.before_flush(chain, shard, end, lowest)?;
            // Later records show that the flush was complete, on the primary of that time.
            if earlier[shard].point.sequence + 1 < end.point.sequence {
                return Ok(());
            }
        }
        positions.copy_from_slice(&earlier);
        Ok(())
    }

    fn flush_ids(&self, chain: &LogChain, positions: &[Position]) -> log::Result<Vec<u64>> {
        let id = |shard| Ok(shard_state_at(self.log(chain, shard), positions[shard])?.flush_id);
        self.shards().map(id).collect()
    }

    /// Returns the position before a shard's first flush with an id above `id`, which is no later
    /// than `end`.
    fn before_flush(
        &self,
        chain: &LogChain,
        shard: usize,
        end: Position,
        id: u64,
    ) -> log::Result<Position> {
        let log = self.log(chain, shard);
        let mut bases = Vec::from_iter(log.files.snapshots.iter().map(|base| Some(*base)));
        bases.extend((log.files.retained_after == 0).then_some(None));
        let mut starts = Vec::from_iter(bases.into_iter().map(position_of));
        starts.retain(|start| start.point.sequence <= end.point.sequence);
        starts.sort_by_key(|start| start.point.sequence);
        // The newest base that lacks the flush leaves the least log to read.
        while let Some(start) = starts.pop() {
            if shard_state_at(log, start)?.flush_id <= id
                && let Some(sequence) = next_flush(log, start, end.point.sequence, id)?
                && let Some(position) = position_after(log, sequence - 1)?
            {
                return Ok(position);
            }
        }
        let reason = format!("no longer has the log of shard {shard} from before the flush");
        Err(StorageError::unusable(self.root(), reason))
    }
}

/// Returns the number of the first record after `start`, through `last`, that is a flush with an id
/// above `id`. The search ends at damage, since no restore can go beyond that.
fn next_flush(log: StoredShard, start: Position, last: u64, id: u64) -> log::Result<Option<u64>> {
    let mut found = None;
    let limit = ReadLimit::through(last);
    let read = Tail::after(start).read_all(log, limit, |record| -> VisitResult {
        if found.is_none() && record.flush_id().is_some_and(|own| own > id) {
            found = Some(record.sequence);
        }
        Ok(Ok(()))
    });
    match read {
        Err(error) if !error.is_stored_damage() => Err(error),
        _ => Ok(found),
    }
}
