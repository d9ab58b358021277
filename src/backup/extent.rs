//! The extent of a log says what its files cannot: how far it is committed, and up to what time it
//! has all of the primary's writes.

use serde::{Deserialize, Serialize};

use crate::clock::{Clock, SystemClock};
use crate::runtime::ShardHandle;
use crate::shard::Shard;

/// The extent of all shards' logs at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogExtent {
    /// When the server began to look at its shards.
    pub sampled_micros: u64,
    /// The generation that the sequence numbers belong to.
    pub generation: u64,
    /// Whether a failover may discard the records after each shard's `last`.
    pub has_commit_point: bool,
    /// Whether the server takes writes, and knows that no other has replaced it.
    pub is_primary: bool,
    pub shards: Vec<ShardExtent>,
}

/// The extent of one shard's log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ShardExtent {
    /// The last record that is synced and committed.
    pub last: u64,
    /// Every record that the primary wrote before this time is among those up to `last`. It is 0 if
    /// no such time is known.
    pub complete_until_micros: u64,
}

impl LogExtent {
    /// Returns the time before which all shards have all of the primary's writes.
    pub fn complete_until_micros(&self) -> u64 {
        let times = self.shards.iter().map(|it| it.complete_until_micros);
        times.min().unwrap_or(0)
    }

    /// Asks all shards, each of which waits up to `sync_wait_ms` for its records to be synced and
    /// committed. Returns `None` while the server is replacing its data or changing its generation.
    pub(super) async fn sample(handle: &ShardHandle, sync_wait_ms: u64) -> Option<Self> {
        let sampled_micros = SystemClock::new().now_micros();
        let ask = |index| {
            let mut awaited = None;
            handle.poll_on_shard(index, move |shard| {
                let now_ms = shard.context.elapsed_ms();
                let (last, until_ms) =
                    *awaited.get_or_insert((shard.log().last_sequence(), now_ms + sync_wait_ms));
                let extent = Self::of_shard(shard, sampled_micros);
                let is_behind = extent.as_ref().is_some_and(|it| it.shards[0].last < last);
                let waits =
                    is_behind && now_ms < until_ms && shard.db.log_mut().poll_sync(last).is_ok();
                (!waits).then_some(extent)
            })
        };
        let shards = handle.with(|shard| shard.config().shards);
        let mut answers = Vec::from_iter((0..shards).map(ask)).into_iter();
        let mut all = answers.next()?.await?;
        for answer in answers {
            let next = answer.await.filter(|it| it.generation == all.generation)?;
            all.has_commit_point |= next.has_commit_point;
            all.is_primary &= next.is_primary;
            all.shards.extend(next.shards);
        }
        Some(all)
    }

    fn of_shard(shard: &mut Shard, sampled_micros: u64) -> Option<Self> {
        let generation = shard.log().data_dir()?.generation();
        let last = shard.log().synced_sequence().min(shard.log().released());
        shard.renew_closed_timestamp();
        Some(Self {
            sampled_micros,
            generation,
            has_commit_point: shard.role.waits_for_replicas(),
            is_primary: shard.is_current_primary(),
            shards: vec![ShardExtent {
                last,
                complete_until_micros: shard.role.closed_timestamps.complete_until_micros(last),
            }],
        })
    }
}
