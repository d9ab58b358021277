//! This module answers `/metrics` and `/readyz` for a coordinator.

use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};

use super::control::GroupState;
use super::state::Coordinator;
use crate::net::http::Monitored;

const VALID: &str = "the declarations are valid";

/// These are a coordinator's metrics, which are filled anew for each request.
struct Metrics {
    registry: Registry,
    has_leader: IntGauge,
    is_leader: IntGauge,
    has_primary: IntGaugeVec,
    state: IntGaugeVec,
    members: IntGaugeVec,
    members_answering: IntGaugeVec,
    epoch: IntGaugeVec,
    failovers: IntCounterVec,
}

impl Metrics {
    fn declare() -> Self {
        let registry = Registry::new();
        let options = |name, help| Opts::new(name, help).namespace("ruvio_coordinator");
        let flag = |name, help| register(&registry, IntGauge::with_opts(options(name, help)));
        let labelled =
            |name, labels, help| register(&registry, IntGaugeVec::new(options(name, help), labels));
        let gauge = |name, help| labelled(name, &["group"], help);
        let failovers = options(
            "group_failovers_total",
            "Failovers of the group that have ended.",
        );
        Self {
            has_leader: flag(
                "has_leader",
                "1 if this coordinator is in touch with a leader, or is one.",
            ),
            is_leader: flag(
                "is_leader",
                "1 if this coordinator leads, and a majority answers it.",
            ),
            has_primary: gauge(
                "group_has_primary",
                "1 if the group has a primary that serves.",
            ),
            state: labelled(
                "group_state",
                &["group", "state"],
                "1 for the state that INFO shows for the group.",
            ),
            members: gauge("group_members", "Members of the group."),
            members_answering: gauge(
                "group_members_answering",
                "Members of the group that answer this coordinator.",
            ),
            epoch: gauge("group_epoch", "The epoch of the group."),
            failovers: register(&registry, IntCounterVec::new(failovers, &["group"])),
            registry,
        }
    }
}

fn register<C: prometheus::core::Collector + Clone + 'static>(
    registry: &Registry,
    collector: prometheus::Result<C>,
) -> C {
    let collector = collector.expect(VALID);
    registry.register(Box::new(collector.clone())).expect(VALID);
    collector
}

impl Monitored for Coordinator {
    async fn metrics(&self) -> String {
        let metrics = Metrics::declare();
        metrics
            .has_leader
            .set(self.consensus.leader().is_some().into());
        metrics.is_leader.set(self.consensus.is_leader().into());
        let groups = self.groups.borrow().clone();
        for (name, group) in groups.iter().filter(|(_, group)| !group.is_removed()) {
            let state = self.group_status(name, group).state;
            for shown in GroupState::ALL {
                metrics
                    .state
                    .with_label_values(&[name, shown.name()])
                    .set((shown == state).into());
            }
            for (gauge, value) in [
                (&metrics.has_primary, state.has_primary().into()),
                (&metrics.members, group.members.len() as i64),
                (
                    &metrics.members_answering,
                    self.reports(name, group).len() as i64,
                ),
                (&metrics.epoch, group.epoch as i64),
            ] {
                gauge.with_label_values(&[name]).set(value);
            }
            metrics
                .failovers
                .with_label_values(&[name])
                .inc_by(group.failovers);
        }
        TextEncoder::new()
            .encode_to_string(&metrics.registry.gather())
            .expect(VALID)
    }

    async fn reason_not_ready(&self) -> Option<String> {
        let reason = "this coordinator is in touch with no leader, or is catching up";
        self.consensus.leader().is_none().then(|| reason.into())
    }
}
