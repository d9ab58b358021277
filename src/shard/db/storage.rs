//! Under every profile but `memory`, a shard has a log on disk, with the state that goes with it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::checkpoints::Checkpoints;
use super::last_writes::LastWriteIndex;
use super::rescue::Rescue;
use crate::config::{Config, Durability};
use crate::log::{DataDir, Log, LogSettings, Result};
use crate::snapshot::{Recovered, reclaim};
use crate::store::Keyspace;

/// Older bookkeeping records are forgotten, and then count as lag.
const BOOKKEEPING_RECORDS_MAX: usize = 1 << 16;

/// A shard's open log and its checkpoints.
pub struct Storage {
    pub(super) log: Log,
    pub(super) checkpoints: Checkpoints,
    pub(super) rescue: Rescue,
    /// This is kept only where replies wait for a sync or for replicas. Otherwise a record is
    /// released so soon that a read gains nothing by skipping the wait.
    pub(super) last_writes: Option<LastWriteIndex>,
    pub(super) recovered_records: u64,
    /// The recent records that changed no key, oldest first. They do not count as a consumer's lag.
    bookkeeping_records: VecDeque<u64>,
}

impl Storage {
    /// Reopens a recovered shard's log for writing, and returns it with the shard's data.
    pub fn resume(
        dir: &Arc<DataDir>,
        shard: usize,
        recovered: Recovered,
        config: &Config,
        elapsed_ms: u64,
    ) -> Result<(Keyspace, Self)> {
        let settings = LogSettings {
            segment_bytes: config.wal_segment_bytes,
            syncs_each_write: config.durability == Durability::Always,
            loss_window_ms: (config.durability == Durability::Everysec)
                .then_some(config.wal_sync_interval_ms),
            reclaim,
        };
        let checkpoints = Checkpoints::new(config, &recovered, elapsed_ms);
        let Recovered {
            keyspace,
            last,
            resume,
            ..
        } = recovered;
        let recovered_records = last.point.sequence - checkpoints.snapshot_sequence();
        let keys: usize = keyspace.databases().map(|(_, db)| db.len()).sum();
        let whose = Some(format!("shard {shard} ")).filter(|_| config.has_several_shards());
        tracing::info!(
            "{}recovered {keys} keys up to record {}, replaying {recovered_records}",
            whose.unwrap_or_default(),
            last.point.sequence
        );
        let data_bytes =
            (keyspace.memory_bytes(config.databases) + keyspace.definitions().bytes()) as u64;
        let snapshot_bytes = checkpoints.snapshot_bytes_max(0, data_bytes);
        let storage = Self {
            log: Log::resume(dir.clone(), shard, settings, resume, last, snapshot_bytes)?,
            checkpoints,
            rescue: Rescue::default(),
            last_writes: settings
                .syncs_each_write
                .then(|| LastWriteIndex::new(last.point.sequence)),
            recovered_records,
            bookkeeping_records: VecDeque::new(),
        };
        storage.pin_consumers(&keyspace);
        Ok((keyspace, storage))
    }

    /// Keeps the log that the named consumers have not acknowledged yet.
    pub(super) fn pin_consumers(&self, keyspace: &Keyspace) {
        let positions = keyspace.consumers().values();
        // The second pin still holds once the bookkeeping records before it have been dropped.
        let pins = positions.flat_map(|at| [at.sequence, self.skip_bookkeeping(at.sequence)]);
        self.log.pins().set_offline(pins.collect());
    }

    /// Returns the last of the bookkeeping records that directly follow record `sequence`, or
    /// `sequence` itself if none does.
    pub(super) fn skip_bookkeeping(&self, sequence: u64) -> u64 {
        let records = &self.bookkeeping_records;
        let first = records.partition_point(|noted| *noted <= sequence);
        // The numbers ascend, so a binary search finds where they stop being consecutive.
        let (mut low, mut high) = (0, records.len() - first);
        while low < high {
            let middle = low.midpoint(high);
            if records[first + middle] == sequence + middle as u64 + 1 {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        sequence + low as u64
    }

    pub(super) fn note_bookkeeping_record(&mut self, sequence: u64) {
        if self.bookkeeping_records.len() == BOOKKEEPING_RECORDS_MAX {
            self.bookkeeping_records.pop_front();
        }
        self.bookkeeping_records.push_back(sequence);
    }

    /// Returns a record after which the log holds nothing for change feeds.
    pub(super) fn last_change(&self) -> u64 {
        let last = self.log.last_sequence();
        let newest_first = self.bookkeeping_records.iter().rev().zip((1..=last).rev());
        let at_end = newest_first.take_while(|(noted, sequence)| *noted == sequence);
        last - at_end.count() as u64
    }

    pub(super) fn bookkeeping_records_after(&self, sequence: u64) -> u64 {
        let records = &self.bookkeeping_records;
        (records.len() - records.partition_point(|noted| *noted <= sequence)) as u64
    }
}
