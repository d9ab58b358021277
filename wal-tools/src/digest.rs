//! `wal-tools digest` computes each shard's digest of its data at a recovery target.

use std::path::Path;

use ruvio::snapshot::{Replay, with_newest_intact};
use serde::Serialize;

use crate::error::Result;
use crate::history::{KeyOwners, RecoveryPoint, RecoveryTarget, StoredHistory};
use crate::tools::Tools;

/// A shard's digest is a hash of its keys, values and deadlines at one point of its log.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ShardDigest {
    pub shard: usize,
    #[serde(flatten)]
    pub point: RecoveryPoint,
    pub digest: String,
}

impl Tools {
    /// Returns each shard's digest at `target`. This loads the data as a starting server would, and
    /// needs as much memory.
    pub fn digest(&self, root: &Path, target: RecoveryTarget) -> Result<Vec<ShardDigest>> {
        let history = StoredHistory::open(self, root)?;
        let (chain, positions) = history.locate(target)?;
        let owners = KeyOwners::at(&history, chain, &positions)?;
        let mut digests = Vec::new();
        for (shard, position) in positions.into_iter().enumerate() {
            let log = history.log(chain, shard);
            let (digest, _) = with_newest_intact(log.files, position.point.sequence, |base| {
                let mut replay = Replay::load(log, base, self.cores)?;
                replay.advance_to(position.point)?;
                Ok(replay.digest_of(|key| owners.has(shard, key)))
            })?;
            digests.push(ShardDigest {
                shard,
                point: chain.recovery_point(shard, position),
                digest: digest.to_string(),
            });
        }
        Ok(digests)
    }
}
