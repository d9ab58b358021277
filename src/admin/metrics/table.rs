//! All gauges and counters.

use crate::admin::status::Status;
use crate::changes::ConsumerState;
use crate::cluster::{ReplicaStatus, ReplicationStatus};
use crate::store::KeyCounts;

/// One shard at one moment.
pub struct View {
    pub status: Status,
    pub replication: ReplicationStatus,
    pub consumers: Vec<(String, ConsumerState)>,
    pub tallies: Vec<KeyCounts>,
    pub charged_bytes: usize,
    pub budget_bytes: usize,
    pub connections_max: usize,
    pub resident_bytes: u64,
    pub has_log: bool,
    pub unix_seconds: u64,
}

/// As Prometheus has it, a name that ends in `_total` is a counter's.
pub struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    pub source: Source,
}

pub enum Source {
    /// `None` where it does not apply.
    One(fn(&View) -> Option<f64>),
    /// With this further label.
    Each(&'static str, fn(&View) -> Vec<(String, f64)>),
}

const fn one(name: &'static str, help: &'static str, read: fn(&View) -> Option<f64>) -> Metric {
    let source = Source::One(read);
    Metric { name, help, source }
}

const fn each(
    name: &'static str,
    label: &'static str,
    help: &'static str,
    read: fn(&View) -> Vec<(String, f64)>,
) -> Metric {
    let source = Source::Each(label, read);
    Metric { name, help, source }
}

impl View {
    fn of_log(&self, figure: u64) -> Option<f64> {
        self.has_log.then_some(figure as f64)
    }

    fn of_process(&self, figure: u64) -> Option<f64> {
        (self.status.shard == 0).then_some(figure as f64)
    }

    fn sum(&self, figure: fn(&KeyCounts) -> usize) -> Option<f64> {
        Some(self.tallies.iter().map(figure).sum::<usize>() as f64)
    }

    fn by_consumer(&self, figure: fn(&ConsumerState) -> u64) -> Vec<(String, f64)> {
        Vec::from_iter(
            self.consumers
                .iter()
                .map(|(name, state)| (name.clone(), figure(state) as f64)),
        )
    }

