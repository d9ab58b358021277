//! The fingerprint of the data at some record.

use std::path::Path;

use serde::Serialize;

use super::owners::Owners;
use super::stored::Stored;
use super::{Place, Result, Target, Tools};
use ruvio::snapshot::{Replay, with_newest_intact};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ShardDigest {
    pub shard: usize,
    #[serde(flatten)]
    pub place: Place,
    pub digest: String,
}

impl Tools {
    /// Loads the data as a starting server would, so it needs as much memory.
    pub fn digest(&self, root: &Path, target: Target) -> Result<Vec<ShardDigest>> {
        let stored = Stored::open(self, root)?;
        let (span, positions) = stored.locate(target)?;
        let (owners, mut digests) = (Owners::at(&stored, span, &positions)?, Vec::new());
        for (shard, position) in positions.into_iter().enumerate() {
            let log = stored.log(span, shard);
            let (digest, _) = with_newest_intact(log.files, position.point.sequence, |base| {
                let mut replay = Replay::load(log, base, self.cores)?;
                replay.advance_to(position.point)?;
                Ok(replay.digest_of(|key| owners.has(shard, key)))
            })?;
            digests.push(ShardDigest {
                shard,
                place: span.place(shard, position),
                digest: digest.to_string(),
            });
        }
        Ok(digests)
    }
}
