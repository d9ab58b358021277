//! The metrics describe each shard to Prometheus, for `/metrics` and `INFO prometheus`.

mod table;

use prometheus::core::Collector;
use prometheus::{CounterVec, GaugeVec, Registry, TextEncoder};

use self::table::{METRICS, Metric, READY, Source, UP, View};
use super::status::Status;
use crate::changes::ConsumerState;
use crate::shard::{Shard, metric_options};

pub const EXPOSITION_TYPE: &str = prometheus::TEXT_FORMAT;
const VALID: &str = "the declarations are valid";

/// Those of one shard.
pub struct Samples(Vec<Box<dyn Collector>>);

impl Samples {
    pub fn take(shard: &Shard) -> Self {
        let keyspace = shard.keyspace();
        let config = shard.config();
        let view = View {
            status: Status::of(shard),
            replication: shard.role.status(&shard.context),
            consumers: ConsumerState::all(shard),
            tallies: Vec::from_iter(keyspace.databases().map(|(db, _)| keyspace.key_counts(db))),
            charged_bytes: keyspace.memory_bytes(config.databases),
            budget_bytes: config.memory_budget().unwrap_or(0),
            connections_max: config.max_connections,
            resident_bytes: shard.context.process().status().resident_bytes,
            has_log: shard.log().history().is_some(),
            unix_seconds: shard.context.clock().now_micros() / 1_000_000,
        };
        let read = |metric: &Metric| {
            let values = match metric.source {
                Source::One(read) => Vec::from_iter(read(&view).map(|it| (String::new(), it))),
                Source::Each(_, read) => read(&view),
            };
            metric.with_values(shard.index(), values)
        };
        let mut all = Vec::from_iter(METRICS.iter().map(read));
        let histograms = shard.context.sync_histograms().histograms();
        all.extend(histograms.map(|histogram| Box::new(histogram) as Box<dyn Collector>));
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
        let options = metric_options(self.name, self.help, shard);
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
        let samples = super::Samples::take(&Rig::new(config(Durability::Memory)).shard);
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
