//! Which shard has which keys, at one moment of a stored history.

use super::catalog::Span;
use super::place::position_after;
use super::stored::Stored;
use ruvio::log::{self, Position, StorageError, StoredShard, Tail, VisitResult};
use ruvio::record::{LocalMigration, SlotEdit};
use ruvio::routing::{SlotTable, hash_slot};
use ruvio::snapshot::{SnapshotReader, position_of, with_newest_intact};
use ruvio::store::SlotOwnership;

/// Around a hand-over two logs hold the same keys, and a starting server would give them to one.
#[derive(Default)]
pub struct Owners {
    /// `None` where no slot has moved. In a cluster the logs do not say which shard has which.
    table: Option<SlotTable>,
    /// One that the source has logged, and the target has not.
    pub unmatched: Option<LocalMigration>,
}

impl Owners {
    pub fn at(stored: &Stored, span: &Span, positions: &[Position]) -> log::Result<Self> {
        if positions.len() == 1 {
            return Ok(Self::default());
        }
        let ledger = |(shard, end): (usize, &Position)| ledger_at(stored.log(span, shard), *end);
        let ledgers: Vec<_> =
            (positions.iter().enumerate().map(ledger)).collect::<log::Result<_>>()?;
        let merged = SlotOwnership::merge(&ledgers);
        (merged.check(positions.len())).map_err(|it| StorageError::unusable(stored.root(), it))?;
        let is_unmatched =
            |handover: &LocalMigration| ledgers[handover.target].epoch() < handover.epoch;
        Ok(Self {
            table: (merged.epoch() > 0).then(|| merged.table(positions.len())),
            unmatched: merged.migrations().find(is_unmatched),
        })
    }

    pub fn has(&self, shard: usize, key: &[u8]) -> bool {
        (self.table.as_ref()).is_none_or(|table| table.owner(hash_slot(key)) == shard)
    }
}

/// Moves the shards' positions until each hand-over that they include has the other shard's records
/// that came before it. Times cannot ensure that. The position of shard `fixed` stays.
pub fn complete_moves(
    stored: &Stored,
    span: &Span,
    positions: &mut [Position],
    fixed: Option<usize>,
) -> log::Result {
    if positions.len() == 1 {
        return Ok(());
    }
    // A shard that has to stop before a hand-over is not taken past it again, so this ends.
    let mut limits = vec![u64::MAX; positions.len()];
    if let Some(fixed) = fixed {
        limits[fixed] = positions[fixed].point.sequence;
    }
    let mut unchecked = Vec::from_iter(stored.shards());
    while let Some(shard) = unchecked.pop() {
        let own = positions[shard].point.sequence;
        for handover in ledger_at(stored.log(span, shard), positions[shard])?.migrations() {
            let (other, needed, before) = if handover.target == shard {
                let before = handover.target_sequence.saturating_sub(1);
                (handover.source, handover.source_sequence, before)
            } else {
                (
                    handover.target,
                    handover.target_sequence,
                    handover.source_sequence,
                )
            };
            // After a repair with loss, the number can be that of a later generation's record.
            let generation_of = |shard, sequence| span.manifest.generation_of(shard, sequence);
            if positions
                .get(other)
                .is_none_or(|it| it.point.sequence >= needed)
                || generation_of(other, needed) > generation_of(shard, own)
            {
                continue;
            }
            let (moved, sequence) = if needed <= limits[other] {
                (other, needed)
            } else if Some(shard) != fixed && before < own {
                (shard, before)
            } else {
                continue;
            };
            let log = stored.log(span, moved);
            if sequence < log.files.retained_after {
                let reason = format!(
                    "no longer has the log of shard {moved} from before the move of slots {}",
                    handover.slots
                );
                return Err(StorageError::unusable(stored.root(), reason));
            }
            let Some(position) = position_after(log, sequence)? else {
                continue;
            };
            positions[moved] = position;
            if moved == shard {
                limits[shard] = sequence;
                unchecked = Vec::from_iter(stored.shards());
                break;
            }
            unchecked.push(moved);
        }
    }
    Ok(())
}

fn ledger_at(log: StoredShard, end: Position) -> log::Result<SlotOwnership> {
    let (ledger, _) = with_newest_intact(log.files, end.point.sequence, |base| {
        let mut ledger = SlotOwnership::default();
        if let Some(base) = base {
            ledger.clone_from(
                SnapshotReader::open(log, base)?
                    .bookkeeping()?
                    .slot_ownership(),
            );
        }
        Tail::after(position_of(base)).read_to(log, end.point, |record| -> VisitResult {
            if let Some(SlotEdit::Acquire(handover) | SlotEdit::Drop(handover)) = record.slot_edit()
                && handover.slots.is_valid()
            {
                ledger.record(handover);
            }
            Ok(Ok(()))
        })?;
        Ok(ledger)
    })?;
    Ok(ledger)
}