    fn by_replica(&self, figure: impl Fn(&ReplicaStatus) -> f64) -> Vec<(String, f64)> {
        Vec::from_iter(
            self.replication
                .replicas
                .iter()
                .map(|it| (it.address.to_string(), figure(it))),
        )
    }
}

pub const UP: Metric = one(
    "up",
    "1 unless the shard took more than two seconds to answer.",
    |_| Some(1.0),
);
pub const READY: Metric = one(
    "ready",
    "1 if the shard has all its data and is not stopping.",
    |it| Some(it.status.is_ready.into()),
);

pub static METRICS: &[Metric] = &[
    UP,
    READY,
    one(
        "connected_clients",
        "Open connections to the shard's port.",
        |it| Some(it.status.connected_clients as f64),
    ),
    one("blocked_clients", "Clients that wait for a key.", |it| {
        Some(it.status.blocked_clients as f64)
    }),
    one(
        "max_connections",
        "The most connections to all shards together.",
        |it| it.of_process(it.connections_max as u64),
    ),
    one("connections_total", "Connections accepted.", |it| {
        Some(it.status.stats.connections as f64)
    }),
    one(
        "rejected_connections_total",
        "Connections turned away at the limit.",
        |it| Some(it.status.stats.rejected_connections as f64),
    ),
    one(
        "evicted_clients_total",
        "Connections closed for the size of their buffers.",
        |it| Some(it.status.stats.evicted_clients as f64),
    ),
    one("commands_total", "Commands run.", |it| {
        Some(it.status.stats.commands as f64)
    }),
    one("keyspace_hits_total", "Reads that found their key.", |it| {
        Some(it.status.stats.keyspace_hits as f64)
    }),
    one("keyspace_misses_total", "Reads that did not.", |it| {
        Some(it.status.stats.keyspace_misses as f64)
    }),
    one("keys", "Keys in all databases.", |it| {
        it.sum(|tally| tally.keys)
    }),
    one("keys_with_ttl", "Keys with a deadline.", |it| {
        it.sum(|tally| tally.deadlines)
    }),
    each(
        "expired_keys_total",
        "reason",
        "Keys that have expired, when used (passive) or by the sweep (active).",
        |it| {
            let stats = &it.status.stats;
            vec![
                ("passive".into(), stats.expired_on_access as f64),
                ("active".into(), stats.expired_by_sweep as f64),
            ]
        },
    ),
    one(
        "evicted_keys_total",
        "Keys deleted to stay within the memory budget.",
        |it| Some(it.status.stats.evicted_keys as f64),
    ),
    one(
        "charged_memory_bytes",
        "The memory that the budget counts.",
        |it| Some(it.charged_bytes as f64),
    ),
    one(
        "memory_budget_bytes",
        "The shard's memory budget, if it has one.",
        |it| (it.budget_bytes > 0).then_some(it.budget_bytes as f64),
    ),
    one(
        "process_resident_memory_bytes",
        "The resident memory of the process.",
        |it| it.of_process(it.resident_bytes),
    ),
    one(
        "wal_last_sequence",
        "The number of the last record.",
        |it| Some(it.status.last_sequence as f64),
    ),
    one(
        "wal_unsynced_bytes",
        "The log that a power cut would take.",
        |it| Some(it.status.log.unsynced_bytes as f64),
    ),
    one("wal_syncs_total", "Syncs of the log.", |it| {
        Some(it.status.log.sync_count as f64)
    }),
    one(
        "wal_write_error",
        "1 if the disk is full or has failed, so that writes are refused or soon will be.",
        |it| it.of_log(it.status.log.last_error.is_some().into()),
    ),
    one(
        "checkpoint_age_seconds",
        "The time since the last snapshot, or else since the start.",
        |it| it.of_log(it.unix_seconds.saturating_sub(it.status.last_save)),
    ),
    one(
        "checkpoint_lag_records",
        "The records since the last snapshot, which a restart would replay.",
        |it| it.of_log(it.status.last_sequence - it.status.log.snapshot_sequence),
    ),
    one(
        "checkpoint_error",
        "1 if the last attempt at a snapshot has failed.",
        |it| it.of_log(it.status.log.last_save_failed.into()),
    ),
    one(
        "change_subscribers",
        "Connections that follow the changes.",
        |it| it.of_log(it.status.log.subscribers as u64),
    ),
    each(
        "consumer_lag_records",
        "consumer",
        "The records that a named consumer has not acknowledged.",
        |it| it.by_consumer(|state| state.lag.records),
    ),
    each(
        "consumer_lag_bytes",
        "consumer",
        "An estimate of their size.",
        |it| it.by_consumer(|state| state.lag.bytes),
    ),
    each(
        "consumer_lost",
        "consumer",
        "1 if a named consumer has fallen out of the retained log.",
        |it| it.by_consumer(|state| state.is_lost.into()),
    ),
    one(
        "primary",
        "1 if the server's role lets it take writes.",
        |it| Some(it.replication.role_state.role.takes_writes().into()),
    ),
    one(
        "connected_replicas",
        "Replicas that follow the shard.",
        |it| it.of_log(it.replication.replicas.len() as u64),
    ),
    each(
        "replica_lag_records",
        "replica",
        "The records that a replica has not confirmed.",
        |it| {
            it.by_replica(|replica| {
                it.status.last_sequence.saturating_sub(replica.confirmed) as f64
            })
        },
    ),
    each(
        "replica_silence_seconds",
        "replica",
        "The time since a replica was last heard from.",
        |it| it.by_replica(|replica| replica.silent_ms as f64 / 1000.0),
    ),
    one(
        "primary_link_up",
        "On a replica, 1 if it is following its primary.",
        |it| {
            let standing = &it.replication.role_state;
            standing
                .role
                .is_replica()
                .then_some(standing.is_link_up.into())
        },
    ),
];
