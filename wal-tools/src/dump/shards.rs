//! What a dump must mind where there are several shards, here or in a cluster. Their logs come one
//! after the other, so nothing that depends on the order between them can be replayed.

use std::ops::Range;

use super::{Dump, Reading};
use crate::owners::Owners;
use crate::stored::Stored;
use crate::{Error, Place, Result, Target};
use ruvio::log::{ReadLimit, SnapshotFile, StoredShard, Tail, VisitResult};
use ruvio::record::{Cause, Change, OpBuffer, RawOp, ShardEdit, SlotEdit};
use ruvio::snapshot::{Replay, SnapshotReader, position_of, with_newest_intact};

impl Dump<'_> {
    /// Shows each key once, as it is at the end. It loads one shard at a time.
    pub(super) fn state_of_shards(
        &mut self,
        stored: &Stored,
        shards: Range<usize>,
        cores: usize,
    ) -> Result<Vec<Reading>> {
        let (span, ends) = stored.locate(self.selection.end().unwrap_or(Target::Latest))?;
        let owners = Owners::at(stored, span, &ends)?;
        if let Some(handover) = owners.unmatched {
            let reason = format!(
                "has only one half of the move of slots {}. If a server is running there, try \
                 again. If not, start one first",
                handover.slots
            );
            return Err(Error::refusing(stored.root(), reason));
        }
        for shard in shards.clone() {
            let (log, end) = (stored.log(span, shard), ends[shard]);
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
                    let shown = self.show(span.place(shard, end), op, true)?;
                    shown.expect("it was just encoded");
                }
            }
        }
        Ok((shards.map(|shard| Reading::new(shard, ends[shard], 0, u64::MAX))).collect())
    }

    /// Says whether the op belongs in the output, or why the dump must stop.
    pub(super) fn may_replay(&self, place: Place, op: RawOp) -> Result<bool> {
        let Ok(envelope) = op.envelope() else {
            return Ok(true);
        };
        let Some(Ok(op)) = envelope.is_shard_wide().then(|| op.decode()) else {
            return Ok(envelope.cause != Cause::Import);
        };
        let selection = self.selection;
        let is_one_shard = selection.shard.is_some() || selection.from.or(selection.to).is_some();
        let obstacle = match op.change {
            Change::Shard(ShardEdit::Slots(
                SlotEdit::BeginImport(_)
                | SlotEdit::AbortImport(_)
                | SlotEdit::Freeze(_)
                | SlotEdit::Thaw(_)
                | SlotEdit::CompleteImport(_),
            )) => {
                return Ok(false);
            }
            Change::Shard(ShardEdit::Slots(_)) => "move",
            Change::Shard(_) if self.has_several_shards && !is_one_shard => "flush",
            _ => return Ok(true),
        };
        Err(Error::Refused(format!(
            "stopped at the {obstacle} {}, which cannot be replayed shard by shard. Export the \
             data as it is now, with --base",
            place.cursor
        )))
    }
}

/// Whether slots are arriving in the base, or come or go in the log after it.
pub fn meets_a_move(
    log: StoredShard,
    base: Option<SnapshotFile>,
    limit: ReadLimit,
) -> Result<bool> {
    let bookkeeping = base.map(|base| SnapshotReader::open(log, base)?.bookkeeping());
    let mut has_met = (bookkeeping.transpose()?).is_some_and(|it| it.importing_slots().is_some());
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
