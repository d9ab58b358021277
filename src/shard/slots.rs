//! What a move does to its source and its target. `handover` says when.

use super::Shard;
use super::commit::apply_since;
use super::journal::NoRoom;
use super::tap::Tap;
use crate::commands::{CommandError, Host, MigratedFillClaims};
use crate::config::Eviction;
use crate::record::{self, LocalMigration, Op, OpBuffer, RecordKind, SlotEdit, TokenEdit};
use crate::routing::SlotRange;
use crate::snapshot::apply_import;
use crate::store::KeyCounts;

const KEYS_FREED_PER_STEP: usize = 1024;

/// What a source knows of its paused slots, besides their keys.
pub struct Parting {
    slots: SlotRange,
    from: usize,
    pub sequence: u64,
    last_token: u64,
    token_floor: u64,
    fills: Option<MigratedFillClaims>,
}

#[derive(Clone, Copy)]
pub struct Acquired {
    pub handover: LocalMigration,
    keys: KeyCounts,
}

impl Shard {
    /// Says whether record `sequence` is as durable as it will get, and if not, hastens that.
    pub fn sync(&mut self, sequence: u64) -> Result<bool, CommandError> {
        match self.data_dir() {
            Some(_) => self.host.sync(sequence),
            None => Ok(true),
        }
    }

    pub fn tap(&self) -> Option<&Tap> {
        self.tap.as_deref()
    }

    pub fn open_tap(&mut self, slots: SlotRange) {
        self.tap = Some(Box::new(Tap::new(slots, self.data_dir().is_none())));
    }

    /// Says whether there are more keys to walk.
    pub fn walk_into_tap(&mut self) -> bool {
        (self.tap.as_mut().expect("it is open")).walk_on(&self.keyspace)
    }

    pub fn drain_tap(&mut self) -> OpBuffer {
        let tap = self.tap.as_mut().expect("it is open");
        self.has_freed_commands |= tap.is_full();
        std::mem::take(&mut tap.ops)
    }

    /// From now on nothing touches the slots' keys here, and their requests wait.
    pub fn pause(&mut self, slots: SlotRange) -> Parting {
        self.routes.paused = Some(slots);
        self.displace(slots);
        Parting {
            slots,
            from: self.index(),
            sequence: self.last_sequence(),
            last_token: self.fencing.tokens.committed,
            token_floor: self.keyspace.token_floor(),
            fills: Some(self.fills.take_slots(slots)),
        }
    }

    /// Ends the watches on the slots' keys, and has the commands that wait for them start again.
    pub(super) fn displace(&mut self, slots: SlotRange) {
        self.watches.note_departure(slots);
        self.host.waiters.displace(slots);
    }

    /// Closes the tap, and ends the pause.
    pub fn end_departure(&mut self) {
        self.update_routes();
        (self.tap, self.routes.paused, self.has_freed_commands) = (None, None, true);
    }

    /// Unless the target's record `is_durable`, the keys go from memory only. The target then takes
    /// no writes, so both logs hold the same, and the next start decides.
    pub fn drop_slots(&mut self, acquired: Acquired, is_durable: bool) {
        let edit = SlotEdit::Drop(acquired.handover);
        match is_durable {
            true => self.edit_slots(edit),
            false => self.edit_slots_unlogged(edit),
        }
        self.keyspace.set_hidden_key_counts(acquired.keys);
        self.end_departure();
    }

    /// Takes a step of freeing the keys that have left, and says whether more are to come.
    pub fn free_some_removed_keys(&mut self) -> bool {
        crate::store::apply_deferred(&mut self.keyspace, KEYS_FREED_PER_STEP)
    }

    /// Fails unless a small record could be logged now.
    pub fn check_log(&mut self) -> Result<(), NoRoom> {
        self.host.journal.reserve(256, || RecordKind::Addition)
    }

    pub fn expect_slots(&mut self, slots: SlotRange) -> Result<(), NoRoom> {
        self.check_log()?;
        self.edit_slots(SlotEdit::BeginImport(slots));
        Ok(())
    }

