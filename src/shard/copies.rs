//! How a replica takes its primary's records: under the same numbers, and by the same `apply`.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::Shard;
use super::journal::NoRoom;
use crate::commands::CommandError;
use crate::record::{self, OpBuffer, Record, RecordKind, SlotEdit};
use crate::snapshot::apply_import;

impl Shard {
    /// A refusal logs nothing. If the record did not fit the data, the shard must be loaded again.
    pub fn copy_record(&mut self, record: &Record) -> Result<(), NoRoom> {
        let (sequence, journal) = (record.sequence, &self.host.journal);
        let refuse = |fault: String| {
            NoRoom::Refused(CommandError::new(format!("record {sequence} {fault}")))
        };
        if sequence != journal.last_sequence + 1 {
            return Err(refuse(format!("follows record {}", journal.last_sequence)));
        }
        let slot_edit = record.slot_edit();
        if let Some(edit) = slot_edit {
            self.await_other_half(edit)?;
        }
        self.host.journal.admit_writer()?;
        let kind = || RecordKind::of(record.ops);
        self.host
            .journal
            .reserve_despite_ban(record.ops.len(), kind)?;
        let applied = self.applying(|shard| shard.apply_copied(record.ops));
        let has_bookkeeping = applied.map_err(|fault| {
            self.commons().seats[self.index()]
                .is_memory_in_doubt
                .store(true, Release);
            self.set_standing(self.standing().clone());
            refuse(format!("has {fault}"))
        })?;
        self.host.journal.append_copy(record);

        if !self.watches.is_empty() || self.host.waiters.len() > 0 {
            let mut ops = OpBuffer::default();
            (record::ops(record.ops).flatten()).for_each(|op| ops.push_raw(op));
            self.watches.note_writes(&ops);
            self.host.waiters.note_writes(&ops);
        }
        if let Some(storage) = self
            .host
            .journal
            .storage
            .as_ref()
            .filter(|_| has_bookkeeping)
        {
            storage.pin_consumers(&self.keyspace);
        }
        if let Some(edit) = slot_edit {
            self.note_slot_edit(edit, sequence);
            match edit {
                SlotEdit::Acquire(it) | SlotEdit::Drop(it) => self.host.commons.publish(it),
                SlotEdit::Release(it) => self.displace(it.slots),
                _ => {}
            }
        }
        // In a group that is done in steps, since clients wait for this server's confirmations.
        if self.config().cluster_group.is_none() {
            crate::store::finish_deferred(&mut self.keyspace);
        }
        Ok(())
    }

    /// The two logs of an earlier move arrive at their own pace. A promotion between them must
    /// find the keys on one of the shards.
    fn await_other_half(&self, edit: SlotEdit) -> Result<(), NoRoom> {
        let (shard, sequence) = match edit {
            SlotEdit::Acquire(it) => (it.source, it.source_sequence),
            SlotEdit::Drop(it) => (it.target, it.target_sequence),
            _ => return Ok(()),
        };
        match self.host.commons.seats.get(shard) {
            Some(seat) if seat.synced_sequence.load(Acquire) >= sequence => Ok(()),
            Some(_) => Err(NoRoom::Yet),
            None => Err(NoRoom::Refused(CommandError::fixed(
                "a move names a shard that is not there",
            ))),
        }
    }

    /// Says whether any op was bookkeeping. The fault completes "record 7 has ...".
    fn apply_copied(&mut self, ops: &[u8]) -> Result<bool, String> {
        let mut has_bookkeeping = false;
        for op in record::ops(ops) {
            let op = op.map_err(|error| error.to_string())?;
            has_bookkeeping |= op.envelope().is_ok_and(|it| it.is_bookkeeping());
            apply_import(&mut self.keyspace, op)?;
        }
        Ok(has_bookkeeping)
    }

    /// The primary has been heard from, and has said what its replicas have confirmed.
    pub fn note_upstream(&mut self, committed: u64) {
        self.host.upstream_heard_ms = Some(self.host.clock.elapsed_ms());
        self.host.replicas.committed = self.host.replicas.committed.max(committed);
    }
}
