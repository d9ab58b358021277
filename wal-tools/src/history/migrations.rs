//! A slot migration between two shards is recorded in both logs. These functions keep the positions
//! at which the shards stop consistent with those records.

use ruvio::log::{self, Position, StorageError};

use super::chain::LogChain;
use super::open::StoredHistory;
use super::seek::position_after;
use super::shard_state::shard_state_at;

/// Adjusts the shards' positions until each migration that they include also has the other shard's
/// records that came before the migration. Record times cannot ensure that. The position of shard
/// `fixed` does not change.
pub fn align_with_migrations(
    history: &StoredHistory,
    chain: &LogChain,
    positions: &mut [Position],
    fixed: Option<usize>,
) -> log::Result {
    if positions.len() == 1 {
        return Ok(());
    }
    // A shard that has to stop before a migration is not taken past it again, so the loop ends.
    let mut limits = vec![u64::MAX; positions.len()];
    if let Some(fixed) = fixed {
        limits[fixed] = positions[fixed].point.sequence;
    }
    let mut unchecked = Vec::from_iter(history.shards());
    while let Some(shard) = unchecked.pop() {
        let own = positions[shard].point.sequence;
        let state = shard_state_at(history.log(chain, shard), positions[shard])?;
        for migration in state.ownership.migrations() {
            let (other, needed, before) = if migration.target == shard {
                let before = migration.target_sequence.saturating_sub(1);
                (migration.source, migration.source_sequence, before)
            } else {
                (
                    migration.target,
                    migration.target_sequence,
                    migration.source_sequence,
                )
            };
            // After a repair with loss, the sequence number can belong to a later generation's record.
            let generation_of = |shard, sequence| chain.manifest.generation_of(shard, sequence);
            if positions
                .get(other)
                .is_none_or(|position| position.point.sequence >= needed)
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
            let log = history.log(chain, moved);
            if sequence < log.files.retained_after {
                let reason = format!(
                    "no longer has the log of shard {moved} from before the migration of slots {}",
                    migration.slots
                );
                return Err(StorageError::unusable(history.root(), reason));
            }
            let Some(position) = position_after(log, sequence)? else {
                continue;
            };
            positions[moved] = position;
            if moved == shard {
                limits[shard] = sequence;
                unchecked = Vec::from_iter(history.shards());
                break;
            }
            unchecked.push(moved);
        }
    }
    Ok(())
}