    /// Logs and applies ops of the slots that are arriving, whose keys take `taken_bytes` so far.
    /// After a refusal they must be abandoned.
    pub fn import(&mut self, ops: &[u8], taken_bytes: &mut usize) -> Result<(), NoRoom> {
        let refusal = |text: &str| NoRoom::Refused(CommandError::new(format!("ERR {text}")));
        // It gives up before the shard's own clients are refused, or most of its keys are evicted.
        let is_too_much = |budget: usize| match self.config().maxmemory_policy {
            Eviction::Never => self.charged_bytes() + ops.len() > budget - budget / 16,
            _ => *taken_bytes > budget / 2,
        };
        if self.config().memory_budget().is_some_and(is_too_much) || !self.make_room()? {
            return Err(refusal("the keys do not fit into the memory budget"));
        }
        self.host.journal.admit_writer()?;
        self.host
            .journal
            .reserve(ops.len(), || RecordKind::Addition)?;
        let (own, bytes_before) = (self.keyspace.key_counts(0), self.charged_bytes());
        let applied = self.applying(|shard| {
            record::ops(ops).try_for_each(|op| {
                apply_import(&mut shard.keyspace, op.expect("the source sends whole ops"))
            })
        });
        (self.keyspace).set_hidden_key_counts(self.keyspace.database(0).key_counts() - own);
        *taken_bytes = (*taken_bytes + self.charged_bytes()).saturating_sub(bytes_before);
        applied.map_err(|fault| refusal(&format!("the source's log has {fault}")))?;
        self.read_clock();
        self.host.journal.append(ops, self.now_micros);
        Ok(())
    }

    pub fn abandon_import(&mut self) {
        if let Some(slots) = self.keyspace.importing_slots() {
            self.edit_slots(SlotEdit::AbortImport(slots));
        }
    }

    /// Logs the record whose sync commits the move. The slots are served once that is published.
    pub fn acquire(&mut self, parting: &mut Parting) -> Result<Acquired, NoRoom> {
        self.check_log()?;
        self.read_clock();
        let acquired = Acquired {
            handover: LocalMigration {
                slots: parting.slots,
                epoch: self.host.commons.epoch() + 1,
                source: parting.from,
                target: self.index(),
                source_sequence: parting.sequence,
                target_sequence: self.last_sequence() + 1,
            },
            keys: self.keyspace.hidden_key_counts(),
        };
        let mut ops = OpBuffer::default();
        ops.push(&Op::of_shard(b"", SlotEdit::Acquire(acquired.handover)));
        let raises_floor = parting.token_floor > self.keyspace.token_floor();
        if raises_floor {
            let edit = TokenEdit::RaiseFloor(parting.token_floor);
            ops.push(&Op::of_shard(b"", edit));
        }
        apply_since(&mut self.keyspace, &ops, 0, None);
        self.host.journal.append(ops.bytes(), self.now_micros);
        self.host.last_handover = self.last_sequence();
        let floor_record = raises_floor.then(|| self.last_sequence());
        self.fencing.go_on_above(parting.last_token, floor_record);
        if let Some(fills) = parting.fills.take() {
            self.fills.adopt(fills, self.now_micros / 1000);
        }
        Ok(acquired)
    }

    /// For what follows from another record, and so cannot be refused. If the log has no room, it
    /// is logged ahead of the next record.
    pub(super) fn edit_slots(&mut self, edit: SlotEdit) {
        self.edit_slots_with(b"", edit);
    }

    pub(super) fn edit_slots_with(&mut self, key: &[u8], edit: SlotEdit) -> u64 {
        let sequence = self.log_unrefused(&Op::of_shard(key, edit));
        self.note_slot_edit(edit, sequence);
        sequence
    }

    /// For one that has been applied, as this record.
    pub(super) fn note_slot_edit(&mut self, edit: SlotEdit, sequence: u64) {
        if let SlotEdit::Acquire(_)
        | SlotEdit::Drop(_)
        | SlotEdit::Admit(_)
        | SlotEdit::Release(_) = edit
        {
            self.host.last_handover = sequence;
        }
        self.chart_routes();
    }

    /// Gives the number that its record has, or will have.
    pub(super) fn log_unrefused(&mut self, op: &Op) -> u64 {
        let ops = self.apply_alone(op);
        self.read_clock();
        self.host.journal.owe(ops, self.now_micros)
    }

    pub(super) fn edit_slots_unlogged(&mut self, edit: SlotEdit) {
        self.host.commons.note_doubt();
        self.apply_alone(&Op::of_shard(b"", edit));
    }

    fn apply_alone(&mut self, op: &Op) -> OpBuffer {
        let mut ops = OpBuffer::default();
        ops.push(op);
        apply_since(&mut self.keyspace, &ops, 0, None);
        ops
    }
}
