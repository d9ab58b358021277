//! A shard counts what it does, for `INFO` and for Prometheus.

use std::time::Duration;

use prometheus::{Histogram, HistogramOpts, Opts, exponential_buckets};

/// The counters that `CONFIG RESETSTAT` zeroes.
#[derive(Clone, Copy, Default)]
pub struct Stats {
    pub connections: u64,
    pub rejected_connections: u64,
    pub commands: u64,
    pub get_commands: u64,
    pub set_commands: u64,
    pub keyspace_hits: u64,
    pub keyspace_misses: u64,
    pub expired_on_access: u64,
    pub expired_by_sweep: u64,
    pub evicted_keys: u64,
    /// The clients that were disconnected for the size of their buffers.
    pub evicted_clients: u64,
}

/// Returns the name, help text and label that a metric of one shard is registered with.
pub fn metric_options(name: &str, help: &str, shard: usize) -> Opts {
    Opts::new(name, help)
        .namespace("ruvio")
        .const_label("shard", shard.to_string())
}

/// The duration and the size of the log's syncs.
pub struct SyncHistograms {
    seconds: Histogram,
    records: Histogram,
}

impl SyncHistograms {
    pub fn new(shard: usize) -> Self {
        let histogram = |name, help, (first, factor, count)| {
            let buckets = exponential_buckets(first, factor, count).expect("the buckets are valid");
            let options = HistogramOpts::from(metric_options(name, help, shard));
            Histogram::with_opts(options.buckets(buckets)).expect("the name is valid")
        };
        Self {
            seconds: histogram(
                "wal_sync_duration_seconds",
                "The time that a sync of the log takes.",
                (62.5e-6, 2.0, 18),
            ),
            records: histogram(
                "wal_sync_batch_records",
                "The records that one sync makes durable.",
                (1.0, 4.0, 11),
            ),
        }
    }

    pub fn observe(&self, duration: Duration, records: u64) {
        self.seconds.observe(duration.as_secs_f64());
        // A sync without records only notes in the log that the previous sync has succeeded.
        if records > 0 {
            self.records.observe(records as f64);
        }
    }

    pub fn histograms(&self) -> [Histogram; 2] {
        [self.seconds.clone(), self.records.clone()]
    }
}
