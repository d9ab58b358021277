//! Which shard has which keys, at one moment of a stored history.

use super::catalog::Span;
use super::stored::Stored;
use crate::log::{self, Position, StorageError, StoredShard, Tail, Verdict};
use crate::record::{Handover, SlotEdit};
use crate::routing::{SlotTable, hash_slot};
use crate::snapshot::{SnapshotReader, position_of, with_newest_intact};
use crate::store::Ledger;

/// Around a hand-over two logs hold the same keys, and a starting server would give them to one.
#[derive(Default)]
pub struct Owners {
    /// `None` where no slot has moved. In a cluster the logs do not say which shard has which.
    table: Option<SlotTable>,
    /// One that the source has logged, and the target has not.
    pub unmatched: Option<Handover>,
}

impl Owners {
    pub fn at(stored: &Stored, span: &Span, positions: &[Position]) -> log::Result<Self> {
        if positions.len() == 1 {
            return Ok(Self::default());
        }
        let ledger = |(shard, end): (usize, &Position)| ledger_at(stored.log(span, shard), *end);
        let ledgers: Vec<_> =
            (positions.iter().enumerate().map(ledger)).collect::<log::Result<_>>()?;
        let merged = Ledger::merge(&ledgers);
        (merged.check(positions.len())).map_err(|it| StorageError::unusable(stored.root(), it))?;
        let is_unmatched = |handover: &Handover| ledgers[handover.to].epoch() < handover.epoch;
        Ok(Self {
            table: (merged.epoch() > 0).then(|| merged.table(positions.len())),
            unmatched: merged.handovers().find(is_unmatched),
        })
    }

    pub fn has(&self, shard: usize, key: &[u8]) -> bool {
        (self.table.as_ref()).is_none_or(|table| table.owner(hash_slot(key)) == shard)
    }
}

fn ledger_at(log: StoredShard, end: Position) -> log::Result<Ledger> {
    let (ledger, _) = with_newest_intact(log.files, end.mark.sequence, |base| {
        let mut ledger = Ledger::default();
        if let Some(base) = base {
            ledger.clone_from(SnapshotReader::open(log, base)?.bookkeeping()?.ledger());
        }
        Tail::after(position_of(base)).read_to(log, end.mark, |record| -> Verdict {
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
