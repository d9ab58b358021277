//! The leader sees a move through to its commit or its cancellation, and starts those of a
//! rebalance. Each step can be repeated, so a new leader goes on where the last one was.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Coordinator;
use super::cluster::{Cluster, Move, Rebalance, Stage, Step};
use super::groups::Group;
use crate::cluster::{MemberReport, MigrationProgress, MigrationRoute, MigrationSide, Role};
use crate::config::Endpoint;
use crate::net::dial::ReconnectingClient;
use crate::routing::SlotRange;

const TICK: Duration = Duration::from_millis(10);
/// A source that has no news answers after a tenth of a second.
const SOURCE_PATIENCE: Duration = Duration::from_secs(1);

/// What the leader keeps between two steps.
struct Pursuit {
    /// With the id of its move.
    source: Option<(u64, ReconnectingClient)>,
    /// When nothing last stood in the way.
    clear_at: Instant,
}

pub async fn lead_moves(coordinator: Arc<Coordinator>) {
    let (source, clear_at) = (None, Instant::now());
    let mut pursuit = Pursuit { source, clear_at };
    loop {
        let Some(old) = coordinator.cluster().filter(|_| coordinator.is_leader()) else {
            pursuit.clear_at = Instant::now();
            sleep(TICK).await;
            continue;
        };
        let mut cluster = Cluster::clone(&old);
        match coordinator.advance(&mut cluster, &mut pursuit).await {
            Ok(()) => pursuit.clear_at = Instant::now(),
            Err(_) if pursuit.clear_at.elapsed() < 2 * coordinator.down_after() => {}
            Err(obstacle) => give_up(&mut cluster, obstacle),
        }
        if cluster != *old && coordinator.decide_on_cluster(cluster.clone()).await.is_ok() {
            pursuit.clear_at = Instant::now();
            announce(&old, &cluster);
        } else {
            sleep(TICK).await;
        }
    }
}

/// A move that has committed stands, whoever has not heard of it.
fn give_up(cluster: &mut Cluster, obstacle: String) {
    match &mut cluster.latest {
        Some(Move {
            stage: stage @ Stage::Committed,
            ..
        }) => *stage = Stage::Done,
        Some(Move {
            stage: Stage::Copying,
            ..
        }) => cluster.cancel(obstacle),
        _ => {
            tracing::error!("the rebalance cannot go on: {obstacle}");
            cluster.cancel(obstacle);
        }
    }
}

pub fn announce(old: &Cluster, new: &Cluster) {
    let Some(Move {
        id, route, stage, ..
    }) = new.latest.as_ref().filter(|_| new.latest != old.latest)
    else {
        return;
    };
    let MigrationRoute {
        slots,
        source: from,
        target: to,
    } = route;
    match stage {
        Stage::Copying => tracing::info!(
            "move {id} takes slots {slots} from {} to shard {} of {}",
            from.group,
            to.shard,
            to.group
        ),
        Stage::Committed => tracing::info!("move {id} is committed"),
        Stage::Done => {}
        Stage::Cancelled(reason) => tracing::warn!("move {id} is cancelled: {reason}"),
    }
}

impl Coordinator {
    /// An error is an obstacle that may pass.
    async fn advance(&self, cluster: &mut Cluster, pursuit: &mut Pursuit) -> Result<(), String> {
        let Some(running) = cluster.running().cloned() else {
            pursuit.source = None;
            return self.go_on_rebalancing(cluster);
        };
        if running.stage == Stage::Committed {
            let groups = self.groups.borrow().clone();
            let mapped = groups
                .iter()
                .filter(|(name, _)| cluster.map.group(name).is_some());
            let mut reports = mapped.flat_map(|(name, group)| self.reports(name, group));
            if !reports.all(|(_, report)| has_map(&report, running.version)) {
                return Err("not every server has the new map".into());
            }
            cluster.latest = Some(Move {
                stage: Stage::Done,
                ..running
            });
            return Ok(());
        }
        let progress = self.ask_source(cluster, &running, pursuit).await;
        // What was confirmed outlives a failover, unless that was forced.
        let ends = [&running.route.source, &running.route.target].into_iter();
        let has_changed = |(end, epoch): &(&MigrationSide, u64)| {
            self.group(&end.group).is_none_or(|it| it.epoch != *epoch)
        };
        if let Some((end, _)) = ends.zip(running.epochs).find(has_changed) {
            cluster.cancel(format!("the primary of {} has failed", end.group));
            return Ok(());
        }
        match progress? {
            MigrationProgress::Copying => {}
            MigrationProgress::Ready => cluster.commit(),
            MigrationProgress::Failed(reason) => cluster.cancel(reason),
        }
        Ok(())
    }

