//! This table declares every gauge and counter, with the function that reads its value.

use crate::admin::status::Status;
use crate::changes::ConsumerState;
use crate::cluster::{ReplicaStatus, ReplicationStatus};
use crate::store::KeyCounts;

/// The figures of one shard at one moment, from which the metrics are read.
pub struct ShardFigures {
    pub status: Status,
    pub replication: ReplicationStatus,
    pub consumers: Vec<(String, ConsumerState)>,
    /// The name of each backup, and its age in seconds.
    pub backup_ages: Vec<(String, u64)>,
    /// The key counts of each database.
    pub key_counts: Vec<KeyCounts>,
    pub charged_bytes: usize,
    /// The memory budget, or 0 if there is none.
    pub budget_bytes: usize,
    pub connections_max: usize,
    pub resident_bytes: u64,
    pub has_log: bool,
    pub unix_seconds: u64,
}

/// The declaration of a metric. By Prometheus's convention, it is a counter if its name ends in
/// `_total`, and a gauge otherwise.
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    pub sampler: Sampler,
}

/// A sampler reads a metric's values from a shard's figures.
pub enum Sampler {
    /// The metric has one value, or `None` on a shard to which it does not apply.
    Single(fn(&ShardFigures) -> Option<f64>),
    /// The metric has a label with this name, and one value for each value of the label.
    Labelled(&'static str, fn(&ShardFigures) -> Vec<(String, f64)>),
}

const fn single(
    name: &'static str,
    help: &'static str,
    read: fn(&ShardFigures) -> Option<f64>,
) -> Metric {
    let sampler = Sampler::Single(read);
    Metric {
        name,
        help,
        sampler,
    }
}

const fn labelled(
    name: &'static str,
    label: &'static str,
    help: &'static str,
    read: fn(&ShardFigures) -> Vec<(String, f64)>,
) -> Metric {
    let sampler = Sampler::Labelled(label, read);
    Metric {
        name,
        help,
        sampler,
    }
}

impl ShardFigures {
    /// Returns `figure` if the shard has a log.
    fn of_log(&self, figure: u64) -> Option<f64> {
        self.has_log.then_some(figure as f64)
    }

    /// Returns `figure` on shard 0 only, so that a sum over the shards counts the process once.
    fn of_process(&self, figure: u64) -> Option<f64> {
        (self.status.shard == 0).then_some(figure as f64)
    }

    /// Returns `figure` on shard 0 only, and only if the server has a data directory.
    fn of_data_dir(&self, figure: u64) -> Option<f64> {
        self.of_process(figure).filter(|_| self.has_log)
    }

    fn sum_over_databases(&self, figure: fn(&KeyCounts) -> usize) -> Option<f64> {
        Some(self.key_counts.iter().map(figure).sum::<usize>() as f64)
    }

    fn by_consumer(&self, figure: fn(&ConsumerState) -> u64) -> Vec<(String, f64)> {
        self.consumers
            .iter()
            .map(|(name, state)| (name.clone(), figure(state) as f64))
            .collect()
    }

