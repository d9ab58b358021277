//! The target of a migration logs the arriving keys, hidden from clients, and finally serves them.

use super::export::PausedSlots;
use super::ownership::{edit_slots, edit_slots_with};
use crate::commands::CommandError;
use crate::config::Eviction;
use crate::record::{ClusterMigration, LocalMigration, Op, SlotEdit, TokenEdit};
use crate::routing::SlotRange;
use crate::shard::{IssuedTokens, Origin, Shard, WriteError, make_room};
use crate::store::KeyCounts;

/// Without eviction, an import leaves the memory budget divided by this free.
const HEADROOM_DIVISOR: usize = 16;
/// With eviction, an import takes at most the memory budget divided by this.
const EVICTION_DIVISOR: usize = 2;

/// A local migration that the target has committed, with the keys that came with it.
#[derive(Clone, Copy)]
pub struct AcquiredSlots {
    pub migration: LocalMigration,
    pub keys: KeyCounts,
}

/// Removes whatever an earlier attempt or an unclean failover has left of the slots on this shard.
pub fn clear_slots(shard: &mut Shard, slots: SlotRange) -> Result<(), WriteError> {
    shard.db.check_writable()?;
    edit_slots(shard, SlotEdit::AbortImport(slots));
    Ok(())
}

pub fn begin_import(shard: &mut Shard, slots: SlotRange) -> Result<(), WriteError> {
    shard.db.check_writable()?;
    edit_slots(shard, SlotEdit::BeginImport(slots));
    Ok(())
}

/// Commits ops on the arriving slots, whose keys take `imported_bytes` so far. After a refusal the
/// import must be aborted.
pub fn import_ops(
    shard: &mut Shard,
    ops: &[u8],
    imported_bytes: &mut usize,
) -> Result<(), WriteError> {
    // An import gives up before the shard's own clients are refused, or most of its keys are evicted.
    let is_too_much = |budget: usize| match shard.config().maxmemory_policy {
        Eviction::Never => shard.charged_bytes() + ops.len() > budget - budget / HEADROOM_DIVISOR,
        _ => *imported_bytes > budget / EVICTION_DIVISOR,
    };
    if shard.config().memory_budget().is_some_and(is_too_much) || !make_room(shard)? {
        let text = "ERR the keys do not fit into the memory budget";
        return Err(CommandError::fixed(text).into());
    }
    let visible = shard.keyspace().key_counts(0);
    let bytes_before = shard.charged_bytes();
    shard.read_clock();
    let committed = shard.commit(Origin::Migration, ops);
    // Ops that do not fit the data fail in part, so the counts are renewed after an error too.
    let all = shard.keyspace().database(0).key_counts();
    shard.db.set_hidden_keys(all - visible);
    *imported_bytes = (*imported_bytes + shard.charged_bytes()).saturating_sub(bytes_before);
    committed.map(drop)
}

/// Logs the record whose sync commits a local migration. The slots are served once the migration
/// has been published to the other shards.
pub fn acquire_slots(
    shard: &mut Shard,
    paused: &mut PausedSlots,
) -> Result<AcquiredSlots, WriteError> {
    // With room in the log, the record below is not deferred, and so gets the next number.
    shard.db.check_writable()?;
    let migration = LocalMigration {
        slots: paused.slots,
        epoch: shard.server().ownership.epoch() + 1,
        source: paused.source,
        target: shard.index(),
        source_sequence: paused.sequence,
        target_sequence: shard.log().last_sequence() + 1,
    };
    let keys = shard.keyspace().hidden_key_counts();
    let edit = SlotEdit::Acquire(migration);
    let raise_floor = raise_floor_op(shard, paused.tokens);
    let raises_floor = raise_floor.is_some();
    let ops: Vec<_> = [Op::of_shard(b"", edit)]
        .into_iter()
        .chain(raise_floor)
        .collect();
    let sequence = shard.commit_deferrable(&ops);
    shard.note_slot_edit(edit, sequence);
    let floor_record = raises_floor.then_some(sequence);
    shard
        .db
        .continue_tokens_above(paused.tokens.last, floor_record);
    if let Some(claims) = paused.fill_claims.take() {
        shard.db.fills_mut().adopt(claims, shard.context.now_ms());
    }
    Ok(AcquiredSlots { migration, keys })
}

/// Logs that a coordinated migration's copy is complete. Returns the record from which on only the
/// coordinators' map can end the import. `frozen_at` names the source's record of the freeze.
pub fn complete_import(
    shard: &mut Shard,
    migration: ClusterMigration,
    tokens: IssuedTokens,
    frozen_at: &str,
) -> Result<u64, WriteError> {
    shard.db.check_writable()?;
    let floor_record = raise_floor_op(shard, tokens).map(|op| shard.commit_deferrable(&[op]));
    shard.db.continue_tokens_above(tokens.last, floor_record);
    let edit = SlotEdit::CompleteImport(migration);
    Ok(edit_slots_with(shard, frozen_at.as_bytes(), edit))
}

/// Returns the op that raises this shard's floor of fencing tokens to the source's, if that is
/// higher.
fn raise_floor_op(shard: &Shard, tokens: IssuedTokens) -> Option<Op<'static>> {
    let is_higher = tokens.floor > shard.keyspace().token_floor();
    is_higher.then(|| Op::of_shard(b"", TokenEdit::RaiseFloor(tokens.floor)))
}
