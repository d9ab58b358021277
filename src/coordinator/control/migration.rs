//! The migration controller sees each migration through to its commit or its cancellation, and begins
//! the migrations of a rebalance. Each step can be repeated, so a new leader goes on where the last
//! leader stopped. `crate::migration` has the servers' side.

use super::cluster_view::ClusterView;
use crate::cluster::{MemberReport, MigrationProgress};
use crate::config::Endpoint;
use crate::coordinator::cluster_state::{AgreedMigration, AgreedStage, ClusterState, Rebalance};

/// The controller of a cluster's migrations on one coordinator. It has no sockets or clock of its own.
pub struct MigrationController {
    /// An error may be temporary, so it must last this long to end a migration.
    timeout_ms: u64,
    last_success_ms: u64,
}

impl MigrationController {
    pub fn new(down_after_ms: u64, now_ms: u64) -> Self {
        Self {
            timeout_ms: 2 * down_after_ms,
            last_success_ms: now_ms,
        }
    }

    /// Starts the timeout anew. The driver calls this when a proposal has been recorded, and while it
    /// has nothing to lead.
    pub fn reset_timeout(&mut self, now_ms: u64) {
        self.last_success_ms = now_ms;
    }

    /// Returns the migration's id and the address of its source, if that is to be asked how far it
    /// has got. The first request starts the migration there.
    pub fn source_to_ask(
        view: &ClusterView,
        cluster: &ClusterState,
    ) -> Result<(u64, Endpoint), String> {
        let running = cluster
            .running_migration()
            .filter(|running| running.stage == AgreedStage::Copying)
            .ok_or("no migration is copying")?;
        for side in [&running.route.source, &running.route.target] {
            let (_, primary_report) = view.check_side(side)?;
            if !has_map(primary_report, running.map_version) {
                return Err(format!(
                    "the primary of {} has not taken the map",
                    side.group
                ));
            }
        }
        Ok((running.id, cluster.map.address_of(&running.route.source)))
    }

    /// Returns the state to propose next, if there is one. `progress` is the source's answer or the
    /// reason why there is none, and `view` must have been taken after that answer. `time` is the
    /// wall clock's time, which the map keeps for a commit.
    pub fn step(
        &mut self,
        view: &ClusterView,
        old: &ClusterState,
        progress: Result<MigrationProgress, String>,
        now_ms: u64,
        time: &str,
    ) -> Option<ClusterState> {
        let mut cluster = old.clone();
        match advance_migration(view, &mut cluster, progress, time) {
            Ok(()) => self.last_success_ms = now_ms,
            Err(_) if now_ms - self.last_success_ms < self.timeout_ms => {}
            Err(error) => give_up(&mut cluster, error),
        }
        (cluster != *old).then_some(cluster)
    }
}

fn advance_migration(
    view: &ClusterView,
    cluster: &mut ClusterState,
    progress: Result<MigrationProgress, String>,
    time: &str,
) -> Result<(), String> {
    let Some(running) = cluster.running_migration().cloned() else {
        return advance_rebalance(view, cluster);
    };
    if running.stage == AgreedStage::Committed {
        let groups = view.0.iter();
        let in_map = groups.filter(|(name, _)| cluster.map.group(name).is_some());
        let mut reports = in_map.flat_map(|(_, group)| &group.reports);
        if !reports.all(|(_, report)| has_map(report, running.map_version)) {
            return Err("not every server has the new map".into());
        }
        cluster.latest_migration = Some(AgreedMigration {
            stage: AgreedStage::Done,
            ..running
        });
        return Ok(());
    }
    // A failover at either side cancels the migration. What a side has confirmed survives a normal
    // failover, but a forced failover can lose it.
    let sides = [&running.route.source, &running.route.target];
    for (side, epoch) in sides.into_iter().zip(running.epochs) {
        if view.0.get(&side.group).map(|it| it.group.epoch) != Some(epoch) {
            cluster.cancel(format!("the primary of {} has failed", side.group));
            return Ok(());
        }
    }
    match progress? {
        MigrationProgress::Copying => {}
        MigrationProgress::Ready => cluster.commit_migration(time),
        MigrationProgress::Failed(reason) => cluster.cancel(reason),
    }
    Ok(())
}

/// Begins the next migration of a running rebalance, or else ends the rebalance.
fn advance_rebalance(view: &ClusterView, cluster: &mut ClusterState) -> Result<(), String> {
    let Rebalance::Running(mut planned) = cluster.rebalance.clone() else {
        return Ok(());
    };
    cluster.rebalance = match planned.pop_front() {
        None => Rebalance::Done,
        Some(next) => {
            let route = view.route(cluster, next.slots, &next.target_group, next.target_shard)?;
            cluster.begin_migration(view.check_sides(&route)?, route);
            Rebalance::Running(planned)
        }
    };
    Ok(())
}

/// Ends the migration or the rebalance after an error that has lasted too long.
fn give_up(cluster: &mut ClusterState, error: String) {
    match cluster
        .latest_migration
        .as_mut()
        .map(|latest| &mut latest.stage)
    {
        // A committed migration stands, even if some servers have not heard of it.
        Some(stage @ AgreedStage::Committed) => *stage = AgreedStage::Done,
        Some(AgreedStage::Copying) => cluster.cancel(error),
        _ => {
            tracing::error!("the rebalance cannot go on: {error}");
            cluster.cancel(error);
        }
    }
}

/// Returns whether all of the member's shards have this version of the map, or a later version.
fn has_map(report: &MemberReport, version: u64) -> bool {
    let membership = report.membership.as_ref();
    membership.is_some_and(|membership| membership.agreed_version >= version)
}
