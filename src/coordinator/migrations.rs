//! This task of the leader sees each migration through to its commit or its cancellation, and
//! begins the migrations of a rebalance. Each step can be repeated, so a new leader goes on where
//! the last leader stopped. `crate::migration` has the servers' side.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::cluster_state::{AgreedMigration, AgreedStage, ClusterState, Rebalance};
use super::group::Group;
use super::state::Coordinator;
use crate::cluster::{MemberReport, MigrationProgress, MigrationRoute, MigrationSide, Role};
use crate::config::Endpoint;
use crate::net::dial::ReconnectingClient;
use crate::routing::SlotRange;

const TICK: Duration = Duration::from_millis(10);
/// The leader waits this long for the source, which answers within a tenth of a second even if it
/// has no news.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(1);

/// The leader keeps its connection to the source of a migration from one step to the next.
struct SourceConnection {
    migration_id: u64,
    client: ReconnectingClient,
}

/// Runs for ever, and acts whenever this coordinator is the leader of a cluster.
pub async fn lead_migrations(coordinator: Arc<Coordinator>) {
    let mut source = None;
    let mut last_success = Instant::now();
    loop {
        let Some(old) = coordinator.cluster().filter(|_| coordinator.is_leader()) else {
            last_success = Instant::now();
            sleep(TICK).await;
            continue;
        };
        let mut cluster = ClusterState::clone(&old);
        match coordinator
            .advance_migration(&mut cluster, &mut source)
            .await
        {
            Ok(()) => last_success = Instant::now(),
            Err(_) if last_success.elapsed() < 2 * coordinator.down_after() => {}
            Err(error) => give_up(&mut cluster, error),
        }
        if cluster != *old && coordinator.propose_cluster(cluster.clone()).await.is_ok() {
            last_success = Instant::now();
            log_stage_change(&old, &cluster);
        } else {
            sleep(TICK).await;
        }
    }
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

/// Logs the latest migration's stage, if it differs between the two states.
pub fn log_stage_change(old: &ClusterState, new: &ClusterState) {
    if new.latest_migration == old.latest_migration {
        return;
    }
    let Some(AgreedMigration {
        id, route, stage, ..
    }) = &new.latest_migration
    else {
        return;
    };
    match stage {
        AgreedStage::Copying => tracing::info!(
            "migration {id} takes slots {} from {} to shard {} of {}",
            route.slots,
            route.source.group,
            route.target.shard,
            route.target.group
        ),
        AgreedStage::Committed => tracing::info!("migration {id} is committed"),
        AgreedStage::Done => {}
        AgreedStage::Cancelled(reason) => tracing::warn!("migration {id} is cancelled: {reason}"),
    }
}

impl Coordinator {
    /// Takes the next step by editing `cluster`, which the caller then proposes. An error may be
    /// temporary, so the caller retries for a while.
    async fn advance_migration(
        &self,
        cluster: &mut ClusterState,
        source: &mut Option<SourceConnection>,
    ) -> Result<(), String> {
        let Some(running) = cluster.running_migration().cloned() else {
            *source = None;
            return self.advance_rebalance(cluster);
        };
        if running.stage == AgreedStage::Committed {
            let groups = self.groups.borrow().clone();
            let in_map = groups
                .iter()
                .filter(|(name, _)| cluster.map.group(name).is_some());
            let mut reports = in_map.flat_map(|(name, group)| self.reports(name, group));
            if !reports.all(|(_, report)| has_map(&report, running.map_version)) {
                return Err("not every server has the new map".into());
            }
            cluster.latest_migration = Some(AgreedMigration {
                stage: AgreedStage::Done,
                ..running
            });
            return Ok(());
        }
        let progress = self.ask_source(cluster, &running, source).await;
        // A failover at either side cancels the migration. What a side has confirmed survives a
        // normal failover, but a forced failover can lose it.
        let sides = [&running.route.source, &running.route.target];
        for (side, epoch) in sides.into_iter().zip(running.epochs) {
            if self
                .group(&side.group)
                .is_none_or(|group| group.epoch != epoch)
            {
                cluster.cancel(format!("the primary of {} has failed", side.group));
                return Ok(());
            }
        }
        match progress? {
            MigrationProgress::Copying => {}
            MigrationProgress::Ready => cluster.commit_migration(),
            MigrationProgress::Failed(reason) => cluster.cancel(reason),
        }
        Ok(())
    }

    /// Asks the source how far it has got. The first request starts the migration there.
    async fn ask_source(
        &self,
        cluster: &ClusterState,
        running: &AgreedMigration,
        source: &mut Option<SourceConnection>,
    ) -> Result<MigrationProgress, String> {
        for side in [&running.route.source, &running.route.target] {
            let (_, primary_report) = self.check_side(side)?;
            if !has_map(&primary_report, running.map_version) {
                return Err(format!(
                    "the primary of {} has not taken the map",
                    side.group
                ));
            }
        }
        let address = cluster.map.address_of(&running.route.source);
        source.take_if(|source| source.migration_id != running.id);
        let source = source.get_or_insert_with(|| SourceConnection {
            migration_id: running.id,
            client: ReconnectingClient::new(address.clone(), self.settings.member_dial_options()),
        });
        let ask = async {
            let words = ["RUVIO", "TRANSFER", &running.id.to_string()];
            let json = source.client.call(&words, SOURCE_TIMEOUT).await?;
            std::io::Result::Ok(serde_json::from_slice(&json)?)
        };
        ask.await
            .map_err(|error| format!("the source at {address}: {error}"))
    }

    /// Checks that the side's group can take part in a migration. Returns the group, and its
    /// primary's report.
    fn check_side(&self, side: &MigrationSide) -> Result<(Group, MemberReport), String> {
        let name = &side.group;
        let group = self.group(name).unwrap_or_default();
        let mut reports = self.reports(name, &group);
        reports.retain(|(_, report)| group.is_aligned(report) && report.fault.is_none());
        let linked = reports
            .iter()
            .filter(|(_, report)| report.is_link_up)
            .count();
        let is_primary = |(address, report): &(Endpoint, MemberReport)| {
            group.primary() == Some(address) && report.role == Role::Primary
        };
        match reports.into_iter().find(is_primary) {
            None => Err(format!("the group {name} has no primary that answers")),
            Some(_) if linked < side.replicas => Err(format!(
                "the group {name} has {linked} replicas that follow, and a migration needs {}",
                side.replicas
            )),
            Some((_, report)) => Ok((group, report)),
        }
    }

    /// Checks that both groups can take part in a migration. Returns the epochs of the source's
    /// group and of the target's group.
    pub fn check_sides(&self, route: &MigrationRoute) -> Result<[u64; 2], String> {
        let epoch = |side| self.check_side(side).map(|(group, _)| group.epoch);
        Ok([epoch(&route.source)?, epoch(&route.target)?])
    }

    /// Begins the next migration of a running rebalance, or else ends the rebalance.
    fn advance_rebalance(&self, cluster: &mut ClusterState) -> Result<(), String> {
        let Rebalance::Running(mut planned) = cluster.rebalance.clone() else {
            return Ok(());
        };
        cluster.rebalance = match planned.pop_front() {
            None => Rebalance::Done,
            Some(next) => {
                let route =
                    self.route(cluster, next.slots, &next.target_group, next.target_shard)?;
                cluster.begin_migration(self.check_sides(&route)?, route);
                Rebalance::Running(planned)
            }
        };
        Ok(())
    }

    /// Returns the route that takes `slots` from their owner to the target, or why there is none.
    pub fn route(
        &self,
        cluster: &ClusterState,
        slots: SlotRange,
        target_group: &str,
        target_shard: usize,
    ) -> Result<MigrationRoute, String> {
        let target = cluster
            .map
            .group(target_group)
            .ok_or("there is no such group")?;
        if target_shard >= target.shards.len() {
            let last = target.shards.len() - 1;
            return Err(format!(
                "there is no shard {target_shard}: those of {target_group} are 0 to {last}"
            ));
        }
        let (source, source_shard) = cluster.map.owner(slots.first);
        let run = source.shards[source_shard]
            .iter()
            .find(|run| run.contains(slots.first))
            .expect("the owner has the slot");
        if slots.last > run.last {
            return Err(format!(
                "slots {slots} span several shards: those of shard {source_shard} of {} end at {}",
                source.name, run.last
            ));
        }
        if source.name == target_group && source_shard == target_shard {
            return Err(format!("slots {slots} are already on that shard"));
        }
        Ok(MigrationRoute {
            slots,
            source: self.side(&source.name, source_shard),
            target: self.side(target_group, target_shard),
        })
    }

    fn side(&self, name: &str, shard: usize) -> MigrationSide {
        let members = self.group(name).map_or(0, |group| group.members.len());
        let durability_replicas = self.settings.durability_replicas(name);
        MigrationSide {
            group: name.into(),
            shard,
            replicas: durability_replicas.min(members.saturating_sub(1)),
        }
    }
}

/// Returns whether all of the member's shards have this version of the map, or a later version.
fn has_map(report: &MemberReport, version: u64) -> bool {
    let membership = report.membership.as_ref();
    membership.is_some_and(|membership| membership.agreed_version >= version)
}
