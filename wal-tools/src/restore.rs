//! `wal-tools restore` does point-in-time recovery: it makes a new data directory that holds the
//! data as of a recovery target.

use std::path::Path;

use ruvio::log::layout::{DirLayout, RESTORED_MANIFEST};
use ruvio::log::{ReadLimit, RestoreMark, Tail, VisitResult, publish_manifest};
use ruvio::record::{self, Change, RawOp, TokenEdit};
use ruvio::snapshot::{SnapshotReader, position_of, with_newest_intact};
use serde::Serialize;

use crate::digest::ShardDigest;
use crate::error::{Error, Result};
use crate::fresh_shard::compact_to_fresh_shard;
use crate::history::{KeyOwners, LogChain, RecoveryTarget, StoredHistory};
use crate::tools::Tools;

/// A restore reports the new directory's generation, and the point at which each shard stopped.
#[derive(Debug, Serialize)]
pub struct RestoreReport {
    pub generation: u64,
    pub shards: Vec<ShardDigest>,
}

impl Tools {
    /// Makes a new data directory at `root`, with the data of `source` as of `target`.
    pub fn restore(
        &self,
        source: &Path,
        root: &Path,
        target: RecoveryTarget,
    ) -> Result<RestoreReport> {
        // A backup is not locked, so that `wal-tools backup --follow` can go on adding to it.
        let is_data = self.layout_of(source)? == DirLayout::Data;
        let _source_lock = is_data.then(|| self.lock(source)).transpose()?;
        let history = StoredHistory::open(self, source)?;
        self.check_is_unused(root)?;
        let (chain, positions) = history.locate(target)?;
        let owners = KeyOwners::at(&history, chain, &positions)?;
        if let Some(migration) = owners.lost_migration(&history, chain) {
            let last = chain.cursor(migration.target, positions[migration.target].point.sequence);
            let reason = format!(
                "lacks the second half of the migration of slots {}, and so their keys. \
                 To restore the data from before it, use --to {last}",
                migration.slots
            );
            return Err(Error::refusing(source, reason));
        }
        let token_floor = {
            // A chain that is restored to its end keeps its own floor.
            let is_whole = |it: &LogChain| matches!(target, RecoveryTarget::Latest) && it == chain;
            highest_token_floor(&history, history.chains().iter().filter(|it| !is_whole(it)))?
        };

        let (lock, storage_dir) =
            self.prepare_new_data_dir(root, history.storage_dir.identity, positions.len())?;
        let mut manifest = chain.manifest.clone();
        let forks = positions.iter().map(|end| end.point.sequence).collect();
        let generations = history.chains().iter().map(|it| it.manifest.generation());
        let highest = generations.max().unwrap_or(0);
        manifest.fork(forks, self.clock.now_ms(), highest);
        let generation = manifest.generation();
        let mut shards = Vec::new();
        for (shard, end) in positions.into_iter().enumerate() {
            let (files, digest) = compact_to_fresh_shard(
                history.log(chain, shard),
                end,
                &storage_dir,
                generation,
                token_floor,
                &owners,
                self.cores,
            )?;
            manifest.shards[shard] = files;
            shards.push(ShardDigest {
                shard,
                point: chain.recovery_point(shard, end),
                digest: digest.to_string(),
            });
        }
        RestoreMark { generation }.write(&storage_dir)?;
        publish_manifest(&storage_dir, &*lock, RESTORED_MANIFEST, &manifest)?;
        Ok(RestoreReport { generation, shards })
    }
}

/// Returns the highest floor of fencing tokens in `chains`. The tokens that were issued after
/// the recovery target must not be issued again. A floor never falls within a chain, so each
/// chain's last snapshot and the log after that snapshot are enough to read.
fn highest_token_floor<'a>(
    history: &StoredHistory,
    chains: impl Iterator<Item = &'a LogChain>,
) -> Result<u64> {
    let mut floor = 0;
    let mut note = |op: RawOp| {
        if op
            .envelope()
            .is_ok_and(|envelope| envelope.is_bookkeeping())
            && let Ok(Change::Tokens(TokenEdit::RaiseFloor(found))) =
                op.decode().map(|op| op.change)
        {
            floor = floor.max(found);
        }
        Ok(())
    };
    for (chain, shard) in chains.flat_map(|chain| history.shards().map(move |shard| (chain, shard)))
    {
        let log = history.log(chain, shard);
        let read = with_newest_intact(log.files, u64::MAX, |base| {
            if let Some(base) = base {
                SnapshotReader::open(log, base)?.read_bookkeeping(&mut note)?;
            }
            Tail::after(position_of(base)).read_all(log, ReadLimit::NONE, |record| -> VisitResult {
                Ok(record::ops(record.ops).flatten().try_for_each(&mut note))
            })
        });
        match read {
            // Damage must not prevent a restore to a point before the damage.
            Err(error) if error.is_stored_damage() => {
                tracing::warn!(
                    "{error}; only the clock keeps new fencing tokens above those issued after that"
                );
            }
            read => drop(read?),
        }
    }
    Ok(floor)
}