    fn by_replica(&self, figure: impl Fn(&ReplicaStatus) -> f64) -> Vec<(String, f64)> {
        let replicas = self.replication.replicas.iter();
        replicas
            .map(|replica| (replica.address.to_string(), figure(replica)))
            .collect()
    }
}

pub const UP: Metric = single(
    "up",
    "1 unless the shard took more than two seconds to answer.",
    |_| Some(1.0),
);
pub const READY: Metric = single(
    "ready",
    "1 if the shard has all its data and is not stopping.",
    |shard| Some(shard.status.is_ready.into()),
);

pub static METRICS: &[Metric] = &[
    UP,
    READY,
    single(
        "connected_clients",
        "Open connections that the shard serves.",
        |shard| Some(shard.status.connected_clients as f64),
    ),
    single("blocked_clients", "Clients that wait for a key.", |shard| {
        Some(shard.status.blocked_clients as f64)
    }),
    single(
        "max_connections",
        "The most connections to all shards together.",
        |shard| shard.of_process(shard.connections_max as u64),
    ),
    single("connections_total", "Connections accepted.", |shard| {
        Some(shard.status.stats.connections as f64)
    }),
    single(
        "rejected_connections_total",
        "Connections rejected at the connection limit.",
        |shard| Some(shard.status.stats.rejected_connections as f64),
    ),
    single(
        "evicted_clients_total",
        "Connections closed for the size of their buffers.",
        |shard| Some(shard.status.stats.evicted_clients as f64),
    ),
    single("commands_total", "Commands run.", |shard| {
        Some(shard.status.stats.commands as f64)
    }),
    single(
        "keyspace_hits_total",
        "Reads that found their key.",
        |shard| Some(shard.status.stats.keyspace_hits as f64),
    ),
    single(
        "keyspace_misses_total",
        "Reads that did not find their key.",
        |shard| Some(shard.status.stats.keyspace_misses as f64),
    ),
    single("keys", "Keys in all databases.", |shard| {
        shard.sum_over_databases(|counts| counts.keys)
    }),
    single("keys_with_ttl", "Keys with a deadline.", |shard| {
        shard.sum_over_databases(|counts| counts.deadlines)
    }),
    labelled(
        "expired_keys_total",
        "reason",
        "Keys that have expired, when used (passive) or by the sweep (active).",
        |shard| {
            let stats = &shard.status.stats;
            vec![
                ("passive".into(), stats.expired_on_access as f64),
                ("active".into(), stats.expired_by_sweep as f64),
            ]
        },
    ),
    single(
        "evicted_keys_total",
        "Keys deleted to stay within the memory budget.",
        |shard| Some(shard.status.stats.evicted_keys as f64),
    ),
    single(
        "charged_memory_bytes",
        "The memory that the budget counts.",
        |shard| Some(shard.charged_bytes as f64),
    ),
    single(
        "memory_budget_bytes",
        "The shard's memory budget, if it has one.",
        |shard| (shard.budget_bytes > 0).then_some(shard.budget_bytes as f64),
    ),
    single(
        "process_resident_memory_bytes",
        "The resident memory of the process.",
        |shard| shard.of_process(shard.resident_bytes),
    ),
    single(
        "wal_last_sequence",
        "The number of the last record.",
        |shard| Some(shard.status.last_sequence as f64),
    ),
    single(
        "wal_unsynced_bytes",
        "The bytes of log that are not synced yet, which a power cut would lose.",
        |shard| Some(shard.status.log.unsynced_bytes as f64),
    ),
    single("wal_syncs_total", "Syncs of the log.", |shard| {
        Some(shard.status.log.sync_count as f64)
    }),
    single(
        "wal_write_error",
        "1 if the disk is full or has failed, so that writes are refused or soon will be.",
        |shard| shard.of_log(shard.status.log.last_error.is_some().into()),
    ),
    single(
        "checkpoint_age_seconds",
        "The time since the last snapshot, or else since the start.",
        |shard| shard.of_log(shard.unix_seconds.saturating_sub(shard.status.last_save)),
    ),
    single(
        "checkpoint_lag_records",
        "The records since the last snapshot, which a restart would replay.",
        |shard| shard.of_log(shard.status.last_sequence - shard.status.log.snapshot_sequence),
    ),
    single(
        "checkpoint_error",
        "1 if the last attempt at a snapshot has failed.",
        |shard| shard.of_log(shard.status.log.last_save_failed.into()),
    ),
    single(
        "scrub_passes_total",
        "Passes in which the background scrub has read all stored files.",
        |shard| shard.of_data_dir(shard.status.damage.scrub_passes),
    ),
    single(
        "damaged_files",
        "Stored files that are known to be damaged, and are still part of the data.",
        |shard| shard.of_data_dir(shard.status.damage.damaged_files),
    ),
    single(
        "damaged_files_found_total",
        "Stored files that were found damaged, including those replaced since.",
        |shard| shard.of_data_dir(shard.status.damage.damaged_files_found),
    ),
    single(
        "change_subscribers",
        "Connections that follow the changes.",
        |shard| shard.of_log(shard.status.log.subscribers as u64),
    ),
    labelled(
        "consumer_lag_records",
        "consumer",
        "The records that a named consumer has not acknowledged.",
        |shard| shard.by_consumer(|state| state.lag.records),
    ),
    labelled(
        "consumer_lag_bytes",
        "consumer",
        "The estimated size of the records that a named consumer has not acknowledged.",
        |shard| shard.by_consumer(|state| state.lag.bytes),
    ),
    labelled(
        "consumer_lost",
        "consumer",
        "1 if a named consumer has fallen out of the retained log.",
        |shard| shard.by_consumer(|state| state.is_lost.into()),
    ),
    labelled(
        "backup_age_seconds",
        "backup",
        "The time since a backup over the network was last complete.",
        |shard| {
            let ages = shard.backup_ages.iter();
            ages.map(|(name, age)| (name.clone(), *age as f64))
                .collect()
        },
    ),
    single(
        "primary",
        "1 if the server's role lets it take writes.",
        |shard| Some(shard.replication.role_state.role.takes_writes().into()),
    ),
    single(
        "connected_replicas",
        "Replicas that follow the shard.",
        |shard| shard.of_log(shard.replication.replicas.len() as u64),
    ),
    labelled(
        "replica_lag_records",
        "replica",
        "The records that a replica has not confirmed.",
        |shard| {
            shard.by_replica(|replica| {
                shard.status.last_sequence.saturating_sub(replica.confirmed) as f64
            })
        },
    ),
    labelled(
        "replica_silence_seconds",
        "replica",
        "The time since a replica was last heard from.",
        |shard| shard.by_replica(|replica| replica.silent_ms as f64 / 1000.0),
    ),
    single(
        "primary_link_up",
        "On a replica, 1 if it is following its primary.",
        |shard| {
            let role_state = &shard.replication.role_state;
            role_state
                .role
                .is_replica()
                .then_some(role_state.is_link_up.into())
        },
    ),
];