    async fn ask_source(
        &self,
        cluster: &Cluster,
        running: &Move,
        pursuit: &mut Pursuit,
    ) -> Result<MigrationProgress, String> {
        let MigrationRoute {
            source: from,
            target: to,
            ..
        } = &running.route;
        for end in [from, to] {
            if !has_map(&self.check_end(end)?.1, running.version) {
                return Err(format!(
                    "the primary of {} has not taken the map",
                    end.group
                ));
            }
        }
        let address = cluster.map.address_of(from);
        pursuit.source.take_if(|(id, _)| *id != running.id);
        let dial = || ReconnectingClient::new(address.clone(), self.settings.to_members());
        let (id, source) = pursuit.source.get_or_insert_with(|| (running.id, dial()));
        let ask = async {
            let words = ["RUVIO", "TRANSFER", &id.to_string()];
            let json = source.call(&words, SOURCE_PATIENCE).await?;
            std::io::Result::Ok(serde_json::from_slice(&json)?)
        };
        ask.await
            .map_err(|error| format!("the source at {address}: {error}"))
    }

    /// Gives the group and its primary's report, if that end can take part in a move.
    fn check_end(&self, end: &MigrationSide) -> Result<(Group, MemberReport), String> {
        let (name, group) = (&end.group, self.group(&end.group).unwrap_or_default());
        let mut reports = self.reports(name, &group);
        reports.retain(|(_, report)| group.can_count_on(report));
        let linked = reports.iter().filter(|(_, it)| it.is_link_up).count();
        let is_primary = |(address, report): &(Endpoint, MemberReport)| {
            group.primary() == Some(address) && report.role == Role::Primary
        };
        match reports.into_iter().find(is_primary) {
            None => Err(format!("the group {name} has no primary that answers")),
            Some(_) if linked < end.replicas => Err(format!(
                "the group {name} has {linked} replicas that follow, and a move needs {}",
                end.replicas
            )),
            Some((_, report)) => Ok((group, report)),
        }
    }

    fn go_on_rebalancing(&self, cluster: &mut Cluster) -> Result<(), String> {
        let Rebalance::Running(mut steps) = cluster.rebalance.clone() else {
            return Ok(());
        };
        cluster.rebalance = match steps.pop_front() {
            None => Rebalance::Done,
            Some(Step {
                slots, to, shard, ..
            }) => {
                let route = self.route(cluster, slots, &to, shard)?;
                cluster.begin(self.check_ends(&route)?, route);
                Rebalance::Running(steps)
            }
        };
        Ok(())
    }

    /// Gives the epochs of both groups, if both can take part in it.
    pub(super) fn check_ends(&self, route: &MigrationRoute) -> Result<[u64; 2], String> {
        let epoch = |end| self.check_end(end).map(|(group, _)| group.epoch);
        Ok([epoch(&route.source)?, epoch(&route.target)?])
    }

    pub(super) fn route(
        &self,
        cluster: &Cluster,
        slots: SlotRange,
        to: &str,
        shard: usize,
    ) -> Result<MigrationRoute, String> {
        let target = cluster.map.group(to).ok_or("there is no such group")?;
        if shard >= target.shards.len() {
            let last = target.shards.len() - 1;
            return Err(format!(
                "there is no shard {shard}: those of {to} are 0 to {last}"
            ));
        }
        let (source, source_shard) = cluster.map.owner(slots.first);
        let mut runs = source.shards[source_shard].iter();
        let run = runs
            .find(|run| run.contains(slots.first))
            .expect("it is the owner");
        if slots.last > run.last {
            return Err(format!(
                "slots {slots} span several shards: those of shard {source_shard} of {} end at {}",
                source.name, run.last
            ));
        }
        if (&*source.name, source_shard) == (to, shard) {
            return Err(format!("slots {slots} are already on that shard"));
        }
        let (from, to) = (
            self.terminus(&source.name, source_shard),
            self.terminus(to, shard),
        );
        Ok(MigrationRoute {
            slots,
            source: from,
            target: to,
        })
    }

    fn terminus(&self, name: &str, shard: usize) -> MigrationSide {
        let members = self.group(name).map_or(0, |group| group.members.len());
        MigrationSide {
            group: name.into(),
            shard,
            replicas: (self.settings.durability_replicas(name)).min(members.saturating_sub(1)),
        }
    }
}

fn has_map(report: &MemberReport, version: u64) -> bool {
    (report.membership.as_ref()).is_some_and(|it| it.agreed_version >= version)
}
