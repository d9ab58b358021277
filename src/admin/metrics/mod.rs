//! The metrics describe each shard to Prometheus, for `/metrics` and `INFO prometheus`.

mod table;

use prometheus::core::Collector;
use prometheus::{CounterVec, GaugeVec, Registry, TextEncoder};

use self::table::{METRICS, Metric, READY, Sampler, ShardFigures, UP};
use super::status::Status;
use crate::backup::backup_ages;
use crate::changes::ConsumerState;
use crate::shard::{Shard, metric_options};

const VALID: &str = "the declarations are valid";

/// The values of all metrics of one shard, taken at one moment.
pub struct Samples(Vec<Box<dyn Collector>>);

impl Samples {
    pub fn take(shard: &Shard) -> Self {
        let keyspace = shard.keyspace();
        let config = shard.config();
        let figures = ShardFigures {
            status: Status::of(shard),
            replication: shard.role.status(&shard.context),
            consumers: ConsumerState::all(shard),
            backup_ages: backup_ages(shard),
            key_counts: Vec::from_iter(keyspace.databases().map(|(db, _)| keyspace.key_counts(db))),
            charged_bytes: shard.charged_bytes(),
            budget_bytes: config.memory_budget().unwrap_or(0),
            connections_max: config.max_connections,
            resident_bytes: shard.context.process().status().resident_bytes,
            has_log: shard.log().history().is_some(),
            unix_seconds: shard.context.clock().now_micros() / 1_000_000,
        };
        let read = |metric: &Metric| {
            let values = match metric.sampler {
                Sampler::Single(read) => {
                    Vec::from_iter(read(&figures).map(|value| (String::new(), value)))
                }
                Sampler::Labelled(_, read) => read(&figures),
            };
            metric.with_values(shard.index(), values)
        };
        let mut all = Vec::from_iter(METRICS.iter().map(read));
        let histograms = shard.context.sync_histograms().histograms();
        all.extend(histograms.map(|histogram| Box::new(histogram) as Box<dyn Collector>));
        Self(all)
    }

    /// Returns only `up` and `ready`, for a shard that is still recovering or does not answer.
    pub fn absent(shard: usize, is_up: bool) -> Self {
        let sample = |(metric, is_true): (Metric, bool)| {
            metric.with_values(shard, vec![(String::new(), is_true.into())])
        };
        Self([(UP, is_up), (READY, false)].map(sample).into())
    }
}

impl Metric {
    /// Returns a collector that holds `values`. Each is paired with the value of the metric's own
    /// label, which is ignored if the metric has no label.
    fn with_values(&self, shard: usize, values: Vec<(String, f64)>) -> Box<dyn Collector> {
        let labels = match &self.sampler {
            Sampler::Single(_) => &[],
            Sampler::Labelled(label, _) => std::slice::from_ref(label),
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

/// Formats the samples of all shards in Prometheus's text format.
pub fn exposition(shards: impl IntoIterator<Item = Samples>) -> String {
    let registry = Registry::new();
    for collector in shards.into_iter().flat_map(|samples| samples.0) {
        registry.register(collector).expect(VALID);
    }
    TextEncoder::new()
        .encode_to_string(&registry.gather())
        .expect(VALID)
}

/// Joins the expositions of several shards. The format wants all samples of a metric together.
pub fn merge_expositions<'t>(texts: impl Iterator<Item = &'t str>) -> String {
    const HELP: &str = "# HELP ";
    let mut metrics = std::collections::BTreeMap::<&str, String>::new();
    for metric in texts.flat_map(|text| text.split(HELP).skip(1)) {
        let name = metric.split(' ').next().unwrap_or_default();
        // The two lines of the header come before the samples.
        let samples = metric.splitn(3, '\n').nth(2).unwrap_or_default();
        metrics
            .entry(name)
            .and_modify(|merged| *merged += samples)
            .or_insert_with(|| format!("{HELP}{metric}"));
    }
    metrics.into_values().collect()
}

#[cfg(test)]
mod tests {
    use crate::config::Durability;
    use crate::tests::rig::{Rig, config};

    /// Returns each metric's name, its label other than `shard`, and its help text.
    fn declared() -> Vec<(String, String, String)> {
        let samples = super::Samples::take(&Rig::new(config(Durability::Memory)).shard);
        let all = samples.0.iter().flat_map(|collector| collector.desc());
        Vec::from_iter(all.map(|desc| {
            (
                desc.fq_name.clone(),
                desc.variable_labels.concat(),
                desc.help.clone(),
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
            .flat_map(|text| text.split(|letter: char| letter != '_' && !letter.is_alphanumeric()));
        // The coordinators' metrics are checked against a running coordinator.
        let words = words.filter(|word| !word.starts_with("ruvio_coordinator_"));
        let used = Vec::from_iter(words.filter(|word| word.starts_with("ruvio_")));
        let declared = declared();
        assert!(used.len() > 20);
        for name in used {
            let stem = ["_bucket", "_sum", "_count"]
                .iter()
                .find_map(|suffix| name.strip_suffix(suffix));
            assert!(
                declared
                    .iter()
                    .any(|(known, ..)| known == stem.unwrap_or(name)),
                "{name}"
            );
        }
    }
}
