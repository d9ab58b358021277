//! What Prometheus is told.

mod table;

use std::time::Duration;

use prometheus::core::Collector;
use prometheus::{
    CounterVec, GaugeVec, Histogram, Opts, Registry, TextEncoder, exponential_buckets,
};

use self::table::{METRICS, Metric, READY, Source, UP, View};
use super::Host;
use super::changes::ConsumerState;
use crate::store::Keyspace;

pub const EXPOSITION_TYPE: &str = prometheus::TEXT_FORMAT;
const VALID: &str = "the declarations are valid";

fn options(name: &str, help: &str, shard: usize) -> Opts {
    Opts::new(name, help)
        .namespace("ruvio")
        .const_label("shard", shard.to_string())
}

pub struct SyncHistograms {
    seconds: Histogram,
    records: Histogram,
}

impl SyncHistograms {
    pub fn new(shard: usize) -> Self {
        let histogram = |name, help, (first, factor, count)| {
            let buckets = exponential_buckets(first, factor, count).expect(VALID);
            let options = prometheus::HistogramOpts::from(options(name, help, shard));
            Histogram::with_opts(options.buckets(buckets)).expect(VALID)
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

    pub fn note(&self, took: Duration, records: u64) {
        self.seconds.observe(took.as_secs_f64());
        // The others only add a witness.
        if records > 0 {
            self.records.observe(records as f64);
        }
    }
}

/// Those of one shard.
pub struct Samples(Vec<Box<dyn Collector>>);

impl Samples {
    pub fn take(host: &dyn Host, keyspace: &Keyspace) -> Self {
        let config = host.config();
        let view = View {
            status: host.status(),
            replication: host.replication(),
            consumers: ConsumerState::all(host, keyspace),
            tallies: Vec::from_iter(keyspace.databases().map(|(db, _)| keyspace.key_counts(db))),
            charged_bytes: keyspace.memory_bytes(config.databases),
            budget_bytes: config.memory_budget().unwrap_or(0),
            connections_max: config.max_connections,
            resident_bytes: host.process_status().resident_bytes,
            has_log: host.history().is_some(),
            unix_seconds: host.now_micros() / 1_000_000,
        };
        let read = |metric: &Metric| {
            let values = match metric.source {
                Source::One(read) => Vec::from_iter(read(&view).map(|it| (String::new(), it))),
                Source::Each(_, read) => read(&view),
            };
            metric.with_values(host.shard(), values)
        };
        let mut all = Vec::from_iter(METRICS.iter().map(read));
        let SyncHistograms { seconds, records } = host.sync_histograms();
        all.extend([seconds, records].map(|it| Box::new(it.clone()) as Box<dyn Collector>));
        Self(all)
    }

    /// For a shard that is still recovering, or does not answer.
    pub fn absent(shard: usize, is_up: bool) -> Self {
        let sample = |(metric, is_so): (Metric, bool)| {
            metric.with_values(shard, vec![(String::new(), is_so.into())])
        };
        Self([(UP, is_up), (READY, false)].map(sample).into())
    }
}

impl Metric {
    /// Each value comes with that of the metric's own label, if it has one.
    fn with_values(&self, shard: usize, values: Vec<(String, f64)>) -> Box<dyn Collector> {
        let labels = match &self.source {
            Source::One(_) => &[],
            Source::Each(label, _) => std::slice::from_ref(label),
        };
        let options = options(self.name, self.help, shard);
        if self.name.ends_with("_total") {
            let counters = CounterVec::new(options, labels).expect(VALID);
            for (label, value) in values {
                counters
                    .with_label_values(&[label][..labels.len()])
                    .inc_by(value);
            }
            return Box::new(counters);
        }
        let gauges = GaugeVec::new(options, labels).expect(VALID);
        for (label, value) in values {
            gauges
                .with_label_values(&[label][..labels.len()])
                .set(value);
        }
        Box::new(gauges)
    }
}

/// In Prometheus's text format.
pub fn exposition(shards: impl IntoIterator<Item = Samples>) -> String {
    let registry = Registry::new();
    for collector in shards.into_iter().flat_map(|samples| samples.0) {
        registry.register(collector).expect(VALID);
    }
    (TextEncoder::new().encode_to_string(&registry.gather())).expect(VALID)
}

#[cfg(test)]
mod tests {
    use crate::config::Durability;
    use crate::tests::rig::{Rig, config};

    /// Names, labels other than the shard's, and help.
    fn declared() -> Vec<(String, String, String)> {
        let samples = Rig::new(config(Durability::Memory)).shard.samples();
        let all = samples.0.iter().flat_map(|collector| collector.desc());
        Vec::from_iter(all.map(|it| {
            (
                it.fq_name.clone(),
                it.variable_labels.concat(),
                it.help.clone(),
            )
        }))
    }

    #[test]
    fn the_manual_lists_the_metrics_as_declared() {
        let row = |(name, label, help): (_, String, _)| match &*label {
            "" => format!("| `{name}` | {help} |\n"),
            _ => format!("| `{name}{{{label}}}` | {help} |\n"),
        };
        let table = String::from_iter(declared().into_iter().map(row));
        let manual = include_str!("../../../docs/MONITORING.md");
        assert!(
            manual.contains(&format!("---|\n{table}\n")),
            "docs/MONITORING.md should have these rows:\n{table}"
        );
    }

    #[test]
    fn the_alerts_and_the_dashboard_use_only_metrics_that_exist() {
        let texts = [
            include_str!("../../../deploy/prometheus/alerts.yml"),
            include_str!("../../../deploy/grafana-dashboard.json"),
        ];
        let words = texts
            .iter()
            .flat_map(|text| text.split(|it: char| it != '_' && !it.is_alphanumeric()));
        let (used, declared) = (
            Vec::from_iter(words.filter(|word| word.starts_with("ruvio_"))),
            declared(),
        );
        assert!(used.len() > 20);
        for name in used {
            let stem = ["_bucket", "_sum", "_count"]
                .iter()
                .find_map(|it| name.strip_suffix(it));
            assert!(
                declared.iter().any(|it| it.0 == stem.unwrap_or(name)),
                "{name}"
            );
        }
    }
}
