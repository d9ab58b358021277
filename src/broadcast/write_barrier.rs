//! A replica holds its primary's messages back until it has the writes that came before them, so
//! that a subscriber which is told of a write can read it there.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::shard::ServerState;

/// Messages are late by no more than this for one wait. They are then delivered without the writes.
const WAIT_MAX: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// `WriteBarrier` is one link's wait for the replica's shards.
#[derive(Default)]
pub struct WriteBarrier {
    /// For each shard, the record for which the last wait that timed out was waiting. Until a shard
    /// has that record, nothing waits for it again, or a broken replication link would cost every
    /// batch the whole timeout.
    missed: Vec<u64>,
}

impl WriteBarrier {
    /// Waits for a bounded time until each shard has its record in `wanted`.
    pub async fn wait(&mut self, server: &ServerState, wanted: &[u64]) {
        // A primary with another number of shards is one that this server cannot follow.
        if wanted.len() != server.shards.len() {
            return;
        }
        self.missed.resize(wanted.len(), 0);
        let deadline = Instant::now() + WAIT_MAX;
        for ((status, &wanted), missed) in server.shards.iter().zip(wanted).zip(&mut self.missed) {
            while (*missed..wanted).contains(&status.last_sequence.load(Relaxed)) {
                if Instant::now() >= deadline {
                    *missed = wanted;
                    break;
                }
                sleep(POLL_INTERVAL).await;
            }
        }
    }
}
