//! These are the `COORDINATOR` subcommands that concern a cluster's slots: `MOVE`, `CANCEL`,
//! `REBALANCE`, `STATUS`, `ACCEPTLOSS`, and `FORGET` of a whole group. They run on the leader.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::cluster_state::{AgreedStage, ClusterState, Rebalance};
use super::consensus::ProposalError;
use super::migrations::log_stage_change;
use super::rebalance::plan_rebalance;
use super::reply_fields::write_fields;
use super::state::Coordinator;
use crate::resp::Reply;

impl Coordinator {
    fn require_cluster(&self) -> Result<ClusterState, String> {
        match self.cluster() {
            Some(cluster) => Ok(ClusterState::clone(&cluster)),
            None if self.settings.is_cluster() => {
                Err("there is no map until every member of every group has answered".into())
            }
            None => Err("the groups have no shards and slots, so they are no cluster".into()),
        }
    }

    /// Applies `edit` to the cluster's state and proposes the result. Starts again if one of the
    /// leader's own tasks has changed the state meanwhile.
    async fn edit_cluster<T>(
        &self,
        edit: impl Fn(&mut ClusterState) -> Result<T, String>,
    ) -> Result<T, String> {
        loop {
            let old = self.require_cluster()?;
            let mut cluster = old.clone();
            let outcome = edit(&mut cluster)?;
            if cluster == old {
                return Ok(outcome);
            }
            match self.propose_cluster(cluster.clone()).await {
                Ok(()) => {
                    log_stage_change(&old, &cluster);
                    return Ok(outcome);
                }
                Err(ProposalError::Conflict) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Runs `COORDINATOR MOVE first last group shard`.
    pub async fn move_command(
        &self,
        [first, last, group, shard]: [&str; 4],
        reply: &mut Reply,
    ) -> Result<(), String> {
        let slots = format!("{first}-{last}")
            .parse()
            .map_err(|()| "the first and the last slot must be in order, and from 0 to 16383")?;
        let shard = shard.parse().map_err(|_| "a shard is a number")?;
        let find_route = |cluster: &ClusterState| {
            cluster.check_idle()?;
            self.cluster_view().route(cluster, slots, group, shard)
        };
        // The reports are up to one ping old, so this waits for a replica that has just connected.
        let start = Instant::now();
        let route = find_route(&self.require_cluster()?)?;
        let ping_interval = Duration::from_millis(self.settings.ping_interval_ms);
        while self.cluster_view().check_sides(&route).is_err()
            && start.elapsed() < self.down_after()
        {
            sleep(ping_interval / 10).await;
        }
        let begin = |cluster: &mut ClusterState| {
            let route = find_route(cluster)?;
            Ok(cluster.begin_migration(self.cluster_view().check_sides(&route)?, route))
        };
        reply.integer(self.edit_cluster(begin).await? as i64);
        Ok(())
    }

    /// Runs `COORDINATOR CANCEL`.
    pub async fn cancel_command(&self) -> Result<(), String> {
        let cancel = |cluster: &mut ClusterState| {
            cluster.cancel("an operator has cancelled it".into());
            Ok(())
        };
        self.edit_cluster(cancel).await
    }

    /// Runs `COORDINATOR ACCEPTLOSS group`.
    pub async fn accept_loss_command(&self, name: &str) -> Result<(), String> {
        let accept = |cluster: &mut ClusterState| {
            cluster.check_idle()?;
            self.cluster_view().accept_loss(cluster, name)
        };
        self.edit_cluster(accept).await?;
        tracing::warn!("an operator has accepted the loss of the keys that the group {name} lacks");
        Ok(())
    }

    /// Runs `COORDINATOR REBALANCE [DRYRUN] [WITHOUT group ...]`.
    pub async fn rebalance_command(&self, args: &[&str], reply: &mut Reply) -> Result<(), String> {
        let is_dry_run = args
            .first()
            .is_some_and(|word| word.eq_ignore_ascii_case("dryrun"));
        let emptied = match &args[is_dry_run.into()..] {
            [] => &[][..],
            [word, names @ ..] if word.eq_ignore_ascii_case("without") && !names.is_empty() => {
                names
            }
            _ => return Err("REBALANCE takes [DRYRUN] [WITHOUT group ...]".into()),
        };
        let plan = |cluster: &mut ClusterState| {
            let map = &cluster.map;
            if emptied.iter().any(|name| map.group(name).is_none()) {
                return Err("there is no such group".into());
            } else if map
                .groups
                .iter()
                .all(|group| emptied.contains(&&*group.name))
            {
                return Err("no group would be left to have the slots".into());
            }
            let planned = plan_rebalance(map, emptied);
            if !is_dry_run {
                cluster.check_idle()?;
                cluster.rebalance = if planned.is_empty() {
                    Rebalance::Done
                } else {
                    Rebalance::Running(planned.clone().into())
                };
            }
            Ok(planned)
        };
        let planned = self.edit_cluster(plan).await?;
        reply.array(planned.len());
        for migration in planned {
            reply.array(5);
            reply.integer(migration.slots.first.into());
            reply.integer(migration.slots.last.into());
            reply.bulk(migration.source_group);
            reply.bulk(migration.target_group);
            reply.count(migration.target_shard);
        }
        Ok(())
    }

    /// Runs `COORDINATOR STATUS`.
    pub fn status_command(&self, reply: &mut Reply) -> Result<(), String> {
        let cluster = self.require_cluster()?;
        let mut fields = vec![("state", "none".into())];
        if let Some(latest) = cluster.latest_migration {
            let state = match latest.stage {
                AgreedStage::Copying | AgreedStage::Committed => "running",
                AgreedStage::Done => "done",
                AgreedStage::Cancelled(_) => "cancelled",
            };
            let route = latest.route;
            fields = vec![
                ("state", state.into()),
                ("id", latest.id.to_string()),
                ("first", route.slots.first.to_string()),
                ("last", route.slots.last.to_string()),
                ("from", route.source.group),
                ("to", route.target.group),
                ("shard", route.target.shard.to_string()),
            ];
            if let AgreedStage::Cancelled(reason) = latest.stage {
                fields.push(("error", reason));
            }
        }
        let state = match cluster.rebalance {
            Rebalance::None => "none",
            Rebalance::Running(_) => "running",
            Rebalance::Done => "done",
            Rebalance::Stopped(_) => "stopped",
        };
        fields.push(("rebalance", state.into()));
        if let Rebalance::Stopped(reason) = cluster.rebalance {
            fields.push(("rebalance_error", reason));
        }
        write_fields(&fields, reply);
        Ok(())
    }

    /// Runs `COORDINATOR FORGET group`. Afterwards the coordinators stop contacting its members.
    pub async fn forget_group(&self, name: &str) -> Result<(), String> {
        let cluster = self.require_cluster()?;
        self.require_group(name)?;
        cluster.check_idle()?;
        if let Some(count @ 1..) = cluster.map.group(name).map(|entry| entry.slot_count()) {
            return Err(format!("it has {count} slots. See REBALANCE WITHOUT"));
        }
        self.edit_group(name, |group| {
            let addresses = group.members.drain(..).map(|member| member.address);
            group.forgotten.extend(addresses);
            group.reset();
            Ok(())
        })
        .await
    }
}
