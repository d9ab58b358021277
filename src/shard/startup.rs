//! From a data directory to a shard that serves.

use std::sync::Arc;

use super::checkpoints::Checkpoints;
use super::fencing::Fencing;
use super::host::Surroundings;
use super::journal::{Journal, Storage};
use super::marks::Marks;
use super::{Process, Shard};
use crate::clock::Clock;
use crate::config::{Config, Durability};
use crate::log::{DataDir, Disk, Log, LogSettings, Result, StorageError};
use crate::snapshot::recover;
use crate::store::Keyspace;

/// All that a shard takes from outside, so that a test can supply and replay it.
pub struct Setup {
    pub config: Config,
    pub disk: Arc<dyn Disk>,
    pub clock: Box<dyn Clock>,
    pub process: Box<dyn Process>,
    /// For commands that pick at random.
    pub command_seed: u64,
    /// For salts, which clients must not be able to work out from the picks.
    pub storage_seed: u64,
    pub recovery_threads: usize,
}

impl Shard {
    pub fn open(setup: Setup) -> Result<Self> {
        let (keyspace, journal) = match setup.config.durability {
            Durability::Memory => Default::default(),
            _ => open_storage(&setup)?,
        };
        let Setup {
            config,
            clock,
            process,
            ..
        } = setup;
        let mut rng = fastrand::Rng::with_seed(setup.command_seed);
        Ok(Self {
            fencing: Fencing::new(&keyspace, clock.now_micros()),
            fills: Default::default(),
            keyspace,
            now_micros: clock.now_micros(),
            host: Surroundings {
                run_id: std::iter::repeat_with(|| rng.digit(16)).take(40).collect(),
                started_at: clock.now_ms() / 1000,
                config,
                clock,
                process,
                journal,
                stats: Default::default(),
                notes: Default::default(),
                broker: Default::default(),
                waiters: Default::default(),
                session_count: 0,
                last_client_id: 0,
                is_stopping: false,
            },
            draft: Default::default(),
            removals: Default::default(),
            emptied_hashes: Default::default(),
            watches: Default::default(),
            mailboxes: Default::default(),
            engine: None,
            victims: Default::default(),
            sweep: Default::default(),
            commands_since_sweep: 0,
            rng,
        })
    }
}

fn open_storage(setup: &Setup) -> Result<(Keyspace, Journal)> {
    let Setup { config, clock, .. } = setup;
    let dir = DataDir::open(
        setup.disk.clone(),
        &config.data_dir,
        config.shards,
        setup.storage_seed,
        clock.now_ms(),
    )?;
    let recovered = recover(&dir, 0, setup.recovery_threads)?;
    let highest_db = recovered
        .keyspace
        .databases()
        .last()
        .map(|(db, _)| usize::from(db));
    if let Some(db) = highest_db.filter(|db| *db >= config.databases) {
        let reason = format!(
            "has keys in database {db}. Start with --databases {}",
            db + 1
        );
        return Err(StorageError::unusable(&config.data_dir, reason));
    }

    let settings = LogSettings {
        segment_bytes: config.wal_segment_bytes,
        syncs_each_write: config.durability == Durability::Always,
        loss_window_ms: (config.durability == Durability::Everysec)
            .then_some(config.wal_sync_interval_ms),
    };
    let (last, checkpoints) = (
        recovered.last,
        Checkpoints::new(config, &recovered, clock.elapsed_ms()),
    );
    let recovered_records = last.mark.sequence - checkpoints.snapshot_sequence();
    let keys: usize = recovered
        .keyspace
        .databases()
        .map(|(_, database)| database.len())
        .sum();
    tracing::info!(
        "recovered {keys} keys up to record {}, replaying {recovered_records}",
        last.mark.sequence
    );
    let storage = Storage {
        log: Log::resume(Arc::new(dir), 0, settings, recovered.resume, last)?,
        checkpoints,
        marks: settings.syncs_each_write.then(Marks::new),
        recovered_records,
        bookkeeping: Default::default(),
    };
    storage.pin_consumers(&recovered.keyspace);
    let journal = Journal {
        last_sequence: last.mark.sequence,
        last_time_micros: last.time_micros,
        op_bytes: 0,
        storage: Some(storage),
        #[cfg(test)]
        refuses_writes: false,
    };
    Ok((recovered.keyspace, journal))
}
